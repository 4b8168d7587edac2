import numdifftools as nd
import numpy as np
import pytest
from problems import FAMILIES, random_problem
from scipy import integrate, special, stats

from isdm.engine.cells import Rows
from isdm.families import get_family


def bound(family):
    problem, params = random_problem([family], 0, unique=False, n_units=40)
    return Rows.at(problem.blocks[0], problem.table(params))


def log_density(density, eta):
    return density.derivatives(eta, 1)[0] + density.level() + density.constant()


@pytest.mark.parametrize("family", FAMILIES, ids=str)
@pytest.mark.parametrize("order", [1, 2, 3])
def test_each_derivative_is_the_slope_of_the_last(family, order):
    rows = bound(family)
    slope = nd.Derivative(lambda t: rows.density.derivatives(3 * rows.eta + t, 3)[order - 1], 1e-4)
    exact = rows.density.derivatives(3 * rows.eta, 3)[order]
    np.testing.assert_allclose(exact, slope(0.0), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_samples_have_the_stated_moments_and_distribution(family):
    rows, rng = bound(family), np.random.default_rng(0)
    draws = np.array([rows.density.sample(rows.eta, rng) for _ in range(3000)])
    totals = draws.sum(axis=2) if draws.ndim == 4 else draws
    np.testing.assert_allclose(totals.mean(0), rows.density.mean(rows.eta), rtol=0.06, atol=0.06)
    np.testing.assert_allclose(totals.var(0), rows.density.variance(rows.eta), rtol=0.25, atol=0.03)
    below = rows.density.cdf(np.ones(rows.eta.shape), rows.eta)
    np.testing.assert_allclose((totals <= 1).mean(0), below, atol=0.04)


@pytest.mark.parametrize("size", [0.05, 2, 250, 350, 1e5])
def test_nbinom2_is_scipys_on_both_sides_of_the_switch_to_stirling(size):
    y, eta = np.array([[0, 1, 2, 30, 4000]]), np.log([[0.5, 3, 2, 20, 3500]])
    density = get_family("nbinom2").bind(y, np.ones((1, 1)), np.array([[size**-0.5]]))
    expected = stats.nbinom.logpmf(y, density.size, 1 / (1 + np.exp(eta) / density.size))
    np.testing.assert_allclose(log_density(density, eta), expected, atol=1e-7)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_binomial_is_scipys_and_finite_in_the_tails(link):
    family, y = get_family("binomial", link), np.array([[0, 1, 3, 5]])
    density, eta = family.bind(y, np.full((1, 1), 5)), np.array([[-2, 0.3, 1, 0.5]])
    expected = stats.binom.logpmf(y, 5, family.link.inverse(eta))
    np.testing.assert_allclose(log_density(density, eta), expected)
    for extreme in (-800.0, 800.0):
        assert np.isfinite(density.derivatives(np.full(y.shape, extreme), 3)).all()


def test_occupancy_sums_over_the_hidden_state():
    rows = bound(("occupancy", "cloglog"))
    block, psi = rows.block, -np.expm1(-np.exp(rows.eta))
    history = stats.binom.pmf(block.y, block.trials, special.expit(rows.density.logit)).prod(axis=1)
    expected = np.log(psi * history + (1 - psi) * ~block.y.any(axis=1))
    np.testing.assert_allclose(log_density(rows.density, rows.eta), expected, atol=1e-12)


@pytest.mark.parametrize("psi", [0.05, 0.7, 1.4, 2.5])
@pytest.mark.parametrize(("y", "eta"), [(0, -9), (0, -1.3), (0, 4), (2, -3), (40, 3.1), (900, 5.5)])
def test_poisson_lognormal_table_is_the_integral(psi, y, eta):
    e = np.linspace(-9, 30, 200_001)
    joint = stats.poisson.pmf(y, np.exp(np.minimum(eta + psi * e, 30))) * stats.norm.pdf(e)
    family = get_family("poisson-lognormal")
    density = family.bind(np.array([[y]]), np.ones((1, 1)), np.array([[psi]]))
    value = log_density(density, np.array([[eta]], dtype=float)).item()
    assert value == pytest.approx(np.log(integrate.trapezoid(joint, e)), abs=1e-4)
