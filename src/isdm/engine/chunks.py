"""Pieces of a likelihood that are independent of each other and small enough for the cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from isdm.arrays import Array
from isdm.engine.cells import Cells, Membership, Rows
from isdm.engine.integral import Integral, integrate, log_volume
from isdm.engine.modes import Mode, find_mode
from isdm.engine.problem import Block, Local, Problem
from isdm.engine.quadrature import Quadrature, node_shape
from isdm.engine.rules import LAPLACE, Rule, nodes

MOST_CELLS = 25_000
MOST_VALUES = 250_000
"""Per chunk: cells, and cells times nodes."""

Shifts = Sequence[Array] | None
"""What global effects add to each block's predictor, ``(S, R)``."""


@dataclass(frozen=True)
class Share:
    """A chunk's log-likelihood, and its gradients in the table and in each piece's predictor."""

    loglik: float
    table: Array
    rows: Sequence[Array]


@dataclass(frozen=True)
class Piece:
    """The ``rows`` of block number ``source``."""

    source: int
    rows: slice
    block: Block

    def of(self, by_block: Sequence[Array]) -> Array:
        return by_block[self.source][:, self.rows]

    def at(self, table: Array, shifts: Shifts) -> Rows:
        return Rows.at(self.block, table, None if shifts is None else self.of(shifts))


@dataclass(frozen=True)
class PlainChunk:
    """Rows without local effects."""

    pieces: tuple[Piece]

    def evaluate(self, table: Array, shifts: Shifts) -> Share:
        rows = self.pieces[0].at(table, shifts)
        value, slope = rows.density.derivatives(rows.eta, 1)
        nuisance = rows.density.nuisance(rows.eta, 0)
        gradient = np.zeros_like(table)
        rows.pull(gradient, slope, nuisance[0] if nuisance else None)
        return Share(value.sum() + np.sum(rows.density.level()), gradient, [slope])

    def curvature(self, table: Array, shifts: Shifts) -> Share:
        rows = self.pieces[0].at(table, shifts)
        return Share(0.0, np.zeros_like(table), [-rows.density.derivatives(rows.eta, 2)[2]])

    def tilt(
        self, table: Array, shifts: Shifts, first: Sequence[Array], second: Sequence[Array]
    ) -> Share:
        (piece,) = self.pieces
        rows = piece.at(table, shifts)
        in_eta, in_nuisance = rows.tilt(rows.eta, piece.of(first), piece.of(second))
        gradient = np.zeros_like(table)
        rows.pull(gradient, in_eta, in_nuisance, level=0)
        return Share(0.0, gradient, [in_eta])


