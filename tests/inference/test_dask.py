"""Resampling on a real cluster of worker processes on loopback."""

import os
import time

import joblib
import pandas as pd
import pytest
from two_sources import packaged

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=2, scheduler_kwargs=scheduler, **options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_the_data_are_sent_once(client, monkeypatch):
    fit, sent, scatter = packaged(), [], client.scatter
    monkeypatch.setattr(client, "scatter", lambda x, **k: sent.append(x) or scatter(x, **k))
    with joblib.parallel_config(backend="dask"):
        there = fit.conflict(n_boot=60, seed=1)
    assert len(sent) == 1
    pd.testing.assert_frame_equal(there.null, fit.conflict(n_boot=60, seed=1, n_jobs=1).null)


def test_cross_validation_gives_the_same_table(client):
    fit = packaged()
    with joblib.parallel_config(backend="dask"):
        there = fit.cross_validate(3)
    pd.testing.assert_frame_equal(there, fit.cross_validate(3, n_jobs=1))


@pytest.mark.parametrize("n_workers", [2, 1])
def test_losing_a_worker_changes_nothing(client, tmp_path, n_workers):
    """A lone worker takes the only copy of the data with it. Its nanny starts another."""
    fit, home, marker = packaged(), os.getpid(), tmp_path / "lost"
    expected = fit.bootstrap(lambda again: again.llf, n_boot=40, seed=1, n_jobs=1)
    fatal = expected.replicates.iloc[20, 0]

    def statistic(again):
        if abs(again.llf - fatal) < 1e-9 and os.getpid() != home and not marker.exists():
            marker.touch()
            os._exit(1)
        return again.llf

    client.wait_for_workers(2)
    client.cluster.scale(n_workers)
    while len(client.ncores()) > n_workers:
        time.sleep(0.05)
    with joblib.parallel_config(backend="dask"):
        result = fit.bootstrap(statistic, n_boot=40, seed=1)
    assert marker.exists()
    pd.testing.assert_frame_equal(result.replicates, expected.replicates)
