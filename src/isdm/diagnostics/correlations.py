"""Correlations between species, with intervals."""

from __future__ import annotations

import numpy as np
import pandas as pd

from isdm.diagnostics.link_residual import residual_variance
from isdm.inference.fitted import Fitted
from isdm.inference.intervals import fisher_z_bounds, normal_quantile
from isdm.inference.latent import find_factors


def correlations(
    fitted: Fitted,
    method: str = "auto",
    link_residual: str = "none",
    *,
    source: str | None = None,
    alpha: float = 0.05,
    n_boot: int = 200,
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """The correlation of each pair of species, with an interval."""
    model = fitted.model
    assert model.units is not None
    sigma = find_factors(model).covariance(fitted.estimate.params)
    if link_residual == "auto":
        sigma += np.diag(residual_variance(fitted, source or next(iter(model.spec.sources))))
    i, j = np.triu_indices(len(sigma), 1)
    values = np.clip(sigma[i, j] / np.sqrt(sigma[i, i] * sigma[j, j]), -1, 1)
    lower, upper = fisher_z_bounds(values, len(model.units.levels) - 3, normal_quantile(alpha))
    names = np.array(model.species, object)
    columns = {"trait_i": names[i], "trait_j": names[j], "correlation": values}
    status = {"method": "fisher-z", "interval_status": "heuristic_unvalidated"}
    return pd.DataFrame(columns | {"lower": lower, "upper": upper} | status)
