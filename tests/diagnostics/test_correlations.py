"""Correlations between species, and their intervals."""

import numdifftools
import numpy as np
import pandas as pd
import pytest
from scipy import special
from shared_data import reference

import isdm
from isdm.diagnostics.correlations.likelihood import _correlation, _correlation_gradient

WETLAND = (
    "value ~ 0 + trait + trait:env + trait:access + offset(log_effort)"
    " + latent(0 + trait | cell_id, d = 1)"
)
VALUES = ["correlation", "lower", "upper"]


def community(units, d, family=None, link=None, **design):
    table, truth = isdm.datasets.simulate_community(
        units, covariates=0, family=family or "poisson", link=link, seed=1, **design
    )
    formula = f"~ 0 + trait + offset(log_effort) + latent(0 + trait | cell_id, d = {d})"
    return isdm.fit(formula, table, response=truth.species, family=family, link=link)


def with_residual(fit, residual):
    sigma = fit.covariance().to_numpy()
    sd = np.sqrt(np.diag(sigma) + residual)
    return (sigma / np.outer(sd, sd))[np.triu_indices(len(sd), 1)]


@pytest.fixture(scope="module")
def wetland():
    return isdm.fit(WETLAND, isdm.datasets.wetland(), method="laplace")


def test_published_wetland_correlations(wetland):
    published = pd.DataFrame(reference("wetland")["published_correlations"]["rows"])
    found = wetland.correlations(method="fisher-z", link_residual="auto")
    same = published[["trait_i", "trait_j"]].merge(found)
    np.testing.assert_allclose(same[VALUES], published[VALUES], atol=1e-3)
    assert (found["interval_status"] == "heuristic_unvalidated").all()


def test_a_boundary_is_marked_and_has_an_interval(wetland):
    found = wetland.correlations()
    at = found[found["interval_status"] == "at_boundary"]
    assert len(at) == 3
    assert {*at["trait_i"], *at["trait_j"]} == {"rail", "sundew", "darner"}
    assert (at["upper"] - at["lower"]).between(0.1, 0.8).all()
    assert found["correlation"].between(found["lower"], found["upper"]).all()
    assert wetland.correlations("fisher-z")["status"].equals(found["status"])


def test_intervals_nest(wetland):
    narrow, wide = wetland.correlations(alpha=0.3), wetland.correlations(alpha=0.01)
    assert ((wide["lower"] <= narrow["lower"]) & (narrow["upper"] <= wide["upper"])).all()


def test_gradient_of_a_correlation():
    point = np.random.default_rng(0).uniform(0.1, 1, (2, 4, 1))
    numerical = numdifftools.Gradient(lambda x: _correlation(x.reshape(point.shape))[0])
    sd = np.sqrt((point[:, :-1] ** 2).sum(axis=1) + point[:, -1])
    np.testing.assert_allclose(
        _correlation_gradient(point).ravel() / sd.prod(), numerical(point.ravel())
    )


def test_default_intervals_cover_in_the_wetland_design():
    covered = []
    for seed in range(30):
        table, truth = isdm.datasets.simulate_wetland(seed=seed)
        found = isdm.fit(WETLAND, table).correlations()
        true = truth.correlation().to_numpy()[np.triu_indices(6, 1)]
        covered.append((found["lower"] <= true) & (true <= found["upper"]))
    assert 0.9 < np.mean(covered) < 0.995


@pytest.mark.parametrize(("family", "link_residual"), [("poisson", "none"), ("nbinom2", "auto")])
def test_bootstrap_agrees_where_data_are_ample(family, link_residual):
    psi = 0.6 if family == "poisson" else 0
    fit = community(300, 1, family, species=4, loadings=[0.8, 0.6, -0.7, 0.3], psi=psi, intercept=2)
    drawn = fit.correlations("bootstrap", link_residual, alpha=0.2, n_boot=100, n_jobs=1)
    found = fit.correlations("auto", link_residual, alpha=0.2)
    np.testing.assert_allclose(drawn[VALUES], found[VALUES], atol=0.035)


def test_bootstrap_repeats_for_a_seed(wetland):
    one, same, other = (wetland.correlations("bootstrap", n_boot=4, seed=s) for s in (1, 1, 2))
    assert one.equals(same)
    assert not one.equals(other)


def test_one_factor_alone_forces_the_size_but_not_the_sign():
    fit = community(400, 1, "binomial", "probit", species=4, loadings=[1, 1, -1, 0], psi=0)
    found = fit.correlations()
    assert (found["interval_status"] == "forced_by_model").all()
    np.testing.assert_allclose(found["upper"] - found["lower"], [0, 0, 2, 0, 2, 2], atol=1e-9)
    assert (fit.correlations(link_residual="auto")["interval_status"] == "estimated").all()


@pytest.mark.parametrize(
    ("link", "residual"), [("logit", np.pi**2 / 3), ("probit", 1), ("cloglog", np.pi**2 / 6)]
)
def test_link_residual_of_binary_data(link, residual):
    fit = community(200, 1, "binomial", link, species=5, loadings=1.0 * np.ones(5), psi=0)
    found = fit.correlations(link_residual="auto")["correlation"]
    np.testing.assert_allclose(found, with_residual(fit, residual))


def test_link_residual_of_nbinom2():
    fit = community(200, 1, "nbinom2", species=5, loadings=0.7 * np.ones(5), intercept=1)
    sizes = fit.variance_components().query("parameter == 'size'")["estimate"].to_numpy()
    found = fit.correlations(link_residual="auto")["correlation"]
    np.testing.assert_allclose(found, with_residual(fit, special.polygamma(1, sizes)), rtol=1e-5)


def test_each_source_has_its_own_link_residual():
    cells, sites, _ = isdm.datasets.simulate_two_sources(
        3, side=15, sites=150, loadings=[0.8, 0.7, -0.6], psi=0.3, seed=1
    )
    sources = {
        "records": isdm.PresenceOnly(cells, "records", area="area", bias="~ access"),
        "survey": isdm.Occupancy(
            sites.query("trait != 'sp003'"), "detections", trials="visits", area="area"
        ),
    }
    fit = isdm.fit("~ env + latent(0 + trait | cell_id, d = 1)", sources=sources)
    with pytest.raises(isdm.DataError, match="source="):
        fit.correlations(link_residual="auto")
    found = fit.correlations(link_residual="auto", source="survey")
    assert found["correlation"][0] == pytest.approx(with_residual(fit, np.pi**2 / 6)[0])
    assert list(found["status"]) == ["estimated", "not_estimable", "not_estimable"]


@pytest.mark.parametrize("keyword", ["method", "link_residual", "source", "alpha"])
def test_bad_keywords_are_named(wetland, keyword):
    with pytest.raises(ValueError, match=keyword):
        wetland.correlations(**{keyword: 95})
