"""Counts that miss a whole number by a rounding error."""

import numpy as np
import pytest

import jagsbridge as jb

ABOVE_7, BELOW_3, BELOW_1 = 0.07 * 100, 0.3 / 0.1, 1 - 1e-12
P = "p ~ dbeta(1, 1)\n"
CASES = {
    "a Poisson count": (P + "y ~ dpois(p)", {"y": ABOVE_7}),
    "a Bernoulli outcome": (P + "y ~ dbern(p)", {"y": BELOW_1}),
    "a category": (P + "y ~ dcat(c(1, 1, p))", {"y": BELOW_3}),
    "trials": (P + "y ~ dbin(p, n)", {"y": ABOVE_7, "n": 7 - 1e-9}),
    "trials that are a sum": (P + "y ~ dbin(p, n); n <- a + b", {"y": 2, "a": ABOVE_7, "b": BELOW_3}),
    "a multinomial": (P + "y ~ dmulti(c(p, 1), sum(y0))", {"y": [ABOVE_7, BELOW_3], "y0": [BELOW_3, 7]}),
    "a bound": (P + "y ~ dpois(p) T(least,)", {"y": 7, "least": ABOVE_7}),
    "a subscript": (P + "y ~ dbin(p / x[k], 9)", {"y": 2, "x": [1, 2, 3], "k": 3 - 1e-9}),
    "a loop's limit": (P + "for (i in 1:N) { y[i] ~ dbern(p) }", {"y": [1, 0, 1], "N": 3 - 1e-9}),
    "a range": (P + "y ~ dbin(p, sum(x[1:k]))", {"y": 2, "x": [1, 2, 3], "k": BELOW_3}),
    "an observed total": (P + "a ~ dpois(p); b ~ dpois(1); y ~ dsum(a, b)", {"y": ABOVE_7}),
    "a model that only JAGS follows": (P + "y ~ dbern(p); e <- mexp(p * A)", {"y": BELOW_1, "A": np.eye(2)}),
}


@pytest.mark.parametrize(("code", "data"), CASES.values(), ids=CASES)
def test_the_draws_are_those_that_the_whole_numbers_give(code, data, run):
    whole = {name: np.rint(value) for name, value in data.items()}
    slipped, exact = (run(code, given, "p", modules="msm").to_dataframe() for given in (data, whole))
    assert slipped.equals(exact)


def test_only_the_cells_that_are_counts_are_rounded(read):
    table = np.array([[ABOVE_7, 1e-9], [BELOW_3, 1 + 1e-9]])
    model = read("for (i in 1:2) { D[i, 1] ~ dpois(D[i, 2]) }", {"D": table})
    assert model.data["D"].values.tolist() == [[7, 1e-9], [3, 1 + 1e-9]]
    assert table[0, 0] == ABOVE_7


def test_a_larger_slip_is_refused_with_its_digits(read):
    with pytest.raises(jb.DataError, match=r"y is 7\.00001"):
        read("y ~ dpois(1)", {"y": 7.00001})
    with pytest.raises(jb.DataError, match=r"is 7\.000000000000001, but the number of trials"):
        read("y ~ dbin(0.5, share * 100)", {"y": 1, "share": 0.07})
