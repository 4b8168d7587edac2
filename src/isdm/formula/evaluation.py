"""The value of a checked expression on one table's variables."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import TypeVar

import numpy as np

from isdm.arrays import Array
from isdm.errors import DataError, FormulaError
from isdm.formula.functions import CATEGORICAL, ELEMENTWISE, LOGICAL, OPERATORS, is_logical
from isdm.formula.syntax import Expression
from isdm.formula.transforms import TRANSFORMS, State
from isdm.formula.variables import Categories, Functions, Variables

T = TypeVar("T")


def require_columns(columns: Iterable[str], available: Collection[str]) -> None:
    """Raise a `DataError`, with near matches, for the first column that is not available."""
    for column in columns:
        if column not in available:
            near = get_close_matches(column, list(available))
            hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
            raise DataError(f"The formula uses {column!r}, which is not a column.{hint}")


@dataclass(frozen=True)
class Evaluation:
    """Variables, with the fitted levels and transforms to read them by."""

    variables: Variables
    levels: Mapping[str, tuple[str, ...]]
    states: Mapping[str, State]
    functions: Functions

    def factor(self, node: Expression) -> Array | Categories:
        """A factor of a term: categories in their fitted levels, numbers, or a basis."""
        if node.key in self.levels or node.is_call(*CATEGORICAL) or is_logical(node):
            return self.categories(node).recode(_fitted(self.levels, node), node.label)
        return self.numbers(node)

    def categories(self, node: Expression) -> Categories:
        """`node` as categories, in the levels that it has in this table."""
        if node.is_call(*CATEGORICAL):
            return self.categories(node.arguments[0])
        if is_logical(node):
            codes = np.nan_to_num(self.numbers(node), nan=-1).astype(int)
            return Categories(codes, ("FALSE", "TRUE"))
        value = self.variables[node.name] if node.kind == "column" else self.numbers(node)
        return value if isinstance(value, Categories) else Categories.from_numbers(value)

    def numbers(self, node: Expression) -> Array:
        """`node` as numbers; true and false are 1 and 0."""
        if node.kind == "number":
            return np.full((1, 1), float(node.name))
        if node.kind == "column":
            return self._column(node)
        if node.is_call(*TRANSFORMS):
            x = self.numbers(node.arguments[0])
            return TRANSFORMS[node.name].apply(x, _fitted(self.states, node))
        if node.is_operator("==", "!=") and any(a.kind == "text" for a in node.arguments):
            return self._matches(node)
        operands = [self.numbers(argument) for argument in node.arguments]
        if node.is_call(*ELEMENTWISE):
            return ELEMENTWISE[node.name][0](*operands)
        if node.kind == "call":
            return _keep_missing(self._call_own(node, operands), operands)
        value = OPERATORS[node.name](*operands)
        return _keep_missing(value, operands) if node.is_operator("^", *LOGICAL) else value

    def _column(self, node: Expression) -> Array:
        value = self.variables[node.name]
        if isinstance(value, Categories):
            raise DataError(
                f"Column {node.name!r} is used as a number but holds text or categories, such as "
                f"{list(value.levels[:3])}. Convert it to numbers, minding any decimal commas."
            )
        return np.asarray(value, dtype=float)

    def _matches(self, node: Expression) -> Array:
        """A comparison with a quoted level."""
        text, other = sorted(node.arguments, key=lambda argument: argument.kind != "text")
        value = self.factor(other) if other.kind == "column" else None
        if not isinstance(value, Categories) or text.name not in value.levels:
            found = list(value.levels[:10]) if isinstance(value, Categories) else "numbers"
            raise DataError(f"{other.label!r} has no level {text.label}; it holds {found}.")
        matches = LOGICAL[node.name](value.codes, value.levels.index(text.name))
        return np.where(value.codes < 0, np.nan, matches)

    def _call_own(self, node: Expression, operands: list[Array]) -> Array:
        if node.name not in self.functions:
            raise FormulaError(f"{node.label!r} needs your function {node.name!r} in functions=.")
        # Flat copies of equal length are what a function written for table columns expects.
        arrays = np.broadcast_arrays(*operands)
        try:
            value = np.asarray(self.functions[node.name](*(a.flatten() for a in arrays)), float)
            return value.reshape(arrays[0].shape if arrays else (1, 1))
        except (TypeError, ValueError) as error:
            raise FormulaError(
                f"{node.label!r} must take arrays and give one number per value: {error}"
            ) from error


def _keep_missing(value: Array, operands: list[Array]) -> Array:
    for operand in operands:
        value = np.where(np.isnan(operand), np.nan, value)
    return value


def _fitted(store: Mapping[str, T], node: Expression) -> T:
    if node.key not in store:
        raise FormulaError(
            f"Nothing was learnt for {node.label!r} at fitting. Fit the model again."
        )
    return store[node.key]
