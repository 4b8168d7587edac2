"""Maximising, and again for as long as the optimum shows that the plan was wanting."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import LinAlgError

from isdm.arrays import Array, Mask
from isdm.engine import exchangeable
from isdm.engine.accuracy import choose_rule, first_rule
from isdm.engine.curvature import Uncertainty, invert
from isdm.engine.marginal import objective_for
from isdm.engine.optimise import Optimum, maximise
from isdm.engine.penalty import Penalty
from isdm.engine.problem import Problem, Role
from isdm.engine.rules import Rule
from isdm.engine.whitening import Whitening
from isdm.engine.workers import Workers

TOLERANCE = 1e-3
"""On the whitened gradient, so roughly in standard errors."""

NEAR = 0.03
"""The information may be taken this many standard errors from the final coefficients."""

MOST_REVISIONS = 30
MOST_STALLS = 4


@dataclass(frozen=True)
class Plan:
    """Where a search starts and what it assumes."""

    params: Array
    rule: Rule
    penalty: Penalty
    exchangeable: tuple[Array, ...]
    whitening: Whitening | None = None


@dataclass(frozen=True)
class Outcome:
    """The optimum under ``plan``, with its uncertainty and the estimated error of its rule."""

    plan: Plan
    optimum: Optimum
    uncertainty: Uncertainty
    quadrature_error: float
    evaluations: int


class Search:
    """Only a ``refined`` search changes its rule or adds to its penalty."""

    def __init__(self, problem: Problem, plan: Plan, refined: bool, workers: Workers) -> None:
        self.problem, self.plan, self.refined, self.workers = problem, plan, refined, workers
        self.objective = objective_for(problem, plan.rule, workers)
        self.evaluations, self.stalls = 0, 0.0
        # A cheap likelihood goes straight to the top. Others finish on their Hessian.
        self.near = NEAR if problem.local or problem.effects else TOLERANCE / 10
        # With global effects, the Hessian costs more than the rest of the search.
        self.leeway = 5 if problem.effects else 1

    def run(self) -> Outcome:
        problem = self.problem
        for revisions_left in reversed(range(MOST_REVISIONS)):
            plan, optimum = self.plan, self._climb()
            params, error = optimum.params, 0.0
            if self.refined and np.isfinite(optimum.value):
                if revisions_left and self._penalise(plan.penalty.diverged(problem, params)):
                    continue
                accuracy = choose_rule(problem.without_effects(), params, plan.rule, self.workers)
                self.plan, error = replace(self.plan, rule=accuracy.rule), accuracy.error
                # A variance that is running away asks for ever more nodes: rule that out first.
                steady = not plan.penalty.far(problem, params).any()
                if revisions_left and steady and accuracy.rule != plan.rule:
                    continue
            information = self._information(optimum)
            with self.workers.lent_to_blas(len(params)):
                uncertainty = invert(problem, params, information)
            if not np.isfinite(information).all():
                break
            if self.refined and self._penalise(
                plan.penalty.unbounded(problem, params, uncertainty.errors)
            ):
                continue
            self.plan = replace(self.plan, whitening=uncertainty.steps)
            if self._update_exchangeable(uncertainty) or self.plan.rule != plan.rule:
                continue
            optimum, finished = self._finish(optimum, uncertainty)
            if finished:
                break
        return Outcome(plan, optimum, uncertainty, error, self.evaluations)

    def _climb(self) -> Optimum:
        plan = self.plan
        if self.objective.rule != plan.rule:
            self.objective = objective_for(self.problem, plan.rule, self.workers)
        # Without a Hessian, the preconditioner is rough and soon worth renewing.
        rounds = (12, 20, 30) if plan.whitening is None else (40,)
        optimum = maximise(
            self.objective, plan.params, plan.penalty, self.near, plan.whitening, rounds,
            enough=self._diverging if self.refined else None,
        )  # fmt: skip
        self.evaluations += optimum.evaluations
        self.plan = replace(plan, params=optimum.params, whitening=None)
        return optimum

    def _information(self, optimum: Optimum) -> Array:
        """Not a number where the likelihood, or the mode of the random effects, does not exist."""
        if np.isfinite(optimum.value):
            with suppress(LinAlgError):
                return self.plan.penalty.add_to(self.objective.information(optimum.params))
        return np.full((len(optimum.params),) * 2, np.nan)

    def _diverging(self, point: Optimum) -> bool:
        return bool(self.plan.penalty.diverged(self.problem, point.params).any())

    def _penalise(self, runaway: Mask) -> bool:
        """Widen the penalty, if there is cause, and draw what it now holds back within reach."""
        if not runaway.any():
            return False
        problem, plan = self.problem, self.plan
        penalty = plan.penalty.widened(problem, runaway)
        params = penalty.recall(problem, plan.params, plan.penalty)
        least = first_rule(problem) if problem.local else plan.rule
        rule = choose_rule(problem.without_effects(), params, least, self.workers, 0.5).rule
        self.plan = replace(plan, params=params, rule=rule, penalty=penalty, whitening=None)
        return True

    def _update_exchangeable(self, uncertainty: Uncertainty) -> bool:
        plan = self.plan
        pairs = zip(self.problem.exchangeable, plan.exchangeable, strict=True)
        new = tuple(
            exchangeable.updated(*pair, plan.params, uncertainty.covariance) for pair in pairs
        )
        if all(
            np.allclose(a, b, rtol=0.01, atol=1e-3)
            for a, b in zip(new, plan.exchangeable, strict=True)
        ):
            return False
        penalty = replace(plan.penalty, prior=exchangeable.prior_precision(self.problem, new))
        self.plan = replace(plan, penalty=penalty, exchangeable=new, whitening=None)
        return True

    def _finish(self, optimum: Optimum, uncertainty: Uncertainty) -> tuple[Optimum, bool]:
        """Leave a saddle, or take the last steps and see whether the information still holds."""
        plan = self.plan
        self.stalls += 1 if optimum.settled else 0.5
        exhausted = self.stalls > MOST_STALLS
        if uncertainty.uphill is not None and not exhausted:
            step = uncertainty.uphill * np.copysign(0.5, uncertainty.uphill @ optimum.gradient)
            self.plan = replace(plan, params=plan.params + step)
            return optimum, False
        start = replace(optimum, evaluations=0)
        optimum = maximise(
            self.objective, start, plan.penalty, self.leeway * TOLERANCE, plan.whitening, (12,)
        )
        self.evaluations += optimum.evaluations
        allowed = self.leeway * np.where(self.problem.roles == Role.COEFFICIENT, NEAR, 5 * NEAR)
        stale = (np.abs(optimum.params - plan.params) > allowed * uncertainty.errors + 1e-4).any()
        self.plan, self.near = (
            replace(plan, params=optimum.params),
            min(self.near, 3 * self.leeway * TOLERANCE),
        )
        return optimum, exhausted or (optimum.settled and not stale)
