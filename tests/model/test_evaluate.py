"""Whole models that JAGS runs: none is refused, and the evaluator agrees with JAGS at JAGS's own draws."""

import numpy as np
import pandas as pd
import pytest

import jagsbridge as jb
from jagsbridge.bugs.tree import targets_in

NA = np.nan
Y = np.array([1.2, 0.4, 2.2, -0.3])
M = "m ~ dnorm(0, 1)\n"
LIKELIHOOD = "\nfor (i in 1:4) { y[i] ~ dnorm(mu[i], 1) }"
MODELS = {
    "nested indices": (
        "for (j in 1:2) { a[j] ~ dnorm(0, 1) }\nfor (i in 1:4) { mu[i] <- a[h[g[i]]] }" + LIKELIHOOD,
        {"y": Y, "g": [3, 1, 2, 3], "h": [2, 1, 1]},
    ),
    "a random index": (
        "for (j in 1:2) { a[j] ~ dnorm(0, 1) }\nfor (i in 1:4) { z[i] ~ dbern(0.5); mu[i] <- a[z[i] + 1] }"
        + LIKELIHOOD,
        {"y": Y},
    ),
    "a random row": ("z ~ dcat(c(1, 1)); mu <- B[z, ]" + LIKELIHOOD, {"y": Y, "B": np.eye(4)[:2]}),
    "a random index that cannot reach the missing cells": (
        "z ~ dcat(c(1, 1)); y ~ dnorm(b[z], 1)",
        {"y": 1, "b": [1, 2, NA]},
    ),
    "a partly observed index": (
        "for (i in 1:4) { z[i] ~ dcat(c(1, 1)); mu[i] <- b[z[i]] }" + LIKELIHOOD,
        {"y": Y, "z": [1, NA, 2, NA], "b": [0, 1]},
    ),
    "ragged loops": (
        M + "for (i in 1:3) { for (j in 1:n[i]) { mu[i, j] <- m * j; y[i, j] ~ dnorm(mu[i, j], 1) } }",
        {"n": [2, 0, 1], "y": [[1, 2], [NA, NA], [3, NA]]},
    ),
    "ragged ranges": (
        M + "for (i in 1:4) { w[i] <- m * i; mu[i] <- sum(w[1:i]) }" + LIKELIHOOD,
        {"y": Y},
    ),
    "offsets": (
        M + "for (g in 1:2) { for (i in at[g]:(at[g + 1] - 1)) { mu[i] <- m * g } }" + LIKELIHOOD,
        {"y": Y, "at": [1, 2, 5]},
    ),
    "ragged categories": (
        """for (i in 1:2) { p[i, 1:n[i]] ~ ddirch(a[1:n[i]]); y[i] ~ dcat(p[i, 1:n[i]]) }""",
        {"y": [1, 3], "n": [2, 3], "a": [1, 1, 1]},
    ),
    "a recursion": (M + "mu[1] <- m\nfor (t in 2:4) { mu[t] <- mu[t - 1] / 2 + 1 }" + LIKELIHOOD, {"y": Y}),
    "a recursion backwards": (
        M + "mu[4] <- m\nfor (t in 1:3) { mu[t] <- mu[t + 1] / 2 }" + LIKELIHOOD,
        {"y": Y},
    ),
    "moving averages": (
        M
        + "mu[1] <- 0\nfor (t in 2:4) { mu[t] <- m * e[t - 1] }\nfor (t in 1:4) { e[t] <- y[t] - mu[t] }"
        + LIKELIHOOD,
        {"y": Y},
    ),
    "a hidden Markov chain": (
        "z[1] ~ dcat(P[1, ])\nfor (t in 2:4) { z[t] ~ dcat(P[z[t - 1], ]) }\nmu <- z" + LIKELIHOOD,
        {"y": Y, "P": [[0.8, 0.2], [0.3, 0.7]]},
    ),
    "links": (M + "logit(a) <- m; log(b) <- m; probit(c) <- m; cloglog(d) <- m; y ~ dbern(d)", {"y": 1}),
    "a loop over a vector": (M + "for (i in c(4, 2, 1, 3)) { mu[i] <- m * i }" + LIKELIHOOD, {"y": Y}),
    "a loop over data": (
        M + "for (i in rows) { mu[i] <- m * i }" + LIKELIHOOD,
        {"y": Y, "rows": [4, 2, 1, 3]},
    ),
    "limits from shapes": (
        M + "for (i in 1:length(y)) { mu[i] <- m * dim(X)  %*% c(1, 2) }" + LIKELIHOOD,
        {"y": Y, "X": np.ones((4, 2))},
    ),
    "limits from functions": (M + "for (i in 1:max(g)) { mu[i] <- m }" + LIKELIHOOD, {"y": Y, "g": [1, 4]}),
    "an empty loop": (M + "for (i in 1:0) { q[i] <- x[i] }\ny ~ dnorm(m, 1)", {"y": 1, "x": [1, 2]}),
    "declarations": (
        "var mu[N], b[2];\nmodel { b[] ~ dmnorm(c(0, 0), P); mu[] <- X[, ] %*% b[]" + LIKELIHOOD + "}",
        {"y": Y, "N": 4, "X": np.arange(8).reshape(4, 2), "P": np.eye(2)},
    ),
    "a data block": (
        "data { d <- dim(X); for (i in 1:4) { y[i] <- log(X[i, 2]) } }\n"
        "model { m ~ dnorm(0, 1); for (i in 1:d[1]) { y[i] ~ dnorm(m, 1) } }",
        {"X": np.arange(8).reshape(4, 2)},
    ),
    "a counter named like data": (
        M + "for (t in 1:4) { mu[t] <- m * t }\ns <- sum(t)" + LIKELIHOOD,
        {"y": Y, "t": Y},
    ),
    "a counter named like a node": (
        M + "for (k in 1:4) { mu[k] <- m * k }\nk <- m + 1" + LIKELIHOOD,
        {"y": Y},
    ),
    "names of functions and bounds": (
        "T ~ dnorm(0, 1) T(0,); I <- T; C <- I; c <- C; t <- c; y ~ dnorm(t, 1)",
        {"y": 1},
    ),
    "a scalar with a subscript": (M + "y ~ dnorm(m[1], 1)", {"y": 1}),
    "one row": (M + "for (i in 1:1) { y[i] ~ dnorm(inprod(X[i, ], c(m, 1)), 1) }", {"y": [1], "X": [[1, 2]]}),
    "a random truncation": (M + "y ~ dnorm(0, 1) T(m,)", {"y": 1}),
    "empty bounds": (M + "y ~ dnorm(m, 1) T(,)", {"y": 1}),
    "I on fixed parameters": ("m ~ dnorm(0, 1) I(0,); y ~ dnorm(m, 1)", {"y": 1}),
    "the zeros trick": (M + "zero ~ dpois(10 + m^2)", {"zero": 0}),
    "a count with no trials": ("p ~ dbeta(1, 1); y ~ dbin(p, 0)", {"y": 0}),
    "zero under a gamma of shape 1": ("r ~ dgamma(1, 1); y ~ dgamma(1, r)", {"y": 0}),
    "a counter named like its limit": (M + "for (n in 1:n) { y[n] ~ dnorm(m * n, 1) }", {"y": Y, "n": 4}),
    "a structural zero": ("p ~ ddirch(c(1, 0, 1)); y ~ dmulti(p, 3)", {"y": [1, 0, 2]}),
    "zero under an exponential": ("r ~ dgamma(1, 1); y ~ dexp(r)", {"y": 0}),
    "a guarded logarithm": (
        M + "for (i in 1:4) { mu[i] <- ifelse(x[i] > 0, m * log(x[i]), 0) }" + LIKELIHOOD,
        {"y": Y, "x": [0, 1, 2, 3]},
    ),
    "zero times infinity": (
        M + "for (i in 1:4) { mu[i] <- (i - 1) * (log(i - 1) - m) }" + LIKELIHOOD,
        {"y": Y},
    ),
    "an infinite bound": (M + "y ~ dnorm(m, 1) T(log(0), 5)", {"y": 1}),
    "a missing covariate with a prior": (
        M + "for (i in 1:4) { x[i] ~ dnorm(0, 1); mu[i] <- m * x[i] }" + LIKELIHOOD,
        {"y": Y, "x": [1, NA, 2, 3]},
    ),
    "data that the model completes": (M + "mu[2] <- m" + LIKELIHOOD, {"y": Y, "mu": [1, NA, 2, 3]}),
    "a Wishart precision": (
        "P ~ dwish(R, 3); V <- inverse(P); for (i in 1:2) { y[i, 1:2] ~ dmnorm(c(0, 0), P) }",
        {"y": Y.reshape(2, 2), "R": np.eye(2)},
    ),
    "a matrix built by cells": (
        """r ~ dunif(-1, 1); V[1, 1] <- 1; V[2, 2] <- 1; V[1, 2] <- r; V[2, 1] <- V[1, 2]
        y ~ dmnorm.vcov(c(0, 0), V)""",
        {"y": Y[:2]},
    ),
    "three axes": (
        M + "for (i in 1:2) { B[i, 1:2, 1:3] <- m * A[, i, ] }\ny ~ dnorm(sum(B[, 2, 3]), 1)",
        {"y": 1, "A": np.arange(12).reshape(2, 2, 3)},
    ),
    "a scalar spread over a range": (M + "mu[1:4] <- rep(m, 4)" + LIKELIHOOD, {"y": Y}),
    "a shape from a later node": (M + "n <- length(b); b <- c(m, m); y ~ dnorm(n * m, 1)", {"y": 1}),
    "sorted thresholds": (
        "for (j in 1:2) { r[j] ~ dnorm(j, 1) }\ncut <- sort(r); y ~ dordered.logit(0, cut)",
        {"y": 2},
    ),
    "an unobserved interval": (M + "k ~ dinterval(m, c(0, 1)); y ~ dnorm(m, 1)", {"y": 1}),
    "a sum of two": ("a ~ dnorm(0, 1); b ~ dnorm(0, 1); y ~ dsum(a, b)", {"y": 0}),
    "a rounded value": (M + "y ~ dround(m, 1)", {"y": 0}),
    "a single value": ("k ~ dpois(2) T(3, 3); y ~ dnorm(k, 1)", {"y": 1}),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_evaluator_agrees_with_jags(name, read, run, plain_jags):
    code, data = MODELS[name]
    model = read(code, data)
    graph = model.graph_for("This test")
    nodes = sorted(targets_in(model.program.model) & graph.shapes.keys())
    draws = plain_jags(code, {key: np.array(value) for key, value in data.items()}, [*nodes, "deviance"], 5)
    theirs = {node: np.where(found < -1e308, NA, found).reshape(5, -1) for node, found in draws.items()}
    point = {plate.name: theirs[plate.name] for plate in graph.latent}
    ours = graph.complete(point)
    for node in nodes:
        np.testing.assert_allclose(np.broadcast_to(ours[node], theirs[node].shape), theirs[node], atol=1e-9)
    np.testing.assert_allclose(graph.deviance(graph.complete(point)), theirs["deviance"][:, 0], atol=1e-9)
    assert np.isfinite(run(code, data, nodes, n_iter=20).idata.posterior["deviance"]).all()


def test_a_data_block_may_compute_its_own_loop_limit(read):
    code = "data { for (i in 1:n) { z[i] <- 2 * x[i] }; n <- length(x) }\nmodel { s <- sum(z) }"
    assert read(code, {"x": [1, 2, 3]}).graph.known["s"] == 12


def test_a_parameter_with_a_cell_fixed_by_data_is_no_response(read):
    assert read("b[2] ~ dnorm(0, 1); y ~ dnorm(sum(b), 1)", {"y": 1, "b": [0, NA]}).responses == ["y"]


def test_counts_are_drawn_from_totals_too_large_for_integers(read):
    graph = read("a ~ dbin(0.25, 1e30); b ~ dmulti(c(1, 3), 1e30)").graph
    drawn = graph.simulate({}, np.random.default_rng(1), 1)
    np.testing.assert_allclose([*drawn["a"][0], *drawn["b"][0]], [2.5e29, 2.5e29, 7.5e29])


def test_random_data_are_seeded_and_shared_by_the_chains(run):
    code = "data { y ~ dnorm(0, 1.0E-4) }\nmodel { m ~ dnorm(0, 1.0E-8); y ~ dnorm(m, 1.0E6) }"
    first, again, other = (run(code, {}, "m", seed=seed).idata.posterior["m"].values for seed in (1, 1, 2))
    assert np.ptp(first) < 0.02
    assert (first == again).all()
    assert abs(first.mean() - other.mean()) > 0.1


def test_a_model_that_only_jags_can_follow_still_samples(run):
    code = """rate ~ dgamma(1, 1)
    Q[1, 1] <- -rate; Q[1, 2] <- rate; Q[2, 1] <- 0; Q[2, 2] <- 0
    P[1:2, 1:2] <- mexp(Q)
    for (i in 1:N) { y[i] ~ dcat(P[1, ]) }"""
    fit = run(code, pd.DataFrame({"y": [1, 1, 1]}), "rate", modules="msm", n_iter=4000, optimize=True)
    # Three survivors of one unit of time turn Gamma(1, 1) into Gamma(1, 4).
    assert fit.summary().loc["rate", "mean"] == pytest.approx(1 / 4, abs=0.03)
    with pytest.raises(jb.ModelError, match="only JAGS knows `mexp`"):
        fit.log_likelihood()


def test_a_node_named_deviance_is_kept_beside_the_real_one(run):
    table = run("m ~ dnorm(0, 1); y ~ dnorm(m, 1); deviance <- 7 + 0 * m", {"y": 1}, "deviance").summary()
    assert table.loc["deviance_", "mean"] == 7
    assert table.loc["deviance", "sd"] > 0
