"""Time isdm beside glmmTMB and unmarked, in one run and on the same cores.

python benchmarks/versus.py [--cases wetland sparse_d1 ...] [--cores 1] [--birds visits.csv]

Times are of the whole call, standard errors included, in a process that has already fitted once.
Needs Rscript on the PATH. `--birds` takes the Hubbard Brook visits; without it they are simulated.
"""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import peers

import isdm

DATA = Path(__file__).parents[1] / "tests" / "data"
FACTORS = {
    "wetland": 1,
    "sparse_d1": 1,
    "sparse_d2": 2,
    "community_1000x20": 2,
    "community_2000x50": 2,
}
STATE, DETECTION = "elev + I(elev^2)", "day + minute"


def timed(call, repeats=5):
    """The median seconds of a call after a first one, and its result."""
    result, seconds = call(), []
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds), result


def long_table(case):
    if case == "wetland":
        return isdm.datasets.wetland()
    wide = pd.read_csv(DATA / f"{case}.csv.gz")
    return wide.melt([name for name in wide if not name.startswith("sp")], var_name="trait")


def against_glmmtmb(cases, cores):
    print("| Data | Fit | Log-likelihood | Seconds | Times faster |\n|---|---|---|---|---|")
    for case in cases:
        table = long_table(case)
        slopes = table.columns.difference(["cell_id", "trait", "value", "log_effort"], sort=False)
        formula = (
            f"value ~ 0 + trait + trait:({' + '.join(slopes)}) + offset(log_effort)"
            f" + latent(0 + trait | cell_id, d = {FACTORS[case]})"
        )
        peer = peers.glmmtmb(formula, table, threads=cores, warm_up=case == "wetland")
        print(f"| {case} | glmmTMB | {peer.loglik:.3f} | {peer.seconds:.3g} | |")
        for method in ("laplace", "auto"):
            seconds, fit = timed(partial(isdm.fit, formula, table, method=method, n_jobs=cores))
            ratio = peer.seconds / seconds
            print(f"| | isdm, {method} | {fit.llf:.3f} | {seconds:.3g} | {ratio:.0f} |", flush=True)


def read_birds(path):
    visits = pd.read_csv(path).dropna()
    visits["elev"] = (visits["elevation"] - 600) / 100
    visits["day"], visits["minute"] = (visits["day"] - 165) / 10, (visits["minute"] - 450) / 60
    return visits, [name for name in visits if name.isupper()]


def simulate_birds(n_sites=373, n_visits=3, n_species=12):
    rng = np.random.default_rng(0)
    site, visit = np.divmod(np.arange(n_sites * n_visits), n_visits)
    elev, (day, minute) = rng.normal(size=n_sites), rng.normal(size=(2, len(site)))
    visits = pd.DataFrame({"site": site, "visit": visit, "elev": elev[site]})
    names = [f"B{k:02}" for k in range(n_species)]
    for name in names:
        occupied = rng.logistic(size=n_sites) < rng.normal() + rng.normal() * elev - 0.3 * elev**2
        visits[name] = 1 * (occupied[site] & (rng.logistic(size=len(site)) < 0.3 * day))
    return visits.assign(day=day, minute=minute), names


def against_unmarked(visits, birds, cores):
    peer = peers.unmarked(STATE, DETECTION, visits, birds)
    common = visits[birds].sum().sort_values().index[len(birds) // 2]
    print("\n| Occupancy | Fit | Log-likelihood | Seconds | Times faster |\n|---|---|---|---|---|")
    for title, species, crossed in [
        (common, [common], ""),
        (f"{len(birds)} birds", birds, "trait:"),
    ]:

        def fit(species=species, crossed=crossed):
            survey = isdm.Occupancy(
                visits, species, site="site", detection=f"~ {crossed}({DETECTION})",
                state_link="logit",
            )  # fmt: skip
            return isdm.fit(f"~ {crossed}({STATE})", sources={"survey": survey}, n_jobs=cores)

        (seconds, fitted), theirs = timed(fit), peer.loc[species].sum()
        print(f"| {title} | unmarked | {theirs['loglik']:.3f} | {theirs['seconds']:.3g} | |")
        print(f"| | isdm | {fitted.llf:.3f} | {seconds:.3g} | {theirs['seconds'] / seconds:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="*", choices=list(FACTORS), default=list(FACTORS))
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--birds", type=Path)
    options = parser.parse_args()
    if not peers.has_glmmtmb():
        parser.error("Rscript with glmmTMB and unmarked must be on the PATH.")
    against_glmmtmb(options.cases, options.cores)
    against_unmarked(
        *(read_birds(options.birds) if options.birds else simulate_birds()), options.cores
    )
