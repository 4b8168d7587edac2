"""``spatial()``: Matern fields, on a mesh that coarsens as the fields grow in number."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from isdm.arrays import Array, Index, Mask
from isdm.engine.mesh import BUFFER_NODES, Mesh
from isdm.engine.problem import Component, Effect, Role
from isdm.errors import DataError, DataWarning, FormulaError
from isdm.formula import SpatialTerm
from isdm.model.ledger import START_SCALE, Ledger
from isdm.model.specification import Part, Specification
from isdm.sources import Observations
from isdm.sources.columns import codes_or_values
from isdm.sources.coordinates import (
    Projection,
    could_be_degrees,
    look_like_degrees,
    named_as_degrees,
)

Kind = Literal["shared", "species", "factors"]

MIN_NODES = 200
MAX_NODES = 40_000
MAX_NODES_IN_ALL = 200_000
MAX_COUPLED_NODES = 15_000
"""With ``latent()``, the fields of all species form one block of the Hessian."""


@dataclass(frozen=True, eq=False)
class Field:
    """One ``spatial()`` term. Its range is in the coordinates' unit, or in km if it is projected.

    Attributes
    ----------
    kind : {"shared", "species", "factors"}
    effects, columns : (m,)
        Positions in `Problem.effects`, one per factor, and the table columns that scale them.
    parameters : (S, m)
        The standard deviation or loadings of each species, or -1 if the term does not cover it.
    log_range : int
        The parameter. All the term's fields share it.
    extent : float
        The longer side of the box around the data.
    """

    part: Part
    term: SpatialTerm
    kind: Kind
    mesh: Mesh
    projection: Projection | None
    extent: float
    effects: tuple[int, ...]
    columns: Index
    parameters: Index
    log_range: int

    def points(self, data: Observations) -> Array:
        """The rows' places on the mesh's plane, ``(R, 2)``."""
        points = _coordinates(self.term, data)
        return points if self.projection is None else self.projection(points)

    def components(self, points: Array) -> list[Component]:
        weights = self.mesh.weights(points)
        pairs = zip(self.effects, self.columns.tolist(), strict=True)
        return [Component(effect, column, weights) for effect, column in pairs]


def learn_fields(
    spec: Specification,
    parts: Sequence[Part],
    tables: Mapping[str, Observations],
    covered: Mapping[str, Mask],
    given: Sequence[Mesh],
    ledger: Ledger,
) -> tuple[Field, ...]:
    """Enter every spatial term. Those with the same coordinates and resolution share a mesh."""
    terms = [(part, term) for part in parts for term in part.formula.spatial]
    counts = [int(covered[p.name].sum()) if _kind(t) == "species" else t.d or 1 for p, t in terms]
    planes, meshes, fields = {}, {}, []
    for k, ((part, term), count) in enumerate(zip(terms, counts, strict=True)):
        names = term.x, term.y
        if names not in planes:
            alike = [(p, t) for p, t in terms if (t.x, t.y) == names]
            planes[names] = _plane(spec, alike, tables)
        points, projection = planes[names]
        if (names, term.resolution) not in meshes:
            if given:
                _check_size(term, points, _least_size(given[k]), sum(counts))
            meshes[names, term.resolution] = given[k] if given else _mesh(term, points, sum(counts))
        mesh = meshes[names, term.resolution]
        coupled = parts[0].formula.latent and _kind(term) == "species"
        if coupled and count * mesh.size > MAX_COUPLED_NODES:
            raise FormulaError(
                f"latent() couples the {count} fields of {term.label}, which have "
                f"{count * mesh.size:,} nodes in all; the limit is {MAX_COUPLED_NODES:,}. Use "
                "spatial factors (d = 2) or a coarser resolution."
            )
        extent = float(np.ptp(points, axis=0).max())
        entered = _enter(term, mesh, extent, covered[part.name], ledger)
        fields.append(Field(part, term, _kind(term), mesh, projection, extent, *entered))
    return tuple(fields)


def _kind(term: SpatialTerm) -> Kind:
    return "shared" if term.trait is None else "species" if term.d is None else "factors"


def _coordinates(term: SpatialTerm, data: Observations) -> Array:
    points = np.column_stack([codes_or_values(data.variables[c])[0] for c in (term.x, term.y)])
    if data.nearest is None:
        return points
    return np.where(data.nearest[:, None] >= 0, points[data.nearest], points)


def _plane(
    spec: Specification,
    terms: Sequence[tuple[Part, SpatialTerm]],
    tables: Mapping[str, Observations],
) -> tuple[Array, Projection | None]:
    """The distinct places of all tables that `terms` reach, projected if they are degrees."""
    term = terms[0][1]
    reached = [name for name in tables if any(part.reaches(name) for part, _ in terms)]
    points = np.concatenate([_coordinates(term, tables[name]) for name in reached])
    places = np.unique(points[:, 0] + 1j * points[:, 1])
    points, names = np.column_stack([places.real, places.imag]), (term.x, term.y)
    if len(points) < 3:
        raise DataError(
            f"{term.label} needs at least three distinct places, not {len(points)}. Check the "
            "coordinates, or remove the term."
        )
    stated = {t.lonlat for _, t in terms if t.lonlat is not None}
    if len(stated) > 1:
        raise FormulaError(f"The spatial() terms on {names} disagree about lonlat. State it once.")
    if stated.pop() if stated else _in_degrees(spec, reached, points, term):
        projection = Projection.about(points, names)
        return projection(points), projection
    return points, None


def _in_degrees(spec: Specification, reached: list[str], points: Array, term: SpatialTerm) -> bool:
    """What to assume when the formula does not say."""
    if any(spec.sources[name].lonlat for name in reached):
        return True
    doubt = (
        f"The coordinates of {term.label} look like longitude and latitude, in which distances "
        "depend on direction. Add lonlat = TRUE to the term to project them to km, or lonlat = "
        "FALSE if they are planar."
    )
    if named_as_degrees(term.x, term.y) and could_be_degrees(np.sort(np.abs(points))[:, ::-1]):
        raise DataError(doubt)
    if look_like_degrees(points):
        warnings.warn(f"{doubt} They are taken as planar here.", DataWarning, stacklevel=2)
    return False


def _mesh(term: SpatialTerm, points: Array, n_fields: int) -> Mesh:
    width, height = np.ptp(points, axis=0)
    margin = 2 * BUFFER_NODES + 1.5
    if (spacing := term.resolution) is None:
        nodes: float = 2500 if n_fields == 1 else 1200 * min(1, (5 / n_fields) ** 0.62)
        nodes = max(min(nodes, 1.5 * len(points)), MIN_NODES)
        # The root of (width / spacing + margin) (height / spacing + margin) = nodes.
        half, spare = margin * (width + height) / 2, nodes - margin**2
        spacing = float((half + np.sqrt(half**2 + spare * width * height)) / spare)
    _check_size(term, points, (width / spacing + margin) * (height / spacing + margin), n_fields)
    return Mesh.covering(points, spacing)


def _least_size(mesh: Mesh) -> int:
    """At most the size that `_mesh` foresaw, before it rounded each side up."""
    return (len(mesh.x) - 1) * (len(mesh.y) - 1)


def _check_size(term: SpatialTerm, points: Array, size: float, n_fields: int) -> None:
    if size > MAX_NODES or size * n_fields > MAX_NODES_IN_ALL:
        width, height = np.ptp(points, axis=0)
        raise FormulaError(
            f"{term.label} would have {size:,.0f} nodes, in a model of {n_fields} field(s). The "
            f"limits are {MAX_NODES:,} per field and {MAX_NODES_IN_ALL:,} in all. The data span "
            f"{width:.4g} by {height:.4g}: use a coarser resolution, or spatial factors."
        )


def _enter(
    term: SpatialTerm, mesh: Mesh, extent: float, covered: Mask, ledger: Ledger
) -> tuple[tuple[int, ...], Index, Index, int]:
    copy = np.zeros(len(covered), np.intp)
    if _kind(term) == "species":
        copy = np.maximum(np.cumsum(covered) - 1, 0)
    if term.trait is None or term.same_sd:
        column, parameter = ledger.tied(covered)
        columns, parameters = np.array([column]), np.where(covered, parameter, -1)[:, None]
    elif term.d is None:
        column, positions = ledger.by_species(covered, Role.SCALE, START_SCALE)
        columns, parameters = np.array([column]), positions[:, None]
    else:
        columns, parameters = ledger.loadings(covered, term.d, term.label)
    column, log_range = ledger.tied(np.ones(len(covered)), Role.LOG_RANGE, np.log(extent / 5))
    effects = tuple(ledger.effect(Effect(mesh.size, copy, mesh, column)) for _ in columns)
    return effects, columns, parameters, log_range
