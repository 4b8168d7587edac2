"""SciPy's BFGS, in coordinates where the information is about the identity."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from isdm.arrays import Array
from isdm.engine.marginal import Objective
from isdm.engine.penalty import Penalty
from isdm.engine.whitening import Whitening, rough_whitening

DENSE_BFGS = 150
"""With more parameters than this, the update of a dense matrix costs more than it saves."""

ROUNDS = (12, 50, 100, 200, 300)
"""Iterations between fresh preconditioners. The first is taken far from the optimum."""

MOST_FRUITLESS = 10
"""Evaluations without a gain. SciPy would spend a hundred on rounding error."""


class _Stalled(Exception):
    pass


@dataclass(frozen=True)
class Optimum:
    """Where a search ended. ``value`` and ``gradient`` include the penalty; ``loglik`` does not."""

    params: Array
    loglik: float
    value: float
    gradient: Array
    evaluations: int
    settled: bool


def evaluate(objective: Objective, params: Array, penalty: Penalty) -> Optimum:
    (loglik, gradient), (cost, restoring) = objective(params), penalty(params)
    return Optimum(params, loglik, loglik + cost, gradient + restoring, 1, False)


def climb(
    objective: Objective,
    start: Optimum,
    penalty: Penalty,
    root: Whitening,
    tolerance: float,
    iterations: int,
    enough: Callable[[Optimum], bool] | None = None,
) -> Optimum:
    """One run of BFGS, until no whitened gradient exceeds ``tolerance`` or it has ``enough``."""
    back = root.T
    slope = root @ start.gradient
    if not np.isfinite(start.value + slope.sum()) or np.abs(slope).max(initial=0) <= tolerance:
        return replace(start, settled=bool(np.isfinite(start.value)))
    # SciPy's first step has length one. In these units, that is the Newton step.
    unit = float(np.linalg.norm(slope))
    best, count, improved = start, start.evaluations, start.evaluations

    def loss(x: Array) -> tuple[float, Array]:
        nonlocal best, count, improved
        if not x.any():
            return 0.0, -slope / unit
        if count - improved > MOST_FRUITLESS:
            raise _Stalled
        point = evaluate(objective, start.params + unit * (back @ x), penalty)
        count += 1
        if not np.isfinite(point.value + point.gradient.sum()):
            return 1 + x @ x, 2 * x
        if point.value > best.value:
            best, improved = point, count
        # A value far below the start would make the line search's next trial vanishingly short.
        drop, gradient = (start.value - point.value) / unit**2, -(root @ point.gradient) / unit
        return (np.log1p(drop), gradient / (1 + drop)) if drop > 0 else (drop, gradient)

    def watch(x: Array) -> None:
        if enough is not None and enough(best):
            raise StopIteration

    options = {"gtol": tolerance / unit, "maxiter": iterations}
    if len(slope) > DENSE_BFGS:
        options |= {"ftol": 0.0, "maxcor": 30}
    method = "L-BFGS-B" if len(slope) > DENSE_BFGS else "BFGS"
    settled = True
    with np.errstate(all="ignore"), suppress(_Stalled):
        result = optimize.minimize(
            loss, 0 * slope, jac=True, method=method, callback=watch, options=options
        )
        settled = result.nit < iterations
    return replace(best, evaluations=count, settled=settled)


def maximise(
    objective: Objective,
    start: Array | Optimum,
    penalty: Penalty,
    tolerance: float,
    whitening: Whitening | None = None,
    rounds: tuple[int, ...] = ROUNDS,
    enough: Callable[[Optimum], bool] | None = None,
) -> Optimum:
    """Rounds of `climb`, each but the first preconditioned afresh, until one settles."""
    optimum = start if isinstance(start, Optimum) else evaluate(objective, start, penalty)
    for iterations in rounds:
        if not np.isfinite(optimum.value):
            break
        if whitening is None:
            try:
                whitening = rough_whitening(objective, optimum.params, penalty)
            except np.linalg.LinAlgError:  # the random effects have lost their mode
                break
        optimum = climb(objective, optimum, penalty, whitening, tolerance, iterations, enough)
        if optimum.settled:
            break
        whitening = None
    return optimum
