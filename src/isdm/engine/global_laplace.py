"""Laplace's approximation over the global effects ``b``, with its analytic gradient.

    log L = F(b^) - b^' Q b^ / 2 + log det Q / 2 - log det H / 2

``F`` is the `Likelihood` given ``b``. The determinant depends on the parameters directly, through
the curvatures ``W``, and through the mode. With ``v`` the predictors' variances, the second is the
gradient of ``sum(v l'') / 2``. The third takes one more solve with ``H``, for a *multiplier*.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError

from isdm.arrays import Array
from isdm.engine.cholesky import Cholesky
from isdm.engine.chunks import Share
from isdm.engine.likelihood import Likelihood
from isdm.engine.problem import Problem
from isdm.engine.rules import LAPLACE, Rule
from isdm.engine.support import supported
from isdm.engine.system import System
from isdm.engine.tabulate import tabulated
from isdm.engine.workers import SERIAL, Workers

MOST_STEPS = 100
STEPS_PER_FACTOR = 6


@dataclass(frozen=True)
class Point:
    """The joint log-density at ``effects``, and its gradient in them."""

    effects: Array
    shifts: list[Array]
    given: Share
    value: float
    gradient: Array


@dataclass(frozen=True)
class Peak:
    """The mode, with the curvatures and the factor of ``H`` there."""

    point: Point
    curvatures: Sequence[Array]
    products: list[Array]
    factor: Cholesky


class GlobalLaplace:
    """The log-likelihood of a problem with global effects. It starts from the last mode."""

    def __init__(self, problem: Problem, rule: Rule, workers: Workers = SERIAL) -> None:
        problem = supported(tabulated(problem, rule))
        self.problem, self.rule, self.workers = problem, rule, workers
        self.integrated = problem.local is not None and rule != LAPLACE
        self.system = System(problem, hide_local=self.integrated)
        self.given = Likelihood(problem if self.integrated else self.system.problem, rule, workers)
        self.last: tuple[Array, Cholesky | None] = np.zeros(self.system.size), None
        # On the squared Newton decrement. What is left of it is corrected for, to first order.
        self.tolerance = 1e-8
        self._floor = np.inf  # a start far below the last peak is checked against zero

    def __call__(self, params: Array) -> tuple[float, Array]:
        table, system = self.problem.table(params), self.system
        try:
            peak = self.peak(table)
        except LinAlgError:
            return -np.inf, np.full_like(params, np.nan)
        point = peak.point
        variances, direct = system.log_determinant_gradient(table, peak.products, peak.factor)
        second = [v / 2 * (w != 0) for v, w in zip(variances, peak.curvatures, strict=True)]
        none = [np.zeros((1, block.n_rows)) for block in self.problem.blocks]
        skew = system.pull(table, self.given.tilt(table, point.shifts, none, second).rows)
        multiplier, tilt = self._multiplier(table, peak, skew, second)
        rows = [a + t for a, t in zip(point.given.rows, tilt.rows, strict=True)]
        gradient = point.given.table + tilt.table - direct / 2
        gradient += system.pull_scales(point.effects, rows)
        gradient += system.pull_scales(multiplier, point.given.rows)
        value = point.value + multiplier @ point.gradient - peak.factor.log_determinant / 2
        for prior in system.priors:
            if mesh := prior.effect.mesh:
                log_determinant, slope = mesh.log_determinant(prior.log_range(table))
                change = prior.times(prior.weights(table)[1], point.effects)
                along = (point.effects / 2 + multiplier)[prior.variables]
                value += len(along) * log_determinant / 2
                gradient[0, prior.effect.log_range] += (
                    len(along) * slope / 2 - (along * change).sum()
                )
        return float(value), self.problem.pull(gradient)

    def point(self, table: Array, effects: Array) -> Point:
        shifts = self.system.shifts(table, effects)
        given = self.given.evaluate(table, shifts)
        restoring = self.system.precision_times(table, effects)
        gradient = self.system.pull(table, given.rows) - restoring
        return Point(effects, shifts, given, given.loglik - effects @ restoring / 2, gradient)

    def profile_gradient(self, params: Array) -> Array:
        """Of the joint log-density at its mode, without the determinants and not in the ranges."""
        point = self._mode(self.problem.table(params))
        in_scales = self.system.pull_scales(point.effects, point.given.rows)
        return self.problem.pull(point.given.table + in_scales)

    def peak(self, table: Array) -> Peak:
        peak = self.curve(table, self._mode(table), clip=self.integrated or self.rule.clipped)
        self.last, self._floor = (peak.point.effects, peak.factor), -abs(peak.point.value)
        return peak

    def _mode(self, table: Array) -> Point:
        """Climb by quasi-Newton steps on an old factor, since a new one costs many gradients."""
        effects, factor = self.last
        point = self.point(table, effects)
        if not point.value > 2 * self._floor:
            origin = self.point(table, 0 * effects)
            point, factor = point if point.value > origin.value else origin, None
        if not np.isfinite(point.value + point.gradient.sum()):
            raise LinAlgError("The likelihood overflows at these parameters.")
        history: list[tuple[Array, Array]] = []
        for _ in range(MOST_STEPS):
            if factor is None:
                factor, history = self.curve(table, point, clip=True).factor, []
            step = self._direction(factor, history, point.gradient)
            if not step @ point.gradient > self.tolerance:
                break
            ahead, whole = self._search(table, point, step)
            moved, change = ahead.effects - point.effects, point.gradient - ahead.gradient
            if moved @ change > 0:
                history.append((moved, change))
            if not whole or len(history) >= STEPS_PER_FACTOR:
                factor = None
            point = ahead
        return point

    def curve(self, table: Array, point: Point, clip: bool) -> Peak:
        curvatures = self.given.curvature(table, point.shifts)
        if clip:
            curvatures = [np.maximum(weights, 0) for weights in curvatures]
        products = self.system.products(curvatures)
        return Peak(point, curvatures, products, self.system.factorise(table, products))

    def _direction(
        self, factor: Cholesky, history: Sequence[tuple[Array, Array]], gradient: Array
    ) -> Array:
        """The BFGS step, from the factor and the moves made since it was formed."""
        if not history:
            return self.system.solve(factor, gradient)
        moved, change = history[-1]
        share = moved @ gradient / (moved @ change)
        step = self._direction(factor, history[:-1], gradient - share * change)
        return step + moved * (share - change @ step / (moved @ change))

    def _search(self, table: Array, point: Point, step: Array) -> tuple[Point, bool]:
        """The first of ever shorter steps that climbs, and whether it was the whole step."""
        rounding = 1e-7 if self.integrated else 1e-12
        for halvings in range(25):
            ahead = self.point(table, point.effects + step / 3**halvings)
            if ahead.value >= point.value - rounding * abs(point.value):
                return ahead, halvings == 0
        raise LinAlgError("No step improves the random effects.")

    def _multiplier(
        self, table: Array, peak: Peak, skew: Array, second: Sequence[Array]
    ) -> tuple[Array, Share]:
        """Solve for the multiplier, and tilt the likelihood by it and by the variances.

        Under quadrature or clipping ``H`` is only close to the curvature of ``F``, so the
        solution is refined against what the tilt shows to be left.
        """
        system, point = self.system, peak.point
        multiplier = system.solve(peak.factor, skew + point.gradient)
        tilt = self.given.tilt(table, point.shifts, system.shifts(table, multiplier), second)
        for _ in range(1 if self.integrated else 8 if self.rule.clipped else 0):
            left = system.pull(table, tilt.rows) - system.precision_times(table, multiplier)
            multiplier = multiplier + system.solve(peak.factor, left + point.gradient)
            tilt = self.given.tilt(table, point.shifts, system.shifts(table, multiplier), second)
        return multiplier, tilt
