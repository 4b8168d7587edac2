"""Integrated and joint species distribution models."""

from isdm import datasets
from isdm.errors import DataError, FormulaError

__all__ = ["DataError", "FormulaError", "datasets"]
