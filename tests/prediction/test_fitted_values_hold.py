"""Whatever a fit took from its own data keeps its fitted value, unless new data give another."""

import pickle

import numpy as np
import pandas as pd
import pytest

import jagsbridge as jb

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")

PRIORS = "a ~ dnorm(0, 1.0E-4); b ~ dnorm(0, 1.0E-4); tau ~ dgamma(0.01, 0.01); s ~ dunif(0, 10)"
CENTRED = "for (j in 1:J) { u[j] ~ dnorm(0, 1 / s^2) }"
SCALED = "for (j in 1:J) { u[j] <- s * z[j]; z[j] ~ dnorm(0, 1) }"


def rows(mean):
    return f"for (i in 1:N) {{ y[i] ~ dnorm(mu[i], tau); mu[i] <- {mean} }}"


def fitted(data, params, body, before=""):
    return jb.jags(data, params, model_code=f"{before} model {{ {body}; {PRIORS} }}", n_iter=600, seed=1)


def draws(fit, *names):
    return [np.atleast_3d(fit.idata.posterior[name].values) for name in names]


def means(fit, new_data):
    return fit.predict(new_data, "mu")["mu"].values


def assert_same(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.fixture(scope="module")
def plane(table):
    return fitted(table, ["a", "b", "s"], rows("a + b * x[i] + s * w[i]") + "; sigma <- 1 / sqrt(tau)")


@pytest.fixture(scope="module", params=[CENTRED, SCALED], ids=["centred", "scaled"])
def mixed(table, request):
    return fitted(table, ["a", "b", "u"], f"{rows('a + u[g[i]] + b * x[i]')}; {request.param}")


# Scalars and lengths


def test_a_scalar_fills_every_row(plane, table):
    a, b, s = draws(plane, "a", "b", "s")
    assert_same(means(plane, {"x": [-1, 0, 1], "w": 2}), a + b * [-1, 0, 1] + 2 * s)
    assert_same(means(plane, {"x": 2, "w": [-1, 0, 1]}), a + 2 * b + s * [-1, 0, 1])
    assert_same(means(plane, {"x": 1, "w": 2}), a + b + 2 * s)
    assert_same(means(plane, {"x": 1, "w": 2, "N": 48}), a + b * np.ones(48) + 2 * s)
    assert_same(means(plane, {"w": 2}), a + b * table["x"].to_numpy() + 2 * s)


def test_a_single_level_fills_every_row(mixed):
    a, b, u = draws(mixed, "a", "b", "u")
    assert_same(means(mixed, {"g": "C", "x": [1, 2]}), a + u[..., [2]] + b * [1, 2])


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"w": [0, 1]}, r"`w` has 2 row\(s\) but `x` has 3"),
        ({"w": [0]}, r"`w` has 1 row\(s\) but `x` has 3.*single value, not in a list"),
        ({"w": 0, "N": 2}, "`N` is 2.*may be left out"),
        ({"w": 0, "N": 48}, "`N` is 48"),
        ({"w": 0, "N": 0}, "whole number of at least 1"),
    ],
)
def test_lengths_that_disagree_are_an_error(plane, new, message):
    with pytest.raises(jb.DataError, match=message):
        plane.predict({"x": [-1, 0, 1]} | new)


def test_rows_that_a_loop_would_not_reach_are_an_error(table):
    fit = fitted([table, {"pairs": 24}], ["a", "b"], rows("a + b * x[i]").replace("1:N", "1:(2 * pairs)"))
    with pytest.raises(jb.DataError, match=r"60 rows.*only the first 48\. Give `pairs`"):
        fit.predict({"x": np.arange(60)})
    a, b = draws(fit, "a", "b")
    assert_same(means(fit, {"x": np.arange(60), "pairs": 30}), a + b * np.arange(60))


# Values for parameters


