"""Fixed effects: conditioned columns for the engine, and the way back to the user's."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from isdm.arrays import Array, Index, Mask
from isdm.engine.problem import Role
from isdm.errors import DataWarning, FormulaError
from isdm.model.coefficients import Coefficient, DesignColumn
from isdm.model.conditioning import (
    dependent,
    residualise,
    solve_within,
    species_grams,
    triangular_factor,
)
from isdm.model.ledger import Ledger, check_size
from isdm.model.view import View, join_columns
from isdm.sources.columns import first_few

MAX_GRAM_ENTRIES = 200_000_000
Views = Mapping[tuple[str, bool], View]
"""The fitted tables, by source and by whether the rows are visits."""


@dataclass(frozen=True, eq=False)
class Fixed:
    """The first ``K`` columns of the table and the first ``p`` parameters.

    Attributes
    ----------
    transform : (K, K)
        The engine's columns are the user's times this upper triangular matrix.
    to_user : (coefficients, p)
    """

    columns: tuple[DesignColumn, ...]
    transform: Array
    coefficients: tuple[Coefficient, ...]
    to_user: sparse.csr_array

    def design(self, view: View, source: str | None) -> tuple[Array, Index]:
        """The engine's columns ``(1|S, n, k)`` for one predictor, and their places in the table."""
        own = _reaching(self.columns, source, view.by_visit)
        # A bias column of a lone source may have been centred on the ecology, which so feeds it.
        fed = np.flatnonzero(self.transform[own].any(axis=0))
        return _raw(self.columns, own, view) @ self.transform[own][:, fed], fed


@dataclass(frozen=True, eq=False)
class _Conditioned:
    """`weights` are each column's own times `mixing`; `absorbed` relates them between columns."""

    transform: Array
    weights: list[Array]
    mixing: list[Array]
    absorbed: dict[tuple[int, int], Array]


def learn_fixed(columns: Sequence[DesignColumn], views: Views, ledger: Ledger) -> Fixed:
    """Condition `columns`, leave out aliased coefficients, and enter the rest in `ledger`."""
    labels = [label for column in columns for label in column.coefficients]
    check_size(len(labels))
    if ledger.n_species * len(columns) ** 2 > MAX_GRAM_ENTRIES:
        raise FormulaError(
            f"{len(columns):,} design columns are too many for {ledger.n_species} species. Turn "
            "a factor with many levels into a random term."
        )
    columns = [_where_seen(column, views) for column in columns if column.coefficients]
    conditioned = _condition(columns, views)
    aliased = _aliased(columns, views, conditioned)
    if aliased.any():
        _warn([label.name for label, lost in zip(labels, aliased, strict=True) if lost])
        kept = np.split(~aliased, np.cumsum([len(column.coefficients) for column in columns]))
        columns = [c.keep(keep) for c, keep in zip(columns, kept, strict=False) if keep.any()]
        conditioned = _condition(columns, views)
    for weights in conditioned.weights:
        ledger.column(weights, Role.COEFFICIENT)
    estimated = np.flatnonzero(~aliased)
    for parameter, position in enumerate(estimated.tolist()):
        labels[position] = replace(labels[position], parameter=parameter)
    to_user = _to_user(conditioned, estimated, len(labels))
    return Fixed(tuple(columns), conditioned.transform, tuple(labels), to_user)


def _reaching(columns: Sequence[DesignColumn], source: str | None, by_visit: bool) -> list[int]:
    return [
        position
        for position, column in enumerate(columns)
        if column.part.reaches(source) and (column.part.predictor == "detection") == by_visit
    ]


def _raw(columns: Sequence[DesignColumn], own: Sequence[int], view: View) -> Array:
    chosen = (columns[position] for position in own)
    rows = [view.designs(c.part.formula.terms)[c.term].rows[..., c.column, None] for c in chosen]
    return join_columns(rows, view.n_rows)


def _where_seen(column: DesignColumn, views: Views) -> DesignColumn:
    seen = np.zeros(len(column.weights), bool)
    for key, view in views.items():
        if _reaching([column], *key):
            seen |= view.seen.any(axis=1)
    return replace(column, weights=column.weights * seen[:, None])


