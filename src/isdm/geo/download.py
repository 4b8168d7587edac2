"""Opening a download or Darwin Core archive, and reading its columns as text."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice, repeat
from pathlib import Path, PurePosixPath
from typing import Any, TextIO
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from isdm.arrays import Array
from isdm.errors import DataError
from isdm.geo.values import per_value

BATCH_ROWS = 25_000
TITLE_LINES = 50
DELIMITERS = "\t,;|"
FIELD_END, ROW_END = "\x1f", "\x1e"  # ASCII's own separators, which values do not hold
SYNONYMS = {
    "decimallongitude": ["longitude", "lon", "long", "lng"],
    "decimallatitude": ["latitude", "lat"],
    "species": ["trait"],
    "eventdate": ["date"],
}

Opener = Callable[[], Any]


@dataclass(frozen=True)
class Layout:
    """How a table is written. `columns` and the keys of `constants` are given by `term`."""

    columns: list[str]
    delimiter: str
    quote: str
    header_lines: int
    constants: Mapping[str, str] = field(default_factory=dict)

    def position(self, name: str) -> int | None:
        """Where the column with this term, or a synonym of it, stands."""
        found = next((key for key in [name, *SYNONYMS.get(name, [])] if key in self.columns), None)
        if found and self.columns.count(found) > 1:
            raise DataError(f"Several columns are named {found!r}. Remove all but one.")
        return self.columns.index(found) if found else None

    @property
    def has_coordinates(self) -> bool:
        return None not in map(self.position, ["decimallongitude", "decimallatitude"])


def term(name: str) -> str:
    """A column name without its namespace, case, spaces or punctuation."""
    return re.sub(r".*[/:]|_|[^\w\0]", "", name).casefold()  # NULs betray UTF-16


def read_batches(path: Path, terms: list[str], encoding: str) -> Iterator[pd.DataFrame]:
    """Those of `terms` that the file has, as stripped text, indexed by row as in a spreadsheet."""
    try:
        with ExitStack() as stack:
            files = _members(path, stack)
            if "meta.xml" in files:
                name, declared, layout = _read_meta(files)
            else:
                name, declared, layout = _only_table(files, path), None, None
            # Undecodable bytes stay visible, and harm only the columns that they stand in.
            text = io.TextIOWrapper(files[name](), declared or encoding, "backslashreplace")
            stack.enter_context(text)
            layout = _widened(layout, text.readline()) if layout else _read_header(text, path)
            text.seek(0)
            yield from _batches(text, layout, terms)
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise DataError(f"{path} is damaged or incomplete ({error}). Download it again.") from error
    except csv.Error as error:
        raise DataError(f"{path} has unbalanced quotes ({error}). Use the original.") from error


def _members(path: Path, stack: ExitStack) -> dict[str, Opener]:
    """The files in a folder or zip archive, or the lone file, by name."""
    if path.is_dir():
        return {file.name: partial(file.open, "rb") for file in path.iterdir() if file.is_file()}
    if path.suffix.lower() in {".xlsx", ".xls", ".ods"}:
        raise DataError(f"{path} is a workbook. Save its sheet as CSV UTF-8.")
    if path.suffix.lower() == ".zip" or zipfile.is_zipfile(path):
        archive = stack.enter_context(zipfile.ZipFile(path))
        return {PurePosixPath(n).name: partial(archive.open, n) for n in archive.namelist()}
    return {path.name: partial(gzip.open if path.suffix == ".gz" else open, path, "rb")}


def _only_table(files: Mapping[str, Opener], path: Path) -> str:
    tables = [name for name in files if re.fullmatch(r"[^.].*\.(csv|tsv|txt)", name, re.I)]
    for choice in [list(files), tables, [name for name in tables if name == "occurrence.txt"]]:
        if len(choice) == 1:
            return choice[0]
    raise DataError(f"{path} holds the tables {tables[:10]}, not one. Pass the file to read.")


def _read_meta(files: Mapping[str, Opener]) -> tuple[str, str | None, Layout]:
    """The name, encoding and layout of an archive's core table."""
    try:
        with files["meta.xml"]() as stream:
            (core,) = ElementTree.parse(stream).findall("{*}core")
        (name,) = (PurePosixPath(f.text or "").name.strip() for f in core.findall(".//{*}location"))
        fields = [(term(f.attrib["term"]), f.attrib) for f in core.findall("{*}field")]
        placed = {int(f["index"]): key for key, f in fields if "index" in f}
        layout = Layout(
            [placed.get(index, "") for index in range(max(placed) + 1)],
            core.get("fieldsTerminatedBy", ",").replace("\\t", "\t"),
            core.get("fieldsEnclosedBy", '"'),
            int(core.get("ignoreHeaderLines", 0)),
            {key: f["default"] for key, f in fields if "default" in f},
        )
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise DataError(
            f"meta.xml does not describe one core table ({error}). Pass the table itself."
        ) from error
    if name not in files:
        raise DataError(f"The archive lacks {name}, which its meta.xml names. Download it again.")
    if term(core.get("rowType", "Occurrence")) != "occurrence" or not layout.has_coordinates:
        raise DataError(
            f"The archive's core table {name} is not one of occurrences with decimalLongitude and "
            "decimalLatitude. Download the data set's occurrences from GBIF instead."
        )
    return name, core.get("encoding"), layout


