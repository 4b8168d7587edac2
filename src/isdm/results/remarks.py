"""The sentences of a summary: what was fitted, and what a reader must know to read it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations, compress

from isdm.diagnostics.health.runaway import failure
from isdm.diagnostics.health.search import NAMED, convergence, existence
from isdm.diagnostics.health.variances import boundaries
from isdm.engine.rules import nodes
from isdm.families import Family
from isdm.inference.fitted import Fitted
from isdm.model import Model
from isdm.results.tables import criteria
from isdm.sources import Occupancy, PresencePoints
from isdm.sources.columns import first_few


def overview(fitted: Fitted) -> Iterator[str]:
    model, estimate = fitted.model, fitted.estimate
    if not estimate.converged:
        yield "FAILED: the fit did not converge, so its estimates are unreliable. See check()."
    yield f"Formula: {model.spec.formula}"
    if model.spec.one_table:
        yield f"Family: {_family(model.family(None))}"
    units = ""
    if model.units:
        units = f" in {len(model.units.levels):,} units ({':'.join(model.units.columns)})"
    yield f"Data: {model.nobs:,} observations of {len(model.species)} species{units}"
    yield f"Method: {'auto' if estimate.refined else 'laplace'} ({_integration(fitted)})"
    aic, bic = criteria(fitted)
    yield (
        f"Log-likelihood: {estimate.loglik:.2f}   AIC: {aic:.2f}   BIC: {bic:.2f}   "
        f"Parameters: {estimate.n_free}   Converged: {'yes' if estimate.converged else 'no'}"
    )


def cautions(fitted: Fitted) -> Iterator[str]:
    """Those findings of `check` that cost nothing."""
    if fitted.estimate.converged and (running := failure(fitted)):
        yield f"{running} They are marked unreliable."
    for finding in (*convergence(fitted), *existence(fitted), *boundaries(fitted)):
        if finding.status != "PASS" and finding.component not in ("gradient", "runaway_estimates"):
            yield finding.message
    for name in fitted.model.single_visit:
        yield f"Source {name!r} has single visits: only a covariate tells detection from occupancy."


def sources(model: Model) -> Iterator[str]:
    for name, source in model.spec.sources.items():
        kind = (
            "PresenceOnly, points" if isinstance(source, PresencePoints) else type(source).__name__
        )
        formulas = ((key, source.option(key)) for key in ("bias", "effects", "detection"))
        own = "".join(f"; {key} {text}" for key, text in formulas if text)
        yield f"{name}: {kind} ({_family(model.family(name))}), {len(source.data):,} rows{own}"
    common = model.units_in_common()
    for a, b in combinations(common.index, 2):
        yield (
            f"Units in common: {common.loc[a, b]:,} between {a!r} (of {common.loc[a, a]:,}) and "
            f"{b!r} (of {common.loc[b, b]:,})."
        )


def scale(model: Model) -> Iterator[str]:
    """What the coefficients apply to, and what the intercepts are per."""
    if shared := model.shared_slopes():
        yield f"Slopes shared by all species: {', '.join(shared)}."
    first = next(iter(model.spec.sources.values()))
    if model.spec.one_table or (isinstance(first, Occupancy) and first.state_link != "cloglog"):
        return
    if not model.relative.all():
        per = "plot, since no area was given" if model.per_plot else "unit of area"
        yield f"Intensity is per {model.area_unit or per}."
    if model.relative.any():
        names = first_few(list(compress(model.species, model.relative)), NAMED)
        which = "" if model.relative.all() else f" for {names}"
        yield f"Intensity is relative{which}: with no survey, an intercept includes effort."


def unique_terms(model: Model) -> Iterator[str]:
    """For which species ``Psi`` was left out although the formula did not say so, and why."""
    denied = model.latent.denied if model.latent else {}
    for reason in dict.fromkeys(denied.values()):
        names = [name for name, own in denied.items() if own == reason]
        which = "every species" if len(names) == len(model.species) else first_few(names, NAMED)
        yield f"Psi is left out for {which}, since the data cannot identify it: {reason}."


def _family(family: Family) -> str:
    return f"{family.name}, {family.link.name} link"


def _integration(fitted: Fitted) -> str:
    local, rule, parts = fitted.problem.local, fitted.estimate.rule, []
    if local and fitted.estimate.refined:
        counts = {
            "for the scores": len(nodes(len(local.loadings), rule.scores)),
            "for each unique term": len(nodes(int(local.unique is not None), rule.unique)),
        }
        levels = " and ".join(f"{n} nodes {what}" for what, n in counts.items() if n > 1)
        parts.append(f"adaptive quadrature with {levels}")
    elif local:
        return "plain Laplace approximation"
    if fitted.problem.effects:
        parts.append("Laplace approximation for groups and fields")
    return "; ".join(parts) or "no integral to approximate"