@dataclass
class UnitChunk:
    """All rows of a run of ``units``, and where their modes were last found."""

    pieces: tuple[Piece, ...]
    members: tuple[Membership, ...]
    units: slice
    local: Local
    rule: Rule
    last: tuple[Array, Array] | None = None

    def cells(self, table: Array, shifts: Shifts = None) -> Cells:
        column = self.local.unique
        unique = np.zeros((len(table), 1)) if column is None else table[:, column, None]
        rows = [piece.at(table, shifts) for piece in self.pieces]
        return Cells(rows, self.members, table[:, self.local.loadings], unique)

    def mode(self, cells: Cells, tolerance: float | None = None) -> Mode:
        n_species, d = cells.loadings.shape
        n = self.members[0].n_units
        z, e = self.last or (np.zeros((d, n)), np.zeros((n_species, n)))
        # The last step squares the error, and nodes all around the mode barely feel what is left.
        mode = find_mode(cells, z, e, tolerance or (3e-5 if self.rule == LAPLACE else 2e-3))
        if np.isfinite(mode.h).all():
            self.last = mode.z, mode.e
        return mode

    def quadrature(self, table: Array, shifts: Shifts = None) -> Quadrature:
        cells = self.cells(table, shifts)
        mode = self.mode(cells)
        return Quadrature.around(mode, node_shape(cells, mode, self.rule), self.rule)

    def unit_loglik(self, table: Array, shifts: Shifts = None) -> Array:
        """Each unit's log-likelihood, less the constants of the data."""
        nodes = self.quadrature(table, shifts)
        return nodes.log_integral + log_volume(nodes.shape) + nodes.cells.level()

    def evaluate(self, table: Array, shifts: Shifts) -> Share:
        cells = self.cells(table, shifts)
        return self.share(table, integrate(cells, self.mode(cells), self.rule))

    def share(self, table: Array, integral: Integral) -> Share:
        bar = integral.bar
        gradient = self._in_table(table, bar.loadings, bar.unique)
        for rows, eta, nuisance in zip(
            integral.shape.cells.rows, bar.eta, bar.nuisance, strict=True
        ):
            rows.pull(gradient, eta, nuisance)
        return Share(integral.loglik.sum(), gradient, bar.eta)

    def curvature(self, table: Array, shifts: Shifts) -> Share:
        """The posterior mean of each row's ``-l''``."""
        nodes = self.quadrature(table, shifts)
        seconds = nodes.expect_rows(nodes.cells.derivatives(nodes.etas, 2)[2])
        return Share(0.0, np.zeros_like(table), [-second for second in seconds])

    def tilt(
        self, table: Array, shifts: Shifts, first: Sequence[Array], second: Sequence[Array]
    ) -> Share:
        """Gradient of the posterior mean of ``T = sum(first * l' + second * l'')``.

        It is the mean of the gradient of ``T``, plus the covariance of ``T`` with the score.
        """
        nodes = self.quadrature(table, shifts)
        cells = nodes.cells
        _, slopes, seconds = cells.derivatives(nodes.etas, 2)
        weights = [(piece.of(first), piece.of(second)) for piece in self.pieces]
        terms = cells.sum([f * slopes[b] + s * seconds[b] for b, (f, s) in enumerate(weights)])
        given_scores = nodes.given_scores(terms)
        total = given_scores.sum(axis=1, keepdims=True)
        centred = cells.spread(terms + (total - nodes.over_scores(total) - given_scores))
        gradient, by_node, by_row = np.zeros_like(table), [], []
        for b, (rows, eta) in enumerate(zip(cells.rows, nodes.etas, strict=True)):
            in_eta, in_nuisance = rows.tilt(eta, *weights[b])
            by_node.append(in_eta + centred[b] * slopes[b])
            by_row.append(nodes.expect(by_node[b], b))
            if in_nuisance is not None:
                in_nuisance += centred[b] * rows.density.nuisance(eta, 0)[0]
                in_nuisance = nodes.expect(in_nuisance, b)
            rows.pull(gradient, by_row[b], in_nuisance, level=0)
        by_cell = cells.sum(by_node)
        loadings = np.einsum(
            "qsn,qin->si", nodes.given_scores(by_cell), nodes.weights[:, None] * nodes.z
        )
        unique = nodes.expect(by_cell * nodes.e).sum(axis=1)
        return Share(0.0, gradient + self._in_table(table, loadings, unique), by_row)

    def _in_table(self, table: Array, loadings: Array, unique: Array) -> Array:
        gradient = np.zeros_like(table)
        gradient[:, self.local.loadings] = loadings
        if self.local.unique is not None:
            gradient[:, self.local.unique] = unique
        return gradient


Chunk = PlainChunk | UnitChunk


def split(problem: Problem, rule: Rule) -> list[Chunk]:
    """Cut a problem into chunks, in a way that depends on nothing but the problem and the rule."""
    local = problem.local
    chunks: list[Chunk] = []
    linked: dict[int, tuple[Block, Array]] = {}
    for source, block in enumerate(problem.blocks):
        block = replace(block, components=())
        if local is not None and block.unit is not None:
            linked[source] = block, block.unit
            continue
        step = max(4 * MOST_CELLS // problem.n_species, 1)
        for rows in (slice(first, first + step) for first in range(0, block.n_rows, step)):
            chunks.append(PlainChunk((Piece(source, rows, block.take(rows)),)))
    if local is None or not linked:
        return chunks
    if local.unique is None:
        rule = replace(rule, unique=1)
    n_nodes = len(nodes(len(local.loadings), rule.scores)) * rule.unique
    load = sum(np.bincount(unit, minlength=local.n_units) for _, unit in linked.values())
    cumulative = np.cumsum(np.maximum(load, 1)) * problem.n_species
    n_chunks = int(np.ceil(cumulative[-1] / min(MOST_CELLS, MOST_VALUES / n_nodes)))
    ends = np.searchsorted(cumulative, np.linspace(0, cumulative[-1], n_chunks + 1), side="right")
    bounds = np.unique(ends)
    edges = {source: np.searchsorted(unit, bounds) for source, (_, unit) in linked.items()}
    for k, (first, last) in enumerate(pairwise(bounds.tolist())):
        pieces, members = [], []
        for source, (block, unit) in linked.items():
            rows = slice(edges[source][k], edges[source][k + 1])
            if rows.stop > rows.start:
                pieces.append(Piece(source, rows, block.take(rows)))
                members.append(Membership.of(unit[rows] - first, last - first))
        if pieces:
            chunks.append(UnitChunk(tuple(pieces), tuple(members), slice(first, last), local, rule))
    return chunks
