import numpy as np
import pandas as pd
import pytest

import jagsbridge as jb

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")

PRIORS = "a ~ dnorm(0, 0.001); b ~ dnorm(0, 0.001); tau ~ dgamma(0.01, 0.01); s ~ dunif(0, 10)"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    x, codes = rng.normal(size=60), np.arange(60) % 6
    frame = pd.DataFrame({"x": x, "g": np.array(list("ABCDEF"))[codes], "t": rng.integers(1, 9, 60)})
    return frame.assign(
        y=codes + x + rng.normal(size=60), k=rng.poisson(frame["t"]), z=1 * (rng.random(60) < 0.4)
    )


def derived(table, rows, rest=""):
    code = f"model {{ for (i in 1:N) {{ {rows} }}\n {rest}\n {PRIORS} }}"
    return jb.jags(table, "deviance", model_code=code, n_iter=400, seed=1).frequentist()


def test_the_regression_is_set_beside_lm(example):
    comparison = jb.jags(*example("regression"), seed=1).frequentist()
    assert list(comparison.table.index) == ["a", "b"]
    expected = np.array([[11.7556, 1.0408], [-1.2167, 0.2186]])
    assert comparison.table[["estimate", "se"]].to_numpy() == pytest.approx(expected, abs=1e-4)
    assert comparison.reference_deviance == pytest.approx(32.76, abs=0.005)


def test_germination_is_set_beside_rs_quasibinomial_glm(example):
    data, params, model = example("germination")
    data = data.assign(x1=data["x1"] == "a75", x2=data["x2"] == "cucumber")
    table = jb.jags(data, params, model, seed=1).frequentist().table
    assert list(table.index) == ["alpha0", "alpha1", "alpha2", "alpha12"]
    assert list(table["estimate"]) == pytest.approx([-0.4122, -0.1459, 0.5401, 0.7781], abs=1e-4)
    assert list(table["se"]) == pytest.approx([0.2513, 0.3045, 0.3409, 0.4181], abs=1e-4)


def test_growth_is_set_beside_rs_mixed_model(example):
    table = jb.jags(*example("growth"), seed=1).frequentist().table
    # nlme::lme(root ~ week, random = list(plant = pdDiag(~ week)))
    expected = np.array([[-0.13833, 0.17784], [0.92583, 0.02054]])
    assert table.loc[["alpha.c", "beta.c"], ["estimate", "se"]].to_numpy() == pytest.approx(
        expected, rel=2e-3
    )


@pytest.mark.parametrize(
    ("rows", "formula", "family", "link"),
    [
        (
            "k[i] ~ dpois(m[i]); log(m[i]) <- a + b * x[i] + log(t[i])",
            "k ~ x + offset(log(t))",
            "poisson",
            None,
        ),
        ("k[i] ~ dpois(t[i] * exp(a + b * x[i]))", "k ~ x + offset(log(t))", "poisson", None),
        ("k[i] ~ dpois(exp(e[i])); e[i] ~ dnorm(a + b * x[i], tau)", "k ~ x", "quasipoisson", None),
        ("z[i] ~ dbern(p[i]); probit(p[i]) <- a + b * x[i]", "z ~ x", "binomial", "probit"),
        ("z[i] ~ dbern(1 / (1 + exp(-a - b * x[i])))", "z ~ x", "binomial", None),
        (
            "y[i] ~ dnorm(a + b * (x[i] - mean(x)) + t[i], 1 / s^2)",
            "y ~ I(x - m) + offset(t)",
            "gaussian",
            None,
        ),
    ],
)
def test_the_design_and_offset_are_the_models_own(table, rows, formula, family, link):
    found = derived(table, rows).table.loc[["a", "b"]]
    expected = jb.glm(formula, table.assign(m=table["x"].mean()), family, link=link)
    assert pytest.approx(np.array([expected.params, expected.bse])) == found[["estimate", "se"]].to_numpy().T


def test_fixed_levels_keep_their_labels_and_missing_responses_are_dropped(table):
    table = table.assign(y=table["y"].mask(table.index < 3))
    found = derived(table, "y[i] ~ dnorm(u[g[i]], tau)", "for (j in 1:J) { u[j] ~ dnorm(0, 0.001) }").table
    assert list(found.index) == [f"u[{level}]" for level in "ABCDEF"]
    assert list(found["estimate"]) == pytest.approx(list(table.groupby("g")["y"].mean()))


def test_known_multiples_of_the_precision_are_weights(table):
    found = derived(table, "y[i] ~ dnorm(a, tau * t[i])").table
    assert found.loc["a", "estimate"] == pytest.approx(np.average(table["y"], weights=table["t"]))


