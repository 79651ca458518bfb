"""update, autojags and the limits of memory."""

import shutil
import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import jagsbridge as jb
from jagsbridge import memory

GIBBS = "model { m ~ dnorm(0, t); t ~ dgamma(2, 2); y ~ dnorm(m, 1) }"
# Single-site updates move along the ridge a + b = 0 in steps of about 0.1. Marginally, a is N(0, 1/2).
RIDGE = "model { a ~ dt(0, 1, 1000); b ~ dt(0, 1, 1000); y ~ dnorm(a + b, 200) }"


def gibbs(params="m t", **settings):
    return jb.jags({"y": 1}, params, model_code=GIBBS, seed=1, n_burnin=100, optimize=False, **settings)


def test_update_gives_the_draws_of_one_longer_run_and_leaves_the_old_fit():
    short = gibbs(n_iter=1000, n_thin=3)
    longer, whole = short.update(300).update(600), gibbs(n_iter=1900, n_thin=3)
    assert longer.to_dataframe().equals(whole.to_dataframe())
    assert longer.settings == whole.settings
    assert len(short.to_dataframe()) == 900


@pytest.mark.parametrize("optimize", [True, False])
def test_unmonitored_draws_stay_with_their_iterations(monkeypatch, optimize):
    monkeypatch.setattr(memory, "MOST_BYTES_IN_MEMORY", 1000)
    fit = jb.jags({"y": 1}, "deviance", model_code=GIBBS, seed=1, n_iter=802, optimize=optimize)
    for n_iter in (333, 1001):
        fit = fit.update(n_iter).discard(7)
        np.testing.assert_allclose(-2 * fit.log_likelihood()["y"], fit.idata.posterior["deviance"])


def test_an_update_of_a_rewritten_model_has_the_same_posterior(example):
    fit = jb.jags(*example("regression"), seed=1).update(4000)
    later = fit.idata.posterior.isel(draw=slice(1000, None))
    assert [later[name].mean() for name in "ab"] == pytest.approx([11.7556, -1.2167], abs=0.04)
    assert later["deviance"].mean() == pytest.approx(36.4, abs=0.3)


@pytest.mark.parametrize("n_adapt", [0, None])
def test_an_update_mixes_as_well_as_the_run_that_its_burn_in_tuned(run, n_adapt):
    code = "m ~ dunif(-1.0E6, 1.0E6); y ~ dt(m, 1.0E-8, 30)"
    draws = run(code, {"y": 0}, "m", n_iter=2000, n_adapt=n_adapt).update(1000).idata.posterior["m"].values
    steps = np.diff(draws[:, 1000:])
    # Independent draws differ by sqrt(2) sds.
    assert steps.std() == pytest.approx(1e4 * np.sqrt(2 * 30 / 28), rel=0.3)


def test_an_update_of_a_model_with_no_data_draws_afresh():
    draws = jb.jags({}, "x", model_code="model { x ~ dnorm(0, 1) }", seed=1).update(1000).to_dataframe()
    assert draws["x"].nunique() == 6000


@pytest.mark.filterwarnings("ignore:.*not identified")
def test_autojags_runs_until_the_targets_hold_in_bounded_memory():
    fit = jb.autojags({"y": 0}, "a b", model_code=RIDGE, seed=1, optimize=False)
    table, settings = fit.summary(), fit.settings
    assert table["r_hat"].max() <= 1.01 and table[["ess_bulk", "ess_tail"]].min(axis=None) >= 400
    assert table.loc["a", "sd"] == pytest.approx(0.5**0.5, rel=0.1)
    assert settings.n_iter > 20_000
    assert fit.idata.posterior.sizes["draw"] == pytest.approx(settings.n_draws, abs=2)
    assert settings.n_draws <= 4000


@pytest.mark.filterwarnings("ignore:.*not identified")
def test_autojags_discards_an_early_stretch_that_had_not_converged():
    inits = [{"a": far, "b": -far} for far in (-25, 20, 25)]
    fit = jb.autojags(
        {"y": 0}, "a", model_code=RIDGE, inits=inits, n_burnin=0, n_adapt=0, seed=1, optimize=False
    )
    assert fit.settings.n_burnin > 0 and fit.to_dataframe()["a"].abs().max() < 4


def test_autojags_stops_at_once_when_it_can_and_allows_a_long_burn_in():
    fit = jb.autojags(
        {"y": 7}, "p", model_code="model { p ~ dbeta(1, 1); y ~ dbin(p, 20) }", n_burnin=5000, seed=1
    )
    assert fit.settings.n_iter == 6000
    assert stats.kstest(fit.to_dataframe()["p"], stats.beta(8, 14).cdf).pvalue > 0.001


@pytest.mark.parametrize("max_iter", [8, 3000])
@pytest.mark.filterwarnings("ignore:.*not identified")
def test_autojags_warns_at_max_iter(max_iter):
    with pytest.warns(jb.ConvergenceWarning, match="stopped at max_iter"):
        fit = jb.autojags({"y": 0}, "a", model_code=RIDGE, seed=1, optimize=False, max_iter=max_iter)
    assert fit.settings.n_iter == max_iter


