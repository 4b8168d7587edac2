import numpy as np
import pandas as pd
import pytest
from scipy import special

import isdm
from isdm import datasets
from isdm.extras import require


def poisson_regression(design, counts, offset):
    beta = np.linalg.lstsq(design, np.log(counts + 0.5) - offset)[0]
    for _ in range(30):
        mean = np.exp(design @ beta + offset)
        beta += np.linalg.solve(design.T * mean @ design, design.T @ (counts - mean))
    return beta


def test_packaged_wetland_matches_its_truth_and_is_a_fresh_copy():
    table = datasets.wetland()
    assert list(table["trait"].unique()) == datasets.wetland_truth().species
    assert datasets.wetland_truth().coefficients.isna().all(axis=None)
    table["value"] = 0
    assert datasets.wetland()["value"].max() == 37


def test_simulated_tables_have_the_columns_of_the_packaged_ones():
    simulated = [datasets.simulate_wetland(seed=1)[0], *datasets.simulate_two_sources(seed=1)[:2]]
    for new, old in zip(simulated, [datasets.wetland(), *datasets.two_sources()], strict=True):
        assert (list(new), len(new)) == (list(old), len(old))


@pytest.mark.parametrize("name", ["community", "wetland", "two_sources"])
def test_a_seed_repeats(name):
    simulate = getattr(datasets, f"simulate_{name}")
    pd.testing.assert_frame_equal(simulate(seed=1)[0], simulate(seed=1)[0])
    assert not simulate(seed=1)[0].equals(simulate(seed=2)[0])


def test_community_covariance_is_the_truth():
    table, truth = datasets.simulate_community(60_000, 20, 1, intercept=11, seed=1)
    design = np.column_stack([np.ones(len(table)), table["x1"]])
    eta = np.log(table[truth.species]).sub(table["log_effort"], axis=0)
    residual = eta - design @ truth.coefficients.to_numpy().T
    np.testing.assert_allclose(residual.mean(), 0, atol=0.03)
    np.testing.assert_allclose(residual.cov(), truth.covariance(), atol=0.05)


@pytest.mark.parametrize(
    ("link", "inverse"),
    [
        ("logit", special.expit),
        ("probit", special.ndtr),
        ("cloglog", lambda eta: 1 - np.exp(-np.exp(eta))),
    ],
)
def test_binomial_links(link, inverse):
    table, _ = datasets.simulate_community(
        20_000, 1, 0, 0, family="binomial", link=link, trials=5, coefficients=0.7, psi=0, seed=1
    )
    expected = inverse(0.7 + table["log_effort"]).mean()
    assert (table["sp001"] / table["trials"]).mean() == pytest.approx(expected, abs=0.005)
    assert table["sp001"].dtype == np.int8


def test_nbinom2_variance():
    table, _ = datasets.simulate_community(
        50_000, 1, 0, 0, family="nbinom2", size=3, coefficients=1, psi=0, seed=1
    )
    mean = np.exp(1 + table["log_effort"])
    pearson = (table["sp001"] - mean) ** 2 / (mean + mean**2 / 3)
    assert pearson.mean() == pytest.approx(1, abs=0.03)


def test_wetland_slopes_are_the_truth():
    table, truth = datasets.simulate_wetland(30_000, seed=1)
    for name, rows in table.groupby("trait"):
        design = rows.assign(one=1)[["one", "env", "access"]].to_numpy()
        offset = rows["log_effort"].to_numpy() + truth.covariance().loc[name, name] / 2
        beta = poisson_regression(design, rows["value"].to_numpy(), offset)
        np.testing.assert_allclose(beta, truth.coefficients.loc[name], atol=0.06)


def test_two_sources_follow_the_truth():
    cells, sites, truth = datasets.simulate_two_sources(
        2, side=150, sites=20_000, records=50_000, slope=[0.9, -0.4], seed=1
    )
    assert cells["env"].corr(cells["access"]) == pytest.approx(0.55)
    for name, rows in cells.groupby("trait"):
        intercept, slope = truth.coefficients.loc[name]
        level, bias = truth.observation["bias"].loc[name]
        design = rows.assign(one=1)[["one", "env", "access"]].to_numpy()
        beta = poisson_regression(design, rows["records"].to_numpy(), np.log(1 / 150**2))
        np.testing.assert_allclose(beta, [intercept + level, slope, bias], atol=0.04)
        survey = sites[sites["trait"] == name]
        occupancy = 1 - np.exp(-survey["area"] * np.exp(intercept + slope * survey["env"]))
        assert survey["detections"].mean() == pytest.approx(4 * 0.45 * occupancy.mean(), rel=0.04)


@pytest.mark.parametrize(
    "settings", [{"family": "gamma"}, {"link": "probit"}, {"loadings": [1, 2]}, {"psi": [1, 2]}]
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(isdm.DataError, match=next(iter(settings))):
        datasets.simulate_community(**settings)


def test_a_missing_extra_gives_its_install_command():
    with pytest.raises(ImportError, match=r'pip install "\.\[geo\]"'):
        require("not_installed.part", "geo")
