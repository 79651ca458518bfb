"""The choice among candidates goes by evidence, follows the seed alone, and is kept."""

import re
from dataclasses import replace

import numpy as np
import pytest
from jagsbridge.run.mixing import mixing
from scipy.signal import lfilter

import jagsbridge as jb
from jagsbridge.bugs.parser import parse
from jagsbridge.bugs.source import Source
from jagsbridge.optimize.cost import iteration_time
from jagsbridge.plan.plan import as_written
from jagsbridge.run import pilot, pipeline
from jagsbridge.run.audit import Audit
from jagsbridge.starts.search import find_starts

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")

# The groups differ so much, and are so well measured, that only centred effects mix.
COUNTS = {
    "data": {"y": np.rint(np.exp(np.linspace(5, 9, 40)))},
    "params": "a",
    "model_code": """model {
      for (j in 1:40) { y[j] ~ dpois(exp(a + u[j])); u[j] ~ dnorm(0, tau) }
      a ~ dnorm(0, 0.01); tau ~ dgamma(1, 1)
    }""",
    "n_iter": 6000,
    "seed": 1,
}


@pytest.fixture
def worst_first(monkeypatch):
    offer = pipeline.candidates

    def reordered(*arguments):
        offered = offer(*arguments)
        return {name: offered[name] for name in ("non-centred", "centred", "as written")}

    monkeypatch.setattr(pipeline, "candidates", reordered)
    monkeypatch.setattr(pilot, "_BUILDING_TIME", 0)


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_mixing_is_that_of_an_autoregression(correlation):
    noise = np.random.default_rng(1).normal(size=(2, 2000, 1))
    draws = lfilter([1], [1, -correlation], noise, axis=1)
    assert mixing(draws) == pytest.approx((1 - correlation) / (1 + correlation), rel=0.25)


def test_chains_that_stay_apart_do_not_count_as_mixing():
    draws = np.random.default_rng(1).normal([[[0]], [[50]]], 1, (2, 200, 1))
    assert mixing(draws) < 0.05


@pytest.mark.usefixtures("worst_first")
def test_a_pilot_overrules_a_bad_first_guess_and_the_choice_is_kept(tmp_path):
    fit = jb.jags(**COUNTS, checkpoint=tmp_path / "run")
    assert re.search(r"(?m)^  non-centred: .*microseconds\.\n  centred: .* Chosen\.$", fit.explain())
    assert fit.summary().loc["a", "ess_bulk"] > 2000
    for again in (jb.jags(**COUNTS, n_jobs=1), jb.jags(**COUNTS, checkpoint=tmp_path / "run")):
        assert again.to_dataframe().equals(fit.to_dataframe())
    fit.save(tmp_path / "fit.nc")
    assert "Centred u hierarchically" in jb.load(tmp_path / "fit.nc").update(30).explain()


@pytest.mark.usefixtures("worst_first")
def test_a_short_run_has_no_pilot():
    text = jb.jags(**COUNTS | {"n_iter": 200}).explain()
    assert "Candidates" not in text and "40 effect(s) non-centred" in text


def test_a_failure_in_new_coordinates_costs_only_time(monkeypatch, setbacks):
    choose = pipeline.chosen

    def failing(candidates, sampling):
        # Where `whitened` passes 2, JAGS is given a matrix that it cannot invert.
        plan = choose(candidates, sampling)
        code = "model { trap <- inverse(I * (whitened[1] < 2)); t ~ dnorm(trap[1, 1], 1) }"
        trap = parse(Source(code))[0].model
        program = replace(plan.program, model=(*plan.program.model, *trap))
        return replace(plan, program=program, data=plan.data | {"I": np.eye(2), "t": np.ones(())})

    monkeypatch.setattr(pipeline, "chosen", failing)
    monkeypatch.setattr(Audit, "inspect", lambda *_: None)
    fit = jb.jags({"y": 3}, "m", model_code="model { y ~ dlogis(m, 1); m ~ dnorm(3, 1.0E-6) }", seed=1)
    assert "JAGS failed in the rewritten model" in setbacks()[0]
    assert fit.summary().loc["m", "sd"] == pytest.approx(np.pi / np.sqrt(3), rel=0.1)


def test_the_counted_cost_follows_what_each_move_recomputes(read):
    def cost(mean, n):
        code = f"for (i in 1:N) {{ y[i] ~ dt({mean}, 1, 4) }}; for (k in 1:10) {{ b[k] ~ dnorm(0, 1) }}"
        model = read(code, {"y": np.ones(n), "g": np.arange(n) % 10 + 1, "X": np.ones((n, 10)), "N": n})
        return iteration_time(as_written(model, find_starts(model, [{}], np.random.default_rng(1))))

    assert cost("b[g[i]]", 10_000) / cost("b[g[i]]", 1000) == pytest.approx(10, rel=0.1)
    assert 10 < cost("inprod(X[i, ], b)", 1000) / cost("b[g[i]]", 1000) < 13
