from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from building import one_table
from predicting import (
    LATENT,
    SPECIES,
    community,
    integrated_fit,
    latent_fit,
    occupancy_fit,
    points_fit,
    solved,
    structured_fit,
    visits,
)
from scipy import stats

import isdm
from isdm.diagnostics.residuals import cdf_bounds, residual_table, residuals
from isdm.families import get_family
from isdm.inference.fitted import Fitted
from isdm.inference.simulation import draw


@pytest.mark.parametrize("family", ["poisson", "nbinom2", "binomial"])
@pytest.mark.parametrize("sd", [0.0, 0.05, 0.7, 2.5, 8])
def test_marginal_cdf_matches_a_fine_grid_even_for_large_counts(family, sd):
    y = np.array([[0, 0, 1, 4, 30, 30, 3900, 3900]])
    trials = np.full(y.shape, 4000 if family == "binomial" else 1)
    density = get_family(family).bind(y, trials, np.full(y.shape, 0.2))
    eta = density.link((y + 0.5) / trials) + sd * np.array([-2, 1, 0.5, -1, 3, -0.3, 1.2, -2.5])
    z = np.linspace(-7, 7, 20_001)[:, None, None]
    weights = stats.norm.pdf(z) / stats.norm.pdf(z).sum()
    exact = [(weights * density.cdf(count, eta + sd * z)).sum(axis=0) for count in (y - 1, y)]
    np.testing.assert_allclose(cdf_bounds(density, eta, np.array([[sd]])), exact, atol=5e-4)


@pytest.mark.parametrize(
    "fit",
    [
        latent_fit,
        lambda: solved(one_table(LATENT, community(level=7), SPECIES)),
        lambda: solved(one_table(LATENT, community(level=-2), SPECIES)),
        structured_fit,
        lambda: occupancy_fit(LATENT),
    ],
    ids=["latent", "large counts", "sparse", "field and groups", "occupancy"],
)
def test_residuals_are_uniform_under_the_true_model(fit):
    fitted, rng, quantiles = fit(), np.random.default_rng(5), []
    for seed in range(12):
        true = Fitted(replace(fitted.model, problem=draw(fitted, rng)), fitted.estimate)
        quantiles.append(residual_table(true, seed=seed)["quantile"])
    assert stats.kstest(np.concatenate(quantiles), "uniform").statistic < 0.018
    assert stats.norm.ppf(np.concatenate(quantiles)).std() == pytest.approx(1, abs=0.03)


def test_residuals_show_a_missing_latent_term():
    fitted = solved(one_table("~ 0 + trait + trait:env", community(), SPECIES))
    assert residuals(fitted).to_numpy().std() > 1.2


def test_residuals_are_repeatable_and_aligned_to_the_rows():
    found, table = residuals(latent_fit()), residual_table(latent_fit())
    assert found.index.equals(community().index)
    pd.testing.assert_frame_equal(found, residuals(latent_fit()))
    np.testing.assert_allclose(stats.norm.cdf(found), residuals(latent_fit(), scale="uniform"))
    np.testing.assert_array_equal(table["residual"], found.to_numpy().ravel())
    np.testing.assert_array_equal(table["observed"], community()[SPECIES].to_numpy().ravel())
    assert table["fitted"].mean() == pytest.approx(table["observed"].mean(), rel=0.05)


def test_an_occupancy_site_has_one_residual():
    found = residuals(occupancy_fit())
    assert (found.groupby(visits()["site"]).count() == 1).all(axis=None)
    assert found["rail"][visits()["rail"].isna()].isna().all()


def test_several_sources_are_told_apart():
    found = residuals(integrated_fit())
    assert found.groupby("source").size().to_dict() == {"records": 750, "survey": 500}


def test_points_are_counted_on_the_background():
    fitted, counts = points_fit()
    table = residual_table(fitted)
    np.testing.assert_array_equal(table["observed"], counts)
    assert stats.kstest(table["quantile"], "uniform").pvalue > 0.01
    with pytest.raises(isdm.DataError, match="coords="):
        residuals(points_fit(coords=())[0])
