"""Longitude and latitude: telling them from planar coordinates, and projecting them."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from isdm.arrays import Array
from isdm.errors import DataError, DataWarning

EARTH_RADIUS_KM = 6371.0088
_LONGITUDE = re.compile(r"(decimal)?[_. ]?(lon|long|lng|longitude)([_. ].*)?", re.IGNORECASE)
_LATITUDE = re.compile(r"(decimal)?[_. ]?(lat|latitude)([_. ].*)?", re.IGNORECASE)


def named_as_degrees(x: str, y: str) -> bool:
    return all(_LONGITUDE.fullmatch(name) or _LATITUDE.fullmatch(name) for name in (x, y))


def could_be_degrees(points: Array) -> bool:
    return not (np.abs(points) > [360, 90]).any()


def look_like_degrees(points: Array) -> bool:
    """Whether points span the globe, or lie well away from the origin as few local grids do."""
    low, high = points.min(axis=0), points.max(axis=0)
    if (np.abs([low, high]) > [180, 90]).any():
        return False
    gap = np.maximum(np.maximum(low, -high), 0)
    return bool((gap > np.maximum((high - low) / 2, 5)).any() or high[0] - low[0] > 300)


def in_degrees(
    points: Array, names: tuple[str, str], stated: Collection[bool | None], owner: str | None
) -> bool:
    """Whether to project, going by each `stated` ``lonlat`` and then by the columns' names.

    If only the values suggest degrees, warn that `owner` takes them as planar.
    """
    if any(stated) or (named_as_degrees(*names) and could_be_degrees(points)):
        return True
    located = points[np.isfinite(points).all(axis=1)]
    if owner and False not in stated and len(located) and look_like_degrees(located):
        warnings.warn(
            f"The coordinates {names} look like longitude and latitude, but are taken as planar "
            f"here. Give {owner} lonlat=True to project them to km, or lonlat=False to confirm.",
            DataWarning,
            stacklevel=3,
        )
    return False


@dataclass(frozen=True)
class Projection:
    """The azimuthal equidistant projection to km, about a centre in radians."""

    longitude: float
    latitude: float

    @classmethod
    def about(cls, points: Array, names: tuple[str, str]) -> Projection:
        """Centre on `points` ``(n, 2)`` in degrees, which may straddle the date line."""
        if not could_be_degrees(points) or _LATITUDE.fullmatch(names[0]):
            raise DataError(
                f"The coordinates {names} are declared as degrees, so they must be longitude and "
                "then latitude, within 360 and 90 of zero. Check their order and their unit."
            )
        longitude, latitude = np.radians(points.T)
        equatorial = np.nanmean(np.cos(latitude) * np.exp(1j * longitude))
        polar = np.nanmean(np.sin(latitude))
        return cls(float(np.angle(equatorial)), float(np.arctan2(polar, abs(equatorial))))

    def __call__(self, points: Array) -> Array:
        longitude, latitude = np.radians(points.T)
        east = np.cos(latitude) * np.sin(longitude - self.longitude)
        inward = np.cos(latitude) * np.cos(longitude - self.longitude)
        north = np.cos(self.latitude) * np.sin(latitude) - np.sin(self.latitude) * inward
        up = np.sin(self.latitude) * np.sin(latitude) + np.cos(self.latitude) * inward
        angle = np.arctan2(np.hypot(east, north), up)
        return EARTH_RADIUS_KM * np.column_stack([east, north]) / np.sinc(angle / np.pi)[:, None]
