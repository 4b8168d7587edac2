"""Predictions and totals: from new rows to a linear predictor, a scale and its error."""

from isdm.inference.prediction.given import Given
from isdm.inference.prediction.table import NUMBERS, predict
from isdm.inference.prediction.totals import total

__all__ = ["NUMBERS", "Given", "predict", "total"]
