"""A specification's tables, read and laid out before any term is evaluated."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from isdm.model.grouping import Aliases, Grouping, Placement, choose_units, place_terms, rename
from isdm.model.reading import (
    Covariate,
    declared_categories,
    match_kinds,
    needs_of,
    read_attributes,
    read_source,
    read_species,
)
from isdm.model.specification import Part, Specification, parse_parts, species_column
from isdm.sources import Observations
from isdm.sources.columns import Column, Table
from isdm.sources.layout import lay_out
from isdm.sources.rows import Rows


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The species, variables and units that a model's formulas and tables speak of.

    Attributes
    ----------
    parts : tuple of Part
        The ecology first.
    trait, species, named
        The species column and its levels. If the data name no species, `named` is False and the
        one species is called after the first response.
    attributes : dict
        The variables of the species, each ``(S, 1)``, `trait` included.
    covariates : dict of str to Covariate
        The fitted range and a typical value of each other column.
    units : Grouping or None
        The levels of `Local`'s units.
    aliases
        For a group nested in species, its levels' ranks within the species.
    """

    spec: Specification
    parts: tuple[Part, ...]
    trait: str
    species: tuple[str, ...]
    named: bool
    attributes: dict[str, Column]
    covariates: dict[str, Covariate]
    units: Grouping | None
    aliases: Aliases


def prepare(spec: Specification) -> tuple[Vocabulary, dict[str, Observations], list[Placement]]:
    """Check and lay out each source's table, and decide where each random term goes."""
    parts = parse_parts(spec)
    trait = species_column(spec, parts)
    tables = {
        name: Table(source.data, "the data" if spec.one_table else f"source {name!r}")
        for name, source in spec.sources.items()
    }
    species, named, positions = read_species(spec, parts, tables, trait)
    if len(species) > 1 and not spec.one_table:
        parts = [part.with_species_intercepts(trait) for part in parts]
    listed = [(source, tables[name], positions[name][1]) for name, source in spec.sources.items()]
    attributes = read_attributes(spec, parts, listed, species, trait)

    needs, rows, response = {}, {}, parts[0].formula.response
    for name, source in spec.sources.items():
        needs[name] = needs_of(parts, name, attributes, declared_categories(parts))
        read = read_source(spec, source, tables[name], needs[name], positions[name], response)
        rows[name] = read.usable()
    rows = match_kinds(rows)

    placements, aliases = place_terms(parts, rows, trait, attributes)
    rows = {name: replace(own, groups=rename(own.groups, aliases)) for name, own in rows.items()}
    units, placements = choose_units(parts, placements, rows, trait)
    in_use = {name for p in placements for name in p.rows} | set(units.columns if units else ())
    laid_out = {}
    for name, own in rows.items():
        own = replace(own, groups={key: own.groups[key] for key in own.groups if key in in_use})
        unit = units.codes(own.groups, len(own)) if units and units.part.reaches(name) else None
        laid_out[name] = lay_out(own, needs[name], unit, len(species), attributes)
    covariates = _describe(parts, rows)
    vocabulary = Vocabulary(
        spec, tuple(parts), trait, species, named, attributes, covariates, units, aliases
    )
    return vocabulary, laid_out, placements


def _describe(parts: Sequence[Part], tables: Mapping[str, Rows]) -> dict[str, Covariate]:
    in_terms = {name for part in parts for f in part.formula.factors for name in f.columns}
    columns: dict[str, list[Column]] = {}
    for rows in tables.values():
        for name, column in rows.covariates.items():
            columns.setdefault(name, []).append(column)
    return {name: Covariate.of(found, name in in_terms) for name, found in columns.items()}
