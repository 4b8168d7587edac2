import re

import pytest

from isdm.errors import FormulaError
from isdm.formula import INTERCEPT, LatentTerm, SpatialTerm, Term, parse


def labels(terms):
    return " ".join(term.label for term in terms)


def test_wetland_formula():
    formula = parse(
        "value ~ 0 + trait + trait:env + offset(log_effort) + latent(0 + trait | cell_id, d = 1)"
    )
    assert formula.response.label == "value"
    assert not formula.intercept
    assert formula.terms == (Term.of("trait"), Term.of("env", "trait"))
    assert [offset.label for offset in formula.offsets] == ["log_effort"]
    assert formula.latent == LatentTerm("trait", ("cell_id",), d=1, unique=None)
    assert formula.columns == ("value", "trait", "env", "log_effort", "cell_id")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("~ 1", "Intercept"),
        ("~ 0", ""),
        ("~ -1 + a", "a"),
        ("~ a - 1 + 1", "Intercept a"),
        ("~ a:b + b:a + a", "Intercept a a:b"),
        ("~ a*b*c - a:b:c", "Intercept a b c a:b a:c b:c"),
        ("~ (a + b + c)^2", "Intercept a b c a:b a:c b:c"),
        ("~ (a + b)**2", "Intercept a b a:b"),
        ("~ a/(b + c)", "Intercept a a:b a:c"),
        ("~ b + a %in% b", "Intercept b a:b"),
        ("~ b + (a - b)", "Intercept b a"),
        ("~ t:(a*b - a)", "Intercept t:b t:a:b"),
        ("~ I(x^2) +\n I(x ^ 2)", "Intercept I(x^2)"),
        ("~ log(D.Main) + class + höhe", "Intercept log(D.Main) class höhe"),
    ],
)
def test_term_algebra(text, expected):
    assert labels(parse(text).terms) == expected


def test_random_terms():
    nested, inner, slopes = parse("~ (1 | a/b) + (0 + x + z || trait)").random
    assert (nested.terms, nested.group, inner.group) == ((INTERCEPT,), ("a",), ("a", "b"))
    assert (slopes.label, slopes.correlated) == ("(0 + x + z || trait)", False)
    assert parse("~ (x | g)").random == parse("~ (1 + x | g)").random


def test_latent_spatial_and_pooled_terms():
    formula = parse(
        "~ latent(0 + sp | site:year, unique = F) + spatial(x, y, resolution = 2.5e3)"
        " + spatial(0 + sp | x, y, d = 2, lonlat = TRUE) + pooled(a + poly(c, 2) + factor(g))"
    )
    assert formula.latent == LatentTerm("sp", ("site", "year"), 2, False)
    assert formula.spatial == (
        SpatialTerm("x", "y", resolution=2500),
        SpatialTerm("x", "y", "sp", 2, lonlat=True),
    )
    assert labels(formula.pooled[0].terms) == "a poly(c, 2) factor(g)"
    assert set(formula.columns) == {"sp", "site", "year", "x", "y", "a", "c", "g"}


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("y ~ x - offset(e)", "+ offset(-(e))"),
        ("y ~ trait:offset(e)", "+ offset(e)"),
        ("y ~ x + 1 | g", "x + (1 | g)"),
        ("y ~ x:(1 | g)", "term of its own"),
        ("y ~ x + x^2", "I(x^2)"),
        ("y ~ x > 0", "I(x > 0)"),
        ("y ~ 2*x", "uses no column"),
        ("y ~ soil pH", "backticks"),
        ("y ~ .", "Name the columns"),
        ("y ~ log(x", "expected ',' or ')'"),
        ("x + z", "~ x + z"),
        ("y ~ x ~ z", "'~'"),
        ("cbind(s, f) ~ x", "trials="),
        ("a + b ~ x", "response="),
        ("~ latent(trait | site)", "0 + trait"),
        ("~ latent(0 + trait | site, d = 1.5)", "whole number"),
        ("~ latent(0 + trait | site, rank = 1)", "d, unique"),
        ("~ latent(0 + trait | a) + latent(0 + trait | b)", "one latent()"),
        ("~ spatial(x, y, d = 2)", "spatial(0 + trait | x, y, d = 2)"),
        ("~ spatial(x)", "spatial(x, y)"),
        ("~ pooled(1)", "(1 | trait)"),
        ("~ log(poly(x, 2))", "several columns"),
        ("~ print(x)", "Unknown function"),
        ("~ I(x.sum())", "Unknown function"),
        ("~ {x + 1}", "Expected a column"),
        ("~ poly(x, 1000)", "from 1 to 20"),
        ("~ bs(x, df = 9^9^9)", "from 1 to 100"),
        ("~ (a + b + c + d + e + f)^9", "2,000 terms"),
        ("~ " + "*".join("abcdefghijklmnop"), "2,000 terms"),
        pytest.param("~ " + "(" * 5000 + "x", "nested", id="brackets"),
        pytest.param("~ I(" + "x*" * 5000 + "x)", "nested", id="chain"),
        pytest.param("~ " + "x + " * 6000 + "x", "characters", id="length"),
        (None, "is text"),
    ],
)
def test_errors_say_what_to_write(text, advice):
    with pytest.raises(FormulaError, match=re.escape(advice)):
        parse(text)


def test_hundreds_of_covariates():
    covariates = " + ".join(f"x{i}" for i in range(500))
    assert len(parse(f"~ trait * ({covariates})").terms) == 1002
