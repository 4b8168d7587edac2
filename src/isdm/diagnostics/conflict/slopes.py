"""The slopes that sources share, and the departures from them that a model already allows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from isdm.arrays import Array, Mask
from isdm.errors import FormulaError
from isdm.inference.fitted import Fitted
from isdm.model import ECOLOGY, Model
from isdm.model.coefficients import DesignColumn


@dataclass(frozen=True, eq=False)
class Slope:
    """One slope of the ecology, in the user's units.

    Attributes
    ----------
    trait, term, row
        As in `Coefficient`.
    aliases
        What ``terms=`` may call it.
    species : (S,)
        Those that it applies to.
    contrast : (P,)
        From the parameters to the slope; zero for the mean of a ``pooled()`` term.
    pooled, scale
        For such a mean, its effect and entry, and the factor from that entry to the user's units.
    """

    trait: str | None
    term: str
    row: str
    aliases: frozenset[str]
    joint: float
    species: Mask
    contrast: Array
    pooled: tuple[int, int] | None = None
    scale: float = 0.0


def ecology_columns(model: Model) -> list[DesignColumn]:
    return [column for column in model.fixed.columns if column.part.name == ECOLOGY]


def shared_slopes(fitted: Fitted, terms: str | Sequence[str] | None) -> list[Slope]:
    """The slopes that `terms` name by label or by covariate, by default all."""
    slopes = list(_fixed(fitted))
    fixed = {slope.row for slope in slopes}
    slopes += [slope for slope in _pooled_means(fitted) if slope.row not in fixed]
    if not slopes:
        raise FormulaError("The main formula has no slope for the sources to disagree about.")
    if terms is None:
        return slopes
    asked = {terms} if isinstance(terms, str) else set(terms)
    if not asked or asked.difference(*(slope.aliases for slope in slopes)):
        known = list(dict.fromkeys(slope.term for slope in slopes))
        raise FormulaError(f"terms must be among the shared slopes {known}, not {terms!r}.")
    return [slope for slope in slopes if slope.aliases & asked]


def _fixed(fitted: Fitted) -> Iterator[Slope]:
    model = fitted.model
    to_user = model.to_user[np.flatnonzero([c.parameter is not None for c in model.coefficients])]
    stop = 0
    for column in ecology_columns(model):
        own = column.coefficients
        start, stop = stop, stop + len(own)
        if column.is_constant:
            continue
        row, contrasts = own[0].row, to_user[start:stop].toarray()
        labels, species = [(c.trait, c.term) for c in own], column.weights.T != 0
        if any(model.trait in c.factors.columns for c in own):
            # Each species' whole slope, whatever contrasts the formula codes it by.
            labels = [(name, row) for name in model.species]
            contrasts, species = column.weights @ contrasts, np.eye(len(labels), dtype=bool)
        names = [(c.term, c.row, c.factors.label, *c.factors.columns) for c in own]
        aliases = frozenset().union(*names) - {model.trait}
        for (trait, term), applies, contrast in zip(labels, species, contrasts, strict=True):
            if contrast.any():
                joint = float(contrast @ fitted.estimate.params)
                yield Slope(trait, term, row, aliases, joint, applies, contrast)


def _pooled_means(fitted: Fitted) -> Iterator[Slope]:
    model = fitted.model
    covered, none = model.covered[ECOLOGY], np.zeros(len(fitted.estimate.params))
    for pooled in (pooled for pooled in model.pooled if pooled.part.name == ECOLOGY):
        effect = pooled.effects[0]
        means = _effect(fitted, effect, pooled.columns[0])[covered][0] / pooled.spread
        for j in np.flatnonzero(np.isfinite(pooled.spread)).tolist():
            row, scale = pooled.labels[j], 1 / pooled.spread[j]
            terms = [term for term in pooled.term.terms if row.split("[")[0] == term.label]
            aliases = frozenset([row]).union(*((term.label, *term.columns) for term in terms))
            yield Slope(None, row, row, aliases, means[j], covered, none, (effect, j), scale)


def species_slopes(fitted: Fitted, name: str) -> dict[str, Array]:
    """By design column, the slopes ``(S,)`` in the ecology, or in a source's bias or effects.

    Fixed, random and pooled parts are added up, the last two at their posterior modes.
    """
    model, key = fitted.model, (name, "ecology" if name == ECOLOGY else "observation")
    slopes: dict[str, Array] = defaultdict(lambda: np.zeros(len(model.species)))
    fixed = model.fixed.transform @ fitted.table[:, : len(model.fixed.columns)].T
    for j, centre in model.fixed.centres.items():
        for k, sign in centre.signs.items():
            fixed[k] -= centre.value * sign * fixed[j]
    for column, values in zip(model.fixed.columns, fixed, strict=True):
        if column.part.key == key:
            slopes[column.coefficients[0].row] += values
    for random in model.random:
        if random.part.key == key and random.place == "global" and not random.grouping.columns:
            for i, j in np.argwhere(random.columns >= 0).tolist():
                effect = _effect(fitted, random.effects[j], random.columns[i, j])[:, 0]
                for label, weight in zip(random.labels, random.basis[:, i], strict=True):
                    slopes[label] += weight * effect
    for pooled in (pooled for pooled in model.pooled if pooled.part.key == key):
        for pair in zip(pooled.effects, pooled.columns, strict=True):
            scaled = _effect(fitted, *pair) / pooled.spread
            for label, values in zip(pooled.labels, scaled.T, strict=True):
                slopes[label] += values
    return dict(slopes)


def _effect(fitted: Fitted, effect: int, scale: int) -> Array:
    """The mode of a global effect as each species sees it, ``(S, size)``."""
    mode = fitted.effects.mode[fitted.effects.variables(effect)]
    return fitted.table[:, [scale]] * mode[fitted.problem.effects[effect].copy]
