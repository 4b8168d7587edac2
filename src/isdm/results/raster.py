"""Predictions over a grid, written to a GeoTIFF strip by strip."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from isdm.arrays import Array, Mask
from isdm.engine.workers import working
from isdm.errors import DataError
from isdm.extras import require
from isdm.geo import Grid
from isdm.inference.fitted import Fitted
from isdm.inference.prediction.delta_method import Errors
from isdm.inference.prediction.linear import linear_predictor
from isdm.inference.prediction.request import Request, extrapolated
from isdm.inference.prediction.scales import presence
from isdm.progress import progress_bar
from isdm.results.files import replacing

STATISTICS = ("estimate", "std_error", "extrapolated")
CACHE_BYTES = 64_000_000
"""GDAL would otherwise hold a share of all memory in strips that are already finished."""


def predict_raster(
    fitted: Fitted,
    grid: Grid,
    path: str | PathLike[str],
    type: str = "response",
    source: str | None = None,
    *,
    area: str | float | None = None,
    area_unit: str | None = None,
    exclude: Collection[str] | None = None,
    species: Any = None,
    progress: bool | None = None,
) -> Path:
    """Write the bands of `Fit.predict_raster`."""
    if not isinstance(grid, Grid):
        raise DataError(f"grid must be an isdm.Grid, not {grid.__class__.__name__}.")
    request = Request.of(fitted, type, source, area, area_unit, exclude, species)
    errors = Errors(fitted)
    if type == "presence":
        request.refuse_relative(request.species, "The probability of presence")
    counted = request.species & ~request.relative & (type != "detection")
    if request.source in fitted.model.covered:
        counted &= fitted.model.covered[request.source]
    names = _band_names(request, counted)
    bar = progress_bar(progress, desc="Mapping", total=grid.lattice.height, unit=" rows")
    with _writing(Path(path), grid, names) as raster, bar, working(), np.errstate(all="ignore"):
        raster.update_tags(scale=request.describe())
        for window, cells in grid.blocks(request.block_rows):
            strip = np.full((len(names), window.height, window.width), np.nan, np.float32)
            if parts := [_bands(request, rows, errors, counted) for rows in request.blocks(cells)]:
                strip[:, grid.mask[window.toslices()]] = np.hstack(parts)
            raster.write(strip, window=window)
            bar.update(window.height)
    return Path(path)


def _band_names(request: Request, counted: Mask) -> list[str]:
    species = request.fitted.model.species
    names = [
        f"{species[s]}:{statistic}{' (relative)' if request.relative[s] else ''}"
        for s in np.flatnonzero(request.species)
        for statistic in STATISTICS
    ]
    return names + [f"richness:{statistic}" for statistic in STATISTICS if counted.any()]


def _bands(request: Request, rows: pd.DataFrame, errors: Errors, counted: Mask) -> Array:
    """Every band at these cells, ``(bands, rows)``."""
    encoded = request.encode(rows)
    predictor = linear_predictor(request.fitted, encoded)
    quantity = request.quantity(predictor)
    flags = np.broadcast_to(extrapolated(encoded), encoded.valid.shape)
    error = quantity.stretch() * np.sqrt(errors.variance(quantity))
    values = np.stack([quantity.transform(quantity.value), error, flags], axis=1, dtype=np.float32)
    bands = np.where(encoded.valid[:, None], values, np.nan)[request.species]
    if counted.any():
        chance = (
            quantity if request.type == "presence" else presence(predictor, request.fitted.table)
        )
        richness = [
            chance.transform(chance.value)[counted].sum(axis=0),
            np.sqrt(errors.over_species(chance, chance.stretch() * counted[:, None])),
            flags[counted].any(axis=0),
        ]
        complete = encoded.valid[counted].all(axis=0)
        bands = np.concatenate([bands, [np.where(complete, richness, np.nan)]], dtype=np.float32)
    return bands.reshape(-1, len(rows))[:, np.argsort(encoded.observations.origin[0, 0])]


@contextmanager
def _writing(path: Path, grid: Grid, names: list[str]) -> Iterator[Any]:
    """An open GeoTIFF that appears at `path` only if the block ends without an error."""
    rasterio, lattice = require("rasterio", "geo"), grid.lattice
    profile = {
        "driver": "GTiff", "dtype": "float32", "nodata": np.nan, "count": len(names),
        "height": lattice.height, "width": lattice.width, "transform": lattice.transform,
        "crs": None if lattice.crs is None else lattice.crs.to_wkt(),
        "interleave": "band", "blockysize": 1, "compress": "deflate", "zlevel": 1,
        "bigtiff": "if_safer",
    }  # fmt: skip
    with (
        replacing(path) as unfinished,
        rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES),
        rasterio.open(unfinished, "w", **profile) as raster,
    ):
        raster.descriptions = names
        yield raster
