"""Can a recording field stand in for a bias covariate that nobody measured?

python benchmarks/bias_field.py [--data-sets 200] [--jobs 1]

The landscape is that of `isdm.datasets.two_sources`, where `access` correlates 0.55 with `env`.
Each data set draws new records and detections from the fit that knows `access`.
"""

import argparse

import joblib
import numpy as np

import isdm

BIAS = {"`access`": "~ access", "nothing": None, "`spatial(x, y)`": "~ spatial(x, y)"}


def fit(cells, sites, bias):
    sources = {
        "records": isdm.PresenceOnly(cells, "records", area="area", bias=bias),
        "survey": isdm.Occupancy(sites, "detections", trials="visits", area="area"),
    }
    return isdm.fit("~ env", sources=sources, n_jobs=1)


def trial(cells, sites):
    """Under each bias model: the slope, its interval, and whether the fit converged."""
    fits = [fit(cells, sites, bias) for bias in BIAS.values()]
    return [[f.params["env"], *f.conf_int().loc["env"], f.converged] for f in fits]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-sets", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    cells, sites = isdm.datasets.two_sources()
    truth = fit(cells, sites, "~ access")
    slope, drawn = truth.params["env"], truth.simulate(options.data_sets, seed=1)
    trials = (
        joblib.delayed(trial)(cells.assign(records=records), sites.assign(detections=detections))
        for records, detections in zip(
            drawn["records"].T.values, drawn["survey"].T.values, strict=True
        )
    )
    estimate, lower, upper, converged = np.array(joblib.Parallel(options.jobs)(trials)).T
    print(f"True slope {slope:.3f}; {options.data_sets} data sets.\n")
    print("| Bias model | Bias | Bias removed | 95% intervals cover | Mean width | Failed |")
    print("|---|---|---|---|---|---|")
    bias = estimate.mean(axis=1) - slope
    for k, name in enumerate(BIAS):
        covered, width = (
            np.mean((lower[k] < slope) & (slope < upper[k])),
            np.mean(upper[k] - lower[k]),
        )
        print(
            f"| {name} | {bias[k]:+.3f} | {1 - abs(bias[k] / bias[1]):.0%} | {covered:.1%} "
            f"| {width:.2f} | {np.sum(converged[k] == 0)} |"
        )
