"""The part of a `Fit` that predicts and simulates."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import pandas as pd

from isdm.inference import occupancy, prediction, simulation
from isdm.inference.fitted import Fitted
from isdm.results import raster

if TYPE_CHECKING:
    from os import PathLike
    from pathlib import Path

    from numpy.typing import ArrayLike

    from isdm.geo import Grid
    from isdm.inference.prediction.given import Given


class Predictions:
    """What the model expects at new rows, over a grid, and at the fitted rows."""

    _fitted: Fitted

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
        """Predict at new rows, with intervals.

        Known units and groups use their estimated effects, and new ones are integrated out. A field
        enters at its posterior mean and widens the interval.

        Parameters
        ----------
        newdata : DataFrame, optional
            By default the fitted rows: those of `source`, or of each source in turn.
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
            What was seen at the units of `newdata`: species whose responses `newdata` holds, or a
            table of observations. The units' latent effects are inferred from these alone.
        species : list, optional
            Return only these species.
        alpha : float
            The intervals cover ``1 - alpha``.

        Returns
        -------
        DataFrame
            `trait`, `estimate`, `std_error`, `lower`, `upper` and `extrapolated`, indexed like
            `newdata`, with every species for each row unless the row names one. A row that lacks a
            covariate has NaN. If some intensities are only relative, the column `relative` marks
            them. ``attrs["scale"]`` says what the estimates are.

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

        Each species has three bands, named as in ``"wren:estimate"``, ``"wren:std_error"`` and
        ``"wren:extrapolated"``, with " (relative)" added where intensity is only relative. The last
        three, for ``"richness"``, sum the other species' probabilities of presence. Values are
        32-bit floats, with NaN for no data.

        Parameters
        ----------
        grid : Grid
        path : str or Path
            A file that is there already is replaced once the new one is complete.
        type, source, area, area_unit, exclude, species
            As for `predict`. With ``area="area"``, counts, presence and richness are per cell.
        progress : bool, optional
            By default, a bar on long jobs on a terminal or in a notebook.

        Examples
        --------
        >>> import isdm
        >>> fit = isdm.fit("value ~ 0 + trait + trait:env", isdm.datasets.wetland())
        >>> import tempfile
        >>> grid = isdm.Grid.from_bounds((0, 0, 3, 2), 1)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fit.predict_raster(grid, f"{folder}/map.tif", exclude=["env"]).name
        'map.tif'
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
            Which rows of the table, or of ``grid.to_frame()``, to sum. For a grid it may also be
            height by width.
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

        Examples
        --------
        >>> import isdm
        >>> plots = isdm.Counts(pd.DataFrame({"rail": [1, 3, 2]}), "rail", area=1, area_unit="ha")
        >>> fit = isdm.fit("~ 1", sources={"plots": plots})
        >>> cells = pd.DataFrame({"area": [0.2, 0.3]})
        >>> fit.total(cells, area_unit="km2")["estimate"].round().tolist()
        [100.0]
        """
        return prediction.total(
            self._fitted, cells, region, area=area, area_unit=area_unit, exclude=exclude,
            species=species, alpha=alpha,
        )  # fmt: skip

    def occupancy(self, source: str | None = None) -> pd.DataFrame:
        """The probability that each site is occupied, given its detections.

        It is one where the species was detected. With ``latent()``, the other species and sources
        at the site inform it too.

        Parameters
        ----------
        source : str, optional
            An `Occupancy` source. The only one need not be named.

        Returns
        -------
        DataFrame
            A row per site and species, indexed like the site's first row of the source's table:
            the `site` column if there is one, `trait`, `detected` and `estimate`.

        Examples
        --------
        >>> import isdm
        >>> cells, sites = isdm.datasets.two_sources()
        >>> fit = isdm.fit("~ env", sources={
        ...     "records": isdm.PresenceOnly(cells, "records", area="area", bias="~ access"),
        ...     "survey": isdm.Occupancy(sites, "detections", trials="visits", area="area"),
        ... })
        >>> fit.occupancy().groupby("detected")["estimate"].min().eq(1).tolist()
        [False, True]
        """
        return occupancy.occupancy(self._fitted, source)

    def simulate(
        self, n: int = 1, seed: int | None = None
    ) -> pd.DataFrame | dict[str, pd.DataFrame]:
        """Draw `n` new sets of responses at the fitted rows.

        Units, groups and fields get new effects. The species stay who they are: their own slopes,
        from ``pooled()`` or ``(1 + x | trait)``, keep their estimates.

        Parameters
        ----------
        n : int
        seed : int, optional
            Without one, each call gives other numbers.

        Returns
        -------
        DataFrame, or with several sources a dict of them by name
            Indexed like the fitted table, with NaN where that gave no observation. For long data or
            one species the columns are ``0 .. n - 1``. For wide data they are ``(simulation,
            trait)``, so that ``result[0]`` is laid out like the response. Point records come as
            counts on the background's rows.

        Examples
        --------
        >>> import isdm
        >>> fit = isdm.fit("value ~ 0 + trait + trait:env", isdm.datasets.wetland())
        >>> fit.simulate(3, seed=1).shape
        (1800, 3)
        """
        return simulation.simulate(self._fitted, n, seed=seed)
