"""Whole runs of models whose states are summed out, against quadrature."""

import json

import numpy as np
import pytest
from scipy import stats

import jagsbridge as jb
from jagsbridge.engine import runner
from jagsbridge.model.graph import Graph
from jagsbridge.optimize import sequence, sum_out
from jagsbridge.run import sampling

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")

RNG = np.random.default_rng(0)
A, P = np.meshgrid(*[(np.arange(100) + 0.5) / 100] * 2)
PRIORS = "a ~ dunif(0, 1); p ~ dunif(0, 1)"
OCCUPANCY = f"""{PRIORS}; total <- sum(z)
for (i in 1:30) {{ z[i] ~ dbern(a); for (j in 1:3) {{ y[i, j] ~ dbern(z[i] * p) }} }}"""
DETECTIONS = RNG.binomial(1, 0.4 * RNG.binomial(1, 0.6, (30, 1)), (30, 3))
SURVIVAL = f"""{PRIORS}; total <- sum(z)
for (i in 1:30) {{ z[i, 1] <- 1
  for (t in 2:5) {{ z[i, t] ~ dbern(a * z[i, t - 1]); y[i, t - 1] ~ dbern(p * z[i, t]) }} }}"""
HISTORIES = RNG.binomial(1, 0.5 * RNG.binomial(1, 0.7, (30, 4)).cumprod(axis=1))
ABUNDANCE = f"""{PRIORS}; total <- sum(z)
for (i in 1:8) {{ z[i] ~ dpois(6 * a); for (j in 1:3) {{ y[i, j] ~ dbin(p, z[i]) }} }}"""
COUNTS = RNG.binomial(RNG.poisson(3, (8, 1)), 0.6, (8, 3))
INFLATED = ABUNDANCE.replace("dpois(6 * a)", "dpois(6 * a * w[i]); w[i] ~ dbern(0.7)")
THINNED = ABUNDANCE.replace("dpois(6 * a)", "dbin(0.9, n[i]); n[i] ~ dpois(6 * a / 0.9)")
SPARSE_COUNTS = COUNTS * (np.arange(8) % 3 > 0)[:, None]
# Each n is y plus a Poisson count with the mean 57 a, far above the first cap.
RARELY_SEEN = """a ~ dgamma(20, 20); total <- sum(n)
for (i in 1:4) { n[i] ~ dpois(60 * a); y[i] ~ dbin(0.05, n[i]) }"""
RARE_COUNTS = np.array([2, 3, 1, 4])


# For one unit: each value that it may add to the total, with its joint probability on the grid.
def occupied(y):
    return [(0, (1 - A) * (y.sum() == 0)), (1, A * P ** y.sum() * (1 - P) ** (3 - y.sum()))]


def years_alive(y):
    return [
        (1 + n, A**n * (1 - A) ** (n < 4) * P ** y.sum() * (1 - P) ** (n - y.sum()))
        for n in range(5)
        if not y[n:].any()
    ]


def animals(y, suitable=1):
    def joint(n):
        prior = suitable * stats.poisson.pmf(n, 6 * A[:1]) + (1 - suitable) * (n == 0)
        return prior * stats.binom.pmf(y, n, P[:, :1]).prod(axis=1, keepdims=True)

    return [(n, joint(n)) for n in range(35)]


CASES = {
    "occupancy": (OCCUPANCY, DETECTIONS, occupied),
    "survival": (SURVIVAL, HISTORIES, years_alive),
    "abundance": (ABUNDANCE, COUNTS, animals),
    "zero inflation": (INFLATED, SPARSE_COUNTS, lambda y: animals(y, 0.7)),
    "thinning": (THINNED, COUNTS, animals),
}


@pytest.fixture(autouse=True)
def whatever_it_costs(monkeypatch):
    """Some of these models are so small that a sum would not pay."""
    monkeypatch.setattr(sum_out, "_why_not", lambda *_: "")


def fit_of(code, y, params=("a", "p", "total"), **settings):
    settings = {"n_chains": 2, "n_iter": 400, "n_thin": 1, "seed": 1, "n_jobs": 1} | settings
    return jb.jags({"y": y}, params, model_code=f"model {{ {code} }}", **settings)


def assert_mean_is(draws, expected):
    """Within four standard errors, from the means of batches."""
    means = np.reshape(draws, (20, -1)).mean(axis=1)
    assert means.mean() == pytest.approx(expected, abs=4 * means.std(ddof=1) / np.sqrt(20))


