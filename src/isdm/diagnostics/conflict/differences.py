"""Whether sources agree about the slopes that the joint model makes them share."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from isdm.arrays import Array, Mask
from isdm.diagnostics.conflict.freed import Freed, free
from isdm.diagnostics.conflict.result import COLUMNS, DEPARTURE, TESTED, Conflict
from isdm.diagnostics.conflict.slopes import Slope, shared_slopes, species_slopes
from isdm.engine.estimate import Estimate
from isdm.engine.penalty import RUNAWAY_ERROR
from isdm.engine.refit import Refitter
from isdm.engine.workers import Workers, working
from isdm.errors import DataError, FitWarning
from isdm.inference.fitted import Fitted
from isdm.inference.resampling import replicate, tail_probability
from isdm.inference.simulation import draw, with_responses, with_species_known
from isdm.inference.user_rows import species_or_missing
from isdm.model import ECOLOGY
from isdm.sources.kinds import check_choice


def conflict(
    fitted: Fitted,
    n_boot: int = 400,
    terms: str | Sequence[str] | None = None,
    method: str = "bootstrap",
    *,
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Conflict:
    """Free the shared slopes by source, refit, and test the differences for `Fit.conflict`."""
    check_choice("method", method, ["bootstrap", "wald"])
    names = list(fitted.model.spec.sources)
    if len(names) < 2:
        raise DataError("conflict() compares sources, and this fit has one. Fit with sources=.")
    with working(n_jobs) as workers:
        slopes = shared_slopes(fitted, terms)
        own = {name: species_slopes(fitted, name) for name in names}
        rows = list(_departures(fitted, slopes, own))
        tied = [slope for slope in slopes if sum(slope.row not in own[n] for n in names) > 1]
        if tied:
            freed = free(fitted, tied)
            estimate = _fit(freed, workers)
            rows = [*_comparisons(fitted, tied, own, freed, estimate), *rows]
    table = pd.DataFrame(rows, columns=COLUMNS)
    table["trait"] = species_or_missing(table["trait"])
    table["difference"] = table["estimate_a"] - table["estimate_b"]
    tested, null, n_failed = table["status"] == TESTED, np.zeros((0, 0)), 0
    if tested.any():
        contrasts = np.array([row["contrast"] for row in rows if row["status"] == TESTED])
        gaps = np.abs(contrasts @ estimate.params)
        if method == "wald":
            p_values = _wald(gaps / _errors(contrasts, estimate))
        else:
            refitter = Refitter(freed.problem, estimate, freed.joint.params)
            task = partial(_null_differences, with_species_known(fitted), refitter, contrasts)
            drawn = replicate(task, n_boot, seed=seed, n_jobs=n_jobs, progress=progress)
            null, n_failed = np.reshape(drawn.values, (-1, len(gaps))), drawn.n_failed
            p_values = tail_probability(gaps, np.abs(null)), min_p_adjusted(gaps, np.abs(null))
        table.loc[tested, ["p_value", "p_adjusted"]] = np.column_stack(p_values)
    draws = pd.DataFrame(null if len(null) else None, columns=table.index[tested], dtype=float)
    surveys = tuple(name for name in names if fitted.model.spec.sources[name].is_survey)
    return Conflict(table, draws, method, n_failed, surveys)


def min_p_adjusted(observed: Array, null: Array) -> Array:
    """Family-wise p-values for `observed` ``(m,)``, from the smallest p in each `null` ``(n, m)``.

    With more tests than draws, nearly every draw holds the most extreme value of some test, and
    all would tie. The standardised size breaks ties. The observation is ranked as one more draw,
    so under the null its place among them is uniform.

    Examples
    --------
    >>> null = np.abs(np.random.default_rng(1).normal(size=(99, 500)))
    >>> float(min_p_adjusted(np.append(8.0, null[0, 1:]), null)[0])
    0.01
    """
    values = np.vstack([observed, null])
    reached = pd.DataFrame(-values).rank(method="max").to_numpy()
    spread = np.sqrt((values**2).mean(axis=0))
    extremity = 1 / (2 + values / np.where(spread > 0, spread, 1)) + reached
    return tail_probability(-extremity[0], -extremity[1:].min(axis=1, keepdims=True))


def _wald(z: Array) -> tuple[Array, Array]:
    """Two-sided p-values, and Sidak's adjustment, which holds whatever their correlation."""
    p = np.maximum(2 * special.ndtr(-z), np.finfo(float).tiny)
    return p, -special.expm1(special.xlog1py(len(p), -p))


