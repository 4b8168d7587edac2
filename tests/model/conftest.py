import numpy as np
import pandas as pd
import pytest

SPECIES = ["wren", "rail", "coot"]


@pytest.fixture
def wide():
    """Forty sites in eight blocks, with a column of counts for each of three species."""
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {
            "site": [f"s{i}" for i in range(40)],
            "block": np.repeat(np.arange(8), 5),
            "env": rng.normal(3, 2, 40),
            "access": rng.normal(size=40),
            "effort": rng.uniform(1, 3, 40),
            "habitat": rng.choice(["dry", "wet", "wood"], 40),
            "x": rng.uniform(0, 100, 40),
            "y": rng.uniform(0, 100, 40),
        }
    )
    table[SPECIES] = rng.poisson(1.5, (40, 3))
    return table


@pytest.fixture
def long(wide):
    table = wide.melt(list(wide.columns[:8]), var_name="trait")
    return table.assign(mass=table["trait"].map({"wren": 9.0, "rail": 120.0, "coot": 800.0}))
