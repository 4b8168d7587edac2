"""Poisson counts with a normal term on the log scale, integrated out through one table a species.

With ``g(u) = log E exp(-exp(u + psi e))``, the log-probability of a zero, completing the square
gives every other count too:

    l(eta) = y eta + (y psi)^2 / 2 + g(eta + y psi^2)

So ``g`` is integrated once on a grid and interpolated, in place of a rule in every cell. Its
derivative in ``psi`` follows from the heat equation, ``dl/dpsi = psi (l'' + l'^2)``.
"""

from __future__ import annotations

from functools import lru_cache
from math import factorial

import numpy as np
from numpy.polynomial import hermite_e
from scipy import special

from isdm.arrays import Array
from isdm.families.links import Link
from isdm.families.poisson import Poisson

LARGEST_COUNT = 50_000
"""Beyond this, ``(y psi)^2 / 2`` and ``g`` cancel too many of each other's digits."""

# Knots are evenly spaced in u / (1 + |u| / REACH): close where g bends, and far apart in its tails.
REACH, SPACING, BELOW, ABOVE = 48.0, 0.25, 75, 172
_EVEN = SPACING * np.arange(-BELOW, ABOVE + 1)
KNOTS = _EVEN / (1 - np.abs(_EVEN) / REACH)


class PoissonLognormal(Poisson):
    """The auxiliary predictor is each species' ``psi``, and so is the nuisance."""

    def __init__(self, link: Link, y: Array, trials: Array, auxiliary: Array | None) -> None:
        super().__init__(link, y, trials, auxiliary)
        assert auxiliary is not None
        self.psi = auxiliary[:, :1]
        self.advance = self.y * self.psi**2
        self._last: tuple[Array | None, list[Array]] = None, []

    def derivatives(self, eta: Array, order: int) -> list[Array]:
        # The engine asks for the nuisance next, which takes one more derivative of the same pieces.
        self._last = eta, self._interpolate(eta, 2 if order < 3 else 4)
        return self._last[1][: order + 1]

    def nuisance(self, eta: Array, order: int) -> list[Array]:
        known, terms = self._last
        if known is not eta or len(terms) < order + 3:
            terms = self._interpolate(eta, order + 2)
        first, second = terms[1:3]
        slopes = [second + first * first]
        if order:
            slopes += [terms[3] + 2 * first * second, terms[4] + 2 * (second**2 + first * terms[3])]
        return [self.psi * slope for slope in slopes]

    def pull(self, nuisance: Array, level: float) -> Array:
        return nuisance

    def auxiliary_information(self, eta: Array) -> Array:
        return 2 * np.maximum(self.psi**2, 0.05) * self._interpolate(eta, 2)[2] ** 2

    def _interpolate(self, eta: Array, order: int) -> list[Array]:
        argument = eta + self.advance
        u = np.clip(argument, KNOTS[0] + 1e-9, KNOTS[-1] - 1e-3)
        place = np.abs(u)
        place *= SPACING / REACH
        place += SPACING
        np.divide(u, place, out=place)
        place += BELOW
        piece = place.astype(np.intp)
        u -= KNOTS.take(piece, mode="clip")
        piece += np.arange(len(self.psi))[:, None] * (len(KNOTS) - 1)
        coefficients = [row.take(piece, mode="clip") for row in _pieces(self.psi.tobytes())]
        for lowest in range(order + 1):  # Horner's rule, repeated, gives the Taylor coefficients
            for k in reversed(range(lowest, 5)):
                coefficients[k] += np.multiply(u, coefficients[k + 1], out=place)
        terms = coefficients[: order + 1]
        for k in range(2, order + 1):
            terms[k] *= factorial(k)
        if argument.max() > KNOTS[-1]:
            beyond = argument > KNOTS[-1]
            direct = _log_zero(np.broadcast_to(self.psi, u.shape)[beyond], argument[beyond])
            for term, values in zip(terms, direct, strict=False):
                term[beyond] = values
        if self.trials.size > 1 or self.trials.item() != 1:
            terms = [term * self.trials for term in terms]
        terms[0] += np.multiply(self.y, eta, out=place)
        terms[0] += self.y * self.advance / 2
        terms[1] += self.y
        return terms


@lru_cache(maxsize=4)
def _pieces(psi: bytes) -> Array:
    """Coefficients ``(6, S * pieces)`` of the quintics that match ``g``, ``g'`` and ``g''``."""
    value, first, second, _, _ = _log_zero(np.frombuffer(psi)[:, None], KNOTS)
    width = np.diff(KNOTS)
    low = [value[:, :-1], first[:, :-1], second[:, :-1] / 2]
    gap = (value[:, 1:] - low[0] - width * (low[1] + width * low[2])) / width**3
    slope = (first[:, 1:] - low[1] - 2 * width * low[2]) / width**2
    bend = (second[:, 1:] / 2 - low[2]) / width
    high = [
        10 * gap - 4 * slope + bend,
        (7 * slope - 15 * gap - 2 * bend) / width,
        (6 * gap - 3 * slope + bend) / width**2,
    ]
    return np.array(low + high).reshape(6, -1)


def _log_zero(psi: Array, u: Array) -> list[Array]:
    """``g`` and four derivatives, by Gauss-Hermite nodes around the exact mode.

    The last two are those of the mode's value, which is all there is to them where ``u`` is large.
    """
    variance = np.maximum(psi**2, 1e-20)
    omega = special.wrightomega(u + np.log(variance))
    rate = omega / variance  # exp(eta) at the mode, which lies omega below u
    x, weights = _nodes(16 if variance.max() < 1 else 32 if variance.max() < 2.5 else 96)
    step = np.sqrt(variance / (1 + omega))[..., None] * x
    rise = np.expm1(step)
    # Beyond second order, since the nodes' own density carries the rest. The series avoids
    # cancellation where the rate is huge because psi is tiny.
    cubic = np.where(
        np.abs(step) < 1e-3, step * step * step * (4 + step) / 24, rise - step - step**2 / 2
    )
    density = np.exp(-rate[..., None] * cubic) * weights
    total = density.sum(axis=-1)
    mean = np.einsum("...k,...k->...", density, rise) / total
    spread = np.einsum("...k,...k,...k->...", density, rise, rise) / total - mean**2
    value = np.log(total / np.sqrt(1 + omega)) - rate * (1 + omega / 2)
    third = -rate / (1 + omega) ** 3
    fourth = third * (1 - 2 * omega) / (1 + omega) ** 2
    return [value, -rate * (1 + mean), rate * (rate * spread - 1 - mean), third, fourth]


@lru_cache
def _nodes(order: int) -> tuple[Array, Array]:
    x, weights = hermite_e.hermegauss(order)
    return x, weights / weights.sum()
