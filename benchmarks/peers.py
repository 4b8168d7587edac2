"""Fit a model with glmmTMB or unmarked, through the Rscript on the PATH."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd

LATENT = re.compile(r"latent\(([^,()]+)((?:,[^()]*)?)\)")


@dataclass(frozen=True)
class PeerFit:
    """The time of the fitting call alone, standard errors included, and what it found.

    `coefficients` has `estimate` and `std_error` by R's names, such as "traitrail:env".
    """

    seconds: float
    loglik: float
    converged: bool
    coefficients: pd.DataFrame


@cache
def has_glmmtmb() -> bool:
    if shutil.which("Rscript") is None:
        return False
    check = ["Rscript", "-e", "library(glmmTMB)"]
    return subprocess.run(check, capture_output=True, check=False).returncode == 0


def glmmtmb(
    formula: str,
    data: pd.DataFrame,
    family: str = "poisson",
    link: str | None = None,
    *,
    dispersion: str = "trait",
    threads: int = 1,
    warm_up: bool = False,
) -> PeerFit:
    """Fit a long table with the model that `isdm.fit` would, given the same arguments.

    Binomial responses must be zeros and ones. `warm_up` fits twice, and times the second.
    """
    link = link or ("logit" if family == "binomial" else "log")
    sizes = "~ 0 + trait" if family == "nbinom2" and dispersion == "trait" else "~ 1"
    arguments = in_r(formula, family), family, link, sizes, str(threads), str(1 + warm_up)
    with _run("glmmtmb.R", data, *arguments) as folder:
        fit = pd.read_csv(folder / "fit.csv").iloc[0]
        coefficients = pd.read_csv(folder / "coefficients.csv", index_col=0)
    return PeerFit(fit["seconds"], fit["loglik"], bool(fit["converged"]), coefficients)


def unmarked(state: str, detection: str, visits: pd.DataFrame, species: list[str]) -> pd.DataFrame:
    """Each species' `loglik` and `seconds` under ``occu``, from rows with `site` and `visit`."""
    with _run("unmarked.R", visits, state, detection, *species) as folder:
        return pd.read_csv(folder / "fit.csv", index_col=0)


@contextmanager
def _run(script: str, data: pd.DataFrame, *arguments: str) -> Iterator[Path]:
    """The folder with a script's results. Raises RuntimeError, with R's message, if R fails."""
    with tempfile.TemporaryDirectory() as name:
        data.to_csv(Path(name, "data.csv"), index=False)
        command = ["Rscript", str(Path(__file__).with_name(script)), name, *arguments]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        if run.returncode:
            raise RuntimeError(f"{script} failed: {run.stderr.strip()}")
        yield Path(name)


def in_r(formula: str, family: str) -> str:
    """Spell ``latent()`` as ``rr()``, plus ``diag()`` where isdm would estimate ``Psi``."""

    def spelt(match: re.Match[str]) -> str:
        bar, options = match[1], dict(re.findall(r"(\w+)\s*=\s*(\w+)", match[2]))
        unique = options.get("unique", str(family == "poisson")).upper() == "TRUE"
        return f"rr({bar}, d = {options.get('d', 2)})" + (f" + diag({bar})" if unique else "")

    return LATENT.sub(spelt, formula)
