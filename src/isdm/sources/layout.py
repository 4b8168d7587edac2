"""Long or wide rows -> dense arrays of species by visits by rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from isdm.arrays import Array, Index, Mask
from isdm.errors import DataError
from isdm.formula import Categories
from isdm.sources.columns import Column, as_categories, codes_or_values, like, name_rows, pick
from isdm.sources.rows import Needs, Rows

MAX_CELLS = 500_000_000


@dataclass(frozen=True, eq=False)
class Observations:
    """One table in the engine's layout. ``V`` is one unless visits are grouped by `site`.

    Attributes
    ----------
    index : pandas.Index
        Of the user's whole table; for points, of the background and then of the records.
    origin : (1|S, V, R)
        Each cell's position in that table, or -1. A row of wide data serves every species.
    long : bool
        Whether each row of the table is about one species, which it names.
    listed : (S,)
        The species that the table names.
    y, trials : (S, V, R) and (1|S, V, R)
        As in `Block`, but always with an axis for visits.
    area : (1|S, R)
        In the model's unit; one for a record that is a point.
    complete : (1|S, V, R)
        The cells that exist and have all their covariates.
    variables, visit_variables
        What formulas are evaluated on, each broadcasting to ``(S, R)`` and to ``(S, V * R)``.
    groups
        The grouping columns, each ``(R,)``.
    unit : (R,) or None
        In ascending order.
    nearest : (R,) or None
        For points with coordinates, the row of the nearest background point: itself for the
        background, and -1 for a record that has no coordinates.
    answered : bool
        False for new rows that were read without a response.
    """

    title: str
    index: pd.Index
    origin: Index
    long: bool
    listed: Mask
    y: Array
    trials: Array
    area: Array
    complete: Mask
    variables: dict[str, Column]
    visit_variables: dict[str, Column]
    groups: dict[str, Categories]
    unit: Index | None
    nearest: Index | None
    answered: bool = True

    @property
    def n_rows(self) -> int:
        return self.origin.shape[-1]

    @property
    def seen(self) -> Mask:
        """The cells that hold an observation, ``(1|S, V, R)``."""
        tried = self.trials > 0
        return tried if tried.all() else tried | (self.y > 0)

    def name_rows(self, cells: Mask) -> str:
        """The user's rows behind some cells ``(1|S, 1|V, R)``, for a message."""
        origin, cells = np.broadcast_arrays(self.origin, cells)
        rows = name_rows(self.index, np.unique(origin[cells & (origin >= 0)]))
        return f"{rows} of {self.title}"

    def to_rows(self, values: Array) -> Array:
        """Put ``(S, R)`` or ``(S, V, R)`` values back in the order of the user's table.

        Returns ``(n,)`` for long data and ``(n, S)`` otherwise, with NaN for rows left out.
        """
        values = values if values.ndim == 3 else values[:, None]
        values = np.broadcast_to(values, (len(self.listed), *self.origin.shape[1:]))
        # Empty cells are at -1, and so land in a spare last row.
        if self.long:
            table = np.full(len(self.index) + 1, np.nan)
            table[self.origin] = values
        else:
            table = np.full((len(self.index) + 1, len(values)), np.nan)
            table[self.origin[0]] = np.moveaxis(values, 0, -1)
        return table[:-1]


def rank(keys: Sequence[Array]) -> Index:
    """Number the distinct combinations of `keys` from zero, in order of the first key."""
    ranks = np.zeros(len(keys[0]), np.intp)
    for key in keys:
        distinct, codes = np.unique(key, return_inverse=True)
        combined = ranks.any()
        ranks = (
            np.unique(ranks * len(distinct) + codes, return_inverse=True)[1] if combined else codes
        )
    return ranks


def running_count(key: Index) -> Index:
    """How many earlier entries have the same key."""
    order = np.argsort(key, kind="stable")
    count = np.empty(len(key), np.intp)
    count[order] = np.arange(len(key)) - np.searchsorted(key[order], key[order])
    return count


