"""Poisson counts, and the points of a Poisson process."""

from __future__ import annotations

import numpy as np
from scipy import special

from isdm.arrays import Array
from isdm.families.density import Density

LARGEST_MEAN = 1e15
"""NumPy cannot draw counts far beyond this."""


class Poisson(Density):
    """``l = y eta - trials exp(eta)``."""

    links = ("log",)

    def constant(self) -> Array:
        return -special.gammaln(self.y + 1)

    def derivatives(self, eta: Array, order: int) -> list[Array]:
        mean = self.mean(eta)
        value = self.y * eta
        value -= mean
        return [value, self.y - mean] + ([-mean] * (order - 1) if order > 1 else [])

    def mean(self, eta: Array) -> Array:
        mean = np.exp(eta)
        complete = self.trials.size == 1 and self.trials.item() == 1
        return mean if complete else mean * self.trials

    def variance(self, eta: Array) -> Array:
        return self.mean(eta)

    def cdf(self, count: Array, eta: Array) -> Array:
        return np.where(count < 0, 0.0, special.pdtr(np.maximum(count, 0), self.mean(eta)))

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(np.minimum(self.mean(eta), LARGEST_MEAN))
