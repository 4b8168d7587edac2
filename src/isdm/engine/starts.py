"""Where searches begin, and the search for the highest of several peaks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import spsolve

from isdm.arrays import Array
from isdm.engine.chunks import UnitChunk, split
from isdm.engine.likelihood import Likelihood, in_parameters, sparse_in_parameters
from isdm.engine.optimise import Optimum, maximise
from isdm.engine.penalty import Penalty
from isdm.engine.problem import Problem, Role
from isdm.engine.rules import LAPLACE
from isdm.engine.whitening import MOST_DENSE

FEWEST_STARTS = 3
FEW_UNITS = 200
"""Small tables have more peaks and cost little, so they get twice the starts."""

SPARE_AXES = 3
MOST_STARTS = 20
START_CELLS = 400_000
"""Starts times cells that further starts may use, once the first ones have disagreed."""

SAME_PEAK = 0.1
"""Searches that end within this much log-likelihood agree."""

DISTINCT_PEAK = 2.0
"""Peaks this far apart suggest that there are more, and earn all the starts that are allowed."""

SAME_COVARIANCE = 0.1
"""A search this close to a known peak, in the relative size of ``Lambda Lambda'``, stops."""

SCREENING_TOLERANCE = 0.02
CRUDE_CELLS = 5_000_000


@dataclass(frozen=True)
class Screening:
    """The best of several searches, and the value that each reached."""

    best: Optimum
    values: Array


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


def screen(likelihood: Likelihood, params: Array, penalty: Penalty, seed: int) -> Screening:
    """Search from a few starts, and from more if they end on different peaks."""
    problem = likelihood.problem
    assert problem.local is not None
    most = min(max(START_CELLS // (problem.n_species * problem.local.n_units), 5), MOST_STARTS)
    small = problem.local.n_units < FEW_UNITS and problem.n_species < FEW_UNITS
    fewest, columns = min(FEWEST_STARTS * (2 if small else 1), most), problem.local.loadings
    ends: list[Optimum] = []

    def alike(first: Optimum, second: Optimum) -> bool:
        return _alike(*(problem.table(point.params)[:, columns] for point in (first, second)))

    def nearing_first(point: Optimum) -> bool:
        return point.value < ends[0].value and alike(point, ends[0])

    agreed = True
    for start in local_starts(problem, params, np.random.default_rng(seed)):
        enough = nearing_first if ends and agreed and not small else None
        end = maximise(likelihood, start, penalty, SCREENING_TOLERANCE, enough=enough)
        if not np.isfinite(end.value):
            end = replace(end, value=-np.inf)
        ends.append(ends[0] if enough and enough(end) else end)
        best = max(ends, key=lambda end: end.value)
        values = np.array([end.value for end in ends])
        # Searches stop short of their peak, each by a different little.
        values[[end.value > best.value - 1 and alike(end, best) for end in ends]] = best.value
        agreed = values.min() >= best.value - SAME_PEAK
        far_apart = values.min() < best.value - DISTINCT_PEAK
        if len(ends) >= (fewest if agreed else most if far_apart else min(fewest + 2, most)):
            break
    return Screening(best, values)


def _alike(first: Array, second: Array) -> bool:
    """Whether two sets of loadings give nearly the same covariance, whatever their rotation."""
    own, other, across = (
        np.sum((a.T @ b) ** 2) for a, b in ((first, first), (second, second), (first, second))
    )
    return bool(own + other - 2 * across < SAME_COVARIANCE**2 * other)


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
