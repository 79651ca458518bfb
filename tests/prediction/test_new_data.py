import numpy as np
import pandas as pd
import pytest

import jagsbridge as jb

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")

PRIORS = "a ~ dnorm(0, 1.0E-4); b ~ dnorm(0, 1.0E-4); tau ~ dgamma(0.01, 0.01)"
ROWS = "for (i in 1:N) { y[i] ~ dnorm(mu[i], tau); mu[i] <- u[g[i]] + b * x[i] }"
EFFECTS = {
    "centred": "for (j in 1:J) { u[j] ~ dnorm(a, 1 / s^2) }; s ~ dunif(0, 10)",
    "scaled": "for (j in 1:J) { u[j] <- a + s * z[j]; z[j] ~ dnorm(0, 1) }; s ~ dunif(0, 10)",
    "fixed": "for (j in 1:J) { u[j] ~ dnorm(0, 1.0E-4) }",
}


def fitted(data, params, body, before=""):
    return jb.jags(data, params, model_code=f"{before} model {{ {body}; {PRIORS} }}", n_iter=1000, seed=1)


def draws(fit, *names):
    return [np.atleast_3d(fit.idata.posterior[name].values) for name in names]


@pytest.fixture(scope="module")
def line(example):
    return jb.jags(*example("regression"), n_iter=12_000, n_thin=1, seed=1)


def test_prediction_intervals_under_vague_priors_are_lms(line):
    new = pd.DataFrame({"tannin": [-2, 4.5, 12]})
    classical = jb.lm("growth ~ tannin", jb.example_data("regression")).get_prediction(new)
    predicted = line.predict(new, ["growth", "mu"]).quantile([0.025, 0.975], ["chain", "draw"])
    assert pytest.approx(classical.conf_int(obs=True), abs=0.3) == predicted["growth"].values.T
    assert pytest.approx(classical.conf_int(), abs=0.2) == predicted["mu"].values.T


@pytest.mark.parametrize("tannin", [3, [3], np.arange(9) + 0.5, np.arange(20)])
def test_loop_limits_follow_the_new_data(line, tannin):
    a, b = draws(line, "a", "b")
    assert np.allclose(line.predict({"tannin": tannin}, "mu")["mu"], a + b * np.ravel(tannin))


def test_new_rows_keep_their_labels_and_their_responses_are_ignored(line):
    new = pd.DataFrame({"tannin": [0, 8], "growth": 999}, index=pd.Index(["low", "high"], name="diet"))
    assert line.predict(new)["growth"].sel(diet="high").mean() == pytest.approx(2.02, abs=0.1)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"tanin": [1]}, "Did you mean `tannin`"),
        ({"tannin": ["low", "high"]}, "held numbers"),
        ({"tannin": [1, np.nan]}, "tannin"),
        ({"tannin": np.ones((2, 2))}, "dimension"),
        ({"growth": [1, 2]}, "lacks `tannin`"),
        ({"N": 4}, "lacks `tannin`"),
    ],
)
def test_unsuitable_new_data_are_explained(line, new, message):
    with pytest.raises(jb.DataError, match=message):
        line.predict(new)


@pytest.mark.parametrize("effect", ["centred", "scaled"])
@pytest.mark.parametrize("codes", [False, True])
def test_a_known_group_has_its_own_effect_and_a_new_one_the_populations(table, effect, codes):
    data = table.assign(g=np.arange(48) % 6 + 1) if codes else table
    fit = fitted(data, ["u", "a", "b", "s"], f"{ROWS}; {EFFECTS[effect]}")
    u, a, b, s = draws(fit, "u", "a", "b", "s")
    new = pd.DataFrame({"g": [5, 7, 7, 9] if codes else ["E", "AA", "AA", "Z"], "x": 1.0})
    effects = fit.predict(new, "mu")["mu"].values - b
    assert np.allclose(effects[..., 0], u[..., 4]) and np.allclose(effects[..., 1], effects[..., 2])
    standard = ((effects[..., 2:] - a) / s).reshape(-1, 2)
    assert np.cov(standard.T) == pytest.approx(np.eye(2), abs=0.12)


