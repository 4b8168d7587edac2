"""The parameters behind a simulated data set."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from isdm.arrays import Array
from isdm.errors import DataError


@dataclass(frozen=True, eq=False)
class Truth:
    """True parameters, with one row per species.

    Attributes
    ----------
    coefficients : DataFrame
        The ecology: `Intercept` and a column per covariate. NaN where the value is not known.
    loadings : DataFrame
        `Lambda`, a column per latent factor.
    unique_sd : Series
        `psi`, the standard deviation of each species' own noise.
    observation : dict of DataFrame
        How the species are observed: `"bias"` and `"detection"` coefficients, or `"dispersion"`.

    Examples
    --------
    >>> import isdm
    >>> truth = isdm.datasets.wetland_truth()
    >>> print(truth.correlation().loc["sedge_wren", "rail"].round(2))
    0.8
    """

    coefficients: pd.DataFrame
    loadings: pd.DataFrame
    unique_sd: pd.Series
    observation: dict[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def species(self) -> list[str]:
        """The species' names, which are the response columns of a wide table."""
        return list(self.coefficients.index)

    def covariance(self) -> pd.DataFrame:
        """`Sigma = Lambda Lambda' + Psi`."""
        return self.loadings @ self.loadings.T + np.diag(self.unique_sd**2)

    def correlation(self) -> pd.DataFrame:
        """`Sigma` scaled to a unit diagonal."""
        covariance = self.covariance()
        sd = np.sqrt(np.diag(covariance))
        return covariance / np.outer(sd, sd)


def labelled_truth(
    species: Sequence[str],
    covariates: Sequence[str],
    coefficients: ArrayLike,
    loadings: ArrayLike,
    psi: ArrayLike,
    observation: dict[str, pd.DataFrame] | None = None,
) -> Truth:
    """Label plain arrays by species. A vector of loadings is one factor."""
    loadings = np.asarray(loadings, dtype=float)
    loadings = loadings[:, None] if loadings.ndim == 1 else loadings
    factors = [f"factor_{k + 1}" for k in range(loadings.shape[1])]
    return Truth(
        by_species("coefficients", coefficients, species, ["Intercept", *covariates]),
        by_species("loadings", loadings, species, factors),
        by_species("psi", np.reshape(psi, (-1, 1)), species, ["unique_sd"])["unique_sd"],
        observation or {},
    )


def by_species(
    name: str, values: ArrayLike, species: Sequence[str], columns: Sequence[str]
) -> pd.DataFrame:
    """A species-by-column table, in which a single row of `values` serves every species."""
    shape = len(species), len(columns)
    try:
        filled = np.broadcast_to(np.asarray(values, dtype=float), shape)
    except ValueError:
        raise DataError(
            f"`{name}` has shape {np.shape(values)}. Give a row for each of the {len(species)} "
            f"species, holding {', '.join(columns)}."
        ) from None
    return pd.DataFrame(filled.copy(), pd.Index(species, name="trait"), list(columns))


def species_names(count: int) -> list[str]:
    """`sp001`, `sp002` and so on."""
    return [f"sp{number + 1:03d}" for number in range(count)]


def draw_predictor(truth: Truth, covariates: Array, rng: np.random.Generator) -> Array:
    """Draw `eta = x' beta + Lambda z + psi e`, units by species."""
    beta, loadings = truth.coefficients.to_numpy(), truth.loadings.to_numpy()
    scores = rng.standard_normal((len(covariates), loadings.shape[1]))
    noise = rng.standard_normal((len(covariates), len(beta))) * truth.unique_sd.to_numpy()
    return beta[:, 0] + covariates @ beta[:, 1:].T + scores @ loadings.T + noise
