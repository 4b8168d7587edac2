import numpy as np
import pytest
from scipy import stats

import isdm

WETLAND = isdm.datasets.wetland()
SPECIES = list(WETLAND["trait"].unique())
LATENT = " + latent(0 + trait | cell_id, d = 1)"


def fit(terms, data=WETLAND, **keywords):
    return isdm.fit(f"value ~ {terms}", data, **keywords)


@pytest.mark.parametrize(
    ("small", "large", "df"),
    [
        ("trait + env", "0 + trait + trait:env", 5),
        ("trait + scale(env)", "trait + poly(env, 2)", 1),
        ("trait + offset(log_effort)", "trait + log_effort", 1),
        ("trait + (1 + env || trait)", "trait + env + (1 + env || trait)", 1),
    ],
)
def test_nested_fits_are_tested_in_either_order(small, large, df):
    small, large = fit(small), fit(large)
    row = isdm.compare(large, small, names=["large", "small"]).loc["large"]
    assert (row["against"], row["lr_df"], row["note"]) == ("small", df, "")
    assert row["p_value"] == pytest.approx(stats.chi2.sf(2 * (large.llf - small.llf), df))


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("trait + env", "trait * access"),
        ("trait + offset(log_effort)", "trait + env"),
        ("1 + (1 | trait)", "trait"),
    ],
)
def test_other_fits_get_criteria_alone(small, large):
    table = isdm.compare(fit(small), fit(large))
    assert table["p_value"].isna().all()
    assert table["delta_aic"].min() == 0


def test_a_null_on_the_boundary_is_noted():
    table = isdm.compare(fit("trait"), fit("trait", family="nbinom2"), fit("trait" + LATENT))
    assert table["against"].tolist() == [None, 0, 0]
    assert table["note"].str.contains("boundary").tolist() == [False, True, True]


def test_the_same_data_in_another_form_are_accepted():
    wide = WETLAND.pivot(index=["cell_id", "env"], columns="trait", values="value").reset_index()
    table = isdm.compare(
        fit("trait + env"),
        fit("trait * env", WETLAND.sample(frac=1, random_state=1)),
        isdm.fit("~ trait * env" + LATENT, wide, response=SPECIES[::-1]),
        fit("trait + env", WETLAND.assign(env=WETLAND["env"] * 10)),
        isdm.fit("~ env", sources={"records": isdm.PresenceOnly(WETLAND, "value")}),
    )
    assert table["lr_df"][1:3].tolist() == [5, 12]
    assert table["llf"][[3, 4]].tolist() == pytest.approx([table["llf"][0]] * 2)


def test_detection_terms_decide_nesting_too():
    sites = isdm.datasets.two_sources()[1]
    fits = [
        isdm.fit(
            "~ env",
            sources={"a": isdm.Occupancy(sites, "detections", trials="visits", detection=text)},
        )
        for text in ("~ x", "~ x + y", "~ y + env")
    ]
    assert isdm.compare(*fits)["against"].tolist() == [None, 0, None]


@pytest.mark.parametrize(
    "other",
    [
        WETLAND.iloc[1:],
        WETLAND.assign(value=WETLAND["value"] + (WETLAND.index == 7)),
        WETLAND.assign(
            value=WETLAND.groupby("trait", observed=True)["value"].transform(np.roll, 1)
        ),
    ],
)
def test_different_data_are_refused(other):
    with pytest.raises(isdm.DataError, match="different data"):
        isdm.compare(fit("trait + env"), fit("trait * env", other))


def test_methods_are_never_mixed():
    with pytest.raises(isdm.DataError, match="one method"):
        isdm.compare(fit("trait"), fit("trait" + LATENT, method="laplace"))