def _widened(layout: Layout, first_line: str) -> Layout:
    """meta.xml need not mention the last columns of its table."""
    unmentioned = first_line.count(layout.delimiter) + 1 - len(layout.columns)
    return replace(layout, columns=layout.columns + [""] * unmentioned)


def _read_header(text: TextIO, path: Path) -> Layout:
    """The header is the first line that some delimiter splits into names of coordinates."""
    for number, line in enumerate(islice(text, TITLE_LINES), start=1):
        for delimiter in DELIMITERS:
            # GBIF quotes nothing in its tab-separated files, so a quote there opens nothing.
            quote = "" if delimiter == "\t" and '"' not in line else '"'
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            layout = Layout([term(name) for name in names], delimiter, quote, number)
            if layout.has_coordinates:
                return layout
    raise DataError(
        f"{path} has no header with decimalLongitude and decimalLatitude in its first "
        f"{TITLE_LINES} lines, read as {text.encoding}. Check the column names or, for a "
        "spreadsheet's 'Unicode text', pass `encoding='utf-16'`."
    )


def _batches(text: TextIO, layout: Layout, terms: list[str]) -> Iterator[pd.DataFrame]:
    """The rows that are not empty, in batches that bound the memory."""
    lines: Iterator[str] = islice(text, layout.header_lines, None)
    delimiter = layout.delimiter
    if layout.quote:
        dialect: dict[str, Any] = {"delimiter": delimiter, "quotechar": layout.quote}
        rows = csv.reader(lines, **dialect, skipinitialspace=True, strict=True)
        lines, delimiter = map(FIELD_END.join, rows), FIELD_END
    positions = {name: at for name in terms if (at := layout.position(name)) is not None}
    start, width = layout.header_lines + 1, len(layout.columns)
    while chunk := list(islice(lines, BATCH_ROWS)):
        # With `usecols`, pandas would accept a row that a stray delimiter has shifted.
        long = np.flatnonzero(np.fromiter(map(str.count, chunk, repeat(delimiter)), int) >= width)
        if shifted := [row for row in long if chunk[row].strip()]:
            raise DataError(
                f"Row {start + shifted[0]} has more than the header's {width} columns. A "
                f"value may hold an unquoted {layout.delimiter!r}: quote it, or use the original."
            )
        fields = _split(chunk, delimiter, width, set(positions.values()))
        batch = pd.DataFrame({name: fields[at] for name, at in positions.items()}, dtype=object)
        batch.index += start
        start += len(chunk)
        batch = batch[(batch.to_numpy() != "").any(axis=1)].copy()
        for name in layout.constants.keys() & terms:
            value = layout.constants[name]
            batch[name] = batch[name].where(batch[name] != "", value) if name in batch else value
        yield batch


def _split(lines: list[str], delimiter: str, width: int, wanted: set[int]) -> dict[int, Array]:
    """The wanted fields of unquoted lines, by position."""
    header = delimiter.join(map(str, range(width)))
    fields = pd.read_csv(
        io.BytesIO(ROW_END.encode().join(map(str.encode, [header, *lines, ""]))),
        sep=delimiter,
        lineterminator=ROW_END,
        quoting=csv.QUOTE_NONE,
        usecols=list(wanted),
        index_col=False,
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
    )
    return {at: per_value(fields[str(at)], _stripped, object) for at in wanted}


def _stripped(value: str) -> str:
    """A value without padding, or the quotes that a spreadsheet puts around it."""
    value = value.strip()
    return value[1:-1].replace('""', '"') if value and value[0] == value[-1] == '"' else value
