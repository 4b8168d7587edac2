"""Formula text -> `Formula`."""

from collections.abc import Collection, Iterator
from functools import lru_cache

from isdm.errors import FormulaError
from isdm.formula.algebra import expand, summands
from isdm.formula.functions import BUILT_IN, SPECIAL, check_number
from isdm.formula.options import read_options
from isdm.formula.syntax import Expression, read
from isdm.formula.terms import Formula, LatentTerm, PooledTerm, RandomTerm, SpatialTerm
from isdm.formula.transforms import TRANSFORMS
from isdm.formula.variables import Functions

MAX_SPECIAL_TERMS = 30


def parse(text: str, *, functions: Functions | None = None) -> Formula:
    """Read a formula.

    Parameters
    ----------
    text
        The formula, in R's notation.
    functions
        Elementwise functions that it may call besides the built-in ones, by name.

    Raises
    ------
    FormulaError
        If the text is not a formula, or is past a limit of size.

    Examples
    --------
    >>> formula = parse("count ~ trait * I(elev^2) + offset(log(effort)) + (1 | site/plot)")
    >>> [term.label for term in formula.terms]
    ['Intercept', 'trait', 'I(elev^2)', 'trait:I(elev^2)']
    >>> [term.group for term in formula.random]
    [('site',), ('site', 'plot')]
    """
    if not isinstance(text, str):
        raise FormulaError(f"A formula is text, such as '~ env', not {type(text).__name__}.")
    own = frozenset(functions or ())
    if taken := own & {*BUILT_IN, *SPECIAL}:
        raise FormulaError(f"The functions {sorted(taken)} are built in. Give yours other names.")
    return _parse(text, own)


@lru_cache(maxsize=256)
def _parse(text: str, own: frozenset[str]) -> Formula:
    tree = read(text)
    if not tree.is_operator("~"):
        raise FormulaError(f"A formula needs a '~'. Did you mean '~ {tree.label}'?")
    if "." in tree.columns:
        raise FormulaError("'.' for all other columns is not supported. Name the columns.")
    *left, right = tree.arguments
    fixed, special = _separate(right)
    if len(special["latent"]) > 1:
        raise FormulaError("A formula takes one latent() term. Raise its d for more factors.")
    return Formula(
        text=text,
        response=_response(left[0], own) if left else None,
        terms=expand(fixed, own),
        offsets=tuple(_offset(call, own) for call in special["offset"]),
        latent=next(map(_latent, special["latent"]), None),
        random=tuple(dict.fromkeys(t for bar in special["random"] for t in _random(bar, own))),
        spatial=tuple(dict.fromkeys(map(_spatial, special["spatial"]))),
        pooled=tuple(_pooled(call, own) for call in special["pooled"]),
    )


def _separate(right: Expression) -> tuple[list[Expression], dict[str, list[Expression]]]:
    """The fixed parts of the right-hand side, and the others by kind, each once."""
    fixed = []
    special: dict[str, list[Expression]] = {name: [] for name in (*SPECIAL, "random")}
    for part in summands(right):
        if part.is_operator("(") and part.arguments[0].is_operator("|", "||"):
            special["random"].append(part.arguments[0])
        elif part.is_call(*SPECIAL):
            special[part.name].append(part)
        elif part.is_operator("-") and (call := part.arguments[0]).is_call("offset"):
            negated = ", ".join(f"-({argument.label})" for argument in call.arguments)
            raise FormulaError(f"An offset cannot be subtracted. Write '+ offset({negated})'.")
        else:
            fixed.append(part)
    if sum(map(len, special.values())) > MAX_SPECIAL_TERMS:
        raise FormulaError(
            f"A formula takes at most {MAX_SPECIAL_TERMS} offset, random, spatial and pooled terms."
        )
    return fixed, {name: list(dict.fromkeys(parts)) for name, parts in special.items()}


def _response(node: Expression, own: Collection[str]) -> Expression:
    if node.is_call("cbind"):
        raise FormulaError(
            f"Instead of {node.label!r}, put the successes left of '~' and name the column of "
            "successes plus failures in trials=. Several species' columns go in response=."
        )
    if node.is_operator("+"):
        raise FormulaError(
            f"For the sum of columns write 'I({node.label})'. Several species' columns go in "
            "response=."
        )
    check_number(node, own)
    if not node.columns or any(part.is_call(*TRANSFORMS) for part in node.walk()):
        raise FormulaError(f"The response {node.label!r} must be a column of counts or presences.")
    return node


