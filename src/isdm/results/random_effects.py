"""Each group's and each species' own intercept and slopes: the fixed part plus its deviation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from isdm.arrays import Array, Index, Mask
from isdm.engine.posterior import EffectPosterior
from isdm.engine.rules import LAPLACE
from isdm.engine.system import with_local_as_global
from isdm.engine.workers import working
from isdm.errors import FormulaError
from isdm.inference.fitted import Fitted
from isdm.inference.user_rows import species_or_missing
from isdm.model import Model, Part, Pooled, RandomEffect
from isdm.results.tables import wald


@dataclass(frozen=True)
class _Summand:
    """``weight * params[scale] * effects[variables]``, one value for each level."""

    weight: Array | float
    scale: int
    variables: Index

    def slope(self, params: Array) -> Array:
        """In its effect, at each level."""
        return np.broadcast_to(self.weight * params[self.scale], len(self.variables))


@dataclass(frozen=True)
class _Own:
    """One effect at each level: ``fixed[copy] @ params`` plus a random deviation.

    The deviation is ``direct @ params`` plus `summands`. The first `n_common` of those are the same
    for all levels, and so count towards the fixed part.
    """

    labels: dict[str, object]
    fixed: Array
    copy: Index
    posterior: EffectPosterior | None = None
    summands: tuple[_Summand, ...] = ()
    direct: Array | None = None
    n_common: int = 0


def random_effects(fitted: Fitted, alpha: float = 0.05) -> pd.DataFrame:
    """One row for each level and effect of the ``(1 + x | g)`` and ``pooled()`` terms."""
    model, terms = fitted.model, _Terms(fitted)
    if not model.random and not model.pooled:
        raise FormulaError("The model has no term such as (1 | g) or pooled() to report.")
    with working():
        effects = [own for random in model.random for own in terms.of_random(random)]
        effects += [own for pooled in model.pooled for own in terms.of_pooled(pooled)]
        table = pd.concat([_table(fitted, own, alpha) for own in effects], ignore_index=True)
    return table.assign(trait=species_or_missing(table["trait"]))


@dataclass(frozen=True)
class _Terms:
    fitted: Fitted

    @cached_property
    def joint(self) -> EffectPosterior:
        """The local effects too as one normal vector, about their joint mode."""
        problem = with_local_as_global(self.fitted.problem)
        return EffectPosterior(problem, self.fitted.estimate.params, LAPLACE)

    def of_random(self, random: RandomEffect) -> Iterator[_Own]:
        model, levels = self.fitted.model, random.grouping.levels
        members = (random.copy == np.arange(len(random.copies))[:, None]) & random.weights.any(1)
        copy = np.repeat(np.arange(len(members)), len(levels))
        names = [":".join(filter(None, (level, own))) for own in random.copies for level in levels]
        by_species = model.trait in random.term.group
        traits = np.array(model.species)[members.argmax(axis=1)][copy] if by_species else None
        for i, label in enumerate(random.labels):
            labels = _labels(random.part, random.group, names, traits, label)
            own = _Own(labels, _fixed(model, random.part, label, members), copy)
            takes_part = (members & (random.weights[:, i] != 0)).any(axis=1)[copy]
            yield self._with_deviation(own, random, takes_part[:, None] * random.basis[i])

    def of_pooled(self, pooled: Pooled) -> Iterator[_Own]:
        model, posterior = self.fitted.model, self.fitted.effects
        species = np.flatnonzero(model.covered[pooled.part.name])
        names = [model.species[s] for s in species]
        members = np.eye(len(model.species), dtype=bool)[species]
        for i, label in enumerate(pooled.labels):
            summands = tuple(
                _Summand(
                    1 / pooled.spread[i], scale, np.resize(posterior.variables(k)[:, i], len(names))
                )
                for k, scale in zip(pooled.effects, pooled.parameters, strict=True)
            )
            labels = _labels(pooled.part, pooled.term.label, names, names, label)
            fixed = _fixed(model, pooled.part, label, members)
            yield _Own(labels, fixed, np.arange(len(names)), posterior, summands, n_common=1)

    def _with_deviation(self, own: _Own, random: RandomEffect, basis: Array) -> _Own:
        """`basis` ``(levels, k)`` mixes each level's scaled effects into the one reported."""
        if random.coefficients is not None:
            direct = np.zeros_like(own.fixed)
            np.put_along_axis(direct, random.coefficients, basis, axis=1)
            return replace(own, direct=direct)
        problem, effects = self.fitted.problem, random.effects
        if random.place == "global":
            posterior = self.fitted.effects
        else:
            assert problem.local is not None
            place = len(problem.effects) + problem.local.columns.index(random.columns[0, 0])
            posterior, effects = self.joint, (place,)
        variables = [posterior.variables(effect) for effect in effects]
        if random.place == "cell":
            # The engine has a copy for every species, and the term only for those it covers.
            variables = [variables[0][random.weights.any(axis=1)]]
        summands = tuple(
            _Summand(basis[:, i], random.factor[i, j], variables[j].ravel())
            for i, j in np.argwhere(random.factor >= 0).tolist()
            if basis[:, i].any()
        )
        return replace(own, posterior=posterior, summands=summands)


def _labels(part: Part, group: str, level: object, trait: object, term: str) -> dict[str, object]:
    where = {"part": part.name, "predictor": part.predictor, "group": group}
    return {**where, "level": level, "trait": trait, "term": term}


def _fixed(model: Model, part: Part, row: str, members: Mask) -> Array:
    """The part's fixed slope on `row`, averaged over each copy's `members`: ``(copies, P)``."""
    position = {c.name: k for k, c in enumerate(model.coefficients)}
    shares = members / np.maximum(members.sum(axis=1, keepdims=True), 1)
    weights = np.zeros((len(members), len(position)))
    for column in model.fixed.columns:
        for c, by_species in zip(column.coefficients, column.weights.T, strict=True):
            if column.part.key == part.key and row in (c.row, c.name):
                weights[:, position[c.name]] = shares @ by_species if row == c.row else 1
    return weights @ model.to_user


def _table(fitted: Fitted, own: _Own, alpha: float) -> pd.DataFrame:
    """The variance is that of the effects given the parameters, plus what the parameters add."""
    params, levels = fitted.estimate.params, np.arange(len(own.copy))
    gradient = own.fixed[own.copy]
    fixed, deviation, variance = gradient @ params, np.zeros(len(levels)), np.zeros(len(levels))
    if own.direct is not None:
        gradient, deviation = gradient + own.direct, own.direct @ params
    if (posterior := own.posterior) is not None:
        for k, part in enumerate(own.summands):
            in_scale = part.weight * posterior.mode[part.variables]
            (fixed if k < own.n_common else deviation)[:] += in_scale * params[part.scale]
            gradient[:, part.scale] += in_scale
            gradient += part.slope(params)[:, None] * posterior.jacobian[part.variables]
        for a, b in product(own.summands, repeat=2):
            covariance = posterior.covariance_at(a.variables, b.variables)
            variance += a.slope(params) * b.slope(params) * covariance
    variance += ((gradient @ fitted.estimate.covariance) * gradient).sum(axis=1)
    columns = wald(fixed + deviation, np.sqrt(np.maximum(variance, 0)), alpha)
    return pd.DataFrame(own.labels | {"deviation": deviation} | columns)