def test_autojags_names_a_wrong_argument():
    with pytest.raises(TypeError, match="nburnin"):
        jb.autojags({"y": 1}, "m", model_code=GIBBS, nburnin=10)
    with pytest.raises(ValueError, match="rhat must be above 1"):
        jb.autojags({"y": 1}, "m", model_code=GIBBS, rhat=0.99)


def test_an_update_that_cannot_fit_in_memory_is_refused(monkeypatch):
    fit = gibbs()
    monkeypatch.setattr(memory, "available_bytes", lambda: 1e8)
    with pytest.raises(jb.JagsBridgeError, match="times fewer draws"):
        fit.update(1e8)


def test_the_size_of_a_model_that_only_jags_can_follow_is_found_by_trial(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 1e8)
    code = "model { e <- mexp(A); for (i in 1:1000) { x[i] ~ dnorm(e[1, 1], 1) } }"
    with pytest.raises(ValueError, match=r"take 2\.40 GB.*n_thin="):
        jb.jags({"A": np.eye(2)}, "x", model_code=code, modules="msm", n_iter=2e5, n_thin=1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_under_a_memory_cap_the_suggested_thinning_works_and_the_peak_is_bounded():
    code = """if True:
        import re, resource, psutil, jagsbridge as jb
        model = "model { m ~ dnorm(0, 1); y ~ dnorm(m, 1); for (i in 1:2000) { mu[i] <- m * i } }"
        call = dict(data={"y": 1}, params="mu", model_code=model, n_burnin=0, seed=1)
        jb.jags(**call, n_iter=300)
        before = psutil.Process().memory_info()
        resource.setrlimit(resource.RLIMIT_AS, (before.vms + 500_000_000, resource.RLIM_INFINITY))
        try:
            jb.jags(**call, n_iter=12_000, n_thin=1)
        except ValueError as error:
            print(error)
            n_thin = int(re.search(r"n_thin=(\\d+)", str(error))[1])
        for optimize in (True, False):
            kept = jb.jags(**call, n_iter=12_000, n_thin=n_thin, optimize=optimize).idata.posterior.nbytes
        peak = 1024 * int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
        print((peak - before.rss) / kept)
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stderr == ""
    refusal, ratio = done.stdout.splitlines()
    assert "would take 0.58 GB" in refusal
    assert float(ratio) < 2.5


@pytest.mark.parametrize("params", ["psi", "psi occupied"])
def test_the_rewrites_and_the_draws_are_the_same_in_memory_and_on_disk(monkeypatch, params):
    code = """model {
      for (i in 1:60) { z[i] ~ dbern(psi); e[i] ~ dnorm(0, 4); y[i] ~ dbin(z[i] * ilogit(e[i]), 3) }
      psi ~ dbeta(1, 1); occupied <- sum(z) + mean(e)
    }"""
    call = {"data": {"y": np.arange(60) % 3}, "model_code": code, "seed": 1}
    whole = jb.jags(params="psi occupied z e", **call)
    monkeypatch.setattr(memory, "MOST_BYTES_IN_MEMORY", 100_000)
    mapped = jb.jags(params=params, **call)
    assert mapped.explain() == whole.explain()
    assert mapped.to_dataframe().equals(whole.to_dataframe()[[*params.split(), "deviance"]])


def test_a_monitored_node_is_computed_from_draws_on_disk(monkeypatch):
    code = """model {
      for (i in 1:60) { u[i] ~ dnorm(m, 1); y[i] ~ dnorm(u[i], 1) }
      m ~ dnorm(0, 1); middle <- mean(u[1:30])
    }"""
    call = {"data": {"y": np.arange(60) % 3}, "model_code": code, "seed": 1}
    whole = jb.jags(params="u", **call).idata.posterior["u"]
    monkeypatch.setattr(memory, "MOST_BYTES_IN_MEMORY", 100_000)
    middle = jb.jags(params="middle", **call).idata.posterior["middle"]
    np.testing.assert_allclose(middle, whole.values[..., :30].mean(axis=2))


WIDE = "model { m ~ dnorm(0, 1); s <- 2 * m; for (i in 1:N) { u[i] ~ dnorm(m, 1); y[i] ~ dnorm(u[i], 1) } }"


@pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")
def test_unmonitored_draws_that_are_many_never_come_into_memory_whole():
    jb.jags({"y": [0, 1]}, "s", model_code=WIDE, seed=1)
    tracemalloc.start()
    try:
        fit = jb.jags(
            {"y": np.arange(4000) % 3}, "s u[1]", model_code=WIDE, n_iter=3100, n_burnin=100, n_thin=1, seed=1
        )
        total = fit.discard(1).derive(total="sum(u)").idata.posterior["total"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert total.shape == (3, 2999) and total.mean() == pytest.approx(4000, rel=0.01)
    assert peak < 8 * 3 * 3000 * 4000


def test_too_little_disk_for_the_unmonitored_draws_is_refused(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=60_000_000))
    with pytest.raises(ValueError, match=r"0\.10 GB.*n_thin.*TMPDIR"):
        jb.jags({"y": np.zeros(4000)}, "m", model_code=WIDE)
