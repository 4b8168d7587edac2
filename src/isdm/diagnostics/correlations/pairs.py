"""Correlations between species, with intervals."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from isdm.arrays import Array, Index
from isdm.diagnostics.correlations.likelihood import likelihood_bounds
from isdm.diagnostics.link_residual import residual_variance
from isdm.engine.refit import Refitter
from isdm.errors import DataError
from isdm.inference.fitted import Fitted
from isdm.inference.intervals import fisher_z_bounds, normal_quantile, tails
from isdm.inference.latent import Factors, find_factors
from isdm.inference.resampling import replicate
from isdm.inference.simulation import draw
from isdm.model import Model
from isdm.sources.kinds import check_choice

BOUNDARY = 1e-4
"""A correlation this close to +-1 has reached it, to the precision of the fit."""


def correlations(
    fitted: Fitted,
    method: str = "auto",
    link_residual: str = "none",
    *,
    source: str | None = None,
    term: str | None = None,
    alpha: float = 0.05,
    n_boot: int = 200,
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """The table of `Fit.correlations`."""
    check_choice("method", method, ["auto", "fisher-z", "bootstrap"])
    model, quantile = fitted.model, normal_quantile(alpha)
    factors, source = find_factors(model, term), _source(model, link_residual, source)
    pairs = _Pairs(factors, source, np.column_stack(np.triu_indices(len(model.species), 1)))
    with np.errstate(all="ignore"):
        residual = residual_variance(fitted, source)
        values = pairs.correlations(fitted.estimate.params, residual)
        if method == "auto":
            bounds = likelihood_bounds(fitted, factors, source, residual, pairs.species, quantile)
        elif method == "fisher-z":
            bounds = fisher_z_bounds(values, _n_units(model) - 3, quantile)
        else:
            refitter = Refitter(fitted.problem, fitted.estimate)
            task = partial(pairs.redrawn, fitted, refitter)
            drawn = replicate(task, n_boot, seed=seed, n_jobs=n_jobs, progress=progress).values
            bounds = np.quantile(drawn or [values * np.nan], tails(alpha), axis=0)
    names, status = np.array(model.species, object)[pairs.species], pairs.status(fitted, values)
    columns = {
        "trait_i": names[:, 0],
        "trait_j": names[:, 1],
        "correlation": values,
        "lower": np.minimum(bounds[0], values),
        "upper": np.maximum(bounds[1], values),
        "method": "likelihood" if method == "auto" else method,
        "interval_status": "heuristic_unvalidated" if method == "fisher-z" else status,
        "status": status,
    }
    return pd.DataFrame(columns)


@dataclass(frozen=True, eq=False)
class _Pairs:
    """The `species` ``(n, 2)`` to correlate, and the `source` whose link residual to add."""

    factors: Factors
    source: str | None
    species: Index

    def correlations(self, params: Array, residual: Array) -> Array:
        return self.factors.correlations(params, residual)[tuple(self.species.T)]

    def redrawn(self, fitted: Fitted, refitter: Refitter, rng: np.random.Generator) -> Array | None:
        """The correlations of a refit to simulated data, or None if it fails."""
        problem = draw(fitted, rng)
        if (params := refitter.params(problem)) is None:
            return None
        refit = fitted.moved(problem, params)
        with np.errstate(all="ignore"):
            return self.correlations(params, residual_variance(refit, self.source))

    def status(self, fitted: Fitted, values: Array) -> Array:
        one_axis = self.factors.loadings.shape[1] == 1 and self.source is None
        conditions = {
            "not_estimable": np.isnan(values),
            "unreliable": np.full(len(values), not fitted.estimate.converged),
            "forced_by_model": one_axis & (self.factors.unique[self.species] < 0).all(axis=1),
            "at_boundary": np.abs(values) > 1 - BOUNDARY,
        }
        first = np.select(list(conditions.values()), range(len(conditions)), -1)
        return np.array([*conditions, "estimated"], object)[first]


def _source(model: Model, link_residual: str, source: str | None) -> str | None:
    """The source whose link residual is wanted, if any is."""
    check_choice("link_residual", link_residual, ["none", "auto"])
    names = list(model.spec.sources)
    if source is not None:
        check_choice("source", source, names)
    if link_residual == "none":
        return None
    if source is None and len(names) > 1:
        raise DataError(f"Each source has its own link residual. Give source= as one of {names}.")
    return source or names[0]


def _n_units(model: Model) -> int:
    if model.latent is None or model.units is None or len(model.units.levels) <= 3:
        raise DataError("method='fisher-z' needs latent() with four units or more. Use 'auto'.")
    return len(model.units.levels)
