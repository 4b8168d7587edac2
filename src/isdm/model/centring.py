"""Centring a source's own covariates when no one intercept can take up the difference.

A species that a source anchors has no level in it. A constant in that source alone is then the
species' ecological intercept, less its levels in the other sources.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from isdm.arrays import Array, Mask
from isdm.model.coefficients import DesignColumn
from isdm.model.conditioning import solve_within
from isdm.model.specification import ECOLOGY

FAR = 10.0
"""Within this many standard deviations of zero, a covariate is well enough conditioned."""


@dataclass(frozen=True, eq=False)
class Centre:
    """What is subtracted from a column, and the intercepts that make up for it.

    Attributes
    ----------
    value : float
    signs : dict of int to (S,)
        By constant column, the multiples that add up to one in the source, and zero in the others.
    absorbed : dict of int to array
        By constant column, the change in its coefficients for each of the centred column's.
    """

    value: float
    signs: dict[int, Array]
    absorbed: dict[int, Array]


def find_centre(
    column: DesignColumn, x: Array, columns: Sequence[DesignColumn], covered: Mapping[str, Mask]
) -> Centre | None:
    """For a column with the values `x`; None if it needs no centre, or the model depends on it."""
    source, species = column.part.name, np.asarray(column.weights.any(axis=1))
    if abs(x.mean()) <= FAR * x.std():
        return None
    constants = {
        c.part.name: k
        for k, c in enumerate(columns)
        if c.is_constant and c.part.predictor != "detection"
    }
    level = np.zeros_like(species)
    if source in constants:
        level |= columns[constants[source]].weights.any(axis=1)
    if not (anchored := species & ~level).any():
        return None
    by_part = {name: -1.0 * (anchored & seen) for name, seen in covered.items()}
    by_part |= {ECOLOGY: 1.0 * anchored, source: 1.0 * (species & level)}
    signs, absorbed = {}, {}
    for name, sign in by_part.items():
        if sign.any():
            k, target = constants.get(name), sign[:, None] * column.weights
            if k is None or (solution := solve_within(columns[k].weights, target)) is None:
                return None
            signs[k], absorbed[k] = sign, solution
    # One of the values, so that a covariate that never varies becomes exactly zero.
    return Centre(float(np.quantile(x, 0.5, method="lower")), signs, absorbed)
