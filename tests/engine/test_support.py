import numpy as np
import pandas as pd
import pytest

import isdm

RNG = np.random.default_rng(0)
BACKGROUND = pd.DataFrame(RNG.uniform(200, 300, (300, 3)), columns=["x", "y", "env"])


def fit(records):
    points = isdm.PresenceOnly.from_points(records, BACKGROUND, area=2.0)
    return isdm.fit("~ pooled(env)", sources={"records": points})


def test_records_beyond_the_background_leave_the_likelihood_bounded():
    fitted = fit(BACKGROUND.iloc[[3] * 12].assign(env=310.0))
    assert fitted.converged
    # No record's intensity exceeds a thousand times the mean, nor can that exceed 12 / 600.
    assert fitted.llf < 12 * np.log(1000 * 12 / 600)


def test_records_on_background_rows_give_the_fit_to_counts():
    counts = RNG.poisson(np.exp((BACKGROUND["env"] - 280) / 20))
    points = fit(BACKGROUND.loc[BACKGROUND.index.repeat(counts)])
    cells = isdm.PresenceOnly(BACKGROUND.assign(n=counts), "n", area=2.0)
    counted = isdm.fit("~ pooled(env)", sources={"records": cells})
    expected = counted.predict(BACKGROUND)["estimate"].to_numpy()
    assert points.predict(BACKGROUND)["estimate"].to_numpy() == pytest.approx(expected, rel=5e-3)
