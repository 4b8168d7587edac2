"""A Matern field of smoothness one on a rectangular lattice.

With lumped mass ``C`` and stiffness ``G``, the stochastic PDE gives the precision

    Q = (kappa^2 C + 2 G + G C^-1 G / kappa^2) / (4 pi),    kappa = sqrt(8) / range

for a field of unit variance. On a lattice both matrices are Kronecker products of one-dimensional
ones, so ``log det Q`` comes from two small eigenproblems.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from isdm.arrays import Array, Mask

BUFFER_NODES = 4
BUFFER_SHARE = 0.5
"""The lattice's free edge inflates the variance, so it lies this share of the extent away."""


@dataclass(frozen=True)
class Mesh:
    """Nodes at every pair of ``x`` and ``y``, numbered along the shorter axis first."""

    x: Array
    y: Array

    @classmethod
    def covering(cls, points: Array, spacing: float) -> Mesh:
        """Evenly spaced nodes over ``points`` ``(n, 2)``, in a buffer of ever wider cells."""
        low, high = points.min(axis=0), points.max(axis=0)
        reach = max(BUFFER_SHARE * float((high - low).max()), BUFFER_NODES * spacing)
        buffer = np.geomspace(spacing, reach, BUFFER_NODES)
        axes = []
        for start, stop in zip(low, high, strict=True):
            cells = max(int(np.ceil((stop - start) / spacing - 1e-9)), 1)
            inner = (start + stop) / 2 + spacing * (np.arange(cells + 1) - cells / 2)
            axes.append(np.concatenate([inner[0] - buffer[::-1], inner, inner[-1] + buffer]))
        return cls(*axes)

    @property
    def size(self) -> int:
        return len(self.x) * len(self.y)

    @property
    def spacing(self) -> float:
        return float(np.diff(self.x).min())

    @property
    def bandwidth(self) -> int:
        """How far apart in the numbering two nodes can be and still share an entry of ``Q``."""
        return 2 * min(len(self.x), len(self.y))

    def contains(self, points: Array) -> Mask:
        return np.all(
            (points >= [self.x[0], self.y[0]]) & (points <= [self.x[-1], self.y[-1]]), axis=1
        )

    def weights(self, points: Array) -> sparse.csr_array:
        """Bilinear interpolation from nodes to ``points``; a row of zeros outside the mesh."""
        inside = self.contains(points)
        corners, shares = [], []
        for axis, values in zip(self._axes, points.T[self._order], strict=True):
            values = np.where(inside, values, axis[0])
            cell = np.clip(np.searchsorted(axis, values) - 1, 0, len(axis) - 2)
            share = (values - axis[cell]) / (axis[cell + 1] - axis[cell])
            corners.append(np.stack([cell, cell + 1], axis=1))
            shares.append(np.stack([1 - share, share], axis=1) * inside[:, None])
        nodes = corners[0][:, :, None] * len(self._axes[1]) + corners[1][:, None, :]
        weights = shares[0][:, :, None] * shares[1][:, None, :]
        return sparse.csr_array(
            (weights.ravel(), nodes.ravel(), 4 * np.arange(len(points) + 1)),
            shape=(len(points), self.size),
        )

    @cached_property
    def matrices(self) -> tuple[sparse.csr_array, sparse.csr_array, sparse.csr_array]:
        """``C``, ``G`` and ``G C^-1 G``, which `precision_weights` combines into ``Q``."""
        (mass_a, stiff_a), (mass_b, stiff_b) = map(_elements, self._axes)
        mass = np.kron(mass_a, mass_b)
        stiffness = sparse.csr_array(
            sparse.kron(sparse.csr_array(stiff_a), sparse.diags_array(mass_b), format="csr")
            + sparse.kron(sparse.diags_array(mass_a), sparse.csr_array(stiff_b), format="csr")
        )
        squared = stiffness @ sparse.diags_array(1 / mass) @ stiffness
        return sparse.csr_array(sparse.diags_array(mass)), stiffness, sparse.csr_array(squared)

    @staticmethod
    def precision_weights(log_range: float) -> tuple[Array, Array]:
        """The weights of `matrices` in ``Q``, and their derivatives in the log range."""
        kappa2 = 8 * np.exp(-2 * log_range)
        weights = np.array([kappa2, 2, 1 / kappa2]) / (4 * np.pi)
        return weights, weights * [-2, 0, 2]

    def log_determinant(self, log_range: float) -> tuple[float, float]:
        """``log det Q`` and its derivative in the log range."""
        kappa2 = 8 * np.exp(-2 * log_range)
        shifted = kappa2 + self._spectrum
        value = np.log(self.matrices[0].diagonal() * shifted**2 / (4 * np.pi * kappa2)).sum()
        return float(value), float((2 - 4 * kappa2 / shifted).sum())

    def sample(self, log_range: float, copies: int, rng: np.random.Generator) -> Array:
        """Independent fields at the nodes, ``(copies, size)``."""
        kappa2 = 8 * np.exp(-2 * log_range)
        (_, first), (_, second) = self._eigen
        noise = rng.standard_normal((copies, self.size))
        noise *= np.sqrt(4 * np.pi * kappa2) / (kappa2 + self._spectrum)
        return (first @ noise.reshape(copies, len(first), -1) @ second.T).reshape(copies, -1)

    @property
    def _order(self) -> slice:
        return slice(None, None, 1 if len(self.x) >= len(self.y) else -1)

    @property
    def _axes(self) -> tuple[Array, ...]:
        return tuple([self.x, self.y][self._order])

    @cached_property
    def _eigen(self) -> list[tuple[Array, Array]]:
        return [linalg.eigh(stiff, np.diag(mass)) for mass, stiff in map(_elements, self._axes)]

    @cached_property
    def _spectrum(self) -> Array:
        (first, _), (second, _) = self._eigen
        return np.maximum(np.add.outer(first, second).ravel(), 0)


def _elements(axis: Array) -> tuple[Array, Array]:
    """Lumped mass and stiffness of linear elements along one axis."""
    widths = np.diff(axis)
    difference = np.diff(np.eye(len(axis)), axis=0)
    return np.abs(difference).T @ widths / 2, difference.T @ (difference / widths[:, None])
