"""Models built from tables, and what their arrays come to at given parameters."""

import numpy as np

from isdm.engine.estimate import estimate
from isdm.model import Specification, build_model
from isdm.sources import OneTable


def one_table(formula, data, response=None, attributes=None, trait=None, **options):
    sources = {"data": OneTable(data, response, **options)}
    return build_model(Specification(formula, sources, trait=trait, attributes=attributes))


def several(formula, **sources):
    return build_model(Specification(formula, sources))


def any_params(model):
    return np.random.default_rng(0).normal(size=len(model.problem.roles))


def coefficients(model, params):
    names = [coefficient.name for coefficient in model.coefficients]
    return dict(zip(names, model.to_user @ params, strict=True))


def level_covariance(random, params):
    """Of one level's effects, in the user's units."""
    root = random.basis @ random.cholesky(params)
    return root @ root.T


def fitted_predictor(model, params, source="data"):
    """The fixed predictor of the fitted rows, in the order of the user's table."""
    block = model.problem.blocks[list(model.observations).index(source)]
    return model.observations[source].to_rows(block.mean(model.problem.table(params)))


def new_predictor(model, params, newdata, *source, **options):
    encoded = model.encode(newdata, *source, **options)
    return encoded.gather(encoded.block.mean(model.problem.table(params)))


def maximum(model):
    """The log-likelihood and the coefficients, by plain Laplace."""
    found = estimate(model.problem, refined=False)
    return found.loglik, coefficients(model, found.params)
