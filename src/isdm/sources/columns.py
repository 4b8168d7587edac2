"""One pandas column -> numbers or categories, with errors that say where the trouble is."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from isdm.arrays import Array, Index, Mask
from isdm.errors import DataError
from isdm.formula import Categories

Column = Array | Categories

MAX_NUMBERED_LEVELS = 20
"""Text with more distinct whole numbers than this is a measurement, not a category."""

_NUMBER = re.compile(r"\s*[-+<>]?\s*[0-9]*[.,]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?\s*%?\s*")
_NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_COPY_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3


def snapshot(data: Any) -> tuple[pd.DataFrame, bool]:
    """A private plain table, with x and y from any point geometry, and whether they are degrees."""
    if not isinstance(data, pd.DataFrame):
        raise DataError(f"Expected a pandas DataFrame, not {type(data).__name__}.")
    table = pd.DataFrame(data).copy(deep=not _COPY_ON_WRITE)
    if type(data) is pd.DataFrame or not hasattr(data, "crs"):
        return table, False
    geometry = data.geometry
    table = table.drop(columns=geometry.name)
    if {"x", "y"} & set(table.columns) or not (geometry.geom_type.dropna() == "Point").all():
        return table, False
    table = table.assign(x=np.asarray(geometry.x), y=np.asarray(geometry.y))
    return table, bool(data.crs is not None and data.crs.is_geographic)


def label(value: Any) -> str:
    """The text by which levels are matched, so that 7, 7.0 and "7" are one level."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def first_few(values: Sequence[Any], limit: int = 5) -> str:
    more = f" and {len(values) - limit:,} more" if len(values) > limit else ""
    return ", ".join(map(repr, values[:limit])) + more


def name_rows(index: pd.Index, positions: Index) -> str:
    """Such as "rows 3, 8 and 12 more", in the user's own index."""
    return f"row{'s' * (len(positions) > 1)} {first_few(index[positions].tolist())}"


def codes_or_values(column: Column) -> Array:
    return column.codes if isinstance(column, Categories) else column


def like(column: Column, values: Array) -> Column:
    """`values` as numbers or as codes, whichever `column` holds."""
    return Categories(values, column.levels) if isinstance(column, Categories) else values


def pick(column: Column, positions: Index) -> Column:
    """Index a column, with a missing value wherever the position is -1."""
    missing = -1 if isinstance(column, Categories) else np.nan
    return like(column, np.append(codes_or_values(column), missing)[positions])


def is_missing(column: Column) -> Mask:
    return column.codes < 0 if isinstance(column, Categories) else np.isnan(column)


def as_categories(column: Column) -> Categories:
    return column if isinstance(column, Categories) else Categories.from_numbers(column)


def used_levels(column: Categories) -> Categories:
    """The same values without the levels that do not occur."""
    used = np.bincount(column.codes.ravel() + 1, minlength=len(column.levels) + 1)[1:] > 0
    if used.all():
        return column
    levels = tuple(level for level, keep in zip(column.levels, used, strict=True) if keep)
    return Categories(np.append(np.cumsum(used) - 1, -1)[column.codes], levels)


def concatenate(columns: Sequence[Column]) -> Column:
    """Join columns end to end. If any is categorical all are, with levels matched by label."""
    if len(columns) == 1:
        return columns[0]
    if not any(isinstance(column, Categories) for column in columns):
        return np.concatenate([codes_or_values(column) for column in columns])
    parts = [as_categories(column) for column in columns]
    levels = tuple(dict.fromkeys(level for part in parts for level in part.levels))
    return Categories(np.concatenate([part.recode(levels, "").codes for part in parts]), levels)


