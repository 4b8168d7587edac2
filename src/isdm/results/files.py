"""Writing a file so that it appears whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from isdm.errors import DataError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write a file, which moves to `path` only if the block ends without an error."""
    if path.is_dir() or not path.parent.is_dir():
        raise DataError(f"Cannot write {path}. Name a file in a folder that exists.")
    with TemporaryDirectory(dir=path.parent, prefix=".isdm-") as folder:
        unfinished = Path(folder, path.name)
        yield unfinished
        with unfinished.open("rb+") as written:
            os.fsync(written.fileno())
        unfinished.replace(path)
