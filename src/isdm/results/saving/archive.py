"""A document of plain data and arrays <-> one zip file, with a version and a checksum."""

from __future__ import annotations

import hashlib
import io
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import numpy as np
import psutil

from isdm.arrays import Array
from isdm.errors import DataError

FORMAT, VERSION = "isdm", 1
MANIFEST, CHECKSUM = "fit.json", "sha256.txt"
MAX_MEMBERS = 100_000
MAX_EXPANSION, ALLOWANCE = 100, 2**24
"""A file may unpack to this many times its size, and this many bytes more."""

Document = dict[str, Any]


def write(path: Path, document: Document) -> None:
    """Each array becomes a member, which the JSON refers to as ``{"$array": name}``."""
    members: dict[str, bytes] = {}

    def refer(array: Array) -> dict[str, str]:
        name, buffer = f"arrays/{len(members)}.npy", io.BytesIO()
        np.lib.format.write_array(buffer, array, version=(1, 0), allow_pickle=False)
        members[name] = buffer.getvalue()
        return {"$array": name}

    document = {"format": FORMAT, "version": VERSION, **document}
    members[MANIFEST] = json.dumps(document, default=refer, allow_nan=False).encode()
    members[CHECKSUM] = checksum(members)
    # Nearly empty tables can pack so well that `read` would take them for a zip bomb.
    for compression in (ZIP_DEFLATED, ZIP_STORED):
        with ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(ZipInfo(name), content, compression, compresslevel=1)
        if sum(map(len, members.values())) <= _most_bytes(path.stat().st_size):
            break


def read(file: BinaryIO) -> Document:
    """The document that `write` was given."""
    members = _unpack(file)
    header = json.loads(members[MANIFEST])
    if header["format"] != FORMAT or type(header["version"]) is not int or header["version"] < 1:
        raise DataError("Its format is not that of a saved fit.")
    if header["version"] > VERSION:
        raise DataError(
            f"It has format version {header['version']}, from a newer isdm, and this one reads up "
            f"to version {VERSION}. Upgrade isdm."
        )
    if members[CHECKSUM] != checksum(members):
        raise DataError("It was altered after saving: its checksum is wrong. Use another copy.")

    def resolve(node: Document) -> Document | Array:
        # A member serves once, so that references cannot multiply the memory that it takes.
        return _array(members.pop(node["$array"])) if "$array" in node else node

    return dict(json.loads(members[MANIFEST], object_hook=resolve))


def checksum(members: Mapping[str, bytes]) -> bytes:
    """The SHA-256 of what ``sha256sum`` prints for the other members, in order of name."""
    names = sorted(members.keys() - {CHECKSUM})
    listing = "".join(f"{hashlib.sha256(members[name]).hexdigest()}  {name}\n" for name in names)
    return hashlib.sha256(listing.encode()).hexdigest().encode()


def _most_bytes(file_size: int) -> int:
    return ALLOWANCE + MAX_EXPANSION * file_size


def _unpack(file: BinaryIO) -> dict[str, bytes]:
    limit = min(_most_bytes(file.seek(0, io.SEEK_END)), psutil.virtual_memory().total // 2)
    with ZipFile(file) as archive:
        entries = archive.infolist()
        size = sum(entry.file_size for entry in entries)
        if size > limit or len(entries) > MAX_MEMBERS:
            raise DataError(
                f"It is too large: it unpacks to {size:,} bytes in {len(entries):,} members. The "
                f"limits for such a file on this machine are {limit:,} and {MAX_MEMBERS:,}."
            )
        members = {}
        for entry in entries:
            # Only with these methods does zipfile stop unpacking at the size asked for.
            if entry.compress_type not in (ZIP_DEFLATED, ZIP_STORED):
                raise DataError("It was packed again by a method other than deflate.")
            if not entry.is_dir():
                with archive.open(entry) as member:
                    members[entry.filename] = member.read(entry.file_size)
    return members


def _array(content: bytes) -> Array:
    """NumPy allocates what a header claims, so the claim is checked first."""
    buffer = io.BytesIO(content)
    if np.lib.format.read_magic(buffer) != (1, 0):
        raise ValueError("an array is not in version 1.0 of the .npy format")
    shape, _, dtype = np.lib.format.read_array_header_1_0(buffer)
    if dtype.kind not in "biufmM":
        raise ValueError(f"an array holds {dtype}, not numbers")
    held = len(content) - buffer.tell()
    if math.prod(shape) * dtype.itemsize != held or max(shape, default=0) > held:
        raise ValueError(f"an array claims the shape {shape} but holds {held:,} bytes")
    buffer.seek(0)
    return np.lib.format.read_array(buffer, allow_pickle=False)
