"""From the user's folds to a fold for every fitted row, with no unit or site in two."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from isdm.arrays import Array, Index
from isdm.diagnostics.cross_validation.blocks import spatial_folds
from isdm.errors import DataError
from isdm.inference.fitted import Fitted
from isdm.inference.user_rows import user_table
from isdm.model import Model
from isdm.sources import Observations, PresencePoints
from isdm.sources.columns import Table, label, name_rows

Folds = int | str | Callable[[pd.DataFrame], ArrayLike] | Mapping[str, Any] | ArrayLike
MOST_FOLDS = 1000


def label_rows(fitted: Fitted, folds: Folds, seed: int | None) -> dict[str, Index]:
    """By source, the fold of each position in `Observations.index`; -1 if the fit left it out.

    A ``latent()`` unit takes the fold of its first row in any source, a site that of its first
    visit, and a point record that of its nearest background row.
    """
    model = fitted.model
    if isinstance(folds, Integral):
        try:
            folds = spatial_folds(fitted, int(folds), seed=seed)
        except DataError as error:
            raise DataError(
                f"Cannot make {folds} spatial folds. {error} For other coordinates, pass "
                "isdm.spatial_folds(fit, coords=...); with none, pass a column of fold labels."
            ) from None
    cells = {name: _labels(model, name, folds) for name in model.observations}
    codes = pd.factorize(np.concatenate(list(cells.values())), sort=True)[0]
    if model.latent is not None:
        units = np.concatenate([_of_cells(data, data.unit) for data in model.observations.values()])
        codes = np.unique(_first_of(units, codes), return_inverse=True)[1]
    if not 2 <= codes.max() + 1 <= MOST_FOLDS:
        raise DataError(
            f"folds must split the rows, and any latent() units, into 2 to {MOST_FOLDS} groups, "
            f"not {codes.max() + 1}. isdm.spatial_folds makes such groups."
        )
    labels = {}
    parts = np.split(codes, np.cumsum([len(own) for own in cells.values()]))
    for (name, data), own in zip(model.observations.items(), parts, strict=False):
        labels[name] = np.full(len(data.index), -1)
        labels[name][data.origin[data.origin >= 0]] = own
    return labels


def _labels(model: Model, name: str, folds: Any) -> Array:
    """The fold, as text, of each cell of the layout that holds a row."""
    data, source = model.observations[name], model.spec.sources[name]
    table, leader = user_table(model, name), data.origin[:, :1]
    if data.nearest is not None:
        leader = np.where(data.nearest >= 0, leader[..., data.nearest], leader)
    leader = _of_cells(data, leader)
    if isinstance(source, PresencePoints) and leader.max() >= len(table):
        table = pd.concat([table, source.data])
    rows, inverse = np.unique(leader, return_inverse=True)
    codes, levels = pd.factorize(_given(table, rows, name, folds))
    if (codes < 0).any():
        raise DataError(
            f"folds gives no fold for {name_rows(table.index, rows[codes < 0])} of source "
            f"{name!r}. Fill in their labels or coordinates."
        )
    return np.array([label(level) for level in levels.tolist()], object)[codes[inverse]]


def _given(table: pd.DataFrame, rows: Index, name: str, folds: Any) -> Array:
    """What `folds` says about these `rows` of a source's table."""
    own: Any = folds.get(name) if isinstance(folds, Mapping) else folds
    if isinstance(own, str):
        own = Table(table, f"source {name!r}").series(own)
    elif callable(own):
        table, rows = table.iloc[rows], np.arange(len(rows))
        own = own(table)
    if np.shape(own) != (len(table),):
        raise DataError(
            f"folds must give one fold for each of the {len(table):,} rows of source {name!r}. "
            "Pass isdm.spatial_folds(...), a column's name, or a dict of labels by source."
        )
    return np.asarray(own)[rows]


def _of_cells(data: Observations, values: Array | None) -> Index:
    return np.broadcast_to(np.asarray(values), data.origin.shape)[data.origin >= 0]


def _first_of(groups: Index, values: Index) -> Index:
    _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return values[first[inverse]]
