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


MOST_EIGENVALUES = 1500
"""A larger matrix that is not positive definite is shifted until it is, which costs far less."""


@dataclass(frozen=True)
class Uncertainty:
    """The covariance ``steps' steps``, whether the information was definite, and any way uphill."""

    steps: Array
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
        unknown = np.full_like(information, np.nan)
        return Uncertainty(unknown, unknown, False, None)
    fixed = _fixed_directions(problem, params, information)
    pinned = pin(information, fixed)
    steps, uphill = _inverse_root(pinned), None
    definite = steps is not None
    if steps is None:
        # Variance parameters that trade off must not swamp the errors of the coefficients.
        pinned[np.diag_indices_from(pinned)] += 10 * IDLE * (problem.roles != Role.COEFFICIENT)
        steps, lowest = _mirrored(pinned) if len(pinned) <= MOST_EIGENVALUES else _shifted(pinned)
        if (curvature := lowest @ pinned @ lowest) < -100 * IDLE:
            uphill = lowest / np.sqrt(1 - curvature)
    if fixed.size:
        steps -= (steps @ fixed) @ fixed.T
    return Uncertainty(steps, steps.T @ steps, definite, uphill)


def _inverse_root(matrix: Array) -> Array | None:
    root, failed = lapack.dpotrf(matrix.T, lower=True, clean=True)
    return None if failed else lapack.dtrtri(root, lower=True, overwrite_c=True)[0]


def _mirrored(matrix: Array) -> tuple[Array, Array]:
    """The inverse root with every eigenvalue made positive, and the lowest eigenvector."""
    values, vectors = linalg.eigh(matrix)
    return vectors.T / np.sqrt(np.maximum(np.abs(values), 1e-10))[:, None], vectors[:, 0]


def _shifted(matrix: Array) -> tuple[Array, Array]:
    """The inverse root after a shift of the eigenvalues, and the lowest eigenvector roughly."""
    shift = IDLE
    while (steps := _inverse_root(matrix + np.diag(np.full(len(matrix), shift)))) is None:
        shift *= 30
    lowest = np.einsum("ij,ij->j", steps, steps)
    for _ in range(20):
        lowest = steps.T @ (steps @ lowest)
        lowest /= np.linalg.norm(lowest)
    return steps, lowest


def pin(information: Array, fixed: Array) -> Array:
    """Cut the orthonormal ``fixed`` directions loose, and give each a unit of information."""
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
