"""Cross-validation: spatial blocks, a fold for each row, and held-out scores."""

from isdm.diagnostics.cross_validation.blocks import spatial_folds
from isdm.diagnostics.cross_validation.held_out import cross_validate
from isdm.diagnostics.cross_validation.labels import Folds

__all__ = ["Folds", "cross_validate", "spatial_folds"]
