"""Each row of check() fires on the fault that it names, and passes without it."""

import numpy as np
import pandas as pd
import pytest

import isdm
from isdm.diagnostics.health.autocorrelation import NEIGHBOURS, morans_i

FIXED = "value ~ 0 + trait + trait:env + trait:access + offset(log_effort)"


@pytest.fixture
def rng():
    return np.random.default_rng(3)


@pytest.fixture
def cells(rng):
    table = pd.DataFrame(rng.random((600, 2)) * 100, columns=["x", "y"])
    return table.assign(cell=table.index, env=rng.normal(size=600), noise=rng.normal(size=600))


def row(fit, component, **keywords):
    check = fit.check(**keywords)
    assert list(check) == ["component", "status", "value", "message", "action"]
    return check.set_index("component").loc[component]


def records(cells, formula="~ env", response="n", **keywords):
    return isdm.fit(formula, sources={"records": isdm.PresenceOnly(cells, response, **keywords)})


@pytest.mark.parametrize(("d", "status"), [(1, "PASS"), (2, "WARN"), (3, "WARN")])
def test_too_many_factors(d, status):
    fit = isdm.fit(f"{FIXED} + latent(0 + trait | cell_id, d = {d})", isdm.datasets.wetland())
    found = row(fit, "weak_axes")
    assert found["status"] == status
    assert (f"d = {d - 1}" in found["action"]) == (status == "WARN")
    assert row(fit, "quadrature")["status"] == row(fit, "start_agreement")["status"] == "PASS"


def test_clumped_records(cells, rng):
    mean = np.exp(cells["env"] - 1)
    assert row(records(cells.assign(n=rng.poisson(mean))), "overdispersion")["status"] == "PASS"
    clumped = cells.assign(n=rng.poisson(mean * rng.gamma(0.5, 2, 600)))
    found = row(records(clumped), "overdispersion")
    assert found["status"] == "WARN"
    assert "nbinom2" in found["action"]
    points = isdm.PresenceOnly.from_points(clumped.loc[clumped.index.repeat(clumped["n"])], cells)
    as_points = row(isdm.fit("~ env", sources={"records": points}), "overdispersion")
    assert as_points["value"] == pytest.approx(found["value"], rel=1e-3)


@pytest.mark.parametrize(("loadings", "status"), [([1, 1, 1, 1], "WARN"), ([1, 1, -1, 1], "PASS")])
def test_loadings_of_one_sign(cells, rng, loadings, status):
    cells[list("abcd")] = rng.poisson(np.exp(0.7 * np.outer(cells["noise"], loadings)))
    fit = records(cells, "~ env + latent(0 + trait | cell, d = 1)", list("abcd"))
    assert row(fit, "shared_effort")["status"] == status


@pytest.mark.parametrize(("noise", "status"), [(0.2, "WARN"), (2, "PASS")])
def test_bias_that_follows_the_ecology(cells, rng, noise, status):
    cells = cells.assign(n=rng.poisson(1, 600), access=cells["env"] + noise * cells["noise"])
    found = row(records(cells, bias="~ access"), "bias_collinearity")
    assert found["status"] == status
    assert found["value"] == pytest.approx(cells["env"].corr(cells["access"]))


def test_single_visits(cells, rng):
    seen = (rng.random(600) < 0.6) & (rng.logistic(size=600) < 2 * cells["noise"])
    survey = isdm.Occupancy(cells.assign(seen=seen), "seen", detection="~ noise")
    assert row(isdm.fit("~ env", sources={"a": survey}), "single_visit")["status"] == "WARN"


def test_spatial_structure_and_its_mesh(cells, rng):
    cells["n"] = rng.poisson(np.exp(1 + np.sin(cells["x"] / 8) * np.cos(cells["y"] / 8)))
    plain = isdm.fit("n ~ env", cells)
    assert row(plain, "spatial_autocorrelation", coords=("x", "y"))["status"] == "WARN"
    assert row(plain, "spatial_autocorrelation", coords=("env", "noise"))["status"] == "PASS"
    with pytest.raises(isdm.DataError, match="east"):
        plain.check(coords=("east", "y"))
    fine = isdm.fit("n ~ env + spatial(x, y)", cells)
    assert row(fine, "spatial_autocorrelation")["status"] == "PASS"
    assert row(fine, "mesh_resolution")["status"] == "PASS"
    coarse = isdm.fit("n ~ env + spatial(x, y, resolution = 20)", cells)
    assert row(coarse, "mesh_resolution")["status"] == "WARN"


def test_morans_i_is_the_textbook_one_and_calibrated(rng):
    points, values = rng.random((200, 2)), rng.normal(size=(200, 2000))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    weights = np.isin(distances.argsort().argsort(), range(1, NEIGHBOURS + 1))
    index, z = morans_i(points, values)
    first = values[:, 0]
    assert index[0] == pytest.approx(
        200 / weights.sum() * (first @ weights @ first) / (first @ first)
    )
    assert z.std() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(("levels", "status"), [(150, "WARN"), (8, "PASS")])
def test_thin_groups(cells, rng, levels, status):
    group = cells.index % levels
    slope = rng.normal(0, 1.5, levels)[group]
    cells = cells.assign(g=group, n=rng.poisson(np.exp(slope * cells["env"].clip(-2, 2) - 1.5)))
    assert row(isdm.fit("n ~ (0 + env | g)", cells), "group_levels")["status"] == status


def test_a_size_and_a_group_at_their_boundaries():
    table = pd.DataFrame({"n": [1, 2, 3] * 20, "g": np.repeat(range(10), 6)})
    message = row(isdm.fit("n ~ (1 | g)", table, family="nbinom2"), "boundary")["message"]
    assert "size" in message
    assert "(1 | g)" in message


def test_the_report_prints_every_finding_whole():
    wetland = isdm.datasets.wetland().assign(**{"$<b>$": lambda table: 2 * table["env"]})
    with pytest.warns(isdm.DataWarning):
        check = isdm.fit(f"{FIXED} + trait:`$<b>$`", wetland).check()
    printed, html = "".join(str(check).split()), check._repr_html_()
    for finding in check.itertuples():
        words = f"{finding.status} {finding.component}: {finding.message}"
        words += "" if finding.status == "PASS" else finding.action
        assert "".join(words.split()) in printed
    assert "$&lt;b&gt;$" in html
    assert "mathjax_ignore" in html
    assert "..." not in html
    del check["action"]
    assert "component" in str(check)
