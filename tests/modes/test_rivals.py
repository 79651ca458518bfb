"""The search finds rival modes and plateaus, and the verdict minds them."""

import re

import numpy as np
import pytest
from scipy import special, stats

import jagsbridge as jb

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.JagsBridgeWarning")


def quantiles(count):
    return stats.norm.ppf((np.arange(count) + 0.5) / count)


def fit_of(code, data, params, seed, **options):
    return jb.jags(data, params, model_code=f"model {{ {code} }}", seed=seed, n_jobs=1, **options)


def verdict(fit):
    return " ".join(repr(fit).split())


def chain_means(fit, node):
    return fit.to_dataframe()[node].groupby("chain").mean().to_numpy()


MIXTURE = """m[1] ~ dnorm(0, first); m[2] ~ dnorm(5, .1); w ~ dbeta(1, 1)
for (i in 1:N) { z[i] ~ dbern(w); y[i] ~ dnorm(m[z[i] + 1], 1) }"""


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(("first", "far"), [(0.1, 15 + quantiles(10)), (1, [60])])
def test_every_chain_is_in_a_mixtures_dominant_mode(seeds, optimize, first, far):
    y = np.r_[quantiles(30), 5 + quantiles(30), far]
    # The first component takes the two near clumps, whose sum is 150.
    for seed in seeds(2):
        fit = fit_of(MIXTURE, {"y": y, "first": first}, "m", seed, optimize=optimize)
        np.testing.assert_allclose(chain_means(fit, "m[1]"), 150 / (60 + first), atol=0.03)
        assert "have converged" in verdict(fit)


# The model, its data, a node, and that node's posterior mean and sd by quadrature.
RIVALS = {
    "swappable rates": (
        """for (i in 1:8) {
          y[i] ~ dnorm(log(10 * ka / (V * (ka - ke)) * (exp(-ke * t[i]) - exp(-ka * t[i]))), 100) }
        for (k in 1:3) { logs[k] ~ dnorm(0, .1) }
        ka <- exp(logs[1]); ke <- exp(logs[2]); V <- exp(logs[3]); faster <- ka > ke""",
        {"t": [0.5, 1, 2, 3, 4, 6, 8, 12], "y": [0.92, 1.31, 1.28, 1.13, 0.95, 0.56, 0.14, -0.65]},
        ("faster", 0.52, 0.5),
    ),
    "a plateau of full occupancy": (
        """a ~ dnorm(0, 1e-6); b ~ dnorm(0, 1e-6); full <- a > 10
        for (i in 1:N) { z[i] ~ dbern(ilogit(a)); y[i] ~ dbin(z[i] * ilogit(b), 3) }""",
        {"y": np.repeat([0, 1, 2, 3], [50, 25, 15, 6])},
        ("full", 0.3, 0.46),
    ),
    "heavy tails": (
        "m ~ dnorm(0, 1e-8); for (i in 1:4) { y[i] ~ dt(m, 1, 1) }",
        {"y": [0, 0.3, 100, 100.3]},
        ("m", 50.15, 50),
    ),
    "a spike at 0": ("s ~ dgamma(.001, .001); y ~ dpois(s + 3)", {"y": 10}, ("s", 1.03, 2.7)),
}


@pytest.mark.parametrize("kind", RIVALS)
def test_a_posterior_with_rival_modes_is_right_or_not_called_converged(seeds, kind):
    code, data, (node, mean, sd) = RIVALS[kind]
    for seed in seeds(2):
        fit = fit_of(code, data, node, seed + 3)
        is_right = abs(chain_means(fit, node).mean() - mean) < 0.2 * sd
        assert is_right or "have converged" not in verdict(fit)


@pytest.mark.parametrize("kind", RIVALS)
def test_chains_start_in_each_rival_mode(seeds, kind):
    code, data, (node, mean, _) = RIVALS[kind]
    fits = (fit_of(code, data, node, seed, n_iter=1, n_burnin=0, n_adapt=0) for seed in seeds(3))
    firsts = np.array([chain_means(fit, node) for fit in fits])
    # The first draw shows where a chain started, unless that one iteration took it to the other mode.
    assert ((firsts.min(axis=1) < mean) & (mean < firsts.max(axis=1))).mean() > 0.65


SQUARE = "for (i in 1:N) { y[i] ~ dnorm(m * m, 1) }; m ~ dnorm(centre, 1)"


