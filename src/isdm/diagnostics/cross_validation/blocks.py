"""Spatial blocks for cross-validation, as a rule from coordinates to folds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from isdm.arrays import Array, Index
from isdm.errors import DataError
from isdm.inference.fitted import Fitted
from isdm.inference.seeds import generator
from isdm.sources import PresencePoints, Source
from isdm.sources.columns import Table, name_rows, snapshot
from isdm.sources.coordinates import Projection, in_degrees

BLOCKS_PER_FOLD = 8
MOST_BLOCKS = 10_000_000


@dataclass(frozen=True, eq=False, repr=False)
class SpatialFolds:
    """Square blocks, each in one fold. Call it on any table to get each row's fold.

    Attributes
    ----------
    coords : pair of str
    projection : Projection or None
        From degrees to km.
    origin, size
        The lower left corner of the first block, and the side of each.
    blocks : (columns, rows)
        Each block's fold, from zero. A point beyond the blocks belongs to the nearest.
    """

    coords: tuple[str, str]
    projection: Projection | None
    origin: Array
    size: float
    blocks: Index

    def __call__(self, table: pd.DataFrame) -> pd.Series:
        points = _coordinates(table, self.coords)
        if len(lacking := np.flatnonzero(np.isnan(points).any(axis=1))):
            rows = name_rows(table.index, lacking)
            raise DataError(f"A fold needs both of {self.coords}, which {rows} lack.")
        points = points if self.projection is None else self.projection(points)
        places = _places(points, self.origin, self.size, self.blocks.shape)
        return pd.Series(self.blocks.ravel()[places], table.index, name="fold")

    def __repr__(self) -> str:
        columns, rows = self.blocks.shape
        side = f"{self.size:.3g}{'' if self.projection is None else ' km'}"
        return f"SpatialFolds({self.blocks.max() + 1} folds, {columns} x {rows} blocks of {side})"


def spatial_folds(
    data: Any,
    k: int = 5,
    *,
    size: float | None = None,
    coords: Sequence[str] | None = None,
    lonlat: bool | None = None,
    seed: int | None = None,
) -> SpatialFolds:
    """Cut the region into square blocks that all sources share, and deal them into `k` folds.

    Parameters
    ----------
    data : DataFrame, source, a list or dict of either, or a fit
        What the blocks must cover. Only the coordinates are read.
    k : int
    size : float, optional
        The side of a block, in the unit of the coordinates, or in km for degrees. Make it at least
        the range of spatial correlation. Default: about eight blocks per fold.
    coords : pair of str, optional
        Default: those of a fit's ``spatial()`` term or of point records, else "x" and "y".
    lonlat : bool, optional
        Whether the coordinates are degrees. A source, a CRS or names such as "lon" also say so.
        If nothing does and the values look like degrees, they are planar, with a warning.
    seed : int, optional

    Returns
    -------
    SpatialFolds
        Pass it to ``fit.cross_validate``, or call it on a table.

    Examples
    --------
    >>> import isdm
    >>> cells, sites = isdm.datasets.two_sources()
    >>> folds = isdm.spatial_folds([cells, sites], k=4, size=0.25)
    >>> folds
    SpatialFolds(4 folds, 4 x 4 blocks of 0.25)
    >>> folds(sites).nunique()
    4
    """
    if not isinstance(k, Integral) or k < 2:
        raise DataError(f"k must be a whole number of folds, at least 2, not {k!r}.")
    found = list(_tables(getattr(data, "_fitted", data)))
    coords = coords or next((own for _, own, _ in found if own), ("x", "y"))
    if not found or isinstance(coords, str) or len(coords) != 2:
        raise DataError("spatial_folds needs a table, and two columns as in coords=('x', 'y').")
    x, y = coords
    groups = [_coordinates(table, (x, y)) for table, _, _ in found]
    groups = [points[~np.isnan(points).any(axis=1)] for points in groups]
    every, projection = np.vstack(groups), None
    if not len(every):
        raise DataError(f"No row has both {x!r} and {y!r}, so there is nothing to cut up.")
    stated = [lonlat] if lonlat is not None else [degrees for _, _, degrees in found]
    if in_degrees(every, (x, y), stated, "spatial_folds"):
        projection = Projection.about(every, (x, y))
        groups, every = list(map(projection, groups)), projection(every)
    origin, extent = every.min(axis=0), np.ptp(every, axis=0)
    size = _side(extent, BLOCKS_PER_FOLD * k) if size is None else size
    if not (isinstance(size, Real) and size > 0) or np.prod(extent / size + 1) > MOST_BLOCKS:
        raise DataError(
            f"size must be positive and give at most {MOST_BLOCKS:,} blocks. It is {size!r}, and "
            f"the region is {extent[0]:.4g} by {extent[1]:.4g}."
        )
    shape = tuple(np.maximum(np.ceil(extent / size - 1e-9), 1).astype(int))
    places = [_places(points, origin, size, shape) for points in groups if len(points)]
    shares = np.array([np.bincount(own, minlength=np.prod(shape)) / len(own) for own in places])
    blocks = _deal(shares, k, generator(seed))
    return SpatialFolds((x, y), projection, origin, float(size), blocks.reshape(shape))


def _tables(data: Any) -> Iterator[tuple[pd.DataFrame, Sequence[str] | None, bool | None]]:
    """Each table, with the coordinates that it comes with and whether they are degrees."""
    if isinstance(data, Fitted):
        field = next((term for part in data.model.parts for term in part.formula.spatial), None)
        for table, own, degrees in _tables(data.model.spec.sources):
            coords = (field.x, field.y) if field else own
            yield table, coords, field.lonlat if field and field.lonlat is not None else degrees
    elif isinstance(data, Mapping | list | tuple):
        for item in data.values() if isinstance(data, Mapping) else data:
            yield from _tables(item)
    elif isinstance(data, Source):
        yield data.data, data.option("coords"), data.lonlat
        if isinstance(data, PresencePoints):
            yield data.background, data.coords, data.lonlat
    else:
        table, degrees = snapshot(data)
        yield table, None, degrees or None


def _coordinates(frame: pd.DataFrame, coords: tuple[str, str]) -> Array:
    table = Table(snapshot(frame)[0], "a table to be cut into blocks")
    return np.column_stack([table.numbers(name) for name in coords])


def _side(extent: Array, n_blocks: int) -> float:
    """About `n_blocks` squares, a whole number along the longer side, even for a transect."""
    side = max(np.sqrt(extent.prod() / n_blocks), extent.max() / n_blocks)
    return float(extent.max() / np.ceil(extent.max() / side)) if side else 1.0


def _places(points: Array, origin: Array, size: float, shape: tuple[int, ...]) -> Index:
    column, row = np.clip((points - origin) // size, 0, np.subtract(shape, 1)).astype(np.intp).T
    return column * shape[1] + row


def _deal(shares: Array, k: int, rng: np.random.Generator) -> Index:
    """Folds for blocks that hold these `shares` ``(tables, blocks)`` of each table's rows.

    Blocks of like weight are dealt out together, so even a clustered survey reaches every fold.
    """
    weight = shares.max(axis=0)
    if (occupied := np.count_nonzero(weight)) < k:
        raise DataError(f"Only {occupied} blocks hold data, for {k} folds. Lower size or k.")
    order = np.lexsort([rng.random(len(weight)), -weight])
    rounds = rng.permuted(np.tile(np.arange(k), (-(-len(weight) // k), 1)), axis=1)
    return rounds.ravel()[np.argsort(order)]
