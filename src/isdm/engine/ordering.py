"""The order in which global effects are eliminated, which decides the cost of their Cholesky."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from isdm.arrays import Index
from isdm.engine.cholesky import Pattern
from isdm.engine.problem import Effect

RUN = 48
"""Variables in a run where nothing suggests another number."""

MANY_LEVELS = 500


@dataclass(frozen=True)
class Ordering:
    """Each variable's ``position``, the factor's pattern, and how many fronts are local."""

    position: Index
    pattern: Pattern
    n_local: int


def cheapest(effects: Sequence[Effect], n_local: int, rows: Index, columns: Index) -> Ordering:
    """Order the variables of a matrix with entries at ``(rows, columns)``.

    The last ``n_local`` effects have one variable per unit, and go first, unit by unit. A grouping
    with many levels follows. Fields then go node by node across all copies, which suits few
    species or coupled ones, or species by species. What is left reaches everything and goes last.
    """
    sizes = [effect.size * effect.n_copies for effect in effects]
    variables = [
        part.reshape(effect.n_copies, effect.size)
        for effect, part in zip(
            effects, np.split(np.arange(sum(sizes)), np.cumsum(sizes)), strict=False
        )
    ]
    n_global = len(effects) - n_local
    early = [np.vstack(variables[n_global:]).T] if n_local else []
    later = dict(enumerate(effects[:n_global]))
    groupings = [k for k, effect in later.items() if not effect.mesh and effect.size > MANY_LEVELS]
    if groupings:
        # Effects of one size are most likely the intercepts and slopes of one grouping.
        levels = later[max(groupings, key=sizes.__getitem__)].size
        together = [k for k in groupings if later[k].size == levels]
        early.append(np.vstack([variables[k] for k in together]).T)
        later = {k: effect for k, effect in later.items() if k not in together}
    members = [(effect, variables[k]) for k, effect in later.items()]
    plans = [_by_species(members)]
    if sum(effect.n_copies for effect, _ in members if effect.mesh) > 1:
        plans.append(_by_node(members))
    orderings = [_complete(plan, early, bool(n_local), rows, columns) for plan in plans]
    return min(orderings, key=lambda ordering: ordering.pattern.cost)


Members = Sequence[tuple[Effect, Index]]


def _by_species(members: Members) -> list[Index]:
    runs = []
    for copy in range(max((effect.n_copies for effect, _ in members), default=0)):
        runs += _by_node(
            [(e, own[copy : copy + 1]) for e, own in members if e.n_copies > max(copy, 1)]
        )
    return runs + _by_node([(effect, own) for effect, own in members if effect.n_copies == 1])


def _by_node(members: Members) -> list[Index]:
    """Strips across all fields, each reaching only the next, and then the other effects."""
    runs = []
    if fields := [(effect.mesh, own) for effect, own in members if effect.mesh]:
        along = np.concatenate([np.tile(np.arange(m.size) / m.size, len(own)) for m, own in fields])
        nodes = np.concatenate([own.ravel() for _, own in fields])[np.argsort(along, kind="stable")]
        band = sum(mesh.bandwidth * len(own) for mesh, own in fields)
        runs += _cut(nodes, band)
    if others := [own.ravel() for effect, own in members if not effect.mesh]:
        runs += _cut(np.concatenate(others), MANY_LEVELS)
    return runs


def _complete(
    runs: list[Index], early: Sequence[Index], local: bool, rows: Index, columns: Index
) -> Ordering:
    """Put the ``early`` groups first, each beside others that reach the same later variables."""
    size = sum(part.size for part in (*runs, *early))
    n_first = 0
    for groups in reversed(early):
        position = np.full(size, size)
        placed = np.concatenate([np.zeros(0, dtype=int), *runs])
        position[placed] = np.arange(len(placed))
        nearest = np.full(size, size)
        np.minimum.at(nearest, rows, position[columns])
        np.minimum.at(nearest, columns, position[rows])
        ordered = groups[np.argsort(nearest[groups].min(axis=1), kind="stable")]
        width = groups.shape[1]
        first = _cut(ordered.ravel(), width * max(RUN // width, 1))
        runs, n_first = first + runs, len(first)
    position = np.argsort(np.concatenate(runs))
    bounds = np.cumsum([0, *map(len, runs)])
    pattern = Pattern.analyse(position[rows], position[columns], bounds)
    return Ordering(position, pattern, n_first if local else 0)


def _cut(variables: Index, length: int) -> list[Index]:
    return np.split(variables, np.arange(length, len(variables), length))
