"""Starting values with no `inits`, above all for latent states that JAGS cannot start by itself."""

import numpy as np
import pytest
from scipy.special import expit

import jagsbridge as jb
from jagsbridge.starts.inits import read_inits
from jagsbridge.starts.search import find_starts


def occupancy(rng):
    z = rng.random(150) < 0.6
    code = """psi ~ dunif(0, 1); p ~ dunif(0, 1)
    for (i in 1:N) { z[i] ~ dbern(psi); for (j in 1:T) { y[i, j] ~ dbern(z[i] * p) } }"""
    return code, {"y": rng.binomial(1, 0.4 * z[:, None], (150, 4))}, {"psi": 0.6, "p": 0.4}


def n_mixture(rng):
    code = """b ~ dnorm(0, 0.01); p ~ dunif(0, 1)
    for (i in 1:S) { N[i] ~ dpois(exp(b)); for (j in 1:T) { y[i, j] ~ dbin(p, N[i]) } }"""
    return code, {"y": rng.binomial(rng.poisson(np.exp(2), (80, 1)), 0.6, (80, 4))}, {"b": 2, "p": 0.6}


def capture_recapture(rng):
    alive = np.cumprod(np.c_[np.ones(120), rng.random((120, 6)) < 0.8], axis=1)
    code = """phi ~ dunif(0, 1); p ~ dunif(0, 1)
    for (i in 1:N) {
      z[i, 1] <- 1
      for (t in 2:T) { z[i, t] ~ dbern(phi * z[i, t - 1]); y[i, t] ~ dbern(p * z[i, t]) }
    }"""
    return code, {"y": rng.binomial(1, 0.5 * alive)}, {"phi": 0.8, "p": 0.5}


def zero_inflation(rng):
    code = """psi ~ dunif(0, 1); b ~ dnorm(0, 1.0E-4)
    for (i in 1:N) { z[i] ~ dbern(psi); y[i] ~ dpois(z[i] * exp(b)) }"""
    return code, {"y": rng.poisson(np.exp(1.5), 200) * (rng.random(200) < 0.7)}, {"psi": 0.7, "b": 1.5}


def censoring(rng):
    time, limit = rng.exponential(200, 150), rng.uniform(50, 400, 150)
    code = """rate ~ dgamma(0.001, 0.001)
    for (i in 1:N) { over[i] ~ dinterval(t[i], limit[i]); t[i] ~ dexp(rate) }"""
    data = {"over": time > limit, "t": np.where(time > limit, np.nan, time), "limit": limit}
    return code, data, {"rate": 1 / 200}


def thresholds(rng):
    x = rng.normal(size=120)
    y = 1 + ((x + rng.logistic(size=120))[:, None] > [-1.5, 0, 0.7, 2]).sum(axis=1)
    code = """b ~ dnorm(0, 0.01); for (k in 1:4) { cut[k] ~ dnorm(0, 0.01) }
    for (i in 1:N) {
      for (k in 1:4) { logit(q[i, k]) <- cut[k] - b * x[i] }
      p[i, 1] <- q[i, 1]; for (k in 2:4) { p[i, k] <- q[i, k] - q[i, k - 1] }; p[i, 5] <- 1 - q[i, 4]
      y[i] ~ dcat(p[i, ])
    }"""
    return code, {"x": x, "y": y}, {"b": 1, "cut[1]": -1.5, "cut[4]": 2}


def _chains(rng, moves, first, length):
    states = [first]
    for _ in range(length - 1):
        states.append((rng.random((len(first), 1)) > moves[states[-1]].cumsum(axis=1)).sum(axis=1))
    return np.stack(states, axis=1)


def multi_state(rng):
    moves = np.array([[0.6, 0.2, 0.2], [0.2, 0.6, 0.2], [0, 0, 1]])
    z = _chains(rng, moves, np.zeros(80, dtype=int), 8)
    code = """phi ~ dunif(0, 1); m ~ dunif(0, 1); p ~ dunif(0, 1)
    S[1, 1:3] <- c(phi * (1 - m), phi * m, 1 - phi); S[2, 1:3] <- c(phi * m, phi * (1 - m), 1 - phi)
    S[3, 1:3] <- c(0, 0, 1)
    O[1, 1:3] <- c(p, 0, 1 - p); O[2, 1:3] <- c(0, p, 1 - p); O[3, 1:3] <- c(0, 0, 1)
    for (i in 1:N) {
      z[i, 1] <- 1
      for (t in 2:T) { z[i, t] ~ dcat(S[z[i, t - 1], ]); y[i, t] ~ dcat(O[z[i, t], ]) }
    }"""
    return code, {"y": np.where(rng.random(z.shape) < 0.5, z + 1, 3)}, {"phi": 0.8, "m": 0.25, "p": 0.5}


