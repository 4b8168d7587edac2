import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from two_sources import as_points, community, packaged, sources

import isdm
from isdm.diagnostics.cross_validation.labels import label_rows
from isdm.diagnostics.cross_validation.scoring import log_score
from isdm.families import get_family


def test_folds_are_one_rule_for_every_table():
    cells, sites = isdm.datasets.two_sources()
    folds = isdm.spatial_folds([cells, sites], 4, seed=1)
    by_cell = folds(cells).set_axis(cells["cell_id"])
    np.testing.assert_array_equal(folds(sites), by_cell[sites["cell_id"]])
    assert folds(sites).value_counts().min() > 50
    for same in (packaged(), sources(cells, sites)):
        assert isdm.spatial_folds(same, 4, seed=1)(cells).equals(folds(cells))
    assert not isdm.spatial_folds([cells, sites], 4, seed=2)(cells).equals(folds(cells))


def test_blocks_in_degrees_are_square_in_km_across_the_date_line():
    lon, lat = np.meshgrid(np.linspace(178, 182, 30), np.linspace(59, 61, 30))
    table = pd.DataFrame({"lon": (lon.ravel() + 180) % 360 - 180, "lat": lat.ravel()})
    assert isdm.spatial_folds(table, size=50, coords=("lon", "lat")).blocks.shape == (5, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"k": 1}, "at least 2"), ({"size": 5}, "Lower size"), ({"size": 1e-9}, "at most"),
     ({"coords": ("east", "y")}, "no column 'east'")],
)  # fmt: skip
def test_bad_blocks_are_refused(options, message):
    with pytest.raises(isdm.DataError, match=message):
        isdm.spatial_folds(isdm.datasets.two_sources(), **options)


def test_scores_match_fitting_and_predicting_by_hand():
    cells, _ = community(1)
    cells["effort"] = np.random.default_rng(1).uniform(0.5, 2, len(cells))
    formula, folds = "records ~ env + offset(log(effort))", isdm.spatial_folds(cells, 3)
    total, concordant, pairs = 0, 0, 0
    for _, held in cells.groupby(folds(cells)):
        mean = isdm.fit(formula, cells.drop(held.index)).predict(held)["estimate"]
        total += stats.poisson.logpmf(held["records"], mean).sum()
        present = held["records"] > 0
        concordant += stats.mannwhitneyu(mean[present], mean[~present]).statistic
        pairs += present.sum() * (~present).sum()
    fit, labelled = isdm.fit(formula, cells.assign(fold=folds(cells))), folds(cells).to_numpy()
    for given in (folds, "fold", labelled):
        row = fit.cross_validate(given).squeeze()
        assert row["log_score"] == pytest.approx(total / len(cells), abs=1e-4)
        assert row["auc"] == pytest.approx(concordant / pairs, abs=1e-4)
        assert (row["n"], row["status"]) == (len(cells), "ok")


def test_leaving_a_source_out_equals_validating_the_other_alone():
    fit = packaged("~ access")
    folds = isdm.spatial_folds(fit, 3)
    table = fit.cross_validate(folds).set_index(["model", "source"])
    alone = fit.refit(["survey"]).cross_validate(folds).squeeze()
    assert table.loc[("without records", "survey"), "log_score"] == alone["log_score"]
    blind = table.loc["without survey", "survey"]
    assert np.isnan(blind["log_score"])
    assert blind["auc"] == pytest.approx(alone["auc"])  # one covariate gives one ranking
    assert set(fit.cross_validate(folds, leave_out_sources=False)["model"]) == {"joint"}


def test_points_rank_as_their_cells_do():
    cells, sites = community(2)
    folds, given = isdm.spatial_folds(cells, 3), sources(cells, sites)
    first, second = (
        isdm.fit("~ trait:env", sources=each).cross_validate(folds)
        for each in (given, given | {"records": as_points(cells)})
    )
    survey = first["source"] == "survey"
    np.testing.assert_allclose(first["log_score"][survey], second["log_score"][survey], atol=1e-3)
    np.testing.assert_allclose(first["auc"], second["auc"], atol=0.08)
    assert second["n"][:2].tolist() == cells.groupby("trait")["records"].sum().tolist()
    assert second["log_score"][:2].notna().all()


def test_a_unit_is_held_out_from_every_source_at_once():
    cells, sites = community(loadings=[[0.6], [0.5], [-0.5]])
    rng = np.random.default_rng(1)
    folds = {"records": rng.integers(2, size=len(cells)), "survey": rng.integers(2, size=600)}
    fit = isdm.fit("~ env + latent(0 + trait | cell_id, d = 1)", sources=sources(cells, sites))
    labels = np.concatenate(list(label_rows(fit._fitted, folds, None).values()))
    units = np.append(cells["cell_id"], sites["cell_id"])
    assert pd.Series(labels).groupby(units).nunique().max() == 1
    assert fit.cross_validate(folds, leave_out_sources=False)["log_score"].notna().all()


def test_visits_stay_with_their_site():
    rng = np.random.default_rng(1)
    visits = pd.DataFrame({"site": np.repeat(np.arange(60), 3), "fold": rng.integers(3, size=180)})
    visits["seen"] = rng.binomial(1, 0.6 * (visits["site"] % 2))
    fit = isdm.fit("~ 1", sources={"birds": isdm.Occupancy(visits, "seen", site="site")})
    assert fit.cross_validate("fold").loc[0, ["n", "status"]].tolist() == [60, "ok"]


def test_a_species_absent_from_a_training_fold_is_reported():
    cells, _ = community()
    cells = cells[(cells["trait"] != "sp003") | (cells["x"] < 0.5)]
    table = isdm.fit("records ~ trait * env", cells).cross_validate(lambda t: t["x"] < 0.5)
    assert table["n"].tolist() == [400, 400, 0]
    assert "200 observations had no fit" in table.loc[2, "status"]


def test_failed_folds_are_reported():
    cells, sites = community(1)
    sites.loc[sites["x"] < 0.5, ["visits", "detections"]] = 1, 0
    with pytest.warns(isdm.FitWarning, match="1 of 2 fits failed.*more than one visit"):
        table = isdm.fit("~ env", sources=sources(cells, sites)).cross_validate(
            lambda t: t["x"] < 0.5, leave_out_sources=False
        )
    assert table["status"].str.startswith("1 fold(s) failed").all()


def test_bad_folds_are_refused():
    with pytest.raises(isdm.DataError, match="300 rows of source 'survey'"):
        packaged().cross_validate(np.arange(1600) % 2)
    with pytest.raises(isdm.DataError, match="not 1"):
        packaged().cross_validate(lambda table: np.zeros(len(table)))


@pytest.mark.parametrize(("count", "variance"), [(0, 4.0), (3, 0.5), (2000, 4.0)])
def test_the_log_score_integrates_over_new_effects(count, variance):
    one, grid = np.ones((1, 1)), np.linspace(-20, 12, 100_001)
    joint = stats.poisson.pmf(count, np.exp(grid)) * stats.norm.pdf(grid, 1, np.sqrt(variance))
    found = log_score(get_family("poisson").bind(count * one, one), one, variance * one)
    assert found.item() == pytest.approx(np.log(integrate.trapezoid(joint, grid)), abs=1e-4)
