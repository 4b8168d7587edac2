"""Predictions with intervals, as a table."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from isdm.engine.memory import require
from isdm.engine.workers import working
from isdm.errors import DataError
from isdm.inference.fitted import Fitted
from isdm.inference.intervals import normal_quantile
from isdm.inference.prediction.delta_method import Errors
from isdm.inference.prediction.given import Evidence, Given, condition
from isdm.inference.prediction.linear import linear_predictor
from isdm.inference.prediction.request import Request, extrapolated
from isdm.inference.user_rows import species_column, user_table

NUMBERS = ["estimate", "std_error", "lower", "upper"]


def predict(
    fitted: Fitted,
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
    """The table of `Fit.predict`, built a block of rows at a time."""
    request = Request.of(fitted, type, source, area, area_unit, exclude, species)
    quantile, model, errors = normal_quantile(alpha), fitted.model, Errors(fitted)
    if newdata is None:
        names = list(model.spec.sources) if request.source is None else [request.source]
        tables = {name: user_table(model, name) for name in names}
    elif isinstance(newdata, pd.DataFrame):
        tables = {"": newdata}
    else:
        raise DataError(f"newdata must be a DataFrame, not {newdata.__class__.__name__}.")
    parts = []
    with working(), np.errstate(all="ignore"):
        for name, table in tables.items():
            per_row = 1 if model.trait in table else request.species.sum()
            require(100 * len(table) * per_row, "this table of predictions")
            evidence = None
            if given is not None:
                table, evidence = condition(fitted, table, given, source, request.exclude)
            for rows in request.blocks(table):
                part = _predict_rows(request, rows, errors, evidence, quantile)
                parts.append(part.assign(source=name) if len(tables) > 1 else part)
    result = pd.concat(parts) if parts else _no_rows(fitted, table.index)
    result.attrs = {"scale": request.describe()}
    return result


def _predict_rows(
    request: Request, rows: pd.DataFrame, errors: Errors, evidence: Evidence | None, quantile: float
) -> pd.DataFrame:
    fitted, encoded = request.fitted, request.encode(rows)
    position, species = encoded.cells()
    if request.type == "presence":
        named = np.isin(np.arange(len(request.species)), species)
        request.refuse_relative(named & request.species, "The probability of presence")
    given = None if evidence is None else evidence.at(encoded)
    quantity = request.quantity(linear_predictor(fitted, encoded, given))
    value, error = quantity.value, np.sqrt(errors.variance(quantity))
    numbers = [
        quantity.transform(value),
        quantity.stretch() * error,
        quantity.transform(value - quantile * error),
        quantity.transform(value + quantile * error),
    ]
    columns: dict[str, Any] = {"trait": species_column(fitted.model, species)}
    columns |= dict(zip(NUMBERS, map(encoded.gather, numbers), strict=True))
    columns["extrapolated"] = encoded.gather(1.0 * extrapolated(encoded)) == 1
    if request.relative.any():
        columns["relative"] = request.relative[species] & (species >= 0)
    table = pd.DataFrame(columns, rows.index[position])
    return table if request.species.all() else table[request.species[species] & (species >= 0)]


def _no_rows(fitted: Fitted, index: pd.Index) -> pd.DataFrame:
    trait = species_column(fitted.model, np.zeros(0, int))
    columns = dict.fromkeys(NUMBERS, np.zeros(0)) | {"extrapolated": np.zeros(0, bool)}
    return pd.DataFrame({"trait": trait, **columns}, index)
