"""The joint mode of each unit's local effects, for many units at once.

With scores ``z`` ``(d, n)``, unique terms ``e`` ``(S, n)`` and ``W = -l''`` per cell, the negative
Hessian of ``h = l - z'z / 2 - e'e / 2`` reduces to one ``d x d`` matrix per unit:

    D = 1 + psi^2 W        w = W / D        M = I + Lambda' diag(w) Lambda
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from isdm.arrays import Array
from isdm.engine.cells import Cells

MOST_STEPS = 200
LONGEST_STEP = 4.0
"""In the predictor. Newton's method overshoots an exponential from below without bound."""


@dataclass(frozen=True)
class Curvature:
    """``W``, ``D`` and ``w`` ``(S, n)``, and a triangular ``root`` with ``root root' = M^-1``."""

    cells: Cells
    W: Array
    D: Array
    w: Array
    root: Array

    @classmethod
    def of(cls, cells: Cells, W: Array, root: Array | None = None) -> Curvature:
        D = 1 + cells.unique**2 * W
        w = W / D
        if root is None:
            root = inverse_root(weighted_products(cells.loadings, w))
        return cls(cells, W, D, w, root)

    @classmethod
    def safe(cls, cells: Cells, W: Array) -> Curvature:
        """Exact, except that negative ``W`` is clipped in units where ``h`` is barely concave."""
        exact = cls.of(cells, W)
        if W.min() >= 0:
            return exact
        concave = (exact.D > 0.01).all(axis=0) & (np.abs(exact.root) < 10).all(axis=(0, 1))
        return exact if concave.all() else cls.of(cells, np.where(concave, W, np.maximum(W, 0)))

    def solve_scores(self, in_z: Array, in_e: Array) -> Array:
        reduced = in_z - self.cells.loadings.T @ (self.cells.unique * self.w * in_e)
        return self.times_covariance(reduced)

    def solve_unique(self, z: Array, in_e: Array) -> Array:
        return in_e / self.D - self.cells.unique * self.w * (self.cells.loadings @ z)

    def times_covariance(self, vector: Array) -> Array:
        half = np.einsum("jin,j...n->i...n", self.root, vector)
        return np.einsum("ijn,j...n->i...n", self.root, half)


@dataclass(frozen=True)
class Mode:
    """A point ``(z, e)``, with ``h`` ``(n,)`` and the cells' ``a = l'`` and ``W`` there."""

    z: Array
    e: Array
    h: Array
    a: Array
    W: Array
    etas: list[Array]
    slopes: tuple[Array, ...]

    @classmethod
    def at(cls, cells: Cells, z: Array, e: Array) -> Mode:
        etas = cells.predictors(cells.effect(z, e))
        values, slopes, curvatures = cells.derivatives(etas, 2)
        h = cells.sum([value.sum(axis=0) for value in values])
        h = h - (np.einsum("in,in->n", z, z) + np.einsum("sn,sn->n", e, e)) / 2
        return cls(z, e, h, cells.sum(slopes), -cells.sum(curvatures), etas, slopes)


def find_mode(cells: Cells, z: Array, e: Array, tolerance: float) -> Mode:
    """Damped Newton steps from ``(z, e)``, until one moves no predictor by ``tolerance``."""
    point = Mode.at(cells, z, e)
    if not point.W.max() < 1e7:  # a start left behind by very different parameters
        origin = Mode.at(cells, 0 * z, 0 * e)
        better = point.h > origin.h
        point = Mode.at(cells, z * better, e * better)
    for _ in range(MOST_STEPS):
        curvature = Curvature.safe(cells, point.W)
        in_e = cells.unique * point.a - point.e
        step_z = curvature.solve_scores(cells.loadings.T @ point.a - point.z, in_e)
        step_e = curvature.solve_unique(step_z, in_e)
        reach = np.abs(cells.effect(step_z, step_e)).max(axis=0)
        longest = reach.max()
        if longest > 0.5:
            point = _search(cells, point, step_z, step_e, reach)
        else:
            point = Mode.at(cells, point.z + step_z, point.e + step_e)
        if not longest > tolerance:
            break
    return point


def _search(cells: Cells, start: Mode, step_z: Array, step_e: Array, reach: Array) -> Mode:
    """Shorten each unit's step until it climbs."""
    length = LONGEST_STEP / np.maximum(reach, LONGEST_STEP)
    for _ in range(8):
        point = Mode.at(cells, start.z + length * step_z, start.e + length * step_e)
        worse = (point.h < start.h) & (length * reach > 0.1)
        if not worse.any():
            break
        length = np.where(worse, length / 3, length)
    return point


def weighted_products(loadings: Array, weights: Array) -> Array:
    """``Lambda' diag(weights) Lambda`` for each unit, ``(d, d, n)``."""
    d = loadings.shape[1]
    return (outer_rows(loadings).T @ weights).reshape(d, d, weights.shape[-1])


def quadratic_forms(loadings: Array, matrices: Array) -> Array:
    """``lambda[s]' matrices[n] lambda[s]``, ``(S, n)``."""
    return outer_rows(loadings) @ matrices.reshape(-1, matrices.shape[-1])


def outer_rows(loadings: Array) -> Array:
    return (loadings[:, :, None] * loadings[:, None, :]).reshape(len(loadings), -1)


def inverse_root(products: Array) -> Array:
    """Upper-triangular ``L`` with ``L L' = (I + products)^-1``, overwriting ``products``.

    Elimination over the few dimensions with the many units as vectors is several times faster
    than LAPACK on each small matrix.
    """
    root = np.zeros_like(products)
    for j in range(len(products)):
        root[j, j] = 1
        pivot = products[j, j] + 1
        if j + 1 < len(products):
            ratios = products[j, j + 1 :] / pivot
            root[:, j + 1 :] -= root[:, j, None] * ratios
            products[j + 1 :, j + 1 :] -= ratios[:, None] * products[j, j + 1 :]
        root[:, j] /= np.sqrt(pivot)
    return root
