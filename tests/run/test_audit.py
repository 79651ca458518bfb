"""Draws that JAGS gets wrong are never returned."""

import re
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import stats

import jagsbridge as jb
from jagsbridge.engine import workers
from jagsbridge.model.graph import Graph
from jagsbridge.plan import draft
from jagsbridge.plan.samplers import choice
from jagsbridge.run import pipeline

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")

X = np.arange(30.0)
LINE = """model {{
  for (i in 1:N) {{ {} }}
  a ~ dnorm(0, 1.0E-6); b ~ dnorm(0, 1.0E-6)
}}"""


@pytest.fixture
def flaws_unknown(monkeypatch):
    """As if the table of samplers had missed every flaw."""
    monkeypatch.setattr(choice, "SAMPLERS", [replace(sampler, flaws=()) for sampler in choice.SAMPLERS])


@pytest.mark.parametrize(
    ("code", "y", "mean", "finding"),
    [
        ("x ~ dnegbin(.2, 5); y ~ dbin(.5, x)", 10, 20, "x was drawn as nan"),
        ("x ~ dexp(1) T(2,); y ~ dnorm(x, 3)", 1.5, 2.26, r"x was drawn as 0\."),
        ("x ~ dgamma(1, 1) T(5,); y ~ dnorm(0, x)", 14, 5.01, "x was drawn as inf"),
        ("x ~ dnorm(0, 1); y ~ dbin(x, 4)", 0, 0.1613, "y is impossible|deviance of y"),
    ],
)
@pytest.mark.parametrize("dic", [True, False])
@pytest.mark.filterwarnings("ignore:.*presses against")
def test_impossible_draws_are_made_again_with_general_samplers(
    flaws_unknown, fallback_reasons, code, y, mean, finding, dic
):
    fit = jb.jags(
        {"y": y}, "x", model_code=f"model {{ {code} }}", seed=1, n_iter=6000, dic=dic, optimize=False
    )
    row = fit.summary().loc["x"]
    assert row["mean"] == pytest.approx(mean, abs=0.1 * row["sd"] + 0.002)
    [only] = fallback_reasons()
    assert re.search(finding, only) and only in fit.explain()
    assert not re.search("bugs::(?!DiscreteDSum)", fit.explain().partition("Samplers avoided")[0])


def test_a_sampler_that_the_table_does_not_list_fails_the_audit(monkeypatch, fallback_reasons):
    monkeypatch.setattr(choice, "PRECISION_SAMPLERS", {})
    code = "model { for (j in 1:3) { u[j] ~ dnorm(0, tau); y[j] ~ dnorm(a + u[j], 1) }; "
    code += "a ~ dnorm(0, 1); tau ~ dgamma(1, 1) }"
    fit = jb.jags({"y": [1, 2, 3]}, "tau", model_code=code, seed=1, optimize=False)
    assert "JAGS chose glm::REGamma2 for tau" in fallback_reasons()[0]
    assert "RealSlicer" in fit.explain()


@pytest.mark.usefixtures("without_blocks")
def test_a_rewrite_whose_constants_jags_merges_fails_the_audit(monkeypatch, fallback_reasons, tmp_path):
    monkeypatch.setattr(draft, "enlargement", np.ones_like)
    code = LINE.format("y[i] ~ dnorm(a + b * x[i], 1.0E32)")
    call = {"params": "a b", "model_code": code, "seed": 1, "checkpoint": tmp_path}
    fit = jb.jags({"x": X - 10, "y": np.zeros(30)}, **call)
    assert "in JAGS, where its formula gives" in fallback_reasons()[0]
    np.testing.assert_allclose(
        fit.summary(["a", "b"])["sd"],
        1e-16 * np.sqrt(np.array([np.mean((X - 10) ** 2), 1]) / (30 * X.var())),
        rtol=0.1,
    )
    assert jb.jags({"x": X - 10, "y": np.zeros(30)}, **call).to_dataframe().equals(fit.to_dataframe())