def test_a_value_given_for_a_parameter_is_used(plane, table):
    a, s = draws(plane, "a", "s")
    new = pd.DataFrame({"x": [1, 2], "w": 1})
    assert_same(means(plane, [new, {"b": 3}]), a + s + [3, 6])
    assert_same(means(plane, new.assign(b=3)), a + s + [3, 6])
    assert_same(means(plane, {"b": 0, "s": -1}), a - table["w"].to_numpy())
    with pytest.raises(jb.DataError, match="`b` had 0 dimension"):
        plane.predict(new.assign(b=[1, 2]))
    with pytest.raises(jb.JagsBridgeError, match="tau is -1"):
        plane.predict({"tau": -1})


def test_a_value_for_a_node_that_is_only_reported_points_to_its_source(plane):
    with pytest.raises(jb.DataError, match=r"`sigma`.*computed from: tau"):
        plane.predict({"x": 1, "w": 1, "sigma": 100})
    assert plane.predict({"x": 1, "w": 1, "tau": 1e-4})["y"].std() == pytest.approx(100, rel=0.1)


def test_a_value_given_for_a_random_effect_is_used(mixed):
    a, b, u = draws(mixed, "a", "b", "u")
    new = pd.DataFrame({"g": ["B", "C", "new"], "x": 1})
    assert_same(means(mixed, [new, {"u": 0}]), a + b + [0, 0, 0])
    assert_same(means(mixed, new.assign(u=0)), a + b + [0, 0, 0])
    assert_same(means(mixed, [new, {"u": np.arange(7)}]), a + b + [1, 2, 6])
    some = means(mixed, [new, {"u": pd.Series({"new": 9, "B": 7})}])
    assert_same(some[..., [0, 2]], a + b + [7, 9])
    assert_same(some[..., [1]], a + b + u[..., [2]])


def test_values_that_miss_an_effects_cells_are_an_error(mixed):
    new = {"g": ["A", "B"], "x": 0}
    with pytest.raises(jb.DataError, match="value for Q, but its labels are A, B"):
        mixed.predict(new | {"u": pd.Series({"Q": 1})})
    with pytest.raises(jb.DataError, match="NaN to keep the fitted draws"):
        mixed.predict(new | {"u": [1, 2]})
    with pytest.raises(jb.DataError, match=r"makes it \(7,\)"):
        mixed.predict({"g": ["new"], "x": 0, "u": [1, *[np.nan] * 5]})
    a, u = draws(mixed, "a", "u")
    found = means(mixed, new | {"u": [1, *[np.nan] * 5]})
    assert_same(found, a + np.dstack([np.ones_like(a), u[..., [1]]]))


@pytest.mark.parametrize(("before", "after"), [("data { m <- mean(x) }", ""), ("", "; m <- mean(x)")])
def test_a_value_given_for_a_statistic_replaces_the_fitted_one(table, before, after):
    fit = fitted(table, ["a", "b"], rows("a + b * (x[i] - m)") + after, before)
    a, b = draws(fit, "a", "b")
    assert_same(means(fit, {"x": [1, 2], "m": 1}), a + b * [0, 1])


# Lengths, means and constraints


@pytest.mark.parametrize(
    ("term", "after", "expected"),
    [
        ("i - N / 2", "", np.arange(1, 61) - 24),
        ("i / N", "", np.arange(1, 61) / 48),
        ("i - middle", "; middle <- (N + 1) / 2", np.arange(1, 61) - 24.5),
        ("i / length(y)", "", np.arange(1, 61) / 48),
        ("t[i] - mean(t)", "; for (i in 1:N) { t[i] <- i }", np.arange(1, 61) - 24.5),
    ],
)
def test_a_trend_keeps_the_scale_of_the_fitted_length(table, term, after, expected):
    fit = fitted(table, ["a", "b"], rows(f"a + b * ({term})") + after)
    a, b = draws(fit, "a", "b")
    assert_same(means(fit, {"N": 60}), a + b * expected)


@pytest.mark.parametrize(
    ("before", "length"),
    [("N <- length(x)", "N"), ("n <- length(x)", "n"), ("D <- dim(x); N <- D[1]", "D[1]")],
)
def test_a_computed_length_follows_as_a_limit_and_holds_as_a_number(table, before, length):
    fit = fitted(table, ["a", "b"], rows(f"a + b * x[i] / {length}"), f"data {{ {before} }}")
    a, b = draws(fit, "a", "b")
    for copy in (fit, pickle.loads(pickle.dumps(fit))):
        assert_same(means(copy, {"x": [48, 96]}), a + b * [1, 2])


