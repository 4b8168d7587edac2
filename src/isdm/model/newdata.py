"""New rows -> observations laid out like the fitted ones."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from isdm.errors import DataError
from isdm.model.blocks import Structure
from isdm.model.grouping import rename
from isdm.model.reading import Positions, area_scale, needs_of, read_source
from isdm.sources import Observations, PresencePoints, Source
from isdm.sources.columns import Table, codes_or_values, first_few, label, snapshot, used_levels
from isdm.sources.kinds import SQUARE_METRES, check_choice
from isdm.sources.layout import lay_out
from isdm.sources.rows import Needs, Rows, read_rows
from isdm.sources.species import Listing


def read_new(
    model: Structure,
    newdata: pd.DataFrame | Source,
    source: str | None,
    exclude: frozenset[str],
    response: bool,
    area: tuple[str | float | None, str | None],
) -> Observations:
    """See `Model.encode`. `area` comes with its unit."""
    _check_request(model, source, exclude, response)
    template = None if source is None else model.spec.sources[source]
    if isinstance(newdata, Source):
        template, newdata = newdata, newdata.data
    elif response and isinstance(template, PresencePoints):
        raise DataError("Held-out points need their background: use PresenceOnly.from_points.")
    frame, lonlat = snapshot(newdata)
    if lonlat and any(field.projection is None for field in model.fields):
        raise DataError("The new data are in degrees, but the fit's are planar. Use to_crs().")
    table = Table(frame, "the new data")
    holder = template.background if response and isinstance(template, PresencePoints) else table
    categorical = {name: c.levels is not None for name, c in model.covariates.items()}
    needs = needs_of(model.parts, source, model.attributes, categorical, exclude)
    groups = (name for name in _group_columns(model, source) if name in holder)
    needs = replace(needs, groups=tuple(groups))
    positions = _species(model, table, template)
    _check_attributes(model, table, positions)
    if response and template is not None:
        covered = np.flatnonzero(model.covered[str(source)])
        rows = _with_response(model, template, table, needs, (covered, positions[1]), area)
    else:
        rows = _without_response(model, template, table, needs, positions, area, exclude)
    rows, unit = replace(rows, groups=rename(rows.groups, model.aliases)), None
    units = model.units
    if units is not None and units.part.reaches(source) and exclude.isdisjoint(units.columns):
        unit = units.codes(rows.groups, len(rows))
    data = lay_out(rows, needs, unit, len(model.species), model.attributes)
    # Excluded terms are still coded, since contrasts depend on them, and are then set to zero.
    unread = {name: covariate.constant() for name, covariate in model.covariates.items()}
    return replace(
        data,
        variables=unread | data.variables,
        visit_variables=unread | data.visit_variables,
        answered=response,
        y=data.y * data.complete if response else data.y,
        trials=data.trials * data.complete,
    )


def _check_request(
    model: Structure, source: str | None, exclude: frozenset[str], response: bool
) -> None:
    sources = list(model.spec.sources)
    if source not in sources and (response or source is not None):
        raise DataError(f"source must be one of {sources}, not {source!r}.")
    columns = [name for part in model.parts for name in part.formula.columns]
    areas = [s.area for s in model.spec.sources.values() if isinstance(s.area, str)]
    allowed = [name for name in dict.fromkeys(columns + areas) if name not in model.attributes]
    if unknown := sorted(exclude - set(allowed)):
        raise DataError(f"Cannot exclude {unknown}. The columns that can be are {allowed}.")


def _group_columns(model: Structure, source: str | None) -> list[str]:
    groupings = [model.units, *(random.grouping for random in model.random)]
    reaching = (g for g in groupings if g is not None and g.part.reaches(source))
    return list(dict.fromkeys(name for grouping in reaching for name in grouping.columns))


def _species(model: Structure, table: Table, template: Source | None) -> Positions:
    sources = [template, *model.spec.sources.values()]
    names = [template and template.trait, model.trait, *(s.trait for s in sources if s)]
    column = next((name for name in names if name and name in table), None)
    if column is None or not model.named:
        return np.arange(len(model.species)), None
    found = used_levels(table.labels(column))
    return Listing(found.levels, found.codes).within(model.species, column)


def _check_attributes(model: Structure, table: Table, positions: Positions) -> None:
    """A new value of an attribute would be ignored, since species keep their fitted ones."""
    codes = positions[1]
    for name, fitted in model.attributes.items():
        if codes is None or name not in table or fitted is model.attributes[model.trait]:
            continue
        if isinstance(fitted, np.ndarray):
            given = table.numbers(name)
            differs = ~np.isnan(given) & ~np.isclose(given, fitted[codes, 0], atol=0)
        else:
            given = table.labels(name).recode(fitted.levels, name).codes
            differs = (given >= 0) & (given != codes_or_values(fitted)[codes, 0])
        problem = "it was fitted as an attribute of the species, with other values. Drop it."
        table.refuse(differs & (codes >= 0), name, problem)


def _without_response(
    model: Structure,
    template: Source | None,
    table: Table,
    needs: Needs,
    positions: Positions,
    area: tuple[str | float | None, str | None],
    exclude: frozenset[str],
) -> Rows:
    size, unit = area
    if unit is not None:
        check_choice("area_unit", unit, SQUARE_METRES)
        if not model.converts_area(template):
            raise DataError(
                f"An area in {unit} cannot be converted: no source that sets the level of "
                "intensity has an area_unit."
            )
    trials = None if template is None else template.option("trials")
    if template is not None:
        unit = unit or template.area_unit
        size = template.area if size is None and template.area not in exclude else size
    trials = None if isinstance(trials, str) and trials not in table else trials
    scale = 1.0 if size is None else area_scale(unit, model.spec.area_unit)
    return read_rows(table, needs, positions, area=size, scale=scale, trials=trials)


def _with_response(
    model: Structure,
    template: Source,
    table: Table,
    needs: Needs,
    positions: Positions,
    area: tuple[str | float | None, str | None],
) -> Rows:
    """`positions` list the species that the source covered, whether or not they occur here."""
    if area[0] is not None:
        template = replace(template, area=area[0], area_unit=area[1] or template.area_unit)
    expression, (covered, codes) = model.parts[0].formula.response, positions
    several = codes is None and len(covered) > 1 and not isinstance(template, PresencePoints)
    if several or isinstance(template.response, tuple):
        # Wide data, in which a species without a column was not looked for.
        names = {model.species[s] for s in covered}
        columns = [name for name in table.frame.columns if label(name) in names]
        if not columns:
            raise DataError(f"The new data have no response column for {first_few(sorted(names))}.")
        positions = Listing(tuple(map(label, columns))).within(model.species, model.trait)
        template, expression = replace(template, response=columns), None
    rows = read_source(model.spec, template, table, needs, positions, expression)
    return rows if rows.site is None else rows.take(rows.complete)
