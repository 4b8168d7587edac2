import io
import json
import pickle
import subprocess
import sys
import zipfile
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import isdm
from isdm.model import fields
from isdm.results.saving import archive, frames

DATA = Path(__file__).parents[1] / "data"
SPECIES = ["rail", "wren", "teal"]
pytestmark = pytest.mark.filterwarnings("ignore::isdm.FitWarning")


def wide(n=40, seed=0, most=None):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(-1, 1, (n, 4)), columns=["env", "day", "x", "y"])
    table = table.assign(site=np.arange(n), g=np.arange(n) % 5, size=rng.uniform(0.5, 1.5, n))
    table = table.assign(soil=rng.choice(["peat", "clay"], n), recorder="Private Name")
    shared = 0.5 * table.env + np.sin(2 * table.x) / 2 + table.g / 5 + rng.normal(0, 0.4, n)
    for k, name in enumerate(SPECIES):
        table[name] = rng.poisson(np.exp(shared - 0.5 + k * table.env / 2)).clip(0, most)
    return table


def long(table):
    return table.melt(list(table.columns.drop(SPECIES)), SPECIES, "trait", "value")


def visits():
    table = wide(40, 3, most=1).loc[np.repeat(np.arange(40), 3)]
    rng = np.random.default_rng(3)
    table["day"] = rng.normal(size=len(table))
    table[SPECIES] *= rng.binomial(1, [0.4, 0.6, 0.8], (len(table), 3))
    return table


def integrated():
    cells = wide(seed=1)
    sources = {
        "survey": isdm.PresenceAbsence(wide(most=2), SPECIES, trials=np.int64(2), area="size",
                                       area_unit="ha"),
        "records": isdm.PresenceOnly(wide(seed=2), SPECIES, area=0.01, area_unit="km2",
                                     bias="~ poly(day, 2)", family="nbinom2", dispersion="shared"),
        "points": isdm.PresenceOnly.from_points(long(cells).query("value > 0"), cells, area="size",
                                                area_unit="ha", coords=["x", "y"]),
        "counts": isdm.Counts(long(wide(seed=4)).rename(columns={"trait": "bird"}), "value",
                              trait="bird", area=1, area_unit="ha", effects="~ soil"),
        "visits": isdm.Occupancy(visits(), SPECIES, site="site", area=1, area_unit="ha",
                                 detection="~ (1 | trait) + day"),
    }  # fmt: skip
    return isdm.fit("~ trait:scale(env) + (1 | g) + spatial(x, y)", sources=sources)


def joint():
    formula = (
        "~ 0 + trait + mass:ns(env, df = 2) + soil + pooled(day) + offset(log(size))"
        " + latent(0 + trait | site, d = 1)"
    )
    mass = pd.DataFrame({"mass": [1.0, 0.2, 3], "author": "Private Name"}, SPECIES)
    return isdm.fit(formula, wide(), response=SPECIES, attributes=mass, method="laplace")


def penalised():
    table = long(wide(most=1).assign(teal=lambda t: (t.env > 0) * 1))
    formula = "value ~ 0 + trait + trait:env + latent(0 + trait | site, d = 1)"
    return isdm.fit(formula, table, family="binomial", link="probit")


def two_sources():
    return isdm.fit("~ scale(env)", sources={
        "records": isdm.PresenceOnly(wide(), SPECIES, bias="~ soil"),
        "survey": isdm.Occupancy(wide(seed=1, most=3), SPECIES[:2], trials=3),
    })  # fmt: skip


def awkward():
    table = wide().rename(columns={"env": "wet é (%)", "rail": 7, "wren": "$array"})
    table = table.astype({7: "Int64", "teal": pd.SparseDtype(int, 0), "soil": "string"})
    table = table.assign(day=pd.cut(table.day, 2), old=(table.g > 2).astype("boolean"))
    table.loc[3, 7] = pd.NA
    table.index = pd.MultiIndex.from_arrays([table.g, table.soil], names=["a", None])
    return isdm.fit(
        "~ trait + `wet é (%)` + soil + day + old", table, response=[7, "$array", "teal"]
    )


def geographic():
    geopandas, table = pytest.importorskip("geopandas"), wide()
    points = geopandas.points_from_xy(150 + table.pop("x"), table.pop("y") - 30, crs=4326)
    table = geopandas.GeoDataFrame(table, geometry=points)
    return isdm.fit("~ trait + spatial(0 + trait | x, y, d = 1)", table, response=SPECIES)


MODELS = {
    "integrated": integrated,
    "joint": joint,
    "penalised": penalised,
    "awkward": awkward,
    "geographic": geographic,
    "refit": lambda: two_sources().refit(["survey"]),
    "fields": lambda: isdm.fit("value ~ trait + spatial(0 + trait | x, y)", long(wide(20))),
    "slopes": lambda: isdm.fit("rail ~ bs(env, df = 3) + (1 + day | g)", wide()),
    "logit": lambda: isdm.fit(
        "~ env", sources={"s": isdm.Occupancy(visits(), "teal", site="site", state_link="logit")}
    ),
}


