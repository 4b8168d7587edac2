"""Every standard deviation, correlation, range and size of a fit, in the user's units."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from isdm.arrays import Array, Index, Mask
from isdm.engine.workers import working
from isdm.inference.boundary import Normal, in_variances, of_exchangeable
from isdm.inference.fitted import Fitted
from isdm.inference.intervals import SIDES, correlation_bounds, normal_quantile, variance_bounds
from isdm.inference.latent import pick
from isdm.model import ECOLOGY, RandomEffect

COLUMNS = ["part", "group", "term", "parameter", "estimate", "lower", "upper"]

FIELD_LEVELS = 8
"""A field may hold few independent patches, so its variance is as skewed as that of few levels."""

NO_VARIANCE = 1e-6
"""An effect with less has no correlation to speak of."""


def variance_components(fitted: Fitted, alpha: float = 0.05) -> pd.DataFrame:
    """The table of `Fit.variance_components`."""
    quantile = normal_quantile(alpha)
    report = _Report(fitted, in_variances(fitted), quantile)
    with working(), np.errstate(all="ignore"):
        tables = [*report.latent(), *report.random(), *report.pooled(), *report.fields()]
        tables += report.sizes()
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS)


@dataclass(frozen=True, eq=False)
class _Report:
    """Makes the rows of each kind of term."""

    fitted: Fitted
    normal: Normal
    quantile: float

    def latent(self) -> Iterator[pd.DataFrame]:
        latent, local = self.fitted.model.latent, self.fitted.problem.local
        if latent is None or local is None:
            return
        group, unique = ":".join(latent.term.unit), latent.unique_parameters
        yield self._totals(ECOLOGY, group, latent.loading_parameters, unique)
        if (has := unique >= 0).any():
            sd = np.sqrt(self._variances(unique[has], local.n_units))
            yield _rows(ECOLOGY, f"{group} (unique)", self._species(has), "sd", sd)

    def random(self) -> Iterator[pd.DataFrame]:
        exchangeable = zip(
            self.fitted.problem.exchangeable, self.fitted.estimate.exchangeable, strict=True
        )
        for random in self.fitted.model.random:
            if random.place == "detection":
                entries = of_exchangeable(self.fitted, *next(exchangeable))
            else:
                entries = self.normal.take(random.factor[random.factor >= 0])
            yield from _of_covariance(random, entries, self.quantile)

    def pooled(self) -> Iterator[pd.DataFrame]:
        """Slopes per standard deviation of a covariate: their means, and species about those."""
        for pooled in self.fitted.model.pooled:
            terms = "mean slopes", "species' deviations"
            for term, effect, position in zip(
                terms, pooled.effects, pooled.parameters, strict=False
            ):
                slopes = self.fitted.problem.effects[effect]
                sd = np.sqrt(self._variances(np.array([position]), slopes.size * slopes.n_copies))
                yield _rows(pooled.part.name, pooled.term.label, [term], "sd", sd)

    def fields(self) -> Iterator[pd.DataFrame]:
        for field in self.fitted.model.fields:
            part, group, positions = field.part.name, field.term.label, field.parameters
            if field.kind == "factors":
                yield self._totals(part, group, positions, np.full(len(positions), -1))
            else:
                terms, own = self._own(
                    positions[:, 0], field.kind == "shared" or field.term.same_sd
                )
                yield _rows(part, group, terms, "sd", np.sqrt(self._variances(own, FIELD_LEVELS)))
            # A field with no variance has no range, and the fit gave that no error.
            log_range, error = field.log_range, self.fitted.errors[field.log_range]
            step = SIDES * self.quantile * (error if not error < 1e-6 else np.inf)
            ranges = np.exp(self.normal.values[log_range] + np.vstack([0, step]))
            yield _rows(part, group, ["all"], "range", ranges)

    def sizes(self) -> Iterator[pd.DataFrame]:
        model = self.fitted.model
        for (name, _), block in zip(model.spec.sources.items(), model.problem.blocks, strict=True):
            if dispersion := model.dispersion.get(name):
                terms, own = self._own(dispersion.parameters, dispersion.shared)
                sizes = 1 / self._variances(own, block.observed.sum() / len(own))
                part = ECOLOGY if model.spec.one_table else name
                yield _rows(part, "nbinom2", terms, "size", sizes[[0, 2, 1]])

    def _totals(self, part: str, group: str, loadings: Index, unique: Index) -> pd.DataFrame:
        """Each species' whole standard deviation, by the delta method on that scale."""
        has = loadings[:, 0] >= 0
        positions = np.column_stack([loadings, unique])[has]
        values = pick(self.normal.values, positions)
        sd = np.sqrt((values[:, :-1] ** 2).sum(axis=1) + values[:, -1])
        slopes = np.column_stack([values[:, :-1], (unique[has] >= 0) / 2]) / sd[:, None]
        blocks = self.normal.covariance[positions[:, :, None], positions[:, None]]
        error = np.sqrt(np.einsum("si,sij,sj->s", slopes, blocks, slopes))
        bounds = np.maximum(sd + SIDES * self.quantile * error, 0)
        return _rows(part, group, self._species(has), "sd", np.vstack([sd, bounds]))

    def _variances(self, positions: Index, levels: float) -> Array:
        """Estimates, lower and upper bounds, ``(3, m)``."""
        values = self.normal.values[positions]
        errors = np.sqrt(self.normal.covariance[positions, positions])
        return np.vstack([values, variance_bounds(values, errors, levels, self.quantile)])

    def _own(self, positions: Index, shared: bool) -> tuple[list[str], Index]:
        """The labels and places of a parameter that each species has, or that all share."""
        has = positions >= 0
        return (["all"], positions[has][:1]) if shared else (self._species(has), positions[has])

    def _species(self, chosen: Mask) -> list[str]:
        return [self.fitted.model.species[s] for s in np.flatnonzero(chosen)]


