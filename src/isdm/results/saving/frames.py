"""A DataFrame <-> plain data and numeric arrays, in terms that no pandas release owns."""

from __future__ import annotations

from contextlib import suppress
from datetime import timedelta, timezone
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from isdm.arrays import Array
from isdm.results.saving.archive import Document
from isdm.results.saving.labels import dump_label, load_label


def dump_frame(frame: pd.DataFrame) -> Document:
    return {
        "index": _dump_index(frame.index),
        "names": [dump_label(name) for name in frame.columns],
        "columns": [_dump_values(column) for _, column in frame.items()],
    }


def load_frame(stored: Document) -> pd.DataFrame:
    index = _load_index(stored["index"])
    columns = dict(enumerate(map(_load_values, stored["columns"])))
    if any(len(column) != len(index) for column in columns.values()):
        raise ValueError("the columns of a table differ in length")
    frame = pd.DataFrame(columns, pd.RangeIndex(len(index)), copy=False)
    frame.index, frame.columns = index, pd.Index(list(map(load_label, stored["names"])))
    return frame


def _dump_index(index: pd.Index) -> Document:
    # A range is written out too, so that no file can claim more rows than it holds.
    return {
        "names": [dump_label(name) for name in index.names],
        "levels": [_dump_values(index.get_level_values(k)) for k in range(index.nlevels)],
        "multiple": isinstance(index, pd.MultiIndex),
        "range": [index.start, index.step] if isinstance(index, pd.RangeIndex) else None,
        "frequency": index.freqstr if isinstance(index, pd.DatetimeIndex) else None,
    }


def _load_index(stored: Document) -> pd.Index:
    levels = [pd.Index(v, dtype=v.dtype) for v in map(_load_values, stored["levels"])]
    index = pd.MultiIndex.from_arrays(levels) if stored["multiple"] else levels[0]
    if stored["range"]:
        start, step = stored["range"]
        index = pd.RangeIndex(start, start + step * len(index), step)
    elif stored["frequency"]:
        with suppress(ValueError):  # pandas renames frequencies, and the dates do without one
            index = pd.DatetimeIndex(index, freq=stored["frequency"])
    return index.set_names(list(map(load_label, stored["names"])))


def _dump_values(values: pd.Series | pd.Index) -> Document:
    dtype, array = values.dtype, values.array
    if isinstance(dtype, pd.CategoricalDtype):
        own = {"levels": _dump_values(dtype.categories), "ordered": bool(dtype.ordered)}
        return {"type": "category", "codes": np.asarray(array.codes), **own}
    if isinstance(dtype, pd.SparseDtype):
        dense = _dump_values(pd.Series(np.asarray(array)))
        return {"type": "sparse", "dense": dense, "fill": dump_label(dtype.fill_value)}
    if isinstance(dtype, pd.IntervalDtype):
        ends = [_dump_values(array.left), _dump_values(array.right)]
        return {"type": "interval", "ends": ends, "closed": array.closed}
    if isinstance(dtype, pd.PeriodDtype):
        return {"type": "period", "ordinals": array.asi8, "frequency": array.freqstr}
    if isinstance(dtype, pd.DatetimeTZDtype) and (zone := _zone(dtype.tz)) is not None:
        return {"type": "zoned", "utc": array.tz_convert(None).to_numpy(), "zone": zone}
    if isinstance(dtype, np.dtype) and dtype.kind in "biufmM":
        return {"type": "plain", **_dump_numbers(values.to_numpy())}
    if dtype.kind in "biuf":
        filled = _dump_numbers(array.to_numpy(dtype.numpy_dtype, na_value=0))
        return {"type": "nullable", "missing": np.asarray(array.isna()), **filled}
    return _dump_objects(values)


def _dump_numbers(values: Array) -> Document:
    """Counts mostly fit in a byte."""
    dtype = values.dtype
    if dtype.kind in "iu" and values.min(initial=0) >= 0:
        values = values.astype(np.min_scalar_type(values.max(initial=0)))
    return {"values": values, "dtype": dtype.name}


def _dump_objects(values: pd.Series | pd.Index) -> Document:
    """Distinct labels and codes into them. The last label, code -1, is the missing value."""
    objects = values.to_numpy(dtype=object)
    codes, distinct = pd.factorize(objects)
    labels = [dump_label(value) for value in (*distinct, next(iter(objects[codes < 0]), None))]
    kind = "objects"
    if isinstance(values.dtype, pd.StringDtype):
        kind = "nullable text" if values.dtype.na_value is pd.NA else "text"
    return {"type": kind, "codes": codes.astype(np.min_scalar_type(-len(labels))), "labels": labels}


def _zone(zone: Any) -> str | float | None:
    """A time zone's name, else its fixed offset in seconds."""
    name, offset = getattr(zone, "key", None) or getattr(zone, "zone", None), zone.utcoffset(None)
    return name or (None if offset is None else offset.total_seconds())


def _load_values(stored: Document) -> pd.Series:
    match stored["type"]:
        case "category":
            levels = _load_values(stored["levels"])
            dtype = pd.CategoricalDtype(pd.Index(levels, dtype=levels.dtype), stored["ordered"])
            values = pd.Categorical.from_codes(stored["codes"], dtype=dtype)
        case "sparse":
            dense = _load_values(stored["dense"]).to_numpy()
            values = pd.arrays.SparseArray(dense, fill_value=load_label(stored["fill"]))
        case "interval":
            left, right = map(_load_values, stored["ends"])
            values = pd.arrays.IntervalArray.from_arrays(left, right, stored["closed"])
        case "period":
            values = pd.PeriodIndex.from_ordinals(stored["ordinals"], freq=stored["frequency"])
        case "zoned":
            # pandas would also take a file's path for a zone's name; ZoneInfo does not.
            own = stored["zone"]
            zone = ZoneInfo(own).key if isinstance(own, str) else timezone(timedelta(seconds=own))
            values = pd.DatetimeIndex(stored["utc"], tz="UTC").tz_convert(zone)
        case "plain":
            values = _load_numbers(stored)
        case "nullable":
            values = pd.array(_load_numbers(stored))
            values[stored["missing"]] = pd.NA
        case kind:
            labels = np.fromiter(map(load_label, stored["labels"]), object)
            dtype = {"objects": object, "text": None, "nullable text": "string"}[kind]
            return pd.Series(labels[stored["codes"]], dtype=dtype)
    return pd.Series(values, copy=False)


def _load_numbers(stored: Document) -> Array:
    if (dtype := np.dtype(stored["dtype"])).kind not in "biufmM":
        raise ValueError(f"a column holds {dtype}, not numbers")
    return np.asarray(stored["values"], dtype)
