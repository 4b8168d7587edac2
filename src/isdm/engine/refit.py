"""Fitting the same model to new responses, many times over."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from isdm.arrays import Array
from isdm.engine.estimate import Estimate, settle
from isdm.engine.marginal import objective_for
from isdm.engine.optimise import maximise
from isdm.engine.problem import Problem
from isdm.engine.search import Plan
from isdm.engine.starts import off_zero
from isdm.engine.whitening import Whitening, rough_whitening, whiten
from isdm.engine.workers import SERIAL, Workers

TOLERANCE = 5e-3
FAR = 5.0
"""A coefficient that moves this far on a unit scale may be running away."""


class Refitter:
    """Warm starts for problems that differ from ``problem`` in their responses alone.

    ``start`` is where the searches begin, best the parameters that the data were drawn from.
    """

    def __init__(self, problem: Problem, estimate: Estimate, start: Array | None = None) -> None:
        self.problem, self.estimate = problem, estimate
        self.start = off_zero(problem, estimate.params if start is None else start)
        self.penalty = estimate.penalty(problem)

    def fit(self, problem: Problem, workers: Workers = SERIAL) -> Estimate:
        """A whole estimate, with standard errors."""
        return self._settle(problem, self.start, workers)

    def params(self, problem: Problem) -> Array | None:
        """The parameters alone, several times faster, or None if the fit fails."""
        objective = objective_for(problem, self.estimate.rule)
        with np.errstate(all="ignore"):
            optimum = maximise(
                objective, self.start, self.penalty, TOLERANCE, self._whitening, (40, 60)
            )
        if optimum.settled and np.abs(optimum.params - self.start).max() < FAR:
            return optimum.params
        whole = self._settle(problem, optimum.params if np.isfinite(optimum.value) else self.start)
        return whole.params if whole.converged else None

    def _settle(self, problem: Problem, start: Array, workers: Workers = SERIAL) -> Estimate:
        estimate = self.estimate
        plan = Plan(start, estimate.rule, self.penalty, estimate.exchangeable, self._whitening)
        with np.errstate(all="ignore"):
            return settle(problem, plan, estimate.refined, workers)

    @cached_property
    def _whitening(self) -> Whitening:
        problem, objective = self.problem, objective_for(self.problem, self.estimate.rule)
        with np.errstate(all="ignore"):
            if problem.local or problem.effects:
                return rough_whitening(objective, self.start, self.penalty)
            return whiten(
                problem, self.start, self.penalty.add_to(objective.information(self.start))
            )
