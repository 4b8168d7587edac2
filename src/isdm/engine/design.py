"""How global effects reach the rows of one block.

A *slot* is one column of one component. Species ``s`` has coefficient ``scale[s, slot] *
effects[variable[s, slot]]`` there. Slots that hold the same numbers, such as two fields on one
mesh, share a column of ``Z``, so that the products over rows are formed once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from isdm.arrays import Array, Index
from isdm.engine.problem import Block, Effect


@dataclass(frozen=True)
class Pairs:
    """The pairs of slots that meet in some row, and their place among the products of ``Z``."""

    first: Index
    second: Index
    product: Index


@dataclass(frozen=True)
class Design:
    """``Z = [levels, slopes]`` with sparse ``levels`` and dense ``slopes``, and its slots.

    Attributes
    ----------
    column, scale : (slots,)
        Each slot's column of ``Z`` and of the table.
    variable : (S, slots)
    """

    levels: sparse.csr_array
    slopes: Array
    column: Index
    scale: Index
    variable: Index

    @classmethod
    def of(cls, block: Block, effects: Sequence[Effect], starts: Index) -> Design:
        """``starts`` is the number of each effect's first variable."""
        levels: list[sparse.csr_array] = []
        slopes: dict[bytes, int] = {}
        none = np.zeros(0, dtype=int)
        column, scale, variable = [none], [none], [np.zeros((len(block.y), 0), dtype=int)]
        for part in sorted(block.components, key=lambda part: not sparse.issparse(part.design)):
            effect = effects[part.effect]
            if sparse.issparse(part.design):
                column.append(_place(part.design, levels) + np.arange(effect.size))
            else:
                keys = (x.astype(float).tobytes() for x in part.design.T)
                found = [slopes.setdefault(key, len(slopes)) for key in keys]
                column.append(sum(known.shape[1] for known in levels) + np.array(found))
            scale.append(np.full(effect.size, part.scale))
            first = starts[part.effect] + effect.size * effect.copy
            variable.append(first[:, None] + np.arange(effect.size))
        return cls(
            sparse.hstack([sparse.csr_array((block.n_rows, 0)), *levels], format="csr"),
            np.frombuffer(b"".join(slopes)).reshape(-1, block.n_rows).T.copy(),
            np.concatenate(column),
            np.concatenate(scale),
            np.hstack(variable),
        )

    def times(self, coefficients: Array) -> Array:
        """From slots ``(S, slots)`` to rows ``(S, R)``."""
        by_column = self.merge @ coefficients.T
        n = self.levels.shape[1]
        return (self.levels @ by_column[:n] + self.slopes @ by_column[n:]).T

    def pull(self, by_row: Array) -> Array:
        """From rows ``(S, R)`` to slots ``(S, slots)``."""
        return np.hstack([(self._transposed @ by_row.T).T, by_row @ self.slopes])[:, self.column]

    def by_scale(self, by_slot: Array, n_columns: int) -> Array:
        """Sum ``(S, slots)`` into the columns of the table."""
        return by_slot @ _indicator(self.scale, n_columns).T

    @cached_property
    def merge(self) -> sparse.csr_array:
        return _indicator(self.column, self.levels.shape[1] + self.slopes.shape[1])

    @cached_property
    def pairs(self) -> Pairs:
        n, k = self.levels.shape[1], self.slopes.shape[1]
        first, second, _ = self._level_products
        across, among = np.indices((n + k, k)).reshape(2, -1)
        places = (np.concatenate([first, across]), np.concatenate([second, among + n]))
        upper = sparse.triu(sparse.coo_array((np.arange(len(places[0])) + 1, places), (n + k,) * 2))
        products = sparse.csr_array(upper + sparse.triu(upper, 1).T)
        slots = sparse.triu(products[self.column][:, self.column]).tocoo()
        return Pairs(slots.row.astype(int), slots.col.astype(int), slots.data - 1)

    def products(self, weights: Array) -> Array:
        """The entries of ``Z' diag(weights[s]) Z`` at each of the `pairs`."""
        products = (self._level_products[2] @ weights.T).T
        if self.slopes.size:
            weighted = (weight[:, None] * self.slopes for weight in weights)
            dense = [np.vstack([self._transposed @ x, self.slopes.T @ x]).ravel() for x in weighted]
            products = np.hstack([products, dense])
        return products[:, self.pairs.product]

    def quadratic_forms(self, by_pair: Array) -> Array:
        """The transpose of `products`: each row's sum of ``z[first] * z[second] * by_pair``."""
        (n, k), among_levels = (self.levels.shape[1], self.slopes.shape[1]), self._level_products[2]
        size = among_levels.shape[0]
        summed = np.array([np.bincount(self.pairs.product, x, size + (n + k) * k) for x in by_pair])
        forms = (among_levels.T @ summed[:, :size].T).T
        if k:
            for s, dense in enumerate(summed[:, size:].reshape(-1, n + k, k)):
                reach = self.levels @ dense[:n] + self.slopes @ dense[n:]
                forms[s] += np.einsum("rk,rk->r", reach, self.slopes)
        return forms

    @cached_property
    def _transposed(self) -> sparse.csc_array:
        return self.levels.T

    @cached_property
    def _level_products(self) -> tuple[Index, Index, sparse.csc_array]:
        """The pairs of sparse columns that share a row, and their products ``(pairs, R)``."""
        levels = self.levels.sorted_indices()
        n_rows, n = levels.shape
        row = np.repeat(np.arange(n_rows), np.diff(levels.indptr))
        counts = levels.indptr[row + 1] - np.arange(levels.nnz)
        left = np.repeat(np.arange(levels.nnz), counts)
        right = left + np.arange(len(left)) - np.repeat(np.cumsum(counts) - counts, counts)
        keys = levels.indices[left].astype(int) * n + levels.indices[right]
        keys, pair = np.unique(keys, return_inverse=True)
        values = levels.data[left] * levels.data[right]
        products = sparse.csc_array((values, (pair, row[left])), shape=(len(keys), n_rows))
        return keys // max(n, 1), keys % max(n, 1), products


def _place(design: sparse.csr_array, known: list[sparse.csr_array]) -> int:
    """The first column of ``design`` among the ``known`` ones, which it joins if it is new."""
    first = 0
    for other in known:
        if other.shape == design.shape and not (other != design).nnz:
            return first
        first += other.shape[1]
    known.append(design)
    return first


def _indicator(labels: Index, size: int) -> sparse.csr_array:
    """``(size, len(labels))``, with a one where a position has that label."""
    n = len(labels)
    return sparse.csr_array((np.ones(n), (labels, np.arange(n))), shape=(size, n))
