"""The part of a `Fit` that reports what was estimated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from isdm.diagnostics import correlations
from isdm.inference import latent, variance_components
from isdm.inference.fitted import Fitted
from isdm.inference.profile import chosen_coefficients, profile_intervals
from isdm.results import random_effects, tables
from isdm.results.summary import Summary, summarise
from isdm.sources.kinds import check_choice


@dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    """Estimates and their uncertainty, under the names of statsmodels where it has them."""

    _fitted: Fitted

    @property
    def formula(self) -> str:
        """The main formula, as it was given."""
        return self._fitted.model.spec.formula

    @property
    def method(self) -> str:
        """Either "auto" or "laplace"."""
        return "auto" if self._fitted.estimate.refined else "laplace"

    @property
    def species(self) -> list[str]:
        """The levels of the species column, in the order that every table uses."""
        return list(self._fitted.model.species)

    @property
    def params(self) -> pd.Series:
        """The fixed effects, by name. An aliased one is NaN."""
        return self.tidy()["estimate"]

    @property
    def bse(self) -> pd.Series:
        """The standard errors of `params`, from the observed information."""
        return self.tidy()["std_error"]

    @property
    def tvalues(self) -> pd.Series:
        """Wald statistics, which are referred to the normal distribution."""
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for `tvalues`."""
        return self.tidy()["p_value"]

    @property
    def llf(self) -> float:
        """The log-likelihood, with all constants and no penalty."""
        return float(self._fitted.estimate.loglik)

    @property
    def aic(self) -> float:
        """``-2 llf + 2 n_params``."""
        return tables.criteria(self._fitted)[0]

    @property
    def bic(self) -> float:
        """``-2 llf + log(nobs) n_params``."""
        return tables.criteria(self._fitted)[1]

    @property
    def nobs(self) -> int:
        """Observations over all species and sources. The visits to a site count as one."""
        return self._fitted.model.nobs

    @property
    def n_params(self) -> int:
        """Free parameters, variances included and rotations of the loadings not."""
        return int(self._fitted.estimate.n_free)

    @property
    def df_model(self) -> int:
        """`n_params`, less one if there is an intercept, as in statsmodels."""
        return self.n_params - any(c.row == "Intercept" for c in self._fitted.model.coefficients)

    @property
    def df_resid(self) -> int:
        """``nobs - n_params``."""
        return self.nobs - self.n_params

    @property
    def converged(self) -> bool:
        """Whether the search reached a maximum. `check` says whether to trust it."""
        return self._fitted.estimate.converged

    def summary(self, alpha: float = 0.05) -> Summary:
        """The fit in words and tables, with ``1 - alpha`` intervals, to print or to display."""
        return summarise(self._fitted, alpha)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """One row per fixed effect, indexed like `params`.

        Returns
        -------
        DataFrame
            `part` ("ecology" or a source's name), `trait` (missing if shared), `term`, `estimate`,
            `std_error`, the ``1 - alpha`` Wald interval `lower` and `upper`, `p_value`, and
            `status`, which is the first that applies of:

            - "aliased": a combination of earlier terms, and so not estimated;
            - "unreliable": running to infinity, or from a fit that did not converge;
            - "penalised": kept finite by a weak penalty;
            - "relative": an intercept from records alone, which holds the recording rate too;
            - "rare": of a species present in fewer than five rows for each of its coefficients;
            - "ok".

        Examples
        --------
        >>> import isdm
        >>> fit = isdm.fit("value ~ 0 + trait + env", isdm.datasets.wetland())
        >>> fit.tidy()[["part", "term", "status"]].tail(2)
                          part       term status
        trait[darner]  ecology  Intercept     ok
        env            ecology        env     ok
        """
        return tables.tidy(self._fitted, alpha)

    def cov_params(self) -> pd.DataFrame:
        """The covariance of `params`."""
        return tables.cov_params(self._fitted)

    def conf_int(
        self,
        alpha: float = 0.05,
        method: str = "wald",
        *,
        names: str | Sequence[str] | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """``1 - alpha`` intervals for `params`, in the columns `lower` and `upper`.

        Parameters
        ----------
        alpha : float
        method : {"wald", "profile"}
            "profile" inverts the likelihood-ratio test, at about one refit for each bound. The
            profile includes any penalty, which then sets a bound that the data leave open. With no
            penalty, as by ``method="laplace"``, such a bound is infinite.
        names : str or list of str, optional
            Only these coefficients.
        n_jobs, progress
            As for `isdm.fit`.

        Examples
        --------
        >>> import isdm
        >>> fit = isdm.fit("value ~ 0 + trait + trait:env", isdm.datasets.wetland())
        >>> fit.conf_int(method="profile", names="trait[rail]").columns.tolist()
        ['lower', 'upper']
        """
        check_choice("method", method, ["wald", "profile"])
        if method == "profile":
            return profile_intervals(
                self._fitted, alpha, names=names, n_jobs=n_jobs, progress=progress
            )
        chosen = chosen_coefficients(self._fitted.model, names)
        return self.tidy(alpha).loc[chosen, ["lower", "upper"]]

    def coverage(self) -> pd.DataFrame:
        """Species by source: the records or detections, or NA where a source does not cover it."""
        return self._fitted.model.coverage()

    def random_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Each species' or group's own intercept and slopes, from ``(1 + x | g)`` and ``pooled()``.

        Returns
        -------
        DataFrame
            A row per level and term: `part`, `predictor` ("ecology", "observation" or
            "detection"), `group`, `level`, `trait` (missing unless the level is one species'),
            `term`, the `deviation` from the fixed part, their sum `estimate`, and its `std_error`,
            `lower` and `upper`, which allow for the uncertainty of both. Where a level holds
            several species, the fixed part is their average.

        Examples
        --------
        >>> import isdm
        >>> fit = isdm.fit("value ~ env + (1 + env | trait)", isdm.datasets.wetland())
        >>> slopes = fit.random_effects().query("term == 'env'").set_index("trait")
        >>> slopes["estimate"].idxmax()
        'sundew'
        """
        return random_effects.random_effects(self._fitted, alpha)

    def variance_components(self, alpha: float = 0.05) -> pd.DataFrame:
        """One row for each standard deviation, correlation, range and size, in the data's units.

        The ``1 - alpha`` intervals are Wald intervals on scales that suit each parameter, and
        remain valid where a variance is estimated at zero or a correlation at +-1.

        Returns
        -------
        DataFrame
            `part`, `group`, `term`, `parameter` ("sd", "correlation", "range" or "size"),
            `estimate`, `lower` and `upper`. ``latent()`` gives each species' ``sqrt(Sigma[s, s])``
            under its unit's name, and ``sqrt(Psi[s, s])`` under that name followed by " (unique)".

        Examples
        --------
        >>> import isdm
        >>> fit = isdm.fit("value ~ env + (1 + env | trait)", isdm.datasets.wetland())
        >>> fit.variance_components()["parameter"].tolist()
        ['sd', 'sd', 'correlation']
        """
        return variance_components.variance_components(self._fitted, alpha)

    def covariance(self, term: str | None = None) -> pd.DataFrame:
        """The covariance between species on the link scale, ``Sigma = Lambda Lambda' + Psi``.

        Parameters
        ----------
        term : {"latent", "spatial"} or a source's name, optional
            ``latent()``, the ecology's spatial factors, or a source's. Default: the first there is.

        Examples
        --------
        >>> import isdm
        >>> formula = "value ~ trait * env + latent(0 + trait | cell_id, d = 1)"
        >>> fit = isdm.fit(formula, isdm.datasets.wetland())
        >>> fit.covariance().shape
        (6, 6)
        """
        return latent.covariance(self._fitted, term)

    def loadings(self, term: str | None = None) -> pd.DataFrame:
        """``Lambda``, species by factors, with `term` as for `covariance`.

        It is turned to its principal axes: the columns are orthogonal, in order of the variance
        they explain, and in each the loading that is largest in size is positive.
        """
        return latent.loadings(self._fitted, term)

    def unique_sd(self) -> pd.Series:
        """``sqrt(diag(Psi))``, which is zero for a species that has no unique variance."""
        return latent.unique_sd(self._fitted)

    def scores(self) -> pd.DataFrame:
        """Each unit's scores, in the rotation of `loadings`: posterior means or Laplace modes."""
        return latent.scores(self._fitted)

    def correlations(
        self,
        method: str = "auto",
        link_residual: str = "none",
        *,
        source: str | None = None,
        term: str | None = None,
        alpha: float = 0.05,
        n_boot: int = 200,
        seed: int | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """The correlation of each pair of species on the link scale, with an interval.

        Parameters
        ----------
        method : {"auto", "fisher-z", "bootstrap"}
            "auto" gives approximate likelihood intervals, which hold at +-1 too. "fisher-z" treats
            the units as if their effects had been observed, so it is often far too narrow.
            "bootstrap" gives percentiles of `n_boot` refits to simulated data.
        link_residual : {"none", "auto"}
            "auto" adds the variance of observation itself to each species' own. For Poisson counts
            that falls as effort rises.
        source : str, optional
            The source whose link residual to add, if there are several.
        term : str, optional
            As in `covariance`.
        alpha : float
            The intervals cover ``1 - alpha``.
        n_boot, seed, n_jobs, progress
            As for `bootstrap`.

        Returns
        -------
        DataFrame
            `trait_i`, `trait_j`, `correlation`, `lower`, `upper`, `method`, `interval_status` and
            `status`. The `status` of a correlation is "estimated"; "at_boundary" or
            "forced_by_model" for +-1; "not_estimable" for a species without data; or "unreliable"
            if the fit failed. Its interval has the same, but for "heuristic_unvalidated" under
            "fisher-z".

        Examples
        --------
        >>> import isdm
        >>> formula = "value ~ trait * env + latent(0 + trait | cell_id, d = 1)"
        >>> fit = isdm.fit(formula, isdm.datasets.wetland())
        >>> pairs = fit.correlations()
        >>> len(pairs), bool(pairs.eval("lower <= correlation <= upper").all())
        (15, True)
        """
        return correlations.correlations(
            self._fitted, method, link_residual, source=source, term=term, alpha=alpha,
            n_boot=n_boot, seed=seed, n_jobs=n_jobs, progress=progress,
        )  # fmt: skip