def reports(fit):
    return [
        str(fit.summary()), fit.tidy(), fit.cov_params(), fit.check(("x", "y")), fit.predict(),
        fit.variance_components(), fit.simulate(2, seed=1), fit.residuals(),
    ]  # fmt: skip


def assert_same(found, expected):
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(found, expected, check_exact=True)
    elif isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == expected


def members(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def repack(path, content, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as file:
        for name, value in content.items():
            file.writestr(name, value)


def reseal(path, change):
    """Edit the document and give the file a valid checksum."""
    document = archive.read(io.BytesIO(path.read_bytes()))
    change(document)
    archive.write(path, document)


@pytest.fixture(scope="module")
def small():
    return isdm.fit("rail ~ scale(env) + spatial(x, y)", wide())


@pytest.fixture
def saved(small, tmp_path):
    return small.save(tmp_path / "fit.isdm")


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_or_unpickled_fit_reports_exactly_as_the_original(name, tmp_path):
    fit = MODELS[name]()
    path, expected = fit.save(tmp_path / "fit.isdm"), reports(fit)
    assert name != "penalised" or fit._fitted.estimate.penalised.any()
    assert_same(reports(isdm.load(path)), expected)
    assert_same(pickle.loads(pickle.dumps(fit)).predict(), fit.predict())
    assert b"Private" not in b"".join(members(path).values())
    assert isdm.load(path).save(tmp_path / "again.isdm").read_bytes() == path.read_bytes()


def test_a_new_process_resamples_as_the_original(tmp_path):
    fit = two_sources()
    report = (
        "[fit.conflict(19, seed=1, n_jobs=1).table, fit.cross_validate(2, seed=1, n_jobs=1),"
        " fit.refit('survey').tidy(), fit.simulate(seed=1), fit.predict(), str(fit.summary())]"
    )
    script = (
        "import isdm, pickle, sys; fit = isdm.load(sys.argv[1]);"
        f"sys.stdout.buffer.write(pickle.dumps({report}))"
    )
    command = [sys.executable, "-c", script, fit.save(tmp_path / "fit.isdm")]
    found = pickle.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert_same(found, eval(report))


@pytest.mark.parametrize("name", ["integrated", "joint", "penalised", "geographic"])
def test_version_1_files_give_their_numbers(name):
    """These files stand for those that users hold. Never write them again."""
    fit = isdm.load(DATA / f"version1_{name}.isdm")
    expected = json.loads((DATA / "version1.json").read_text())[name]
    assert fit.llf == expected["llf"]
    assert fit.params.to_dict() == pytest.approx(expected["params"], rel=1e-6)
    assert fit.bse.tolist() == pytest.approx(expected["bse"], rel=1e-6)
    predicted = fit.predict(pd.DataFrame(expected["newdata"]), "link")
    for column in ("estimate", "std_error"):
        assert predicted[column].tolist() == pytest.approx(expected[column], rel=1e-3)


def test_a_new_default_mesh_does_not_reach_a_saved_fit(small, saved, monkeypatch):
    monkeypatch.setattr(fields, "MIN_NODES", 400)
    assert_same(isdm.load(saved).predict(), small.predict())


DAYS = pd.date_range("2020-03-28", periods=3)
VALUES = [
    DAYS, DAYS.tz_localize("Europe/Oslo"), DAYS.tz_localize("+02:00"), DAYS.to_period(),
    DAYS[[0, 0, 2]] - DAYS[0], pd.RangeIndex(9, 0, -3), [2**63, 1, 0], [-1, 0, 300],
    ["é\0", None, "\ud800"], [True, False, True], np.float32([0.1, np.nan, np.inf]),
    pd.array([1, None, 3], "UInt8"), pd.array([np.pi, None, 3], "Float64"),
    pd.array(["a", None, "a"], "string"), pd.arrays.SparseArray([np.nan, 1, np.nan]),
    pd.cut([1, 2, np.nan], 2), pd.Categorical(["b", None, "b"], ["z", "b"], ordered=True),
    pd.Index([date(2020, 1, 2), Decimal("1.50"), (1, "a")]), pd.Index(list("abc"), dtype=object),
]  # fmt: skip


@pytest.mark.parametrize("values", VALUES)
def test_columns_and_indexes_keep_their_types(values, tmp_path):
    index = pd.Index(values).set_names([("a", 1)])
    frame = pd.DataFrame({"a": pd.Series(values), 2: 0.5}).set_axis(index)
    archive.write(tmp_path / "frame", frames.dump_frame(frame))
    with (tmp_path / "frame").open("rb") as file:
        assert_same(frames.load_frame(archive.read(file)), frame)


def test_other_columns_are_stored_only_on_request(tmp_path):
    fit, path = two_sources(), tmp_path / "fit.isdm"
    with pytest.raises(isdm.DataError, match="no column 'g'"):
        isdm.load(fit.save(path)).cross_validate("g")
    tables = isdm.load(fit.save(path, keep="g"))._fitted.model.spec.sources
    assert set(tables["survey"].data) == {"env", "x", "y", "g", "rail", "wren"}
    assert b"peat" not in b"".join(members(fit.refit("survey").save(path)).values())
    with pytest.raises(isdm.DataError, match="keep names 'fold'"):
        fit.save(path, keep=["fold"])


def test_own_functions_are_passed_again(tmp_path):
    functions = {"bend": np.tanh, "unused": np.sin}
    fit = isdm.fit("rail ~ bend(env)", wide(), functions=functions)
    path = fit.save(tmp_path / "fit.isdm")
    assert_same(reports(isdm.load(path, functions={"bend": np.tanh})), reports(fit))
    with pytest.raises(isdm.FormulaError, match=r"\['bend'\].*functions="):
        isdm.load(path)
    with pytest.raises(isdm.DataError, match="functions= differ"):
        isdm.load(path, functions={"bend": np.exp})


def test_a_failed_save_leaves_the_old_file(small, saved, monkeypatch):
    before = saved.read_bytes()
    monkeypatch.setattr(archive, "write", lambda path, _: path.write_bytes(before[:100]))
    with pytest.raises(isdm.DataError, match="was not written"):
        small.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
    with pytest.raises(isdm.DataError, match="folder that exists"):
        small.save(saved.parent / "absent" / "fit.isdm")


def test_truncated_and_foreign_files(small, saved):
    whole = saved.read_bytes()
    flipped = whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]
    for content in (b"", whole[:100], whole[:-10], flipped, pickle.dumps(small)):
        saved.write_bytes(content)
        with pytest.raises(isdm.DataError, match="truncated, damaged or not from"):
            isdm.load(saved)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b'"version": 1', b'"version": 2', "newer isdm"), (b"poisson", b"nbinom2", "checksum")],
)
def test_edited_files(saved, old, new, message):
    repack(saved, {name: value.replace(old, new) for name, value in members(saved).items()})
    with pytest.raises(isdm.DataError, match=message):
        isdm.load(saved)


