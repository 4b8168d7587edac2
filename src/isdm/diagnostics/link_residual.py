"""The variance that observation itself adds on the link scale."""

from __future__ import annotations

import numpy as np
from scipy import special

from isdm.arrays import Array, Index
from isdm.engine.posterior import unit_posterior
from isdm.engine.rules import LAPLACE
from isdm.families.nbinom2 import LARGEST_SIZE
from isdm.inference.fitted import Fitted


def residual_variance(fitted: Fitted, source: str | None) -> Array:
    """As `source` sees each species, NaN for those that it does not cover; zero without a source.

    That is ``log(1 + 1 / m)`` for Poisson counts whose fitted mean is ``m``, ``trigamma(size)``
    for nbinom2, and the variance of the link's own distribution for binary states.
    """
    model = fitted.model
    if source is None:
        return np.zeros(len(model.species))
    family = model.family(source)
    if family.name == "poisson":
        variance = np.log1p(1 / _mean_count(fitted, list(model.spec.sources).index(source)))
    elif family.name == "nbinom2":
        variance = special.polygamma(1, _size(fitted, source))
    else:
        variance = np.array(family.link.variance)
    return np.where(model.covered[source], variance, np.nan)


def residual_slopes(fitted: Fitted, source: str | None) -> tuple[Index, Array]:
    """Each species' parameter for ``1 / size`` or -1, and the slope of its residual in that."""
    model = fitted.model
    if source is None or source not in model.dispersion:
        return np.full(len(model.species), -1), np.zeros(len(model.species))
    size = _size(fitted, source)
    return model.dispersion[source].parameters, -special.polygamma(2, size) * size**2


def _size(fitted: Fitted, source: str) -> Array:
    return 1 / (fitted.table[:, fitted.model.dispersion[source].column] ** 2 + 1 / LARGEST_SIZE)


def _mean_count(fitted: Fitted, position: int) -> Array:
    """Over a block's rows, with the offset and the modes of all random effects."""
    problem, shifts = fitted.problem, fitted.shifts
    block = problem.blocks[position]
    eta = block.mean(fitted.table) + (0 if shifts is None else shifts[position])
    if block.unit is not None:
        modes = unit_posterior(problem, fitted.estimate.params, LAPLACE, shifts)
        eta += modes.effect[:, block.unit]
    counted = np.broadcast_to(block.trials > 0, eta.shape)
    with np.errstate(invalid="ignore"):
        return np.exp(eta).sum(axis=1, where=counted) / counted.sum(axis=1)
