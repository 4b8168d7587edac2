"""Loadings, unique standard deviations and scores, labelled and in one stated rotation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from isdm.arrays import Array, Index
from isdm.errors import FormulaError
from isdm.inference.fitted import Fitted
from isdm.model import Latent, Model


@dataclass(frozen=True, eq=False)
class Factors:
    """Where ``Lambda`` ``(S, d)`` and ``psi`` ``(S,)`` are among the parameters; -1 for a zero."""

    loadings: Index
    unique: Index

    def covariance(self, params: Array) -> Array:
        """``Lambda Lambda' + Psi``."""
        matrix = pick(params, self.loadings)
        return matrix @ matrix.T + np.diag(pick(params, self.unique) ** 2)

    def correlations(self, params: Array, residual: Array) -> Array:
        """With `residual` added to each species' variance; NaN for a species that has none."""
        sigma = self.covariance(params)
        sd = np.sqrt(np.diag(sigma) + residual)
        with np.errstate(all="ignore"):
            return np.clip(sigma / np.outer(sd, sd), -1, 1)


def pick(params: Array, positions: Index) -> Array:
    """The parameters at `positions`, and zero where a position is -1."""
    return np.where(positions >= 0, params[positions], 0.0)


def find_factors(model: Model, term: str | None = None) -> Factors:
    """The factors of `term`: "latent", "spatial" or a source's name. None is the first there is."""
    found: dict[str, Factors] = {}
    if model.latent:
        found["latent"] = Factors(model.latent.loading_parameters, model.latent.unique_parameters)
    for field in model.fields:
        if field.kind == "factors":
            name = "spatial" if field.part.predictor == "ecology" else field.part.name
            found.setdefault(name, Factors(field.parameters, np.full(len(model.species), -1)))
    if not found:
        raise _no_latent()
    if term is not None and term not in found:
        raise FormulaError(f"The model has no factors in {term!r}. Use one of {list(found)}.")
    return found[term or next(iter(found))]


def covariance(fitted: Fitted, term: str | None = None) -> pd.DataFrame:
    """``Lambda Lambda' + Psi``, labelled by species."""
    species = _species(fitted.model)
    matrix = find_factors(fitted.model, term).covariance(fitted.estimate.params)
    return pd.DataFrame(matrix, index=species, columns=species)


def loadings(fitted: Fitted, term: str | None = None) -> pd.DataFrame:
    """``Lambda``, species by factors, turned to its principal axes."""
    matrix = pick(fitted.estimate.params, find_factors(fitted.model, term).loadings)
    return _by_factor(matrix @ _principal_rotation(matrix), _species(fitted.model))


def unique_sd(fitted: Fitted) -> pd.Series:
    """``sqrt(diag(Psi))``, labelled by species."""
    values = pick(fitted.estimate.params, _latent(fitted.model).unique_parameters)
    return pd.Series(np.abs(values), index=_species(fitted.model), name="unique_sd")


def scores(fitted: Fitted) -> pd.DataFrame:
    """The units' scores, turned as `loadings` are."""
    latent, units = _latent(fitted.model), fitted.model.units
    assert units is not None
    rotation = _principal_rotation(fitted.table[:, latent.loadings])
    index = pd.Index(units.levels, name=":".join(latent.term.unit))
    return _by_factor(fitted.units.scores[: len(rotation)].T @ rotation, index)


def _principal_rotation(matrix: Array) -> Array:
    rotation = np.linalg.svd(matrix, full_matrices=False).Vh.T
    turned = matrix @ rotation
    largest = turned[np.abs(turned).argmax(axis=0), np.arange(len(rotation))]
    return rotation * np.where(largest < 0, -1, 1)


def _by_factor(values: Array, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(values, index, [f"factor_{k + 1}" for k in range(values.shape[1])])


def _species(model: Model) -> pd.Index:
    return pd.Index(model.species, name=model.trait)


def _latent(model: Model) -> Latent:
    if model.latent is None:
        raise _no_latent()
    return model.latent


def _no_latent() -> FormulaError:
    return FormulaError(
        "The model has no latent factors. Add a term such as latent(0 + trait | site, d = 2)."
    )
