"""Values by fitted cell, put back on the rows of the user's table."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd

from isdm.arrays import Array, Index, Mask
from isdm.model import Model
from isdm.sources import Observations, PresencePoints


def user_table(model: Model, source: str) -> pd.DataFrame:
    """The table whose rows a source's results refer to: for point records, the background."""
    found = model.spec.sources[source]
    return found.background if isinstance(found, PresencePoints) else found.data


def to_user_rows(model: Model, source: str, values: Array) -> pd.Series | pd.DataFrame:
    """``(S, R)`` or ``(S, V, R)`` values, laid out like the source's response."""
    data, index = model.observations[source], user_table(model, source).index
    rows = data.to_rows(values)[: len(index)]
    if data.long or len(model.species) == 1:
        return pd.Series(rows.ravel(), index)
    species = pd.Index(model.species, name="trait")
    return pd.DataFrame(rows[:, data.listed], index, species[data.listed])


def first_visits(data: Observations) -> Mask:
    """Each site's first visit with an observation, ``(1|S, V, R)``."""
    seen = data.seen
    return seen & (np.cumsum(seen, axis=1) == 1)


def label_cells(model: Model, source: str, cells: Mask) -> tuple[pd.DataFrame, tuple[Index, Index]]:
    """A row for each of `cells` ``(S, R)`` in the user's order, and the index that picks them.

    The table has the user's index, `position` in the user's table, and `trait`. A site that has a
    row per visit is known by its first.
    """
    data = model.observations[source]
    origin = np.where(first_visits(data), data.origin, -1).max(axis=1)
    species, rows = np.nonzero(cells)
    position = np.broadcast_to(origin, cells.shape)[species, rows]
    order = np.argsort(position, kind="stable")
    columns = {"position": position[order], "trait": species_column(model, species[order])}
    return pd.DataFrame(columns, data.index[position[order]]), (species[order], rows[order])


def species_column(model: Model, species: Index) -> pd.Categorical:
    return pd.Categorical.from_codes(species, pd.Index(model.species))


def species_or_missing(names: Iterable[str | None]) -> pd.Index:
    """A column of text in which None is NaN, even if there is nothing else."""
    return pd.Index([np.nan if name is None else name for name in names], pd.Index([""]).dtype)
