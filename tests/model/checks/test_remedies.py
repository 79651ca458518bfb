"""Each message names the true cause, and following its advice gives the right answer."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jagsbridge as jb

LONG = {"n_iter": 6000, "n_burnin": 1000}


def mean_of(fit, node):
    return fit.summary(node)["mean"].item()


def grid_mean(values, log_density):
    return np.average(values, weights=np.exp(log_density - log_density.max()))


BETA = """for (i in 1:N) {
            p[i] ~ dbeta(a, b); y[i] ~ dbin(p[i], 10) }
          a ~ dgamma(0.5, 1); b ~ dgamma(0.5, 1)"""


@pytest.mark.parametrize("advice", ["T(0.5,)", "dbetabin(a, b, n)"])
@pytest.mark.filterwarnings("ignore:.*presses against")
def test_a_beta_child_at_its_edge(run, advice):
    data = {"y": [0, 10, 10, 0, 10]}
    with pytest.raises(jb.SamplingError, match=f"(?s)`p` in line 3.*{re.escape(advice)}"):
        run(BETA, data, "a", **LONG)
    low, code = 0.5, BETA.replace("(0.5, 1)", "(0.5, 1) T(0.5,)")
    if advice != "T(0.5,)":
        low, code = (
            1e-6,
            BETA.replace("p[i] ~ dbeta(a, b); y[i] ~ dbin(p[i], 10)", "y[i] ~ dbetabin(a, b, 10)"),
        )
    a, b = np.meshgrid(*[np.geomspace(low, 20, 400)] * 2)
    log_density = sum(stats.betabinom.logpmf(y, 10, a, b) for y in data["y"]) + 0.5 * np.log(a * b) - a - b
    assert mean_of(run(code, data, "a", modules="mix", **LONG), "a") == pytest.approx(
        grid_mean(a, log_density), rel=0.1
    )


@pytest.mark.filterwarnings("ignore:.*presses against")
def test_a_dirichlet_child_with_an_empty_category(run):
    code = """for (i in 1:3) { p[i, 1:3] ~ ddirch(c(2, 2, a)); y[i, ] ~ dmulti(p[i, ], 10) }
              a ~ dgamma(0.1, 1)"""
    data = {"y": [[5, 5, 0], [3, 7, 0], [6, 4, 0]]}
    with pytest.raises(jb.SamplingError, match=r"(?s)`p` in line 2.*T\(0\.5,\)"):
        run(code, data, "a", **LONG)
    a = np.linspace(0.5, 10, 4000)
    log_density = 3 * (special.gammaln(4 + a) - special.gammaln(14 + a)) - 0.9 * np.log(a) - a
    assert mean_of(run(code + " T(0.5,)", data, "a", **LONG), "a") == pytest.approx(
        grid_mean(a, log_density), rel=0.02
    )


WISHART = "y ~ dmnorm(c(0, 0), P); P ~ dwish(S, k)"


@pytest.mark.parametrize(
    ("code", "wrong", "message"),
    [
        ("y ~ dmnorm(c(0, 0), inverse(S))", {"S": [[1, 2], [2, 1]]}, "line 2.*`S` is not positive definite"),
        ("y ~ dmnorm(c(0, 0), S)", {"S": [[1, 0.2], [0.5, 1]]}, "`S` is not symmetric"),
        (WISHART, {"S": np.ones((2, 2))}, "`S` is singular.*diagonal"),
        (WISHART, {"k": 1}, "dwish, JAGS needs at least as many degrees of freedom as the matrix has rows"),
        ("y ~ dmt(c(0, 0), S, k)", {"k": 1.5}, "2 degrees of freedom or more.*dmnorm"),
    ],
)
def test_a_constant_is_blamed_where_it_is_written(check, code, wrong, message):
    right = {"y": [1, 2], "S": np.diag([1e-12, 1e12]), "k": 2}
    with pytest.raises(jb.JagsBridgeError, match=message):
        check(code, right | wrong)
    check(code, right | {"y": [1e-3, 1e-6]})


def test_a_diagonal_scale_with_enough_degrees_of_freedom_gives_the_conjugate_posterior(run):
    fit = run(WISHART, {"y": [1, 2], "S": np.eye(2), "k": 2}, "P", **LONG)
    assert mean_of(fit, "P[1,1]") == pytest.approx(3 * np.linalg.inv([[2, 2], [2, 5]])[0, 0], rel=0.05)


@pytest.mark.parametrize(
    ("formula", "deed"),
    [
        ("q[k] / (n[k] - 1)", "divides by zero"),
        ("t / (n[k] - 1)", "divides by zero"),
        ("sqrt(n[k] - 4)", "takes the root"),
    ],
)
def test_a_formula_with_no_value_names_its_row(check, formula, deed):
    code = (
        f"for (k in 1:N) {{ y[k] ~ dnorm(m, prec[k])\n prec[k] <- {formula} }}\n m ~ dnorm(0, 1); t ~ dexp(1)"
    )
    table = pd.DataFrame({"y": [1, 2], "q": [4, 4], "n": [5, 1]})
    with pytest.raises(
        jb.DataError, match=rf"line 3, .*: n is 1 in row 2 \(index 1\), so this {deed}.*drop the row"
    ):
        check(code, table)
    check(code, table.drop(index=1))


@pytest.mark.parametrize(
    ("code", "data", "message"),
    [
        ("y ~ dgamma(mean = 1, sd = 2)", {}, "in this order: shape, rate. Give them by position"),
        ("for (i in 1:2)\n y[i] ~ dnorm(0, 1)", {}, "Add braces"),
        ("y ~ dlog.logis(1, 1)", {}, "no distribution `dlog.logis`.*zeros trick"),
        (
            "for (i in 1:length(base)) { base[i] ~ dnorm(0, 1) }",
            {"x": [1]},
            "`base` is not in the data",
        ),
        ("for (i in 1:2) { q[i, 1:K[i]-1] <- b[1:K[i]-1] }", {"K": [2, 3], "b": [1, 2]}, "Add brackets"),
        ("for (i in 1:2) { y[i] ~ dnorm(sum(b[1:K[i]-1]), 1) }", {"K": [2, 3], "b": [1, 2]}, "Add brackets"),
        ("s ~ dsum(c, b); c <- 2 * a; a ~ dpois(3); b ~ dpois(3)", {"s": 8}, "JAGS has no sampler"),
    ],
)
def test_one_error_names_the_cause(check, code, data, message):
    with pytest.raises(jb.JagsBridgeError, match=message):
        check(code, data)


def test_a_collapsed_scale_is_named(run):
    code = "for (i in 1:N) { y[i] ~ dt(1, pow(sigma, -2), %s) }; sigma ~ dunif(%s, 100); nu ~ dexp(0.1)"
    data, message = {"y": [1] * 7 + [2]}, r"scale of `y` has collapsed to 0: 7 of its 8.*dunif\(0\.3, 100\)"
    with pytest.raises(jb.SamplingError, match=message):
        run(code % ("nu", 0), data, "sigma", **LONG)
    with pytest.warns(jb.JagsBridgeWarning, match=message):
        run(
            code.replace("dt(1,", "dt(m,") % (3, 0) + "; m ~ dnorm(0, 0.01)",
            data,
            "sigma",
            n_iter=2000,
            optimize=True,
        )
    sigma = np.linspace(0.3, 20, 20_000)
    expected = grid_mean(sigma, sum(stats.t.logpdf(y, 3, 1, sigma) for y in data["y"]))
    with pytest.warns(jb.JagsBridgeWarning, match="presses against"):
        assert mean_of(run(code % (3, 0.3), data, "sigma", **LONG), "sigma") == pytest.approx(
            expected, rel=0.03
        )


def test_a_stray_name_beside_others_in_params_is_a_warning(run):
    with pytest.warns(jb.JagsBridgeWarning, match="`sigma`, which is not a node.*left out"):
        assert list(run("a ~ dnorm(0, 1)", {}, ["a", "sigma"]).summary().index) == ["a"]


@pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")
def test_compare_says_when_scales_differ_and_names_an_unreliable_fit(run):
    rest, data = "for (i in 1:N) { %s[i] ~ dnorm(u[i], 9); u[i] ~ dnorm(0, 0.1) }", {"y": [1, 4, 2, 7]}
    raw = run(rest % "y", data, "u")
    scaled = run(
        "data { z <- (y - mean(y)) / sd(y) } model { " + rest.replace("N", "4") % "z" + " }", data, "u"
    )
    with pytest.raises(jb.DataError, match="different scales"):
        jb.compare({"raw": raw, "scaled": scaled})
    with pytest.warns(jb.JagsBridgeWarning, match="unreliable for 'raw'.*known of their `u`"):
        jb.compare({"raw": raw})


def test_explain_says_when_only_some_cells_are_left_out(run):
    code = "for (i in 1:N) { y[i] ~ dinterval(m, 0) }; m ~ dnorm(0, 1)"
    fit = run(code, {"y": [1, np.nan, 1]}, "y", optimize=True)
    assert "depends on them: some cells of y" in fit.explain()


def test_a_mixture_density_is_not_tempered(run):
    y = np.random.default_rng(1).normal([54, 80], 6, (136, 2))
    code = """for (i in 1:N) { y[i] ~ dnormmix(mu, c(1, 1) / 36, c(1, 1)) }
              mu[1] ~ dnorm(50, 0.01); mu[2] ~ dnorm(85, 0.01)"""
    fit = run(code, {"y": y.ravel()}, "mu", modules="mix")
    assert "NormMix" not in fit.explain()
    assert list(fit.summary("mu")["mean"]) == pytest.approx(y.mean(axis=0), abs=0.6)


@pytest.mark.parametrize(("name", "advice"), [("f.rds", "to_coda"), ("draws.CSV", "to_csv")])
def test_a_fit_is_not_saved_under_another_formats_name(run, tmp_path, name, advice):
    with pytest.raises(ValueError, match=advice):
        run("a ~ dnorm(0, 1)", {}, "a").save(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "function"),
    [
        ("log(%s)", lambda a: np.log(a.clip(1e-6))),
        ("1 + sqrt(%s)", lambda a: 1 + np.sqrt(a.clip(1e-6))),
        ("2 * pow(%s, 0.5)", lambda a: 2 * np.sqrt(a.clip(1e-6))),
        ("2 * (%s)^0.5", lambda a: 2 * np.sqrt(a.clip(1e-6))),
    ],
)
def test_a_function_whose_argument_leaves_its_range(run, formula, function):
    code, data = f"a ~ dnorm(0, 1)\nm <- {formula}\ny ~ dnorm(m, 1)", {"x": 0.5, "y": 1}
    with pytest.raises(jb.JagsBridgeError, match=r"(?s)line 3.*argument of a function.*max\(x, 1.0E-6\)"):
        run(code % "a + x", data, "a")
    a = np.linspace(-5, 5, 2001)
    expected = grid_mean(a, stats.norm.logpdf(a) + stats.norm.logpdf(1, function(a + 0.5)))
    fit = run(code % "max(a + x, 1.0E-6)", data, "a", **LONG)
    assert mean_of(fit, "a") == pytest.approx(expected, abs=0.07)


def test_a_catch_that_exceeds_the_stock(run):
    code = """K ~ dlnorm(5, 1); P[1] ~ dlnorm(0, 100)
    for (t in 2:4) { m[t] <- log(%s)
      P[t] ~ dlnorm(m[t], 100) }
    for (t in 1:4) { I[t] ~ dlnorm(log(P[t]), 25) }"""
    stock = "P[t - 1] + 0.3 * P[t - 1] * (1 - P[t - 1]) - C[t - 1] / K"
    data = {"C": [30, 40, 30], "I": [1, 0.8, 0.5, 0.3]}
    with pytest.raises(jb.JagsBridgeError, match=r"line 3.*at m in row \d.*such as `log`"):
        run(code % stock, data, "K")
    assert 100 < mean_of(run(code % f"max({stock}, 1.0E-6)", data, "K", **LONG), "K") < 170


def test_censored_times_that_overflow(run):
    code = """a ~ dnorm(0, 0.001); k ~ dexp(1)
    for (i in 1:3) { over[i] ~ dinterval(t[i], i); t[i] ~ dweib(k, exp(a)) }"""
    with pytest.warns(jb.JagsBridgeWarning, match="line 3.*t is too large for a float.*priors that rule"):
        run(code, {"over": [1, 1, 1]}, "t", optimize=True, n_iter=2000)
    code = code.replace("dexp(1)", "dlnorm(0, 16)").replace("0.001", "0.1")
    assert np.isfinite(run(code, {"over": [1, 1, 1]}, "t", optimize=True).summary()["sd"]).all()
