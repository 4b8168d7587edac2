"""The log-likelihood with local effects integrated out and global effects taken as given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from isdm.arrays import Array
from isdm.engine import information
from isdm.engine.chunks import Chunk, Share, Shifts, split
from isdm.engine.problem import Problem
from isdm.engine.rules import LAPLACE, Rule
from isdm.engine.tabulate import tabulated
from isdm.engine.workers import SERIAL, Workers

RANK_PER_PRODUCT = 1000
"""Outer products are gathered to about this rank, so that they multiply at full speed."""


class Likelihood:
    """A sum over chunks. It remembers the last modes, to start from them."""

    def __init__(self, problem: Problem, rule: Rule, workers: Workers = SERIAL) -> None:
        self.problem, self.rule, self.workers = problem, rule, workers
        self.chunks = split(tabulated(problem, rule), rule)

    def __call__(self, params: Array) -> tuple[float, Array]:
        """The log-likelihood, constants included, and its gradient."""
        share = self.evaluate(self.problem.table(params))
        return share.loglik, self.problem.pull(share.table)

    def evaluate(self, table: Array, shifts: Shifts = None) -> Share:
        share = self._sum(lambda chunk: chunk.evaluate(table, shifts), shifts is not None)
        return Share(share.loglik + self.constant, share.table, share.rows)

    def curvature(self, table: Array, shifts: Shifts) -> Sequence[Array]:
        """Each row's ``-l''``, averaged over the local effects."""
        return self._sum(lambda chunk: chunk.curvature(table, shifts), True).rows

    def tilt(
        self, table: Array, shifts: Shifts, first: Sequence[Array], second: Sequence[Array]
    ) -> Share:
        """Gradients of ``sum(first * l' + second * l'')``, averaged over the local effects."""
        return self._sum(lambda chunk: chunk.tilt(table, shifts, first, second), True)

    @cached_property
    def constant(self) -> float:
        def of(chunk: Chunk) -> float:
            blocks = (piece.block for piece in chunk.pieces)
            return sum(block.bare().constant().sum() for block in blocks)

        return float(sum(self.workers.map(of, self.chunks)))

    def rough_information(self, params: Array) -> Array:
        """A cheap positive stand-in for `information`."""
        return in_parameters(self.problem, self.rough_blocks(params))

    def rough_blocks(self, params: Array) -> Array:
        table = self.problem.table(params)
        chunks = self.chunks if self.rule == LAPLACE else split(self.problem, LAPLACE)
        parts = self.workers.map(lambda chunk: information.rough(chunk, table).blocks, chunks)
        return sum(parts, np.zeros(1))

    def information(self, params: Array) -> Array:
        """The negative Hessian."""
        table = self.problem.table(params)
        n_batches = min(len(self.chunks), 16)
        batches = [self.chunks[k::n_batches] for k in range(n_batches)]
        blocks, outer = np.zeros(1), np.zeros(1)
        if len(params) > 3000:  # too large a matrix for each batch to hold its own
            batches = [self.chunks]
        for own, coupled in self.workers.map(lambda batch: self._observed(batch, table), batches):
            blocks, outer = blocks + own, outer + coupled
        total = in_parameters(self.problem, blocks) - outer
        return (total + total.T) / 2

    def _observed(self, chunks: Sequence[Chunk], table: Array) -> tuple[Array, Array]:
        """Species' blocks, and a matrix whose symmetric part is the sum of the outer products."""
        blocks, outer = np.zeros(1), np.zeros(1)
        pending: list[list[Array]] = []
        for chunk in chunks:
            self.workers.check_interrupt()
            part = information.observed(chunk, table)
            blocks = blocks + part.blocks
            if part.factors:
                pending.append([self.problem.contract @ factor.T for factor in part.factors])
            rank = sum(factors[2].shape[1] for factors in pending)
            if rank > RANK_PER_PRODUCT or (pending and chunk is chunks[-1]):
                left, right, spread = map(np.hstack, zip(*pending, strict=True))
                outer = outer + spread @ spread.T
                outer += (2 * left) @ right.T
                pending = []
        return blocks, outer

    def _sum(self, share_of: Callable[[Chunk], Share], by_row: bool) -> Share:
        problem = self.problem
        loglik, table = 0.0, np.zeros((problem.n_species, problem.n_columns))
        rows = [np.empty((problem.n_species, b.n_rows)) for b in problem.blocks] if by_row else []
        for share, chunk in zip(self.workers.map(share_of, self.chunks), self.chunks, strict=True):
            loglik += share.loglik
            table += share.table
            if by_row:
                for piece, values in zip(chunk.pieces, share.rows, strict=True):
                    piece.of(rows)[:] = values
        return Share(float(loglik), table, rows)


def in_parameters(problem: Problem, blocks: Array) -> Array:
    """A matrix over the parameters, from species' blocks ``(S, K, K)`` over the table."""
    n_species, size, _ = blocks.shape
    by_species = problem.expand
    if by_species.shape[0] * by_species.shape[1] < 100_000:
        dense = by_species.toarray()
        return dense.T @ (blocks @ dense.reshape(n_species, size, -1)).reshape(dense.shape)
    return sparse_in_parameters(problem, blocks).toarray()


def sparse_in_parameters(problem: Problem, blocks: Array) -> sparse.csr_array:
    diagonal = sparse.bsr_array((blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1)))
    return problem.contract @ diagonal.tocsr() @ problem.expand
