"""A fit in words and short tables, for a terminal or a notebook."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

from isdm.diagnostics.link_residual import residual_variance
from isdm.display import verbatim, wrapped
from isdm.inference.fitted import Fitted
from isdm.inference.latent import find_factors
from isdm.inference.variance_components import variance_components
from isdm.results import remarks
from isdm.results.tables import tidy

MOST_COEFFICIENTS = 60
MOST_ROWS = 24
MOST_PAIRS = 15
SMALLEST_P = 0.001
NEGLIGIBLE = 1e-3
"""A standard deviation below this share of its upper bound is shown as zero."""


@dataclass(frozen=True, eq=False)
class Section:
    title: str
    lines: tuple[str, ...] = ()
    table: pd.DataFrame | None = None

    def as_text(self) -> str:
        parts = [self.title, "-" * len(self.title)]
        parts += [wrapped(line, indent=2) for line in self.lines]
        if self.table is not None:
            parts.append(self.table.map(_cell).to_string(index=False))
        return "\n".join(parts)

    def as_html(self) -> str:
        words = "<br>".join(map(escape, self.lines))
        table = "" if self.table is None else self.table.map(_cell).to_html(index=False, border=0)
        return verbatim(f"<h4>{escape(self.title)}</h4><p>{words}</p>{table}")


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What `Fit.summary` returns. Print it, or leave it as the last line of a notebook cell."""

    sections: tuple[Section, ...]

    def as_text(self) -> str:
        return "\n\n".join(section.as_text() for section in self.sections)

    def as_html(self) -> str:
        return "\n".join(section.as_html() for section in self.sections)

    __repr__ = as_text
    _repr_html_ = as_html


def summarise(fitted: Fitted, alpha: float = 0.05) -> Summary:
    """The model, what needs care, the sources, and the estimates."""
    sections = [Section("Species distribution model", tuple(remarks.overview(fitted)))]
    if cautions := tuple(remarks.cautions(fitted)):
        sections.append(Section("Take care", cautions))
    if not fitted.model.spec.one_table:
        sections.append(_sources(fitted))
    sections += _coefficients(fitted, alpha)
    if np.isfinite(fitted.estimate.covariance).all():
        sections += [*_variances(fitted, alpha), *_correlations(fitted)]
    return Summary(tuple(sections))


def _sources(fitted: Fitted) -> Section:
    model, totals = fitted.model, fitted.model.coverage()
    cells = totals.astype("string").replace("0", "no records").fillna("not covered")
    lines = [*remarks.sources(model), "Records or detections, by species and source:"]
    if len(cells) > MOST_COEFFICIENTS:
        gaps = (totals.fillna(0) == 0).sum(axis=1).to_numpy()
        cells = cells.iloc[np.argsort(-gaps, kind="stable")[:MOST_ROWS]]
        lines.append(f"(the {MOST_ROWS} species with the most gaps; coverage() has them all)")
    return Section("Sources", tuple(lines), cells.reset_index(allow_duplicates=True))


def _coefficients(fitted: Fitted, alpha: float) -> Iterator[Section]:
    table = tidy(fitted, alpha)
    lines = [f"With {100 * (1 - alpha):g}% intervals.", *remarks.scale(fitted.model)]
    spread = None
    if len(table) > MOST_COEFFICIENTS and (own := table["trait"].notna()).any():
        predictors = [c.predictor for c in fitted.model.coefficients]
        spread = _over_species(table.assign(predictor=predictors)[own])
        table = table[~own | ~table["status"].isin(["ok", "relative", "rare"])]
        lines.append("Only shared and troubled coefficients are listed; tidy() has them all.")
    if len(table) > MOST_COEFFICIENTS:
        lines.append(f"The first {MOST_COEFFICIENTS} of {len(table)} are shown.")
    shown = table.drop(columns=["part", "trait", "term"]).head(MOST_COEFFICIENTS)
    status, p_values = shown["status"].replace("ok", ""), shown["p_value"].map(_p_value)
    shown = shown.assign(status=status, p_value=p_values).reset_index(names="")
    yield Section("Fixed effects", tuple(lines), shown if len(shown) else None)
    if spread is not None:
        note = "The range of the estimates, and how many are clearly below or above zero."
        yield Section("Fixed effects over species", (note,), spread.head(MOST_COEFFICIENTS))


def _over_species(table: pd.DataFrame) -> pd.DataFrame:
    signed = table.assign(below=table["upper"] < 0, above=table["lower"] > 0)
    return signed.groupby(["part", "predictor", "term"], sort=False, as_index=False).agg(
        species=("estimate", "count"),
        **{name: ("estimate", name) for name in ("min", "median", "max")},
        below=("below", "sum"),
        above=("above", "sum"),
    )


def _variances(fitted: Fitted, alpha: float) -> Iterator[Section]:
    table, lines = variance_components(fitted, alpha), list(remarks.unique_terms(fitted.model))
    # The search only approaches a boundary. A small sd may be real, so its interval is the judge.
    at_zero = (table["parameter"] == "sd") & (table["estimate"] < NEGLIGIBLE * table["upper"])
    table.loc[at_zero, "estimate"] = 0.0
    if len(table) > MOST_COEFFICIENTS:
        by_term = table.groupby(["part", "group", "parameter"], sort=False, as_index=False)
        table = by_term["estimate"].agg(["count", "min", "median", "max"])
        lines.append("The range of the estimates; variance_components() has each one.")
    if len(table):
        yield Section("Variance components", tuple(lines), table)


def _correlations(fitted: Fitted) -> Iterator[Section]:
    """Point estimates alone, since their intervals may take longer than the fit."""
    model = fitted.model
    if model.latent is None or len(model.species) < 2:
        return
    factors, (i, j) = find_factors(model), np.triu_indices(len(model.species), 1)
    residuals = {"latent": residual_variance(fitted, None)}
    for name in model.spec.sources:
        label = "with link residual" + ("" if model.spec.one_table else f" of {name}")
        residuals[label] = residual_variance(fitted, name)
    names = np.array(model.species)
    table = pd.DataFrame({"trait_i": names[i], "trait_j": names[j]})
    for label, residual in residuals.items():
        table[label] = factors.correlations(fitted.estimate.params, residual)[i, j]
    lines = ["On the latent scale, and with the noise of observation added."]
    if len(table) > MOST_PAIRS:
        lines.append(f"The strongest {MOST_PAIRS} of {len(table):,} pairs.")
        strength = table.iloc[:, 3:].abs().max(axis=1)
        table = table.loc[strength.nlargest(MOST_PAIRS).index]
    yield Section("Correlations", (" ".join([*lines, "correlations() gives intervals."]),), table)


def _p_value(p: float) -> str:
    return f"<{SMALLEST_P}" if p < SMALLEST_P else _cell(p)


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if np.isnan(value):
        return ""
    return f"{value:.3f}" if value == 0 or 0.01 <= abs(value) < 1e5 else f"{value:.2g}"
