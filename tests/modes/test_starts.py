"""With no `inits`, every chain reaches the posterior's real mass."""

import numpy as np
import pytest
from scipy import special, stats

import jagsbridge as jb

DEFAULTS = {"n_chains": 3, "n_iter": 2000, "optimize": True}


def chain_means(fit, node):
    return fit.idata.posterior[node].mean("draw").values


@pytest.mark.parametrize("optimize", [True, False])
def test_every_chain_finds_a_change_point(run, seeds, optimize):
    code = """for (i in 1:N) { y[i] ~ dnorm(mu[1 + step(i - cp)], tau) }
    for (k in 1:2) { mu[k] ~ dnorm(0, 1e-6) }
    tau ~ dgamma(.001, .001); cp ~ dunif(0, N)"""
    y = np.random.default_rng(1).normal(np.repeat([38, 30], [120, 80]), 4)
    for seed in seeds(3 if optimize else 1):
        fit = run(code, {"y": y}, "cp", seed=seed, **DEFAULTS | {"optimize": optimize})
        np.testing.assert_allclose(chain_means(fit, "cp"), 121, atol=3)


POPULATION = """surv ~ dunif(0, 1); eggs ~ dunif(0, 10); sd ~ dunif(1, 500); pop[1] ~ dpois(100)
for (t in 2:K) {
  kept[t] ~ dbin(surv, pop[t-1]); born[t] ~ dpois(0.12 * eggs * pop[t-1])
  pop[t] <- kept[t] + born[t]; growth[t] <- pop[t] / pop[t-1]
}
for (t in 1:K) { count[t] ~ dnorm(pop[t], 1 / sd^2) }"""
COUNTS = {"count": np.random.default_rng(1).normal(100, 8, 30).round(), "K": 30}


@pytest.mark.parametrize("optimize", [True, False])
def test_no_chain_lets_a_counted_population_go_extinct(run, seeds, check, optimize):
    check(POPULATION, COUNTS)
    for seed in seeds(3 if optimize else 1):
        fit = run(POPULATION, COUNTS, "pop", seed=seed, **DEFAULTS | {"optimize": optimize})
        np.testing.assert_allclose(chain_means(fit, "pop")[:, -1], COUNTS["count"][-3:].mean(), atol=15)


def test_counts_that_are_thinned_twice_start(run, seeds):
    code = """b ~ dnorm(0, 1); avail ~ dbeta(8, 2); p ~ dbeta(6, 4)
    for (i in 1:N) { total[i] ~ dpois(exp(b)); present[i] ~ dbin(avail, total[i])
                     seen[i] ~ dbin(p, present[i]) }"""
    seen = np.array([0, 3, 1, 7, 0, 2, 12, 4])
    for seed in seeds(4):
        assert np.isfinite(chain_means(run(code, {"seen": seen}, "b", seed=seed, n_iter=4), "deviance")).all()
    # Thinned Poisson counts are Poisson.
    rng = np.random.default_rng(1)
    b, share = rng.normal(size=200_000), rng.beta(8, 2, 200_000) * rng.beta(6, 4, 200_000)
    weights = special.softmax(stats.poisson.logpmf(seen, (np.exp(b) * share)[:, None]).sum(axis=1))
    fit = run(code, {"seen": seen}, "b", n_iter=20_000)
    assert chain_means(fit, "b").mean() == pytest.approx(weights @ b, abs=0.05)


def test_the_whole_of_a_priors_range_is_searched(run, seeds):
    x = np.linspace(0, 10, 80)
    y = np.random.default_rng(1).normal(np.sin(5 * x), 0.3)
    code = "for (i in 1:N) { y[i] ~ dnorm(sin(w * x[i]), tau) }; w ~ dunif(0, 10); tau ~ dgamma(.001, .001)"
    for seed in seeds(4):
        fit = run(code, {"x": x, "y": y}, "w", seed=seed, n_chains=3, optimize=True)
        np.testing.assert_allclose(chain_means(fit, "w"), 5, atol=0.05)


