"""The operators and functions that an expression may use, and the check that it uses no other."""

from collections.abc import Callable, Collection
from functools import reduce
from typing import Any

import numpy as np
from scipy.special import expit, logit

from isdm.arrays import Array
from isdm.errors import FormulaError
from isdm.formula.options import read_options
from isdm.formula.syntax import Expression
from isdm.formula.transforms import TRANSFORMS

LOGICAL: dict[str, Callable[..., Any]] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": np.logical_and,
    "|": np.logical_or,
    "!": np.logical_not,
}
OPERATORS: dict[str, Callable[..., Any]] = {
    "(": np.positive,
    "+": lambda *parts: reduce(np.add, parts),
    "-": np.negative,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    **LOGICAL,
}


def _log(x: Array, base: Array | float = np.e) -> Array:
    return np.log(x) / np.log(base)


def _ifelse(test: Array, yes: Array, no: Array) -> Array:
    return np.where(np.isnan(test), np.nan, np.where(test, yes, no))


_AS_IN_NUMPY = ["abs", "cos", "exp", "floor", "log10", "log1p", "log2", "sin", "sqrt", "tan"]

# Each with the numbers of arguments that it takes.
ELEMENTWISE: dict[str, tuple[Callable[..., Any], tuple[int, ...]]] = {
    **{name: (getattr(np, name), (1,)) for name in _AS_IN_NUMPY},
    "I": (np.positive, (1,)),
    "as.numeric": (np.positive, (1,)),
    "ceiling": (np.ceil, (1,)),
    "ifelse": (_ifelse, (3,)),
    "log": (_log, (1, 2)),
    "plogis": (expit, (1,)),
    "pmax": (np.maximum, (2,)),
    "pmin": (np.minimum, (2,)),
    "qlogis": (logit, (1,)),
}
# Each with its options.
CATEGORICAL = {"factor": (), "as.factor": (), "C": (), "relevel": ("ref",)}
SPECIAL = ("offset", "latent", "spatial", "pooled")
BUILT_IN = frozenset([*ELEMENTWISE, *CATEGORICAL, *TRANSFORMS])


def is_logical(node: Expression) -> bool:
    """Whether the value is true or false, which makes a factor of it categorical, as in R."""
    if node.is_call("I") or node.is_operator("("):
        return is_logical(node.arguments[0])
    return node.is_operator(*LOGICAL)


def is_basis(node: Expression) -> bool:
    return node.is_call(*TRANSFORMS) and TRANSFORMS[node.name].basis


def options_of(call: Expression) -> dict[str, Any]:
    """The options of a call to a transform or to one of `CATEGORICAL`."""
    names = TRANSFORMS[call.name].options if call.name in TRANSFORMS else CATEGORICAL[call.name]
    return read_options(call, names)


def check_factor(node: Expression, own: Collection[str]) -> None:
    """Refuse a factor that uses anything but the listed functions and the user's `own`."""
    if node.is_call(*CATEGORICAL) or is_basis(node):
        options_of(node)
        inner = node.arguments[0]
        (check_factor if inner.is_call(*CATEGORICAL) else check_number)(inner, own)
    else:
        check_number(node, own)
    if not node.columns:
        raise FormulaError(
            f"{node.label!r} uses no column. A column of that name goes in backticks, and 0 or 1 "
            "stands alone in the sum, as in '0 + trait + trait:x'."
        )


def check_number(node: Expression, own: Collection[str]) -> None:
    """Refuse an expression that is not one number per cell, made by known functions."""
    operands = node.arguments
    if node.is_operator("==", "!="):
        operands = tuple(a for a in operands if a.kind != "text") or operands
    elif node.kind == "text":
        raise FormulaError(
            f"Quoted text such as {node.label} can only be compared, as in I(habitat == 'wet'). "
            f"A column name goes in backticks: `{node.name}`."
        )
    elif node.kind == "keyword":
        raise FormulaError(f"Give {node.label!r} by position, without its keyword.")
    elif node.kind == "operator" and node.name not in OPERATORS:
        raise FormulaError(f"'{node.name}' has no meaning in the calculation {node.label!r}.")
    elif node.kind == "call":
        operands = _operands(node, own)
    for operand in operands:
        check_number(operand, own)


def _operands(call: Expression, own: Collection[str]) -> tuple[Expression, ...]:
    """The arguments that are data, once the call itself is found to be in order."""
    if call.name in SPECIAL:
        raise FormulaError(
            f"{call.label!r} cannot be crossed, nested or subtracted. Add it to the formula as a "
            f"term of its own: '+ {call.label}'."
        )
    if call.name in CATEGORICAL or is_basis(call):
        raise FormulaError(
            f"{call.label!r} gives several columns, so it cannot be calculated with."
        )
    if call.name in TRANSFORMS:
        options_of(call)
        return call.arguments[:1]
    if call.name in ELEMENTWISE:
        counts = ELEMENTWISE[call.name][1]
        if len(call.arguments) not in counts:
            wanted = " or ".join(map(str, counts))
            raise FormulaError(f"{call.name}() takes {wanted} argument(s), unlike {call.label!r}.")
    elif call.name not in own:
        raise FormulaError(
            f"Unknown function {call.name}() in {call.label!r}. Formulas know "
            f"{', '.join([*sorted(BUILT_IN), *SPECIAL])}. Pass one of your own in functions=."
        )
    return call.arguments
