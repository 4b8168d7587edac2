import subprocess
import sys

import geopandas
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
from shared_data import SHARED, real

import isdm
from isdm import Grid
from isdm.errors import DataWarning

UTM = "EPSG:32631"
WEST, NORTH = 400_000, 4_600_000
TO_DEGREES = pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform


@pytest.fixture
def raster(tmp_path):
    def write(name, values, size=1000, corner=(WEST, NORTH), crs=UTM, nodata=None, **attributes):
        bands = np.asarray(values)
        bands = bands.reshape(-1, *bands.shape[-2:])
        transform = rasterio.Affine(size, 0, corner[0], 0, -size, corner[1])
        path = tmp_path / f"{name}.tif"
        layout = dict(zip(["count", "height", "width"], bands.shape, strict=True))
        with rasterio.open(
            path, "w", dtype=bands.dtype, transform=transform, crs=crs, nodata=nodata, **layout
        ) as file:
            file.write(bands)
            for attribute, value in attributes.items():
                setattr(file, attribute, value)
        return path

    return write


@pytest.fixture
def grid(raster):
    values = np.array([[0, 10, 20], [30, -9999, 50]], np.int16)
    return Grid.from_rasters(raster("heat", values, nodata=-9999, scales=[0.1], offsets=[5]))


def at(*cells, **columns):
    row, column = np.transpose(cells)
    return pd.DataFrame({"x": WEST + 1000 * column + 300, "y": NORTH - 1000 * row - 300, **columns})


def test_nodata_is_left_out_and_scales_are_applied(grid):
    cells = grid.to_frame()
    assert list(cells) == ["cell_id", "x", "y", "area", "heat"]
    assert cells["cell_id"].tolist() == [0, 1, 2, 3, 5]
    assert cells["heat"].tolist() == [5, 6, 7, 8, 10]
    assert cells.loc[4, ["x", "y"]].tolist() == [WEST + 2500, NORTH - 1500]


def test_blocks_tile_the_frame(grid):
    painted = np.full(grid.mask.shape, np.nan)
    for window, cells in grid.blocks(3):
        painted[window.toslices()][grid.mask[window.toslices()]] = cells["heat"]
    np.testing.assert_array_equal(painted, [[5, 6, 7], [8, np.nan, 10]])


def test_count_fills_zeros_and_reports_the_rest(grid):
    records = at((0, 0), (0, 0), (1, 2), (1, 1), (-1, 0), (0, -1), (np.nan, 0), (0, 1))
    records["trait"] = ["b", "a", "b", "a", "a", "c", "a", None]
    with pytest.warns(DataWarning, match="5 of 8 records"):
        cells = grid.count(records)
    assert cells.iloc[:, 5:].to_dict("list") == {
        "b": [1, 0, 0, 0, 1],
        "a": [1, 0, 0, 0, 0],
        "c": [0, 0, 0, 0, 0],
    }
    expected = {"no coordinates": 1, "outside the grid": 2, "on nodata": 1, "no species": 1}
    assert cells.attrs == {"area_unit": "km2", "set_aside": expected}


def test_species_are_pooled_only_as_effort(grid):
    records = at((0, 1), (0, 1), species=["a", "b"])
    assert list(grid.count(records))[5:] == ["a", "b"]
    assert list(grid.count(records[:1]))[5:] == ["records"]
    assert grid.count(records[:0])["records"].tolist() == [0] * 5
    assert grid.effort(records).tolist() == [0, 2, 0, 0, 0]


def test_sample_keeps_every_row_and_leaves_the_table_alone(grid):
    points = at((1, 2), (1, 1), (-1, -1), area=4).set_axis([7, 7, 3])
    before = points.copy()
    with pytest.warns(DataWarning, match="outside the grid: 1.*on nodata: 1"):
        sampled = grid.sample(points)
    np.testing.assert_array_equal(sampled["heat"], [10, np.nan, np.nan])
    assert sampled["cell_id"].tolist() == [5, pd.NA, pd.NA]
    pd.testing.assert_frame_equal(sampled[list(points)], before, check_dtype=False)
    pd.testing.assert_frame_equal(points, before)
    assert not points.attrs


