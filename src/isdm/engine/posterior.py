"""What the data say about the random effects, at given parameters."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from isdm.arrays import Array, Index
from isdm.engine.chunks import Shifts, UnitChunk, split
from isdm.engine.global_laplace import GlobalLaplace
from isdm.engine.modes import quadratic_forms
from isdm.engine.problem import Problem
from isdm.engine.quadrature import Quadrature
from isdm.engine.rules import LAPLACE, Rule
from isdm.engine.workers import SERIAL, Workers

NUDGE = 1e-6

MOST_VALUES = 4_000_000
"""In one array of variables by columns of their covariance."""


@dataclass(frozen=True)
class UnitPosterior:
    """Posterior means and variances of the local effects; under Laplace, modes and curvatures.

    Attributes
    ----------
    scores : (d, N)
    effect, variance : (S, N)
        Of ``lambda' z + psi e``.
    """

    scores: Array
    effect: Array
    variance: Array


def unit_posterior(
    problem: Problem, params: Array, rule: Rule, shifts: Shifts = None, workers: Workers = SERIAL
) -> UnitPosterior:
    """The local effects, given the global ones through ``shifts``. Unseen units keep the prior."""
    local, table = problem.local, problem.table(params)
    assert local is not None
    prior = (table[:, local.columns] ** 2).sum(axis=1, keepdims=True)
    shape = (problem.n_species, local.n_units)
    whole = UnitPosterior(
        np.zeros((len(local.loadings), local.n_units)), np.zeros(shape), prior * np.ones(shape)
    )
    chunks = [chunk for chunk in split(problem, rule) if isinstance(chunk, UnitChunk)]
    parts = workers.map(lambda chunk: _moments(chunk.quadrature(table, shifts), rule), chunks)
    for part, chunk in zip(parts, chunks, strict=True):
        whole.scores[:, chunk.units] = part.scores
        whole.effect[:, chunk.units] = part.effect
        whole.variance[:, chunk.units] = part.variance
    return whole


def _moments(nodes: Quadrature, rule: Rule) -> UnitPosterior:
    cells, shape = nodes.cells, nodes.shape
    effect = cells.effect(nodes.z, nodes.e)
    mean = nodes.expect(effect)
    if rule == LAPLACE:
        shared = quadratic_forms(cells.loadings, np.einsum("ikn,jkn->ijn", shape.root, shape.root))
        variance = shared / shape.D**2 + cells.unique**2 / shape.D
    else:
        variance = nodes.expect((effect - mean) ** 2)
    return UnitPosterior(np.einsum("qn,qin->in", nodes.weights, nodes.z), mean, variance)


class EffectPosterior:
    """The normal approximation to the standardised global effects, as one vector.

    Attributes
    ----------
    mode : (size,)
    shifts
        What the mode adds to each block's predictor, ``(S, R)``.
    """

    def __init__(self, problem: Problem, params: Array, rule: Rule) -> None:
        self._laplace, self._params = GlobalLaplace(problem, rule), params
        system, table = self._laplace.system, problem.table(params)
        with np.errstate(all="ignore"):
            self._peak = self._laplace.peak(table)
        self.mode = self._peak.point.effects
        # Under Laplace the system holds the local effects too, which are not shifts.
        n_global = sum(effect.size * effect.n_copies for effect in problem.effects)
        self.shifts = system.shifts(table, self.mode * (np.arange(system.size) < n_global))

    def variables(self, effect: int) -> Index:
        """Where the ``(copies, size)`` entries of ``problem.effects[effect]`` are in the vector."""
        return self._laplace.system.priors[effect].variables

    def covariance_times(self, vectors: Array) -> Array:
        """The covariance given the parameters, times ``(size,)`` or ``(size, m)``."""
        return self._laplace.system.solve(self._peak.factor, vectors)

    def covariance_at(self, rows: Index, columns: Index) -> Array:
        """Entries ``(n,)`` of the covariance given the parameters.

        Variables that share an observation or neighbour on a mesh are all in the selected inverse.
        Only other pairs cost a solve.
        """
        system, entries = self._laplace.system, np.empty(len(rows))
        pattern, position = system.ordering.pattern, system.ordering.position
        held = system.in_factor(rows, columns)
        entries[held] = self._inverse[pattern.locate(position[rows[held]], position[columns[held]])]
        entries[~held] = self._solved(rows[~held], columns[~held])
        return entries

    @cached_property
    def _inverse(self) -> Array:
        return self._peak.factor.selected_inverse()

    def _solved(self, rows: Index, columns: Index) -> Array:
        """One solve for each pair's later variable, since groupings with many levels go first."""
        position, size = self._laplace.system.ordering.position, len(self.mode)
        rows, columns = np.where(
            position[rows] < position[columns], [rows, columns], [columns, rows]
        )
        needed, which = np.unique(columns, return_inverse=True)
        entries, step = np.empty(len(rows)), max(MOST_VALUES // size, 1)
        for start in range(0, len(needed), step):
            solved = self.covariance_times(np.arange(size)[:, None] == needed[start : start + step])
            here = which // step == start // step
            entries[here] = solved[rows[here], which[here] - start]
        return entries

    def sample(self, rng: np.random.Generator) -> Array:
        """One draw given the parameters."""
        system = self._laplace.system
        noise = self._peak.factor.correlate(rng.standard_normal(system.size))
        return self.mode + noise[system.ordering.position]

    @cached_property
    def jacobian(self) -> Array:
        """How the mode moves with the parameters, ``(size, P)``."""
        laplace, point = self._laplace, self._peak.point
        changes = np.empty((len(self.mode), len(self._params)))
        for k in range(len(self._params)):
            nudged = self._params.copy()
            nudged[k] += NUDGE
            moved = laplace.point(laplace.problem.table(nudged), self.mode)
            changes[:, k] = (moved.gradient - point.gradient) / NUDGE
        return self.covariance_times(changes)
