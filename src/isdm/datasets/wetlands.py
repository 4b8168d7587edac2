"""Opportunistic records of six wetland species."""

from dataclasses import replace

import numpy as np
import pandas as pd

from isdm.datasets.packaged import read_packaged
from isdm.datasets.truth import Truth, by_species, draw_predictor, labelled_truth

SPECIES = ["sedge_wren", "rail", "bittern", "sundew", "sphagnum", "darner"]
COVARIATES = ["env", "access"]
LOADINGS = [0.8, 0.6, 0.7, -0.5, -0.6, 0.4]
PSI = [0.4, 0.3, 0.5, 0.3, 0.4, 0.3]
# For new draws only: the estimates from the packaged table, rounded.
COEFFICIENTS = [
    [-0.1, 0.8, 0.3],
    [0.0, 0.6, 0.2],
    [-0.6, 0.7, -0.1],
    [0.3, 1.1, 0.4],
    [0.7, 0.8, 0.2],
    [-0.5, -0.3, 1.2],
]


def wetland() -> pd.DataFrame:
    """Simulated counts of 6 species in 300 cells, one row per cell and species.

    Regenerated from the design in the gllvmTMB article on opportunistic records.

    Returns
    -------
    DataFrame
        `cell_id`, `trait` (the species), `value` (the count), `env`, `access` and `log_effort`.

    Examples
    --------
    >>> import isdm
    >>> isdm.datasets.wetland().shape
    (1800, 6)
    """
    return read_packaged("wetland")


def wetland_truth() -> Truth:
    """The loadings and unique standard deviations behind `wetland`.

    Its true coefficients are not on record, so they are NaN.

    Examples
    --------
    >>> import isdm
    >>> isdm.datasets.wetland_truth().unique_sd.tolist()
    [0.4, 0.3, 0.5, 0.3, 0.4, 0.3]
    """
    return labelled_truth(SPECIES, COVARIATES, np.nan, LOADINGS, PSI)


def simulate_wetland(
    units: int = 300, *, seed: int | np.random.Generator | None = None
) -> tuple[pd.DataFrame, Truth]:
    """Draw a new table like `wetland`, with the same loadings and unique standard deviations.

    Parameters
    ----------
    units : int
        The number of cells.
    seed : int or Generator, optional

    Returns
    -------
    table : DataFrame
        With the columns of `wetland`.
    truth : Truth

    Examples
    --------
    >>> import isdm
    >>> table, truth = isdm.datasets.simulate_wetland(seed=1)
    >>> print(truth.coefficients.loc["darner", "access"])
    1.2
    """
    rng = np.random.default_rng(seed)
    coefficients = by_species("coefficients", COEFFICIENTS, SPECIES, ["Intercept", *COVARIATES])
    truth = replace(wetland_truth(), coefficients=coefficients)
    covariates = rng.uniform(-np.sqrt(3), np.sqrt(3), (units, 2))  # unit variance
    env, access = covariates.T
    log_effort = 0.7 * access - 1
    counts = rng.poisson(np.exp(draw_predictor(truth, covariates, rng) + log_effort[:, None]))
    table = pd.DataFrame(
        {
            "cell_id": np.tile(np.char.mod("cell_%d", np.arange(1, units + 1)), len(SPECIES)),
            "trait": np.repeat(SPECIES, units),
            "value": counts.T.ravel(),
            "env": np.tile(env, len(SPECIES)),
            "access": np.tile(access, len(SPECIES)),
            "log_effort": np.tile(log_effort, len(SPECIES)),
        }
    )
    return table, truth
