"""The tables that ship with isdm."""

from importlib.resources import files

import pandas as pd


def read_packaged(name: str) -> pd.DataFrame:
    """A fresh copy of the packaged table `name`."""
    with (files("isdm.datasets") / "data" / f"{name}.csv.gz").open("rb") as stream:
        return pd.read_csv(stream, compression="gzip")
