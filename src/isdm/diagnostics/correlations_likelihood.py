"""Likelihood intervals for all correlations between species at once, without refitting.

A pair's correlation depends on its two species' loadings and unique variances. Taken as quadratic
in those, the log-likelihood makes their confidence region an ellipsoid, cut off where a variance
would be negative. The interval is the range of the correlation along two diameters of that
ellipsoid: the steepest for the correlation, and the steepest for the covariance. The second
decides the sign, which the first cannot see from +-1.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from isdm.arrays import Array, Index
from isdm.diagnostics.link_residual import residual_slopes
from isdm.inference.fitted import Fitted
from isdm.inference.latent import Factors, pick
from isdm.inference.variances import Normal, in_variances

STOPS = np.linspace(-1, 1, 17)
"""Where each diameter is evaluated. A correlation can turn back before the end."""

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
    sizes, slopes = residual_slopes(fitted, source)
    normal = _by_species(in_variances(fitted), factors, residual, sizes, slopes)
    places = np.arange(len(normal.values)).reshape(len(factors.unique), -1)
    floor = np.where(sizes < 0, residual, 0)
    bounds = np.empty((2, len(pairs)))
    for first in range(0, len(pairs), PAIRS_PER_CHUNK):
        chunk = slice(first, first + PAIRS_PER_CHUNK)
        own = places[pairs[chunk].T].transpose(0, 2, 1)
        covariance = normal.covariance[own[:, :, None, None], own]
        bounds[:, chunk] = _range(normal.values[own], covariance, floor[pairs[chunk].T], quantile)
    return np.clip(bounds, -1, 1)


def _by_species(
    normal: Normal, factors: Factors, residual: Array, sizes: Index, slopes: Array
) -> Normal:
    """Each species' loadings, followed by its unique variance plus its link residual."""
    n_species, d = factors.loadings.shape
    columns = np.column_stack([factors.loadings, factors.unique, sizes])
    weights = np.column_stack([np.ones((n_species, d + 1)), slopes])
    rows = np.arange(n_species)[:, None] * (d + 1) + np.minimum(np.arange(d + 2), d)
    used, shape = columns >= 0, (n_species * (d + 1), len(normal.values))
    linear = normal.times(sparse.csr_array((weights[used], (rows[used], columns[used])), shape))
    values = pick(normal.values, columns[:, :-1])
    values[:, -1] += residual
    return Normal(values.ravel(), linear.covariance)


def _range(centre: Array, covariance: Array, floor: Array, quantile: float) -> Array:
    """`centre` is ``(2, d + 1, n)`` for ``n`` pairs, and `covariance` has its first axes twice."""
    seen = []
    for gradient in _gradients(centre):
        step = np.einsum("aibjn,bjn->ain", covariance, gradient)
        variance = np.einsum("ain,ain->n", gradient, step)
        step *= np.where(variance > 1e-20, quantile / np.sqrt(variance), 0)
        seen += [_correlation(centre + stop * step, floor) for stop in STOPS]
    return np.array([np.min(seen, axis=0), np.max(seen, axis=0)])


def _correlation(point: Array, floor: Array) -> Array:
    loadings = point[:, :-1]
    variances = (loadings**2).sum(axis=1) + np.maximum(point[:, -1], floor)
    return (loadings[0] * loadings[1]).sum(axis=0) / np.sqrt(variances[0] * variances[1])


def _gradients(point: Array) -> tuple[Array, Array]:
    """The directions in which the correlation and the covariance grow."""
    loadings = point[:, :-1]
    of_covariance, of_variances = np.zeros_like(point), np.ones_like(point)
    of_covariance[:, :-1], of_variances[:, :-1] = loadings[::-1], 2 * loadings
    variances = (loadings**2).sum(axis=1) + point[:, -1]
    covariance = (loadings[0] * loadings[1]).sum(axis=0)
    return of_covariance - covariance * of_variances / (2 * variances[:, None]), of_covariance
