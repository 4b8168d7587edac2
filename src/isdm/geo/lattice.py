"""Where a grid's cells lie, and how large they are."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from isdm.arrays import Array, Index
from isdm.errors import DataError
from isdm.extras import require

if TYPE_CHECKING:
    from pyproj import CRS
    from rasterio import Affine

MAX_CELLS = 200_000_000
LONGITUDE_LATITUDE = "EPSG:4326"
GEOCENTRIC = "EPSG:4978"
EDGE_DECIMALS = 9  # of a cell, so that 41.3 is on the edge of 0.1 degree cells despite rounding


def as_crs(crs: Any) -> "CRS | None":
    """The reference system that `crs` names, or None if it has no place on the globe."""
    if crs is None:
        return None
    pyproj = require("pyproj", "geo")
    try:
        parsed = pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError as error:
        raise DataError(f"Unknown `crs` {crs!r}. Give one such as 'EPSG:4326'.") from error
    return parsed if parsed.is_geographic or parsed.is_projected else None


def project(source: Any, target: Any, *coordinates: Array) -> tuple[Array, ...]:
    """Move coordinates between reference systems, with longitude or easting first in both."""
    return _transformer(source, target).transform(*coordinates)


@lru_cache(maxsize=16)
def _transformer(source: Any, target: Any) -> Any:
    """Finding a transformation takes as long as applying it to a block of cells."""
    return require("pyproj", "geo").Transformer.from_crs(source, target, always_xy=True)


@dataclass(frozen=True)
class Lattice:
    """Rows and columns of cells on a map. Cell `row * width + column` counts from zero."""

    transform: "Affine"
    height: int
    width: int
    crs: "CRS | None"

    def __post_init__(self) -> None:
        if self.height * self.width > MAX_CELLS:
            raise DataError(
                f"{self.height:,} x {self.width:,} cells exceed the limit of {MAX_CELLS:,}. Use "
                "larger cells, as in `Grid.from_rasters(..., like=Grid.from_bounds(...))`."
            )

    @property
    def in_degrees(self) -> bool:
        return self.crs is not None and self.crs.is_geographic

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        corners = np.array([0, self.width] * 2), np.repeat([0, self.height], 2)
        x, y = _apply(self.transform, *corners)
        return float(x.min()), float(y.min()), float(x.max()), float(y.max())

    def position(self, cells: Index, across: float = 0.5, down: float = 0.5) -> tuple[Array, Array]:
        """Map coordinates of a point within each cell, by default its centre."""
        row, column = np.divmod(cells, self.width)
        return _apply(self.transform, column + across, row + down)

    def wrap(self, x: Array) -> Array:
        """Longitudes in the grid's own range, which may run past 180 degrees."""
        if not self.in_degrees:
            return x
        west, _, east, _ = self.bounds
        turns = ((x < west) & (x + 360 <= east)) * 1 - ((x > east) & (x - 360 >= west))
        return x + 360 * turns

    def locate(self, x: Array, y: Array) -> Index:
        """The cell of each point, or -1 outside. The outer edges belong to the grid."""
        with np.errstate(invalid="ignore"):  # points that the projection cannot hold are infinite
            column, row = np.round(_apply(~self.transform, x, y), EDGE_DECIMALS)
        inside = (column >= 0) & (column <= self.width) & (row >= 0) & (row <= self.height)
        column = np.floor(column).clip(0, self.width - 1)
        row = np.floor(row).clip(0, self.height - 1)
        return np.where(inside, row * self.width + column, -1).astype(np.int64)

    def areas(self, cells: Index) -> Array:
        """Areas on the ground in km2 or, without a reference system, on the map."""
        on_map = abs(self.transform.determinant)
        if self.crs is None:
            return np.full(len(cells), on_map)
        unit = self.crs.axis_info[0].unit_conversion_factor  # to radians or metres
        if self.in_degrees:
            return self._zone_areas(cells, unit) / 1e6
        areas = self._quadrilateral_areas(cells)
        # On the rim of a world map, a corner can lie off the globe.
        return np.where(np.isfinite(areas), areas, on_map * unit**2) / 1e6

    def _zone_areas(self, cells: Index, radians: float) -> Array:
        """Square metres between two parallels and two meridians on the ellipsoid."""
        equal_area = require("pyproj", "geo").Proj(proj="cea", ellps="WGS84")
        edges = self.transform.f + self.transform.e * np.arange(self.height + 1)
        latitudes = np.degrees(edges * radians).clip(-90, 90)
        _, northings = equal_area(np.zeros_like(latitudes), latitudes)
        one_degree, _ = equal_area(1, 0)
        by_row = np.diff(northings) * one_degree * np.degrees(self.transform.a * radians)
        return np.abs(by_row)[cells // self.width]

    def _quadrilateral_areas(self, cells: Index) -> Array:
        """Square metres between the corners in space, whatever the projection distorts."""
        corners = [self.position(cells, *corner) for corner in [(0, 0), (1, 1), (1, 0), (0, 1)]]
        x, y = np.stack(corners, axis=1)
        a, c, b, d = np.stack(project(self.crs, GEOCENTRIC, x, y, np.zeros_like(x)), axis=-1)
        with np.errstate(invalid="ignore"):
            return np.linalg.norm(np.cross(c - a, d - b), axis=-1) / 2


def _apply(transform: "Affine", u: Array, v: Array) -> tuple[Array, Array]:
    a, b, c, d, e, f = transform[:6]
    return a * u + b * v + c, d * u + e * v + f
