"""Models that are more than a linear predictor, with seeded data."""

import numpy as np
from scipy.special import expit

from benchmarks.speed_cases import Case


def meta_analysis(rng, trials=22):
    sizes = rng.integers(40, 2000, trials)
    baseline = rng.normal(-2.2, 0.5, trials)
    code = """model {
      for (i in 1:N) {
        control[i] ~ dbin(p.control[i], size[i]); logit(p.control[i]) <- mu[i]
        treated[i] ~ dbin(p.treated[i], size[i]); logit(p.treated[i]) <- mu[i] + delta[i]
        mu[i] ~ dnorm(0, 1.0E-4)
        delta[i] ~ dnorm(d, pow(sigma, -2))
      }
      d ~ dnorm(0, 1.0E-4); sigma ~ dunif(0, 5)
    }"""
    treated = rng.binomial(sizes, expit(baseline + rng.normal(-0.25, 0.03, trials)))
    data = {"control": rng.binomial(sizes, expit(baseline)), "treated": treated, "size": sizes, "N": trials}
    return Case(code, data, ["d", "sigma"], n_iter=20_000)


def t_regression(rng, n=120):
    height = rng.normal(170, 9, n)
    code = """model {
      for (i in 1:N) { weight[i] ~ dt(a + b * height[i], 1 / sigma^2, nu) }
      a ~ dnorm(0, 1.0E-6); b ~ dnorm(0, 1.0E-4); sigma ~ dunif(0, 100)
      nu <- 1 + excess; excess ~ dexp(1 / 29)
    }"""
    data = {"weight": -60 + 0.75 * height + 6 * rng.standard_t(4, n), "height": height, "N": n}
    return Case(code, data, ["a", "b", "sigma", "nu"], n_iter=20_000)


def censored_weibull(rng, n=195):
    age, treated = rng.normal(size=n), rng.integers(2, size=n)
    times = (rng.exponential(size=n) / np.exp(-4.5 + 0.4 * age - 0.6 * treated)) ** (1 / 1.4)
    limit = rng.uniform(10, 60, n)
    is_censored = times > limit
    code = """model {
      for (i in 1:N) {
        censored[i] ~ dinterval(t[i], limit[i])
        t[i] ~ dweib(shape, rate[i])
        log(rate[i]) <- b[1] + b[2] * age[i] + b[3] * treated[i]
      }
      for (k in 1:3) { b[k] ~ dnorm(0, 0.001) }
      shape ~ dgamma(1, 0.01)
    }"""
    data = {"t": np.where(is_censored, np.nan, times), "censored": is_censored, "limit": limit}
    data |= {"age": age, "treated": treated, "N": n}
    inits = {"t": np.where(is_censored, limit + 1, np.nan), "shape": 1, "b": [-3, 0, 0]}
    return Case(code, data, ["b", "shape"], n_iter=10_000, inits=inits)


def state_space(rng, years=40):
    code = """model {
      level[1] ~ dnorm(5, 0.01)
      for (t in 2:T) { level[t] ~ dnorm(level[t - 1] + growth, pow(sigma.process, -2)) }
      for (t in 1:T) { y[t] ~ dnorm(level[t], pow(sigma.count, -2)) }
      growth ~ dnorm(0, 1); sigma.process ~ dunif(0, 1); sigma.count ~ dunif(0, 1)
    }"""
    y = rng.normal(5.5 + rng.normal(-0.02, 0.05, years).cumsum(), 0.12)
    return Case(code, {"y": y, "T": years}, ["growth", "sigma.process", "sigma.count", "level"], 20_000)


def nonlinear_growth(rng, n=800):
    age = rng.uniform(0.5, 14, n)
    code = """model {
      for (i in 1:N) {
        size[i] ~ dnorm(expected[i], tau)
        expected[i] <- largest * (1 - exp(-k * (age[i] - t0)))
      }
      largest ~ dunif(0, 500); k ~ dunif(0, 3); t0 ~ dnorm(0, 0.01); tau ~ dgamma(0.001, 0.001)
    }"""
    data = {"size": rng.normal(90 * (1 - np.exp(-0.22 * (age + 0.6))), 5), "age": age, "N": n}
    return Case(code, data, ["largest", "k", "t0", "tau"], 10_000, {"largest": 80, "k": 0.3})


def correlation(rng, n=200):
    code = """model {
      for (i in 1:N) { x[i, 1:2] ~ dmnorm(mu[], precision[, ]) }
      for (k in 1:2) { mu[k] ~ dnorm(0, 0.001); sigma[k] ~ dunif(0, 100) }
      r ~ dunif(-1, 1)
      V[1, 1] <- sigma[1]^2; V[2, 2] <- sigma[2]^2
      V[1, 2] <- r * sigma[1] * sigma[2]; V[2, 1] <- V[1, 2]
      precision[1:2, 1:2] <- inverse(V[, ])
    }"""
    x = rng.multivariate_normal([1, 20], [[0.25, 2.1], [2.1, 36]], n)
    return Case(code, {"x": x, "N": n}, ["mu", "sigma", "r"], n_iter=5000)


GENERAL = [meta_analysis, t_regression, censored_weibull, state_space, nonlinear_growth, correlation]


# A rewrite could easily do these harm.


def no_group_variation(rng, n=300, groups=30):
    x = rng.normal(size=n)
    code = """model {
      for (i in 1:N) { y[i] ~ dpois(exp(a + b * x[i] + u[group[i]])) }
      for (j in 1:J) { u[j] ~ dnorm(0, tau) }
      a ~ dnorm(0, 0.001); b ~ dnorm(0, 0.001); tau ~ dgamma(1, 5.0E-5)
    }"""
    data = {"y": rng.poisson(np.exp(1.5 + 0.3 * x)), "x": x, "group": np.arange(n) % groups + 1}
    return Case(code, data | {"N": n, "J": groups}, ["a", "b", "tau"], n_iter=6000)


def collinear_and_positive(rng, n=200):
    x = rng.normal(size=(n, 1)) + 0.05 * rng.normal(size=(n, 3))
    code = """model {
      for (i in 1:N) { y[i] ~ dnorm(inprod(X[i, ], b), tau) }
      for (k in 1:3) { b[k] ~ dnorm(0, 0.01) T(0,) }
      tau ~ dgamma(0.001, 0.001)
    }"""
    return Case(code, {"y": rng.normal(x @ [1, 0, 0.2]), "X": x, "N": n}, ["b", "tau"], n_iter=20_000)


def level_of_zeros(rng, n=240):
    level, x = np.arange(n) % 4, rng.normal(size=n)
    code = """model {
      for (i in 1:N) { y[i] ~ dpois(exp(a + effect[level[i]] + b * x[i])) }
      effect[1] <- 0; for (k in 2:4) { effect[k] ~ dnorm(0, 0.001) }
      a ~ dnorm(0, 0.001); b ~ dnorm(0, 0.001)
    }"""
    y = rng.poisson(np.exp(0.7 + 0.3 * x) * np.array([1, 1.5, 0.6, 0])[level])
    return Case(code, {"y": y, "x": x, "level": level + 1, "N": n}, ["a", "effect", "b"], n_iter=6000)


AWKWARD = [no_group_variation, collinear_and_positive, level_of_zeros]
