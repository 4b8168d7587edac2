"""SciPy's BFGS, in coordinates where the information is about the identity."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, optimize
from scipy.linalg import lapack

from isdm.arrays import Array
from isdm.engine.marginal import Objective
from isdm.engine.penalty import Penalty

DENSE_BFGS = 150
"""With more parameters than this, the update of a dense matrix costs more than it saves."""

ROUNDS = (12, 50, 100, 200, 300)
"""Iterations between fresh preconditioners. The first is taken far from the optimum."""

RIDGE = 0.05
"""Keeps steps short along directions that hold no information."""


@dataclass(frozen=True)
class Optimum:
    """Where a search ended. ``value`` and ``gradient`` include the penalty; ``loglik`` does not."""

    params: Array
    loglik: float
    value: float
    gradient: Array
    evaluations: int
    settled: bool


@dataclass(frozen=True)
class Whitening:
    """A lower-triangular ``inverse_root``, whose transpose takes steps to parameters."""

    inverse_root: Array

    @classmethod
    def of(cls, information: Array) -> Whitening:
        ridge = RIDGE + 1e-10 * np.abs(np.diag(information))
        root, failed = lapack.dpotrf(information + np.diag(ridge), lower=True, clean=True)
        if failed:
            values, vectors = linalg.eigh(np.nan_to_num(information))
            mirrored = (vectors * (np.abs(values) + 1)) @ vectors.T
            root = linalg.cholesky(mirrored + np.diag(ridge), lower=True)
        return cls(lapack.dtrtri(root, lower=True, overwrite_c=True)[0])


def evaluate(objective: Objective, params: Array, penalty: Penalty) -> Optimum:
    (loglik, gradient), (cost, restoring) = objective(params), penalty(params)
    return Optimum(params, loglik, loglik + cost, gradient + restoring, 1, False)


def climb(
    objective: Objective,
    start: Optimum,
    penalty: Penalty,
    whitening: Whitening,
    tolerance: float,
    iterations: int,
) -> Optimum:
    """One run of BFGS, until no whitened gradient exceeds ``tolerance``."""
    root = whitening.inverse_root
    slope = root @ start.gradient
    if not np.isfinite(start.value + slope.sum()) or np.abs(slope).max(initial=0) <= tolerance:
        return replace(start, settled=bool(np.isfinite(start.value)))
    # SciPy's first step has length one. In these units, that is the Newton step.
    unit = float(np.linalg.norm(slope))
    best, count = start, start.evaluations

    def loss(x: Array) -> tuple[float, Array]:
        nonlocal best, count
        if not x.any():
            return 0.0, -slope / unit
        point = evaluate(objective, start.params + unit * (x @ root), penalty)
        count += 1
        if not np.isfinite(point.value + point.gradient.sum()):
            return 1 + x @ x, 2 * x
        if point.value >= best.value:
            best = point
        # A value far below the start would make the line search's next trial vanishingly short.
        drop, gradient = (start.value - point.value) / unit**2, -(root @ point.gradient) / unit
        return (np.log1p(drop), gradient / (1 + drop)) if drop > 0 else (drop, gradient)

    options = {"gtol": tolerance / unit, "maxiter": iterations}
    if len(slope) > DENSE_BFGS:
        options |= {"ftol": 0.0, "maxcor": 30}
    method = "L-BFGS-B" if len(slope) > DENSE_BFGS else "BFGS"
    with np.errstate(all="ignore"):
        result = optimize.minimize(loss, 0 * slope, jac=True, method=method, options=options)
    return replace(best, evaluations=count, settled=result.nit < iterations)


def maximise(
    objective: Objective,
    params: Array,
    penalty: Penalty,
    tolerance: float,
    whitening: Whitening | None = None,
    rounds: tuple[int, ...] = ROUNDS,
) -> Optimum:
    """Rounds of `climb`, preconditioned afresh, until one settles."""
    optimum = evaluate(objective, params, penalty)
    for iterations in rounds:
        if not np.isfinite(optimum.value):
            break
        if whitening is None:
            whitening = Whitening.of(penalty.add_to(objective.rough_information(optimum.params)))
        optimum, whitening = (
            climb(objective, optimum, penalty, whitening, tolerance, iterations),
            None,
        )
        if optimum.settled:
            break
    return optimum
