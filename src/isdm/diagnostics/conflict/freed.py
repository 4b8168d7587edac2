"""The joint model with its levels, and the tested slopes, set free for each source."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from isdm.arrays import Array, Index, Mask
from isdm.diagnostics.conflict.slopes import Slope, ecology_columns
from isdm.engine.estimate import Estimate
from isdm.engine.likelihood import in_parameters
from isdm.engine.problem import Block, Predictor, Problem, Role
from isdm.inference.fitted import Fitted
from isdm.model import Model
from isdm.model.conditioning import dependent
from isdm.model.view import join_columns


@dataclass(frozen=True)
class Wiring:
    """Points each block at its own copy of the ecology's columns, placed after the old table.

    Attributes
    ----------
    n_old, n_ecology
        The columns of the joint table, and how many of its first ones are the ecology's.
    pooled
        The effect and entry of each ``pooled()`` mean that becomes a fixed slope.
    """

    n_old: int
    n_ecology: int
    pooled: tuple[tuple[int, int], ...]

    def __call__(self, problem: Problem) -> tuple[Block, ...]:
        return tuple(self._block(block, b) for b, block in enumerate(problem.blocks))

    def _block(self, block: Block, position: int) -> Block:
        x, columns = block.mean.x, block.mean.columns
        first = self.n_old + position * (self.n_ecology + len(self.pooled))
        columns = np.where(columns < self.n_ecology, first + columns, columns)
        if self.pooled:
            designs = {part.effect: part.design for part in block.components}
            added = [designs[effect][None, :, [entry]] for effect, entry in self.pooled]
            x = join_columns([x, *added], block.n_rows)
            columns = np.append(columns, first + self.n_ecology + np.arange(len(added)))
        return replace(block, mean=Predictor(x, columns, block.mean.offset))


@dataclass(frozen=True)
class Freed:
    """The freed model, for ``B`` sources and ``n`` slopes.

    Attributes
    ----------
    joint : Estimate
        The joint fit in the freed parameters, to start from. Its covariance is not converted.
    contrasts : (B, n, P)
        From the parameters to each source's slopes, in the user's units.
    estimable : (B, n)
    """

    problem: Problem
    joint: Estimate
    contrasts: Array
    estimable: Mask


def free(fitted: Fitted, slopes: Sequence[Slope]) -> Freed:
    """Give every source its own levels and `slopes`, and drop the parameters this makes idle."""
    joint, estimate = fitted.problem, fitted.estimate
    pooled = tuple(slope.pooled for slope in slopes if slope.pooled)
    wiring = Wiring(joint.n_columns, len(ecology_columns(fitted.model)), pooled)
    directions = _directions(fitted.model, {slope.row for slope in slopes})
    expand = _expand(joint, wiring, directions)
    n_new = expand.shape[1] - len(joint.roles)

    def padded(values: Array, fill: int = 0) -> Array:
        return np.append(np.full(n_new, fill, values.dtype), values)

    roles = padded(joint.roles, Role.COEFFICIENT)
    redundant = replace(joint, blocks=wiring(joint), expand=expand, roles=roles)
    kept, reduction = _reduce(redundant)
    exchangeable = tuple(
        replace(group, parameters=np.searchsorted(kept, group.parameters + n_new))
        for group in joint.exchangeable
    )
    problem = replace(
        redundant,
        expand=expand[:, kept],
        roles=roles[kept],
        start=padded(joint.start)[kept],
        exchangeable=exchangeable,
    )
    start = replace(
        estimate,
        params=reduction @ padded(estimate.params),
        centre=reduction @ padded(estimate.centre),
        penalised=padded(estimate.penalised)[kept],
    )
    contrasts = _contrasts(slopes, directions, len(joint.blocks))
    # A slope is estimable if it is the same however the redundant parameters are chosen.
    change = np.abs(contrasts[..., kept] @ reduction - contrasts).max(axis=-1)
    estimable = change < 1e-6 * np.abs(contrasts).max(axis=-1)
    return Freed(problem, start, contrasts[..., kept], estimable)


def _directions(model: Model, rows: set[str]) -> Array:
    """Orthonormal moves ``(P, m)`` of the parameters that change only the levels and `rows`."""
    ecology = [c for column in ecology_columns(model) for c in column.coefficients]
    estimated = [c.parameter is not None for c in model.coefficients]
    to_user = model.to_user[np.flatnonzero(estimated)[: len(ecology)]].toarray()
    freed = np.eye(len(ecology))[:, [c.row in rows or c.row == "Intercept" for c in ecology]]
    basis = np.linalg.qr(linalg.solve_triangular(to_user[:, : len(ecology)], freed))[0]
    basis[np.abs(basis) < 1e-12] = 0
    return np.pad(basis, [(0, to_user.shape[1] - len(ecology)), (0, 0)])


def _expand(joint: Problem, wiring: Wiring, directions: Array) -> sparse.csr_array:
    """The map to the longer table, from each source's own parameters and then the joint ones."""
    n_species, n_sources, n_pooled = joint.n_species, len(joint.blocks), len(wiring.pooled)
    by_column = joint.expand[_transposing(n_species, joint.n_columns)]
    ecology = by_column[: wiring.n_ecology * n_species]
    means = np.repeat(np.eye(n_pooled), n_species, axis=0)
    own = sparse.block_diag([ecology @ sparse.csr_array(directions), sparse.csr_array(means)])
    common = sparse.vstack([ecology, sparse.csr_array((len(means), ecology.shape[1]))])
    copies = [sparse.block_diag([own] * n_sources), sparse.vstack([common] * n_sources)]
    whole = sparse.csr_array(sparse.block_array([[None, by_column], copies]))
    return whole[_transposing(whole.shape[0] // n_species, n_species)]


def _transposing(n_rows: int, n_columns: int) -> Index:
    return np.arange(n_rows * n_columns).reshape(n_rows, n_columns).T.ravel()


def _reduce(problem: Problem) -> tuple[Index, Array]:
    """Parameters that are no combination of earlier ones, and the map from all to those."""
    grams = np.zeros((problem.n_species, problem.n_columns, problem.n_columns))
    for block in problem.blocks:
        columns = block.mean.columns
        grams[:, columns[:, None], columns] += block.mean.gram(block.observed * 1.0)
    gram = in_parameters(problem, grams)
    means = problem.parameters_of(np.concatenate([b.mean.columns for b in problem.blocks]))
    gram[np.diag_indices_from(gram)] += ~means
    kept = np.flatnonzero(~dependent(gram))
    return kept, linalg.cho_solve(linalg.cho_factor(gram[np.ix_(kept, kept)]), gram[kept])


def _contrasts(slopes: Sequence[Slope], directions: Array, n_sources: int) -> Array:
    """Each source's slopes ``(B, n, P)``, in the parameters of `_expand`."""
    common = np.array([slope.contrast for slope in slopes])
    means = np.diag([slope.scale for slope in slopes])[:, [bool(s.pooled) for s in slopes]]
    own = np.hstack([common @ directions, means])
    return np.array([np.hstack([np.kron(one, own), common]) for one in np.eye(n_sources)])
