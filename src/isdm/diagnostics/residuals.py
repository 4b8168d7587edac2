"""Randomised quantile residuals (Dunn and Smyth), which are standard normal under a true model.

A residual is where its observation falls in a distribution that is marginal over the local effects
and conditional on one draw from the posterior of the global ones. Conditioning on modes instead
would pull every residual towards zero.
"""

from __future__ import annotations

import warnings

import numpy as np
import pandas as pd
from scipy import special

from isdm.arrays import Array
from isdm.diagnostics.cells import has_cells, in_cells
from isdm.engine.cells import Rows
from isdm.engine.problem import Block
from isdm.engine.workers import Workers, working
from isdm.errors import DataError, DataWarning
from isdm.families import Density
from isdm.inference.fitted import Fitted
from isdm.inference.prediction.linear import by_effect, global_shift, local_variance
from isdm.inference.prediction.scales import marginal
from isdm.inference.seeds import Seed, generator
from isdm.inference.user_rows import first_visits, label_cells, to_user_rows
from isdm.sources.kinds import check_choice

CHUNK_CELLS = 5000
REACH = 6.5
STEP = 0.4
TAIL = 1e-15
"""The smallest tail probability, which keeps residuals within eight."""


def residuals(
    fitted: Fitted, *, seed: Seed = None, scale: str = "normal"
) -> pd.Series | pd.DataFrame:
    """The residuals, laid out on the user's rows as `Fit.residuals` describes."""
    check_choice("scale", scale, ["normal", "uniform"])
    model = fitted.model
    if skipped := [name for name in model.spec.sources if not has_cells(model, name)]:
        message = (
            f"The records of {skipped} have no residuals, since they cannot be counted into cells. "
            "Give from_points coordinates in both tables, with coords=."
        )
        if len(skipped) == len(model.spec.sources):
            raise DataError(message)
        warnings.warn(message, DataWarning, stacklevel=3)
    if len(model.spec.sources) > 1:
        table = residual_table(fitted, seed=seed)
        levels = [table["source"], table.index.to_flat_index(), table["trait"]]
        index = pd.MultiIndex.from_arrays(levels, names=["source", "row", "trait"])
        return table["residual" if scale == "normal" else "quantile"].set_axis(index)
    ((name, (_, _, quantile)),) = _by_source(fitted, seed).items()
    values = special.ndtri(quantile) if scale == "normal" else quantile
    first = first_visits(model.observations[name])
    rows = to_user_rows(model, name, np.where(first, values[:, None], np.nan))
    return rows.rename("residual") if isinstance(rows, pd.Series) else rows


def residual_table(fitted: Fitted, *, seed: Seed = None) -> pd.DataFrame:
    """The same residuals with a row per observation, for plots and checks.

    The table has the user's index and the columns `source`, `position` (in the user's table),
    `row` (of the source's block), `trait`, `observed`, `fitted`, `quantile` and `residual`.
    `fitted` is the mean of the distribution that `quantile` refers to. Point records without
    coordinates have no rows.
    """
    tables = []
    for name, (observed, mean, quantile) in _by_source(fitted, seed).items():
        table, cells = label_cells(fitted.model, name, ~np.isnan(quantile))
        numbers = {"observed": observed[cells], "fitted": mean[cells], "quantile": quantile[cells]}
        tables.append(table.assign(source=name, row=cells[1], **numbers))
    columns = ["source", "position", "row", "trait", "observed", "fitted", "quantile"]
    table = pd.concat(tables)[columns] if tables else pd.DataFrame(columns=columns, dtype=float)
    return table.assign(residual=special.ndtri(table["quantile"].to_numpy()))


def _by_source(fitted: Fitted, seed: Seed) -> dict[str, Array]:
    """Each source's observed and fitted values and quantiles, ``(3, S, R)``."""
    # A stream of its own, lest the seed that simulated the data also randomise their residuals.
    (rng,) = generator(seed).spawn(1)
    model = fitted.model
    with working(None) as workers:
        effects = by_effect(fitted, fitted.effects.sample(rng)) if fitted.problem.effects else []
        return {
            name: _of_block(fitted, in_cells(model, name), effects, rng, workers)
            for name in model.spec.sources
            if has_cells(model, name)
        }


def _of_block(
    fitted: Fitted, block: Block, effects: list[Array], rng: np.random.Generator, workers: Workers
) -> Array:
    variance = local_variance(fitted) * (block.unit is not None)
    step = max(CHUNK_CELLS // len(variance), 1)

    def of_rows(start: int) -> Array:
        part = block.take(slice(start, start + step))
        shift = global_shift(fitted.problem, part, fitted.table, effects)
        rows = Rows.at(part, fitted.table, shift)
        density, eta = rows.density, rows.eta
        mean = density.mean(marginal(density.link, eta, np.broadcast_to(variance, eta.shape))[0])
        return np.stack([density.total, mean, *cdf_bounds(density, eta, np.sqrt(variance))])

    values = np.concatenate(list(workers.map(of_rows, range(0, block.n_rows, step))), axis=2)
    below, upto = values[2:]
    quantile = np.clip(below + rng.random(below.shape) * (upto - below), TAIL, 1 - TAIL)
    values[2] = np.where(block.observed, quantile, np.nan)
    return values[:3]


def cdf_bounds(density: Density, eta: Array, sd: Array) -> tuple[Array, Array]:
    """``P(Y < y)`` and ``P(Y <= y)`` when the predictor is normal about `eta` with this `sd`.

    As a function of the predictor, each falls from one to zero near the value that `y` suggests,
    and for a large count abruptly. The nodes ``z = centre + width sinh(t)`` crowd there.
    """
    y = density.total
    if not sd.any():
        return density.cdf(y - 1, eta), density.cdf(y, eta)
    if density.y.ndim == 3:  # a site has one state, however often it is detected
        suggested, sharpness = np.zeros_like(y), np.ones_like(y)
    else:
        share = y + 0.5 if density.link.name == "log" else (y + 0.5) / (density.trials + 1)
        suggested, sharpness = density.link(share), np.sqrt(y + 1)
    sd = np.maximum(sd, 1e-12)
    width = 1 / np.hypot(sd * sharpness, 0.5)
    # A fall that is gentle beside the normal itself needs no crowd.
    centre = np.clip((suggested - eta) / sd * (1 - width**2 / 4), -REACH / 2, REACH / 2)
    first, last = (np.arcsinh((end - centre) / width) for end in (-REACH, REACH))
    t = np.linspace(first, last, int((last - first).max() / STEP) + 2)
    z = centre + width * np.sinh(t)
    weights = np.cosh(t) * np.exp(-(z**2) / 2)
    weights /= weights.sum(axis=0)
    below, upto = ((weights * density.cdf(count, eta + sd * z)).sum(axis=0) for count in (y - 1, y))
    return below, upto
