"""Successes out of trials, presence and absence among them."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from isdm.arrays import Array
from isdm.families.density import Density


class Binomial(Density):
    """``l = y log p + (trials - y) log(1 - p)``."""

    links = ("logit", "probit", "cloglog")

    def constant(self) -> Array:
        return log_choose(self.trials, self.y)

    def derivatives(self, eta: Array, order: int) -> list[Array]:
        failures = self.trials - self.y
        terms = [failures * term for term in self.link.log_failure(eta, order)]
        # Most observations have no success, and need no second evaluation of the link.
        seen = self._seen
        for term, success in zip(terms, self.link.log_success(eta[seen], order), strict=True):
            term[seen] += self.y[seen] * success
        return terms

    def variance(self, eta: Array) -> Array:
        p = self.link.inverse(eta)
        return self.trials * p * (1 - p)

    def cdf(self, count: Array, eta: Array) -> Array:
        capped = np.clip(count, 0, self.trials)
        below = special.bdtr(capped, self.trials.astype(int), self.link.inverse(eta))
        return np.where(count < 0, 0.0, below)

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        return rng.binomial(self.trials.astype(int), self.link.inverse(eta))

    @cached_property
    def _seen(self) -> Any:
        return (..., *np.nonzero(self.y))


def log_choose(trials: Array, y: Array) -> Array:
    return special.gammaln(trials + 1) - special.gammaln(y + 1) - special.gammaln(trials - y + 1)
