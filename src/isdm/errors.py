"""What isdm raises and warns with."""


class FormulaError(ValueError):
    """A formula cannot be read, or asks for a model that does not exist."""


class DataError(ValueError):
    """A table or file does not hold what the model needs."""


class DataWarning(UserWarning):
    """Part of the input was set aside."""


class FitWarning(UserWarning):
    """A result exists but should not be trusted as it stands."""
