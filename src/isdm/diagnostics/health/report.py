"""Every health check, as one table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from functools import partial

import numpy as np
import pandas as pd

from isdm.diagnostics.health import approximation, search, sources, variances
from isdm.diagnostics.health.autocorrelation import autocorrelation
from isdm.diagnostics.health.finding import Finding
from isdm.display import verbatim, wrapped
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


class Report(pd.DataFrame):
    """Findings that print in full, where pandas would hide their status and cut their advice."""

    def __repr__(self) -> str:
        if list(self.columns) != [field.name for field in fields(Finding)]:
            return super().__repr__()
        advice = self["action"].where(self["status"] != "PASS", "")
        return "\n".join(
            wrapped(f"{row.status}  {row.component}: {row.message} {action}", indent=6)
            for row, action in zip(self.itertuples(), advice, strict=True)
        )

    def _repr_html_(self) -> str:
        return verbatim(self.to_html(border=0))


def check(fitted: Fitted, coords: Sequence[str] | None = None) -> Report:
    """One row for each check that applies to the model."""
    checks: list[Check] = [*OF_THE_SEARCH]
    if np.isfinite(fitted.estimate.covariance).all():
        checks += [*OF_THE_ESTIMATES, partial(autocorrelation, coords=coords)]
    with working(), np.errstate(all="ignore"):
        return Report([finding for run in checks for finding in run(fitted)])
