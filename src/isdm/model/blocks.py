"""A model's structure, and the block of engine arrays that it makes of any table."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from isdm.arrays import Array, Index, Mask
from isdm.engine.problem import Background, Block, Component, Predictor
from isdm.families import Family, get_family
from isdm.formula import Encoder
from isdm.model.fields import Field
from isdm.model.fixed import Fixed
from isdm.model.latent import Latent
from isdm.model.pooled import Pooled
from isdm.model.prepare import Vocabulary
from isdm.model.random import RandomEffect
from isdm.model.specification import Part
from isdm.model.view import View, join_columns
from isdm.sources import Occupancy, PresencePoints, Source


@dataclass(frozen=True, eq=False)
class Dispersion:
    """A source's ``1 / sqrt(size)``: its table column, and each species' parameter or -1."""

    column: int
    parameters: Index
    shared: bool


@dataclass(frozen=True, eq=False)
class Structure(Vocabulary):
    """All that a model learnt from its data, short of the data.

    Attributes
    ----------
    covered : dict of str to (S,)
        The species that each source observed, and under "ecology" those that any did.
    relative : (S,)
        Species with no survey, whose intensity is known only up to a factor.
    area_unit : str or None
        What intensity is per, if totals can rely on it.
    per_plot : bool
        Whether a source that sets the level of intensity gave no area.
    dispersion : dict of str to Dispersion
        For each nbinom2 source.
    """

    encoder: Encoder
    covered: dict[str, Mask]
    relative: Mask
    area_unit: str | None
    per_plot: bool
    fixed: Fixed
    latent: Latent | None
    random: tuple[RandomEffect, ...]
    pooled: tuple[Pooled, ...]
    fields: tuple[Field, ...]
    dispersion: dict[str, Dispersion]

    def family(self, source: str | None) -> Family:
        """A source's family, or the one through whose link the ecology alone is seen."""
        if source is not None:
            return self.spec.sources[source].likelihood()
        first = next(iter(self.spec.sources.values()))
        if isinstance(first, Occupancy) and first.state_link != "cloglog":
            return get_family("binomial", first.state_link)
        return first.likelihood() if self.spec.one_table else get_family("poisson")

    def converts_area(self, source: Source | None) -> bool:
        """Whether the unit of area is known, for the ecology or at least for this source."""
        return bool(self.area_unit or (source and source.area_unit))

    def parts_of(self, source: str | None, by_visit: bool) -> list[Part]:
        parts = (part for part in self.parts if part.reaches(source))
        return [part for part in parts if (part.predictor == "detection") == by_visit]


def assemble(
    model: Structure, source: str | None, sites: View, visits: View | None = None
) -> tuple[Block, tuple[Component, ...], dict[int, Mask]]:
    """One table's block, the components of its unseen groups, and its rows beyond each mesh."""
    data, components, unseen = sites.data, [], []
    outside: dict[int, Mask] = {}
    for random in model.random:
        if (
            random.place == "global"
            and random.part.reaches(source)
            and sites.keeps(random.term.group)
        ):
            known, new = random.components(sites)
            components += known
            unseen += new
    for pooled in model.pooled:
        if pooled.part.reaches(source):
            components += pooled.components(sites)
    for field in model.fields:
        if field.part.reaches(source) and sites.keeps((field.term.x, field.term.y)):
            points = field.points(data)
            components += field.components(points)
            outside |= dict.fromkeys(field.effects, ~field.mesh.contains(points))
    mean, auxiliary = _predictor(model, source, sites), None
    y, trials = data.y, data.trials
    if visits is not None:
        flat = _predictor(model, source, visits)
        auxiliary = Predictor(visits.unflatten(flat.x), flat.columns, visits.unflatten(flat.offset))
    else:
        y, trials = y[:, 0], trials[:, 0]
    if source in model.dispersion:
        column = np.array([model.dispersion[str(source)].column])
        auxiliary = Predictor(np.ones((1, data.n_rows, 1)), column, np.zeros((1, 1)))
    block = Block(model.family(source), y, trials, mean, auxiliary, data.unit, tuple(components))
    if source is not None and isinstance(model.spec.sources[source], PresencePoints):
        nearest = np.full(data.n_rows, -1) if data.nearest is None else data.nearest
        area = np.broadcast_to(data.area, (1, data.n_rows))[0]
        block = replace(block, background=Background(area, nearest))
    return block, tuple(unseen), outside


def _predictor(model: Structure, source: str | None, view: View) -> Predictor:
    x, columns = model.fixed.design(view, source)
    for random in model.random:
        if view.by_visit and random.place == "detection" and random.part.name == source:
            x = join_columns([x, random.design(view)], view.n_rows)
            columns = np.append(columns, random.columns.diagonal())
    offset: Array = view.offset(model.parts_of(source, view.by_visit))
    if not (usable := np.isfinite(offset)).all():
        # Zero effort predicts zero. Beside a response it has no trial, and must stay finite.
        view.valid = view.valid & (usable | np.isneginf(offset))
        offset = np.where(usable if view.data.answered else offset < np.inf, offset, 0)
    return Predictor(view.blank(x), columns, offset)
