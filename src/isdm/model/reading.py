"""Which columns a model takes from a table, and reading them as it will again for new data."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from isdm.arrays import Index
from isdm.errors import DataError
from isdm.formula import Categories, Encoder, Expression
from isdm.formula.functions import CATEGORICAL
from isdm.model.specification import Part, Specification
from isdm.sources import PresencePoints, Source
from isdm.sources.columns import Column, Table, as_categories, concatenate
from isdm.sources.kinds import SQUARE_METRES
from isdm.sources.points import read_points
from isdm.sources.rows import Needs, Rows, add_response, read_rows
from isdm.sources.species import (
    check_matching,
    find_attribute,
    given_attributes,
    list_species,
    name_lone_species,
)

Positions = tuple[Index, Index | None]
"""Among the model's species, those that a table names and, for long data, each row's."""


@dataclass(frozen=True)
class Covariate:
    """What the fitted rows held in one column.

    Attributes
    ----------
    typical : float or str
        The median, or the commonest level.
    low, high, levels
        The range of a number, or the levels of a category.
    in_terms : bool
        Whether a term uses it, and not only an offset or a field.
    """

    typical: float | str
    low: float
    high: float
    levels: tuple[str, ...] | None
    in_terms: bool

    @classmethod
    def of(cls, columns: Sequence[Column], in_terms: bool) -> Covariate:
        column = concatenate(columns)
        if isinstance(column, Categories):
            counts = np.bincount(column.codes)
            levels = tuple(column.levels[code] for code in np.flatnonzero(counts))
            return cls(column.levels[counts.argmax()], np.nan, np.nan, levels, in_terms)
        median = np.partition(column, len(column) // 2)[len(column) // 2]
        return cls(float(median), float(column.min()), float(column.max()), None, in_terms)

    def constant(self) -> Column:
        if isinstance(self.typical, str):
            return Categories(np.zeros((1, 1), np.intp), (self.typical,))
        return np.full((1, 1), self.typical)


def needs_of(
    parts: Iterable[Part],
    source: str | None,
    attributes: Collection[str],
    categorical: Mapping[str, bool],
    exclude: frozenset[str] = frozenset(),
) -> Needs:
    """What the parts that reach `source` read from its rows, apart from the terms excluded."""

    def columns(terms: Iterable[Any]) -> tuple[str, ...]:
        kept = (term.columns for term in terms if exclude.isdisjoint(term.columns))
        return tuple(
            dict.fromkeys(name for names in kept for name in names if name not in attributes)
        )

    reaching = [part for part in parts if part.reaches(source)]
    sites = [part.formula for part in reaching if part.predictor != "detection"]
    visits = [part.formula for part in reaching if part.predictor == "detection"]
    slopes = [term for f in sites for random in f.random for term in random.terms]
    slopes += [term for f in sites for pooled in f.pooled for term in pooled.terms]
    fields = [term for formula in sites for term in formula.spatial]
    groups = [name for f in sites for term in f.random for name in term.group]
    groups += [name for f in sites if f.latent for name in f.latent.unit]
    by_species = [term for f in visits for random in f.random for term in random.terms]
    return Needs(
        covariates=columns([*(t for f in sites for t in (*f.terms, *f.offsets)), *slopes, *fields]),
        visit_covariates=columns(
            [*(t for f in visits for t in (*f.terms, *f.offsets)), *by_species]
        ),
        groups=tuple(name for name in dict.fromkeys(groups) if name not in attributes),
        coordinates=columns(fields),
        shared=columns([*slopes, *fields]),
        categorical=categorical,
        lonlat=any(term.lonlat for term in fields[:1]),
    )


def declared_categories(parts: Sequence[Part]) -> dict[str, bool]:
    """The latent unit, and the columns that are used only inside ``factor()``."""
    roots = [root for part in parts for root in (*part.formula.factors, *part.formula.offsets)]
    wrapped = {r for r in roots if r.is_call(*CATEGORICAL) and r.arguments[0].kind == "column"}
    names = {root.arguments[0].name for root in wrapped}
    names -= {name for root in roots if root not in wrapped for name in root.columns}
    latent = parts[0].formula.latent
    return dict.fromkeys([*names, *(latent.unit if latent else ())], True)


def read_species(
    spec: Specification, parts: Sequence[Part], tables: Mapping[str, Table], trait: str
) -> tuple[tuple[str, ...], bool, dict[str, Positions]]:
    """The model's species, whether the data name them, and where each table's are among them."""
    used = {name for part in parts for name in part.formula.columns}
    listings = {
        name: list_species(tables[name], source, trait, used)
        for name, source in spec.sources.items()
    }
    species = tuple(dict.fromkeys(spec.species + sum((x.names for x in listings.values()), ())))
    if not (named := bool(species)):
        formulas = [part.formula for part in parts]
        asked = [t for f in formulas for t in (*f.terms, *f.spatial, f.latent) if t]
        if spec.trait or any(trait in term.columns for term in asked):
            next(iter(tables.values())).series(trait)
        responses = [parts[0].formula.response, *(s.response for s in spec.sources.values())]
        species = (next((str(getattr(r, "label", r)) for r in responses if r), "species"),)
    listings = {n: name_lone_species(listings[n], s, species) for n, s in spec.sources.items()}
    check_matching(listings)
    return species, named, {name: x.within(species, trait) for name, x in listings.items()}


def read_attributes(
    spec: Specification,
    parts: Sequence[Part],
    tables: Sequence[tuple[Source, Table, Index | None]],
    species: tuple[str, ...],
    trait: str,
) -> dict[str, Column]:
    """The variables that describe species, the species column among them, each ``(S, 1)``."""
    names = dict.fromkeys(name for part in parts for name in part.formula.columns)
    own = {trait, *(source.trait for source, _, _ in tables if source.trait in names)}
    found: dict[str, Column] = {}
    if spec.attributes is not None:
        found |= given_attributes(spec.attributes, species, [n for n in names if n not in own])
    formulas = [part.formula for part in parts]
    candidates = {name for f in formulas for factor in f.factors for name in factor.columns}
    candidates |= {name for f in formulas for term in f.random for name in term.group}
    # These describe rows even when the rows of each species happen to agree.
    of_rows = [t for f in formulas for t in (*f.offsets, *f.spatial, *f.pooled, f.latent) if t]
    candidates -= {*own, *found, *(name for term in of_rows for name in term.columns)}
    for name in filter(candidates.__contains__, names):
        if len(species) > 1 and (column := find_attribute(name, tables, len(species))) is not None:
            found[name] = column
    for name in declared_categories(parts).keys() & found.keys():
        found[name] = as_categories(found[name])
    return found | dict.fromkeys(own, Categories(np.arange(len(species))[:, None], species))


def area_scale(unit: str | None, target: str | None) -> float:
    return SQUARE_METRES[unit] / SQUARE_METRES[target] if unit and target else 1.0


def read_source(
    spec: Specification,
    source: Source,
    table: Table,
    needs: Needs,
    positions: Positions,
    response: Expression | None,
) -> Rows:
    """A source's rows with their response, which is `response` if the formula has one."""
    scale = area_scale(source.area_unit, spec.area_unit)
    if isinstance(source, PresencePoints):
        return read_points(source, table.title, needs, positions, scale)
    design = {key: source.option(key) for key in ("area", "trials", "site")}
    rows = read_rows(table, needs, positions, scale=scale, **design)
    if response is not None and response.kind != "column":
        encoder = Encoder.learn([], [], spec.functions)
        values = encoder.evaluate(response, {c: table.numbers(c)[None] for c in response.columns})
        if values.shape != (1, len(table)):
            raise DataError(f"The response {response.label!r} must give one number for each row.")
        return add_response(
            rows, table, source, {response.label: table.counts(values[0], response.label)}
        )
    names = source.response if response is None else response.name
    counts = {n: table.whole_numbers(n) for n in (names if isinstance(names, tuple) else [names])}
    return add_response(rows, table, source, counts)


def match_kinds(tables: Mapping[str, Rows]) -> dict[str, Rows]:
    """Read a column as a category in every table if it is one in any."""
    columns = [item for rows in tables.values() for item in rows.covariates.items()]
    categorical = {name for name, column in columns if isinstance(column, Categories)}
    return {
        source: replace(
            rows,
            covariates={
                name: as_categories(column) if name in categorical else column
                for name, column in rows.covariates.items()
            },
        )
        for source, rows in tables.items()
    }
