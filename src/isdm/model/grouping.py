"""Units and groups: their levels, and which random terms the engine integrates unit by unit."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from isdm.arrays import Index
from isdm.errors import FormulaError
from isdm.formula import INTERCEPT, Categories, RandomTerm
from isdm.model.specification import Part
from isdm.sources.columns import as_categories, concatenate, used_levels
from isdm.sources.layout import rank, running_count
from isdm.sources.rows import Rows

WELL_FILLED = 10
"""Laplace is accurate for a level with this many non-zero observations."""

Groups = Mapping[str, Categories]
Aliases = Mapping[str, Mapping[str, str]]
Place = Literal["global", "unit", "cell", "detection"]


def cross(columns: Sequence[Categories]) -> Categories:
    """The combinations that occur, labelled "a:b". One is missing if any of its parts is."""
    if len(columns) == 1:
        return used_levels(columns[0])
    whole = np.flatnonzero(np.all([column.codes >= 0 for column in columns], axis=0))
    codes = np.full(len(columns[0].codes), -1)
    codes[whole] = rank([column.codes[whole] for column in columns])
    first = whole[np.unique(codes[whole], return_index=True)[1]]
    labels = [np.array(column.levels, dtype=object)[column.codes[first]] for column in columns]
    return Categories(codes, tuple(map(":".join, zip(*labels, strict=True))))


@dataclass(frozen=True, eq=False)
class Grouping:
    """The fitted `levels` of the combination of `columns`, in the tables that `part` reaches."""

    part: Part
    columns: tuple[str, ...]
    levels: tuple[str, ...]

    @classmethod
    def learn(cls, part: Part, columns: tuple[str, ...], tables: Iterable[Groups]) -> Grouping:
        return cls(part, columns, _stacked(columns, tables).levels if columns else ("",))

    def codes(self, groups: Groups, n_rows: int) -> Index:
        """Each row's level. New levels follow the fitted ones; a row with none has its own."""
        if not self.columns:
            return np.zeros(n_rows, np.intp)
        if not all(name in groups for name in self.columns):
            return len(self.levels) + np.arange(n_rows)
        found = cross([groups[name] for name in self.columns])
        levels = found.levels
        if levels != self.levels:
            levels = tuple(dict.fromkeys(self.levels + levels))
        codes = found.recode(levels, "").codes
        return np.where(codes < 0, len(levels) - 1 + np.cumsum(codes < 0), codes)


@dataclass(frozen=True, eq=False)
class Placement:
    """A random term's group as columns of the `rows` and of the `species`, and where it goes.

    Attributes
    ----------
    place : {"global", "unit", "cell", "detection"}
        Among `Problem.effects`; as loadings tied over species; as `Local.unique` tied likewise;
        or among `Problem.exchangeable`.
    """

    part: Part
    term: RandomTerm
    rows: tuple[str, ...]
    species: tuple[str, ...]
    place: Place = "global"


def rename(groups: Groups, aliases: Aliases) -> dict[str, Categories]:
    """`groups`, with the levels that have an alias merged under it."""
    renamed = dict(groups)
    for name in aliases.keys() & groups.keys():
        labels = [aliases[name].get(level, level) for level in groups[name].levels]
        levels = tuple(dict.fromkeys(labels))
        renamed[name] = Categories(groups[name].codes, tuple(labels)).recode(levels, name)
    return renamed


def place_terms(
    parts: Sequence[Part], tables: Mapping[str, Rows], trait: str, attributes: Collection[str]
) -> tuple[list[Placement], Aliases]:
    """Split each random term's group, and spell it so that the species of a row share it."""
    placements = [
        Placement(
            part,
            term,
            tuple(name for name in term.group if name not in attributes),
            tuple(name for name in term.group if name in attributes),
            "detection" if part.predictor == "detection" else "global",
        )
        for part in parts
        for term in part.formula.random
    ]
    latent = parts[0].formula.latent
    spellings = [latent.unit] if latent else []
    spellings += [placement.rows for placement in placements if placement.rows]
    aliases: dict[str, Mapping[str, str]] = {}
    for position, placement in enumerate(placements):
        if placement.rows and placement.place == "detection":
            raise FormulaError(
                f"Random terms in detection must be by species, as in (1 + day | trait), which "
                f"{placement.term.label} is not. Use a fixed term for {placement.rows[0]!r}."
            )
        if placement.rows:
            reached = _reached(placement.part, tables)
            placements[position] = _respell(placement, reached, spellings, trait, aliases)
    return placements, aliases


