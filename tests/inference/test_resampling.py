import os

import numpy as np
import pandas as pd
import pytest
from shared_data import reference
from threadpoolctl import threadpool_info
from two_sources import as_points, community, packaged, sources

import isdm
from isdm.inference import parallel
from isdm.inference.resampling import replicate, tail_probability


def test_a_seed_gives_the_same_numbers_whatever_n_jobs_is():
    fit = packaged()
    here, spread = (fit.conflict(n_boot=30, seed=3, n_jobs=n) for n in (1, 2))
    pd.testing.assert_frame_equal(here.null, spread.null, check_exact=True)
    assert not here.null.equals(fit.conflict(n_boot=30, seed=4).null)


def test_no_seed_is_repeatable():
    first, second = (replicate(lambda rng: rng.random(), 5).values for _ in range(2))
    assert first == second
    assert len(set(first)) == 5


def test_a_small_job_stays_in_this_process():
    assert set(replicate(lambda rng: os.getpid(), 50).values) == {os.getpid()}


def test_a_long_job_moves_to_other_processes_in_order(monkeypatch):
    monkeypatch.setattr(parallel, "TRIAL_SECONDS", -1)
    monkeypatch.setattr(parallel, "STARTUP_SECONDS", -1)
    monkeypatch.setattr(parallel.joblib, "cpu_count", lambda: 2)
    items, processes = zip(*parallel.run(lambda k: (k, os.getpid()), range(9), ""), strict=True)
    assert items == tuple(range(9))
    assert processes[0] == os.getpid()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_blas_has_one_thread(n_jobs):
    def threads(rng):
        return max((pool["num_threads"] for pool in threadpool_info()), default=1)

    assert set(replicate(threads, 4, n_jobs=n_jobs).values) == {1}


def test_failures_are_counted_and_reported():
    with pytest.warns(isdm.FitWarning, match="of 40 refits failed"):
        drawn = replicate(lambda rng: 1 if rng.random() < 0.5 else None, 40)
    assert 0 < drawn.n_failed == 40 - len(drawn.values)


def test_progress_shows_only_when_asked(capsys):
    replicate(lambda rng: 1, 3)
    assert capsys.readouterr().err == ""
    replicate(lambda rng: 1, 3, progress=True)
    assert "Resampling" in capsys.readouterr().err


@pytest.mark.parametrize("n_boot", [0, 2.5, "many", 10**9])
def test_a_bad_n_boot_is_refused(n_boot):
    with pytest.raises(isdm.DataError, match="n_boot"):
        replicate(lambda rng: 1, n_boot)


def test_p_values_are_never_zero():
    null = np.zeros((9, 3))
    np.testing.assert_allclose(tail_probability(np.array([1, 0, np.nan]), null), [0.1, 1, np.nan])


def test_bootstrap_errors_match_the_wald_errors():
    fit = packaged("~ access")
    result = fit.bootstrap(lambda again: again.params, n_boot=100, seed=1)
    np.testing.assert_allclose(result.std_error, fit.bse, rtol=0.25)
    assert (result.conf_int()["lower"] < fit.params).all()
    assert "100 refits, 0 failed" in repr(result)


@pytest.mark.parametrize("layout", ["long", "wide", "points", "one table"])
def test_the_statistic_gets_a_whole_fit_of_the_simulated_data(layout):
    cells, sites = community(2)
    given = sources(cells, sites)
    if layout == "wide":
        wide = cells.pivot(index=["env", "area"], columns="trait", values="records").reset_index()
        given["records"] = isdm.PresenceOnly(wide, ["sp002", "sp001"], area="area")
    if layout == "points":
        given["records"] = as_points(cells)
    fit = isdm.fit("~ trait:env", sources=given)
    if layout == "one table":
        fit = isdm.fit("I(records > 0) ~ trait * env", cells, family="binomial")
    names = list(fit._fitted.model.spec.sources)
    drawn = fit.bootstrap(lambda f: [f.llf, f.refit(sources=names).llf], n_boot=3).replicates
    np.testing.assert_allclose(drawn[0], drawn[1], atol=1e-4)
    assert drawn[0].nunique() == 3


@pytest.mark.parametrize(
    ("source", "key"), [("survey", "survey_only"), ("records", "records_only_with_access")]
)
def test_refit_matches_the_reference(source, key):
    alone, expected = packaged("~ access").refit(sources=[source]), reference("two_sources")[key]
    assert alone.llf == pytest.approx(expected["loglik"], abs=1e-3)
    assert alone.params["env"] == pytest.approx(expected["estimate"]["env"], abs=1e-3)


def test_refit_keeps_the_fitted_scaling():
    plain, scaled = packaged(), packaged(formula="~ scale(env)")
    ratios = [
        b.params["scale(env)"] / a.params["env"]
        for a, b in [(plain, scaled), (plain.refit(["survey"]), scaled.refit(["survey"]))]
    ]
    assert ratios[0] == pytest.approx(ratios[1], rel=1e-3)


def test_refit_names_the_sources_it_knows():
    with pytest.raises(isdm.DataError, match="'records', 'survey'"):
        packaged().refit(sources=["surveys"])
