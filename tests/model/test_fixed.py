"""The engine's conditioned columns give the model that the user wrote."""

import pickle

import numpy as np
import pandas as pd
import pytest
from building import any_params, coefficients, fitted_predictor, maximum, one_table
from numpy.testing import assert_allclose

from isdm import DataError
from isdm.errors import DataWarning

SPECIES = ["wren", "rail", "coot"]


def by_name(name, table):
    """The design column that a coefficient's name spells out."""
    column = np.ones(len(table))
    for factor in name.split(":"):
        if "[" in factor:
            variable, level = factor.removesuffix("]").split("[")
            column = column * (table[variable] == level.removeprefix("T."))
        elif factor != "Intercept":
            column = column * table.eval(factor.removeprefix("I").replace("^", "**"))
    return np.asarray(column)


@pytest.mark.parametrize(
    "terms",
    [
        "0 + trait + trait:env + trait:access",
        "trait * env",
        "trait + trait:env + I(env^2)",
        "env + trait:access",
        "0 + env + trait + habitat * access",
        "0 + trait + trait:habitat + trait:env",
        "mass * env + habitat",
        "0 + trait + env + env:mass + own",
    ],
)
def test_coefficients_mean_what_their_names_say(long, terms):
    table = long.assign(own=np.arange(120.0) ** 0.5).sample(100, random_state=1)
    model = one_table(f"value ~ {terms} + offset(log(effort))", table)
    params = any_params(model)
    expected = sum(b * by_name(name, table) for name, b in coefficients(model, params).items())
    assert_allclose(fitted_predictor(model, params), expected + np.log(table["effort"]), atol=1e-9)
    assert np.abs(model.problem.blocks[0].mean.x).max() < 6


def test_long_and_wide_give_one_problem(long, wide):
    formula = "~ 0 + trait + trait:scale(env) + latent(0 + trait | site, d = 1)"
    first, second = one_table("value" + formula, long), one_table(formula, wide, SPECIES)
    assert first.species == second.species == tuple(SPECIES)
    assert first.coefficients == second.coefficients
    a, b = first.problem.blocks[0], second.problem.blocks[0]
    assert a.mean.x.shape == (1, 40, 2)
    assert_allclose(a.mean.x, b.mean.x)
    assert_allclose(a.y, b.y)
    assert b.y.dtype == np.int8


def test_attributes_come_from_long_data_or_from_their_own_table(long, wide):
    masses = pd.DataFrame({"mass": [800, 9, 120]}, index=["coot", "wren", "rail"])
    first = one_table("value ~ trait + env + env:mass", long)
    second = one_table("~ trait + env + env:mass", wide, SPECIES, attributes=masses)
    assert_allclose(first.problem.expand.toarray(), second.problem.expand.toarray())
    assert first.shared_slopes() == ()
    with pytest.raises(DataError, match="no 'mass' for 'coot'"):
        one_table("~ env:mass", wide, SPECIES, attributes=masses.iloc[1:])


def test_raw_eastings_fit_like_scaled_ones(long):
    formula = "value ~ trait * (east + I(east^2))"
    scaled = maximum(one_table(formula, long.assign(east=long["x"] / 100)))
    raw = maximum(one_table(formula, long.assign(east=1e6 + 10 * long["x"])))
    assert raw[0] == pytest.approx(scaled[0], abs=1e-5)
    assert raw[1]["I(east^2)"] * 1e6 == pytest.approx(scaled[1]["I(east^2)"], abs=1e-3)


def test_small_integers_do_not_overflow(long):
    table = long.assign(height=(long["x"] * 30).astype(np.int16))
    model = one_table("value ~ 0 + I(height^2)", table)
    params = any_params(model)
    expected = coefficients(model, params)["I(height^2)"] * table["height"].astype(float) ** 2
    assert_allclose(fitted_predictor(model, params), expected)


@pytest.mark.parametrize(
    ("terms", "lost"),
    [
        ("env + I(2 * env + 1) + access", ["I(2 * env + 1)"]),
        ("0 + trait + mass + trait:env", ["mass"]),
        ("0 + trait + trait:habitat + trait:env", ["trait[rail]:habitat[T.wood]"]),
    ],
)
def test_aliased_coefficients_are_named_and_left_out(long, terms, lost):
    table = long.query("not (trait == 'rail' and habitat == 'dry')")
    with pytest.warns(DataWarning, match="aliased"):
        model = one_table(f"value ~ {terms}", table)
    assert [c.name for c in model.coefficients if c.status == "aliased"] == lost
    params = any_params(model)
    expected = sum(b * by_name(name, table) for name, b in coefficients(model, params).items())
    assert_allclose(fitted_predictor(model, params), expected, atol=1e-9)


def test_a_species_without_observations_has_no_parameters(wide):
    formula = "~ 0 + trait + trait:env + latent(0 + trait | site, d = 1)"
    with pytest.warns(DataWarning, match=r"trait\[rail\]"):
        model = one_table(formula, wide.assign(rail=np.nan), SPECIES)
    assert len(model.problem.roles) == 8
    assert model.coverage()["data"].isna().tolist() == [False, True, False]


def test_labels(long):
    labels = one_table("value ~ 0 + trait + trait:env + access", long).coefficients
    assert [(c.trait, c.term) for c in labels[2:5]] == [
        ("coot", "Intercept"),
        (None, "access"),
        ("wren", "env"),
    ]
    assert {c.part for c in labels} == {"ecology"}


def test_a_model_pickles(long):
    model = one_table("value ~ poly(env, 2) + (1 + env | block) + spatial(x, y)", long)
    params = any_params(model)
    copy = pickle.loads(pickle.dumps(model))
    assert_allclose(fitted_predictor(copy, params), fitted_predictor(model, params))
