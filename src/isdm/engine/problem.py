"""A model as arrays: everything the engine needs, and no labels.

Shapes use ``S`` for species, ``R`` for the rows of one block, ``V`` for visits, ``N`` for units,
``K`` for columns and ``P`` for parameters. ``1|S`` is an axis of length one where all species
agree. Species come first and rows last.

Every quantity that the likelihood depends on (slopes, loadings, standard deviations, log ranges)
is a cell of one ``(S, K)`` *table*, and the table is linear in the parameters. Sharing a slope,
tying loadings together and leaving a term out for one species are all entries of that one map.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from math import prod

import numpy as np
from scipy import sparse

from isdm.arrays import Array, Index, Mask
from isdm.engine.mesh import Mesh
from isdm.families import Density, Family


class Role(IntEnum):
    """What a parameter does, which decides its start and what counts as running away."""

    COEFFICIENT = 0
    DISPERSION = 1  # 1 / sqrt(size), of either sign
    LOADING = 2  # a free loading on a latent or spatial factor
    SCALE = 3  # a standard deviation of either sign, or an entry of a Cholesky factor
    LOG_RANGE = 4


@dataclass(frozen=True)
class Predictor:
    """``offset + x @ table[s, columns]`` for each species ``s``.

    Attributes
    ----------
    x : (1|S, R, K), or (1|S, V, R, K) for detection
        Finite everywhere, and on a scale near one.
    columns : (K,)
        Distinct columns of the table.
    offset : (1|S, 1|R), or (1|S, 1|V, 1|R) for detection
    """

    x: Array
    columns: Index
    offset: Array

    def __call__(self, table: Array) -> Array:
        coefficients = table[:, self.columns]
        flat = self._flat()
        if len(flat) == 1:
            linear = coefficients @ flat[0].T
        else:
            linear = (flat @ coefficients[:, :, None])[..., 0]
        return linear.reshape(len(table), *self.x.shape[1:-1]) + self.offset

    def pull(self, gradient: Array) -> Array:
        """Turn a gradient in the predictor into one in ``table[:, columns]``."""
        flat = self._flat()
        gradient = gradient.reshape(len(gradient), -1)
        return gradient @ flat[0] if len(flat) == 1 else (gradient[:, None] @ flat)[:, 0]

    def gram(self, weight: Array) -> Array:
        """``x' diag(weight[s]) x`` for each species, ``(S, K, K)``."""
        flat, weight = self._flat(), weight.reshape(len(weight), -1)
        size = flat.shape[-1]
        if len(flat) == 1 and size < len(weight):
            products = (flat[0, :, :, None] * flat[0, :, None]).reshape(len(flat[0]), -1)
            return (weight @ products).reshape(len(weight), size, size)
        return (flat * weight[:, :, None]).transpose(0, 2, 1) @ flat

    def widened(self, x: Array, columns: Sequence[int] | Index) -> Predictor:
        """With further covariates ``(S, R, k)`` for these columns of the table."""
        own = np.broadcast_to(self.x, (len(x), *self.x.shape[1:]))
        both = np.concatenate([self.columns, columns]).astype(int)
        return Predictor(np.concatenate([own, x], axis=-1), both, self.offset)

    def take(self, rows: slice | Index) -> Predictor:
        return Predictor(self.x[..., rows, :], self.columns, take_rows(self.offset, rows))

    def _flat(self) -> Array:
        shape = self.x.shape
        return self.x.reshape(shape[0], prod(shape[1:-1]), shape[-1])


@dataclass(frozen=True)
class Component:
    """Adds ``table[s, scale] * design @ effect[copy[s]]`` to species ``s`` in one block.

    Attributes
    ----------
    effect : int
        Position in ``Problem.effects``.
    scale : int
        Column of the table.
    design : (R, size)
        Sparse for levels and mesh nodes, dense for slopes.
    """

    effect: int
    scale: int
    design: Array | sparse.csr_array


@dataclass(frozen=True)
class Background:
    """For a point process: each row's ``area``, and the background row ``nearest`` to it or -1."""

    area: Array
    nearest: Index


@dataclass(frozen=True)
class Block:
    """The observations of one source.

    Attributes
    ----------
    y : (S, R), or (S, V, R) for occupancy
        Of any numeric type but bool. Zero where nothing was observed.
    trials : like ``y``, with any axis possibly of length one
        Binomial trials, or one for a count; zero where nothing was observed. A Poisson row with
        ``y > 0`` and no trial is a point of a point process: it adds ``y * eta`` alone.
    mean : Predictor
        The family's main predictor, without random effects.
    auxiliary : Predictor or None
        The logit of detection, or ``1 / sqrt(size)`` (with ``x`` a column of ones).
    unit : (R,) or None
        Each row's unit, **in ascending order**. None if local effects do not reach this block.
    """

    family: Family
    y: Array
    trials: Array
    mean: Predictor
    auxiliary: Predictor | None = None
    unit: Index | None = None
    components: tuple[Component, ...] = ()
    background: Background | None = None

    @property
    def n_rows(self) -> int:
        return self.y.shape[-1]

    @property
    def observed(self) -> Mask:
        """Which cells hold an observation, ``(S, R)``."""
        seen = (self.trials > 0) | (self.y > 0)
        return seen.max(axis=1) if seen.ndim == 3 else seen

    def bare(self) -> Density:
        """The density for what depends on the data alone."""
        auxiliary = None if self.auxiliary is None else np.zeros((1,) * self.y.ndim)
        return self.family.bind(self.y, self.trials, auxiliary)

    def take(self, rows: slice | Index) -> Block:
        return Block(
            self.family,
            self.y[..., rows],
            take_rows(self.trials, rows),
            self.mean.take(rows),
            None if self.auxiliary is None else self.auxiliary.take(rows),
            None if self.unit is None else self.unit[rows],
            tuple(replace(part, design=part.design[rows]) for part in self.components),
        )


