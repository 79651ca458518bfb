"""One seed gives one set of draws, wherever the chains run; and what happens when they fail."""

import multiprocessing
import os
import random
import re
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import jagsbridge as jb
from jagsbridge.engine import chain, workers
from jagsbridge.engine.resources import Resources
from jagsbridge.engine.runner import run_chains

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")


def same(first, second):
    return first.to_dataframe().equals(second.to_dataframe())


@pytest.fixture(scope="module", params=[("germination", True), ("growth", False)], ids=str)
def refit(request, example):
    name, optimize = request.param

    def fit(**resources):
        return jb.jags(*example(name), n_iter=400, n_thin=3, seed=5, optimize=optimize, **resources)

    return fit


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    local = distributed.LocalCluster(
        n_workers=1, threads_per_worker=3, host="127.0.0.1", dashboard_address=None, silence_logs=50
    )
    with local, distributed.Client(local) as client:
        yield client


@pytest.mark.parametrize("n_jobs", [1, 2, 7])
def test_n_jobs_does_not_change_the_draws(refit, n_jobs):
    assert same(refit(n_jobs=n_jobs), refit())


def test_executors_do_not_change_the_draws(refit):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
        assert same(refit(executor=processes), refit())
    with ThreadPoolExecutor(3) as threads:
        assert same(refit(executor=threads), refit())


def test_dask_with_threaded_workers_does_not_change_the_draws(refit, cluster):
    assert same(refit(executor=cluster), refit())


def test_dask_does_not_change_many_fits(coin, cluster):
    arguments = {"datasets": [{"y": y} for y in range(4)], "params": "p", "model_code": coin["model_code"]}
    local, remote = (jb.jags_many(**arguments, seed=1, executor=executor) for executor in (None, cluster))
    assert all(map(same, local, remote))


def test_dask_does_not_change_cross_validation(cluster):
    code = "model { m ~ dexp(1); for (i in 1:N) { y[i] ~ dpois(m) } }"
    fit = jb.jags({"y": [1, 0, 3, 2]}, "m", model_code=code, seed=1)
    assert fit.kfold(2, executor=cluster).elpd == fit.kfold(2).elpd


def test_a_killed_dask_worker_is_survived(coin, cluster):
    def die_in_the_next_chain():
        from jagsbridge.engine.chain import Chain

        Chain.advance = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        return os.getpid()

    (doomed,) = cluster.run(die_in_the_next_chain).values()
    assert same(jb.jags(**coin, executor=cluster), jb.jags(**coin))
    assert doomed not in cluster.run(os.getpid).values()


def test_calls_from_several_threads_do_not_disturb_each_other(refit):
    with ThreadPoolExecutor(3) as threads:
        fits = list(threads.map(lambda _: refit(n_jobs=1), range(3)))
    alone = refit()
    assert all(same(fit, alone) for fit in fits)


def test_no_two_chains_are_alike_even_from_one_start(coin):
    draws = jb.jags(**coin, n_chains=6, inits={"p": 0.5}).idata.posterior["p"].values
    assert np.abs(np.corrcoef(draws) - np.eye(6)).max() < 0.15


def test_unseeded_runs_differ_and_record_their_seed(coin):
    first, second = (jb.jags(**coin | {"seed": None}) for _ in range(2))
    assert not same(first, second)
    assert same(first, jb.jags(**coin | {"seed": first.seed}))


def test_global_random_state_is_untouched(coin):
    def states():
        return random.getstate(), str(np.random.get_bit_generator().state)

    before = states()
    jb.jags(**coin | {"seed": None}).update(10)
    assert states() == before


def test_burn_in_and_thinning_pick_exactly_their_iterations(coin):
    def draws(**settings):
        code = "model { m ~ dnorm(0, t); t ~ dgamma(2, 2); y ~ dnorm(m, 1) }"
        fit = jb.jags({"y": 1}, "m", model_code=code, seed=1, n_iter=500, optimize=False, **settings)
        return fit.idata.posterior["m"].values

    every = draws(n_burnin=0)
    np.testing.assert_array_equal(draws(n_burnin=17, n_thin=7), every[:, 17::7][:, :69])
    np.testing.assert_array_equal(draws(n_burnin=0, n_adapt=30)[:, :-30], every[:, 30:])


def test_a_crash_of_jags_is_reported_and_the_next_call_works(job, start, coin):
    code = "model { p ~ ddirch(c(1, 1)); for (i in 1:2) { y[i] ~ dcat(p) } }"
    run = run_chains(job(code, {"y": [0, 1]}, ["p"]), [start], Resources())
    assert run.failure.stage == "crashed"
    assert not jb.jags(**coin).cut_short


