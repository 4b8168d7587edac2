from dataclasses import replace

import numdifftools as nd
import numpy as np
import pandas as pd
import pytest
from building import level_covariance, one_table, several
from predicting import (
    LATENT,
    SPECIES,
    community,
    integrated_fit,
    latent_fit,
    occupancy_fit,
    solved,
    structured,
    structured_fit,
    visits,
)
from scipy import integrate, special, stats

import isdm
from isdm.families.links import LINKS
from isdm.inference.fitted import Fitted
from isdm.inference.occupancy import occupancy
from isdm.inference.prediction import predict, request
from isdm.inference.prediction.linear import linear_predictor
from isdm.inference.prediction.scales import marginal
from isdm.inference.prediction.totals import total

NEW = pd.DataFrame({"env": [-1.0, 0.5], "day": [0.3, -1.0]}, index=["b", "a"])


def at(fitted, params):
    return Fitted(fitted.model, replace(fitted.estimate, params=params))


def delta(fitted, function):
    """Standard errors through the parameters, from a numerical Jacobian."""
    jacobian = nd.Jacobian(lambda p: np.asarray(function(at(fitted, p))), step=1e-4)
    slopes = jacobian(fitted.estimate.params)
    return np.sqrt(np.diag(slopes @ fitted.estimate.covariance @ slopes.T))


def given_parameters(fitted, function):
    """Variances through the global effects, from a numerical Jacobian."""
    moved = at(fitted, fitted.estimate.params)
    mode = moved.effects.mode.copy()
    centre, slopes = function(moved), []
    for step in 1e-6 * np.eye(len(mode)):
        moved.effects.mode = mode + step
        slopes.append((function(moved) - centre) / 1e-6)
    return np.diag(np.transpose(slopes) @ fitted.effects.covariance_times(np.array(slopes)))


