"""Random, pooled and spatial terms: where they go, and the covariance that they imply."""

import numpy as np
import pytest
from building import any_params, level_covariance, one_table, several
from numpy.testing import assert_allclose
from scipy import sparse

from isdm import Counts, DataError, FormulaError, Occupancy, PresenceOnly
from isdm.errors import DataWarning

SPECIES = ["wren", "rail", "coot"]
LATENT = "latent(0 + trait | site, d = 1)"


def implied_covariance(model, params):
    """Between the rows of a long table, from the global effects."""
    problem, data = model.problem, model.observations["data"]
    table, roots = problem.table(params), {}
    for part in problem.blocks[0].components:
        effect, design = problem.effects[part.effect], sparse.csr_array(part.design).toarray()
        copies = np.eye(effect.n_copies)[effect.copy] * table[:, [part.scale]]
        roots[part.effect] = roots.get(part.effect, 0) + np.kron(copies, design)
    cells = np.arange(data.y.size).reshape(data.y.shape)
    root = np.hstack(list(roots.values()))[data.to_rows(cells).astype(int)]
    return root @ root.T


@pytest.mark.parametrize("group", ["block", "trait", "trait:block", "size"])
@pytest.mark.parametrize("bar", ["|", "||"])
def test_random_slopes_have_the_stated_covariance(long, group, bar):
    table = long.assign(size=np.where(long["mass"] > 50, "big", "small")).sample(99, random_state=2)
    model = one_table(f"value ~ env + (1 + env {bar} {group})", table)
    params, z = any_params(model), np.column_stack([np.ones(99), table["env"]])
    covariance = level_covariance(model.random[0], params)
    level = table.groupby(group.split(":")).ngroup().to_numpy()
    expected = z @ covariance @ z.T * (level[:, None] == level)
    assert_allclose(implied_covariance(model, params), expected, atol=1e-10)
    assert (covariance[0, 1] == 0) == (bar == "||")


def test_pooled_slopes_share_a_mean(long):
    model = one_table("value ~ trait + pooled(env + access)", long)
    params, columns = any_params(model), long[["env", "access"]]
    z = ((columns - columns.mean()) / columns.std(ddof=0)).to_numpy()
    tau, sigma = params[list(model.pooled[0].parameters)]
    same = long["mass"].to_numpy()[:, None] == long["mass"].to_numpy()
    assert_allclose(implied_covariance(model, params), z @ z.T * (tau**2 + sigma**2 * same))
    assert len(one_table("value ~ pooled(env)", long.head(40)).problem.effects) == 1


@pytest.mark.parametrize(
    ("terms", "places", "n_units"),
    [
        ("(1 | site)", ["unit"], 40),
        ("(1 | block) + (1 | site)", ["global", "unit"], 40),
        ("(1 | obs)", ["cell"], 40),
        ("(1 | site) + (1 | obs)", ["unit", "cell"], 40),
        ("(1 | trait:site)", ["cell"], 40),
        ("(1 | block)", ["unit"], 8),
        ("(1 | trait) + (1 | block)", ["global", "global"], None),
        ("(1 | trait) + (1 | site)", ["global", "unit"], 40),
        (f"{LATENT} + (1 | site) + (1 | block)", ["unit", "global"], 40),
        (f"{LATENT} + (1 | plot)", ["unit"], 40),
        ("latent(0 + trait | site, d = 1, unique = FALSE) + (1 | obs)", ["cell"], 40),
    ],
)
def test_intercepts_are_local_where_they_can_be(long, terms, places, n_units):
    table = long.assign(obs=np.arange(120), plot="p" + long["site"]).sample(frac=1, random_state=3)
    model = one_table(f"value ~ env + {terms}", table)
    block, local = model.problem.blocks[0], model.problem.local
    assert [term.place for term in model.random] == places
    assert (local and local.n_units) == n_units
    assert block.y.shape == (3, 40)
    assert block.unit is None or (np.diff(block.unit) >= 0).all()


