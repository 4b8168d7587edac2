"""Where sources disagree: their estimates, and the observed gap beside those due to chance."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from isdm.diagnostics.conflict.result import TESTED, Conflict
from isdm.errors import DataError
from isdm.plot.canvas import BLUE, GREY, ROW_HEIGHT, VERMILION, label, legend, name_rows, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_TERMS = 6
MOST_SPECIES = 15


def plot_conflict(conflict: Conflict) -> Figure:
    """A row of two panels for each pair of sources and term, the clearest disagreement first."""
    table = conflict.table.dropna(subset="difference")
    if table.empty:
        raise DataError("No slope could be estimated by two sources. The table's status says why.")
    table = table.sort_values(["p_adjusted", "p_value"], kind="stable")
    groups = [rows for _, rows in table.groupby(["source_a", "source_b", "term"], sort=False)]
    shown = groups[:MOST_TERMS]
    height = 2 + ROW_HEIGHT * min(max(map(len, shown)), MOST_SPECIES)
    figure, axes = panels(2 * len(shown), (4.6, height), columns=2)
    for rows, left, right in zip(shown, axes[::2], axes[1::2], strict=True):
        _estimates(left, rows)
        if rows["status"].iloc[0] == TESTED:
            _gap(right, conflict, rows.iloc[0])
        else:
            right.text(0.5, 0.5, "The model lets this slope differ:\nno test", ha="center")
            right.set_axis_off()
    overall = "" if np.isnan(conflict.p_value) else f": p = {conflict.p_value:.2g}"
    part = f" ({len(shown)} clearest of {len(groups)} comparisons)" * (len(groups) > len(shown))
    figure.suptitle(f"Conflict between sources{overall}{part}")
    return figure


def _estimates(ax: Axes, rows: pd.DataFrame) -> None:
    first, shown = rows.iloc[0], rows.head(MOST_SPECIES)
    heights = np.arange(len(shown))
    ax.axvline(0, color=GREY, linewidth=0.8)  # or a trifling gap would fill the panel
    ax.hlines(heights, shown["estimate_a"], shown["estimate_b"], color=GREY, linewidth=1)
    entries = {
        first["source_a"]: ax.plot(shown["estimate_a"], heights, "o", color=VERMILION)[0],
        first["source_b"]: ax.plot(shown["estimate_b"], heights, "s", color=BLUE)[0],
        "joint fit": ax.plot(shown["joint"], heights, "|", color="black", markersize=11)[0],
    }
    name_rows(ax, ["" if pd.isna(name) else name for name in shown["trait"]])
    legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))
    part = f" ({len(shown)} of {len(rows)} species)" * (len(rows) > len(shown))
    label(ax, f"{first['term']}{part}", "Slope")


def _gap(ax: Axes, conflict: Conflict, row: pd.Series) -> None:
    gap, axis = row["difference"], f"{row['source_a']} \N{MINUS SIGN} {row['source_b']}"
    if conflict.method == "wald":
        gap = -np.sign(gap) * special.ndtri(row["p_value"] / 2)
        axis += ", in standard errors"
        z = np.linspace(-4, 4, 201)
        ax.fill_between(z, np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi), color=GREY, linewidth=0)
    else:
        ax.hist(conflict.null[row.name], bins="sqrt", density=True, color=GREY)
    ax.axvline(gap, color="black")
    ax.annotate(" observed ", (gap, 1), xycoords=("data", "axes fraction"), va="top",
                ha="right" if gap > 0 else "left", fontsize="small")  # fmt: skip
    ax.set(yticks=[], ylim=(0, 1.15 * ax.get_ylim()[1]))
    subject = row["term"] if pd.isna(row["trait"]) else f"{row['term']}, {row['trait']}"
    label(ax, f"{subject}: adjusted p = {row['p_adjusted']:.2g}", axis, "If the sources agreed")
