"""The rules by which several sources share one ecology."""

from dataclasses import replace

import numpy as np
import pytest
from building import any_params, fitted_predictor, maximum, one_table, several
from numpy.testing import assert_allclose
from shared_data import real, reference

from isdm import Counts, DataError, FormulaError, Occupancy, PresenceAbsence, PresenceOnly, datasets
from isdm.errors import DataWarning
from isdm.model import build_model

SPECIES = ["wren", "rail", "coot"]


def levels(model, source):
    return [c.trait for c in model.coefficients if c.part == source and c.term == "Intercept"]


def test_first_surveys_anchor_and_later_ones_have_a_level_only_with_effects(wide):
    model = several(
        "~ env",
        records=PresenceOnly(wide, SPECIES),
        first=Counts(wide, ["wren"], effects="~ access"),
        second=Counts(wide, ["wren", "rail"], effects="~ 1"),
        third=Counts(wide, ["wren", "rail"]),
        museum=PresenceOnly(wide, ["coot"]),
    )
    assert levels(model, "ecology") == SPECIES
    assert levels(model, "records") == ["wren", "rail"]
    assert levels(model, "first") == levels(model, "third") == []
    assert levels(model, "second") == ["wren"]
    assert levels(model, "museum") == ["coot"]
    assert model.relative.tolist() == [False, False, True]
    assert model.shared_slopes() == ("env",)
    assert len({c.name for c in model.coefficients}) == len(model.coefficients)


def test_a_species_without_a_survey_stays_out_of_pooled_intercepts(wide):
    sources = {"records": PresenceOnly(wide, SPECIES), "survey": Counts(wide, SPECIES[:2])}
    model = several("~ env + (1 | trait)", **sources)
    assert levels(model, "ecology") == [None, "coot"]
    assert model.random[0].weights[:, 0].tolist() == [1, 1, 0]


def test_coverage_tells_no_records_from_not_covered(wide):
    model = several(
        "~ latent(0 + trait | site, d = 1)",
        records=PresenceOnly(wide.assign(rail=0), SPECIES),
        survey=Counts(wide.tail(10), ["rail", "wren"]),
    )
    coverage = model.coverage()
    assert coverage.loc["rail", "records"] == 0
    assert coverage["survey"].isna().tolist() == [False, False, True]
    assert coverage.loc["wren", "survey"] == wide["wren"].tail(10).sum()
    assert model.units_in_common().to_numpy().tolist() == [[40, 10], [10, 10]]


def test_a_bias_term_equal_to_the_ecology_needs_a_survey(wide):
    records = PresenceOnly(wide, "wren", bias="~ env")
    with pytest.warns(DataWarning, match="records: env"):
        several("~ env", records=records)
    model = several("~ env", records=records, survey=Counts(wide, "rail"))
    assert {c.status for c in model.coefficients} == {"estimated"}


def test_areas_are_converted_when_declared(wide):
    records = PresenceOnly(wide, "wren", area=4, area_unit="km2")
    declared = several("~ env", a=records, b=Counts(wide, "rail", area=500, area_unit="m2"))
    assert (declared.area_unit, declared.per_plot) == ("km2", False)
    assert_allclose(declared.problem.blocks[1].mean.offset, np.log(5e-4))
    alone = build_model(replace(declared.spec, sources={"b": declared.spec.sources["b"]}))
    assert alone.area_unit == "km2"
    assert several("~ env", a=records, b=Counts(wide, "rail", area=500)).area_unit is None
    assert several("~ env", a=records, b=Counts(wide, "rail")).per_plot
    with pytest.raises(DataError, match="area_unit"):
        several(
            "~ 1", a=Counts(wide, "wren", area=1, area_unit="ha"), b=Counts(wide, "rail", area=2)
        )


def test_one_transform_serves_all_sources(wide):
    model = several("~ scale(env)", a=Counts(wide, "wren"), b=Counts(wide.head(9), "rail"))
    params = any_params(model)
    assert_allclose(fitted_predictor(model, params, "a")[:9], fitted_predictor(model, params, "b"))


def test_species_must_match_between_sources(long, wide):
    records = PresenceOnly(long, "value")
    with pytest.raises(DataError, match="shares no species"):
        several("~ env", a=records, b=Counts(wide.rename(columns={"wren": "owl"}), ["owl"]))
    with pytest.raises(DataError, match="same way"):
        several("~ env", a=records, b=Counts(long.replace("wren", "Wren"), "value"))
    with pytest.warns(DataWarning, match="two species"):
        several("~ env", a=records, b=Counts(long.replace("wren", "wrenn"), "value"))
    renamed = long.rename(columns={"trait": "spid"})
    with pytest.raises(DataError, match="trait='spid'"):
        several("~ env", a=records, b=Counts(renamed, "value"))
    assert several("~ env", a=records, b=Counts(renamed, "value", trait="spid")).nobs == 240
    with pytest.raises(DataError, match="does not say which"):
        several("~ env", a=records, b=Counts(wide, "block"))


