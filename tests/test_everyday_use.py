"""Whole calls as users write them, in the cases where a plausible shortcut gives a wrong answer."""

import threading
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose

import isdm
from isdm import Counts, DataError, FormulaError, Occupancy, PresenceAbsence, PresenceOnly
from isdm.engine.workers import working
from isdm.errors import DataWarning

SPECIES = ["rail", "wren", "teal"]
SLOPES = "~ 0 + trait + trait:env"


def plots(n=80, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 2)), columns=["env", "access"])
    table = table.assign(unit=range(n), x=rng.uniform(150, 153, n), y=rng.uniform(-33, -29, n))
    shared = 0.5 * table["env"] + 0.4 * table["access"] + rng.normal(0, 0.5, n)
    return table.assign(**{s: rng.poisson(np.exp(shared + rng.normal(0, 0.5, n))) for s in SPECIES})


def long(name="trait"):
    return plots().melt(["env", "unit"], SPECIES, var_name=name)


def with_far_bias(origin, bias, formula="~ trait:env"):
    """Teal has no survey, so it has no level in its first records and one in its second."""
    records = plots().assign(access=lambda table: table["access"] * 100 + origin)
    sources = {
        "records": PresenceOnly(records, SPECIES, bias=bias),
        "atlas": PresenceOnly(plots(seed=1), SPECIES),
        "survey": Counts(plots(seed=2), SPECIES[:2]),
    }
    return isdm.fit(formula, sources=sources), records


@pytest.mark.parametrize("formula", ["~ trait:env", "~ env + (1 | trait)"])
@pytest.mark.parametrize("bias", ["~ access", "~ trait:access", "~ access + I(access^2)"])
def test_the_origin_of_a_bias_covariate_does_not_matter(bias, formula):
    (near, rows), (far, moved) = (with_far_bias(origin, bias, formula) for origin in (0, 1e7))
    assert far.converged
    assert far.llf == pytest.approx(near.llf, abs=1e-4)
    ours, theirs = far.predict(moved, source="records"), near.predict(rows, source="records")
    assert_allclose(ours[["estimate", "std_error"]], theirs[["estimate", "std_error"]], rtol=2e-3)


def test_coefficients_and_maps_keep_the_users_origin():
    (near, _), (far, _) = (with_far_bias(origin, "~ access") for origin in (0, 1e4))
    shift = pd.Series(0.0, near.params.index)
    shift[["records: trait[rail]", "records: trait[wren]", "trait[teal]"]] = -1e4
    shift["atlas: trait[teal]"] = 1e4
    assert_allclose(far.params, near.params + shift * far.params["records: access"], atol=2e-3)
    at_zero, names = pd.DataFrame({"env": [0.0]}), [f"trait[{name}]" for name in SPECIES]
    mapped = far.predict(at_zero, "link")
    assert_allclose(mapped["estimate"], far.params[names])
    assert_allclose(mapped["std_error"], far.bse[names])
    atlas = [fit.predict(at_zero, source="atlas")["estimate"] for fit in (near, far)]
    assert_allclose(*atlas, rtol=1e-3)


def test_cross_validation_ranks_relative_intensities_too_small_to_hold():
    near, far = (with_far_bias(origin, "~ access")[0] for origin in (0, 1e7))
    folds = isdm.spatial_folds(near, 2, lonlat=True)
    assert_allclose(far.cross_validate(folds)["auc"], near.cross_validate(folds)["auc"], atol=5e-3)


def test_a_first_surveys_effects_may_be_far_from_zero():
    def fit(origin):
        table = plots().assign(year=lambda table: table["access"] + origin)
        survey = Counts(table, SPECIES, effects="~ year + I(year^2)")
        return isdm.fit("~ env", sources={"a": survey, "b": PresenceOnly(plots(seed=1), SPECIES)})

    assert fit(2015).llf == pytest.approx(fit(0).llf, abs=1e-5)


def test_a_source_does_not_make_up_what_it_would_see_of_other_species():
    table = plots().assign(wren=lambda table: table["wren"].clip(upper=3))
    sources = {
        "records": PresenceOnly(table, SPECIES),
        "counts": Counts(table, ["rail"]),
        "visits": Occupancy(table, ["wren"], trials=3),
    }
    fit = isdm.fit("~ env", sources=sources)

    def known(**keywords):
        return fit.predict(table.head(1), **keywords).dropna()["trait"].tolist()

    assert known() == known(source="records") == SPECIES
    assert fit.predict(table.head(1), source="counts")["relative"].tolist() == [False, False, True]
    with pytest.raises(DataError, match="no survey covers 'teal'"):
        fit.predict(table, "presence", source="counts")
    assert known(source="visits") == known(type="detection") == ["wren"]


