"""Numbers and dates as downloads and spreadsheets write them."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from isdm.arrays import Array

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N", "-"]
TIME = re.compile(r"[T ]\d\d?:[^/]*")
ISO_DATE = re.compile(r"\d{4}(-\d\d){0,2}")
UNKNOWN = (np.datetime64("NaT", "D"),) * 2


def per_value(text: pd.Series, convert: Callable[[Any], Any], dtype: Any) -> Array:
    """Convert each distinct value once."""
    codes, distinct = pd.factorize(text.to_numpy())
    return np.array(list(map(convert, distinct)), dtype)[codes]


def numbers(text: pd.Series, decimal: str = ".") -> Array:
    """Read numbers, NaN where there is none. The mark that is not `decimal` may group thousands."""
    if decimal == ",":
        return per_value(text, lambda value: _number(value, "."), float)
    values = np.array(pd.to_numeric(text, errors="coerce"), float)
    unread = np.isnan(values)
    values[unread] = per_value(text[unread], lambda value: _number(value, ","), float)
    return values


def degrees(text: pd.Series) -> Array:
    """Read coordinates. They have no thousands, so a comma in one is a decimal mark."""
    return np.fromiter(map(_float, text.to_numpy()), float, len(text))


def _float(text: str) -> float:
    try:
        return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-").rstrip("°"))
    except ValueError:
        return np.nan


def _number(text: str, thousands: str) -> float:
    if re.fullmatch(rf"[1-9]\d{{0,2}}([{thousands}\s']\d{{3}})+([^{thousands}]\d+)?", text):
        text = re.sub(rf"[{thousands}\s']", "", text)
    return _float(text)


@lru_cache(maxsize=100_000)
def period(text: str, date_format: str | None = None) -> tuple[np.datetime64, np.datetime64]:
    """The first and last day of an ISO year, month, day or `from/to` range; else NaT."""
    start, _, end = text.partition("/")
    end = start[: max(0, len(start) - len(end))] + end  # "2007-11-13/15" ends on the 15th
    try:
        if ISO_DATE.fullmatch(start) and ISO_DATE.fullmatch(end):
            span = np.array(1, f"m8[{'YMD'[end.count('-')]}]")
            after = (np.datetime64(end) + span).astype("M8[D]")
            return np.datetime64(start).astype("M8[D]"), after - np.timedelta64(1, "D")
        if date_format:
            day = np.datetime64(datetime.strptime(text, date_format), "D")
            return day, day
    except ValueError:
        pass
    return UNKNOWN


def periods(text: pd.Series, date_format: str | None = None) -> Array:
    """Rows by (first day, last day), with times of day left out."""
    days = text.str.replace(TIME, "", regex=True)
    return per_value(days, lambda value: period(value, date_format), "M8[D]").reshape(-1, 2)


def iso_dates(year: pd.Series, month: pd.Series, day: pd.Series) -> pd.Series:
    """Join date parts, as far as they are known."""
    years, months, days = (per_value(part, _date_part, object) for part in (year, month, day))
    days[months == ""] = ""
    return pd.Series(years + months + days, dtype=object).str[1:]


def _date_part(text: str) -> str:
    value = _float(text)
    return f"-{value:02.0f}" if value > 0 else ""
