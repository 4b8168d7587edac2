"""The likelihood with global effects as the optimiser sees it: value, gradient and information."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from isdm.arrays import Array, Mask
from isdm.engine.design import Design
from isdm.engine.global_laplace import GlobalLaplace, Peak
from isdm.engine.likelihood import Likelihood, in_parameters
from isdm.engine.problem import Block, Predictor, Problem, Role
from isdm.engine.rules import LAPLACE, Rule
from isdm.engine.workers import SERIAL, Workers

MOST_EXACT = 16
"""With more parameters, only the scales and ranges take in the curvature of the determinant."""

NUDGE, PROFILE_NUDGE = 5e-4, 2e-3
"""In rough standard errors."""


class Marginal(GlobalLaplace):
    """Adds the information about the parameters."""

    def rough_information(self, params: Array) -> Array:
        """Information as in a linear mixed model, with each scale a slope on its effects."""
        problem, table = self.problem, self.problem.table(params)
        peak = self.peak(table)
        if any(weights.min(initial=0) < 0 for weights in peak.curvatures):
            peak = self.curve(table, peak.point, clip=True)
        blocks = np.zeros((*table.shape, table.shape[1]))
        cross = np.zeros((self.system.size, len(params)))
        for design, slopes, weights in self._working(peak):
            blocks[:, slopes.columns[:, None], slopes.columns] += slopes.gram(weights)
            scales, first = table[:, design.scale], np.arange(len(table)) * table.shape[1]
            for k, column in enumerate(slopes.columns):
                by_slot = scales * design.pull(weights * slopes.x[..., k])
                cells = problem.expand[first + column].tocoo()
                places = (design.variable[cells.row], cells.col[:, None])
                np.add.at(cross, places, by_slot[cells.row] * cells.data[:, None])
        information = in_parameters(problem, blocks)
        information -= cross.T @ self.system.solve(peak.factor, cross, whole=True)
        return self._completed(information, params, peak)

    def information(self, params: Array) -> Array:
        """The negative Hessian, by differences of analytic gradients."""
        problem = self.problem
        information = self.rough_information(params)
        errors = 1 / np.sqrt(np.maximum(np.diag(information), 1))
        scales = [part.scale for block in self.given.problem.blocks for part in block.components]
        exact = problem.parameters_of(scales) | (problem.roles == Role.LOG_RANGE)
        exact |= len(params) <= MOST_EXACT
        # With one concave predictor per row, the rough block of the coefficients is this already.
        concave = not self.integrated and all(b.family.name != "occupancy" for b in problem.blocks)
        profiled = ~exact & ~(self._means & concave)
        usual, self.tolerance = self.tolerance, 1e-12
        self._difference(
            information, params, profiled, PROFILE_NUDGE * errors, self.profile_gradient
        )
        self._difference(information, params, exact, NUDGE * errors, lambda at: self(at)[1])
        self.tolerance = usual
        return information

    def _difference(
        self,
        into: Array,
        params: Array,
        chosen: Mask,
        steps: Array,
        gradient: Callable[[Array], Array],
    ) -> None:
        """Replace the ``chosen`` rows and columns."""
        if not chosen.any():
            return
        base, last, nudged = gradient(params), self.last, np.flatnonzero(chosen)
        for k in nudged:
            moved = params.copy()
            moved[k] += steps[k]
            into[k] = (base - gradient(moved)) / steps[k]
            self.last = last
        among = into[np.ix_(nudged, nudged)]
        into[:, nudged] = into[nudged].T
        into[np.ix_(nudged, nudged)] = (among + among.T) / 2

    @property
    def _means(self) -> Array:
        columns = np.concatenate([block.mean.columns for block in self.problem.blocks])
        return self.problem.parameters_of(columns)

    def _working(self, peak: Peak) -> Iterator[tuple[Design, Predictor, Array]]:
        """Each block's derivatives of the predictor in the table, as designs."""
        parts = zip(self.problem.blocks, self.system.designs, peak.curvatures, strict=True)
        for block, design, weights in parts:
            yield design, _with_scales(block, design, peak.point.effects), weights

    def _completed(self, information: Array, params: Array, peak: Peak) -> Array:
        """Fill in the parameters that are no slopes: ranges, dispersion, hidden local effects."""
        problem, table = self.problem, self.problem.table(params)
        scales = problem.parameters_of([c.scale for b in problem.blocks for c in b.components])
        others = np.flatnonzero(~(self._means | scales))
        plain = Likelihood(problem, LAPLACE, self.workers).rough_information(params)
        information[others], information[:, others] = 0, 0
        information[np.ix_(others, others)] = plain[np.ix_(others, others)]
        # Near zero a scale has no effects to be a slope on, and the determinant alone curves it.
        direct = problem.pull(
            self.system.log_determinant_gradient(table, peak.products, peak.factor)[1]
        )
        determinant = np.abs(direct) / np.maximum(np.abs(params), 0.05)
        floor = np.where(scales, 1 + determinant / 8, 0.0)
        floor += np.where(problem.roles == Role.LOG_RANGE, 1 + np.abs(direct) / 20, 0.0)
        return information + np.diag(floor)


def _with_scales(block: Block, design: Design, effects: Array) -> Predictor:
    scales = np.unique(design.scale)
    own = effects[design.variable]
    slopes = np.empty((len(own), block.n_rows, len(scales)))
    for k, scale in enumerate(scales):
        slopes[..., k] = design.times(own * (design.scale == scale))
    return block.mean.widened(slopes, scales)


Objective = Likelihood | Marginal


def objective_for(problem: Problem, rule: Rule, workers: Workers = SERIAL) -> Objective:
    """The log-likelihood of the parameters, with every random effect integrated out."""
    return (Marginal if problem.effects else Likelihood)(problem, rule, workers)
