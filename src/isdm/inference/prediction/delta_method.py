"""The delta method for predictions, through the parameters and the global effects.

With ``V`` the covariance of the parameters, ``C`` that of the effects given them, and ``J`` the
way their mode moves with them, a value with gradients ``g`` and ``a`` has the variance

    (g + J' a)' V (g + J' a) + a' C a
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from isdm.arrays import Array, Index
from isdm.engine.design import Design
from isdm.engine.posterior import MOST_VALUES
from isdm.engine.problem import Block
from isdm.inference.fitted import Fitted
from isdm.inference.prediction.linear import local_variance
from isdm.inference.prediction.scales import Quantity

N_DRAWS = 256


class Errors:
    """Variances of quantities on their link scale. Keep one for all blocks of rows of a job."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted
        self._by_species: dict[bytes, Array] = {}
        # The entries of the effects' covariance found so far, behind a sentinel above every key.
        self._keys, self._entries = np.array([np.iinfo(np.int64).max]), np.zeros(1)

    def variance(self, quantity: Quantity) -> Array:
        """Of each cell's value, ``(S, R)``."""
        predictor, (columns, slopes) = quantity.predictor, _stacked(quantity)
        variance = np.einsum("skr,skr->sr", self._table_covariance(columns) @ slopes, slopes)
        in_mean = predictor.unit_variance + sum(scale**2 for _, scale in predictor.beyond)
        if predictor.block.components:
            design, scale = self._design(predictor.block)
            for k, column in enumerate(columns):
                crossed = self._with_table(np.array([column]), design.variable)
                variance += 2 * quantity.along * slopes[:, k] * design.times(scale * crossed)
            first, second = design.pairs.first, design.pairs.second
            entries = self._effect_covariance(design.variable[:, first], design.variable[:, second])
            entries *= scale[:, first] * scale[:, second] * np.where(first == second, 1, 2)
            in_mean += design.quadratic_forms(entries)
        return np.maximum(variance + quantity.along**2 * in_mean, 0)

    def over_rows(self, quantity: Quantity, weights: Array) -> Array:
        """Gradients of each species' ``sum(weights * value)`` in parameters, then effects."""
        columns, slopes = _stacked(quantity)
        n_species, block = len(weights), quantity.predictor.block
        in_table = np.einsum("skr,sr->sk", slopes, weights)
        species = np.repeat(np.arange(n_species), len(columns))
        by_species = sparse.csr_array((in_table.ravel(), (species, np.arange(len(species)))))
        in_params = (by_species @ self._expand(columns)).toarray()
        if not block.components:
            return in_params
        design, scale = self._design(block)
        in_effects = np.zeros((n_species, len(self.fitted.effects.mode)))
        by_slot = scale * design.pull(weights * quantity.along)
        np.add.at(in_effects, (np.arange(n_species)[:, None], design.variable), by_slot)
        return np.hstack([in_params, in_effects])

    def of_gradients(self, gradients: Array) -> Array:
        """The variances that go with gradients from `over_rows`, or with sums of them."""
        covariance = self.fitted.estimate.covariance
        in_params, in_effects = np.hsplit(gradients, [len(covariance)])
        if not in_effects.size:
            return _forms(in_params, covariance)
        effects = self.fitted.effects
        given = np.einsum("sv,vs->s", in_effects, effects.covariance_times(in_effects.T))
        return given + _forms(in_params + in_effects @ effects.jacobian, covariance)

    def over_species(self, quantity: Quantity, weights: Array) -> Array:
        """The variance of each row's ``sum(weights * value)``, ``(R,)``."""
        fitted, predictor, along = self.fitted, quantity.predictor, weights * quantity.along
        columns, slopes = _stacked(quantity)
        in_table = (slopes * weights[:, None]).reshape(-1, weights.shape[1])
        in_params = (self._expand(columns).T @ in_table).T
        variance = np.zeros(weights.shape[1])
        if predictor.block.components:
            in_effects = self._in_effects(predictor.block, along)
            in_params += in_effects @ fitted.effects.jacobian
            variance += ((in_effects @ self._effect_root) ** 2).sum(axis=1)
        for effect, scale in predictor.beyond:
            shared = fitted.problem.effects[effect].n_copies == 1
            parts = (along * scale).sum(axis=0, keepdims=True) if shared else along * scale
            variance += (parts**2).sum(axis=0)
        if (local := fitted.problem.local) and predictor.unit_variance.any():
            # Within a known unit, the species' errors are taken to correlate as their effects do.
            left = along * np.sqrt(predictor.unit_variance / (local_variance(fitted) + 1e-300))
            variance += ((fitted.table[:, local.loadings].T @ left) ** 2).sum(axis=0)
            if local.unique is not None:
                variance += fitted.table[:, local.unique] ** 2 @ left**2
        used = np.flatnonzero(in_params.any(axis=0))
        return variance + _forms(in_params[:, used], fitted.estimate.covariance[np.ix_(used, used)])

    def _expand(self, columns: Index) -> sparse.csr_array:
        """From the parameters to ``table[:, columns].ravel()``."""
        problem = self.fitted.problem
        cells = problem.n_columns * np.arange(problem.n_species)[:, None] + columns
        return problem.expand[cells.ravel()]

    def _table_covariance(self, columns: Index) -> Array:
        """Of each species' ``table[s, columns]``, ``(S, K, K)``."""
        if (key := columns.tobytes()) not in self._by_species:
            expand, k = self._expand(columns), len(columns)
            covariance = self.fitted.estimate.covariance
            maps = (expand[s * k : (s + 1) * k] for s in range(len(self.fitted.table)))
            self._by_species[key] = np.array([own @ (own @ covariance).T for own in maps])
        return self._by_species[key]

    def _with_table(self, column: Index, variables: Index) -> Array:
        """The covariance of each species' cell in one `column` with its `variables`."""
        crossed = self._expand(column) @ self._with_params
        return np.take_along_axis(crossed, variables, axis=1)

    @cached_property
    def _with_params(self) -> Array:
        """``V J'``, the covariance of the parameters with the effects."""
        return self.fitted.estimate.covariance @ self.fitted.effects.jacobian.T

    def _effect_covariance(self, rows: Index, columns: Index) -> Array:
        """Entries of ``C + J V J'``. Only these are kept, since the whole can be vast."""
        effects, size = self.fitted.effects, len(self.fitted.effects.mode)
        keys = np.minimum(rows, columns).astype(np.int64) * size + np.maximum(rows, columns)
        new = np.unique(keys[self._keys[np.searchsorted(self._keys, keys)] != keys])
        column, row = np.divmod(new, size)
        found, step = effects.covariance_at(row, column), MOST_VALUES // len(self._with_params)
        for start in range(0, len(new), step):
            span = slice(start, start + step)
            moves, crossed = effects.jacobian[row[span]], self._with_params.T[column[span]]
            found[span] += np.einsum("np,np->n", moves, crossed)
        places = np.searchsorted(self._keys, new)
        self._keys = np.insert(self._keys, places, new)
        self._entries = np.insert(self._entries, places, found)
        return self._entries[np.searchsorted(self._keys, keys)]

    @cached_property
    def _effect_root(self) -> Array:
        """A matrix whose square is ``C``: exactly for few effects, else from fixed draws."""
        effects, size = self.fitted.effects, len(self.fitted.effects.mode)
        if size <= N_DRAWS:
            values, vectors = np.linalg.eigh(effects.covariance_times(np.eye(size)))
            return vectors * np.sqrt(np.maximum(values, 0))
        rng = np.random.default_rng(0)
        draws = [effects.sample(rng) - effects.mode for _ in range(N_DRAWS)]
        return np.column_stack(draws) / np.sqrt(N_DRAWS)

    def _design(self, block: Block) -> tuple[Design, Array]:
        """How the effects reach a block, and each species' scale at each slot."""
        effects = self.fitted.problem.effects
        starts = [self.fitted.effects.variables(e)[0, 0] for e in range(len(effects))]
        design = Design.of(block, effects, np.array(starts))
        return design, self.fitted.table[:, design.scale]

    def _in_effects(self, block: Block, along: Array) -> sparse.csr_array:
        """The gradient in the effects of each row's ``sum(along * predictor)``."""
        fitted, entries = self.fitted, []
        for part in block.components:
            variables = fitted.effects.variables(part.effect)
            by_copy = np.zeros((len(variables), block.n_rows))
            copy = fitted.problem.effects[part.effect].copy
            np.add.at(by_copy, copy, along * fitted.table[:, [part.scale]])
            design = sparse.coo_array(part.design)
            values = by_copy[:, design.row] * design.data
            entries.append((values, np.tile(design.row, len(variables)), variables[:, design.col]))
        values, rows, columns = (
            np.concatenate(parts, axis=None) for parts in zip(*entries, strict=True)
        )
        return sparse.csr_array((values, (rows, columns)), (block.n_rows, len(fitted.effects.mode)))


def _stacked(quantity: Quantity) -> tuple[Index, Array]:
    """All of a quantity's slopes: their columns ``(K,)``, and values ``(S, K, R)``."""
    columns = np.concatenate([slope.columns for slope in quantity.slopes])
    values = np.empty((len(quantity.value), len(columns), quantity.value.shape[1]))
    stop = 0
    for slope in quantity.slopes:
        start, stop = stop, stop + len(slope.columns)
        values[:, start:stop] = slope.values
    return columns, values


def _forms(gradients: Array, covariance: Array) -> Array:
    return np.maximum(np.einsum("np,np->n", gradients @ covariance, gradients), 0)
