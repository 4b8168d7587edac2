"""The result of a fit: thin methods over `inference` and `diagnostics`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from isdm.diagnostics import conflict, cross_validation, dispersion, residuals
from isdm.diagnostics.health import report
from isdm.inference import occupancy, prediction, resampling, simulation, subsets
from isdm.plot.accessor import Plots
from isdm.results import raster, saving
from isdm.results.estimates import Estimates

if TYPE_CHECKING:
    from os import PathLike
    from pathlib import Path

    from numpy.typing import ArrayLike

    from isdm.diagnostics.conflict.result import Conflict
    from isdm.formula import Functions
    from isdm.geo import Grid
    from isdm.inference.prediction.given import Given


class Fit(Estimates):
    """A fitted model, as `isdm.fit` returns it. It never changes.

    Examples
    --------
    >>> import isdm
    >>> wetland = isdm.datasets.wetland()
    >>> fit = isdm.fit("value ~ trait * env + latent(0 + trait | cell_id, d = 1)", wetland)
    >>> fit.converged, fit.nobs, fit.n_params
    (True, 1800, 24)
    >>> fit.conf_int().shape, fit.loadings().shape, fit.scores().shape, len(fit.correlations())
    ((12, 2), (6, 1), (300, 1), 15)
    """

    def __repr__(self) -> str:
        state = f"llf={self.llf:.2f}" if self.converged else "not converged"
        return f"Fit({self.formula!r}, {len(self.species)} species, nobs={self.nobs}, {state})"

    @property
    def plot(self) -> Plots:
        """`coefficients`, `correlations`, `ordination`, `response`, `residuals` and `map`."""
        return Plots(self._fitted)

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

    def predict(
        self,
        newdata: pd.DataFrame | None = None,
        type: str = "response",
        source: str | None = None,
        *,
        area: str | float | None = None,
        area_unit: str | None = None,
        exclude: Collection[str] | None = None,
        given: Given | None = None,
        species: Any = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Predict at new rows, with ``1 - alpha`` intervals.

        Known units and groups use their estimated effects, and new ones are integrated out. A
        field enters at its posterior mean and widens the interval.

        Parameters
        ----------
        newdata : DataFrame, optional
            By default the fitted rows.
        type : {"response", "link", "presence", "detection"}
            The main formula through its link, without recording bias; the linear predictor; the
            probability of at least one individual; or that of detection on a visit.
        source : str, optional
            Predict what this source would observe, with its bias, area and detection.
        area : str or float, optional
            A column or a number. By default the source's, and without a source one unit of area.
        area_unit : {"m2", "ha", "km2"}, optional
        exclude : list of str, optional
            Leave out the terms and offsets that use these columns.
        given : list of species, DataFrame, or dict of either by source, optional
            What was seen at the units of `newdata`: species whose responses it holds, or a table.
        species : list, optional
            Return only these.
        alpha : float

        Returns
        -------
        DataFrame
            `trait`, `estimate`, `std_error`, `lower`, `upper` and `extrapolated`, indexed like
            `newdata`, with every species for each row unless the row names one.

        Examples
        --------
        >>> import isdm
        >>> fit = isdm.fit("value ~ 0 + trait + trait:env", isdm.datasets.wetland())
        >>> fit.predict(pd.DataFrame({"env": [0, 9]}), species=["rail"])["extrapolated"].tolist()
        [False, True]
        """
        return prediction.predict(
            self._fitted, newdata, type, source, area=area, area_unit=area_unit, exclude=exclude,
            given=given, species=species, alpha=alpha,
        )  # fmt: skip

    def predict_raster(
        self,
        grid: Grid,
        path: str | PathLike[str],
        type: str = "response",
        source: str | None = None,
        *,
        area: str | float | None = None,
        area_unit: str | None = None,
        exclude: Collection[str] | None = None,
        species: Any = None,
        progress: bool | None = None,
    ) -> Path:
        """Write `predict` at ``grid.to_frame()`` as a GeoTIFF, and return its path.

        Each species has three bands, named as in "wren:estimate", "wren:std_error" and
        "wren:extrapolated". The last three bands are for expected richness.

        Parameters
        ----------
        grid : Grid
        path : str or Path
            A file that is there already is replaced once the new one is complete.
        type, source, area, area_unit, exclude, species
            As for `predict`. With ``area="area"``, counts, presence and richness are per cell.
        progress : bool, optional
        """
        return raster.predict_raster(
            self._fitted, grid, path, type, source, area=area, area_unit=area_unit,
            exclude=exclude, species=species, progress=progress,
        )  # fmt: skip

    def total(
        self,
        cells: Grid | pd.DataFrame,
        region: ArrayLike | None = None,
        *,
        area: str | float = "area",
        area_unit: str | None = None,
        exclude: Collection[str] | None = None,
        species: Any = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Each species' intensity, summed over a region. It needs a survey of known area.

        Parameters
        ----------
        cells : Grid or DataFrame
        region : array of bool, optional
            Which rows of the table, or of ``grid.to_frame()``, to sum.
        area : str or float
            Each cell's area.
        area_unit : {"m2", "ha", "km2"}, optional
            Needed unless the cells come from a grid with a reference system.
        exclude, species, alpha
            As for `predict`.

        Returns
        -------
        DataFrame
            `trait`, `estimate`, `std_error`, `lower`, `upper`, and the share of the estimate that
            comes from `extrapolated` cells.
        """
        return prediction.total(
            self._fitted, cells, region, area=area, area_unit=area_unit, exclude=exclude,
            species=species, alpha=alpha,
        )  # fmt: skip

    def occupancy(self, source: str | None = None) -> pd.DataFrame:
        """The probability that each site is occupied, given its detections.

        Parameters
        ----------
        source : str, optional
            An `Occupancy` source. The only one need not be named.

        Returns
        -------
        DataFrame
            A row per site and species: the site, `trait`, `detected` and `estimate`.
        """
        return occupancy.occupancy(self._fitted, source)

    def simulate(
        self, n: int = 1, seed: int | None = None
    ) -> pd.DataFrame | dict[str, pd.DataFrame]:
        """Draw `n` new sets of responses at the fitted rows, with new units, groups and fields.

        Returns
        -------
        DataFrame, or with several sources a dict of them by name
            Indexed like the fitted table. ``result[0]`` is laid out like the response.
        """
        return simulation.simulate(self._fitted, n, seed=seed)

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
            Laid out like the response; for several sources, indexed by source, row and species.
        """
        return residuals.residuals(self._fitted, seed=seed, scale=scale)

    def refit(
        self,
        sources: str | Sequence[str] | None = None,
        *,
        seed: int | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Fit:
        """The same model on some of its sources, by name. The other keywords are as for `fit`."""
        return Fit(
            subsets.refit(self._fitted, sources, seed=seed, n_jobs=n_jobs, progress=progress)
        )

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
        """Test each source for more variation than the model allows; keywords as for `bootstrap`.

        Returns
        -------
        DataFrame
            `source`, `statistic` (Pearson's over its degrees of freedom, or MacKenzie and Bailey's
            for occupancy), `p_value`, `ratio` (c-hat), `method` and `n_failed`.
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
            function from a table to its rows' folds; a label for each row; or a dict by source.
        leave_out_sources : bool
            Also fit without each source in turn, to show whether it helps to predict the others.
        seed, n_jobs, progress
            As for `bootstrap`.

        Returns
        -------
        DataFrame
            `model` ("joint", or such as "without records"), `source`, `trait`, `n`, the mean
            held-out `log_score`, `auc`, and `status`, which says what is missing.
        """
        return cross_validation.cross_validate(
            self._fitted, folds, leave_out_sources=leave_out_sources, seed=seed, n_jobs=n_jobs,
            progress=progress,
        )  # fmt: skip

    def save(self, path: str | PathLike[str], *, keep: Collection[Any] = ()) -> Path:
        """Write the fit as one file for `isdm.load`, and return its path.

        The file holds the fitted data: the index, the columns that the model uses, and
        coordinates. Other columns are left out.

        Parameters
        ----------
        path : str or Path
            A file that is there already is replaced once the new one is complete.
        keep : list of str, optional
            Further columns to store, such as one that names folds.
        """
        return saving.save(self._fitted, path, keep)

    def bootstrap(
        self,
        statistic: Callable[[Fit], Any],
        n_boot: int = 200,
        *,
        seed: int | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> resampling.Bootstrap:
        """Simulate from the fit, refit, and apply `statistic`, `n_boot` times.

        Parameters
        ----------
        statistic : callable
            Takes a `Fit`, and returns a number, an array or a Series.
        n_boot : int
        seed : int, optional
            The numbers depend on it alone, whatever `n_jobs` is.
        n_jobs : int, optional
            Processes to use. By default, all cores once the job is long enough to gain by them.
        progress : bool, optional
            Whether to show a progress bar. By default long jobs show one.

        Returns
        -------
        Bootstrap
            With `observed`, `replicates`, `n_failed`, `std_error`, `p_value` and `conf_int()`.
        """
        return resampling.bootstrap(
            self._fitted, statistic, n_boot, wrap=Fit, seed=seed, n_jobs=n_jobs, progress=progress
        )


def load(path: str | PathLike[str], *, functions: Functions | None = None) -> Fit:
    """Read a fit that `Fit.save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or Path
    functions : mapping of str to callable, optional
        Your own functions that the formulas call, as they were given to `fit`.

    Raises
    ------
    DataError
        If the file is truncated, altered, oversized or from a newer isdm.
    FormulaError
        If one of your functions is missing.

    Examples
    --------
    >>> import isdm, tempfile
    >>> fit = isdm.fit("value ~ 0 + trait + env", isdm.datasets.wetland())
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     loaded = isdm.load(fit.save(f"{folder}/wetland.isdm"))
    >>> loaded.tidy().equals(fit.tidy())
    True
    """
    return Fit(saving.load(path, functions))
