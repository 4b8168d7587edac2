"""Fits to sources against R's optim, unmarked, multispeciesPP and sdmTMB."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from shared_data import real, reference

import isdm

TWO_SOURCES = {
    "survey_only": (["survey"], None),
    "records_only_with_access": (["records"], "~ access"),
    "records_only_without_access": (["records"], None),
    "joint_with_access": (["survey", "records"], "~ access"),
    "joint_without_access": (["survey", "records"], None),
}
NAMES = {
    "intercept": "Intercept",
    "env": "env",
    "detection": "survey detection: Intercept",
    "records_intercept": "records: Intercept",
    "access": "records: access",
}
BIRDS = [
    "AMRE",
    "BAWW",
    "BHVI",
    "BLBW",
    "BLPW",
    "BTBW",
    "BTNW",
    "CAWA",
    "MAWA",
    "NAWA",
    "OVEN",
    "REVI",
]


def fit_two_sources(names, bias):
    cells, sites = isdm.datasets.two_sources()
    sources = {
        "survey": isdm.Occupancy(sites, "detections", trials="visits", area="area"),
        "records": isdm.PresenceOnly(cells, "records", area="area", bias=bias),
    }
    return isdm.fit("~ env", sources={name: sources[name] for name in names})


def fit_birds(response, link="cloglog", formula="~ elev + I(elev^2)", **keywords):
    visits = real("hubbard_brook/visits.csv").dropna(subset=["day", "minute"])
    visits = visits.assign(
        elev=(visits["elevation"] - 600) / 100,
        day=(visits["day"] - 165) / 10,
        minute=(visits["minute"] - 450) / 60,
    )
    survey = isdm.Occupancy(
        visits, response, site="site", detection="~ day + minute", state_link=link
    )
    return isdm.fit(formula, sources={"survey": survey}, **keywords)


@pytest.mark.parametrize("name", TWO_SOURCES)
def test_two_sources_match_optim(name):
    # optim(start, negative_loglik, hessian = TRUE) on the full likelihood
    fit, expected = fit_two_sources(*TWO_SOURCES[name]), reference("two_sources")[name]
    names = [NAMES[key] for key in expected["estimate"]]
    assert sorted(fit.params.index) == sorted(names)
    assert fit.llf == pytest.approx(expected["loglik"], abs=1e-3)
    assert_allclose(fit.params[names], list(expected["estimate"].values()), rtol=0, atol=1e-3)
    assert_allclose(fit.bse[names], list(expected["std_error"].values()), rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", ["with_access", "without_access"])
def test_only_the_conflict_test_sees_the_missing_bias_term(name):
    # The tutorial "Checking an integrated SDM", whose p-values are from 400 replicates too
    fit = fit_two_sources(*TWO_SOURCES[f"joint_{name}"])
    published = reference("two_sources")["published"][name]
    conflict = fit.conflict(n_boot=400, seed=1)
    slopes = conflict.table.loc[0, ["estimate_a", "estimate_b", "joint"]].astype(float)
    assert_allclose(slopes, [published[k] for k in ("survey", "records", "joint")], atol=1e-3)
    assert conflict.p_value == pytest.approx(published["conflict_p"], abs=0.07)
    assert (conflict.p_value < 0.05) == (name == "without_access")
    assert fit.dispersion_test(n_boot=200, seed=1)["p_value"].min() > 0.05
    status = fit.check().set_index("component")["status"]
    assert (status["source_conflict"] == "PASS") == (name == "with_access")


def test_wetland_as_records_is_the_one_table_fit():
    wetland, latent = isdm.datasets.wetland(), "latent(0 + trait | cell_id, d = 1)"
    records = isdm.PresenceOnly(wetland, "value", bias="~ trait:access + offset(log_effort)")
    fit = isdm.fit(f"~ trait:env + {latent}", sources={"records": records}, method="laplace")
    assert fit.llf == pytest.approx(reference("wetland")["latent_unique"]["loglik"], abs=1e-3)
    assert np.isfinite(fit.predict(wetland[["env"]].head())["estimate"]).all()


@pytest.mark.shared
@pytest.mark.parametrize("link", ["logit", "cloglog"])
@pytest.mark.parametrize("bird", ["BLBW", "BLPW", "BTBW", "MAWA", "OVEN", "REVI"])
def test_hubbard_brook_matches_unmarked(bird, link):
    # occu(~ day + minute ~ elev + I(elev^2), frame, linkPsi = link)
    fit, expected = fit_birds(bird, link), reference("hubbard_brook")[link][bird]
    errors = np.array([c["std_error"] for c in expected["coef"]])
    assert fit.llf == pytest.approx(expected["loglik"], abs=1e-3)
    assert_allclose(fit.bse, errors, rtol=0.01)
    assert (np.abs(fit.params - [c["estimate"] for c in expected["coef"]]) < 0.02 * errors).all()


@pytest.mark.shared
@pytest.mark.parametrize("link", ["logit", "cloglog"])
@pytest.mark.parametrize("bird", ["CAWA", "AMRE"])
def test_separated_and_rare_birds_are_finite(bird, link):
    # unmarked gives CAWA a slope of 215, with a standard error of 388, at a lower likelihood.
    fit = fit_birds(bird, link)
    assert fit.converged
    assert fit.params.abs().max() < 15
    assert fit.bse.max() < 15
    assert "ok" not in set(fit.tidy()["status"])
    assert fit.check().set_index("component").loc["rare_species", "status"] == "WARN"
    if bird == "CAWA":
        assert fit.llf > reference("hubbard_brook")[link][bird]["loglik"]


@pytest.mark.shared
def test_all_birds_fit_jointly():
    formula = "~ trait:elev + trait:I(elev^2)"
    apart = fit_birds(BIRDS, formula=formula)
    joint = fit_birds(BIRDS, formula=f"{formula} + latent(0 + trait | site, d = 2)")
    assert joint.converged
    assert joint.llf > apart.llf
    assert np.isfinite(joint.bse).all()
    assert np.isfinite(joint.covariance()).all(axis=None)


@pytest.mark.shared
def test_blue_mountains_match_multispeciespp():
    # multispeciesPP(~ MNT + MXT + Rain, ~ D.Main + D.Urb, PA, PO, BG), with no penalty
    expected = reference("blue_mountains")
    records = isdm.PresenceOnly.from_points(
        real("blue_mountains/records.csv"),
        real("blue_mountains/background.csv.gz"),
        area="area",
        bias=expected["bias"],
    )
    survey = isdm.PresenceAbsence(real("blue_mountains/survey.csv.gz"), list(expected["species"]))
    fit = isdm.fit(expected["ecology"], sources={"survey": survey, "records": records})
    table = fit.tidy()
    for species, values in expected["species"].items():
        assert_allclose(table.loc[table["trait"] == species, "estimate"], values, atol=0.01)
    shared = table[table["trait"].isna()].set_index("term")["estimate"]
    assert shared.to_dict() == pytest.approx(expected["shared_bias"], abs=0.01)


@pytest.mark.shared
@pytest.mark.parametrize("species", ["sp1", "sp4"])
def test_blue_mountains_field_matches_sdmtmb(species):
    # sdmTMB(sp ~ MNT + MXT + Rain, mesh = mesh, family = binomial("cloglog")), 2,510 nodes
    expected = reference("blue_mountains_spatial")[f"{species}_fine"]
    survey = real("blue_mountains/survey.csv.gz")
    formula = f"{species} ~ MNT + MXT + Rain + spatial(x, y)"
    fit = isdm.fit(formula, survey, family="binomial", link="cloglog")
    field = fit.variance_components().set_index("parameter")["estimate"]
    found = [*fit.params[1:], field["range"], field["sd"]]
    for value, peer in zip(found, expected["coef"][1:] + expected["field"], strict=True):
        assert value == pytest.approx(peer["estimate"], abs=peer["std.error"]), peer["term"]
