"""Doing what a message says gives the answer that the user was after."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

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
    options: dict = field(default_factory=dict)
    mended_options: dict = field(default_factory=dict)


def edit(code, wrong, right, message, answer=5, data=Y, **mended_data):
    """Advice to write `right` for `wrong`, which both go in the place of the code's `@`."""
    return Advice(code.replace("@", wrong), data, message, answer, code.replace("@", right), mended_data)


def recode(code, data, message, answer=5, **mended_data):
    """Advice to change the data."""
    return Advice(code, data, message, answer, mended_data=mended_data)


def setting(options, mended_options, message, code=MEAN):
    """Advice to change the arguments of `jags`."""
    return Advice(code, Y, message, 5, options=options, mended_options=mended_options)


PRIOR = "m ~ dnorm(0, 1.0E-6)"
ROW = rows("@")
NORMAL = "y[i] ~ dnorm(m, 100)"
GROUPS = (
    "for (j in 1:J) { a[j] ~ dnorm(0, 1.0E-6) }; m <- a[2]\nfor (i in 1:N) { y[i] ~ dnorm(a[g[i]], 100) }"
)
MATRIX = {"X": [[1, 2, 3], [4, 5, 6]]}
GAP = {"y": [2, 10, 6], "x": [1, NA, 3]}
STUDIES = rows("y[i] ~ dnorm(m, pow(se[i], -2))")
# With a gamma(k, k) prior, the rate's mean is (k + events) / (k + time at risk).
TIMES = rows("y[i] ~ dexp(m) @", "m ~ dgamma(20, 20)")
CENSOR = "; censored[i] ~ dinterval(y[i], limit[i])"
LAST_SEEN = {"y": [2, 4, NA], "limit": [0, 0, 14]}
INTERVAL = "m ~ dunif(0, 12); k ~ dinterval(m, limit)"
# Two neighbours, whose difference has the variance 2 / (tau (1 + gamma)).
FIELD = "s[1:2] ~ @; m <- abs(s[1] - s[2])"
NEIGHBOURS = {"mu": [0, 0], "D": np.eye(2), "W": 1 - np.eye(2), "tau": 2, "gamma": 0.5}
PROPER_CAR, CAR_ANSWER = "dmnorm(mu, tau * (D - gamma * W))", np.sqrt(2 / 3 * 2 / np.pi)
LOGGED = "data { z <- log(y) } model { m ~ dnorm(0, 1.0E-6); for (i in 1:2) { z[i] ~ dnorm(m, 1.0E4) } }"

SYNTAX = {
    "if, as ifelse": edit("@", "if (x > 0) { m <- 5 }", "m <- ifelse(x > 0, 5, 0)", "Use ifelse", x=1),
    "if, as two loops": edit(
        "@; m <- sum(a)",
        "for (i in 1:3) { if (i < 3) { a[i] <- 1 } else { a[i] <- 3 } }",
        "for (i in 1:2) { a[i] <- 1 }; for (i in 3:3) { a[i] <- 3 }",
        "split the loop",
    ),
    "not": edit("m <- 5 + @", "!x", "(x == 0)", "Write `(x == 0)` for `!x`", x=2),
    "an R function": edit("@ { m <- 5 }", "model <- function()", "model", "Put its body in `model"),
    "no model block": edit("@", "mymodel <- 5", "model { m <- 5 }", "must stand inside `model"),
    "no code": edit("@", "# model", "model { m <- 5 }", "A model reads `model"),
    "an empty model": edit("model { @ }", "", "m <- 5", "Add at least one relation"),
    "a transformed left side, beforehand": edit(
        ROW, "log(y[i]) ~ dnorm(m, 100)", NORMAL, "Transform the data beforehand", 2, y=[1.9, 2.1]
    ),
    "a transformed left side, in a data block": Advice(
        rows("log(y[i]) ~ dnorm(m, 100)"), {"y": [1, 100]}, "or in a data block", np.log(10), LOGGED
    ),
    "two pairs of brackets": edit("m <- @", "X[2][3]", "X[2, 3]", "`m[i, j]` for `m[i][j]`", 6, MATRIX),
    "a table's column": edit("m <- @[2]", "d$y", "y", "without `table$`"),
    "a loop without braces": edit(PRIOR + "; for (i in 1:4) @", NORMAL, f"{{ {NORMAL} }}", "Add braces"),
    "an open bracket": edit("m <- @", "(2 + 3", "(2 + 3)", "`(` without its partner"),
    "a dangling operator": edit("m <- 2 + @", "* 3", "3", "Check this line"),
    "deep nesting": edit(
        "@",
        "m <- " + "abs(" * 120 + "5" + ")" * 120,
        "a <- " + "abs(" * 60 + "5" + ")" * 60 + "; m <- " + "abs(" * 60 + "a" + ")" * 60,
        "Give parts of it their own names",
    ),
    "a range of WinBUGS": edit("m <- sum(@)", "1:4-1", "1:(4 - 1)", "Add brackets", 6),
}  # fmt: skip