def test_a_survey_without_an_area_is_not_matched_to_one_with_in_silence():
    def fit(effects=None, **area):
        first, second = Counts(plots(), "rail", **area), Counts(plots(), "rail", effects=effects)
        return isdm.fit("~ env", sources={"first": first, "second": second})

    with pytest.raises(DataError, match="'second' does not"):
        fit(area=400, area_unit="m2")
    with pytest.warns(DataWarning, match="'second' has no area"):
        fit(area=400)
    assert fit("~ 1", area=400, area_unit="m2").params["second: Intercept"] == pytest.approx(
        np.log(400), abs=1e-3
    )


def test_trait_in_a_formula_is_the_column_that_the_keyword_names(tmp_path):
    formula = f"value {SLOPES} + latent(0 + trait | unit, d = 1L)"
    usual = isdm.fit(formula, long(), method="laplace")
    isdm.fit(formula, long("species"), trait="species", method="laplace").save(tmp_path / "fit")
    named = isdm.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(named.tidy(), usual.tidy())
    pd.testing.assert_frame_equal(named.predict(long("species")), usual.predict(long()))
    sources = {"a": PresenceOnly(long("spid"), "value"), "b": Counts(plots(), SPECIES)}
    assert list(isdm.fit("~ trait:env", sources=sources, trait="spid").species) == SPECIES


def test_intercepts_by_unit_are_nested_in_latent_factors_that_can_imitate_them():
    def tested(small, large):
        fits = (isdm.fit(f"value {SLOPES} + {t}", long(), method="laplace") for t in (small, large))
        return isdm.compare(*fits)["p_value"].notna().any()

    shared, both = (f"latent(0 + trait | unit, d = 1, unique = {u})" for u in ("FALSE", "TRUE"))
    assert tested("(1 | unit)", shared)
    assert tested("(1 | unit) + (1 | unit:trait)", both)
    assert not tested("(1 | unit:trait)", shared)
    assert not tested(f"(1 | unit) + {shared}", both)


def test_values_that_look_like_degrees_are_never_planar_in_silence():
    table = plots()

    def nearest(formula="~ env", **declared):
        source = PresenceOnly.from_points(plots(seed=1), table, coords=("x", "y"), **declared)
        return isdm.fit(formula, sources={"r": source})._fitted.model.observations["r"].nearest

    for call in (nearest, lambda: isdm.spatial_folds(table)):
        with pytest.warns(DataWarning, match="look like longitude and latitude"):
            call()
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        assert isdm.spatial_folds(table, lonlat=False).projection is None
        assert isdm.spatial_folds(PresenceAbsence(table, "rail", lonlat=True)).projection
        projected = nearest(lonlat=True)
        assert (projected != nearest(lonlat=False)).any()
        assert (projected == nearest("~ spatial(x, y, lonlat = TRUE)")).all()


def test_errors_point_at_the_cause():
    with pytest.raises(DataError, match="a column of fold labels"):
        isdm.fit("value ~ env", long()).cross_validate()
    with pytest.raises(DataError, match="such as 'n/a'"):
        isdm.fit("rail ~ env", plots().astype({"env": object}).replace({plots()["env"][9]: "n/a"}))
    with pytest.raises(DataError, match="reset_index"):
        isdm.fit("value ~ env", long().set_index(["unit", "trait"]))
    with pytest.raises(DataError, match="Give its path"):
        isdm.read_occurrences(long())
    with pytest.raises(FormulaError, match="from 1 to 10,"):
        isdm.fit("value ~ latent(0 + trait | unit, d = 11)", long())


def test_a_sparse_species_table_gives_the_same_fit():
    sparse = plots().astype(dict.fromkeys(SPECIES, pd.SparseDtype(int, 0)))
    fits = [isdm.fit(SLOPES, table, response=SPECIES) for table in (sparse, plots())]
    pd.testing.assert_frame_equal(*(fit.tidy() for fit in fits))


def test_a_job_too_large_for_memory_is_refused_with_the_estimate(monkeypatch):
    fit = isdm.fit(SLOPES, plots(), response=SPECIES)
    with pytest.raises(DataError, match=r"About 3,840,000\.0 GB of memory"):
        fit.simulate(10**12)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=1000))
    monkeypatch.setattr("isdm.engine.estimate.first_plan", lambda *_: pytest.fail("It began."))
    with pytest.raises(DataError, match="GB of memory is needed for this fit"):
        isdm.fit(SLOPES, plots(), response=SPECIES)


def test_ctrl_c_stops_running_tasks_and_starts_no_more():
    started, second_runs, threads = [], threading.Event(), threading.active_count()

    def run(workers):
        def task(k):
            started.append(k)
            if k == 0:
                return second_runs.wait(60)
            second_runs.set()
            assert workers.finished.wait(60)
            return workers.check_interrupt()

        for _ in workers.map(task, range(1000)):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), working(2) as workers:
        run(workers)
    assert len(started) < 10
    assert threading.active_count() <= threads
