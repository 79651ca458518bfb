"""A value in new data reaches all that lies downstream of it, or the request is refused."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jagsbridge as jb

NAN = np.nan
GROWTH = """r ~ dnorm(0, 1); N[1] ~ dpois(50); lost <- N[T + K] < 20
for (t in 1:(T + K)) { lam[t] <- exp(r) }
for (t in 2:(T + K)) { N[t] ~ dpois(N[t - 1] * lam[t]) }
for (t in 1:T) { y[t] ~ dpois(N[t]) }"""
DOUBLING = [NAN] * 5 + [2, 2, 2]


def growth(run, n_ahead):
    return run(GROWTH, {"y": [50, 52, 49, 51, 50], "T": 5, "K": n_ahead}, "N", n_iter=2000)


def draws(fit, name):
    return fit.predict(var_names=name)[name].values


@pytest.mark.parametrize(
    ("n_ahead", "new"),
    [(3, {}), (0, {"K": 3}), (0, {}), (1, {"K": 3}), (1, {}), (5, {"K": 3})],
)
def test_a_scenario_drives_the_projection(run, n_ahead, new):
    fit = growth(run, n_ahead)
    found = fit.predict(new | {"lam": DOUBLING}, "N")["N"].values
    fitted = fit.idata.posterior["N"].values[..., :5]
    assert np.array_equal(found[..., :5], fitted)
    assert found[..., 5:].mean((0, 1)) == pytest.approx(fitted[..., 4].mean() * np.array([2, 4, 8]), rel=0.01)


def test_a_scenario_changes_the_risk_of_loss(run):
    fit = growth(run, 1)
    risk = fit.predict({"lam": [NAN] * 5 + [0.4]}, "lost")["lost"].mean()
    assert risk == pytest.approx(stats.poisson.cdf(19, 0.4 * draws(fit, "N")[..., 4]).mean(), abs=0.04)


@pytest.mark.parametrize("lam", [2, [2] * 8, [NAN, 2] + [NAN] * 6])
@pytest.mark.parametrize("node", ["N", "y", "lost"])
def test_a_scenario_for_observed_years_is_refused(run, lam, node):
    with pytest.raises(jb.DataError, match=r"`lam` would change `N`.*only after the last observation"):
        growth(run, 3).predict({"lam": lam}, node)


def test_a_parameter_of_a_series_acts_after_its_last_observation(run):
    fit = growth(run, 0)
    with pytest.raises(jb.DataError, match="with a larger loop limit"):
        fit.predict({"r": np.log(2)}, "N")
    with pytest.warns(jb.JagsBridgeWarning, match="`N` stays as fitted"):
        found = fit.predict({"r": np.log(2), "K": 2}, "N")["N"].values
    assert found[..., 6].mean() == pytest.approx(4 * found[..., 4].mean(), rel=0.01)


def test_shocks_of_known_size_are_projected_but_fixed_effects_are_not(run):
    code = """for (t in 2:(T + K)) { x[t] <- x[t - 1] + e[t] + push[t]; e[t] ~ dnorm(0, 4) }
    x[1] ~ dnorm(0, 1); for (t in 1:T) { y[t] ~ dnorm(x[t], 1) }"""
    fit = run(code, {"y": [0, 1, 2], "push": np.zeros(4), "T": 3, "K": 1}, "x", n_iter=2000)
    step = np.diff(fit.predict({"push": [0, 0, 0, 7]}, "x")["x"].values)[..., -1]
    assert (step.mean(), step.std()) == pytest.approx((7, 0.5), abs=0.04)


def test_a_last_step_that_only_a_report_reads_follows_a_longer_series(run):
    code = """B[1] ~ dnorm(100, 1); for (t in 2:N) { B[t] ~ dnorm(B[t - 1] - C[t - 1], 1) }
    for (t in 1:N) { y[t] ~ dnorm(B[t], 1) }; Bnext <- B[N] - C[N]"""
    fit = run(code, {"y": [100, 99, 97], "C": [1, 2, 3]}, "B", n_iter=2000)
    last = draws(fit, "B")[..., 2].mean()
    new = {"C": [1, 2, 3, 10, 20], "N": 5}
    assert fit.predict(new, "B")["B"][..., 4].mean() == pytest.approx(last - 13, abs=0.15)
    assert fit.predict(new, "Bnext")["Bnext"].mean() == pytest.approx(last - 33, abs=0.15)


def test_an_autoregression_is_drawn_again_from_the_first_changed_step(run):
    code = "b ~ dnorm(1, 1e6); for (t in 2:T) { y[t] ~ dnorm(y[t - 1] + b * x[t], 1e4) }"
    fit = run(code, {"y": [0, 1, 2, 3], "x": [1, 1, 1, 1]}, "b")
    found = fit.predict({"x": [1, 1, 5, 1]})["y"].values
    assert (found[..., :2] == [0, 1]).all()
    assert found.mean((0, 1)) == pytest.approx([0, 1, 6, 7], abs=0.01)


@pytest.fixture(scope="module")
def sites(run):
    code = """for (i in 1:N) { z[i] ~ dbern(ilogit(a + b * forest[i])); y[i] ~ dbin(0.8 * z[i], 3) }
    a ~ dnorm(0, 1); b ~ dnorm(1, 4)"""
    table = pd.DataFrame({"forest": [-1.0, 0, 1, 2], "y": [0, 0, 2, 3]}, index=list("pqrs"))
    return run(code, table, "a b", n_iter=4000), table


def test_a_state_that_was_observed_cannot_change_but_each_remedy_works(sites):
    fit, table = sites
    cleared = table.assign(forest=-2)
    with pytest.raises(jb.DataError, match=r"`forest` would change `z`.*new labels or none"):
        fit.predict(cleared)
    occupancy = stats.logistic.cdf(draws(fit, "a") - 2 * draws(fit, "b")).mean()
    assert fit.predict(cleared.rename(str.upper))["y"].mean() == pytest.approx(2.4 * occupancy, abs=0.03)
    certain = fit.predict({"y": [NAN], "forest": 0, "a": 30})
    assert certain["y"].mean() == pytest.approx(2.4, abs=0.05)
    assert fit.predict([cleared, {"z": 1}])["y"].mean() == pytest.approx(2.4, abs=0.03)
    assert np.array_equal(fit.predict(table, "z")["z"], draws(fit, "z"))


def test_a_hyperparameter_reaches_new_groups_but_not_fitted_ones(run, table):
    code = """for (i in 1:N) { y[i] ~ dnorm(mu[i], 1); mu[i] <- u[g[i]] }
    for (j in 1:J) { u[j] ~ dnorm(a, 1) }; a ~ dnorm(0, precision)"""
    fit = run(code, [table, {"precision": 0.01}], "a", n_iter=2000)
    assert fit.predict({"g": ["new"], "a": 50}, "mu")["mu"].mean() == pytest.approx(50, abs=0.1)
    with pytest.raises(jb.DataError, match="`a` would change `u`"):
        fit.predict({"g": ["A", "new"], "a": 50})
    with pytest.raises(jb.DataError, match="fit the model again with that `precision`"):
        fit.predict({"precision": 1}, "a")


def test_a_prior_that_is_scaled_to_the_fitted_rows_stays_with_the_fit(run, table):
    code = (
        "b[1:2] ~ dmnorm(c(0, 0), t(X) %*% X / 100); mu <- X %*% b; for (i in 1:N) { y[i] ~ dnorm(mu[i], 1) }"
    )
    plots = table.rename_axis("plot")
    fit = run(code, {"X": plots[["x", "w"]], "y": plots["y"]}, "b")
    new = plots[["x", "w"]] + 1
    assert np.allclose(fit.predict({"X": new}, "mu")["mu"], draws(fit, "b") @ new.to_numpy().T)


def test_a_mediator_is_drawn_again(run, table):
    code = """for (i in 1:N) { w[i] ~ dnorm(a * x[i], 100); y[i] ~ dnorm(b * w[i], 100) }
    a ~ dnorm(0, 1); b ~ dnorm(0, 1)"""
    fit = run(code, table.rename_axis("plot"), "a b")
    found = fit.predict(table.rename_axis("plot")[["x"]].assign(x=100), "y")["y"].mean()
    assert found == pytest.approx((100 * draws(fit, "a") * draws(fit, "b")).mean(), rel=0.001)


def test_a_total_and_its_divisor_both_describe_the_new_cases(run, table):
    code = """for (i in 1:N) { y[i] ~ dnorm(mu[i], 1); mu[i] <- b * x[i] }; b ~ dnorm(0, 1)
    area <- sum(w); density <- inprod(mu, w) / area"""
    fit = run(code, table, "b")
    assert np.allclose(fit.predict({"x": [1, 5], "w": [3, 1]}, "density")["density"], 2 * draws(fit, "b"))


def test_a_new_trial_may_have_fewer_arms_than_the_largest(run):
    code = """for (i in 1:S) {
      w[i, 1] <- 0; delta[i, 1] <- 0; mu[i] ~ dnorm(0, 0.01)
      for (k in 1:na[i]) { r[i, k] ~ dbin(ilogit(mu[i] + delta[i, k]), n[i, k]) }
      for (k in 2:na[i]) {
        delta[i, k] ~ dnorm(d[t[i, k]] - d[t[i, 1]] + sum(w[i, 1:(k - 1)]) / (k - 1), tau * 2 * (k - 1) / k)
        w[i, k] <- delta[i, k] - d[t[i, k]] + d[t[i, 1]]
      }
    }
    d[1] <- 0; for (k in 2:3) { d[k] ~ dnorm(0, 0.1) }; tau ~ dgamma(20, 1)"""
    data = {"t": [[1, 2, NAN], [1, 2, 3]], "r": [[10, 30, NAN], [12, 35, 50]], "n": np.full((2, 3), 100)}
    fit = run(code, data | {"na": [2, 3]}, "d tau", n_iter=3000)
    found = fit.predict({"t": [[2, 3]], "na": [2]}, "delta")["delta"].values[..., 0, 1]
    d = draws(fit, "d")
    standard = (found - d[..., 2] + d[..., 1]) * np.sqrt(draws(fit, "tau"))
    assert (standard.mean(), standard.std()) == pytest.approx((0, 1), abs=0.07)


def test_a_maps_y_is_not_the_response(run, example):
    data, params, model = example("occupancy")
    fit = run(model.read_text(), data, params)
    grid = pd.DataFrame({"x": [0.5, 1.5], "y": [7.5, 7.5], "forest": [-1, 1]})
    expected = stats.logistic.cdf(draws(fit, "alpha")[..., None] + draws(fit, "beta")[..., None] * [-1, 1])
    assert np.allclose(fit.predict(grid, "psi")["psi"], expected)


def test_derived_nodes_are_nodes(run, table):
    code = "for (i in 1:N) { y[i] ~ dnorm(mu[i], 1); mu[i] <- b * x[i] }; b ~ dnorm(0, 1)"
    fit = run(code, table, "b").derive(odds="exp(mu)", total="sum(odds)", half="deviance / 2")
    b = draws(fit, "b")[..., None]
    found = fit.predict({"x": [0, 1]}, ["odds", "total"])
    assert np.allclose(found["odds"], np.exp(b * [0, 1])) and np.allclose(
        found["total"], 1 + np.exp(b[..., 0])
    )
    assert np.allclose(draws(fit, "total"), fit.idata.posterior["total"])
    curve = fit.effect("odds", "x", at={"x": [0, 1]}).table["mean"]
    assert curve.tolist() == pytest.approx([1, np.exp(b).mean()])


@pytest.mark.parametrize("label", ["No contact", "(0, 10]", "a-b", "2nd dose", "x[1]", "né"])
def test_a_derived_node_takes_the_names_that_the_summary_prints(run, label):
    code = "for (i in 1:N) { y[i] ~ dnorm(d[g[i]], 1) }; for (j in 1:J) { d[j] ~ dnorm(0, 1) }"
    fit = run(code, {"y": [1, 5], "g": pd.Categorical(["other", label], ["other", label])}, "d")
    found = fit.derive(gap=f"d[{label}] - d[other] + 0 * d[1]").to_dataframe()
    assert np.allclose(found["gap"], found[f"d[{label}]"] - found["d[other]"])


def test_a_derived_node_of_a_named_case_is_not_taken_from_another(run, example):
    data, params, model = example("growth")
    fit = run(model.read_text(), data, params).derive(second="beta[ID2]")
    with pytest.raises(jb.DataError, match="singles out position 2"):
        fit.predict({"Y": data["Y"].isel(plant=[2, 0, 1])}, "second")


# Generated models, against a forward simulation from the same draws

# The mean of a state in BUGS, and in NumPy, given the last state, the rate and the input.
TRANSITIONS = [
    ("s[t - 1] + rate[t] * x[t]", lambda last, rate, x: last + rate * x),
    ("rate[t] * s[t - 1] + x[t]", lambda last, rate, x: rate * last + x),
    (
        "max(s[t - 1] - x[t], 0) * exp(rate[t] / 4)",
        lambda last, rate, x: np.maximum(last - x, 0) * np.exp(rate / 4),
    ),
]
values = st.floats(-1.5, 1.5).map(lambda value: round(value, 2))


def assert_same_distribution(found, expected):
    """Both come from the same posterior draws, so each pair differs only by noise."""
    for power in (1, 2):
        gaps = (found**power - expected**power).reshape(-1, found.shape[-1])
        assert (np.abs(gaps.mean(axis=0)) <= 4.5 * gaps.std(axis=0) / np.sqrt(len(gaps)) + 1e-9).all()


@given(
    transition=st.sampled_from(TRANSITIONS),
    n_ahead=st.integers(0, 3),
    future=st.lists(st.tuples(values, st.just(NAN) | values, st.just(NAN) | values), min_size=1, max_size=4),
)
def test_a_series_goes_on_as_a_forward_simulation_does(run, transition, n_ahead, future):
    code = f"""s[1] ~ dnorm(0, 1); b ~ dnorm(0.5, 16)
    for (t in 1:(T + K)) {{ rate[t] <- b + 0 * x[t]; out[t] ~ dnorm(2 * s[t], 25) }}
    for (t in 2:(T + K)) {{ s[t] ~ dnorm({transition[0]}, 25) }}
    for (t in 1:T) {{ y[t] ~ dnorm(s[t], 4) }}"""
    past = [0.3, -0.2, 0.5, 0.1]
    data = {"y": [1, 0.8, 1.3, 1.1], "x": past + [0] * n_ahead, "T": 4, "K": n_ahead}
    fit = run(code, data, "s b", n_iter=600, n_jobs=1)
    x, rates, states = np.transpose(future)
    new = {"K": len(future), "x": [*past, *x], "rate": [*[NAN] * 4, *rates], "s": [*[NAN] * 4, *states]}
    found = fit.predict(new, "out")["out"].values

    rng, b = np.random.default_rng(0), fit.idata.posterior["b"].values
    path = list(np.moveaxis(fit.idata.posterior["s"].values, -1, 0)[:4])
    for step_x, rate, state in future:
        mean = transition[1](path[-1], b if np.isnan(rate) else rate, step_x)
        path.append(rng.normal(mean, 0.2) if np.isnan(state) else np.full(b.shape, state))
    assert_same_distribution(found, rng.normal(2 * np.stack(path, axis=-1), 0.2))


EFFECTS = [
    "u[j] ~ dnorm(a + c * v[j], 1 / s^2)",
    "u[j] <- a + c * v[j] + s * e[j]; e[j] ~ dnorm(0, 1)",
]


@given(
    effect=st.sampled_from(EFFECTS),
    groups=st.lists(st.sampled_from(["A", "B", "new", "newer"]), min_size=1, max_size=4),
    settings=st.dictionaries(st.sampled_from(["a", "b", "c", "s"]), st.floats(0.5, 2)),
    new_v=values,
    x=values,
)
def test_groups_respond_as_a_forward_simulation_does(run, effect, groups, settings, new_v, x):
    code = f"""for (i in 1:N) {{ y[i] ~ dnorm(u[g[i]] + b * x[i], 25) }}; for (j in 1:J) {{ {effect} }}
    a ~ dnorm(0, 1); b ~ dnorm(0, 1); c ~ dnorm(0, 1); s ~ dunif(0.2, 1)"""
    v = {"A": 0.5, "B": -1, "new": new_v, "newer": 1}
    data = {"y": [1, 1.4, -1, 0], "x": [0, 1, 0, 2], "g": list("AABB"), "v": pd.Series(v)[:2]}
    fit = run(code, data, "a b c s u", n_iter=600, n_jobs=1)
    new = {"g": groups, "x": x, "v": pd.Series(v)[sorted({"A", "B", *groups})]} | settings
    is_centred = "e[j]" not in effect
    if is_centred and settings.keys() - {"b"} and {"A", "B"} & set(groups):
        with pytest.raises(jb.DataError, match="would change `u`"):
            fit.predict(new)
        return

    rng, old = np.random.default_rng(0), fit.to_dataframe()
    now = old.assign(**settings)
    noise = {group: rng.normal(size=len(old)) for group in v}
    noise |= {group: (old[f"u[{group}]"] - old.a - old.c * v[group]) / old.s for group in "AB"}
    means = np.column_stack([now.a + now.c * v[group] + now.s * noise[group] + now.b * x for group in groups])
    found = fit.predict(new)["y"].values.reshape(means.shape)
    assert_same_distribution(found, rng.normal(means, 0.2))