@dataclass(frozen=True)
class Table:
    """A user's table, and what messages call it."""

    frame: pd.DataFrame
    title: str

    def __contains__(self, name: Any) -> bool:
        return name in self.frame.columns

    def __len__(self) -> int:
        return len(self.frame)

    def refuse(self, bad: Mask, name: Any, problem: str) -> None:
        """Raise if any row is `bad`."""
        if bad.any():
            rows = name_rows(self.frame.index, np.flatnonzero(bad))
            raise DataError(f"Column {name!r} of {self.title}, at {rows}: {problem}")

    def series(self, name: Any) -> pd.Series:
        if not pd.api.types.is_hashable(name):
            raise DataError(f"Expected the name of a column of {self.title}, not its values.")
        if name not in self:
            names = {str(column).lower().strip(): column for column in self.frame.columns}
            near = [names[match] for match in get_close_matches(str(name).lower(), names)]
            known = first_few(near or list(self.frame.columns), 12)
            hint = f"Did you mean {known}?" if near else f"Its columns are {known}."
            if name is not None and name in self.frame.index.names:
                hint = "It is in the index: use .reset_index()."
            raise DataError(f"There is no column {name!r} in {self.title}. {hint}")
        series = self.frame[name]
        if series.ndim > 1:
            raise DataError(f"There are several columns named {name!r} in {self.title}. Keep one.")
        return series

    def labels(self, name: str, *, sort: bool = False) -> Categories:
        """Levels in the order of the column's categories, else as they appear or sorted."""
        series = self.series(name)
        if isinstance(series.dtype, pd.CategoricalDtype):
            codes, values, sort = series.array.codes, series.array.categories, False
        else:
            # Text is sorted below, where "10" can follow "9".
            by_value = sort and series.dtype.kind in "iuf"
            codes, values = series.factorize(sort=by_value)
            sort = sort and not by_value
        texts = list(map(label, values.tolist()))
        levels = [text for text in dict.fromkeys(texts) if text.strip()]
        if sort:
            levels.sort(key=lambda text: (int(text), "") if text.isdecimal() else (np.inf, text))
        if levels != texts:
            codes = np.append(pd.Index(levels, dtype=object).get_indexer(texts), -1)[codes]
        return Categories(codes.astype(np.intp), tuple(levels))

    def numbers(self, name: Any) -> Array:
        """Finite float64, with NaN where missing."""
        series = self.series(name)
        if isinstance(series.dtype, pd.CategoricalDtype):
            series = series.astype(object)
        if not _is_numeric(series):
            held = series.dropna()
            unreadable = held[pd.to_numeric(held, errors="coerce").isna()]
            examples = first_few((unreadable if len(unreadable) else held).head(3).tolist())
            raise DataError(
                f"Column {name!r} of {self.title} must hold numbers, but holds {series.dtype} "
                f"such as {examples}. Look for decimal commas (read the file with decimal=','), "
                "units, or a word for missing values (na_values=). If it is a category, convert "
                "it with .astype('category')."
            )
        values = series.to_numpy(dtype=float, na_value=np.nan)
        self.refuse(np.isinf(values), name, "values are infinite. Correct them or set them to NaN.")
        return values

    def covariate(self, name: str) -> Column:
        """Numbers or categories, by the column's type. Numbers held as text are refused."""
        series = self.series(name)
        if isinstance(series.dtype, pd.CategoricalDtype):
            return self.labels(name)
        if _is_numeric(series) or series.dtype.kind in "mM":
            return self.numbers(name)
        column = self.labels(name, sort=True)
        numbers = [level for level in column.levels if _NUMBER.fullmatch(level)]
        measured = len(numbers) > MAX_NUMBERED_LEVELS or any(set(n) & set(".,") for n in numbers)
        return self.numbers(name) if measured and 2 * len(numbers) >= len(column.levels) else column

    def whole_numbers(self, name: Any) -> tuple[Array, Mask | None]:
        """Counts in a small integer type, zero where missing, and which are missing if any."""
        series = self.series(name)
        sparse = isinstance(series.dtype, pd.SparseDtype) and pd.isna(series.dtype.fill_value)
        if sparse and series.array.sp_values.all() and series.hasnans:
            raise DataError(
                f"Column {name!r} of {self.title} is sparse with NaN as its fill value and holds "
                "no zero, so every absence would count as missing. Use .fillna(0)."
            )
        plain = isinstance(series.dtype, np.dtype) and series.dtype.kind in "iub"
        return self.counts(series.to_numpy() if plain else self.numbers(name), name)

    def counts(self, values: Array, name: Any) -> tuple[Array, Mask | None]:
        values, missing = np.ascontiguousarray(values), None
        if values.dtype.kind == "f":
            missing = np.isnan(values)
            values = np.where(missing, 0, values)
            self.refuse(values != np.floor(values), name, "counts must be whole numbers.")
        self.refuse(values < 0, name, "counts cannot be negative. Use NaN for a missing value.")
        if (largest := float(values.max(initial=0))) > 2**53:
            self.refuse(values > 2**53, name, "counts are too large to be exact.")
        # Signed, and with room to add two counts.
        small = values.astype(np.min_scalar_type(-2 * int(largest) - 2))
        return small, missing if missing is not None and missing.any() else None


def _is_numeric(series: pd.Series) -> bool:
    if series.dtype == object:
        return pd.api.types.infer_dtype(series, skipna=True) in _NUMERIC_OBJECTS
    return series.dtype.kind in "iufb"
