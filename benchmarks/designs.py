"""Simulated studies with known parameters, and the models that are true of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import isdm
from isdm.datasets import Truth, simulate_community, simulate_two_sources, simulate_wetland

ONE_FACTOR = [0.9, 0.7, 0.8, -0.6, -0.7, 0.5]
TWO_FACTORS = [
    [0.9, 0.2], [0.7, -0.5], [0.3, 0.8], [-0.6, 0.5], [-0.8, -0.3], [0.1, -0.8], [0.6, 0.6],
    [-0.7, 0.1],
]  # fmt: skip


@dataclass(frozen=True)
class Study:
    """One data set: the arguments of `isdm.fit`, the truth, and the source to view it through."""

    formula: str
    arguments: dict[str, Any]
    truth: Truth
    source: str | None = None


def wetland(rng: np.random.Generator) -> Study:
    """300 cells x 6 species, Poisson, d = 1"""
    table, truth = simulate_wetland(seed=rng)
    return Study(_one_table("trait:env + trait:access", 1), {"data": table}, truth)


def dense(rng: np.random.Generator) -> Study:
    """150 cells x 8 species, Poisson with a mean near 7, d = 2"""
    return _community(rng, 150, TWO_FACTORS, intercept=1.4, psi=0.4)


def sparse(rng: np.random.Generator) -> Study:
    """1,500 cells x 6 species, Poisson with 89% zeros, d = 1"""
    return _community(rng, 1500, ONE_FACTOR, intercept=-2.7, psi=0.6)


def binary(rng: np.random.Generator) -> Study:
    """300 cells x 8 species, probit, d = 2"""
    return _community(rng, 300, TWO_FACTORS, intercept=-0.3, family="binomial", link="probit")


def occupancy(rng: np.random.Generator) -> Study:
    """400 sites x 4 visits x 8 species, detection 0.5, d = 2"""
    table, truth = _draw(rng, 400, TWO_FACTORS, -0.3, 0, family="binomial", link="cloglog")
    table[truth.species] = rng.binomial(4, 0.5 * table[truth.species])
    table = table.assign(area=np.exp(table["log_effort"]), visits=4)
    survey = isdm.Occupancy(table, truth.species, area="area", trials="visits")
    formula = "~ trait:x1 + latent(0 + trait | cell_id, d = 2)"
    return Study(formula, {"sources": {"survey": survey}}, truth)


def integrated(rng: np.random.Generator) -> Study:
    """4 species, 300 biased records each on 400 cells, 200 sites x 4 visits, d = 1"""
    cells, sites, truth = simulate_two_sources(
        4, side=20, sites=200, records=300, slope=[0.9, 0.5, -0.4, 0.1], bias=0.7,
        loadings=ONE_FACTOR[:4], psi=0.4, seed=rng,
    )  # fmt: skip
    sources = {
        "records": isdm.PresenceOnly(cells, "records", area="area", bias="~ access"),
        "survey": isdm.Occupancy(sites, "detections", trials="visits", area="area"),
    }
    formula = "~ trait:env + latent(0 + trait | cell_id, d = 1)"
    return Study(formula, {"sources": sources}, truth, "records")


DESIGNS: dict[str, Callable[[np.random.Generator], Study]] = {
    design.__name__: design for design in (wetland, dense, sparse, binary, occupancy, integrated)
}


def _one_table(slopes: str, d: int) -> str:
    return (
        f"value ~ 0 + trait + {slopes} + offset(log_effort) + latent(0 + trait | cell_id, d = {d})"
    )


def _community(
    rng: np.random.Generator,
    units: int,
    loadings: list[Any],
    intercept: float,
    psi: float = 0,
    **family: str,
) -> Study:
    table, truth = _draw(rng, units, loadings, intercept, psi, **family)
    long = table.melt(["cell_id", "x1", "log_effort"], var_name="trait")
    return Study(_one_table("trait:x1", truth.loadings.shape[1]), {"data": long, **family}, truth)


def _draw(
    rng: np.random.Generator,
    units: int,
    loadings: list[Any],
    intercept: float,
    psi: float,
    **family: Any,
) -> tuple[pd.DataFrame, Truth]:
    species = len(loadings)
    coefficients = np.column_stack([np.full(species, intercept), np.linspace(-0.6, 0.8, species)])
    return simulate_community(
        units, species, 1, loadings=loadings, psi=psi, coefficients=coefficients, seed=rng, **family
    )
