"""Expected numbers over a region, with intervals that respect the correlation between cells."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from isdm.arrays import Array, Mask
from isdm.engine.workers import working
from isdm.errors import DataError
from isdm.inference.fitted import Fitted
from isdm.inference.intervals import normal_quantile
from isdm.inference.prediction.delta_method import Errors
from isdm.inference.prediction.linear import linear_predictor
from isdm.inference.prediction.request import Request, extrapolated
from isdm.inference.prediction.scales import through_link
from isdm.inference.user_rows import species_column
from isdm.sources.columns import name_rows

if TYPE_CHECKING:
    from isdm.geo import Grid


def total(
    fitted: Fitted,
    cells: Grid | pd.DataFrame,
    region: ArrayLike | None = None,
    *,
    area: str | float = "area",
    area_unit: str | None = None,
    exclude: Collection[str] | None = None,
    species: Any = None,
    alpha: float = 0.05,
) -> pd.DataFrame:
    """The table of `Fit.total`."""
    request = Request.of(fitted, area=area, area_unit=area_unit, exclude=exclude, species=species)
    quantile = normal_quantile(alpha)
    request.refuse_relative(request.species, "A total")
    _check_units(request, cells)
    sums = _Sums(request)
    with working(), np.errstate(all="ignore"):
        for rows in _rows_within(request, cells, region):
            sums.add(rows)
        if not sums.gradients.size:
            raise DataError("The region holds no cell. Give region= a True for each cell to sum.")
        estimate, error = sums.estimate, np.sqrt(sums.variance())
        factor = np.exp(quantile * error / estimate)
        columns = {
            "trait": species_column(fitted.model, np.arange(len(estimate))),
            "estimate": estimate,
            "std_error": error,
            "lower": estimate / factor,
            "upper": estimate * factor,
            "extrapolated": sums.extrapolated / estimate,
        }
    return pd.DataFrame(columns)[request.species & (estimate > 0)].reset_index(drop=True)


class _Sums:
    """The totals so far, and how they respond to each thing that is uncertain."""

    def __init__(self, request: Request) -> None:
        problem = request.fitted.problem
        self.request, self.errors = request, Errors(request.fitted)
        self.estimate, self.extrapolated = np.zeros((2, problem.n_species))
        self.gradients = np.zeros((problem.n_species, 0))
        self.by_unit = np.zeros((problem.n_species, problem.local.n_units if problem.local else 0))
        self.beyond = np.zeros((problem.n_species, len(problem.effects)))

    def add(self, rows: pd.DataFrame) -> None:
        encoded = self.request.encode(rows)
        predictor = linear_predictor(self.request.fitted, encoded)
        # Estimated effects are shrunk, so their sum falls short unless what is left is integrated.
        whole = replace(predictor, variance=predictor.variance + predictor.unit_variance)
        quantity = through_link(whole)
        expected = quantity.transform(quantity.value)
        if (gaps := np.isnan(encoded.gather(expected))).any():
            where = name_rows(rows.index, np.unique(encoded.cells()[0][gaps]))
            raise DataError(
                f"The total would fall short, since some cells lack a covariate or an area: "
                f"{where}. Fill them in, or leave them out with region=."
            )
        expected = np.where(encoded.valid, expected, 0)
        self.estimate += expected.sum(axis=1)
        self.extrapolated += (expected * extrapolated(encoded)).sum(axis=1)
        gradients = self.errors.over_rows(quantity, expected)
        self.gradients = self.gradients + gradients if self.gradients.size else gradients
        if (unit := predictor.block.unit) is not None:
            known = unit < self.by_unit.shape[1]
            spread = (expected * np.sqrt(predictor.unit_variance))[:, known]
            np.add.at(self.by_unit.T, unit[known], spread.T)
        for effect, scale in predictor.beyond:
            self.beyond[:, effect] += (expected * scale).sum(axis=1)

    def variance(self) -> Array:
        """Beyond its mesh a field counts as one value, which errs on the wide side."""
        independent = (self.by_unit**2).sum(axis=1) + (self.beyond**2).sum(axis=1)
        return self.errors.of_gradients(self.gradients) + independent


def _check_units(request: Request, cells: Grid | pd.DataFrame) -> None:
    model = request.fitted.model
    if model.family(None).link.name != "log":
        raise DataError(
            "A total sums intensity, but this model gives probabilities. Sum those of predict(), "
            "or fit the data as a source with an area, such as isdm.PresenceAbsence."
        )
    if model.area_unit is None:
        raise DataError(
            "A total needs to know what area the intensity is per. Fit with sources that have "
            "area= and area_unit=."
        )
    own = cells.attrs.get("area_unit") if isinstance(cells, pd.DataFrame) else cells.area_unit
    if request.area_unit is None and (own is None or request.area != "area"):
        raise DataError("A total needs the unit of the cells' area. Give area_unit=.")


def _rows_within(
    request: Request, cells: Grid | pd.DataFrame, region: ArrayLike | None
) -> Iterator[pd.DataFrame]:
    if isinstance(cells, pd.DataFrame):
        if isinstance(region, pd.Series) and not region.index.equals(cells.index):
            raise DataError("region must have the index of the table, in the same order.")
        blocks, inside = request.blocks(cells), _mask(region, len(cells))
    else:
        if region is not None and np.shape(region) == cells.mask.shape:
            region = np.asarray(region)[cells.mask]
        blocks = (rows for _, rows in cells.blocks(request.block_rows))
        inside = _mask(region, int(cells.mask.sum()))
    stop = 0
    for rows in blocks:
        start, stop = stop, stop + len(rows)
        if inside[start:stop].any():
            yield rows[inside[start:stop]]


def _mask(region: ArrayLike | None, n_cells: int) -> Mask:
    mask = np.ones(n_cells, bool) if region is None else np.asarray(region)
    if mask.dtype != bool or mask.shape != (n_cells,):
        raise DataError(f"region must hold True or False for each of the {n_cells:,} cells.")
    return mask