def choose_units(
    parts: Sequence[Part], placements: Sequence[Placement], tables: Mapping[str, Rows], trait: str
) -> tuple[Grouping | None, list[Placement]]:
    """The unit, and `placements` with the intercepts that vary by unit made local."""
    candidates = [
        p
        for p in placements
        if p.term.terms == (INTERCEPT,) and p.rows and p.species in ((), (trait,))
    ]
    if latent := parts[0].formula.latent:
        part, columns = parts[0], latent.unit
    elif candidates:
        finest = max(candidates, key=lambda p: len(_filling(p, tables)))
        part, columns = finest.part, finest.rows
    else:
        return None, list(placements)
    scope = _reached(part, tables)
    local = [
        p
        for p in candidates
        if set(p.rows) == set(columns) and _reached(p.part, tables).keys() == scope.keys()
    ]
    units = Grouping.learn(part, columns, (rows.groups for rows in scope.values()))
    places: dict[Placement, Place] = {p: "cell" if p.species else "unit" for p in local}
    if not latent:
        others = any(p.place == "global" and p not in local for p in placements)
        others = others or any(p.formula.spatial or p.formula.pooled for p in parts)
        if others and np.median(_filling(finest, tables)) >= WELL_FILLED:
            return None, list(placements)
        if len(local) == 1 and len(units.levels) == sum(rows.y.size for rows in scope.values()):
            places[finest] = "cell"
    return units, [replace(p, place=places.get(p, p.place)) for p in placements]


def _reached(part: Part, tables: Mapping[str, Rows]) -> dict[str, Rows]:
    return {name: rows for name, rows in tables.items() if part.reaches(name)}


def _stacked(columns: Sequence[str], tables: Iterable[Groups]) -> Categories:
    return as_categories(concatenate([cross([table[c] for c in columns]) for table in tables]))


def _filling(placement: Placement, tables: Mapping[str, Rows]) -> Index:
    """The non-zero observations of each level. Species that each have a level split them evenly."""
    reached = _reached(placement.part, tables).values()
    codes = _stacked(placement.rows, (rows.groups for rows in reached)).codes
    filled = np.bincount(codes, np.concatenate([(rows.y > 0).sum(axis=0) for rows in reached]))
    copies = max(len(rows.listed) for rows in reached) if placement.species else 1
    return np.broadcast_to(filled[:, None] / copies, (len(filled), copies)).ravel()


def _same_partition(first: Index, second: Index) -> bool:
    return bool(first.max() == second.max() == rank([first, second]).max())


def _respell(
    placement: Placement,
    tables: Mapping[str, Rows],
    spellings: Sequence[tuple[str, ...]],
    trait: str,
    aliases: dict[str, Mapping[str, str]],
) -> Placement:
    """Recognise another grouping, or another crossed with species, under a column of its own.

    A group that holds one species only, such as an observation's number, would give each species
    rows of its own. Failing a match, it becomes its rank within the species.
    """
    groups = [rows.groups for rows in tables.values()]
    own = _stacked(placement.rows, groups)
    known = [s for s in spellings if all(set(s) <= table.keys() for table in groups)]
    others = {s: _stacked(s, groups).codes for s in known if s != placement.rows}
    if spellings[0] in others and _same_partition(own.codes, others[spellings[0]]):
        return replace(placement, rows=spellings[0])
    long = [rows.species for rows in tables.values() if rows.species is not None]
    if len(long) < len(tables) or np.ptp(species := np.concatenate(long)) == 0:
        return placement
    if not _same_partition(own.codes, rank([own.codes, species])):
        return placement
    for spelling, codes in others.items():
        if _same_partition(own.codes, rank([codes, species])):
            return replace(placement, rows=spelling, species=(trait,))
    name = placement.rows[0]
    if len(placement.rows) > 1 or sum(name in spelling for spelling in spellings) > 1:
        return placement
    ranks = running_count(species[np.unique(own.codes, return_index=True)[1]])
    aliases[name] = {level: f"#{n + 1}" for level, n in zip(own.levels, ranks, strict=True)}
    return replace(placement, species=(trait,))