def test_sample_says_when_it_replaces_a_column(grid):
    with pytest.warns(DataWarning, match="replace the columns .'heat'."):
        assert grid.sample(at((0, 0), heat=1.0))["heat"][0] == 5


def test_degrees_and_geometries_are_projected(grid):
    points = at((0, 2), (1, 0))
    lon, lat = TO_DEGREES(points["x"], points["y"])
    shapes = geopandas.GeoDataFrame(geometry=geopandas.points_from_xy(lon, lat), crs=4326)
    for table, options in [
        (pd.DataFrame({"Latitude": lat, "Longitude": lon}), {}),
        (pd.DataFrame({"a": lon, "b": lat}), {"coords": ("a", "b"), "crs": 4326}),
        (shapes, {}),
        (shapes.to_crs(3857), {}),
    ]:
        assert grid.count(table, **options)["records"].tolist() == [0, 0, 1, 1, 0]
        np.testing.assert_allclose(grid.sample(table, **options)[["x", "y"]], points)


def test_degrees_are_never_taken_for_map_units():
    grid = Grid.from_bounds((-200, -200, 200, 200), 10, "+proj=laea +lon_0=2 +lat_0=41 +units=km")
    points = pd.DataFrame({"x": [2.5], "y": [41.5]})
    with pytest.raises(isdm.DataError, match="look like longitude"):
        grid.count(points)
    assert grid.sample(points, crs=grid.crs)["x"][0] == 2.5
    with pytest.raises(isdm.DataError, match="grid has none"):
        Grid.from_bounds((0, 0, 50, 50), 1).count(points.set_axis(["lon", "lat"], axis=1))


def test_edges_and_the_antimeridian():
    grid = Grid.from_bounds((179.9, 0, 180.2, 0.1), 0.1, crs=4326)
    points = pd.DataFrame({"lon": [179.9, 180, -179.85, -179.8], "lat": [0.1, 0.05, 0.05, 0]})
    assert grid.count(points)["records"].tolist() == [1, 1, 2]


@pytest.mark.parametrize(
    ("crs", "west", "south", "size"),
    [
        (4326, 10, 70, 2),
        (3857, 0, 8e6, 1e4),
        (UTM, WEST, NORTH, 30),
        (2263, 1e6, 2e5, 5280),
        ("+proj=utm +zone=52 +south +units=km", 700, 8600, 1),
    ],
)
def test_areas_agree_with_geodesic_polygons(crs, west, south, size):
    up, down, low = np.linspace(0, 1, 200), np.linspace(1, 0, 200), np.zeros(200)
    x, y = west + size * np.r_[up, low + 1, down, low], south + size * np.r_[low, up, low + 1, down]
    outline = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(x, y)
    area, _ = pyproj.Geod(ellps="WGS84").polygon_area_perimeter(*outline)
    grid = Grid.from_bounds((west, south, west + size, south + size), size, crs)
    assert grid.to_frame()["area"].item() == pytest.approx(area / 1e6, rel=1e-5)


def test_without_a_crs_areas_have_no_unit():
    grid = Grid.from_bounds((0, 0, 1, 1.1), 0.5)
    assert (grid.area_unit, grid.to_frame()["area"].tolist()) == (None, [0.25] * 6)


@pytest.mark.parametrize("crs", [UTM, None])
def test_finer_layers_are_averaged_and_classes_are_not(raster, crs):
    fine = np.array([[1, 1, 1, 4, 4, 4], [1, 9, 1, 4, 0, 4], [9, 1, 9, 4, 4, 4]])
    cells = Grid.from_rasters(
        raster("base", np.zeros((1, 2)), 900, crs=crs),
        mean=raster("mean", fine.astype("float32"), 300, crs=crs, nodata=0),
        cover=raster("cover", fine.astype("uint8"), 300, crs=crs, nodata=0),
        codes=raster("codes", fine.astype("uint8"), 300, crs=crs),
        categorical="cover",
    ).to_frame()
    np.testing.assert_allclose(cells["mean"], [33 / 9, 4], rtol=1e-6)
    assert cells["cover"].tolist() == list(cells["cover"].cat.categories) == [1, 4]
    assert cells["codes"].tolist() == [9, 0]


