"""Whether two models describe the same observations, and whether one lies within the other."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import linalg

from isdm.arrays import Array, Index
from isdm.engine.likelihood import in_parameters
from isdm.formula import Categories
from isdm.inference.fitted import Fitted
from isdm.model import Model
from isdm.sources import Observations

CORRELATION = "correlation"


@dataclass(frozen=True)
class Series:
    """One species in one source: a digest of its observations, and their flat ``(V, R)`` cells."""

    digest: bytes
    name: str
    block: int
    species: int
    cells: Index


Matching = list[tuple[Series, Series]]


def match(first: Model, second: Model) -> Matching | None:
    """Pair off the observations of two models, or return None if they differ.

    They must agree row by row or, in any order, together with the columns that both models use.
    Names of sources and species do not matter, and nor does a long or a wide table.
    """
    if first.nobs != second.nobs:
        return None
    for columns in (None, sorted(_columns(first) & _columns(second))):
        ours, theirs = (
            sorted(_series(model, columns), key=lambda series: (series.digest, series.name))
            for model in (first, second)
        )
        if [series.digest for series in ours] == [series.digest for series in theirs]:
            return list(zip(ours, theirs, strict=True))
    return None


def _columns(model: Model) -> set[str]:
    tables = model.observations.values()
    names = {name for t in tables for name in (*t.variables, *t.visit_variables, *t.groups)}
    return names - {*model.attributes, *model.aliases}


def _series(model: Model, columns: Collection[str] | None) -> Iterator[Series]:
    """In the order of the user's rows, or with `columns` in an order that their values decide."""
    for block, data in enumerate(model.observations.values()):
        seen = data.seen
        for s in np.flatnonzero(data.listed).tolist():
            cells = np.flatnonzero(_of_species(seen, s))
            codes = np.zeros(len(cells), np.uint64)
            for values in _values(data, s, cells, columns or ()):
                codes = pd.util.hash_array(codes ^ pd.util.hash_array(values))
            order = np.argsort(_of_species(data.origin, s)[cells] if columns is None else codes)
            if len(cells):
                digest = sha256(codes[order].tobytes()).digest()
                yield Series(digest, model.species[s], block, s, cells[order])


def _values(data: Observations, s: int, cells: Index, columns: Collection[str]) -> Iterator[Array]:
    """What one species' `cells` hold. Covariates come as ranks, which rescaling leaves alone."""

    def at_cells(values: Array) -> Array:
        return _of_species(np.atleast_2d(values), s).take(cells, mode="wrap")

    trials = at_cells(data.trials)
    yield from (at_cells(data.y).astype(float), trials.astype(float))
    if not trials.all():
        # The density of points depends on the unit of area.
        yield at_cells(data.area)
    known = data.variables | data.visit_variables | data.groups
    for column in (known[name] for name in columns if name in known):
        if isinstance(column, Categories):
            yield np.array([*column.levels, ""], dtype=object)[at_cells(column.codes)]
        else:
            yield np.unique(at_cells(column), return_inverse=True)[1]


def _of_species(values: Array, s: int) -> Array:
    return values[s % len(values)].ravel()


def variance_terms(model: Model) -> set[tuple[Hashable, ...]]:
    """The variances and correlations of a model, in pieces that a larger model would have too."""
    terms: set[tuple[Hashable, ...]] = {("size", name) for name in model.dispersion}
    if latent := model.latent:
        unit = latent.term.unit
        terms |= {(unit, "factor", k) for k in range(latent.term.d)}
        terms |= {
            (unit, "psi", model.species[s]) for s in np.flatnonzero(latent.unique_parameters >= 0)
        }
    for random in model.random:
        where = random.part.key, frozenset(random.term.group)
        terms |= {(where, label) for label in random.labels}
        pairs = combinations(random.labels, 2) if random.term.correlated else ()
        terms |= {(where, frozenset(pair), CORRELATION) for pair in pairs}
    terms |= {(pooled.part.key, pooled.labels) for pooled in model.pooled}
    for field in model.fields:
        mesh = field.part.key, field.term.x, field.term.y, field.kind, field.term.resolution
        terms |= {(mesh, k) for k in range(len(field.columns))}
        if field.kind == "species" and not field.term.same_sd:
            terms.add((mesh, "an sd per species"))
    return terms


def is_nested(small: Fitted, large: Fitted, matching: Matching) -> bool:
    """Whether `large` has the variances of `small`, and can reproduce its fitted predictors."""
    families = {
        (small.problem.blocks[a.block].family, large.problem.blocks[b.block].family)
        for a, b in matching
    }
    return (
        all(a == b or (a.name, b.name) == ("poisson", "nbinom2") for a, b in families)
        and variance_terms(small.model) <= variance_terms(large.model) | _imitated(small, large)
        and _reproduces(small, large, matching)
    )


def _imitated(small: Fitted, large: Fitted) -> set[tuple[Hashable, ...]]:
    """The intercepts by unit that ``latent()`` holds: as equal loadings, or as an equal Psi."""
    if (latent := large.model.latent) is None:
        return set()
    unit, own = latent.term.unit, small.model.latent
    groups = []
    if latent.term.d > (own.term.d if own else 0):
        groups.append(frozenset(unit))
    if (latent.unique_parameters >= 0).all():
        groups.append(frozenset([*unit, small.model.trait]))
    return {((small.model.parts[0].key, group), "Intercept") for group in groups}


def _reproduces(small: Fitted, large: Fitted, matching: Matching) -> bool:
    """By least squares, so that ``x`` lies within ``poly(x, 2)``, and an offset within a slope."""
    problem, size = large.problem, large.problem.n_columns
    grams, pulled = np.zeros((problem.n_species, size, size)), np.zeros((problem.n_species, size))
    targets = []
    for k, block in enumerate(problem.blocks):
        for kind in ("mean", "auxiliary"):
            if (predictor := getattr(block, kind)) is not None:
                wanted = _transferred(small, matching, k, kind, predictor(large.table).shape)
                seen = np.isfinite(wanted)
                columns = predictor.columns
                grams[:, columns[:, None], columns] += predictor.gram(seen * 1.0)
                pulled[:, columns] += predictor.pull(np.where(seen, wanted - predictor.offset, 0))
                targets.append((predictor, wanted))
    normal = in_parameters(problem, grams)
    normal[np.diag_indices_from(normal)] += 1e-8
    table = problem.table(linalg.cho_solve(linalg.cho_factor(normal), problem.pull(pulled)))
    return not any(
        (np.abs(predictor(table) - wanted) > 1e-5).any() for predictor, wanted in targets
    )


def _transferred(
    small: Fitted, matching: Matching, block: int, kind: str, shape: tuple[int, ...]
) -> Array:
    """The predictor of `small` in the cells of one block of the other model, and NaN elsewhere."""
    predictors = [getattr(own, kind) for own in small.problem.blocks]
    values = [None if predictor is None else predictor(small.table) for predictor in predictors]
    placed = np.full(shape, np.nan).reshape(shape[0], -1)
    for ours, theirs in matching:
        if theirs.block == block and (own := values[ours.block]) is not None:
            found = _of_species(own, ours.species).take(ours.cells, mode="wrap")
            placed[theirs.species].put(theirs.cells, found, mode="wrap")
    return placed.reshape(shape)
