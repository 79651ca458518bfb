"""Doing what a message says gives the answer that the user was after."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest

import jagsbridge as jb

NA = np.nan
Y = {"y": [4.0, 5.0, 6.0, 5.0]}


def rows(relations, prior="m ~ dnorm(0, 1.0E-6)"):
    return f"{prior}\nfor (i in 1:N) {{ {relations} }}"


MEAN, SLOPE = rows("y[i] ~ dnorm(m, 100)"), rows("y[i] ~ dnorm(m * x[i], 100)")


@dataclass(frozen=True)
class Advice:
    """A mistake, its message, the changes that it asks for, and the posterior mean of `m` after them."""

    code: str
    data: dict
    message: str
    answer: float
    mended_code: str = ""
    mended_data: dict = field(default_factory=dict)


ADVICE = {
    "a flat prior for large values": Advice(
        rows("y[i] ~ dnorm(m, 1.0E-6)", "m ~ dflat()"),
        {"y": [3.0e5] * 4},
        "standard deviation is far above any plausible value",
        3.0e5,
        rows("y[i] ~ dnorm(m, 1.0E-6)", "m ~ dnorm(0, 1.0E-16)"),
    ),
    "a likelihood of one's own": Advice(
        rows("y[i] ~ dloglik(ll[i]); ll[i] <- 50 - 50 * (y[i] - m)^2"),
        Y,
        "all 0, and C above any value",
        5,
        rows("zeros[i] ~ dpois(51 - ll[i]); ll[i] <- 50 - 50 * (y[i] - m)^2"),
        {"zeros": [0] * 4},
    ),
    "another language's binomial": Advice(
        rows("y[i] ~ binomial(100, m)", "m ~ dbeta(1, 1)"),
        {"y": [40, 60]},
        r"dbin\(probability, number of trials\)",
        0.5,
        rows("y[i] ~ dbin(m, 100)", "m ~ dbeta(1, 1)"),
    ),
    "a response that the model computes": Advice(
        rows("y[i] <- m"), Y, "If the data are observations of it, give it a distribution", 5, MEAN
    ),
    "a shared prior inside a loop": Advice(
        rows("m ~ dnorm(0, 1.0E-6); y[i] ~ dnorm(m, 100)", ""), Y, "If all passes share it, move it", 5, MEAN
    ),
    "a response in another case": Advice(
        MEAN, {"Y": Y["y"]}, "If so, give the two the same name", 5, MEAN.replace("y[", "Y[")
    ),
    "a missing covariate": Advice(
        SLOPE,
        {"y": [2, 9, 6], "x": [1, NA, 3]},
        "drop the row from every input",
        2,
        mended_data={"y": [2, 6], "x": [1, 3]},
    ),
    "a missing limit": Advice(
        rows("for (j in 1:n[i]) { y[i, j] ~ dnorm(m, 100) }"),
        {"y": [[4, 5], [6, NA]], "n": [2, NA]},
        "Supply its true value",
        5,
        mended_data={"n": [2, 1]},
    ),
    "a loop that stops short": Advice(
        MEAN.replace("1:N", "1:2"), Y, "A limit that the data do not give is inferred", 5, MEAN
    ),
    "a short row": Advice(
        rows("for (j in 1:2) { y[i, j] ~ dnorm(m * j, 100) }"),
        {"y": [[2, 4], [4]]},
        "None in the place of each value",
        2,
        mended_data={"y": [[2, 4], [None, 4]]},
    ),
    "the logarithm of a count of 0": Advice(
        MEAN,
        {"y": [-np.inf, np.log(200), np.log(100)]},
        "NaN only for a value that was not observed",
        np.log(100),
        rows("y[i] ~ dpois(exp(m))"),
        {"y": [0, 200, 100]},
    ),
    "a continuous number of trials": Advice(
        rows("y[i] ~ dbin(0.5, m)", "m ~ dgamma(100, 1)"),
        {"y": [40]},
        "give it a discrete distribution",
        40 + 50,
        rows("y[i] ~ dbin(0.5, m)", "m ~ dpois(100)"),
    ),
    "an indicator coded 1 and 2": Advice(
        "m ~ dunif(0, 12); k ~ dinterval(m, 10)",
        {"k": 2},
        "1 is for a value above the limit",
        11,
        mended_data={"k": 1},
    ),
    "a bound on a distribution that takes none": Advice(
        "m ~ dhyper(2, 2, 2, 1) T(1,)",
        {},
        "equals truncation only if the distribution's parameters are known",
        (1 * 4 + 2 * 1) / 5,
        "m ~ dhyper(2, 2, 2, 1); ok ~ dinterval(m, 0.5)",
        {"ok": 1},
    ),
}


@pytest.mark.filterwarnings("ignore:.*presses against")
@pytest.mark.parametrize("name", ADVICE)
def test_following_a_message_gives_the_right_answer(name, check, run):
    advice = ADVICE[name]
    with pytest.raises((jb.JagsBridgeError, jb.JagsBridgeWarning), match=advice.message):
        check(advice.code, advice.data)
    fit = run(advice.mended_code or advice.code, advice.data | advice.mended_data, "m", n_iter=2000)
    assert fit.summary().loc["m", "mean"] == pytest.approx(advice.answer, rel=0.03)


def test_repeated_counts_are_added_up(run):
    log = pd.DataFrame({"site": ["a", "a", "b"], "day": 1, "count": [40, 60, 100]})
    with pytest.raises(jb.DataError, match="add up counts"):
        jb.wide(log, "site", "day")
    totals = jb.wide(log.groupby(["site", "day"]).sum(), "site", "day")
    fit = run(rows("y[i, 1] ~ dpois(m)", "m ~ dgamma(0.01, 0.01)"), {"y": totals}, "m")
    assert fit.summary().loc["m", "mean"] == pytest.approx(100, rel=0.03)


def test_two_fits_in_place_of_a_cut_keep_the_uncertainty_of_the_first(read, run):
    with pytest.raises(jb.ModelError, match="once for each of many of its draws"):
        read("a ~ dnorm(0, 1); y ~ dnorm(cut(a) + m, 1.0E4); m ~ dnorm(0, 1.0E-6)", {"y": 0})
    second = "y ~ dnorm(a + m, 1.0E4); m ~ dnorm(0, 1.0E-6)"
    first = run("a ~ dnorm(0, 1)", {}, "a", n_iter=2000).idata["posterior"]["a"]
    evenly_spread = np.quantile(first, (np.arange(12) + 0.5) / 12)
    pooled = [run(second, {"y": 0, "a": a}, "m").idata["posterior"]["m"] for a in evenly_spread]
    assert np.std(pooled) == pytest.approx(1, abs=0.12)


def test_a_sampler_stuck_at_an_edge_is_freed_by_another_prior(run):
    code = "m ~ dbeta(0.001, 0.001); y ~ dbin(pow(m, 1.01), 20)"
    with pytest.raises(jb.SamplingError, match="Use a prior with less weight at the edge"):
        run(code, {"y": 20}, "m", n_iter=20_000)
    fit = run(code.replace("0.001", "1"), {"y": 20}, "m", n_iter=2000)
    assert fit.summary().loc["m", "mean"] == pytest.approx(21.2 / 22.2, abs=0.01)
