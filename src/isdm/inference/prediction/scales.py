"""From the linear predictor to what was asked for, with new effects integrated out."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from isdm.arrays import Array
from isdm.families import Link
from isdm.families.links import LINKS
from isdm.families.nbinom2 import LARGEST_SIZE
from isdm.inference.prediction.linear import LinearPredictor, Slope

NEARLY_ONE = 1 - 1e-12
NEARLY_ZERO = 1e-300
CACHED_CELLS = 16_000
NUDGE = 1e-5


@dataclass(frozen=True)
class Quantity:
    """``trials * link.inverse(value)`` at each cell ``(S, R)``. Intervals are formed for `value`.

    Attributes
    ----------
    link : Link or None
        None for the identity.
    along, slopes
        The derivatives of `value` in the predictor's mean, and in the table.
    """

    predictor: LinearPredictor
    link: Link | None
    value: Array
    along: Array
    slopes: list[Slope]
    trials: Array | float = 1.0

    def transform(self, value: Array) -> Array:
        return value if self.link is None else self.trials * self.link.inverse(value)

    def stretch(self) -> Array:
        """The derivative of `transform` at `value`."""
        if self.link is None:
            return np.ones_like(self.value)
        if self.link.name == "log":
            return self.transform(self.value)
        return self.trials * _density(self.link, self.value)


def on_link_scale(predictor: LinearPredictor) -> Quantity:
    along = np.ones_like(predictor.mean)
    return Quantity(predictor, None, predictor.mean, along, predictor.mean_slopes)


def through_link(predictor: LinearPredictor, link: Link | None = None) -> Quantity:
    """The mean of the inverse link, by default the family's."""
    link = link or predictor.block.family.link
    return _chained(predictor, link, *marginal(link, predictor.mean, predictor.variance))


def presence(predictor: LinearPredictor, table: Array) -> Quantity:
    """The probability of at least one individual, or of a binary state."""
    block, cloglog = predictor.block, LINKS["cloglog"]
    if block.family.link.name != "log":
        return through_link(predictor)
    if block.auxiliary is None:
        return through_link(predictor, cloglog)
    at, nudged = (
        marginal(cloglog, predictor.mean, predictor.variance, root**2 + 1 / LARGEST_SIZE)
        for root in (block.auxiliary(table), block.auxiliary(table) + NUDGE)
    )
    quantity = _chained(predictor, cloglog, *at)
    in_size = Slope(block.auxiliary.columns, (nudged[0] - at[0])[:, None] / NUDGE)
    return replace(quantity, slopes=[*quantity.slopes, in_size])


def detection(predictor: LinearPredictor, table: Array) -> Quantity:
    """The probability of detection on one visit to an occupied site."""
    logit = predictor.block.auxiliary
    assert logit is not None
    slope = Slope(logit.columns, logit.x[:, 0].swapaxes(1, 2))
    value = logit(table)[:, 0]
    return Quantity(predictor, LINKS["logit"], value, np.zeros_like(value), [slope])


def observation(predictor: LinearPredictor, table: Array) -> Quantity:
    """The expected response of a source, over all of a row's trials."""
    block, state = predictor.block, through_link(predictor)
    if block.family.name != "occupancy":
        return replace(state, trials=block.trials)
    visit = detection(predictor, table)
    detected = visit.transform(visit.value)
    both = np.clip(state.transform(state.value) * detected, NEARLY_ZERO, NEARLY_ONE)
    in_state = block.family.link.log_success(state.value, 1)[1] / (1 - both)
    slopes = [slope.times(in_state) for slope in state.slopes]
    slopes += [slope.times((1 - detected) / (1 - both)) for slope in visit.slopes]
    logit = LINKS["logit"]
    along = state.along * in_state
    return Quantity(predictor, logit, logit(both), along, slopes, block.trials[:, 0])


def marginal(
    link: Link, mean: Array, variance: Array, clumping: Array | None = None
) -> tuple[Array, Array, Array]:
    """``link(E link.inverse(eta))`` for a normal ``eta``, and its slopes in mean and variance.

    With `clumping`, the ``1 / size`` of nbinom2 counts, the link is cloglog and the probability is
    that of a positive count.
    """
    if link.name == "log":
        return mean + variance / 2, np.ones_like(mean), np.full_like(mean, 0.5)
    if link.name == "probit":
        shrink = 1 / np.sqrt(1 + variance)
        return mean * shrink, shrink, -mean * shrink**3 / 2
    sd = np.sqrt(variance).ravel()
    alpha = None if clumping is None else clumping.ravel()
    result = np.stack([mean.ravel(), np.ones_like(sd), np.zeros_like(sd)])
    # A cell's rule depends on its own variance alone, so a row predicts the same in any batch.
    grades = np.ceil(2 * np.minimum(sd, 50)).astype(int)
    for grade in np.flatnonzero(np.bincount(grades)):
        if grade == 0 and alpha is None:
            continue
        same = np.flatnonzero(grades == grade)
        for cells in np.array_split(same, len(same) // CACHED_CELLS + 1):
            clumps = None if alpha is None else alpha[cells]
            result[:, cells] = _integrate(link, result[0, cells], sd[cells], clumps, grade / 2)
    value, in_mean, in_variance = result.reshape(3, *mean.shape)
    return value, in_mean, in_variance


def _integrate(link: Link, mean: Array, sd: Array, alpha: Array | None, most_sd: float) -> Array:
    """`marginal` by the trapezoid rule, whose nodes grow as the sd and not as the variance."""
    step = 1 / np.hypot(1.1, 1.3 * most_sd)
    half = int((5.5 + min(most_sd, 3)) / step) if most_sd else 0
    nodes = step * np.arange(-half, half + 1)
    weights = np.exp(-(nodes**2) / 2)
    probability, in_mean, in_sd = np.zeros((3, len(mean)))
    for node, weight in zip(nodes, weights / weights.sum(), strict=True):
        eta, chain = mean + node * sd, weight
        if alpha is not None:
            excess = alpha * np.exp(np.clip(eta, -500, 500))
            rate = np.log1p(excess)
            eta, chain = np.log(rate / alpha), weight * excess / (1 + excess) / rate
        log_failure, slope = link.log_failure(eta, 1)
        lost = np.expm1(log_failure)
        probability -= weight * lost
        slope = -chain * slope * (1 + lost)
        in_mean += slope
        in_sd += node * slope
    # Where the probability rounds to 0 or 1, the predictor itself still gives the interval.
    inside = (probability > NEARLY_ZERO) & (probability < NEARLY_ONE)
    value = link(np.where(inside, probability, 0.5))
    slopes = np.stack([in_mean, in_sd / np.maximum(2 * sd, 1e-12)]) / _density(link, value)
    return np.where(inside, [value, *slopes], [mean, np.ones_like(sd), np.zeros_like(sd)])


def _density(link: Link, eta: Array) -> Array:
    """The derivative of a probability's inverse link."""
    log_failure, slope = link.log_failure(eta, 1)
    return -slope * np.exp(log_failure)


def _chained(
    predictor: LinearPredictor, link: Link, value: Array, in_mean: Array, in_variance: Array
) -> Quantity:
    slopes = [slope.times(in_mean) for slope in predictor.mean_slopes]
    slopes += [slope.times(in_variance) for slope in predictor.variance_slopes]
    return Quantity(predictor, link, value, in_mean, slopes)