@pytest.mark.parametrize("dic", [True, False])
def test_a_wrong_rewrite_that_the_verifier_misses_fails_the_audit(monkeypatch, fallback_reasons, dic):
    def with_other_data(plan, *arguments):
        known = plan.graph.known | {"y": plan.graph.known["y"] + 1}
        return verify_and_optimize(replace(plan, graph=replace(plan.graph, known=known)), *arguments)

    verify_and_optimize = pipeline.optimized
    monkeypatch.setattr(pipeline, "optimized", with_other_data)
    code = LINE.format("y[i] ~ dnorm(a + b * x[i], 1)")
    fit = jb.jags({"x": X - X.mean(), "y": np.zeros(30)}, "a", model_code=code, seed=1, dic=dic)
    assert "failed its audit" in fallback_reasons()[0]
    assert fit.summary().loc["a", "mean"] == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize(
    ("likelihood", "message"),
    [
        ("y[i] ~ dt(mu[i], 1, 4); mu[i] <- a + 1.0E16 * (b * x[i])", r"line 2.*mu in row \d+ is .* in JAGS"),
        ("y[i] ~ dt(a + 1.0E16 * (b * x[i]), 1, 4)", r"line 2.*JAGS's deviance of y is wrong"),
    ],
)
def test_when_the_general_samplers_fail_too_the_error_names_the_node(tmp_path, likelihood, message):
    call = {"params": "b", "model_code": LINE.format(likelihood), "seed": 1, "checkpoint": tmp_path}
    with pytest.raises(jb.SamplingError, match=rf"(?s){message}.*rescale") as caught:
        jb.jags({"x": (X + 1) * 1e-16, "y": X}, **call, optimize=False)
    assert caught.value.fit is None
    assert not list(tmp_path.glob("chain-*"))


def test_a_crash_is_reported_even_if_a_second_try_would_work(tmp_path):
    marker = tmp_path / "has crashed"
    code = (
        f"import os; os.path.exists({str(marker)!r}) or (os.mkdir({str(marker)!r}), os.kill(os.getpid(), 9))"
    )
    with closing(workers.Tasks()) as running:
        running.start(0, partial(exec, code, {}))
        [(_, result)] = running.results()
    assert isinstance(result, workers.Lost)


def test_ctrl_c_while_other_nodes_are_computed_keeps_every_draw(monkeypatch):
    code = "model { m ~ dgamma(1, 1); y ~ dpois(m); for (i in 1:3) { again[i] ~ dpois(m) T(1,) } }"
    call = {"data": {"y": 3}, "params": ["m", "again"], "model_code": code, "seed": 1}
    whole, simulate = jb.jags(**call), Graph.simulate

    def interrupted(graph, given, *arguments):
        if "m" in given:
            raise KeyboardInterrupt
        return simulate(graph, given, *arguments)

    with monkeypatch.context() as patch, pytest.warns(jb.JagsBridgeWarning, match="those nodes are NaN"):
        patch.setattr(Graph, "simulate", interrupted)
        fit = jb.jags(**call)
    assert fit.to_dataframe()[["m", "deviance"]].equals(whole.to_dataframe()[["m", "deviance"]])
    assert re.search(r"again\[3\] +nan", repr(fit))
    assert fit.predict(var_names="again")["again"].min() == 1
    assert np.isfinite(fit.update(100).idata.posterior["again"][:, 1000:]).all()


OUTLIER = {"x": np.r_[np.linspace(-1, 1, 40), 50], "y": np.r_[np.linspace(-1, 1, 40) > 0, 0]}
LOGISTIC = """model {{
  for (i in 1:N) {{ y[i] ~ dbern({}); logit(p[i]) <- a + b * x[i] }}
  a ~ dnorm(0, 1.0E12); b ~ dnorm(1, 1.0E4)
}}"""


def test_a_posterior_that_jags_cuts_off_at_an_outlier_is_not_returned():
    code = LOGISTIC.format("ilogit(b * x[i])")
    with pytest.raises(jb.SamplingError, match="y in row 41 is such an outlier"):
        jb.jags(OUTLIER, "b", model_code=code, seed=1, optimize=False)


@pytest.mark.parametrize(
    ("mean", "optimize"),
    [("p[i]", False), ("p[i]", True), ("ilogit(b * x[i])", True), ("1 / (1 + exp(-b * x[i]))", True)],
)
@pytest.mark.filterwarnings("ignore:.*is far from the data")
def test_an_outlier_whose_probability_rounds_to_one_has_its_true_deviance(mean, optimize):
    fit = jb.jags(OUTLIER, "b", model_code=LOGISTIC.format(mean), seed=1, optimize=optimize, n_iter=400)
    x, y = OUTLIER["x"], OUTLIER["y"]
    eta = fit.idata.posterior["b"].values[..., None] * x
    assert eta.max() > 45
    expected = -2 * stats.logistic.logcdf(np.where(y, eta, -eta))
    np.testing.assert_allclose(-2 * fit.log_likelihood()["y"], expected, atol=1e-3)
    np.testing.assert_allclose(fit.idata.posterior["deviance"], expected.sum(axis=-1), atol=1e-3)


def test_a_copy_that_jags_reads_through_does_not_fail_the_audit():
    code = """model {
      for (k in 1:3) { raw[k] ~ dnorm(0, 1); copy[k] <- sorted[4 - k] }
      sorted <- sort(raw); y ~ dt(inprod(copy[1:2], c(2, 1)), 1, 4)
    }"""
    assert (
        "Tried and given up"
        not in jb.jags({"y": 1}, "raw", model_code=code, seed=1, optimize=False).explain()
    )
