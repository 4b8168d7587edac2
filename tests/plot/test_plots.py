import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import isdm

# As mathematics the first would not parse, and legends skip names like the second.
NAMES = [r"a$\b$", "_x", "wren", "rail"]
RECORDS = r"_r$\c$"


@pytest.fixture(autouse=True)
def _close():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def grid():
    lattice = isdm.Grid.from_bounds((0, 0, 15, 10), 1).lattice
    env = np.random.default_rng(0).normal(size=(10, 15))
    env[0, :3] = np.nan
    return isdm.Grid(lattice, {"env": env})


def community(grid, names=NAMES, seed=1):
    rng, cells = np.random.default_rng(seed), grid.to_frame()
    shared = rng.normal(size=(len(cells), 2)) @ rng.normal(0, 0.5, (2, len(names)))
    counts = rng.poisson(
        np.exp(np.outer(cells["env"], np.linspace(-0.6, 0.6, len(names))) + shared)
    )
    soil = rng.choice([r"$\d$", "clay"], len(cells))
    return cells.assign(
        soil=soil, effort=2.0, zone=cells["cell_id"] % 3, **dict(zip(names, counts.T, strict=True))
    )


@pytest.fixture(scope="module")
def joint(grid):
    formula = "~ 0 + trait + trait:env + soil + latent(0 + trait | cell_id, d = 2, unique = FALSE)"
    return isdm.fit(formula, community(grid), response=NAMES, method="laplace")


@pytest.fixture(scope="module")
def integrated(grid):
    records = isdm.PresenceOnly(community(grid, seed=2), NAMES, area="area", bias="~ soil")
    survey = isdm.Counts(community(grid), NAMES[:3])
    return isdm.fit("~ trait:env", sources={RECORDS: records, "survey": survey})


def texts(drawn):
    drawn.figure.canvas.draw()
    return {text.get_text() for text in drawn.figure.findobj(Text)}


def test_names_are_drawn_as_written(joint, integrated, grid):
    for plot in [joint.plot.coefficients, joint.plot.correlations, joint.plot.ordination]:
        assert set(NAMES) <= texts(plot())
    assert set(NAMES) <= texts(joint.plot.ordination([2]))
    assert {*NAMES, r"$\d$"} <= texts(joint.plot.response("soil"))
    assert {*NAMES[:3], "rail (relative)"} <= texts(integrated.plot.map(grid))
    assert RECORDS in texts(integrated.plot.residuals())


def test_coefficients_are_those_of_tidy(joint):
    slopes = joint.tidy(alpha=0.2).query("term == 'env'")
    ax = plt.subplot()
    assert joint.plot.coefficients("env", alpha=0.2, ax=ax) is ax
    np.testing.assert_allclose(ax.lines[1].get_xdata(), slopes["estimate"])
    bounds = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(bounds, slopes[["lower", "upper"]])


@pytest.mark.parametrize("formula", ["~ env + (1 + env | trait)", "~ 0 + trait + pooled(env)"])
def test_coefficients_show_each_species_own_slope(grid, formula):
    fit = isdm.fit(formula, community(grid), response=NAMES)
    own = fit.random_effects().query("term == 'env'")["estimate"]
    np.testing.assert_allclose(fit.plot.coefficients().axes[0].lines[1].get_xdata(), own)


def test_coefficients_do_not_depend_on_contrasts(grid):
    contrasts, whole = (
        isdm.fit(formula, community(grid), response=NAMES).plot.coefficients().axes
        for formula in ["~ trait * env", "~ 0 + trait + trait:env"]
    )
    assert [ax.get_title() for ax in contrasts] == ["env"]
    segments = [axes[0].collections[0].get_segments() for axes in (contrasts, whole)]
    np.testing.assert_allclose(*segments, atol=1e-4)


def test_correlations_are_those_of_the_table(joint):
    drawn = joint.plot.correlations().images[0].get_array()[np.triu_indices(4, 1)]
    np.testing.assert_allclose(drawn, joint.correlations()["correlation"])


def test_ordination_draws_the_scores(joint):
    drawn = joint.plot.ordination([2, 1]).lines[0].get_xydata()
    np.testing.assert_allclose(drawn, joint.scores()[["factor_2", "factor_1"]])


