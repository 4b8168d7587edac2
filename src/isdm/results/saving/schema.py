"""Version 1 of the format. Every key is spelt out here, so no class can change it by accident."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from isdm.engine.estimate import Estimate
from isdm.engine.mesh import Mesh
from isdm.engine.rules import Rule
from isdm.errors import FormulaError
from isdm.formula import Encoder, Functions
from isdm.formula.options import MAX_DEGREE, MAX_DF
from isdm.model import Model, Specification, build_model
from isdm.results.saving.archive import Document
from isdm.results.saving.frames import dump_frame, load_frame
from isdm.results.saving.labels import dump_label, load_label
from isdm.results.saving.selection import expressions, trimmed
from isdm.sources import (
    Counts,
    Occupancy,
    OneTable,
    PresenceAbsence,
    PresenceOnly,
    PresencePoints,
    Source,
)

_COMMON = ("response", "area", "area_unit", "trait", "lonlat")
_COUNTED = (*_COMMON, "family", "dispersion")
_SOURCES: dict[str, tuple[type[Source], tuple[str, ...]]] = {
    "table": (OneTable, (*_COUNTED, "link", "trials")),
    "points": (PresencePoints, (*_COUNTED, "bias", "coords")),  # before its parent class
    "presence_only": (PresenceOnly, (*_COUNTED, "bias")),
    "counts": (Counts, (*_COUNTED, "effects")),
    "presence_absence": (PresenceAbsence, (*_COMMON, "trials", "effects")),
    "occupancy": (Occupancy, (*_COMMON, "site", "trials", "detection", "state_link", "effects")),
}
_ARRAYS = {
    "params": float,
    "covariance": float,
    "penalised": bool,
    "centre": float,
    "start_values": float,
}
_NUMBERS: dict[str, Callable[[Any], Any]] = {
    "loglik": float,
    "refined": bool,
    "quadrature_error": float,
    "n_free": int,
    "newton_step": float,
    "definite": bool,
    "evaluations": int,
}
MAX_STATE = MAX_DF + 2 * (MAX_DEGREE + 1)
"""The most numbers that a transform learns: the knots of the largest spline."""


def dump_model(model: Model, keep: Collection[Any]) -> Document:
    """What the user asked for, and what was learnt or chosen from the data."""
    spec, nodes = trimmed(model, keep), expressions(model)
    called, keys = {n.name for n in nodes if n.kind == "call"}, {node.key for node in nodes}
    # A refit's encoder also knows the levels of the sources that it left out.
    learnt = {
        kind: [[key, value] for key, value in entries.items() if key in keys]
        for kind, entries in model.encoder.to_json().items()
    }
    return {
        "formula": spec.formula,
        "sources": [_dump_source(name, source) for name, source in spec.sources.items()],
        "trait": spec.trait,
        "species": list(spec.species),
        "area_unit": spec.area_unit,
        "attributes": None if spec.attributes is None else dump_frame(spec.attributes),
        "functions": sorted(called.intersection(spec.functions or ())),
        "levels": learnt["levels"],
        "transforms": learnt["states"],
        "meshes": [{"x": field.mesh.x, "y": field.mesh.y} for field in model.fields],
    }


def load_model(stored: Document, functions: Functions | None) -> Model:
    if missing := [name for name in stored["functions"] if name not in (functions or ())]:
        raise FormulaError(
            f"It calls your own functions {missing}, and a file holds no code. Pass them again, "
            f"as in isdm.load(path, functions={{{missing[0]!r}: ...}})."
        )
    spec = Specification(
        formula=stored["formula"],
        sources={source["name"]: _load_source(source) for source in stored["sources"]},
        trait=stored["trait"],
        attributes=None if stored["attributes"] is None else load_frame(stored["attributes"]),
        functions=functions,
        area_unit=stored["area_unit"],
        species=tuple(stored["species"]),
    )
    states = dict(stored["transforms"])
    if any(len(values) > MAX_STATE for state in states.values() for values in state.values()):
        raise ValueError("a transform is larger than a formula can ask for")
    encoder = Encoder.from_json({"levels": dict(stored["levels"]), "states": states}, functions)
    model = build_model(spec, encoder, [_load_mesh(mesh) for mesh in stored["meshes"]])
    if len(stored["meshes"]) != len(model.fields):
        raise ValueError("its meshes do not match its spatial() terms")
    return model


def _dump_source(name: str, source: Source) -> Document:
    kind = next(kind for kind, (cls, _) in _SOURCES.items() if isinstance(source, cls))
    stored = {"name": name, "kind": kind, "data": dump_frame(source.data)}
    if isinstance(source, PresencePoints):
        stored["background"] = dump_frame(source.background)
    return stored | {key: dump_label(getattr(source, key)) for key in _SOURCES[kind][1]}


def _load_source(stored: Document) -> Source:
    cls, keywords = _SOURCES[stored["kind"]]
    options = {key: load_label(stored[key]) for key in keywords}
    if cls is PresencePoints:
        options["background"] = load_frame(stored["background"])
    return cls(load_frame(stored["data"]), **options)


def _load_mesh(stored: Document) -> Mesh:
    axes = [np.asarray(stored[name], float) for name in "xy"]
    if not all(axis.ndim == 1 and len(axis) > 8 and (np.diff(axis) > 0).all() for axis in axes):
        raise ValueError("the nodes of a mesh are too few or out of order")
    return Mesh(*axes)


def dump_estimate(estimate: Estimate) -> Document:
    return {
        **{key: np.asarray(getattr(estimate, key), kind) for key, kind in _ARRAYS.items()},
        **{key: dump_label(kind(getattr(estimate, key))) for key, kind in _NUMBERS.items()},
        "rule": {"scores": int(estimate.rule.scores), "unique": int(estimate.rule.unique)}
        | ({"clipped": True} if estimate.rule.clipped else {}),
        "exchangeable": list(estimate.exchangeable),
    }


def load_estimate(stored: Document) -> Estimate:
    values: Document = {key: np.asarray(stored[key], kind) for key, kind in _ARRAYS.items()}
    values |= {key: kind(load_label(stored[key])) for key, kind in _NUMBERS.items()}
    return Estimate(
        rule=Rule(
            int(stored["rule"]["scores"]),
            int(stored["rule"]["unique"]),
            "clipped" in stored["rule"],
        ),
        exchangeable=tuple(np.asarray(prior, float) for prior in stored["exchangeable"]),
        **values,
    )
