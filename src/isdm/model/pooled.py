"""``pooled()``: slopes shrunk towards their mean over species, and that mean towards zero."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from isdm.arrays import Array, Index, Mask
from isdm.engine.problem import Component, Effect
from isdm.errors import FormulaError
from isdm.formula import INTERCEPT, PooledTerm, TermDesign
from isdm.model.ledger import Ledger
from isdm.model.random import seen_rows
from isdm.model.specification import Part
from isdm.model.view import View, join_columns


@dataclass(frozen=True, eq=False)
class Pooled:
    """Species ``s`` has the slopes ``(tau * mean + sigma * deviation[copy[s]]) / spread``.

    Attributes
    ----------
    labels, centre, spread : (k,)
        Each column's name, and how it was standardised.
    effects, columns, parameters
        For the mean and then, with several species, for the deviations: the position in
        `Problem.effects`, and the table column and parameter of its standard deviation.
    """

    part: Part
    term: PooledTerm
    labels: tuple[str, ...]
    centre: Array
    spread: Array
    copy: Index
    effects: tuple[int, ...]
    columns: tuple[int, ...]
    parameters: tuple[int, ...]

    def components(self, view: View) -> list[Component]:
        designs = _designs(self.term, view)
        kept = [view.keeps(design.term.columns) for design in designs for _ in design.row_labels]
        x = view.blank((_joined(designs, view) - self.centre) * (kept / self.spread))[0]
        return [Component(*pair, x) for pair in zip(self.effects, self.columns, strict=True)]


def learn_pooled(
    part: Part, term: PooledTerm, views: Sequence[View], covered: Mask, ledger: Ledger
) -> Pooled:
    if crossed := set(term.columns) & set(views[0].species_columns):
        raise FormulaError(
            f"{term.label} gives each species its own slopes already. Take {crossed.pop()!r} out."
        )
    x = np.concatenate([seen_rows(_joined(_designs(term, view), view), view) for view in views])
    labels = tuple(label for design in _designs(term, views[0]) for label in design.row_labels)
    copy = np.maximum(np.cumsum(covered) - 1, 0)
    copies = [np.zeros_like(copy), copy][: 1 + (covered.sum() > 1)]
    effects = tuple(ledger.effect(Effect(len(labels), each)) for each in copies)
    # Starts that keep the sum over many columns moderate.
    start = min(0.5, 1 / np.sqrt(len(labels)))
    columns, parameters = zip(*(ledger.tied(covered, start=start) for _ in copies), strict=True)
    spread = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
    return Pooled(part, term, labels, x.mean(axis=0), spread, copy, effects, columns, parameters)


def _designs(term: PooledTerm, view: View) -> tuple[TermDesign, ...]:
    """Factors are coded as they would be beside an intercept."""
    return view.designs((INTERCEPT, *term.terms))[1:]


def _joined(designs: Sequence[TermDesign], view: View) -> Array:
    return join_columns([design.rows for design in designs], view.n_rows)