@dataclass(frozen=True)
class Local:
    """Effects within a unit: ``table[s, loadings] @ z[unit] + table[s, unique] * e[unit, s]``.

    A random intercept per unit is a column of loadings tied to one parameter, and one per
    observation is ``unique`` tied likewise. ``loadings`` may be empty.
    """

    n_units: int
    loadings: Index
    unique: int | None

    @property
    def columns(self) -> list[int]:
        return [*self.loadings.tolist(), *([] if self.unique is None else [self.unique])]


@dataclass(frozen=True)
class Effect:
    """Independent copies of a vector of global effects with unit variance.

    Attributes
    ----------
    size : int
        Levels, slopes or mesh nodes in one copy.
    copy : (S,)
        The copy that each species sees: zeros if they share one, ``arange(S)`` for one each.
    mesh, log_range
        For a Matern field, its mesh and the table column (equal for all species) of its log
        range. Otherwise the entries are independent.
    """

    size: int
    copy: Index
    mesh: Mesh | None = None
    log_range: int | None = None

    @property
    def n_copies(self) -> int:
        return int(self.copy.max()) + 1


@dataclass(frozen=True)
class Exchangeable:
    """Coefficients that are draws from one centred normal, as species' detection effects are.

    Attributes
    ----------
    parameters : (levels, k)
        Positions in the parameter vector.
    correlated : bool
        Whether the ``k`` effects of a level have a full covariance or a diagonal one.
    """

    parameters: Index
    correlated: bool


@dataclass(frozen=True)
class Problem:
    """One likelihood.

    Attributes
    ----------
    expand : (S * K, P)
        ``(expand @ params).reshape(S, K)`` is the table. Its coefficients have full rank.
    roles : (P,)
        A `Role` for each parameter. Each column of the table has one role.
    start : (P,)
        Where scales and log ranges start. The engine finds starts for the other roles.
    rotations
        Sets of table columns that hold free loadings, which are known only up to rotation.
    """

    blocks: tuple[Block, ...]
    expand: sparse.csr_array
    roles: Index
    start: Array
    local: Local | None = None
    effects: tuple[Effect, ...] = ()
    rotations: tuple[Index, ...] = ()
    exchangeable: tuple[Exchangeable, ...] = ()

    @cached_property
    def contract(self) -> sparse.csc_array:
        return self.expand.T

    @property
    def n_species(self) -> int:
        return len(self.blocks[0].y)

    @property
    def n_columns(self) -> int:
        return self.expand.shape[0] // self.n_species

    @cached_property
    def _reach(self) -> sparse.csr_array:
        return abs(self.contract).tocsr()

    def table(self, params: Array) -> Array:
        return (self.expand @ params).reshape(self.n_species, self.n_columns)

    def pull(self, gradient: Array) -> Array:
        """Turn a gradient in the table into one in the parameters."""
        return self.contract @ gradient.ravel()

    def parameters_of(self, columns: Sequence[int] | Index, species: Mask | bool = True) -> Mask:
        """Which parameters these columns of the table depend on, for these species."""
        chosen = np.zeros((self.n_species, self.n_columns))
        chosen[:, columns] = np.reshape(species, (-1, 1))
        return self._reach @ chosen.ravel() > 0

    def least_over_species(self, values: Array) -> Array:
        """For each parameter, the least of ``values`` ``(S,)`` among the species that use it."""
        reach = self._reach
        return np.minimum.reduceat(values[reach.indices // self.n_columns], reach.indptr[:-1])

    def take_units(self, units: Index) -> Problem:
        """The rows of these sorted units alone, and any rows that belong to no unit."""
        assert self.local is not None
        blocks = []
        for block in self.blocks:
            if block.unit is not None:
                rows = np.flatnonzero(np.isin(block.unit, units))
                block = replace(block.take(rows), unit=np.searchsorted(units, block.unit[rows]))
            blocks.append(block)
        return replace(self, blocks=tuple(blocks), local=replace(self.local, n_units=len(units)))

    def without_effects(self) -> Problem:
        if not self.effects:
            return self
        blocks = tuple(replace(block, components=()) for block in self.blocks)
        return replace(self, blocks=blocks, effects=())


def take_rows(array: Array, rows: slice | Index) -> Array:
    """Index the last axis, unless it is there only to broadcast."""
    return array if array.shape[-1] == 1 else array[..., rows]
