"""Every function and distribution, against JAGS itself."""

import re

import numpy as np
import pytest
from scipy import stats

from jagsbridge.model.builtins.functions import ALIASES, DISTRIBUTIONS, FUNCTIONS

DATA = {
    "u": 0.3,
    "v": np.array([0.2, 0.7, 0.1]),
    "w": np.array([2.5, -1.5, 0.0]),
    "k": np.array([1, 2, 3]),
    "ties": np.array([2, 1, 2, 1]),
    "S": np.array([[2.0, 0.5, 0.1], [0.5, 1.0, 0.2], [0.1, 0.2, 3.0]]),
    "M": np.array([[1.0, 2, 3], [4, 5, 7]]),
}
ON_FRACTIONS = """abs log sqrt cos sin tan cosh sinh tanh acos asin atan asinh atanh arccos arcsin arctan
arcsinh arctanh logit probit cloglog loggam logfact sum prod max min mean sd sort order
rank length"""
EXPRESSIONS = [
    *(f"{name}(v)" for name in ON_FRACTIONS.split()),
    *(f"w {operator} (v - 0.1)" for operator in ("+", "-", "*", "<", "<=", ">", ">=", "==", "!=")),
    *("acosh(k)", "arccosh(k)", "round(w)", "trunc(w)", "step(w)", "-w", "w / v", "v ^ w", "pow(w, 2)"),
    *("equals(w, 0)", "w && u", "w || 0", "ifelse(w > 0, v, 9)", "sum(M)", "sum(v, M, 1)"),
    *("prod(v, 2)", "max(w, 3)", "min(M, w)", "mean(M)", "sd(M)", "order(ties)", "rank(ties)"),
    *("c(M, u)", "rep(v, 2)", "rep(v, k)", "rep(u, 3)", "inprod(v, w)", "inprod(M, M)", "M %*% v"),
    *("v %*% w", "v %*% S", "M %*% S", "t(v) %*% S %*% v", "t(M)", "inverse(S)", "inverse(u)"),
    *("logdet(S)", "interp.lin(1.5, k, w)", "interp.lin(0, k, w)", "interp.lin(9, k, w)", "dim(M)"),
    *("dim(M[1:1, ])", "dim(M[, 2])"),
    *("dim(v)", "length(M[1, ])", "2:4", "M[, 2:3]", "M[2, k]", "S[c(3, 1), c(2, 2)]", "M * 2"),
    *("M + M", "dinterval(2, k)", "dround(2.345, 1)", "dsum(u, 2)", "dsum(v, w)", "dnorm(w, 0, 2)"),
    *("pnorm(w, v, 2)", "exp(u)", "ilogit(u)", "phi(u)", "icloglog(u)"),
]
# The parameters, and a possible value.
SCALARS = {
    "dnorm": ("1, 4", 0.5),
    "dt": ("1, 4, 3", 0.5),
    "dlogis": ("1, 4", 0.5),
    "ddexp": ("1, 4", 0.5),
    "dnt": ("1, 4, 5", 0.5),
    "dunif": ("-1, 4", 0.5),
    "dbeta": ("2, 3", 0.5),
    "dgamma": ("2, 3", 0.5),
    "dexp": ("3", 0.5),
    "dchisqr": ("3", 1.5),
    "dnchisqr": ("3, 2", 2.5),
    "df": ("3, 7", 0.5),
    "dlnorm": ("-1, 4", 0.5),
    "dweib": ("2, 3", 0.5),
    "dgen.gamma": ("2, 3, 1.5", 0.5),
    "dpar": ("2, 0.3", 0.5),
    "dscaled.gamma": ("2, 3", 0.5),
    "dbern": ("0.3", 1),
    "dbin": ("0.3, 9", 2),
    "dpois": ("3.5", 2),
    "dnegbin": ("0.4, 2.5", 2),
    "dhyper": ("6, 7, 5, 1.5", 2),
    "dbetabin": ("2, 3, 9", 2),
}
SCALARS |= {alias: SCALARS[name] for alias, name in ALIASES.items() if name in SCALARS}
OTHERS = {
    "dcat": ("k", 2),
    "dordered.logit": ("0.4, k", 2),
    "dordered.probit": ("0.4, k", 2),
    "dnormmix": ("w, k, v", 0.5),
    "dmnorm": ("w, S", [1, 0, 1]),
    "dmnorm.vcov": ("w, S", [1, 0, 1]),
    "dmt": ("w, S, 4", [1, 0, 1]),
    "dwish": ("S, 5", np.eye(3) + 0.2),
    "dscaled.wishart": ("k, 3", np.eye(3) + 0.2),
    "ddirch": ("k", [0.2, 0.3, 0.5]),
    "dmulti": ("k, 6", [1, 0, 5]),
    "dsample": ("k, 2", [1, 0, 1]),
    "drw1": ("2, k", [1, -1.5, 0.5]),
}
OTHERS |= {alias: OTHERS[name] for alias, name in ALIASES.items() if name in OTHERS}
CASES = SCALARS | OTHERS
RELATIONS = [(f"y ~ {name}({given})", value) for name, (given, value) in CASES.items()] + [
    (f"y ~ {name}({given}) T({bounds})", value)
    for name, (given, value) in SCALARS.items()
    if name not in (*ALIASES, "dbern", "dunif", "dhyper")
    for bounds in (
        (f"{value},", f", {value + 1}", "1, 3") if value == 2 else (f"0.4, {value + 0.3}", "0.45,")
    )
]
DERIVED = [
    f"{function}({0.37 if function[0] == 'q' else np.size(value) == 1 and value}, {given})"
    for name, (given, value) in CASES.items()
    for function in (name, f"p{name[1:]}", f"q{name[1:]}", f"logdensity.{name[1:]}")
    if function in FUNCTIONS and np.size(value) == 1
] + [
    f"logdensity.{name[1:]}(y, {given})"
    for name, (given, value) in OTHERS.items()
    if np.size(value) > 1 and name not in ALIASES
]


