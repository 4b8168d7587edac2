"""Sparse Cholesky factors by dense fronts, with the entries of the inverse that Laplace needs.

Variables are eliminated in their order, a run at a time. A run's *front* is the run and the later
variables that it reaches. Eliminating it is dense algebra, and leaves an update for the front
that holds the first of those. SciPy has no sparse Cholesky, and none of the packages that do has
portable wheels, a permissive licence and a selected inverse together.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgError, blas, lapack

from isdm.arrays import Array, Index

SMALLEST_TILE = 300
"""Below this many entries on average, the calls cost more than indexing each entry."""


@dataclass(frozen=True)
class Front:
    """The variables ``own`` and those ``below`` them, at ``place`` in the front ``parent``.

    Entries of the own columns are stored at ``stored``, as a ``(own + below, own)`` panel.
    """

    own: slice
    below: Index
    stored: slice
    parent: int
    place: Index

    @property
    def width(self) -> int:
        return self.own.stop - self.own.start

    def panel(self, values: Array) -> Array:
        return values[self.stored].reshape(-1, self.width)

    @cached_property
    def tiles(self) -> list[tuple[Any, Any]]:
        """Pairs of indices into the parent's front and into the square of the variables below.

        They are slices where the places form few runs, which NumPy moves many times faster.
        """
        breaks = np.flatnonzero(np.diff(self.place) != 1) + 1
        if (len(breaks) + 1) ** 2 > len(self.place) ** 2 / SMALLEST_TILE + 1:
            return [(np.ix_(self.place, self.place), ...)]
        runs = [
            (slice(self.place[first], self.place[last - 1] + 1), slice(first, last))
            for first, last in pairwise([0, *breaks, len(self.place)])
        ]
        return [((row[0], col[0]), (row[1], col[1])) for row, col in product(runs, repeat=2)]


@dataclass(frozen=True)
class Pattern:
    """Where the factor has entries. Only the lower triangle of a matrix is stored."""

    fronts: tuple[Front, ...]
    bounds: Index

    @classmethod
    def analyse(cls, rows: Index, columns: Index, bounds: Index) -> Pattern:
        """For entries at ``(rows, columns)`` and runs that start at ``bounds``."""
        n_runs, size = len(bounds) - 1, int(bounds[-1])
        run = np.repeat(np.arange(n_runs), np.diff(bounds))
        links = (run[np.minimum(rows, columns)], np.maximum(rows, columns))
        reach = sparse.csr_array((np.ones(len(rows), dtype=bool), links), shape=(n_runs, size))
        pieces = [[piece] for piece in np.split(reach.indices, reach.indptr[1:-1])]
        members = []
        for k, (first, last) in enumerate(pairwise(bounds)):
            reached = np.unique(np.concatenate(pieces[k]))
            below = reached[reached >= last]
            members.append(np.concatenate([np.arange(first, last), below]))
            if len(below):
                pieces[run[below[0]]].append(below)
        fronts, stored = [], 0
        for (first, last), inside in zip(pairwise(bounds.tolist()), members, strict=True):
            below, area = inside[last - first :], len(inside) * (last - first)
            parent = int(run[below[0]]) if len(below) else -1
            place = np.searchsorted(members[parent], below)
            fronts.append(
                Front(slice(first, last), below, slice(stored, stored + area), parent, place)
            )
            stored += area
        return cls(tuple(fronts), bounds)

    @property
    def n_stored(self) -> int:
        return self.fronts[-1].stored.stop

    @property
    def cost(self) -> float:
        """Roughly the floating-point operations of one factorisation, moving updates included."""
        return float(sum((f.width + 100) * (f.width + len(f.below)) ** 2 for f in self.fronts))

    def locate(self, rows: Index, columns: Index) -> Index:
        """Where entries are stored."""
        size, widths = int(self.bounds[-1]), np.diff(self.bounds)
        members = [np.r_[front.own, front.below] + k * size for k, front in enumerate(self.fronts)]
        starts = np.concatenate([
            np.arange(front.stored.start, front.stored.stop, front.width) for front in self.fronts
        ])  # fmt: skip
        low, high = np.minimum(rows, columns), np.maximum(rows, columns)
        run = np.repeat(np.arange(len(widths)), widths)[low]
        row = np.searchsorted(np.concatenate(members), run * size + high)
        return starts[row] + low - self.bounds[run]


class Cholesky:
    """The factor of a matrix stored by ``pattern``.

    The first ``n_hidden`` fronts, which must not reach each other, can be left out of results.
    These are then results for the Schur complement of the other variables.
    """

    def __init__(self, pattern: Pattern, values: Array, n_hidden: int = 0) -> None:
        self.pattern, self.n_hidden = pattern, n_hidden
        self.inverses: list[Array] = []  # of each diagonal block of the factor
        self.panels: list[Array] = []  # the factor below each of those
        self.log_determinant = 0.0
        updates: dict[int, Array] = {}
        for k, front in enumerate(pattern.fronts):
            width, panel = front.width, front.panel(values)
            update = updates.pop(k, None)
            if update is not None:
                panel = panel + update[:, :width]
            lower, failed = lapack.dpotrf(panel[:width], lower=True, clean=True)
            if failed:
                raise LinAlgError("The matrix is not positive definite.")
            if k >= n_hidden:
                self.log_determinant += 2 * np.log(np.diag(lower)).sum()
            inverse = lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]
            below = blas.dtrmm(1.0, inverse, panel[width:].T, lower=True).T
            self.inverses.append(inverse)
            self.panels.append(below)
            if front.parent >= 0:
                passed = below @ below.T
                if update is not None:
                    passed -= update[width:, width:]
                if front.parent not in updates:
                    parent = pattern.fronts[front.parent]
                    updates[front.parent] = np.zeros((parent.width + len(parent.below),) * 2)
                for there, here in front.tiles:
                    updates[front.parent][there] -= passed[here]

    def solve(self, right: Array, *, whole: bool = False) -> Array:
        """Solve for ``(n,)`` or ``(n, m)``. Hidden variables are passed over unless ``whole``."""
        solution = np.array(right, dtype=float)
        for front, inverse, below in self._steps(whole):
            solution[front.own] = own = inverse @ solution[front.own]
            solution[front.below] -= below @ own
        return self.correlate(solution, whole=whole)

    def correlate(self, white: Array, *, whole: bool = False) -> Array:
        """Solve with the transposed factor, in place. Noise gets the inverse as its covariance."""
        steps = self._steps(whole)
        white[: steps[0][0].own.start] = 0
        for front, inverse, below in reversed(steps):
            white[front.own] = inverse.T @ (white[front.own] - below.T @ white[front.below])
        return white

    def _steps(self, whole: bool) -> list[tuple[Front, Array, Array]]:
        steps = list(zip(self.pattern.fronts, self.inverses, self.panels, strict=True))
        return steps if whole else steps[self.n_hidden :]

    def selected_inverse(self) -> Array:
        """The inverse at the pattern's entries, by Takahashi's recursion.

        Hidden variables get only the variance that they inherit from the others, which makes this
        the gradient of `log_determinant`.
        """
        fronts = self.pattern.fronts
        values = np.empty(self.pattern.n_stored)
        first_child = {front.parent: k for k, front in reversed(list(enumerate(fronts)))}
        covariances: dict[int, Array] = {}
        for k in reversed(range(len(fronts))):
            front, inverse = fronts[k], self.inverses[k]
            outer = np.empty((len(front.below),) * 2)
            if front.parent >= 0:
                for there, here in front.tiles:
                    outer[here] = covariances[front.parent][there]
                if first_child[front.parent] == k:
                    del covariances[front.parent]
            regression = blas.dtrmm(-1.0, inverse, self.panels[k].T, lower=True, trans_a=True).T
            cross = outer @ regression
            own = regression.T @ cross
            if k >= self.n_hidden:
                own += inverse.T @ inverse
            np.concatenate([own, cross], out=front.panel(values))
            if k in first_child:
                covariances[k] = np.block([[own, cross.T], [cross, outer]])
        return values
