"""Formula text -> terms -> design arrays. Nothing in a formula is ever run as Python."""

from isdm.formula.design import TermDesign
from isdm.formula.encoder import Encoder
from isdm.formula.parser import parse
from isdm.formula.syntax import Expression
from isdm.formula.terms import (
    INTERCEPT,
    Formula,
    LatentTerm,
    PooledTerm,
    RandomTerm,
    SpatialTerm,
    Term,
)
from isdm.formula.variables import Categories, Functions, Sample, Variables

__all__ = [
    "INTERCEPT",
    "Categories",
    "Encoder",
    "Expression",
    "Formula",
    "Functions",
    "LatentTerm",
    "PooledTerm",
    "RandomTerm",
    "Sample",
    "SpatialTerm",
    "Term",
    "TermDesign",
    "Variables",
    "parse",
]
