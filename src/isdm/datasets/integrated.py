"""Biased records and an occupancy survey of one landscape."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logit

from isdm.arrays import Array
from isdm.datasets.packaged import read_packaged
from isdm.datasets.truth import Truth, by_species, draw_predictor, labelled_truth, species_names
from isdm.errors import DataError

INTERCEPT = 6.7
SITE_AREA = 0.0005625
SMOOTHING = 0.13  # the standard deviation of the landscape's kernel, on the unit square


def two_sources() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Simulated records and an occupancy survey of one species on the unit square.

    Records favour accessible cells, and `access` is correlated with `env`. Regenerated from the
    design in the tutorial "Checking an integrated SDM". The true parameters are not on record;
    `simulate_two_sources` draws similar data with known ones.

    Returns
    -------
    cells : DataFrame
        200 records on 1,600 cells: `cell_id`, `x`, `y`, `env`, `access`, `area`, `records`.
    sites : DataFrame
        300 sites: `cell_id`, `x`, `y`, `env`, `area`, `visits`, `detections`.

    Examples
    --------
    >>> import isdm
    >>> cells, sites = isdm.datasets.two_sources()
    >>> int(cells["records"].sum()), len(sites)
    (200, 300)
    """
    return read_packaged("two_sources_cells"), read_packaged("two_sources_sites")


def simulate_two_sources(
    species: int = 1,
    *,
    side: int = 40,
    sites: int = 300,
    visits: int = 4,
    records: float = 200,
    slope: ArrayLike = 0.9,
    bias: float = 1.5,
    correlation: float = 0.55,
    detection: float = 0.45,
    loadings: ArrayLike | None = None,
    psi: ArrayLike = 0.0,
    seed: int | np.random.Generator | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame, Truth]:
    """Draw a new smooth landscape, with records and a survey like those of `two_sources`.

    Parameters
    ----------
    species : int
        With more than one, the tables are long, with a `trait` column.
    side : int
        The unit square is cut into `side` by `side` cells.
    sites, visits : int
        The number of surveyed cells, and of visits to each.
    records : float
        The expected number of records per species.
    slope : float or array
        The effect of `env` on log intensity, for all species or for each.
    bias : float
        The effect of `access` on the log recording rate.
    correlation : float
        The correlation of `access` with `env`.
    detection : float
        The probability that a visit to an occupied site detects the species.
    loadings, psi : array, optional
        Latent terms by `cell_id`, which both sources share. None by default.
    seed : int or Generator, optional

    Returns
    -------
    cells, sites : DataFrame
        With the columns of `two_sources`.
    truth : Truth
        `observation` holds the `"bias"` and, on the logit scale, the `"detection"` coefficients.

    Examples
    --------
    >>> import isdm
    >>> cells, sites, truth = isdm.datasets.simulate_two_sources(2, slope=[0.9, -0.4], seed=1)
    >>> truth.coefficients["env"].tolist(), len(sites)
    ([0.9, -0.4], 600)
    """
    if sites > side**2:
        raise DataError(f"{sites} sites do not fit in {side**2} cells. Raise `side`.")
    rng = np.random.default_rng(seed)
    cells = _landscape(side, correlation, rng)
    env, access, area = (cells[[name]].to_numpy() for name in ("env", "access", "area"))
    names = species_names(species)
    coefficients = np.column_stack(np.broadcast_arrays(INTERCEPT, np.atleast_1d(slope)))
    loadings = np.empty((species, 0)) if loadings is None else loadings
    truth = labelled_truth(names, ["env"], coefficients, loadings, psi)

    expected = np.exp(INTERCEPT + env * truth.coefficients["env"].to_numpy() + bias * access)
    expected *= area * np.exp(np.diag(truth.covariance()) / 2)
    level = np.log(records / expected.sum(axis=0))
    recording = np.column_stack([level, np.full(species, bias)])
    truth.observation.update(
        bias=by_species("bias", recording, names, ["Intercept", "access"]),
        detection=by_species("detection", logit(detection), names, ["Intercept"]),
    )

    intensity = np.exp(draw_predictor(truth, env, rng))
    counts = rng.poisson(area * intensity * np.exp(level + bias * access))
    surveyed = rng.choice(len(cells), sites, replace=False)
    occupied = rng.poisson(SITE_AREA * intensity[surveyed]) > 0
    survey = cells.iloc[surveyed].drop(columns="access").assign(area=SITE_AREA, visits=visits)
    return (
        _long(cells, names, "records", counts),
        _long(survey, names, "detections", rng.binomial(visits, detection * occupied)),
        truth,
    )


def _landscape(side: int, correlation: float, rng: np.random.Generator) -> pd.DataFrame:
    """Cells with two standardised smooth covariates that have exactly this correlation."""
    centres = (np.arange(side) + 0.5) / side
    knots = np.arange(-3 * SMOOTHING, 1 + 3 * SMOOTHING, SMOOTHING / 2)
    kernel = np.exp(-0.5 * ((centres[:, None] - knots) / SMOOTHING) ** 2)
    fields = (kernel @ rng.standard_normal((2, len(knots), len(knots))) @ kernel.T).reshape(2, -1)
    orthonormal, _ = np.linalg.qr(fields.T - fields.mean(axis=1))
    env, rest = side * orthonormal.T
    return pd.DataFrame(
        {
            "cell_id": np.arange(1, side**2 + 1),
            "x": np.tile(centres, side),
            "y": np.repeat(centres, side),
            "env": env,
            "access": correlation * env + np.sqrt(1 - correlation**2) * rest,
            "area": 1 / side**2,
        }
    )


def _long(units: pd.DataFrame, species: list[str], response: str, values: Array) -> pd.DataFrame:
    """One row per unit and species, with a `trait` column if there are several species."""
    table = pd.concat([units] * len(species), ignore_index=True)
    if len(species) > 1:
        table.insert(1, "trait", np.repeat(species, len(units)))
    return table.assign(**{response: values.T.ravel()})