WORDS = {
    "an inverse gamma": edit(
        "@", "m ~ dinvgamma(11, 50)", "inv ~ dgamma(11, 50); m <- 1 / inv",
        "`inv ~ dgamma(shape, scale)` and `x <- 1 / inv`", stats.invgamma.mean(11, scale=50),
    ),
    "a Cauchy": edit(
        "s ~ @; m <- s < 9", "dcauchy(1, 2.5)", "dt(1, 1 / 2.5^2, 1)", "`dt(location, 1 / scale^2, 1)`",
        stats.cauchy.cdf(9, 1, 2.5),
    ),
    "an identity matrix": edit(
        "P ~ dwish(@, 50); m <- P[1, 1]", "diag(1, 2)", "R", "Pass the matrix as data", 50, R=np.eye(2)
    ),
    "a diagonal": edit("m <- @", "sum(diag(X))", "X[1, 1] + X[2, 2]", "`m[i, i]`", 6, MATRIX),
    "Stan's normal": edit(
        "s ~ @; m <- s < 4", "normal(1, 2)", "dnorm(1, 1 / 2^2)", "`dnorm(mean, 1 / sd^2)`",
        stats.norm.cdf(4, 1, 2),
    ),
    "R's multivariate normal": edit(
        "s[1:2] ~ @(c(0, 0), S); m <- s[1] < 3", "dmvnorm", "dmnorm.vcov", "`dmnorm.vcov(mean, covariance)`",
        stats.norm.cdf(3, 0, 2), {"S": [[4, 1], [1, 1]]},
    ),
    "nrow": edit("m <- @", "nrow(X)", "length(X[, 1])", "`length(x[, 1])`", 2, MATRIX),
    "ncol": edit("m <- @", "ncol(X)", "length(X[1, ])", "`length(x[1, ])`", 3, MATRIX),
    "poisson": edit("m ~ @(50)", "poisson", "dpois", "Did you mean `dpois`", 50),
    "bernoulli": edit("m ~ @(0.9)", "bernoulli", "dbern", "Did you mean `dbern`", 0.9),
    "uniform": edit("m ~ @(4, 6)", "uniform", "dunif", "Did you mean `dunif`"),
    "ln": edit("m <- @(9)", "ln", "log", "Did you mean `log`", np.log(9)),
    "expit": edit("m <- @(1)", "expit", "ilogit", "Did you mean `ilogit`", special.expit(1)),
    "inv_logit": edit("m <- @(1)", "inv_logit", "ilogit", "Did you mean `ilogit`", special.expit(1)),
    "lgamma": edit("m <- @(5)", "lgamma", "loggam", "Did you mean `loggam`", np.log(24)),
    "swapped letters": edit(rows("y[i] ~ @(m, 100)"), "dnrom", "dnorm", "Did you mean `dnorm`"),
    "no such link": edit("@", "sqrt(m) <- 3", "m <- 3^2", "invert any other on the right", 9),
    "a tilde for an arrow": edit("m @ sqrt(25)", "~", "<-", "Write `<-` in place of `~`"),
    "an arrow for a tilde": edit("m @ dunif(4, 6)", "<-", "~", "Write `~` in place of `<-`"),
    "a missing parameter": edit("m ~ dnorm(@)", "5", "5, 100", "Write dnorm(mean, precision)"),
    "names that JAGS cannot restate": edit(
        "m ~ dgamma(@)", "mean = 5, sd = 1", "25, 5", "shape, rate. Give them by position, and convert"
    ),
    "a module": setting({}, {"modules": ["mix"]}, 'modules=["mix"]', "m ~ dbetabin(500, 500, 10)"),
    "a proper CAR": edit(FIELD, "car.proper(mu)", PROPER_CAR, PROPER_CAR, CAR_ANSWER, NEIGHBOURS),
    "an intrinsic CAR": edit(FIELD, "car.normal(W)", PROPER_CAR, "another model", CAR_ANSWER, NEIGHBOURS),
    "a truncated uniform": edit("m ~ @", "dunif(0, 6) T(4,)", "dunif(4, 6)", "in its own two limits"),
    "a truncated category": edit(
        "m ~ @", "dcat(c(1, 1, 1)) T(2,)", "dcat(c(0, 1, 1))", "a probability of 0", 2.5
    ),
    "a truncated Bernoulli": edit(
        "m ~ dbeta(8, 1); z ~ dbern(m) @", "T(1,)", "", "belongs in the data", 0.9, z=1
    ),
    "I as truncation": edit(
        "a ~ dnorm(0, 1.0E6); m ~ dnorm(a, 1) @(3,)", "I", "T", "`T(,)` in its place",
        stats.truncnorm.mean(3, np.inf), {},
    ),
    "I as censoring": edit(
        TIMES, "I(limit[i],)", "C(limit[i],)", "Write `C(,)` for censoring", 22 / 40, LAST_SEEN,
        limit=[2, 4, 14],
    ),
    "an sd for a precision": edit(
        "s ~ dnorm(0, @); m <- s < 3", "sigma", "pow(sigma, -2)", "`pow(sigma, -2)`", stats.norm.cdf(1.5),
        {"sigma": 2},
    ),
}  # fmt: skip

