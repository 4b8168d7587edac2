"""A source's table -> checked NumPy columns, still one entry per row of the table."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from isdm.arrays import Array, Index, Mask
from isdm.errors import DataError, DataWarning
from isdm.formula import Categories
from isdm.sources.columns import (
    Column,
    Table,
    as_categories,
    first_few,
    is_missing,
    name_rows,
    pick,
)
from isdm.sources.kinds import Source

BLANK_ZEROS = 0.8
"""Responses with no zero that fill less than this share of a table suggest blanks for zeros."""


@dataclass(frozen=True)
class Needs:
    """The columns that a model reads from one table.

    Attributes
    ----------
    covariates, visit_covariates
        Those of the main predictor, and those of detection.
    groups
        Columns that name units and groups. In new data they may be absent.
    coordinates
        The covariates that place rows in a field.
    shared
        Covariates that must take one value for all species in a row of the layout.
    categorical
        Whether a covariate is a category, where that does not follow from its type.
    lonlat
        Whether the first field's term declares that its coordinates are degrees.
    """

    covariates: tuple[str, ...]
    visit_covariates: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    coordinates: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()
    categorical: Mapping[str, bool] = field(default_factory=dict)
    lonlat: bool = False

    def read(self, table: Table, name: str) -> Column:
        if name in self.coordinates or self.categorical.get(name) is False:
            return table.numbers(name)
        return table.labels(name, sort=True) if name in self.categorical else table.covariate(name)


@dataclass(frozen=True)
class Rows:
    """The ``n`` rows in use of one table, about ``k`` species.

    Attributes
    ----------
    index, position
        The whole table's index, and where these rows are in it.
    listed : (k,)
        The model's species that the table names.
    species : (n,) or None
        Each row's species, for long data.
    y, trials : (1|k, n)
        With no trial where the response is missing.
    nearest : (n,) or None
        For points, the position of the nearest background row.
    gaps
        By column, the rows that lack a value they cannot do without.
    """

    title: str
    index: pd.Index
    position: Index
    listed: Index
    species: Index | None
    y: Array
    trials: Array
    covariates: dict[str, Column]
    groups: dict[str, Categories]
    area: Array
    site: Categories | None = None
    nearest: Index | None = None
    gaps: Mapping[str, Mask] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.position)

    @property
    def complete(self) -> Mask:
        return ~np.any([np.zeros(len(self), bool), *self.gaps.values()], axis=0)

    def take(self, keep: Mask) -> Rows:
        if keep.all():
            return self
        rows = np.flatnonzero(keep)
        return replace(
            self,
            position=self.position[rows],
            species=None if self.species is None else self.species[rows],
            y=self.y[:, rows],
            trials=self.trials[:, rows],
            covariates={name: pick(column, rows) for name, column in self.covariates.items()},
            groups={name: as_categories(pick(group, rows)) for name, group in self.groups.items()},
            area=self.area[rows],
            site=None if self.site is None else as_categories(pick(self.site, rows)),
            nearest=None if self.nearest is None else self.nearest[rows],
            gaps={name: gap[rows] for name, gap in self.gaps.items()},
        )

    def usable(self) -> Rows:
        """The rows that a fit can use, with a warning if responses are lost to missing values."""
        gaps = dict(self.gaps)
        for name, group in self.groups.items():
            gaps[name] = gaps.get(name, False) | (group.codes < 0)
        answered = self.trials.any(axis=0) | self.y.any(axis=0)
        lost = answered & ~replace(self, gaps=gaps).complete
        columns = first_few([name for name, gap in gaps.items() if (gap & lost).any()])
        if not (answered & ~lost).any():
            cause = f"every row lacks one of {columns}" if lost.any() else "it has no responses"
            raise DataError(f"Nothing can be fitted to {self.title}: {cause}.")
        if lost.any():
            warnings.warn(
                f"Left out {lost.sum()} of the {len(self)} rows of {self.title} for missing values "
                f"in {columns}: {name_rows(self.index, self.position[lost])}.",
                DataWarning,
                stacklevel=2,
            )
        if np.count_nonzero(self.y) < BLANK_ZEROS * self.y.size and not self._holds_zero():
            warnings.warn(
                f"Many responses in {self.title} are missing and none is zero. They are skipped "
                "as not surveyed; if blanks mean zero, use .fillna(0).",
                DataWarning,
                stacklevel=2,
            )
        return self.take(answered & ~lost)

    def _holds_zero(self) -> bool:
        return bool(np.any(self.y == 0, where=self.trials > 0))


def read_rows(
    table: Table,
    needs: Needs,
    species: tuple[Index, Index | None],
    *,
    area: str | float | None = None,
    scale: float = 1.0,
    trials: str | int | None = None,
    site: str | None = None,
) -> Rows:
    """Everything but the response, which is left at zero. `scale` converts the area's unit."""
    listed, codes = species
    names = dict.fromkeys(needs.covariates + needs.visit_covariates)
    covariates = {name: needs.read(table, name) for name in names}
    gaps = {name: is_missing(column) for name, column in covariates.items()}
    areas = scale * _read_area(table, area)
    gaps[str(area)] = np.isnan(areas)
    counts, unknown = _read_trials(table, trials)
    sites = None if site is None else table.labels(site)
    if unknown is not None:
        gaps[str(trials)] = unknown
    if sites is not None:
        gaps[str(site)] = sites.codes < 0
    if codes is not None:
        gaps["the species column"] = codes < 0
    return Rows(
        table.title,
        table.frame.index,
        np.arange(len(table)),
        listed,
        codes,
        np.zeros((1, len(table)), np.int8),
        counts[None],
        covariates,
        {name: table.labels(name) for name in needs.groups},
        areas,
        sites,
        gaps=gaps,
    )


def add_response(rows: Rows, table: Table, source: Source, responses: Mapping[Any, Any]) -> Rows:
    """Attach `responses`: by name, the counts and the missing rows from `Table.counts`."""
    bounded = source.likelihood().name in ("binomial", "occupancy")
    if bounded:
        limit = "more successes than trials"
        if source.option("trials") is None:
            limit = "values must be 0 or 1. If they count visits or plots, give trials="
        for name, (counts, _) in responses.items():
            table.refuse((counts > rows.trials[0]) & rows.complete, name, f"{limit}.")
    y, trials = np.stack([counts for counts, _ in responses.values()]), rows.trials
    if any(missing is not None for _, missing in responses.values()):
        trials = np.repeat(trials, len(y), axis=0)
        for row, (_, missing) in zip(trials, responses.values(), strict=True):
            if missing is not None:
                row[missing] = 0
    return replace(rows, y=y, trials=trials)


def _read_area(table: Table, area: str | float | None) -> Array:
    if isinstance(area, str):
        values = table.numbers(area)
        table.refuse(values < 0, area, "an area cannot be negative.")
        return values
    if area is not None and not (isinstance(area, Real) and 0 < float(area) < np.inf):
        raise DataError(
            f"area must be a column of {table.title} or a positive number, not {area!r:.40}."
        )
    return np.full(len(table), 1.0 if area is None else float(area))


def _read_trials(table: Table, trials: str | int | None) -> tuple[Array, Mask | None]:
    if isinstance(trials, str):
        counts, missing = table.whole_numbers(trials)
        # A stand-in, so that the row counts as answered and its loss is reported.
        return (counts if missing is None else counts + missing), missing
    if trials is not None and not (isinstance(trials, Real) and float(trials) >= 1):
        raise DataError(
            f"trials must be a column of {table.title} or a positive whole number, not "
            f"{trials!r:.40}."
        )
    return table.counts(np.full(len(table), trials or 1), "trials")
