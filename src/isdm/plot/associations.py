"""Which species occur together: their correlations, and the ordination behind them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from isdm.arrays import Array
from isdm.errors import DataError
from isdm.inference import latent
from isdm.inference.fitted import Fitted
from isdm.plot.canvas import BLUE, GREY, LITERAL, ROW_HEIGHT, VERMILION, label, name_rows, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_NUMBERED = 12
MOST_NAMED = 250
MOST_ARROWS_NAMED = 60


def plot_correlations(pairs: pd.DataFrame, alpha: float, ax: Axes | None) -> Axes:
    """A heat map of the table of `Fit.correlations`."""
    if pairs.empty:
        raise DataError("Correlations need two species or more, and this fit has one.")
    names = pd.unique(pairs[["trait_i", "trait_j"]].to_numpy().ravel())
    n, few = len(names), len(names) <= MOST_NUMBERED
    values = _symmetric(pairs["correlation"], n)
    clear = _symmetric((pairs["lower"] > 0) | (pairs["upper"] < 0), n) == 1
    order = np.arange(n) if few else _alike_together(values)
    names, values, clear = names[order], values[order][:, order], clear[order][:, order]
    side = 3 + min(n, MOST_NAMED) * (0.3 if few else 0.14)
    figure, (ax,) = panels(1, (side, side), ax)
    image = ax.imshow(values, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
    figure.colorbar(image, ax=ax, label="Residual correlation", shrink=0.6)
    if few:
        for i, j in np.argwhere(np.isfinite(values)):
            colour = "white" if abs(values[i, j]) > 0.6 else "black"
            text = f"{values[i, j]:.2f}{'*' * int(clear[i, j])}"
            ax.text(j, i, text, ha="center", va="center", color=colour, fontsize="x-small")
    else:
        ax.plot(*np.nonzero(clear), "o", color="black", markersize=2.5, mec="white", mew=0.4)
    shown = names if n <= MOST_NAMED else []
    ax.set_xticks(range(len(shown)), shown, rotation=90, fontsize="small", **LITERAL)
    ax.set_yticks(range(len(shown)), shown, fontsize="small", **LITERAL)
    label(ax, f"{'*' if few else 'Dot:'} the {100 * (1 - alpha):g}% interval excludes zero")
    return ax


def _symmetric(by_pair: pd.Series, n: int) -> Array:
    matrix, (i, j) = np.full((n, n), np.nan), np.triu_indices(n, 1)
    matrix[i, j] = matrix[j, i] = by_pair
    return matrix


def _alike_together(correlations: Array) -> Array:
    """Species in order of their angle in the two leading eigenvectors (Friendly's corrgram)."""
    vectors = np.linalg.eigh(np.nan_to_num(correlations)).eigenvectors
    return np.argsort(np.arctan2(vectors[:, -2], vectors[:, -1]))


def plot_ordination(fitted: Fitted, factors: Sequence[int] | None, ax: Axes | None) -> Axes:
    loadings = latent.loadings(fitted)
    d = loadings.shape[1]
    factors = [1, 2][:d] if factors is None else np.atleast_1d(factors).tolist()
    if len(factors) not in (1, 2) or not set(factors) <= set(range(1, d + 1)):
        raise DataError(f"factors must be one or two numbers from 1 to {d}, not {factors}.")
    columns = [f"factor_{k}" for k in factors]
    if len(factors) == 1:
        ranked = loadings[columns[0]].sort_values(ascending=False)
        _, (ax,) = panels(1, (4.5, 1.3 + ROW_HEIGHT * len(ranked)), ax)
        ax.barh(range(len(ranked)), ranked, color=BLUE)
        name_rows(ax, ranked.index)
        label(ax, x=f"Loading on factor {factors[0]}")
        return ax
    side = 5.5 if len(loadings) <= MOST_NUMBERED else 8
    _, (ax,) = panels(1, (side + 1, side), ax)
    tips = loadings[columns]
    reach, title = float(tips.abs().max(axis=None)) or 1.0, "Species' loadings"
    if fitted.model.latent:
        scores = latent.scores(fitted)[columns].to_numpy()
        stretch = float(f"{np.abs(scores).max() / reach:.1g}") or 1.0
        tips, reach = tips * stretch, max(reach * stretch, np.abs(scores).max())
        ax.plot(*scores.T, ".", color=GREY, alpha=0.5, markersize=4, rasterized=True)
        title = f"Units' scores, and species' loadings \N{MULTIPLICATION SIGN} {stretch:g}"
    _arrows(ax, tips, reach)
    label(ax, title, *(f"Factor {k}" for k in factors))
    return ax


def _arrows(ax: Axes, tips: pd.DataFrame, reach: float) -> None:
    """The longest are named in a column on either side, where names cannot overlap."""
    x, y = tips.to_numpy().T
    ax.quiver(0 * x, 0 * y, x, y, color=VERMILION, angles="xy", scale_units="xy", scale=1,
              width=0.003 if len(x) <= MOST_NUMBERED else 0.0015, zorder=3)  # fmt: skip
    named = np.argsort(-np.hypot(x, y))[:MOST_ARROWS_NAMED]
    for side, align in [(-1, "right"), (1, "left")]:
        own = named[(x[named] < 0) == (side < 0)]
        own = own[np.argsort(y[own])]
        steps = np.arange(len(own)) * reach * min(0.08, 2 / max(len(own), 1))
        heights = isotonic_regression(y[own] - steps).x if len(own) else steps
        heights = np.clip(heights, -reach, reach - steps.max(initial=0)) + steps
        for k, height in zip(own, heights, strict=True):
            ax.plot([x[k], side * 1.05 * reach], [y[k], height], ":", color=GREY, linewidth=0.6)
            ax.text(side * 1.07 * reach, height, tips.index[k], ha=align, va="center",
                    fontsize="small", **LITERAL)  # fmt: skip
    longest = max(len(tips.index[k]) for k in named)
    width = reach * (1.15 + 0.04 * longest)
    ax.set(xlim=(-width, width), ylim=(-1.1 * reach, 1.1 * reach), aspect="equal")
