"""A fit as one file of JSON and arrays, from which loading builds the model again."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

from isdm.engine.workers import working
from isdm.errors import DataError, DataWarning, FormulaError
from isdm.formula import Functions
from isdm.inference.fitted import Fitted
from isdm.results.files import replacing
from isdm.results.saving import archive, schema, verification


def save(fitted: Fitted, path: str | PathLike[str], keep: Collection[Any] = ()) -> Path:
    """Write the file, and let it replace what is at `path` once it is known to load."""
    path, keep = Path(path), [keep] if isinstance(keep, str) else list(keep)
    with replacing(path) as unfinished, _quietly():
        archive.write(unfinished, {
            "model": schema.dump_model(fitted.model, keep),
            "estimate": schema.dump_estimate(fitted.estimate),
            "evidence": verification.evidence(fitted),
        })  # fmt: skip
        with unfinished.open("rb") as file:
            _open(file, fitted.model.spec.functions, f"{path} was not written: it would not load.")
    return path


def load(path: str | PathLike[str], functions: Functions | None = None) -> Fitted:
    """Read a file, rebuild its model, and check the estimate against it."""
    with Path(path).open("rb") as file, _quietly():
        return _open(file, functions, f"Cannot load {path}.")


def _open(file: BinaryIO, functions: Functions | None, failure: str) -> Fitted:
    try:
        document = archive.read(file)
        with working():
            model = schema.load_model(document["model"], functions)
        fitted = Fitted(model, schema.load_estimate(document["estimate"]))
        verification.verify(fitted, document["evidence"])
    except (DataError, FormulaError) as error:
        raise type(error)(f"{failure} {error}") from None
    # zipfile, zlib, json, NumPy and pandas each have their own errors for malformed input.
    except Exception as error:
        raise DataError(
            f"{failure} It is truncated, damaged or not from Fit.save ({type(error).__name__}: "
            f"{error!s:.200})."
        ) from error
    return fitted


def _quietly() -> warnings.catch_warnings[None]:
    """What was set aside from the tables was reported when they were fitted."""
    return warnings.catch_warnings(action="ignore", category=DataWarning)
