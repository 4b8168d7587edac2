"""Opening a download or Darwin Core archive, and reading its columns as text."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from operator import methodcaller
from pathlib import Path, PurePosixPath
from typing import Any, TextIO
from xml.etree import ElementTree

import pandas as pd

from isdm.errors import DataError

BATCH_ROWS = 50_000
TITLE_LINES = 50
DELIMITERS = "\t,;|"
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
    return re.sub(r".*[/:]|[\W_]", "", name).casefold()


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
            yield from _batches(text, layout or _read_header(text, path), terms)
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


def _read_header(text: TextIO, path: Path) -> Layout:
    """The header is the first line that some delimiter splits into names of coordinates."""
    for number, line in enumerate(islice(text, TITLE_LINES), start=1):
        for delimiter in DELIMITERS:
            # GBIF quotes nothing in its tab-separated files, so a quote there opens nothing.
            quote = "" if delimiter == "\t" and '"' not in line else '"'
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            layout = Layout([term(name) for name in names], delimiter, quote, number)
            if layout.has_coordinates:
                text.seek(0)
                return layout
    raise DataError(
        f"{path} has no header with decimalLongitude and decimalLatitude in its first "
        f"{TITLE_LINES} lines, read as {text.encoding}. Check the column names or, for a "
        "spreadsheet's 'Unicode text', pass `encoding='utf-16'`."
    )


def _batches(text: TextIO, layout: Layout, terms: list[str]) -> Iterator[pd.DataFrame]:
    """Split rows here: with `usecols`, pandas accepts a row that a stray delimiter has shifted."""
    lines = islice(text, layout.header_lines, None)
    rows: Iterator[list[str]] = map(methodcaller("split", layout.delimiter), lines)
    if layout.quote:
        dialect: dict[str, Any] = {"delimiter": layout.delimiter, "quotechar": layout.quote}
        rows = csv.reader(lines, **dialect, skipinitialspace=True, strict=True)
    positions = {name: at for name in terms if (at := layout.position(name)) is not None}
    start, width = layout.header_lines + 1, len(layout.columns)
    while len(fields := pd.DataFrame(list(islice(rows, BATCH_ROWS)), dtype=object).to_numpy()):
        if fields.shape[1] > width:
            raise DataError(
                f"Row {start + pd.notna(fields[:, width]).argmax()} has more than the header's "
                f"{width} columns. A value holds an unquoted {layout.delimiter!r}: quote it, or "
                "use the original download."
            )
        columns = {
            name: _stripped(fields[:, at]) if at < fields.shape[1] else ""
            for name, at in positions.items()
        }
        batch = pd.DataFrame(columns, range(start, start + len(fields)), dtype=object)
        start += len(fields)
        del fields
        batch = batch[(batch.to_numpy() != "").any(axis=1)].copy()
        for name in layout.constants.keys() & terms:
            value = layout.constants[name]
            batch[name] = batch[name].where(batch[name] != "", value) if name in batch else value
        yield batch


def _stripped(values: Any) -> list[str]:
    """Values without padding, or the quotes that a spreadsheet puts around them."""
    stripped = [value.strip() if value else "" for value in values]
    return [v[1:-1].replace('""', '"') if v and v[0] == v[-1] == '"' else v for v in stripped]
