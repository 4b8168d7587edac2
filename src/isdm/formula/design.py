"""Terms -> design arrays, kept as a species part and a row part."""

from __future__ import annotations

from dataclasses import dataclass

from isdm.arrays import Array
from isdm.formula.terms import Term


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
