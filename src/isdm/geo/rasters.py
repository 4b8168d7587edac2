"""Reading raster files onto one lattice."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from isdm.arrays import Array
from isdm.errors import DataError
from isdm.extras import require
from isdm.geo.lattice import Lattice, as_crs, project

RasterPath = str | PathLike[str]

UNPLACED = 'LOCAL_CS["unplaced"]'  # lets GDAL align rasters that have no reference system
WARP_TOLERANCE = 1e-3  # in source cells


@contextmanager
def open_raster(path: RasterPath) -> Iterator[Any]:
    """Open a raster, turning a failure to open or read it into a `DataError`."""
    rasterio = require("rasterio", "geo")
    try:
        with rasterio.open(Path(path)) as raster:
            if raster.transform.is_identity:
                raise DataError(f"{path} is not georeferenced. Export it as a GeoTIFF.")
            yield raster
    except rasterio.errors.RasterioIOError as error:
        raise DataError(f"Cannot read {path} as a raster: {error.__cause__ or error}") from error


def read_lattice(path: RasterPath, crs: Any) -> Lattice:
    """The cells of a raster. `crs` stands in if the file has none."""
    with open_raster(path) as raster:
        return Lattice(raster.transform, raster.height, raster.width, as_crs(raster.crs or crs))


def read_layers(
    name: str, path: RasterPath, lattice: Lattice, crs: Any, categorical: bool
) -> list[tuple[str, Array]]:
    """Each band on `lattice`, named, with its scale applied and NaN for no data."""
    with open_raster(path) as raster:
        own_crs = as_crs(raster.crs or crs)
        if (own_crs is None) != (lattice.crs is None):
            raise DataError(
                f"Cannot align {path} with the grid: only one of them has a coordinate reference "
                "system. Pass `crs=` for those without."
            )
        dtype = np.result_type(np.float32, *raster.dtypes)
        same_cells = raster.shape == (lattice.height, lattice.width) and np.allclose(
            raster.transform, lattice.transform, rtol=1e-12, atol=0
        )
        if same_cells and own_crs == lattice.crs:
            bands = raster.read(masked=True).astype(dtype).filled(np.nan)
        else:
            bands = _warp(raster, own_crs, lattice, dtype, categorical)
        layers = []
        for index, values in enumerate(bands):
            scale, offset = raster.scales[index], raster.offsets[index]
            if (scale, offset) != (1, 0):
                values = values.astype(float) * scale + offset
            if not np.isfinite(values).any():
                raise DataError(f"{path} has no data on the grid. Check its extent and projection.")
            suffix = f"_{raster.descriptions[index] or index + 1}" if len(bands) > 1 else ""
            layers.append((name + suffix, values))
        return layers


def _warp(raster: Any, crs: Any, lattice: Lattice, dtype: np.dtype, categorical: bool) -> Array:
    unscaled = set(raster.scales) == {1}
    if not categorical and not (unscaled and np.issubdtype(raster.dtypes[0], np.integer)):
        method = "average" if _is_finer(raster, crs, lattice) else "bilinear"
    elif categorical and _is_finer(raster, crs, lattice):
        method = "mode"
    else:
        method = "nearest"  # integers may be class codes, which averaging would corrupt
    with require("rasterio.vrt", "geo").WarpedVRT(
        raster,
        src_crs=crs or UNPLACED,
        crs=lattice.crs or UNPLACED,
        transform=lattice.transform,
        height=lattice.height,
        width=lattice.width,
        resampling=require("rasterio.enums", "geo").Resampling[method],
        tolerance=WARP_TOLERANCE,
        dtype=dtype.name,
        nodata=np.nan,
        # Left to guess the scale from a small window, GDAL widens and skews the bilinear kernel.
        XSCALE=1,
        YSCALE=1,
    ) as warped:
        return warped.read()


def _is_finer(raster: Any, crs: Any, lattice: Lattice) -> bool:
    """Whether the lattice's middle cell spans more than one of the raster's cells."""
    middle = np.array([lattice.height // 2 * lattice.width + lattice.width // 2])
    x, y = np.hstack([lattice.position(middle, 0, 0), lattice.position(middle, 1, 1)])
    if crs is not None:
        x, y = project(lattice.crs, crs, x, y)
    return bool(np.hypot(np.ptp(x), np.ptp(y)) > 1.01 * np.hypot(*raster.res))
