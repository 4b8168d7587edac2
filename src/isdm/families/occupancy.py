"""Detection histories: a site is occupied or not, and each visit may miss the species."""

from __future__ import annotations

from typing import Any

import numpy as np

from isdm.arrays import Array
from isdm.families.binomial import log_choose
from isdm.families.density import Density
from isdm.families.links import Link, Logit


class Occupancy(Density):
    """``l = log(psi)`` at a site with a detection, and ``log(1 - psi + psi missed)`` elsewhere.

    ``y``, ``trials`` and the auxiliary logit of detection are ``(S, V, R)``. ``missed`` is the
    chance that every visit to an occupied site fails, and its log is the nuisance.
    """

    links = ("cloglog", "logit")

    def __init__(self, link: Link, y: Array, trials: Array, auxiliary: Array | None) -> None:
        super().__init__(link, y, trials, auxiliary)
        assert auxiliary is not None
        self.trials = np.broadcast_to(self.trials, self.y.shape)
        self.logit = auxiliary
        log_miss, slope = Logit().log_failure(auxiliary, 1)
        self.detection = -slope
        self.log_missed = (self.trials * log_miss).sum(axis=1)
        self.missed = np.exp(np.maximum(self.log_missed, -300))
        self.detected = self.y.any(axis=1)
        self._last: tuple[Array, Array, Array] | None = None
        self._seen: Any = (..., *np.nonzero(self.detected))

    def constant(self) -> Array:
        return log_choose(self.trials, self.y).sum(axis=1)

    def level(self) -> Array:
        return self.detected * ((self.y * self.logit).sum(axis=1) + self.log_missed)

    def derivatives(self, eta: Array, order: int) -> list[Array]:
        b = self.link.log_failure(eta, order)
        empty, blank, share = self._blank(b[0])
        self._last = eta, empty, blank
        terms = [np.log(blank), share * b[1]]
        if order > 1:
            spread = share * (1 - share) * b[1]
            terms.append(share * b[2] + spread * b[1])
        if order > 2:
            terms.append(share * b[3] + spread * (3 * b[2] + (1 - 2 * share) * b[1] ** 2))
        for term, seen in zip(terms, self.link.log_success(eta[self._seen], order), strict=True):
            term[self._seen] = seen
        return terms

    def nuisance(self, eta: Array, order: int) -> list[Array]:
        if order or self._last is None or self._last[0] is not eta:
            b = self.link.log_failure(eta, 2)
            empty, blank, share = self._blank(b[0])
        else:  # at many nodes, straight after `derivatives`
            _, empty, blank = self._last
        ratio = np.where(self.detected, 0.0, self.missed) / blank
        terms = [ratio * (1 - empty)]
        if order:
            change = -ratio * empty / blank
            terms += [change * b[1], change * (b[2] + (1 - 2 * share) * b[1] ** 2)]
        return terms

    def pull(self, nuisance: Array, level: float) -> Array:
        occupied = nuisance + level * self.detected
        return level * self.y - occupied[:, None] * self.trials * self.detection

    def auxiliary_information(self, eta: Array) -> Array:
        spread = self.trials * self.detection * (1 - self.detection)
        return self.occupied(eta)[:, None] * spread

    def crude(self) -> tuple[Array, float]:
        visited = self.trials.any(axis=1).sum(axis=-1)
        return self.link((self.detected.sum(axis=-1) + 0.5) / (visited + 1)), 0.0

    def occupied(self, eta: Array) -> Array:
        """Probability that each site is occupied, given its detections."""
        return np.where(self.detected, 1.0, self.nuisance(eta, 0)[0])

    @property
    def total(self) -> Array:
        return self.y.sum(axis=1)

    def mean(self, eta: Array) -> Array:
        return self.link.inverse(eta) * (self.trials * self.detection).sum(axis=1)

    def variance(self, eta: Array) -> Array:
        psi, hits = self.link.inverse(eta), self.trials * self.detection
        within = (hits * (1 - self.detection)).sum(axis=1)
        return psi * within + psi * (1 - psi) * hits.sum(axis=1) ** 2

    def cdf(self, count: Array, eta: Array) -> Array:
        # The detections at an occupied site are a sum of binomials: invert its generating function.
        n = int(self.trials.sum(axis=1).max()) + 1
        below = np.zeros(count.shape)
        for k in range(n):
            root = np.exp(2j * np.pi * k / n)
            generating = ((1 + self.detection * (root - 1)) ** self.trials).prod(axis=1)
            partial = np.cumsum(root ** -np.arange(n))
            below += (generating * partial[np.clip(count, 0, n - 1).astype(int)]).real / n
        return np.where(count < 0, 0.0, 1 - self.link.inverse(eta) * (1 - np.clip(below, 0, 1)))

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        occupied = rng.random(eta.shape) < self.link.inverse(eta)
        return rng.binomial(self.trials.astype(int), occupied[:, None] * self.detection)

    def _blank(self, log_empty: Array) -> tuple[Array, Array, Array]:
        """Chances of an empty site and of a blank history, and the part that ``eta`` can move."""
        empty = np.exp(log_empty)
        movable = (1 - self.missed) * empty
        blank = self.missed + movable
        return empty, blank, movable / blank
