"""Hard surfaces, through the public call."""

import numpy as np
import pandas as pd
import pytest
from shared_data import real

import isdm
from isdm.engine import planning, whitening

JOINT = "~ 0 + trait + trait:x1 + x2 + offset(log_effort) + latent(0 + trait | cell_id, d = 2)"


def test_blank_histories_do_not_trap_the_default_fit_on_a_spike(tmp_path):
    rng, n = np.random.default_rng(2), 400
    x, y, env = rng.random(n) * 1000, rng.random(n) * 1000, rng.normal(size=n)
    group = rng.integers(40, size=n)
    eta = -0.3 + 0.7 * env + np.sin(x / 150) + np.cos(y / 200) + rng.normal(0, 0.7, 40)[group]
    seen = rng.binomial(3, 0.4 * (rng.random(n) < -np.expm1(-np.exp(eta))))
    table = pd.DataFrame({"env": env, "g": group, "seen": seen, "visits": 3})
    survey = isdm.Occupancy(table, "seen", trials="visits")
    fit = isdm.fit("~ env + (1 + env | g)", sources={"survey": survey})
    assert fit.converged
    assert 0.1 < fit.bse["env"] < 0.3
    assert abs(fit.params["env"] - 0.7) < 2 * fit.bse["env"]
    fit.save(tmp_path / "fit.isdm")
    assert isdm.load(tmp_path / "fit.isdm").llf == fit.llf


@pytest.mark.parametrize(
    ("module", "threshold"), [(whitening, "MOST_DENSE"), (planning, "REHEARSED_CELLS")]
)
def test_the_paths_for_large_data_reach_the_same_fit(monkeypatch, module, threshold):
    table, truth = isdm.datasets.simulate_community(1600, 6, seed=3)
    usual = isdm.fit(JOINT, table, response=truth.species, method="laplace")
    monkeypatch.setattr(module, threshold, 0)
    large = isdm.fit(JOINT, table, response=truth.species, method="laplace")
    assert large.llf == pytest.approx(usual.llf, abs=1e-3)
    np.testing.assert_allclose(large.bse, usual.bse, rtol=0.01)


def test_five_factors_meet_the_tolerance():
    table, truth = isdm.datasets.simulate_community(60, 9, d=5, intercept=2, psi=0, seed=1)
    formula = "~ 0 + trait + latent(0 + trait | cell_id, d = 5, unique = FALSE)"
    checks = isdm.fit(formula, table, response=truth.species).check().set_index("component")
    assert (checks.loc[["optimizer_convergence", "quadrature"], "status"] == "PASS").all()


@pytest.mark.shared
def test_fungi_give_a_usable_fit():
    table = real("fungi/fungi.csv.gz")
    fit = isdm.fit(
        "~ 0 + trait + latent(0 + trait | log, d = 2)",
        table, response=list(table.columns[9:]), family="binomial", link="probit",
    )  # fmt: skip
    assert fit.converged
    assert fit.bse.max() < 10
    assert np.abs(fit.loadings().to_numpy()).max() < 10
