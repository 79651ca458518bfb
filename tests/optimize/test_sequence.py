"""The passes follow from the model and the seed alone, whatever the length of the run."""

from dataclasses import replace

import numpy as np
import pytest

import jagsbridge as jb
from jagsbridge.bugs.parser import parse
from jagsbridge.bugs.source import Source
from jagsbridge.optimize.cost import sampling_time
from jagsbridge.run import pipeline
from jagsbridge.run.audit import Audit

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


def test_a_seed_gives_the_same_plan_and_draws_however_the_chains_are_run(tmp_path):
    fit = jb.jags(**COUNTS, checkpoint=tmp_path / "run")
    assert fit.summary().loc["a", "ess_bulk"] > 2000
    for again in (jb.jags(**COUNTS, n_jobs=1), jb.jags(**COUNTS, checkpoint=tmp_path / "run")):
        assert again.to_dataframe().equals(fit.to_dataframe())


def test_a_short_run_that_is_extended_mixes_as_well_as_a_long_one(tmp_path):
    jb.jags(**COUNTS | {"n_iter": 20}).save(tmp_path / "fit.nc")
    extended = jb.load(tmp_path / "fit.nc").update(1000)
    long = jb.jags(**COUNTS | {"n_iter": 2000})
    assert extended.summary().loc["a", "ess_bulk"] > 0.8 * long.summary().loc["a", "ess_bulk"]


def test_a_failure_in_new_coordinates_costs_only_time(monkeypatch, fallback_reasons):
    optimized = pipeline.optimized

    def failing(*arguments):
        # Where `whitened` passes 2, JAGS is given a matrix that it cannot invert.
        plan = optimized(*arguments)
        code = "model { trap <- inverse(I * (whitened[1] < 2)); t ~ dnorm(trap[1, 1], 1) }"
        trap = parse(Source(code))[0].model
        program = replace(plan.program, model=(*plan.program.model, *trap))
        return replace(plan, program=program, data=plan.data | {"I": np.eye(2), "t": np.ones(())})

    monkeypatch.setattr(pipeline, "optimized", failing)
    monkeypatch.setattr(Audit, "inspect", lambda *_: None)
    fit = jb.jags({"y": 3}, "m", model_code="model { y ~ dlogis(m, 1); m ~ dnorm(3, 1.0E-6) }", seed=1)
    assert "JAGS failed in the rewritten model" in fallback_reasons()[0]
    assert fit.summary().loc["m", "sd"] == pytest.approx(np.pi / np.sqrt(3), rel=0.1)


def test_the_counted_cost_follows_what_each_move_recomputes(read):
    def cost(mean, n):
        code = f"for (i in 1:N) {{ y[i] ~ dt({mean}, 1, 4) }}; for (k in 1:10) {{ b[k] ~ dnorm(0, 1) }}"
        model = read(code, {"y": np.ones(n), "g": np.arange(n) % 10 + 1, "X": np.ones((n, 10)), "N": n})
        return sampling_time(model.graph, {}, model.graph.observed)

    assert cost("b[g[i]]", 10_000) / cost("b[g[i]]", 1000) == pytest.approx(10, rel=0.1)
    assert 10 < cost("inprod(X[i, ], b)", 1000) / cost("b[g[i]]", 1000) < 13
