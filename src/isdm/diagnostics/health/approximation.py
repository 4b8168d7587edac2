"""Are the integrals over random effects accurate enough?"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from isdm.diagnostics.health.finding import Finding
from isdm.engine.accuracy import choose_rule, first_rule, tolerance
from isdm.engine.marginal import objective_for
from isdm.engine.workers import SERIAL
from isdm.inference.fitted import Fitted
from isdm.model import RandomEffect

NOTICEABLE_SHIFT = 0.1
MISLEADING_SHIFT = 1.0
"""In standard errors of a coefficient."""

THIN_LEVEL = 5
WIDE_SD = 1.0
"""Laplace errs for a level with fewer records than `THIN_LEVEL` once its effect is this wide."""

CELLS_PER_RANGE = 3
MOST_EXTENTS = 3


def quadrature(fitted: Fitted) -> Iterator[Finding]:
    estimate = fitted.estimate
    if fitted.problem.local is None or not estimate.refined:
        return
    error, allowed = estimate.quadrature_error, tolerance(fitted.problem)
    yield Finding.of(
        "quadrature",
        error,
        f"The log-likelihood is accurate to about {error:.2g}; the tolerance is {allowed:.2g}.",
        "No finer rule is affordable. Lower d, or ignore differences in AIC of about this size.",
        warn=error > allowed,
    )


def laplace(fitted: Fitted) -> Iterator[Finding]:
    """Take one Newton step on the refined likelihood, and see how far the coefficients go."""
    problem, estimate = fitted.problem, fitted.estimate
    if problem.local is None or estimate.refined or not np.isfinite(estimate.loglik):
        return
    rule = choose_rule(problem.without_effects(), estimate.params, first_rule(problem), SERIAL).rule
    loglik, gradient = objective_for(problem, rule)(estimate.params)
    to_user = fitted.model.to_user
    spread = to_user @ estimate.covariance
    shifts = np.abs(spread @ gradient) / np.sqrt(to_user.multiply(spread).sum(axis=1))
    shift = shifts[np.isfinite(shifts)].max(initial=0) if np.isfinite(loglik) else np.inf
    error = estimate.loglik - loglik
    yield Finding.of(
        "laplace_approximation",
        shift,
        f"Against quadrature, Laplace's approximation is off by {error:.3g} in log-likelihood, and "
        f"by up to about {shift:.2g} standard errors in a coefficient.",
        "Refit with method='auto'. Plain Laplace misleads on sparse counts and on binary data.",
        warn=shift > NOTICEABLE_SHIFT,
        fail=shift > MISLEADING_SHIFT,
    )


def thin_levels(fitted: Fitted) -> Iterator[Finding]:
    """Only the unit's effects get quadrature; any other grouping has Laplace by either method."""
    for random in fitted.model.random:
        if random.place == "global":
            records = _records_per_level(fitted, random)
            sd = np.linalg.norm(random.cholesky(fitted.estimate.params))
            yield Finding.of(
                "group_levels",
                records,
                f"The median level of {random.term.label} holds {records:g} records, and its "
                f"effects have an sd of {sd:.2g} on the link scale.",
                "Laplace's approximation may bias this variance. Merge levels, or make the term a "
                "plain intercept on the finest grouping, which is integrated by quadrature.",
                warn=records < THIN_LEVEL and sd > WIDE_SD,
            )


def _records_per_level(fitted: Fitted, random: RandomEffect) -> float:
    records = np.zeros((len(random.copies), len(random.grouping.levels)))
    for name, data in fitted.model.observations.items():
        if random.part.reaches(name):
            codes = random.grouping.codes(data.groups, data.n_rows)
            for copy, counts in zip(random.copy, data.y.sum(axis=1), strict=True):
                records[copy] += np.bincount(codes, counts, records.shape[1])
    return float(np.median(records))


def meshes(fitted: Fitted) -> Iterator[Finding]:
    params = fitted.estimate.params
    for field in fitted.model.fields:
        if fitted.errors[field.log_range] < 1e-6:
            continue  # a field with no variance has no range
        reach, spacing = np.exp(params[field.log_range]), field.mesh.spacing
        where = f"{field.term.label} in {field.part.name!r}"
        coarse = reach < CELLS_PER_RANGE * spacing
        yield Finding.of(
            "mesh_resolution",
            reach / spacing,
            f"The range of {where} is {reach:.3g}, or {reach / spacing:.2g} times the mesh's "
            f"spacing{', so the mesh is too coarse for it' * bool(coarse)}.",
            f"Refit with a finer mesh: resolution = {reach / (CELLS_PER_RANGE + 1):.2g}.",
            warn=coarse,
        )
        if reach > MOST_EXTENTS * field.extent:
            message = f"The range of {where} is {reach:.3g}; the data span only {field.extent:.3g}."
            action = "The field acts as a trend. Add the coordinates as fixed terms, or remove it."
            yield Finding.of("spatial_range", reach / field.extent, message, action, warn=True)
