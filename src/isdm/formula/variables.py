"""The data that formulas are evaluated on.

Every variable is 2-d and broadcasts to (species, rows): ``(1, R)`` for a column of the rows,
``(S, 1)`` for the species or an attribute of theirs, ``(S, R)`` for one that varies both ways.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from isdm.arrays import Array
from isdm.errors import DataError


@dataclass(frozen=True, eq=False)
class Categories:
    """A categorical variable: integer `codes` into `levels`, with -1 where it is missing."""

    codes: NDArray[np.integer]
    levels: tuple[str, ...]

    @classmethod
    def from_numbers(cls, values: Array) -> Categories:
        """One level per distinct number, in order, labelled "1" rather than "1.0"."""
        missing = np.isnan(values)
        distinct = np.unique(values[~missing])
        levels = tuple(repr(number + 0.0).removesuffix(".0") for number in distinct.tolist())
        return cls(np.where(missing, -1, np.searchsorted(distinct, values)), levels)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def recode(self, levels: tuple[str, ...], label: str) -> Categories:
        """The same values as codes into the fitted `levels` of the factor `label`."""
        if levels == self.levels:
            return self
        position = {level: code for code, level in enumerate(levels)}
        unseen = -2
        codes = np.array([*(position.get(level, unseen) for level in self.levels), -1])[self.codes]
        if (codes == unseen).any():
            new = [self.levels[code] for code in np.unique(self.codes[codes == unseen])[:5]]
            raise DataError(
                f"{label!r} has levels that the model was not fitted to: {new}. The fitted levels "
                f"{'are' if len(levels) <= 10 else 'begin'} {list(levels[:10])}. Correct the "
                "spelling or leave these rows out."
            )
        return Categories(codes, levels)


Variables = Mapping[str, Array | Categories]
Sample = tuple[Variables, NDArray[np.bool_]]
"""One table's variables, and which of its (species, row) cells were observed."""
Functions = Mapping[str, Callable[..., ArrayLike]]
"""A user's own elementwise functions, by the name that formulas call them."""
