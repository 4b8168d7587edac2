"""The Gaussian system of all global effects: ``H = Q + Z' W Z``, with the scales inside ``Z``.

Local effects join it as further variables. Under Laplace they are then ordinary effects, and all
modes are joint. Under quadrature they are *hidden*: they stay at zero, and serve only to make the
Schur complement the curvature of the integrated likelihood.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from isdm.arrays import Array, Index, Mask
from isdm.engine.cholesky import Cholesky
from isdm.engine.design import Design
from isdm.engine.memory import require
from isdm.engine.mesh import Mesh
from isdm.engine.ordering import cheapest
from isdm.engine.problem import Component, Effect, Problem


@dataclass(frozen=True)
class Prior:
    """One effect's precision: a weighted sum of ``matrices`` over each copy's ``variables``."""

    effect: Effect
    variables: Index
    matrices: tuple[sparse.csr_array, ...]

    def log_range(self, table: Array) -> float:
        return table[0, self.effect.log_range].item()

    def weights(self, table: Array) -> tuple[Array, Array]:
        if self.effect.mesh is None:
            return np.ones(1), np.zeros(1)
        return Mesh.precision_weights(self.log_range(table))

    def times(self, weights: Array, effects: Array) -> Array:
        own = effects[self.variables].T
        return np.tensordot(weights, [(matrix @ own).T for matrix in self.matrices], 1)

    def entries(self) -> tuple[Index, Index, Array]:
        """Rows and columns ``(copies, n)`` of the lower triangle, and the matrices there."""
        lower = sparse.tril(sum(abs(matrix) for matrix in self.matrices)).tocoo()
        values = np.array([matrix[lower.row, lower.col] for matrix in self.matrices])
        return self.variables[:, lower.row], self.variables[:, lower.col], values


class System:
    """Moves between effects ``(size,)`` and the blocks' rows, and factorises ``H``."""

    def __init__(self, problem: Problem, hide_local: bool) -> None:
        n_global = len(problem.effects)
        self.problem = problem = with_local_as_global(problem)
        sizes = [effect.size * effect.n_copies for effect in problem.effects]
        starts = np.cumsum([0, *sizes])
        self.size = int(starts[-1])
        self.designs = [Design.of(block, problem.effects, starts) for block in problem.blocks]
        pairs = problem.n_species * sum(len(design.pairs.first) for design in self.designs)
        require(100 * pairs, "these random effects")
        variables = [
            first + np.arange(size).reshape(-1, effect.size)
            for first, size, effect in zip(starts, sizes, problem.effects, strict=False)
        ]
        self.priors = list(map(_prior, problem.effects, variables))
        entries = [prior.entries() for prior in self.priors]
        places = [
            (d.variable[:, d.pairs.first], d.variable[:, d.pairs.second]) for d in self.designs
        ]
        places += [(rows, columns) for rows, columns, _ in entries]
        rows, columns = (np.concatenate([place[k].ravel() for place in places]) for k in (0, 1))
        self.ordering = cheapest(problem.effects, len(sizes) - n_global, rows, columns)
        pattern, position = self.ordering.pattern, self.ordering.position
        require(48 * pattern.n_stored, "these random effects")
        self._order = np.argsort(position)
        self._n_hidden = self.ordering.n_local if hide_local else 0
        self._stored = pattern.locate(position[rows], position[columns])
        self._diagonal = pattern.locate(position, position)
        self._prior_values = [values * _halves(r[0], c[0]) for r, c, values in entries]
        ends = np.cumsum([rows.size for rows, _ in places])
        stored = np.split(self._stored, ends[:-1])
        self._places = [
            at.reshape(rows.shape) for at, (rows, _) in zip(stored, places, strict=True)
        ]

    def shifts(self, table: Array, effects: Array) -> list[Array]:
        """What the effects add to each block's predictor."""
        return [d.times(table[:, d.scale] * effects[d.variable]) for d in self.designs]

    def pull(self, table: Array, by_row: Sequence[Array]) -> Array:
        """Turn a gradient in the predictors into one in the effects."""
        total = np.zeros(self.size)
        for design, values in zip(self.designs, by_row, strict=True):
            by_slot = table[:, design.scale] * design.pull(values)
            total += np.bincount(design.variable.ravel(), by_slot.ravel(), self.size)
        return total

    def pull_scales(self, effects: Array, by_row: Sequence[Array]) -> Array:
        """Turn a gradient in the predictors into one in the table's scales."""
        total = np.zeros((self.problem.n_species, self.problem.n_columns))
        for design, values in zip(self.designs, by_row, strict=True):
            total += design.by_scale(effects[design.variable] * design.pull(values), total.shape[1])
        return total

    def precision_times(self, table: Array, effects: Array) -> Array:
        parts = [prior.times(prior.weights(table)[0], effects).ravel() for prior in self.priors]
        return np.concatenate(parts)

    def products(self, curvatures: Sequence[Array]) -> list[Array]:
        """``Z' W Z`` without the scales, halved for a slot with itself so that ``H = A + A'``."""
        return [
            design.products(weights) * _halves(design.pairs.first, design.pairs.second)
            for design, weights in zip(self.designs, curvatures, strict=True)
        ]

    def factorise(self, table: Array, products: Sequence[Array]) -> Cholesky:
        parts = []
        for design, values in zip(self.designs, products, strict=True):
            scale = table[:, design.scale]
            parts.append(values * scale[:, design.pairs.first] * scale[:, design.pairs.second])
        for prior, values in zip(self.priors, self._prior_values, strict=True):
            parts.append(np.tile(prior.weights(table)[0] @ values, len(prior.variables)))
        flat = np.concatenate([part.ravel() for part in parts])
        stored = np.bincount(self._stored, flat, self.ordering.pattern.n_stored)
        stored[self._diagonal] *= 2
        return Cholesky(self.ordering.pattern, stored, self._n_hidden)

    def solve(self, factor: Cholesky, right: Array, *, whole: bool = False) -> Array:
        return factor.solve(right[self._order], whole=whole)[self.ordering.position]

    def in_factor(self, rows: Index, columns: Index) -> Mask:
        """Whether the factor, and so its selected inverse, holds these pairs of variables."""
        pattern, position = self.ordering.pattern, self.ordering.position
        low, high = np.sort([position[rows], position[columns]], axis=0)
        run = np.searchsorted(pattern.bounds, low, side="right") - 1
        held = [np.r_[f.own, f.below] + k * self.size for k, f in enumerate(pattern.fronts)]
        return np.isin(run * self.size + high, np.concatenate(held))

    def log_determinant_gradient(
        self, table: Array, products: Sequence[Array], factor: Cholesky
    ) -> tuple[list[Array], Array]:
        """Gradients of ``log det H`` in ``W`` (the predictors' variances) and in the table."""
        inverse = factor.selected_inverse()
        variances, gradient = [], np.zeros_like(table)
        for design, values, places in zip(self.designs, products, self._places, strict=False):
            first, second = design.pairs.first, design.pairs.second
            scale, covariance = table[:, design.scale], 2 * inverse[places]
            left, right = covariance * scale[:, first], covariance * scale[:, second]
            variances.append(
                design.quadratic_forms(left * scale[:, second] * _halves(first, second))
            )
            for slots, in_scale in ((first, right * values), (second, left * values)):
                columns = design.scale[slots]
                gradient += [np.bincount(columns, row, table.shape[1]) for row in in_scale]
        places_of_priors = self._places[len(self.designs) :]
        for prior, values, places in zip(
            self.priors, self._prior_values, places_of_priors, strict=True
        ):
            if prior.effect.mesh:
                change = prior.weights(table)[1] @ values
                gradient[0, prior.effect.log_range] += 2 * (inverse[places] @ change).sum()
        return variances, gradient


