"""Profile-likelihood intervals."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import isdm

DROP = stats.chi2.isf(0.05, 1) / 2
LATENT = "value ~ 0 + trait + trait:access + latent(0 + trait | cell_id, d = 1)"


def test_a_poisson_mean_has_its_closed_form():
    fit = isdm.fit("y ~ 1", pd.DataFrame({"y": [0, 1, 0, 2, 0]}))

    def excess(eta):
        return 3 * np.log(0.6) - 3 - (3 * eta - 5 * np.exp(eta)) - stats.chi2.isf(0.1, 1) / 2

    expected = [optimize.brentq(excess, np.log(0.6), end) for end in (-9, 9)]
    np.testing.assert_allclose(fit.conf_int(0.1, method="profile").iloc[0], expected, atol=1e-3)


@pytest.mark.parametrize("rest", [LATENT, "value ~ access + (1 + access | trait)"])
def test_a_slope_fixed_at_its_bound_loses_the_stated_likelihood(rest):
    table = isdm.datasets.wetland().eval("metres = 500 + 100 * env")
    fit = isdm.fit(f"{rest} + metres", table, method="laplace")
    for bound in fit.conf_int(method="profile", names="metres").loc["metres"]:
        fixed = table.assign(known=bound * (table["metres"] - 500))
        held = isdm.fit(f"{rest} + offset(known)", fixed, method="laplace")
        assert fit.llf - held.llf == pytest.approx(DROP, abs=0.01)


def test_ample_data_give_nearly_the_wald_intervals():
    fit = isdm.fit(f"{LATENT} + trait:env + offset(log_effort)", isdm.datasets.wetland())
    gaps = (fit.conf_int(method="profile") - fit.conf_int()).abs().max(axis=1, skipna=False)
    assert (gaps < 0.4 * fit.bse).all()


@pytest.mark.filterwarnings("ignore::isdm.FitWarning")
def test_separation_is_unbounded_unless_penalised():
    table = pd.DataFrame({"y": [0] * 10 + [1, 3, 0, 2] * 3, "x": [1] * 10 + [0] * 12})
    plain, penalised = (
        isdm.fit("y ~ x", table, method=method).conf_int(method="profile").loc["x"]
        for method in ("laplace", "auto")
    )
    # With the intercept profiled out, the likelihood is that of none of 18 counts falling at x = 1.
    assert plain["upper"] == pytest.approx(np.log(1.2 * np.expm1(DROP / 18)), abs=0.01)
    assert plain["lower"] == -np.inf
    assert -15 < penalised["lower"] < penalised["upper"] < 0


def test_aliased_and_unknown_coefficients():
    with pytest.warns(isdm.DataWarning, match="aliased"):
        fit = isdm.fit("value ~ env + I(2 * env)", isdm.datasets.wetland())
    assert list(fit.conf_int(method="profile")["lower"].isna()) == [False, False, True]
    with pytest.raises(ValueError, match="envv"):
        fit.conf_int(method="profile", names=["envv"])
