import numpy as np
import pandas as pd
import pytest
from building import one_table
from predicting import (
    SPECIES,
    community,
    integrated_fit,
    latent_fit,
    occupancy_fit,
    points_fit,
    solved,
    structured_fit,
    visits,
)

import isdm
from isdm.inference.prediction import predict
from isdm.inference.simulation import draw, simulate


def test_simulations_have_the_marginal_mean_and_the_species_correlations():
    fitted, table = latent_fit(), community()
    simulated = simulate(fitted, 300, seed=1)
    assert simulated.index.equals(table.index)
    assert list(simulated[0].columns) == SPECIES
    values = simulated.to_numpy().reshape(len(table), 300, 3)
    mean = predict(fitted, table[["env"]])["estimate"].to_numpy().reshape(-1, 1, 3)
    ratios = (values / mean).reshape(-1, 3)
    np.testing.assert_allclose(ratios.mean(axis=0), 1, atol=0.03)
    loading = fitted.table[:, fitted.problem.local.loadings[0]]
    assert np.cov(ratios.T)[0, 1] == pytest.approx(np.expm1(loading[0] * loading[1]), rel=0.1)
    pd.testing.assert_frame_equal(simulate(fitted, 2, seed=1), simulated[[0, 1]])


def test_missing_observations_stay_missing():
    assert simulate(occupancy_fit())[0].isna().equals(visits()[SPECIES].isna())
    long = community(40).melt("env", SPECIES, "trait").sample(frac=1, random_state=0)
    long["value"] = long["value"].mask(long.index == 5)
    simulated = simulate(solved(one_table("value ~ trait + env", long)), 2)
    assert simulated[1].isna().equals(long["value"].isna())


def test_each_source_gets_its_own_table_and_points_become_counts():
    simulated = simulate(integrated_fit())
    assert [list(table[0].columns) for table in simulated.values()] == [SPECIES, SPECIES[:2]]
    fitted, counts = points_fit()
    simulated = simulate(fitted, 50, seed=2)
    assert simulated.shape == (len(counts), 50)
    assert simulated.sum().mean() == pytest.approx(counts.sum(), rel=0.02)


def test_species_keep_their_pooled_slopes():
    table = community()
    simulated = simulate(solved(one_table("~ 0 + trait + pooled(env)", table, SPECIES)), 20, seed=3)
    assert (simulated.xs("rail", axis=1, level="trait").corrwith(table["env"]) > 0).all()


def test_draws_renew_the_global_effects():
    fitted, rng = structured_fit(), np.random.default_rng(4)
    seen = np.log1p(fitted.problem.blocks[0].y).ravel()

    drawn = (draw(fitted, rng).blocks[0].y for _ in range(40))
    assert np.mean([np.corrcoef(np.log1p(y).ravel(), seen)[0, 1] for y in drawn]) < 0.25
    at_zero = draw(fitted.moved(fitted.problem, 0 * fitted.estimate.params), rng).blocks[0].y
    assert at_zero.mean() == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("n", [0, 2.5, 10**12])
def test_impossible_numbers_of_simulations_are_refused(n):
    with pytest.raises(isdm.DataError, match="simulations"):
        simulate(latent_fit(), n)
