"""One-table fits against glmmTMB, gllvm and exact integration, with the R calls."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from shared_data import real, reference, simulated

import isdm

FIXED = "0 + trait + trait:env + trait:access + offset(log_effort)"
ORDINATION = "~ 0 + trait + latent(0 + trait | {}, d = 2, unique = FALSE)"


def status(fit):
    return fit.check().set_index("component")["status"]


def assert_coefficients(fit, expected, atol=1e-3):
    assert_allclose(fit.params, [c["estimate"] for c in expected], rtol=0, atol=atol)
    assert_allclose(fit.bse, [c["std_error"] for c in expected], rtol=0.01)


def fit_sparse(name, extra="", **keywords):
    table, d = simulated(name), reference(f"{name}_exact")["d"]
    rng = np.random.default_rng(0)
    species = list(table.filter(regex=r"^sp\d"))
    table = table.assign(block=rng.integers(30, size=len(table)))
    table[["x", "y"]] = rng.random((len(table), 2))
    formula = f"~ {FIXED} + latent(0 + trait | cell_id, d = {d}){extra}"
    return isdm.fit(formula, table, response=species, **keywords)


def fit_wetland(term=" + latent(0 + trait | cell_id, d = 1)", **keywords):
    return isdm.fit(f"value ~ {FIXED}{term}", isdm.datasets.wetland(), **keywords)


def in_standard_errors(fit, exact):
    return np.abs(fit.params - np.ravel(exact["coef"], "F")) / np.ravel(exact["std_error"], "F")


@pytest.mark.parametrize(
    ("name", "term"),
    [
        # glmmTMB(value ~ 0 + trait + trait:env + trait:access + offset(log_effort), poisson)
        ("no_latent", ""),
        # ... + rr(0 + trait | cell_id, d = 1)
        ("loadings_only", " + latent(0 + trait | cell_id, d = 1, unique = FALSE)"),
        # ... + rr(0 + trait | cell_id, d = 1) + diag(0 + trait | cell_id)
        ("latent_unique", " + latent(0 + trait | cell_id, d = 1)"),
    ],
)
def test_wetland_matches_glmmtmb(name, term):
    fit, expected = fit_wetland(term, method="laplace"), reference("wetland")[name]
    assert fit.llf == pytest.approx(expected["loglik"], abs=1e-3)
    assert fit.n_params == expected["n_params"]
    assert_coefficients(fit, expected["coef"])


def test_wetland_correlations_match_the_published_ones():
    # gllvmTMB's article: Laplace, Fisher's z, with the link residual
    published = pd.DataFrame(reference("wetland")["published_correlations"]["rows"])
    published = published.set_index(["trait_i", "trait_j"])
    table = fit_wetland(method="laplace").correlations("fisher-z", link_residual="auto")
    found = table.set_index(["trait_i", "trait_j"]).loc[published.index]
    assert_allclose(found[published.columns], published, rtol=0, atol=1e-3)
    assert set(found["interval_status"]) == {"heuristic_unvalidated"}


def test_wetland_is_healthy_at_its_boundary():
    check = fit_wetland(method="laplace").check().set_index("component")
    assert set(check.loc[["optimizer_convergence", "pd_hessian"], "status"]) == {"PASS"}
    assert "FAIL" not in set(check["status"])
    message = check.loc["boundary", "message"]
    named = {name for name in reference("wetland")["traits"] if name in message}
    assert named == {"rail", "sundew", "darner"}


@pytest.mark.parametrize("name", ["wetland", "sparse_d1", "sparse_d2"])
def test_default_fit_is_the_exact_one(name):
    fit, exact = (
        fit_wetland() if name == "wetland" else fit_sparse(name),
        reference(f"{name}_exact"),
    )
    assert in_standard_errors(fit, exact).max() < 0.1
    assert fit.llf == pytest.approx(exact["loglik"], abs=0.3)
    assert_allclose(fit.bse, np.ravel(exact["std_error"], "F"), rtol=0.05)
    assert set(fit.tidy()["status"]) == {"ok"}
    assert "FAIL" not in set(status(fit))


@pytest.mark.filterwarnings("ignore::isdm.FitWarning")
@pytest.mark.parametrize("name", ["sparse_d1", "sparse_d2"])
def test_check_fails_plain_laplace_on_sparse_data(name):
    assert status(fit_sparse(name, method="laplace"))["laplace_approximation"] == "FAIL"


@pytest.mark.parametrize("term", ["(1 | block)", "spatial(x, y)"])
def test_an_idle_global_term_does_not_bring_back_the_runaway(term):
    fit = fit_sparse("sparse_d1", f" + {term}")
    assert in_standard_errors(fit, reference("sparse_d1_exact")).max() < 0.3


@pytest.mark.shared
@pytest.mark.parametrize(
    ("name", "slopes", "keywords"),
    [
        # glmmTMB(value ~ 0 + trait + rr(0 + trait | site, d = 2), family = poisson)
        ("poisson_100_sites", "", {}),
        # ... family = nbinom2
        ("nbinom_shared_size", "", {"family": "nbinom2", "dispersion": "shared"}),
        # ... + trait:log(ConWate), family = poisson
        ("poisson_28_sites_with_covariate", " + trait:log(ConWate)", {}),
    ],
)
def test_spiders_reach_glmmtmb(name, slopes, keywords):
    spiders, expected = real("spiders/spiders.csv"), reference("spiders")
    fit = isdm.fit(
        ORDINATION.format("site") + slopes,
        spiders.dropna() if slopes else spiders,
        response=expected["traits"],
        method="laplace",
        **keywords,
    )
    assert fit.llf > expected[name]["loglik"] - 1e-3
    assert fit.n_params == expected[name]["n_params"]


@pytest.mark.shared
@pytest.mark.filterwarnings("ignore::isdm.FitWarning")
@pytest.mark.parametrize(
    ("name", "first_species", "unit", "family", "least"),
    [
        # gllvm(y, num.lv = 2, family = "negative.binomial"), by Laplace
        ("spiders", 7, "row", "nbinom2", -2607.47),
        ("beetles", 22, "row", "nbinom2", -8964.13),
        # The best known peaks. gllvm stops at -57541.8.
        ("beetles", 22, "row", "poisson", -57138.48),
        # glmmTMB(value ~ 0 + trait + rr(0 + trait | SiteCode, d = 2)) stops at -63274.5.
        ("beetles", 22, "SiteCode", "poisson", -60699.10),
    ],
)
def test_default_starts_find_the_best_known_peak(name, first_species, unit, family, least):
    table = real(f"{name}/{name}.csv")
    fit = isdm.fit(
        ORDINATION.format(unit),
        table.assign(row=table.index),
        response=list(table.columns[first_species:]),
        family=family,
        method="laplace",
    )
    assert fit.llf >= least


@pytest.mark.shared
@pytest.mark.parametrize(
    ("name", "formula"),
    [
        # glmmTMB(value ~ scale(pH) + scale(Moist) + (1 | trait) + (1 | SiteCode), nbinom2)
        ("crossed_intercepts", "~ scale(pH) + scale(Moist) + (1 | trait) + (1 | SiteCode)"),
        # glmmTMB(value ~ scale(pH) + diag(1 + scale(pH) | trait) + (1 | SiteCode), nbinom2)
        ("species_slopes", "~ scale(pH) + (1 + scale(pH) || trait) + (1 | SiteCode)"),
    ],
)
def test_beetles_random_effects_match_glmmtmb(name, formula):
    beetles, expected = real("beetles/beetles.csv"), reference("beetles")[name]
    fit = isdm.fit(
        formula,
        beetles,
        response=list(beetles.columns[22:]),
        family="nbinom2",
        dispersion="shared",
        method="laplace",
    )
    assert fit.llf == pytest.approx(expected["loglik"], abs=0.01)
    assert_coefficients(fit, expected["coef"], atol=0.01)
    components = fit.variance_components().set_index("group")["estimate"]
    for group, covariance in expected["covariance_by_term"].items():
        assert_allclose(components[[group]] ** 2, np.diag(covariance), rtol=0.01)
    assert components["nbinom2"] == pytest.approx(expected["size"], rel=0.01)