def _condition(columns: Sequence[DesignColumn], views: Views) -> _Conditioned:
    mixing = [_mixing(column.weights) for column in columns]
    weights = [column.weights @ mix for column, mix in zip(columns, mixing, strict=True)]
    factors, counts = [], np.zeros(len(columns))
    present = np.zeros((len(columns), len(views)), bool)
    for slot, (key, view) in enumerate(views.items()):
        own = _reaching(columns, *key)
        seen = np.broadcast_to(view.seen, (len(view.data.listed), view.n_rows))
        factor = triangular_factor(_raw(columns, own, view), seen)
        factors.append(np.zeros((len(factor), len(columns))))
        factors[-1][:, own], present[own, slot] = factor, True
        counts[own] += np.count_nonzero(seen)
    absorbed = {}

    def absorbs(k: int, j: int) -> bool:
        """Whether column ``k`` can take over any multiple of itself from ``j``'s coefficients."""
        within = (present[k] <= present[j]).all()
        if not within or (solution := solve_within(weights[k], weights[j])) is None:
            return False
        absorbed[k, j] = solution
        return True

    indicator = np.array([column.indicator for column in columns], bool)
    transform = residualise(np.vstack(factors), counts, indicator, absorbs)
    return _Conditioned(transform, weights, mixing, absorbed)


def _mixing(weights: Array) -> Array:
    """Condition the species' attributes as the rows' covariates are."""
    indicator = ((weights == 0) | (weights == 1)).all(axis=0)
    return residualise(weights, np.full(len(indicator), len(weights)), indicator, lambda k, j: True)


def _aliased(columns: Sequence[DesignColumn], views: Views, conditioned: _Conditioned) -> Mask:
    weights, size = conditioned.weights, len(columns)
    if not columns:
        return np.zeros(0, bool)
    n_species = len(weights[0])
    grams = np.zeros((n_species, size, size))
    for key, view in views.items():
        own = np.array(_reaching(columns, *key), np.intp)
        x = _raw(columns, own.tolist(), view) @ conditioned.transform[own][:, own]
        grams[:, own[:, None], own] += species_grams(x, view.seen)
    # It is enough that each species alone determines the slopes that it has.
    has = np.array([matrix.any(axis=1) for matrix in weights]).T
    grams *= has[:, :, None] & has[:, None, :]
    if not (dependent(grams) & has).any() and not any(dependent(w.T @ w).any() for w in weights):
        return np.zeros(sum(matrix.shape[1] for matrix in weights), bool)
    ledger = Ledger(n_species)
    for matrix in weights:
        ledger.column(matrix, Role.COEFFICIENT)
    expand = ledger.expand()
    blocks = sparse.bsr_array((grams, np.arange(n_species), np.arange(n_species + 1))).tocsr()
    return dependent((expand.T @ blocks @ expand).toarray())


def _to_user(conditioned: _Conditioned, estimated: Index, n_labels: int) -> sparse.csr_array:
    starts = np.cumsum([0, *map(len, conditioned.mixing)])
    blocks = {(k, k): mix for k, mix in enumerate(conditioned.mixing)}
    blocks |= {(k, j): conditioned.mixing[k] @ c for (k, j), c in conditioned.absorbed.items()}
    entries = [(np.zeros(0), np.zeros(0, np.intp), np.zeros(0, np.intp))]
    for (k, j), block in blocks.items():
        row, column = np.nonzero(block)
        values = conditioned.transform[k, j] * block[row, column]
        entries.append((values, estimated[starts[k] + row], starts[j] + column))
    values, row, column = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((values, (row, column)), shape=(n_labels, len(estimated)))


def _warn(names: Sequence[str]) -> None:
    warnings.warn(
        f"Left out as aliased: {first_few(names, 10)}. Each is a combination of earlier terms, or "
        "has no observations, so the data cannot estimate it; earlier terms include its effect.",
        DataWarning,
        stacklevel=2,
    )