STRUCTURE = {
    "a counter as a node": edit("for (i in 1:1) { @ <- 5 }", "i", "m", "Give the node another name"),
    "subscripts that differ": edit("a[1] <- 5; m <- @", "a[1, 1]", "a[1]", "the same number everywhere"),
    "a matrix for a vector": recode(MEAN, {"y": [[4, 0], [6, 0]]}, "Pass one column", y=[4, 6]),
    "a vector for a matrix": edit(rows("@ ~ dnorm(m, 100)"), "y[i, 1]", "y[i]", "or change the subscripts"),
    "a long table": recode(
        rows("y[i, 2] ~ dnorm(m, 100)"), {"y": [0, 4, 0, 6]}, "Reshape a long table with `wide()`",
        y=jb.wide(pd.DataFrame({"site": [*"aabb"], "day": [1, 2] * 2, "y": [0, 4, 0, 6]}), "site", "day"),
    ),
    "a name that nothing supplies": recode("m <- 2 * k", {}, "Supply or define it", k=2.5),
    "a misspelt name": edit("m <- @", "tanin", "tannin", "Did you mean `tannin`", data={"tannin": 5}),
    "a length of nothing": recode(MEAN.replace("N", "length(y)"), {}, "no length. Supply it", **Y),
    "extra cells": recode(SLOPE, Y | {"x": [1] * 4 + [NA]}, "put `N` in the data", N=4),
    "a split": recode(
        MEAN + "\nfor (i in (N + 1):M) { y[i] ~ dnorm(0, 1) }", {"y": [4, 6, 0]}, "Put `N` in the data", N=2
    ),
    "group IDs": recode(
        GROUPS, {"y": [1, 5], "g": [101, 205]}, "Categorical", g=pd.Series([101, 205]).astype("category")
    ),
    "groups from 0": recode(
        GROUPS, {"y": [1, 5], "g": [0, 1], "J": 2}, "Categorical", g=pd.Series([0, 1]).astype("category")
    ),
    "positions with a gap": recode(GROUPS, {"y": [5, 1], "g": [2, 3]}, "positions, put `J` in the data", J=3),
    "a loop past the end": recode(MEAN, Y | {"N": 5}, "Check the loop limits against the lengths", N=4),
    "a fractional limit": recode(MEAN, Y | {"N": 0.4}, "the variable that you meant", N=4),
    "a row with no limit": recode(
        rows("for (j in 1:n[i]) { y[i, j] ~ dnorm(m, 100) }"), {"y": [[4, 6], [9, 9]], "n": [2, NA]},
        "drop the row from every input", y=[[4, 6]], n=[2],
    ),
    "a computed limit": edit(
        "@ for (i in 1:n) { a[i] <- 1 }; m <- sum(a) }", "model { n <- 2 + 3;", "data { n <- 2 + 3 } model {",
        "Compute them in a data block",
    ),
    "data named as a computed node": edit(
        "@", "y <- 5; m <- y", "a <- 5; m <- a", "drop or rename them", data={"y": 1}
    ),
    "a prior for each pass": edit(
        "for (i in 1:2) { @ ~ dunif(2, 3) }; m <- sum(a)", "a", "a[i]", "give it the loop's counter"
    ),
    "two definitions": edit("m ~ dunif(4, 6); @", "m ~ dexp(1)", "", "remove or rename one"),
    "a cell that nothing defines": edit(
        "for (j in @) { a[j] <- j }; m <- sum(a[1:3])", "2:3", "1:3", "Check the limits of the loop", 6
    ),
    "an update in place": edit("a <- 4; @", "m <- m + 1", "m <- a + 1", "a name or a subscript of its own"),
    "a deep recursion": edit(
        PRIOR + "; @; y ~ dnorm(last, 100)",
        "a[1] <- m; for (t in 2:30001) { a[t] <- a[t - 1] * 1 + 2 - 1 }; last <- a[30001]",
        "last <- m + 30000", "Write it in closed form", data={"y": 30005},
    ),
    "too many reads": edit(
        "s[1] <- x[1]; for (i in 2:15000) { s[i] <- @ }; m <- s[5]", "sum(x[1:i])", "s[i - 1] + x[i]",
        "`s[i] <- s[i - 1] + x[i]`", data={"x": np.ones(15000)},
    ),
    "too many nodes": edit("m <- sum(1:@)", "1e12", "3", "Check the loop limits and the subscripts", 6),
    "an empty loop": edit("for (i in 1:@) { m <- 5 }; a <- 1", "0", "1", "Check its limits"),
    "a vector for a number": edit("a <- exp(@); m <- log(a)", "y", "y[2]", "Add a subscript"),
    "shapes that differ": edit("a[1:@] <- y; m <- a[2]", "3", "4", "Check that the shapes agree"),
    "a random index past the end": edit(
        "z ~ dcat(rep(1, @)); m <- y[z]", "5", "4", "each random index stays within its array"
    ),
    "a formula for a count": edit(
        "z ~ dbern(0.5); m ~ dbin(0.5, @)", "100 + z / 0.5", "round(100 + z / 0.5)", "`round()`", 50.5, {}
    ),
    "a Wishart with no sampler": edit(
        "@; y ~ dpois(m)", "P ~ dwish(R, 100); m <- P[1, 1]", "m ~ dgamma(50, 0.5)",
        "Build it from scalar nodes", 150 / 1.5, {"R": np.eye(2), "y": 100},
    ),
    "a data block that only JAGS can draw": Advice(
        "data { y ~ dunif(4, 6); a <- c(1, 2) + b } model { m <- y }",
        {"b": [1, 2, 3]}, "Make these data beforehand", 5, "m <- y", {"y": 5},
    ),
}  # fmt: skip

