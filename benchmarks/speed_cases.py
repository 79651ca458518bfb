"""The models of the speed benchmark, with seeded data, written as their users would write them."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

import jagsbridge as jb


@dataclass(frozen=True)
class Case:
    code: str
    data: dict
    params: list[str]
    n_iter: int = 2000
    # What the peers need in order to start. jagsbridge gets none.
    inits: dict = field(default_factory=dict)
    n_chains: int = 3


def _textbook(name, data, params):
    return Case(jb.example_model(name).read_text(), data, params, n_iter=100_000)


def tannin(_):
    table = jb.example_data("regression")
    return _textbook("regression", {**table, "N": len(table)}, ["a", "b", "tau"])


def growth(_):
    roots = jb.wide(jb.example_data("growth"), "plant", "week", "root")
    data = {"Y": roots.values, "x": roots["week"].values, "N": 12, "T": 5}
    return _textbook("growth", data, ["alpha", "beta", "tau.c", "alpha.c", "beta.c"])


def germination(_):
    table = jb.example_data("germination")
    data = {"r": table["count"], "n": table["sample"], "N": len(table)}
    data |= {"x1": 1 + (table.Orobanche == "a75"), "x2": 1 + (table.extract == "cucumber")}
    return _textbook("germination", data, ["alpha0", "alpha1", "alpha2", "alpha12", "tau"])


def regression(rng, params=("a", "b", "sigma"), n=10_000):
    x = rng.normal([10, 0, 50], [2, 1, 10], (n, 3))
    code = """model {
      for (i in 1:N) {
        y[i] ~ dnorm(mu[i], tau)
        mu[i] <- a + b[1] * x[i, 1] + b[2] * x[i, 2] + b[3] * x[i, 3]
      }
      a ~ dnorm(0, 1.0E-6)
      for (k in 1:3) { b[k] ~ dnorm(0, 1.0E-6) }
      tau ~ dgamma(0.001, 0.001); sigma <- 1 / sqrt(tau)
    }"""
    return Case(code, {"y": rng.normal(1 + x @ [0.5, -1, 0.1], 2), "x": x, "N": n}, list(params))


def regression_keeping_mu(rng):
    return regression(rng, ("a", "b", "sigma", "mu"))


def varying_intercepts(rng, n=10_000, groups=50):
    group, x = rng.integers(groups, size=n), rng.normal(size=n)
    y = rng.normal(rng.normal(3, 1, groups)[group] + 0.7 * x, 1.5)
    code = """model {
      for (i in 1:N) { y[i] ~ dnorm(alpha[group[i]] + beta * x[i], pow(sigma, -2)) }
      for (j in 1:J) { alpha[j] ~ dnorm(mu, pow(sigma.alpha, -2)) }
      mu ~ dnorm(0, 1.0E-4); beta ~ dnorm(0, 1.0E-4); sigma ~ dunif(0, 100); sigma.alpha ~ dunif(0, 100)
    }"""
    data = {"y": y, "x": x, "group": group + 1, "N": n, "J": groups}
    return Case(code, data, ["mu", "beta", "sigma", "sigma.alpha"])


def logistic(rng, n=2000):
    x = np.column_stack([np.ones(n), rng.normal(size=(n, 3))])
    code = """model {
      for (i in 1:N) { y[i] ~ dbern(p[i]); logit(p[i]) <- inprod(X[i, ], beta[]) }
      for (k in 1:4) { beta[k] ~ dnorm(0, 0.01) }
    }"""
    return Case(code, {"y": rng.binomial(1, expit(x @ [-0.5, 1, -0.7, 0.3])), "X": x, "N": n}, ["beta"])


def bernoulli_glmm(rng, n=10_000, groups=50):
    group, treated = rng.integers(groups, size=n), rng.integers(2, size=n)
    y = rng.binomial(1, expit(-0.4 + 0.6 * treated + rng.normal(0, 0.7, groups)[group]))
    code = """model {
      for (i in 1:N) { y[i] ~ dbern(p[i]); logit(p[i]) <- a + b * treated[i] + u[group[i]] }
      for (j in 1:J) { u[j] ~ dnorm(0, tau) }
      a ~ dnorm(0, 0.01); b ~ dnorm(0, 0.01); sigma ~ dunif(0, 10); tau <- 1 / (sigma * sigma)
    }"""
    return Case(
        code, {"y": y, "treated": treated, "group": group + 1, "N": n, "J": groups}, ["a", "b", "sigma"]
    )


def poisson_uncentred(rng, n=500):
    rain, temperature = rng.normal(80, 10, n), rng.normal(15, 3, n)
    mean = np.exp(-1 + 0.025 * rain + 0.06 * temperature)
    code = """model {
      for (i in 1:N) { y[i] ~ dpois(lambda[i]); log(lambda[i]) <- a + b1 * rain[i] + b2 * temperature[i] }
      a ~ dunif(-20, 20); b1 ~ dunif(-5, 5); b2 ~ dunif(-5, 5)
    }"""
    return Case(
        code, {"y": rng.poisson(mean), "rain": rain, "temperature": temperature, "N": n}, ["a", "b1", "b2"]
    )


def occupancy(rng, sites=500, visits=5):
    forest = rng.normal(size=sites)
    y = rng.binomial(1, 0.4 * rng.binomial(1, expit(0.3 + forest))[:, None], (sites, visits))
    data = {"y": y, "forest": forest, "N": sites, "T": visits}
    return Case(
        jb.example_model("occupancy").read_text(), data, ["alpha", "beta", "p"], inits={"z": np.ones(sites)}
    )


def capture_recapture(rng, animals=400, occasions=7):
    first, time = rng.integers(1, occasions, animals)[:, None], np.arange(1, occasions + 1)
    alive = (time >= first) & (time < first + rng.geometric(0.25, (animals, 1)))
    y = (time == first) | (alive & (rng.random(alive.shape) < 0.5))
    data = {"y": y, "first": first[:, 0], "N": animals, "T": occasions}
    inits = {"z": np.where(time > first, 1, np.nan)}
    return Case(jb.example_model("capture_recapture").read_text(), data, ["phi", "p"], inits=inits)


def mixture(rng, n=500):
    code = """model {
      for (i in 1:N) { y[i] ~ dnorm(mu[z[i]], tau); z[i] ~ dcat(w[]) }
      for (k in 1:2) { mu0[k] ~ dnorm(0, 0.01) }
      mu <- sort(mu0); w ~ ddirch(ones); tau ~ dgamma(0.1, 0.1)
    }"""
    y = rng.normal(np.where(rng.random(n) < 0.35, -1.5, 2), 1)
    return Case(code, {"y": y, "ones": [1, 1], "N": n}, ["mu", "w", "tau"])


MAIN = [
    tannin,
    growth,
    germination,
    regression,
    regression_keeping_mu,
    varying_intercepts,
    logistic,
    bernoulli_glmm,
    poisson_uncentred,
    occupancy,
    capture_recapture,
    mixture,
]


# The cases below were written after the rewrites, in other styles, and nothing was tuned to them.


def correlated_slopes(rng, subjects=40, days=60):
    day = np.arange(days) / 10
    lines = rng.multivariate_normal([250, 10], [[600, 10], [10, 35]], subjects)
    code = """model {
      for (s in 1:S) {
        B[s, 1:2] ~ dmnorm(m[], Omega[, ])
        for (d in 1:D) { RT[s, d] ~ dnorm(B[s, 1] + B[s, 2] * day[d], prec) }
      }
      for (k in 1:2) { m[k] ~ dnorm(0, 1.0E-6) }
      Omega ~ dwish(R, 3); prec <- pow(sigma, -2); sigma ~ dt(0, 1.0E-3, 3) T(0,)
    }"""
    times = rng.normal(lines[:, :1] + lines[:, 1:] * day, 25)
    return Case(code, {"RT": times, "day": day, "S": subjects, "D": days, "R": np.eye(2)}, ["m", "sigma"])


def disease_rates(rng, n=1200, areas=30):
    area, age, years = rng.integers(areas, size=n), rng.uniform(30, 80, n), rng.uniform(50, 500, n)
    cases = rng.poisson(years * np.exp(-7 + 0.05 * age + rng.normal(0, 0.3, areas)[area]))
    code = """model {
      for (r in 1:R) {
        cases[r] ~ dpois(rate[r] * years[r])
        rate[r] <- exp(b0 + b.age * age[r] + v[area[r]])
      }
      for (a in 1:A) { v[a] ~ dnorm(0, prec) }
      b0 ~ dnorm(0, 0.001); b.age ~ dnorm(0, 0.001); prec ~ dgamma(0.5, 0.0005)
    }"""
    data = {"cases": cases, "years": years, "age": age, "area": area + 1, "R": n, "A": areas}
    return Case(code, data, ["b0", "b.age", "prec"])


def dose_response(rng, n=1600):
    dose = rng.choice(np.linspace(1.69, 1.88, 8), n)
    code = """model {
      for (i in 1:n) { probit(q[i]) <- c0 + c1 * dose[i]; dead[i] ~ dbern(q[i]) }
      c0 ~ dt(0, 1.0E-4, 7); c1 ~ dt(0, 1.0E-4, 7); ld50 <- -c0 / c1
    }"""
    data = {"dead": rng.normal(size=n) < -35 + 19.7 * dose, "dose": dose, "n": n}
    return Case(code, data, ["c0", "c1", "ld50"], inits={"c0": -1, "c1": 1})


def zero_inflated(rng, n=400):
    design = np.column_stack([np.ones(n), rng.normal(6, 1, n), rng.integers(2, size=n)])
    count = rng.poisson(np.exp(design @ [-1, 0.4, 0.5])) * (rng.random(n) < 0.7)
    code = """model {
      eta <- X %*% beta
      for (i in 1:n) { w[i] ~ dbern(psi); log(m[i]) <- eta[i]; count[i] ~ dpois(w[i] * m[i]) }
      for (j in 1:3) { beta[j] ~ dnorm(0, 0.01) }
      psi ~ dunif(0, 1)
    }"""
    return Case(code, {"count": count, "X": design, "n": n}, ["beta", "psi"], inits={"w": np.ones(n)})


def rasch(rng, people=150, items=12):
    right = rng.binomial(1, expit(rng.normal(size=(people, 1)) - np.linspace(-1.5, 1.5, items)))
    code = """model {
      for (p in 1:P) {
        ability[p] ~ dnorm(0, tau)
        for (q in 1:Q) { logit(pr[p, q]) <- ability[p] - difficulty[q]; right[p, q] ~ dbern(pr[p, q]) }
      }
      for (q in 1:Q) { difficulty[q] ~ dnorm(0, 0.1) }
      tau ~ dgamma(1, 1)
    }"""
    return Case(code, {"right": right, "P": people, "Q": items}, ["difficulty", "tau"])


FURTHER = [correlated_slopes, disease_rates, dose_response, zero_inflated, rasch]


def build(make):
    return make(np.random.default_rng(2027))
