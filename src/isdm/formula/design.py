"""Terms -> design arrays, kept as a species part and a row part."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from isdm.arrays import Array
from isdm.errors import DataError
from isdm.formula.syntax import Expression
from isdm.formula.terms import Term
from isdm.formula.variables import Categories

MAX_ROW_COLUMNS = 2000
MAX_COEFFICIENTS = 200_000


@dataclass(frozen=True, eq=False)
class TermDesign:
    """One term's design: coefficient (i, j) multiplies ``species[s, i] * rows[s, r, j]``.

    Attributes
    ----------
    rows : (1 or S, 1 or R, k)
        The product of the factors that are not purely species-level; ones if there are none.
    row_labels : k strings
        Such as "Intercept", "env", "poly(x, 2)[1]", "habitat[T.wet]" or "env:access".
    indicator : k bools
        Whether the column is a 0/1 dummy or the constant.
    species : (S, m)
        The product of the species-level factors; ones if there are none.
    species_labels : m strings
        Such as "trait[rail]"; "" if there are no species-level factors.
    species_levels : m strings or None
        The level of each column, if the species part is one categorical factor.
    names : m tuples of k strings
        Full coefficient names, such as "trait[rail]:env".
    """

    term: Term
    rows: Array
    row_labels: tuple[str, ...]
    indicator: tuple[bool, ...]
    species: Array
    species_labels: tuple[str, ...]
    species_levels: tuple[str | None, ...]
    names: tuple[tuple[str, ...], ...]


@dataclass(frozen=True, eq=False)
class _Coding:
    """A factor as columns. Numbers have shape (.., .., columns); dummies are built on demand."""

    value: Array | Categories
    labels: tuple[str, ...]
    levels: tuple[str, ...] | None = None

    def columns(self) -> Array:
        if not isinstance(self.value, Categories):
            return self.value
        codes, count = self.value.codes[..., None], len(self.value.levels)
        return np.where(codes < 0, np.nan, codes == np.arange(count - len(self.labels), count))


def build_designs(
    terms: Sequence[Term],
    values: Mapping[Expression, Array | Categories],
    species_columns: Collection[str],
    n_species: int,
) -> tuple[TermDesign, ...]:
    """The design of each term, given the `values` of all their factors."""
    categorical = {factor for factor, value in values.items() if isinstance(value, Categories)}
    of_species = {f for f in values if all(column in species_columns for column in f.columns)}
    contrasted = dict(_contrasted(terms, categorical))
    designs = []
    for term in terms:
        codings = {f: _code(f, values[f], f in contrasted[term]) for f in term.factors}
        designs.append(_design(term, codings, of_species, n_species))
    return tuple(designs)


def _contrasted(
    terms: Sequence[Term], categorical: set[Expression]
) -> Iterator[tuple[Term, set[Expression]]]:
    """Each term, with the factors that drop their first level in it.

    A factor does so when an earlier term spans its margin, the term without it: the earlier term
    has the same numeric factors and at least the margin's categorical ones.
    """
    earlier: dict[frozenset[Expression], list[set[Expression]]] = {}
    for term in sorted(dict.fromkeys(terms), key=lambda term: len(term.factors)):
        own = categorical.intersection(term.factors)
        alike = earlier.setdefault(frozenset(term.factors) - own, [])
        yield term, {f for f in own if any(map((own - {f}).issubset, alike))}
        alike.append(own)


def _code(factor: Expression, value: Array | Categories, contrasted: bool) -> _Coding:
    if isinstance(value, Categories):
        mark, levels = ("T.", value.levels[1:]) if contrasted else ("", value.levels)
        return _Coding(value, tuple(f"{factor.label}[{mark}{level}]" for level in levels), levels)
    if value.ndim == 2:
        return _Coding(value[..., None], (factor.label,))
    return _Coding(value, tuple(f"{factor.label}[{j + 1}]" for j in range(value.shape[2])))


def _design(
    term: Term, codings: Mapping[Expression, _Coding], of_species: set[Expression], n_species: int
) -> TermDesign:
    species = {f: coding for f, coding in codings.items() if f in of_species}
    rows = {f: coding for f, coding in codings.items() if f not in of_species}
    _check_size(term, species, rows)
    species_parts, row_parts = _label_parts(species), _label_parts(rows)

    def join(parts: Mapping[Expression, str]) -> str:
        return ":".join(parts[factor] for factor in term.factors if factor in parts)

    levels = next(iter(species.values())).levels if len(species) == 1 else None
    return TermDesign(
        term=term,
        rows=_product(rows),
        row_labels=tuple(join(part) or "Intercept" for part in row_parts),
        indicator=(all(coding.levels is not None for coding in rows.values()),) * len(row_parts),
        species=np.ones((n_species, 1)) * _product(species)[:, 0],
        species_labels=tuple(map(join, species_parts)),
        species_levels=levels or (None,) * len(species_parts),
        names=tuple(tuple(join(s | r) or "Intercept" for r in row_parts) for s in species_parts),
    )


def _check_size(
    term: Term, species: Mapping[Expression, _Coding], rows: Mapping[Expression, _Coding]
) -> None:
    for factor, coding in rows.items():
        if not coding.labels:
            raise DataError(
                f"{factor.label!r} has one level in the observed rows, so it has no effect to "
                f"estimate. Remove {term.label!r} from the formula."
            )
    m, k = (prod(len(c.labels) or 1 for c in side.values()) for side in (species, rows))
    if k > MAX_ROW_COLUMNS or m * k > MAX_COEFFICIENTS:
        raise DataError(
            f"{term.label!r} would have {m * k:,} coefficients; a term may have "
            f"{MAX_ROW_COLUMNS:,} per species and {MAX_COEFFICIENTS:,} in all. Check that its "
            "numbers are not stored as text, and fit many groups as a random effect, (1 | group)."
        )


def _label_parts(codings: Mapping[Expression, _Coding]) -> list[dict[Expression, str]]:
    """For each column of the product, its label in each factor; the first varies fastest."""
    combinations = product(*(coding.labels for coding in reversed(list(codings.values()))))
    return [dict(zip(codings, reversed(labels), strict=True)) for labels in combinations]


def _product(codings: Mapping[Expression, _Coding]) -> Array:
    """All products of one column per factor, in the order of `_label_parts`."""
    result = np.ones((1, 1, 1))
    for coding in codings.values():
        outer = coding.columns()[..., :, None] * result[..., None, :]
        result = outer.reshape(*outer.shape[:2], outer.shape[2] * outer.shape[3])
    return result
