"""What every family provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from isdm.arrays import Array
from isdm.families.links import Link


class Density(ABC):
    """Observations ``(S, R)`` whose log-density is ``constant() + level() + l(eta)``.

    ``eta`` may carry leading axes, one per quadrature rule. Whatever else the density depends on
    (detection, size) reaches ``l`` through one *nuisance* number per observation, so the engine
    differentiates all families alike. An observation with no trial adds nothing.
    """

    links: ClassVar[tuple[str, ...]]

    def __init__(self, link: Link, y: Array, trials: Array, auxiliary: Array | None) -> None:
        self.link = link
        self.y = np.ascontiguousarray(y, dtype=float)
        self.trials = np.asarray(trials, dtype=float)

    @abstractmethod
    def constant(self) -> Array:
        """The part of the log-density that depends on the data alone."""

    def level(self) -> Array | float:
        """The part that depends on the auxiliary predictor but not on ``eta``."""
        return 0.0

    @abstractmethod
    def derivatives(self, eta: Array, order: int) -> list[Array]:
        """``l`` and its derivatives in ``eta`` up to ``order``, from 1 to 3."""

    def nuisance(self, eta: Array, order: int) -> list[Array]:
        """Derivatives in the nuisance of ``l`` and of its first ``order`` (0 or 2) derivatives."""
        return []

    def pull(self, nuisance: Array, level: float) -> Array:
        """Gradient in the auxiliary predictor of ``nuisance`` times itself plus ``level()``."""
        raise TypeError(f"{type(self).__name__} has no auxiliary predictor.")

    def auxiliary_information(self, eta: Array) -> Array:
        """Rough information about the auxiliary predictor, for preconditioning."""
        raise TypeError(f"{type(self).__name__} has no auxiliary predictor.")

    def crude(self) -> tuple[Array, float]:
        """Each species' finite estimate of a constant ``eta``, and a neutral auxiliary value."""
        trials = np.broadcast_to(self.trials, self.y.shape)
        return self.link((self.y.sum(axis=-1) + 0.5) / (trials.sum(axis=-1) + 1)), 0.0

    @property
    def total(self) -> Array:
        """The count that `mean`, `variance` and `cdf` describe, ``(S, R)``."""
        return self.y

    def mean(self, eta: Array) -> Array:
        return self.trials * self.link.inverse(eta)

    @abstractmethod
    def variance(self, eta: Array) -> Array: ...

    @abstractmethod
    def cdf(self, count: Array, eta: Array) -> Array:
        """Probability of at most ``count``, which may be -1."""

    @abstractmethod
    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        """New observations, shaped like ``y``."""