def test_response_is_predict_without_offsets(grid):
    formula = "~ poly(env, 2) + factor(zone) + offset(log(effort))"
    fit = isdm.fit(formula, community(grid), response=["wren"])
    env, drawn = fit.plot.response("env").axes[0].lines[0].get_data()
    new = pd.DataFrame({"env": env, "zone": 0, "effort": 1})
    np.testing.assert_allclose(drawn, fit.predict(new)["estimate"])
    assert list(fit.plot.response("zone").axes[0].lines[0].get_xdata()) == [0, 1, 2]


def test_response_of_detection():
    rng = np.random.default_rng(1)
    visits = pd.DataFrame({"site": np.repeat(range(80), 3), "day": rng.normal(size=240)})
    visits["seen"] = (visits["site"] % 3 > 0) & (rng.logistic(size=240) < visits["day"])
    survey = isdm.Occupancy(visits, "seen", site="site", detection="~ day")
    fit = isdm.fit("~ 1", sources={"survey": survey})
    day, drawn = fit.plot.response("day", type="detection").axes[0].lines[0].get_data()
    expected = fit.predict(pd.DataFrame({"day": day}), type="detection")["estimate"]
    np.testing.assert_allclose(drawn, expected)


def test_many_species_get_a_panel_each(grid):
    names = [f"sp{k}" for k in range(9)]
    fit = isdm.fit("~ 0 + trait + trait:env", community(grid, names), response=names)
    assert [ax.get_title() for ax in fit.plot.response("env").axes] == names


def test_residuals_are_those_of_the_fit(joint):
    drawn = joint.plot.residuals(seed=3).axes[0].lines[1].get_ydata()
    np.testing.assert_allclose(drawn, np.sort(joint.residuals(seed=3), axis=None))


@pytest.mark.parametrize(("most", "step"), [(150, 1), (40, 2)])
def test_map_puts_each_prediction_in_its_place(integrated, grid, monkeypatch, most, step):
    monkeypatch.setattr("isdm.plot.maps.MOST_PIXELS", most)
    ax = integrated.plot.map(grid, species="wren", value="upper").axes[0]
    image, cells = ax.images[0], grid.to_frame()
    cells["upper"] = integrated.predict(cells, species="wren")["upper"]
    cells = cells[(cells["cell_id"] // 15 % step == 0) & (cells["cell_id"] % 15 % step == 0)]
    to_pixels = ax.transData + image.get_transform().inverted()
    column, row = to_pixels.transform(cells[["x", "y"]].to_numpy()).astype(int).T
    np.testing.assert_allclose(image.get_array()[row, column], cells["upper"])


@pytest.mark.parametrize("method", ["bootstrap", "wald"])
def test_conflict_shows_estimates_and_gap(integrated, method):
    conflict = integrated.conflict(19, method=method, seed=1, n_jobs=1)
    figure = conflict.plot()
    assert {RECORDS, "survey", *NAMES[:3]} <= texts(figure)
    left, right = figure.axes
    names = [text.get_text() for text in left.get_yticklabels()]
    rows = conflict.table.set_index("trait").loc[names]
    np.testing.assert_allclose(left.lines[1].get_xdata(), rows["estimate_a"])
    gap, difference = right.lines[0].get_xdata()[0], rows["difference"].iloc[0]
    assert gap == difference if method == "bootstrap" else gap * difference > 0


def test_plots_that_do_not_apply_say_why(joint, integrated, grid):
    for plot, message in [
        (integrated.plot.correlations, "no latent factors"),
        (integrated.plot.ordination, "no latent factors"),
        (lambda: joint.plot.ordination([1, 3]), "from 1 to 2"),
        (lambda: joint.plot.coefficients("evn"), "terms must be among"),
        (lambda: joint.plot.response("evn"), "one of the covariates"),
        (lambda: integrated.plot.response("soil"), "add source="),
        (lambda: joint.plot.map(grid), "soil"),
        (lambda: joint.plot.map(grid.to_frame()), "isdm.Grid"),
        (lambda: integrated.plot.map(grid, ax=plt.subplot()), "4 panels"),
    ]:
        with pytest.raises((isdm.DataError, isdm.FormulaError), match=message):
            plot()


def test_matplotlib_is_needed_only_to_draw(joint, monkeypatch):
    code = "import sys, isdm; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="pip install"):
        joint.plot.coefficients()
