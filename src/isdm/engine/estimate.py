"""Maximum likelihood from start to finish: screen starts, refine the rule, penalise runaways."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from isdm.arrays import Array, Mask
from isdm.engine import exchangeable
from isdm.engine.accuracy import Accuracy, choose_rule, first_rule
from isdm.engine.curvature import Uncertainty, invert
from isdm.engine.gauge import rotations
from isdm.engine.likelihood import Likelihood
from isdm.engine.marginal import Objective, objective_for
from isdm.engine.memory import require
from isdm.engine.optimise import ROUNDS, Optimum, maximise, whiten
from isdm.engine.penalty import Penalty
from isdm.engine.problem import Problem, Role
from isdm.engine.rules import LAPLACE, Rule
from isdm.engine.starts import neutral, screen, subsample
from isdm.engine.workers import SERIAL, Workers

TOLERANCE = 1e-3
"""On the whitened gradient, so roughly in standard errors."""

NEAR = 0.03
"""The information may be taken this many standard errors from the final estimate."""

CONVERGED = 0.05
"""The most standard errors that a Newton step may still move a converged fit."""

SCREENING_SD = 10.0
SCREENING_CELLS = 30_000
MOST_REVISIONS = 16
MOST_STALLS = 4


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


@dataclass(frozen=True)
class Plan:
    """What a search assumes. Each optimum may call for a revision."""

    params: Array
    rule: Rule
    penalty: Penalty
    exchangeable: tuple[Array, ...]
    whitening: Array | None = None


def estimate(
    problem: Problem, *, refined: bool, seed: int = 0, workers: Workers = SERIAL
) -> Estimate:
    """Fit a problem from scratch, by plain Laplace or ``refined``."""
    n_units = problem.local.n_units if problem.local else 0
    require(80 * len(problem.roles) ** 2 + 16 * problem.n_species * n_units, "this fit")
    with np.errstate(all="ignore"):
        plan, start_values = _first_plan(problem, refined, seed, workers)
        return replace(settle(problem, plan, refined, workers), start_values=start_values)


def _first_plan(problem: Problem, refined: bool, seed: int, workers: Workers) -> tuple[Plan, Array]:
    """Fit the coefficients alone, and then the local effects from several starts."""
    centre = neutral(problem)
    covariances = tuple(0.25 * np.eye(group.parameters.shape[1]) for group in problem.exchangeable)
    none = replace(Penalty.none(centre), prior=exchangeable.prior_precision(problem, covariances))
    rule = first_rule(problem) if refined else LAPLACE
    params = np.where(problem.roles == Role.SCALE, problem.start, centre)
    if problem.local is None and not problem.effects:
        return Plan(params, rule, none, covariances), np.zeros(0)
    n_units = problem.local.n_units if problem.local else 0
    n_screened = max(SCREENING_CELLS // problem.n_species, min(n_units // 10, 3000), 400)
    sample = subsample(problem.without_effects(), n_screened)
    coefficients = replace(none, marked=problem.roles == Role.COEFFICIENT, sd=SCREENING_SD)
    plain = Likelihood(replace(sample, local=None), LAPLACE, workers)
    params = maximise(plain, params, coefficients, 0.5, rounds=(4, 8)).params
    loadings = problem.roles == Role.LOADING
    params[loadings] = np.random.default_rng(seed).normal(0, 0.3, loadings.sum())
    if problem.local is None:
        return Plan(params, rule, none, covariances), np.zeros(0)
    # Screening only ranks the peaks, so it may hold runaways back even though the fit does not.
    held = coefficients.marked | problem.parameters_of(problem.local.columns)
    weak = replace(coefficients, marked=held) if refined or n_units > n_screened else none
    screening = screen(Likelihood(sample, rule, workers), params, weak, seed)
    params = screening.best.params
    if refined:
        # With room to spare, since the optimum drifts to where its rule errs upwards.
        rule = choose_rule(problem.without_effects(), params, rule, workers, share=0.5).rule
    if n_units > n_screened or problem.effects:
        params = off_zero(problem, params)
    return Plan(params, rule, none, covariances), screening.values


def settle(problem: Problem, plan: Plan, refined: bool, workers: Workers = SERIAL) -> Estimate:
    """Maximise, and again for as long as the optimum shows the plan to be wanting."""
    objective = objective_for(problem, plan.rule, workers)
    evaluations, stalls = 0, 0
    # A cheap likelihood goes straight to the top. Others get near it, and finish on their Hessian.
    near = NEAR if problem.local or problem.effects else TOLERANCE / 10
    for revision in range(MOST_REVISIONS):
        if objective.rule != plan.rule:
            objective = objective_for(problem, plan.rule, workers)
        rounds = ROUNDS[:2] if plan.whitening is None else ROUNDS[1:3]
        optimum = maximise(objective, plan.params, plan.penalty, near, plan.whitening, rounds)
        evaluations += optimum.evaluations
        accuracy = Accuracy(plan.rule, 0.0)
        if refined and np.isfinite(optimum.value):
            accuracy = choose_rule(problem.without_effects(), optimum.params, plan.rule, workers)
        # A variance that is running away asks for ever more nodes, so rule that out first.
        if (
            revision == 0
            and accuracy.rule != plan.rule
            and not plan.penalty.far(problem, optimum.params).any()
        ):
            plan = replace(plan, params=optimum.params, rule=accuracy.rule)
            continue
        information = _information(objective, optimum, plan.penalty)
        uncertainty = invert(problem, optimum.params, information)
        fitted = plan
        if not np.isfinite(information).all():
            break
        penalty = plan.penalty.widened(problem, optimum.params, uncertainty.errors)
        if refined and penalty is not plan.penalty:
            params = penalty.recall(optimum.params, plan.penalty)
            plan = replace(plan, params=params, penalty=penalty, whitening=None)
            continue
        whitening = whiten(problem, optimum.params, information)
        plan = replace(plan, params=optimum.params, rule=accuracy.rule, whitening=whitening)
        plan = _with_exchangeable(problem, plan, uncertainty)
        if plan.rule != fitted.rule or plan.penalty is not fitted.penalty:
            continue
        stalls += optimum.settled
        if uncertainty.uphill is not None and stalls <= MOST_STALLS:
            step = uncertainty.uphill * np.copysign(0.5, uncertainty.uphill @ optimum.gradient)
            plan = replace(plan, params=plan.params + step)
            continue
        optimum = maximise(
            objective, replace(optimum, evaluations=0), plan.penalty, TOLERANCE, whitening, (30,)
        )
        evaluations += optimum.evaluations
        allowed = np.where(problem.roles == Role.COEFFICIENT, NEAR, 5 * NEAR) * uncertainty.errors
        stale = (np.abs(optimum.params - plan.params) > allowed + 1e-4).any()
        if stalls > MOST_STALLS or (optimum.settled and not stale):
            break
        plan, near = replace(plan, params=optimum.params), min(near, 3 * TOLERANCE)
    return _record(problem, fitted, optimum, uncertainty, refined, accuracy.error, evaluations)


def _information(objective: Objective, optimum: Optimum, penalty: Penalty) -> Array:
    if not np.isfinite(optimum.value):
        return np.full((len(optimum.params),) * 2, np.nan)
    return penalty.add_to(objective.information(optimum.params))


def _newton(optimum: Optimum, uncertainty: Uncertainty) -> float:
    return float(np.sqrt(abs(optimum.gradient @ uncertainty.covariance @ optimum.gradient)))


def off_zero(problem: Problem, params: Array) -> Array:
    """Move variances off zero, which is stationary whether or not it is the maximum."""
    stationary = np.isin(problem.roles, (Role.SCALE, Role.DISPERSION))
    return np.where(stationary & (np.abs(params) < 0.15), np.copysign(0.15, params), params)


def _with_exchangeable(problem: Problem, plan: Plan, uncertainty: Uncertainty) -> Plan:
    pairs = list(zip(problem.exchangeable, plan.exchangeable, strict=True))
    new = tuple(
        exchangeable.updated(g, old, plan.params, uncertainty.covariance) for g, old in pairs
    )
    if all(
        np.allclose(a, b, rtol=0.01, atol=1e-3) for a, b in zip(new, plan.exchangeable, strict=True)
    ):
        return plan
    penalty = replace(plan.penalty, prior=exchangeable.prior_precision(problem, new))
    return replace(plan, penalty=penalty, exchangeable=new)


def _record(
    problem: Problem,
    plan: Plan,
    optimum: Optimum,
    uncertainty: Uncertainty,
    refined: bool,
    error: float,
    evaluations: int,
) -> Estimate:
    loglik = optimum.loglik
    n_free = len(optimum.params) - rotations(problem, optimum.params).shape[1]
    for group, prior in zip(problem.exchangeable, plan.exchangeable, strict=True):
        loglik += exchangeable.log_integral(group, prior, optimum.params, uncertainty.covariance)
        n_free += exchangeable.n_parameters(group) - group.parameters.size
    return Estimate(
        params=optimum.params,
        covariance=uncertainty.covariance,
        loglik=loglik,
        refined=refined,
        rule=plan.rule,
        quadrature_error=error,
        penalised=plan.penalty.marked,
        centre=plan.penalty.centre,
        exchangeable=plan.exchangeable,
        n_free=n_free,
        newton_step=_newton(optimum, uncertainty),
        definite=uncertainty.definite,
        start_values=np.zeros(0),
        evaluations=evaluations,
    )