VALUES = {
    "a covariate to supply": recode(SLOPE, GAP, "Supply the true value", 2, x=[1, 5, 3]),
    "a covariate to impute": edit(
        rows("y[i] ~ dnorm(m * x[i], 100) @"), "", "; x[i] ~ dnorm(0, 0.01)", "to impute it", 2, GAP
    ),
    "a gap in the response too": recode(SLOPE, GAP, "response is NaN there too", 2, y=[2, NA, 6]),
    "a gap in a whole array": edit(
        rows("y[i] ~ dnorm(mu[i], 100)") + "; @", "mu <- m * x", "for (i in 1:N) { mu[i] <- m * x[i] }",
        "one cell at a time", 2, GAP | {"y": [2, NA, 6]},
    ),
    "a slip of sign in a standard error": recode(
        STUDIES, {"y": [4, 6], "se": [0.1, -0.2]}, "so correct it", 4.4, se=[0.1, 0.2]
    ),
    "a code for a missing standard error": recode(
        STUDIES, {"y": [4, 60], "se": [0.1, -99]}, "set both it and `y` to NaN", 4, y=[4, NA], se=[0.1, NA]
    ),
    "a code for a missing count": recode(
        rows("y[i] ~ dpois(m)", "m ~ dexp(0.01)"), {"y": [49, -99]}, "replace it with NaN", 49.5, y=[49, NA]
    ),
    "another coding": recode(
        rows("y[i] ~ dbern(m)", "m ~ dbeta(7, 1)"), {"y": [1, 2]}, "another coding, correct it", 0.8, y=[0, 1]
    ),
    "categories from 0": recode(
        rows("y[i] ~ dcat(c(m, 1 - m))", "m ~ dbeta(6, 1)"), {"y": [0, 0, 1]}, "add 1 to every code", 0.8,
        y=[1, 1, 2],
    ),
    "R's order in dbin": edit("m ~ dbin(@)", "100, 0.5", "0.5, 100", "between 0 and 1. Correct it", 50),
    "limits the wrong way round": edit("m ~ dunif(@)", "6, 4", "4, 6", "Swap or correct them"),
    "a negative number in a data block": recode(
        LOGGED, {"y": [-1, 100]}, "logarithm or root of a negative", np.log(10), y=[1, 100]
    ),
    "a zero in a data block": recode(LOGGED, {"y": [0, 100]}, "logarithm of 0", np.log(10), y=[1, 100]),
    "a formula with no value": recode(
        STUDIES, {"y": [4, 6], "se": [0.1, 0]}, "Correct the data", se=[0.1, 0.1]
    ),
    "a row with no value": recode(STUDIES, {"y": [4, 6], "se": [0.1, 0]}, "drop the row", 4, y=[4], se=[0.1]),
    "too large a covariance": recode(
        "s ~ dmnorm.vcov(c(5, 5), S); m <- s[1]", {"S": [[1, 2], [2, 1]]}, "smaller than the product",
        S=[[1, 0.5], [0.5, 1]],
    ),
    "a factor as an index": Advice(
        SLOPE.replace("x[", "g["), {"y": [9, 5, 1], "g": list("abc")}, "Use it as an index", 5, GROUPS
    ),
    "a factor as scores": recode(
        SLOPE, {"y": [5, 10, 50], "x": list("abc")}, "pass the scores that you mean", x=[1, 2, 10]
    ),
    "part of a multivariate node": edit(
        PRIOR + "; @", "y ~ dmnorm(c(m, m), P)", "y[1] ~ dnorm(m, 100); y[2] ~ dnorm(m, 100)",
        "one distribution for each cell", data={"y": [5, NA], "P": 100 * np.eye(2)},
    ),
    "a response that is absent": recode(SLOPE, {"x": [1, 2]}, "Add `y` to the data", y=[5, 10]),
    "a response to simulate": recode(
        rows("y[i] ~ dnorm(m * x[i], 1)", "m ~ dunif(4, 6)"), {"x": [1, 2]}, "as all NaN", y=[NA, NA]
    ),
    "a simulation named like the data": edit(
        "m ~ dunif(4, 6); @ ~ dnorm(m, 100)", "y", "again", "a name unlike any in the data",
        data={"Y": 0}, again=NA,
    ),
    "an indicator that is absent": recode(
        TIMES.replace("@", CENSOR), LAST_SEEN | {"limit": [2, 4, 14]}, "1 above it and 0 otherwise", 22 / 40,
        censored=[0, 0, 1],
    ),
    "a censored time that counts as exact": recode(
        TIMES.replace("@", CENSOR), {"y": [2, 4, 14], "limit": [2, 4, 13.99], "censored": [0, 0, 1]},
        "Set `y` to NaN in the censored rows", 22 / 40, y=[2, 4, NA],
    ),
    "a value below a limit of detection": recode(
        INTERVAL, {"m": 4, "limit": 4, "k": 1}, "(left-censored): `m` is NaN, and `k` is 0", 2, m=NA, k=0
    ),
    "a value within an interval": recode(
        INTERVAL, {"m": 4, "limit": [4, 6], "k": 1}, "only to lie in its interval, `m` is NaN", m=NA
    ),
    "data that the prior forbids": edit(
        "m ~ dunif(0, @); for (i in 1:4) { y[i] ~ dunif(0, m) }", "1", "7", "Check that the priors allow",
        (6**-2 - 7**-2) / 2 / ((6**-3 - 7**-3) / 3),
    ),
    "a rate below 0, by its prior": edit(
        "m ~ dnorm(0, 1) @; y ~ dpois(m - 3 + 3 * step(m))", "T(,-1)", "T(9,)", "priors that keep it inside",
        stats.truncnorm.mean(10, np.inf) - 1, {"y": 0},
    ),
    "a rate below 0, by a link": edit(
        "m ~ dunif(-6, -4); y ~ dpois(@)", "m", "exp(m)", "Use a link function", -5, {"y": 0}
    ),
    "a t with few degrees of freedom": edit(
        "@; m <- s[1] < 2", "s ~ dmt(c(0, 0), P, 1)", "s ~ dmnorm(c(0, 0), w * P); w ~ dgamma(1 / 2, 1 / 2)",
        "`y ~ dmnorm(mu, w * T)` and `w ~ dgamma(k / 2, k / 2)`", stats.t.cdf(2, 1),
        {"P": np.eye(2), "s": [NA, NA]},
    ),
    "a weight of 0": edit(
        "s[1:3] ~ dsample(c(0, 9, 1) @, 1); m <- s[2]", "", "+ 1e-10", "Add a tiny number", 0.9, {}
    ),
    "a Wishart with few degrees of freedom": edit(
        "P ~ dwish(R, @); m <- P[1, 1] < 6", "1", "2", "Give it that many", stats.chi2.cdf(6, 2),
        {"R": np.eye(2)},
    ),
    "a random index that meets a gap": recode(
        "z ~ dcat(c(1, 1)); m <- x[z]", {"x": [4, NA]}, "Check for missing values", x=[4, 6]
    ),
    "a far noncentral t": edit(
        "@", "m ~ dnt(50, 1, 10)", "m ~ dnorm(50 / sqrt(w), w); w ~ dgamma(5, 5)",
        "`y ~ dnorm(mu / sqrt(w), tau * w)`", stats.nct.mean(10, 50), {},
    ),
}  # fmt: skip

