"""Formulas and sources -> the engine's `Problem`, with the labels that give it meaning."""

from isdm.model.build import build_model
from isdm.model.coefficients import Coefficient
from isdm.model.fields import Field
from isdm.model.latent import Latent
from isdm.model.model import Encoded, Model
from isdm.model.pooled import Pooled
from isdm.model.random import RandomEffect
from isdm.model.specification import ECOLOGY, Part, Specification

__all__ = [
    "ECOLOGY",
    "Coefficient",
    "Encoded",
    "Field",
    "Latent",
    "Model",
    "Part",
    "Pooled",
    "RandomEffect",
    "Specification",
    "build_model",
]