@pytest.mark.parametrize("case", CASES)
def test_the_parameters_and_a_total_have_the_joint_posterior(case):
    code, y, unit = CASES[case]
    posterior, mean, variance = 1, 0, 0
    for row in y:
        values, joint = map(np.array, zip(*unit(row), strict=True))
        first, second = (np.tensordot(values**power, joint, 1) / joint.sum(axis=0) for power in (1, 2))
        posterior, mean, variance = posterior * joint.sum(axis=0), mean + first, variance + second - first**2
    posterior = posterior / posterior.sum()

    fit = fit_of(code, y, n_iter=700 if case == "thinning" else 3200, n_burnin=200)
    assert "Summed out" in fit.explain() and "Not summed out" not in fit.explain()
    draws = fit.to_dataframe()
    centre_a, centre_p, centre = ((posterior * values).sum() for values in (A, P, mean))
    for name, expected in (("a", centre_a), ("p", centre_p), ("total", centre)):
        assert_mean_is(draws[name], expected)
    excess = draws["total"] - centre
    assert_mean_is(excess**2, (posterior * (variance + (mean - centre) ** 2)).sum())
    assert_mean_is(excess * (draws["p"] - centre_p), (posterior * (mean - centre) * (P - centre_p)).sum())


def test_the_deviance_is_that_given_the_states_after_saving_and_updating(tmp_path):
    fit_of(OCCUPANCY, DETECTIONS, ["p", "z"]).save(tmp_path / "fit.nc")
    draws = jb.load(tmp_path / "fit.nc").update(100).idata.posterior
    assert draws.sizes["draw"] == 300
    chances = (draws["z"] * draws["p"]).values[..., None]
    np.testing.assert_allclose(
        draws["deviance"], -2 * stats.bernoulli.logpmf(DETECTIONS, chances).sum(axis=(2, 3))
    )


def test_unmonitored_states_take_a_byte_each_and_still_serve_predictions(tmp_path):
    fit_of(OCCUPANCY, DETECTIONS).update(50).save(tmp_path / "fit.nc")
    fit = jb.load(tmp_path / "fit.nc")
    assert fit._record.unmonitored["z"].draws.nbytes == 2 * 250 * 30
    again = fit.predict(var_names=["y", "z"])
    z = again["z"].values
    np.testing.assert_array_equal(z.sum(axis=2), fit.idata.posterior["total"])
    assert (again["y"].values <= z[..., None]).all()
    assert again["y"].values[z == 1].mean() == pytest.approx(fit.to_dataframe()["p"].mean(), abs=0.03)


@pytest.fixture
def summing_thinned_counts(monkeypatch):
    """One visit has a closed form, which makes the answers known, but would spare these fits their sum."""
    monkeypatch.setattr(sequence, "integrate_thinned", lambda plan: plan)


@pytest.mark.usefixtures("summing_thinned_counts")
def test_a_cap_that_is_too_low_is_raised_and_the_wider_run_resumes(tmp_path, monkeypatch):
    call = {"code": RARELY_SEEN, "y": RARE_COUNTS, "params": ["a", "total"], "checkpoint": tmp_path}
    fit = fit_of(**call, n_iter=600)
    assert "Summed out" in fit.explain()
    assert json.loads((tmp_path / "run.json").read_text())["n_doublings"] > 0
    mean = (20 + 10) / (20 + 4 * 3)
    assert_mean_is(fit.to_dataframe()["total"], 10 + 4 * 57 * mean)
    assert_mean_is(fit.update(200).to_dataframe()["total"], 10 + 4 * 57 * mean)
    law = stats.poisson(3 * fit.idata.posterior["a"].values[..., None])
    np.testing.assert_allclose(fit.log_likelihood()["y"], law.logpmf(RARE_COUNTS))
    monkeypatch.delattr(runner.Tasks, "start")
    assert fit_of(**call, n_iter=600).to_dataframe().equals(fit.to_dataframe())


