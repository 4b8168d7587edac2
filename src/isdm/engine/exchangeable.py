"""The covariance of exchangeable coefficients, by empirical Bayes.

They are fitted as parameters under their normal prior. Around that fit the likelihood is taken as
quadratic, which makes their marginal likelihood normal and its maximum a cheap EM iteration.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse

from isdm.arrays import Array
from isdm.engine.problem import Exchangeable, Problem

SMALLEST_VARIANCE = 1e-4


def prior_precision(problem: Problem, covariances: Sequence[Array]) -> sparse.csr_array | None:
    if not covariances:
        return None
    flat = np.concatenate([group.parameters.ravel() for group in problem.exchangeable])
    blocks = sparse.block_diag([
        sparse.kron(sparse.eye_array(len(group.parameters)), np.linalg.inv(covariance))
        for group, covariance in zip(problem.exchangeable, covariances, strict=True)
    ]).tocoo()  # fmt: skip
    shape = (len(problem.roles),) * 2
    return sparse.csr_array((blocks.data, (flat[blocks.row], flat[blocks.col])), shape=shape)


def updated(group: Exchangeable, prior: Array, params: Array, covariance: Array) -> Array:
    """The group's covariance that best explains a fit made under ``prior``."""
    (n, k), flat = group.parameters.shape, group.parameters.ravel()
    precision = np.linalg.inv(covariance[np.ix_(flat, flat)])
    score = precision @ params[flat]
    information = precision - np.kron(np.eye(n), np.linalg.inv(prior))
    for _ in range(300):
        posterior = np.linalg.inv(information + np.kron(np.eye(n), np.linalg.inv(prior)))
        means = (posterior @ score).reshape(n, k)
        moment = (means.T @ means + np.einsum("sisj->ij", posterior.reshape(n, k, n, k))) / n
        values, vectors = linalg.eigh(moment if group.correlated else np.diag(np.diag(moment)))
        last, prior = prior, (vectors * np.maximum(values, SMALLEST_VARIANCE)) @ vectors.T
        if np.abs(prior - last).max() < 1e-6:
            break
    return prior


def log_integral(group: Exchangeable, prior: Array, params: Array, covariance: Array) -> float:
    """What integrating the group out adds to the log-likelihood, by Laplace's approximation."""
    flat, values = group.parameters.ravel(), params[group.parameters]
    posterior = np.linalg.slogdet(covariance[np.ix_(flat, flat)])[1]
    distance = np.sum(values * np.linalg.solve(prior, values.T).T)
    return float(posterior - len(values) * np.linalg.slogdet(prior)[1] - distance) / 2


def n_parameters(group: Exchangeable) -> int:
    k = group.parameters.shape[1]
    return k * (k + 1) // 2 if group.correlated else k
