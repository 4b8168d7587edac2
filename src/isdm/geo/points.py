"""Finding a table's coordinates and species, and placing its rows on a lattice."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from isdm.arrays import Array
from isdm.errors import DataError
from isdm.geo.lattice import LONGITUDE_LATITUDE, Lattice, as_crs, project
from isdm.geo.set_aside import first_rows

DEGREE_COLUMNS = [
    ("longitude", "latitude"),
    ("decimallongitude", "decimallatitude"),
    ("lon", "lat"),
    ("long", "lat"),
    ("lng", "lat"),
]
MAP_COLUMNS = [("x", "y"), ("easting", "northing")]
SPECIES_COLUMNS = ["species", "scientificname", "scientific_name", "spid", "taxon"]


def map_coordinates(
    points: pd.DataFrame, lattice: Lattice, coords: Sequence[str] | None, crs: Any
) -> tuple[Array, Array]:
    """Each row's position in the lattice's reference system; NaN where it has none."""
    if coords is None and getattr(points, "active_geometry_name", None):
        x, y = _geometry(points)
        crs = points.crs or crs
    else:
        names = coords or _coordinate_columns(points, declared=crs is not None)
        if len(names) != 2 or not set(names) <= set(points.columns):
            raise DataError(f"`coords` must name two of the columns {list(points)}, not {names}.")
        x, y = (_numbers(points[name]) for name in names)
        lower = tuple(str(name).lower() for name in names)
        if lower[::-1] in DEGREE_COLUMNS:
            raise DataError(f"Longitude comes first: pass `coords={tuple(names)[::-1]}`.")
        if crs is None and lower in DEGREE_COLUMNS:
            crs = LONGITUDE_LATITUDE
    if crs is None:
        _refuse_likely_degrees(x, y, lattice)
    elif lattice.crs is None:
        raise DataError(
            "The points have a coordinate reference system and the grid has none. Make the grid "
            "with `crs=`, which is 'EPSG:4326' for longitude and latitude."
        )
    else:
        x, y = project(as_crs(crs), lattice.crs, x, y)
    return lattice.wrap(x), y


def species_of(records: pd.DataFrame, trait: str | None) -> pd.Categorical:
    """Each record's species, in the order of their categories, else of first appearance."""
    if trait is None:
        # Several species under a usual name are never pooled.
        named = [name for name in records if str(name).lower() in SPECIES_COLUMNS]
        several = (name for name in named if records[name].nunique() > 1)
        trait = "trait" if "trait" in records else next(several, None)
    if trait is None:
        return pd.Categorical.from_codes(np.zeros(len(records), np.int8), ["records"])
    if trait not in records:
        raise DataError(f"`trait` names no column: {trait!r} is not among {list(records)}.")
    column = records[trait]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array.remove_unused_categories()
    return pd.Categorical.from_codes(*pd.factorize(column))


def _coordinate_columns(points: pd.DataFrame, declared: bool) -> list[str]:
    """Degrees say what they are, so they come first unless a `crs` speaks for x and y."""
    columns = {str(name).lower(): name for name in points}
    for pair in MAP_COLUMNS + DEGREE_COLUMNS if declared else DEGREE_COLUMNS + MAP_COLUMNS:
        if set(pair) <= set(columns):
            return [columns[name] for name in pair]
    raise DataError(
        f"Found neither `longitude` and `latitude` nor `x` and `y` among {list(points)}. "
        "Name the coordinate columns with `coords=`."
    )


def _geometry(points: Any) -> tuple[Array, Array]:
    shapes = points.geometry
    other = ~(shapes.isna() | shapes.is_empty) & (shapes.geom_type != "Point")
    if other.any():
        raise DataError(
            f"The geometry is not a point in {first_rows(other)}. Use its `.centroid` instead."
        )
    return shapes.x.to_numpy(), shapes.y.to_numpy()


def _numbers(column: pd.Series) -> Array:
    numbers = pd.to_numeric(column, errors="coerce")
    text = numbers.isna() & column.notna()
    if text.any():
        raise DataError(
            f"Column {column.name!r} holds text such as {column[text].iloc[0]!r} in "
            f"{first_rows(text)}. For decimal commas, read the file with `decimal=','`."
        )
    return numbers.to_numpy(float, na_value=np.nan)


def _refuse_likely_degrees(x: Array, y: Array, lattice: Lattice) -> None:
    """Undeclared coordinates that would land on a projected grid if they were degrees."""
    if lattice.crs is None or lattice.in_degrees:
        return
    could_be_degrees = (np.abs(x) <= 180) & (np.abs(y) <= 90)
    if 2 * could_be_degrees.sum() <= np.isfinite(x + y).sum():
        return
    as_degrees = lattice.locate(*project(LONGITUDE_LATITUDE, lattice.crs, x, y))
    if 2 * (as_degrees >= 0).sum() > (lattice.locate(x, y) >= 0).sum():
        raise DataError(
            "The coordinates look like longitude and latitude, but the grid is projected. Pass "
            "`crs='EPSG:4326'` if they are degrees, or `crs=grid.crs` if they are not."
        )