BOUNDED = rows("y[i] ~ dnorm(m, 100)", "m ~ dunif(0, 9)")
ARGUMENTS = {
    "too few sets of initial values": setting({"inits": [{}] * 3}, {"inits": [{}] * 2}, "one per chain"),
    "too few chains": setting({"inits": [{}] * 3}, {"inits": [{}] * 3, "n_chains": 3}, "set n_chains to 3"),
    "an inits function": setting(
        {"inits": lambda i: {"m": i}}, {"inits": lambda chain: {"m": chain}}, "only `chain` and `rng`"
    ),
    "a seed among the inits": setting({"inits": {".RNG.seed": 2}}, {"seed": 2}, "Pass `seed`"),
    "text as a start": setting({"inits": {"m": "low"}}, {"inits": {"m": 1}}, "Give numbers"),
    "a start of another shape": setting({"inits": {"m": [1, 2]}}, {"inits": {"m": 1}}, "for every cell"),
    "a start for data": setting({"inits": {"y": [1] * 4}}, {"inits": {"y": [NA] * 4}}, "or put NaN"),
    "a start out of range": setting({"inits": {"m": 10}}, {}, "leave it out to have it chosen", BOUNDED),
    "a state that forbids the data": setting(
        {"inits": {"z": 0}}, {}, "leave them out to have them chosen",
        "m ~ dunif(4, 6); z ~ dbern(0.5); h ~ dunif(0, 1); y[1] ~ dbin(z * h, 9)",
    ),
    "a start that forbids the data": setting(
        {"inits": {"top": 1}}, {"inits": {"top": 8}}, "pass `inits` that do",
        "m ~ dunif(4, 6); top ~ dunif(0, 9); h ~ dunif(0, top); y[1] ~ dunif(0, h)",
    ),
}  # fmt: skip

