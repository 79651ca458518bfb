"""Models with discrete latent states, spelt as the ecology textbooks spell them, with seeded data."""

import numpy as np
from scipy.special import expit, logit

from benchmarks.speed_cases import Case


def site_occupancy(rng, sites=267, visits=3):
    elev, forest = rng.normal(size=(2, sites))
    wind = rng.uniform(-1, 1, (sites, visits))
    z = rng.binomial(1, expit(0.2 - 0.9 * elev + 0.7 * forest))
    y = rng.binomial(1, z[:, None] * expit(-0.2 + 0.4 * forest[:, None] - 1.2 * wind)).astype(float)
    y[:, 1:][rng.random((sites, visits - 1)) < 0.12] = np.nan
    code = """model {
      mean.psi ~ dunif(0, 1); beta0 <- logit(mean.psi)
      mean.p ~ dunif(0, 1); alpha0 <- logit(mean.p)
      for (k in 1:2) { beta[k] ~ dunif(-10, 10); alpha[k] ~ dunif(-10, 10) }
      for (i in 1:M) {
        z[i] ~ dbern(psi[i])
        logit(psi[i]) <- beta0 + beta[1] * elev[i] + beta[2] * forest[i]
        for (j in 1:J) {
          y[i, j] ~ dbern(p.eff[i, j])
          p.eff[i, j] <- z[i] * p[i, j]
          logit(p[i, j]) <- alpha0 + alpha[1] * forest[i] + alpha[2] * wind[i, j]
        }
      }
      N.occ <- sum(z[])
    }"""
    data = {"y": y, "elev": elev, "forest": forest, "wind": wind, "M": sites, "J": visits}
    params = ["mean.psi", "beta", "mean.p", "alpha", "N.occ"]
    return Case(code, data, params, inits={"z": np.nanmax(y, axis=1)})


def zero_inflated_counts(rng, n=500):
    cover, arable, area = rng.normal(size=n), rng.integers(2, size=n), rng.uniform(0.5, 2, n)
    counts = rng.binomial(1, 0.7, n) * rng.poisson(area * np.exp(0.3 + 0.5 * cover + 0.4 * arable))
    code = """model {
      psi ~ dunif(0, 1)
      alpha ~ dnorm(0, 0.001)
      for (k in 1:2) { beta[k] ~ dnorm(0, 0.001) }
      for (i in 1:n) {
        w[i] ~ dbern(psi)
        C[i] ~ dpois(eff.lambda[i])
        eff.lambda[i] <- w[i] * lambda[i]
        log(lambda[i]) <- log(area[i]) + alpha + beta[1] * cover[i] + beta[2] * arable[i]
      }
      n.suitable <- sum(w[])
    }"""
    data = {"C": counts, "cover": cover, "arable": arable, "area": area, "n": n}
    return Case(code, data, ["psi", "alpha", "beta", "n.suitable"], inits={"w": np.ones(n)})


def overlapping_mixture(rng, n=600):
    y = rng.normal(np.where(rng.random(n) < 0.4, 54, 46), 3.2)
    code = """model {
      mu[1] ~ dnorm(0, 1.0E-6)
      delta ~ dunif(0, 100)
      mu[2] <- mu[1] + delta
      sigma ~ dunif(0, 100); tau <- pow(sigma, -2)
      prob[1:2] ~ ddirch(ones[])
      for (i in 1:n) {
        z[i] ~ dcat(prob[])
        y[i] ~ dnorm(mu[z[i]], tau)
        is.large[i] <- equals(z[i], 2)
      }
      n.large <- sum(is.large[])
    }"""
    inits = {"z": 1 + (y > np.median(y)), "mu": [45, np.nan], "delta": 10, "sigma": 5}
    return Case(code, {"y": y, "ones": [1, 1], "n": n}, ["mu", "sigma", "prob", "n.large"], inits=inits)