def test_chains_that_all_miss_a_mode_have_not_converged_and_the_advice_works(tmp_path):
    # The prior's odds of m = 5 against m = -5 are exp(10 * 0.2), so the first has 88% of the mass.
    data = {"y": np.full(20, 25), "centre": 0.2}
    with pytest.warns(jb.ConvergenceWarning, match="miss a mode") as caught:
        fit = fit_of(SQUARE, data, "m", 1, inits={"m": -5})
    share, place = re.search(r"roughly (\d+)% .* m is about ([\d.]+)", str(caught[0].message)).groups()
    assert (int(share), float(place)) == (pytest.approx(100 * special.expit(2), abs=2), 5)
    assert fit.summary().loc["m", "r_hat"] < 1.01

    fit.save(tmp_path / "fit.nc")
    assert "miss a mode" in verdict(jb.load(tmp_path / "fit.nc").update(100))
    with pytest.warns(jb.ConvergenceWarning, match="miss a mode"):
        jb.autojags(fit)

    both = fit_of(SQUARE, data, "m", 1, inits=[{"m": -5}, {"m": 5}, {"m": 5}])
    assert "miss a mode" not in verdict(both)
    np.testing.assert_allclose(chain_means(both, "m"), [-5, 5, 5], atol=0.01)
    assert "have converged" in verdict(fit_of(f"{SQUARE} T(, 0)", data, "m", 1))


@pytest.mark.parametrize("centre", [0, -1])
def test_a_mirror_image_or_a_mode_of_no_mass_may_be_missed(centre):
    fit = fit_of(SQUARE, {"y": np.full(20, 25), "centre": centre}, "m", 1, inits={"m": -5})
    assert "have converged" in verdict(fit)


def test_a_mirror_image_is_missed_if_its_chain_leaves_it():
    code, y = "m ~ dnorm(0, 1e-8); for (i in 1:6) { y[i] ~ dt(m, 1, 1) }", [-50] * 3 + [50] * 3
    # From this far out on its slope, the second chain's first slice takes in both modes.
    fits = [
        fit_of(code, {"y": y}, "m", seed, n_chains=2, inits=[{"m": 50}, {"m": -900}]) for seed in range(6)
    ]
    merged = [fit for fit in fits if (fit.to_dataframe()["m"] > 0).all()]
    assert merged and all("miss a mode: roughly 50%" in verdict(fit) for fit in merged)


def test_a_sign_that_the_model_discards_is_shared_out_only_if_it_is_kept():
    code, y = "raw ~ dnorm(0, .01); for (i in 1:N) { y[i] ~ dnorm(abs(raw), 1) }", np.full(20, 5)
    assert set(chain_means(fit_of(code, {"y": y}, "raw", 1), "raw").round()) == {-5, 5}
    assert "have converged" in verdict(fit_of(f"{code}; s <- abs(raw)", {"y": y}, "s", 1))


def test_a_scale_does_not_stay_in_its_funnels_neck(seeds):
    code = """a ~ dnorm(0, .1); s ~ dexp(1); w ~ dbeta(1, 1); for (j in 1:2) { u[j] ~ dnorm(0, 1 / s^2) }
    for (i in 1:8) { z[i] ~ dbern(w); y[i] ~ dpois(z[i] * exp(a + u[g[i]])) }"""
    for seed in seeds(2):
        fit = fit_of(code, {"y": [0, 1, 3, 2, 0, 2, 1, 4], "g": [1, 2] * 4}, "s", seed + 7)
        assert chain_means(fit, "s").min() > 0.2
        assert chain_means(fit, "s").mean() == pytest.approx(0.61, abs=0.2)


@pytest.mark.parametrize("prior", ["dgamma(1.3, 1e-5)", "dunif(0, 1e6)"])
@pytest.mark.parametrize("optimize", [True, False])
def test_scales_start_at_the_scale_of_the_data(prior, optimize):
    rng = np.random.default_rng(1)
    effects = rng.normal(0, 4e4, 12)
    y = 1e5 + effects[:, None] + 1e4 * rng.standard_t(5, (12, 8))
    code = f"""for (j in 1:12) {{ u[j] ~ dnorm(0, between^-2); within[j] ~ dgamma(4, 4 / typical)
      for (i in 1:8) {{ y[j, i] ~ dt(a + u[j], within[j]^-2, 5) }} }}
    a ~ dnorm(1e5, 1e-11); between ~ {prior}; typical ~ {prior}"""
    fit = fit_of(code, {"y": y}, "between typical", 1, n_iter=1, n_burnin=0, n_adapt=0, optimize=optimize)
    for node, size in (("between", effects.std()), ("typical", 1e4)):
        assert np.abs(np.log(chain_means(fit, node) / size)).max() < np.log(3)
