"""Predictions over a grid, a panel for each species."""

from __future__ import annotations

from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from isdm.arrays import Array
from isdm.errors import DataError
from isdm.extras import require
from isdm.geo import Grid
from isdm.inference.fitted import Fitted
from isdm.inference.prediction import NUMBERS, predict
from isdm.inference.prediction.request import chosen_species
from isdm.plot.canvas import LITERAL, VERMILION, label, panels
from isdm.plot.response import name_of
from isdm.sources.kinds import check_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PIXELS = 1_000_000
"""Over all panels. A figure cannot show more, so a finer grid is thinned."""
LOG_SCALE_RATIO = 100
MOST_WITH_AXES = 6


def plot_map(
    fitted: Fitted, grid: Grid, value: str, species: Any, ax: Axes | None, **options: Any
) -> Figure | Axes:
    if not isinstance(grid, Grid):
        raise DataError(f"grid must be an isdm.Grid, not {type(grid).__name__}.")
    check_choice("value", value, NUMBERS)
    n = int(chosen_species(fitted.model, species, "species").sum())
    step = ceil(np.sqrt(n * grid.mask.size / MOST_PIXELS))
    table = predict(fitted, _thinned(grid, step), species=species, **options)
    scale = table.attrs["scale"] if value == "estimate" else f"{value} of {table.attrs['scale']}"
    west, south, east, north = grid.lattice.bounds
    width = 4.2 if n <= MOST_WITH_AXES else 2.3
    height = 0.75 * width * np.clip((north - south) / (east - west), 0.4, 1.6) + width / 5
    figure, axes = panels(n, (width, height), ax)
    mask = grid.mask[::step, ::step]
    for panel, (_, rows) in zip(axes, table.groupby("trait", observed=True), strict=True):
        layers = np.full((2, *mask.shape), np.nan)
        layers[:, mask] = rows[[value, "extrapolated"]].to_numpy(float).T
        bar = figure.colorbar(_draw(panel, grid, step, *layers), ax=panel, shrink=0.8, format="%g")
        label(panel, name_of(rows) if fitted.model.named or "relative" in rows else "")
        if n <= MOST_WITH_AXES:
            bar.set_label(scale, **LITERAL)
        else:
            panel.set_axis_off()
    if n > MOST_WITH_AXES:
        figure.suptitle(scale, **LITERAL)
    if table["extrapolated"].any() and ax is None:
        figure.supxlabel("Hatched: beyond the fitted range", fontsize="small")
    return ax or figure


def _thinned(grid: Grid, step: int) -> pd.DataFrame:
    """The cells in every `step`-th row and column."""
    strips = []
    for _, cells in grid.blocks():
        row, column = np.divmod(cells["cell_id"], grid.lattice.width)
        strips.append(cells[(row % step == 0) & (column % step == 0)])
    return pd.concat(strips)


def _draw(ax: Axes, grid: Grid, step: int, values: Array, extrapolated: Array) -> Any:
    """Drawn in rows and columns and then moved onto the map, which suits any raster's transform."""
    transforms = require("matplotlib.transforms", "plot")
    to_map = transforms.Affine2D(np.reshape(tuple(grid.lattice.transform), (3, 3)))
    place = transforms.Affine2D().scale(step) + to_map + ax.transData
    (height, width), known = values.shape, values[np.isfinite(values)]
    skewed = len(known) and known.max() > LOG_SCALE_RATIO * known.min() > 0
    image = ax.imshow(
        values, cmap="viridis", norm="log" if skewed and known.max() > 1 else "linear",
        interpolation="nearest", extent=(0, width, height, 0), transform=place,
    )  # fmt: skip
    if (extrapolated == 1).any():
        centres = np.arange(-0.5, width + 1), np.arange(-0.5, height + 1)
        flags = np.pad(extrapolated == 1, 1) * 1.0
        hatch = ax.contourf(*centres, flags, [0.5, 1.5], colors="none", hatches=["////"],
                            transform=place)  # fmt: skip
        hatch.set(edgecolor=VERMILION, linewidth=0)
    west, south, east, north = grid.lattice.bounds
    aspect = 1 / np.cos(np.radians((south + north) / 2)) if grid.lattice.in_degrees else 1
    ax.set(xlim=(west, east), ylim=(south, north), aspect=aspect)
    ax.locator_params(nbins=4)
    ax.ticklabel_format(style="plain", useOffset=False)
    return image
