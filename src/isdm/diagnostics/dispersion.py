"""The omnibus check: is each source as variable as the model says?"""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import sparse

from isdm.arrays import Array, Index, Mask
from isdm.diagnostics.cells import given_effects, has_cells
from isdm.engine.cells import Rows
from isdm.engine.problem import Block, Problem
from isdm.engine.refit import Refitter
from isdm.engine.workers import working
from isdm.families.occupancy import Occupancy
from isdm.inference.fitted import Fitted
from isdm.inference.resampling import replicate, tail_probability
from isdm.inference.simulation import draw, with_responses, with_species_known
from isdm.model import Model
from isdm.sources.layout import rank

MOST_VISITS = 8
"""With more, nearly every history is unique, so sites are grouped by their total detections."""

LEAST_EXPECTED = 1e-10


def dispersion_test(
    fitted: Fitted,
    n_boot: int = 400,
    *,
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """The table of `Fit.dispersion_test`: each source's statistic among those of simulations."""
    with working():
        observed = _statistics(fitted)
        truth, refitter = with_species_known(fitted), Refitter(fitted.problem, fitted.estimate)

    def task(rng: np.random.Generator) -> Array | None:
        problem = with_responses(fitted.problem, draw(truth, rng))
        if (params := refitter.params(problem)) is None:
            return None
        return _statistics(fitted.moved(problem, params))

    drawn = replicate(task, n_boot, seed=seed, n_jobs=n_jobs, progress=progress)
    null = np.reshape(drawn.values, (-1, len(observed)))
    names = list(fitted.model.spec.sources)
    columns = {
        "source": names,
        "statistic": observed,
        "p_value": tail_probability(observed, null),
        "ratio": observed / pd.DataFrame(null).mean(),
        "method": [_method(fitted.model, name) for name in names],
        "n_failed": drawn.n_failed,
    }
    return pd.DataFrame(columns)


def _method(model: Model, source: str) -> str:
    if not has_cells(model, source):
        return "none: points need coords= to be counted in cells"
    return "MacKenzie-Bailey" if model.family(source).name == "occupancy" else "Pearson"


def _statistics(fitted: Fitted) -> Array:
    return np.array([_statistic(fitted, source) for source in fitted.model.spec.sources])


def _statistic(fitted: Fitted, source: str) -> float:
    """Given the estimated random effects."""
    if not has_cells(fitted.model, source):
        return np.nan
    rows = given_effects(fitted, source)
    if isinstance(rows.density, Occupancy):
        return mackenzie_bailey(rows.density, rows.eta)
    return _pearson(fitted.problem, rows)


def _pearson(problem: Problem, rows: Rows) -> float:
    """The chi-square over its degrees of freedom, which is about one without random effects."""
    y, tried = rows.density.y, np.broadcast_to(rows.block.trials > 0, rows.eta.shape)
    variance = np.maximum(rows.density.variance(rows.eta), LEAST_EXPECTED)
    chi_square = ((y - rows.density.mean(rows.eta)) ** 2 / variance)[tried].sum()
    freedom = tried.sum() - _n_slopes(problem, rows.block)
    return float(chi_square / freedom) if freedom > 0 else np.nan


def _n_slopes(problem: Problem, block: Block) -> int:
    """The coefficients that reach the species which this block observes."""
    used = np.zeros((problem.n_species, problem.n_columns))
    used[:, block.mean.columns] = block.observed.any(axis=1, keepdims=True)
    return int(np.count_nonzero(abs(problem.contract) @ used.ravel()))


def mackenzie_bailey(density: Occupancy, eta: Array) -> float:
    """``sum (O - E)^2 / E`` over the detection histories of each cohort and species.

    A cohort is the sites that had the same visits. The sum equals ``sum O^2 / E - N``, in which
    histories that were never seen have no term.
    """
    total, by_visit = 0.0, 1 < density.y.shape[1] <= MOST_VISITS and density.trials.max() == 1
    for s in np.flatnonzero(density.trials.any(axis=(1, 2))).tolist():
        sites: Mask = density.trials[s].any(axis=0)
        y, trials, logit = (a[[s]][..., sites] for a in (density.y, density.trials, density.logit))
        own, state = Occupancy(density.link, y, trials, logit), eta[[s]][:, sites]
        cohort, history, chances = (_histories if by_visit else _totals)(own, state)
        members = sparse.csr_array((np.ones(len(cohort)), (cohort, np.arange(len(cohort)))))
        expected = np.maximum((members @ chances)[cohort, history], LEAST_EXPECTED)
        cell = rank([cohort, history])
        total += (np.bincount(cell)[cell] / expected).sum() - len(cohort)
    return total


def _histories(own: Occupancy, eta: Array) -> tuple[Index, Index, Array]:
    """One species' cohorts and histories by site, and each site's chance of each history."""
    bits = 2 ** np.arange(own.y.shape[1])
    _, example, history = np.unique(bits @ own.y[0], return_index=True, return_inverse=True)
    patterns, psi = own.y[0][:, example], own.link.inverse(eta).T
    # Wrong for a history with a detection on a missed visit, but no site of that cohort has one.
    detected = np.exp(np.minimum(own.logit[0].T @ patterns + own.log_missed.T, 0))
    chances = psi * detected + (1 - psi) * ~patterns.any(axis=0)
    return rank([bits @ own.trials[0]]), history, chances


def _totals(own: Occupancy, eta: Array) -> tuple[Index, Index, Array]:
    """As `_histories`, by the numbers of visits and of detections."""
    totals, history = np.unique(own.total[0], return_inverse=True)
    bounds = np.broadcast_to([totals - 1, totals], (eta.size, 2, len(totals)))
    below, up_to = own.cdf(np.moveaxis(bounds, 0, -1), eta)
    return rank([own.trials[0].sum(axis=0)]), history, (up_to - below).T