def test_psi_is_left_out_where_the_data_cannot_identify_it(wide):
    latent = "~ latent(0 + trait | {}, d = 1)".format
    present = wide.assign(**{name: wide[name] > 0 for name in SPECIES})
    survey = PresenceAbsence(present, SPECIES)
    assert several(latent("site"), survey=survey).problem.local.unique is None
    assert several(latent("block"), survey=survey).latent.denied == {}
    visits = Occupancy(present, SPECIES, site="block")
    assert list(several(latent("block"), survey=visits).latent.denied) == SPECIES
    mixed = several(latent("site"), survey=survey, records=PresenceOnly(wide, ["rail"]))
    assert list(mixed.latent.denied) == ["wren", "coot"]
    assert one_table(latent("site"), wide, SPECIES, family="nbinom2").latent.unique is None


def test_what_needs_a_lone_source_or_the_main_formula(wide):
    occupancy = Occupancy(wide, "wren", trials=9, state_link="logit")
    assert several("~ env", a=occupancy).family(None).link.name == "logit"
    with pytest.raises(FormulaError, match="lone source"):
        several("~ env", a=occupancy, b=Counts(wide, "rail"))
    with pytest.raises(FormulaError, match="main formula"):
        several("~ env", a=PresenceOnly(wide, SPECIES, bias="~ latent(0 + trait | site)"))
    with pytest.raises(FormulaError, match="own response"):
        several("wren ~ env", a=Counts(wide, "wren"))


def test_two_sources_match_the_reference():
    cells, sites = datasets.two_sources()
    loglik, found = maximum(
        several(
            "~ env",
            records=PresenceOnly(cells, "records", area="area", bias="~ access"),
            survey=Occupancy(sites, "detections", trials="visits", area="area"),
        )
    )
    expected = reference("two_sources")["joint_with_access"]
    order = ["intercept", "env", "records_intercept", "access", "detection"]
    assert loglik == pytest.approx(expected["loglik"], abs=1e-3)
    assert_allclose(list(found.values()), [expected["estimate"][key] for key in order], atol=1e-3)


@pytest.mark.shared
def test_points_and_survey_match_multispecies_pp():
    files = "records.csv", "background.csv.gz", "survey.csv.gz"
    records, background, survey = (real(f"blue_mountains/{name}") for name in files)
    expected = reference("blue_mountains")["species"]
    model = several(
        "~ trait:(MNT + MXT + Rain)",
        records=PresenceOnly.from_points(records, background, area="area", bias="~ D.Main + D.Urb"),
        survey=PresenceAbsence(survey, list(expected)),
    )
    values = list(maximum(model)[1].values())
    assert_allclose(np.reshape(values[:20], (5, 4)).T, list(expected.values()), atol=0.01)


@pytest.mark.shared
def test_visits_match_unmarked():
    visits = real("hubbard_brook/visits.csv")
    visits = visits.eval("elev = (elevation - 600) / 100")
    survey = Occupancy(visits, "BLBW", site="site", detection="~ day + minute", state_link="logit")
    loglik, found = maximum(several("~ elev + I(elev^2)", survey=survey))
    expected = reference("hubbard_brook")["logit"]["BLBW"]
    assert loglik == pytest.approx(expected["loglik"], abs=1e-3)
    assert 10 * found["survey detection: day"] == pytest.approx(
        expected["coef"][4]["estimate"], abs=1e-3
    )


def test_a_reused_encoder_keeps_its_scaling_with_fewer_species(wide):
    full = several(
        "~ trait:scale(env)", a=Counts(wide, SPECIES), b=Counts(wide.head(9), ["rail", "coot"])
    )
    part = build_model(replace(full.spec, sources={"b": full.spec.sources["b"]}), full.encoder)
    assert [c.trait for c in part.coefficients] == ["rail", "coot"] * 2
    params = any_params(part)
    _, intercept, _, slope = part.to_user @ params
    centre, spread = (value[0] for value in next(iter(full.encoder.states.values())).values())
    expected = intercept + slope * (wide["env"].head(9) - centre) / spread
    assert_allclose(fitted_predictor(part, params, "b")[:, 1], expected)


def test_a_random_level_is_left_out_where_the_source_is_the_anchor(wide):
    def labels(bias):
        model = several("~ env", records=PresenceOnly(wide, SPECIES, bias=bias))
        return [term.labels for term in model.random]

    assert labels("~ (1 + access | trait)") == [("access",)]
    assert labels("~ (1 | trait)") == []


def test_a_site_covariate_is_scaled_over_sites_even_if_detection_uses_it(wide):
    visits = wide.assign(env=wide["block"], wren=wide["wren"] > 1).iloc[3:]
    survey = Occupancy(visits, "wren", site="block", detection="~ scale(env) + access")
    (state,) = several("~ scale(env)", survey=survey).encoder.states.values()
    assert_allclose(np.ravel(list(state.values())), [3.5, np.std(range(8), ddof=1)])
