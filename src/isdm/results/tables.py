"""The table of fixed effects, from which every accessor reads."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import special

from isdm.arrays import Array, Mask
from isdm.diagnostics.health.runaway import affected, owners, rare_species, runaways
from isdm.inference.fitted import Fitted
from isdm.inference.intervals import normal_quantile
from isdm.inference.user_rows import species_or_missing
from isdm.model import Model


def tidy(fitted: Fitted, alpha: float = 0.05) -> pd.DataFrame:
    """One row per fixed effect, indexed by its name."""
    model, estimate = fitted.model, fitted.estimate
    to_user, missing = model.to_user, np.where(_aliased(model), np.nan, 0)
    values = to_user @ estimate.params + missing
    variance = to_user.multiply(to_user @ estimate.covariance).sum(axis=1)
    errors = np.sqrt(np.maximum(variance, 0)) + missing
    with np.errstate(all="ignore"):
        p_values = 2 * special.ndtr(-np.abs(values / errors))
    columns = {
        "part": [c.part for c in model.coefficients],
        "trait": species_or_missing(c.trait for c in model.coefficients),
        "term": [c.term for c in model.coefficients],
        **wald(values, errors, alpha),
        "p_value": p_values,
        "status": _status(fitted),
    }
    return pd.DataFrame(columns, index=[c.name for c in model.coefficients])


def wald(values: Array, errors: Array, alpha: float) -> dict[str, Array]:
    """Estimates with their standard errors and normal intervals, as columns of a table."""
    reach = normal_quantile(alpha) * errors
    bounds = {"lower": values - reach, "upper": values + reach}
    return {"estimate": values, "std_error": errors, **bounds}


def cov_params(fitted: Fitted) -> pd.DataFrame:
    """The covariance of the fixed effects, missing for the aliased ones."""
    model = fitted.model
    to_user, missing = model.to_user, np.where(_aliased(model), np.nan, 0)
    covariance = to_user @ (to_user @ fitted.estimate.covariance).T + missing
    names = [c.name for c in model.coefficients]
    return pd.DataFrame((covariance + covariance.T) / 2, index=names, columns=names)


def criteria(fitted: Fitted) -> tuple[float, float]:
    """AIC and BIC."""
    deviance, n_free = -2 * fitted.estimate.loglik, fitted.estimate.n_free
    return float(deviance + 2 * n_free), float(deviance + np.log(fitted.model.nobs) * n_free)


def _aliased(model: Model) -> Mask:
    return np.array([c.parameter is None for c in model.coefficients], bool)


def _relative(model: Model) -> Mask:
    """The ecology's intercepts that hold an unknown recording rate too."""
    relative = dict(
        zip((*model.species, None), (*model.relative, model.relative.all()), strict=True)
    )
    levels = [c.predictor == "ecology" and c.row == "Intercept" for c in model.coefficients]
    return np.array(levels, bool) & np.array([relative[c.trait] for c in model.coefficients], bool)


def _status(fitted: Fitted) -> Array:
    """The gravest that applies."""
    rare = set(rare_species(fitted.model))
    conditions = {
        "aliased": _aliased(fitted.model),
        "unreliable": affected(fitted, runaways(fitted)) | (not fitted.estimate.converged),
        "penalised": affected(fitted, fitted.estimate.penalised),
        "relative": _relative(fitted.model),
        "rare": np.array([name in rare for name in owners(fitted.model)], bool),
    }
    return np.select(list(conditions.values()), list(conditions), "ok")
