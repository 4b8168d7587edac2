"""Time one default fit to a large simulated community, standard errors included.

python benchmarks/large.py UNITS SPECIES [--family poisson] [--d 2] [--intercept 0]
"""

import argparse
import time

import numpy as np
from memory import peak_gigabytes

import isdm

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("units", type=int)
    parser.add_argument("species", type=int)
    parser.add_argument("--family", default="poisson")
    parser.add_argument("--d", type=int, default=2)
    parser.add_argument("--intercept", type=float, default=0.0)
    options = parser.parse_args()
    table, truth = isdm.datasets.simulate_community(
        options.units, options.species, d=options.d, family=options.family,
        intercept=options.intercept, seed=1,
    )  # fmt: skip
    formula = (
        "~ 0 + trait + trait:x1 + trait:x2 + offset(log_effort)"
        f" + latent(0 + trait | cell_id, d = {options.d})"
    )
    began = time.perf_counter()
    fit = isdm.fit(formula, table, response=truth.species, family=options.family)
    seconds = time.perf_counter() - began
    errors = (fit.params.to_numpy() - np.ravel(truth.coefficients, order="F")) / fit.bse.to_numpy()
    print(f"{options.units:,} x {options.species:,}: {seconds:.0f} s, {peak_gigabytes():.2f} GB")
    print(f"converged: {fit.converged}; intervals cover {np.mean(np.abs(errors) < 1.96):.1%}")
