"""A source's observations as cells, to set beside what the fit expects there."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from isdm.engine.cells import Rows
from isdm.engine.problem import Block
from isdm.inference.fitted import Fitted
from isdm.model import Model
from isdm.sources import PresencePoints


def has_cells(model: Model, source: str) -> bool:
    """All sources have, but for point records without coordinates."""
    points = isinstance(model.spec.sources[source], PresencePoints)
    return not points or model.observations[source].nearest is not None


def in_cells(model: Model, source: str) -> Block:
    """A source's block, with any point records counted on the nearest background row."""
    block = model.problem.blocks[list(model.observations).index(source)]
    if (nearest := model.observations[source].nearest) is None:
        return block
    species, rows = np.nonzero(block.y * (nearest >= 0))
    counts = np.zeros(block.y.shape)
    np.add.at(counts, (species, nearest[rows]), block.y[species, rows])
    return replace(block, y=counts * (block.trials > 0))


def given_effects(fitted: Fitted, source: str) -> Rows:
    """The density of a source's cells, and their predictor with the estimated random effects."""
    block, position = in_cells(fitted.model, source), list(fitted.model.observations).index(source)
    rows = Rows.at(block, fitted.table, fitted.shifts[position] if fitted.shifts else None)
    if block.unit is None:
        return rows
    return replace(rows, eta=rows.eta + fitted.units.effect[:, block.unit])
