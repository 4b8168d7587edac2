"""What all plots share: panels, colours, and text that is drawn as it was written."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import ceil
from typing import TYPE_CHECKING, Any

from isdm.errors import DataError
from isdm.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which stays distinct in the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
BLUE, VERMILION = COLOURS[:2]
GREY = "#999999"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For any text that holds a user's names: matplotlib would read "a$b$" as mathematics."""
MOST_PANELS = 300
ROW_HEIGHT = 0.19


def panels(
    n: int, size: tuple[float, float], ax: Axes | None = None, columns: int | None = None
) -> tuple[Figure, list[Axes]]:
    """A new figure with `n` panels of `size` inches each, or else the user's `ax`."""
    pyplot = require("matplotlib.pyplot", "plot")
    if n > (most := MOST_PANELS if ax is None else 1):
        where = "a figure" if ax is None else "ax="
        raise DataError(
            f"This plot has {n} panels, and {where} holds {most}. Choose fewer species or terms."
        )
    if ax is not None:
        return ax.figure, [ax]  # type: ignore[return-value]
    columns = min(n, columns or max(3, ceil(n**0.5)))
    rows = ceil(n / columns)
    figure = pyplot.figure(figsize=(size[0] * columns + 1, size[1] * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, k + 1) for k in range(n)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def label(ax: Axes, title: str = "", x: str = "", y: str = "") -> None:
    ax.set_title(title, fontsize="medium", **LITERAL)
    ax.set_xlabel(x, **LITERAL)
    ax.set_ylabel(y, **LITERAL)


def name_rows(ax: Axes, names: Iterable[str]) -> None:
    """Name the heights 0, 1, ... from the top down."""
    labels = list(names)
    ax.set_yticks(range(len(labels)), labels, fontsize="small", **LITERAL)
    ax.set_ylim(len(labels) - 0.5, -0.5)


def legend(owner: Axes | Figure, entries: Mapping[str, Any], **options: Any) -> None:
    """The names go in afterwards, since matplotlib may skip one that starts with "_"."""
    blank = [" "] * len(entries)
    drawn = owner.legend(list(entries.values()), blank, frameon=False, fontsize="small", **options)
    for text, name in zip(drawn.get_texts(), entries, strict=True):
        text.set(text=name, **LITERAL)
