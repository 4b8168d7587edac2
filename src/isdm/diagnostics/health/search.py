"""Did the search end at a proper maximum?"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from isdm.diagnostics.health.finding import Finding
from isdm.diagnostics.health.runaway import (
    FEWEST_PRESENCES,
    name_parameters,
    rare_species,
    runaways,
)
from isdm.engine.estimate import CONVERGED
from isdm.engine.penalty import PENALTY_SD
from isdm.engine.screening import SAME_PEAK
from isdm.inference.fitted import Fitted
from isdm.sources.columns import first_few

NAMED = 12
"""The most species or parameters that a message lists."""


def convergence(fitted: Fitted) -> Iterator[Finding]:
    estimate = fitted.estimate
    failed = not estimate.converged
    action = "Refit with another seed. If that fails too, lower d or remove the weakest terms."
    if not estimate.refined:
        action = f"Use method='auto', which holds back runaway estimates. {action}"
    message = "The search did not converge." if failed else "The search converged."
    yield Finding.of("optimizer_convergence", not failed, message, action, warn=False, fail=failed)
    step = estimate.newton_step
    message = f"One more Newton step would move the estimates by {step:.2g} standard errors."
    yield Finding.of("gradient", step, message, action, warn=step > CONVERGED / 2, fail=failed)
    yield Finding.of(
        "pd_hessian",
        estimate.definite,
        "The information matrix is positive definite."
        if estimate.definite
        else "The information matrix is not positive definite: the data leave some combination "
        "of parameters undetermined, and its standard error is not valid.",
        "Lower d, set unique = FALSE, or remove a random term that duplicates another.",
        warn=False,
        fail=not estimate.definite,
    )


def starts(fitted: Fitted) -> Iterator[Finding]:
    values = fitted.estimate.start_values
    if len(values) < 2:
        return
    agreeing = np.count_nonzero(values >= values.max() - SAME_PEAK)
    message = f"{agreeing} of {len(values)} starts reached the best peak."
    if agreeing < len(values):
        gap = values.max() - values[values < values.max() - SAME_PEAK].max(initial=-np.inf)
        message += f" The next peak is {gap:.3g} lower in log-likelihood."
    action = "A higher peak may exist. Refit with a few other seeds and keep the highest llf."
    yield Finding.of("start_agreement", agreeing / len(values), message, action, warn=agreeing < 2)


def existence(fitted: Fitted) -> Iterator[Finding]:
    """Estimates that the data do not pin down: penalised, running away, thinly based or aliased."""
    model, estimate = fitted.model, fitted.estimate
    remedy = "Merge sparse factor levels, simplify rare species' terms, or pool them with pooled()."
    if estimate.refined:
        names = name_parameters(model, estimate.penalised)
        message = (
            f"Maximum likelihood has no usable estimate of {first_few(names, NAMED)}, as with a "
            f"rare or separated species. Each is penalised by a normal of sd {PENALTY_SD} on the "
            "scale of standardised covariates."
        )
        yield Finding.of(
            "penalised_parameters",
            len(names),
            message if names else "No estimate needed a penalty.",
            f"Trust their direction more than their size. {remedy}",
            warn=bool(names),
        )
    names = name_parameters(model, runaways(fitted))
    if names or not estimate.refined:
        message = (
            f"Running to infinity, as with a rare or separated species: {first_few(names, NAMED)}."
        )
        yield Finding.of(
            "runaway_estimates",
            len(names),
            message if names else "No estimate is running to infinity.",
            f"Use method='auto', which keeps them finite with a weak penalty. {remedy}",
            warn=False,
            fail=bool(names),
        )
    if names := rare_species(model):
        message = (
            f"Present in fewer than {FEWEST_PRESENCES} rows for each coefficient, so that Wald "
            f"intervals may mislead: {first_few(names, NAMED)}."
        )
        action = f"Use conf_int(method='profile'). {remedy}"
        yield Finding.of("rare_species", len(names), message, action, warn=True)
    if names := [c.name for c in model.coefficients if c.parameter is None]:
        message = f"Aliased with earlier terms, and so left out: {first_few(names, NAMED)}."
        action = "Remove the redundant terms, or read the earlier ones as including them."
        yield Finding.of("aliased_terms", len(names), message, action, warn=True)
