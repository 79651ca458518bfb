"""One chain in this process, and the facts about JAGS that the engine relies on."""

import itertools
import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from jagsbridge.engine import chain
from jagsbridge.engine.console import Console, JagsFailure, configure, extension
from jagsbridge.engine.messages import Monitor, State, seeded_stream

LEAVES = """model {
  mu ~ dt(0, 1, 4); s ~ dunif(0, 5)
  for (i in 1:4) { y[i] ~ dnorm(mu, 1 / s^2) }
  new ~ dnorm(mu, 1); unwatched ~ dunif(mu - 0.001, mu + 0.001)
}"""
Y = {"y": [0.3, -1, 2, np.nan]}


def started(job, state):
    console = Console(job)
    console.start(state)
    return console


@pytest.mark.parametrize("n_thin", [1, 3, 50])
@pytest.mark.parametrize("tick", [0.001, 0.02, 0.1, 0.2])
def test_draws_are_those_of_one_unbroken_run_however_the_clock_cuts_it(job, start, monkeypatch, n_thin, tick):
    names = ["mu", "new", "y"]
    task = job(LEAVES, Y, names, n_draws=40, n_burnin=37, n_thin=n_thin, n_adapt=23)
    console = started(task, start)
    console.update(23 + 37)
    console.stop_tuning()
    console.watch(names, n_thin)
    console.update(40 * n_thin)
    expected = console.collect(names)

    clock = itertools.accumulate(iter(np.random.default_rng(1).exponential, None))
    clocks = SimpleNamespace(monotonic=lambda: tick * next(clock), thread_time=lambda: 0)
    monkeypatch.setattr(chain, "time", clocks)
    one_cell = Monitor("y", np.array([3]))
    chunk = chain.run_whole(replace(task, monitors=(*task.monitors, one_cell)), start)

    for name, draws in zip(names, chunk.draws, strict=False):
        np.testing.assert_array_equal(draws, expected[name])
    np.testing.assert_array_equal(chunk.draws[3], expected["y"][:, 3:])
    assert (chunk.setup.n_adapt, chunk.state.iteration) == (23, 37 + 40 * n_thin)


def test_the_default_tuning_is_part_of_the_burn_in_and_lengthens_only_a_short_one(job, start):
    def draws(**settings):
        return chain.run_whole(job(LEAVES, Y, ["mu"], **settings), start).draws[0]

    needed = chain.run_whole(job(LEAVES, Y, ["mu"]), start).setup.n_adapt
    np.testing.assert_array_equal(draws(n_burnin=300), draws(n_burnin=300, n_adapt=0))
    np.testing.assert_array_equal(draws(n_burnin=10), draws(n_burnin=needed, n_adapt=0))


def test_tuning_goes_on_until_jags_is_content_and_is_skipped_when_nothing_tunes(job, start):
    assert 50 <= chain.run_whole(job(LEAVES, Y, ["mu"]), start).setup.n_adapt < chain.MAX_ADAPT
    conjugate = job("model { p ~ dbeta(1, 1); y ~ dbern(p) }", {"y": 1}, ["p"])
    assert chain.run_whole(conjugate, start).setup.n_adapt == 0


def test_a_dumped_state_continues_the_chain(job, start):
    task = job("model { m ~ dnorm(0, t); t ~ dgamma(2, 2); y ~ dnorm(m, 1) }", {"y": 1}, ["m"])
    half = replace(task, n_draws=100)
    rest = chain.run_whole(half, replace(chain.run_whole(half, start).state, iteration=0))
    np.testing.assert_array_equal(rest.draws[0], chain.run_whole(task, start).draws[0][100:])


def test_a_state_restores_although_its_unwatched_leaves_are_stale(job, start):
    task = job(LEAVES, Y, ["mu"])
    state = chain.run_whole(task, start).state
    assert abs(state.values["unwatched"] - state.values["mu"]) > 0.001
    assert chain.run_whole(task, replace(state, iteration=0)).failure is None


def test_nan_is_missing_on_the_way_in_and_undefined_on_the_way_out(job, start):
    code = "model { y[1] ~ dnorm(5, 100); y[2] ~ dnorm(5, 100); r[1, 1] <- 1; r[2, 1] <- 2; r[2, 3] <- 3 }"
    y, ragged = chain.run_whole(job(code, {"y": [4, np.nan]}, ["y", "r"]), start).draws
    assert y.mean(axis=0) == pytest.approx([4, 5], abs=0.03)
    np.testing.assert_array_equal(ragged[0], [[1, np.nan, np.nan], [2, np.nan, 3]])


def test_seeds_beyond_31_bits_give_their_own_streams(job):
    task = job("model { x ~ dnorm(0, 1) }", {}, ["x"], n_draws=1)
    streams = [seeded_stream(np.random.SeedSequence(seed)) for seed in (0, 2**31, 2**31 + 1, 2**32, 2**70)]
    assert len({chain.run_whole(task, State({}, stream)).draws[0].item() for stream in streams}) == 5


def test_the_deviance_is_minus_twice_the_log_likelihood(job, start):
    task = job("model { m ~ dnorm(0, 1); y ~ dnorm(m, 1) }", {"y": 1}, ["m", "deviance"])
    m, deviance = chain.run_whole(task, start).draws
    np.testing.assert_allclose(deviance.ravel(), np.log(2 * np.pi) + (1 - m.ravel()) ** 2)


def test_modules_and_samplers_do_not_leak_into_the_next_job(job, start):
    code = "model { y ~ dbetabin(1, 1, 5) }"
    assert chain.run_whole(job(code, {}, ["y"], modules=("mix",)), start).failure is None
    assert "Unknown distribution" in chain.run_whole(job(code, {}, ["y"]), start).failure.message

    line = "model { a ~ dnorm(0, 1); b ~ dnorm(0, 1); y ~ dnorm(a + b, 1) }"
    allowed = ("bugs::Conjugate", "base::Slice")
    samplers = [
        list(started(job(line, {"y": 1}, [], factories=names), start).samplers()) for names in (allowed, None)
    ]
    assert samplers == [["bugs::ConjugateNormal"], ["glm::Generic"]]


def test_modules_that_are_in_order_are_not_loaded_again(monkeypatch):
    configure()
    monkeypatch.delattr(extension().Console, "unloadModule")
    configure()
    assert extension().Console.listModules() == ["basemod", "bugs", "dic", "glm"]


def test_the_errors_of_jags_can_cross_between_processes(job):
    with pytest.raises(JagsFailure) as caught:
        Console(job("model { y ~ dnorm(absent, 1) }", {}, []))
    assert caught.value.__context__ is None
    assert "absent" in str(pickle.loads(pickle.dumps(caught.value)))


def test_a_chain_that_resumes_after_its_burn_in_is_tuned_again(job, start):
    task = job(
        "model { m ~ dt(0, 1.0E-8, 30); y ~ dt(m, 1.0E-20, 1) }", {"y": 0}, ["m"], 1000, 1000, n_adapt=0
    )
    [draws] = chain.run_whole(task, replace(start, iteration=1000)).draws
    assert draws.std() == pytest.approx(1e4, rel=0.2)
