"""Small simulated tables and their fits, for the tests of prediction, simulation and residuals."""

from functools import cache

import numpy as np
import pandas as pd
from building import one_table, several

import isdm
from isdm.engine.estimate import estimate
from isdm.inference.fitted import Fitted

SPECIES = ["rail", "wren", "crake"]
LATENT = "~ 0 + trait + trait:env + latent(0 + trait | site, d = 1)"


def solved(model, refined=True):
    return Fitted(model, estimate(model.problem, refined=refined))


def community(n=250, level=0.3, seed=11):
    """Counts of three species, with a latent factor, a group effect and a trend in space."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "site": [f"s{k}" for k in rng.permutation(n)],
            "block": rng.choice(list("abcdefghij"), n),
            "env": rng.normal(size=n),
            "x": rng.uniform(0, 1000, n),
            "y": rng.uniform(0, 1000, n),
        },
        index=rng.permutation(n) + 1000,
    )
    eta = level + np.outer(table["env"], [0.5, -0.3, 0.1]) + rng.normal(0, 0.4, (n, 3))
    table[SPECIES] = rng.poisson(np.exp(eta + np.outer(rng.normal(size=n), [0.8, 0.7, -0.6])))
    return table


def structured():
    table, rng = community(), np.random.default_rng(12)
    block = rng.normal(0, 0.6, 10)[pd.factorize(table["block"])[0]]
    wave = np.sin(table[["x"]].to_numpy() / 200 + [0, 1, 2])
    table[SPECIES] = rng.poisson(
        np.exp(wave + (block * (1 + table["env"] / 2)).to_numpy()[:, None])
    )
    return table


@cache
def latent_fit():
    return solved(one_table(LATENT, community(), SPECIES))


@cache
def structured_fit():
    formula = "~ trait:env + (1 + env | block) + spatial(0 + trait | x, y, resolution = 250)"
    survey = isdm.Counts(structured(), SPECIES, area=1, area_unit="ha")
    return solved(several(formula, survey=survey))


def visits(n=300):
    rng = np.random.default_rng(13)
    sites = community(n)
    table = sites.loc[sites.index.repeat(3)].reset_index(drop=True)
    table["day"] = rng.normal(size=len(table))
    detected = rng.random((len(table), 3)) < 1 / (1 + np.exp(-table[["day"]].to_numpy()))
    table[SPECIES] = ((table[SPECIES] > 0) & detected).astype(float)
    table.loc[[0, 40], "rail"] = np.nan
    return table.sample(frac=1, random_state=1)


@cache
def occupancy_fit(formula="~ trait:env"):
    survey = isdm.Occupancy(visits(), SPECIES, site="site", detection="~ day")
    return solved(several(formula, survey=survey))


@cache
def integrated_fit():
    """Only the records hold the crake, so its intensity is relative."""
    records = isdm.PresenceOnly(community(seed=14), SPECIES, area=1, area_unit="km2", bias="~ x")
    survey = isdm.Counts(community(), SPECIES[:2], area=2, area_unit="ha")
    return solved(several("~ trait:env", records=records, survey=survey))


def points_fit(coords=("x", "y")):
    cells = community(600)[["x", "y", "env"]]
    counts = np.random.default_rng(15).poisson(np.exp(cells["env"] / 2))
    records, columns = cells.loc[cells.index.repeat(counts)], [*coords, "env"]
    source = isdm.PresenceOnly.from_points(records[columns], cells[columns], area=1)
    return solved(several("~ env", records=source)), counts
