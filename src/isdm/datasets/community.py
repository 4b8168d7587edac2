"""A community of any size, drawn from the latent factor model.

The draws use NumPy alone, not isdm's families, so that recovering the truth tests those too.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, ndtr

from isdm.arrays import Array
from isdm.datasets.truth import Truth, by_species, draw_predictor, labelled_truth, species_names
from isdm.errors import DataError

CHUNK_VALUES = 1_000_000
INVERSE_LINKS: dict[tuple[str, str | None], Callable[[Array], Array]] = {
    ("poisson", None): np.exp,
    ("nbinom2", None): np.exp,
    ("binomial", None): expit,
    ("binomial", "logit"): expit,
    ("binomial", "probit"): ndtr,
    ("binomial", "cloglog"): lambda eta: -np.expm1(-np.exp(eta)),
}


def simulate_community(
    units: int = 500,
    species: int = 10,
    covariates: int = 2,
    d: int = 2,
    *,
    family: str = "poisson",
    link: str | None = None,
    intercept: float = 0.0,
    psi: ArrayLike = 0.4,
    loadings: ArrayLike | None = None,
    coefficients: ArrayLike | None = None,
    size: float = 2.0,
    trials: int = 1,
    seed: int | np.random.Generator | None = None,
) -> tuple[pd.DataFrame, Truth]:
    """Draw a wide table from `x' beta + log_effort + Lambda z + psi e`.

    Parameters
    ----------
    units, species, covariates, d : int
        The numbers of rows, species, standard normal covariates and latent factors.
    family, link : str
        As in `isdm.fit`.
    intercept : float
        The mean of the species' intercepts. With -3.5, about 94% of counts are zero.
    psi : float or array
        The unique standard deviation, for all species or for each.
    loadings : array, optional
        Species by factors, in place of `d` factors with loadings of standard deviation 0.5.
    coefficients : array, optional
        Species by (intercept, slopes), in place of draws with standard deviation 0.5.
    size : float
        The size of nbinom2.
    trials : int
        Binomial trials. Above 1, the table has a `trials` column.
    seed : int or Generator, optional

    Returns
    -------
    table : DataFrame
        `cell_id`, `x1`, `x2`, ..., `log_effort`, and a column per species in the smallest signed
        integer type that holds the counts. `log_effort` is an offset in every family.
    truth : Truth

    Examples
    --------
    >>> import isdm
    >>> table, truth = isdm.datasets.simulate_community(100, species=3, covariates=1, seed=1)
    >>> list(table)
    ['cell_id', 'x1', 'log_effort', 'sp001', 'sp002', 'sp003']
    >>> truth.loadings.shape
    (3, 2)
    """
    inverse_link = INVERSE_LINKS.get((family, None if link == "log" else link))
    if inverse_link is None:
        raise DataError(
            f"Cannot simulate family {family!r} with link {link!r}. Use 'poisson', 'nbinom2', or "
            "'binomial' with the link 'logit', 'probit' or 'cloglog'."
        )
    rng = np.random.default_rng(seed)
    names, terms = species_names(species), [f"x{k + 1}" for k in range(covariates)]
    if coefficients is None:
        coefficients = rng.normal([intercept] + [0] * covariates, 0.5, (species, 1 + covariates))
    if loadings is None:
        loadings = rng.normal(0, 0.5, (species, d))
    sizes = {"dispersion": by_species("size", size, names, ["size"])} if family == "nbinom2" else {}
    truth = labelled_truth(names, terms, coefficients, loadings, psi, sizes)

    x, log_effort = rng.standard_normal((units, covariates)), rng.normal(0, 0.5, units)
    chunks, step = [], max(1, CHUNK_VALUES // species)
    for start in range(0, units, step):
        rows = slice(start, start + step)
        mean = inverse_link(draw_predictor(truth, x[rows], rng) + log_effort[rows, None])
        if family == "nbinom2":
            mean = rng.gamma(size, mean / size)
        counts = rng.binomial(trials, mean) if family == "binomial" else rng.poisson(mean)
        chunks.append(counts.astype(np.min_scalar_type(-1 - counts.max())))

    table = pd.DataFrame(x, columns=terms).assign(log_effort=log_effort)
    table.insert(0, "cell_id", np.arange(1, units + 1))
    if family == "binomial" and trials > 1:
        table["trials"] = trials
    responses = pd.DataFrame(np.concatenate(chunks), columns=names, copy=False)
    return pd.concat([table, responses], axis=1), truth
