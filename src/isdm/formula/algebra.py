"""Sums, interactions and powers of factors -> terms. The only importer of formulaic.

formulaic sees operators and aliases alone: it would run a call as Python, and it confuses
columns such as ``a b`` and ``a.b``.
"""

from collections.abc import Collection, Iterable, Iterator
from math import prod

from isdm.errors import FormulaError
from isdm.formula.functions import check_factor
from isdm.formula.options import whole_number
from isdm.formula.syntax import Expression
from isdm.formula.terms import INTERCEPT, Term

MAX_TERMS = 2000
_MAX_POWER = 10


def summands(node: Expression) -> Iterator[Expression]:
    """The parts of a sum. Brackets are opened unless they hold a ``|`` or a subtraction."""
    if node.is_operator("+"):
        for part in node.arguments:
            yield from summands(part)
    elif node.is_operator("(") and not _is_closed(node.arguments[0]):
        yield from summands(node.arguments[0])
    else:
        yield node


def _is_closed(inner: Expression) -> bool:
    parts = inner.arguments if inner.is_operator("+") else [inner]
    return inner.is_operator("|", "||") or any(
        part.is_operator("-") and part.arguments[0].kind != "number" for part in parts
    )


def expand(parts: Iterable[Expression], own: Collection[str]) -> tuple[Term, ...]:
    """The terms of a sum, lowest order first, with an intercept unless a part removes it."""
    terms = {INTERCEPT: None}
    size = 0
    for part in parts:
        adding = not part.is_operator("-")
        node = part if adding else part.arguments[0]
        if node.kind == "number" and node.label in ("0", "1"):
            found, adding = [INTERCEPT], adding == (node.label == "1")
        else:
            aliases: dict[Expression, str] = {}
            text, count = _aliased(node, aliases, own)
            size = _within_limit(size + count)
            found = _multiply_out(node, text, aliases)
        for term in found:
            if adding:
                terms.setdefault(term)
            else:
                terms.pop(term, None)
    return tuple(sorted(terms, key=lambda term: len(term.factors)))


def _multiply_out(node: Expression, text: str, aliases: dict[Expression, str]) -> list[Term]:
    if node in aliases:
        return [Term((node,))]
    from formulaic.parser import DefaultFormulaParser  # as slow to import as pandas

    try:
        terms = DefaultFormulaParser(include_intercept=False).get_terms(text).root
    except TypeError:  # how formulaic meets (a - a)/b
        raise FormulaError(f"In {node.label!r}, nothing is left to nest within.") from None
    factors = {alias: factor for factor, alias in aliases.items()}
    return [Term(tuple(factors[factor.expr] for factor in term.factors)) for term in terms]


def _aliased(
    node: Expression, aliases: dict[Expression, str], own: Collection[str]
) -> tuple[str, int]:
    """`node` spelt with an alias per factor, and how many products multiplying it out forms."""
    if node.kind != "operator":
        check_factor(node, own)
        return aliases.setdefault(node, f"f{len(aliases)}"), 1
    if node.is_operator("^"):
        text, count = _aliased(node.arguments[0], aliases, own)
        power = whole_number(node.arguments[1], _MAX_POWER)
        if count == 1 or power is None:
            raise FormulaError(
                f"For a power, write 'I({node.label})'. Outside I(), '^' crosses the terms of a "
                "sum, as in '(a + b + c)^2'."
            )
        return f"({text}^{power})", _within_limit(count**power)
    if node.is_operator("+"):
        return _aliased_sum(node, aliases, own)
    if not node.is_operator("(", ":", "%in%", "*", "/"):
        raise _misplaced(node)
    texts, counts = zip(*(_aliased(a, aliases, own) for a in node.arguments), strict=True)
    count = {"*": prod(counts) + sum(counts), "/": sum(counts)}.get(node.name, prod(counts))
    # R's a %in% b is a:b, to which formulaic would add b.
    return f"({node.name.replace('%in%', ':').join(texts)})", _within_limit(count)


def _aliased_sum(
    node: Expression, aliases: dict[Expression, str], own: Collection[str]
) -> tuple[str, int]:
    spelling, size = "", 0
    for part in node.arguments:
        subtracted = bool(spelling) and part.is_operator("-")
        text, count = _aliased(part.arguments[0] if subtracted else part, aliases, own)
        spelling += ("-" if subtracted else "+") + text
        size = _within_limit(size + count)
    return f"({spelling[1:]})", size


def _misplaced(node: Expression) -> FormulaError:
    if node.is_operator("|", "||"):
        effects = [part.label for part in summands(node.arguments[0])]
        group, *after = (part.label for part in summands(node.arguments[1]))
        start = effects.index("1") if "1" in effects else 0
        meant = [*effects[:start], f"({' + '.join(effects[start:])} {node.name} {group})", *after]
        return FormulaError(
            "A random effect is a term of its own, in brackets, and is neither crossed nor "
            f"subtracted. Did you mean {' + '.join(meant)!r}?"
        )
    if node.is_operator("~"):
        return FormulaError("A formula has one '~', with the response, if any, on its left.")
    return FormulaError(f"To calculate {node.label!r}, write 'I({node.label})'.")


def _within_limit(count: int) -> int:
    if count > MAX_TERMS:
        raise FormulaError(
            f"Multiplied out, the formula has more than {MAX_TERMS:,} terms. "
            "Use fewer or lower interactions."
        )
    return count
