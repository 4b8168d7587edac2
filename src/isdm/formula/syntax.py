"""Text -> a tree of expressions, with R's operator precedence."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import pi
from typing import Literal

from isdm.errors import FormulaError

MAX_LENGTH = 20_000
MAX_DEPTH = 40

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
      | (?P<name>[\w.]+)
      | `(?P<quoted>[^`]+)`
      | (?P<text>"[^"]*"|'[^']*')
      | (?P<symbol>\*\*|\|\||[<>=!]=|%in%|%%|\S)""",
    re.VERBOSE,
)
_CONSTANTS = {"TRUE": 1.0, "True": 1.0, "FALSE": 0.0, "False": 0.0, "pi": pi}
_LOOSEST_FIRST = ["~", "| ||", "&", "!", "< <= > >= == !=", "+ -", "* /", "%in% %%", ":", "", "^"]
_RANK = {symbol: rank for rank, row in enumerate(_LOOSEST_FIRST) for symbol in row.split()}
_SIGN_RANK = _LOOSEST_FIRST.index("")

Kind = Literal["column", "number", "text", "call", "keyword", "operator"]


@dataclass(frozen=True)
class Expression:
    """A node of a formula. Two are equal when they differ only in spacing.

    Attributes
    ----------
    kind, name
        What the node is, and its column, literal, function, keyword or operator. A sum is one
        ``+`` over all its parts, ``-`` only negates, and brackets are the operator ``(``.
    arguments
        The nodes directly below.
    label
        The user's spelling, such as ``"log(D.Main)"``.
    """

    kind: Kind
    name: str
    arguments: tuple[Expression, ...] = ()
    label: str = field(default="", compare=False)

    @classmethod
    def column(cls, name: str) -> Expression:
        """The expression that reads one column, whatever characters its name has."""
        return cls("column", name, label=name)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The data columns used, in order of appearance."""
        return tuple(dict.fromkeys(node.name for node in self.walk() if node.kind == "column"))

    @cached_property
    def key(self) -> str:
        """A spelling that equal expressions share, under which fitted state is kept."""
        if self.kind == "column":
            return f"`{self.name}`"
        if self.kind == "text":
            return repr(self.name)
        return f"{self.name}[{', '.join(argument.key for argument in self.arguments)}]"

    @cached_property
    def depth(self) -> int:
        return 1 + max((argument.depth for argument in self.arguments), default=0)

    def walk(self) -> Iterator[Expression]:
        """Every node, innermost first."""
        for argument in self.arguments:
            yield from argument.walk()
        yield self

    def is_operator(self, *symbols: str) -> bool:
        return self.kind == "operator" and self.name in symbols

    def is_call(self, *names: str) -> bool:
        return self.kind == "call" and self.name in names


def read(text: str) -> Expression:
    """The tree of a whole formula."""
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"The formula has {len(text):,} characters; at most {MAX_LENGTH:,} fit.")
    reader = _Reader(text)
    tree = reader.expression(0, 0)
    reader.expect("")
    return tree


class _Reader:
    """Precedence climbing over the tokens of one text."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = list(_TOKEN.finditer(text))
        self.position = 0

    def peek(self, ahead: int = 0) -> str:
        """The coming token, or "" at the end."""
        index = self.position + ahead
        token = self.tokens[index][0] if index < len(self.tokens) else ""
        return "^" if token == "**" else token

    def accept(self, symbol: str) -> bool:
        found = self.peek() == symbol
        self.position += found
        return found

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            raise self.unexpected(f"'{symbol}'" if symbol else "an operator such as '+'")

    def unexpected(self, wanted: str) -> FormulaError:
        if not self.peek():
            return FormulaError(f"The formula ends after {self.text[-40:]!r}; expected {wanted}.")
        start = self.tokens[self.position].start()
        return FormulaError(
            f"Expected {wanted} at character {start + 1} of the formula, but found "
            f"{self.text[start : start + 20]!r}. A column name with spaces or symbols goes in "
            "backticks, as in `soil pH`."
        )

    def node(self, first: int, kind: Kind, name: str, *arguments: Expression) -> Expression:
        """A node spelt by the tokens from `first` to here."""
        spelling = self.text[self.tokens[first].start() : self.tokens[self.position - 1].end()]
        node = Expression(kind, name, arguments, spelling)
        _check_depth(node.depth)
        return node

    def expression(self, rank: int, depth: int) -> Expression:
        """Read on while the operators bind at least as tightly as `rank`."""
        _check_depth(depth)
        first = self.position
        left = self.operand(depth + 1)
        while (symbol := self.peek()) != "!" and _RANK.get(symbol, -1) >= rank:
            if symbol in ("+", "-"):
                left = self.node(first, "operator", "+", left, *self.summands(depth + 1))
            else:
                self.position += 1
                right = self.expression(_RANK[symbol] + (symbol != "^"), depth + 1)
                left = self.node(first, "operator", symbol, left, right)
        return left

    def summands(self, depth: int) -> Iterator[Expression]:
        while (sign := self.peek()) in ("+", "-"):
            first = self.position
            self.position += 1
            part = self.expression(_RANK["+"] + 1, depth)
            yield part if sign == "+" else self.node(first, "operator", "-", part)

    def operand(self, depth: int) -> Expression:
        first, symbol = self.position, self.peek()
        if symbol in ("~", "!", "+", "-", "("):
            self.position += 1
            rank = _SIGN_RANK if symbol in "+-" else _RANK.get(symbol, 0) + 1
            inner = self.expression(rank, depth)
            if symbol == "(":
                self.expect(")")
            return self.node(first, "operator", symbol, inner)
        if not symbol or (kind := self.tokens[first].lastgroup) == "symbol":
            raise self.unexpected("a column, number or function")
        self.position += 1
        if kind == "quoted":
            return Expression.column(symbol[1:-1])
        if kind == "text":
            return self.node(first, "text", symbol[1:-1])
        if kind == "number" or symbol in _CONSTANTS:
            value = _CONSTANTS.get(symbol, symbol.removesuffix("L"))
            return self.node(first, "number", repr(float(value)))
        if self.accept("("):
            return self.node(first, "call", symbol, *self.arguments(depth))
        return Expression.column(symbol)

    def arguments(self, depth: int) -> Iterator[Expression]:
        while not self.accept(")"):
            first, name = self.position, self.peek()
            if self.peek(1) == "=":
                self.position += 2
                value = self.expression(1, depth)
                if value.kind == "column" and value.name in ("T", "F") and name != "x":
                    value = replace(value, kind="number", name=repr(float(value.name == "T")))
                yield self.node(first, "keyword", name, value)
            else:
                yield self.expression(1, depth)
            if not self.accept(",") and self.peek() != ")":
                raise self.unexpected("',' or ')'")


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise FormulaError(f"The formula is nested more than {MAX_DEPTH} deep. Simplify it.")
