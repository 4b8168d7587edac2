"""The constant arguments of a call, such as ``d = 2`` or ``raw = TRUE``."""

from collections.abc import Callable, Sequence
from functools import partial
from math import isfinite
from typing import Any

from isdm.errors import FormulaError
from isdm.formula.syntax import Expression

MAX_DEGREE = 20
MAX_DF = 100
MAX_FACTORS = 10


def read_options(call: Expression, names: Sequence[str], skip: int = 1) -> dict[str, Any]:
    """The arguments after the first `skip`, matched to `names` by keyword, then by position."""
    data, rest = call.arguments[:skip], call.arguments[skip:]
    if len(data) < skip or any(argument.kind == "keyword" for argument in data):
        raise FormulaError(f"{call.label!r} must begin with its columns, without keywords.")
    given = {a.name: a.arguments[0] for a in rest if a.kind == "keyword"}
    unnamed = [a for a in rest if a.kind != "keyword"]
    given |= dict(zip([name for name in names if name not in given], unnamed, strict=False))
    if len(given) < len(rest) or not given.keys() <= set(names):
        raise FormulaError(
            f"{call.label!r} has an unknown, repeated or extra argument. The options of "
            f"{call.name}() are: {', '.join(names) or 'none'}."
        )
    options = {}
    for name, value in given.items():
        try:
            options[name] = _READERS[name](value)
        except FormulaError as wanted:
            raise FormulaError(
                f"In {call.label!r}, {name} must be {wanted}, not {value.label!r}."
            ) from None
    return options


def whole_number(node: Expression, largest: int) -> int | None:
    """The literal, if it is one of 1, ..., `largest`."""
    value = float(node.name) if node.kind == "number" else 0.0
    return int(value) if 1 <= value <= largest and value.is_integer() else None


def _count(node: Expression, largest: int) -> int:
    if (count := whole_number(node, largest)) is None:
        raise FormulaError(f"a whole number from 1 to {largest}")
    return count


def _number(node: Expression) -> float:
    if node.is_operator("-"):
        return -_number(node.arguments[0])
    if node.kind != "number" or not isfinite(float(node.name)):
        raise FormulaError("written with plain numbers")
    return float(node.name)


def _positive(node: Expression) -> float:
    if (value := _number(node)) <= 0:
        raise FormulaError("positive")
    return value


def _numbers(node: Expression) -> tuple[float, ...]:
    if len(node.arguments) > MAX_DF:
        raise FormulaError(f"at most {MAX_DF} numbers")
    return tuple(map(_number, node.arguments if node.is_call("c") else [node]))


def _flag(node: Expression) -> bool:
    if node.kind != "number" or node.label.upper() not in ("TRUE", "FALSE", "T", "F"):
        raise FormulaError("TRUE or FALSE")
    return bool(float(node.name))


def _level(node: Expression) -> str:
    if node.kind != "text":
        raise FormulaError("a level in quotes")
    return node.name


_READERS: dict[str, Callable[[Expression], Any]] = {
    "d": partial(_count, largest=MAX_FACTORS),
    "degree": partial(_count, largest=MAX_DEGREE),
    "df": partial(_count, largest=MAX_DF),
    "knots": _numbers,
    "ref": _level,
    "resolution": _positive,
    **dict.fromkeys(["center", "lonlat", "raw", "same_sd", "scale", "unique"], _flag),
}
