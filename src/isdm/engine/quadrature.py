"""Nested adaptive Gauss-Hermite quadrature over each unit's scores and unique terms.

Given the scores, each species' unique term is a one-dimensional integral. The nodes follow the
normal approximation at the joint mode, with ``x_q`` and ``x_k`` the nodes of the two rules:

    z = z^ + root x_q        e = e^ - psi w lambda' root x_q + x_k / sqrt(D)

Arrays over nodes are ``(K, Q, S, n)``, or ``(K, Q, S, R)`` by row.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from isdm.arrays import Array
from isdm.engine.cells import Cells
from isdm.engine.modes import Curvature, Mode
from isdm.engine.rules import Nodes, Rule, nodes


@dataclass(frozen=True)
class Quadrature:
    """The posterior of the local effects, as weighted nodes.

    Attributes
    ----------
    log_integral : (n,)
        Without the log volume of the nodes.
    z : (Q, d, n)
    centre : (Q, S, n)
        The middle of the nodes for ``e``.
    departure : (Q, S, n)
        ``lambda' (z - z^)``.
    by_species : (Q, S, n)
        Each species' log-likelihood given the scores.
    weights : (Q, n)
    inner : (K, Q, S, n) or None
        Weights given the scores. None for a single node.
    etas, slopes
        Each block's predictor and ``l'`` at the nodes.
    """

    cells: Cells
    shape: Curvature
    score_nodes: Nodes
    unique_nodes: Nodes
    log_integral: Array
    z: Array
    centre: Array
    departure: Array
    by_species: Array
    weights: Array
    inner: Array | None
    etas: list[Array]
    slopes: tuple[Array, ...]

    @classmethod
    def around(cls, mode: Mode, shape: Curvature, rule: Rule) -> Quadrature:
        cells = shape.cells
        outer, inner = nodes(len(mode.z), rule.scores), nodes(1, rule.unique)
        step = np.einsum("ijn,qj->qin", shape.root, outer.points)
        departure = cells.loadings @ step
        centre = mode.e - cells.unique * shape.w * departure
        width = inner.points[:, :, None, None] / np.sqrt(shape.D)
        moves = zip(
            cells.spread(departure / shape.D), cells.spread(cells.unique * width), strict=True
        )
        etas = [eta + q + k for eta, (q, k) in zip(mode.etas, moves, strict=True)]
        values, slopes = cells.derivatives(etas, 1)
        joint = cells.sum(values)
        if len(inner) > 1:
            joint -= centre * width
            joint += inner.log_ratios[:, None, None, None] - width**2 / 2
            by_species, conditional = normalise(joint)
        else:
            by_species, conditional = joint[0], None
        by_species -= centre**2 / 2
        z = mode.z + step
        prior = outer.log_ratios[:, None] - (z**2).sum(axis=1) / 2
        log_integral, weights = normalise(by_species.sum(axis=1) + prior)
        return cls(
            cells, shape, outer, inner, log_integral, z, centre, departure, by_species,
            weights, conditional, etas, slopes,
        )  # fmt: skip

    @property
    def e(self) -> Array:
        return self.centre + self.unique_nodes.points[:, :, None, None] / np.sqrt(self.shape.D)

    def given_scores(self, by_node: Array, block: int | None = None) -> Array:
        """The mean over ``e`` of values by cell, or by the rows of ``block``."""
        if self.inner is None:
            return by_node[0]
        return np.einsum("kqsn,kqsn->qsn", self._spread(self.inner, block), by_node)

    def over_scores(self, by_node: Array, block: int | None = None) -> Array:
        return np.einsum("qn,qsn->sn", self._spread(self.weights, block), by_node)

    def expect(self, by_node: Array, block: int | None = None) -> Array:
        """The posterior mean of values by cell, or by the rows of ``block``."""
        return self.over_scores(self.given_scores(by_node, block), block)

    def expect_rows(self, by_block: Sequence[Array]) -> list[Array]:
        return [self.expect(values, block) for block, values in enumerate(by_block)]

    def _spread(self, weights: Array, block: int | None) -> Array:
        return weights if block is None else self.cells.members[block].spread(weights)


def normalise(log_weights: Array) -> tuple[Array, Array]:
    """The log of the sum over the first axis, and the shares, which overwrite the input."""
    peak = log_weights.max(axis=0)
    log_weights -= peak
    weights = np.exp(log_weights, out=log_weights)
    total = weights.sum(axis=0)
    weights *= 1 / total
    return peak + np.log(total), weights


def node_shape(cells: Cells, mode: Mode, rule: Rule, root: Array | None = None) -> Curvature:
    """The curvature that spreads the nodes: exact for Laplace, else never wider than the prior."""
    return Curvature.of(cells, mode.W if rule == Rule() else np.maximum(mode.W, 0), root)
