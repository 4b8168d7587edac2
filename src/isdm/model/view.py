"""Terms and offsets evaluated on one table, the same way for fitted rows and for new ones."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from isdm.arrays import Array, Mask
from isdm.errors import DataError
from isdm.formula import Encoder, Term, TermDesign, Variables
from isdm.model.specification import Part
from isdm.sources import Observations


@dataclass
class View:
    """The sites of a table, or with `by_visit` its visits, as ``n`` flat rows.

    A value that is not finite is an error where something was observed. Elsewhere it becomes
    zero, and its cell stops being `valid`.
    """

    encoder: Encoder
    data: Observations
    species_columns: Collection[str]
    by_visit: bool = False
    exclude: frozenset[str] = frozenset()
    seen: Mask = field(init=False)
    valid: Mask = field(init=False)
    _designs: dict[tuple[str, ...], tuple[TermDesign, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.seen, self.valid = self._flatten(self.data.seen), self._flatten(self.data.complete)
        if not self.data.answered:
            self.seen = np.zeros_like(self.valid)

    @property
    def variables(self) -> Variables:
        return self.data.visit_variables if self.by_visit else self.data.variables

    @property
    def n_rows(self) -> int:
        return self.seen.shape[1]

    def keeps(self, columns: Iterable[str]) -> bool:
        return self.exclude.isdisjoint(columns)

    def designs(self, terms: Sequence[Term]) -> tuple[TermDesign, ...]:
        """Each term's design with all ``n`` rows, which are zero if the term is excluded."""
        key = tuple(term.label for term in terms)
        if key not in self._designs:
            designs = self.encoder.design(terms, self.variables, self.species_columns)
            self._designs[key] = tuple(map(self._checked, designs))
        return self._designs[key]

    def offset(self, parts: Iterable[Part]) -> Array:
        """The offsets of `parts`, with the log of area for sites; ``(1|S, n)``, maybe infinite."""
        total = np.zeros((1, self.n_rows))
        with np.errstate(all="ignore"):
            if not self.by_visit:
                total = total + np.log(self.data.area)
            for offset in (offset for part in parts for offset in part.formula.offsets):
                if self.keeps(offset.columns):
                    total = total + self.encoder.evaluate(offset, self.variables)
        return total

    def unflatten(self, values: Array) -> Array:
        """``(1|S, n, ...)`` as ``(1|S, 1|V, R, ...)``."""
        visits = self.data.origin.shape[1] if self.by_visit else 1
        return values.reshape(len(values), visits, self.data.n_rows, *values.shape[2:])

    def blank(self, x: Array) -> Array:
        """Zero `x` ``(1|S, n, k)`` in the cells that are not valid."""
        valid = np.asarray(self.valid if len(x) > 1 else self.valid.any(axis=0, keepdims=True))
        return x if valid.all() else np.where(valid[..., None], x, 0)

    def _flatten(self, cells: Mask) -> Mask:
        return cells.reshape(len(cells), -1) if self.by_visit else np.asarray(cells.any(axis=1))

    def _checked(self, design: TermDesign) -> TermDesign:
        rows, label = design.rows, design.term.label
        if not np.isfinite(design.species).all():
            raise DataError(
                f"{label!r} is not a finite number for every species. Look in the species' "
                "attributes for the log of zero or a division by zero."
            )
        if not self.keeps(design.term.columns):
            rows = np.zeros((1, 1, rows.shape[2]))
        elif not (finite := np.isfinite(rows)).all():
            if (bad := self.seen & ~finite.all(axis=2)).any():
                raise DataError(
                    f"{label!r} is not a finite number at "
                    f"{self.data.name_rows(self.unflatten(bad))}. Look for the log of zero, the "
                    "root of a negative number or a division by zero."
                )
            self.valid = self.valid & finite.all(axis=2)
            rows = np.where(finite, rows, 0)
        return replace(design, rows=np.broadcast_to(rows, (len(rows), self.n_rows, rows.shape[2])))


def join_columns(arrays: Sequence[Array], n_rows: int) -> Array:
    """Arrays ``(1|S, n, k)`` side by side."""
    depth = max((len(array) for array in arrays), default=1)
    joined = np.empty((depth, n_rows, sum(array.shape[2] for array in arrays)))
    stop = 0
    for array in arrays:
        start, stop = stop, stop + array.shape[2]
        joined[..., start:stop] = array
    return joined


def make_views(
    encoder: Encoder,
    parts: Sequence[Part],
    source: str | None,
    data: Observations,
    species_columns: Collection[str],
    exclude: frozenset[str] = frozenset(),
) -> list[View]:
    """The view of a table's sites and, if `source` has a detection part, of its visits."""
    reaching = [part for part in parts if part.reaches(source)]
    kinds = sorted({part.predictor == "detection" for part in reaching})
    for by_visit in kinds if data.answered else ():
        own = [part for part in reaching if (part.predictor == "detection") == by_visit]
        data = _without_idle_cells(View(encoder, data, species_columns, by_visit, exclude), own)
    return [View(encoder, data, species_columns, by_visit, exclude) for by_visit in kinds]


def _without_idle_cells(view: View, parts: Sequence[Part]) -> Observations:
    """The view's data with no trial where area or effort is zero, since nothing could be seen."""
    data, offset = view.data, view.unflatten(view.offset(parts))
    if (finite := np.isfinite(offset)).all():
        return data
    names = [f"offset({offset.label})" for part in parts for offset in part.formula.offsets]
    has_area = not view.by_visit and (data.area != 1).any()
    what = " + ".join([*names, "log(area)"] if has_area else names)
    if (bad := data.seen & ~finite & ~np.isneginf(offset)).any():
        raise DataError(f"{what} is not a number at {data.name_rows(bad)}. Correct these rows.")
    if (bad := (data.y > 0) & ~finite).any():
        raise DataError(
            f"{what} implies zero area or effort at {data.name_rows(bad)}, yet something was "
            "recorded there. Correct the effort, or leave these rows out."
        )
    return replace(data, trials=data.trials * finite)
