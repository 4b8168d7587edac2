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
from isdm.model.anchors import find_coverage
from isdm.model.centring import Centre, find_centre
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
        The engine's columns are the user's, less any centre, times this upper triangular matrix.
    to_user : (coefficients, p)
    centres : dict
        By column, for those that `transform` cannot centre.
    """

    columns: tuple[DesignColumn, ...]
    transform: Array
    coefficients: tuple[Coefficient, ...]
    to_user: sparse.csr_array
    centres: dict[int, Centre]

    def design(self, view: View, source: str | None) -> tuple[Array, Index]:
        """The engine's columns ``(1|S, n, k)`` for one predictor, and their places in the table."""
        own = _reaching(self.columns, source, view.by_visit)
        x = _raw(self.columns, own, view, self.centres)
        if not view.data.answered and (foreign := self._foreign_centres(own)):
            x, own = join_columns([x, *foreign.values()], view.n_rows), [*own, *foreign]
        # A bias column of a lone source may have been centred on the ecology, which so feeds it.
        fed = np.flatnonzero(self.transform[own].any(axis=0))
        return x @ self.transform[own][:, fed], fed

    def _foreign_centres(self, own: Sequence[int]) -> dict[int, Array]:
        """Columns ``(S, 1, 1)`` that take other sources' centres back out of the intercepts."""
        shifts = {
            j: -centre.value * np.sum([centre.signs[k] for k in own if k in centre.signs], axis=0)
            for j, centre in self.centres.items()
            if j not in own
        }
        return {j: shift[:, None, None] for j, shift in shifts.items() if shift.any()}


@dataclass(frozen=True, eq=False)
class _Conditioned:
    """`weights` are each column's own times `mixing`; `absorbed` relates them between columns."""

    transform: Array
    weights: list[Array]
    mixing: list[Array]
    absorbed: dict[tuple[int, int], Array]
    centres: dict[int, Centre]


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
    return Fixed(tuple(columns), conditioned.transform, tuple(labels), to_user, conditioned.centres)


def _reaching(columns: Sequence[DesignColumn], source: str | None, by_visit: bool) -> list[int]:
    return [
        position
        for position, column in enumerate(columns)
        if column.part.reaches(source) and (column.part.predictor == "detection") == by_visit
    ]


def _values(column: DesignColumn, view: View) -> Array:
    return view.designs(column.part.formula.terms)[column.term].rows[..., column.column]


def _raw(
    columns: Sequence[DesignColumn], own: Sequence[int], view: View, centres: Mapping[int, Centre]
) -> Array:
    x = join_columns([_values(columns[j], view)[..., None] for j in own], view.n_rows)
    for place, j in enumerate(own):
        if j in centres:
            x[..., place] -= centres[j].value
    return x


def _centres(columns: Sequence[DesignColumn], views: Views) -> dict[int, Centre]:
    """A lone source needs none, since `transform` centres its columns on the ecology."""
    tables = {name: views[name, False].data for name, _ in views}
    covered, centres = find_coverage(tables), {}
    for j, column in enumerate(columns if len(tables) > 1 else ()):
        if column.part.predictor == "observation" and not column.indicator:
            view = views[column.part.name, False]
            x = _values(column, view)
            x = x[0, view.seen.any(axis=0)] if len(x) == 1 else x[view.seen]
            if centre := find_centre(column, x, columns, covered):
                centres[j] = centre
    return centres


def _where_seen(column: DesignColumn, views: Views) -> DesignColumn:
    seen = np.zeros(len(column.weights), bool)
    for key, view in views.items():
        if _reaching([column], *key):
            seen |= view.seen.any(axis=1)
    return replace(column, weights=column.weights * seen[:, None])


def _condition(columns: Sequence[DesignColumn], views: Views) -> _Conditioned:
    mixing = [_mixing(column.weights) for column in columns]
    weights = [column.weights @ mix for column, mix in zip(columns, mixing, strict=True)]
    factors, counts, centres = [], np.zeros(len(columns)), _centres(columns, views)
    present = np.zeros((len(columns), len(views)), bool)
    for slot, (key, view) in enumerate(views.items()):
        own = _reaching(columns, *key)
        seen = np.broadcast_to(view.seen, (len(view.data.listed), view.n_rows))
        factor = triangular_factor(_raw(columns, own, view, centres), seen)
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
    return _Conditioned(transform, weights, mixing, absorbed, centres)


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
        x = _raw(columns, own.tolist(), view, conditioned.centres)
        x = x @ conditioned.transform[own][:, own]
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
    centred = _from_blocks({at: conditioned.transform[at] * b for at, b in blocks.items()}, starts)
    shifts = {
        (k, j): -centre.value * solution
        for j, centre in conditioned.centres.items()
        for k, solution in centre.absorbed.items()
    }
    placed = sparse.eye_array(n_labels, format="csr")[:, estimated]
    return sparse.csr_array(placed @ (centred + _from_blocks(shifts, starts) @ centred))


def _from_blocks(blocks: Mapping[tuple[int, int], Array], starts: Index) -> sparse.csr_array:
    entries = [(np.zeros(0), np.zeros(0, np.intp), np.zeros(0, np.intp))]
    for (k, j), block in blocks.items():
        row, column = np.nonzero(block)
        entries.append((block[row, column], starts[k] + row, starts[j] + column))
    values, row, column = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((values, (row, column)), shape=(starts[-1], starts[-1]))


def _warn(names: Sequence[str]) -> None:
    warnings.warn(
        f"Left out as aliased: {first_few(names, 10)}. Each is a combination of earlier terms, or "
        "has no observations, so the data cannot estimate it; earlier terms include its effect.",
        DataWarning,
        stacklevel=2,
    )