def used_by(code):
    return {name: DATA[name] for name in re.findall(r"[\w.]+", code) if name in DATA}


@pytest.mark.parametrize("expression", [text.strip() for text in EXPRESSIONS + DERIVED])
def test_a_function_has_the_value_that_jags_gives_it(expression, read, plain_jags):
    code, data = f"x <- {expression}", used_by(expression)
    if "(y," in expression:
        data["y"] = np.array(CASES["d" + expression.partition("(")[0].partition(".")[2]][1])
    expected = plain_jags(code, data, ["x"])["x"][0].squeeze()
    graph = read(code, data).graph_for("This test")
    np.testing.assert_allclose(graph.known["x"].reshape(expected.shape), expected, rtol=1e-6, atol=1e-12)
    assert graph.shapes["x"] == expected.shape


@pytest.mark.parametrize(("code", "value"), RELATIONS, ids=[code for code, _ in RELATIONS])
def test_a_distribution_has_the_deviance_that_jags_gives_it(code, value, read, plain_jags):
    data = used_by(code) | {"y": np.array(value)}
    expected = plain_jags(code, data, ["deviance"])["deviance"].item()
    assert -2 * read(code, data).graph.log_densities({})[0].item() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("code", [code for code, _ in RELATIONS])
def test_random_draws_are_like_those_of_jags(code, read, plain_jags):
    n = 3000
    theirs = plain_jags(code, used_by(code), ["y"], n)["y"].reshape(n, -1)
    ours = read(code, used_by(code)).graph.simulate({}, np.random.default_rng(1), n)["y"]
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > 1e-4


def test_the_cases_above_leave_out_no_word():
    tried = " ".join(EXPRESSIONS + DERIVED)
    assert [name for name in FUNCTIONS if name not in tried] == []
    assert {name for name, found in DISTRIBUTIONS.items() if not found.degenerate} == CASES.keys()
