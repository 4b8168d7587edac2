"""Quantile residuals against the normal distribution, and against the fitted values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from isdm.diagnostics.residuals import residual_table
from isdm.errors import DataError
from isdm.inference.fitted import Fitted
from isdm.inference.prediction.request import chosen_species
from isdm.plot.canvas import BLUE, GREY, VERMILION, label, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

QUARTILES = [0.25, 0.5, 0.75]
MOST_BINS = 12
ROWS_PER_BIN = 50


def plot_residuals(fitted: Fitted, species: Any, seed: int | None) -> Figure:
    model, table = fitted.model, residual_table(fitted, seed=seed)
    names = np.array(model.species)[chosen_species(model, species, "species")]
    sources = table[table["trait"].isin(names)].groupby("source", sort=False)
    if not len(sources):
        raise DataError("There are no residuals to plot. Point records need coords= to have any.")
    figure, axes = panels(2 * len(sources), (4, 3.4), columns=2)
    for (source, rows), left, right in zip(sources, axes[::2], axes[1::2], strict=True):
        title = "" if model.spec.one_table else source
        _against_normal(left, rows["residual"])
        label(left, title, "Normal quantile", "Quantile residual")
        _against_fitted(right, rows)
        label(right, title, "Rank of the fitted value", "Quantile residual, with quartiles")
    return figure


def _against_normal(ax: Axes, residuals: pd.Series) -> None:
    expected = special.ndtri((np.arange(len(residuals)) + 0.5) / len(residuals))
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    ax.plot(expected, np.sort(residuals), ".", color=BLUE, markersize=3, rasterized=True)


def _against_fitted(ax: Axes, rows: pd.DataFrame) -> None:
    """Under a true model, the quartiles in each bin follow the dashed lines."""
    rank, residuals = rows["fitted"].rank(pct=True).to_numpy(), rows["residual"].to_numpy()
    opacity = float(np.clip(15 / np.sqrt(len(rows)), 0.03, 0.7))
    ax.plot(rank, residuals, ".", color=BLUE, markersize=3, alpha=opacity, rasterized=True)
    ax.hlines(special.ndtri(QUARTILES), 0, 1, color="black", linewidth=0.8, linestyle="--")
    bins = np.ceil(rank * np.clip(len(rows) // ROWS_PER_BIN, 1, MOST_BINS))
    binned = pd.DataFrame({"rank": rank, "residual": residuals}).groupby(bins)
    quartiles = binned["residual"].quantile(np.array(QUARTILES)).unstack()
    ax.plot(binned["rank"].mean(), quartiles, ".-", color=VERMILION)
