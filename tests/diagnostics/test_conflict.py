import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri
from shared_data import reference
from two_sources import as_points, community, packaged, sources

import isdm
from isdm.diagnostics.conflict.differences import min_p_adjusted

PUBLISHED = reference("two_sources")["published"]


def slopes(fit, term="env"):
    table = fit.tidy()
    return table.loc[(table["part"] == "ecology") & (table["term"] == term), "estimate"].to_numpy()


@pytest.mark.parametrize(
    ("bias", "key", "error"), [("~ access", "with_access", 0.07), (None, "without_access", 0.02)]
)
def test_the_published_figures(bias, key, error):
    result, expected = packaged(bias).conflict(n_boot=400, seed=1), PUBLISHED[key]
    found = result.table.loc[0, ["estimate_a", "estimate_b", "joint", "difference"]].astype(float)
    wanted = [expected[name] for name in ("records", "survey", "joint", "conflict")]
    np.testing.assert_allclose(found, wanted, atol=1.5e-3)
    assert result.p_value == pytest.approx(expected["conflict_p"], abs=error)
    assert result.p_value == result.table.loc[0, "p_value"]
    assert result.null.shape == (400, 1)


def test_wald_compares_the_separate_fits_and_says_what_to_try():
    result = packaged().conflict(method="wald")
    assert result.p_value == pytest.approx(0.00227, rel=0.02)
    words = " ".join(str(result).split())
    assert "'records' and 'survey' disagree about env" in words
    assert 'bias="~ pooled(env) + spatial(x, y)"' in words


@pytest.mark.parametrize("formula", ["~ trait:env + x", "~ trait * env + x"])
def test_without_random_effects_each_source_is_fitted_alone(formula):
    given = sources(*community(), "~ access")
    table = isdm.fit(formula, sources=given).conflict(method="wald").table
    table = table[table["term"] == "env"]
    assert table["trait"].tolist() == ["sp001", "sp002", "sp003"]
    for column, name in [("estimate_a", "records"), ("estimate_b", "survey")]:
        alone = isdm.fit("~ trait:env + x", sources={name: given[name]})
        np.testing.assert_allclose(table[column], slopes(alone), atol=2e-3)


def test_untested_terms_stay_shared_whatever_their_units():
    cells, sites = (t.assign(east=1e6 + 1e3 * t["x"]) for t in isdm.datasets.two_sources())
    fit = isdm.fit("~ env + east", sources=sources(cells, sites))
    row = fit.conflict(terms="east", method="wald").table.squeeze()
    freed = isdm.fit("~ env + east", sources=sources(cells, sites, "~ east"))
    assert row["difference"] == pytest.approx(freed.params["records: east"], rel=5e-3)
    assert row["estimate_b"] == pytest.approx(freed.params["east"], abs=1e-6)


def test_with_latent_factors_it_equals_the_model_with_slopes_in_the_bias():
    tables = community(loadings=[[0.6], [0.5], [-0.5]])
    formula = "~ trait:env + latent(0 + trait | cell_id, d = 1)"
    result = isdm.fit(formula, sources=sources(*tables, "~ access")).conflict(n_boot=5)
    freed = isdm.fit(formula, sources=sources(*tables, "~ access + trait:env"))
    np.testing.assert_allclose(result.table["estimate_b"], slopes(freed), atol=0.01)
    assert result.null.shape == (5, 3)


@pytest.mark.parametrize("formula", ["~ pooled(env)", "~ env + (1 + env || trait)"])
def test_it_works_with_global_effects(formula):
    result = isdm.fit(formula, sources=sources(*community())).conflict(n_boot=3)
    assert result.table["status"].tolist() == ["tested"]
    assert result.table.loc[0, "difference"] > 2 * result.null.abs().mean().item()


