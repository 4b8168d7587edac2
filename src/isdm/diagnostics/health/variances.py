"""Does the model ask for more variances or factors than the data hold?"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from isdm.arrays import Array, Index
from isdm.diagnostics.health.finding import Finding
from isdm.diagnostics.health.runaway import name_parameters
from isdm.diagnostics.health.search import NAMED
from isdm.engine.problem import Role
from isdm.inference.fitted import Fitted
from isdm.inference.latent import pick
from isdm.sources.columns import first_few

ZERO = 0.01
"""A standard deviation on the link scale that counts as none."""


def boundaries(fitted: Fitted) -> Iterator[Finding]:
    model, problem, estimate = fitted.model, fitted.problem, fitted.estimate
    bounded = np.isin(problem.roles, (Role.SCALE, Role.DISPERSION))
    for random in model.random:
        # Off its diagonal, a Cholesky factor passes through zero like any other number.
        across = random.factor[np.tril_indices_from(random.factor, -1)]
        bounded[across[across >= 0]] = False
    if not bounded.any() and not problem.exchangeable:
        return
    reached = bounded & (np.abs(estimate.params) < ZERO)
    for group, covariance in zip(problem.exchangeable, estimate.exchangeable, strict=True):
        reached[group.parameters] = np.linalg.eigvalsh(covariance)[0] < ZERO
    names = name_parameters(model, reached)
    yield Finding.of(
        "boundary",
        len(names),
        f"At a boundary (a variance of zero, a correlation of +-1 or an infinite size): "
        f"{first_few(names, NAMED)}."
        if names
        else "No variance is at a boundary.",
        "This is common, and the coefficients stand. Judge these by their intervals in "
        "variance_components() and correlations(), or drop the terms that add nothing.",
        warn=bool(names),
    )


def weak_axes(fitted: Fitted) -> Iterator[Finding]:
    """Whether the last principal axis of each set of loadings would earn its keep by AIC."""
    model = fitted.model
    sets = [(f.term.label, f.parameters, f.mesh.size) for f in model.fields if f.kind == "factors"]
    if model.latent and fitted.problem.local and len(model.latent.loadings):
        latent = model.latent
        sets.insert(0, (latent.term.label, latent.loading_parameters, fitted.problem.local.n_units))
    for label, positions, n_units in sets:
        positions = positions[positions[:, 0] >= 0]
        n_species, d = positions.shape
        share, deviance = _last_axis(fitted, positions, n_units)
        weak = not deviance > 2 * (n_species - d + 1)
        verdict = "is weak: chance alone could give it" if weak else "stands out from chance"
        size = f", with {share:.1%} of the shared variance," * (d > 1)
        yield Finding.of(
            "weak_axes",
            share,
            f"Axis {d} of {label}{size} {verdict}.",
            f"d may be too high for the data. Lower it to d = {d - 1} and use isdm.compare."
            if d > 1
            else "The species share little variation. Remove the factor and use isdm.compare.",
            warn=weak,
        )


def _last_axis(fitted: Fitted, positions: Index, n_units: int) -> tuple[float, float]:
    """Its share of the variance, and about the deviance that dropping it would cost.

    The variance along an axis acts as a sample variance of `n_units` with noise taken out, and
    its standard error tells how much of that sample variance is signal.
    """
    left, sizes, right = np.linalg.svd(fitted.estimate.params[positions], full_matrices=False)
    slopes, flat = np.outer(left[:, -1], right[-1]).ravel(), positions.ravel()
    error = np.sqrt(slopes @ fitted.estimate.covariance[np.ix_(flat, flat)] @ slopes)
    signal = np.minimum(sizes[-1] / (2 * error) / np.sqrt(n_units / 2), 0.999)
    deviance = n_units * (signal / (1 - signal) + np.log1p(-signal))
    return sizes[-1] ** 2 / (sizes**2).sum(), deviance


def shared_effort(fitted: Fitted) -> Iterator[Finding]:
    """Unmodelled effort raises every species together, which records cannot tell from ecology."""
    model = fitted.model
    if not model.latent or not len(model.latent.loadings) or len(model.species) < 3:
        return
    if any(source.is_survey for source in model.spec.sources.values()):
        return
    agreement = _agreement(pick(fitted.estimate.params, model.latent.loading_parameters))
    yield Finding.of(
        "shared_effort",
        agreement,
        "The main axis has loadings all of one sign. From records alone that is what shared "
        "recording effort looks like, and the positive correlations may be no more than that."
        if agreement == 1
        else "The main axis has loadings of both signs, unlike shared recording effort.",
        "Model effort in bias=, with an offset, (1 | cell) or spatial(x, y), or add a survey.",
        warn=agreement == 1,
    )


def _agreement(loadings: Array) -> float:
    """The share of species on the commoner side of the first principal axis."""
    first = np.linalg.svd(loadings[loadings.any(axis=1)], full_matrices=False).U[:, 0]
    return float(max((first > 0).mean(), (first < 0).mean()))
