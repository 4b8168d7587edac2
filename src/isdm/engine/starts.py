"""Where searches begin."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import spsolve

from isdm.arrays import Array
from isdm.engine.chunks import UnitChunk, split
from isdm.engine.likelihood import in_parameters, sparse_in_parameters
from isdm.engine.problem import Problem, Role
from isdm.engine.rules import LAPLACE
from isdm.engine.whitening import MOST_DENSE

SPARE_AXES = 3
CRUDE_CELLS = 5_000_000


def neutral(problem: Problem) -> Array:
    """Parameters with each species' crude rate as its level, and no slopes or variance."""
    n_species, n_columns = problem.n_species, problem.n_columns
    gram, target = np.zeros((n_species, n_columns, n_columns)), np.zeros((n_species, n_columns))
    for block in problem.blocks:
        block = block.take(slice(None, None, 1 + block.y.size // CRUDE_CELLS))
        level, auxiliary = block.bare().crude()
        seen = block.observed * 1.0
        exposure = (seen * np.exp(np.clip(block.mean.offset, -300, 300))).sum(axis=1)
        level -= np.log(np.maximum(exposure, 1e-300) / np.maximum(seen.sum(axis=1), 1))
        fits = [(block.mean, seen, level[:, None])]
        if block.auxiliary is not None:
            fits.append((block.auxiliary, np.ones(block.y.shape), np.array(auxiliary)))
        for predictor, weight, value in fits:
            gram[:, predictor.columns[:, None], predictor.columns] += predictor.gram(weight)
            target[:, predictor.columns] += predictor.pull(weight * value)
    gram += 1e-6 * np.eye(n_columns)
    if len(problem.roles) > MOST_DENSE:
        params = spsolve(sparse_in_parameters(problem, gram).tocsc(), problem.pull(target))
    else:
        params = np.linalg.solve(in_parameters(problem, gram), problem.pull(target))
    return np.where(problem.roles == Role.LOG_RANGE, problem.start, params)


def local_starts(problem: Problem, params: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Loadings along the residuals' main axes, then mixtures of those, and some at random.

    Peaks differ in which axes the factors take up, so mixtures find the highest several times
    as often as random loadings do. Without free loadings there is one start.
    """
    local = problem.local
    assert local is not None
    free = problem.parameters_of(local.loadings) & (problem.roles == Role.LOADING)
    if not free.any():
        yield params
        return
    d = len(local.loadings)
    residuals = _residuals(problem, params)
    size = np.clip(residuals.std(), 0.5, 1)
    axes = size * _leading(residuals, d + SPARE_AXES)
    for attempt in count():
        table = np.zeros((problem.n_species, problem.n_columns))
        if attempt == 0:
            table[:, local.loadings] = axes[:, :d]
        elif attempt % 4:
            table[:, local.loadings] = axes @ np.linalg.qr(rng.normal(size=(d + SPARE_AXES, d)))[0]
        else:
            table[:, local.loadings] = rng.normal(0, size, (problem.n_species, d))
        yield np.where(free, problem.pull(table), params)


def _leading(residuals: Array, n_axes: int) -> Array:
    """The main axes of the residuals' correlation, each with a mean square of one."""
    scaled = residuals / np.maximum(np.linalg.norm(residuals, axis=1, keepdims=True), 1e-12)
    if len(scaled) < scaled.shape[1]:
        scaled = scaled @ scaled.T
    axes = np.zeros((len(scaled), n_axes))
    found = linalg.svd(scaled, full_matrices=False)[0][:, :n_axes]
    axes[:, : found.shape[1]] = found
    return np.sqrt(len(scaled)) * axes


def _residuals(problem: Problem, params: Array) -> Array:
    """Each cell's score without local effects, shrunk so that no large count dominates."""
    table, parts = problem.table(params), []
    for chunk in split(problem, LAPLACE):
        if isinstance(chunk, UnitChunk):
            cells = chunk.cells(table)
            _, slopes, seconds = cells.derivatives([rows.eta for rows in cells.rows], 2)
            parts.append(np.arcsinh(cells.sum(slopes) / (1 + np.abs(cells.sum(seconds)))))
    return np.hstack(parts)


def subsample(problem: Problem, n_units: int) -> Problem:
    """At most this many units, always the same ones."""
    if problem.local is None or problem.local.n_units <= n_units:
        return problem
    chosen = np.random.default_rng(0).choice(problem.local.n_units, n_units, replace=False)
    return problem.take_units(np.sort(chosen))


def off_zero(problem: Problem, params: Array) -> Array:
    """Move variances off zero, which is stationary whether or not it is the maximum."""
    stationary = np.isin(problem.roles, (Role.SCALE, Role.DISPERSION))
    return np.where(stationary & (np.abs(params) < 0.15), np.copysign(0.15, params), params)
