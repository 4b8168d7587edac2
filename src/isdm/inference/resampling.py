"""The parametric bootstrap: one seeded mechanism under every test and interval that simulates."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from isdm.arrays import Array
from isdm.engine.refit import Refitter
from isdm.errors import DataError, FitWarning
from isdm.inference.fitted import Fitted
from isdm.inference.intervals import tails
from isdm.inference.parallel import run
from isdm.inference.replica import simulated_model
from isdm.inference.seeds import generator
from isdm.inference.simulation import draw
from isdm.inference.subsets import fit_again
from isdm.sources import PresencePoints

T = TypeVar("T")

MOST_REPLICATES = 1_000_000
TIE = 1e-9
"""Statistics this close, relative to their size, differ by rounding alone."""


@dataclass(frozen=True)
class Replicates(Generic[T]):
    """The `values` of the replicates that succeeded, in order, and how many did not."""

    values: list[T]
    n_failed: int


def replicate(
    task: Callable[[np.random.Generator], T | None],
    n_boot: int,
    *,
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Replicates[T]:
    """Call `task` with each of `n_boot` generators, which depend on `seed` alone.

    A task whose refit fails returns None. Failures are counted, with a `FitWarning`.

    Examples
    --------
    >>> len(replicate(lambda rng: rng.normal(), 5, seed=1).values)
    5
    """
    if not isinstance(n_boot, Integral) or not 1 <= n_boot <= MOST_REPLICATES:
        raise DataError(f"n_boot must be a whole number from 1 to {MOST_REPLICATES:,}: {n_boot!r}.")
    generators = generator(seed).spawn(n_boot)
    results = run(partial(_attempt, task), generators, "Resampling", n_jobs, progress)
    values = [value for value in results if value is not None]
    if n_failed := n_boot - len(values):
        warnings.warn(
            f"{n_failed} of {n_boot} refits failed, so the result rests on the other "
            f"{len(values)}. If many fail, simplify the model; check() says where.",
            FitWarning,
            stacklevel=2,
        )
    return Replicates(values, n_failed)


def _attempt(task: Callable[[np.random.Generator], T | None], rng: np.random.Generator) -> T | None:
    try:
        return task(rng)
    except np.linalg.LinAlgError:
        return None


def tail_probability(observed: Array, null: Array) -> Array:
    """How often `null` ``(n, ...)`` reaches `observed`, which counts as a draw: so never zero."""
    reached = (null >= observed - TIE * np.abs(observed)).sum(axis=0)
    return np.where(np.isnan(observed) | (len(null) == 0), np.nan, (1 + reached) / (1 + len(null)))


@dataclass(frozen=True)
class Bootstrap:
    """A statistic of a fit, and of refits to data simulated from it.

    Attributes
    ----------
    observed : Series
    replicates : DataFrame
        A row per successful refit, and a column per entry of the statistic.
    n_failed : int
    """

    observed: pd.Series
    replicates: pd.DataFrame
    n_failed: int

    @property
    def std_error(self) -> pd.Series:
        return self.replicates.std()

    @property
    def p_value(self) -> pd.Series:
        """The chance under the fitted model of a value at least as large as the observed one."""
        chances = tail_probability(self.observed.to_numpy(), self.replicates.to_numpy())
        return pd.Series(chances, self.observed.index)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile intervals, as `lower` and `upper`."""
        bounds = self.replicates.quantile(list(tails(alpha)))
        return bounds.set_axis(["lower", "upper"]).T

    @property
    def table(self) -> pd.DataFrame:
        columns = {"observed": self.observed, "std_error": self.std_error, **self.conf_int()}
        return pd.DataFrame(columns | {"p_value": self.p_value})

    def __repr__(self) -> str:
        counts = f"{len(self.replicates)} refits, {self.n_failed} failed"
        return f"Parametric bootstrap ({counts})\n{self.table}"


def bootstrap(
    fitted: Fitted,
    statistic: Callable[[Any], Any],
    n_boot: int = 200,
    *,
    wrap: Callable[[Fitted], Any] = lambda fitted: fitted,
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Bootstrap:
    """Apply `statistic` to ``wrap(fitted)``, and likewise to `n_boot` refits to simulated data."""
    observed = _as_series(statistic(wrap(fitted)))
    refitter = Refitter(fitted.problem, fitted.estimate)
    has_points = any(isinstance(s, PresencePoints) for s in fitted.model.spec.sources.values())

    def task(rng: np.random.Generator) -> pd.Series | None:
        model = simulated_model(fitted.model, draw(fitted, rng))
        if has_points:  # they became counts, which are laid out differently
            again = fit_again(Fitted(model, fitted.estimate), model.spec.sources, model.species)
        else:
            again = Fitted(model, refitter.fit(model.problem))
        return _as_series(statistic(wrap(again))) if again.estimate.converged else None

    drawn = replicate(task, n_boot, seed=seed, n_jobs=n_jobs, progress=progress)
    rows = pd.DataFrame(drawn.values, columns=observed.index, dtype=float)
    return Bootstrap(observed, rows.reset_index(drop=True), drawn.n_failed)


def _as_series(value: Any) -> pd.Series:
    if isinstance(value, pd.DataFrame):
        value = value.stack(future_stack=True)
    try:
        return pd.Series(value if hasattr(value, "keys") else np.ravel(value)).astype(float)
    except (TypeError, ValueError) as error:
        raise DataError(f"statistic must return numbers alone: {error}") from error
