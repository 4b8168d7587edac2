"""From rasters, records and a survey to a checked map.

    python examples/files_to_maps.py [FOLDER] [--out FOLDER]

FOLDER is laid out like the gamba grass data of the R package RISDM: sqrtDEM.tif, SMRZ.tif and
sqrtACC.tif; records.csv with x and y; survey.csv with x, y, PA and Area in m2. Without a folder,
such files are generated.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio

import isdm


def analyse(folder: Path, out: Path) -> tuple[isdm.Fit, isdm.Grid]:
    grid = isdm.Grid.from_rasters(folder / f"{name}.tif" for name in ["sqrtDEM", "SMRZ", "sqrtACC"])
    cells = grid.count(pd.read_csv(folder / "records.csv"))
    plots = grid.sample(pd.read_csv(folder / "survey.csv"))

    records = isdm.PresenceOnly(cells, "records", area="area", bias="~ sqrtACC", family="nbinom2")
    survey = isdm.PresenceAbsence(plots, "PA", area="Area", area_unit="m2")
    fit = isdm.fit("~ sqrtDEM + SMRZ", sources={"records": records, "survey": survey})
    conflict = fit.conflict(seed=1)
    scores = fit.cross_validate(isdm.spatial_folds(fit))
    print(fit.summary(), conflict, scores.to_string(index=False), sep="\n\n")

    fit.predict_raster(grid, out / "intensity.tif")
    fit.plot.map(grid).savefig(out / "intensity.png")
    conflict.plot().savefig(out / "conflict.png")
    return fit, grid


def generate(folder: Path) -> Path:
    """Write files of 40 x 50 cells of 1 km2, whose records thin out away from a road."""
    rng = np.random.default_rng(1)
    row, column = np.mgrid[:40, :50]
    height = 4 + 2 * np.sin(column / 7) * np.cos(row / 9)
    moisture = 0.3 + 0.1 * np.sin(row / 4 + column / 11)
    remoteness = np.sqrt(np.abs(row - 10 - column / 3))
    transform = rasterio.Affine(1000, 0, 700_000, 0, -1000, 8_620_000)
    profile = {"height": 40, "width": 50, "count": 1, "dtype": "float32", "crs": "EPSG:32752"}
    folder.mkdir(exist_ok=True)
    for name, layer in {"sqrtDEM": height, "SMRZ": moisture, "sqrtACC": remoteness}.items():
        with rasterio.open(folder / f"{name}.tif", "w", transform=transform, **profile) as raster:
            raster.write(layer, 1)

    def points_in(cells: np.ndarray) -> pd.DataFrame:
        across, down = rng.random((2, len(cells)))
        x = transform.c + transform.a * (column.flat[cells] + across)
        y = transform.f + transform.e * (row.flat[cells] + down)
        return pd.DataFrame({"x": x, "y": y})

    per_km2 = np.exp(-0.5 + 0.4 * height + 5 * moisture).ravel()
    recorded = per_km2 * np.exp(-1.5 - 0.8 * remoteness.ravel())
    counts = rng.negative_binomial(2, 2 / (2 + recorded))
    points_in(np.repeat(np.arange(row.size), counts)).to_csv(folder / "records.csv", index=False)
    visited = rng.choice(row.size, 400, replace=False)
    present = rng.poisson(0.04 * per_km2[visited]) > 0
    points_in(visited).assign(PA=present, Area=40_000).to_csv(folder / "survey.csv", index=False)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="From rasters, records and a survey to a map.")
    parser.add_argument("folder", nargs="?", type=Path, help="default: generate the files")
    parser.add_argument("--out", type=Path, default=Path("maps"), help="default: %(default)s")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    analyse(arguments.folder or generate(arguments.out / "generated"), arguments.out)
    print(f"\nThe map and the figures are in {arguments.out}.")
