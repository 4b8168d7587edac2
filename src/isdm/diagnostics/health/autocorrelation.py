"""Are the residuals of neighbouring places alike?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import sparse, special

from isdm.arrays import Array
from isdm.diagnostics.health.finding import Finding
from isdm.diagnostics.health.search import NAMED
from isdm.diagnostics.residuals import residual_table
from isdm.errors import DataError
from isdm.inference.fitted import Fitted
from isdm.inference.user_rows import user_table
from isdm.model import Model
from isdm.sources.columns import Table, first_few
from isdm.sources.coordinates import Projection, could_be_degrees, in_degrees

NEIGHBOURS = 8
LEVEL = 0.01
"""The chance of a false warning for a source, over all its species."""


def autocorrelation(fitted: Fitted, coords: Sequence[str] | None) -> Iterator[Finding]:
    """Moran's I of the quantile residuals, for each source that has the coordinates."""
    model = fitted.model
    if coords is None and model.fields:
        coords = model.fields[0].term.x, model.fields[0].term.y
    if coords is None:
        return
    places, residuals = _places(model, coords), residual_table(fitted)
    for name, points in places.items():
        own = residuals[residuals["source"] == name]
        points, values = _by_place(points[own["position"].to_numpy(int)], own, model.species)
        if len(points) <= NEIGHBOURS:
            continue
        index, z = morans_i(points, values)
        tested = np.isfinite(z)
        alike = [model.species[s] for s in np.flatnonzero(special.ndtr(-z) * tested.sum() < LEVEL)]
        highest = index[tested].max(initial=-1)
        which = f" for {first_few(alike, NAMED)}" if len(model.species) > 1 else ""
        verdict = f"spatially correlated{which}" if alike else "not spatially correlated"
        yield Finding.of(
            "spatial_autocorrelation",
            highest,
            f"The residuals{'' if model.spec.one_table else f' of {name!r}'} are {verdict}: "
            f"Moran's I over {NEIGHBOURS} nearest neighbours is at most {highest:.2g}.",
            "Refine the field's resolution, or give each species its own."
            if any(field.part.reaches(name) for field in model.fields)
            else f"Standard errors are too small. Add spatial({', '.join(coords)}), in bias= if "
            "it is effort that clusters.",
            warn=bool(alike),
        )


def morans_i(points: Array, values: Array) -> tuple[Array, Array]:
    """For each column of centred `values` ``(n, S)``, Moran's I and its z-score.

    The `points` ``(n, 2)`` are distinct. A zero stands for a missing value.
    """
    from scipy.spatial import KDTree

    n = len(points)
    nearest = KDTree(points).query(points, NEIGHBOURS + 1)[1][:, 1:].ravel()
    weights = sparse.csr_array(
        (np.ones(len(nearest)), nearest, NEIGHBOURS * np.arange(n + 1)), (n, n)
    )
    present, squares = (values != 0) * 1.0, values**2
    products = (values * (weights @ values)).sum(axis=0)
    pairs = (present * (weights @ present)).sum(axis=0)
    variance = (squares * ((weights + weights.T).power(2) @ squares)).sum(axis=0) / 2
    index = products / pairs * present.sum(axis=0) / squares.sum(axis=0)
    return index, products / np.sqrt(variance)


def _places(model: Model, coords: Sequence[str]) -> dict[str, Array]:
    """By source, each row of the user's table as a point on a plane."""
    if isinstance(coords, str) or len(coords) != 2:
        raise DataError(f"coords must name two columns, as in ('x', 'y'), not {coords!r}.")
    (x, y), places = coords, {}
    tables = {
        name: Table(user_table(model, name), o.title) for name, o in model.observations.items()
    }
    fields = [field for field in model.fields if (field.term.x, field.term.y) == (x, y)]
    # If no table has the columns, reading them gives the error that lists near matches.
    for name in [name for name, table in tables.items() if x in table and y in table] or tables:
        points = np.column_stack([tables[name].numbers(x), tables[name].numbers(y)])
        said = [model.spec.sources[name].lonlat]
        degrees = fields[0].projection if fields else in_degrees(points, (x, y), said, "the source")
        if degrees and could_be_degrees(points):
            points = Projection.about(points, (x, y))(points)
        places[name] = points
    return places


def _by_place(
    points: Array, residuals: pd.DataFrame, species: Sequence[str]
) -> tuple[Array, Array]:
    """The distinct places, and at each the standardised sum of each species' residuals."""
    located = np.isfinite(points).all(axis=1)
    place, places = pd.factorize(points[located] @ [1, 1j])
    cell = place * len(species) + pd.Index(species).get_indexer(residuals["trait"])[located]
    sums, counts = (
        np.bincount(cell, weights, len(places) * len(species)).reshape(-1, len(species))
        for weights in (residuals["residual"].to_numpy()[located], None)
    )
    centred = sums - counts * sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
    return np.column_stack([places.real, places.imag]), centred / np.sqrt(np.maximum(counts, 1))
