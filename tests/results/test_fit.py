"""The call, its tables and its summary."""

import inspect
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import isdm
from isdm.inference import subsets
from isdm.results import fitting

WETLAND = isdm.datasets.wetland()
JOINT = "value ~ 0 + trait + trait:env + latent(0 + trait | cell_id, d = 1)"
SEPARATED = pd.DataFrame(
    {"wet": [0, 1] * 20, "rail": [0, 3, 0, 1] * 10, "wren": [2, 1, 4, 1, 0] * 8}
)


def words(fit):
    return " ".join(str(fit.summary()).split())


def test_accessors_agree_with_each_other():
    fit = isdm.fit(JOINT, WETLAND)
    assert_allclose(np.diag(fit.cov_params()), fit.bse**2)
    assert_allclose(fit.pvalues, 2 * stats.norm.sf(fit.tvalues.abs()))
    assert_allclose(fit.conf_int(0.1).T, stats.norm.interval(0.9, fit.params, fit.bse))
    assert fit.aic == pytest.approx(2 * 24 - 2 * fit.llf)
    assert fit.bic == pytest.approx(24 * np.log(1800) - 2 * fit.llf)
    assert (fit.df_model, fit.df_resid) == (23, 1776)


def test_a_fit_is_repeatable_and_pickles():
    fit = isdm.fit(JOINT, WETLAND, n_jobs=1)
    assert_frame_equal(isdm.fit(JOINT, WETLAND, n_jobs=2).tidy(), fit.tidy(), check_exact=True)
    assert_frame_equal(pickle.loads(pickle.dumps(fit)).check(), fit.check())


def test_attributes_and_functions_reach_the_formula():
    mass = pd.DataFrame({"mass": np.arange(6.0)}, index=WETLAND["trait"].unique())
    fit = isdm.fit(
        "value ~ trait + half(env):mass",
        WETLAND,
        attributes=mass,
        functions={"half": lambda x: x / 2},
    )
    plain = isdm.fit("value ~ trait + env:mass", WETLAND, attributes=mass)
    assert fit.params.iloc[-1] == pytest.approx(2 * plain.params.iloc[-1], rel=1e-3)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "nothing to fit"),
        ({"data": WETLAND, "sources": {"a": isdm.Counts(WETLAND, "value")}}, "not both"),
        ({"data": {"a": isdm.Counts(WETLAND, "value")}}, "sources="),
        ({"sources": {"a": isdm.Counts(WETLAND, "value")}, "family": "nbinom2"}, "family= is for"),
        ({"data": WETLAND, "method": "reml"}, "method must be"),
        ({"data": WETLAND, "family": "gamma"}, "family must be"),
        ({"data": WETLAND, "link": "probit"}, "binomial"),
        ({"data": WETLAND, "family": "binomial", "link": "log"}, "link"),
        ({"data": WETLAND, "dispersion": "shared"}, "nbinom2"),
        ({"data": WETLAND, "response": ["value"]}, "response once"),
        ({"data": WETLAND, "seed": -1}, "seed"),
    ],
)
def test_wrong_combinations_are_refused(keywords, message):
    with pytest.raises((isdm.DataError, isdm.FormulaError), match=message):
        isdm.fit("value ~ env", **keywords)


def test_a_failed_fit_warns_and_says_so(monkeypatch):
    search = fitting.estimate
    monkeypatch.setattr(
        fitting, "estimate", lambda *a, **k: replace(search(*a, **k), newton_step=3)
    )
    with pytest.warns(isdm.FitWarning, match="did not converge"):
        fit = isdm.fit(JOINT, WETLAND)
    assert "FAILED" in words(fit)
    assert set(fit.tidy()["status"]) == {"unreliable"}
    assert fit.check().set_index("component").loc["optimizer_convergence", "status"] == "FAIL"


def test_a_failed_refit_warns_and_says_so(monkeypatch):
    fit, search = isdm.fit("value ~ env", WETLAND), subsets.estimate
    monkeypatch.setattr(
        subsets, "estimate", lambda *a, **k: replace(search(*a, **k), newton_step=3)
    )
    with pytest.warns(isdm.FitWarning, match="did not converge") as caught:
        assert "FAILED" in words(fit.refit())
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.conf_int(names="wet"), "No coefficient is named 'wet'"),
        (lambda fit: fit.conf_int(95), "alpha"),
        (lambda fit: fit.bootstrap(lambda refit: refit.llf, 2).conf_int(1.5), "alpha"),
        (lambda fit: fit.residuals(seed=-1), "seed"),
        (lambda fit: fit.simulate(seed=0.5), "seed"),
        (lambda fit: fit.refit(seed="one"), "seed"),
        (lambda fit: fit.cross_validate(WETLAND.index % 2, seed=-1), "seed"),
        (lambda fit: fit.predict(species=["rail", "dodo"]), "not 'dodo'"),
    ],
)
def test_wrong_keywords_of_methods_are_named(call, message):
    with pytest.raises(isdm.DataError, match=message):
        call(isdm.fit("value ~ env", WETLAND))