def test_with_a_field_the_null_is_centred_and_as_wide_as_walds():
    fit = isdm.fit("~ env + spatial(x, y, resolution=0.25)", sources=sources(*community()))
    result, wald = fit.conflict(n_boot=12), fit.conflict(method="wald").table.loc[0]
    assert result.table["status"].tolist() == ["tested"]
    error, null = abs(wald["difference"] / ndtri(wald["p_value"] / 2)), result.null[0]
    assert abs(null.mean()) < 3 * error / np.sqrt(len(null))
    assert error / 2 < null.std() < 2 * error


def test_three_sources_give_three_pairs_and_points_equal_cells():
    cells, sites = isdm.datasets.two_sources()
    given = sources(cells, sites) | {"points": as_points(cells)}
    table = isdm.fit("~ env", sources=given).conflict(n_boot=19).table
    assert (table["source_a"] + "-" + table["source_b"]).tolist() == [
        "records-survey", "records-points", "survey-points",
    ]  # fmt: skip
    np.testing.assert_allclose(table["difference"], [0.471, 0, -0.471], atol=2e-3)
    assert (table["p_adjusted"] >= table["p_value"]).all()


def test_slopes_that_a_source_cannot_estimate_are_named():
    cells, sites = community(4)
    sites = sites[sites["trait"] != "sp002"].assign(x=0.5)
    sites.loc[sites["trait"] == "sp003", "detections"] = 0
    result = isdm.fit("~ trait:env + x", sources=sources(cells, sites)).conflict(n_boot=5)
    table = result.table.set_index(result.table["trait"].fillna("all"))
    assert table["status"].to_dict() == {
        "sp001": "tested",
        "sp002": "not estimable: not covered in survey",
        "sp003": "not estimable: runaway in survey",
        "sp004": "tested",
        "all": "not estimable: aliased in survey",
    }
    assert table.loc[table["status"] != "tested", ["estimate_b", "p_value"]].isna().all(axis=None)
    assert table["estimate_a"].notna().all()


@pytest.mark.parametrize("bias", ["~ pooled(env)", "~ (0 + env || trait)", "~ trait:env"])
def test_departures_that_the_model_allows_are_reported(bias):
    tables = community(records=1000)
    result = isdm.fit("~ env", sources=sources(*tables, bias)).conflict()
    alone = isdm.fit("~ trait:env", sources={"records": sources(*tables)["records"]})
    assert set(result.table["status"]) == {"departure"}
    np.testing.assert_allclose(result.table["estimate_a"], slopes(alone), atol=0.1)
    assert np.isnan(result.p_value)


@pytest.mark.parametrize("n_tests", [3, 500])
def test_the_adjustment_keeps_its_size_and_power(n_tests):
    rng, scales = np.random.default_rng(1), np.geomspace(0.1, 10, n_tests)
    draws = np.abs(rng.normal(size=(600, 40, n_tests))) * scales
    size = np.mean([min_p_adjusted(d[0], d[1:]).min() <= 0.05 for d in draws])
    assert size == pytest.approx(0.05, abs=0.025)
    draws[:, 0, 0] += 7 * scales[0]
    assert np.mean([min_p_adjusted(d[0], d[1:])[0] <= 0.05 for d in draws[:100]]) > 0.9


def test_names_stay_text_in_a_notebook():
    given = dict(zip(["<b>", "survey"], sources(*community(1)).values(), strict=True))
    assert "<b>" not in isdm.fit("~ env", sources=given).conflict(method="wald")._repr_html_()


def test_bad_requests_are_refused():
    with pytest.raises(isdm.FormulaError, match=r"shared slopes \['env'\]"):
        packaged("~ access").conflict(terms=["access"])
    with pytest.raises(isdm.FormulaError, match="method"):
        packaged().conflict(method="score")
    with pytest.raises(isdm.DataError, match="has one"):
        isdm.fit("y ~ x", pd.DataFrame({"y": [1, 0, 2], "x": [1, 2, 3]})).conflict()
