"""How sources fix the level of intensity: anchors, levels of their own, and units of area."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from isdm.arrays import Mask
from isdm.errors import DataError, DataWarning
from isdm.model.specification import ECOLOGY, Part, Specification
from isdm.model.view import View
from isdm.sources import Observations


def find_coverage(tables: Mapping[str, Observations]) -> dict[str, Mask]:
    """The species that each source observed, and under "ecology" those that any did."""
    covered = {name: table.listed & table.seen.any(axis=(1, 2)) for name, table in tables.items()}
    for name, table in tables.items():
        if not covered[name].any():
            raise DataError(
                f"Every row of {table.title} has zero area or effort. "
                "Check its area, trials and offsets."
            )
    return covered | {ECOLOGY: np.any(list(covered.values()), axis=0)}


def find_intercepts(
    spec: Specification, covered: Mapping[str, Mask]
) -> tuple[dict[str, Mask], Mask]:
    """By source the species that may have a level of their own, and the species with no survey.

    A species' first survey anchors its intercept, or failing one its first records. Under
    "ecology" are the species whose intercepts are alike enough to pool.
    """
    anchored = np.zeros_like(covered[ECOLOGY])
    surveyed, levels = anchored, {}
    for name, source in sorted(spec.sources.items(), key=lambda item: not item[1].is_survey):
        levels[name] = covered[name] & anchored
        anchored = anchored | covered[name]
        if source.is_survey:
            surveyed = anchored
    relative = covered[ECOLOGY] & ~surveyed
    levels[ECOLOGY] = ~relative if surveyed.any() else np.ones_like(relative)
    return levels, relative


def describe_area(spec: Specification) -> tuple[str | None, bool]:
    """The unit of area that totals can rely on, and whether intensity is only per plot."""
    surveys = {name: source for name, source in spec.sources.items() if source.is_survey}
    # A source with a level of its own absorbs a wrong unit; the first survey never has one.
    first = next(iter(surveys), None)
    binding = {n: s for n, s in surveys.items() if n == first or s.option("effects") is None}
    declared = [name for name, source in binding.items() if source.area_unit]
    vague = [name for name, source in binding.items() if not source.area_unit]
    if declared and vague:
        raise DataError(
            f"Source {declared[0]!r} declares its area_unit and {vague[0]!r} does not, so their "
            "areas cannot be compared. Give both an area and its unit, or give the later survey "
            "effects='~ 1' for a level of its own."
        )
    unmeasured = [name for name, source in binding.items() if source.area is None]
    if 0 < len(unmeasured) < len(binding):
        warnings.warn(
            f"Source {unmeasured[0]!r} has no area, unlike another survey, so each of its plots "
            "counts as area 1. Give it area=, or give the later survey effects='~ 1'.",
            DataWarning,
            stacklevel=2,
        )
    setting = (binding or spec.sources).values()
    known = all(source.area_unit for source in setting)
    return spec.area_unit if known else None, any(source.area is None for source in setting)


def is_single_visit(name: str, parts: Sequence[Part], visits: View) -> bool:
    """Whether no site had a second visit, which is refused unless a covariate makes up for it."""
    if visits.data.trials.sum(axis=1).max() > 1:
        return False
    formulas = {part.predictor: part.formula for part in parts if part.name == name}
    sites = visits.data.variables
    own = [t for t in formulas["detection"].terms if any(c not in sites for c in t.columns)]
    designs = [d for d in visits.designs(formulas["detection"].terms) if d.term in own]
    seen = visits.seen.any(axis=0)
    if not any(len(np.unique(d.rows[:, seen])) > 2 for d in designs):
        raise DataError(
            f"No site of source {name!r} has more than one visit, so detection cannot be told from "
            "occupancy. Give site= or trials= for repeated visits, add a continuous covariate that "
            "affects only detection, or use PresenceAbsence."
        )
    return True