@pytest.mark.parametrize("size", [0.002, 0.05])
def test_layers_in_another_projection_are_aligned(raster, grid, size):
    centres = (np.arange(round(1 / size)) + 0.5) * size
    plane = (1.3 + centres) + 2 * (42 - centres[:, None])
    path = raster("plane", plane, size, (1.3, 42), "EPSG:4326")
    cells = Grid.from_rasters(path, like=grid).to_frame()
    lon, lat = TO_DEGREES(cells["x"], cells["y"])
    np.testing.assert_allclose(cells["plane"], lon + 2 * lat, atol=5e-4)


def test_masks_and_scales_survive_alignment(raster):
    path = raster("fine", np.array([[1, 2], [2, 99]], np.int16), 500, scales=[0.1])
    with rasterio.open(path, "r+") as file:
        file.write_mask(np.array([[True, True], [True, False]]))
    cells = Grid.from_rasters(raster("base", [[0.0]]), path).to_frame()
    assert cells["fine"].item() == pytest.approx(0.5 / 3)


def test_uncovered_cells_are_nodata_and_bands_are_named(raster):
    stack = raster("bio", np.ones((2, 1, 1), np.int16), descriptions=["rain", None])
    cells = Grid.from_rasters([raster("base", np.zeros((2, 2))), stack]).to_frame()
    assert list(cells)[4:] == ["base", "bio_rain", "bio_2"]
    assert cells["cell_id"].tolist() == [0]


def test_bad_input_is_named(raster, grid, tmp_path):
    base = raster("base", np.full((2, 2), 0.5))
    for cause, call in {
        "no data on the grid": lambda: Grid.from_rasters(base, raster("a", [[1.0]], 9, (5, 5))),
        "only one of them": lambda: Grid.from_rasters(base, raster("b", [[1.0]], crs=None)),
        "Cannot read": lambda: Grid.from_rasters(tmp_path / "none.tif"),
        "named .'area'.": lambda: Grid.from_rasters(area=base),
        "fractions": lambda: Grid.from_rasters(base, categorical="base"),
        "west, south, east, north": lambda: Grid.from_bounds((0, 10, 5, 8), 1),
        "in degrees": lambda: Grid.from_bounds((0, 40, 3, 43), 1000, 4326),
        "limit": lambda: Grid.from_bounds((0, 0, 1e6, 1e6), 1, UTM),
        "No point lies": lambda: grid.count(at((0, 0)) / 1000),
        "decimal commas": lambda: grid.count(pd.DataFrame({"x": ["1,5"], "y": [1]})),
        "coords=": lambda: grid.count(pd.DataFrame({"a": [1]})),
    }.items():
        with pytest.raises(isdm.DataError, match=cause):
            call()


def test_importing_isdm_needs_no_geo_extra():
    code = "import sys, isdm; isdm.Grid; sys.exit(bool({'rasterio', 'pyproj'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.shared
def test_gamba_rasters_are_in_kilometres():
    grid = Grid.from_rasters((SHARED / "gamba").glob("*.tif"))
    cells = grid.count(real("gamba/records.csv"))
    assert (len(cells), cells["records"].sum()) == (3038, 4219)
    np.testing.assert_allclose(cells["area"], 0.905 * 0.922, rtol=1e-3)
    survey = grid.sample(real("gamba/survey.csv"))
    with rasterio.open(SHARED / "gamba" / "SMRZ.tif") as file:
        expected = np.ravel(list(file.sample(survey[["x", "y"]].to_numpy())))
    np.testing.assert_array_equal(survey["SMRZ"], expected)
