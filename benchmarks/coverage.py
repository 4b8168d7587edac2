"""Bias, coverage and failure rate of default fits to simulated data, as Markdown tables.

python benchmarks/coverage.py [--data-sets 300] [--peer-sets 20] [--jobs 1] [--designs wetland ...]

glmmTMB fits the first one-table data sets too, if Rscript is on the PATH and has it.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from typing import Any

import joblib
import numpy as np
import pandas as pd
import peers
from designs import DESIGNS, Study
from scipy.special import ndtri

import isdm
from isdm.diagnostics.link_residual import residual_variance

Scores = dict[str, Any]
QUANTILE = ndtri(0.975)
PERCENT = "{:.1%}".format
SLOPES = {
    "data sets": "{:.0f}".format,
    "failed": PERCENT,
    "slope bias": "{:+.3f}".format,
    "slope RMSE": "{:.3f}".format,
    "slope coverage": PERCENT,
    "intercept bias": "{:+.3f}".format,
    "seconds per fit": "{:.2f}".format,
}
CORRELATIONS = {
    "correlation bias": "{:+.3f}".format,
    "width": "{:.2f}".format,
    "coverage": PERCENT,
    "coverage with link residual": PERCENT,
    "Fisher-z": PERCENT,
    "Fisher-z with link residual": PERCENT,
}


def score_isdm(study: Study) -> Scores:
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=isdm.FitWarning):
        fit = isdm.fit(study.formula, **study.arguments, n_jobs=1, progress=False)
    seconds = time.perf_counter() - started
    ecology = fit.tidy().query("part == 'ecology'").set_index(["trait", "term"])
    scores = score_coefficients(study, ecology, fit.converged, seconds)
    return scores if scores["failed"] else scores | score_correlations(study, fit)


def score_glmmtmb(study: Study) -> Scores:
    try:
        fit = peers.glmmtmb(study.formula, **study.arguments)
    except RuntimeError:
        return {"failed": True}
    labels = fit.coefficients.index.str.extract(r"trait(?P<trait>\w+):?(?P<term>\w+)?")
    coefficients = fit.coefficients.set_axis(pd.MultiIndex.from_frame(labels.fillna("Intercept")))
    return score_coefficients(study, coefficients, fit.converged, fit.seconds)


def score_coefficients(
    study: Study, found: pd.DataFrame, converged: bool, seconds: float
) -> Scores:
    """The slopes' bias is away from zero, so that those of opposite sign do not cancel."""
    if not (converged and np.isfinite(found["std_error"]).all()):
        return {"failed": True, "seconds per fit": seconds}
    truth = study.truth.coefficients
    errors = found["estimate"].unstack() - truth
    slopes = errors.drop(columns="Intercept").stack()
    return {
        "failed": False,
        "slope bias": (slopes * np.sign(truth.stack())).mean(),
        "slope RMSE": (slopes**2).mean(),
        "slope coverage": (slopes.abs() <= QUANTILE * found["std_error"][slopes.index]).mean(),
        "intercept bias": errors["Intercept"].mean(),
        "seconds per fit": seconds,
    }


def score_correlations(study: Study, fit: isdm.Fit) -> Scores:
    """The link residual is a convention, so the truth takes it from the fit."""
    sigma, scores = study.truth.covariance().to_numpy(), {}
    i, j = np.triu_indices(len(sigma), 1)
    source = study.source or next(iter(fit._fitted.model.spec.sources))
    for suffix, link_residual in (("", "none"), (" with link residual", "auto")):
        residual = residual_variance(fit._fitted, source if suffix else None)
        sd = np.sqrt(np.diag(sigma) + residual)
        truth = sigma[i, j] / (sd[i] * sd[j])
        for label, method in (("Fisher-z", "fisher-z"), ("coverage", "auto")):
            found = fit.correlations(method, link_residual, source=source)
            scores[label + suffix] = ((found["lower"] <= truth) & (truth <= found["upper"])).mean()
        if not suffix:
            scores["correlation bias"] = ((found["correlation"] - truth) * np.sign(truth)).mean()
            scores["width"] = (found["upper"] - found["lower"]).mean()
    return scores


def run(design: str, score: Callable[[Study], Scores], data_sets: int, jobs: int) -> pd.DataFrame:
    """A row of scores for each of a design's first `data_sets`, which are always the same."""
    tasks = (joblib.delayed(score)(draw(design, number)) for number in range(data_sets))
    return pd.DataFrame(joblib.Parallel(jobs)(tasks), dtype=float)


def draw(design: str, number: int) -> Study:
    return DESIGNS[design](np.random.default_rng([list(DESIGNS).index(design), number]))


def markdown(corner: str, runs: dict[str, pd.DataFrame], columns: dict[str, Any]) -> str:
    """Means over data sets. Failed fits count towards the failure rate and the time alone."""
    rows = [[corner, *columns], ["---"] * (1 + len(columns))]
    for name, scores in runs.items():
        means = scores.mean().reindex([*SLOPES, *CORRELATIONS])
        means["data sets"], means["slope RMSE"] = len(scores), np.sqrt(means["slope RMSE"])
        rows.append([name, *(show(means[column]) for column, show in columns.items())])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=300, help="per design")
    parser.add_argument("--peer-sets", type=int, default=20, help="of those, for glmmTMB too")
    parser.add_argument("--designs", nargs="+", choices=list(DESIGNS), default=list(DESIGNS))
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    runs = {
        name: run(name, score_isdm, options.data_sets, options.jobs) for name in options.designs
    }
    print(*(f"- {name}: {DESIGNS[name].__doc__}" for name in runs), sep="\n")
    print("", markdown("design", runs, SLOPES), sep="\n")
    print("", markdown("design", runs, CORRELATIONS), sep="\n", flush=True)
    shared = min(options.peer_sets, options.data_sets)
    if not (shared and peers.has_glmmtmb()):
        print("\nglmmTMB was not run.")
        return
    beside = {}
    for name in (name for name in runs if "data" in draw(name, 0).arguments):
        beside[f"{name}, isdm"] = runs[name].head(shared)
        beside[f"{name}, glmmTMB"] = run(name, score_glmmtmb, shared, options.jobs)
    print("", markdown("same data sets", beside, SLOPES), sep="\n")


if __name__ == "__main__":
    main()
