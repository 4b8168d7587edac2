"""The conflict test's size, its power beside the dispersion test's, and its speed beside R's.

python benchmarks/conflict.py [DATA_SETS] [--n-boot 99] [--species 1 4] [--n-jobs -1]

Each data set is a new landscape from `simulate_two_sources`. The true model has `access` in the
bias; the wrong one leaves it out. R is timed if Rscript is on PATH.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import joblib
import numpy as np

import isdm

LEVEL = 0.05
TIMED_REPLICATES = 400
MODELS = {"true (size)": "~ access", "without access (power)": None}


def fit(cells, sites, bias):
    sources = {
        "records": isdm.PresenceOnly(cells, "records", area="area", bias=bias),
        "survey": isdm.Occupancy(sites, "detections", trials="visits", area="area"),
    }
    return isdm.fit("~ trait:env" if "trait" in cells else "~ env", sources=sources, n_jobs=1)


def trial(species, bias, n_boot, seed):
    """The three tests' p-values on one data set, and the refits that failed."""
    joint = fit(*isdm.datasets.simulate_two_sources(species, seed=seed)[:2], bias)
    conflict = joint.conflict(n_boot=n_boot, seed=seed, n_jobs=1)
    dispersion = joint.dispersion_test(n_boot=n_boot, seed=seed, n_jobs=1).iloc[0]
    wald = joint.conflict(method="wald").p_value
    return conflict.p_value, wald, dispersion["p_value"], conflict.n_failed + dispersion["n_failed"]


def rejection_rates(options):
    print(f"Rejections at {LEVEL:.0%} (+- 1 s.e.), with {options.n_boot} replicates per test.\n")
    print("| Species | Model | Data sets | Conflict | Wald | Records' dispersion | Failed refits |")
    print("|---|---|---|---|---|---|---|")
    for species in options.species:
        for name, bias in MODELS.items():
            seeds = range(options.data_sets)
            trials = (joblib.delayed(trial)(species, bias, options.n_boot, s) for s in seeds)
            results = np.array(joblib.Parallel(options.n_jobs)(trials))
            rates = (results[:, :3] <= LEVEL).mean(axis=0)
            shown = [f"{r:.1%} +- {np.sqrt(r * (1 - r) / len(seeds)):.1%}" for r in rates]
            row = [species, name, len(seeds), *shown, int(results[:, 3].sum())]
            print("|", " | ".join(map(str, row)), "|", flush=True)


def time_r(tables):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("cells.csv", "sites.csv")]
        for table, path in zip(tables, paths, strict=True):
            table.to_csv(path, index=False)
        command = ["Rscript", Path(__file__).with_suffix(".R"), *paths, str(TIMED_REPLICATES)]
        return tuple(map(float, subprocess.check_output(command, text=True).split()))


def speed():
    tables = isdm.datasets.two_sources()
    joint, began = fit(*tables, None), time.perf_counter()
    p_value = joint.conflict(n_boot=TIMED_REPLICATES, seed=1, n_jobs=1).p_value
    seconds = time.perf_counter() - began
    print(f"\n| {TIMED_REPLICATES} replicates, one core | Seconds | Times isdm's | p |")
    print(f"|---|---|---|---|\n| isdm | {seconds:.2f} | 1 | {p_value:.3f} |")
    if shutil.which("Rscript"):
        in_r, p_value = time_r(tables)
        print(f"| Plain R | {in_r:.2f} | {in_r / seconds:.1f} | {p_value:.3f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_sets", type=int, nargs="?", default=500)
    parser.add_argument("--n-boot", type=int, default=99)
    parser.add_argument("--species", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--n-jobs", type=int, default=-1)
    rejection_rates(parser.parse_args())
    speed()
