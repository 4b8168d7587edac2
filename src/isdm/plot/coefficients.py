"""Slopes with their intervals, a panel for each term."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from isdm.errors import DataError
from isdm.inference.fitted import Fitted
from isdm.inference.prediction.request import chosen_species
from isdm.model import ECOLOGY
from isdm.plot.canvas import BLUE, GREY, ROW_HEIGHT, VERMILION, label, legend, name_rows, panels
from isdm.results.random_effects import random_effects
from isdm.results.tables import tidy, wald

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLUMNS = 4


def plot_coefficients(
    fitted: Fitted, terms: str | Sequence[str] | None, species: Any, alpha: float, ax: Axes | None
) -> Figure | Axes:
    table = _chosen(_estimates(fitted, alpha), terms)
    names = np.array(fitted.model.species)[chosen_species(fitted.model, species, "species")]
    shared = table["trait"].isna() | (len(fitted.model.species) == 1)
    own = table[~shared & table["trait"].isin(names)]
    groups = {
        title: rows.set_index("trait").reindex(names)
        for title, rows in own.groupby("name", sort=False)
    }
    n_own = len(groups)
    if shared.any():
        groups["Shared by species" if len(fitted.model.species) > 1 else ""] = table[
            shared
        ].set_index("name")
    if not groups:
        raise DataError(f"None of {names.tolist()} has a coefficient for these terms.")
    longest = max(map(len, groups.values()))
    figure, axes = panels(len(groups), (3.2, 1.3 + ROW_HEIGHT * longest), ax, COLUMNS)
    for k, (panel, (title, rows)) in enumerate(zip(axes, groups.items(), strict=True)):
        _intervals(panel, rows)
        panel.set_ylim(bottom=longest - 0.5)
        label(panel, title, f"Estimate, {100 * (1 - alpha):g}% interval")
        panel.tick_params(labelleft=k % COLUMNS == 0 or k == n_own)
    return ax or figure


def _estimates(fitted: Fitted, alpha: float) -> pd.DataFrame:
    """The fixed effects, and each species' own where they are random or pooled."""
    model = fitted.model
    table = _fixed(fitted, alpha)
    if model.pooled or any(random.term.group == (model.trait,) for random in model.random):
        own = random_effects(fitted, alpha)
        status = "ok" if fitted.estimate.converged else "unreliable"
        table = pd.concat([table, own[own["level"] == own["trait"]].assign(status=status)])
    part = table["part"] + np.where(table["predictor"] == "detection", " detection", "")
    name = table["term"].where(table["part"] == ECOLOGY, part + ": " + table["term"])
    return table.assign(name=name).drop_duplicates(["name", "trait"], keep="last")


def _fixed(fitted: Fitted, alpha: float) -> pd.DataFrame:
    """`tidy`, with each species' whole slope in place of contrasts such as ``trait * env``."""
    model = fitted.model
    table = tidy(fitted, alpha).assign(predictor=[c.predictor for c in model.coefficients])
    parts = []
    for column in model.fixed.columns:
        own = column.coefficients
        positions = table.index.get_indexer([c.name for c in own])
        rows = table.iloc[positions]
        if any(c.trait is not None and c.term != c.row for c in own):
            used, contrasts = column.weights != 0, column.weights @ model.to_user[positions]
            errors = np.sqrt((contrasts @ fitted.estimate.covariance * contrasts).sum(axis=1))
            # A species takes the status of its own contrast, which is the last that it uses.
            last = rows.iloc[(used * np.arange(len(own))).argmax(axis=1)]
            whole = wald(contrasts @ fitted.estimate.params, errors, alpha)
            rows = last.assign(trait=model.species, term=own[0].row, **whole)
            rows = rows[used.any(axis=1) & (last["status"] != "aliased").to_numpy()]
        parts.append(rows)
    return pd.concat(parts) if parts else table


def _chosen(table: pd.DataFrame, terms: str | Sequence[str] | None) -> pd.DataFrame:
    """By default the slopes, which intercepts would dwarf."""
    if terms is None:
        slopes = table[table["term"] != "Intercept"]
        return slopes if len(slopes) else table
    asked, known = [terms] if isinstance(terms, str) else list(terms), table["term"].unique()
    if not asked or set(asked) - set(known):
        raise DataError(f"terms must be among {list(known)}, not {terms!r}.")
    return table[table["term"].isin(asked)]


def _intervals(ax: Axes, rows: pd.DataFrame) -> None:
    ax.axvline(0, color=GREY, linewidth=0.8)
    rows, flagged = rows.assign(height=range(len(rows))), {}
    for (status, found), marker in zip(rows.groupby("status"), "DsvP^X", strict=False):
        colour = BLUE if status == "ok" else VERMILION
        ax.hlines(found["height"], found["lower"], found["upper"], color=colour)
        style = "o" if status == "ok" else marker
        (points,) = ax.plot(found["estimate"], found["height"], style, color=colour, markersize=4)
        if status != "ok":
            flagged[status] = points
    name_rows(ax, rows.index)
    ax.grid(axis="y", color="0.93")
    ax.set_axisbelow(True)
    if flagged:
        legend(ax, flagged)
