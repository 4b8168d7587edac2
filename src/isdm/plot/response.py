"""Predictions along one covariate, with the others held at typical values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from isdm.errors import DataError
from isdm.inference.fitted import Fitted
from isdm.inference.prediction import predict
from isdm.inference.prediction.request import occupancy_source
from isdm.inference.user_rows import user_table
from isdm.model import Model
from isdm.plot.canvas import COLOURS, LITERAL, label, legend, panels
from isdm.sources.columns import codes_or_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

POINTS = 200


def plot_response(
    fitted: Fitted,
    term: str,
    type: str,
    source: str | None,
    species: Any,
    alpha: float,
    ax: Axes | None,
) -> Figure | Axes:
    model = fitted.model
    source = occupancy_source(model, source) if type == "detection" else source
    _check_term(model, term, source)
    values = _values(model, term)
    typical = {name: c.typical for name, c in model.covariates.items()}
    table = predict(
        fitted, pd.DataFrame(typical | {term: values}), type, source, species=species, alpha=alpha,
        area=None if source is None else _typical_area(model, source),
        exclude=[name for name, c in model.covariates.items() if not c.in_terms],
    )  # fmt: skip
    curves = {name_of(rows): rows for _, rows in table.groupby("trait", observed=True)}
    scale = table.attrs["scale"]
    if len(curves) <= len(COLOURS):
        figure, (panel,) = panels(1, (5.5, 4), ax)
        shifts = (np.arange(len(curves)) - (len(curves) - 1) / 2) / 10
        lines = {
            name: _curve(panel, values, rows, colour, shift)
            for (name, rows), colour, shift in zip(curves.items(), COLOURS, shifts, strict=False)
        }
        label(panel, x=term, y=scale)
        if model.named or "relative" in table:
            legend(panel, lines, loc="upper left", bbox_to_anchor=(1, 1))
        return ax or figure
    figure, axes = panels(len(curves), (1.9, 1.6), ax)
    for panel, (name, rows) in zip(axes, curves.items(), strict=True):
        _curve(panel, values, rows, COLOURS[0], 0)
        label(panel, name)
    figure.supxlabel(term, **LITERAL)
    figure.supylabel(scale, **LITERAL)
    return figure


def name_of(rows: pd.DataFrame) -> str:
    """The species of these predictions, marked if its intensity is only relative."""
    relative = "relative" in rows and rows["relative"].any()
    return f"{rows['trait'].iloc[0]}{' (relative)' if relative else ''}"


def _check_term(model: Model, term: str, source: str | None) -> None:
    used = {name for part in model.parts if part.reaches(source) for name in part.formula.columns}
    known = [name for name, c in model.covariates.items() if c.in_terms and name in used]
    if term not in known:
        owners = [p.name for p in model.parts if term in p.formula.columns and term not in used]
        hint = f" It belongs to a source: add source={owners[0]!r}." if owners else ""
        raise DataError(f"term must be one of the covariates {known}, not {term!r}.{hint}")


def _values(model: Model, term: str) -> Any:
    """Levels, or values that were fitted, since ``factor(x)`` allows no others."""
    covariate = model.covariates[term]
    if covariate.levels is not None:
        return list(covariate.levels)
    tables = [data.visit_variables | data.variables for data in model.observations.values()]
    seen = np.unique(
        np.concatenate([codes_or_values(t[term]).ravel() for t in tables if term in t])
    )
    even = np.linspace(covariate.low, covariate.high, POINTS)
    return seen[np.unique(np.searchsorted(seen, even))]


def _typical_area(model: Model, source: str) -> float | None:
    area = model.spec.sources[source].area
    return float(user_table(model, source)[area].median()) if isinstance(area, str) else area


def _curve(ax: Axes, values: Any, rows: pd.DataFrame, colour: str, shift: float) -> Any:
    if isinstance(values, list):
        places = np.arange(len(values))
        ax.vlines(places + shift, rows["lower"], rows["upper"], color=colour)
        ax.set_xticks(places, values, rotation=30, ha="right", **LITERAL)
        return ax.plot(places + shift, rows["estimate"], "o", color=colour, markersize=4)[0]
    ax.fill_between(values, rows["lower"], rows["upper"], color=colour, alpha=0.15, linewidth=0)
    return ax.plot(values, rows["estimate"], color=colour)[0]
