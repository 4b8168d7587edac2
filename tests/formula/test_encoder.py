import json
import pickle
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from isdm.errors import DataError, FormulaError
from isdm.formula import Categories, Encoder, parse


def row(*values):
    return np.array([values], dtype=float)


def categories(text):
    levels = tuple(dict.fromkeys(text.split()))
    return Categories(np.array([[levels.index(word) for word in text.split()]]), levels)


TABLE = {
    "trait": Categories(np.array([[0], [1]]), ("rail", "crake")),
    "mass": np.array([[2.0], [5.0]]),
    "x": row(1, 2, 4, 7, 11, 16, 22),
    "z": row(3, -1, 0, 2, 3, 0, 1),
    "g": categories("dry wet bog dry wet bog wet"),
}
OBSERVED = np.array([[1, 1, 1, 1, 0, 1, 1], [1, 0, 1, 1, 1, 1, 1]], dtype=bool)


def learn(text, table=TABLE, observed=OBSERVED, functions=None):
    return Encoder.learn([parse(text, functions=functions)], [(table, observed)], functions)


def design(text, new=TABLE, encoder=None):
    encoder = encoder or learn(text)
    return encoder.design(parse(text, functions=encoder.functions).terms, new, {"trait", "mass"})


def long_design(designs):
    blocks = [np.einsum("si,srj->srij", d.species, d.rows * np.ones((2, 7, 1))) for d in designs]
    return np.hstack([block.reshape(14, -1) for block in blocks])


# R 4.5, with x <- rep(c(1, 2, 4, 7, 11, 16, 22), c(2, 1, 2, 2, 1, 2, 2)): predict(BASIS, c(3, 30))
FROM_R = {
    "scale(x)": "-0.820399107485 2.631669864271",
    "poly(x, 3)": "-0.2473596379882 0.0693029083819 0.1376620279745"
    " 0.7934783192610 1.9909287409911 5.6659203283270",
    "bs(x, df = 5)": "0.7158881330310 0.2361904761905 0.0108843537415 0 0"
    " 0 -0.1451247165533 1.7838246409675 -7.0439477378253 6.4052478134111",
    "bs(x, knots = c(5, 9), degree = 2)": "0.625 0.125 0 0"
    " 0 0.289592760181 -1.899060215802 2.609467455621",
    "ns(x, df = 3)": "-0.0927384215717 0.3034666991316 -0.1998439238184"
    " -1.0844205679202 0.6043745203377 1.4800460475825",
}


@pytest.mark.parametrize("factor", FROM_R)
def test_transforms_match_r_on_the_long_table(factor):
    (term,) = design(f"~ 0 + {factor}", {"x": row(3, 30, np.nan)})
    assert_allclose(term.rows[0, :2].ravel(), np.array(FROM_R[factor].split(), float), atol=1e-10)
    assert np.isnan(term.rows[0, 2]).all()


@pytest.mark.parametrize("factor", [*FROM_R, "poly(scale(log(x)), 2)"])
def test_wide_long_and_split_tables_agree(factor):
    text = f"~ 0 + {factor}"
    long = np.broadcast_to(TABLE["x"], (2, 7))[OBSERVED][None]
    parts = [({"x": x}, np.ones(x.shape, bool)) for x in (long[:, :4], long[:, 4:])]
    split = Encoder.learn([parse(text)], [*parts, ({"z": TABLE["z"]}, OBSERVED)])
    assert_allclose(design(text, encoder=split)[0].rows, design(text)[0].rows, atol=1e-12)


def test_poly_is_accurate_far_from_zero():
    text, far = "~ 0 + poly(x, 4)", {"x": TABLE["x"] + 1e6}
    assert_allclose(design(text, far, learn(text, far))[0].rows, design(text)[0].rows, atol=1e-9)


def test_kronecker_pair():
    *_, term = design("~ 0 + trait + trait:x + x:trait:g")
    assert (term.rows.shape, term.row_labels) == ((1, 7, 2), ("x:g[T.wet]", "x:g[T.bog]"))
    assert term.species_levels == ("rail", "crake")
    assert term.names[1] == ("x:trait[crake]:g[T.wet]", "x:trait[crake]:g[T.bog]")
    assert term.indicator == (False, False)
    assert_array_equal(term.species, np.eye(2))
    assert_array_equal(term.rows[0, :, 1], [0, 0, 4, 0, 0, 16, 0])


