"""The linear algebra that puts coefficients on a unit scale and finds the aliased ones."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from isdm.arrays import Array, Mask

ROUNDING = 1e-11
"""A column that shrinks to this share of its length is a combination of earlier ones."""


def residualise(
    x: Array, counts: Array, indicator: Mask, absorbs: Callable[[int, int], bool]
) -> Array:
    """The upper triangular ``T`` for which the columns of ``x @ T`` are well conditioned.

    Each column ``j`` that is not an `indicator` loses its projection on the earlier columns ``k``
    with ``absorbs(k, j)``, and is scaled to a mean square of one over its ``counts[j]`` cells. If
    nothing is left of it, it becomes zero. `x` may be the triangular factor of a tall matrix.
    """
    transform, x = np.eye(x.shape[1]), np.array(x)
    lengths = np.linalg.norm(x, axis=0)
    for j in np.flatnonzero(~indicator).tolist():
        if earlier := [k for k in range(j) if absorbs(k, j)]:
            slopes = np.linalg.lstsq(x[:, earlier], x[:, j], rcond=None)[0]
            x[:, j] -= x[:, earlier] @ slopes
            transform[:, j] -= transform[:, earlier] @ slopes
        length = np.linalg.norm(x[:, j])
        scale = np.sqrt(counts[j]) / length if length > ROUNDING * lengths[j] else 0
        x[:, j] *= scale
        transform[:, j] *= scale
    return transform


def triangular_factor(x: Array, seen: Mask) -> Array:
    """``R`` with ``R'R = x'x`` over the seen cells; ``x'x`` would lose a squared easting."""
    cells = x[0] * np.sqrt(seen.sum(axis=0))[:, None] if len(x) == 1 else x[seen]
    return np.asarray(np.linalg.qr(cells, mode="r"))


def species_grams(x: Array, seen: Mask) -> Array:
    """``x'x`` over each species' seen cells, ``(1|S, K, K)``."""
    depth = max(len(x), len(seen))
    rows = (x[s % len(x)][seen[s % len(seen)]] for s in range(depth))
    return np.array([kept.T @ kept for kept in rows])


def solve_within(basis: Array, target: Array) -> Array | None:
    """``c`` with ``basis @ c = target``, or None if the span of `basis` does not hold `target`."""
    if np.count_nonzero(basis, axis=1).max(initial=0) <= 1:
        # Orthogonal columns, as for a coefficient per species.
        squares = (basis**2).sum(axis=0)
        solution = basis.T @ target / np.where(squares > 0, squares, 1)[:, None]
    else:
        solution = np.linalg.lstsq(basis, target, rcond=None)[0]
        solution[np.abs(solution) < ROUNDING] = 0
    return solution if np.abs(basis @ solution - target).max(initial=0) < 1e-9 else None


def dependent(gram: Array) -> Mask:
    """Which columns are combinations of earlier ones, from their Gram matrices ``(..., n, n)``.

    A slight ridge lets one Cholesky factorisation run past them, and leaves their pivots tiny.
    """
    diagonal = np.arange(gram.shape[-1])
    lengths = np.sqrt(gram[..., diagonal, diagonal])
    lengths[lengths == 0] = 1
    scaled = gram / lengths[..., None, :]
    scaled /= lengths[..., None]
    scaled[..., diagonal, diagonal] += 1e-12
    return np.linalg.cholesky(scaled)[..., diagonal, diagonal] ** 2 < 1e-9
