"""Closed-form intervals for variances and correlations, from an estimate and its standard error.

An estimate from ``n`` noisy levels behaves like a sample variance or correlation with the noise
taken out. The standard error tells how much noise there was. With none, these are the usual
intervals on the log and Fisher's z scales; with some, they can reach zero and +-1.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from isdm.arrays import Array
from isdm.errors import DataError

SIDES = np.array([[-1.0], [1.0]])


def tails(alpha: float) -> tuple[float, float]:
    """The probabilities below the two ends of a ``1 - alpha`` interval."""
    if not 0 < alpha < 1:
        raise DataError(f"alpha must be between 0 and 1, as 0.05 is for 95%, not {alpha!r}.")
    return alpha / 2, 1 - alpha / 2


def normal_quantile(alpha: float) -> float:
    """The half-width, in standard errors, of a ``1 - alpha`` interval."""
    return float(-special.ndtri(tails(alpha)[0]))


def variance_bounds(variance: Array, error: Array, levels: float, quantile: float) -> Array:
    """Wald bounds ``(2, m)`` on the scale of ``log(variance + noise)``."""
    total = np.maximum(error * np.sqrt(levels / 2), variance)
    return np.maximum(variance + total * np.expm1(SIDES * quantile * error / total), 0)


def correlation_bounds(correlation: Array, error: Array, levels: float, quantile: float) -> Array:
    """Wald bounds ``(2, m)`` on Fisher's z scale of the correlation as the noise attenuates it."""
    spread = error * np.sqrt(levels)
    attenuation = (spread + np.hypot(spread, 2 * correlation)) / 2
    bounds = attenuation * fisher_z_bounds(correlation / attenuation, levels, quantile)
    return np.clip(bounds, -1, 1)


def fisher_z_bounds(correlation: Array, levels: float, quantile: float) -> Array:
    """``tanh(atanh(r) -+ quantile / sqrt(levels))``, shaped ``(2, m)``."""
    step = SIDES * np.tanh(quantile / np.sqrt(levels))
    return (correlation + step) / (1 + correlation * step)
