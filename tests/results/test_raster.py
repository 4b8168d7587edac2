from dataclasses import replace

import numpy as np
import pytest
import rasterio
from predicting import SPECIES, integrated_fit, latent_fit, structured_fit

import isdm
from isdm.inference.fitted import Fitted
from isdm.inference.prediction import delta_method, predict, request
from isdm.inference.prediction.totals import total
from isdm.results.raster import predict_raster


@pytest.fixture
def grid():
    env = np.random.default_rng(0).normal(0, 2, (5, 10))
    env[1], env[3, 4] = np.nan, np.nan
    return replace(
        isdm.Grid.from_bounds((0, 0, 1000, 500), 100, crs="EPSG:3857"), layers={"env": env}
    )


def bands(path, grid):
    with rasterio.open(path) as raster:
        assert raster.transform == grid.lattice.transform
        assert raster.crs.to_epsg() == 3857
        values = raster.read()
        assert np.isnan(values[:, ~grid.mask]).all()
        return dict(zip(raster.descriptions, values[:, grid.mask], strict=True))


@pytest.mark.parametrize("fit", [latent_fit, structured_fit])
def test_cells_equal_predict(fit, grid, tmp_path, monkeypatch):
    expected, presence = (predict(fit(), grid.to_frame(), t) for t in ("response", "presence"))
    monkeypatch.setattr(request, "BLOCK_ROWS", 7)
    found = bands(predict_raster(fit(), grid, tmp_path / "map.tif"), grid)
    assert expected["extrapolated"].any()
    for species in SPECIES:
        for name in ("estimate", "std_error", "extrapolated"):
            column = expected.loc[expected["trait"] == species, name]
            np.testing.assert_allclose(found[f"{species}:{name}"], column, rtol=1e-6)
    richness = presence["estimate"].groupby(level=0).sum()
    np.testing.assert_allclose(found["richness:estimate"], richness, rtol=1e-6)


def test_richness_error_holds_the_covariance_between_species(grid, tmp_path):
    fitted = latent_fit()

    def richness(params):
        moved = Fitted(fitted.model, replace(fitted.estimate, params=params))
        return predict(moved, grid.to_frame(), "presence")["estimate"].groupby(level=0).sum()

    params = fitted.estimate.params
    slopes = (
        np.array([richness(params + h) - richness(params - h) for h in 1e-5 * np.eye(len(params))])
        / 2e-5
    )
    expected = np.sqrt(np.diag(slopes.T @ fitted.estimate.covariance @ slopes))
    found = bands(predict_raster(fitted, grid, tmp_path / "map.tif"), grid)
    np.testing.assert_allclose(found["richness:std_error"], expected, rtol=1e-3)


@pytest.mark.parametrize(("draws", "tolerance"), [(1000, 1e-5), (256, 0.15)])
def test_richness_of_one_species_is_its_presence(draws, tolerance, grid, tmp_path, monkeypatch):
    monkeypatch.setattr(delta_method, "N_DRAWS", draws)
    path = predict_raster(structured_fit(), grid, tmp_path / "map.tif", "presence", species="wren")
    found = bands(path, grid)
    np.testing.assert_allclose(found["richness:std_error"], found["wren:std_error"], tolerance)


def test_cell_areas_are_converted_and_sum_to_the_total(grid, tmp_path):
    fitted, cells = structured_fit(), grid.to_frame()
    found = bands(predict_raster(fitted, grid, tmp_path / "map.tif", area="area"), grid)
    per_hectare = predict(fitted, cells, species="rail")["estimate"]
    np.testing.assert_allclose(found["rail:estimate"], per_hectare * cells["area"] * 100, rtol=1e-6)
    west = np.indices(grid.mask.shape)[1] < 5
    summed = total(fitted, grid, west)["estimate"][0]
    assert summed == pytest.approx(found["rail:estimate"][cells["x"] < 500].sum(), rel=1e-5)


def test_relative_species_are_labelled_and_left_out_of_richness(grid, tmp_path):
    found = bands(predict_raster(integrated_fit(), grid, tmp_path / "map.tif"), grid)
    assert "crake:estimate (relative)" in found
    assert found["richness:estimate"].max() <= 2


def test_a_failure_leaves_the_old_file_alone(grid, tmp_path):
    path = tmp_path / "map.tif"
    path.write_text("old")
    with pytest.raises(isdm.DataError, match="env"):
        predict_raster(latent_fit(), replace(grid, layers={}), path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"