@pytest.mark.parametrize("kept", ["u", "b"])
@pytest.mark.parametrize("level", ["G", "unused"])
@pytest.mark.filterwarnings("ignore:.*not identified")
def test_an_unseen_level_of_a_fixed_factor_is_an_error(table, kept, level):
    data = table.assign(g=pd.Categorical(table["g"], [*"ABC", "unused", *"DEF"]))
    fit = fitted(data, kept, f"{ROWS}; {EFFECTS['fixed']}")
    assert fit.predict({"g": ["F"], "x": [5]})["y"].mean() == pytest.approx(12.5, abs=0.4)
    with pytest.raises(jb.DataError, match=f"'{level}', which the fit never saw"):
        fit.predict({"g": ["A", level], "x": [0, 0]})


def test_factors_used_as_numbers_keep_the_fits_codes(example):
    data, params, model = example("germination")
    fit = jb.jags(data, params, model, seed=1)
    new = {"x1": ["a75"], "x2": ["cucumber"], "n": [50]}
    p, b = fit.predict(new, ["p", "b"]).values()
    a0, a1, a2, a12, sigma = draws(fit, "alpha0", "alpha1", "alpha2", "alpha12", "sigma")
    assert np.allclose(np.log(p.values / (1 - p.values)) - b.values, a0 + 2 * a1 + 2 * a2 + 4 * a12)
    assert (b.values / sigma).std() == pytest.approx(1, abs=0.05)
    with pytest.raises(jb.DataError, match="'pea'"):
        fit.predict(new | {"x2": ["pea"]})
    with pytest.raises(jb.DataError, match="Pass those, not numbers"):
        fit.predict(new | {"x2": [2]})


def test_growth_is_predicted_for_new_weeks_and_new_plants(example):
    data, params, model = example("growth")
    fit = jb.jags(data, params, model, seed=1)
    alpha, beta, mean = draws(fit, "alpha", "beta", "beta.c")
    later = fit.predict({"x": [12, 14]}, ["mu", "Y"])
    assert np.allclose(later["mu"].sel(plant="ID7"), alpha[..., [6]] + beta[..., [6]] * [12, 14])
    others = data["Y"].isel(plant=[0, 1]).assign_coords(plant=["new", "ID3"])
    slopes = fit.predict({"Y": others}, ["beta", "Y"])["beta"]
    assert np.array_equal(slopes.sel(plant="ID3"), beta[..., 2])
    assert slopes.sel(plant="new").mean() == pytest.approx(mean.mean(), abs=0.01)
    assert slopes.sel(plant="new").std() > 1.5 * mean.std()


@pytest.mark.parametrize(
    ("before", "term", "after"),
    [
        ("", "x[i] - mean(x)", ""),
        ("", "x[i] - centre", "; centre <- mean(x[])"),
        ("", "x[i] - total / N", "; total <- sum(x[1:N])"),
        ("", "z[i]", "; z <- x - mean(x)"),
        ("data { N <- length(x); m <- mean(x); for (i in 1:N) { z[i] <- x[i] - m } }", "z[i]", ""),
    ],
)
def test_a_covariate_stays_centred_on_the_fitted_mean(table, before, term, after):
    body = f"for (i in 1:N) {{ y[i] ~ dnorm(mu[i], tau); mu[i] <- a + b * ({term}) }}{after}"
    fit = fitted(table, ["a", "b"], body, before)
    a, b = draws(fit, "a", "b")
    x = np.array([10.0, 11, 15])
    assert np.allclose(fit.predict({"x": x}, "mu")["mu"], a + b * (x - table["x"].mean()))


def test_a_design_matrix_is_matched_by_column_and_keeps_its_scaling(table):
    body = """for (i in 1:N) { y[i] ~ dnorm(mu[i], tau); mu[i] <- a + inprod(Z[i, ], beta)
        for (k in 1:K) { Z[i, k] <- X[i, k] / sd(X[, k]) } }; for (k in 1:K) { beta[k] ~ dnorm(0, 0.01) }"""
    fit = fitted({"X": table[["x", "w"]], "y": table["y"]}, ["a", "beta"], body)
    a, beta = draws(fit, "a", "beta")
    new = pd.DataFrame({"x": [1.0, 2, 3], "w": [0.0, 5, 1]})
    expected = a + beta @ (new / table[["x", "w"]].std()).to_numpy().T
    for matrix in (new, new.to_numpy(), new[["w", "x"]]):
        assert np.allclose(fit.predict({"X": matrix}, "mu")["mu"], expected)
    with pytest.raises(jb.DataError, match=r"2 columns \(x, w\)"):
        fit.predict({"X": new.rename(columns={"w": "v"})})