def _offset(call: Expression, own: Collection[str]) -> Expression:
    read_options(call, ())
    check_number(call.arguments[0], own)
    return call.arguments[0]


def _pooled(call: Expression, own: Collection[str]) -> PooledTerm:
    read_options(call, ())
    terms = tuple(term for term in expand(summands(call.arguments[0]), own) if term.factors)
    if not terms:
        raise FormulaError(f"{call.label!r} has no slopes. To pool intercepts, write (1 | trait).")
    return PooledTerm(terms, call.label)


def _random(bar: Expression, own: Collection[str]) -> Iterator[RandomTerm]:
    effects, grouping = bar.arguments
    terms = expand(summands(effects), own)
    if not terms:
        raise FormulaError(f"'({bar.label})' has no effects. Write '(1 | {grouping.label})'.")
    for group in _groups(grouping):
        yield RandomTerm(terms, group, correlated=bar.name == "|")


def _groups(node: Expression) -> list[tuple[str, ...]]:
    """The groupings right of a bar: ``a/b`` is ``a`` and ``a:b``."""
    if node.kind == "column":
        return [(node.name,)]
    if node.is_operator("(") or (node.is_call("factor", "as.factor") and len(node.arguments) == 1):
        return _groups(node.arguments[0])
    if node.is_operator(":", "/"):
        outer, inner = map(_groups, node.arguments)
        nested = [tuple(dict.fromkeys(outer[-1] + group)) for group in inner]
        if node.name == "/":
            return outer + nested
        if len(outer) == 1:
            return nested
    raise FormulaError(
        f"Right of '|' comes a column, 'a:b' or 'a/b', not {node.label!r}. Crossed groups take a "
        "term each: '(1 | a) + (1 | b)'."
    )


def _by_species(call: Expression, usage: str) -> tuple[str, Expression]:
    """The species column and what follows the bar, in a first argument ``0 + trait | ...``."""
    bar = call.arguments[0]
    if bar.is_operator("|"):
        match expand(summands(bar.arguments[0]), ()):
            case [term] if [factor.kind for factor in term.factors] == ["column"]:
                return term.columns[0], bar.arguments[1]
    raise FormulaError(f"{call.label!r} should have the form {usage}.")


def _latent(call: Expression) -> LatentTerm:
    options = read_options(call, ("d", "unique"))
    trait, grouping = _by_species(call, "latent(0 + trait | unit, d = 2)")
    unit, *others = _groups(grouping)
    if others or trait in unit:
        raise FormulaError(
            f"The unit in {call.label!r} must be a column or 'a:b', without the species column."
        )
    return LatentTerm(trait, unit, label=call.label, **options)


def _spatial(call: Expression) -> SpatialTerm:
    usage = "spatial(x, y) or spatial(0 + trait | x, y)"
    if sum(argument.kind != "keyword" for argument in call.arguments) != 2:
        raise FormulaError(f"{call.label!r} should have the form {usage}, with options by keyword.")
    options = read_options(call, ("d", "resolution", "lonlat", "same_sd"), skip=2)
    x, y = call.arguments[:2]
    trait, x = _by_species(call, usage) if x.is_operator("|", "||") else (None, x)
    if x.kind != "column" or y.kind != "column" or x == y:
        raise FormulaError(f"The coordinates in {call.label!r} must be two different columns.")
    if trait is None and "d" in options:
        raise FormulaError(
            "Spatial factors need species to load on. Write "
            f"'spatial(0 + trait | {x.label}, {y.label}, d = {options['d']})'."
        )
    if options.get("same_sd") and (trait is None or "d" in options):
        raise FormulaError(
            f"same_sd is for a field per species, which {call.label!r} is not. Write "
            f"'spatial(0 + trait | {x.label}, {y.label}, same_sd = TRUE)'."
        )
    return SpatialTerm(x.name, y.name, trait, label=call.label, **options)
