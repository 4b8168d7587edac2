"""Maximum likelihood from start to finish: screen starts, refine the rule, penalise runaways."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from isdm.arrays import Array, Mask
from isdm.engine import exchangeable
from isdm.engine.accuracy import choose_rule, first_rule
from isdm.engine.gauge import rotations
from isdm.engine.likelihood import Likelihood
from isdm.engine.memory import require
from isdm.engine.optimise import maximise
from isdm.engine.penalty import PENALTY_SD, Penalty, link_variance
from isdm.engine.problem import Problem, Role
from isdm.engine.rules import LAPLACE, Rule
from isdm.engine.screening import reranked, screen
from isdm.engine.search import Outcome, Plan, Search
from isdm.engine.starts import neutral, subsample
from isdm.engine.whitening import whiten
from isdm.engine.workers import SERIAL, Workers

CONVERGED = 0.05
"""The most standard errors that a Newton step may still move a converged fit."""

SCREENING_SD = 10.0
SCREENING_CELLS = 30_000
REHEARSED_CELLS, REHEARSED_SHARE = 20_000_000, 16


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
    binary = problem.parameters_of(problem.local.columns, np.isfinite(link_variance(problem)))
    weak = replace(none, marked=held, sd=np.where(binary, PENALTY_SD / 2, SCREENING_SD))
    weak = weak if refined or n_units > n_screened else none
    peaks = screen(Likelihood(sample, rule, workers), params, weak, seed)
    if refined:
        # With room to spare, since the optimum drifts to where its rule errs upwards.
        rule = choose_rule(problem.without_effects(), peaks[0].top.params, rule, workers, 0.5).rule
        peaks = reranked(Likelihood(sample, rule, workers), peaks, weak)
    params = peaks[0].top.params
    if n_units > n_screened or problem.effects:
        params = off_zero(problem, params)
    values = np.repeat([peak.top.value for peak in peaks], [peak.hits for peak in peaks])
    plan = Plan(params, rule, none, covariances)
    if n_units * problem.n_species > REHEARSED_CELLS and not problem.effects:
        plan = _rehearsed(problem, plan, weak, workers)
    return plan, values


def _rehearsed(problem: Problem, plan: Plan, penalty: Penalty, workers: Workers) -> Plan:
    """Fit a share of the units first. Its Hessian leaves few steps to take on them all."""
    assert problem.local is not None
    sample = subsample(problem, problem.local.n_units // REHEARSED_SHARE)
    likelihood = Likelihood(sample, plan.rule, workers)
    params = maximise(likelihood, plan.params, penalty, 0.3, rounds=(12, 12)).params
    information = REHEARSED_SHARE * penalty.add_to(likelihood.information(params))
    return replace(plan, params=params, whitening=whiten(problem, params, information))


def off_zero(problem: Problem, params: Array) -> Array:
    """Move variances off zero, which is stationary whether or not it is the maximum."""
    stationary = np.isin(problem.roles, (Role.SCALE, Role.DISPERSION))
    return np.where(stationary & (np.abs(params) < 0.15), np.copysign(0.15, params), params)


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