def test_a_response_made_in_the_data_block_is_drawn(table):
    before = "data { for (i in 1:N) { z[i] <- y[i] - mean(y) } }"
    fit = fitted(table, ["a", "b"], "for (i in 1:N) { z[i] ~ dnorm(a + b * x[i], tau) }", before)
    a, b = draws(fit, "a", "b")
    assert fit.predict({"x": [5, 6]})["z"].mean() == pytest.approx((a + 5.5 * b).mean(), abs=0.3)


def test_a_modelled_covariate_keeps_the_values_that_it_is_given(table):
    body = "for (i in 1:N) { y[i] ~ dnorm(mu[i], tau); mu[i] <- a + b * x[i]; x[i] ~ dnorm(m, 1) }"
    fit = fitted(table, ["a", "b"], f"{body}; m ~ dnorm(0, 0.01)")
    x = fit.predict({"x": [20, np.nan]})["x"].values
    assert (x[..., 0] == 20).all() and x[..., 1].mean() == pytest.approx(table["x"].mean(), abs=0.1)


def test_a_grid_that_the_model_predicts_on_may_grow(table):
    body = "for (i in 1:N) { y[i] ~ dnorm(a + b * x[i], tau) }; for (k in 1:K) { fit[k] <- a + b * grid[k] }"
    fit = fitted([table, {"grid": [1, 2]}], ["a", "b"], body)
    a, b = draws(fit, "a", "b")
    assert np.allclose(fit.predict({"grid": [3, 4, 5]}, "fit")["fit"], a + b * [3, 4, 5])


WALK = 20 + np.random.default_rng(2).normal(size=30).cumsum()


@pytest.mark.parametrize("new", [{"T": 33}, {"y": np.r_[WALK, [np.nan] * 3]}])
def test_an_autoregression_is_forecast_from_its_last_observation(new):
    fit = fitted({"y": WALK}, ["a", "b", "tau"], "for (t in 2:T) { y[t] ~ dnorm(a + b * y[t - 1], tau) }")
    a, b, tau = draws(fit, "a", "b", "tau")
    y = fit.predict(new)["y"].values
    assert (y[..., :30] == WALK).all()
    shocks = (y[..., 30:] - a - b * y[..., 29:-1]) * np.sqrt(tau)
    assert (shocks.mean(), shocks.std()) == pytest.approx((0, 1), abs=0.05)


def test_a_latent_series_goes_on_from_its_last_state():
    body = """for (t in 1:T) { y[t] ~ dnorm(level[t], 4) }; level[1] ~ dnorm(0, 0.001)
        for (t in 1:(T - 1)) { level[t + 1] ~ dnorm(level[t], tau) }"""
    fit = fitted({"y": WALK}, ["level", "tau"], body)
    level, tau = draws(fit, "level", "tau")
    for new in ({"T": 33}, {"y": np.r_[WALK, [np.nan] * 3]}):
        forecast = fit.predict(new, ["level", "y"])["level"].values
        assert np.array_equal(forecast[..., :30], level)
        assert (np.diff(forecast[..., 29:]) * np.sqrt(tau)).std() == pytest.approx(1, abs=0.05)
    with pytest.raises(jb.DataError, match="begin with the 30 fitted steps"):
        fit.predict({"y": [np.nan] * 3})


def test_survival_times_of_new_subjects_are_uncensored(example):
    fit = jb.jags(*example("survival"), n_iter=600, seed=1)
    alpha, beta, shape = draws(fit, "alpha", "beta", "shape")
    times = fit.predict({"treated": [0, 1]})["time"].values
    assert (np.exp(alpha + beta * [0, 1]) * times**shape).mean() == pytest.approx(1, abs=0.07)


