import runpy

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import rasterio
from shared_data import SHARED, TESTS

import isdm

EXAMPLE = TESTS.parent / "examples" / "files_to_maps.py"


@pytest.fixture(scope="module")
def example():
    yield runpy.run_path(str(EXAMPLE))
    plt.close("all")


def assert_raster_equals_predict(fit, grid, path):
    cells = grid.to_frame()
    with rasterio.open(path) as raster:
        values = np.array(list(raster.sample(cells[["x", "y"]].to_numpy(), [1, 2])))
        assert np.isfinite(raster.read(1)).sum() == len(cells)
    np.testing.assert_allclose(values, fit.predict(cells)[["estimate", "std_error"]], rtol=1e-6)
    assert isdm.Grid.from_rasters(path).crs == grid.crs


def test_generated_files_give_back_their_truth(example, tmp_path, capsys):
    fit, grid = example["analyse"](example["generate"](tmp_path / "generated"), tmp_path)
    truth = pd.Series({"Intercept": -0.5, "sqrtDEM": 0.4, "SMRZ": 5, "records: sqrtACC": -0.8})
    assert ((fit.params - truth) / fit.bse)[truth.index].abs().max() < 3
    assert fit.predict(grid.to_frame()).attrs["scale"] == "intensity per km2"
    assert "No evidence that the sources disagree" in capsys.readouterr().out
    assert_raster_equals_predict(fit, grid, tmp_path / "intensity.tif")


@pytest.mark.shared
def test_gamba_sources_disagree(example, tmp_path, capsys):
    fit, grid = example["analyse"](SHARED / "gamba", tmp_path)
    printed = capsys.readouterr().out
    assert "'records' and 'survey' disagree" in printed
    assert "without records" in printed
    assert_raster_equals_predict(fit, grid, tmp_path / "intensity.tif")


def test_command_line_runs_without_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", [str(EXAMPLE), "--out", str(tmp_path / "new")])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    written = {path.name for path in (tmp_path / "new").iterdir()}
    assert written == {"generated", "intensity.tif", "intensity.png", "conflict.png"}


def test_a_grids_unit_does_not_vouch_for_a_survey():
    grid = isdm.Grid.from_bounds((500_000, 0, 510_000, 10_000), 1000, crs=32631)
    cells = grid.to_frame().assign(n=np.random.default_rng(1).poisson(2, 100))
    records = isdm.PresenceOnly(cells, "n", area="area")
    survey = isdm.Counts(cells.assign(area=400), "n", area="area")
    assert (records.area_unit, survey.area_unit) == ("km2", None)
    fit = isdm.fit("~ 1", sources={"records": records, "survey": survey})
    with pytest.raises(isdm.DataError, match="area_unit"):
        fit.total(grid)
    with pytest.raises(isdm.DataError, match="area_unit"):
        fit.predict(cells, area=1, area_unit="ha")


@pytest.mark.shared
def test_a_gbif_download_goes_straight_into_a_fit():
    with pytest.warns(isdm.errors.DataWarning):
        found = isdm.read_occurrences(next((SHARED / "gbif").iterdir()))
    cells = isdm.Grid.from_bounds((-180, -90, 180, 90), 10, crs=4326).count(found)
    records = isdm.PresenceOnly(cells, found["trait"].unique(), area="area")
    fit = isdm.fit("~ y", sources={"records": records})
    assert fit.predict(cells, source="records")["estimate"].sum() == pytest.approx(len(found), 0.01)
