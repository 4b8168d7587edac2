"""Prediction, simulation, intervals and resampling from a fitted model."""