ADVICE = {
    **SYNTAX,
    **WORDS,
    **STRUCTURE,
    **VALUES,
    **ARGUMENTS,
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
        "dbin(probability, trials)",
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
        "`k` is 1",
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
def test_following_a_message_gives_the_right_answer(name, run):
    advice = ADVICE[name]
    with pytest.raises(
        (jb.JagsBridgeError, jb.JagsBridgeWarning, ValueError), match=re.escape(advice.message)
    ):
        run(advice.code, advice.data, "m", n_jobs=1, **advice.options)
    code, data = advice.mended_code or advice.code, advice.data | advice.mended_data
    fit = run(code, data, "m", n_iter=5000, n_burnin=500, n_thin=1, n_jobs=1, **advice.mended_options)
    assert fit.idata["posterior"]["m"].mean().item() == pytest.approx(advice.answer, rel=0.03)


def test_a_model_in_the_wrong_argument_runs_in_the_right_one(tmp_path):
    code, path = "model { m <- 5 }", tmp_path / "five.bug"
    path.write_text(code)
    for wrong, message, right in [
        ({"model_code": "five.bug"}, "Give a path as model_file", {"model_file": path}),
        ({"model_file": code}, "Pass it as model_code", {"model_code": code}),
        ({"model_file": path, "model_code": code}, "exactly one way", {"model_file": path}),
    ]:
        with pytest.raises(ValueError, match=message):
            jb.jags({}, "m", **wrong)
        assert jb.jags({}, "m", n_jobs=1, **right).summary().loc["m", "mean"] == 5


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ("aa[2]", "Did you mean `aaa`"),
        ("aaa[2", "lacks its closing bracket"),
        ("aaa[3]", "Ask for positions from 1 to 2"),
        ("aaa, ~aaa", "Name at least one without `~`"),
        ("aaa[2], ~aaa[2]", "Drop it, or a name with `~`"),
    ],
)
def test_a_mended_list_of_nodes_gives_that_node(run, wrong, message):
    code = "aaa <- c(4, 5)"
    with pytest.raises(jb.ModelError, match=re.escape(message)):
        run(code, {}, wrong)
    assert run(code, {}, "aaa[2]").summary()["mean"].to_dict() == {"aaa[2]": 5}


@pytest.mark.parametrize(
    "line",
    ["m ~ dhalfnorm(0, 1)", "m ~ dinvwish(1, 1)", "m ~ dzipois(1, 1)", "m <- log10(2)", "m <- cumsum(2)"],
)
def test_a_word_that_is_merely_near_is_not_offered(read, line):
    with pytest.raises(jb.ModelError, match="JAGS has no") as caught:
        read(line)
    assert "Did you mean" not in str(caught.value)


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
