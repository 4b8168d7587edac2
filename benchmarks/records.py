"""Time reading a zipped GBIF download and counting it into a grid.

python benchmarks/records.py [--records 5000000]
"""

import argparse
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
from memory import peak_gigabytes

import isdm

SPECIES = 50
BATCH = 50_000
USED = [
    "gbifID",
    "occurrenceID",
    "species",
    "decimalLongitude",
    "decimalLatitude",
    "coordinateUncertaintyInMeters",
    "eventDate",
    "year",
    "month",
    "day",
    "countryCode",
    "basisOfRecord",
    "occurrenceStatus",
    "taxonRank",
]
OTHER = [f"other{k}" for k in range(50 - len(USED))]  # a simple download has 50 columns
ROW = (
    "{0}\turn:catalog:{0}\tGenus species{1}\t{2:.6f}\t{3:.6f}\t{4}.0\t{5}T{6:02d}:{7:02d}\t"
    "{5.year}\t{5.month}\t{5.day}\tES\tHUMAN_OBSERVATION\tPRESENT\tSPECIES\t"
    + "\t".join(["twenty characters .."] * 24 + [""] * (len(OTHER) - 24))
    + "\n"
)


def write_download(path: Path, records: int) -> None:
    rng = np.random.default_rng(1)
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("download.csv", "w", force_zip64=True) as table,
    ):
        table.write(("\t".join(USED + OTHER) + "\n").encode())
        for start in range(0, records, BATCH):
            n = min(BATCH, records - start)
            columns = [
                np.arange(start, start + n) + 10**9,
                rng.integers(SPECIES, size=n),
                rng.uniform(5, 15, n),
                rng.uniform(48, 55, n),
                rng.integers(1, 5000, n),
                np.datetime64("1990-01-01") + rng.integers(12_000, size=n),
                rng.integers(24, size=n),
                rng.integers(60, size=n),
            ]
            table.write("".join(map(ROW.format, *(c.tolist() for c in columns))).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=5_000_000)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "download.zip")
        write_download(path, parser.parse_args().records)
        start = time.perf_counter()
        records = isdm.read_occurrences(path)
        read = time.perf_counter()
    grid = isdm.Grid.from_bounds((3.8e6, 2.6e6, 4.8e6, 3.6e6), 1000, crs="EPSG:3035")
    cells = grid.count(records)
    counted = time.perf_counter()
    gigabytes = peak_gigabytes()
    print(f"read {len(records):,} records in {read - start:.1f} s")
    print(f"counted into {len(cells):,} cells x {SPECIES} species in {counted - read:.1f} s")
    print(f"peak memory {gigabytes:.2f} GB")


if __name__ == "__main__":
    main()
