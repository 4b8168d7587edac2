"""The fixed terms of a part -> columns of the design, each with its labelled coefficients."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from isdm.arrays import Array, Mask
from isdm.formula import Term, TermDesign
from isdm.model.specification import Part, PredictorName


@dataclass(frozen=True)
class Coefficient:
    """The labels of one fixed effect.

    Attributes
    ----------
    name : str
        Unique, such as "trait[rail]:env", "records: access" or "survey detection: day".
    part, predictor
        As in `Part`.
    trait : str or None
        The species, or None if the coefficient is shared or the data name no species.
    term : str
        Such as "Intercept", "env" or "env:body_mass". A contrast between species keeps its name.
    row : str
        The design column that it multiplies: "env" for "env:body_mass".
    factors : Term
        The formula's term.
    parameter : int or None
        The engine's parameter that stands for it, or None if it is aliased.
    """

    name: str
    part: str
    predictor: PredictorName
    trait: str | None
    term: str
    row: str
    factors: Term
    parameter: int | None = None

    @property
    def status(self) -> str:
        return "aliased" if self.parameter is None else "estimated"


@dataclass(frozen=True, eq=False)
class DesignColumn:
    """Column `column` of a part's term `term`. Species ``s`` has slope ``weights[s] @ beta``."""

    part: Part
    term: int
    column: int
    indicator: bool
    weights: Array
    coefficients: tuple[Coefficient, ...]

    def keep(self, kept: Mask) -> DesignColumn:
        coefficients = tuple(compress(self.coefficients, kept))
        return replace(self, weights=self.weights[:, kept], coefficients=coefficients)

    def restrict(self, species: Mask) -> DesignColumn:
        """For `species` alone, without the coefficients that only the others had."""
        weights = self.weights * species[:, None]
        idle = np.asarray(self.weights.any(axis=0) & ~weights.any(axis=0))
        return replace(self, weights=weights).keep(~idle)

    def extend(self, weights: Array, coefficients: Sequence[Coefficient]) -> DesignColumn:
        joined = np.hstack([self.weights, weights])
        return replace(self, weights=joined, coefficients=(*self.coefficients, *coefficients))

    @property
    def is_constant(self) -> bool:
        return self.indicator and any(c.row == "Intercept" for c in self.coefficients[:1])


def design_columns(
    part: Part, designs: Sequence[TermDesign], trait: str, lone: str | None
) -> list[DesignColumn]:
    """One column for all the terms that differ only in their species, with the constant first.

    `lone` is the name of the model's only species, if it has one.
    """
    columns: dict[tuple[str, bool], DesignColumn] = {}
    for position, design in enumerate(designs):
        for j, key in enumerate(zip(design.row_labels, design.indicator, strict=True)):
            labels = tuple(_labels(part, design, j, trait, lone))
            if key in columns:
                columns[key] = columns[key].extend(design.species, labels)
            else:
                columns[key] = DesignColumn(part, position, j, key[1], design.species, labels)
    return sorted(columns.values(), key=lambda column: not column.is_constant)


def with_own_intercepts(
    column: DesignColumn, own: Mask, species: Sequence[str], trait: str
) -> DesignColumn:
    """The constant, with the `own` species taken out of what it shares."""
    first = column.coefficients[0]
    labels = [
        replace(
            first, name=f"{trait}[{name}]", trait=name, term="Intercept", factors=Term.of(trait)
        )
        for name in compress(species, own)
    ]
    return column.restrict(~own).extend(np.eye(len(own))[:, own], labels)


def _labels(
    part: Part, design: TermDesign, j: int, trait: str, lone: str | None
) -> Iterator[Coefficient]:
    prefix = {"ecology": "", "observation": f"{part.name}: "}.get(
        part.predictor, f"{part.name} detection: "
    )
    row, by_species = design.row_labels[j], trait in design.term.columns
    for names, label, level in zip(
        design.names, design.species_labels, design.species_levels, strict=True
    ):
        species = level if by_species else lone
        term = row if by_species and label.endswith(f"[{level}]") else names[j]
        yield Coefficient(
            prefix + names[j], part.name, part.predictor, species, term, row, design.term
        )
