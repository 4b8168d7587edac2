"""Does integration make better maps? Held-out survey sites in New South Wales.

python benchmarks/nsw.py FOLDER [--models recommended ...] [--groups ou ...] [--jobs 2]
python benchmarks/nsw.py FOLDER --choose

FOLDER holds records.csv.gz, background.csv.gz and survey_<group>.csv.gz from Elith et al. (2020).
Each survey's bounding box is cut into 10 x 10 blocks (i, j). Sites with (i + 2 j) % 4 == 0 train
and the rest test. `--choose` compares recipes by blocked cross-validation within the training
sites, and never reads a test site's response.
"""

import argparse
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

import isdm

GROUPS = ["ba", "db", "nb", "ot", "ou", "rt", "ru", "sr"]
MAXENT = Path(__file__).parents[1] / "tests" / "reference" / "nsw_maxent_auc.csv"
FEWEST_PRESENCES = 5
LEAST_CHANCE = 1e-6
"""Keeps one prediction of certainty from making a mean log score infinite."""

FOLDS = 3
CHOOSING_RESOLUTION = 35
"""In km. A coarse mesh makes the many fits of `--choose` affordable."""

COVARIATES = [
    "cti",
    "disturb",
    "mi",
    "rainann",
    "raindq",
    "rugged",
    "soildepth",
    "soilfert",
    "solrad",
    "tempann",
    "tempmin",
    "topo",
]
LINEAR = " + ".join(COVARIATES) + " + factor(vegsys)"
CURVED = " + ".join(f"poly({name}, 2)" for name in COVARIATES) + " + factor(vegsys)"
SQUARES = " + ".join(f"I(scale({name})^2)" for name in COVARIATES)
SHARED = "spatial(x, y, lonlat = TRUE)"
OWN = "spatial(0 + trait | x, y, same_sd = TRUE, lonlat = TRUE)"


@dataclass(frozen=True)
class Recipe:
    ecology: str
    bias: str = "1"
    sources: tuple[str, ...] = ("records", "survey")


APART = f"pooled({LINEAR}) + pooled({SQUARES})"
DEPARTING = f"pooled({LINEAR}) + {SHARED}"
FACTOR = "spatial(0 + trait | x, y, d = 1, lonlat = TRUE)"
RECOMMENDED = Recipe(f"{APART} + {OWN}", DEPARTING)
CANDIDATES = {
    "survey": Recipe(APART, sources=("survey",)),
    "naive": Recipe(APART),
    "departures": Recipe(APART, f"pooled({LINEAR})"),
    "departures, no squares": Recipe(f"pooled({LINEAR})", f"pooled({LINEAR})"),
    "departures, one quadratic": Recipe(f"pooled({CURVED})", f"pooled({LINEAR})"),
    "departures, bias field": Recipe(APART, DEPARTING),
    "departures, bias field, one field": Recipe(f"{APART} + {SHARED}", DEPARTING),
    "departures, bias field, spatial factor": Recipe(f"{APART} + {FACTOR}", DEPARTING),
    "recommended": RECOMMENDED,
    "recommended, one departure for all": Recipe(f"{APART} + {OWN}", f"{LINEAR} + {SHARED}"),
    "recommended, no departures": Recipe(f"{APART} + {OWN}", SHARED),
}
MODELS = {
    "records": Recipe(APART, sources=("records",)),
    "survey": CANDIDATES["survey"],
    "naive": CANDIDATES["naive"],
    "survey, with fields": Recipe(f"{APART} + {OWN}", sources=("survey",)),
    "one field": CANDIDATES["departures, bias field, one field"],
    "recommended": RECOMMENDED,
}


def blocks(survey):
    """Each site's block (i, j), counted from the lower left."""
    shares = [(survey[c] - survey[c].min()) / np.ptp(survey[c]) for c in "xy"]
    return [np.minimum((10 * share).astype(int), 9) for share in shares]


