"""Single values, such as names, levels and index labels, as strict JSON."""

from __future__ import annotations

import math
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

# By tag: a type, and how to read what `str` gives for it. A subclass precedes its parent.
_TAGGED: dict[str, tuple[type, Callable[[str], Any]]] = {
    "float": (float, float),
    "decimal": (Decimal, Decimal),
    "NA": (type(pd.NA), lambda _: pd.NA),
    "NaT": (type(pd.NaT), lambda _: pd.NaT),
    "timestamp": (pd.Timestamp, pd.Timestamp),
    "timedelta": (pd.Timedelta, pd.Timedelta),
    "datetime": (datetime, datetime.fromisoformat),
    "date": (date, date.fromisoformat),
    "time": (time, time.fromisoformat),
    "uuid": (UUID, UUID),
}


def dump_label(value: Any) -> Any:
    """An object of an unlisted type becomes its text, which is all that a model knows of it."""
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if value is None or type(value) in (str, bool, int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, tuple):
        return [dump_label(item) for item in value]
    for tag, (kind, _) in _TAGGED.items():
        if isinstance(value, kind):
            return {tag: str(value)}
    return str(value)


def load_label(stored: Any) -> Any:
    if isinstance(stored, list):
        return tuple(map(load_label, stored))
    if isinstance(stored, dict):
        ((tag, text),) = stored.items()
        return _TAGGED[tag][1](text)
    return stored
