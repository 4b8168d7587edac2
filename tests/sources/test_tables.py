"""Tables as people bring them give the right observations or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
from building import one_table, several
from numpy.testing import assert_allclose, assert_array_equal

from isdm import Counts, DataError, FormulaError, Occupancy, PresenceAbsence, PresenceOnly
from isdm.errors import DataWarning


@pytest.fixture
def table():
    return pd.DataFrame(
        {
            "trait": [205, 205, 205, 101, 101, 101],
            "site": list("abcabc"),
            "env": [0.1, 0.5, 0.7] * 2,
            "effort": [1.0, 2.0, 3.0] * 2,
            "value": [0, 2, 1, 4, 0, 3],
        },
        index=[10, 11, 12, 10, 14, 15],
    )


@pytest.mark.parametrize("dtype", [int, float, "string", object, "Int64"])
def test_species_are_categories_in_order_of_appearance(table, dtype):
    model = one_table("value ~ 0 + trait", table.astype({"trait": dtype}))
    assert model.species == ("205", "101")


def test_categories_keep_their_order_and_lose_unused_levels(table):
    table["trait"] = pd.Categorical(table["trait"], [7, 101, 205])
    assert one_table("value ~ 0 + trait", table).species == ("101", "205")


def test_missing_covariates_are_left_out_with_a_warning(table):
    table["env"] = [0.1, np.nan, 0.7, 0.1, 0.5, 0.7]
    with pytest.warns(DataWarning, match=r"1 of the 6 rows.*'env': row 11"):
        model = one_table("value ~ scale(env) + latent(0 + trait | site, d = 1)", table)
    data = model.observations["data"]
    assert_allclose(data.to_rows(data.y), [0, np.nan, 1, 4, 0, 3])


def test_a_missing_response_skips_only_that_observation():
    table = pd.DataFrame({"a": pd.array([0, None, 2], "Int64"), "b": [1, 300, 0]})
    block = one_table("~ trait", table, ["a", "b"]).problem.blocks[0]
    assert_array_equal(block.observed, [[1, 0, 1], [1, 1, 1]])
    assert block.y.dtype == np.int16
    with pytest.warns(DataWarning, match="blanks mean zero"):
        one_table("~ trait", table.replace(0, None), ["a", "b"])


def test_sparse_columns():
    table = pd.DataFrame({"a": [0, 0, 2], "b": [1, 0, 0]})
    model = one_table("~ trait", table.astype(pd.SparseDtype(int, 0)), ["a", "b"])
    assert_array_equal(model.problem.blocks[0].y, table.T)
    with pytest.raises(DataError, match="fill value"):
        one_table("~ trait", table.mask(table == 0).astype(pd.SparseDtype(float)), ["a", "b"])


def test_zero_effort(table):
    formula = "value ~ trait + offset(log(effort))"
    assert one_table(formula, table.assign(effort=[0, 1, 1, 1, 0, 1])).nobs == 4
    with pytest.raises(DataError, match=r"log\(effort\).*row 11"):
        one_table(formula, table.assign(effort=[1, 0, 1, 1, 1, 1]))


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("value", [0, -1, 1, 4, 0, 3], "'value'.*row 11.*negative"),
        ("value", [0, 2, 1.5, 4, 0, 3], "'value'.*row 12.*whole"),
        ("value", list("01x403"), "'value'.*numbers"),
        ("env", ["1,5", "2,5", "3"] * 2, "'env'.*decimal commas"),
        ("env", ["1.5", "2.5", "n.d."] * 2, "'env'.*missing values"),
        ("env", [1, 2, np.inf] * 2, "'env'.*infinite"),
        ("env", [1, 2, 0] * 2, r"log\(env\).*rows 12, 15"),
        ("env", np.nan, "every row lacks.*'env'"),
        ("env", pd.Timestamp("2020-01-01"), "'env'.*datetime"),
    ],
)
def test_bad_values(table, column, values, message):
    with pytest.raises(DataError, match=message):
        one_table("value ~ log(env)", table.assign(**{column: values}))


def test_bad_columns(table):
    with pytest.raises(DataError, match="Did you mean 'env'"):
        one_table("value ~ Env", table)
    with pytest.raises(DataError, match="several columns"):
        one_table("value ~ env", table.rename(columns={"effort": "env"}))
    with pytest.raises(DataError, match="no column 'trait'"):
        one_table("value ~ 0 + trait", table.drop(columns="trait"))
    with pytest.raises(DataError, match="trait='species'"):
        one_table("value ~ env", table.rename(columns={"trait": "species"}))
    with pytest.raises(DataError, match="no responses"):
        one_table("value ~ env", table.head(0))


def test_bad_options(table):
    with pytest.raises(DataError, match="0 or 1"):
        several("~ env", survey=PresenceAbsence(table, "value"))
    with pytest.raises(DataError, match=r"row 10.*more successes than trials"):
        several("~ env", survey=Occupancy(table, "value", trials=3))
    with pytest.raises(DataError, match="positive number"):
        several("~ env", survey=Counts(table, "value", area=-1))
    with pytest.raises(FormulaError, match="area_unit"):
        Counts(table, "value", area=1, area_unit="acre")
    with pytest.raises(DataError, match="DataFrame"):
        Counts(table.to_numpy(), "value")


def test_a_source_keeps_its_own_copy(table):
    before, source = table.copy(), Counts(table, "value")
    several("~ env", survey=source)
    pd.testing.assert_frame_equal(table, before)
    table.loc[11, "value"] = 99
    assert source.data["value"].max() == 4


def test_the_response_may_be_an_expression(table):
    model = one_table("I(value > 0) ~ trait", table, family="binomial")
    assert_array_equal(model.problem.blocks[0].y, [[0, 1, 1], [1, 0, 1]])


@pytest.fixture
def visits():
    return pd.DataFrame(
        {
            "site": [2, 1, 2, 1, 2, 3],
            "env": [0.2, 0.1, 0.2, 0.1, 0.2, 0.7],
            "day": [1.0, 2, 3, 4, 5, 6],
            "a": [1, 0, 0, 1, 1, 0],
            "b": [0, 0, 1, 0, np.nan, 1],
        }
    )


def test_visits_are_grouped_by_site_whether_long_or_wide(visits):
    long = visits.melt(["site", "env", "day"], var_name="trait")
    for data, response in (visits, ["a", "b"]), (long, "value"):
        survey = Occupancy(data, response, site="site", detection="~ day")
        block = several("~ env", survey=survey).problem.blocks[0]
        assert_array_equal(block.y[0].T, [[1, 0, 1], [0, 1, 0], [0, 0, 0]])
        assert_array_equal(block.trials.sum(axis=1), [[3, 2, 1], [2, 2, 1]])
        assert block.auxiliary.x.shape == (1, 3, 3, 2)


def test_the_ecology_cannot_vary_between_visits(visits):
    with pytest.raises(DataError, match="'day' varies between visits"):
        several("~ day", survey=Occupancy(visits, "a", site="site"))


def test_single_visits_need_a_continuous_covariate_of_detection_alone(visits):
    for detection in "~ 1", "~ env", "~ I(day > 3)", "~ factor(site)":
        with pytest.raises(DataError, match="more than one visit"):
            several("~ env", survey=Occupancy(visits, "a", detection=detection))
    model = several("~ env", survey=Occupancy(visits, "a", detection="~ day"))
    assert model.single_visit == ("survey",)


def test_a_record_has_its_own_covariates_and_the_unit_of_the_nearest_background():
    background = pd.DataFrame({"cell": list("abc"), "x": [0, 1, 2], "y": 0, "env": [1.0, 2, 4]})
    records = pd.DataFrame({"trait": ["u", "v"], "x": [1.9, 0.2], "y": 0, "env": [7.0, 8.0]})
    points = PresenceOnly.from_points(records, background, area=2)
    model = several("~ env + latent(0 + trait | cell, d = 1)", records=points)
    block, data = model.problem.blocks[0], model.observations["records"]
    assert_array_equal(block.unit, [0, 0, 1, 2, 2])
    assert_array_equal(data.nearest, [0, 0, 2, 3, 3])
    assert_array_equal(block.y, [[0, 0, 0, 0, 1], [0, 1, 0, 0, 0]])
    assert_array_equal(block.trials, [[1, 0, 1, 1, 0]])
    assert_allclose(block.mean.offset, np.log(2) * block.trials)
    assert_allclose(data.variables["env"], [[1, 8, 2, 4, 7]])
    with pytest.raises(DataError, match="coords="):
        several("~ (1 | cell)", a=PresenceOnly.from_points(records.drop(columns="x"), background))
