"""Formula text -> `Formula`."""

from isdm.formula.terms import Formula
from isdm.formula.variables import Functions


def parse(text: str, *, functions: Functions | None = None) -> Formula:
    """Read a formula, or raise `FormulaError`."""
    raise NotImplementedError