def test_what_the_data_cannot_identify_is_labelled_or_refused():
    cells, sites = isdm.datasets.two_sources()
    records = isdm.PresenceOnly(cells, "records", area="area", area_unit="km2")
    fit = isdm.fit("~ env", sources={"records": records})
    assert fit.tidy()["status"].tolist() == ["relative", "ok"]
    assert "Intensity is relative" in words(fit)
    assert fit.predict(cells.head())["relative"].all()
    with pytest.raises(isdm.DataError, match="absolute intensity"):
        fit.predict(cells, "presence")
    with pytest.raises(isdm.DataError, match="absolute intensity"):
        fit.total(cells, area_unit="km2")
    once = isdm.Occupancy(sites.assign(seen=sites["detections"] > 0), "seen")
    with pytest.raises(isdm.DataError, match="detection cannot be told from occupancy"):
        isdm.fit("~ env", sources={"survey": once})


def test_a_shared_coefficient_has_nan_for_its_species():
    for formula in ("value ~ env", "value ~ trait + env"):
        assert np.isnan(isdm.fit(formula, WETLAND).tidy().loc["env", "trait"])


def test_summary_rounds_what_is_as_good_as_zero_but_not_what_is_small():
    shown = words(isdm.fit(JOINT, WETLAND, method="laplace"))
    assert "<0.001" in shown
    assert "e-" not in shown
    idle = isdm.fit("wren ~ (1 | half)", SEPARATED.assign(half=SEPARATED.index // 20))
    assert "Intercept sd 0.000" in words(idle)
    in_metres = WETLAND.assign(env=1e6 * WETLAND["env"])
    assert "e-07" in words(isdm.fit("value ~ (1 + env || trait)", in_metres))


def test_a_separated_species_is_penalised_and_the_other_untouched():
    fit = isdm.fit("~ 0 + trait + trait:wet", SEPARATED, response=["rail", "wren"])
    table = fit.tidy().set_index("trait")
    assert "penalised" in set(table.loc["rail", "status"])
    assert set(table.loc["wren", "status"]) == {"ok"}
    assert_allclose(
        table.loc["wren", "estimate"], isdm.fit("wren ~ wet", SEPARATED).params, atol=1e-3
    )
    assert "penalised by a normal of sd 2.5" in words(fit)


def test_laplace_marks_a_runaway_instead():
    with pytest.warns(isdm.FitWarning, match="rail"):
        fit = isdm.fit(
            "~ 0 + trait + trait:wet", SEPARATED, response=["rail", "wren"], method="laplace"
        )
    assert fit.tidy()["status"].tolist() == ["unreliable", "ok"] * 2
    assert fit.check().set_index("component").loc["runaway_estimates", "status"] == "FAIL"


def test_an_aliased_term_is_named_and_has_no_estimate():
    with pytest.warns(isdm.DataWarning, match="twice"):
        fit = isdm.fit("value ~ env + twice", WETLAND.assign(twice=2 * WETLAND["env"]))
    assert fit.tidy()["status"].tolist() == ["ok", "ok", "aliased"]
    assert fit.params.isna().tolist() == fit.cov_params().isna().all().tolist() == [0, 0, 1]
    assert "Aliased" in words(fit)


def test_summary_explains_several_sources():
    wide = WETLAND.pivot(index=["cell_id", "env"], columns="trait", values="value").reset_index()
    plots = wide.head(100).assign(rail=lambda t: t["rail"] > 0, darner=lambda t: t["darner"] > 0)
    sources = {
        "records": isdm.PresenceOnly(wide.assign(darner=0), ["sundew", "sphagnum", "darner"]),
        "survey": isdm.PresenceAbsence(plots, ["rail", "darner"]),
    }
    fit = isdm.fit("~ env + latent(0 + trait | cell_id, d = 1)", sources=sources)
    text = words(fit)
    for expected in (
        "Slopes shared by all species: env",
        "darner no records",
        "rail not covered",
        "Units in common: 100",
        "Psi is left out for 'rail'",
        "relative for 'sundew', 'sphagnum'",
        "per plot",
        "nodes for the scores",
        "with link residual of survey",
    ):
        assert expected in text
    assert fit.tidy().query("status == 'relative'")["trait"].tolist() == ["sundew", "sphagnum"]


def test_summary_keeps_labels_as_text():
    table = SEPARATED.rename(columns={"wren": "<b>wren</b>"})
    html = isdm.fit("~ 0 + trait + trait:wet", table, response=["<b>wren</b>"]).summary().as_html()
    assert "&lt;b&gt;wren" in html
    assert "<b>" not in html


def test_summary_stays_short_with_many_species():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.exp(rng.normal(size=(40, 1)) * rng.normal(0, 0.5, 200) + 1))
    table = pd.DataFrame(counts).add_prefix("sp").assign(site=range(40), x=rng.normal(size=40))
    formula = "~ 0 + trait + trait:x + latent(0 + trait | site, d = 1, unique = FALSE)"
    lines = str(isdm.fit(formula, table, response=table.columns[:200]).summary()).splitlines()
    assert len(lines) < 70
    assert max(map(len, lines)) <= 100


def test_public_names_are_documented():
    members = inspect.getmembers(isdm.Fit) + [(name, getattr(isdm, name)) for name in isdm.__all__]
    assert not [name for name, member in members if name[0] != "_" and not member.__doc__]


def test_import_is_light():
    heavy = {"scipy.stats", "numdifftools", "matplotlib", "rasterio"}
    code = f"import sys, isdm; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
