"""Held-out scores by source and species, with and without each source."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from isdm.arrays import Array, Index, Mask
from isdm.diagnostics.cross_validation.labels import Folds, label_rows
from isdm.diagnostics.cross_validation.scoring import concordance, log_score
from isdm.engine.cells import Rows
from isdm.errors import DataError, DataWarning, FitWarning, FormulaError
from isdm.inference.fitted import Fitted
from isdm.inference.parallel import run
from isdm.inference.prediction.linear import linear_predictor
from isdm.inference.seeds import fixed_seed
from isdm.inference.subsets import fit_again
from isdm.model import ECOLOGY, Model
from isdm.sources import Observations, PresencePoints, Source

JOINT = "joint"
KEYS = ["model", "source", "trait"]
SUMS = ["n", "n_scored", "log_score", "concordant", "pairs"]
Tally = tuple[str, str, str, int, int, float, float, float]
"""The `KEYS` and `SUMS` of one fold."""


def cross_validate(
    fitted: Fitted,
    folds: Folds = 5,
    *,
    leave_out_sources: bool = True,
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """The table of `Fit.cross_validate`, from a fit for each fold and source left out."""
    seed = fixed_seed(seed)
    model, labels = fitted.model, label_rows(fitted, folds, seed)
    names, n_folds = list(labels), 1 + max(own.max() for own in labels.values())
    omissions = [None, *(names if leave_out_sources and len(names) > 1 else [])]
    jobs = list(product(omissions, range(n_folds)))
    results = run(partial(_fold, fitted, labels, seed), jobs, "Folds", n_jobs, progress)
    if reasons := [result for result in results if isinstance(result, str)]:
        message = f"{len(reasons)} of {len(jobs)} fits failed; see status. The first: {reasons[0]}"
        warnings.warn(message, FitWarning, stacklevel=2)
    tallies = [row for result in results if not isinstance(result, str) for row in result]
    sums = pd.DataFrame(tallies, columns=KEYS + SUMS).groupby(KEYS).sum()
    outcomes = zip(jobs, results, strict=True)
    failed = [_name(omitted) for (omitted, _), result in outcomes if isinstance(result, str)]
    return _table(model, sums, omissions, failed)


def _table(
    model: Model, sums: pd.DataFrame, omissions: list[str | None], failed: list[str]
) -> pd.DataFrame:
    rows = []
    for omitted, (name, data) in product(omissions, model.observations.items()):
        totals = _counted(model.spec.sources[name], data).sum(axis=1)
        for s in np.flatnonzero(model.covered[name]).tolist():
            key = _name(omitted), name, model.species[s]
            n, scored, log_sum, concordant, pairs = sums.loc[key] if key in sums.index else [0] * 5
            notes = {
                f"{failed.count(key[0])} fold(s) failed": key[0] in failed,
                "source left out: AUC only": omitted == name,
                f"{int(totals[s] - (n if omitted == name else scored))} observations had no fit "
                "with this species": totals[s] > (n if omitted == name else scored),
                "no fold has both presences and absences": n and not pairs,
            }
            scores = log_sum / scored if scored else np.nan, concordant / pairs if pairs else np.nan
            status = "; ".join(note for note, holds in notes.items() if holds)
            rows.append((*key, int(n), *scores, status or "ok"))
    return pd.DataFrame(rows, columns=[*KEYS, "n", "log_score", "auc", "status"])


def _name(omitted: str | None) -> str:
    return JOINT if omitted is None else f"without {omitted}"


def _fold(
    fitted: Fitted, labels: dict[str, Index], seed: int | None, job: tuple[str | None, int]
) -> list[Tally] | str:
    """The tallies of one training fit, or why it failed."""
    (omitted, fold), model = job, fitted.model
    sources = {
        name: _subset(model.spec.sources[name], kept)
        for name, own in labels.items()
        if name != omitted and (kept := (own >= 0) & (own != fold)).any()
    }
    if not sources:
        return "No rows are left to train on."
    with warnings.catch_warnings(action="ignore", category=DataWarning), np.errstate(all="ignore"):
        try:
            trained = fit_again(fitted, sources, model.species, seed)
        except (DataError, FormulaError, np.linalg.LinAlgError) as error:
            return str(error)
        if not trained.estimate.converged:
            return "It did not converge."
        held = {name: own == fold for name, own in labels.items() if (own == fold).any()}
        return [
            tally
            for name, rows in held.items()
            for tally in _tallies(_name(omitted), model, trained, name, rows)
        ]


def _subset(source: Source, kept: Mask) -> Source:
    if isinstance(source, PresencePoints):
        region, records = np.split(kept, [len(source.background)])
        return replace(source, data=source.data[records], background=source.background[region])
    return replace(source, data=source.data[kept])


def _tallies(title: str, model: Model, trained: Fitted, name: str, held: Mask) -> Iterator[Tally]:
    source = model.spec.sources[name]
    if known := name in trained.model.spec.sources:
        data, expected, scores = _as_observed(trained, name, source, held)
    else:
        data, expected = model.observations[name], _by_ecology(model, trained, name)
        scores = np.zeros_like(expected)
    cells = _cells(data, held) & ~np.isnan(expected)
    cells &= (model.covered[name] & trained.model.covered[name if known else ECOLOGY])[:, None]
    counted, present = cells & _counted(source, data), data.y.max(axis=1) > 0
    absent, weights = ~present, np.ones(cells.shape)
    if isinstance(source, PresencePoints):
        # Records are ranked against the region, each part of it by its area.
        expected, weights = expected / data.area, weights * data.area
        absent = absent & data.trials.any(axis=1)
    for s in np.flatnonzero(cells.any(axis=1)).tolist():
        ones, zeros, n = cells[s] & present[s], cells[s] & absent[s], int(counted[s].sum())
        ranked = concordance(expected[s, ones], expected[s, zeros], weights[s, zeros])
        yield title, name, model.species[s], n, n * known, scores[s, cells[s]].sum(), *ranked


def _cells(data: Observations, held: Mask) -> Mask:
    """The observed cells ``(1|S, R)`` that come from the `held` rows of the table."""
    return (np.append(held, False)[data.origin] & data.seen).max(axis=1)


def _counted(source: Source, data: Observations) -> Mask:
    cells = data.y > 0 if isinstance(source, PresencePoints) else data.seen
    return np.broadcast_to(cells, data.y.shape).max(axis=1)


def _as_observed(
    trained: Fitted, name: str, source: Source, held: Mask
) -> tuple[Observations, Array, Array]:
    """A source's layout, with the expected responses and log scores of its `held` rows."""
    encoded = trained.model.encode(source, name, response=True)
    predictor, data = linear_predictor(trained, encoded), encoded.observations
    rows = np.flatnonzero(_cells(data, held).any(axis=0))
    mean, variance = predictor.mean[:, rows], predictor.variance[:, rows]
    density = Rows.at(encoded.block.take(rows), trained.table).density
    expected, scores = np.full((2, *predictor.mean.shape), np.nan)
    if isinstance(source, PresencePoints):
        expected[:, rows] = np.exp(mean + variance / 2)
        scores[:, rows] = log_score(density, mean + variance / 2, 0 * variance)
    else:
        expected[:, rows] = density.mean(mean + variance / 2)
        scores[:, rows] = log_score(density, mean, variance)
    return data, np.where(encoded.valid, expected, np.nan), scores


def _by_ecology(model: Model, trained: Fitted, name: str) -> Array:
    """Intensity times area ``(S, R)`` at a source that `trained` never saw, up to a factor."""
    source, data = model.spec.sources[name], model.observations[name]
    table = source.data
    if isinstance(source, PresencePoints):
        table = pd.concat([source.background, table]).drop(
            columns=[model.trait, source.trait], errors="ignore"
        )
    encoded = trained.model.encode(table)
    predictor = linear_predictor(trained, encoded)
    values = encoded.gather(predictor.mean + predictor.variance / 2).reshape(len(table), -1)
    species = np.arange(len(model.species))[:, None]
    by_species = np.broadcast_to(values, (len(table), len(species)))
    logs = by_species[data.origin.max(axis=1), species]
    return np.exp(logs - np.fmax.reduce(logs, axis=1, keepdims=True)) * data.area
