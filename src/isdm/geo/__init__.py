"""From downloads and rasters to tables. rasterio and pyproj are imported on first use."""

from isdm.geo.grid import Grid
from isdm.geo.occurrences import read_occurrences

__all__ = ["Grid", "read_occurrences"]
