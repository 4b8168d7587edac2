"""The search for the highest of several peaks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from isdm.arrays import Array
from isdm.engine.likelihood import Likelihood
from isdm.engine.optimise import Optimum, maximise
from isdm.engine.penalty import Penalty
from isdm.engine.problem import Problem
from isdm.engine.starts import local_starts

TOLERANCE = 0.02
FEWEST_STARTS, MOST_STARTS = 3, 20

SMALL = 200
"""Tables with fewer units and species have more peaks and cost little, so get twice the starts."""

START_CELLS = 400_000
"""Starts times cells that further starts may use, once the first ones have disagreed."""

SAME_PEAK = 0.1
"""Searches that end within this much log-likelihood agree."""

DISTINCT_PEAK = 2.0
"""Peaks further apart suggest that there are more. Closer ones may swap places with more nodes."""

SAME_COVARIANCE = 0.1
"""Points this close, in the relative size of ``Lambda Lambda'``, are on the same peak."""


@dataclass
class Peak:
    """The highest point that any of ``hits`` searches reached on it."""

    top: Optimum
    hits: int = 1


def screen(likelihood: Likelihood, params: Array, penalty: Penalty, seed: int) -> list[Peak]:
    """Search from a few starts, and from more if they disagree. The highest peak comes first."""
    problem = likelihood.problem
    assert problem.local is not None
    small = max(problem.local.n_units, problem.n_species) < SMALL
    most = min(max(START_CELLS // (problem.n_species * problem.local.n_units), 5), MOST_STARTS)
    fewest = min(FEWEST_STARTS * (2 if small else 1), most)
    peaks: list[Peak] = []

    def nearing_best(point: Optimum) -> bool:
        return point.value < peaks[0].top.value and _alike(problem, point, peaks[0].top)

    for tried, start in enumerate(local_starts(problem, params, np.random.default_rng(seed)), 1):
        enough = nearing_best if len(peaks) == 1 and not small else None
        end = maximise(likelihood, start, penalty, TOLERANCE, enough=enough)
        if not np.isfinite(end.value):
            end = replace(end, value=-np.inf)
        peaks = _merged(problem, [*peaks, Peak(peaks[0].top if enough and enough(end) else end)])
        close = peaks[0].top.value - peaks[-1].top.value < DISTINCT_PEAK
        dominant = peaks[0].hits > max(fewest, 0.6 * tried)
        if dominant or tried >= (fewest if len(peaks) == 1 else fewest + 2 if close else most):
            break
    return peaks


def reranked(
    likelihood: Likelihood, peaks: Sequence[Peak], penalty: Penalty, within: float
) -> list[Peak]:
    """Climb the best three peaks ``within`` reach of the top again, on a better ``likelihood``."""
    lead = peaks[0].top.value
    rivals = [peak for peak in peaks[:3] if peak.top.value > lead - within]
    if len(rivals) < 2:
        return list(peaks)
    again = [
        Peak(maximise(likelihood, peak.top.params, penalty, TOLERANCE), peak.hits)
        for peak in rivals
    ]
    gain = again[0].top.value - lead
    rest = [Peak(replace(p.top, value=p.top.value + gain), p.hits) for p in peaks[len(rivals) :]]
    return _merged(likelihood.problem, again + rest)


def _merged(problem: Problem, peaks: Sequence[Peak]) -> list[Peak]:
    """Searches stop short of their peak, each by a different little."""
    distinct: list[Peak] = []
    for peak in sorted(peaks, key=lambda peak: -peak.top.value):
        for known in distinct:
            gap = known.top.value - peak.top.value
            if gap < SAME_PEAK or (gap < 1 and _alike(problem, peak.top, known.top)):
                known.hits += peak.hits
                break
        else:
            distinct.append(replace(peak))
    return distinct


def _alike(problem: Problem, first: Optimum, second: Optimum) -> bool:
    assert problem.local is not None
    a, b = (problem.table(point.params)[:, problem.local.loadings] for point in (first, second))
    own, other, across = (np.sum((x.T @ y) ** 2) for x, y in ((a, a), (b, b), (a, b)))
    return bool(own + other - 2 * across < SAME_COVARIANCE**2 * other)