def with_local_as_global(problem: Problem) -> Problem:
    """The same model, with the scores and then the unique terms as its last effects."""
    local = problem.local
    if local is None:
        return problem
    copies = [np.zeros(problem.n_species, dtype=int)] * len(local.loadings)
    copies += [] if local.unique is None else [np.arange(problem.n_species)]
    blocks = []
    for block in problem.blocks:
        if block.unit is not None:
            entries = (np.ones(block.n_rows), block.unit, np.arange(block.n_rows + 1))
            units = sparse.csr_array(entries, shape=(block.n_rows, local.n_units))
            added = enumerate(local.columns, len(problem.effects))
            parts = (*block.components, *(Component(k, column, units) for k, column in added))
            block = replace(block, unit=None, components=parts)
        blocks.append(block)
    effects = (*problem.effects, *(Effect(local.n_units, copy) for copy in copies))
    return replace(problem, blocks=tuple(blocks), effects=effects, local=None)


def _prior(effect: Effect, variables: Index) -> Prior:
    matrices = (
        effect.mesh.matrices if effect.mesh else (sparse.eye_array(effect.size, format="csr"),)
    )
    return Prior(effect, variables, matrices)


def _halves(first: Index, second: Index) -> Array:
    return np.where(first == second, 0.5, 1.0)
