"""New rows are coded as the fitted ones were."""

import numpy as np
import pytest
from building import any_params, coefficients, fitted_predictor, new_predictor, one_table, several
from numpy.testing import assert_allclose

from isdm import Counts, DataError, Occupancy, PresenceOnly

SPECIES = ["wren", "rail", "coot"]
FORMULA = (
    "value ~ trait * poly(env, 2) + factor(block) + habitat + access:mass + offset(log(effort))"
    " + latent(0 + trait | site, d = 1)"
)


def test_a_row_predicts_the_same_alone_in_a_batch_and_wide(long, wide):
    model = one_table(FORMULA, long)
    params = any_params(model)
    fitted = fitted_predictor(model, params)
    shuffled = long.drop(columns=["value", "mass"]).sample(frac=1, random_state=1)
    assert_allclose(new_predictor(model, params, shuffled), fitted[shuffled.index])
    assert_allclose(new_predictor(model, params, long.iloc[[77]]), fitted[[77]])
    assert_allclose(new_predictor(model, params, wide), fitted.reshape(3, 40).T.ravel())
    assert new_predictor(model, params, long.head(0)).shape == (0,)
    rows, species = model.encode(wide.head(2)).cells()
    assert (rows.tolist(), species.tolist()) == ([0, 0, 0, 1, 1, 1], [0, 1, 2, 0, 1, 2])


def test_levels_match_by_label(long):
    model = one_table("value ~ zone", long.assign(zone=long["block"].astype(str)))
    params = any_params(model)
    for zone in long["block"], long["block"] * 1.0, long["block"].astype("category"):
        predicted = new_predictor(model, params, long.assign(zone=zone))
        assert_allclose(predicted, fitted_predictor(model, params))


def test_bad_new_data_are_named(long):
    model = one_table(FORMULA, long)
    for changed, message in [
        (long.replace("wren", "wern"), "'trait'.*'wern'"),
        (long.drop(columns="effort"), "no column 'effort'"),
        (long.assign(env="high"), "'env'.*must hold numbers"),
        (long.assign(mass=1.0), "attribute of the species"),
    ]:
        with pytest.raises(DataError, match=message):
            model.encode(changed)
    with pytest.raises(DataError, match="Cannot exclude"):
        model.encode(long, exclude=["acess"])


@pytest.mark.parametrize("column", ["env", "habitat", "effort", "trait"])
def test_a_row_with_a_missing_value_stays_as_nan(long, column):
    model = one_table(FORMULA, long)
    params, table = any_params(model), long.set_axis([0] * 120)
    gap = np.arange(120) == 45
    predicted = new_predictor(model, params, table.assign(**{column: table[column].mask(gap)}))
    assert_allclose(predicted, np.where(gap, np.nan, fitted_predictor(model, params)))


def test_bias_and_excluded_terms_are_left_out(wide):
    bias = "access + habitat + offset(log(effort))"
    table = one_table(f"wren ~ env + {bias}", wide)
    source = several("~ env", records=PresenceOnly(wide, "wren", bias=f"~ {bias}"))
    for model, exclude in (table, ["access", "habitat", "effort"]), (source, []):
        params = any_params(model)
        beta = coefficients(model, params)
        predicted = new_predictor(model, params, wide[["env"]], exclude=exclude)
        assert_allclose(predicted, beta["Intercept"] + beta["env"] * wide["env"])
    with_bias = new_predictor(source, params, wide, "records")
    assert_allclose(with_bias, fitted_predictor(source, params, "records")[:, 0])


def test_areas(wide):
    model = several("~ env", plots=Counts(wide, "wren", area="effort", area_unit="ha"))
    params = any_params(model)
    per_hectare = new_predictor(model, params, wide)
    for area, options in [
        (wide["effort"], {"source": "plots"}),
        (1, {"source": "plots", "exclude": ["effort"]}),
        (100, {"area": 1, "area_unit": "km2"}),
    ]:
        assert_allclose(new_predictor(model, params, wide, **options), per_hectare + np.log(area))


def test_new_and_absent_units_and_groups_are_marked(wide):
    formula = "~ env + (1 | block) + latent(0 + trait | site, d = 1) + spatial(x, y)"
    model = one_table(formula, wide, SPECIES)
    table = wide.iloc[[7, 8, 9]].assign(site=["new", "s8", "new"], block=[1, 99, 1], x=[1, 2, 1e4])
    encoded = model.encode(table.assign(env=[3, 3, 99]))

    def by_row(values):
        return encoded.observations.to_rows(np.asarray(values)[None])[:, 0].tolist()

    assert by_row(encoded.block.unit) == [40, 8, 40]
    assert by_row(encoded.block.components[0].design @ np.arange(8)) == [1, 0, 1]
    assert by_row(encoded.unseen[0].design.sum(axis=1)) == [0, 1, 0]
    assert by_row(encoded.outside[1]) == by_row(encoded.extrapolated[0]) == [0, 0, 1]
    bare = model.encode(table.drop(columns=["site", "block"]))
    assert bare.block.unit.tolist() == [40, 41, 42]
    assert_allclose(bare.unseen[0].design.toarray(), np.eye(3))


def test_held_out_rows_give_the_fitted_blocks(wide):
    visits = wide.assign(env=wide["block"] / 2, **{name: wide[name] > 1 for name in SPECIES})
    records = wide.head(9).assign(trait=SPECIES * 3)
    sources = {
        "points": PresenceOnly.from_points(records, wide, area="effort", bias="~ access"),
        "visits": Occupancy(visits, SPECIES, site="block", detection="~ access"),
        "counts": Counts(wide, ["coot", "wren"], family="nbinom2"),
    }
    model = several("~ trait:env + latent(0 + trait | block, d = 1)", **sources)
    table = model.problem.table(any_params(model))
    for (name, source), fitted in zip(sources.items(), model.problem.blocks, strict=True):
        block = model.encode(source, name, response=True).block
        for field in "y", "trials", "unit":
            assert_allclose(getattr(block, field), getattr(fitted, field))
        assert_allclose(block.mean(table), fitted.mean(table))
        if fitted.auxiliary is not None:
            assert_allclose(block.auxiliary(table), fitted.auxiliary(table))


def test_species_without_a_response_have_no_trial(long, wide):
    model = one_table(FORMULA, long)
    encoded = model.encode(wide.drop(columns="rail"), response=True)
    assert encoded.block.observed.all(axis=1).tolist() == [True, False, True]
    assert encoded.valid.all()
