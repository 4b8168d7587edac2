"""Small engine problems built straight from arrays."""

import numpy as np
from scipy import sparse

from isdm.engine.mesh import Mesh
from isdm.engine.problem import Block, Component, Effect, Local, Predictor, Problem, Role
from isdm.families import get_family

FAMILIES = [
    ("poisson", None),
    ("nbinom2", None),
    ("binomial", "logit"),
    ("binomial", "probit"),
    ("binomial", "cloglog"),
    ("occupancy", "cloglog"),
    ("occupancy", "logit"),
]


def random_problem(families, d=2, unique=True, effects=False, n_species=3, n_units=12, seed=0):
    """One block per family, the first with a row per unit, and parameters to evaluate it at."""
    rng = np.random.default_rng(seed)
    roles, tied = [], []

    def columns(count, role, shared=False):
        roles.extend([role] * count)
        tied.extend([shared] * count)
        return np.arange(len(roles) - count, len(roles))

    ecology = columns(2, Role.COEFFICIENT)
    loadings = columns(d, Role.LOADING)
    psi = int(columns(1, Role.SCALE)[0]) if unique else None
    own, shared = np.arange(n_species), np.zeros(n_species, dtype=int)
    mesh = Mesh.covering(np.array([[0, 0], [1, 0.6]]), 0.5)
    terms = ()
    if effects:
        scales = [int(columns(1, Role.SCALE, k != 2)[0]) for k in range(5)]
        log_range = int(columns(1, Role.LOG_RANGE, True)[0])
        terms = (Effect(4, shared), Effect(2, own), Effect(mesh.size, own, mesh, log_range))
        terms += (Effect(mesh.size, shared, mesh, log_range),)
    blocks = []
    for k, (name, link) in enumerate(families):
        unit = np.sort(rng.integers(n_units, size=n_units + 3)) if k else np.arange(n_units)
        n = len(unit)
        x = np.column_stack([np.ones(n), rng.normal(size=n)])[None]
        shape, auxiliary = (n_species, n), None
        if name == "occupancy":
            shape = (n_species, 3, n)
            visits = np.stack([np.ones((3, n)), rng.normal(size=(3, n))], axis=-1)[None]
            auxiliary = Predictor(visits, columns(2, Role.COEFFICIENT), np.zeros((1, 1, 1)))
        elif name == "nbinom2":
            auxiliary = Predictor(x[..., :1], columns(1, Role.DISPERSION), np.zeros((1, 1)))
        trials = (rng.random(shape) > 0.1) * (2 if name == "binomial" else 1)
        y = rng.poisson(trials) if link is None else rng.binomial(trials, 0.3)
        parts = ()
        if effects:
            groups = sparse.csr_array(np.eye(4)[rng.integers(4, size=n)])
            weights = mesh.weights(rng.random((n, 2)) * [1, 0.6])
            parts = (
                Component(0, scales[0], groups),
                Component(0, scales[4], sparse.csr_array(groups * x[0, :, 1:])),
                Component(1, scales[1], x[0]),
                Component(2, scales[2], weights),
                *([Component(3, scales[3], weights)] if k == 0 else []),
            )
        mean = Predictor(x, ecology, rng.normal(0, 0.2, (1, n)))
        blocks.append(Block(get_family(name, link), y, trials, mean, auxiliary, unit, parts))
    first = np.arange(len(roles))
    cell = np.where(tied, first, first + len(roles) * own[:, None])
    used, parameter = np.unique(cell.ravel(), return_inverse=True)
    expand = sparse.csr_array(np.eye(len(used))[parameter])
    roles = np.array(roles)[used % len(roles)]
    params = np.where(roles == Role.COEFFICIENT, 0, 0.4) + rng.normal(0, 0.25, len(used))
    local = Local(n_units, loadings, psi) if d or unique else None
    return Problem(tuple(blocks), expand, roles, params, local, terms, (loadings,)), params
