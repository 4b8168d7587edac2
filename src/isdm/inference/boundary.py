"""The sampling distribution of variances, which stays informative where an estimate is zero.

The engine estimates standard deviations and Cholesky factors. At zero the likelihood is flat in
those to second order, so their standard errors say little. In the variances it is not.
"""

from __future__ import annotations

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import spsolve

from isdm.arrays import Array, Index, Mask
from isdm.engine.curvature import invert
from isdm.engine.marginal import objective_for
from isdm.engine.optimise import evaluate
from isdm.engine.problem import Exchangeable, Role
from isdm.engine.workers import Workers, working
from isdm.inference.fitted import Fitted

NEAR_ZERO = 0.3
"""In standard errors. The information is taken no closer to zero than this or `LARGEST_MOVE`."""

LARGEST_MOVE = 0.05

_known: WeakKeyDictionary[Fitted, Normal] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Normal:
    """Estimates with their covariance, and the `score` that is left where they are at a bound."""

    values: Array
    covariance: Array
    score: Array | float = 0.0

    def take(self, positions: Index) -> Normal:
        return Normal(self.values[positions], self.covariance[np.ix_(positions, positions)])

    def times(self, weights: Array | sparse.csr_array) -> Normal:
        """The distribution of ``weights @ values``."""
        return Normal(weights @ self.values, weights @ (weights @ self.covariance).T)


def in_variances(fitted: Fitted) -> Normal:
    """The parameters, with each scale squared and each Cholesky factor ``L`` as ``L L'``."""
    if fitted not in _known:
        with working(None) as workers, np.errstate(all="ignore"):
            _known[fitted] = _in_variances(fitted, workers)
    return _known[fitted]


def _in_variances(fitted: Fitted, workers: Workers) -> Normal:
    problem, estimate = fitted.problem, fitted.estimate
    products, diagonal = _products(fitted)
    errors = fitted.errors
    least = np.minimum(NEAR_ZERO * errors, LARGEST_MOVE) * diagonal
    near = np.abs(estimate.params) < least
    params = np.where(near, np.copysign(least, estimate.params), estimate.params)
    values, jacobian = products(estimate.params), products.jacobian(params)
    if not near.any():
        return Normal(values, jacobian @ (jacobian @ estimate.covariance).T)
    objective, penalty = objective_for(problem, estimate.rule, workers), estimate.penalty(problem)
    inverse = spsolve(jacobian.tocsc(), sparse.eye_array(len(params), format="csc"))
    score = inverse.T @ evaluate(objective, params, penalty).gradient
    # At a boundary the score is not zero, so the chain rule has its second-order term.
    information = penalty.add_to(objective.information(params)) + products.hessian(score)
    information = inverse.T @ (inverse.T @ information).T
    # The range of a field without variance stays out, as it did in the fit.
    idle = np.flatnonzero((problem.roles == Role.LOG_RANGE) & (errors < 1e-6))
    information[idle], information[:, idle] = 0, 0
    return Normal(values, invert(problem, estimate.params, information).covariance, score * near)


@dataclass(frozen=True, eq=False)
class _Products:
    """A map of the parameters in which entry `to` is a sum of `left` times `right`.

    The parameters that are `kept` map to themselves.
    """

    to: Index
    left: Index
    right: Index
    kept: Mask

    def __call__(self, params: Array) -> Array:
        sums = np.bincount(self.to, params[self.left] * params[self.right], len(params))
        return np.where(self.kept, params, sums)

    def jacobian(self, params: Array) -> sparse.csr_array:
        by_left = self._matrix(params[self.right], self.to, self.left)
        by_right = self._matrix(params[self.left], self.to, self.right)
        return by_left + by_right + sparse.diags_array(self.kept * 1.0)

    def hessian(self, weights: Array) -> sparse.csr_array:
        """Of the weighted sum of the map's entries."""
        half = self._matrix(weights[self.to], self.left, self.right)
        return half + half.T

    def _matrix(self, values: Array, rows: Index, columns: Index) -> sparse.csr_array:
        return sparse.csr_array((values, (rows, columns)), shape=(len(self.kept),) * 2)


def _products(fitted: Fitted) -> tuple[_Products, Mask]:
    """The map to variances, and the parameters that are on the diagonal of a Cholesky factor."""
    squared = np.isin(fitted.problem.roles, (Role.SCALE, Role.DISPERSION))
    diagonal, triples = squared.copy(), [np.tile(np.flatnonzero(squared), (3, 1))]
    for factor in (random.factor for random in fitted.model.random):
        # (L L')[i, j] sums L[i, k] L[j, k]. The squares of the diagonal are entered above.
        i, j, k = np.nonzero((factor[:, :, None] >= 0) & (factor[None] >= 0))
        i, j, k = i[i > k], j[i > k], k[i > k]
        triples.append(np.array([factor[i, j], factor[i, k], factor[j, k]]))
        diagonal[factor[i, k]] = False
    triples[0] = triples[0][:, diagonal[squared]]
    to, left, right = np.hstack(triples)
    return _Products(to, left, right, ~squared), diagonal


def of_exchangeable(fitted: Fitted, group: Exchangeable, prior: Array) -> Normal:
    """The estimated entries of a group's covariance `prior`, row by row up to the diagonal.

    The fit makes the group a linear mixed model, whose expected information is known.
    """
    (n, k), flat = group.parameters.shape, group.parameters.ravel()
    precision = np.kron(np.eye(n), np.linalg.inv(prior))
    marginal = precision - precision @ fitted.estimate.covariance[np.ix_(flat, flat)] @ precision
    blocks = marginal.reshape(n, k, n, k).transpose(1, 3, 0, 2).reshape(k, k, -1)
    i, j = np.nonzero((np.tri if group.correlated else np.eye)(k))
    products = blocks[i[:, None], i] * blocks[j[:, None], j]
    products += blocks[i[:, None], j] * blocks[j[:, None], i]
    share = np.where(i == j, 0.5, 1)
    information = products.sum(axis=-1) * np.outer(share, share)
    return Normal(prior[i, j], linalg.pinvh(information))
