"""Time mapping 50 species and their richness, with uncertainty, to a GeoTIFF.

python benchmarks/maps.py [--cells 1000000] [--field]
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from memory import peak_gigabytes

import isdm

SPECIES = [f"species_{k}" for k in range(50)]
SITES = 500
LAYERS = ["rain", "heat", "slope"]
LATENT = "latent(0 + trait | site, d = 2)"
FIELD = "spatial(x, y, resolution = 50000)"


def landscape(cells: int, rng: np.random.Generator) -> isdm.Grid:
    side = round(cells**0.5)
    bounds = (3.8e6, 2.6e6, 4.8e6, 3.6e6)
    grid = isdm.Grid.from_bounds(bounds, 1e6 / side, crs="EPSG:3035")
    return replace(grid, layers={name: rng.normal(size=(side, side)) for name in LAYERS})


def survey(grid: isdm.Grid, rng: np.random.Generator) -> pd.DataFrame:
    sites = grid.to_frame().sample(SITES, random_state=rng).reset_index(drop=True)
    drivers = np.column_stack([sites[LAYERS], rng.normal(size=(SITES, 2))])
    eta = drivers @ rng.normal(0, 0.5, (5, len(SPECIES))) + np.sin(sites[["x"]].to_numpy() / 2e5)
    counts = rng.poisson(np.exp(eta + rng.normal(-0.5, 0.4, eta.shape)))
    return sites.assign(site=range(SITES)).join(pd.DataFrame(counts, columns=SPECIES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=1_000_000)
    parser.add_argument("--field", action="store_true", help="a field in place of latent factors")
    options, rng = parser.parse_args(), np.random.default_rng(1)
    grid = landscape(options.cells, rng)
    formula = f"~ trait:({' + '.join(LAYERS)}) + {FIELD if options.field else LATENT}"
    counts = isdm.Counts(survey(grid, rng), SPECIES, area=1, area_unit="km2")
    fit = isdm.fit(formula, sources={"survey": counts})
    with tempfile.TemporaryDirectory() as folder:
        start, used = time.perf_counter(), time.process_time()
        size = fit.predict_raster(grid, Path(folder, "map.tif")).stat().st_size
        seconds, used = time.perf_counter() - start, time.process_time() - used
    gigabytes = peak_gigabytes()
    print(f"mapped {grid.mask.sum():,} cells x {len(SPECIES)} species in {seconds:.1f} s")
    print(f"processor time {used:.1f} s, peak memory {gigabytes:.2f} GB, file {size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
