"""The progress bar of every long job."""

from __future__ import annotations

import sys
from typing import Any

from tqdm import tqdm

QUIET_SECONDS = 3


def progress_bar(progress: bool | None, **labels: Any) -> tqdm:
    """With `progress` None, a bar that only long jobs show, on a terminal or in a notebook."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    shown = watched if progress is None else progress
    return tqdm(delay=0 if progress else QUIET_SECONDS, disable=not shown, leave=False, **labels)
