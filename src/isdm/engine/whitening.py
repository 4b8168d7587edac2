"""Preconditioners: matrices whose rows are steps of about one standard error each."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from isdm.arrays import Array
from isdm.engine.gauge import anchors, shifts_and_stretches
from isdm.engine.likelihood import Likelihood, sparse_in_parameters
from isdm.engine.marginal import Objective
from isdm.engine.penalty import Penalty
from isdm.engine.problem import Problem

RIDGE = 0.05
"""Keeps steps short along directions that hold no information."""

MOST_DENSE = 400
"""With more parameters, a preconditioner is built species by species."""

Whitening: TypeAlias = Array | sparse.csr_array


def whiten(problem: Problem, params: Array, information: Array) -> Array:
    """Steps from any symmetric matrix, none of them a rotation."""
    held = anchors(problem, params, information)
    if held.size:
        information = information + 1e5 * (1 + np.abs(np.diag(information)).max()) * held @ held.T
    return _inverse_root(information)


def rough_whitening(objective: Objective, params: Array, penalty: Penalty) -> Whitening:
    """From the rough information, with further rows for the flat directions that it misses."""
    problem = objective.problem
    flat = shifts_and_stretches(problem, params).T
    if isinstance(objective, Likelihood) and len(params) > MOST_DENSE:
        information = sparse_in_parameters(problem, objective.rough_blocks(params))
        steps = _by_species(problem, sparse.csr_array(information + penalty.precision))
        return sparse.vstack([steps, sparse.csr_array(flat)], format="csr")
    return np.vstack(
        [whiten(problem, params, penalty.add_to(objective.rough_information(params))), flat]
    )


def _inverse_root(information: Array) -> Array:
    ridge = RIDGE + 1e-10 * np.abs(np.diag(information))
    root, failed = lapack.dpotrf(information + np.diag(ridge), lower=True, clean=True)
    if failed:
        values, vectors = linalg.eigh(np.nan_to_num(information))
        return vectors.T / np.sqrt(np.abs(values) + 1)[:, None]
    return lapack.dtrtri(root, lower=True, overwrite_c=True)[0]


def _by_species(problem: Problem, information: sparse.csr_array) -> sparse.csr_array:
    """Whiten each species' own parameters, and then what is left of the shared ones."""
    species = np.arange(problem.n_species)
    first, last = problem.least_over_species(species), -problem.least_over_species(-species)
    shared, own = np.flatnonzero(first < last), np.flatnonzero(first == last)
    identity = sparse.eye_array(len(first), format="csr")
    if not len(own):
        return sparse.csr_array(_inverse_root(information.toarray()))
    own = own[np.argsort(first[own], kind="stable")]
    counts = np.bincount(first[own])
    place = np.arange(len(own)) - np.repeat(np.cumsum(counts) - counts, counts)
    among = information[own][:, own].tocoo()
    blocks = np.zeros((len(counts), counts.max(), counts.max()))
    blocks[first[own][among.row], place[among.row], place[among.col]] = among.data
    roots = [_inverse_root(block[:n, :n]) for block, n in zip(blocks, counts, strict=True) if n]
    # One sparse block makes SciPy return an array, not a matrix. Converting them all is slow.
    steps = sparse.block_diag([sparse.coo_array(roots[0]), *roots[1:]], "csr") @ identity[own]
    if not len(shared):
        return steps
    across = (steps @ information[:, shared]).toarray()
    left = _inverse_root(information[shared][:, shared].toarray() - across.T @ across)
    rest = sparse.csr_array(left @ (identity[shared].toarray() - across.T @ steps))
    return sparse.vstack([steps, rest], format="csr")
