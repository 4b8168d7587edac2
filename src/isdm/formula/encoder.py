"""What a formula learns from data, so that new rows are coded like the fitted ones."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from isdm.arrays import Array, Mask
from isdm.errors import DataError
from isdm.formula.design import TermDesign, build_designs
from isdm.formula.evaluation import Evaluation, require_columns
from isdm.formula.functions import CATEGORICAL, is_logical, options_of
from isdm.formula.syntax import Expression
from isdm.formula.terms import Formula, Term
from isdm.formula.transforms import TRANSFORMS, State
from isdm.formula.variables import Categories, Functions, Sample, Variables

_Table = tuple[Evaluation, Mask]


@dataclass(frozen=True)
class Encoder:
    """The levels of each categorical factor and the state of each fitted transform.

    Both are kept by `Expression.key`. Nothing is learnt after `learn`, so a row is coded the same
    alone as in a batch.

    Examples
    --------
    >>> from isdm.formula import parse
    >>> formula = parse("~ scale(x)")
    >>> sample = {"x": np.array([[1.0, 2.0, 3.0]])}, np.ones((1, 3), dtype=bool)
    >>> encoder = Encoder.learn([formula], [sample])
    >>> _, slope = encoder.design(formula.terms, {"x": np.array([[5.0]])}, species_columns=())
    >>> slope.row_labels, slope.rows
    (('scale(x)',), array([[[3.]]]))
    """

    levels: dict[str, tuple[str, ...]]
    states: dict[str, State]
    functions: Functions = field(default_factory=dict)

    @classmethod
    def learn(
        cls,
        formulas: Iterable[Formula],
        samples: Sequence[Sample],
        functions: Functions | None = None,
    ) -> Encoder:
        """Learn each factor from the observed cells of all samples that hold its columns."""
        encoder = cls({}, {}, dict(functions or {}))
        tables = [(encoder._on(variables), observed) for variables, observed in samples]
        roots = [root for formula in formulas for root in (*formula.factors, *formula.offsets)]
        comparisons = set(filter(is_logical, roots))
        with np.errstate(all="ignore"):
            for node in dict.fromkeys(node for root in roots for node in root.walk()):
                if node.is_call(*TRANSFORMS):
                    encoder.states[node.key] = _learn_state(node, _holding(node, tables))
                elif node in comparisons or _is_categorical(node, tables):
                    encoder.levels[node.key] = encoder._learn_levels(node, _holding(node, tables))
        return encoder

    def _learn_levels(self, node: Expression, tables: list[_Table]) -> tuple[str, ...]:
        """The levels in use, in the order that the tables, or the inner factor, give them."""
        order: list[str] = []
        used: set[str] = set()
        for table, observed in tables:
            value = table.categories(node)
            codes = value.codes[(value.codes >= 0) & (_weights(observed, value.shape) > 0)]
            order += value.levels
            used.update(value.levels[code] for code in np.unique(codes))
        if not used:
            raise DataError(f"{node.label!r} is missing in every observed row.")
        if node.is_call(*CATEGORICAL):
            inner = node.arguments[0]
            order = list(self.levels.get(inner.key) or _in_numeric_order(order))
            if (reference := options_of(node).get("ref")) is not None:
                if reference not in used:
                    raise DataError(f"{inner.label!r} has no level {reference!r}: {order[:10]}.")
                order.insert(0, reference)
        return tuple(level for level in dict.fromkeys(order) if level in used)

    def evaluate(self, expression: Expression, variables: Variables) -> Array:
        """An offset or response as a 2-d array, which may hold non-finite values."""
        require_columns(expression.columns, variables)
        with np.errstate(all="ignore"):
            return self._on(variables).numbers(expression)

    def design(
        self, terms: Sequence[Term], variables: Variables, species_columns: Collection[str]
    ) -> tuple[TermDesign, ...]:
        """One design per term, with contrasts decided from `terms`.

        A factor is species-level if it uses only `species_columns`. Missing values give NaN, and
        a level that was not learnt is a `DataError`.
        """
        require_columns((column for term in terms for column in term.columns), variables)
        factors = dict.fromkeys(factor for term in terms for factor in term.factors)
        n_species = max((value.shape[0] for value in variables.values()), default=1)
        table = self._on(variables)
        with np.errstate(all="ignore"):
            values = {factor: table.factor(factor) for factor in factors}
            return build_designs(terms, values, species_columns, n_species)

    def _on(self, variables: Variables) -> Evaluation:
        return Evaluation(variables, self.levels, self.states, self.functions)

    def to_json(self) -> dict[str, Any]:
        """Plain data for `from_json`. The user's own functions are not part of it."""
        return {
            "levels": {key: list(levels) for key, levels in self.levels.items()},
            "states": {
                key: {name: list(values) for name, values in state.items()}
                for key, state in self.states.items()
            },
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any], functions: Functions | None = None) -> Encoder:
        """Rebuild an encoder exactly. A transform that `data` lacks is an error once it is used."""
        try:
            levels = {key: tuple(levels) for key, levels in data["levels"].items()}
            states = {key: _plain(state) for key, state in data["states"].items()}
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise DataError(f"The saved state of the formula is damaged: {error!r}.") from error
        return cls(levels, states, dict(functions or {}))


def _holding(node: Expression, tables: list[_Table]) -> list[_Table]:
    """The tables that have every column of `node`."""
    holding = [pair for pair in tables if all(name in pair[0].variables for name in node.columns)]
    if not holding:
        require_columns(node.columns, {name for table, _ in tables for name in table.variables})
        raise DataError(f"No one table has all the columns of {node.label!r}.")
    return holding


def _is_categorical(node: Expression, tables: list[_Table]) -> bool:
    if node.kind != "column":
        return node.is_call(*CATEGORICAL)
    kinds = {isinstance(t.variables[node.name], Categories) for t, _ in _holding(node, tables)}
    if len(kinds) > 1:
        raise DataError(
            f"Column {node.name!r} holds numbers in one table and text or categories in another. "
            "Store it the same way in all of them."
        )
    return kinds.pop()


def _weights(observed: Mask, shape: tuple[int, ...]) -> Array:
    """How many observed cells each entry of a variable of this shape stands for."""
    axes = tuple(axis for axis, length in enumerate(shape) if length == 1)
    return np.broadcast_to(observed.sum(axis=axes, keepdims=True), shape)


def _in_numeric_order(levels: list[str]) -> list[str]:
    """Levels made from numbers, sorted across tables; FALSE and TRUE are in order as they are."""
    return levels if "TRUE" in levels else sorted(levels, key=float)


def _learn_state(node: Expression, tables: list[_Table]) -> State:
    values, weights = [], []
    for table, observed in tables:
        x = table.numbers(node.arguments[0])
        weight = _weights(observed, x.shape)
        usable = np.isfinite(x) & (weight > 0)
        values.append(x[usable])
        weights.append(weight[usable])
    fit = TRANSFORMS[node.name].fit
    try:
        return _plain(fit(np.concatenate(values), np.concatenate(weights), **options_of(node)))
    except ValueError as reason:
        raise DataError(f"Cannot compute {node.label!r}: {reason}.") from None


def _plain(state: State) -> State:
    plain = {name: tuple(map(float, values)) for name, values in state.items()}
    if not all(np.isfinite(values).all() for values in plain.values()):
        raise ValueError("its values are too large or too small")
    return plain
