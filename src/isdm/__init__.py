"""Integrated and joint species distribution models."""

from isdm import datasets
from isdm.diagnostics.cross_validation.blocks import spatial_folds
from isdm.errors import DataError, DataWarning, FitWarning, FormulaError
from isdm.geo import Grid, read_occurrences
from isdm.results.comparison import compare
from isdm.results.fit import Fit, load
from isdm.results.fitting import fit
from isdm.sources import Counts, Occupancy, PresenceAbsence, PresenceOnly

__all__ = [
    "Counts",
    "DataError",
    "DataWarning",
    "Fit",
    "FitWarning",
    "FormulaError",
    "Grid",
    "Occupancy",
    "PresenceAbsence",
    "PresenceOnly",
    "compare",
    "datasets",
    "fit",
    "load",
    "read_occurrences",
    "spatial_folds",
]
