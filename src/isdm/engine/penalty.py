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


@dataclass(frozen=True)
class Penalty:
    """Normal penalties about ``centre``: one ``sd`` on the ``marked``, and a ``prior`` precision."""

    centre: Array
    marked: Mask
    sd: float = PENALTY_SD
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

    def add_to(self, information: Array) -> Array:
        total = information.copy() if self.prior is None else information + self.prior
        total[np.diag_indices_from(total)] += self.marked / self.sd**2
        return total

    def far(self, problem: Problem, params: Array, distance: float = RUNAWAY_DISTANCE) -> Mask:
        """The variance parameters that are this far from their centre."""
        return (problem.roles != Role.COEFFICIENT) & (np.abs(params - self.centre) > distance)

    def recall(self, params: Array, before: Penalty) -> Array:
        """The parameters, with those marked since ``before`` brought back within reach."""
        away = (params - self.centre) * (self.marked & ~before.marked)
        return params - away + np.clip(away, -1, 1)

    def widened(self, problem: Problem, params: Array, errors: Array) -> Penalty:
        """This penalty, on the parameters that have now run away too."""
        candidates = (problem.roles == Role.COEFFICIENT) | self.far(problem, params)
        runaway = (candidates & (errors > RUNAWAY_ERROR)) | self.far(problem, params, DIVERGED)
        runaway &= ~self.marked
        if not runaway.any():
            return self
        for columns in problem.rotations:
            # All of a species' loadings or none, or the penalty would depend on the rotation.
            hit = np.zeros((problem.n_species, problem.n_columns))
            hit[:, columns] = problem.table(runaway * 1.0)[:, columns].any(axis=1, keepdims=True)
            runaway |= problem.pull(hit) != 0
        return replace(self, marked=self.marked | runaway)