def test_species_attributes():
    intercept, mass, mixed, crossed = design("~ log(mass) + I(mass * x) + mass:z")
    assert (intercept.names, intercept.species_labels) == ((("Intercept",),), ("",))
    assert (mass.row_labels, mass.indicator, mass.species_levels) == (
        ("Intercept",),
        (True,),
        (None,),
    )
    assert_array_equal(mixed.rows[..., 0], TABLE["mass"] * TABLE["x"])
    assert_array_equal(crossed.species, TABLE["mass"])


def test_labels_follow_the_columns_of_a_product():
    (term,) = design("~ 0 + g:poly(x, 2, raw = TRUE)")
    column = term.row_labels.index("g[wet]:poly(x, 2, raw = TRUE)[2]")
    assert_array_equal(term.rows[0, :, column], [0, 4, 0, 0, 121, 0, 484])


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("~ trait * g", 6),
        ("~ 0 + trait + g", 4),
        ("~ 0 + trait + trait:g", 6),
        ("~ 0 + trait:g", 6),
        ("~ 0 + x + trait:x", 2),
        ("~ trait:x + g:x", 5),
        ("~ x:z + trait:x", 4),
        ("~ 0 + trait:x + g", 5),
    ],
)
def test_contrasts_give_full_rank(text, columns):
    matrix = long_design(design(text))
    assert matrix.shape[1] == np.linalg.matrix_rank(matrix) == columns


@pytest.mark.parametrize(
    ("factor", "levels"),
    [
        ("factor(z)", ["0", "1", "2", "3"]),
        ("C(z / 2)", ["0", "0.5", "1", "1.5"]),
        ("I(z > 0 & g != 'bog')", ["TRUE"]),
        ("relevel(g, ref = 'bog')", ["dry", "wet"]),
    ],
)
def test_categorical_factors(factor, levels):
    _, term = design(f"~ {factor}")
    assert term.row_labels == tuple(f"{factor}[T.{level}]" for level in levels)
    assert all(term.indicator)


def test_levels_match_by_label():
    text = "~ 0 + g"
    encoder = learn(text, {"g": categories("205 101 7 205 101 7 7")})
    for new in (categories("7 205"), row(7, 205)):
        assert_array_equal(design(text, {"g": new}, encoder)[0].rows, [[[0, 0, 1], [1, 0, 0]]])


def test_unused_levels_go_and_unseen_ones_are_named():
    encoder = learn("~ g", observed=OBSERVED & (TABLE["g"].codes != 0))
    unused = Categories(np.array([[1]]), ("dry", "bog"))
    assert design("~ g", {"g": unused}, encoder)[1].row_labels == ("g[T.bog]",)
    with pytest.raises(DataError, match=r"'g'.*'dry'"):
        design("~ g", TABLE, encoder)


@pytest.mark.parametrize("factor", ["g", "factor(z)", "I(z > 0)", "I(z^0)", "I(g == 'wet')"])
def test_missing_values_give_nan(factor):
    new = {"g": Categories(np.array([[-1, 0]]), ("wet",)), "z": row(np.nan, 1)}
    rows = design(f"~ {factor}", new)[1].rows[0]
    assert np.isnan(rows[0]).all()
    assert np.isfinite(rows[1]).all()


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("x^2", 9e4),
        ("-x^2 + 2 * x", -89400),
        ("x - 1 - 2", 297),
        ("x / 3 / 4 + 2^-1", 25.5),
        ("log(x - 300)", -np.inf),
        ("log(x / 3, 10)", 2),
        ("ifelse(!x > 5, 1, x %% 7)", 6),
        ("9^9^9", np.inf),
    ],
)
def test_arithmetic(expression, value):
    (offset,) = parse(f"~ offset({expression})").offsets
    assert_allclose(Encoder({}, {}).evaluate(offset, {"x": np.int16([[300]])}), [[value]])


def test_odd_column_names_keep_their_own_state():
    text, table = "~ center(`a b`) + center(a.b) + `a b`", {"a b": row(1, 3), "a.b": row(0, 10)}
    _, *terms = design(text, table, learn(text, table, np.ones((1, 2), bool)))
    assert [term.row_labels[0] for term in terms] == ["center(`a b`)", "center(a.b)", "a b"]
    assert [term.rows[0, 0, 0] for term in terms] == [-1, -5, 1]


