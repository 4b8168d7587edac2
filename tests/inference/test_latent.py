"""Loadings, unique standard deviations and scores."""

import numpy as np
import pandas as pd
import pytest
from shared_data import reference

import isdm

FORMULA = "~ 0 + trait + trait:x1 + offset(log_effort) + latent(0 + trait | cell_id, d = 2)"


@pytest.fixture(scope="module")
def community():
    table, truth = isdm.datasets.simulate_community(200, 8, 1, intercept=1.5, seed=3)
    return table, truth.species, isdm.fit(FORMULA, table, response=truth.species)


def test_covariance_matches_glmmtmb():
    formula = (
        "value ~ 0 + trait + trait:env + trait:access + offset(log_effort)"
        " + latent(0 + trait | cell_id, d = 1)"
    )
    fit, expected = (
        isdm.fit(formula, isdm.datasets.wetland(), method="laplace"),
        reference("wetland"),
    )
    shared, unique = map(np.array, expected["latent_unique"]["covariance_by_term"].values())
    assert list(fit.covariance().index) == list(fit.covariance().columns) == expected["traits"]
    np.testing.assert_allclose(fit.covariance(), shared + unique, atol=2e-3)
    np.testing.assert_allclose(fit.unique_sd(), np.sqrt(np.diag(unique)), atol=5e-3)


def test_loadings_are_principal_axes_with_the_largest_positive(community):
    fit = community[2]
    loadings = fit.loadings()
    gram = (loadings.T @ loadings).to_numpy()
    assert gram[0, 1] == pytest.approx(0, abs=1e-10)
    assert gram[0, 0] > gram[1, 1]
    assert (loadings.max() == loadings.abs().max()).all()
    np.testing.assert_allclose(
        loadings @ loadings.T + np.diag(fit.unique_sd() ** 2), fit.covariance()
    )


def test_rotation_does_not_depend_on_the_start_or_the_order(community):
    table, species, fit = community
    other = isdm.fit(FORMULA, table[::-1], response=species[::-1], seed=5)
    pd.testing.assert_frame_equal(other.loadings(), fit.loadings(), check_like=True, atol=5e-3)
    pd.testing.assert_frame_equal(other.scores(), fit.scores(), check_like=True, atol=2e-2)


def test_scores_turn_with_the_loadings(community):
    table, species, _ = community
    fit = isdm.fit(FORMULA.replace("d = 2", "d = 2, unique = FALSE"), table, response=species)
    effects = (fit.loadings() @ fit.scores().T).to_numpy()
    np.testing.assert_allclose(effects, fit._fitted.units.effect, atol=1e-8)
    assert list(fit.scores().index) == list(map(str, table["cell_id"]))
    assert (fit.unique_sd() == 0).all()


def test_spatial_factors_have_loadings():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(0, 1000, (150, 2)), columns=["x", "y"])
    table[["a", "b", "c"]] = rng.poisson(
        np.exp(1 + np.outer(np.sin(table.x / 150), [1, -0.5, 0.5]))
    )
    fit = isdm.fit("~ 0 + trait + spatial(0 + trait | x, y, d = 1)", table, response=list("abc"))
    loadings = fit.loadings()["factor_1"]
    np.testing.assert_allclose(loadings / loadings["a"], [1, -0.5, 0.5], atol=0.2)
    assert (fit.correlations()["status"] == "forced_by_model").all()
    assert list(fit.variance_components()["parameter"]) == ["sd"] * 3 + ["range"]
    with pytest.raises(ValueError, match="spatial"):
        fit.loadings("latent")
    pd.testing.assert_frame_equal(fit.correlations(term="spatial"), fit.correlations())
    with pytest.raises(isdm.FormulaError, match="spatial"):
        fit.correlations(term="latent")


@pytest.mark.parametrize("name", ["covariance", "loadings", "unique_sd", "scores", "correlations"])
def test_a_model_without_factors_says_what_to_add(name):
    fit = isdm.fit("value ~ 0 + trait", isdm.datasets.wetland())
    with pytest.raises(isdm.FormulaError, match=r"latent\("):
        getattr(fit, name)()
