"""Quadrature rules for a standard normal, from one node (Laplace) upwards."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement, product
from math import comb, factorial

import numpy as np
from numpy.polynomial import hermite_e
from scipy import optimize

from isdm.arrays import Array

ORDERS = (3, 4, 5, 7, 9, 12, 16, 21, 28, 37, 49)
MOST_NODES = 2500
MOST_MOMENTS = 800
NEGLIGIBLE_WEIGHT = 1e-10


@dataclass(frozen=True)
class Rule:
    """The orders of the rules for the scores and for the unique terms.

    A rule of order ``n`` is exact for polynomials of degree ``2 n - 1``, as are ``n``
    Gauss-Hermite nodes in one dimension. With ``clipped``, the determinant of the global effects
    counts no negative curvature even where there are no local effects to integrate.
    """

    scores: int = 1
    unique: int = 1
    clipped: bool = False


LAPLACE = Rule()


@dataclass(frozen=True)
class Nodes:
    """Points ``(Q, d)`` and log weights ``(Q,)`` that sum, as weights, to one."""

    points: Array
    log_weights: Array

    def __len__(self) -> int:
        return len(self.points)

    @property
    def log_ratios(self) -> Array:
        """Log weights for an integrand that still holds its own normal density."""
        return self.log_weights + (self.points**2).sum(axis=1) / 2


def orders(dimension: int) -> list[int]:
    """The orders on offer, from the cheapest that improves on Laplace."""
    if dimension == 0:
        return [1]
    if dimension < 5:
        return [order for order in ORDERS if order**dimension <= MOST_NODES]
    return [3, *(order for order in ORDERS[1:] if _n_moments(dimension, order) <= MOST_MOMENTS)]


@cache
def nodes(dimension: int, order: int) -> Nodes:
    """The smallest rule of this order that is on offer. Its weights are all positive."""
    if dimension == 0 or order == 1:
        points, weights = np.zeros((1, dimension)), np.ones(1)
    elif dimension > 2 and order == 3:
        points, weights = _axes_and_corners(dimension)
    elif dimension < 5:
        points, weights = _tensor(dimension, order)
    else:
        points, weights = _matched(dimension, order)
    return Nodes(points, np.log(weights / weights.sum()))


def _tensor(dimension: int, order: int) -> tuple[Array, Array]:
    """Gauss-Hermite on every axis, less the far corners."""
    x, w = hermite_e.hermegauss(order)
    index = np.indices((order,) * dimension).reshape(dimension, -1).T
    weights = (w / w.sum())[index].prod(axis=1)
    kept = (weights > NEGLIGIBLE_WEIGHT) | (dimension == 1)
    return x[index[kept]], weights[kept]


def _axes_and_corners(dimension: int) -> tuple[Array, Array]:
    """The ``2 d + 2^d`` points on the axes and at a cube's corners that match five degrees."""
    d = dimension
    axes = np.sqrt((d + 2) / 2) * np.vstack([np.eye(d), -np.eye(d)])
    corners = np.sqrt((d + 2) / (d - 2)) * np.array(list(product((-1, 1), repeat=d)))
    weights = np.repeat([4, (d - 2) ** 2 / 2**d], [2 * d, 2**d])
    return np.vstack([axes, corners]), weights


def _matched(dimension: int, order: int) -> tuple[Array, Array]:
    """Mirrored pairs of points, at most one for each even moment that they must match.

    Non-negative least squares picks them from a fixed cloud, so their number grows as a
    polynomial in the dimension.
    """
    degrees = np.array([
        np.bincount(np.array(axes, dtype=int), minlength=dimension)
        for total in range(0, 2 * order, 2)
        for axes in combinations_with_replacement(range(dimension), total)
    ])  # fmt: skip
    cloud = 1.4 * np.random.default_rng(0).standard_normal((6 * len(degrees), dimension))
    norms = np.sqrt([float(factorial(k)) for k in range(2 * order)])
    basis = hermite_e.hermevander(cloud, 2 * order - 1) / norms
    moments = basis[:, np.arange(dimension), degrees].prod(axis=2).T
    scale = 1 / np.linalg.norm(moments, axis=0)
    weights = scale * optimize.nnls(moments * scale, np.eye(len(degrees))[0])[0]
    kept = weights > 0
    return np.vstack([cloud[kept], -cloud[kept]]), np.tile(weights[kept], 2)


def _n_moments(dimension: int, order: int) -> int:
    return sum(comb(total + dimension - 1, total) for total in range(0, 2 * order, 2))
