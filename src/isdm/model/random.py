"""Random intercepts and slopes, as standard normal effects times a Cholesky factor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from isdm.arrays import Array, Index, Mask
from isdm.engine.problem import Component, Effect, Exchangeable, Role
from isdm.errors import FormulaError
from isdm.formula import Categories, RandomTerm
from isdm.model.grouping import Grouping, Place, Placement, cross
from isdm.model.ledger import START_SCALE, Ledger
from isdm.model.specification import Part
from isdm.model.view import View, join_columns
from isdm.sources.columns import Column, as_categories, used_levels

MAX_CORRELATED = 20
MAX_INDEPENDENT = 300


@dataclass(frozen=True, eq=False)
class RandomEffect:
    """One term such as ``(1 + x | g)``, with ``k`` effects per level.

    A level's effects in the user's units are ``basis @ cholesky(params) @ u``, where ``u[j]`` is
    entry ``[copy, level]`` of the standard normal ``Problem.effects[effects[j]]``.

    Attributes
    ----------
    place : {"global", "unit", "cell", "detection"}
        "unit" and "cell" are local intercepts, one per unit and one per unit and species: their
        column is in `Local.loadings` or is `Local.unique`. For "detection", a copy's effects are
        ``basis @ params[coefficients[copy]]``, and the engine estimates their covariance.
    labels : k strings
        Such as "Intercept" and "env".
    kept : (k,)
        Their places among the term's columns, of which those that reach no species are left out.
    weights : (S, k)
        What each species multiplies each effect by: zero where it stays out of the term.
    grouping, copies, copy
        The levels along the rows, the levels along the species, and each species' own among those.
    factor, columns : (k, k)
        The parameter and the table column of each entry of the Cholesky factor, or -1. For
        "detection", the diagonal of `columns` holds the effects themselves.
    coefficients : (copies, k) or None
        For "detection", as in `Problem.exchangeable`.
    """

    part: Part
    term: RandomTerm
    place: Place
    labels: tuple[str, ...]
    kept: Index
    basis: Array
    weights: Array
    grouping: Grouping
    copies: tuple[str, ...]
    copy: Index
    factor: Index
    columns: Index
    effects: tuple[int, ...]
    coefficients: Index | None

    @property
    def group(self) -> str:
        return ":".join(self.term.group)

    def cholesky(self, params: Array) -> Array:
        return np.where(self.factor >= 0, params[self.factor], 0)

    def design(self, view: View) -> Array:
        """The scaled covariates of the effects, ``(1|S, n, k)``."""
        return view.blank(_slopes(self.term, view)[0][..., self.kept] @ self.basis)

    def components(self, view: View) -> tuple[list[Component], list[Component]]:
        """For the fitted levels, and for any new ones."""
        x, size = self.design(view)[0], len(self.grouping.levels)
        codes = self.grouping.codes(view.data.groups, view.n_rows)
        known, unseen = [], []
        for i, j in np.argwhere(self.columns >= 0).tolist():
            effect, scale = self.effects[j], int(self.columns[i, j])
            if not self.grouping.columns:
                known.append(Component(effect, scale, x[:, [i]]))
                continue
            shape = len(x), max(size, codes.max(initial=0) + 1)
            design = sparse.csr_array((x[:, i].copy(), codes, np.arange(len(x) + 1)), shape=shape)
            known.append(Component(effect, scale, design[:, :size]))
            if shape[1] > size:
                unseen.append(Component(effect, scale, design[:, size:]))
        return known, unseen


def learn_random(
    placement: Placement,
    views: Sequence[View],
    attributes: Mapping[str, Column],
    covered: Mask,
    has_intercept: Mask,
    ledger: Ledger,
) -> RandomEffect | None:
    """Enter one term for the `covered` species, unless it leaves none of them an effect.

    An intercept by species is a level, which only those with `has_intercept` may have.
    """
    part, term = placement.part, placement.term
    _, weights, labels = _slopes(term, views[0])
    _check_size(term, len(labels))
    weights = weights * covered[:, None]
    if labels[0] == "Intercept" and not placement.rows:
        weights[:, 0] *= has_intercept
    if not len(kept := np.flatnonzero(weights.any(axis=0))):
        return None
    weights, labels = weights[:, kept], tuple(labels[position] for position in kept)
    x = np.concatenate([seen_rows(_slopes(term, view)[0][..., kept], view) for view in views])
    # Shifting a slope's origin only re-expresses a full covariance with a common intercept.
    shiftable = term.correlated and labels[0] == "Intercept"
    basis = _basis(x, shiftable & (weights == weights[:, :1]).all(axis=0))
    copies = _copies(placement, attributes, np.abs(weights).sum(axis=1) > 0)
    copy = np.maximum(copies.codes, 0)
    grouping = Grouping.learn(part, placement.rows, (view.data.groups for view in views))
    factor, columns = np.full((2, len(labels), len(labels)), -1)
    effects, coefficients = [], None
    if placement.place == "detection":
        members = copies.codes[:, None] == np.arange(len(copies.levels))
        added = [ledger.column(members * w[:, None], Role.COEFFICIENT) for w in weights.T]
        np.fill_diagonal(columns, [column for column, _ in added])
        coefficients = np.column_stack([parameters for _, parameters in added])
        ledger.exchangeable.append(Exchangeable(coefficients, term.correlated))
    else:
        for i, j in np.argwhere((np.tri if term.correlated else np.eye)(len(labels))).tolist():
            columns[i, j], factor[i, j] = ledger.tied(weights[:, i], start=START_SCALE * (i == j))
    if placement.place == "global":
        effects = [ledger.effect(Effect(len(grouping.levels), copy)) for _ in labels]
    return RandomEffect(
        part=part,
        term=term,
        place=placement.place,
        labels=labels,
        kept=kept,
        basis=basis,
        weights=weights,
        grouping=grouping,
        copies=copies.levels,
        copy=copy,
        factor=factor,
        columns=columns,
        effects=tuple(effects),
        coefficients=coefficients,
    )


def seen_rows(x: Array, view: View) -> Array:
    """The rows of `x` ``(1|S, n, k)`` at which something was observed."""
    if len(x) == 1:
        return x[0][view.seen.any(axis=0)]
    return x[np.broadcast_to(view.seen, x.shape[:2])]


def _slopes(term: RandomTerm, view: View) -> tuple[Array, Array, tuple[str, ...]]:
    """Each effect's covariate ``(1|S, n, k)``, its weights for species ``(S, k)`` and its label.

    A species attribute's size moves into the covariate, so that scaling deals with both.
    """
    rows, weights = [], []
    labels: list[str] = []
    for design in view.designs(term.terms):
        for species, names in zip(design.species.T, design.names, strict=True):
            size = np.abs(species).max() or 1
            rows.append(design.rows * size)
            weights += [species / size] * len(names)
            labels += names
    return join_columns(rows, view.n_rows), np.array(weights).T, tuple(labels)


def _basis(x: Array, centred: Mask) -> Array:
    """The matrix that centres some columns of `x` on the first, and scales all but dummies."""
    dummy = ((x == 0) | (x == 1)).all(axis=0)
    centre = np.where(centred & ~dummy, x.mean(axis=0), 0)
    spread = np.sqrt(((x - centre) ** 2).mean(axis=0))
    basis = np.eye(x.shape[1])
    basis[0] -= centre
    return basis / np.where(dummy | (spread == 0), 1, spread)


def _copies(placement: Placement, attributes: Mapping[str, Column], members: Mask) -> Categories:
    if not placement.species:
        return Categories(np.zeros(len(members), np.intp), ("",))
    columns = [as_categories(attributes[name]) for name in placement.species]
    copies = cross([Categories(column.codes[:, 0], column.levels) for column in columns])
    return used_levels(Categories(np.where(members, copies.codes, -1), copies.levels))


def _check_size(term: RandomTerm, n_effects: int) -> None:
    if n_effects > (MAX_CORRELATED if term.correlated else MAX_INDEPENDENT):
        raise FormulaError(
            f"{term.label} has {n_effects} effects per level. The limit is {MAX_CORRELATED} with "
            f"'|' and {MAX_INDEPENDENT} with '||'; for a covariance between species, use latent()."
        )
