"""The result of a fit: thin methods over `inference` and `diagnostics`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

from isdm.diagnostics.health.runaway import warn_of_failure
from isdm.inference import resampling, subsets
from isdm.plot.accessor import Plots
from isdm.results import saving
from isdm.results.checks import Checks
from isdm.results.estimates import Estimates
from isdm.results.predictions import Predictions

if TYPE_CHECKING:
    from os import PathLike
    from pathlib import Path

    from isdm.formula import Functions


class Fit(Estimates, Predictions, Checks):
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

    def refit(
        self,
        sources: str | Sequence[str] | None = None,
        *,
        seed: int | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Fit:
        """Fit the same model to some of its sources, by default all.

        The method, the unit of area and transforms such as ``scale()`` stay as they were fitted, so
        the slopes can be compared. Sources keep their order, since the first survey is the anchor.

        Parameters
        ----------
        sources : str or list of str, optional
        seed, n_jobs, progress
            As for `isdm.fit`.

        Examples
        --------
        >>> import isdm
        >>> cells, sites = isdm.datasets.two_sources()
        >>> fit = isdm.fit("~ env", sources={
        ...     "records": isdm.PresenceOnly(cells, "records", area="area", bias="~ access"),
        ...     "survey": isdm.Occupancy(sites, "detections", trials="visits", area="area"),
        ... })
        >>> fit.refit("survey").coverage().columns.tolist()
        ['survey']
        """
        fitted = subsets.refit(self._fitted, sources, seed=seed, n_jobs=n_jobs, progress=progress)
        warn_of_failure(fitted)
        return Fit(fitted)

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

        Examples
        --------
        >>> import isdm
        >>> fit = isdm.fit("value ~ 0 + trait + trait:env", isdm.datasets.wetland())
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fit.save(f"{folder}/wetland.isdm").name
        'wetland.isdm'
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

        Examples
        --------
        >>> import isdm
        >>> fit = isdm.fit("value ~ 0 + trait + trait:env", isdm.datasets.wetland())
        >>> fit.bootstrap(lambda refit: refit.params, 5, seed=1).replicates.shape
        (5, 12)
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