def test_latent_counts_start_near_what_was_counted(run, seeds):
    rng = np.random.default_rng(1)
    covariates = rng.normal(size=(80, 12))
    y = rng.binomial(rng.poisson(np.exp(2 + 0.4 * covariates[:, :1])), 0.6, (80, 3))
    code = """a ~ dnorm(0, .001); for (k in 1:12) { b[k] ~ dnorm(0, .001) }; c ~ dnorm(0, .001)
    for (i in 1:80) { N[i] ~ dpois(exp(a + inprod(X[i, ], b)))
                      for (t in 1:3) { y[i, t] ~ dbin(ilogit(c), N[i]) } }"""
    for seed in seeds(1):
        fit = run(code, {"X": covariates, "y": y}, "N", seed=seed, n_iter=1, n_burnin=0, n_adapt=0)
        assert (chain_means(fit, "N") < 2 * y.max(axis=1) + 15).all()


@pytest.mark.filterwarnings("ignore:.*is far from the data")
@pytest.mark.parametrize("optimize", [True, False])
def test_no_chain_starts_in_a_mode_of_negligible_mass(run, seeds, optimize):
    rng = np.random.default_rng(1)
    code = """for (i in 1:N) { y[i] ~ dnorm(a + b * x[i], tau) }
    a ~ dnorm(0, .001); b ~ dnorm(0, .001); tau ~ dgamma(.001, .001)"""
    data = {"x": np.linspace(-1, 1, 30), "y": rng.normal(1000, 1, 30)}
    a = np.linspace(-200, 1100, 13_001)
    weights = special.softmax(-(a**2) / 2000 - 15 * np.log(((data["y"] - a[:, None]) ** 2).sum(axis=1)))
    for seed in seeds(2):
        fit = run(code, data, "a", seed=seed, **DEFAULTS | {"optimize": optimize})
        np.testing.assert_allclose(chain_means(fit, "a"), weights @ a, atol=5)


def test_rival_modes_each_get_a_chain(run, seeds):
    code = "for (i in 1:N) { y[i] ~ dnorm(m * m, 1) }; m ~ dnorm(0, .01)"
    for seed in seeds(2):
        means = chain_means(run(code, {"y": np.full(20, 25)}, "m", seed=seed, n_chains=3), "m")
        assert set(means.round()) == {-5, 5}


@pytest.mark.parametrize("optimize", [True, False])
def test_a_derived_node_that_is_undefined_at_the_start_stops_nothing(run, check, optimize):
    code = """for (i in 1:N) { y[i] ~ dbern(ilogit(a + b * x[i])) }
    a ~ dnorm(0, 1); b ~ dnorm(0, 1); half <- -a / b"""
    data, inits = {"x": [-1, 0, 1, 2], "y": [0, 1, 0, 1]}, {"a": 0, "b": 0}
    check(code, data, inits=inits)
    draws = run(code, data, ["a", "b", "half"], inits=inits, optimize=optimize).to_dataframe()
    np.testing.assert_allclose(draws["half"], -draws["a"] / draws["b"])


def test_latent_classes_start_from_the_data(run, seeds):
    rng = np.random.default_rng(1)
    present = rng.random(100) < 0.7
    data = {
        "y": rng.binomial(1, np.where(present, 0.5, 0.05)[:, None], (100, 5)),
        "calls": rng.poisson(np.where(present, 3.5, 0.4)[:, None], (100, 5)),
    }
    code = """psi ~ dunif(0, 1); right ~ dunif(0, 1); wrong ~ dunif(0, 1)
    rate ~ dunif(0, 1000); noise ~ dunif(0, 1000)
    for (i in 1:100) { z[i] ~ dbern(psi); for (j in 1:5) {
      y[i, j] ~ dbern(z[i] * right + (1 - z[i]) * wrong); calls[i, j] ~ dpois(rate * z[i] + noise) } }"""
    for seed in seeds(2):
        fit = run(code, data, "rate", seed=seed, n_chains=3, optimize=True)
        np.testing.assert_allclose(chain_means(fit, "rate"), 3.1, atol=0.4)


