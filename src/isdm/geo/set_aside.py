"""Saying which rows could not be used, and why."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd

from isdm.arrays import Mask
from isdm.errors import DataWarning


def first_reason(problems: Mapping[str, Mask]) -> pd.Categorical:
    """For each row the first problem that it has, and NaN if it has none."""
    codes = np.select(list(problems.values()), list(range(len(problems))), default=-1)
    return pd.Categorical.from_codes(codes, list(problems))


def report(reasons: pd.Series, rows: str) -> dict[str, int]:
    """Count the reasons, and warn the caller of the public function if there are any."""
    counts = {reason: int(n) for reason, n in reasons.value_counts(sort=False).items() if n}
    if counts:
        found = "; ".join(
            f"{reason}: {n:,} ({first_rows(reasons == reason)})" for reason, n in counts.items()
        )
        message = f"Set aside {sum(counts.values()):,} of {len(reasons):,} {rows}. {found}."
        warnings.warn(message, DataWarning, stacklevel=3)
    return counts


def first_rows(chosen: pd.Series) -> str:
    """The labels of the first few chosen rows, for a message."""
    labels = chosen.index[chosen.to_numpy()]
    word = "row" if len(labels) == 1 else "rows"
    return f"{word} {', '.join(map(str, labels[:3]))}{', ...' if len(labels) > 3 else ''}"
