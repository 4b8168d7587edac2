"""Time fits with spatial fields to the Blue Mountains plants.

python benchmarks/fields.py FOLDER

FOLDER holds survey.csv.gz, records.csv and background.csv.gz.
"""

import argparse
import time
from pathlib import Path

import pandas as pd
from memory import peak_gigabytes

import isdm

PLANTS = ["sp1", "sp2", "sp3", "sp4"]
CLIMATE = "MNT + MXT + Rain"


def report(title, *arguments, **keywords):
    began = time.perf_counter()
    fit = isdm.fit(*arguments, **keywords)
    seconds = time.perf_counter() - began
    nodes = fit._fitted.model.fields[0].mesh.size
    print(f"{title}: {nodes:,} nodes a field, {seconds:.1f} s, {peak_gigabytes():.2f} GB so far")
    print(f"converged: {fit.converged}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    survey, records, background = (
        pd.read_csv(folder / name) for name in ("survey.csv.gz", "records.csv", "background.csv.gz")
    )
    for plant in ("sp1", "sp4"):
        formula = f"{plant} ~ {CLIMATE} + spatial(x, y)"
        report(f"{plant}, survey", formula, survey, family="binomial", link="cloglog")
    sources = {
        "records": isdm.PresenceOnly.from_points(
            records, background, area="area", bias="~ D.Main + D.Urb + spatial(x, y)"
        ),
        "survey": isdm.PresenceAbsence(survey, PLANTS),
    }
    formula = f"~ trait:({CLIMATE}) + spatial(0 + trait | x, y)"
    report("All plants, records and survey", formula, sources=sources)
