"""The engine's table, parameters and effects, as each term of a model claims its share."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from isdm.arrays import Array, Index, Mask
from isdm.engine.problem import Effect, Exchangeable, Role
from isdm.errors import FormulaError

MAX_PARAMETERS = 12_000
START_SCALE = 0.5


def check_size(n_parameters: int) -> None:
    if n_parameters > MAX_PARAMETERS:
        raise FormulaError(
            f"The model has {n_parameters:,} parameters or more, and the limit is "
            f"{MAX_PARAMETERS:,}. Share slopes between species, use pooled(), or turn a factor "
            "with many levels into a random term."
        )


@dataclass
class Ledger:
    """Collects the pieces of a `Problem`."""

    n_species: int
    n_columns: int = 0
    roles: list[int] = field(default_factory=list)
    start: list[float] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    rotations: list[Index] = field(default_factory=list)
    exchangeable: list[Exchangeable] = field(default_factory=list)
    _entries: list[tuple[Index, Index, Index, Array]] = field(default_factory=list)

    def column(self, weights: Array, role: Role, start: float = 0.0) -> tuple[int, Index]:
        """A new table column equal to `weights` ``(S, m)`` times ``m`` new parameters."""
        parameters = len(self.roles) + np.arange(weights.shape[1])
        check_size(len(self.roles) + len(parameters))
        self.roles += [role] * len(parameters)
        self.start += [start] * len(parameters)
        species, which = np.nonzero(weights)
        column = np.full(len(species), self.n_columns)
        self._entries.append((species, column, parameters[which], weights[species, which]))
        self.n_columns += 1
        return self.n_columns - 1, parameters

    def tied(
        self, weights: Array, role: Role = Role.SCALE, start: float = START_SCALE
    ) -> tuple[int, int]:
        """A column equal to `weights` ``(S,)`` times one parameter."""
        column, parameters = self.column(weights[:, None], role, start)
        return column, int(parameters[0])

    def by_species(self, species: Mask, role: Role, start: float = 0.0) -> tuple[int, Index]:
        """A column with a parameter for each of `species`; the other species have -1."""
        column, parameters = self.column(
            np.eye(self.n_species, dtype=bool)[:, species], role, start
        )
        positions = np.full(self.n_species, -1)
        positions[species] = parameters
        return column, positions

    def loadings(self, species: Mask, d: int, label: str) -> tuple[Index, Index]:
        """Free loadings on `d` factors: their columns ``(d,)`` and parameters ``(S, d)``."""
        if d > species.sum():
            raise FormulaError(
                f"{label} asks for d = {d} factors, but d can be at most the number of species "
                f"({species.sum()}). Lower d."
            )
        added = [self.by_species(species, Role.LOADING) for _ in range(d)]
        self.rotations.append(np.array([column for column, _ in added], np.intp))
        parameters = np.array([positions for _, positions in added], np.intp)
        return self.rotations[-1], parameters.reshape(d, self.n_species).T

    def effect(self, effect: Effect) -> int:
        self.effects.append(effect)
        return len(self.effects) - 1

    def expand(self) -> sparse.csr_array:
        if not self.roles:
            raise FormulaError("The model has nothing to estimate. Add a term to the formula.")
        species, column, parameter, weight = map(np.concatenate, zip(*self._entries, strict=True))
        return sparse.csr_array(
            (weight.astype(float), (species * self.n_columns + column, parameter)),
            shape=(self.n_species * self.n_columns, len(self.roles)),
        )
