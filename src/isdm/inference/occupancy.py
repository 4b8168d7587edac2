"""Whether each surveyed site is occupied, given what its visits found."""

from __future__ import annotations

import numpy as np
import pandas as pd

from isdm.arrays import Array
from isdm.engine.chunks import Chunk, UnitChunk, split
from isdm.engine.workers import working
from isdm.families import Density
from isdm.families.occupancy import Occupancy
from isdm.inference.fitted import Fitted
from isdm.inference.prediction.request import occupancy_source
from isdm.inference.user_rows import label_cells, user_table


def occupancy(fitted: Fitted, source: str | None = None) -> pd.DataFrame:
    """The table of `Fit.occupancy`."""
    model = fitted.model
    source = occupancy_source(model, source)
    number = list(model.spec.sources).index(source)
    block = fitted.problem.blocks[number]
    occupied = np.zeros((len(model.species), block.n_rows))
    with working(), np.errstate(all="ignore"):
        for chunk in split(fitted.problem, fitted.estimate.rule):
            for k, piece in enumerate(chunk.pieces):
                if piece.source == number:
                    occupied[:, piece.rows] = _posterior_mean(fitted, chunk, k)
    table, cells = label_cells(model, source, block.observed)
    position, detected = table.pop("position").to_numpy(), block.y.sum(axis=1)[cells] > 0
    if (site := model.spec.sources[source].option("site")) is not None:
        table.insert(0, "site", user_table(model, source)[site].array[position])
    return table.assign(detected=detected, estimate=np.where(detected, 1.0, occupied[cells]))


def _posterior_mean(fitted: Fitted, chunk: Chunk, piece: int) -> Array:
    if isinstance(chunk, UnitChunk):
        nodes = chunk.quadrature(fitted.table, fitted.shifts)
        return nodes.expect(_occupied(nodes.cells.rows[piece].density, nodes.etas[piece]), piece)
    rows = chunk.pieces[piece].at(fitted.table, fitted.shifts)
    return _occupied(rows.density, rows.eta)


def _occupied(density: Density, eta: Array) -> Array:
    assert isinstance(density, Occupancy)
    return density.occupied(eta)