def lay_out(
    rows: Rows, needs: Needs, unit: Index | None, n_species: int, attributes: Mapping[str, Column]
) -> Observations:
    """Pivot `rows`, sorted by their `unit`. `attributes` are the variables of the species."""
    if rows.site is not None:
        _check_sites(rows, rows.site, needs)
    visits = _origin(rows, needs, unit, n_species)
    sites = visits.max(axis=1)
    example = sites.max(axis=0)
    listed = np.zeros(n_species, bool)
    listed[rows.listed] = True
    variables = {name: _spread(rows.covariates[name], sites) for name in needs.covariates}
    flat = visits.reshape(len(visits), -1)
    visit_variables = {
        name: _spread(rows.covariates[name], flat) for name in needs.visit_covariates
    }
    nearest = None
    if rows.nearest is not None:
        row_of = np.full(len(rows.index) + 1, -1)
        row_of[rows.position[example]] = np.arange(len(example))
        nearest = row_of[rows.nearest[example]]
    y = _scatter(rows.y, visits, rows.listed, n_species)
    return Observations(
        rows.title,
        rows.index,
        np.append(rows.position, -1)[visits],
        rows.species is not None,
        listed,
        y if len(y) == n_species else np.zeros((n_species, *y.shape[1:]), y.dtype),
        _scatter(rows.trials, visits, rows.listed, n_species),
        codes_or_values(_spread(rows.area, sites)),
        np.append(rows.complete, False)[visits],
        variables | dict(attributes),
        visit_variables | dict(attributes),
        {name: as_categories(pick(group, example)) for name, group in rows.groups.items()},
        None if unit is None else unit[example],
        nearest,
    )


def _origin(rows: Rows, needs: Needs, unit: Index | None, n_species: int) -> Index:
    """Which of `rows` fills each cell, ``(1|S, V, R)``."""
    first = np.zeros(len(rows), np.intp) if unit is None else unit
    if rows.site is None and (rows.species is None or n_species == 1):
        return np.argsort(first, kind="stable")[None, None]
    species, depth = (0, 1) if rows.species is None else (np.maximum(rows.species, 0), n_species)
    shared = [*rows.groups.values(), *(rows.covariates[name] for name in needs.shared)]
    sites = [] if rows.site is None else [rows.site.codes]
    row = rank([first, *sites, *map(codes_or_values, shared)])
    visit = running_count(row * depth + species)
    if rows.site is None:
        row, visit = rank([row, visit]), np.zeros_like(visit)
    shape = (depth, int(visit.max(initial=0)) + 1, int(row.max(initial=-1)) + 1)
    if n_species * shape[1] * shape[2] > MAX_CELLS:
        raise DataError(
            f"Laid out, {rows.title} would have {n_species} species by {shape[1]:,} visits by "
            f"{shape[2]:,} rows, and the limit is {MAX_CELLS:,} cells. Check that species share "
            "their sites, groups and coordinates."
        )
    origin = np.full(shape, -1)
    origin[species, visit, row] = np.arange(len(rows))
    return origin


def _spread(column: Column, origin: Index) -> Column:
    """A column at `origin` ``(1|S, R)``, with one row if all species agree."""
    values = codes_or_values(pick(column, origin))
    if len(origin) > 1:
        common = codes_or_values(pick(column, origin.max(axis=0, keepdims=True)))
        agree = (values == common) | (origin < 0) | (np.isnan(values) & np.isnan(common))
        if agree.all():
            values = common
    return like(column, values)


def _scatter(values: Array, origin: Index, listed: Index, n_species: int) -> Array:
    """Counts ``(1|k, n)`` as ``(1|S, V, R)``, with zeros in empty cells."""
    if len(origin) > 1:
        return np.append(values[0], values.dtype.type(0))[origin]
    placed = np.take(values, origin[0], axis=1)
    placed[:, origin[0] < 0] = 0
    if len(listed) == n_species and (len(values) == 1 or (np.diff(listed) > 0).all()):
        return placed
    every = np.zeros((n_species, *origin.shape[1:]), values.dtype)
    every[listed] = placed
    return every


def _check_sites(rows: Rows, site: Categories, needs: Needs) -> None:
    """A site has one state, so what describes the state cannot change between its visits."""
    key = site.codes if rows.species is None else rank([site.codes, rows.species])
    _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
    columns = {name: rows.covariates[name] for name in needs.covariates}
    for name, column in (columns | rows.groups | {"area": rows.area}).items():
        values = codes_or_values(column)
        if (varies := values != values[first[inverse]]).any():
            raise DataError(
                f"{name!r} varies between visits to one site in {rows.title}, at "
                f"{name_rows(rows.index, rows.position[varies])}, but a site is occupied or not "
                "on all its visits. Use one value per site, or move the column to detection=."
            )
