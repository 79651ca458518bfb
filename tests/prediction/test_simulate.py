import numpy as np
import pytest

import jagsbridge as jb
from benchmarks.predictive_checks import is_outside

GRASSLAND = {"prior_mean": 500, "prior_sd": 25, "mean": 420, "se": 10}


@pytest.fixture(scope="module")
def grassland():
    return jb.jags(GRASSLAND, "mu", jb.example_model("normal_normal"), n_iter=8000, n_thin=1, seed=1)


def test_replicates_add_the_sampling_error_to_the_posterior(grassland):
    replicates = grassland.predict()["mean"]
    assert (replicates.mean(), replicates.var()) == pytest.approx((431.03, 86.2 + 100), rel=0.03)


def test_predictions_repeat_unless_given_another_seed(grassland):
    assert grassland.predict().identical(grassland.predict())
    assert not grassland.predict().equals(grassland.predict(seed=2))


def test_the_prior_predictive_ignores_the_observations(grassland):
    prior = grassland.prior_predictive(20_000)
    assert (prior["mu"].mean(), prior["mu"].std()) == pytest.approx((500, 25), abs=0.5)
    assert prior["mean"].var() == pytest.approx(625 + 100, rel=0.03)


def test_a_node_that_was_not_kept_is_worked_out(example):
    fit = jb.jags(*example("regression"), seed=1)
    draws = fit.idata.posterior
    assert np.allclose(fit.predict(var_names="mu")["mu"][..., 3], draws["a"] + 3 * draws["b"])
    with pytest.raises(jb.ModelError, match="Did you mean `growth`"):
        fit.predict(var_names="grwth")


@pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")
@pytest.mark.parametrize(
    ("name", "response"),
    [
        ("growth", "Y"),
        ("germination", "r"),
        ("occupancy", "y"),
        ("capture_recapture", "y"),
        ("survival", "time"),
    ],
)
def test_every_shipped_model_can_be_checked(example, name, response):
    fit = jb.jags(*example(name), n_iter=100, seed=1)
    shape = fit.idata.observed_data[response].shape
    for draws in (fit.predict(), fit.prior_predictive(50)):
        assert draws[response].shape[2:] == shape
        assert np.isfinite(draws[response]).mean() > 0.2
    if name != "survival":
        observed = fit.idata.observed_data[response]
        assert abs(fit.predict()[response].mean() - observed.mean()) < 0.05 * observed.std()
    assert fit.plot_ppc().axes[0].get_title(loc="center").startswith(response)


def test_another_prior_moves_the_answer_as_the_closed_form_does(grassland):
    table = grassland.sensitivity({"low": {"mu": "dnorm(400, 1 / 20^2)"}}).table
    low = table.loc[("low", "mu")]
    assert (low["mean"], low["sd"]) == pytest.approx((416, np.sqrt(80)), abs=0.3)
    assert low["shift"] == pytest.approx((416 - 431.03) / np.sqrt(86.2), abs=0.05)


@pytest.mark.parametrize(
    ("priors", "error", "message"),
    [
        ({"x": {"muu": "dnorm(0, 1)"}}, jb.ModelError, "Did you mean `mu`"),
        ({"x": {"mu": "dnorm(0"}}, jb.ModelError, "dnorm"),
        ({"x": {"mu": "dnrom(0, 1)"}}, jb.ModelError, "dnorm"),
        ({"mu": "dnorm(0, 1)"}, ValueError, "maps nodes to priors"),
        ({}, ValueError, "one or more"),
        (["dnorm(0, 1)"], ValueError, "one or more"),
    ],
)
def test_a_wrong_alternative_is_explained(grassland, priors, error, message):
    with pytest.raises(error, match=message):
        grassland.sensitivity(priors)


@pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")
def test_the_predictive_check_censors_replicates_as_the_data_were(example):
    table, params, model = example("survival")
    curves = jb.jags(table, params, model, n_iter=200, seed=1).plot_ppc().axes[0].lines
    assert 5 < max(curve.get_xdata().max() for curve in curves) <= table["follow_up"].max()


@pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")
def test_the_predictive_check_leaves_out_data_that_have_no_distribution():
    code = "model { for (t in 3:5) { y[t] ~ dnorm(m * y[t - 2], 1) }; m ~ dnorm(0, 1) }"
    fit = jb.jags({"y": [90, 80, 0.5, -0.5, 1.5]}, "m", model_code=code, n_iter=200, seed=1)
    observed = fit.plot_ppc().axes[1].collections[-1].get_offsets()[:, 1]
    assert sorted(observed) == [-0.5, 0.5, 1.5]


@pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")
@pytest.mark.parametrize("limit", ["own time", "a little later", "far off", "end of follow-up"])
def test_the_predictive_check_of_a_true_survival_model_is_calibrated(limit):
    rng = np.random.default_rng(3)
    time, follow_up = rng.exponential(5, 600), rng.uniform(0, 8, 600)
    censored = time > follow_up
    at_events = {
        "own time": time,
        "a little later": time + 0.01,
        "far off": 99,
        "end of follow-up": follow_up,
    }
    data = {
        "t": np.where(censored, np.nan, time),
        "censored": censored,
        "limit": np.where(censored, follow_up, at_events[limit]),
    }
    code = """model {
        for (i in 1:N) { censored[i] ~ dinterval(t[i], limit[i]); t[i] ~ dexp(rate) }
        rate ~ dgamma(0.01, 0.01)
    }"""
    figure = jb.jags(data, "rate", model_code=code, n_iter=400, seed=1).plot_ppc()
    distribution = figure.axes[0]
    assert is_outside(figure).sum() <= 1
    # Kaplan-Meier curves, of the replicates and last of the data, estimate exp(-rate t).
    rate = (~censored).sum() / np.minimum(time, follow_up).sum()
    at_three = [np.interp(3, *curve.get_data()) for curve in distribution.lines]
    assert np.mean(at_three[:-1]) == pytest.approx(np.exp(-3 * rate), abs=0.02)
    assert at_three[-1] == pytest.approx(np.exp(-3 / 5), abs=0.04)
