"""Formulas mean what they do in R. Expected figures are R 4.5's."""

import math
import operator
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from statsmodels.stats.anova import anova_lm

from jagsbridge import DataError, glm, lm


@pytest.fixture
def table():
    return pd.DataFrame(
        {
            "x": [-2, -1, 0, 1, 2, 9],
            "z": [1, 0, 1, 0, 1, 1],
            "y": [1, 0, 3, 2, 6, np.nan],
            "m": [np.nan, 1, 0, np.nan, 1, 0],
        }
    )


@pytest.fixture
def plots():
    random = np.random.default_rng(1)
    numbers = {name: random.uniform(1, 3, 24) for name in ["y", "x", "z", "a b"]}
    return pd.DataFrame(numbers | {"f": list("aBc") * 8, "g": list("pq") * 12, "k": [1, 1, 2, 2] * 6})


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("scale(x)", [4.2, 4.724405]),
        ("poly(x, 2)", [9.842857, 39.40844, 11.2174]),
        ("I(x - mean(x))", [4.2, 1.2]),
        ("I(x > median(x))", [1.333333, 2.666667]),
        ("ifelse(is.na(m), 2, m)", [3.428571, -0.8571429]),
        ("I(x > 0 & m)", [1.333333, 4.666667]),
        ("sqrt(x)", [2.423495, 1.544815]),
    ],
)
def test_terms_are_worked_out_before_rows_are_dropped(table, terms, expected):
    assert list(lm(f"y ~ {terms}", table).params) == approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("I((x > 0) + (z > 0))", [-0.6, 3]),
        ("I(x > 0 & z > 0)", [1.5, 4.5]),
        ("I(x %% 2)", [3.333333, -2.333333]),
        ("I(-x %/% 2)", [2.071429, -1.642857]),
        ("I(!x > 0 | z == 0)", [6, -4.5]),
        ("I(x %in% -1:1)", [3.5, -1.833333]),
        ("exp(-(x > 0) - z)", [4.899805, -5.582479]),
        ("z + (x - 1)", [3.333333, 1.2]),
        ("x + y", [2.4, 1.2]),
        ("factor(x > 0, labels = c('no', 'yes'))", [1.333333, 2.666667]),
        ("relevel(factor(z), '1')", [3.333333, -2.333333]),
        ("factor(z, levels = c('1', '0'))", [3.333333, -2.333333]),
    ],
)
def test_operators_and_functions_are_rs(table, terms, expected):
    assert list(lm(f"y ~ {terms}", table).params) == approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("x*f", "Intercept; f[T.B]; f[T.c]; x; x:f[T.B]; x:f[T.c]"),
        ("0 + g/x", "g[p]; g[q]; g[p]:x; g[q]:x"),
        ("(x+z+k)^2", "Intercept; x; z; k; x:z; x:k; z:k"),
        ("x*z + k", "Intercept; x; z; x:z; k"),
        ("I(x^2) + I(-z^-1) + sin(2*pi*x)", "Intercept; I(x ** 2); I(-z ** -1); sin(2 * np.pi * x)"),
        ("poly(x,2,raw = TRUE)", "Intercept; poly(x, 2, raw=True)[0]; poly(x, 2, raw=True)[1]"),
        ("poly(x,1) + scale(z)", "Intercept; poly(x, 1); scale(z)"),
        ("as.factor(k) + I(x>2)", "Intercept; factor(k)[T.2]; I(x > 2)[T.True]"),
        ('log(`a b`) + relevel(g, ref="q")', 'Intercept; relevel(g, ref="q")[T.p]; log(a b)'),
        ("C(g, Sum)", "Intercept; C(g, Sum)[S.p]"),
    ],
)
def test_terms_have_statsmodels_names_and_order(plots, terms, names):
    assert "; ".join(lm(f"y ~ {terms}", plots).params.index) == names


def test_intervals_are_named_as_in_statsmodels(plots):
    fit = lm("y ~ band", plots.assign(band=pd.cut(plots["x"], [1, 2, 3])))
    assert fit.params.index[1] == "band[T.Interval(2, 3, closed='right')]"


def test_new_rows_are_coded_as_the_fitted_ones(plots):
    fit = glm("y ~ scale(x) + poly(z, 2) + relevel(f, 'c') + factor(k)", plots)
    new = plots.iloc[[3, 4]].assign(x=[plots["x"][3], np.nan])
    expected = approx({3: fit.fittedvalues[3], 4: np.nan}, nan_ok=True)
    assert fit.predict(new).to_dict() == expected
    assert fit.get_prediction(new).summary_frame()["mean"].to_dict() == expected
    assert fit.predict(plots.iloc[3]).item() == approx(fit.fittedvalues[3])


def test_refitted_and_pickled_results_predict_from_a_table(plots):
    fit = pickle.loads(pickle.dumps(lm("y ~ scale(x) + f", plots)))
    for result in [fit, fit.get_robustcov_results(), fit.model.fit(cov_type="HC3")]:
        assert list(result.predict(plots.head(2))) == approx(list(fit.fittedvalues[:2]))


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"x": 1, "f": "d"}, "`f` is 'd' in the new data.*a, B, c"),
        ({"x": "one", "f": "a"}, "`x` holds labels"),
        ({"f": "a"}, "`x`, but the table has no such column"),
    ],
)
def test_unsuitable_new_rows_are_explained(plots, new, message):
    with pytest.raises(DataError, match=message):
        lm("y ~ x + f", plots).predict(new)


