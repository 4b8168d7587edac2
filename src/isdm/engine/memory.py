"""Refusing a job that cannot fit in memory, before it starts."""

from __future__ import annotations

import psutil

from isdm.errors import DataError


def require(n_bytes: float, purpose: str) -> None:
    """Raise unless the machine has this much memory."""
    total = psutil.virtual_memory().total
    if n_bytes > total:
        raise DataError(
            f"About {n_bytes / 1e9:,.1f} GB of memory is needed for {purpose}, and this machine "
            f"has {total / 1e9:,.1f} GB. Use fewer species, coarser cells or a coarser mesh."
        )
