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
from isdm.inference.user_rows import to_user_rows


def draw(
    fitted: Fitted,
    rng: np.random.Generator,
    *,
    params: Array | None = None,
    conditional: bool = False,
) -> Problem:
    """The fitted problem with new responses, drawn with new local and global effects.

    `params` replaces the estimates. With `conditional`, the global effects come from their
    posterior instead. The records of a point process become counts on its background rows.
    """
    problem = fitted.problem
    table = fitted.table if params is None else problem.table(params)
    if conditional and problem.effects:
        effects = by_effect(fitted, fitted.effects.sample(rng))
    else:
        effects = [_from_prior(effect, table, rng) for effect in problem.effects]
    responses = _responses(problem, table, effects, rng)
    blocks = (replace(block, y=y) for block, y in zip(problem.blocks, responses, strict=True))
    return replace(problem, blocks=tuple(blocks))


def simulate(
    fitted: Fitted, n: int = 1, *, seed: int | np.random.Generator | None = None
) -> pd.DataFrame | dict[str, pd.DataFrame]:
    """Draw `n` new sets of responses at the fitted rows.

    Units, groups and fields get new effects. The species stay who they are: their own slopes,
    from ``pooled()`` or ``(1 + x | trait)``, keep their estimates.

    Parameters
    ----------
    n : int
    seed : int, optional
        Without one, each call gives other numbers.

    Returns
    -------
    DataFrame, or with several sources a dict of them by name
        Indexed like the fitted table, with NaN where that gave no observation. For long data or
        one species the columns are ``0 .. n - 1``. For wide data they are ``(simulation, trait)``,
        so that ``result[0]`` is laid out like the response. Point records come as counts on the
        background's rows.
    """
    if not isinstance(n, Integral) or n < 1:
        raise DataError(f"n must be a whole number of simulations, at least 1, not {n!r}.")
    model, problem, rng = fitted.model, fitted.problem, np.random.default_rng(seed)
    require(16 * n * sum(block.y.size for block in problem.blocks), f"{n:,} simulations")
    of_species = [term for term in model.random if not term.grouping.columns]
    kept = {e for term in of_species for e in term.effects}
    kept |= {e for term in model.pooled for e in term.effects}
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