@pytest.mark.parametrize("engine", ["patsy", "formulaic"])
def test_whole_terms_can_be_tested_under_either_engine_of_statsmodels(plots, engine, monkeypatch):
    monkeypatch.setattr(statsmodels.formula.options, "formula_engine", engine)
    fit, without_f = lm("y ~ x + f", plots), lm("y ~ x", plots)
    f_value = (without_f.ssr - fit.ssr) / 2 / fit.scale
    assert anova_lm(fit, typ=2).loc["f", "F"] == approx(f_value)
    assert fit.wald_test_terms(scalar=True).table.loc["f", "statistic"] == approx(f_value)
    assert fit.t_test_pairwise("f").result_frame.loc["c-a", "coef"] == approx(fit.params["f[T.c]"])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ I(x % 2)", "goes wrong at '% 2\\)'"),
        ("y ~ log(x", "ends too soon"),
        ("y ~ x / 2", "`2` is not a term.*inside I"),
        ("y ~ 1 / x", "inside I"),
        ("y ~ 0", "nothing to estimate"),
        ("y ~ log(f)", r"`log\(f\)`.*needs numbers"),
        ("y ~ mean(x)", "one value for each row"),
        ("y ~ poly(k, 2)", "distinct values"),
        ("y ~ relevel(f, 'z')", "'z' is not among the levels"),
        ("y ~ np.load('x')", "no function `np.load`"),
    ],
)
def test_mistakes_in_a_formula_are_explained(plots, formula, message):
    with pytest.raises(ValueError, match=message):
        lm(formula, plots)


@pytest.mark.parametrize("term", ["print(x)", "I(print(x))", "{print(x)}", "Q(print(x))", "I(x[print(1)])"])
def test_a_formula_is_never_run_as_python(plots, term, capsys):
    with pytest.raises(ValueError, match=r"[Ff]ormula"):
        lm(f"y ~ {term}", plots)
    assert not capsys.readouterr().out


AWKWARD = st.sampled_from(["1", "v0", ".", "none", "log(x)", "1/0", "__a", "{name}", "a:b", "`", "T"])
TEXT = (AWKWARD | st.text(st.characters(min_codepoint=1, codec="utf-8"), min_size=1)).filter("y".__ne__)


@settings(max_examples=40)
@given(name=TEXT.filter(".".__ne__), level=TEXT)
def test_names_and_labels_stay_text(name, level):
    labels = pd.Categorical(["y", "y", level, level], ["y", level])
    fit = lm("y ~ .", pd.DataFrame({"y": [1, 2, 5, 6], name: labels}))
    assert fit.params.to_dict() == approx({"Intercept": 1.5, f"{name}[T.{level}]": 4})


def unless_missing(function):
    return lambda *values: math.nan if any(map(math.isnan, values)) else float(function(*values))


# Precedence from R's ?Syntax, and the meaning for one row.
UNARY = {"!": (3, unless_missing(operator.not_)), "-": (8, operator.neg)}
BINARY = {
    "|": (1, lambda a, b: 1.0 if abs(a) > 0 or abs(b) > 0 else a + b),
    "&": (2, lambda a, b: 0.0 if a == 0 or b == 0 else unless_missing(lambda *_: 1)(a, b)),
    ">": (4, unless_missing(operator.gt)),
    "==": (4, unless_missing(operator.eq)),
    "+": (5, operator.add),
    "-": (5, operator.sub),
    "*": (6, operator.mul),
}
BY_TWO = {"/": (6, operator.truediv), "%%": (7, operator.mod), "%/%": (7, operator.floordiv), "^": (9, pow)}
ROWS = pd.DataFrame({"a": [-3, 0, 2, np.nan, 5], "b": [1, np.nan, -2, 0, 5], "two": 2.0})
TREES = st.recursive(
    st.sampled_from(["a", "b"]),
    lambda trees: (
        st.tuples(st.sampled_from(list(UNARY)), trees)
        | st.tuples(st.sampled_from(list(BINARY)), trees, trees)
        | st.tuples(st.sampled_from(list(BY_TWO)), trees, st.just("two"))
    ),
    max_leaves=6,
)


def written(tree, at_least=0):
    """As R code that leans on precedence, with few parentheses."""
    match tree:
        case (symbol, operand):
            precedence = UNARY[symbol][0]
            text = symbol + written(operand, precedence)
        case (symbol, left, right):
            precedence = (BINARY | BY_TWO)[symbol][0]
            groups_leftward = symbol not in (">", "==", "^")
            text = written(left, precedence + (not groups_leftward)) + symbol + written(right, precedence + 1)
        case _:
            return tree
    return text if precedence >= at_least else f"({text})"


def value_of(tree, row):
    if isinstance(tree, str):
        return row[tree]
    symbol, *operands = tree
    meaning = (UNARY if len(operands) == 1 else BINARY | BY_TWO)[symbol][1]
    return meaning(*(value_of(operand, row) for operand in operands))


# A constant response is fitted exactly, and statsmodels takes the log of its residual variance.
@pytest.mark.filterwarnings("ignore:divide by zero encountered in log")
@settings(max_examples=300)
@given(TREES)
def test_expressions_have_rs_precedence_and_logic(tree):
    response = lm(f"I({written(tree)}) ~ 1", ROWS).model.data.orig_endog.iloc[:, 0]
    expected = [value_of(tree, row) for row in ROWS.to_dict("records")]
    assert response.reindex(ROWS.index).tolist() == approx(expected, nan_ok=True)
