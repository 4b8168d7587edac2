"""A chunk's information about the table, observed or rough.

Species meet only through the scores. With their `Coupling` held, the Hessian is block diagonal
by species, so nudging one column of the table for all species at once gives a column of every
block. The same nudges show how the coupling moves, which adds a few outer products per unit:

    Hessian = blocks + B'J + J'B + J' h_zz J + spread' spread

``J`` is the derivative of the scores' mode and ``B`` that of the gradient in the scores. ``spread``
is the change in ``M`` under Laplace, and the score about its mean under quadrature. The cost is
one gradient per column of the table, however many species there are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from isdm.arrays import Array
from isdm.engine.cells import Cells, Rows
from isdm.engine.chunks import Chunk, PlainChunk, UnitChunk
from isdm.engine.integral import Integral, integrate
from isdm.engine.modes import Curvature, Mode, outer_rows, quadratic_forms, weighted_products
from isdm.engine.problem import Predictor

NUDGE = 1e-6


@dataclass(frozen=True)
class Information:
    """Diagonal ``blocks`` ``(S, K, K)``, less ``left' right + right' left + spread' spread``.

    ``factors`` holds the three, if any, each with a column for every cell of the table.
    """

    blocks: Array
    factors: tuple[Array, ...] = ()


def observed(chunk: Chunk, table: Array) -> Information:
    blocks = np.zeros((*table.shape, table.shape[1]))
    if isinstance(chunk, PlainChunk):
        gradient = chunk.evaluate(table, None).table
        for k in _columns(chunk):
            blocks[:, k] = (gradient - chunk.evaluate(_nudged(table, k), None).table) / NUDGE
        return Information(blocks)
    cells = chunk.cells(table)
    base = integrate(cells, chunk.mode(cells, 1e-6), chunk.rule)
    gradient, state = chunk.share(table, base).table, _contributions(base)
    changes = [np.zeros((*part.shape, table.shape[1])) for part in state]
    for k in _columns(chunk):
        nudged = _nudged(table, k)
        moved = _integrate_held(chunk.cells(nudged), base, chunk)
        blocks[:, k] = (gradient - chunk.share(nudged, moved).table) / NUDGE
        for change, before, after in zip(changes, state, _contributions(moved), strict=True):
            change[..., k] = (after - before) / NUDGE
    if not len(base.mode.z):
        return Information(blocks)
    return _coupled(blocks, base, chunk, *changes)


def _coupled(
    blocks: Array, base: Integral, chunk: UnitChunk, in_mode: Array, in_z: Array, in_nodes: Array
) -> Information:
    """Add the outer products, from changes shaped ``(..., S, n, K)``."""
    cells, root = base.shape.cells, base.shape.root.transpose(2, 0, 1)
    n, d, _ = root.shape
    in_mode, in_z, spread = (
        change.transpose(2, 0, 1, 3).reshape(n, len(change), -1)
        for change in (in_mode, in_z, in_nodes)
    )
    jacobian = root @ (root.transpose(0, 2, 1) @ in_mode)
    # The scores act on a species as a shift of its predictor does.
    rows = [replace(part, eta=part.eta + NUDGE) for part in cells.rows]
    shifted = _integrate_held(replace(cells, rows=rows), base, chunk)
    change = (cells.sum(shifted.bar.eta) - cells.sum(base.bar.eta)) / NUDGE
    h_zz = weighted_products(cells.loadings, change).transpose(2, 0, 1) - np.eye(d)
    if base.bar.pull is None:
        skew = (shifted.shape.w - base.shape.w) / NUDGE
        spread += (
            np.einsum("sa,sk,sn->nak", outer_rows(cells.loadings), cells.loadings, skew) @ jacobian
        )
        spread = np.einsum("nia,njb->nabij", root, root).reshape(n, d * d, -1) @ spread / np.sqrt(2)
    else:
        weights = base.coupling.weights.T[:, :, None]
        spread += base.bar.pull.transpose(2, 0, 1) @ jacobian
        spread -= weights.transpose(0, 2, 1) @ spread
        spread *= np.sqrt(weights)
    factors = (in_z + h_zz @ jacobian / 2, jacobian, spread)
    return Information(blocks, tuple(factor.reshape(-1, factor.shape[-1]) for factor in factors))


def _integrate_held(cells: Cells, base: Integral, chunk: UnitChunk) -> Integral:
    """Integrate again after a nudge, with the scores held and the unique terms at their mode."""
    mode = Mode.at(cells, base.mode.z, base.mode.e)
    if cells.unique.any():
        step = (cells.unique * mode.a - mode.e) / (1 + cells.unique**2 * mode.W)
        mode = Mode.at(cells, mode.z, mode.e + step)
    return integrate(cells, mode, chunk.rule, base.coupling)


def _contributions(integral: Integral) -> list[Array]:
    """What each species adds to the mode's equations, to ``dL/dz``, and to ``M`` or the nodes."""
    cells = integral.shape.cells
    loadings = cells.loadings.T[:, :, None]
    to_nodes = integral.by_species
    if to_nodes is None:
        to_nodes = outer_rows(cells.loadings).T[:, :, None] * integral.shape.w
    return [loadings * integral.mode.a, loadings * cells.sum(integral.bar.eta), to_nodes]


