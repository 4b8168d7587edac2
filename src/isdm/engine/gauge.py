"""Changes of the parameters that a change of the scores undoes.

Turning the factors changes nothing at all. Shifting or stretching them changes only the scores'
prior, so the likelihood is far flatter that way than any one species' information suggests.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations, combinations_with_replacement, product

import numpy as np
from scipy import linalg

from isdm.arrays import Array
from isdm.engine.problem import Problem, Role

Move = Sequence[tuple[int, int, float]]
"""Add to the first column of the table the second, times the number."""


def rotations(problem: Problem, params: Array) -> Array:
    """The directions ``(P, n)`` in which each pair of factors turns."""
    pairs = (pair for columns in problem.rotations for pair in combinations(columns, 2))
    return _directions(problem, params, [[(i, j, 1), (j, i, -1)] for i, j in pairs])


def anchors(problem: Problem, params: Array, information: Array) -> Array:
    """Orthonormal directions ``(P, n)`` to hold still so that the factors do not turn.

    Each species counts by its information, or a rare one's wandering would turn all the others.
    """
    weighted = (np.abs(np.diag(information)) + 1)[:, None] * rotations(problem, params)
    return linalg.orth(weighted) if weighted.size else weighted


def shifts_and_stretches(problem: Problem, params: Array) -> Array:
    """Directions ``(P, n)``, each about one standard error long where the scores are sharp."""
    local = problem.local
    if local is None or problem.effects:
        return np.zeros((len(params), 0))
    free = problem.table(1.0 * (problem.roles == Role.LOADING)).any(axis=0)
    factors = np.flatnonzero(free).tolist()
    linked = [set(block.mean.columns) for block in problem.blocks if block.unit is not None]
    moves: list[Move] = [
        [(k, i, 1)] for k, i in product(sorted(set.intersection(*linked)), factors)
    ]
    for i, j in combinations_with_replacement(factors, 2):
        moves.append([(i, i, 0.7)] if i == j else [(i, j, 0.5), (j, i, 0.5)])
    return _directions(problem, params, moves) / np.sqrt(local.n_units)


def _directions(problem: Problem, params: Array, moves: Sequence[Move]) -> Array:
    """The moves as parameters, less those that shared or tied parameters cannot make."""
    table = problem.table(params)
    changes = np.zeros((*table.shape, len(moves)))
    for m, move in enumerate(moves):
        for target, source, factor in move:
            changes[:, target, m] = factor * table[:, source]
    changes = changes.reshape(table.size, len(moves))
    directions = problem.contract @ changes
    return directions[:, np.abs(problem.expand @ directions - changes).max(axis=0) < 1e-9]
