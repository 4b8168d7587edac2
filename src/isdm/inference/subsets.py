"""The same model fitted from scratch to some of its sources, or to some of their rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from isdm.engine.estimate import estimate
from isdm.engine.workers import working
from isdm.errors import DataError
from isdm.inference.fitted import Fitted
from isdm.inference.seeds import fixed_seed
from isdm.model import build_model
from isdm.sources import Source


def refit(
    fitted: Fitted,
    sources: str | Sequence[str] | None = None,
    *,
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Fitted:
    """Fit the same model to the `sources` that are named, by default all."""
    known = fitted.model.spec.sources
    names = [sources] if isinstance(sources, str) else list(known if sources is None else sources)
    if not names or any(not isinstance(name, str) or name not in known for name in names):
        raise DataError(f"sources must list one or more of {list(known)}, not {names}.")
    chosen = {name: source for name, source in known.items() if name in names}
    model = fitted.model
    held = [model.observations[name].listed for name in chosen]
    species = [name for s, name in enumerate(model.species) if any(own[s] for own in held)]
    return fit_again(fitted, chosen, species, seed, n_jobs, progress)


def fit_again(
    fitted: Fitted,
    sources: Mapping[str, Source],
    species: Sequence[str],
    seed: int | None = None,
    n_jobs: int | None = 1,
    progress: bool | None = False,
) -> Fitted:
    """The model for `species`, fitted to `sources` from scratch: no old response has a say."""
    old = fitted.model
    spec = replace(old.spec, sources=sources, species=tuple(species) if old.named else ())
    with working(n_jobs, progress) as workers:
        model = build_model(spec, old.encoder)
        refined = fitted.estimate.refined
        found = estimate(model.problem, refined=refined, seed=fixed_seed(seed), workers=workers)
    return Fitted(model, found)
