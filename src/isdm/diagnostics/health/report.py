"""Every health check, as one table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from isdm.diagnostics.health import approximation, search, sources, variances
from isdm.diagnostics.health.autocorrelation import autocorrelation
from isdm.diagnostics.health.finding import Finding
from isdm.engine.workers import working
from isdm.inference.fitted import Fitted

Check = Callable[[Fitted], Iterator[Finding]]

OF_THE_SEARCH = (search.convergence, search.starts, search.existence)
OF_THE_ESTIMATES = (
    variances.boundaries,
    variances.weak_axes,
    variances.shared_effort,
    approximation.quadrature,
    approximation.laplace,
    approximation.thin_levels,
    approximation.meshes,
    sources.agreement,
    sources.overdispersion,
    sources.collinearity,
    sources.single_visits,
)


def check(fitted: Fitted, coords: Sequence[str] | None = None) -> pd.DataFrame:
    """One row for each check that applies to the model."""
    checks: list[Check] = [*OF_THE_SEARCH]
    if np.isfinite(fitted.estimate.covariance).all():
        checks += [*OF_THE_ESTIMATES, partial(autocorrelation, coords=coords)]
    with working(), np.errstate(all="ignore"):
        return pd.DataFrame([finding for run in checks for finding in run(fitted)])
