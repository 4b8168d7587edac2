"""The usable presences in a GBIF download or Darwin Core archive."""

import sys
import warnings
from collections.abc import Sequence
from datetime import date
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from isdm.arrays import Array, Mask
from isdm.errors import DataError, DataWarning
from isdm.geo import values
from isdm.geo.download import read_batches, term
from isdm.geo.set_aside import first_reason, first_rows, report

UNCERTAINTY = "coordinateuncertaintyinmeters"
COORDINATES = ["decimallongitude", "decimallatitude"]
DATES = ["eventdate", "year", "month", "day"]
STATUS = ["taxonrank", "occurrencestatus", "individualcount"]
INTERPRETED = ["species", "scientificname", *COORDINATES, *DATES, *STATUS, UNCERTAINTY]
COPIED = ["gbifID", "occurrenceID", "countryCode", "basisOfRecord"]
ABSENT = {"absent", "absence", "excluded", "notdetected"}
ABOVE_SPECIES = ("kingdom", "phylum", "class", "order", "family", "tribe", "genus")


def read_occurrences(
    path: str | PathLike[str],
    *,
    start: int | str | date | None = None,
    end: int | str | date | None = None,
    max_uncertainty: float | None = None,
    drop_duplicates: bool = False,
    columns: str | Sequence[str] = (),
    audit: bool = False,
    date_format: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """Read the usable presences of a GBIF simple download or a Darwin Core archive.

    Absences and rows without a species or usable coordinates are set aside, with a `DataWarning`.

    Parameters
    ----------
    path : path
        A zip file, an unzipped folder or the table, also after a spreadsheet saved it as text.
    start, end : int, str or date, optional
        Keep records known to lie in this period, ends included: `2000`, `"2020-06"` or a day.
    max_uncertainty : float, optional
        Set aside records with a larger coordinate uncertainty, in metres. Those that state
        none are kept.
    drop_duplicates : bool
        Keep one record per species, position and date.
    columns : list of str
        Further columns to keep, as text.
    audit : bool
        Return every row, with the reason against it, if any, in a `set_aside` column.
    date_format : str, optional
        For dates that a spreadsheet rewrote, such as `"%d/%m/%Y"`, in a table that has no
        `year`, `month` and `day`.
    encoding : str
        The encoding of a table that is not in UTF-8.

    Returns
    -------
    DataFrame
        `trait` (the species), `longitude`, `latitude`, `date` and `year` (where known that
        closely), `uncertainty` (metres), and the file's `gbifID`, `occurrenceID`, `countryCode`
        and `basisOfRecord`. `attrs["set_aside"]` counts the unused rows by reason.

    Examples
    --------
    >>> import isdm, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "download.csv")
    ...     _ = path.write_text("species;decimalLatitude;decimalLongitude\\nPica pica;41,9;1,5")
    ...     records = isdm.read_occurrences(path)
    >>> records[["trait", "longitude", "latitude"]]
           trait  longitude  latitude
    0  Pica pica        1.5      41.9
    """
    if isinstance(path, pd.DataFrame):
        raise DataError("read_occurrences reads the file itself. Give its path, not a DataFrame.")
    first, last = _limit(start, "start")[0], _limit(end, "end")[1]
    if first > last:
        raise DataError(f"`start` ({start}) is after `end` ({end}).")
    asked = [columns] if isinstance(columns, str) else list(columns)
    needed = asked + ([] if max_uncertainty is None else ["coordinateUncertaintyInMeters"])
    copied = {name: term(name) for name in COPIED + asked}
    batches = read_batches(Path(path), [*INTERPRETED, *copied.values()], encoding)
    parts = [_interpret(batch, needed, copied, date_format) for batch in batches if len(batch)]
    if not parts:
        raise DataError(f"{path} has a header but no records.")
    records, facts = (pd.concat(tables) for tables in zip(*parts, strict=True))
    del parts

    dated = start is not None or end is not None
    _check_spreadsheet_damage(records, facts, dated)
    problems = _problems(records, facts) | {
        "no date": dated & facts["first"].isna(),
        "outside the dates": (facts["first"] < first) | (facts["last"] > last),
        "too uncertain": records["uncertainty"]
        > (np.inf if max_uncertainty is None else max_uncertainty),
    }
    if drop_duplicates:
        problems["duplicate"] = _duplicates(records, facts, first_reason(problems).isna())
    reasons = pd.Series(first_reason(problems), records.index)
    if audit:
        records = records.assign(set_aside=reasons).rename_axis("row")
    else:
        records = records[reasons.isna()].reset_index(drop=True)
    records.attrs["set_aside"] = report(reasons, f"rows of {Path(path).name}")
    return records


def _limit(value: int | str | date | None, name: str) -> tuple[np.datetime64, np.datetime64]:
    if value is None:
        return values.UNKNOWN
    days = values.period(values.TIME.sub("", str(value)))
    if np.isnat(days[0]):
        raise DataError(f"`{name}` is {value!r}. Write it as 2020, '2020-06' or '2020-06-30'.")
    return days


def _interpret(
    batch: pd.DataFrame, needed: list[str], copied: dict[str, str], date_format: str | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The columns that users get, and the further facts that screening needs."""
    if absent := [name for name in needed if term(name) not in batch]:
        raise DataError(f"The file has no column {absent}, which the arguments need.")
    if "species" not in batch and "scientificname" not in batch:
        raise DataError("The file has no `species` or `scientificName` column. Add or rename one.")
    text = batch.reindex(columns=INTERPRETED, fill_value="").astype(object)
    text = text.mask(text.isin(values.MISSING), "")
    decimal = "," if "," in "".join(text[COORDINATES].to_numpy().ravel()) else "."
    first, last, unread = _dates(text, date_format)
    year = first.astype("M8[Y]")
    records = pd.DataFrame(
        {
            "trait": _species(text, "species" in batch),
            "longitude": values.degrees(text["decimallongitude"]),
            "latitude": values.degrees(text["decimallatitude"]),
            "date": np.where(first == last, first, values.UNKNOWN[0]).astype("M8[s]"),
            "year": pd.arrays.IntegerArray(year.astype(int) + 1970, year != last.astype("M8[Y]")),
            "uncertainty": values.numbers(text[UNCERTAINTY], decimal),
        },
        batch.index,
    )
    for name, key in copied.items():
        if key in batch and name not in records:
            records[name] = values.per_value(batch[key], lambda value: value or None, object)
    status = values.per_value(text["occurrencestatus"], term, object)
    none_seen = (status == "") & (values.numbers(text["individualcount"]) == 0)
    facts = {
        "first": first.astype("M8[s]"),
        "last": last.astype("M8[s]"),
        "absent": pd.Series(status).isin(ABSENT).to_numpy() | none_seen,
        "located": (text[COORDINATES].to_numpy() != "").all(axis=1),
        "unread_date": unread,
        "unread_uncertainty": records["uncertainty"].isna() & (text[UNCERTAINTY] != ""),
    }
    _refuse_mangled_coordinates(text, records["longitude"].isna() | records["latitude"].isna())
    return records, pd.DataFrame(facts, batch.index)


def _species(text: pd.DataFrame, has_species: bool) -> Array:
    """GBIF's accepted species, else the scientific name of a record identified that far."""
    names = text["species"]
    if not has_species:
        broad = values.per_value(text["taxonrank"], lambda r: term(r).endswith(ABOVE_SPECIES), bool)
        names = text["scientificname"].mask(broad, "")
    return values.per_value(names, _species_name, object)


def _species_name(name: str) -> str | None:
    if "\\x" in name:
        raise DataError(
            f"The species name '{name}' has bytes that the encoding does not define. Pass the "
            "file's `encoding=`, which is 'cp1252' for most Windows spreadsheets."
        )
    return sys.intern(" ".join(name.split())) or None


def _dates(text: pd.DataFrame, date_format: str | None) -> tuple[Array, Array, Mask]:
    """First and last days, and which dates are unreadable. Spreadsheets spare year, month, day."""
    days = values.periods(text["eventdate"], date_format)
    unknown = np.isnat(days[:, 0])
    days[unknown] = values.periods(values.iso_dates(*(text[part][unknown] for part in DATES[1:])))
    unread = unknown & (text["eventdate"] != "").to_numpy() & (days[:, 0] != days[:, 1])
    return days[:, 0], days[:, 1], unread


def _refuse_mangled_coordinates(text: pd.DataFrame, unread: pd.Series) -> None:
    """A spreadsheet that takes points for thousands turns 41.3088839 into 413.088.839."""
    for name in COORDINATES:
        mangled = text[name][unread].str.fullmatch(r"-?\d{1,3}([.,]\d{3}){2,}").astype(bool)
        if mangled.any():
            raise DataError(
                f"Coordinates such as {text[name][mangled.idxmax()]!r} ({first_rows(mangled)}) "
                "have thousands separators: a spreadsheet lost their decimal point. Use the "
                "original download."
            )


def _on_globe(records: pd.DataFrame) -> pd.Series:
    return (records["longitude"].abs() <= 180) & (records["latitude"].abs() <= 90)


def _check_spreadsheet_damage(records: pd.DataFrame, facts: pd.DataFrame, dated: bool) -> None:
    """Stop where a whole column is at fault rather than a few rows, and own up to lost values."""
    invalid = facts["located"] & ~_on_globe(records)
    if 2 * invalid.sum() > facts["located"].sum():
        raise DataError(
            f"Most coordinates are not decimal degrees ({first_rows(invalid)}). They may be "
            "swapped, projected, in minutes and seconds, or have lost their decimal mark."
        )
    if facts["unread_date"].any():
        message = (
            f"eventDate is not written as 2020-06-30 in {first_rows(facts['unread_date'])}, so "
            "the day is not known. Pass `date_format=`, such as '%d/%m/%Y'."
        )
        if dated and facts["unread_date"].mean() > 0.5:
            raise DataError(message)
        warnings.warn(message, DataWarning, stacklevel=3)
    if facts["unread_uncertainty"].any():
        rows = first_rows(facts["unread_uncertainty"])
        message = f"coordinateUncertaintyInMeters is not a number in {rows}, and counts as unknown."
        warnings.warn(message, DataWarning, stacklevel=3)


def _problems(records: pd.DataFrame, facts: pd.DataFrame) -> dict[str, Mask]:
    """What makes a row unusable whatever the filters."""
    return {
        "absent": facts["absent"],
        "no species": records["trait"].isna(),
        "no coordinates": ~facts["located"],
        "invalid coordinates": ~_on_globe(records),
        "coordinates 0, 0": (records["longitude"] == 0) & (records["latitude"] == 0),
    }


def _duplicates(records: pd.DataFrame, facts: pd.DataFrame, usable: Mask) -> Mask:
    """Repeats of a usable record, so that an unusable twin never displaces it."""
    keys = records[["trait", "longitude", "latitude"]].join(facts[["first", "last"]])
    return keys.assign(usable=usable).duplicated().to_numpy()
