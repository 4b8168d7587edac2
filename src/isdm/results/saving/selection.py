"""What a file needs of the user's tables. Other columns may be private, and stay out of it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from isdm.errors import DataError
from isdm.formula import Expression
from isdm.model import Model, Specification
from isdm.model.prepare import prepare
from isdm.model.specification import Part
from isdm.sources import PresencePoints, Source
from isdm.sources.coordinates import named_as_degrees

_PLANAR = re.compile(r"(utm|coord)?[_. ]?([xy]|easting|northing)([_. ]?(k?m|utm|coord))?", re.I)


def expressions(model: Model) -> set[Expression]:
    """Every expression in the model's formulas, the inner ones included."""
    formulas = [part.formula for part in model.parts]
    roots = (root for f in formulas for root in (f.response, *f.factors, *f.offsets) if root)
    return {node for root in roots for node in root.walk()}


def trimmed(model: Model, keep: Collection[Any]) -> Specification:
    """The model's specification with only the columns it reads, coordinates and `keep`."""
    spec, anywhere = model.spec, _columns(model.parts)
    tables = [table for source in spec.sources.values() for table in _tables(source).values()]
    for name in keep:
        if not any(name in table.columns for table in tables):
            raise DataError(f"keep names {name!r}, which is not a column of any fitted table.")
    if spec.attributes is not None:
        spec = replace(spec, attributes=_select(spec.attributes, anywhere))

    def with_columns(shared: Collection[str]) -> Specification:
        sources = {}
        for name, source in spec.sources.items():
            own = _columns(part for part in model.parts if part.reaches(name))
            sources[name] = _trim(source, {model.trait, *own, *shared, *keep})
        return replace(spec, sources=sources)

    # Whether a column describes species is judged from every table that has it.
    lean = with_columns(model.attributes)
    if len(spec.sources) == 1 or prepare(lean)[0].attributes.keys() == model.attributes.keys():
        return lean
    return with_columns(anywhere)


def _columns(parts: Iterable[Part]) -> set[str]:
    return {name for part in parts for name in part.formula.columns}


def _tables(source: Source) -> dict[str, Any]:
    names = ["data", "background"] if isinstance(source, PresencePoints) else ["data"]
    return {name: getattr(source, name) for name in names}


def _trim(source: Source, names: set[Any]) -> Source:
    for keyword in ("response", "area", "trials", "site", "trait", "coords"):
        value = source.option(keyword)
        names.update([value] if isinstance(value, str) else value if type(value) is tuple else [])
    tables = _tables(source).items()
    return replace(source, **{key: _select(t, names | _coordinates(t)) for key, t in tables})


def _coordinates(table: pd.DataFrame) -> set[str]:
    """Columns that `check` and `spatial_folds` may be asked to read."""
    return {
        name
        for name, column in table.items()
        if isinstance(name, str)
        and (_PLANAR.fullmatch(name) or named_as_degrees(name, name))
        and pd.api.types.infer_dtype(column) != "string"
    }


def _select(table: pd.DataFrame, names: Collection[Any]) -> pd.DataFrame:
    chosen = np.zeros(table.shape[1], bool)
    for name in filter(table.columns.__contains__, names):
        chosen[table.columns.get_loc(name)] = True
    return table.iloc[:, chosen]
