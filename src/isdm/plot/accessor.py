"""``fit.plot``: the public face of the plots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from isdm.diagnostics.correlations import correlations
from isdm.inference.fitted import Fitted
from isdm.plot.associations import plot_correlations, plot_ordination
from isdm.plot.coefficients import plot_coefficients
from isdm.plot.maps import plot_map
from isdm.plot.residuals import plot_residuals
from isdm.plot.response import plot_response

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from isdm.geo import Grid


@dataclass(frozen=True, eq=False, repr=False)
class Plots:
    """The plots of a fit. One that has a single panel can draw on an `ax`, and then returns it.

    Examples
    --------
    >>> import isdm
    >>> fit = isdm.fit("value ~ 0 + trait + trait:env", isdm.datasets.wetland())
    >>> fit.plot.response("env").axes[0].get_ylabel()
    'expected count'
    """

    _fitted: Fitted

    def coefficients(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        species: Any = None,
        alpha: float = 0.05,
        ax: Axes | None = None,
    ) -> Figure | Axes:
        """Estimates with ``1 - alpha`` intervals: a panel per term, and one for shared slopes.

        Parameters
        ----------
        terms : str or list of str, optional
            From the `term` column of `tidy`. By default all but "Intercept".
        species : list, optional
        """
        return plot_coefficients(self._fitted, terms, species, alpha, ax)

    def correlations(self, *, alpha: float = 0.05, ax: Axes | None = None, **options: Any) -> Axes:
        """A heat map of `Fit.correlations`, which takes the `options`.

        Pairs whose interval excludes zero are marked. Above 12 species, alike ones sit together.
        """
        return plot_correlations(correlations(self._fitted, alpha=alpha, **options), alpha, ax)

    def ordination(self, factors: Sequence[int] | None = None, *, ax: Axes | None = None) -> Axes:
        """Units' scores with species' loadings as arrows; for one factor, the loadings as bars.

        Parameters
        ----------
        factors : one or two int, optional
            Counted from 1. By default the first two.
        """
        return plot_ordination(self._fitted, factors, ax)

    def response(
        self,
        term: str,
        *,
        type: str = "response",
        source: str | None = None,
        species: Any = None,
        alpha: float = 0.05,
        ax: Axes | None = None,
    ) -> Figure | Axes:
        """Predictions over the fitted range of a covariate. Up to seven species share a panel.

        Other covariates stay at their median or commonest level. Offsets and fields are left out.

        Parameters
        ----------
        term : str
            A column that the formula uses: "env", also for ``poly(env, 2)``.
        type, source, species, alpha
            As for `Fit.predict`. A source observes its median area.
        """
        return plot_response(self._fitted, term, type, source, species, alpha, ax)

    def residuals(self, *, species: Any = None, seed: int | None = None) -> Figure:
        """For each source, `Fit.residuals` against normal quantiles and against fitted values."""
        return plot_residuals(self._fitted, species, seed)

    def map(
        self,
        grid: Grid,
        *,
        value: str = "estimate",
        species: Any = None,
        ax: Axes | None = None,
        **options: Any,
    ) -> Figure | Axes:
        """A map for each species, hatched where the prediction extrapolates.

        Parameters
        ----------
        grid : Grid
        value : {"estimate", "std_error", "lower", "upper"}
        species, **options
            As for `Fit.predict`, such as ``type="presence"`` or ``exclude=["access"]``.
        """
        return plot_map(self._fitted, grid, value, species, ax, **options)
