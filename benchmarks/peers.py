"""Fit a model with glmmTMB, through the Rscript on the PATH."""

import re
import shutil
import subprocess
import tempfile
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
) -> PeerFit:
    """Fit a long table with the model that `isdm.fit` would, given the same arguments.

    Binomial responses must be zeros and ones. Raises RuntimeError, with R's message, if R fails.
    """
    link = link or ("logit" if family == "binomial" else "log")
    sizes = "~ 0 + trait" if family == "nbinom2" and dispersion == "trait" else "~ 1"
    with tempfile.TemporaryDirectory() as name:
        folder, script = Path(name), Path(__file__).with_name("glmmtmb.R")
        data.to_csv(folder / "data.csv", index=False)
        arguments = [name, in_r(formula, family), family, link, sizes, str(threads)]
        command = ["Rscript", str(script), *arguments]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        if run.returncode:
            raise RuntimeError(f"glmmTMB failed: {run.stderr.strip()}")
        fit = pd.read_csv(folder / "fit.csv").iloc[0]
        coefficients = pd.read_csv(folder / "coefficients.csv", index_col=0)
    return PeerFit(fit["seconds"], fit["loglik"], bool(fit["converged"]), coefficients)


def in_r(formula: str, family: str) -> str:
    """Spell ``latent()`` as ``rr()``, plus ``diag()`` where isdm would estimate ``Psi``."""

    def spelt(match: re.Match[str]) -> str:
        bar, options = match[1], dict(re.findall(r"(\w+)\s*=\s*(\w+)", match[2]))
        unique = options.get("unique", str(family == "poisson")).upper() == "TRUE"
        return f"rr({bar}, d = {options.get('d', 2)})" + (f" + diag({bar})" if unique else "")

    return LATENT.sub(spelt, formula)
