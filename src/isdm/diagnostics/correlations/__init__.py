"""Correlations between species, and their intervals."""

from isdm.diagnostics.correlations.pairs import correlations

__all__ = ["correlations"]
