"""A `Specification` -> a `Model`: read the tables, learn the terms, assemble the blocks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from isdm.arrays import Mask
from isdm.engine.mesh import Mesh
from isdm.engine.problem import Local, Problem, Role
from isdm.errors import FormulaError
from isdm.formula import Categories, Encoder, Sample
from isdm.model.anchors import describe_area, find_coverage, find_intercepts, is_single_visit
from isdm.model.blocks import Dispersion, Structure, assemble
from isdm.model.coefficients import DesignColumn, design_columns, with_own_intercepts
from isdm.model.fields import learn_fields
from isdm.model.fixed import Views, learn_fixed
from isdm.model.grouping import Placement
from isdm.model.latent import learn_latent
from isdm.model.ledger import START_SCALE, Ledger
from isdm.model.model import Model
from isdm.model.pooled import learn_pooled
from isdm.model.prepare import Vocabulary, prepare
from isdm.model.random import learn_random
from isdm.model.specification import ECOLOGY, Part, Specification, with_trait_as_alias
from isdm.model.view import View, make_views
from isdm.sources import Observations, Source


def build_model(
    spec: Specification, encoder: Encoder | None = None, meshes: Sequence[Mesh] = ()
) -> Model:
    """Check a specification against its data and turn it into arrays.

    Parameters
    ----------
    spec : Specification
    encoder : Encoder, optional
        An earlier model's, so that ``scale()``, ``poly()`` and factor levels keep their meaning.
        It must have learnt every factor that `spec` uses.
    meshes : sequence of Mesh, optional
        An earlier model's, one for each ``spatial()`` term, in place of new ones.

    Examples
    --------
    >>> import pandas as pd
    >>> from isdm.sources import Counts
    >>> plots = pd.DataFrame({"rail": [0, 3, 1], "wren": [2, 1, 4], "env": [0.1, 0.9, 0.4]})
    >>> model = build_model(Specification("~ env", {"plots": Counts(plots, ["rail", "wren"])}))
    >>> [coefficient.name for coefficient in model.coefficients]
    ['trait[rail]', 'trait[wren]', 'env']
    """
    declared = (source.area_unit for source in spec.sources.values() if source.area_unit)
    spec = replace(spec, area_unit=spec.area_unit or next(declared, None))
    data, tables, placements = prepare(with_trait_as_alias(spec))
    encoder = encoder or _learn_encoder(data, tables.values())
    by_source = {
        name: make_views(encoder, data.parts, name, table, data.attributes)
        for name, table in tables.items()
    }
    views = {(name, view.by_visit): view for name, own in by_source.items() for view in own}
    single_visit = tuple(
        name
        for (name, by_visit), v in views.items()
        if by_visit and is_single_visit(name, data.parts, v)
    )
    ledger = Ledger(len(data.species))
    structure = _learn(data, encoder, views, placements, meshes, ledger)
    problem = Problem(
        tuple(assemble(structure, name, *own)[0] for name, own in by_source.items()),
        ledger.expand(),
        np.array(ledger.roles),
        np.array(ledger.start),
        _local(structure),
        tuple(ledger.effects),
        tuple(ledger.rotations),
        tuple(ledger.exchangeable),
    )
    observations = {name: own[0].data for name, own in by_source.items()}
    return Model(
        **vars(structure), problem=problem, observations=observations, single_visit=single_visit
    )


def _learn_encoder(data: Vocabulary, tables: Iterable[Observations]) -> Encoder:
    formulas = [part.formula for part in data.parts]
    expressions = [set(e.columns) for f in formulas for e in (*f.factors, *f.offsets)]
    # Every species keeps its level, even one with no observation.
    levels = {k: v for k, v in data.attributes.items() if isinstance(v, Categories)}
    samples: list[Sample] = []
    for table in tables:
        seen = np.broadcast_to(table.seen, table.y.shape)
        samples.append((table.variables, np.asarray(seen.any(axis=1))))
        # What describes sites is learnt from sites, however many visits each had.
        own = table.visit_variables.keys() - table.variables.keys()
        needed = own.union(*(columns for columns in expressions if columns & own))
        visits = {name: v for name, v in table.visit_variables.items() if name in needed}
        if visits:
            samples.append((visits, seen.reshape(len(seen), -1)))
    samples.append((levels, np.ones((len(data.species), 1), bool)))
    return Encoder.learn(formulas, samples, data.spec.functions)


def _learn(
    data: Vocabulary,
    encoder: Encoder,
    views: Views,
    placements: Sequence[Placement],
    meshes: Sequence[Mesh],
    ledger: Ledger,
) -> Structure:
    spec = data.spec
    tables = {name: views[name, False].data for name in spec.sources}
    covered = find_coverage(tables)
    intercepts, relative = find_intercepts(spec, covered)

    def views_of(part: Part) -> list[View]:
        by_visit = part.predictor == "detection"
        return [views[name, by_visit] for name in spec.sources if part.reaches(name)]

    def has_intercept(part: Part) -> Mask:
        return covered[part.name] if part.predictor == "detection" else intercepts[part.name]

    columns = [
        column
        for part in data.parts
        for column in _columns(data, part, views_of(part)[0], covered, has_intercept(part))
    ]
    fixed, latent = learn_fixed(columns, views, ledger), None
    if term := data.parts[0].formula.latent:
        by_source = [(spec.sources[name], table) for name, table in tables.items()]
        latent = learn_latent(term, by_source, data.species, covered[ECOLOGY], ledger)
    random = []
    for placement in placements:
        part = placement.part
        species = covered[part.name], has_intercept(part)
        random.append(learn_random(placement, views_of(part), data.attributes, *species, ledger))
    pooled = [
        learn_pooled(part, term, views_of(part), covered[part.name], ledger)
        for part in data.parts
        for term in part.formula.pooled
    ]
    fields = learn_fields(spec, data.parts, tables, covered, meshes, ledger)
    dispersion = {
        name: _dispersion(source, covered[name], ledger)
        for name, source in spec.sources.items()
        if source.likelihood().name == "nbinom2"
    }
    area_unit, per_plot = describe_area(spec)
    return Structure(
        **vars(data),
        encoder=encoder,
        covered=covered,
        relative=relative,
        area_unit=area_unit,
        per_plot=per_plot,
        fixed=fixed,
        latent=latent,
        random=tuple(filter(None, random)),
        pooled=tuple(pooled),
        fields=fields,
        dispersion=dispersion,
    )


def _columns(
    data: Vocabulary, part: Part, view: View, covered: Mapping[str, Mask], has_intercept: Mask
) -> list[DesignColumn]:
    """A part's fixed columns, for the species that it covers and that may have an intercept."""
    lone = data.species[0] if data.named and len(data.species) == 1 else None
    columns = design_columns(part, view.designs(part.formula.terms), data.trait, lone)
    # An encoder that is reused may know species that this model lacks.
    present = {None, *data.species}
    columns = [
        c.keep(np.array([x.trait in present for x in c.coefficients], bool)) for c in columns
    ]
    if part.name != ECOLOGY:
        return [c.restrict(has_intercept if c.is_constant else covered[part.name]) for c in columns]
    if part.pools_intercepts(data.trait) and part.formula.intercept and not has_intercept.all():
        columns[0] = with_own_intercepts(columns[0], ~has_intercept, data.species, data.trait)
    return columns


def _dispersion(source: Source, covered: Mask, ledger: Ledger) -> Dispersion:
    if source.option("dispersion") == "shared":
        column, parameter = ledger.tied(covered, Role.DISPERSION)
        return Dispersion(column, np.where(covered, parameter, -1), shared=True)
    return Dispersion(*ledger.by_species(covered, Role.DISPERSION, START_SCALE), shared=False)


def _local(model: Structure) -> Local | None:
    if model.units is None:
        return None
    loadings = model.latent.loadings.tolist() if model.latent else []
    unique = model.latent.unique if model.latent else None
    for random in model.random:
        if random.place == "unit":
            loadings.append(int(random.columns[0, 0]))
        elif random.place == "cell":
            if unique is not None:
                raise FormulaError(
                    f"{random.term.label} has one level per unit and species, so it is confounded "
                    "with Psi or another such term. Remove it, or use latent(..., unique = FALSE)."
                )
            unique = int(random.columns[0, 0])
    return Local(len(model.units.levels), np.array(loadings, np.intp), unique)
