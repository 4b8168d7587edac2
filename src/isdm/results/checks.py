"""The part of a `Fit` that asks whether to trust it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from isdm.diagnostics import conflict, cross_validation, dispersion, residuals
from isdm.diagnostics.health import report
from isdm.inference.fitted import Fitted

if TYPE_CHECKING:
    from isdm.diagnostics.conflict.result import Conflict


class Checks:
    """Checks of the search, of the model against its data, and of sources against each other."""

    _fitted: Fitted

    def check(self, coords: Sequence[str] | None = None) -> pd.DataFrame:
        """Whether the fit can be trusted, and what to do if not.

        Parameters
        ----------
        coords : pair of str, optional
            Columns with which to test the residuals for spatial correlation. Default: those of a
            ``spatial()`` term, if there is one.

        Returns
        -------
        DataFrame
            A row for each check that applies: `component`, `status` ("PASS", "WARN" or "FAIL"),
            `value`, `message` and `action`.

        Examples
        --------
        >>> import isdm
        >>> check = isdm.fit("value ~ 0 + trait + env", isdm.datasets.wetland()).check()
        >>> check.query("status != 'PASS'")["component"].tolist()
        ['overdispersion']
        """
        return report.check(self._fitted, coords)

    def residuals(
        self, seed: int | None = None, *, scale: str = "normal"
    ) -> pd.Series | pd.DataFrame:
        """Randomised quantile residuals, with latent and random effects accounted for.

        Parameters
        ----------
        seed : int, optional
            Without one, each call gives the same numbers.
        scale : {"normal", "uniform"}
            Their distribution under a true model.

        Returns
        -------
        Series or DataFrame
            For one source, laid out like its response, with NaN where nothing was observed. For
            several, a Series indexed by `source`, `row` and `trait`. An occupancy site has one
            residual, on its first visit's row. Point records are counted on the nearest background
            row.

        Examples
        --------
        >>> import isdm
        >>> fit = isdm.fit("value ~ 0 + trait + trait:env", isdm.datasets.wetland())
        >>> bool(fit.residuals(scale="uniform").between(0, 1).all())
        True
        """
        return residuals.residuals(self._fitted, seed=seed, scale=scale)

    def conflict(
        self,
        n_boot: int = 400,
        terms: str | Sequence[str] | None = None,
        method: str = "bootstrap",
        *,
        seed: int | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Conflict:
        """Estimate each shared slope by source, and test the differences.

        Parameters
        ----------
        n_boot : int
            Data sets to simulate from the joint fit, on which the sources agree by construction.
        terms : str or list of str, optional
            The slopes to test, by term or by covariate. The others stay shared.
        method : {"bootstrap", "wald"}
            "wald" needs one refit and no simulation, but relies on a normal approximation.
        seed, n_jobs, progress
            As for `bootstrap`.

        Returns
        -------
        Conflict
            With `table`, the overall `p_value` and `plot()`. It prints its findings in words.

        Examples
        --------
        >>> import isdm
        >>> cells, sites = isdm.datasets.two_sources()
        >>> fit = isdm.fit("~ env", sources={
        ...     "records": isdm.PresenceOnly(cells, "records", area="area"),
        ...     "survey": isdm.Occupancy(sites, "detections", trials="visits", area="area"),
        ... })
        >>> fit.conflict(method="wald").p_value < 0.01
        True
        """
        return conflict.conflict(
            self._fitted, n_boot, terms, method, seed=seed, n_jobs=n_jobs, progress=progress
        )

    def dispersion_test(
        self,
        n_boot: int = 400,
        *,
        seed: int | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Test each source for more variation than the model allows.

        Parameters
        ----------
        n_boot, seed, n_jobs, progress
            As for `bootstrap`.

        Returns
        -------
        DataFrame
            `source`; `statistic`, which is Pearson's over its degrees of freedom, or for occupancy
            MacKenzie and Bailey's; `p_value`, small if the source is too variable; `ratio`, the
            statistic over its mean in the simulations (c-hat); `method` and `n_failed`.

        Examples
        --------
        >>> import isdm
        >>> fit = isdm.fit("value ~ 0 + trait + trait:env", isdm.datasets.wetland())
        >>> fit.dispersion_test(19)["p_value"].tolist()
        [0.05]
        """
        return dispersion.dispersion_test(
            self._fitted, n_boot, seed=seed, n_jobs=n_jobs, progress=progress
        )

    def cross_validate(
        self,
        folds: cross_validation.Folds = 5,
        *,
        leave_out_sources: bool = True,
        seed: int | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Refit without each fold in turn, and score the predictions for it.

        Parameters
        ----------
        folds : SpatialFolds, int, str, callable, array or dict
            From `isdm.spatial_folds`; a number of such folds; a column that every table has; a
            function from a table to its rows' folds; a label for each row; or any of the last three
            by source. A ``latent()`` unit or an occupancy site is held out whole, from every source
            at once.
        leave_out_sources : bool
            Also fit without each source in turn, to show whether it helps to predict the others.
        seed, n_jobs, progress
            As for `bootstrap`.

        Returns
        -------
        DataFrame
            `model` ("joint", or such as "without records"), `source`, `trait`, `n` (held-out
            observations or point records), `log_score` (their mean log-probability, with new
            effects integrated out), `auc` (over pairs within a fold) and `status`, which says what
            is missing. A model knows neither the level nor the detection of a source that it left
            out, so there it has no log score, and its AUC ranks by intensity times area.

        Examples
        --------
        >>> import isdm
        >>> cells, sites = isdm.datasets.two_sources()
        >>> fit = isdm.fit("~ env", sources={
        ...     "records": isdm.PresenceOnly(cells, "records", area="area", bias="~ access"),
        ...     "survey": isdm.Occupancy(sites, "detections", trials="visits", area="area"),
        ... })
        >>> fit.cross_validate(2)["model"].unique().tolist()
        ['joint', 'without records', 'without survey']
        """
        return cross_validation.cross_validate(
            self._fitted, folds, leave_out_sources=leave_out_sources, seed=seed, n_jobs=n_jobs,
            progress=progress,
        )  # fmt: skip