def test_an_observation_effect_beside_psi_is_refused(long):
    with pytest.raises(FormulaError, match="confounded with Psi"):
        one_table(f"value ~ {LATENT} + (1 | obs)", long.assign(obs=np.arange(120)))


def test_a_unit_in_the_bias_reaches_that_source_alone(wide):
    records = PresenceOnly(wide, SPECIES, bias="~ (1 | site)")
    blocks = several("~ env", records=records, survey=Counts(wide, SPECIES)).problem.blocks
    assert [block.unit is None for block in blocks] == [False, True]


def test_detection_effects_by_species_are_exchangeable(wide):
    survey = Occupancy(wide, SPECIES, trials=9, detection="~ access + (1 + access | trait)")
    model = several("~ env", survey=survey)
    assert model.problem.exchangeable[0].parameters.shape == (3, 2)
    assert model.problem.blocks[0].auxiliary.x.shape == (1, 1, 40, 4)
    with pytest.raises(FormulaError, match="by species"):
        several("~ env", survey=Occupancy(wide, SPECIES, trials=9, detection="~ (1 | block)"))


def test_the_three_kinds_of_field_share_a_mesh(wide):
    terms = "spatial(x, y) + spatial(0 + trait | x, y) + spatial(0 + trait | x, y, d = 2)"
    model = one_table(f"~ trait + {terms}", wide, SPECIES)
    assert [effect.n_copies for effect in model.problem.effects] == [1, 3, 1, 1]
    assert len({id(field.mesh) for field in model.fields}) == 1
    assert model.fields[0].mesh.size < 260
    assert_allclose(model.problem.rotations[0], model.fields[2].columns)
    nodes = np.meshgrid(model.fields[0].mesh.x, model.fields[0].mesh.y, indexing="ij")
    weights = model.problem.blocks[0].components[0].design
    total = nodes[0] + nodes[1]
    in_order = total if total.shape[0] >= total.shape[1] else total.T
    assert_allclose(weights @ in_order.ravel(), wide["x"] + wide["y"])


def test_degrees_are_projected_when_declared_and_never_planar_in_silence(wide):
    table = wide.assign(x=150 + wide["x"] / 100, y=-60 + wide["y"] / 1000)
    field = one_table("wren ~ spatial(x, y, lonlat = TRUE)", table).fields[0]
    assert field.extent == pytest.approx(np.ptp(table["x"]) * 111.2 / 2, rel=0.01)
    with pytest.warns(DataWarning, match="longitude"):
        one_table("wren ~ spatial(x, y)", table)
    with pytest.raises(DataError, match="lonlat = TRUE"):
        one_table("wren ~ spatial(lon, lat)", table.rename(columns={"x": "lon", "y": "lat"}))
    assert one_table("wren ~ spatial(x, y, lonlat = FALSE)", table).fields[0].projection is None


def test_a_geographic_crs_declares_degrees(wide):
    geopandas = pytest.importorskip("geopandas")
    points = geopandas.points_from_xy(179.5 + wide["x"] / 100, wide["y"] / 1000)
    table = geopandas.GeoDataFrame(wide.drop(columns=["x", "y"]), geometry=points, crs=4326)
    model = one_table("wren ~ spatial(x, y)", table)
    assert 90 < model.fields[0].extent < 112
    assert not model.encode(table).outside[0].any()


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("latent(0 + trait | site, d = 4)", "number of species"),
        ("spatial(0 + trait | x, y, d = 4)", "number of species"),
        ("spatial(x, y, resolution = 0.001)", "coarser resolution"),
        (f"{LATENT} + spatial(0 + trait | x, y, resolution = 1)", "couples"),
        ("pooled(trait:env)", "own slopes already"),
    ],
)
def test_limits(long, term, message):
    with pytest.raises(FormulaError, match=message):
        one_table(f"value ~ {term}", long)