def test_own_functions():
    text = "~ 0 + cube(x)"
    encoder = learn(text, functions={"cube": lambda x: x**3})
    assert_array_equal(design(text, encoder=encoder)[0].rows[..., 0], TABLE["x"] ** 3)
    with pytest.raises(FormulaError, match="one number per value"):
        design(text, encoder=learn(text, functions={"cube": np.mean}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("~ scale(mas)", "Did you mean 'mass'"),
        ("~ log(g)", "'g' is used as a number"),
        ("~ poly(z, 5)", "needs 6 distinct values"),
        ("~ scale(0 * x)", "needs 2 distinct values"),
        ("~ bs(x, knots = 50)", "strictly between"),
        ("~ I(g == 'wte')", "no level 'wte'"),
        ("~ I(x > 100)", "one level"),
    ],
)
def test_data_errors(text, message):
    with pytest.raises(DataError, match=message):
        design(text)


def test_a_column_is_of_one_kind_in_all_tables():
    with pytest.raises(DataError, match="numbers in one table"):
        Encoder.learn([parse("~ x")], [(TABLE, OBSERVED), ({"x": TABLE["g"]}, OBSERVED)])


def test_a_factor_with_thousands_of_levels_is_refused():
    text, table = "~ factor(x)", {"x": np.arange(5000.0)[None]}
    with pytest.raises(DataError, match="random effect"):
        design(text, table, learn(text, table, np.ones((1, 5000), bool)))


def test_saving_is_exact_and_missing_state_is_an_error():
    text = "~ trait * g + factor(z) + " + " + ".join(FROM_R)
    encoder = learn(text)
    saved = json.loads(json.dumps(encoder.to_json()))
    assert Encoder.from_json(saved) == pickle.loads(pickle.dumps(encoder)) == encoder
    with pytest.raises(FormulaError, match="Nothing was learnt"):
        design(text, encoder=Encoder.from_json(saved | {"states": {}}))
    with pytest.raises(DataError, match="damaged"):
        Encoder.from_json({"levels": {}})


ATOMS = "x z g trait mass x z g 0 1 2 3 1e999 'wet' TRUE `x` nope".split()  # noqa: SIM905
OPERATORS = "+ + + + - * : : / ^ | || > == & %in% %% ~ , =".split()  # noqa: SIM905
FORMS = [
    *(f"{name}(@)" for name in ["", "I", "log", "scale", "factor", "offset", "pooled", "bs"]),
    *["-@", "!@", "poly(@, @)", "ns(@, df = @)", "bs(@, knots = c(@))", "relevel(@, @)", "(@ | @)"],
    *["latent(0 + @ | @, d = @)", "spatial(@, @)", "ifelse(@, @, @)", "scale(@, scale = @)"],
]


def random_text(rng, depth):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(ATOMS)
    form = rng.choice(FORMS) if rng.random() < 0.5 else f"@ {rng.choice(OPERATORS)} @"
    first, *rest = form.split("@")
    return first + "".join(random_text(rng, depth - 1) + piece for piece in rest)


@pytest.mark.filterwarnings("error")
def test_any_text_gives_a_design_or_a_clear_error():
    rng, built = random.Random(1), 0
    for _ in range(5000):
        text = rng.choice(["~ ", "z ~ "]) + random_text(rng, rng.randint(1, 4))
        if rng.random() < 0.2:
            cut = rng.randrange(len(text))
            text = text[:cut] + rng.choice(["", *"()`'\"\\\0{[.,=é²\n"]) + text[cut + 1 :]
        try:
            formula, encoder = parse(text), learn(text)
            for offset in formula.offsets:
                assert encoder.evaluate(offset, TABLE).ndim == 2
            for part in (formula, *formula.random, *formula.pooled):
                for term in encoder.design(part.terms, TABLE, {"trait", "mass"}):
                    assert term.rows.shape[2] == len(term.row_labels), text
                    assert term.species.shape == (2, len(term.names)), text
            built += 1
        except (FormulaError, DataError):
            continue
    assert built > 500