@pytest.mark.parametrize(
    "effect",
    [
        "u[j] ~ dnorm(a, tau)",
        "u[j] <- a + e[j]; e[j] ~ dnorm(0, tau)",
        "u[j] <- a + e[j] / sqrt(tau); e[j] ~ dnorm(0, 1)",
    ],
)
def test_balanced_random_intercepts_give_the_standard_error_of_the_group_means(table, effect):
    found = derived(table, "y[i] ~ dnorm(u[g[i]], 1 / s^2)", f"for (j in 1:J) {{ {effect} }}").table
    means = table.groupby("g")["y"].mean()
    assert list(found.loc["a", ["estimate", "se"]]) == pytest.approx([means.mean(), means.sem()], rel=2e-3)


@pytest.mark.parametrize(
    ("rows", "rest", "reason"),
    [
        ("y[i] ~ dt(a, tau, 3)", "", "not a normal, binomial or Poisson"),
        ("y[i] ~ dnorm(a * exp(b * x[i]), tau)", "", "linear"),
        ("y[i] ~ dnorm(a, exp(b * x[i]))", "", "one unknown variance"),
        ("y[i] ~ dnorm(a, w[i]); log(w[i]) <- b * x[i]", "", "one unknown variance"),
        ("y[i] ~ dnorm(a + b, tau)", "", "do not identify"),
        ("y[i] ~ dnorm(a, tau); k[i] ~ dpois(s)", "", "2 of its `~` lines have data"),
        ("k[i] ~ dpois(exp(u[g[i]]))", "for (j in 1:J) { u[j] ~ dnorm(a, tau) }", "group effects"),
        ("y[i] ~ dnorm(u[g[i]], s)", "for (j in 1:J) { u[j] ~ dnorm(a, tau * j) }", "one normal population"),
    ],
)
def test_a_model_with_no_counterpart_says_why(table, rows, rest, reason):
    with pytest.raises(jb.ModelError, match=reason):
        derived(table, rows, rest)


def test_a_given_reference_has_the_factor_codes_explained(example):
    reference = jb.glm(
        "cbind(count, sample - count) ~ Orobanche * extract", jb.example_data("germination"), "quasibinomial"
    )
    comparison = jb.jags(*example("germination"), seed=1).frequentist(
        reference, {"alpha12": reference.params.index[-1]}
    )
    assert comparison.table.loc["alpha12", "estimate"] == pytest.approx(0.7781, abs=1e-4)
    assert "a73 = 1, a75 = 2" in " ".join(comparison.notes)


@pytest.mark.filterwarnings("ignore:.*presses against")
def test_groups_that_do_not_differ_give_the_pooled_standard_error(table):
    table = table.assign(y=(table["y"] - table.groupby("g")["y"].transform("mean")) / 1000)
    found = derived(table, "y[i] ~ dnorm(u[g[i]], s)", "for (j in 1:J) { u[j] ~ dnorm(a, tau) }").table
    assert found.loc["a", "se"] == pytest.approx(table["y"].sem(), rel=0.01)


def test_a_label_pairs_a_node_with_its_term(run, table):
    code = "for (i in 1:N) { y[i] ~ dnorm(inprod(X[i, ], b), 1) }; for (k in 1:K) { b[k] ~ dnorm(0, 0.01) }"
    fit = run(code, {"y": table["y"], "X": table[["x", "t"]].assign(const=1)}, "b")
    assert fit.frequentist(jb.lm("y ~ t + x", table)).terms == {
        "b[x]": "x",
        "b[t]": "t",
        "b[const]": "Intercept",
    }


@pytest.mark.parametrize(
    "effect", ["u[j] ~ dnorm(a, tau)", "u[j] <- a + e[j] / sqrt(tau); e[j] ~ dnorm(0, 1)"]
)
def test_variance_components_are_those_of_the_analysis_of_variance(run, table, effect):
    code = f"for (i in 1:N) {{ y[i] ~ dnorm(u[g[i]], 1 / s^2) }}; for (j in 1:J) {{ {effect} }}; {PRIORS}"
    fit = run(code, table, ["s", "tau"])
    found, groups, draws = fit.frequentist().table.iloc[1:], table.groupby("g")["y"], fit.to_dataframe()
    within = groups.var().mean()
    assert list(found["estimate"] ** 2) == pytest.approx(
        [groups.mean().var() - within / 10, within], rel=5e-3
    )
    assert list(found["mean"]) == pytest.approx([(draws["tau"] ** -0.5).mean(), draws["s"].mean()])