def life_stages(rng):
    """Stages come in order, so the unseen ones between two sightings must form a path."""
    moves = 0.9 * (0.3 * np.eye(5) + 0.7 * np.eye(5, k=1))
    moves[:, 4] += 1 - moves.sum(axis=1)
    z = _chains(rng, moves, np.zeros(80, dtype=int), 8)
    code = """p ~ dunif(0, 1)
    for (s in 1:5) { for (k in 1:4) { O[s, k] <- p * (s == k) }; O[s, 5] <- 1 - p * (s < 5) }
    for (i in 1:N) {
      z[i, 1] <- 1
      for (t in 2:T) { z[i, t] ~ dcat(S[z[i, t - 1], ]); y[i, t] ~ dcat(O[z[i, t], ]) }
    }"""
    return code, {"S": moves, "y": np.where(rng.random(z.shape) < 0.4, z + 1, 5)}, {"p": 0.4}


def one_way_series(rng):
    code = """p ~ dunif(0, 1); z[1] <- 1
    for (s in 1:3) { for (k in 1:3) { O[s, k] <- p * (s == k) }; O[s, 4] <- 1 - p }
    for (t in 2:T) { z[t] ~ dcat(S[z[t - 1], ]) }
    for (t in 1:T) { y[t] ~ dcat(O[z[t], ]) }"""
    y = np.where(rng.random(300) < 0.2, np.repeat([1, 2, 3], 100), 4)
    return code, {"S": np.eye(3) + 0.01 * np.eye(3, k=1), "y": y}, {"p": 0.2}


def augmentation(rng):
    y = rng.binomial(5, 0.3 * (np.arange(200) < 90))
    code = """omega ~ dunif(0, 1); p ~ dunif(0, 1); size <- sum(z)
    for (i in 1:M) { z[i] ~ dbern(omega); y[i] ~ dbin(z[i] * p, 5) }"""
    return code, {"y": y}, {"size": 90, "p": 0.3}


def jolly_seber(rng):
    z = _chains(rng, np.array([[0.8, 0.2, 0], [0, 0.8, 0.2], [0, 0, 1]]), np.zeros(100, dtype=int), 8)[:, 1:]
    code = """phi ~ dunif(0, 1); g ~ dunif(0, 1); p ~ dunif(0, 1)
    for (i in 1:M) {
      z[i, 1] ~ dbern(g)
      for (t in 2:T) { z[i, t] ~ dbern(phi * z[i, t - 1] + g * prod(1 - z[i, 1:(t - 1)])) }
      for (t in 1:T) { y[i, t] ~ dbern(p * z[i, t]) }
    }"""
    return code, {"y": rng.binomial(1, 0.5 * (z == 1))}, {"phi": 0.8, "p": 0.5}


def open_population(rng):
    n = [rng.poisson(20, 20)]
    for _ in range(4):
        n.append(rng.binomial(n[-1], 0.7) + rng.poisson(5, 20))
    code = """l ~ dunif(0, 100); g ~ dunif(0, 50); w ~ dunif(0, 1); p ~ dbeta(70, 30)
    for (i in 1:R) {
      N[i, 1] ~ dpois(l)
      for (t in 2:T) { S[i, t] ~ dbin(w, N[i, t - 1]); G[i, t] ~ dpois(g); N[i, t] <- S[i, t] + G[i, t] }
      for (t in 1:T) { y[i, t] ~ dbin(p, N[i, t]) }
    }"""
    return code, {"y": rng.binomial(np.stack(n, axis=1), 0.7)}, {"l": 20}


def summed_counts(rng):
    code = """l ~ dgamma(0.01, 0.01)
    for (i in 1:N) { a[i] ~ dpois(l); b[i] ~ dpois(10); y[i] ~ dsum(a[i], b[i]) }"""
    return code, {"y": rng.poisson(40, 50)}, {"l": 30}