def test_labelled_rows_of_a_trend_must_start_where_the_fit_did(table):
    years = table.set_axis(pd.Index(range(1970, 2018), name="year"))
    fit = fitted(years, ["a", "b"], rows("a + b * i + x[i]"))
    future = pd.DataFrame({"x": 0}, pd.Index([2018, 2019], name="year"))
    with pytest.raises(jb.DataError, match="begin with the 48 fitted steps"):
        fit.predict(future)
    a, b = draws(fit, "a", "b")
    assert_same(means(fit, pd.concat([years, future]))[..., 48:], a + b * [49, 50])


@pytest.mark.parametrize(
    "average", ["mean(mu)", "sum(mu[]) / N", "total / N", "sum(mu) / length(mu)", "total / n"]
)
def test_a_summary_that_no_case_depends_on_describes_the_new_cases(table, average):
    fit = fitted(
        table,
        ["a", "b"],
        f"{rows('a + b * x[i]')}; total <- sum(mu[1:N]); n <- length(x); average <- {average}",
    )
    a, b = draws(fit, "a", "b")
    assert_same(fit.predict({"x": [10, 20]}, "average")["average"].values, (a + 15 * b)[..., 0])


def test_the_mean_of_a_covariate_with_a_missing_value_is_the_fits(table):
    data = table.assign(x=table["x"].mask(table.index == 3))
    body = (
        rows("a + b * (x[i] - mean(x))") + "; for (i in 1:N) { x[i] ~ dnorm(5, 1) }; at0 <- a - b * mean(x)"
    )
    fit = fitted(data, ["a", "b", "x"], body)
    a, b, x = draws(fit, "a", "b", "x")
    centre = x.mean(-1, keepdims=True)
    assert_same(means(fit, {"x": [20, 30]}), a + b * ([20, 30] - centre))
    assert_same(fit.predict({"x": [20, 30]}, "at0")["at0"].values, (a - b * centre)[..., 0])


def test_the_mean_holds_beside_ranges_of_unequal_length(table):
    data = [table, {"dose": np.arange(48) % 3 + 1, "gain": [1, 2, 4]}]
    fit = fitted(data, ["a", "b"], rows("a + b * (x[i] - mean(x)) + sum(gain[1:dose[i]])"))
    a, b = draws(fit, "a", "b")
    assert_same(means(fit, {"x": 9, "dose": [3, 1]}), a + b * (9 - table["x"].mean()) + [7, 1])


def test_the_mean_holds_when_the_fitted_rows_get_other_values(table):
    labelled = table.rename_axis("plot")
    fit = fitted(labelled, ["a", "b"], rows("a + b * (x[i] - mean(x))"))
    a, b = draws(fit, "a", "b")
    x = table["x"].to_numpy()
    assert_same(means(fit, labelled.assign(x=x + 10)), a + b * (x + 10 - x.mean()))


