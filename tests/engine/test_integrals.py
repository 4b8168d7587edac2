"""Each way of integrating, against a calculation that shares nothing with it but the densities."""

from itertools import product

import numdifftools as nd
import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss
from problems import random_problem
from scipy import linalg, optimize, sparse, special, stats

from isdm.engine.cells import Rows
from isdm.engine.cholesky import Cholesky, Pattern
from isdm.engine.likelihood import Likelihood
from isdm.engine.marginal import Marginal
from isdm.engine.posterior import EffectPosterior
from isdm.engine.rules import LAPLACE, Rule, nodes, orders
from isdm.engine.workers import working

TWO_SOURCES = [("poisson", None), ("occupancy", "cloglog")]


def by_row(block, table, shift):
    rows = Rows.at(block, table)
    density = rows.density
    return density.derivatives(rows.eta + shift, 1)[0] + density.level() + density.constant()


def on_a_grid(problem, params):
    """Fixed Gauss-Hermite nodes over one score and each unique term."""
    table, local = problem.table(params), problem.local
    x, w = hermegauss(50)
    log_w = np.log(w / w.sum())
    loading, psi = table[:, local.loadings], table[:, local.unique, None]
    shift = x[:, None, None, None] * psi + x[:, None, None] * loading
    cells = sum(by_row(b, table, shift) @ np.eye(local.n_units)[b.unit] for b in problem.blocks)
    given_score = special.logsumexp(cells + log_w[:, None, None, None], axis=0).sum(axis=1)
    return special.logsumexp(given_score + log_w[:, None], axis=0).sum()


@pytest.mark.parametrize(("families", "n_units"), [(TWO_SOURCES, 12), (TWO_SOURCES[:1], 400)])
def test_quadrature_agrees_with_a_fixed_grid(families, n_units):
    problem, params = random_problem(families, d=1, n_units=n_units)
    value = Likelihood(problem, Rule(16, 16))(params)[0]
    assert value == pytest.approx(on_a_grid(problem, params), abs=1e-4)


def test_laplace_agrees_with_dense_algebra():
    problem, params = random_problem(TWO_SOURCES, d=1, n_species=2, n_units=4)
    table, local = problem.table(params), problem.local

    def cost(u):
        effect = table[:, local.loadings] * u[:4] + table[:, [local.unique]] * u[4:].reshape(2, 4)
        return u @ u / 2 - sum(by_row(b, table, effect[:, b.unit]).sum() for b in problem.blocks)

    mode = optimize.minimize(cost, np.zeros(12), tol=1e-9)
    expected = -mode.fun - np.linalg.slogdet(nd.Hessian(cost, step=1e-3)(mode.x))[1] / 2
    assert Likelihood(problem, LAPLACE)(params)[0] == pytest.approx(expected, abs=1e-4)


def test_global_effects_agree_with_dense_algebra():
    problem, params = random_problem([("poisson", None)], 0, unique=False, effects=True)
    table, (block,) = problem.table(params), problem.blocks
    designs = [np.zeros((*block.y.shape, e.n_copies, e.size)) for e in problem.effects]
    for part, s in product(block.components, range(problem.n_species)):
        x = sparse.csr_array(part.design).toarray()
        designs[part.effect][s, :, problem.effects[part.effect].copy[s]] += table[s, part.scale] * x
    z = np.hstack([design.reshape(block.y.size, -1) for design in designs])
    priors = []
    for effect in problem.effects:
        one = np.eye(effect.size)
        if effect.mesh:
            weights = effect.mesh.precision_weights(table[0, effect.log_range])[0]
            one = sum(w * m.toarray() for w, m in zip(weights, effect.mesh.matrices, strict=True))
        priors += [one] * effect.n_copies
    prior, seen = linalg.block_diag(*priors), block.trials.ravel()
    b = np.zeros(len(prior))
    for _ in range(20):
        mean = seen * np.exp(block.mean(table).ravel() + z @ b)
        hessian = prior + z.T @ (mean[:, None] * z)
        b += np.linalg.solve(hessian, z.T @ (block.y.ravel() - mean) - prior @ b)
    expected = stats.poisson.logpmf(block.y.ravel(), mean).sum() - b @ prior @ b / 2
    expected += (np.linalg.slogdet(prior)[1] - np.linalg.slogdet(hessian)[1]) / 2
    assert Marginal(problem, LAPLACE)(params)[0] == pytest.approx(expected, abs=1e-6)
    posterior = EffectPosterior(problem, params, LAPLACE)
    np.testing.assert_allclose(posterior.mode, b, atol=1e-3)
    np.testing.assert_allclose(posterior.covariance_times(hessian), np.eye(len(b)), atol=1e-3)


@pytest.mark.parametrize("rule", [LAPLACE, Rule(9, 9)], ids=str)
def test_global_effects_without_variance_change_nothing(rule):
    problem, params = random_problem(TWO_SOURCES, d=2, effects=True)
    params[problem.parameters_of([part.scale for part in problem.blocks[0].components])] = 0
    expected = Likelihood(problem.without_effects(), rule)(params)[0]
    assert Marginal(problem, rule)(params)[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_sparse_cholesky_is_the_dense_one(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(60, 60)) * (rng.random((60, 60)) < 0.02)
    matrix = root @ root.T + np.eye(60)
    rows, columns = np.nonzero(np.tril(matrix))
    pattern = Pattern.analyse(rows, columns, np.unique([0, 60, *rng.integers(60, size=15)]))
    places, values = pattern.locate(rows, columns), np.zeros(pattern.n_stored)
    values[places] = matrix[rows, columns]
    factor, inverse = Cholesky(pattern, values), np.linalg.inv(matrix)
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
    np.testing.assert_allclose(factor.solve(np.eye(60)), inverse, atol=1e-12)
    np.testing.assert_allclose(factor.selected_inverse()[places], inverse[rows, columns])


@pytest.mark.parametrize(("d", "order"), [(1, 7), (2, 4), (3, 3), (5, 3), (5, 4), (6, 3)])
def test_rules_integrate_polynomials_of_their_degree(d, order):
    rule, direction = nodes(d, order), np.random.default_rng(d).normal(size=d)
    along = rule.points @ direction / np.linalg.norm(direction)
    moments = [np.exp(rule.log_weights) @ along**k for k in range(2 * order)]
    assert order in orders(d)
    np.testing.assert_allclose(moments, [stats.norm.moment(k) for k in range(2 * order)], atol=1e-6)


def test_results_do_not_depend_on_the_threads():
    problem, params = random_problem(TWO_SOURCES, n_units=1500)
    results = []
    for n_jobs in (1, 2):
        with working(n_jobs) as workers:
            likelihood = Likelihood(problem, Rule(4, 3), workers)
            assert len(likelihood.chunks) > 1
            results.append((*likelihood(params), likelihood.information(params)))
    for serial, threaded in zip(*results, strict=True):
        np.testing.assert_array_equal(serial, threaded)
