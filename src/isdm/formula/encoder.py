"""What a formula learns from data, so that new rows are coded like the fitted ones."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from isdm.arrays import Array
from isdm.formula.design import TermDesign
from isdm.formula.syntax import Expression
from isdm.formula.terms import Formula, Term
from isdm.formula.variables import Functions, Sample, Variables


class Encoder:
    """The levels of each categorical factor and the state of each fitted transform."""

    @classmethod
    def learn(
        cls,
        formulas: Iterable[Formula],
        samples: Sequence[Sample],
        functions: Functions | None = None,
    ) -> Encoder:
        """Learn each factor from the observed cells of all samples that hold its columns."""
        raise NotImplementedError

    def evaluate(self, expression: Expression, variables: Variables) -> Array:
        """An offset or response as a 2-d array, which may hold non-finite values."""
        raise NotImplementedError

    def design(
        self, terms: Sequence[Term], variables: Variables, species_columns: Collection[str]
    ) -> tuple[TermDesign, ...]:
        """One design per term, with contrasts decided from `terms`."""
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        """Plain data for `from_json`."""
        raise NotImplementedError

    @classmethod
    def from_json(cls, data: Mapping[str, Any], functions: Functions | None = None) -> Encoder:
        """Rebuild an encoder exactly."""
        raise NotImplementedError
