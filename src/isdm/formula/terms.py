"""The parts of a parsed formula."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from isdm.formula.syntax import Expression


def _distinct(groups: Iterable[Iterable[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for group in groups for name in group))


@dataclass(frozen=True, eq=False)
class Term:
    """A product of factors. ``a:b`` equals ``b:a``, and the intercept has no factors."""

    factors: tuple[Expression, ...] = ()

    @classmethod
    def of(cls, *columns: str) -> Term:
        """The interaction of plain columns: ``Term.of("trait", "env")`` is ``trait:env``."""
        return cls(tuple(map(Expression.column, columns)))

    @property
    def label(self) -> str:
        return ":".join(factor.label for factor in self.factors) or "Intercept"

    @property
    def columns(self) -> tuple[str, ...]:
        return _distinct(factor.columns for factor in self.factors)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and set(self.factors) == set(other.factors)

    def __hash__(self) -> int:
        return hash(frozenset(self.factors))


INTERCEPT = Term()


@dataclass(frozen=True)
class LatentTerm:
    """``latent(0 + trait | unit, d = 2, unique = TRUE)``; `unique` is None when not given."""

    trait: str
    unit: tuple[str, ...]
    d: int = 2
    unique: bool | None = None
    label: str = field(default="latent()", compare=False)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.trait, *self.unit)


@dataclass(frozen=True)
class RandomTerm:
    """``(1 + x | g)``, or with ``||`` not `correlated`. `terms` includes any intercept."""

    terms: tuple[Term, ...]
    group: tuple[str, ...]
    correlated: bool = True

    @property
    def label(self) -> str:
        slopes = [term.label for term in self.terms if term.factors]
        effects = " + ".join(["1" if INTERCEPT in self.terms else "0", *slopes])
        return f"({effects} {'|' if self.correlated else '||'} {':'.join(self.group)})"

    @property
    def columns(self) -> tuple[str, ...]:
        return _distinct([*(term.columns for term in self.terms), self.group])


@dataclass(frozen=True)
class SpatialTerm:
    """``spatial(x, y)`` or ``spatial(0 + trait | x, y, d = 2)``.

    Attributes
    ----------
    x, y
        The coordinate columns.
    trait
        The species column, or None for one field that all species share.
    d
        The number of spatial factors, or None for a field per species.
    resolution
        Node spacing in the units of the coordinates, if given.
    lonlat
        Whether the coordinates are degrees, if stated.
    same_sd
        Whether the species' own fields have one standard deviation.
    """

    x: str
    y: str
    trait: str | None = None
    d: int | None = None
    resolution: float | None = None
    lonlat: bool | None = None
    same_sd: bool = False
    label: str = field(default="spatial()", compare=False)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.x, self.y) if self.trait is None else (self.trait, self.x, self.y)


@dataclass(frozen=True)
class PooledTerm:
    """``pooled(a + b)``: terms, never the intercept, whose slopes are shrunk across species."""

    terms: tuple[Term, ...]
    label: str = field(default="pooled()", compare=False)

    @property
    def columns(self) -> tuple[str, ...]:
        return _distinct(term.columns for term in self.terms)


@dataclass(frozen=True)
class Formula:
    """A parsed formula.

    `terms` are the fixed terms, lowest order first, with `INTERCEPT` if there is one. Each of
    `offsets` is the expression inside an ``offset()``.
    """

    text: str
    response: Expression | None = None
    terms: tuple[Term, ...] = ()
    offsets: tuple[Expression, ...] = ()
    latent: LatentTerm | None = None
    random: tuple[RandomTerm, ...] = ()
    spatial: tuple[SpatialTerm, ...] = ()
    pooled: tuple[PooledTerm, ...] = ()

    @property
    def intercept(self) -> bool:
        return INTERCEPT in self.terms

    @property
    def factors(self) -> tuple[Expression, ...]:
        """The factors of the fixed, random and pooled terms."""
        groups = [self.terms, *(r.terms for r in self.random), *(p.terms for p in self.pooled)]
        return tuple(dict.fromkeys(f for terms in groups for term in terms for f in term.factors))

    @property
    def columns(self) -> tuple[str, ...]:
        """Every data column used, the response's included."""
        parts = (self.response, *self.factors, *self.offsets, self.latent, *self.random)
        return _distinct(part.columns for part in (*parts, *self.spatial) if part is not None)
