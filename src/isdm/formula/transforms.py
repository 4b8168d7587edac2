"""Transforms that are fitted to data: ``scale``, ``center``, ``poly``, ``bs`` and ``ns``.

Each is fitted to values `x` that occur `weights` times, and gives what R gives on a table with
the values repeated so. Fitting raises ValueError, with the reason, if the data cannot support it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from isdm.arrays import Array

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

State = Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Transform:
    """`fit(x, weights, **options)` gives the state for `apply(x, state)`.

    `options` are in their positional order. A `basis` adds an axis of columns to `x`.
    """

    fit: Callable[..., State]
    apply: Callable[[Array, State], Array]
    options: tuple[str, ...] = ()
    basis: bool = False


def _require_distinct(x: Array, count: int) -> None:
    if (found := np.unique(x).size) < count:
        raise ValueError(f"it needs {count} distinct values and the observed rows have {found}")


def _fit_scale(x: Array, weights: Array, center: bool = True, scale: bool = True) -> State:
    _require_distinct(x, 2 if scale else 1)
    mean = np.average(x, weights=weights) if center else 0.0
    sd = np.sqrt(weights @ (x - mean) ** 2 / (weights.sum() - 1)) if scale else 1.0
    return {"mean": [mean], "sd": [sd]}


def _fit_center(x: Array, weights: Array) -> State:
    return _fit_scale(x, weights, scale=False)


def _scale(x: Array, state: State) -> Array:
    return (x - state["mean"][0]) / state["sd"][0]


def _fit_poly(x: Array, weights: Array, degree: int = 1, raw: bool = False) -> State:
    """The recurrence norm[j+1] p[j+1] = (x - shift[j]) p[j] - norm[j] p[j-1], orthonormal in p."""
    if raw:
        return {"powers": range(1, degree + 1)}
    _require_distinct(x, degree + 1)
    shifts, norms = [], [np.sqrt(weights.sum())]
    previous, current = np.zeros_like(x), np.full_like(x, 1 / norms[0])
    for _ in range(degree):
        shifts.append(weights @ (x * current**2))
        following = (x - shifts[-1]) * current - norms[-1] * previous
        norms.append(np.sqrt(weights @ following**2))
        previous, current = current, following / norms[-1]
    return {"shifts": shifts, "norms": norms}


def _poly(x: Array, state: State) -> Array:
    if "powers" in state:
        return x[..., None] ** np.array(state["powers"])
    norms = state["norms"]
    columns = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for j, shift in enumerate(state["shifts"]):
        columns.append(((x - shift) * columns[-1] - norms[j] * columns[-2]) / norms[j + 1])
    return np.stack(columns[2:], axis=-1)


def _quantiles(x: Array, weights: Array, probabilities: Array) -> Array:
    """R's default quantiles of the repeated values."""
    order = np.argsort(x)
    ends = np.cumsum(weights[order])
    whole, fraction = np.divmod(probabilities * (ends[-1] - 1), 1)
    below, above = x[order][np.searchsorted(ends, [whole, whole + 1], side="right")]
    return below + fraction * (above - below)


def _fit_spline(
    x: Array, weights: Array, df: int | None, knots: Sequence[float], degree: int, smallest: int
) -> State:
    """Knots for a spline that has `smallest` columns without any interior knot."""
    if df is not None and knots:
        raise ValueError("it takes df or knots, not both")
    if df is not None and df < smallest:
        raise ValueError(f"df must be at least its degree, {smallest}")
    _require_distinct(x, (df or smallest + len(knots)) + 1)
    inner = np.sort(knots)
    if df is not None:
        inner = _quantiles(x, weights, np.linspace(0, 1, df - smallest + 2)[1:-1])
    if (np.diff([x.min(), *inner, x.max()]) <= 0).any():
        raise ValueError(
            f"its knots {inner.tolist()} must differ and lie strictly between {x.min():g} and "
            f"{x.max():g}; lower df or give other knots"
        )
    return {"knots": [x.min()] * (degree + 1) + [*inner] + [x.max()] * (degree + 1)}


def _fit_bs(
    x: Array, weights: Array, df: int | None = None, knots: Sequence[float] = (), degree: int = 3
) -> State:
    return _fit_spline(x, weights, df, knots, degree, smallest=degree)


def _fit_ns(x: Array, weights: Array, df: int | None = None, knots: Sequence[float] = ()) -> State:
    return _fit_spline(x, weights, df, knots, degree=3, smallest=1)


def _b_splines(knots: Sequence[float]) -> BSpline:
    """All B-splines on `knots` but the first, which the intercept stands in for."""
    from scipy.interpolate import BSpline  # slow to import, and most formulas have no spline

    order = knots.count(knots[0])
    return BSpline(knots, np.eye(len(knots) - order)[:, 1:], order - 1)


def _bs(x: Array, state: State) -> Array:
    return _b_splines(state["knots"])(x)


def _ns(x: Array, state: State) -> Array:
    """The cubic splines with no curvature at the boundary, continued beyond it as lines."""
    splines = _b_splines(state["knots"])
    boundary = state["knots"][0], state["knots"][-1]
    natural = np.linalg.qr(splines(boundary, nu=2).T, mode="complete").Q[:, 2:]
    inside = np.clip(x, *boundary)
    return (splines(inside) + (x - inside)[..., None] * splines(inside, nu=1)) @ natural


TRANSFORMS = {
    "scale": Transform(_fit_scale, _scale, ("center", "scale")),
    "center": Transform(_fit_center, _scale),
    "poly": Transform(_fit_poly, _poly, ("degree", "raw"), basis=True),
    "bs": Transform(_fit_bs, _bs, ("df", "knots", "degree"), basis=True),
    "ns": Transform(_fit_ns, _ns, ("df", "knots"), basis=True),
}
