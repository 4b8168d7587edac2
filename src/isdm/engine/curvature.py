"""From the information at an optimum to the covariance of the estimates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from isdm.arrays import Array
from isdm.engine.gauge import anchors
from isdm.engine.problem import Problem, Role

IDLE = 1e-3
"""Information below this leaves a variance parameter as good as unseen."""


@dataclass(frozen=True)
class Uncertainty:
    """The covariance, whether it came from a positive definite matrix, and any way uphill."""

    covariance: Array
    definite: bool
    uphill: Array | None

    @property
    def errors(self) -> Array:
        return np.sqrt(np.maximum(np.diag(self.covariance), 0))


def invert(problem: Problem, params: Array, information: Array) -> Uncertainty:
    """Invert the information within the directions that can change the model.

    Rotations of the loadings cannot, and nor can the range of a field that has no variance. Both
    get a variance of zero.
    """
    if not np.isfinite(information).all():
        return Uncertainty(np.full_like(information, np.nan), False, None)
    fixed = _fixed_directions(problem, params, information)
    pinned = pin(information, fixed)
    root, failed = lapack.dpotrf(pinned, lower=True, clean=True)
    uphill = None
    if not failed:
        inverse = lapack.dpotri(root, lower=True, overwrite_c=True)[0] if len(root) else root
        inverse = inverse + np.tril(inverse, -1).T
    else:
        # Variance parameters that trade off must not swamp the errors of the coefficients.
        pinned[np.diag_indices_from(pinned)] += 10 * IDLE * (problem.roles != Role.COEFFICIENT)
        values, vectors = linalg.eigh(pinned)
        inverse = (vectors / np.maximum(np.abs(values), 1e-10)) @ vectors.T
        uphill = vectors[:, 0] / np.sqrt(1 - values[0]) if values[0] < -100 * IDLE else None
    if fixed.size:
        inverse -= fixed @ fixed.T
    return Uncertainty(inverse, not failed, uphill)


def pin(information: Array, fixed: Array) -> Array:
    """The information with the orthonormal ``fixed`` directions cut loose and given a unit of it."""
    if not fixed.size:
        return information.copy()
    across = information @ fixed
    across -= fixed @ (fixed.T @ across + np.eye(fixed.shape[1])) / 2
    update = across @ fixed.T
    return information - update - update.T


def _fixed_directions(problem: Problem, params: Array, information: Array) -> Array:
    directions = [anchors(problem, params, information)]
    for k in np.flatnonzero(problem.roles == Role.LOG_RANGE):
        alone = np.arange(len(params)) == k
        fields = [
            e.log_range is not None and problem.parameters_of([e.log_range])[k]
            for e in problem.effects
        ]
        scales = [c.scale for b in problem.blocks for c in b.components if fields[c.effect]]
        if (
            abs(information[k, k]) < 10 * IDLE
            and np.abs(problem.table(params)[:, scales]).max() < 0.02
        ):
            directions.append(alone[:, None])
    stacked = np.hstack(directions)
    return linalg.orth(stacked) if stacked.size else stacked
