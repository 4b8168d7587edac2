import numpy as np
import pandas as pd
import pytest

import isdm


def test_fields_per_species_can_share_one_standard_deviation():
    rng = np.random.default_rng(0)
    plots = pd.DataFrame(rng.uniform(0, 500, (200, 2)), columns=["x", "y"])
    plots["a"] = rng.poisson(np.exp(1 + np.sin(plots["x"] / 80)))
    plots["b"] = rng.poisson(np.exp(1 + np.sin(plots["y"] / 80)))
    same, own = (
        isdm.fit(f"~ 0 + trait + spatial(0 + trait | x, y{option})", plots, response=["a", "b"])
        for option in (", same_sd = TRUE", "")
    )
    assert list(same.variance_components()["parameter"]).count("sd") == 1
    assert own.llf - 2 < same.llf <= own.llf
    assert same.df_model == own.df_model - 1
    at_peak_of_a = same.predict(pd.DataFrame({"x": [125], "y": [375]}), type="link")["estimate"]
    np.testing.assert_allclose(at_peak_of_a, [2, 0], atol=0.7)


def test_same_sd_needs_a_field_per_species():
    with pytest.raises(isdm.FormulaError, match="a field per species"):
        isdm.fit("n ~ spatial(x, y, same_sd = TRUE)", pd.DataFrame({"n": [1], "x": 0, "y": 0}))