def test_correlated_slopes_are_set_beside_the_balanced_designs_closed_form(run):
    rng, x = np.random.default_rng(2), np.arange(6.0)
    design = np.column_stack([np.ones(6), x])
    y = rng.multivariate_normal([5, 1], [[4, 1], [1, 1]], 15) @ design.T + rng.normal(size=(15, 6))
    code = """for (j in 1:15) { B[j, 1:2] ~ dmnorm(m[], P)
              for (t in 1:6) { y[j, t] ~ dnorm(B[j, 1] + B[j, 2] * x[t], tau) } }
              for (k in 1:2) { m[k] ~ dnorm(0, 0.001) }; P ~ dwish(I, 3)
              tau ~ dgamma(1, 1); V <- inverse(P)"""
    fit = run(code, {"y": y, "x": x, "I": np.eye(2)}, "V")
    found = fit.frequentist().table
    assert list(found.index) == [
        "m[1]",
        "m[2]",
        "sd(B[,1])",
        "sd(B[,2])",
        "cor(B[,1], B[,2])",
        "sd(residual)",
    ]
    lines, squares = np.linalg.lstsq(design, y.T)[:2]
    residual = squares.sum() / (15 * 4)
    between = np.cov(lines) - residual * np.linalg.inv(design.T @ design)
    sds = np.diag(between) ** 0.5
    expected = [*lines.mean(axis=1), *sds, between[0, 1] / sds.prod(), residual**0.5]
    assert list(found["estimate"]) == pytest.approx(expected, rel=0.01)
    assert found.loc["sd(B[,2])", "mean"] == pytest.approx((fit.to_dataframe()["V[2,2]"] ** 0.5).mean())


def test_a_reference_that_dropped_rows_says_so_and_agrees_once_both_have_the_same(run, table):
    code = f"for (i in 1:N) {{ y[i] ~ dnorm(a + b * x[i], tau) }}; {PRIORS}"
    gaps = table.assign(x=table["x"].where(np.arange(len(table)) % 2 == 0))
    reference, terms, half = jb.lm("y ~ x", gaps), {"b": "x"}, len(table) // 2
    note = run(code, table, "b").frequentist(reference, terms).notes[0]
    assert f"JAGS has {len(table)} of `y`, and the classical fit has {half}." in note
    assert "the same rows" in note
    found = run(code, gaps.dropna(), "b", n_iter=2000).frequentist(reference, terms)
    assert found.notes[0] == f"Observations: JAGS has {half} of `y`, and the classical fit has {half}."
    mean, estimate, se = found.table.loc["b", ["mean", "estimate", "se"]]
    assert mean == pytest.approx(estimate, abs=0.2 * se)


def test_each_refusal_leads_on_to_a_comparison(run, table):
    code = f"for (i in 1:N) {{ y[i] ~ dt(a + b * x[i], tau, 100) }}; {PRIORS}"
    fit, reference = run(code, table, ["a", "b"], n_iter=2000), jb.lm("y ~ x", table)
    for arguments, remedy in [
        ((), r"pass it as frequentist\(reference, terms\)"),
        ((None, {"b": "x"}), "Give both"),
        ((reference.model, {"b": "x"}), r"fit\(\) first"),
        ((reference,), "terms={node: term"),
        ((reference, {"x": "b"}), "Nodes are its keys"),
    ]:
        with pytest.raises((ValueError, jb.ModelError), match=remedy):
            fit.frequentist(*arguments)
    row = fit.frequentist(reference.model.fit(), {"b": "x"}).table.loc["b"]
    assert row["mean"] == pytest.approx(np.polyfit(table["x"], table["y"], 1)[0], abs=0.3 * row["se"])


def test_subtracting_one_from_a_factors_codes_makes_the_intercepts_agree(run):
    table = pd.DataFrame({"f": list("ab") * 20, "y": np.random.default_rng(1).normal([1, 3] * 20, 0.3)})
    reference = jb.lm("y ~ f", table)

    def compared(code):
        fit = run(
            f"for (i in 1:N) {{ y[i] ~ dnorm(a + b * {code}, tau) }}; {PRIORS}", table, "a", n_iter=1000
        )
        return fit.frequentist(reference, {"a": "Intercept"})

    assert "subtract 1 from each code" in compared("f[i]").notes[-1]
    row = compared("(f[i] - 1)").table.loc["a"]
    assert row["mean"] == pytest.approx(row["estimate"], abs=0.03)