@pytest.mark.parametrize("name", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("sd", [0.01, 0.5, 1, 3, 13])
def test_new_effects_are_integrated_out(name, sd):
    link, means = LINKS[name], np.array([-8.0, -1, 1.5])
    value, in_mean, in_variance = marginal(link, means, np.full(3, sd**2))
    z = np.linspace(-12, 12, 20_001)
    exact = integrate.simpson(link.inverse(means[:, None] + sd * z) * stats.norm.pdf(z), x=z)
    np.testing.assert_allclose(link.inverse(value), exact, rtol=2e-5, atol=1e-14)
    step = 1e-5 * min(sd, 1)
    moved = marginal(link, means + step, np.full(3, sd**2))[0]
    np.testing.assert_allclose(in_mean, (moved - value) / step, rtol=1e-3, atol=1e-4)
    moved = marginal(link, means, np.full(3, sd**2 - step))[0]
    np.testing.assert_allclose(in_variance, (value - moved) / step, rtol=1e-2, atol=1e-3)


def test_new_units_add_half_their_variance_and_known_ones_their_effect():
    fitted, table = latent_fit(), community()
    variance = (fitted.table[:, fitted.problem.local.columns] ** 2).sum(axis=1)
    link = predict(fitted, table[["env"]], "link")["estimate"].to_numpy().reshape(-1, 3)
    for new in table[["env"]], table.assign(site="elsewhere"), table.assign(site=None):
        found = predict(fitted, new)["estimate"].to_numpy().reshape(-1, 3)
        np.testing.assert_allclose(found, np.exp(link + variance / 2))
    effect = fitted.model.observations["data"].to_rows(fitted.units.effect)
    np.testing.assert_allclose(predict(fitted)["estimate"], np.exp(link + effect).ravel())


def nbinom2_fit():
    return solved(one_table("~ 0 + trait + env", community(), SPECIES, family="nbinom2"))


@pytest.mark.parametrize(
    ("fit", "options"),
    [
        (latent_fit, {}),
        (latent_fit, {"type": "presence"}),
        (nbinom2_fit, {"type": "presence"}),
        (occupancy_fit, {"type": "detection"}),
        (occupancy_fit, {"source": "survey"}),
    ],
)
def test_standard_errors_agree_with_numerical_derivatives(fit, options):
    fitted = fit()
    found = predict(fitted, NEW, **options)
    expected = delta(fitted, lambda f: predict(f, NEW, **options)["estimate"])
    np.testing.assert_allclose(found["std_error"], expected, rtol=1e-3)
    assert ((found["lower"] < found["estimate"]) & (found["estimate"] < found["upper"])).all()


def test_errors_of_fields_groups_and_totals_agree_with_numerical_derivatives():
    fitted = structured_fit()
    new = structured().head(4).assign(block=["a", "b", "new", None])

    encoded = fitted.model.encode(new)

    def estimates(f):
        predictor = linear_predictor(f, encoded)
        mean = np.exp(predictor.mean + predictor.variance / 2)
        return np.append(encoded.gather(mean), 2 * mean.sum(axis=1))

    variance = delta(fitted, estimates) ** 2 + given_parameters(fitted, estimates)
    found = [predict(fitted, new), total(fitted, new, area=2, area_unit="ha")]
    np.testing.assert_allclose(pd.concat(found)["std_error"], np.sqrt(variance), rtol=2e-3)


def test_a_new_group_adds_half_the_variance_of_its_intercept_and_slope():
    fitted, new = structured_fit(), structured().head(5).drop(columns="block")
    covariance = level_covariance(fitted.model.random[0], fitted.estimate.params)
    x = np.column_stack([np.ones(5), new["env"]])
    excess = np.log(predict(fitted, new)["estimate"]) - predict(fitted, new, "link")["estimate"]
    np.testing.assert_allclose(excess, np.repeat(np.diag(x @ covariance @ x.T) / 2, 3))


def test_beyond_the_mesh_a_field_has_zero_mean_and_its_full_variance():
    fitted, far = structured_fit(), NEW.assign(x=1e6, y=0.0)
    found, without = predict(fitted, far, "link"), predict(fitted, NEW, "link", exclude=["x", "y"])
    sd = np.tile(fitted.table[:, fitted.model.fields[0].columns[0]], 2)
    np.testing.assert_allclose(found["estimate"], without["estimate"])
    np.testing.assert_allclose(found["std_error"] ** 2, without["std_error"] ** 2 + sd**2)
    assert found["extrapolated"].all()


def test_blocks_of_rows_do_not_change_the_result(monkeypatch):
    new = structured().head(30)
    whole = predict(structured_fit(), new, "presence")
    summed = total(structured_fit(), new, area=1, area_unit="ha")
    monkeypatch.setattr(request, "BLOCK_ROWS", 7)
    pd.testing.assert_frame_equal(predict(structured_fit(), new, "presence"), whole, rtol=1e-9)
    pd.testing.assert_frame_equal(total(structured_fit(), new, area=1, area_unit="ha"), summed)


def test_rows_keep_their_labels_and_gaps_and_extrapolation_is_flagged():
    new = pd.DataFrame({"env": [0, np.nan, 9, 0], "trait": [*SPECIES, None]}, index=[7, 7, 2, 1])
    found = predict(latent_fit(), new)
    assert list(found.index) == [7, 7, 2, 1]
    assert list(found["trait"][:3]) == SPECIES
    assert list(found["estimate"].isna()) == [False, True, False, True]
    assert list(found["extrapolated"]) == [False, False, True, False]
    assert list(predict(latent_fit(), new.head(0)).columns) == list(found.columns)
    assert list(predict(latent_fit(), NEW, species="wren")["trait"]) == ["wren", "wren"]


def test_offsets_come_from_the_new_rows_unless_excluded():
    table = community().assign(effort=2.0)
    fitted = solved(one_table("rail ~ env + offset(log(effort))", table))
    plain = predict(fitted, NEW, exclude=["effort"])["estimate"]
    found = predict(fitted, NEW.assign(effort=[3, 0]))
    np.testing.assert_allclose(found["estimate"], plain * [3, 0])
    assert found.loc["a", "upper"] == 0
    with pytest.raises(isdm.DataError, match="effort"):
        predict(fitted, NEW)


def test_bias_and_area_enter_only_with_their_source():
    fitted = integrated_fit()
    intensity = predict(fitted, NEW)
    assert intensity.attrs["scale"] == "intensity per km2"
    assert list(intensity["relative"]) == [False, False, True] * 2
    survey = predict(fitted, NEW, source="survey")["estimate"]
    np.testing.assert_allclose(survey, intensity["estimate"] / 50)
    with pytest.raises(isdm.DataError, match="'x'"):
        predict(fitted, NEW, source="records")


def test_relative_intensity_gives_neither_presence_nor_totals():
    fitted = integrated_fit()
    with pytest.raises(isdm.DataError, match=r"crake.*relative"):
        predict(fitted, NEW, "presence")
    with pytest.raises(isdm.DataError, match=r"crake.*relative"):
        total(fitted, NEW, area=1, area_unit="ha")
    options = {"area": 100, "area_unit": "m2", "species": ["rail"]}
    mean = predict(fitted, NEW, **options)["estimate"]
    np.testing.assert_allclose(
        predict(fitted, NEW, "presence", **options)["estimate"], 1 - np.exp(-mean)
    )
    assert total(fitted, NEW, [False, True], **options)["estimate"].item() == pytest.approx(
        mean["a"]
    )


def test_presence_of_clumped_counts_is_their_chance_of_being_positive():
    fitted = nbinom2_fit()
    size = np.tile(fitted.table[:, fitted.model.dispersion["data"].column] ** -2, 2)
    expected = stats.nbinom.sf(0, size, size / (size + predict(fitted, NEW)["estimate"]))
    np.testing.assert_allclose(predict(fitted, NEW, "presence")["estimate"], expected, rtol=1e-6)


def test_totals_are_refused_without_units_or_with_gaps():
    with pytest.raises(isdm.DataError, match="what area"):
        total(latent_fit(), NEW, area=1, area_unit="ha")
    with pytest.raises(isdm.DataError, match="area_unit"):
        total(integrated_fit(), NEW, area=1, species="rail")
    with pytest.raises(isdm.DataError, match="lack a covariate or an area: row 'a'"):
        total(integrated_fit(), NEW.assign(env=[0, np.nan]), area=1, area_unit="ha", species="rail")


def test_a_total_over_the_fitted_units_is_near_what_was_counted():
    table = community()
    fitted = solved(several(LATENT, survey=isdm.Counts(table, SPECIES, area=1, area_unit="ha")))
    found = total(fitted, table, area=1, area_unit="ha")
    np.testing.assert_allclose(found["estimate"], table[SPECIES].sum(), rtol=0.02)


def test_prediction_given_another_species_matches_a_brute_force_integral():
    fitted, new = latent_fit(), pd.DataFrame({"env": [0.2, -0.4, 0.0], "rail": [7, 0, np.nan]})
    loading, unique = fitted.table[:, fitted.problem.local.columns].T
    eta = predict(fitted, new, "link")["estimate"].to_numpy().reshape(3, 3)
    z, expected = np.linspace(-7, 7, 281), []
    for row, count in enumerate([7, 0]):
        mean = np.exp(eta[row, 0] + loading[0] * z[:, None] + unique[0] * z)
        weights = stats.norm.pdf(z) * (stats.poisson.pmf(count, mean) @ stats.norm.pdf(z))
        wren = np.exp(eta[row, 1] + loading[1] * z + unique[1] ** 2 / 2)
        expected.append(np.average(wren, weights=weights))
    expected.append(predict(fitted, new, species="wren")["estimate"].iloc[2])
    found = predict(fitted, new, given="rail", species="wren")
    np.testing.assert_allclose(found["estimate"], expected, rtol=0.01)
    named = new.assign(site=["u", "v", "w"])
    as_table = predict(fitted, named[["env", "site"]], given=named.iloc[[1, 0]], species="wren")
    pd.testing.assert_frame_equal(as_table, found, rtol=1e-4)
    ignoring = predict(fitted, new.assign(wren=50), given=["rail"], species="wren")
    pd.testing.assert_frame_equal(ignoring, found)


def test_detection_needs_only_its_own_covariates():
    fitted = occupancy_fit()
    detection = predict(fitted, NEW[["day"]], "detection")["estimate"]
    occupied = predict(fitted, NEW[["env"]], "presence")["estimate"]
    np.testing.assert_allclose(
        predict(fitted, NEW, source="survey")["estimate"], detection * occupied
    )
    assert np.diff(
        special.logit(detection["b"]) - special.logit(detection["a"].to_numpy())
    ) == pytest.approx(0)


def test_occupancy_given_detections_follows_bayes_rule():
    fitted, table = occupancy_fit(), visits().dropna(subset="rail")
    table["psi"] = predict(fitted, table, "presence", species="rail")["estimate"]
    table["missed"] = 1 - predict(fitted, table, "detection", species="rail")["estimate"]
    sites = table.groupby("site").agg({"psi": "first", "missed": "prod", "rail": "max"})
    hidden = sites["psi"] * sites["missed"]
    expected = (hidden / (hidden + 1 - sites["psi"])).where(sites["rail"] == 0, 1)
    found = occupancy(fitted).query("trait == 'rail'").set_index("site")["estimate"]
    np.testing.assert_allclose(found[expected.index], expected)


def test_other_species_inform_occupancy():
    found = occupancy(occupancy_fit(LATENT)).pivot(index="site", columns="trait")
    blank = found[~found["detected", "rail"]]
    by_wren = blank["estimate", "rail"].groupby(blank["detected", "wren"]).mean()
    assert 0 < by_wren[False] < by_wren[True] < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"type": "mean"}, "type must be"),
        ({"type": "detection"}, "Occupancy"),
        ({"source": "atlas"}, "source must be"),
        ({"alpha": 95}, "alpha"),
        ({"species": ["owl"]}, "owl"),
        ({"exclude": ["nothing"]}, "nothing"),
        ({"given": "wren"}, "no observation"),
    ],
)
def test_bad_requests_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        predict(latent_fit(), NEW.assign(rail=1), **options)
