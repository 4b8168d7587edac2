"""A replica of a model whose tables hold simulated responses, for a user's own statistic."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from isdm.engine.problem import Block, Problem
from isdm.inference.user_rows import to_user_rows, user_table
from isdm.model import Model
from isdm.sources import PresenceOnly, PresencePoints, Source


def simulated_model(model: Model, drawn: Problem) -> Model:
    """The model with the `drawn` responses in its tables too, so that a refit sees them.

    Point records become counts on their background, which the layout does not follow.
    """
    blocks = dict(zip(model.observations, drawn.blocks, strict=True))
    sources = {name: _simulated_source(model, name, block) for name, block in blocks.items()}
    observations = {
        name: replace(data, y=blocks[name].y.reshape(data.y.shape))
        for name, data in model.observations.items()
    }
    formula = model.spec.formula
    if model.parts[0].formula.response is not None:
        formula = formula[formula.index("~") :]
    spec = replace(model.spec, formula=formula, sources=sources)
    return replace(model, spec=spec, problem=drawn, observations=observations)


def _simulated_source(model: Model, name: str, block: Block) -> Source:
    source, table = model.spec.sources[name], user_table(model, name)
    values = pd.DataFrame(to_user_rows(model, name, np.where(block.trials > 0, block.y, np.nan)))
    response = source.response
    if isinstance(response, tuple) or (isinstance(source, PresencePoints) and model.named):
        response = tuple(np.array(model.species)[model.observations[name].listed].tolist())
    elif response is None:
        left = model.parts[0].formula.response
        response = model.species[0] if left is None else left.label
    names = [response] if isinstance(response, str) else list(response)
    others = table.drop(columns=[c for c in table.columns if str(c) in names])
    table = pd.concat([others, values.set_axis(names, axis=1)], axis=1)
    if isinstance(source, PresencePoints):
        kept = ("area", "area_unit", "trait", "lonlat", "bias")
        return PresenceOnly(table, response, **{key: source.option(key) for key in kept})
    return replace(source, data=table, response=response)
