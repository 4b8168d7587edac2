"""The weak penalty that gives finite estimates where maximum likelihood has none."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from isdm.arrays import Array, Mask
from isdm.engine.problem import Problem, Role

PENALTY_SD = 2.5
"""Of the normal penalty, on parameters whose covariates have a unit scale."""

RUNAWAY_ERROR = 10.0
"""A standard error beyond this marks an estimate that does not exist."""

RUNAWAY_DISTANCE = 3.0
"""A variance parameter must also have gone this far. Near its centre it is merely idle."""

DIVERGED = 50.0
"""No variance parameter on a unit scale comes back from here."""

DIVERGED_GLOBAL = 8.0
"""Of a field or group on the log scale. Laplace's error favours such values where data are few."""

DIVERGED_BINARY = 4.0
"""Local effects this many times as wide as a link's own noise make presence a step in the scores.
The likelihood is then all but flat, and the peaks that quadrature finds on it are its own error."""


@dataclass(frozen=True)
class Penalty:
    """A normal penalty about ``centre`` on the ``marked``, and a ``prior`` precision about zero."""

    centre: Array
    marked: Mask
    sd: Array | float = PENALTY_SD
    prior: sparse.csr_array | None = None

    @classmethod
    def none(cls, centre: Array) -> Penalty:
        return cls(centre, np.zeros(len(centre), dtype=bool))

    def __call__(self, params: Array) -> tuple[float, Array]:
        """What is added to the log-likelihood, and its gradient."""
        away = (params - self.centre) * self.marked
        gradient = -away / self.sd**2
        value = away @ gradient / 2
        if self.prior is not None:
            restoring = self.prior @ params
            value, gradient = value - params @ restoring / 2, gradient - restoring
        return float(value), gradient

    @property
    def precision(self) -> sparse.csr_array:
        weak = sparse.diags_array(self.marked / self.sd**2, format="csr")
        return weak if self.prior is None else weak + self.prior

    def add_to(self, information: Array) -> Array:
        total = information.copy() if self.prior is None else information + self.prior
        total[np.diag_indices_from(total)] += self.marked / self.sd**2
        return total

    def far(self, problem: Problem, params: Array, distance: float = RUNAWAY_DISTANCE) -> Mask:
        """The variance parameters that are this far from their centre."""
        return (problem.roles != Role.COEFFICIENT) & (np.abs(params - self.centre) > distance)

    def diverged(self, problem: Problem, params: Array) -> Mask:
        """The variance parameters whose size alone shows that they are running away."""
        runaway = self.far(problem, params, DIVERGED)
        if scales := [part.scale for block in problem.blocks for part in block.components]:
            runaway |= problem.parameters_of(scales) & (np.abs(params) > DIVERGED_GLOBAL)
        for effect in problem.effects:
            if effect.mesh and effect.log_range is not None:
                # Finer than its mesh, a field's range merely trades off against its variance.
                too_short = params < np.log(effect.mesh.spacing / 2)
                runaway |= problem.parameters_of([effect.log_range]) & too_short
        if problem.local is not None:
            columns = problem.local.columns
            variance = (problem.table(params)[:, columns] ** 2).sum(axis=1)
            steps = variance > DIVERGED_BINARY**2 * link_variance(problem)
            runaway |= problem.parameters_of(columns, steps)
        return runaway & ~self.marked

    def unbounded(self, problem: Problem, params: Array, errors: Array) -> Mask:
        """The parameters whose standard errors show it."""
        candidates = (problem.roles == Role.COEFFICIENT) | self.far(problem, params)
        return candidates & (errors > RUNAWAY_ERROR) & ~self.marked

    def recall(self, problem: Problem, params: Array, before: Penalty) -> Array:
        """The parameters, with those marked since ``before`` brought back within reach.

        A species' coefficients grow in step with a runaway loading, so they shrink in step too.
        """
        new, away = self.marked & ~before.marked, params - self.centre
        excess = np.maximum(np.abs(problem.table(away * new)).max(axis=1) / PENALTY_SD, 1)
        away /= problem.least_over_species(excess)
        return self.centre + np.where(new, np.clip(away, -PENALTY_SD, PENALTY_SD), away)

    def widened(self, problem: Problem, runaway: Mask) -> Penalty:
        """On these too: all of a species' loadings or none, since they rotate into each other."""
        for columns in problem.rotations:
            species = np.abs(problem.table(1.0 * runaway)[:, columns]).sum(axis=1) > 0
            runaway = runaway | problem.parameters_of(columns, species)
        return replace(self, marked=self.marked | runaway)


def link_variance(problem: Problem) -> Array:
    """Each species' largest link variance among the sources that see it: infinite for counts."""
    variance = np.zeros(problem.n_species)
    for block in problem.blocks:
        seen = block.trials.reshape(len(block.trials), -1).any(axis=1)
        variance = np.maximum(variance, np.where(seen, block.family.link.variance, 0))
    return np.where(variance > 0, variance, np.inf)
