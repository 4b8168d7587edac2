"""How well a fit predicts observations that it has not seen."""

from __future__ import annotations

import numpy as np
from scipy import special

from isdm.arrays import Array
from isdm.families import Density

N_NODES = 31
NEWTON_STEPS = 60


def log_score(density: Density, mean: Array, variance: Array) -> Array:
    """The log-probability of each observation, averaged over a normal predictor.

    The quadrature is centred on each integrand's peak, which a large count makes very narrow.
    """
    fixed = density.constant() + density.level()
    if not variance.any():
        return fixed + density.derivatives(mean, 1)[0]
    sd, peak = np.sqrt(variance), np.zeros_like(mean)
    for _ in range(NEWTON_STEPS):
        _, slope, bend = density.derivatives(mean + sd * peak, 2)
        curvature = 1 + variance * np.maximum(-bend, 0)
        step = (sd * slope - peak) / curvature
        peak += step / np.maximum(np.abs(step) * sd, 1)
        if np.abs(step).max() < 1e-4:
            break
    total, width = np.full_like(mean, -np.inf), 1 / np.sqrt(curvature)
    nodes, weights = special.roots_hermitenorm(N_NODES)
    for node, weight in zip(nodes, weights / weights.sum(), strict=True):
        z = peak + width * node
        term = density.derivatives(mean + sd * z, 1)[0] + (node**2 - z**2) / 2
        total = np.logaddexp(total, term + np.log(weight * width))
    return fixed + total


def concordance(present: Array, absent: Array, weights: Array) -> tuple[float, float]:
    """The weight of the pairs in which the presence ranks higher, and of all pairs.

    Their ratio is the AUC. Ties count half, and `weights` are those of the absences.

    Examples
    --------
    >>> concordance(np.array([2.0, 3.0]), np.array([1.0, 2.0]), np.ones(2))
    (3.5, 4.0)
    """
    order = np.argsort(absent)
    below = np.append(0, np.cumsum(weights[order]))
    left = below[np.searchsorted(absent[order], present, "left")]
    right = below[np.searchsorted(absent[order], present, "right")]
    return float((left + right).sum() / 2), float(len(present) * below[-1])