def _of_covariance(
    random: RandomEffect, entries: Normal, quantile: float
) -> Iterator[pd.DataFrame]:
    """A random term's rows, from the `entries` of its covariance on the engine's scale."""
    basis, labels = random.basis, random.labels
    levels = max(len(random.grouping.levels), 1) * len(random.copies)
    i, j = np.nonzero((np.tri if random.term.correlated else np.eye)(len(labels)))

    def in_user_units(*cells: tuple[int, int]) -> Normal:
        a, b = np.array(cells).T
        weights = basis[a][:, i] * basis[b][:, j] + (i != j) * basis[a][:, j] * basis[b][:, i]
        return entries.times(weights)

    own = in_user_units(*((k, k) for k in range(len(labels))))
    bounds = variance_bounds(own.values, np.sqrt(np.diag(own.covariance)), levels, quantile)
    sd = np.sqrt(np.vstack([own.values, bounds]))
    yield _rows(random.part.name, random.group, labels, "sd", sd)
    varies = own.values / (basis**2).sum(axis=1) > NO_VARIANCE
    for a, b in combinations(range(len(labels) if random.term.correlated else 0), 2):
        values = np.array([[np.nan], [-1], [1]])
        if varies[a] and varies[b]:
            values = _correlation(in_user_units((a, b), (a, a), (b, b)), levels, quantile)
        term = [f"{labels[a]}, {labels[b]}"]
        yield _rows(random.part.name, random.group, term, "correlation", values)


def _correlation(moments: Normal, levels: int, quantile: float) -> Array:
    """Estimate and bounds ``(3, 1)``, by the delta method from a covariance and two variances."""
    import numdifftools

    def correlation(values: Array) -> Array:
        return values[0] / np.sqrt(values[1] * values[2])

    slopes = numdifftools.Gradient(correlation, method="complex")(moments.values)
    estimate = np.clip([correlation(moments.values)], -1, 1)
    error = np.sqrt(slopes @ moments.covariance @ slopes)
    return np.vstack([estimate, correlation_bounds(estimate, error, levels, quantile)])


def _rows(
    part: str, group: str, terms: Sequence[str], parameter: str, values: Array
) -> pd.DataFrame:
    columns = part, group, list(terms), parameter, *values
    return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))
