"""The call that fits a model, its result, and the result's tables."""
