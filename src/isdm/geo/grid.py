"""The cells of a study region, with their areas and covariates."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from isdm.arrays import Array, Index, Mask
from isdm.errors import DataError, DataWarning
from isdm.extras import require
from isdm.geo.lattice import EDGE_DECIMALS, Lattice, as_crs
from isdm.geo.points import map_coordinates, species_of
from isdm.geo.rasters import RasterPath, read_lattice, read_layers
from isdm.geo.set_aside import first_reason, report

if TYPE_CHECKING:
    from pyproj import CRS
    from rasterio.windows import Window

CELL_COLUMNS = ["cell_id", "x", "y", "area"]
BLOCK_CELLS = 100_000
MAX_COUNTS = 1_000_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Grid:
    """Raster cells with true areas and covariates, made by `from_rasters` or `from_bounds`.

    The study region is the cells where every layer has data. A cell's `cell_id` is
    `row * width + column`, counted from zero.

    Attributes
    ----------
    lattice : Lattice
        The `transform`, `height`, `width`, `bounds` and `crs` of the raster.
    layers : dict of arrays
        Each covariate, height by width, with NaN for no data.
    classes : dict of arrays
        The class codes of each categorical layer.

    Examples
    --------
    >>> import isdm, pandas as pd
    >>> grid = isdm.Grid.from_bounds((0, 40, 2, 41), cell_size=1, crs="EPSG:4326")
    >>> records = pd.DataFrame({"longitude": [0.2, 0.7], "latitude": [40.1, 40.6]})
    >>> grid.count(records).round(1)
       cell_id    x     y    area  records
    0        0  0.5  40.5  9412.9        2
    1        1  1.5  40.5  9412.9        0
    """

    lattice: Lattice
    layers: Mapping[str, Array] = field(default_factory=dict)
    classes: Mapping[str, Array] = field(default_factory=dict)

    @classmethod
    def from_rasters(
        cls,
        *paths: RasterPath | Iterable[RasterPath],
        categorical: str | Sequence[str] = (),
        like: "Grid | None" = None,
        crs: Any = None,
        **named: RasterPath,
    ) -> "Grid":
        """Read rasters, and align them to the cells of the first.

        Parameters
        ----------
        *paths : path or list of paths
            Layers named after their files.
        categorical : str or list of str
            The layers that hold class codes. They become categorical columns.
        like : Grid, optional
            Align to this grid's cells instead.
        crs : optional
            The reference system of files that state none.
        **named : path
            Layers named by keyword, as in `Grid.from_rasters(elevation="dem.tif")`.
        """
        groups = ([path] if isinstance(path, str | PathLike) else path for path in paths)
        files = [(Path(path).stem, path) for group in groups for path in group]
        files += named.items()
        if not files:
            raise DataError("No rasters were given. For a grid without any, use `from_bounds`.")
        coded = {categorical} if isinstance(categorical, str) else set(categorical)
        if unknown := coded - set(dict(files)):
            raise DataError(f"`categorical` names {sorted(unknown)}, not in {list(dict(files))}.")
        lattice = like.lattice if like else read_lattice(files[0][1], crs)
        layers: list[tuple[str, Array]] = []
        classes: dict[str, Array] = {}
        for name, path in files:
            bands = read_layers(name, path, lattice, crs, name in coded)
            layers += bands
            if name in coded:
                classes |= {band: _class_codes(band, values) for band, values in bands}
        _refuse_repeats([*CELL_COLUMNS, *(name for name, _ in layers)], "Name layers by keyword.")
        grid = cls(lattice, dict(layers), classes)
        if not grid.mask.any():
            raise DataError("No cell has data in every layer. Check that the rasters overlap.")
        return grid

    @classmethod
    def from_bounds(cls, bounds: Sequence[float], cell_size: float, crs: Any = None) -> "Grid":
        """Cover a rectangle with square cells, starting from its lower left corner.

        Parameters
        ----------
        bounds : (west, south, east, north)
        cell_size : float
            In the units of `bounds`.
        crs : optional
            Their reference system, such as `"EPSG:4326"` for degrees. Without one, areas are in
            squared map units.
        """
        if len(bounds) != 4 or not np.isfinite([*bounds, cell_size]).all() or cell_size <= 0:
            raise DataError("Give `bounds` as four numbers, and a positive `cell_size`.")
        west, south, east, north = bounds
        spans = np.round(np.array([east - west, north - south]) / cell_size, EDGE_DECIMALS)
        width, height = map(int, np.ceil(spans))
        if width < 1 or height < 1:
            raise DataError(f"`bounds` must be (west, south, east, north), not {tuple(bounds)}.")
        top = south + height * cell_size
        transform = require("rasterio", "geo").Affine(cell_size, 0, west, 0, -cell_size, top)
        lattice = Lattice(transform, height, width, as_crs(crs))
        if lattice.in_degrees and max(-south, north, cell_size / 2) > 90:
            raise DataError("This `crs` is in degrees, and `bounds` and `cell_size` must be too.")
        return cls(lattice)

    @property
    def crs(self) -> "CRS | None":
        """The coordinate reference system of `x` and `y`."""
        return self.lattice.crs

    @property
    def area_unit(self) -> str | None:
        """The unit of `area`: `"km2"`, or None without a reference system."""
        return None if self.crs is None else "km2"

    @cached_property
    def mask(self) -> Mask:
        """Height by width: true where every layer has data."""
        mask = np.ones((self.lattice.height, self.lattice.width), bool)
        for values in self.layers.values():
            mask &= np.isfinite(values)
        return mask

    def to_frame(self) -> pd.DataFrame:
        """One row per cell with data: `cell_id`, the centre `x` and `y`, `area` and the layers."""
        return pd.concat([cells for _, cells in self.blocks()], ignore_index=True)

    def blocks(self, size: int = BLOCK_CELLS) -> Iterator[tuple["Window", pd.DataFrame]]:
        """Yield `to_frame()` in strips of whole raster rows, of about `size` cells each.

        Each comes with its rasterio window, in which `mask[window.toslices()]` marks its cells.
        """
        window = require("rasterio.windows", "geo").Window
        width = self.lattice.width
        rows = max(1, size // width)
        for top in range(0, self.lattice.height, rows):
            strip = self.mask[top : top + rows]
            cells = top * width + np.flatnonzero(strip)
            x, y = self.lattice.position(cells)
            columns = {"cell_id": cells, "x": x, "y": y, "area": self.lattice.areas(cells)}
            table = pd.DataFrame(columns | self._covariates(cells))
            table.attrs["area_unit"] = self.area_unit
            yield window(0, top, width, len(strip)), table

    def count(
        self,
        records: pd.DataFrame,
        *,
        trait: str | None = None,
        coords: Sequence[str] | None = None,
        crs: Any = None,
    ) -> pd.DataFrame:
        """Count records into cells, with the zeros filled in.

        Parameters
        ----------
        records : DataFrame or GeoDataFrame
            One row per record. Those off the region are reported in a `DataWarning`.
        trait : str, optional
            The species column. By default `trait`, else one with a usual name, such as
            `species`, that holds several.
        coords, crs : optional
            As in `sample`.

        Returns
        -------
        DataFrame
            `to_frame()` with a column per species or, without a species column, `records`.
            `attrs["set_aside"]` counts the unused records by reason.
        """
        species = species_of(records, trait)
        names = [str(name) for name in species.categories]
        _refuse_repeats([*CELL_COLUMNS, *self.layers, *names], "Rename the species or the layer.")
        _, _, cells, reasons = self._place(records, coords, crs, species.codes < 0)
        counts = self._tally(cells, species.codes, len(names))
        table = pd.concat([self.to_frame(), pd.DataFrame(counts, None, names, copy=False)], axis=1)
        table.attrs = {"area_unit": self.area_unit, "set_aside": report(reasons, "records")}
        return table

    def effort(
        self, records: pd.DataFrame, *, coords: Sequence[str] | None = None, crs: Any = None
    ) -> pd.Series:
        """Recording effort: a target group's records per cell, whatever their species.

        The rows are those of `to_frame()` and `count()`, so `cells["effort"] = ...` adds it.
        `coords` and `crs` are as in `sample`.
        """
        _, _, cells, reasons = self._place(records, coords, crs)
        report(reasons, "target-group records")
        return pd.Series(self._tally(cells, np.zeros_like(cells), 1)[:, 0], name="effort")

    def sample(
        self, points: pd.DataFrame, *, coords: Sequence[str] | None = None, crs: Any = None
    ) -> pd.DataFrame:
        """Attach each point's cell and covariates.

        Parameters
        ----------
        points : DataFrame or GeoDataFrame
        coords : (str, str), optional
            The coordinate columns. By default the geometry, else `longitude` and `latitude`,
            else `x` and `y`.
        crs : optional
            Their reference system. By default that of the geometry, WGS 84 for longitude and
            latitude, and otherwise the grid's.

        Returns
        -------
        DataFrame
            A copy of `points` with `cell_id`, the layers, and `x` and `y` in the grid's system.
            Points off the region keep their rows, with missing values; a `DataWarning` and
            `attrs["set_aside"]` report them.
        """
        x, y, cells, reasons = self._place(points, coords, crs)
        ids = pd.arrays.IntegerArray(cells, cells < 0) if (cells < 0).any() else cells
        added = {"cell_id": ids, "x": x, "y": y} | self._covariates(cells)
        table = points.assign(**added)
        common = [name for name in added if name in points]
        if changed := [name for name in common if not _same(points[name], table[name])]:
            message = f"The grid's values replace the columns {changed}. Rename them to keep both."
            warnings.warn(message, DataWarning, stacklevel=2)
        table.attrs["set_aside"] = report(reasons, "points, whose covariates are left missing")
        return table

    def __repr__(self) -> str:
        return (
            f"Grid({self.lattice.height} x {self.lattice.width} cells, {self.mask.sum():,} with "
            f"data, crs={self.crs.name if self.crs else None!r}, layers={list(self.layers)})"
        )

    def _place(
        self, points: pd.DataFrame, coords: Sequence[str] | None, crs: Any, unnamed: Any = False
    ) -> tuple[Array, Array, Index, pd.Series]:
        """Each point's coordinates and cell, which is -1 where there is a reason not to use it."""
        x, y = map_coordinates(points, self.lattice, coords, crs)
        cells = self.lattice.locate(x, y)
        if len(cells) and (cells < 0).all():
            raise DataError(
                f"No point lies within the grid's bounds {self.lattice.bounds}; the first is at "
                f"({x[0]:g}, {y[0]:g}). Check their units and order, or pass their `crs=`."
            )
        problems = {
            "no coordinates": np.isnan(x) | np.isnan(y),
            "outside the grid": cells < 0,
            "on nodata": ~self.mask.ravel()[cells],
            "no species": unnamed,
        }
        reasons = first_reason(problems)
        return x, y, np.where(reasons.isna(), cells, -1), pd.Series(reasons, points.index)

    def _tally(self, cells: Index, groups: Index, columns: int) -> Array:
        """Points per cell with data and per group."""
        region = np.flatnonzero(self.mask)
        if len(region) * columns > MAX_COUNTS:
            raise DataError(
                f"{len(region):,} cells x {columns:,} species exceed the limit of {MAX_COUNTS:,} "
                "counts. Select species, or use larger cells."
            )
        counts, used = np.zeros((len(region), columns), np.int32), cells >= 0
        np.add.at(counts, (np.searchsorted(region, cells[used]), groups[used]), 1)
        return counts

    def _covariates(self, cells: Index) -> dict[str, Any]:
        """The layers' values in these cells, missing for cell -1."""
        columns: dict[str, Any] = {}
        for name, layer in self.layers.items():
            columns[name] = np.where(cells < 0, np.nan, layer.ravel()[cells].astype(float))
            if name in self.classes:
                columns[name] = pd.Categorical(columns[name], self.classes[name])
        return columns


def _class_codes(name: str, values: Array) -> Array:
    codes = np.unique(values[np.isfinite(values)])
    if (codes % 1).any():
        raise DataError(f"Layer {name!r} holds fractions, so it cannot be `categorical`.")
    return codes.astype(np.int64)


def _refuse_repeats(columns: list[str], remedy: str) -> None:
    if repeated := [name for name, uses in Counter(columns).items() if uses > 1]:
        raise DataError(f"More than one column would be named {repeated}. {remedy}")


def _same(old: pd.Series, new: pd.Series) -> bool:
    old, new = (pd.to_numeric(c, errors="coerce").astype(float) for c in (old, new))
    return np.allclose(old, new, rtol=1e-9, atol=0, equal_nan=True)
