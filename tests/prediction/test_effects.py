"""Each curve is checked against the model's formula, applied by hand to the draws."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import jagsbridge as jb

PRIORS = "a ~ dnorm(0, 1); b ~ dnorm(0, 1); c ~ dnorm(0, 1); tau ~ dgamma(2, 1)"
GROUPS = "for (j in 1:J) { u[j] ~ dnorm(%s, tau) }"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    x, w, g = rng.normal(3, 2, 30), rng.normal(1, 1, 30), np.array(list("pqr"))[np.arange(30) % 3]
    return pd.DataFrame({"x": x, "w": w, "g": g, "y": rng.poisson(3, 30), "k": rng.normal(size=30)})


@pytest.fixture(scope="module")
def fitted(run, table):
    def fit(rows, rest="", data=None, block=""):
        code = f"{block} model {{ for (i in 1:N) {{ {rows} }}\n {rest}\n {PRIORS} }}"
        found = run(code, table if data is None else data, ["a", "b", "c", "tau"])
        return found, found.to_dataframe()

    return fit


def assert_follows(effect, formula):
    for *point, mean, lower, upper in effect.table.itertuples(index=False):
        draws = np.ravel(formula(*point))
        assert [mean, lower, upper] == pytest.approx([draws.mean(), *np.quantile(draws, [0.025, 0.975])])


@pytest.mark.parametrize(
    ("effect", "rest"),
    [
        ("u[g[i]]", GROUPS % "a"),
        ("a + u[g[i]]", GROUPS % 0),
        ("a + u[g[i]] - mean(u)", GROUPS % "tau"),
        ("a + u[g[i]] / sqrt(tau)", "for (j in 1:J) { u[j] ~ dnorm(0, 1) }"),
        ("U[g[i], 1]", "for (j in 1:J) { U[j, 1:2] ~ dmnorm(c(a, c), I * tau) }"),
        ("a + e[i]; e[i] ~ dt(0, tau, 1)", ""),
    ],
)
def test_random_effects_are_at_their_mean_and_other_covariates_at_theirs(fitted, table, effect, rest):
    fit, d = fitted(
        f"y[i] ~ dpois(m[i]); log(m[i]) <- b * x[i] + c * w[i]^2 + {effect}", rest, [table, {"I": np.eye(2)}]
    )
    for node in ("m", "y"):
        found = fit.effect(node, "x")
        assert_follows(found, lambda x: np.exp(d.a + d.b * x + d.c * table.w.mean() ** 2))
    assert list(found.table.columns) == ["x", "mean", "lower", "upper"]
    assert list(found.table["x"].iloc[[0, -1]]) == [table.x.min(), table.x.max()]


@pytest.mark.parametrize("place", ["model", "data"])
def test_a_covariate_is_standardised_as_in_the_fit(fitted, table, place):
    line = "for (r in 1:N) { s[r] <- (x[r] - mean(x)) / sd(x) }"
    options = {"rest": line} if place == "model" else {"block": f"data {{ {line} }}"}
    fit, d = fitted("k[i] ~ dnorm(m[i], tau); m[i] <- a + b * s[i] + c * s[i] * w[i]", **options)
    found = fit.effect("m", "x", by="w", at={"w": [0, 2]})
    assert list(found.table.columns[:2]) == ["x", "w"]
    assert_follows(found, lambda x, w: d.a + (d.b + d.c * w) * (x - table.x.mean()) / table.x.std())


def test_a_named_group_has_its_own_effect(fitted):
    fit, d = fitted("k[i] ~ dnorm(m[i], 1); m[i] <- u[g[i]] + b * x[i]", GROUPS % "a")
    u = fit.predict(var_names="u")["u"]
    assert_follows(fit.effect("m", "x", by="g"), lambda x, g: u.sel(g_=g).values.ravel() + d.b * x)
    assert_follows(fit.effect("m", "x", at={"g": "q"}), lambda x: u.sel(g_="q").values.ravel() + d.b * x)
    assert_follows(fit.effect("m", "g", at={"x": 0}), lambda g: u.sel(g_=g))
    assert len(fit.effect("m", "x", by="g").plot(panels=False).axes[0].lines) == 3
    assert [
        text.get_text() for text in fit.effect("m", "g").plot(panels=False).axes[0].get_xticklabels()
    ] == list("pqr")


def test_a_fixed_factor_is_at_its_first_level(fitted):
    fit, d = fitted("k[i] ~ dnorm(m[i], 1); m[i] <- f[g[i]] + c * x[i]", "f[1] <- a; f[2] <- b; f[3] <- 0")
    assert_follows(fit.effect("m", "x"), lambda x: d.a + d.c * x)
    assert "g = p" in repr(fit.effect("m", "x"))


def test_a_column_of_a_design_matrix_varies_and_shrunk_coefficients_stay(fitted, table):
    data = {"k": table.k, "X": table[["x", "w"]]}
    fit, _ = fitted(
        "k[i] ~ dnorm(m[i], 1); m[i] <- inprod(X[i, ], v)", "for (j in 1:2) { v[j] ~ dnorm(0, tau) }", data
    )
    v = fit.predict(var_names="v")["v"].values
    for along in ("w", "X[, 2]"):
        assert_follows(fit.effect("m", along), lambda w: v @ [table.x.mean(), w])


def test_an_imputed_covariate_varies_about_its_fitted_mean(fitted, table):
    data = table.assign(x=table.x.mask(table.index < 4))
    fit, d = fitted(
        "k[i] ~ dnorm(m[i], tau); m[i] <- a + b * (x[i] - mean(x)); x[i] ~ dnorm(c, 1)", data=data
    )
    centre = fit.derive(centre="mean(x)").to_dataframe()["centre"]
    assert_follows(fit.effect("m", "x"), lambda x: d.a + d.b * (x - centre))


def test_distance_classes_keep_their_own_distances(fitted, table):
    rows = """m[i] <- sum(f[i, ]); class[i] ~ dcat(f[i, ])
              for (k in 1:3) { f[i, k] <- exp(-distance[k] * exp(a + b * w[i])) }"""
    fit, d = fitted(rows, data={"w": table.w, "class": table.y % 3 + 1, "distance": [0.5, 1, 3]})
    assert_follows(
        fit.effect("m", "w"), lambda w: sum(np.exp(-far * np.exp(d.a + d.b * w)) for far in (0.5, 1, 3))
    )


def test_a_lagged_response_is_a_covariate(run, table):
    code = f"for (t in 2:T) {{ k[t] ~ dnorm(m[t], tau); m[t] <- a + b * x[t] + c * k[t - 1] }}; {PRIORS}"
    fit = run(code, table, "a b c")
    d = fit.to_dataframe()
    for node in ("k", "m"):
        assert_follows(fit.effect(node, "x"), lambda x: d.a + d.b * x + d.c * table.k.mean())


def test_a_latent_state_is_at_its_probability(run, example):
    data, params, model = example("occupancy")
    fit = run(model.read_text(), data, params)
    d = fit.to_dataframe()
    assert_follows(fit.effect("psi", "forest"), lambda x: expit(d.alpha + d.beta * x))
    assert_follows(fit.effect("y", "forest"), lambda x: expit(d.alpha + d.beta * x) * d.p)
    assert_follows(fit.effect("occupied", "forest"), lambda x: len(data["y"]) * expit(d.alpha + d.beta * x))


def test_a_dimension_keeps_its_own_covariates_and_effects(run, example):
    data, params, model = example("growth")
    fit = run(model.read_text(), data, params)
    d = fit.to_dataframe()
    for along in ("x", "week"):
        assert_follows(fit.effect("mu", along), lambda week: d["alpha.c"] + d["beta.c"] * week)
    assert_follows(fit.effect("mu[ID7, ]", "x"), lambda x: d["alpha[ID7]"] + d["beta[ID7]"] * x)
    assert_follows(
        fit.effect("Y", "x", by="plant"), lambda x, plant: d[f"alpha[{plant}]"] + d[f"beta[{plant}]"] * x
    )


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"along": "X"}, jb.ModelError, "Did you mean `x`"),
        ({"along": "w"}, jb.ModelError, "does not depend on"),
        ({"along": "x", "at": {"g": "z"}}, ValueError, "Its levels are p, q, r"),
        ({"along": "x", "at": {"g": ["p", "q"]}}, ValueError, "name it as `by`"),
        ({"along": "g", "at": {"x": "high"}}, ValueError, "must give numbers"),
    ],
)
def test_a_wrong_request_is_explained(fitted, arguments, error, message):
    fit, _ = fitted("k[i] ~ dnorm(m[i], 1); m[i] <- u[g[i]] + b * x[i]", GROUPS % "a")
    with pytest.raises(error, match=message):
        fit.effect("m", **arguments)


NETWORK = """for (i in 1:2) {
  for (k in 1:2) { r[i, k] ~ dbin(p[i, k], 100); logit(p[i, k]) <- mu[i] + d[t[i, k]] - d[t[i, 1]] }
  mu[i] ~ dnorm(0, 0.01)
}
d[1] <- 0; d[2] ~ dnorm(0, 0.01)"""


def test_an_arms_treatment_varies_while_the_baseline_stays(run):
    fit = run(NETWORK, {"r": [[10, 50], [10, 50]], "t": [[1, 2], [1, 2]]}, "d", n_iter=2000)
    for node in ("p", "p[, 2]"):
        with pytest.raises(jb.ModelError, match=re.escape("effect('p[, 2]', 't[, 2]')")):
            fit.effect(node, "t")
    assert fit.effect("p[, 2]", "t[, 2]").table["mean"].tolist() == pytest.approx([0.1, 0.5], abs=0.02)


@pytest.mark.parametrize(
    "tie",
    [
        lambda x, w: x**2,
        lambda x, w: (((x - x.mean()) / x.std()) ** 2).round(3),
        lambda x, w: np.log(x + 5),
        lambda x, w: np.maximum(x - 3, 0),
        lambda x, w: 1.0 * (x > 3),
        lambda x, w: x * w,
    ],
)
@pytest.mark.parametrize("in_matrix", [False, True])
def test_an_input_that_follows_from_along_cannot_stay_put(fitted, table, tie, in_matrix):
    data, second = table.assign(x2=tie(table.x, table.w)), "x2"
    mean = "a * w[i] + b * x[i] + c * x2[i]"
    if in_matrix:
        data, second = {"k": table.k, "X": data[["w", "x", "x2"]]}, "X[, x2]"
        mean = "inprod(X[i, ], c(a, b, c))"
    fit, d = fitted(f"k[i] ~ dnorm(m[i], tau); m[i] <- {mean}", data=data)
    with pytest.raises(jb.ModelError, match=re.escape(f"`{second}` follows from `x`")):
        fit.effect("m", "x")
    found = fit.effect("m", "x", at={"x": [0, 1, 3], second: [0, 1, 9]})
    assert_follows(found, lambda x: d.a * table.w.mean() + d.b * x + d.c * x**2)


def test_the_square_of_three_doses_is_tied_but_a_sites_other_covariate_is_not(fitted, table):
    site = np.arange(30) % 3
    rows = "k[i] ~ dnorm(m[i], tau); m[i] <- a + b * x[i] + c * w[i]"
    fit, _ = fitted(rows, data=table.assign(x=site, w=site**2))
    with pytest.raises(jb.ModelError, match="`w` follows from `x`"):
        fit.effect("m", "x")
    fit, d = fitted(rows, data=table.assign(x=site, w=np.array([2.0, 7, 3])[site]))
    assert_follows(fit.effect("m", "x"), lambda x: d.a + d.b * x + 4 * d.c)


def test_the_interaction_of_two_dummies_is_tied(fitted, table):
    x, w = np.arange(30) % 2, np.arange(30) // 15
    rows = "k[i] ~ dnorm(m[i], tau); m[i] <- a * w[i] + b * x[i] + c * both[i]"
    fit, _ = fitted(rows, data=table.assign(x=x, w=w, both=x * w))
    with pytest.raises(jb.ModelError, match="`both` follows from `x`"):
        fit.effect("m", "x")


def test_a_column_is_in_its_own_units_though_the_data_block_standardises_it(run, table):
    code = """data { for (j in 1:2) { for (i in 1:N) { zx[i, j] <- (x[i, j] - mean(x[, j])) / sd(x[, j]) } }
        for (i in 1:N) { zy[i] <- (y[i] - mean(y)) / sd(y) } }
    model { for (i in 1:N) { zy[i] ~ dnorm(inprod(zx[i, ], b), 1) }
        for (j in 1:2) { b[j] ~ dnorm(0, 1) } }"""
    spend = 1000 + 100 * table.x
    fit = run(code, {"y": table.k, "x": pd.DataFrame({"Spend": spend, "Take": table.w})}, "b")
    slope = fit.to_dataframe()["b[Spend]"]
    found = fit.effect("zy", "Spend")
    assert found.table["Spend"].iloc[[0, -1]].tolist() == [spend.min(), spend.max()]
    for effect in (found, fit.effect("zy", "Spend", at={"Spend": [900, 1500]})):
        assert_follows(effect, lambda value: slope * (value - spend.mean()) / spend.std())


def test_the_chance_of_being_censored_is_the_survival_curve(run, example):
    data, params, model = example("survival")
    fit = run(model.read_text(), data, params)
    d = fit.to_dataframe()
    found = fit.effect("censored", "follow_up", by="treated")
    assert_follows(found, lambda t, treated: np.exp(-np.exp(d.alpha + d.beta * treated) * t ** d["shape"]))


def test_the_caption_says_when_the_curve_is_a_typical_subjects(fitted):
    mixed, _ = fitted("y[i] ~ dpois(m[i]); log(m[i]) <- u[g[i]] + b * x[i]", GROUPS % "a")
    assert "for a typical subject" in " ".join(repr(mixed.effect("m", "x")).split())
    assert "typical" not in repr(mixed.effect("m", "x", by="g"))


def test_a_response_between_along_and_the_node_moves_too(fitted):
    fit, d = fitted("w[i] ~ dnorm(a * x[i], 1); k[i] ~ dnorm(b * w[i] + c * x[i], tau)")
    assert_follows(fit.effect("k", "x"), lambda x: (d.a * d.b + d.c) * x)
    assert_follows(fit.effect("k", "x", at={"w": 0}), lambda x: d.c * x)


def test_a_parameter_or_one_of_its_cells_may_vary(fitted, table):
    rest = "for (j in 1:2) { v[j] ~ dnorm(0, 1) }"
    fit, d = fitted("k[i] ~ dnorm(m[i], tau); m[i] <- a + v[1] * x[i] + v[2]", rest)
    v = fit.predict(var_names="v")["v"].values.reshape(-1, 2)
    assert_follows(fit.effect("m", "a", at={"a": [0, 1], "x": 2}), lambda a: a + v @ [2, 1])
    assert_follows(
        fit.effect("m", "v[1]", at={"v[1]": [0, 1], "x": 2}), lambda slope: d.a + 2 * slope + v[:, 1]
    )


def test_a_state_that_is_compared_with_a_number_is_not_put_at_its_mean(fitted):
    rows = "z[i] ~ dbern(p[i]); logit(p[i]) <- b * x[i]; k[i] ~ dnorm(ifelse(z[i] == 1, a, c), tau)"
    fit, d = fitted(rows)
    with pytest.raises(jb.ModelError, match=r"`z` is compared with a number.*one of its parameters"):
        fit.effect("k", "x")
    assert_follows(fit.effect("p", "x"), lambda x: expit(d.b * x))


def test_the_printout_names_the_category_and_the_values_that_it_is_for(run, table):
    code = """for (i in 1:N) {
      g[i] ~ dcat(p[i, ])
      for (j in 1:3) { p[i, j] <- exp(b[j] * x[i] + w[i]) }
    }
    for (j in 1:3) { b[j] ~ dnorm(0, 1) }"""
    fit = run(code, table, "b")
    assert fit.effect("p", "x", at={"w": 2}).held == "g_ = p, w = 2"
    assert fit.effect("p", "x", by="g_", at={"w": 2}).held == "w = 2"
    averaged = fit.effect("p[, 3]", "x", at={"w": 2}, average=True)
    assert averaged.held == "w = 2, the average over the fitted rows"


def test_a_long_grid_is_printed_at_a_few_values_from_end_to_end(fitted):
    fit, _ = fitted("y[i] ~ dpois(m[i]); log(m[i]) <- a + b * x[i]")
    text = repr(fit.effect("m", "x"))
    assert "at 10 of the 50 values" in text
    assert re.findall(r"^(\d+) ", text, re.MULTILINE)[::9] == ["0", "49"]
