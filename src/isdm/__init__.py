"""Integrated and joint species distribution models."""

from isdm import datasets
from isdm.errors import DataError, FormulaError
from isdm.geo import Grid, read_occurrences

__all__ = ["DataError", "FormulaError", "Grid", "datasets", "read_occurrences"]