def _null_differences(
    truth: Fitted, refitter: Refitter, contrasts: Array, rng: np.random.Generator
) -> Array | None:
    params = refitter.params(with_responses(refitter.problem, draw(truth, rng)))
    return None if params is None else contrasts @ params


def _fit(freed: Freed, workers: Workers) -> Estimate:
    estimate = Refitter(freed.problem, freed.joint).fit(freed.problem, workers)
    if not estimate.converged:
        message = "The fit with slopes by source did not converge. Test fewer at once with terms=."
        warnings.warn(message, FitWarning, stacklevel=3)
    return estimate


def _errors(contrasts: Array, estimate: Estimate) -> Array:
    return np.sqrt(np.abs((contrasts @ estimate.covariance * contrasts).sum(axis=-1)))


def _runaway(contrasts: Array, estimate: Estimate) -> Mask:
    size = np.linalg.norm(contrasts, axis=-1)
    penalised = np.abs(contrasts) @ estimate.penalised > 1e-8 * size
    return penalised | ~(_errors(contrasts, estimate) <= RUNAWAY_ERROR * size)


def _comparisons(
    fitted: Fitted,
    slopes: Sequence[Slope],
    own: dict[str, dict[str, Array]],
    freed: Freed,
    estimate: Estimate,
) -> Iterator[dict[str, Any]]:
    """A row for each pair of sources and each slope that neither is allowed to depart from."""
    names = list(own)
    absent = [[not fitted.model.covered[n][s.species].any() for s in slopes] for n in names]
    reasons = np.select(
        [np.array(absent), ~freed.estimable, _runaway(freed.contrasts, estimate)],
        ["not covered", "aliased", "runaway"],
        "",
    )
    values = np.where(reasons == "", freed.contrasts @ estimate.params, np.nan)
    for a, b in combinations(range(len(names)), 2):
        for j, slope in enumerate(slopes):
            if slope.row in own[names[a]] or slope.row in own[names[b]]:
                continue
            found = [f"{reasons[k, j]} in {names[k]}" for k in (a, b) if reasons[k, j]]
            yield {
                "source_a": names[a],
                "source_b": names[b],
                "trait": slope.trait,
                "term": slope.term,
                "estimate_a": values[a, j],
                "estimate_b": values[b, j],
                "joint": slope.joint,
                "status": f"not estimable: {', '.join(found)}" if found else TESTED,
                "contrast": freed.contrasts[a, j] - freed.contrasts[b, j],
            }


def _departures(
    fitted: Fitted, slopes: Sequence[Slope], own: dict[str, dict[str, Array]]
) -> Iterator[dict[str, Any]]:
    """A row for each species that a pair covers, where the model gives one its `own` slope."""
    model, ecology = fitted.model, species_slopes(fitted, ECOLOGY)
    for a, b in combinations(own, 2):
        for row in dict.fromkeys(s.row for s in slopes if s.row in own[a] or s.row in own[b]):
            first, second = (ecology[row] + own[name].get(row, 0) for name in (a, b))
            for s in np.flatnonzero(model.covered[a] & model.covered[b]).tolist():
                yield {
                    "source_a": a,
                    "source_b": b,
                    "trait": model.species[s] if model.named else None,
                    "term": row,
                    "estimate_a": first[s],
                    "estimate_b": second[s],
                    "joint": ecology[row][s],
                    "status": DEPARTURE,
                }
