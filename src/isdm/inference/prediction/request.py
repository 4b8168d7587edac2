"""What a user asks to have predicted, checked once and applied to blocks of rows."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from isdm.arrays import Mask
from isdm.errors import DataError
from isdm.inference.fitted import Fitted
from isdm.inference.prediction import scales
from isdm.inference.prediction.linear import LinearPredictor
from isdm.model import Encoded, Model
from isdm.sources import Occupancy
from isdm.sources.columns import first_few, label
from isdm.sources.kinds import check_choice

BLOCK_CELLS = 250_000
BLOCK_ROWS = 25_000


def chosen_species(model: Model, names: Any, keyword: str) -> Mask:
    """Which species `names` lists; all of them for None."""
    if names is None:
        return np.ones(len(model.species), bool)
    labels = [label(name) for name in (names if pd.api.types.is_list_like(names) else [names])]
    if (unknown := [name for name in labels if name not in model.species]) or not labels:
        raise DataError(
            f"{keyword} must name species among {first_few(model.species)}, not "
            f"{first_few(unknown) or 'none'}. The fit's .species lists them."
        )
    return np.isin(model.species, labels)


@dataclass(frozen=True)
class Request:
    """The keywords of `predict`. Make one with `of`."""

    fitted: Fitted
    type: str
    source: str | None
    area: str | float | None
    area_unit: str | None
    exclude: frozenset[str]
    species: Mask

    @classmethod
    def of(
        cls,
        fitted: Fitted,
        type: str = "response",
        source: str | None = None,
        area: str | float | None = None,
        area_unit: str | None = None,
        exclude: Collection[str] | None = None,
        species: Any = None,
    ) -> Request:
        check_choice("type", type, ["response", "link", "presence", "detection"])
        sources = fitted.model.spec.sources
        if source is not None and source not in list(sources):
            raise DataError(f"source must be one of {list(sources)}, not {source!r}.")
        if area_unit is not None and area is None and source is None:
            raise DataError("area_unit is given without an area. Add area=.")
        excluded = frozenset(
            [exclude] if isinstance(exclude, str) else () if exclude is None else exclude
        )
        if type == "detection":
            source = occupancy_source(fitted.model, source)
            area, excluded = 1.0, excluded | _state_columns(fitted.model, source)
        chosen = chosen_species(fitted.model, species, "species")
        return cls(fitted, type, source, area, area_unit, excluded, chosen)

    @property
    def relative(self) -> Mask:
        """The species predicted only up to a factor. What their records would be is absolute."""
        model = self.fitted.model
        # A source without a formula of its own sees the ecology as it is, for any species.
        return model.relative & all(part.name != self.source for part in model.parts[1:])

    @property
    def block_rows(self) -> int:
        return min(max(BLOCK_CELLS // len(self.species), 1), BLOCK_ROWS)

    def blocks(self, table: pd.DataFrame) -> Iterator[pd.DataFrame]:
        for start in range(0, len(table), self.block_rows):
            yield table.iloc[start : start + self.block_rows]

    def encode(self, rows: pd.DataFrame) -> Encoded:
        model, area, unit = self.fitted.model, self.area, self.area_unit
        source = None if self.source is None else model.spec.sources[self.source]
        if area is None and source is not None:
            area = source.area
        if (
            unit is None
            and isinstance(area, str)
            and area == "area"
            and model.converts_area(source)
        ):
            unit = rows.attrs.get("area_unit")  # a grid's tables say what their areas are in
        return model.encode(rows, self.source, exclude=self.exclude, area=self.area, area_unit=unit)

    def quantity(self, predictor: LinearPredictor) -> scales.Quantity:
        table = self.fitted.table
        if self.type == "link":
            return scales.on_link_scale(predictor)
        if self.type == "presence":
            return scales.presence(predictor, table)
        if self.type == "detection":
            return scales.detection(predictor, table)
        if self.source is None:
            return scales.through_link(predictor)
        return scales.observation(predictor, table)

    def refuse_relative(self, asked: Mask, what: str) -> None:
        if (refused := asked & self.relative).any():
            names = first_few(np.array(self.fitted.model.species)[refused].tolist())
            raise DataError(
                f"{what} needs absolute intensity, but no survey covers {names}, and records alone "
                "give only relative intensity. Add a survey, choose other species with species=, "
                "or name a source to predict its records."
            )

    def describe(self) -> str:
        """What the estimates are, in words."""
        model = self.fitted.model
        if self.type != "response":
            return "linear predictor" if self.type == "link" else f"probability of {self.type}"
        if self.source is not None:
            return f"expected observation of {self.source}"
        if model.family(None).link.name != "log":
            return "probability"
        if model.spec.one_table or self.area is not None:
            return "expected count"
        return f"intensity per {'plot' if model.per_plot else model.area_unit or 'unit area'}"


def occupancy_source(model: Model, source: str | None) -> str:
    """The occupancy source that is named, or the only one."""
    names = [name for name, found in model.spec.sources.items() if isinstance(found, Occupancy)]
    if source is None and len(names) == 1:
        return names[0]
    if source is None or source not in names:
        remedy = f"Give source= as one of {names}." if names else "This model has none."
        raise DataError(f"Detection and occupancy belong to an Occupancy source. {remedy}")
    return source


def _state_columns(model: Model, source: str) -> set[str]:
    """The columns that detection does without, which new data for it need not have."""
    state, visits = (
        {name for part in model.parts_of(source, by_visit) for name in part.formula.columns}
        for by_visit in (False, True)
    )
    return state - visits - set(model.attributes)


def extrapolated(encoded: Encoded) -> Mask:
    """The cells ``(1|S, R)`` beyond the fitted range of a covariate, or beyond a mesh."""
    return encoded.extrapolated | np.any(list(encoded.outside.values()), axis=0)