def summed_reals(rng):
    code = """m ~ dnorm(0, 0.001)
    for (i in 1:N) { a[i] ~ dnorm(m, 1); b[i] ~ dnorm(0, 1); y[i] ~ dsum(a[i], b[i]) }"""
    return code, {"y": rng.normal(5, 2**0.5, 50)}, {"m": 5}


def intervals(rng):
    left = np.floor(rng.normal(170, 10, 80) / 2) * 2
    code = """m ~ dnorm(0, 1.0E-6); s ~ dunif(0, 100)
    for (i in 1:N) { one[i] ~ dinterval(t[i], ends[i, ]); t[i] ~ dnorm(m, pow(s, -2)) }"""
    return code, {"one": np.ones(80), "ends": np.c_[left, left + 2]}, {"m": 170, "s": 10}


def rounding(rng):
    code = "m ~ dnorm(0, 1.0E-4); for (i in 1:N) { y[i] ~ dround(t[i], 1); t[i] ~ dnorm(m, 1) }"
    return code, {"y": rng.normal(30, 1, 50).round(1)}, {"m": 30}


def latent_probit(rng):
    code = """b ~ dnorm(0, 0.1); for (k in 1:3) { raw[k] ~ dnorm(0, 0.1) }; cut <- sort(raw)
    for (i in 1:N) { y[i] ~ dinterval(t[i], cut); t[i] ~ dnorm(b * x[i], 1) }"""
    x = rng.normal(size=60)
    return code, {"x": x, "y": ((x + rng.normal(size=60))[:, None] > [-1, 0, 1]).sum(axis=1)}, {"b": 1}


def unknown_maximum(rng):
    code = "top ~ dgamma(0.01, 1.0E-6); for (i in 1:N) { y[i] ~ dunif(0, top) }"
    return code, {"y": rng.uniform(0, 5e4, 30)}, {"top": 5e4}


def identity_link(rng):
    x = rng.uniform(-20, 20, 100)
    code = "a ~ dnorm(0, 1.0E-4); b ~ dnorm(0, 1.0E-4); for (i in 1:N) { y[i] ~ dpois(a + b * x[i]) }"
    return code, {"x": x, "y": rng.poisson(60 + x)}, {"a": 60, "b": 1}


def wishart_and_dirichlet(rng):
    code = """P ~ dwish(R, 3); m ~ dmnorm(c(0, 0), R / 1.0E6); p ~ ddirch(c(0.01, 0.01, 0.01))
    for (i in 1:N) { y[i, 1:2] ~ dmnorm(m, P); k[i] ~ dcat(p) }"""
    data = {"y": rng.normal(50, 2, (60, 2)), "R": np.eye(2), "k": 1 + rng.choice(3, 60, p=[0.2, 0.3, 0.5])}
    return code, data, {"m[1]": 50, "P[1,1]": 0.25, "p[3]": 0.5}


def state_space(rng):
    code = """q ~ dgamma(0.01, 0.01); x[1] ~ dnorm(0, 1.0E-6)
    for (t in 2:T) { mean[t] <- x[t - 1]; x[t] ~ dnorm(mean[t], q) }
    for (t in 1:T) { y[t] ~ dnorm(x[t], 4) }"""
    return code, {"y": rng.normal(rng.normal(size=1200).cumsum(), 0.5)}, {"q": 1}


def hidden_markov(rng):
    z = _chains(rng, np.array([[0.9, 0.1], [0.2, 0.8]]), np.zeros(1, dtype=int), 1200)[0]
    code = """for (k in 1:2) { P[k, 1:2] ~ ddirch(c(1, 1)) }; l ~ dgamma(1, 0.1); z[1] ~ dcat(c(1, 1))
    for (t in 2:T) { z[t] ~ dcat(P[z[t - 1], ]) }
    for (t in 1:T) { y[t] ~ dpois(l * (z[t] - 1)) }"""
    return code, {"y": rng.poisson(4 * z)}, {"l": 4, "P[1,1]": 0.9}


def population_counts(rng):
    code = """r ~ dunif(0, 3); N[1] ~ dpois(200)
    for (t in 2:T) { N[t] ~ dpois(r * N[t - 1]) }
    for (t in 1:T) { y[t] ~ dbin(0.5, N[t]) }"""
    n = [200]
    for _ in range(149):
        n.append(rng.poisson(1.01 * n[-1]))
    return code, {"y": rng.binomial(n, 0.5)}, {"r": 1.01}