NODES = np.arange(5000.0)
CHANGES = [
    (lambda d: d["estimate"].update(loglik=-1.0), "log-likelihood"),
    (lambda d: d["estimate"]["params"].fill(0.3), "log-likelihood"),
    (lambda d: d["model"]["sources"][0]["data"]["columns"][-1]["values"].fill(1), "log-likelihood"),
    (lambda d: d["evidence"]["coefficients"].fill(0), "coefficients"),
    (lambda d: d["estimate"].update(covariance=np.eye(1)), "parameters"),
    (lambda d: d["estimate"]["rule"].update(scores=10**6), "quadrature"),
    (lambda d: d["model"].update(meshes=[{"x": NODES, "y": NODES}]), "nodes"),
    (lambda d: d["model"].update(meshes=[]), "meshes"),
    (lambda d: d["model"]["transforms"][0][1].update(knots=[0] * 10**4), "transform"),
    (lambda d: d["model"].update(formula="rail ~ exec(env)"), "exec"),
]


@pytest.mark.parametrize(("change", "message"), CHANGES)
def test_changes_under_a_valid_checksum(saved, change, message):
    reseal(saved, change)
    with pytest.raises((isdm.DataError, isdm.FormulaError), match=f"fit.isdm\\. .*{message}"):
        isdm.load(saved)


@pytest.mark.parametrize(
    ("descr", "shape", "message"), [("<f8", (10**12,), "claims"), ("|O", (1,), "not numbers")]
)
def test_array_headers_are_not_believed(saved, descr, shape, message):
    header, content = io.BytesIO(), members(saved)
    claim = {"descr": descr, "shape": shape, "fortran_order": False}
    np.lib.format.write_array_header_1_0(header, claim)
    content["arrays/0.npy"] = header.getvalue() + bytes(8)
    repack(saved, content | {archive.CHECKSUM: archive.checksum(content)})
    with pytest.raises(isdm.DataError, match=message):
        isdm.load(saved)


def test_a_zip_bomb_is_refused_but_an_empty_table_is_no_bomb(saved):
    content, zeros = members(saved), np.zeros(2**26, np.uint8)
    repack(saved, content | {"arrays/0.npy": zeros.tobytes()})
    with pytest.raises(isdm.DataError, match="too large"):
        isdm.load(saved)
    repack(saved, content, zipfile.ZIP_BZIP2)
    with pytest.raises(isdm.DataError, match="other than deflate"):
        isdm.load(saved)
    archive.write(saved, {"zeros": zeros})
    with saved.open("rb") as file:
        assert np.array_equal(archive.read(file)["zeros"], zeros)
