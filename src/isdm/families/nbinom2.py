"""Negative binomial counts with variance ``mean + mean^2 / size``."""

from __future__ import annotations

import numpy as np
from scipy import special

from isdm.arrays import Array
from isdm.families.links import Link
from isdm.families.poisson import LARGEST_MEAN, Poisson

LARGEST_SIZE = 1e8
STIRLING_SIZE = 300
"""Above this size, differences of log-gamma functions lose more digits than Stirling's series."""


class NegativeBinomial(Poisson):
    """``l = y eta - (y + size) log(1 + mean / size)``.

    The auxiliary predictor is ``1 / sqrt(size)``, of either sign, so that the Poisson limit is an
    ordinary point. The nuisance is ``alpha = 1 / size``.
    """

    def __init__(self, link: Link, y: Array, trials: Array, auxiliary: Array | None) -> None:
        super().__init__(link, y, trials, auxiliary)
        assert auxiliary is not None
        self.root = np.broadcast_to(auxiliary, self.y.shape)
        self.alpha = self.root**2 + 1 / LARGEST_SIZE
        self.size = 1 / self.alpha

    def level(self) -> Array:
        """``log Gamma(y + size) - log Gamma(size) - y log(size)``."""
        many = self.y > 1
        y, size = self.y[many], self.size[many]
        level = np.zeros_like(self.y)
        level[many] = np.where(
            size < STIRLING_SIZE,
            special.gammaln(y + size) - special.gammaln(size) - y * np.log(size),
            (y + size - 0.5) * np.log1p(y / size) - y - y / (12 * size * (y + size)),
        )
        return level

    def derivatives(self, eta: Array, order: int) -> list[Array]:
        mean = self.mean(eta)
        excess = self.alpha * mean
        shrink = 1 / (1 + excess)
        terms = [self.y * eta - (self.y + self.size) * np.log1p(excess), (self.y - mean) * shrink]
        if order > 1:
            second = -(1 + self.alpha * self.y) * mean * shrink**2
            terms += [second, second * (2 * shrink - 1)]
        return terms[: order + 1]

    def nuisance(self, eta: Array, order: int) -> list[Array]:
        mean = self.mean(eta)
        excess = self.alpha * mean
        damped = mean / (1 + excess)
        terms = [np.log1p(excess) * self.size**2 - (self.y + self.size) * damped]
        if order:
            shrink = 1 / (1 + excess)
            terms.append(-(self.y - mean) * damped * shrink)
            terms.append(damped * shrink * (2 * (1 + self.alpha * self.y) * damped - self.y))
        return terms

    def pull(self, nuisance: Array, level: float) -> Array:
        many = self.y > 1
        y, size = self.y[many], self.size[many]
        in_size = np.where(
            size < STIRLING_SIZE,
            special.digamma(y + size) - special.digamma(size) - y / size,
            (np.log1p(y / size) - y / size)
            + y / (2 * size * (y + size))
            + (1 / size**2 - 1 / (y + size) ** 2) / 12,
        )
        in_alpha = np.array(nuisance)
        in_alpha[many] -= level * size**2 * in_size
        return 2 * self.root * in_alpha

    def auxiliary_information(self, eta: Array) -> Array:
        alpha = np.maximum(self.alpha, 0.05)
        mean = self.mean(eta)
        return 2 * alpha * (mean / (1 + alpha * mean)) ** 2

    def crude(self) -> tuple[Array, float]:
        return super().crude()[0], 0.8

    def variance(self, eta: Array) -> Array:
        mean = self.mean(eta)
        return mean + self.alpha * mean**2

    def cdf(self, count: Array, eta: Array) -> Array:
        success = 1 / (1 + self.alpha * self.mean(eta))
        below = special.betainc(self.size, np.maximum(count, 0) + 1, success)
        return np.where(count < 0, 0.0, below)

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        rate = rng.gamma(self.size, self.alpha * self.mean(eta))
        return rng.poisson(np.minimum(rate, LARGEST_MEAN))
