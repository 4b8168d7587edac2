"""The linear predictor at new rows, which predictions, maps, totals and log scores all read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from isdm.arrays import Array, Index
from isdm.engine.posterior import UnitPosterior
from isdm.engine.problem import Block, Component, Problem
from isdm.inference.fitted import Fitted
from isdm.model import Encoded


@dataclass(frozen=True)
class Slope:
    """Derivatives ``(1|S, K, R)`` of a value at each cell in ``table[s, columns]``."""

    columns: Index
    values: Array

    def times(self, factor: Array | float) -> Slope:
        """The chain rule, with a `factor` for each cell."""
        return Slope(self.columns, self.values * np.atleast_2d(factor)[:, None])


@dataclass(frozen=True)
class LinearPredictor:
    """At each cell ``(S, R)``, the predictor is normal about `mean` with this `variance`.

    Attributes
    ----------
    mean
        With the estimated effects of known units and groups, and fields at their posterior mean.
    variance
        Of the effects of new units and groups, which a prediction integrates out.
    mean_slopes, variance_slopes
        How both move with the table while the standardised effects stay put.
    unit_variance
        What the data leave uncertain about a known unit's effect.
    beyond : list of (int, (S, R))
        Each field's position in ``Problem.effects``, and its scale at the rows beyond its mesh.
    """

    block: Block
    mean: Array
    variance: Array
    mean_slopes: list[Slope]
    variance_slopes: list[Slope]
    unit_variance: Array
    beyond: list[tuple[int, Array]]


def linear_predictor(
    fitted: Fitted, encoded: Encoded, given: UnitPosterior | None = None
) -> LinearPredictor:
    """The predictor of `encoded` rows.

    `given` is the posterior of each row's local effects, which are then integrated over it.
    """
    block, table, problem = encoded.block, fitted.table, fitted.problem
    mean = block.mean(table)
    slopes = [Slope(block.mean.columns, block.mean.x.swapaxes(1, 2))]
    effects = by_effect(fitted, fitted.effects.mode) if block.components else []
    for part in block.components:
        standardised = _standardised(problem, part, effects)
        mean += table[:, [part.scale]] * standardised
        slopes.append(Slope(np.array([part.scale]), standardised[:, None]))

    fresh = _unseen_groups(encoded.unseen)
    variance, unit_variance = np.zeros_like(mean), np.zeros_like(mean)
    if (local := problem.local) and block.unit is not None:
        known = block.unit < local.n_units
        units = given
        if given is not None:
            variance += given.variance
        elif known.any():
            units = posterior_at(fitted.units, np.where(known, block.unit, -1), 0.0)
            unit_variance = units.variance
        if units is not None:
            mean += units.effect
            slopes.append(Slope(local.loadings, units.scores[None]))
        if given is None and not known.all():
            fresh += [Slope(np.array([c]), 1.0 * ~known[None, None]) for c in local.columns]

    variance_slopes = []
    for effect in fresh:
        sd = table[:, effect.columns] @ effect.values[0]
        variance += sd**2
        variance_slopes.append(effect.times(2 * sd))
    beyond = [
        (part.effect, table[:, [part.scale]] * encoded.outside[part.effect])
        for part in block.components
        if np.any(encoded.outside.get(part.effect))
    ]
    return LinearPredictor(block, mean, variance, slopes, variance_slopes, unit_variance, beyond)


def posterior_at(units: UnitPosterior, unit: Index, variance: Array | float) -> UnitPosterior:
    """The posterior by row. Rows whose `unit` is -1 have mean zero and this `variance`."""
    known = unit >= 0
    return UnitPosterior(
        units.scores[:, unit] * known,
        units.effect[:, unit] * known,
        np.where(known, units.variance[:, unit], variance),
    )


def local_variance(fitted: Fitted) -> Array:
    """Each species' variance between units, ``(S, 1)``."""
    columns = fitted.problem.local.columns if fitted.problem.local else []
    return (fitted.table[:, columns] ** 2).sum(axis=1, keepdims=True)


def by_effect(fitted: Fitted, vector: Array) -> list[Array]:
    """A vector of all global effects as ``(copies, size)`` for each of them."""
    return [vector[fitted.effects.variables(e)] for e in range(len(fitted.problem.effects))]


def global_shift(problem: Problem, block: Block, table: Array, effects: Sequence[Array]) -> Array:
    """What these values of the global effects add to a block's predictor, ``(1|S, 1|R)``."""
    parts = (table[:, [c.scale]] * _standardised(problem, c, effects) for c in block.components)
    return sum(parts, np.zeros((1, 1)))


def _standardised(problem: Problem, part: Component, effects: Sequence[Array]) -> Array:
    by_copy = (part.design @ effects[part.effect].T).T
    return by_copy if len(by_copy) == 1 else by_copy[problem.effects[part.effect].copy]


def _unseen_groups(unseen: Sequence[Component]) -> list[Slope]:
    """For each fresh standard normal effect, the slope of what multiplies it."""
    slopes = []
    for effect in dict.fromkeys(part.effect for part in unseen):
        parts = [part for part in unseen if part.effect == effect]
        # A row is in one level, so its sum is its covariate.
        covariates = np.array([part.design.sum(axis=1) for part in parts])
        slopes.append(Slope(np.array([part.scale for part in parts]), covariates[None]))
    return slopes
