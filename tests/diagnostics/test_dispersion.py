from itertools import product

import numpy as np
import pytest
from scipy import special
from shared_data import reference
from two_sources import as_points, community, packaged, sources

import isdm
from isdm.diagnostics import dispersion
from isdm.families import get_family


@pytest.mark.parametrize(("bias", "key"), [("~ access", "with_access"), (None, "without_access")])
def test_the_published_figures(bias, key):
    table = packaged(bias).dispersion_test(n_boot=200, seed=1).set_index("source")
    expected = reference("two_sources")["published"][key]["dispersion_p"]
    assert table.loc["records", "p_value"] == pytest.approx(expected, abs=0.05)
    assert table.loc["survey", "p_value"] > 0.05


def test_clumped_counts_fail_as_poisson_and_pass_as_nbinom2():
    cells, _ = community(1)
    cells["y"] = np.random.default_rng(1).negative_binomial(1, 1 / (1 + np.exp(cells["env"] / 2)))
    fit = isdm.fit("y ~ env", cells)
    mean = fit.predict(cells)["estimate"]
    row = fit.dispersion_test(n_boot=19).squeeze()
    assert row["statistic"] == pytest.approx(((cells["y"] - mean) ** 2 / mean).sum() / 398)
    assert row["p_value"] == 0.05
    assert isdm.fit("y ~ env", cells, family="nbinom2").dispersion_test(19).loc[0, "p_value"] > 0.05


def test_points_are_counted_in_their_cells():
    cells, sites = community(2)
    fits = (sources(cells, sites), sources(cells, sites) | {"records": as_points(cells)})
    first, second = (isdm.fit("~ env", sources=given).dispersion_test(5) for given in fits)
    np.testing.assert_allclose(first["statistic"], second["statistic"], rtol=1e-3)


def test_it_works_with_latent_factors_and_groups():
    formula = "~ env + (0 + env || trait) + latent(0 + trait | cell_id, d = 1)"
    tables = community(loadings=[[0.6], [0.5], [-0.5]])
    table = isdm.fit(formula, sources=sources(*tables, "~ access")).dispersion_test(3)
    assert 0.5 < table.loc[0, "ratio"] < 2
    assert table["n_failed"].sum() == 0


@pytest.mark.parametrize("by_total", [False, True])
def test_mackenzie_bailey_against_every_history(by_total, monkeypatch):
    rng = np.random.default_rng(1)
    trials = (rng.random((2, 3, 60)) < [[1], [0.8], [0.8]]) * 1.0
    logit, eta = rng.normal(size=trials.shape), rng.normal(size=(2, 60))
    family = get_family("occupancy", "logit")
    y = family.bind(0 * trials, trials, logit).sample(eta, rng)
    summary, cells = (sum if by_total else tuple), {}
    for s, r in product(range(2), range(60)):
        psi, p = special.expit(eta[s, r]), special.expit(logit[s, :, r]) * trials[s, :, r]
        for history in map(np.array, product([0, 1], repeat=3)):
            chance = psi * np.where(history, p, 1 - p).prod() + (1 - psi) * (not history.any())
            key = s, summary(trials[s, :, r]), summary(history)
            cells[key] = cells.get(key, 0) + np.array([(history == y[s, :, r]).all(), chance])
    expected = sum((seen - due) ** 2 / due for seen, due in cells.values() if due)
    monkeypatch.setattr(dispersion, "MOST_VISITS", 2 if by_total else 8)
    found = dispersion.mackenzie_bailey(family.bind(y, trials, logit), eta)
    assert found == pytest.approx(expected)


def test_forty_visits_give_a_moderate_statistic():
    rng, family = np.random.default_rng(1), get_family("occupancy", "logit")
    trials, eta = np.ones((1, 40, 500)), np.zeros((1, 500))
    y = family.bind(0 * trials, trials, -trials).sample(eta, rng)
    assert 0 < dispersion.mackenzie_bailey(family.bind(y, trials, -trials), eta) < 100
