"""Observations at given parameters, and their sums within each unit and species."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from isdm.arrays import Array, Index
from isdm.engine.problem import Block
from isdm.families import Density


@dataclass(frozen=True)
class Rows:
    """A block's density and its predictor ``(S, R)`` before local effects."""

    block: Block
    density: Density
    eta: Array

    @classmethod
    def at(cls, block: Block, table: Array, shift: Array | None = None) -> Rows:
        auxiliary = None if block.auxiliary is None else block.auxiliary(table)
        eta = block.mean(table)
        density = block.family.bind(block.y, block.trials, auxiliary)
        return cls(block, density, eta if shift is None else eta + shift)

    def pull(self, into: Array, eta: Array, nuisance: Array | None, level: float = 1.0) -> None:
        """Add gradients in the predictor and the nuisance to a gradient in the table."""
        into[:, self.block.mean.columns] += self.block.mean.pull(eta)
        if self.block.auxiliary is not None and nuisance is not None:
            auxiliary = self.density.pull(nuisance, level)
            into[:, self.block.auxiliary.columns] += self.block.auxiliary.pull(auxiliary)

    def tilt(self, eta: Array, first: Array, second: Array) -> tuple[Array, Array | None]:
        """Gradients in ``eta`` and the nuisance of ``first * l' + second * l''``."""
        _, _, curvature, third = self.density.derivatives(eta, 3)
        nuisance = self.density.nuisance(eta, 2)
        in_nuisance = first * nuisance[1] + second * nuisance[2] if nuisance else None
        return first * curvature + second * third, in_nuisance


@dataclass(frozen=True)
class Membership:
    """Which of ``n_units`` units each of a block's sorted rows belongs to."""

    n_units: int
    unit: Index | None  # None when rows and units are the same
    present: Index
    starts: Index

    @classmethod
    def of(cls, unit: Index, n_units: int) -> Membership:
        starts = np.flatnonzero(np.diff(unit, prepend=-1))
        same = len(unit) == len(starts) == n_units
        return cls(n_units, None if same else unit, unit[starts], starts)

    def spread(self, by_unit: Array) -> Array:
        return by_unit if self.unit is None else by_unit.take(self.unit, axis=-1)

    def sum(self, by_row: Array) -> Array:
        if self.unit is None:
            return by_row
        if len(self.starts) < len(self.unit):
            by_row = np.add.reduceat(by_row, self.starts, axis=-1)
        if len(self.present) == self.n_units:
            return by_row
        by_unit = np.zeros((*by_row.shape[:-1], self.n_units))
        by_unit[..., self.present] = by_row
        return by_unit


@dataclass(frozen=True)
class Cells:
    """All observations of ``n`` units. A *cell* is one species in one unit.

    Attributes
    ----------
    loadings : (S, d)
    unique : (S, 1)
        Zero where there is no unique term.
    """

    rows: Sequence[Rows]
    members: Sequence[Membership]
    loadings: Array
    unique: Array

    def effect(self, z: Array, e: Array) -> Array:
        return self.loadings @ z + self.unique * e

    def spread(self, by_cell: Array) -> list[Array]:
        return [member.spread(by_cell) for member in self.members]

    def sum(self, by_row: Sequence[Array]) -> Array:
        first, *rest = (m.sum(values) for m, values in zip(self.members, by_row, strict=True))
        return sum(rest, first)

    def predictors(self, effect: Array) -> list[Array]:
        return [rows.eta + part for rows, part in zip(self.rows, self.spread(effect), strict=True)]

    def derivatives(self, etas: Sequence[Array], order: int) -> list[tuple[Array, ...]]:
        """The log-density and its derivatives by row, indexed by order and then by block."""
        by_block = [r.density.derivatives(e, order) for r, e in zip(self.rows, etas, strict=True)]
        return list(zip(*by_block, strict=True))

    def level(self) -> Array:
        """What each unit's log-likelihood holds that the local effects do not touch."""
        levels = [np.broadcast_to(rows.density.level(), rows.eta.shape) for rows in self.rows]
        return self.sum([level.sum(axis=0) for level in levels])
