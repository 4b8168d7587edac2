"""``latent()``: loadings, and a unique variance for each species whose data identify one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from isdm.arrays import Index, Mask
from isdm.engine.problem import Role
from isdm.formula import LatentTerm
from isdm.model.ledger import START_SCALE, Ledger
from isdm.sources import Observations, Source


@dataclass(frozen=True, eq=False)
class Latent:
    """Where ``Lambda`` and ``sqrt(diag(Psi))`` are.

    Attributes
    ----------
    loadings : (d,)
        Columns of the table. They come first in `Local.loadings`; any others there are tied.
    unique : int or None
        The column of unique standard deviations, if any species has one.
    loading_parameters, unique_parameters : (S, d) and (S,)
        Positions among the parameters, or -1.
    denied : dict
        By species, why it was given no unique variance although the formula did not decide.
    """

    term: LatentTerm
    loadings: Index
    unique: int | None
    loading_parameters: Index
    unique_parameters: Index
    denied: dict[str, str]


def learn_latent(
    term: LatentTerm,
    tables: Sequence[tuple[Source, Observations]],
    species: tuple[str, ...],
    observed: Mask,
    ledger: Ledger,
) -> Latent:
    loadings, loading_parameters = ledger.loadings(observed, term.d, term.label)
    denied = _unidentified(tables, species) if term.unique is None else {}
    has = observed & (term.unique is not False) & np.array([name not in denied for name in species])
    unique, parameters = None, np.full(len(species), -1)
    if has.any():
        unique, parameters = ledger.by_species(has, Role.SCALE, START_SCALE)
    return Latent(term, loadings, unique, loading_parameters, parameters, denied)


def _unidentified(
    tables: Sequence[tuple[Source, Observations]], species: tuple[str, ...]
) -> dict[str, str]:
    """A unique variance shows in Poisson counts, or in several binary states within a unit."""
    identified, clumped = np.zeros((2, len(species)), bool)
    states, units = [], []
    for source, data in tables:
        family = source.likelihood().name
        if family == "poisson":
            identified |= data.seen.any(axis=(1, 2))
        elif family == "nbinom2":
            clumped |= data.seen.any(axis=(1, 2))
        else:
            counts = data.trials[:, 0] if family == "binomial" else data.seen.any(axis=1)
            states.append(np.minimum(counts, 2).astype(np.int8))
            units.append(np.asarray(data.unit))
    if states:
        # One row of states stands for all species, unless some table tells them apart.
        unit, depth = np.concatenate(units), max(map(len, states))
        own = (np.concatenate([state[s % len(state)] for state in states]) for s in range(depth))
        identified |= np.array([np.bincount(unit, counts).max() > 1 for counts in own])
    reasons = ["one binary state per unit", "nbinom2 has its own overdispersion"]
    return {species[s]: reasons[int(clumped[s])] for s in np.flatnonzero(~identified)}