COMMON = [occupancy, n_mixture, capture_recapture, zero_inflation, censoring, thresholds]
OTHERS = [
    *(multi_state, augmentation, jolly_seber, open_population, summed_counts, summed_reals, intervals),
    *(rounding, latent_probit, unknown_maximum, identity_link, wishart_and_dirichlet, state_space),
    *(hidden_markov, population_counts, life_stages, one_way_series),
]


def starts_of(model, inits=None, n_chains=3):
    rng = np.random.default_rng(1)
    return find_starts(model, read_inits(model, inits, [], n_chains, rng), rng)


@pytest.mark.parametrize("case", COMMON + OTHERS)
def test_jags_accepts_the_start_for_every_seed(case, run, seeds):
    for seed in seeds(4 if case in COMMON else 1):
        code, data, truth = case(np.random.default_rng(seed))
        fit = run(code, data, list(truth), seed=seed, n_iter=2, n_adapt=0)
        assert np.isfinite(fit.idata.posterior["deviance"]).all()


@pytest.mark.parametrize("case", COMMON + OTHERS)
def test_the_simulated_truth_is_recovered(case, run):
    code, data, truth = case(np.random.default_rng(1))
    table = run(code, data, list(truth), n_iter=600).summary()
    for node, value in truth.items():
        assert abs(table.loc[node, "mean"] - value) < 3.5 * table.loc[node, "sd"] < 1.1 * abs(value), node


@pytest.mark.parametrize("size", [1e3, 1e6, 1e9])
@pytest.mark.parametrize("likelihood", ["dpois(exp(eta[i]))", "dbern(ilogit(eta[i]))"])
def test_an_uncentred_covariate_gives_no_absurd_start(size, likelihood, read):
    x = size * np.linspace(1, 1.1, 50)
    code = f"""a ~ dnorm(0, 1.0E-6); b ~ dnorm(0, 1.0E-6)
    for (i in 1:N) {{ eta[i] <- a + b * x[i]; y[i] ~ {likelihood} }}"""
    starts = starts_of(read(code, {"x": x, "y": np.arange(50) % 2}))
    assert starts.complete
    assert all(1e-9 < expit(chain["a"] + chain["b"] * x[-1]) < 1 - 1e-9 for chain in starts.chains)
    assert len({chain["b"].item() for chain in starts.chains}) == 3


def test_chains_start_apart_but_not_as_far_out_as_vague_priors_reach(read, example):
    data, _, path = example("regression")
    chains = starts_of(read(path.read_text(), data), n_chains=8).chains
    for name in ("a", "b", "tau"):
        values = np.array([chain[name] for chain in chains])
        assert values.std() > 0.1
        assert np.abs(values).max() < 10


def test_partial_inits_are_kept_and_completed(read):
    code, data, _ = n_mixture(np.random.default_rng(1))
    given = np.r_[40, np.full(79, np.nan)]
    for chain in starts_of(read(code, data), {"p": 0.25, "N": given}).chains:
        assert (chain["p"], chain["N"][0]) == (0.25, 40)
        assert (chain["N"] >= data["y"].max(axis=1)).all()


def test_an_initial_value_of_a_plain_copy_goes_to_the_node_that_it_copies(read):
    code = """for (i in 1:2) { first[i] ~ dpois(20); n[i, 1] <- first[i]
      n[i, 2] ~ dpois(n[i, 1]); y[i] ~ dpois(n[i, 2]) }"""
    inits = {"n": [[31, 32], [41, 42]], "first": [np.nan, 7]}
    [start] = starts_of(read(code, {"y": [30, 40]}), inits, n_chains=1).chains
    np.testing.assert_array_equal(start["first"], [31, 7])
    np.testing.assert_array_equal(start["n"], [[np.nan, 32], [np.nan, 42]])


def test_an_inits_function_is_told_the_chain(read):
    model = read("m ~ dnorm(0, 1); y ~ dnorm(m, 1)", {"y": 1})
    assert [chain["m"] for chain in starts_of(model, lambda chain: {"m": chain}).chains] == [0, 1, 2]


def test_inits_that_make_the_data_impossible_are_named(check):
    code, data, _ = occupancy(np.random.default_rng(1))
    with pytest.raises(jb.DataError, match=r"y is 1 in row \d+, column \d.*initial values of z"):
        check(code, data, inits={"z": np.zeros(150)})