def test_a_killed_worker_is_an_error_that_keeps_the_draws(coin, when_shown, worker_processes):
    when_shown("Sampling", lambda: [worker.kill() for worker in worker_processes()])
    with pytest.raises(jb.SamplingError, match=r"Chain \d failed after iteration .* \(seed 1\)") as caught:
        jb.jags(**coin, n_iter=1e9, n_burnin=0, n_thin=1000, n_chains=1, progress=True)
    kept = caught.value.fit.idata.posterior["p"].values
    again = jb.jags(**coin, n_iter=1000 * kept.size, n_burnin=0, n_thin=1000, n_chains=1)
    np.testing.assert_array_equal(kept, again.idata.posterior["p"].values)


def test_workers_that_died_while_idle_are_replaced(coin, worker_processes):
    before = jb.jags(**coin)
    for worker in worker_processes():
        worker.kill()
    assert same(before, jb.jags(**coin))


def test_a_failure_names_its_iteration_and_keeps_every_draw_before_it(monkeypatch):
    # Only a failure in the first chunk is replayed, so the clock must not end that chunk sooner.
    monkeypatch.setattr(workers, "can_start_workers", lambda: False)
    monkeypatch.setattr(chain, "_SECONDS", 1000)
    code = "model { x ~ dnorm(0, 1); y ~ dnorm(x, 1.0E-6); z ~ dpois(3 - x) }"
    with pytest.raises(jb.SamplingError, match="Invalid parent values") as caught:
        jb.jags(
            {"y": 0},
            "x z",
            model_code=code,
            n_chains=1,
            n_iter=1e4,
            n_burnin=0,
            n_thin=1,
            seed=1,
            optimize=False,
        )
    iteration = int(re.search(r"iteration ([\d,]+)", str(caught.value))[1].replace(",", ""))
    fit = caught.value.fit
    assert fit.cut_short and len(fit.to_dataframe()) == iteration > 0
    with pytest.raises(jb.SamplingError):
        fit.update(1)


def test_a_broken_executor_is_a_sampling_error(coin):
    executor = ThreadPoolExecutor(1)
    executor.shutdown()
    with pytest.raises(jb.SamplingError, match="after shutdown"):
        jb.jags(**coin, executor=executor)


def test_progress_shows_the_phase_and_the_time_left_only_when_wanted(coin, capsys):
    jb.jags(**coin)
    assert capsys.readouterr() == ("", "")
    jb.jags(**coin, progress=True)
    assert re.search(r"Compiling: +0%.*Sampling: 100%.* left", capsys.readouterr().err, re.DOTALL)


def test_a_terminal_sees_signs_of_life_before_any_chain_reports(coin, when_shown):
    seen = threading.Event()
    when_shown("gone", seen.set)
    with ThreadPoolExecutor(1) as executor:
        blocker = executor.submit(seen.wait, 60)
        jb.jags(**coin, executor=executor)
    assert blocker.result()


@pytest.mark.parametrize(
    "wrong",
    [
        {"n_iter": 10.5},
        {"n_iter": float("nan")},
        {"n_burnin": 2000},
        {"n_thin": 0},
        {"n_chains": True},
        {"n_adapt": -1},
        {"seed": np.inf},
        {"seed": "1"},
        {"n_jobs": 0},
        {"executor": ThreadPoolExecutor},
        {"checkpoint": True},
        {"modules": "mixx"},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(coin, wrong):
    with pytest.raises(ValueError, match=next(iter(wrong)).removesuffix("s")):
        jb.jags(**coin | wrong)


def test_ctrl_c_keeps_the_draws_of_a_summed_out_model_with_their_states(example, when_shown):
    data, _, model = example("occupancy")
    when_shown("Sampling", lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.warns(jb.JagsBridgeWarning) as caught:
        fit = jb.jags(data, "z", model, n_iter=1e7, n_burnin=0, n_thin=10, n_chains=1, seed=1, progress=True)
    assert any("interrupted" in str(warning.message) for warning in caught)
    assert "Summed out" in fit.explain()
    is_seen = np.nansum(data["y"], axis=1) > 0
    np.testing.assert_array_equal(fit.idata.posterior["z"].values[..., is_seen], 1)
    assert np.isfinite(fit.idata.posterior["deviance"]).all()
