"""Link functions, with log-probabilities and their first three derivatives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from isdm.arrays import Array

LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


@dataclass(frozen=True)
class Link(ABC):
    """Takes a mean to the linear predictor."""

    name: ClassVar[str]
    variance: ClassVar[float] = np.inf
    """Of the noise that, added to the predictor and cut at zero, gives a binary response."""

    @abstractmethod
    def __call__(self, mean: Array) -> Array: ...

    @abstractmethod
    def inverse(self, eta: Array) -> Array: ...

    def log_success(self, eta: Array, order: int) -> list[Array]:
        """``log p`` and its derivatives up to ``order``, from 1 to 3."""
        raise TypeError(f"The {self.name} link does not give a probability.")

    def log_failure(self, eta: Array, order: int) -> list[Array]:
        """``log(1 - p)`` and its derivatives; by default those of a symmetric link."""
        mirrored = self.log_success(-eta, order)
        return [-term if k % 2 else term for k, term in enumerate(mirrored)]


class Log(Link):
    name = "log"

    def __call__(self, mean: Array) -> Array:
        return np.log(mean)

    def inverse(self, eta: Array) -> Array:
        return np.exp(eta)


class Logit(Link):
    name = "logit"
    variance = np.pi**2 / 3

    def __call__(self, mean: Array) -> Array:
        return special.logit(mean)

    def inverse(self, eta: Array) -> Array:
        return special.expit(eta)

    def log_success(self, eta: Array, order: int) -> list[Array]:
        odds = np.exp(np.minimum(-eta, 500))
        p = 1 / (1 + odds)
        q = odds * p
        terms = [np.minimum(np.log(p), eta), q]
        if order > 1:
            terms += [-p * q, p * q * (p - q)]
        return terms[: order + 1]


class Probit(Link):
    name = "probit"
    variance = 1.0

    def __call__(self, mean: Array) -> Array:
        return special.ndtri(mean)

    def inverse(self, eta: Array) -> Array:
        return special.ndtr(eta)

    def log_success(self, eta: Array, order: int) -> list[Array]:
        log_p = special.log_ndtr(eta)
        hazard = np.exp(-0.5 * eta * eta - LOG_ROOT_TWO_PI - log_p)
        terms = [log_p, hazard]
        if order > 1:
            second = -hazard * (eta + hazard)
            terms += [second, -second * (eta + 2 * hazard) - hazard]
        return terms[: order + 1]


class Cloglog(Link):
    name = "cloglog"
    variance = np.pi**2 / 6

    def __call__(self, mean: Array) -> Array:
        return np.log(-np.log1p(-mean))

    def inverse(self, eta: Array) -> Array:
        return -np.expm1(-np.exp(np.minimum(eta, 50)))

    def log_success(self, eta: Array, order: int) -> list[Array]:
        bounded = np.clip(eta, -500, 6)
        rate = np.exp(bounded)
        p = -np.expm1(-rate)
        first = rate * np.exp(-rate) / p
        terms = [np.log(p) + np.minimum(eta - bounded, 0), first]
        if order > 1:
            slope = 1 - rate - first
            second = first * slope
            terms += [second, second * slope - first * (rate + second)]
        return terms[: order + 1]

    def log_failure(self, eta: Array, order: int) -> list[Array]:
        return [-np.exp(np.minimum(eta, 100))] * (order + 1)


LINKS: dict[str, Link] = {link.name: link for link in (Log(), Logit(), Probit(), Cloglog())}
