"""`compare`: information criteria and likelihood-ratio tests."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from isdm.diagnostics.health.runaway import failure
from isdm.engine.workers import working
from isdm.errors import DataError
from isdm.inference.fitted import Fitted
from isdm.results.fit import Fit
from isdm.results.matching import CORRELATION, is_nested, match, variance_terms

SLACK = 0.3
"""How far quadrature can leave a log-likelihood below that of a model nested in it."""


def compare(*fits: Fit, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Compare fits to the same observations.

    Parameters
    ----------
    *fits : Fit
        Two or more, all by one `method`. Their tables may be long or wide, and in any order.
    names : sequence of str, optional
        Labels for the rows; by default they are numbered from zero.

    Returns
    -------
    DataFrame
        A row per fit, in the order given: `formula`, `n_params`, `llf`, `aic`, `delta_aic` and
        `bic`. A fit with others nested in it is tested `against` the largest of them, in
        `lr_statistic`, `lr_df` and `p_value`. `note` says when a row needs care.

    Raises
    ------
    DataError
        If the fits are to different observations, or by different methods.

    Examples
    --------
    >>> import isdm
    >>> data = isdm.datasets.wetland()
    >>> shared = isdm.fit("value ~ trait + env", data)
    >>> own = isdm.fit("value ~ trait * env", data)
    >>> isdm.compare(shared, own)[["n_params", "against", "lr_df"]]
       n_params against  lr_df
    0         7    None    NaN
    1        12       0    5.0
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise TypeError("compare takes two or more fits, as in compare(small, large).")
    labels = list(range(len(fits)) if names is None else names)
    if len(labels) != len(fits):
        raise DataError(f"There are {len(fits)} fits but {len(labels)} names. Give one for each.")
    if len({fit.method for fit in fits}) > 1:
        raise DataError(
            "Fits by method='auto' and method='laplace' cannot be compared, since the error of "
            "Laplace's approximation would count as evidence. Refit them by one method."
        )
    fitted = [fit._fitted for fit in fits]
    with working():
        within = _nested_in_each(fitted, labels)
    aic = np.array([fit.aic for fit in fits])
    table = pd.DataFrame(
        {
            "formula": [fit.formula for fit in fits],
            "n_params": [fit.n_params for fit in fits],
            "llf": [fit.llf for fit in fits],
            "aic": aic,
            "delta_aic": aic - np.nanmin(aic),
            "bic": [fit.bic for fit in fits],
            "against": np.array([None if k is None else labels[k] for k in within], dtype=object),
        }
    )
    tests = [
        _test(own, None if k is None else fitted[k]) for own, k in zip(fitted, within, strict=True)
    ]
    return table.join(pd.DataFrame(tests)).set_axis(pd.Index(labels))


def _nested_in_each(fitted: Sequence[Fitted], labels: Sequence[Any]) -> list[int | None]:
    within: list[int | None] = [None] * len(fitted)
    sizes = [own.estimate.n_free for own in fitted]
    for small, large in combinations(np.argsort(sizes, kind="stable").tolist(), 2):
        first, second = fitted[small].model, fitted[large].model
        if (matching := match(first, second)) is None:
            raise DataError(
                f"Fits {labels[small]!r} and {labels[large]!r} are to different data "
                f"({first.nobs:,} and {second.nobs:,} observations), so their likelihoods cannot "
                "be compared. Use the same responses and rows, and first drop any row in which "
                "a covariate of either model is missing."
            )
        if sizes[small] < sizes[large] and is_nested(fitted[small], fitted[large], matching):
            within[large] = small
    return within


def _test(large: Fitted, small: Fitted | None) -> dict[str, Any]:
    notes = [failure(large)]
    if large.estimate.penalised.any():
        notes.append("Some estimates are penalised, so llf is a little below its maximum.")
    statistic = df = np.nan
    if small is not None:
        gain = large.estimate.loglik - small.estimate.loglik
        statistic, df = 2 * max(gain, 0), large.estimate.n_free - small.estimate.n_free
        added = variance_terms(large.model) - variance_terms(small.model)
        if any(term[-1] != CORRELATION for term in added):
            notes.append(
                "The null puts a variance at its boundary of zero, so the p-value is approximate: "
                "too large for one variance, and possibly too small for a latent factor."
            )
        if gain < -SLACK:
            notes.append("It fits worse than a model nested in it. Refit with another seed.")
    return {
        "lr_statistic": statistic,
        "lr_df": df,
        "p_value": special.chdtrc(df, statistic),
        "note": " ".join(filter(None, notes)),
    }