def test_new_sites_and_new_animals_get_new_latent_states(example):
    sites = jb.jags(*example("occupancy"), n_iter=600, seed=1)
    alpha, p = draws(sites, "alpha", "p")
    seen = sites.predict({"forest": np.zeros(20)})["y"]
    assert seen.shape[2:] == (20, 4)
    assert seen.mean() == pytest.approx((p / (1 + np.exp(-alpha))).mean(), abs=0.01)
    animals = jb.jags(*example("capture_recapture"), n_iter=600, seed=1)
    phi, p = draws(animals, "phi", "p")
    caught = animals.predict({"first": np.ones(20)})["y"]
    assert caught[..., 2].mean() == pytest.approx((phi**2 * p).mean(), abs=0.015)


def test_limits_written_as_numbers_follow_the_new_data(table):
    body = f"{ROWS}; {EFFECTS['centred']}".replace("1:N", "1:48").replace("1:J", "1:6")
    fit = fitted(table, ["u", "b"], body)
    u, b = draws(fit, "u", "b")
    for count in (2, 60):
        mu = fit.predict({"g": ["B"] * (count - 1) + ["new"], "x": np.ones(count)}, "mu")["mu"].values
        assert mu.shape[2] == count and np.isfinite(mu).all()
        assert np.allclose(mu[..., :-1], u[..., [1]] + b)


def test_a_groups_covariate_is_matched_by_label(table):
    body = "for (i in 1:N) { y[i] ~ dnorm(mu[i], tau); mu[i] <- u[g[i]]; seen[i] <- v[g[i]] }"
    body += "; for (j in 1:J) { u[j] ~ dnorm(a + b * v[j], 1) }"
    fit = fitted([table, {"v": pd.Series(range(6), list("ABCDEF"))}], "b", body)
    new = {"g": ["H", "C", "G"], "v": pd.Series({"G": 10, "H": 20})}
    assert list(fit.predict(new, "seen")["seen"][0, 0]) == [20, 2, 10]
    with pytest.raises(jb.DataError, match=r"no row for the new group\(s\) H"):
        fit.predict(new | {"v": pd.Series({"G": 10})})


def test_whole_vector_arithmetic_follows_the_new_data(table):
    fit = fitted(table, ["a", "b"], "mu <- a + b * x; for (i in 1:N) { y[i] ~ dnorm(mu[i], tau) }")
    assert fit.predict({"x": np.arange(60)})["y"].shape[2:] == (60,)


def test_a_fixed_effect_per_case_needs_labelled_rows():
    body = "for (i in 1:N) { y[i] ~ dbin(p[i], n[i]); p[i] ~ dbeta(1, 1) }"
    trials = pd.DataFrame({"y": [9, 89], "n": [98, 98]}, index=["early", "late"])
    with pytest.raises(jb.DataError, match=r"no labels.*`p` is a fixed effect of each fitted case"):
        fitted(trials.to_dict("list"), "p", body).predict({"n": [1000]})
    again = fitted(trials, "p", body).predict(pd.DataFrame({"n": [1000]}, index=["late"]))
    assert again["y"].mean() == pytest.approx(900, abs=5)


def test_a_table_of_series_that_grows_longer_goes_on_from_each_last_state():
    body = """for (i in 1:N) {
        z[i, 1] ~ dnorm(a, 1.0E-4)
        for (t in 2:T) { z[i, t] ~ dnorm(z[i, t - 1], 100) }
        for (t in 1:T) { w[i, t] ~ dnorm(z[i, t] + x[i, t], 100) }
    }"""
    fit = fitted({"w": np.repeat([[10], [-20]], 4, axis=1), "x": np.zeros((2, 4))}, "a", body)
    forecast = fit.predict({"x": np.zeros((2, 5))})["w"].values[..., -1]
    assert forecast.mean((0, 1)) == pytest.approx([10, -20], abs=0.1)


def test_new_rows_of_an_unlabelled_table_keep_the_effects_of_its_columns():
    body = "for (j in 1:J) { c[j] ~ dnorm(0, 0.01); for (i in 1:N) { y[i, j] ~ dnorm(c[j] + x[i, j], 100) } }"
    fit = fitted({"y": np.tile([3, 7], (5, 1)), "x": np.zeros((5, 2))}, "c", body)
    assert fit.predict({"x": [[1, 2]]})["y"].values.mean((0, 1, 2)) == pytest.approx([4, 9], abs=0.05)