@pytest.mark.usefixtures("summing_thinned_counts")
def test_ctrl_c_does_not_start_a_wider_run(monkeypatch):
    monkeypatch.setattr(sequence, "check_caps", lambda *_: None)
    run_chains, runs = sampling.run_chains, []

    def interrupted(*arguments):
        runs.append(run_chains(*arguments))
        runs[-1].interrupted = True
        return runs[-1]

    monkeypatch.setattr(sampling, "run_chains", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit_of(RARELY_SEEN, RARE_COUNTS, "a")
    assert len(runs) == 1


def test_ctrl_c_while_totals_are_computed_keeps_the_states(monkeypatch):
    whole, simulate = fit_of(OCCUPANCY, DETECTIONS), Graph.simulate

    def interrupted(graph, given, rng, n_draws, wanted=None):
        if n_draws == 400:
            raise KeyboardInterrupt
        return simulate(graph, given, rng, n_draws, wanted)

    with monkeypatch.context() as patch, pytest.warns(jb.JagsBridgeWarning, match="those nodes are NaN"):
        patch.setattr(Graph, "simulate", interrupted)
        fit = fit_of(OCCUPANCY, DETECTIONS)
    np.testing.assert_array_equal(fit.predict(var_names="total")["total"], whole.idata.posterior["total"])


def test_a_chain_of_2000_steps_does_not_underflow():
    rng = np.random.default_rng(1)
    y = (rng.binomial(1, 0.1, 2000).cumsum() + rng.binomial(1, 0.05, 2000)) % 2
    code = """a ~ dunif(0, 0.5); z[1] ~ dbern(0.5); total <- sum(z)
    for (t in 2:2000) { z[t] ~ dbern(ifelse(z[t - 1], 1 - a, a)) }
    for (t in 1:2000) { y[t] ~ dbern(0.05 + 0.9 * z[t]) }"""
    fit = fit_of(code, y, ["a", "total"], n_iter=200)
    assert "Summed out the 2,000 states" in fit.explain()
    assert fit.to_dataframe()["a"].mean() == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ("w ~ dpois(2) T(1,); v ~ dbin(p, w)", "`w` is truncated"),
        ("w ~ dbern(a); u ~ dnorm(w, 1); v ~ dnorm(u, 1)", "a parameter's prior depends on it"),
        (
            """for (i in 1:7) { w[i, 1] ~ dbern(a); w[1, i + 1] ~ dbern(a) }
            for (i in 2:7) { for (j in 2:8) { w[i, j] ~ dbern(ilogit(w[i - 1, j] + w[i, j - 1] - a)) } }
            v ~ dbern(0.1 + p * w[7, 8] / 2)""",
            "too many of its cells depend on one another",
        ),
    ],
    ids=["truncated", "continuous child", "grid"],
)
def test_a_state_that_cannot_be_summed_is_left_to_jags_and_others_are_not(other, reason):
    code = f"model {{ {OCCUPANCY}; {other} }}"
    text = jb.jags({"y": DETECTIONS, "v": 1}, "a", model_code=code, n_iter=40, seed=1, n_jobs=1).explain()
    assert f"w, since {reason}" in text
    assert "Summed out the 30 states of z" in text


@pytest.mark.parametrize("optimize", [True, False])
def test_a_last_share_that_rounds_to_just_above_one_is_one(optimize):
    # Each animal enters at one of 8 times, as in the superpopulation form of the Jolly-Seber model.
    code = """model {
      for (t in 1:8) { weight[t] ~ dgamma(1, 1); b[t] <- weight[t] / sum(weight) }
      nu[1] <- b[1]
      for (t in 2:8) { nu[t] <- b[t] / (1 - sum(b[1:(t - 1)])) }
      for (i in 1:16) {
        z[i, 1] ~ dbern(nu[1])
        for (t in 2:8) { z[i, t] ~ dbern(z[i, t - 1] + nu[t] * (1 - z[i, t - 1])) }
        for (t in 1:8) { y[i, t] ~ dbern(0.001 + 0.998 * z[i, t]) }
      }
    }"""
    entries = np.r_[np.arange(8), np.full(8, 7)]
    seen = 1.0 * (np.arange(8) >= entries[:, None])
    fit = jb.jags({"y": seen}, "b", model_code=code, n_iter=4000, seed=1, optimize=optimize)
    # The detections all but give the times of entry, and the prior is a flat Dirichlet.
    assert fit.summary()["mean"][:8].to_numpy() == pytest.approx((1 + np.bincount(entries)) / 24, abs=0.02)
    assert np.isfinite(fit.log_likelihood()["y"]).all()
