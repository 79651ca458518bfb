"""Which rewrites apply, and that users see only their own model."""

import re

import numpy as np
import pytest

import jagsbridge as jb

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(200), RNG.normal(2000, 10, 200)])
Y = RNG.normal(X @ [-990, 0.5])
GROUP = np.arange(200) % 10 + 1
PRIORS = "for (k in 1:2) { b[k] ~ dnorm(0, 1.0E-10) }; tau ~ dgamma(0.001, 0.001)"


def kinds(fit):
    return set(re.findall(r"(?m)^  ([a-z ]+): ", fit.explain().partition("Rewrites:")[2]))


def fit_of(likelihood, params=("b", "tau"), rest=PRIORS, data=None, **settings):
    code = f"model {{ for (i in 1:N) {{ {likelihood} }}; {rest} }}"
    data = {"y": Y, "X": X, "x": X[:, 1], "group": GROUP, "N": 200} | (data or {})
    return jb.jags(data, params, model_code=code, **{"seed": 1} | settings)


@pytest.mark.parametrize(
    "likelihood",
    [
        "y[i] ~ dnorm(inprod(X[i, ], b[]), tau)",
        "y[i] ~ dnorm(mu[i], tau); mu[i] <- b[1] + x[i] * b[2]",
        "y[i] ~ dnorm(X[i, 1:2] %*% b, 1 / pow(pow(tau, -0.5), 2))",
        "y[i] ~ dnorm(sum(part[i, ]), tau); for (k in 1:2) { part[i, k] <- X[i, k] * b[k] }",
        "y[i] ~ dnorm((2 * b[1] - (-2) * b[2] * x[i]) / 2, tau)",
    ],
)
def test_a_regression_is_compressed_however_it_is_spelled(likelihood):
    fit = fit_of(likelihood)
    assert "200 normal rows of y by 3 sufficient statistics" in fit.explain()
    estimate, [squares], *_ = np.linalg.lstsq(X, Y)
    errors = np.sqrt(np.diag(np.linalg.inv(X.T @ X)) * squares / 196)
    table = fit.summary("b")
    np.testing.assert_array_less(np.abs(table["mean"] - estimate) / errors, 0.1)
    np.testing.assert_allclose(table["sd"], errors, rtol=0.06)
    assert table["ess_bulk"].min() > 2000


def test_optimize_false_gives_jags_the_model_as_written():
    text = fit_of("y[i] ~ dnorm(b[1] + b[2] * x[i], tau)", optimize=False).explain()
    assert "y[i] ~ dnorm(b[1] + b[2] * x[i], tau)" in text
    assert "Rewrites:\n  none" in text


def test_kept_nodes_are_worked_out_afterwards_from_the_same_draws():
    likelihood = "y[i] ~ dnorm(mu[i], tau); mu[i] <- inprod(X[i, ], b); again[i] ~ dnorm(mu[i], tau)"
    fit = fit_of(likelihood, ["b", "tau", "mu", "again"])
    draws = fit.idata.posterior
    assert "again" not in fit.explain().partition("BUGS code")[2]
    np.testing.assert_allclose(draws["mu"], draws["b"].values @ X.T)
    standardised = (draws["again"].values - draws["mu"].values) * np.sqrt(draws["tau"].values[..., None])
    assert standardised.std() == pytest.approx(1, abs=0.01)


def test_a_kept_node_that_is_undefined_at_some_draws_is_reported():
    with pytest.warns(jb.JagsBridgeWarning, match=r"log\(m\).*q is undefined in [45]\d\.\d% of the draws"):
        fit = jb.jags(
            {"y": 0}, "m q", model_code="model { y ~ dnorm(m, 1); m ~ dnorm(0, 1); q <- log(m) }", seed=1
        )
    draws = fit.to_dataframe()
    assert (draws["q"].isna() == (draws["m"] < 0)).all()


def test_a_mean_that_is_not_linear_is_compressed_by_its_distinct_values():
    rest = "for (j in 1:10) { z[j] ~ dnorm(0, 1) }; m ~ dnorm(0, 0.01); s ~ dunif(0, 9); tau ~ dgamma(1, 1)"
    fit = fit_of("y[i] ~ dnorm(m + s * z[group[i]], tau)", "tau", rest)
    assert "200 normal rows of y by 11 sufficient statistics" in fit.explain()
    assert fit.summary().loc["tau", "mean"] == pytest.approx(1 / Y.var(), rel=0.06)


@pytest.mark.filterwarnings("ignore:.*is far from the data")
def test_a_perfect_fit_is_left_alone():
    rest = "m ~ dnorm(0, 1); tau ~ dgamma(2, 1)"
    fit = fit_of("y[i] ~ dnorm(m, tau)", "tau", rest, {"y": np.zeros(200)})
    assert "compress" not in kinds(fit)
    assert fit.summary().loc["tau", "mean"] == pytest.approx(101.5, rel=0.02)


def test_equal_bernoulli_rows_keep_the_conjugate_answer():
    y = np.random.default_rng(1).binomial(1, GROUP / 11)
    fit = fit_of("y[i] ~ dbern(p[group[i]])", "p", "for (j in 1:10) { p[j] ~ dbeta(1, 1) }", {"y": y})
    np.testing.assert_allclose(fit.summary("p")["mean"], (np.bincount(GROUP, y)[1:] + 1) / 22, atol=0.01)


