"""Each unit's integrated log-likelihood, and its exact gradient.

The log-likelihood is a sum over nodes that move with the mode and the curvature. Its gradient
runs backwards through the three: the nodes, then the curvature, then the equations of the mode.
``bar_x`` is the derivative in ``x`` with the earlier steps held still. Laplace's approximation is
the rule with one node, where only the log volume depends on the curvature.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from isdm.arrays import Array
from isdm.engine.cells import Cells
from isdm.engine.modes import Curvature, Mode, quadratic_forms
from isdm.engine.quadrature import Quadrature, node_shape
from isdm.engine.rules import LAPLACE, Rule


@dataclass(frozen=True)
class Coupling:
    """All that one species' gradient takes from the other species of a unit.

    Attributes
    ----------
    root, bar_M : (d, d, n)
    weights : (Q, n)
    multiplier : (d, n)
        Of the equations for the mode of the scores.
    """

    root: Array
    weights: Array
    bar_M: Array
    multiplier: Array


@dataclass
class Adjoint:
    """Derivatives of the log-likelihood, filled in step by step.

    ``eta`` and ``nuisance`` are by block. ``z``, ``e``, ``w``, ``D`` and ``root`` are those of the
    mode and the curvature. ``pull`` ``(Q, d, n)`` is ``dh/dz`` at each node.
    """

    eta: list[Array]
    nuisance: list[Array | None]
    loadings: Array
    unique: Array
    z: Array | float = 0.0
    e: Array | float = 0.0
    w: Array | float = 0.0
    D: Array | float = 0.0
    root: Array | None = None
    pull: Array | None = None


@dataclass(frozen=True)
class Integral:
    """The log-likelihood ``(n,)`` less its constants, and what its derivatives need."""

    loglik: Array
    bar: Adjoint
    mode: Mode
    shape: Curvature
    coupling: Coupling
    by_species: Array | None


def log_volume(shape: Curvature) -> Array:
    diagonal = np.einsum("iin->in", shape.root)
    return np.log(diagonal).sum(axis=0) - np.log(shape.D).sum(axis=0) / 2


def integrate(cells: Cells, mode: Mode, rule: Rule, held: Coupling | None = None) -> Integral:
    """Integrate the units. With ``held``, the result for each species ignores the others."""
    shape = node_shape(cells, mode, rule, held.root if held else None)
    if rule == LAPLACE:
        log_integral, by_species, weights = mode.h, None, np.ones((1, len(mode.h)))
        bar = _at_mode(cells, mode)
    else:
        nodes = Quadrature.around(mode, shape, rule)
        log_integral, by_species, weights = nodes.log_integral, nodes.by_species, nodes.weights
        if held:
            weights[:] = held.weights
        bar = _at_nodes(nodes)
    bar_M = held.bar_M if held else _through_root(shape.root, bar.root)
    bar_W = _through_curvature(bar, shape, bar_M)
    exact = shape
    if rule != LAPLACE and mode.W.min() < 0:
        bar_W, exact = bar_W * (mode.W > 0), Curvature.safe(cells, mode.W)
    multiplier = _through_mode(bar, mode, exact, bar_W, held)
    coupling = Coupling(shape.root, weights, bar_M, multiplier)
    loglik = log_integral + log_volume(shape) + cells.level()
    return Integral(loglik, bar, mode, shape, coupling, by_species)


def _at_mode(cells: Cells, mode: Mode) -> Adjoint:
    nuisance = [r.density.nuisance(eta, 0) for r, eta in zip(cells.rows, mode.etas, strict=True)]
    return Adjoint(
        eta=list(mode.slopes),
        nuisance=[terms[0] if terms else None for terms in nuisance],
        loadings=mode.a @ mode.z.T,
        unique=_by_species(mode.a, mode.e),
    )


def _at_nodes(nodes: Quadrature) -> Adjoint:
    cells, shape, mean = nodes.cells, nodes.shape, nodes.over_scores
    slopes = [nodes.given_scores(slope, block) for block, slope in enumerate(nodes.slopes)]
    a = cells.sum(slopes)
    nuisance = [r.density.nuisance(eta, 0) for r, eta in zip(cells.rows, nodes.etas, strict=True)]
    bar = Adjoint(
        eta=[mean(slope, block) for block, slope in enumerate(slopes)],
        nuisance=[nodes.expect(terms[0], b) if terms else None for b, terms in enumerate(nuisance)],
        loadings=_by_factor(a, nodes.weights[:, None] * nodes.z),
        unique=np.zeros(len(cells.unique)),
        pull=(pull := cells.loadings.T @ a - nodes.z),
    )
    moved = pull
    if cells.unique.any():
        bar_departure = _at_unique_nodes(nodes, a, bar)
        moved = moved + cells.loadings.T @ bar_departure
        step = np.einsum("ijn,qj->qin", shape.root, nodes.score_nodes.points)
        bar.loadings += _by_factor(bar_departure, nodes.weights[:, None] * step)
    bar.z = np.einsum("qn,qin->in", nodes.weights, pull)
    bar.root = np.einsum("qin,qj->ijn", nodes.weights[:, None] * moved, nodes.score_nodes.points)
    return bar


def _at_unique_nodes(nodes: Quadrature, a: Array, bar: Adjoint) -> Array:
    """Fill in what reaches the likelihood through ``e``, and return ``bar_departure``."""
    cells, shape, mean = nodes.cells, nodes.shape, nodes.over_scores
    psi, width = cells.unique, 1 / np.sqrt(shape.D)
    pull = psi * a - nodes.centre  # dh/de
    times_e = mean(a * nodes.centre)
    if nodes.inner is not None:
        x = nodes.unique_nodes.points[:, 0]
        first, second = np.tensordot(np.stack([x, x**2]), nodes.inner, 1)
        times_x = mean(np.tensordot(x, nodes.inner * cells.sum(nodes.slopes), 1))
        pull -= width * first
        times_e += width * times_x
        pull_times_x = psi * times_x - mean(nodes.centre * first) - width * mean(second)
        bar.D = -pull_times_x * width**3 / 2
    along = mean(pull * nodes.departure)
    bar.e, bar.w = mean(pull), -psi * along
    bar.unique = times_e.sum(axis=1) - _by_species(shape.w, along)
    return -psi * shape.w * pull


def _through_root(root: Array, bar_root: Array | None) -> Array:
    """``bar_M``, with the log volume's share, from ``d root = -root upper(root' dM root)``."""
    d = len(root)
    middle = np.eye(d)[:, :, None]
    if bar_root is not None:
        inner = np.einsum("kin,kjn->ijn", root, bar_root)
        upper = np.triu(np.ones((d, d), dtype=bool))[:, :, None]
        middle = middle + np.where(upper, inner, inner.transpose(1, 0, 2))
    return -np.einsum("ikn,jkn->ijn", np.einsum("ikn,kjn->ijn", root, middle), root) / 2


def _through_curvature(bar: Adjoint, shape: Curvature, bar_M: Array) -> Array:
    """Pass ``bar_M``, ``bar.w`` and ``bar.D`` on to the parameters, and return ``bar_W``."""
    loadings, psi = shape.cells.loadings, shape.cells.unique
    bar_w = bar.w + quadratic_forms(loadings, bar_M)
    bar_D = bar.D - (0.5 + bar_w * shape.w) / shape.D
    summed = (shape.w @ bar_M.reshape(-1, bar_M.shape[-1]).T).reshape(len(psi), *bar_M.shape[:2])
    bar.loadings += 2 * np.einsum("sij,sj->si", summed, loadings)
    bar.unique += 2 * psi[:, 0] * _by_species(shape.W, bar_D)
    return bar_w / shape.D + psi**2 * bar_D


def _through_mode(
    bar: Adjoint, mode: Mode, curvature: Curvature, bar_W: Array, held: Coupling | None
) -> Array:
    """Pass on what depends on where the mode is, and return the scores' multiplier."""
    cells = curvature.cells
    _, _, seconds, thirds = cells.derivatives(mode.etas, 3)
    skew = -bar_W * cells.sum(thirds)
    bar_e = bar.e + cells.unique * skew
    in_z = (
        held.multiplier if held else curvature.solve_scores(bar.z + cells.loadings.T @ skew, bar_e)
    )
    in_e = curvature.solve_unique(in_z, bar_e)
    move = cells.effect(in_z, in_e)
    total = skew - mode.W * move
    bar.loadings += total @ mode.z.T + mode.a @ in_z.T
    bar.unique += _by_species(total, mode.e) + _by_species(mode.a, in_e)
    for b, (first, second) in enumerate(zip(cells.spread(move), cells.spread(bar_W), strict=True)):
        bar.eta[b] = bar.eta[b] + first * seconds[b] - second * thirds[b]
        if nuisance := cells.rows[b].density.nuisance(mode.etas[b], 2):
            bar.nuisance[b] = bar.nuisance[b] + first * nuisance[1] - second * nuisance[2]
    return in_z


def _by_species(first: Array, second: Array) -> Array:
    return np.einsum("sn,sn->s", first, second)


def _by_factor(by_species: Array, by_factor: Array) -> Array:
    """Sum products of ``(Q, S, n)`` and ``(Q, d, n)`` over nodes and units."""
    return (by_species @ by_factor.transpose(0, 2, 1)).sum(axis=0)
