"""Variance components and their intervals."""

import numdifftools
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import isdm
from isdm.engine.marginal import objective_for
from isdm.engine.problem import Role
from isdm.inference.boundary import in_variances
from isdm.inference.intervals import correlation_bounds, variance_bounds

VALUES = ["estimate", "lower", "upper"]


def grouped(covariance, groups=40, rows=15, level=1.5, seed=0):
    rng = np.random.default_rng(seed)
    effects = rng.multivariate_normal([0, 0], covariance, groups)
    g, x = np.repeat(np.arange(groups), rows), rng.normal(size=groups * rows)
    y = rng.poisson(np.exp(level + effects[g, 0] + effects[g, 1] * x))
    return pd.DataFrame({"g": g, "x": x, "y": y}), effects


def test_without_noise_the_bounds_are_those_of_the_log_and_fisher_z_scales():
    variance, r, levels = np.array([2.0]), np.array([0.7]), 50
    sides = np.array([[-2], [2]]) / np.sqrt(levels)
    np.testing.assert_allclose(
        variance_bounds(variance, variance * np.sqrt(2 / levels), levels, 2),
        variance * np.exp(sides * np.sqrt(2)),
    )
    np.testing.assert_allclose(
        correlation_bounds(r, (1 - r**2) / np.sqrt(levels), levels, 2),
        np.tanh(np.arctanh(r) + sides),
    )


def test_covariance_at_a_boundary_is_the_inverse_hessian_in_the_variances():
    formula = (
        "value ~ 0 + trait + trait:env + access + offset(log_effort)"
        " + latent(0 + trait | cell_id, d = 1)"
    )
    table = isdm.datasets.wetland().query("trait in ['rail', 'sundew', 'sphagnum', 'sedge_wren']")
    fitted = isdm.fit(formula, table, method="laplace")._fitted
    objective, scale = (
        objective_for(fitted.problem, fitted.estimate.rule),
        fitted.problem.roles == Role.SCALE,
    )
    normal = in_variances(fitted)
    assert normal.values[scale].min() < 1e-5

    def gradient(values):
        params = np.where(scale, np.sqrt(np.abs(values)), values)
        return objective(params)[1] / np.where(scale, 2 * params, 1)

    inside = np.where(scale, np.maximum(normal.values, 0.002), normal.values)
    hessian = numdifftools.Jacobian(gradient, step=1e-3)(inside)
    np.testing.assert_allclose(
        np.diag(normal.covariance), np.diag(np.linalg.inv(-hessian)), rtol=0.05
    )


def test_well_measured_effects_get_the_intervals_of_a_normal_sample():
    table, effects = grouped([[0.5, 0.15], [0.15, 0.16]], level=5)
    found = isdm.fit("y ~ x + (1 + x | g)", table).variance_components()
    assert list(found["term"]) == ["Intercept", "x", "Intercept, x"]
    assert list(found["parameter"]) == ["sd", "sd", "correlation"]
    factors = np.sqrt(40 / np.array([40, *stats.chi2.isf([0.025, 0.975], 39)]))
    np.testing.assert_allclose(found[VALUES][:2], np.outer(effects.std(axis=0), factors), rtol=0.05)
    sample = stats.pearsonr(*effects.T)
    np.testing.assert_allclose(
        found[VALUES].iloc[2], [sample.statistic, *sample.confidence_interval()], atol=0.03
    )


@pytest.mark.parametrize("bar", ["|", "||"])
def test_slopes_are_in_the_units_of_the_user(bar):
    table = grouped([[0.3, 0.05], [0.05, 0.1]])[0]
    one, other = (
        isdm.fit(f"y ~ x + (1 + x {bar} g)", data).variance_components()[VALUES]
        for data in (table, table.assign(x=1000 * table["x"]))
    )
    other.loc[1] *= 1000
    np.testing.assert_allclose(one, other, rtol=1e-3)


@pytest.mark.parametrize("term", ["(1 | g)", "(1 + x | g)", "(1 + x || g)"])
def test_a_variance_at_zero_has_a_useful_upper_bound(term):
    table = grouped(np.zeros((2, 2)), seed=2)[0]
    found = isdm.fit(f"y ~ x + {term}", table).variance_components()
    sd, correlation = (found[found["parameter"] == name] for name in ("sd", "correlation"))
    assert sd["estimate"].min() < 0.03
    assert (sd["lower"] == 0).all()
    assert sd["upper"].between(0.03, 0.2).all()
    assert (correlation["upper"] - correlation["lower"] == 2).all()


def test_sizes_reach_the_poisson_limit():
    rng = np.random.default_rng(1)
    counts = {"clumped": rng.negative_binomial(2, 0.3, 500), "even": rng.binomial(60, 0.1, 500)}
    fit = isdm.fit("~ 0 + trait", pd.DataFrame(counts), response=list(counts), family="nbinom2")
    found = fit.variance_components().set_index("term")
    assert (found["parameter"] == "size").all()
    assert 1.4 < found.loc["clumped", "lower"] < 2 < found.loc["clumped", "upper"] < 3
    assert 20 < found.loc["even", "lower"] < 200
    assert found.loc["even", "upper"] == np.inf


def test_detection_effects_by_species():
    rng = np.random.default_rng(0)
    logits, names = rng.normal(0, 0.8, 30), [f"s{k}" for k in range(30)]
    detections = rng.binomial(8, (rng.random((400, 30)) < 0.7) / (1 + np.exp(-logits)))
    table = pd.DataFrame(detections, columns=names).assign(visits=8)
    survey = isdm.Occupancy(table, names, trials="visits", detection="~ (1 | trait)")
    (row,) = isdm.fit("~ 1", sources={"survey": survey}).variance_components().itertuples()
    assert (row.part, row.group, row.term) == ("survey", "trait", "Intercept")
    expected = logits.std() * np.exp(np.array([0, -1.96, 1.96]) / np.sqrt(2 * 29))
    np.testing.assert_allclose([row.estimate, row.lower, row.upper], expected, rtol=0.05)


def test_a_range_is_in_the_unit_of_the_coordinates():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(0, 1000, (200, 2)), columns=["x", "y"])
    table["count"] = rng.poisson(np.exp(1 + np.sin(table.x / 100) * np.cos(table.y / 120)))
    one, other = (
        isdm.fit("count ~ spatial(x, y)", data).variance_components().set_index("parameter")[VALUES]
        for data in (table, table.assign(x=10 * table.x, y=10 * table.y))
    )
    np.testing.assert_allclose(other, one.mul([1, 10], axis=0), rtol=0.01)
    assert ((one["lower"] < one["estimate"]) & (one["estimate"] < one["upper"])).all()


def test_every_term_has_rows_and_a_plain_model_has_none():
    table = isdm.datasets.wetland()
    formula = "value ~ 0 + trait + pooled(env + access) + latent(0 + trait | cell_id, d = 1)"
    found = isdm.fit(formula, table, method="laplace").variance_components()
    assert list(found.groupby("group", sort=False).size()) == [6, 6, 2]
    assert found["estimate"].between(found["lower"], found["upper"]).all()
    empty = isdm.fit("value ~ env", table).variance_components()
    assert (len(empty), list(empty)) == (0, list(found))