@pytest.mark.parametrize(
    "outcome",
    [
        "y[i] ~ dnegbin(5 / (5 + m[i]), 5)",
        "y[i] ~ dpois(m[i] * w[i]); w[i] ~ dbern(0.9)",
        "seen[i] ~ dbern(0.9 * m[i] / (1 + m[i]))",
    ],
)
def test_a_predictor_behind_any_outcome_is_whitened(outcome):
    rng = np.random.default_rng(1)
    data = {"y": rng.poisson(3, 200), "seen": rng.integers(2, size=200), "x": rng.normal(20, 1, 200)}
    rest = "a ~ dnorm(0, 0.01); b ~ dnorm(0, 0.01)"
    fit = fit_of(f"{outcome}; log(m[i]) <- a + b * x[i]", ["a", "b"], rest, data, n_iter=1200)
    assert fit.summary(["a", "b"])["ess_bulk"].min() > 300


@pytest.mark.parametrize("noise", [1, 1e-5])
def test_initial_values_choose_the_mode_through_a_change_of_coordinates(noise):
    y = np.random.default_rng(1).normal(9 + GROUP / 4, noise)
    rest, inits = "a ~ dnorm(0, 0.01); b ~ dnorm(0, 0.01)", [{"a": -3, "b": 0.25}, {"a": 3, "b": 0.25}]
    likelihood = f"y[i] ~ dlogis(a^2 + b * group[i], {1 / noise})"
    fit = fit_of(likelihood, ["a", "b"], rest, {"y": y}, n_chains=2, inits=inits)
    np.testing.assert_allclose(fit.idata.posterior["a"].mean("draw"), [-3, 3], atol=0.1)


def test_close_cut_points_do_not_cost_a_model_its_rewrites():
    rest = f"{PRIORS}; for (k in 2:3) {{ cut[k] ~ dnorm(0, 1) }}; cut[1] <- 1; grade ~ dordered.logit(0, cut)"
    inits = {"cut": [None, 1.0000001, 1.0000002]}
    fit = fit_of("y[i] ~ dnorm(b[1] + b[2] * x[i], tau)", rest=rest, data={"grade": 2}, inits=inits)
    assert "compress" in kinds(fit)


def test_states_that_the_data_settle_stay_out_of_the_deviance():
    code = """model {
      z[1] ~ dbern(phi)
      for (t in 2:4) { z[t] ~ dbern(phi * z[t - 1]) }
      for (t in 1:4) { chance[t] <- 0.5 * z[t]; y[t] ~ dbern(chance[t]) }
      phi ~ dbeta(1, 1)
    }"""
    fit = jb.jags({"y": [0, 0, 1, 0]}, ["phi", "z"], model_code=code, n_iter=6000, seed=1)
    assert "Summed out the 4 states of z" in fit.explain()
    # The posterior of phi is proportional to phi^3 (1 - phi / 2).
    means = fit.summary()["mean"]
    assert means["phi"] == pytest.approx((1 / 5 - 1 / 12) / (1 / 4 - 1 / 10), abs=0.015)
    np.testing.assert_allclose(means[["z[1]", "z[2]", "z[3]", "z[4]"]], [1, 1, 1, 2 / 3], atol=0.04)
    draws = fit.update(300).to_dataframe()
    np.testing.assert_allclose(draws["deviance"], 2 * np.log(2) * (3 + draws["z[4]"]))


def test_a_model_whose_every_state_is_settled_still_fits():
    fit = jb.jags({"y": 1}, "z", model_code="model { z ~ dbern(0.3); y ~ dbern(0.5 * z) }", seed=1)
    assert "z, since the sum would depend on no parameter" in fit.explain()
    np.testing.assert_allclose(fit.summary()["mean"], [1, 2 * np.log(2)])


def test_a_well_parted_mixture_has_the_means_of_its_parts():
    rng = np.random.default_rng(1)
    y = np.concatenate([rng.normal(-5, 1, 60), rng.normal(5, 0.5, 140)])
    rest = "for (k in 1:2) { mu[k] ~ dnorm(10 * k - 15, 0.1); tau[k] ~ dgamma(1, 1) }"
    likelihood = "y[i] ~ dnorm(mu[z[i]], tau[z[i]]); z[i] ~ dcat(c(1, 1))"
    fit = fit_of(likelihood, "mu", rest, {"y": y}, inits={"mu": [-5, 5]})
    np.testing.assert_allclose(fit.summary("mu")["mean"], [y[:60].mean(), y[60:].mean()], atol=0.02)


@pytest.mark.usefixtures("without_blocks")
def test_names_that_the_rewrites_like_may_be_the_users_own():
    rest = "k ~ dnorm(0, 1.0E-10); whitened ~ dnorm(0, 1.0E-10); y.qr ~ dgamma(1, 1)"
    fit = fit_of("y[i] ~ dnorm(k + whitened * x[i], y.qr)", "whitened", rest)
    assert "decorrelate" in kinds(fit)
    assert fit.summary().loc["whitened", "mean"] == pytest.approx(np.linalg.lstsq(X, Y)[0][1], abs=0.001)