def parted_mixture(rng, n=400):
    is_adult = rng.random(n) < 0.6
    y = rng.normal(np.where(is_adult, 30, 18), np.where(is_adult, 2.5, 1.8))
    code = """model {
      for (k in 1:2) {
        mu0[k] ~ dnorm(0, 1.0E-4)
        sigma[k] ~ dunif(0, 20); tau[k] <- 1 / (sigma[k] * sigma[k])
      }
      mu[1:2] <- sort(mu0)
      theta ~ dunif(0, 1)
      for (i in 1:n) {
        z[i] ~ dbern(theta)
        group[i] <- z[i] + 1
        y[i] ~ dnorm(mu[group[i]], tau[group[i]])
      }
      n.adult <- sum(z[])
    }"""
    inits = {"z": y > np.median(y), "mu0": [15, 35], "sigma": [5, 5]}
    return Case(code, {"y": y, "n": n}, ["mu", "sigma", "theta", "n.adult"], inits=inits)


def closed_population(rng, animals=120, occasions=6, added=200):
    p = expit(rng.normal(logit(0.3), 0.9, animals))
    caught = rng.binomial(1, p[:, None], (animals, occasions))
    y = np.vstack([caught[caught.any(axis=1)], np.zeros((added, occasions))])
    code = """model {
      omega ~ dunif(0, 1)
      mean.p ~ dunif(0, 1); mean.lp <- logit(mean.p)
      sd ~ dunif(0, 5); tau <- 1 / (sd * sd)
      for (i in 1:M) {
        z[i] ~ dbern(omega)
        eps[i] ~ dnorm(mean.lp, tau) T(-16, 16)
        logit(p[i]) <- eps[i]
        p.eff[i] <- z[i] * p[i]
        for (j in 1:T) { yaug[i, j] ~ dbern(p.eff[i]) }
      }
      N <- sum(z[])
    }"""
    data = {"yaug": y, "M": len(y), "T": occasions}
    return Case(code, data, ["mean.p", "sd", "omega", "N"], inits={"z": np.ones(len(y)), "sd": 0.5})


