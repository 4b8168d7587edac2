"""Maximum likelihood from start to finish, and the record of it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from isdm.arrays import Array, Mask
from isdm.engine import exchangeable
from isdm.engine.gauge import rotations
from isdm.engine.memory import require
from isdm.engine.penalty import Penalty
from isdm.engine.planning import first_plan
from isdm.engine.problem import Problem
from isdm.engine.rules import LAPLACE, Rule
from isdm.engine.search import Outcome, Plan, Search
from isdm.engine.workers import SERIAL, Workers

CONVERGED = 0.05
"""The most standard errors that a Newton step may still move a converged fit."""


@dataclass(frozen=True)
class Estimate:
    """The maximum of a `Problem`, and how it was found.

    Attributes
    ----------
    params, covariance
        Rotations of the loadings have no variance.
    loglik
        With all constants and no penalty.
    refined
        True for ``method="auto"``, which may use quadrature and the penalty.
    quadrature_error
        The estimated error of ``rule`` in the log-likelihood. Not measured for plain Laplace.
    penalised, centre : (P,)
        Which parameters have the weak penalty, and what it draws them to.
    exchangeable
        The covariance of each group of exchangeable coefficients.
    n_free
        Parameters that count towards AIC.
    newton_step
        The length of one more Newton step, in standard errors.
    definite
        Whether the information is positive definite.
    start_values
        The objective that each screened start reached, or nothing where one start suffices.
    """

    params: Array
    covariance: Array
    loglik: float
    refined: bool
    rule: Rule
    quadrature_error: float
    penalised: Mask
    centre: Array
    exchangeable: tuple[Array, ...]
    n_free: int
    newton_step: float
    definite: bool
    start_values: Array
    evaluations: int

    @property
    def converged(self) -> bool:
        return bool(np.isfinite(self.loglik) and self.newton_step < CONVERGED)

    def penalty(self, problem: Problem) -> Penalty:
        prior = exchangeable.prior_precision(problem, self.exchangeable)
        return Penalty(self.centre, self.penalised, prior=prior)


def estimate(
    problem: Problem, *, refined: bool, seed: int = 0, workers: Workers = SERIAL
) -> Estimate:
    """Fit a problem from scratch, by plain Laplace or ``refined``."""
    n_units = problem.local.n_units if problem.local else 0
    require(80 * len(problem.roles) ** 2 + 16 * problem.n_species * n_units, "this fit")
    with np.errstate(all="ignore"):
        plan, start_values = first_plan(problem, refined, seed, workers)
        return replace(settle(problem, plan, refined, workers), start_values=start_values)


def settle(problem: Problem, plan: Plan, refined: bool, workers: Workers = SERIAL) -> Estimate:
    """Fit a problem from a given plan."""
    result = _record(problem, Search(problem, plan, refined, workers).run(), refined)
    if refined and problem.effects and plan.rule == LAPLACE and not result.converged:
        # Blank occupancy histories can bend the log-density flat at its mode. Laplace's determinant
        # then vanishes, and the search climbs a spike that the true likelihood does not have.
        return settle(problem, replace(plan, rule=Rule(clipped=True)), refined, workers)
    return result


def _record(problem: Problem, outcome: Outcome, refined: bool) -> Estimate:
    plan, optimum, covariance = outcome.plan, outcome.optimum, outcome.uncertainty.covariance
    loglik = optimum.loglik
    n_free = len(optimum.params) - rotations(problem, optimum.params).shape[1]
    for group, prior in zip(problem.exchangeable, plan.exchangeable, strict=True):
        loglik += exchangeable.log_integral(group, prior, optimum.params, covariance)
        n_free += exchangeable.n_parameters(group) - group.parameters.size
    return Estimate(
        params=optimum.params,
        covariance=covariance,
        loglik=loglik,
        refined=refined,
        rule=plan.rule,
        quadrature_error=outcome.quadrature_error,
        penalised=plan.penalty.marked,
        centre=plan.penalty.centre,
        exchangeable=plan.exchangeable,
        n_free=n_free,
        newton_step=float(np.sqrt(abs(optimum.gradient @ covariance @ optimum.gradient))),
        definite=outcome.uncertainty.definite,
        start_values=np.zeros(0),
        evaluations=outcome.evaluations,
    )