@pytest.mark.parametrize(
    "constraint",
    [
        "u[1] <- -sum(u[2:J]); for (j in 2:J) { u[j] ~ dnorm(0, 1 / s^2) }",
        "u[J] <- -sum(u[1:(J - 1)]); for (j in 1:(J - 1)) { u[j] ~ dnorm(0, 1 / s^2) }",
        "for (j in 1:J) { u[j] <- raw[j] - mean(raw); raw[j] ~ dnorm(0, 1 / s^2) }",
        "for (j in 1:J) { u[j] <- raw[j] - sum(raw) / J; raw[j] ~ dnorm(0, 1 / s^2) }",
        "for (j in 1:J) { u[j] <- raw[j] - raw[J]; raw[j] ~ dnorm(0, 1 / s^2) }",
        "u <- raw - mean(raw); for (j in 1:J) { raw[j] ~ dnorm(0, 1 / s^2) }",
    ],
)
def test_a_new_group_leaves_the_constrained_effects_of_known_ones_alone(table, constraint):
    fit = fitted([table, {"J": 6}], ["a", "u", "s"], f"{rows('a + u[g[i]]')}; {constraint}")
    a, u, s = draws(fit, "a", "u", "s")
    mu = means(fit, {"g": [*"ABCDEF", "new", "newer"]})
    assert_same(mu[..., :6], a + u)
    assert ((mu[..., [6]] - mu[..., [7]]) / s).std() == pytest.approx(np.sqrt(2), rel=0.1)


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        ("e[1] <- 0; for (i in 2:N)", "Put that at position 1"),
        ("e[1] <- -sum(e[2:N]); for (i in 2:N)", "begin with the 40 fitted"),
        ("e[N] <- -sum(e[1:(N - 1)]); for (i in 1:(N - 1))", "begin with the 40 fitted"),
    ],
)
def test_a_constraint_on_one_row_stays_with_that_row(table, constraint, message):
    plots = table.rename_axis("plot")
    fit = fitted(plots[:40], "mu", f"{rows('b * x[i] + e[i]')}; {constraint} {{ e[i] ~ dnorm(0, 1 / s^2) }}")
    with pytest.raises(jb.DataError, match=message):
        fit.predict(plots[::-1])
    assert_same(means(fit, plots)[..., :40], *draws(fit, "mu"))


def test_a_constraint_applies_to_the_effects_that_are_given(table):
    fit = fitted(table, "a", f"{rows('a + u[g[i]] - mean(u)')}; {CENTRED}")
    [a] = draws(fit, "a")
    assert_same(means(fit, {"g": ["A", "new"], "u": 0}), a + np.zeros(2))


def test_a_known_group_keeps_its_mean_covariate_and_a_new_one_gets_its_own(table):
    centres = "for (j in 1:J) { m[j] <- sum(x * (g == j)) / sum(g == j) }"
    fit = fitted(table, ["a", "b"], f"{rows('a + b * (x[i] - m[g[i]])')}; {centres}")
    a, b = draws(fit, "a", "b")
    centre = table.query("g == 'B'")["x"].mean()
    assert_same(means(fit, {"g": ["B", "G", "G"], "x": [9, 1, 3]}), a + b * [9 - centre, -1, 1])


def test_the_probabilities_of_categories_add_up_under_new_inputs():
    body = """for (i in 1:N) { choice[i] ~ dcat(p[]) }
        for (k in 1:K) { e[k] <- exp(b * price[k]); p[k] <- e[k] / sum(e[]) }"""
    fit = fitted({"choice": [1, 1, 2, 3, 1, 2], "price": [1, 2, 3]}, "b", body)
    weights = np.exp(draws(fit, "b")[0] * [3, 3, 1])
    found = fit.predict({"price": [3, 3, 1]}, "p")["p"].values
    assert_same(found, weights / weights.sum(-1, keepdims=True))


# Series

RAIN = np.array([0.3, -1.2, 0.8, 0.1, -0.4, 1.5, -0.7, 0.2])
COUNTS = np.array([10.2, 8.9, 11.5, 11.0, 10.8, 13.1, 11.2, 12.4])
GRID = np.linspace(-2, 2, 50)


def test_a_grid_along_a_latent_series_needs_a_value_for_the_series():
    walk = "level[1] ~ dnorm(a, 1); for (i in 2:N) { level[i] ~ dnorm(level[i - 1], 4) }"
    body = f"{rows('level[i] + effect[i]')}; for (i in 1:N) {{ effect[i] <- b * x[i] }}; {walk}"
    fit = fitted({"y": COUNTS, "x": RAIN}, ["b", "level"], body)
    b, level = draws(fit, "b", "level")
    for grid in (GRID, GRID[:3]):
        with pytest.raises(jb.DataError, match=r"begin with the 8 fitted steps.*a value for `level`"):
            fit.predict({"x": grid})
        assert_same(means(fit, {"x": grid, "level": 11}), 11 + b * grid)
        assert_same(fit.predict({"x": grid}, "effect")["effect"].values, b * grid)
    forecast = means(fit, {"x": np.r_[RAIN, GRID]})
    assert forecast.shape[2] == 58
    assert_same(forecast[..., :8], level + b * RAIN)
    assert_same(means(fit, {"x": RAIN + 1}), level + b * (RAIN + 1))


