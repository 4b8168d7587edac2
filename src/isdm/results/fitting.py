"""`fit`: from a formula and data to a `Fit`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from isdm.diagnostics.health.runaway import warn_of_failure
from isdm.engine.estimate import estimate
from isdm.engine.workers import working
from isdm.errors import DataError, FormulaError
from isdm.families import DENSITIES
from isdm.formula import Functions
from isdm.inference.fitted import Fitted
from isdm.inference.seeds import fixed_seed
from isdm.model import Specification, build_model
from isdm.results.fit import Fit
from isdm.sources import OneTable, Source
from isdm.sources.kinds import check_choice


def fit(
    formula: str,
    data: pd.DataFrame | None = None,
    *,
    sources: Mapping[str, Source] | None = None,
    response: str | Sequence[Any] | None = None,
    family: str | None = None,
    link: str | None = None,
    trials: str | int | None = None,
    dispersion: str | None = None,
    trait: str | None = None,
    attributes: pd.DataFrame | None = None,
    functions: Functions | None = None,
    method: str = "auto",
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a species distribution model to one table, or to several sources together.

    Parameters
    ----------
    formula : str
        Fixed terms as in R, with ``offset()``, ``latent()``, ``(1 + x | g)``, ``pooled()`` and
        ``spatial()``. With `sources` it is one-sided, and gives the log intensity that they share.
    data : DataFrame, optional
        One table: long, with the response before the ``~``, or wide, with `response`.
    sources : mapping of str to source, optional
        In place of `data`: `PresenceOnly`, `PresenceAbsence`, `Occupancy` and `Counts`, by name.
    response : list of str, optional
        For wide data, a column per species. They become the levels of `trait`.
    family : {"poisson", "nbinom2", "binomial"}, default "poisson"
    link : {"logit", "probit", "cloglog"}, default "logit"
        For binomial.
    trials : str or int, optional
        For binomial, the number of trials or the column that holds it.
    dispersion : {"trait", "shared"}, default "trait"
        For nbinom2, one size per species or one for all.
    trait : str, optional
        The species column. Default: the one named in ``latent()``, else "trait". With neither,
        the data are about one species. Formulas call it by its name, or ``trait``.
    attributes : DataFrame, optional
        Indexed by species, with columns such as body mass that the formulas may use.
    functions : mapping of str to callable, optional
        Your own functions, by the names that the formulas call them.
    method : {"auto", "laplace"}
        "auto" refines Laplace's approximation by quadrature until it no longer matters, and puts
        a weak penalty on estimates that would be infinite. "laplace" does neither, as in TMB.
    seed : int, optional
        For the random starts. Without it the fit is still repeatable.
    n_jobs : int, optional
        Threads; all cores by default. The result does not depend on it.
    progress : bool, optional
        Whether to show a progress bar. By default long fits show one, on a terminal.

    Returns
    -------
    Fit

    Raises
    ------
    FormulaError, DataError
        If the model does not exist, or the data do not hold what it needs.

    Warns
    -----
    FitWarning
        If the search fails, or ends at estimates that are running to infinity.

    Examples
    --------
    >>> plots = pd.DataFrame({"rail": [0, 3, 1, 4], "wren": [2, 1, 4, 1], "wet": [0, 1, 0, 1]})
    >>> fit("~ 0 + trait + trait:wet", plots, response=["rail", "wren"]).params.round(2).tolist()
    [-0.69, 1.1, 1.95, -1.1]
    """
    check_choice("method", method, ["auto", "laplace"])
    seed = fixed_seed(seed)
    keywords = {
        "response": response,
        "family": family,
        "link": link,
        "trials": trials,
        "dispersion": dispersion,
    }
    given = {name: value for name, value in keywords.items() if value is not None}
    if sources is None:
        sources = {"data": _one_table(data, given)}
    elif data is not None:
        raise DataError("Give data or sources=, not both: each source brings its own table.")
    elif given:
        raise FormulaError(
            f"{next(iter(given))}= is for one table. With sources=, each source has its own "
            "response and family, as in isdm.Counts(table, 'count', family='nbinom2')."
        )
    with working(n_jobs, progress) as workers:
        model = build_model(Specification(formula, sources, trait, attributes, functions))
        found = estimate(model.problem, refined=method == "auto", seed=seed, workers=workers)
    fitted = Fitted(model, found)
    warn_of_failure(fitted)
    return Fit(fitted)


def _one_table(data: Any, given: dict[str, Any]) -> OneTable:
    if data is None:
        raise DataError("There is nothing to fit. Give a table as data, or several as sources=.")
    if isinstance(data, Source | Mapping):
        raise DataError(
            f"data must be a pandas DataFrame, not {type(data).__name__}. Sources go by name, as "
            "in sources={'survey': isdm.PresenceAbsence(table, 'present')}."
        )
    if given.get("family") == "binomial":
        check_choice("link", given.get("link", "logit"), DENSITIES["binomial"].links)
    table = OneTable(data, given.pop("response", None), **given)
    if table.dispersion == "shared" and table.family != "nbinom2":
        raise FormulaError(f"dispersion is for family='nbinom2', not {table.family!r}.")
    return table
