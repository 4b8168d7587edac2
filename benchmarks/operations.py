"""Time every public operation on fresh simulated data, at a size and at 10 and 100 times that.

python benchmarks/operations.py [--units 100 1000 10000] [--only fit predict] [--peer-units 1000]

Each cell is seconds, and the peak of megabytes allocated in a second run. Fits have one core. With
Rscript on the PATH, the last column is glmmTMB's or unmarked's time over isdm's at `--peer-units`.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import peers
import versus

import isdm

SPECIES = 8
REPLICATES = 19
FIXED = "0 + trait + trait:x1 + trait:x2 + offset(log_effort)"
LATENT = f"{FIXED} + latent(0 + trait | cell_id, d = 2)"

fit = partial(isdm.fit, n_jobs=1)


class Workload:
    """Tables with `n` units, and the fits that other operations start from."""

    def __init__(self, n, folder):
        self.n, self.path = n, Path(folder, f"{n}.isdm")
        self.wide, self.long = cache(self._wide), cache(self._long)
        self.names = [name for name in self.wide() if name.startswith("sp")]
        self.cells, self.sites, _ = isdm.datasets.simulate_two_sources(
            side=round(n**0.5), sites=n // 2, records=n, seed=1
        )
        self.visits, self.birds = versus.simulate_birds(n, n_species=1)

    def _wide(self, family="poisson"):
        rng = np.random.default_rng(1)
        table, _ = isdm.datasets.simulate_community(self.n, SPECIES, family=family, seed=rng)
        x, y = rng.uniform(0, 1000, (2, self.n))
        table = table.assign(x=x, y=y, block=np.arange(self.n) // 10)
        # Errors in the offset give the blocks and the field something to find.
        table["log_effort"] += np.sin(x / 150) / 2 + rng.normal(0, 0.3, self.n)[table["block"]]
        return table

    def _long(self, family="poisson"):
        wide = self.wide(family)
        return wide.melt(wide.columns.difference(self.names), var_name="trait")

    @cached_property
    def joint(self):
        return fit(f"~ {LATENT}", self.wide(), response=self.names)

    @cached_property
    def integrated(self):
        return self.from_sources(records=self.records(), survey=self.occupancy())

    def from_sources(self, **sources):
        return fit("~ env", sources=sources)

    def records(self):
        return isdm.PresenceOnly(self.cells, "records", area="area", bias="~ access")

    def occupancy(self):
        return isdm.Occupancy(self.sites, "detections", trials="visits", area="area")

    def points(self):
        records = self.cells.loc[self.cells.index.repeat(self.cells["records"])]
        return isdm.PresenceOnly.from_points(records, self.cells, area="area", bias="~ access")


def one_table(terms, family="poisson", **keywords):
    """A fit to long data, and glmmTMB's seconds for the same."""
    formula = f"value ~ {terms}"
    return (
        lambda w: partial(fit, formula, w.long(family), family=family, **keywords),
        None if "spatial" in terms or "pooled" in terms else
        lambda w: peers.glmmtmb(formula, w.long(family), family).seconds,
    )  # fmt: skip


def visits(w):
    survey = isdm.Occupancy(
        w.visits, w.birds, site="site", detection=f"~ {versus.DETECTION}", state_link="logit"
    )
    return fit(f"~ {versus.STATE}", sources={"survey": survey})


def load(w):
    w.joint.save(w.path)
    return partial(isdm.load, w.path)


FITS = {
    "fit, Poisson": one_table(FIXED),
    "fit, Poisson, `latent()`": one_table(LATENT),
    "fit, Poisson, `latent()`, Laplace": one_table(LATENT, method="laplace"),
    "fit, nbinom2, `latent()`": one_table(LATENT, "nbinom2"),
    "fit, binomial, `latent()`": one_table(LATENT, "binomial"),
    "fit, `(1 | block)`": one_table(f"{FIXED} + (1 | block)"),
    "fit, crossed, random slopes": one_table("x1 + x2 + (1 + x1 | trait) + (1 | block)"),
    "fit, `pooled()`": one_table("0 + trait + pooled(x1 + x2)"),
    "fit, `spatial()`": one_table(f"{FIXED} + spatial(x, y)"),
    "fit, a field per species": one_table(f"{FIXED} + spatial(0 + trait | x, y, resolution = 80)"),
    "fit, spatial factor": one_table(f"{FIXED} + spatial(0 + trait | x, y, d = 1)"),
    "fit, `Occupancy` by visit": (
        lambda w: partial(visits, w),
        lambda w: peers.unmarked(versus.STATE, versus.DETECTION, w.visits, w.birds)[
            "seconds"
        ].sum(),
    ),
}
OTHERS = {
    "fit, wide, `latent()`": lambda w: partial(fit, f"~ {LATENT}", w.wide(), response=w.names),
    "fit, records and occupancy": lambda w: partial(w.from_sources, a=w.records(), b=w.occupancy()),
    "fit, points": lambda w: partial(w.from_sources, a=w.points()),
    "fit, `Counts`": lambda w: partial(w.from_sources, a=isdm.Counts(w.cells, "records")),
    "fit, `PresenceAbsence`": lambda w: partial(
        w.from_sources, a=isdm.PresenceAbsence(w.sites, "detections", trials="visits")
    ),
    "summary": lambda w: w.joint.summary,
    "check": lambda w: w.joint.check,
    "correlations": lambda w: w.joint.correlations,
    "predict": lambda w: partial(w.joint.predict, w.wide()),
    "simulate": lambda w: partial(w.joint.simulate, 10),
    "residuals": lambda w: w.joint.residuals,
    "conflict": lambda w: partial(w.integrated.conflict, REPLICATES, n_jobs=1),
    "dispersion_test": lambda w: partial(w.integrated.dispersion_test, REPLICATES, n_jobs=1),
    "cross_validate": lambda w: partial(w.integrated.cross_validate, 3, n_jobs=1),
    "save": lambda w: partial(w.joint.save, w.path),
    "load": load,
}


def measure(call):
    """Seconds, and peak megabytes. Tracing slows a call, so it runs again for them."""
    began = time.perf_counter()
    call()
    seconds = time.perf_counter() - began
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6


def import_seconds():
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import isdm"], check=True)
    return time.perf_counter() - began


def main(options, folder):
    print(f"Starting Python and importing isdm: {import_seconds():.2f} s\n")
    workloads = [Workload(n, folder) for n in options.units]
    # So that no row pays for the imports of a first call.
    fit(f"value ~ {FIXED}", workloads[0].long())
    sizes = " | ".join(f"{n:,} units" for n in options.units)
    print(f"| Operation | {sizes} | Peer / isdm |\n" + "|---" * (len(workloads) + 2) + "|")
    for name, (prepare, peer) in (FITS | {k: (v, None) for k, v in OTHERS.items()}).items():
        if options.only and not any(word in name for word in options.only):
            continue
        results = {w.n: measure(prepare(w)) for w in workloads}
        cells, ratio = [f"{s:.2g} s, {mb:.1f} MB" for s, mb in results.values()], ""
        if peer and options.peer_units in results and peers.has_glmmtmb():
            compared = next(w for w in workloads if w.n == options.peer_units)
            ratio = f"{peer(compared) / results[compared.n][0]:.1f}"
        print("|", " | ".join([name.replace("|", "\\|"), *cells, ratio]), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--units", type=int, nargs="+", default=[100, 1000, 10000])
    parser.add_argument("--peer-units", type=int, default=1000)
    parser.add_argument("--only", nargs="+")
    warnings.simplefilter("ignore", isdm.DataWarning)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), scratch)
