"""Choosing how many quadrature nodes a problem needs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from isdm.arrays import Array
from isdm.engine.chunks import UnitChunk, split
from isdm.engine.problem import Problem
from isdm.engine.rules import LAPLACE, Rule, orders
from isdm.engine.starts import subsample
from isdm.engine.tabulate import can_tabulate, tabulated
from isdm.engine.workers import Workers

PROBE_CELLS = 12_000
FEWEST_PROBE_UNITS = 400
TABULATED_ORDER = 7
"""Where a table serves the likelihood, nodes for the unique terms serve only their posterior."""


@dataclass(frozen=True)
class Accuracy:
    """A rule, and an estimate of its error in the log-likelihood."""

    rule: Rule
    error: float


def tolerance(problem: Problem) -> float:
    """The error allowed in the log-likelihood. It adds up over units, so this grows with them."""
    return max(0.1, 2e-5 * problem.local.n_units) if problem.local else 0.1


def first_rule(problem: Problem) -> Rule:
    """The cheapest rule that improves on Laplace at both levels."""
    local = problem.local
    if local is None:
        return LAPLACE
    unique = TABULATED_ORDER if can_tabulate(problem) else orders(int(local.unique is not None))[0]
    return Rule(orders(len(local.loadings))[0], unique)


def choose_rule(
    problem: Problem, params: Array, least: Rule, workers: Workers, share: float = 1.0
) -> Accuracy:
    """Add nodes to ``least``, where they err most, until within ``share`` of the tolerance.

    Each level's error is its difference from a higher order, on a subsample of the units.
    """
    problem = tabulated(problem, first_rule(problem))
    local = problem.local
    if local is None:
        return Accuracy(least, 0.0)
    n_probed = max(PROBE_CELLS // problem.n_species, FEWEST_PROBE_UNITS)
    sample, table = subsample(problem, n_probed), problem.table(params)
    scale = max(local.n_units / n_probed, 1)
    ladders = {
        "scores": orders(len(local.loadings)),
        "unique": orders(int(local.unique is not None)),
    }

    @cache
    def by_unit(rule: Rule) -> Array:
        chunks = [chunk for chunk in split(sample, rule) if isinstance(chunk, UnitChunk)]
        return np.concatenate(list(workers.map(lambda chunk: chunk.unit_loglik(table), chunks)))

    def error(level: str, order: int) -> float:
        ladder = ladders[level]
        if ladder == [1]:
            return 0.0
        if len(ladder) == 1:
            # No finer rule is on offer, so all that this one adds to Laplace stands as its error.
            ladder = [1, *ladder]
        place = ladder.index(order)
        other = ladder[min(place + 1, len(ladder) - 1)] if order < ladder[-1] else ladder[-2]
        base = first_rule(problem)
        own, finer = (
            Rule(n, base.unique) if level == "scores" else Rule(base.scores, n)
            for n in (order, other)
        )
        gap = by_unit(own) - by_unit(finer)
        # Errors of both signs cancel in the sum, but not in the estimates.
        return float(scale * abs(gap.sum()) + np.sqrt(scale * gap @ gap) / 2)

    chosen = {"scores": least.scores, "unique": least.unique}
    while True:
        errors = {level: error(level, order) for level, order in chosen.items()}
        allowed = share * tolerance(problem)
        rising = [k for k in chosen if chosen[k] < ladders[k][-1] and errors[k] > allowed / 4]
        if sum(errors.values()) <= allowed or not rising:
            return Accuracy(Rule(chosen["scores"], chosen["unique"]), sum(errors.values()))
        level = max(rising, key=errors.__getitem__)
        chosen[level] = ladders[level][ladders[level].index(chosen[level]) + 1]
