"""Moving the unique terms into the family, where a table integrates them faster than nodes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from isdm.engine.problem import Predictor, Problem
from isdm.engine.rules import LAPLACE, Rule
from isdm.families import get_family
from isdm.families.lognormal import LARGEST_COUNT

FEWEST_UNITS = 150
"""With fewer, building the table costs more than it saves."""


def can_tabulate(problem: Problem) -> bool:
    """Whether each unique term reaches a single Poisson count."""
    local = problem.local
    linked = [(block, block.unit) for block in problem.blocks if block.unit is not None]
    if local is None or local.unique is None or local.n_units < FEWEST_UNITS or len(linked) != 1:
        return False
    ((block, unit),) = linked
    return bool(
        block.family.name == "poisson"
        and np.diff(unit).all()
        and block.y.max() <= LARGEST_COUNT
        and (
            block.trials.all()
            or not block.y[np.broadcast_to(block.trials == 0, block.y.shape)].any()
        )
    )


def tabulated(problem: Problem, rule: Rule) -> Problem:
    """The same likelihood under ``rule``, without unique terms where that is possible."""
    local = problem.local
    if rule == LAPLACE or local is None or not can_tabulate(problem):
        return problem
    blocks = []
    for block in problem.blocks:
        if block.unit is not None:
            psi = Predictor(
                np.ones((1, block.n_rows, 1)), np.array([local.unique]), np.zeros((1, 1))
            )
            block = replace(block, family=get_family("poisson-lognormal"), auxiliary=psi)
        blocks.append(block)
    scores = replace(local, unique=None) if len(local.loadings) else None
    return replace(problem, blocks=tuple(blocks), local=scores)
