"""Where the tests find data and reference numbers."""

import json
from pathlib import Path

import pandas as pd

TESTS = Path(__file__).resolve().parent
SHARED = TESTS.parents[1] / "shared" / "data"


def real(name):
    """A table that belongs to its collectors. Tests that read one carry the `shared` marker."""
    return pd.read_csv(SHARED / name)


def simulated(name):
    return pd.read_csv(TESTS / "data" / f"{name}.csv.gz")


def reference(name):
    return json.loads((TESTS / "reference" / f"{name}.json").read_text())
