"""Estimates that the data do not pin down: finding them, and naming them as the user would."""

from __future__ import annotations

import warnings
from collections import Counter

import numpy as np

from isdm.arrays import Mask
from isdm.engine.penalty import Penalty
from isdm.errors import FitWarning
from isdm.inference.fitted import Fitted
from isdm.model import Model
from isdm.sources.columns import first_few

NOTABLE_SHARE = 0.3
"""A parameter matters to a coefficient if it supplies this much of its standard error."""

FEWEST_PRESENCES = 5
"""For each coefficient of a species. With fewer, Wald intervals are not to be relied on."""


def runaways(fitted: Fitted) -> Mask:
    """The parameters that call for the penalty and do not have it."""
    estimate = fitted.estimate
    penalty = Penalty(estimate.centre, estimate.penalised)
    runaway = penalty.diverged(fitted.problem, estimate.params)
    runaway |= penalty.unbounded(fitted.problem, estimate.params, fitted.errors)
    wanted = penalty.widened(fitted.problem, runaway)
    return wanted.marked & ~penalty.marked


def affected(fitted: Fitted, parameters: Mask) -> Mask:
    """The user's coefficients that owe much to these parameters, as an intercept may to a slope."""
    squares, variance = fitted.model.to_user.power(2), fitted.errors**2
    own = [c.parameter is not None and parameters[c.parameter] for c in fitted.model.coefficients]
    share = squares @ (variance * parameters) > NOTABLE_SHARE**2 * (squares @ variance)
    return np.array(own, bool) | share


def owners(model: Model) -> list[str | None]:
    """The species that each coefficient is about, or None if several share it."""
    lone = model.species[0] if len(model.species) == 1 else None
    return [c.trait or lone for c in model.coefficients]


def rare_species(model: Model) -> list[str]:
    """Those present in too few rows, over all sources, for the coefficients that they have."""
    presences = np.sum([o.y.any(axis=1).sum(axis=1) for o in model.observations.values()], axis=0)
    own = Counter(owners(model))
    pairs = zip(model.species, presences, strict=True)
    return [name for name, n in pairs if n < FEWEST_PRESENCES * own[name]]


def name_parameters(model: Model, chosen: Mask) -> list[str]:
    """What the chosen parameters are, each name once."""
    names = {c.parameter: c.name for c in model.coefficients}
    by_species = [(f"size in {name}", d.parameters) for name, d in model.dispersion.items()]
    by_species += [(field.term.label, field.parameters) for field in model.fields]
    if latent := model.latent:
        by_species += [("loadings", latent.loading_parameters), ("psi", latent.unique_parameters)]
    for what, parameters in by_species:
        shared = np.ptp(parameters[parameters >= 0]) == 0 if (parameters >= 0).any() else True
        for (species, *_), k in np.ndenumerate(parameters):
            names[k] = what if shared else f"{what} of {model.species[species]}"
    for field in model.fields:
        names[field.log_range] = f"range of {field.term.label}"
    for random in model.random:
        own = random.factor if random.coefficients is None else random.coefficients
        names |= dict.fromkeys(own.ravel().tolist(), random.term.label)
    for pooled in model.pooled:
        names |= dict.fromkeys(pooled.parameters, pooled.term.label)
    return list(dict.fromkeys(names[k] for k in np.flatnonzero(chosen).tolist()))


def failure(fitted: Fitted) -> str:
    """Why the fit cannot be used as it stands, or nothing."""
    if not fitted.estimate.converged:
        return "The fit did not converge, so its estimates are unreliable."
    if (running := runaways(fitted)).any():
        names = first_few(name_parameters(fitted.model, running))
        return f"The data give no finite estimate of {names}."
    return ""


def warn_of_failure(fitted: Fitted) -> None:
    """Warn, at the user's own call, of a fit that cannot be used as it stands."""
    if reason := failure(fitted):
        warnings.warn(f"{reason} See check().", FitWarning, stacklevel=3)
