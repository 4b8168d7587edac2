"""Profile-likelihood intervals for the coefficients."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from isdm.arrays import Array
from isdm.engine.estimate import Estimate
from isdm.engine.marginal import Objective, objective_for
from isdm.engine.optimise import ROUNDS, Optimum, climb, evaluate
from isdm.engine.penalty import Penalty
from isdm.engine.starts import off_zero
from isdm.engine.whitening import rough_whitening, whiten
from isdm.engine.workers import working
from isdm.errors import DataError, FitWarning
from isdm.inference.fitted import Fitted
from isdm.inference.intervals import normal_quantile
from isdm.model import Model
from isdm.sources.columns import first_few

TOLERANCE = 5e-3
"""In standard errors, for each search and for each bound."""

MOST_STEPS = 40

UNBOUNDED = 100.0
"""A profile that has not fallen far enough after this many standard errors never will."""


def profile_intervals(
    fitted: Fitted,
    alpha: float = 0.05,
    *,
    names: str | Sequence[str] | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """The values of each coefficient that a likelihood-ratio test at level `alpha` accepts."""
    quantile, estimate = normal_quantile(alpha), fitted.estimate
    known = {c.name: k for k, c in enumerate(fitted.model.coefficients)}
    names = chosen_coefficients(fitted.model, names)
    bounds = pd.DataFrame(np.nan, index=list(dict.fromkeys(names)), columns=["lower", "upper"])
    estimated = [
        n for n in bounds.index if fitted.model.coefficients[known[n]].parameter is not None
    ]
    with working(n_jobs, progress) as workers, np.errstate(all="ignore"):
        objective = objective_for(fitted.problem, estimate.rule, workers)
        surface = _Surface.of(estimate, objective)
        for name in estimated:
            weights = fitted.model.to_user[[known[name]]].toarray()[0]
            bounds.loc[name] = [
                -surface.bound(-weights, quantile),
                surface.bound(weights, quantile),
            ]
    if failed := [name for name in estimated if bounds.loc[name].isna().any()]:
        warnings.warn(
            f"The profile of {first_few(failed)} could not be followed, so a bound is missing. "
            "See check() for what is wrong with the fit.",
            FitWarning,
            stacklevel=3,
        )
    return bounds


def chosen_coefficients(model: Model, names: str | Sequence[str] | None) -> list[str]:
    """The coefficients that `names` lists; all of them for None."""
    known = [c.name for c in model.coefficients]
    names = [names] if isinstance(names, str) else list(known if names is None else names)
    if unknown := sorted(set(names) - set(known), key=str):
        raise DataError(
            f"No coefficient is named {first_few(unknown)}. Use the labels of params, such as "
            f"{first_few(known)}."
        )
    return names


@dataclass(frozen=True, eq=False)
class _Surface:
    """The penalised log-likelihood around its `peak`, with whitened `steps` for searching it."""

    estimate: Estimate
    objective: Objective
    penalty: Penalty
    peak: float
    steps: Array

    @classmethod
    def of(cls, estimate: Estimate, objective: Objective) -> _Surface:
        problem, params = objective.problem, estimate.params
        penalty = estimate.penalty(problem)
        # A variance at zero has little information, which would make its steps too long.
        information = penalty.add_to(objective.information(off_zero(problem, params)))
        peak = evaluate(objective, params, penalty).value
        return cls(estimate, objective, penalty, peak, whiten(problem, params, information))

    def bound(self, weights: Array, quantile: float) -> float:
        """The largest ``weights @ params`` whose likelihood root is `quantile`.

        The root is nearly linear in the distance from the estimate, so Newton's method needs few
        steps. Bisection replaces those that start far out or leave the bracket.
        """
        start, centre = self.estimate.params, weights @ self.estimate.params
        # Unlike the standard error, this stays moderate where the likelihood is flat.
        error, path = np.linalg.norm(self.steps @ weights), _path(self.steps, weights)
        inside, outside, distance = 0.0, np.inf, quantile * error
        for _ in range(MOST_STEPS if np.isfinite(error + self.peak) else 0):
            found = self._held(weights, start + path * (centre + distance - weights @ start))
            root = np.sqrt(2 * max(self.peak - found.value, 0))
            step = (root - quantile) * root / (path @ found.gradient)
            if abs(root - quantile) < 10 * TOLERANCE and abs(step) < distance / 10:
                return float(centre + distance + step)
            if not root < quantile:
                outside = distance
            elif distance > UNBOUNDED * error:
                return np.inf
            else:
                start, inside = found.params, distance
            limit = min(outside, 4 * distance)
            trusted = inside < distance + step < limit and root < 3 * quantile
            distance = distance + step if trusted else (inside + limit) / 2
        return np.nan

    def _held(self, weights: Array, start: Array) -> Optimum:
        """The maximum along steps that leave ``weights @ params`` as it is at `start`."""
        # A variance at zero is stationary, and would stay there all along the profile.
        found = evaluate(self.objective, off_zero(self.objective.problem, start), self.penalty)
        steps = self.steps
        for iterations in ROUNDS[1:]:
            level = steps - np.outer(steps @ weights, _path(steps, weights))
            found = climb(self.objective, found, self.penalty, level, TOLERANCE, iterations)
            if found.settled or not np.isfinite(found.value):
                break
            steps = rough_whitening(self.objective, found.params, self.penalty)
        return found


def _path(steps: Array, weights: Array) -> Array:
    """The shortest whitened step that adds one to ``weights @ params``."""
    gains = steps @ weights
    return gains @ steps / (gains @ gains)
