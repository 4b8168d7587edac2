"""Records and their background -> the rows of one point process."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from isdm.arrays import Array, Index
from isdm.errors import DataError
from isdm.sources.columns import Table, as_categories, concatenate, is_missing, pick
from isdm.sources.coordinates import Projection, in_degrees
from isdm.sources.kinds import PresencePoints
from isdm.sources.rows import Needs, Rows, read_rows


def read_points(
    source: PresencePoints,
    title: str,
    needs: Needs,
    species: tuple[Index, Index | None],
    scale: float,
) -> Rows:
    """Background rows (no record, one trial), followed by the records (one each, no trial).

    A record on a unit or mesh node that no background area supports would make the likelihood
    unbounded, so it takes its groups and coordinates from the nearest background row.
    """
    listed, codes = species
    region = Table(source.background, f"the background of {title}")
    points = Table(source.data, f"the records of {title}")
    if not len(points) or not len(region):
        raise DataError(f"Both records and background rows are needed in {title}: {source!r}.")
    background = read_rows(region, needs, (listed, None), area=source.area, scale=scale)
    own = replace(needs, groups=())
    records = read_rows(points, own, species)
    nearest = _nearest(source, needs, background, region, points)
    row = np.append(background.position, np.full(len(points), -1) if nearest is None else nearest)

    covariates = {
        key: concatenate([column, records.covariates[key]])
        for key, column in background.covariates.items()
    }
    gaps = {key: is_missing(column) for key, column in covariates.items()}
    area = np.append(background.area, np.ones(len(points)))
    gaps[str(source.area)] = np.isnan(area)
    y = np.zeros((len(listed), len(row)), np.int8)
    y[:, len(region) :] = 1 if codes is None else codes == listed[:, None]
    if codes is not None:
        # A stand-in, so that a record of no species counts as answered and its loss is reported.
        y[0, len(region) :] |= codes < 0
        gaps["the species column"] = np.append(np.zeros(len(region), bool), codes < 0)
    return replace(
        background,
        title=f"the background and records of {title}",
        index=source.background.index.append(source.data.index),
        position=np.arange(len(row)),
        y=y,
        trials=(np.arange(len(row)) < len(region)).astype(np.int8)[None],
        covariates=covariates,
        groups={key: as_categories(pick(group, row)) for key, group in background.groups.items()},
        area=area,
        nearest=None if nearest is None else row,
        gaps=gaps,
    )


def _nearest(
    source: PresencePoints, needs: Needs, background: Rows, region: Table, points: Table
) -> Index | None:
    """Each record's nearest usable background row, or -1; None without coordinates."""
    from scipy.spatial import KDTree

    x, y = source.coords or needs.coordinates[:2] or ("x", "y")
    if source.coords is None and not all(key in t for key in (x, y) for t in (region, points)):
        if needs.groups:
            raise DataError(
                f"A record takes its {needs.groups[0]!r} from the nearest background row, which "
                "needs coordinates in both tables. Name them with coords=."
            )
        return None
    cells, records = (np.column_stack([t.numbers(x), t.numbers(y)]) for t in (region, points))
    # A field on these coordinates speaks for them, and raises its own doubts.
    in_field = (x, y) == needs.coordinates[:2]
    stated = [source.lonlat, (in_field and needs.lonlat) or None]
    asked = not in_field and (source.coords or needs.groups)
    if in_degrees(cells, (x, y), stated, "from_points" if asked else None):
        project = Projection.about(cells, (x, y))
        cells, records = project(cells), project(records)
    usable = background.complete & (background.area > 0) & _located(cells)
    for group in background.groups.values():
        usable &= group.codes >= 0
    if not usable.any():
        raise DataError(f"No row of {region.title} has coordinates, covariates and an area.")
    nearest, located = np.full(len(records), -1), _located(records)
    nearest[located] = np.flatnonzero(usable)[KDTree(cells[usable]).query(records[located])[1]]
    return nearest


def _located(points: Array) -> Array:
    return np.isfinite(points[:, 0] + points[:, 1])
