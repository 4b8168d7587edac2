"""A model with its estimate: what inference and diagnostics work from."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from isdm.arrays import Array
from isdm.engine.chunks import Shifts
from isdm.engine.estimate import Estimate
from isdm.engine.posterior import EffectPosterior, UnitPosterior, unit_posterior
from isdm.engine.problem import Problem
from isdm.model import Model


@dataclass(frozen=True, eq=False)
class Fitted:
    """The posteriors are computed on first use from the two fields alone, and never stored."""

    model: Model
    estimate: Estimate

    @property
    def problem(self) -> Problem:
        return self.model.problem

    @cached_property
    def table(self) -> Array:
        return self.problem.table(self.estimate.params)

    @property
    def errors(self) -> Array:
        """The standard errors of the engine's parameters."""
        return np.sqrt(np.maximum(np.diag(self.estimate.covariance), 0))

    @cached_property
    def effects(self) -> EffectPosterior:
        """The global effects, for a problem that has some."""
        return EffectPosterior(self.problem, self.estimate.params, self.estimate.rule)

    @property
    def shifts(self) -> Shifts:
        return self.effects.shifts if self.problem.effects else None

    @cached_property
    def units(self) -> UnitPosterior:
        """The local effects, for a problem that has some."""
        return unit_posterior(self.problem, self.estimate.params, self.estimate.rule, self.shifts)

    def moved(self, problem: Problem, params: Array) -> Fitted:
        """With a quick refit's responses and parameters. Its covariance is still this fit's."""
        return Fitted(replace(self.model, problem=problem), replace(self.estimate, params=params))

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