def change_point(rng, years=112):
    counts = rng.poisson(np.where(np.arange(1, years + 1) <= 41, 3.0, 1.2))
    code = """model {
      for (j in 1:2) { b[j] ~ dnorm(0, 1.0E-4) }
      k ~ dcat(prior[])
      for (t in 1:T) {
        prior[t] <- 1 / T
        after[t] <- step(t - k - 0.5)
        log(lambda[t]) <- b[1] + b[2] * after[t]
        C[t] ~ dpois(lambda[t])
      }
      n.after <- sum(after[])
    }"""
    data = {"C": counts, "T": years}
    return Case(code, data, ["b", "k", "n.after"], inits={"k": years // 2})


def _span_seen(y):
    """True from each row's first capture to its last."""
    return (np.cumsum(y, axis=1) > 0) & (np.cumsum(y[:, ::-1], axis=1)[:, ::-1] > 0)


def cjs_year_effects(rng, marked=25, occasions=12):
    first = np.repeat(np.arange(occasions - 1), marked)
    phi = expit(rng.normal(logit(0.65), 0.5, occasions - 1))
    time = np.arange(occasions)
    is_first, is_later = time == first[:, None], time > first[:, None]
    alive = is_first.copy()
    for t in range(1, occasions):
        alive[:, t] |= alive[:, t - 1] & (rng.random(len(first)) < phi[t - 1])
    y = is_first | (alive & (rng.random(alive.shape) < 0.45))
    is_known = _span_seen(y) & is_later
    code = """model {
      for (i in 1:nind) {
        for (t in f[i]:(n.occasions - 1)) {
          logit(phi[i, t]) <- mu + epsilon[t]
          p[i, t] <- mean.p
        }
      }
      for (t in 1:(n.occasions - 1)) { epsilon[t] ~ dnorm(0, tau) }
      mean.phi ~ dunif(0, 1); mu <- log(mean.phi / (1 - mean.phi))
      sigma ~ dunif(0, 10); tau <- pow(sigma, -2)
      mean.p ~ dunif(0, 1)
      for (i in 1:nind) {
        z[i, f[i]] <- 1
        for (t in (f[i] + 1):n.occasions) {
          z[i, t] ~ dbern(mu1[i, t])
          mu1[i, t] <- phi[i, t - 1] * z[i, t - 1]
          y[i, t] ~ dbern(mu2[i, t])
          mu2[i, t] <- p[i, t - 1] * z[i, t]
        }
      }
      n.alive <- sum(z[, n.occasions])
    }"""
    data = {"y": y, "z": np.where(is_known, 1, np.nan), "f": first + 1}
    data |= {"nind": len(first), "n.occasions": occasions}
    inits = {"z": np.where(is_later & ~is_known, 0, np.nan), "sigma": 1}
    return Case(code, data, ["mean.phi", "sigma", "mean.p", "n.alive"], inits=inits)


def dynamic_occupancy(rng, sites=150, visits=3, years=8):
    phi, gamma = rng.uniform(0.6, 0.9, years - 1), rng.uniform(0.1, 0.3, years - 1)
    z = np.empty((sites, years), dtype=int)
    z[:, 0] = rng.binomial(1, 0.5, sites)
    for k in range(1, years):
        z[:, k] = rng.binomial(1, np.where(z[:, k - 1], phi[k - 1], gamma[k - 1]))
    y = rng.binomial(1, z[:, None, :] * rng.uniform(0.25, 0.6, years), (sites, visits, years))
    code = """model {
      psi1 ~ dunif(0, 1)
      for (k in 1:(nyear - 1)) { phi[k] ~ dunif(0, 1); gamma[k] ~ dunif(0, 1) }
      for (k in 1:nyear) { p[k] ~ dunif(0, 1) }
      for (i in 1:nsite) {
        z[i, 1] ~ dbern(psi1)
        for (k in 2:nyear) {
          muZ[i, k] <- z[i, k - 1] * phi[k - 1] + (1 - z[i, k - 1]) * gamma[k - 1]
          z[i, k] ~ dbern(muZ[i, k])
        }
        for (j in 1:nrep) {
          for (k in 1:nyear) {
            muy[i, j, k] <- z[i, k] * p[k]
            y[i, j, k] ~ dbern(muy[i, j, k])
          }
        }
      }
      for (k in 1:nyear) { n.occ[k] <- sum(z[1:nsite, k]) }
    }"""
    data = {"y": y, "nsite": sites, "nrep": visits, "nyear": years}
    return Case(code, data, ["psi1", "phi", "gamma", "p", "n.occ"], inits={"z": y.max(axis=1)})


def multistate(rng, marked=25, occasions=6):
    # The states are site A, site B and dead; the observations are seen at A, seen at B and not seen.
    moves = np.array([[0.8 * 0.7, 0.8 * 0.3, 0.2], [0.7 * 0.5, 0.7 * 0.5, 0.3], [0, 0, 1]])
    first = np.repeat(np.arange(occasions - 1), marked)
    y = np.full((len(first), occasions), 3)
    for i, start in enumerate(first):
        y[i, start] = state = rng.integers(1, 3)
        for t in range(start + 1, occasions):
            state = 1 + rng.choice(3, p=moves[state - 1])
            if rng.random() < (0.7, 0.4, 0)[state - 1]:
                y[i, t] = state
    code = """model {
      for (s in 1:2) { mean.phi[s] ~ dunif(0, 1); mean.psi[s] ~ dunif(0, 1); mean.p[s] ~ dunif(0, 1) }
      for (t in 1:(n.occasions - 1)) {
        phiA[t] <- mean.phi[1]; phiB[t] <- mean.phi[2]
        psiAB[t] <- mean.psi[1]; psiBA[t] <- mean.psi[2]
        pA[t] <- mean.p[1]; pB[t] <- mean.p[2]
      }
      for (i in 1:nind) {
        for (t in f[i]:(n.occasions - 1)) {
          ps[1, i, t, 1] <- phiA[t] * (1 - psiAB[t])
          ps[1, i, t, 2] <- phiA[t] * psiAB[t]
          ps[1, i, t, 3] <- 1 - phiA[t]
          ps[2, i, t, 1] <- phiB[t] * psiBA[t]
          ps[2, i, t, 2] <- phiB[t] * (1 - psiBA[t])
          ps[2, i, t, 3] <- 1 - phiB[t]
          ps[3, i, t, 1] <- 0; ps[3, i, t, 2] <- 0; ps[3, i, t, 3] <- 1
          po[1, i, t, 1] <- pA[t]; po[1, i, t, 2] <- 0; po[1, i, t, 3] <- 1 - pA[t]
          po[2, i, t, 1] <- 0; po[2, i, t, 2] <- pB[t]; po[2, i, t, 3] <- 1 - pB[t]
          po[3, i, t, 1] <- 0; po[3, i, t, 2] <- 0; po[3, i, t, 3] <- 1
        }
      }
      for (i in 1:nind) {
        z[i, f[i]] <- y[i, f[i]]
        for (t in (f[i] + 1):n.occasions) {
          z[i, t] ~ dcat(ps[z[i, t - 1], i, t - 1, ])
          y[i, t] ~ dcat(po[z[i, t], i, t - 1, ])
        }
        at.B[i] <- equals(z[i, n.occasions], 2)
      }
      n.B <- sum(at.B[])
    }"""
    is_later = np.arange(occasions) > first[:, None]
    data = {"y": y, "z": np.where(is_later & (y < 3), y, np.nan), "f": first + 1}
    data |= {"nind": len(first), "n.occasions": occasions}
    inits = {"z": np.where(is_later & (y == 3), rng.integers(1, 3, y.shape), np.nan)}
    return Case(code, data, ["mean.phi", "mean.psi", "mean.p", "n.B"], inits=inits)


def jolly_seber(rng, animals=90, occasions=7, added=90):
    entry = rng.choice(occasions, (animals, 1), p=[0.34, *[0.66 / (occasions - 1)] * (occasions - 1)])
    time = np.arange(occasions)
    alive = (time >= entry) & (time < entry + rng.geometric(0.3, (animals, 1)))
    caught = alive & (rng.random(alive.shape) < 0.5)
    y = np.vstack([caught[caught.any(axis=1)], np.zeros((added, occasions))])
    code = """model {
      for (i in 1:M) {
        for (t in 1:(n.occasions - 1)) { phi[i, t] <- mean.phi }
        for (t in 1:n.occasions) { p[i, t] <- mean.p }
      }
      mean.phi ~ dunif(0, 1)
      mean.p ~ dunif(0, 1)
      for (t in 1:n.occasions) { gamma[t] ~ dunif(0, 1) }
      for (i in 1:M) {
        z[i, 1] ~ dbern(gamma[1])
        mu1[i] <- z[i, 1] * p[i, 1]
        y[i, 1] ~ dbern(mu1[i])
        for (t in 2:n.occasions) {
          mu2[i, t] <- phi[i, t - 1] * z[i, t - 1] + gamma[t] * prod(1 - z[i, 1:(t - 1)])
          z[i, t] ~ dbern(mu2[i, t])
          mu3[i, t] <- z[i, t] * p[i, t]
          y[i, t] ~ dbern(mu3[i, t])
        }
      }
      for (t in 1:n.occasions) { N[t] <- sum(z[1:M, t]) }
      for (i in 1:M) {
        Nind[i] <- sum(z[i, 1:n.occasions])
        Nalive[i] <- 1 - equals(Nind[i], 0)
      }
      Nsuper <- sum(Nalive[])
    }"""
    data = {"y": y, "M": len(y), "n.occasions": occasions}
    return Case(code, data, ["mean.phi", "mean.p", "gamma", "N", "Nsuper"], inits={"z": _span_seen(y)})


def community_occupancy(rng, species=30, sites=40, visits=4, added=25):
    psi, p = expit(rng.normal(-0.8, 1.3, species)), expit(rng.normal(-1.2, 1, species))
    detections = rng.binomial(visits, p * rng.binomial(1, psi, (sites, species)))
    y = np.hstack([detections[:, detections.any(axis=0)], np.zeros((sites, added))])
    code = """model {
      omega ~ dunif(0, 1)
      mean.psi ~ dunif(0, 1); mu.lpsi <- logit(mean.psi)
      mean.p ~ dunif(0, 1); mu.lp <- logit(mean.p)
      sd.lpsi ~ dunif(0, 5); tau.lpsi <- pow(sd.lpsi, -2)
      sd.lp ~ dunif(0, 5); tau.lp <- pow(sd.lp, -2)
      for (k in 1:M) {
        w[k] ~ dbern(omega)
        lpsi[k] ~ dnorm(mu.lpsi, tau.lpsi); logit(psi[k]) <- lpsi[k]
        lp[k] ~ dnorm(mu.lp, tau.lp); logit(p[k]) <- lp[k]
        for (i in 1:nsite) {
          mu.psi[i, k] <- w[k] * psi[k]
          z[i, k] ~ dbern(mu.psi[i, k])
          mu.p[i, k] <- z[i, k] * p[k]
          yaug[i, k] ~ dbin(mu.p[i, k], nrep)
        }
      }
      Ntotal <- sum(w[])
      mean.richness <- sum(z[, ]) / nsite
    }"""
    data = {"yaug": y, "M": y.shape[1], "nsite": sites, "nrep": visits}
    params = ["omega", "mean.psi", "mean.p", "sd.lpsi", "sd.lp", "Ntotal", "mean.richness"]
    return Case(code, data, params, inits={"w": np.ones(y.shape[1]), "z": y > 0})


def n_mixture(rng, sites=150, visits=3):
    vegetation, wind = rng.uniform(-1, 1, sites), rng.uniform(-1, 1, (sites, visits))
    abundance = rng.poisson(np.exp(1.2 + 0.9 * vegetation))
    counts = rng.binomial(abundance[:, None], expit(-0.3 - 1.1 * wind))
    code = """model {
      beta0 ~ dunif(-10, 10); beta1 ~ dunif(-10, 10)
      mean.p ~ dunif(0, 1); alpha0 <- logit(mean.p)
      alpha1 ~ dunif(-10, 10)
      for (i in 1:M) {
        N[i] ~ dpois(lambda[i])
        log(lambda[i]) <- beta0 + beta1 * vegHt[i]
        for (j in 1:J) {
          C[i, j] ~ dbin(p[i, j], N[i])
          logit(p[i, j]) <- alpha0 + alpha1 * wind[i, j]
        }
      }
      Ntotal <- sum(N[])
    }"""
    data = {"C": counts, "vegHt": vegetation, "wind": wind, "M": sites, "J": visits}
    params = ["beta0", "beta1", "mean.p", "alpha1", "Ntotal"]
    return Case(code, data, params, inits={"N": counts.max(axis=1) + 1})


def temporary_emigration(rng, sites=100, days=3, visits=3):
    habitat = rng.normal(size=sites)
    present = rng.binomial(rng.poisson(np.exp(1.5 + 0.4 * habitat))[:, None], 0.6, (sites, days))
    y = rng.binomial(present[:, :, None], 0.55, (sites, days, visits))
    code = """model {
      beta0 ~ dnorm(0, 0.01); beta1 ~ dnorm(0, 0.01)
      mean.phi ~ dunif(0, 1)
      mean.p ~ dunif(0, 1)
      for (i in 1:nsites) {
        M[i] ~ dpois(lambda[i])
        log(lambda[i]) <- beta0 + beta1 * habitat[i]
        for (k in 1:ndays) {
          phi[i, k] <- mean.phi
          N[i, k] ~ dbin(phi[i, k], M[i])
          for (j in 1:nreps) {
            p[i, k, j] <- mean.p
            y[i, k, j] ~ dbin(p[i, k, j], N[i, k])
          }
        }
      }
      Mtotal <- sum(M[])
      for (k in 1:ndays) { Ntotal[k] <- sum(N[, k]) }
    }"""
    data = {"y": y, "habitat": habitat, "nsites": sites, "ndays": days, "nreps": visits}
    params = ["beta0", "beta1", "mean.phi", "mean.p", "Mtotal", "Ntotal"]
    return Case(code, data, params, inits={"N": y.max(axis=2) + 1, "M": y.max(axis=(1, 2)) + 2})


LATENT = [
    site_occupancy,
    zero_inflated_counts,
    overlapping_mixture,
    parted_mixture,
    closed_population,
    change_point,
    cjs_year_effects,
    dynamic_occupancy,
    multistate,
    jolly_seber,
    community_occupancy,
    n_mixture,
    temporary_emigration,
]
