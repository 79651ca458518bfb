"""Chains are started in mirror images, or in modes that only look like them."""

import numpy as np
import pytest
from scipy import stats

import jagsbridge as jb


def scores(count):
    return stats.norm.ppf((np.arange(count) + 0.5) / count)


def verdict(fit):
    return " ".join(repr(fit).split())


def mirrored(**values):
    return [{name: sign * np.array(value) for name, value in values.items()} for sign in (1, -1, 1)]


def fitted(code, data, params, inits, fit=jb.jags, **options):
    return fit(data, params, model_code=f"model {{ {code} }}", inits=inits, seed=1, n_jobs=1, **options)


SPREAD = {"y": 2 * scores(30)}
HALF_NORMAL = "raw ~ dnorm(0, 0.1); s <- abs(raw); for (i in 1:N) { y[i] ~ dnorm(0, pow(raw, -2)) }"
GROUPS = np.repeat(np.arange(1, 7), 4)
CLUSTERS = {"y": np.r_[scores(30), 10 + 2 * scores(50)]}
IS_HIGH = 1 * (CLUSTERS["y"] > 4)
MIXTURE = """w ~ ddirch(c(1, 1)); for (k in 1:2) { mu[k] ~ dnorm(0, 0.01); s[k] ~ dunif(0, 10) }
for (i in 1:N) { z[i] ~ dcat(w); y[i] ~ dnorm(mu[z[i]], 1 / s[z[i]]^2) }; low <- min(mu)"""
SWITCHED = [{"mu": [0, 10], "s": [1, 2], "z": 1 + IS_HIGH}, {"mu": [10, 0], "s": [2, 1], "z": 2 - IS_HIGH}]
SYMMETRIC = {
    "a sign": (HALF_NORMAL, SPREAD, "s", mirrored(raw=2)),
    "a sign for each cell": (
        """for (k in 1:3) { raw[k] ~ dnorm(0, 0.1); s[k] <- abs(raw[k])
        for (i in 1:N) { y[i, k] ~ dnorm(0, 1 / s[k]^2) } }""",
        {"y": np.outer(SPREAD["y"], [1, 2, 0.5])},
        "s",
        [{"raw": raw} for raw in ([1, -1, 1], [-1, -1, 1], [1, 1, -1])],
    ),
    "a sign for one cell": (
        """for (k in 1:2) { b[k] ~ dnorm(0, 0.1) }; s <- abs(b[2])
        for (i in 1:N) { y[i] ~ dnorm(b[1], 1 / s^2) }""",
        {"y": SPREAD["y"] - 3},
        "s",
        [{"b": [-3, sd]} for sd in (2, -2, 2)],
    ),
    "parameter expansion": (
        """xi ~ dnorm(0, 1); for (j in 1:6) { eta[j] ~ dnorm(0, 1); u[j] <- xi * eta[j] }
        for (i in 1:N) { y[i] ~ dnorm(u[g[i]], 1) }""",
        {"y": 2 * scores(6)[GROUPS - 1] + np.tile(scores(4), 6), "g": GROUPS},
        "u",
        mirrored(xi=2, eta=scores(6)),
    ),
    "means that the model sorts": (
        """for (k in 1:2) { mu0[k] ~ dnorm(0, 0.01) }; mu <- sort(mu0); w ~ ddirch(c(1, 1))
        for (i in 1:N) { z[i] ~ dcat(w); y[i] ~ dnorm(mu[z[i]], 0.5) }""",
        CLUSTERS,
        ["mu", "w"],
        [{"mu0": [0, 10]}, {"mu0": [10, 0]}],
    ),
    "components with their classes": (MIXTURE, CLUSTERS, "low", SWITCHED),
    "components as scalars": (
        """a ~ dnorm(0, 0.01); b ~ dnorm(0, 0.01); w ~ dbeta(1, 1); low <- min(a, b)
        for (i in 1:N) { z[i] ~ dbern(w); y[i] ~ dnorm(z[i] * a + (1 - z[i]) * b, 0.5) }""",
        CLUSTERS,
        "low",
        [{"a": 10, "b": 0, "z": IS_HIGH}, {"a": 0, "b": 10, "z": 1 - IS_HIGH}],
    ),
}
DIFFERENT = {
    "a prior that prefers a sign": (
        HALF_NORMAL.replace("(0, 0.1)", "(0.1, 0.1)"),
        SPREAD,
        "s",
        mirrored(raw=2),
    ),
    "a prior that prefers an order": (MIXTURE.replace("dnorm(0,", "dnorm(k,"), CLUSTERS, "low", SWITCHED),
    "rates that swap with another volume": (
        """a ~ dnorm(0, 0.1); e ~ dnorm(0, 0.1); v ~ dnorm(0, 0.1)
        ka <- exp(a); ke <- exp(e); low <- min(a, e)
        for (i in 1:N) {
          y[i] ~ dnorm(log(10 * ka / (exp(v) * (ka - ke)) * (exp(-ke * t[i]) - exp(-ka * t[i]))), 100) }""",
        {"t": [0.5, 1, 2, 3, 4, 6, 8, 12], "y": [0.92, 1.31, 1.28, 1.13, 0.95, 0.56, 0.14, -0.65]},
        "low",
        [{"a": 0.7, "e": -1.6, "v": 0.7}, {"a": -1.6, "e": 0.7, "v": -1.6}],
    ),
    "a sign beside a second mode": (
        HALF_NORMAL + "; m ~ dnorm(0, 0.1); x ~ dnorm((m - 1)^2, 100)",
        SPREAD | {"x": 9},
        ["s", "raw"],
        [{"raw": 2, "m": 4}, {"raw": -2, "m": -2}],
    ),
}


@pytest.mark.parametrize("kind", SYMMETRIC)
def test_a_sign_or_label_that_was_not_kept_condemns_nothing(kind):
    *_, inits = SYMMETRIC[kind]
    text = verdict(fitted(*SYMMETRIC[kind], n_chains=len(inits), n_iter=4000, optimize=False))
    assert "have converged" in text and "apart from signs or labels" in text


@pytest.mark.parametrize("kind", DIFFERENT)
def test_modes_that_are_no_mirror_images_still_fail(kind):
    *_, inits = DIFFERENT[kind]
    with pytest.warns(jb.ConvergenceWarning, match="do not trust these summaries. Worst"):
        fitted(*DIFFERENT[kind], n_chains=len(inits), optimize=False)


def test_autojags_does_not_wait_for_a_sign():
    fit = fitted(*SYMMETRIC["a sign"], jb.autojags, optimize=False)
    sds = np.linspace(1, 4, 500)
    log_density = stats.norm.logpdf(SPREAD["y"][:, None], 0, sds).sum(axis=0) - 0.05 * sds**2
    assert fit.summary().loc["s", "mean"] == pytest.approx(np.average(sds, weights=np.exp(log_density)), 0.02)
    assert fit.settings.n_iter < 5000


def test_kept_labels_fail_and_the_verdict_says_what_can_be_trusted():
    with pytest.warns(jb.ConvergenceWarning, match="not converged for mu, w, so.*can trust deviance, on"):
        fit = fitted(MIXTURE, CLUSTERS, ["mu", "w"], SWITCHED, n_chains=2, n_iter=4000, optimize=False)
    text = verdict(fit.derive(mus="sort(mu)", gap="mu[2] - mu[1]"))
    assert "not converged for mu, w, gap, so" in text and "can trust deviance, mus, on" in text