def rough(chunk: Chunk, table: Array) -> Information:
    """Each species' block of expected information: cheap, and positive wherever it is taken."""
    blocks = np.zeros((*table.shape, table.shape[1]))
    if isinstance(chunk, PlainChunk):
        rows = chunk.pieces[0].at(table, None)
        _add_rows(blocks, rows, rows.block.mean, rows.eta, _weight(rows, rows.eta))
        return Information(blocks)
    cells = chunk.cells(table)
    mode = chunk.mode(cells, 0.3)
    weights = [_weight(rows, eta) for rows, eta in zip(cells.rows, mode.etas, strict=True)]
    shape = Curvature.of(cells, cells.sum(weights))
    covariance = np.einsum("ikn,jkn->ijn", shape.root, shape.root)
    kept = (1 - shape.w * quadratic_forms(cells.loadings, covariance)) / shape.D
    # A loading is a slope on the scores. And where data are sparse, any variance raises the mean.
    skew = kept * np.clip(-cells.sum(cells.derivatives(mode.etas, 3)[3]) / (shape.W + 1e-12), -1, 1)
    slopes = mode.z[:, None] + skew * (cells.loadings @ covariance)
    spread = np.einsum("iin->in", covariance) @ (shape.W * kept).T / 8
    if chunk.local.unique is not None:
        slopes = np.concatenate([slopes, [skew * cells.unique]])
        variance = np.maximum(cells.unique[:, 0] ** 2, 0.05)
        spread = np.vstack([spread, 2 * variance * ((shape.W * kept) ** 2).sum(axis=1)])
    columns = chunk.local.columns
    blocks[:, columns, columns] += spread.T
    for b, (rows, member) in enumerate(zip(cells.rows, cells.members, strict=True)):
        mean = rows.block.mean.widened(np.moveaxis(member.spread(slopes), 0, -1), columns)
        _add_rows(blocks, rows, mean, mode.etas[b], weights[b] * member.spread(kept))
    return Information(blocks)


def _weight(rows: Rows, eta: Array) -> Array:
    """``-l''``, or the squared score where that is negative."""
    _, slope, second = rows.density.derivatives(eta, 2)
    return np.where(second < 0, -second, slope**2)


def _add_rows(blocks: Array, rows: Rows, mean: Predictor, eta: Array, weight: Array) -> None:
    blocks[:, mean.columns[:, None], mean.columns] += mean.gram(weight)
    if (auxiliary := rows.block.auxiliary) is not None:
        gram = auxiliary.gram(rows.density.auxiliary_information(eta))
        blocks[:, auxiliary.columns[:, None], auxiliary.columns] += gram


def _columns(chunk: Chunk) -> Sequence[int]:
    """The columns of the table that this chunk depends on."""
    columns: set[int] = set()
    for piece in chunk.pieces:
        for predictor in filter(None, (piece.block.mean, piece.block.auxiliary)):
            columns.update(predictor.columns.tolist())
    if isinstance(chunk, UnitChunk):
        columns.update(chunk.local.columns)
    return sorted(columns)


def _nudged(table: Array, column: int) -> Array:
    nudged = table.copy()
    nudged[:, column] += NUDGE
    return nudged
