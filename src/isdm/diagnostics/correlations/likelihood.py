"""Likelihood intervals for all correlations between species at once, without refitting.

A pair's correlation depends on its two species' loadings and unique variances. Taken as quadratic
in those, the log-likelihood makes their confidence region an ellipsoid, cut off where a variance
would be negative. The interval is the range of the correlation over that region.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from isdm.arrays import Array, Index
from isdm.diagnostics.link_residual import residual_slopes
from isdm.inference.boundary import Normal, in_variances
from isdm.inference.fitted import Fitted
from isdm.inference.latent import Factors, pick

ROUNDS = 5
"""Of the search for each bound. One is not enough where a loading may be near zero."""

STOPS = np.linspace(0.2, 1, 5)
"""Where each radius is evaluated. A correlation can turn back before the edge."""

BOUNDARY_WEIGHT = 0.5
"""How far to trust the score of a variance at zero. The likelihood flattens away from zero, so in
simulations the whole score makes the intervals too short on that side, and none too long."""

PAIRS_PER_CHUNK = 4000


def likelihood_bounds(
    fitted: Fitted,
    factors: Factors,
    source: str | None,
    residual: Array,
    pairs: Index,
    quantile: float,
) -> Array:
    """The lower and upper bounds ``(2, n)`` for `pairs` ``(n, 2)`` of species.

    `residual` is the link residual of `source`. It counts as known unless it rests on a size.
    """
    normal, (sizes, slopes) = in_variances(fitted), residual_slopes(fitted, source)
    estimate = pick(normal.values, np.column_stack([factors.loadings, factors.unique]))
    estimate[:, -1] += residual
    floor = np.full(estimate.shape, -np.inf)
    floor[:, -1] = np.where(sizes < 0, residual, 0)
    shifts = Normal(_boundary_shifts(normal, quantile), normal.covariance)
    shifts = shifts.times(_by_species(factors, sizes, slopes, len(normal.values)))
    places = np.arange(estimate.size).reshape(estimate.shape)
    bounds = np.empty((2, len(pairs)))
    for first in range(0, len(pairs), PAIRS_PER_CHUNK):
        chunk = slice(first, first + PAIRS_PER_CHUNK)
        own = np.ascontiguousarray(places[pairs[chunk]].transpose(1, 2, 0))
        shape = quantile**2 * shifts.covariance[own[:, :, None, None], own]
        start = estimate.take(own)
        region = _Region(start + shifts.values[own], shape, floor.take(own))
        for row, side in enumerate((-1, 1)):
            bounds[row, chunk] = side * np.fmax.reduce(
                side * np.array([*region.search(start, side)])
            )
    return np.clip(bounds, -1, 1)


def _boundary_shifts(normal: Normal, quantile: float) -> Array:
    """A likelihood that already falls at a variance of zero reaches its bound this much sooner."""
    error = np.sqrt(np.abs(np.diag(normal.covariance)))
    fall = np.maximum(-normal.score * error, 0)
    return BOUNDARY_WEIGHT * error * (np.hypot(quantile, fall) - fall - quantile)


def _by_species(factors: Factors, sizes: Index, slopes: Array, n_params: int) -> sparse.csr_array:
    """Takes changes in the parameters to each species' loadings and its own variance in all."""
    n_species, d = factors.loadings.shape
    columns = np.column_stack([factors.loadings, factors.unique, sizes])
    weights = np.column_stack([np.ones((n_species, d + 1)), slopes])
    rows = np.arange(n_species)[:, None] * (d + 1) + np.minimum(np.arange(d + 2), d)
    used, shape = columns >= 0, (n_species * (d + 1), n_params)
    return sparse.csr_array((weights[used], (rows[used], columns[used])), shape=shape)


@dataclass(frozen=True, eq=False)
class _Region:
    """An ellipsoid for each of ``n`` pairs, above a `floor`.

    A point is ``(2, d + 1, n)``: each species' loadings, then its own variance. `shape` has the
    first two axes twice.
    """

    centre: Array
    shape: Array
    floor: Array

    def search(self, point: Array, side: int) -> Iterator[Array]:
        """The correlations met on the way up (`side` 1) or down (-1), by conditional gradients."""
        # From +-1 the gradient cannot see a change of sign, which that of the covariance can.
        yield from self._along(self._radius(side * _covariance_gradient(point)))
        for _ in range(ROUNDS):
            radius = self._radius(side * _correlation_gradient(point))
            yield from self._along(radius)
            point = np.maximum((point + self.centre + radius) / 2, self.floor)

    def _radius(self, gradient: Array) -> Array:
        """From the centre to where the ellipsoid reaches furthest along `gradient`."""
        radius = np.einsum("aibjn,bjn->ain", self.shape, gradient)
        square = np.einsum("ain,ain->n", gradient, radius)
        return radius * np.where(square > 1e-20, square**-0.5, 0)

    def _along(self, radius: Array) -> Iterator[Array]:
        for stop in STOPS:
            yield _correlation(np.maximum(self.centre + stop * radius, self.floor))


def _moments(point: Array) -> tuple[Array, Array]:
    """The covariance ``(n,)`` and the two variances ``(2, n)``."""
    loadings = point[:, :-1]
    return (loadings[0] * loadings[1]).sum(axis=0), (loadings**2).sum(axis=1) + point[:, -1]


def _correlation(point: Array) -> Array:
    covariance, variances = _moments(point)
    return covariance / np.sqrt(variances[0] * variances[1])


def _covariance_gradient(point: Array) -> Array:
    gradient = point[::-1].copy()
    gradient[:, -1] = 0
    return gradient


def _correlation_gradient(point: Array) -> Array:
    """Times the product of the two standard deviations."""
    covariance, variances = _moments(point)
    halves = point.copy()
    halves[:, -1] = 0.5
    return _covariance_gradient(point) - covariance * halves / variances[:, None]
