"""Keeping the likelihood of point records bounded under global effects.

A point adds its ``eta`` to the log-likelihood, and only the background's rows charge for a high
intensity. Random slopes and fields can raise a few points and no background row, without limit. So
each point takes over a sliver of its nearest row's area. Where the two have the same covariates,
that changes nothing.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from isdm.engine.problem import Block, Problem

SUPPORT = 1e-3
"""A species' points together take at most this share of the region, so their intensity is held
back only as it nears a thousand times the region's mean."""


def supported(problem: Problem) -> Problem:
    return replace(problem, blocks=tuple(map(_supported, problem.blocks)))


def _supported(block: Block) -> Block:
    if block.background is None:
        return block
    area, nearest = block.background.area, block.background.nearest
    trials = np.broadcast_to(block.trials, block.y.shape).astype(float)
    species, row = np.nonzero((block.y > 0) & (trials == 0))
    sliver = (
        SUPPORT * (trials @ area)[species] / np.bincount(species, minlength=len(trials))[species]
    )
    hosted = nearest[row] >= 0
    host = species[hosted], nearest[row[hosted]]
    guests = np.zeros_like(trials)
    np.add.at(guests, host, 1)
    sliver[hosted] = np.minimum(sliver[hosted], trials[host] * area[host[1]] / (guests[host] + 1))
    np.subtract.at(trials, host, sliver[hosted] / area[host[1]])
    trials[species, row] = sliver
    return replace(block, trials=trials, background=None)
