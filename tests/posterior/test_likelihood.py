import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import jagsbridge as jb
from jagsbridge import memory

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")

VECTORS = np.random.default_rng(0).normal(size=(6, 2))
MODELS = {
    "truncated": (
        "for (i in 1:3) { y[i] ~ dnorm(m, 1) T(0, 4); k[i] ~ dpois(exp(m)) T(1, ) }",
        {"y": [0.2, 1, 3], "k": [1, 2, 4]},
    ),
    "missing": ("for (i in 1:3) { y[i] ~ dt(m, 1, 4) }", {"y": [0.2, None, 3]}),
    "multivariate": (
        "for (i in 1:6) { y[i, 1:2] ~ dmnorm(c(m, m), P) }; P ~ dwish(R, 3)",
        {"y": VECTORS, "R": np.eye(2)},
    ),
    "multinomial": ("y ~ dmulti(p, 9); p ~ ddirch(c(1, 1, 1)); z ~ dnorm(m, 1)", {"y": [2, 3, 4], "z": 1}),
    "states that are not summed out": (
        "for (i in 1:4) { y[i] ~ dnorm(c[z[i]] + m, 1); z[i] ~ dpois(1) T(1, 2) }",
        {"y": [0, 0.5, 3, 4], "c": [0, 3]},
    ),
}


def small(body, data, params="m", **settings):
    code = f"model {{ {body}; m ~ dnorm(0, 1) }}"
    return jb.jags(data, params, model_code=code, **{"n_iter": 400, "seed": 1} | settings)


def deviance_from_pointwise(fit):
    terms = (found.values.reshape(*found.shape[:2], -1) for found in fit.log_likelihood().values())
    return -2 * sum(np.nansum(found, axis=2) for found in terms)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", ["regression", "growth", "germination", "germination_additive"])
def test_the_log_likelihood_sums_to_jags_deviance_on_the_shipped_models(example, name, optimize):
    fit = jb.jags(*example(name), n_iter=200, seed=1, optimize=optimize)
    np.testing.assert_allclose(deviance_from_pointwise(fit), fit.idata.posterior["deviance"], rtol=1e-8)


@pytest.mark.parametrize("name", MODELS)
def test_the_log_likelihood_sums_to_jags_deviance_on_unusual_nodes(name):
    fit = small(*MODELS[name])
    np.testing.assert_allclose(deviance_from_pointwise(fit), fit.idata.posterior["deviance"], rtol=1e-8)


def test_a_multivariate_node_is_one_labelled_observation():
    body, data = MODELS["multivariate"]
    frame = pd.DataFrame(VECTORS, pd.Index(list("abcdef"), name="unit"), ["left", "right"])
    fit = small(body, data | {"y": frame})
    assert fit.log_likelihood()["y"].dims == ("chain", "draw", "unit")
    assert "log_likelihood" in fit.idata.children


@pytest.mark.filterwarnings("ignore:LOO is unreliable")
@pytest.mark.parametrize(("name", "count"), [("missing", 2), ("truncated", 6), ("multinomial", 2)])
def test_loo_counts_each_observation_once(name, count):
    assert small(*MODELS[name]).loo().n_data_points == count


def test_a_censored_time_contributes_its_survival_probability(example):
    table, params, model = example("survival")
    fit = jb.jags(table, params, model, n_iter=200, seed=1)
    alpha, beta, shape = (fit.idata.posterior[name].values[..., None] for name in params)
    law = stats.weibull_min(shape, scale=np.exp(-(alpha + beta * table["treated"].to_numpy()) / shape))
    expected = np.where(table["censored"], law.logsf(table["follow_up"]), law.logpdf(table["time"]))
    np.testing.assert_allclose(fit.log_likelihood()["time"], expected, rtol=1e-8)
    deviance = -2 * expected.sum(axis=2)
    assert fit.dic().mean_deviance == pytest.approx(deviance.mean())
    assert fit.dic("plugin").penalty == pytest.approx(3, abs=1.5)


def test_an_interval_of_counts_has_the_probability_of_its_members():
    fit = small("bin ~ dinterval(k, c(1, 4)); k ~ dpois(exp(m))", {"bin": 1})
    law = stats.poisson(np.exp(fit.idata.posterior["m"]))
    np.testing.assert_allclose(np.exp(fit.log_likelihood()["bin"]), law.cdf(4) - law.cdf(1))


@pytest.mark.filterwarnings("ignore:LOO is unreliable")
def test_loo_agrees_with_nine_exact_refits(example):
    table, params, model = example("regression")
    settings = {"n_iter": 8000, "n_thin": 1, "seed": 1}
    exact = []
    for row in table.itertuples():
        draws = jb.jags(table.drop(row.Index), params, model, **settings).to_dataframe()
        density = stats.norm.logpdf(row.growth, draws["a"] + draws["b"] * row.tannin, draws["sigma"])
        exact.append(logsumexp(density, b=1 / len(density)))
    loo = jb.jags(table, params, model, **settings).loo()
    good = loo.pareto_k.values < loo.good_k
    assert good.sum() >= 7
    assert loo.elpd_i.values[good] == pytest.approx(np.array(exact)[good], abs=0.08)


def test_loo_says_when_it_is_unreliable():
    with pytest.warns(jb.JagsBridgeWarning, match="LOO is unreliable: Pareto k"):
        small("for (i in 1:4) { y[i] ~ dnorm(u[i], 100); u[i] ~ dnorm(m, 1) }", {"y": [0, 1, 2, 3]}).loo()
    body = "for (i in 1:4) { y[i] ~ dbern(z[i] * ilogit(m)); z[i] ~ dpois(1) T(, 1) }"
    sites = small(body, {"y": [0, 1, 0, 1]})
    with pytest.warns(jb.JagsBridgeWarning, match="LOO is unreliable") as caught:
        sites.loo()
    assert any("rule out values of `z`" in str(warning.message) for warning in caught)


def test_draws_in_a_temporary_file_are_extended_and_saved(example, monkeypatch, tmp_path):
    data, _, model = example("growth")
    monkeypatch.setattr(memory, "MOST_BYTES_IN_MEMORY", 50_000)
    fit = jb.jags(data, ["sigma", "beta"], model, n_iter=700, seed=1).update(n_iter=333)
    fit.save(tmp_path / "fit.nc")
    fit = jb.load(tmp_path / "fit.nc")
    np.testing.assert_allclose(deviance_from_pointwise(fit), fit.idata.posterior["deviance"])


def test_the_log_likelihood_needs_little_more_memory_than_its_result(example):
    _, params, model = example("regression")
    x, y = np.random.default_rng(0).normal(size=(2, 2000))
    fit = jb.jags({"tannin": x, "growth": y}, params, model, seed=1)
    tracemalloc.start()
    size = fit.log_likelihood().nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * size


def test_loo_warns_of_counts_that_were_not_summed_out_and_is_right_once_the_model_does_it():
    data = {"y": [2, 4, 3, 5, 1, 3]}
    latent = small("for (i in 1:6) { y[i] ~ dbin(0.5, n[i]); n[i] ~ dpois(6 * exp(m / 9)) T(, 40) }", data)
    assert "by LOO, unless that warns" in str(latent.dic())
    with pytest.warns(jb.JagsBridgeWarning, match="LOO is unreliable") as caught:
        latent.loo()
    assert any("rule out values of `n`" in str(warning.message) for warning in caught)
    summed = small("for (i in 1:6) { y[i] ~ dpois(3 * exp(m / 9)) }", data)
    assert summed.loo().elpd == pytest.approx(stats.poisson.logpmf(data["y"], 3).sum(), abs=0.3)
