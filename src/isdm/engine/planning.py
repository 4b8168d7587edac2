"""Cheap fits that find where the real search should start, and with which rule."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from isdm.arrays import Array
from isdm.engine.accuracy import choose_rule, first_rule
from isdm.engine.exchangeable import prior_precision
from isdm.engine.likelihood import Likelihood
from isdm.engine.optimise import maximise
from isdm.engine.penalty import PENALTY_SD, Penalty, link_variance
from isdm.engine.problem import Problem, Role
from isdm.engine.rules import LAPLACE
from isdm.engine.screening import DISTINCT_PEAK, reranked, screen
from isdm.engine.search import Plan
from isdm.engine.starts import neutral, off_zero, subsample
from isdm.engine.whitening import whiten
from isdm.engine.workers import Workers

SCREENING_SD = 10.0
SCREENING_CELLS = 30_000
RERANKING_SHARE = 5
"""Rival peaks found on a sample are compared on one this many times larger."""

REHEARSED_CELLS, REHEARSED_SHARE = 20_000_000, 16


def first_plan(problem: Problem, refined: bool, seed: int, workers: Workers) -> tuple[Plan, Array]:
    """Fit the coefficients alone, then the local effects. Also gives what each start reached."""
    centre = neutral(problem)
    covariances = tuple(0.25 * np.eye(group.parameters.shape[1]) for group in problem.exchangeable)
    none = replace(Penalty.none(centre), prior=prior_precision(problem, covariances))
    params = np.where(problem.roles == Role.SCALE, problem.start, centre)
    if problem.local is not None or problem.effects:
        sample = subsample(problem.without_effects(), _n_screened(problem))
        plain = Likelihood(replace(sample, local=None), LAPLACE, workers)
        weak = replace(none, marked=problem.roles == Role.COEFFICIENT, sd=SCREENING_SD)
        params = maximise(plain, params, weak, 0.5, rounds=(4, 8)).params
        loadings = problem.roles == Role.LOADING
        params[loadings] = np.random.default_rng(seed).normal(0, 0.3, loadings.sum())
    plan = Plan(params, first_rule(problem) if refined else LAPLACE, none, covariances)
    if problem.local is None:
        return plan, np.zeros(0)
    plan, values = _screened(problem.without_effects(), plan, seed, workers)
    if problem.effects or problem.local.n_units > _n_screened(problem):
        plan = replace(plan, params=off_zero(problem, plan.params))
    if not problem.effects and problem.local.n_units * problem.n_species > REHEARSED_CELLS:
        plan = _rehearsed(problem, plan, workers)
    return plan, values


def _n_screened(problem: Problem) -> int:
    n_units = problem.local.n_units if problem.local else 0
    return max(SCREENING_CELLS // problem.n_species, min(n_units // 10, 3000), 400)


def _restrained(problem: Problem, penalty: Penalty) -> Penalty:
    """A start may hold runaways back even though the fit does not."""
    assert problem.local is not None
    columns = problem.local.columns
    held = (problem.roles == Role.COEFFICIENT) | problem.parameters_of(columns)
    binary = problem.parameters_of(columns, np.isfinite(link_variance(problem)))
    return replace(penalty, marked=held, sd=np.where(binary, PENALTY_SD / 2, SCREENING_SD))


def _screened(problem: Problem, plan: Plan, seed: int, workers: Workers) -> tuple[Plan, Array]:
    sample, rule = subsample(problem, _n_screened(problem)), plan.rule
    exact = rule == LAPLACE and sample is problem
    penalty = plan.penalty if exact else _restrained(problem, plan.penalty)
    peaks = screen(Likelihood(sample, rule, workers), plan.params, penalty, seed)
    if rule != LAPLACE:
        # With room to spare, since the optimum drifts to where its rule errs upwards.
        rule = choose_rule(problem, peaks[0].top.params, rule, workers, 0.5).rule
    if len(peaks) > 1 and not exact:
        larger = subsample(problem, RERANKING_SHARE * _n_screened(problem))
        within = DISTINCT_PEAK if sample is problem else np.inf
        peaks = reranked(Likelihood(larger, rule, workers), peaks, penalty, within)
    values = np.repeat([peak.top.value for peak in peaks], [peak.hits for peak in peaks])
    return replace(plan, params=peaks[0].top.params, rule=rule), values


def _rehearsed(problem: Problem, plan: Plan, workers: Workers) -> Plan:
    """Fit a share of the units first. Its Hessian leaves few steps to take on them all."""
    assert problem.local is not None
    sample = subsample(problem, problem.local.n_units // REHEARSED_SHARE)
    likelihood, penalty = Likelihood(sample, plan.rule, workers), _restrained(problem, plan.penalty)
    params = maximise(likelihood, plan.params, penalty, 0.3, rounds=(12, 12)).params
    information = REHEARSED_SHARE * penalty.add_to(likelihood.information(params))
    return replace(plan, params=params, whitening=whiten(problem, params, information))
