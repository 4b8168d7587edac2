import numdifftools as nd
import numpy as np
import pytest
from problems import FAMILIES, random_problem

from isdm.engine.likelihood import Likelihood
from isdm.engine.marginal import Marginal
from isdm.engine.rules import LAPLACE, Rule
from isdm.engine.tabulate import can_tabulate

MIXED = [("poisson", None), ("occupancy", "cloglog"), ("nbinom2", None)]


def assert_gradient(objective, params, tolerance=1e-5):
    directions = np.random.default_rng(1).normal(size=(3, len(params)))
    numerical = nd.Gradient(lambda t: objective(params + t @ directions)[0], step=1e-4)(np.zeros(3))
    np.testing.assert_allclose(directions @ objective(params)[1], numerical, atol=tolerance * 10)


@pytest.mark.parametrize("rule", [LAPLACE, Rule(3, 3)], ids=str)
@pytest.mark.parametrize("families", [[family] for family in FAMILIES] + [MIXED], ids=str)
def test_gradient_is_exact_for_any_rule(families, rule):
    problem, params = random_problem(families)
    assert_gradient(Likelihood(problem, rule), params)


@pytest.mark.parametrize(("d", "unique"), [(0, False), (0, True), (1, False), (3, True)])
def test_gradient_for_each_local_structure(d, unique):
    problem, params = random_problem(MIXED, d, unique)
    assert_gradient(Likelihood(problem, Rule(3, 3 if unique else 1)), params)


@pytest.mark.parametrize(("d", "unique"), [(0, False), (0, True), (1, False), (2, True)])
@pytest.mark.parametrize(("rule", "tolerance"), [(LAPLACE, 2e-4), (Rule(9, 9), 2e-3)], ids=str)
def test_information_is_the_negative_hessian(d, unique, rule, tolerance):
    problem, params = random_problem(MIXED, d, unique)
    likelihood = Likelihood(problem, rule)
    numerical = nd.Jacobian(lambda p: likelihood(p)[1], step=1e-4)(params)
    np.testing.assert_allclose(likelihood.information(params), -numerical, atol=tolerance)
    assert np.linalg.eigvalsh(likelihood.rough_information(params)).min() > 0


@pytest.mark.parametrize("families", [[family] for family in FAMILIES] + [MIXED], ids=str)
@pytest.mark.parametrize("d", [0, 2])
def test_gradient_with_global_effects(families, d):
    problem, params = random_problem(families, d, unique=d > 0, effects=True)
    assert_gradient(Marginal(problem, LAPLACE), params)


@pytest.mark.parametrize(
    "families", [[("poisson", None)], [("nbinom2", None), FAMILIES[3]]], ids=str
)
def test_gradient_with_global_effects_over_quadrature(families):
    problem, params = random_problem(families, 1, effects=True)
    assert_gradient(Marginal(problem, Rule(9, 9)), params, tolerance=1e-4)


def test_information_with_global_effects():
    problem, params = random_problem(MIXED, 0, unique=False, effects=True, n_species=1)
    marginal = Marginal(problem, LAPLACE)
    numerical = nd.Jacobian(lambda p: marginal(p)[1], step=1e-3)(params)
    np.testing.assert_allclose(marginal.information(params), -numerical, rtol=0.01, atol=0.005)
    assert np.linalg.eigvalsh(marginal.rough_information(params)).min() > 0


@pytest.mark.parametrize("d", [0, 1])
def test_gradient_through_the_table_of_unique_terms(d):
    problem, params = random_problem([("poisson", None)], d, n_units=400)
    assert can_tabulate(problem)
    assert_gradient(Likelihood(problem, Rule(5, 7)), params, tolerance=1e-3)
