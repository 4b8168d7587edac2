"""Integrated and joint species distribution models."""

from isdm.errors import DataError, FormulaError

__all__ = ["DataError", "FormulaError"]
