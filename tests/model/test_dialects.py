"""Forms of WinBUGS and NIMBLE run unedited, and give the answers that they have there."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jagsbridge as jb

LONG = {"n_iter": 6000}


def mean_of(fit, node):
    return fit.summary().loc[node, "mean"]


@pytest.mark.parametrize("heading", ["Model", "MODEL", "model coin", "model coin;\n"])
def test_a_heading_may_have_capitals_or_a_name(heading):
    fit = jb.jags(None, "p", model_code=f"{heading}{{ p ~ dbeta(1, 1); y ~ dbin(p, 8) }} list(y = 2)", seed=1)
    assert mean_of(fit, "p") == pytest.approx(0.3, abs=0.01)
    assert "The heading is read as" in fit.explain()


def test_a_node_may_be_called_model(run):
    assert mean_of(run("for (i in 1:2) { a[i] <- i }\nModel ~ dbern(1)", {}, "Model"), "Model") == 1


@pytest.mark.parametrize(
    ("line", "exact"),
    [
        ("dnorm(m, sd = 1 + 1)", stats.norm(3, 2)),
        ("dnorm(var = 4, mean = m)", stats.norm(3, 2)),
        ("dgamma(m, scale = 2)", stats.gamma(3, scale=2)),
        ("dbinom(size = 8, prob = 0.5)", stats.binom(8, 0.5)),
        ("T(dnorm(0, sd = 2), 0, )", stats.halfnorm(scale=2)),
        ("T(dnorm(0, 1), 0, Inf)", stats.halfnorm()),
        ("T(dnorm(0, 1), -Inf, -3)", stats.truncnorm(-np.inf, -3)),
        ("dnorm(0, 1) %_% T(0,)", stats.halfnorm()),
        ("dnorm(0, 1) C(1, 2)", stats.truncnorm(1, 2)),
        ("dbern(0.5) C(0,)", stats.bernoulli(0.5)),
    ],
)
def test_a_distribution_is_the_one_that_was_meant(run, line, exact):
    fit = run(f"y ~ {line}", {"m": 3}, "y", **LONG)
    assert fit.summary().loc["y", ["mean", "sd"]].tolist() == pytest.approx(
        [exact.mean(), exact.std()], rel=0.06
    )
    assert "Translated for JAGS" in fit.explain()


@given(st.lists(st.integers(-3, 3), min_size=3, max_size=8))
def test_order_statistics_count_ties_as_winbugs_does(read, values):
    code = """for (k in 1:N) { kth[k] <- ranked(x[], k); place[k] <- rank(x[], k) }
        later <- rank(x[2:N], 2); m ~ dnorm(0, 1)"""
    known = read(code, {"x": values, "N": len(values)}).graph.known
    assert known["kth"][0].tolist() == sorted(values)
    assert known["place"][0].tolist() == stats.rankdata(values, "max").tolist()
    assert known["later"].item() == stats.rankdata(values[1:], "max")[1]


def test_jags_computes_order_statistics_of_parameters(run):
    code = (
        "for (k in 1:3) { u[k] ~ dbeta(1, 1) }; low <- ranked(u[], 1); place <- rank(u[], 2); y ~ dbern(low)"
    )
    fit = run(code, {"y": 1}, ["low", "place"], **LONG)
    assert (mean_of(fit, "low"), mean_of(fit, "place")) == pytest.approx((0.4, 2), rel=0.04)


@pytest.mark.parametrize(
    ("lines", "data"),
    [
        ("k[i] <- n - y[i]; k[i] ~ dbin(p, n)", {"y": [4, 3], "n": 5}),
        ("k[i] <- left[i]; k[i] ~ dbin(p, 5); left[i] <- 5 - y[i]", {"y": [4, 3]}),
        ("n[i] <- y[i, 1] + y[i, 2]; y[i, 1] ~ dbin(p, n[i])", {"y": [[1, 3], [2, 4]]}),
        ("n[i] <- sum(y[i, ]); y[i, 1:2] ~ dmulti(c(p, 1 - p), n[i])", {"y": [[1, 3], [2, 4]]}),
        ("k[i, 1] <- i; k[i, 2] <- 5 - i; k[i, 1:2] ~ dmulti(c(p, 1 - p), 5)", {}),
        ("zeros[i] <- 0; zeros[i] ~ dpois(100 - y[i] * log(p) - (5 - y[i]) * log(1 - p))", {"y": [1, 2]}),
    ],
)
def test_data_that_the_model_computes_are_observed(run, lines, data, tmp_path):
    run(f"for (i in 1:2) {{ {lines} }}; p ~ dbeta(1, 1)", data, "p", **LONG).save(tmp_path / "fit.nc")
    assert mean_of(jb.load(tmp_path / "fit.nc").update(1000), "p") == pytest.approx(4 / 12, abs=0.015)


def test_a_formula_in_parameters_is_no_data(check):
    with pytest.raises(jb.ModelError, match="already defined"):
        check("m ~ dnorm(0, 1); r <- y - m; r ~ dnorm(0, 1)", {"y": 1})


def test_censoring_bounds_only_the_missing_values(tmp_path):
    code = "model { r ~ dgamma(20, 20); for (i in 1:N) { t[i] ~ dexp(r) C(limit[i],) } }"
    jb.jags({"t": [2, 4, np.nan], "limit": [np.nan, 9, 14]}, "r", model_code=code, seed=1).save(
        tmp_path / "fit.nc"
    )
    fit = jb.load(tmp_path / "fit.nc")
    assert mean_of(fit, "r") == pytest.approx(22 / 40, abs=0.01)
    assert fit.log_likelihood()["t"][..., 2].values == pytest.approx(-14 * fit.idata.posterior["r"].values)
    assert mean_of(fit.update(100), "r") == pytest.approx(22 / 40, abs=0.01)


def test_a_parameter_that_the_data_give_as_missing_still_makes_bounds_ambiguous(check):
    with pytest.raises(jb.ModelError, match="censoring or truncation"):
        check("m ~ dnorm(0, 1); y ~ dnorm(m, 1) I(0,)", {"y": 1, "m": np.nan})


def test_one_error_lists_every_problem_in_the_text(check):
    code = "a ~ dflat()\nb <- cut(a)\nc ~ dnorm(a, 1) I(0,)\nfor (i in 1:n - 1) { y[i] ~ dnorm(b, 1) }"
    with pytest.raises(jb.ModelError) as error:
        check(code, {"y": [1, 2], "n": 3})
    assert [line.split(",")[0] for line in str(error.value).split("\n")] == [
        f"line {n}" for n in (2, 3, 4, 5)
    ]