@pytest.mark.parametrize(
    "step",
    [
        "for (t in 1:(T - 1)) { level[t + 1] ~ dnorm(level[t] + b * x[t], 100) }",
        "for (t in 2:T) { level[t] ~ dnorm(level[t - 1] + b * x[t - 1], 100) }",
    ],
)
def test_a_series_grows_with_a_covariate_of_its_transitions(step):
    body = f"for (t in 1:T) {{ y[t] ~ dnorm(level[t], tau) }}; level[1] ~ dnorm(0, 0.001); {step}"
    fit = fitted({"y": COUNTS, "x": RAIN[:7]}, ["b", "level"], body)
    b, level = draws(fit, "b", "level")
    with pytest.raises(jb.DataError, match="begin with the 7 fitted steps"):
        fit.predict({"x": GRID})
    forecast = fit.predict({"x": np.r_[RAIN[:7], 5, -5]}, "level")["level"].values
    assert_same(forecast[..., :8], level)
    assert (np.diff(forecast[..., 7:]) - b * [5, -5]).std() == pytest.approx(0.1, rel=0.1)


def test_a_walk_that_is_written_as_a_sum_goes_on_from_its_fitted_steps():
    body = f"{rows('a + sum(shock[1:i])')}; for (i in 1:N) {{ shock[i] ~ dnorm(0, tau) }}"
    fit = fitted({"y": COUNTS}, ["mu", "tau"], body)
    forecast = means(fit, {"N": 12})
    mu, tau = draws(fit, "mu", "tau")
    assert_same(forecast[..., :8], mu)
    assert (np.diff(forecast[..., 7:]) * np.sqrt(tau)).std() == pytest.approx(1, rel=0.1)


def test_a_walk_of_known_variance_goes_on():
    walk = "level[1] ~ dnorm(0, 0.001); for (i in 2:N) { level[i] ~ dnorm(level[i - 1], 4) }"
    fit = fitted({"y": COUNTS}, "level", f"{rows('level[i]')}; {walk}")
    assert np.diff(means(fit, {"N": 12})[..., 7:]).std() == pytest.approx(0.5, rel=0.1)


def test_a_grid_along_groups_may_not_meet_their_fitted_effects(table):
    body = f"{rows('u[g[i]]')}; for (j in 1:J) {{ m[j] <- a + b * v[j]; u[j] ~ dnorm(m[j], 1 / s^2) }}"
    fit = fitted([table, {"v": RAIN[:6]}], ["a", "b", "s", "u"], body)
    a, b, s, u = draws(fit, "a", "b", "s", "u")
    for wanted in ("u", "y"):
        with pytest.raises(jb.DataError, match="does not begin with the 6 fitted ones"):
            fit.predict({"v": GRID}, wanted)
    assert_same(fit.predict({"v": GRID}, "m")["m"].values, a + b * GRID)
    effects = fit.predict({"v": np.r_[RAIN[:6], GRID]}, "u")["u"].values
    assert_same(effects[..., :6], u)
    assert ((effects[..., 6:] - a - b * GRID) / s).std() == pytest.approx(1, rel=0.05)


# Codings


@pytest.mark.parametrize("kind", [int, str])
def test_a_number_that_could_be_a_code_is_an_error(table, kind):
    subjects = pd.Categorical([kind(308 + row % 6) for row in range(48)])
    fit = fitted(table.assign(g=subjects), ["a", "u", "s"], f"{rows('a + u[g[i]]')}; {CENTRED}")
    a, u, s = draws(fit, "a", "u", "s")
    with pytest.raises(jb.DataError, match=r"is the code of '?308'?.*make the column Categorical"):
        fit.predict({"g": [1]})
    for known in ([308], ["308"], pd.Categorical([308]), pd.Categorical(["308"])):
        assert_same(means(fit, {"g": known}), a + u[..., [0]])
    for new in (pd.Categorical([1]), [999]):
        standard = (means(fit, {"g": new}) - a) / s
        assert (standard.mean(), standard.std()) == pytest.approx((0, 1), abs=0.12)
