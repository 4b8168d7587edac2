"""Names for the array types in signatures."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
"""Real numbers."""

Index = NDArray[Any]
"""Integer positions."""

Mask = NDArray[Any]
"""Booleans."""
