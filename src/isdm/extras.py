"""Importing the packages that only some features need."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say how to install it with the optional `extra` that holds it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f'This feature needs {package}. Run `pip install ".[{extra}]"` in a clone of isdm, '
            f"or `pip install {package}`."
        ) from error
