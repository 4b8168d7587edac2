"""What the species seen at a new unit say about its latent effects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from isdm.engine.posterior import UnitPosterior, unit_posterior
from isdm.engine.rules import Rule, orders
from isdm.errors import DataError
from isdm.inference.fitted import Fitted
from isdm.inference.prediction.linear import by_effect, global_shift, local_variance, posterior_at
from isdm.inference.prediction.request import chosen_species
from isdm.model import Encoded
from isdm.model.grouping import Grouping

Seen: TypeAlias = str | Sequence[Any] | pd.DataFrame
Given: TypeAlias = Seen | Mapping[str, Seen]

MOST_NODES = 150
UNIQUE_NODES = 7


@dataclass(frozen=True)
class Evidence:
    """The posterior of the local effects at the `units` where something was seen."""

    fitted: Fitted
    units: Grouping
    posterior: UnitPosterior

    def at(self, encoded: Encoded) -> UnitPosterior:
        """By row, with the prior where nothing was seen."""
        data = encoded.observations
        unit = self.units.codes(data.groups, data.n_rows)
        unit = np.where(unit < len(self.units.levels), unit, -1)
        return posterior_at(self.posterior, unit, local_variance(self.fitted))


def condition(
    fitted: Fitted, newdata: pd.DataFrame, given: Given, source: str | None, exclude: frozenset[str]
) -> tuple[pd.DataFrame, Evidence]:
    """`newdata` with its units named, and what `given` says about them."""
    model = fitted.model
    if model.units is None:
        raise DataError(
            "given= needs latent() in the formula, through which species inform others. Refit "
            "with it, or leave given= out."
        )
    if not isinstance(given, Mapping):
        names = list(model.spec.sources)
        if source is None and len(names) > 1:
            raise DataError(f"Say which source saw them, as in given={{{names[-1]!r}: ...}}.")
        given = {source or names[0]: given}
    columns = model.units.columns
    if model.trait not in newdata and not any(isinstance(s, pd.DataFrame) for s in given.values()):
        own = {name: np.arange(len(newdata)) for name in columns if name not in newdata}
        newdata = newdata.assign(**own)
    tables = [seen if isinstance(seen, pd.DataFrame) else newdata for seen in given.values()]
    if not given or not all(name in table for name in columns for table in (newdata, *tables)):
        raise DataError(f"given= needs observations, and the unit {list(columns)} in every table.")
    seen = [_observed(fitted, newdata, name, what, exclude) for name, what in given.items()]
    units = Grouping.learn(model.units.part, columns, (e.observations.groups for e in seen))
    return newdata, Evidence(fitted, units, _posterior(fitted, units, seen))


def _posterior(fitted: Fitted, units: Grouping, seen: Sequence[Encoded]) -> UnitPosterior:
    """Of the local effects at `units`, with the global ones at their mode."""
    local, blocks, n_units = fitted.problem.local, [], len(units.levels)
    assert local is not None
    for encoded in seen:
        unit = units.codes(encoded.observations.groups, encoded.block.n_rows)
        n_units = max(n_units, int(unit.max(initial=0)) + 1)
        blocks.append(replace(encoded.block, unit=unit).take(np.argsort(unit, kind="stable")))
    problem = replace(fitted.problem, blocks=tuple(blocks), local=replace(local, n_units=n_units))
    effects = by_effect(fitted, fitted.effects.mode) if problem.effects else []
    shifts = [
        global_shift(problem, block, fitted.table, effects) + np.zeros(block.n_rows)
        for block in blocks
    ]
    return unit_posterior(problem, fitted.estimate.params, _rule(fitted), shifts)


def _observed(
    fitted: Fitted, newdata: pd.DataFrame, source: str, seen: Seen, exclude: frozenset[str]
) -> Encoded:
    """The observations to condition on. They keep the terms that the prediction excludes."""
    model = fitted.model
    assert model.units is not None
    if not exclude.isdisjoint(model.units.columns):
        raise DataError(f"given= works through {list(model.units.columns)}: do not exclude it.")
    table = seen if isinstance(seen, pd.DataFrame) else newdata
    encoded = model.encode(table, source, response=True)
    block, used = encoded.block, encoded.valid
    if block.unit is None:
        raise DataError(
            f"Source {source!r} does not see the units' effects, so it cannot be given. "
            "Give what another source saw."
        )
    if not isinstance(seen, pd.DataFrame):
        chosen = chosen_species(model, seen, "given")
        used = used & chosen[:, None]
        if (blank := chosen & ~(block.observed & used).any(axis=1)).any():
            names = np.array(model.species)[blank].tolist()
            raise DataError(f"given names {names}, but the new data hold no observation of them.")
    used = used if block.y.ndim == 2 else used[:, None]
    return replace(encoded, block=replace(block, y=block.y * used, trials=block.trials * used))


def _rule(fitted: Fitted) -> Rule:
    """A few species leave the scores vaguer than all did in the fit, which takes more nodes."""
    local, rule = fitted.problem.local, fitted.estimate.rule
    assert local is not None
    d = len(local.loadings)
    affordable = [order for order in orders(d) if order**d <= MOST_NODES and order < 20]
    unique = 1 if local.unique is None else max(rule.unique, UNIQUE_NODES)
    return Rule(max(rule.scores, orders(d)[0], *affordable), unique)
