"""New responses from a fitted model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np
import pandas as pd

from isdm.arrays import Array
from isdm.engine.cells import Rows
from isdm.engine.memory import require
from isdm.engine.problem import Effect, Problem
from isdm.errors import DataError
from isdm.inference.fitted import Fitted
from isdm.inference.prediction.linear import by_effect, global_shift
from isdm.inference.seeds import Seed, generator
from isdm.inference.user_rows import to_user_rows
from isdm.model import Model


def draw(fitted: Fitted, rng: np.random.Generator) -> Problem:
    """The fitted problem with new responses, drawn with new local and global effects.

    The records of a point process become counts on its background rows.
    """
    problem, table = fitted.problem, fitted.table
    effects = [_from_prior(effect, table, rng) for effect in problem.effects]
    responses = _responses(problem, table, effects, rng)
    blocks = (replace(block, y=y) for block, y in zip(problem.blocks, responses, strict=True))
    return replace(problem, blocks=tuple(blocks))


def simulate(
    fitted: Fitted, n: int = 1, *, seed: Seed = None
) -> pd.DataFrame | dict[str, pd.DataFrame]:
    """Draw `n` sets of responses, laid out on the user's rows as `Fit.simulate` describes."""
    if not isinstance(n, Integral) or n < 1:
        raise DataError(f"n must be a whole number of simulations, at least 1, not {n!r}.")
    model, problem = fitted.model, fitted.problem
    rng = np.random.default_rng() if seed is None else generator(seed)
    require(16 * n * sum(block.y.size for block in problem.blocks), f"{n:,} simulations")
    kept = _of_species(model)
    modes = by_effect(fitted, fitted.effects.mode) if kept else []
    tables: dict[str, list[pd.Series | pd.DataFrame]] = {name: [] for name in model.observations}
    for _ in range(n):
        effects = [
            modes[e] if e in kept else _from_prior(effect, fitted.table, rng)
            for e, effect in enumerate(problem.effects)
        ]
        responses = _responses(problem, fitted.table, effects, rng)
        for name, block, y in zip(tables, problem.blocks, responses, strict=True):
            tables[name].append(to_user_rows(model, name, np.where(block.trials > 0, y, np.nan)))
    joined = {
        name: pd.concat(parts, axis=1, keys=pd.RangeIndex(n, name="simulation"))
        for name, parts in tables.items()
    }
    return joined if len(joined) > 1 else joined.popitem()[1]


def with_species_known(fitted: Fitted) -> Fitted:
    """For `draw`: the species' own random and pooled slopes fixed at their estimates.

    Drawn afresh they would be other species, rarer or commoner, whose data say more or less.
    """
    model, problem = fitted.model, fitted.problem
    if not (known := _of_species(model)):
        return fitted
    modes, blocks = by_effect(fitted, fitted.effects.mode), []
    for block in problem.blocks:
        own = replace(block, components=tuple(c for c in block.components if c.effect in known))
        offset = block.mean.offset + global_shift(problem, own, fitted.table, modes)
        others = tuple(c for c in block.components if c.effect not in known)
        blocks.append(replace(block, mean=replace(block.mean, offset=offset), components=others))
    return Fitted(replace(model, problem=replace(problem, blocks=tuple(blocks))), fitted.estimate)


def with_responses(problem: Problem, drawn: Problem) -> Problem:
    pairs = zip(problem.blocks, drawn.blocks, strict=True)
    return replace(problem, blocks=tuple(replace(block, y=new.y) for block, new in pairs))


def _of_species(model: Model) -> set[int]:
    """The global effects that are the species' own intercepts and slopes."""
    random = {e for term in model.random if not term.grouping.columns for e in term.effects}
    return random | {e for term in model.pooled for e in term.effects}


def _from_prior(effect: Effect, table: Array, rng: np.random.Generator) -> Array:
    if effect.mesh is None:
        return rng.standard_normal((effect.n_copies, effect.size))
    return effect.mesh.sample(float(table[0, effect.log_range]), effect.n_copies, rng)


def _responses(
    problem: Problem, table: Array, effects: Sequence[Array], rng: np.random.Generator
) -> list[Array]:
    """Each block's responses, given the global `effects` and with new local ones."""
    if local := problem.local:
        scores = rng.standard_normal((len(local.loadings), local.n_units))
        by_unit = table[:, local.loadings] @ scores
        if local.unique is not None:
            by_unit += table[:, [local.unique]] * rng.standard_normal(by_unit.shape)
    responses = []
    for block in problem.blocks:
        rows = Rows.at(block, table)
        eta = rows.eta + global_shift(problem, block, table, effects)
        if local and block.unit is not None:
            eta += by_unit[:, block.unit]
        responses.append(rows.density.sample(eta, rng))
    return responses
