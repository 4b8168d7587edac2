"""What ``seed=`` accepts, and what it means to leave it out."""

from __future__ import annotations

from numbers import Integral

import numpy as np

from isdm.errors import DataError

Seed = int | np.random.Generator | None


def fixed_seed(seed: int | None) -> int:
    """The user's seed, or zero, so that a result without one is still repeatable."""
    if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
        raise DataError(f"seed must be a whole number, at least zero, not {seed!r}.")
    return seed or 0


def generator(seed: Seed) -> np.random.Generator:
    """A stream from `fixed_seed`, or the one that is given."""
    return (
        seed if isinstance(seed, np.random.Generator) else np.random.default_rng(fixed_seed(seed))
    )
