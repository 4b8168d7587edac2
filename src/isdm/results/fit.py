"""The result of a fit."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from isdm.inference.fitted import Fitted
from isdm.results import tables


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model, as `isdm.fit` returns it."""

    _fitted: Fitted

    @property
    def params(self) -> pd.Series:
        return self.tidy()["estimate"]

    @property
    def bse(self) -> pd.Series:
        return self.tidy()["std_error"]

    @property
    def llf(self) -> float:
        return float(self._fitted.estimate.loglik)

    @property
    def converged(self) -> bool:
        return self._fitted.estimate.converged

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        return tables.tidy(self._fitted, alpha)
