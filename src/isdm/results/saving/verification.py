"""Evidence that a rebuilt model is the one that was fitted, and that the estimate belongs to it."""

from __future__ import annotations

import numpy as np

from isdm.engine.marginal import objective_for
from isdm.engine.rules import orders
from isdm.engine.workers import working
from isdm.errors import DataError
from isdm.inference.fitted import Fitted
from isdm.results.saving.archive import Document
from isdm.results.saving.labels import dump_label, load_label


def evidence(fitted: Fitted) -> Document:
    """The fixed effects as users see them, and the `_remainder` of the log-likelihood."""
    model = fitted.model
    return {
        "names": [coefficient.name for coefficient in model.coefficients],
        "coefficients": model.to_user @ fitted.estimate.params,
        "remainder": dump_label(_remainder(fitted)),
    }


def verify(fitted: Fitted, stored: Document) -> None:
    """Raise unless `fitted` gives the `stored` evidence again, up to another machine's rounding."""
    _check_sizes(fitted)
    found, loglik = evidence(fitted), fitted.estimate.loglik
    cause = "The file was altered"
    if fitted.model.spec.functions:
        cause = "Either functions= differ from those it was fitted with, or the file was altered"
    before, now = load_label(stored["remainder"]), load_label(found["remainder"])
    slack = 1e-4 + (1e-9 * abs(loglik) if np.isfinite(loglik) else 0)
    if not np.isclose(now, before, rtol=0, atol=slack, equal_nan=True):
        raise DataError(
            f"Its data give the log-likelihood {loglik - now + before:.4f}, but it was saved with "
            f"{loglik:.4f}. {cause}."
        )
    if found["names"] != stored["names"] or not np.allclose(
        found["coefficients"], stored["coefficients"], rtol=1e-5, equal_nan=True
    ):
        raise DataError(f"Its model does not give the coefficients that were saved. {cause}.")


def _remainder(fitted: Fitted) -> float:
    """The reported log-likelihood less one computed afresh from the data.

    It is near zero, but for the integral over species' detection effects and for a failed search.
    """
    estimate = fitted.estimate
    with working(None) as workers, np.errstate(all="ignore"):
        objective = objective_for(fitted.problem, estimate.rule, workers)
        return float(estimate.loglik - objective(estimate.params)[0])


def _check_sizes(fitted: Fitted) -> None:
    problem, estimate = fitted.problem, fitted.estimate
    size = len(problem.roles)
    arrays = estimate.params, estimate.penalised, estimate.centre, estimate.covariance
    shapes = [(size,), (size,), (size,), (size, size)]
    shapes += [(group.parameters.shape[1],) * 2 for group in problem.exchangeable]
    if [array.shape for array in (*arrays, *estimate.exchangeable)] != shapes:
        raise ValueError(f"its estimate is not one of the {size} parameters that its model has")
    dimension = max(len(problem.local.loadings), 1) if problem.local else 1
    rule = estimate.rule
    if not (1 <= rule.scores <= max(orders(dimension)) and 1 <= rule.unique <= max(orders(1))):
        raise ValueError(f"it asks for a quadrature that is not on offer, {rule}")