def test_a_count_with_one_possible_value_is_found(run, seeds):
    for seed in seeds(4):
        fit = run("n ~ dnegbin(0.1, 5); y ~ dbin(1, n)", {"y": 3}, "n", seed=seed, n_iter=2)
        assert (chain_means(fit, "n") == 3).all()


def test_rs_own_kind_of_nan_is_missing_like_any_other(run):
    y = np.ones(7)
    y.view(np.uint64)[1::2] = y.view(np.uint64)[6] = 0x7FF00000000007A2
    code = "for (i in 1:7) { y[i] ~ dnorm(m, 1); z[i] ~ dnorm(y[i], 1) }; m ~ dnorm(0, 1)"
    fits = [run(code, {"y": given, "z": np.ones(7)}, "y") for given in (y, np.where(y == 1, 1, np.nan))]
    assert fits[0].to_dataframe().equals(fits[1].to_dataframe())


def test_the_users_own_starts_are_not_moved(run):
    code = "for (i in 1:N) { y[i] ~ dnorm(m * m, 1) }; m ~ dnorm(4, 1)"
    with pytest.warns(jb.ConvergenceWarning, match="miss a mode"):
        fit = jb.jags({"y": np.full(20, 25)}, "m", model_code=f"model {{ {code} }}", inits={"m": -5}, seed=1)
    np.testing.assert_allclose(chain_means(fit, "m"), -5, atol=0.1)


def test_a_long_vector_of_widths_starts_where_the_data_are_plausible(run):
    code = """for (t in 1:20) { width[t] ~ dunif(0.01, 50)
      for (k in 1:8) { y[t, k] ~ dpois(size * exp(-(day[k] / width[t])^2 / 2)) } }
    size ~ dunif(1, 100)"""
    day = np.linspace(-70, 70, 8)
    y = np.random.default_rng(1).poisson(50 * np.exp(-((day / 30) ** 2) / 2), (20, 8))
    fit = run(code, {"y": y, "day": day}, "width", n_iter=1, n_burnin=0, n_adapt=0)
    np.testing.assert_allclose(fit.idata.posterior["width"].mean(), 30, rtol=0.2)


def test_a_series_of_latent_counts_starts_near_what_was_counted(run):
    code = """first ~ dunif(1, 2000)
    for (t in 1:14) { growth[t] ~ dunif(0.01, 10) }
    for (i in 1:6) { n[i, 1] ~ dpois(first)
      for (t in 2:15) { n[i, t] ~ dpois(n[i, t - 1] * growth[t - 1]) }
      for (t in 1:15) { y[i, t] ~ dpois(0.5 * n[i, t]) } }"""
    y = np.random.default_rng(1).poisson(200, (6, 15))
    fit = run(code, {"y": y}, "n", n_iter=20)
    np.testing.assert_allclose(fit.idata.posterior["n"].mean(["draw", "n_dim_0"]), 400, rtol=0.25)


@pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")
@pytest.mark.parametrize("seed", [3, 16, 90])
def test_no_chain_starts_where_rounding_makes_the_effects_equal(seed):
    """With these seeds, the search for modes tries an sd of about 1e-16."""
    roots = jb.wide(jb.example_data("growth"), "plant", "week", "root")
    code = """model {
      for (i in 1:N) {
        for (j in 1:T) { Y[i, j] ~ dnorm(a[i] + b[i] * x[j], 1 / sigma^2) }
        a[i] ~ dnorm(mean.a, 1 / sd.a^2)
        b[i] ~ dnorm(mean.b, 1 / sd.b^2)
      }
      mean.a ~ dnorm(0, 0.01); sd.a ~ dexp(1)
      mean.b ~ dnorm(0, 0.01); sd.b ~ dexp(1)
      sigma ~ dexp(1)
    }"""
    data = {"Y": roots, "x": roots["week"]}
    fit = jb.jags(data, "sd.*", model_code=code, n_iter=10, n_burnin=0, seed=seed)
    assert fit.to_dataframe()[["sd.a", "sd.b"]].min().min() > 1e-6
