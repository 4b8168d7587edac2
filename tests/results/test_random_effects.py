"""With rich data, each level's own effect must be the fixed-effect estimate, error included."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import isdm
from isdm.engine.posterior import EffectPosterior


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(1)
    species, x = np.repeat(np.arange(8), 200), np.tile(rng.normal(5, 2, 200), 8)
    eta = rng.normal(3, 1, 8)[species] + rng.normal(0.1, 0.3, 8)[species] * (x - 5)
    return pd.DataFrame({"trait": species, "x": x, "value": rng.poisson(np.exp(eta))})


def assert_like(found, expected, tolerance=0.05):
    assert (
        np.abs((found["estimate"].to_numpy() - expected["estimate"]) / expected["std_error"]).max()
        < 6 * tolerance
    )
    assert_allclose(found["std_error"], expected["std_error"], rtol=tolerance)


@pytest.mark.parametrize(
    "terms", ["x + (1 + x | trait)", "x + (1 + x || trait)", "(1 + x | trait)", "trait + pooled(x)"]
)
def test_species_own_slopes(counts, terms):
    own = isdm.fit("value ~ 0 + trait + trait:x", counts).tidy()
    found = isdm.fit(f"value ~ {terms}", counts).random_effects()
    expected = own[own["term"].isin(found["term"])]
    assert found["trait"].tolist() == expected["trait"].tolist()
    assert_like(found, expected)


@pytest.mark.parametrize("method", ["auto", "laplace"])
def test_groups_own_intercepts(counts, method):
    counts = counts.rename(columns={"trait": "site"})
    fit = isdm.fit("value ~ x + (1 | site)", counts, method=method)
    found = fit.random_effects()
    assert found["trait"].isna().all()
    assert_allclose(found["estimate"] - found["deviation"], fit.params["Intercept"])
    assert_like(found, isdm.fit("value ~ 0 + factor(site) + x", counts).tidy().head(8))


def test_an_effect_per_unit_and_species(counts):
    counts = counts.assign(site=counts.index % 2)
    counts["value"] *= 1 + 2 * ((counts["site"] + counts["trait"]) % 2)
    found = isdm.fit("value ~ 0 + trait + (1 | site:trait)", counts).random_effects()
    assert found["level"].tolist()[:3] == ["0:0", "1:0", "0:1"]
    means = counts.groupby(["trait", "site"])["value"].mean()
    assert_allclose(found["estimate"], np.log(means), atol=0.01)


def test_detection_by_species():
    rng = np.random.default_rng(2)
    p = special.expit(np.linspace(-1.5, 1.5, 6))
    sites = pd.DataFrame(rng.binomial(10, p * (rng.random((400, 6)) < 0.7))).add_prefix("sp")

    def fit(detection):
        return isdm.fit(
            "~ 1", sources={"a": isdm.Occupancy(sites, list(sites), trials=10, detection=detection)}
        )

    found = fit("~ (1 | trait)").random_effects()
    assert set(found["predictor"]) == {"detection"}
    assert_like(found, fit("~ 1").tidy().query("part == 'a'"))


def test_a_model_without_them_says_so(counts):
    with pytest.raises(isdm.FormulaError, match="no term"):
        isdm.fit("value ~ x", counts).random_effects()


def visits(n_sites):
    """Two visits to each site by one of five observers, for two species."""
    rng = np.random.default_rng(2)
    site, observer = np.arange(2 * n_sites) // 2, rng.integers(5, size=2 * n_sites)
    eta = 1 + rng.normal(0, 0.5, n_sites)[site] + observer / 5
    table = pd.DataFrame({"site": site, "observer": observer, "visit": np.arange(2 * n_sites)})
    eta = eta + rng.normal(0, 0.4, len(eta))
    return table.assign(a=rng.poisson(np.exp(eta)), b=rng.poisson(np.exp(eta)))


CROSSED = "~ trait + (1 | visit) + (1 | site) + (1 | observer)"


@pytest.mark.parametrize("method", ["auto", "laplace"])
def test_entries_of_the_effects_covariance_equal_solves(method):
    effects = isdm.fit(CROSSED, visits(520), response=["a", "b"], method=method)._fitted.effects
    variables = np.concatenate([effects.variables(0), effects.variables(1)], axis=None)
    rows, columns = (grid.ravel() for grid in np.meshgrid(variables, variables))
    whole = effects.covariance_times(np.eye(len(effects.mode)))
    assert_allclose(effects.covariance_at(rows, columns), whole[rows, columns], atol=1e-10)


def test_errors_of_many_levels_need_no_solve_for_each(monkeypatch):
    table, widths, solve = visits(600), [], EffectPosterior.covariance_times
    fit = isdm.fit(CROSSED, table, response=["a", "b"])

    def counted(self, vectors):
        widths.append(vectors.shape[1])
        return solve(self, vectors)

    monkeypatch.setattr(EffectPosterior, "covariance_times", counted)
    assert (fit.random_effects()["std_error"] > 0).all()
    assert (fit.predict(table.assign(observer=0))["std_error"] > 0).all()
    assert sum(widths) < 30
