"""Which species each table holds, how their names match, and what is known about each."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import combinations

import numpy as np
import pandas as pd

from isdm.arrays import Index
from isdm.errors import DataError, DataWarning
from isdm.formula import Categories
from isdm.sources.columns import (
    Column,
    Table,
    codes_or_values,
    concatenate,
    first_few,
    is_missing,
    label,
    pick,
    used_levels,
)
from isdm.sources.kinds import PresencePoints, Source

_SPECIES_COLUMN = re.compile(
    r"(trait|species|spp?|taxon|taxa|scientific|common(?=.?name))[_. ]?(id|code|name|key)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Listing:
    """The species that one table names, and for long data the position of each row's among them."""

    names: tuple[str, ...]
    codes: Index | None = None

    def within(self, species: tuple[str, ...], column: str) -> tuple[Index, Index | None]:
        """`names` and `codes` as positions in the model's species."""
        listed = Categories(np.arange(len(self.names)), self.names).recode(species, column).codes
        return listed, None if self.codes is None else np.append(listed, -1)[self.codes]


def list_species(table: Table, source: Source, trait: str, used: Collection[str]) -> Listing:
    """The species of a source; none if it is about one species and does not name it."""
    if isinstance(source.response, tuple):
        names = tuple(map(label, source.response))
        if not names or len(set(names)) < len(names):
            raise DataError(f"response must list distinct columns of {table.title}: {names}.")
        return Listing(names)
    if source.trait is not None or trait in table or trait in table.frame.index.names:
        column = used_levels(table.labels(source.trait or trait))
        return Listing(column.levels, column.codes)
    for name in table.frame.columns:
        unused = name not in used and name != source.response
        if unused and _SPECIES_COLUMN.fullmatch(str(name)) and table.series(name).nunique() > 1:
            raise DataError(
                f"There is no column {trait!r} in {table.title}, so its rows would count as one "
                f"species, but {name!r} seems to name several. Pass trait={name!r}, or drop that "
                "column to pool them."
            )
    return Listing(())


def name_lone_species(listing: Listing, source: Source, species: Sequence[str]) -> Listing:
    """Give a table that names no species the only one it can mean."""
    if listing.names:
        return listing
    if len(species) == 1:
        return Listing((species[0],))
    if isinstance(source.response, str) and source.response in species:
        return Listing((source.response,))
    raise DataError(
        f"The model has {len(species)} species ({first_few(species)}), but {source!r} does not "
        "say which it observes. Name its species column with trait=, or list a response column "
        "for each species."
    )


def check_matching(listings: Mapping[str, Listing]) -> None:
    """Refuse a source that shares no species, and one species under two spellings."""
    names = {source: set(listing.names) for source, listing in listings.items()}
    for (first, ours), (second, theirs) in combinations(names.items(), 2):
        spellings = {_plain(name): name for name in sorted(theirs - ours)}
        for name in sorted(ours - theirs):
            # Codes such as sp01 and sp02 are close in spelling but plainly different.
            rivals = [key for key in spellings if _digits(key) == _digits(name)]
            for match in get_close_matches(_plain(name), rivals, n=1, cutoff=0.85):
                found = f"Source {first!r} has {name!r} and {second!r} has {spellings[match]!r}."
                if match == _plain(name):
                    raise DataError(f"{found} Spell the species the same way in both.")
                advice = "They are fitted as two species; if they are one, spell them alike."
                warnings.warn(f"{found} {advice}", DataWarning, stacklevel=2)
    for source, ours in names.items():
        others = set().union(*(theirs for other, theirs in names.items() if other != source))
        if others and not ours & others:
            raise DataError(
                f"Source {source!r} shares no species with any other: it has "
                f"{first_few(sorted(ours))}, and they have {first_few(sorted(others))}. Use the "
                "same names in every source. For one species, give each response as a string."
            )


def given_attributes(
    attributes: pd.DataFrame, species: tuple[str, ...], names: Collection[str]
) -> dict[str, Column]:
    """The `names` that a table indexed by species holds, each as ``(S, 1)``."""
    index = pd.Index([label(value) for value in attributes.index.tolist()], dtype=object)
    if not index.is_unique:
        raise DataError("attributes must be indexed by species, with one row for each.")
    table, rows = Table(attributes, "attributes"), index.get_indexer(list(species))
    found = {name: pick(table.covariate(name), rows[:, None]) for name in names if name in table}
    for name, column in found.items():
        if lacking := [species[s] for s in np.flatnonzero(is_missing(column))]:
            raise DataError(
                f"attributes gives no {name!r} for {first_few(lacking)}. Index it by species, and "
                "give a value for each."
            )
    return found


def find_attribute(
    name: str, tables: Sequence[tuple[Source, Table, Index | None]], n_species: int
) -> Column | None:
    """A column as ``(S, 1)``, if it describes the species of long data and not their rows."""
    holders = [(source, table, codes) for source, table, codes in tables if name in table]
    for source, _, codes in holders:
        if codes is None or (isinstance(source, PresencePoints) and name in source.background):
            return None
    if sum(len(table) for _, table, _ in holders) <= n_species:
        return None
    column = concatenate([_as_stored(table, name) for _, table, _ in holders])
    species = np.concatenate([codes for _, _, codes in holders if codes is not None])
    rows = np.flatnonzero(~is_missing(column) & (species >= 0))
    example = np.full(n_species, -1)
    example[species[rows]] = rows
    values = codes_or_values(column)
    constant = (values[rows] == values[example][species[rows]]).all()
    if not constant or (example < 0).any() or np.ptp(values[example]) == 0:
        return None
    return pick(concatenate([table.covariate(name) for _, table, _ in holders]), example[:, None])


def _as_stored(table: Table, name: str) -> Column:
    return table.numbers(name) if table.series(name).dtype.kind in "iufb" else table.labels(name)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def _digits(name: str) -> str:
    return re.sub(r"\D+", "", name)
