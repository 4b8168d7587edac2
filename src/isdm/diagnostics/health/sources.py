"""Do the sources behave as the model says, and agree with each other?"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from isdm.arrays import Array
from isdm.diagnostics.cells import given_effects, has_cells
from isdm.diagnostics.conflict import conflict
from isdm.diagnostics.health.finding import Finding
from isdm.errors import DataError, FormulaError
from isdm.formula import INTERCEPT
from isdm.inference.fitted import Fitted
from isdm.model import Part
from isdm.model.random import seen_rows
from isdm.model.view import View, join_columns
from isdm.sources import PresencePoints

CLUMPED_RATIO = 1.5
CLUMPED_Z = 3.0
COLLINEAR = 0.9


def agreement(fitted: Fitted) -> Iterator[Finding]:
    if len(fitted.model.spec.sources) < 2:
        return
    action = "Confirm it with conflict()."
    try:
        result = conflict(fitted, method="wald")
    except (DataError, FormulaError) as reason:
        # Having no slope to compare is no fault, unlike a refit that fails.
        failed = isinstance(reason, DataError)
        action = "Compare the sources one at a time with refit(sources=)."
        yield Finding.of("source_conflict", np.nan, f"Not tested. {reason}", action, warn=failed)
        return
    if found := result.findings():
        message, action = " ".join(found), f"{action} {result.advice()}"
    elif np.isnan(result.p_value):
        message = "No shared slope can be estimated by two sources, so none was tested."
    else:
        message = f"No evidence that the sources disagree (Wald p = {result.p_value:.2g})."
    yield Finding.of("source_conflict", result.p_value, message, action, warn=bool(found))


def overdispersion(fitted: Fitted) -> Iterator[Finding]:
    """Dean's score test for each Poisson source, given the estimated random effects.

    Unlike Pearson's statistic in `dispersion_test`, it needs no simulation on sparse counts.
    """
    model = fitted.model
    for name, source in model.spec.sources.items():
        if model.family(name).name != "poisson" or not has_cells(model, name):
            continue
        rows, points = given_effects(fitted, name), isinstance(source, PresencePoints)
        y, mean = rows.block.y, rows.density.mean(rows.eta)
        excess = ((y - mean) ** 2 - y).sum()
        ratio = max(1 + excess / mean.sum(), 0)
        clumped = ratio > CLUMPED_RATIO and excess > CLUMPED_Z * np.sqrt(2 * (mean**2).sum())
        what = "The counts" if model.spec.one_table else f"The counts of {name!r}"
        harm = ": they are overdispersed (clumped), so standard errors are too small"
        verdict = harm if clumped else ""
        remedy = "Count the records into cells and use" if points else "Use"
        yield Finding.of(
            "overdispersion",
            ratio,
            f"{what} vary {ratio:.2g} times as much as Poisson counts would{verdict}.",
            f"{remedy} family='nbinom2', or add the covariate or spatial() term that is missing.",
            warn=clumped,
        )


def collinearity(fitted: Fitted) -> Iterator[Finding]:
    """How well the ecology's covariates predict each of a source's own."""
    model = fitted.model
    for part in model.parts:
        if part.predictor != "observation":
            continue
        view = View(model.encoder, model.observations[part.name], model.attributes)
        ecology, own = _covariates(model.parts[0], view), _covariates(part, view)
        # A term in both is a departure from the ecology, which the user asked for.
        own = {label: x for label, x in own.items() if label not in ecology}
        if not own or not ecology:
            continue
        both = seen_rows(join_columns([*ecology.values(), *own.values()], view.n_rows), view)
        explained = _multiple_correlations(both, len(ecology))
        label, highest = list(own)[explained.argmax()], explained.max()
        yield Finding.of(
            "bias_collinearity",
            highest,
            f"In {part.name!r}, {label} has a multiple correlation of {highest:.2f} with the "
            f"ecology{', so they are nearly collinear' * bool(highest > COLLINEAR)}.",
            "This source cannot tell the two apart, so the slopes rest on the other sources. Add "
            "a survey, or find a measure of effort that does not follow the environment.",
            warn=highest > COLLINEAR,
        )


def _covariates(part: Part, view: View) -> dict[str, Array]:
    """The columns ``(1|S, n, 1)`` of a part's fixed and pooled terms that vary, by label."""
    groups = [part.formula.terms, *((INTERCEPT, *pooled.terms) for pooled in part.formula.pooled)]
    designs = (design for terms in groups for design in view.designs(terms))
    columns = {label: d.rows[..., [k]] for d in designs for k, label in enumerate(d.row_labels)}
    return {label: x for label, x in columns.items() if np.ptp(seen_rows(x, view)) > 0}


def _multiple_correlations(x: Array, n_predictors: int) -> Array:
    """Of each later column with the first `n_predictors`."""
    predictors, targets = np.hsplit((x - x.mean(axis=0)) / x.std(axis=0), [n_predictors])
    return (predictors @ np.linalg.lstsq(predictors, targets, rcond=None)[0]).std(axis=0)


def single_visits(fitted: Fitted) -> Iterator[Finding]:
    for name in fitted.model.single_visit:
        yield Finding.of(
            "single_visit",
            1,
            f"Source {name!r} has a single visit to each site, so only the shape of the link "
            "and a covariate tell detection from occupancy.",
            "Trust the product of the two more than either. Revisit some sites if you can.",
            warn=True,
        )