def score(folder, group, recipe, train, test, resolution=None):
    """Fit to the records and the `train` sites, and score each species at the `test` sites."""
    records = pd.read_csv(folder / "records.csv.gz").query("group == @group")
    background = pd.read_csv(folder / "background.csv.gz")
    species = [name for name in train if name.startswith("nsw")]
    mesh = f"resolution = {resolution}, lonlat" if resolution else "lonlat"
    ecology, bias = (f"~ {text}".replace("lonlat", mesh) for text in (recipe.ecology, recipe.bias))
    sources = {
        "records": isdm.PresenceOnly.from_points(
            records, background, trait="spid", coords=("x", "y"), bias=bias
        ),
        "survey": isdm.PresenceAbsence(train, species),
    }
    if "records" not in recipe.sources:  # the training sites may lack a vegetation class
        known = test["vegsys"].isin(train["vegsys"])
        test = test.assign(vegsys=test["vegsys"].where(known, train["vegsys"].mode()[0]))
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=isdm.DataWarning):
        fit = isdm.fit(ecology, sources={name: sources[name] for name in recipe.sources}, n_jobs=1)
        surveyed = "survey" in recipe.sources
        predicted = fit.predict(test.drop(columns=species), type="presence" if surveyed else "link")
    seconds = (time.perf_counter() - began) / len(species)
    rows = []
    for name in species:
        estimate = predicted.loc[predicted["trait"] == name, "estimate"].to_numpy()
        present = test[name].to_numpy() == 1
        pairs = present.sum() * (~present).sum()
        auc = mannwhitneyu(estimate[present], estimate[~present])[0] / pairs if pairs else np.nan
        chance = np.maximum(np.where(present, estimate, 1 - estimate), LEAST_CHANCE)
        log_score = np.log(chance).mean() if surveyed else np.nan
        rows.append((group, name, present.sum(), auc, log_score, seconds, fit.converged))
    columns = ["group", "trait", "presences", "auc", "log_score", "seconds", "converged"]
    return pd.DataFrame(rows, columns=columns)


def splits(folder, group, choosing):
    survey = pd.read_csv(folder / f"survey_{group}.csv.gz")
    i, j = blocks(survey)
    training = (i + 2 * j) % 4 == 0
    if not choosing:
        return [(survey[training], survey[~training])]
    survey, block = survey[training], (10 * i + j)[training]
    by_size = block.value_counts().index  # dealt out in turn, for folds of similar size
    fold = block.map({name: k % FOLDS for k, name in enumerate(by_size)})
    return [(survey[fold != k], survey[fold == k]) for k in range(FOLDS)]


def run(options, recipe):
    resolution = CHOOSING_RESOLUTION if options.choose else None
    jobs = [
        joblib.delayed(score)(options.folder, group, recipe, train, test, resolution)
        for group in options.groups
        for train, test in splits(options.folder, group, options.choose)
    ]
    return pd.concat(joblib.Parallel(options.jobs)(jobs))


def report(name, scores, groups):
    scored = scores[scores["presences"] >= FEWEST_PRESENCES]
    by_group = scored.groupby("group")["auc"].mean().reindex(groups)
    cells = [f"{auc:.3f}" for auc in (scored["auc"].mean(), *by_group)]
    if "seconds" in scores:
        failed = (~scores["converged"]).sum()
        note = f" ({failed} species' fits did not converge)" if failed else ""
        cells += [f"{scored['log_score'].mean():.4f}", f"{scores['seconds'].sum():.0f}{note}"]
    print("|", " | ".join([name, *cells]), "|", flush=True)
    return scored


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--choose", action="store_true")
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--groups", nargs="+", default=GROUPS)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    recipes = CANDIDATES if options.choose else MODELS
    header = ["Model", "Mean AUC", *options.groups, "Log score", "Seconds, summed over fits"]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for name in options.models or recipes:
        scored = report(name, run(options, recipes[name]), options.groups)
    if not options.choose:
        maxent = pd.read_csv(MAXENT).merge(scored[["trait", "presences"]])
        report("MaxEnt (records)", maxent, options.groups)
