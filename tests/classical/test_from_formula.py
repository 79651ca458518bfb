"""The model that a formula writes gives the classical answer on large data, in any units."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import linear_sum_assignment
from scipy.special import expit

import jagsbridge as jb
from jagsbridge.cli import main

N = 1500
RNG = np.random.default_rng(1)
TABLE = pd.DataFrame(
    {
        "x": RNG.normal(3, 1, N),
        "f": RNG.choice(["a", "b", "c"], N),
        "h": RNG.choice(["no", "yes"], N),
        "g": RNG.integers(100, 160, N),
        "effort": RNG.uniform(1, 3, N),
        "n": RNG.integers(5, 20, N),
    }
)
ETA = 0.3 * TABLE["x"] - 0.4 * (TABLE["f"] == "b")
TABLE["y"] = RNG.normal(ETA + 5)
TABLE["count"] = RNG.poisson(np.exp(ETA) * TABLE["effort"])
TABLE["k"] = RNG.binomial(TABLE["n"], expit(ETA - 1))
TABLE["dead"] = np.where(RNG.random(N) < expit(ETA - 1), "yes", "no")
TABLE["size"] = RNG.gamma(8, np.exp(ETA) / 8)


def coefficients(model):
    summary = model.fit(seed=1).summary(["intercept", "b.*"] if "intercept" in model.params else "b.*")
    return summary[summary["sd"] > 0]


def assert_agree(model, estimates, errors):
    """Terms come in another order, so each is matched by its value."""
    found = coefficients(model)
    estimates, errors = np.asarray(estimates), np.asarray(errors)
    misfits = np.abs(found[["mean"]].to_numpy() - estimates) / errors + np.abs(
        np.log(found[["sd"]].to_numpy() / errors)
    )
    order = linear_sum_assignment(misfits)[1]
    assert len(order) == len(found) == len(errors)
    estimates, errors = estimates[order], errors[order]
    assert (np.abs(found["mean"] - estimates) < 0.3 * errors).all()
    assert found["sd"].to_numpy() == pytest.approx(errors, rel=0.15)


@pytest.mark.parametrize("units", [1e-6, 1, 1e6])
@pytest.mark.parametrize(
    ("formula", "family", "link"),
    [
        ("y ~ x * f", "gaussian", None),
        ("count ~ x + f + offset(log(effort))", "poisson", None),
        ("cbind(k, n - k) ~ x + f", "binomial", None),
        ("dead ~ x", "binomial", "probit"),
        ("size ~ x + f", "gamma", "log"),
        ("size ~ x", "gamma", None),
    ],
)
def test_each_family_agrees_with_glm_in_any_units(formula, family, link, units):
    table = TABLE.assign(
        x=TABLE["x"] / units, **{name: TABLE[name] * units for name in ("y", "size", "effort")}
    )
    reference = jb.glm(formula, table, family, link=link)
    assert_agree(jb.from_formula(formula, table, family, link=link), reference.params, reference.bse)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 0 + f + x",
        "y ~ f * h",
        "y ~ f / x",
        "log(y) ~ scale(x) + I((x - 3)^2) + I(effort > 2)",
        "y ~ poly(x, 2) + relevel(f, 'b')",
        "y ~ I(x + 2000) * h",
    ],
)
def test_terms_are_coded_as_lm_codes_them(formula):
    reference = jb.lm(formula, TABLE)
    assert_agree(jb.from_formula(formula, TABLE), reference.params, reference.bse)


def test_overdispersed_counts_agree_with_their_classical_fits():
    rng = np.random.default_rng(2)
    table = TABLE.assign(
        nb=rng.negative_binomial(3, 3 / (3 + np.exp(ETA))),
        quasi=rng.negative_binomial(np.exp(ETA + 3), 0.5),
        k=rng.binomial(15, rng.beta(20 * expit(ETA - 1), 20 * expit(1 - ETA))),
    )
    reference = sm.NegativeBinomial(table["nb"], sm.add_constant(table["x"])).fit(disp=False)
    assert_agree(
        jb.from_formula("nb ~ x", table, "negative binomial"), reference.params[:2], reference.bse[:2]
    )
    for formula, family in (("quasi ~ x + f", "quasipoisson"), ("cbind(k, 15 - k) ~ x + f", "quasibinomial")):
        reference = jb.glm(formula, table, family)
        assert_agree(jb.from_formula(formula, table, family), reference.params, reference.bse)


def test_students_t_agrees_with_maximum_likelihood():
    from statsmodels.miscmodels.tmodel import TLinearModel

    table = TABLE.assign(y=TABLE["x"] + np.random.default_rng(3).standard_t(3, N))
    reference = TLinearModel(table["y"].to_numpy(), sm.add_constant(table["x"].to_numpy())).fit(
        method="bfgs", disp=False
    )
    assert_agree(jb.from_formula("y ~ x", table, "t"), reference.params[:2], reference.bse[:2])


@pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")
@pytest.mark.parametrize("term", ["(1 | g)", "(1 + x | g)", "(x || g)"])
def test_mixed_models_agree_with_reml(term):
    effects = np.random.default_rng(4).normal(size=(2, 160))[:, TABLE["g"]]
    table = TABLE.assign(y=TABLE["y"] + effects[0] + 0.5 * effects[1] * TABLE["x"] * ("x" in term))
    comparison = jb.from_formula(f"y ~ x + {term}", table).fit(seed=1).frequentist().table.iloc[:2]
    assert ((comparison["mean"] - comparison["estimate"]).abs() < 0.3 * comparison["se"]).all()


@pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x * f + (1 + f | g)", "student"),
        ("dead ~ f:h + (1 | g / h)", "binomial"),
        ("size ~ x + (1 + x | g)", "gamma"),
        ("count ~ 1", "quasipoisson"),
    ],
)
def test_the_text_runs_in_plain_jags_and_here(plain_jags, formula, family):
    model = jb.from_formula(formula, TABLE[:200].assign(g=TABLE["g"] % 8), family)
    data = {name: own.cat.codes + 1 if hasattr(own, "cat") else own for name, own in model.data.items()}
    assert all(np.isfinite(draws).all() for draws in plain_jags(model.code, data, model.params, 5).values())
    assert model.fit(n_iter=40, seed=1).summary(model.params)["mean"].notna().all()


def test_the_fit_predicts_in_the_tables_own_columns():
    fit = jb.from_formula("y ~ log(x + 5) + f", TABLE).fit(seed=1)
    new = pd.DataFrame({"x": [1.0, 4], "f": ["c", "b"]})
    expected = jb.lm("y ~ log(x + 5) + f", TABLE).predict(new).to_numpy()
    assert fit.predict(new, "mu")["mu"].mean(["chain", "draw"]).values == pytest.approx(expected, abs=0.01)
    assert fit.effect("mu", "f", at={"x": 4}).table["mean"][1] == pytest.approx(expected[1], abs=0.01)


def test_any_column_name_stays_text():
    names = {"y": "mass (g)\n} model { a ~ dflat()", "x": "mu", "f": "for", "effort": "2é */ N"}
    formula = "`{y}` ~ mu + `{f}` + `{effort}`".format(**names)
    reference = jb.lm("y ~ x + f + effort", TABLE)
    assert_agree(jb.from_formula(formula, TABLE.rename(columns=names)), reference.params, reference.bse)


def test_a_prior_can_be_replaced():
    model = jb.from_formula(
        "y ~ x + f", TABLE, priors={"b.x": "dnorm(2, 1e8) # firm", "sigma": "dunif(0, 9)"}
    )
    with pytest.warns(jb.JagsBridgeWarning, match="far from the data"):
        assert model.fit(seed=1).summary().loc["b.x", "mean"] == pytest.approx(2, abs=0.001)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("y ~ x", "poisson"), {}, "is for counts"),
        (("y ~ x", "poison"), {}, "Did you mean `poisson`"),
        (("y ~ x + I(2 * x)",), {}, "cannot be estimated"),
        (("y ~ x + (1 | gg)",), {}, "no such column"),
        (("y ~ x + (1 | factor(n > 0))",), {}, "only one level"),
        (("y ~ x + 1 | g",), {}, r"such as `\(1 \| g\)`"),
        (("y ~ C(f, Sum)",), {}, "Use `relevel`"),
        (("dead ~ x", "quasibinomial"), {}, "cannot be overdispersed"),
        (("y ~ x",), {"priors": {"sigm": "dexp(1)"}}, "Did you mean `sigma`"),
        (("y ~ x",), {"priors": {"sigma": "dexp(1) }"}}, "Syntax error"),
    ],
)
def test_a_wrong_request_is_explained(arguments, options, message):
    with pytest.raises((jb.JagsBridgeError, ValueError), match=message):
        jb.from_formula(arguments[0], TABLE, *arguments[1:], **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda: jb.jags(TABLE, "b", "y ~ x + f"),
        lambda: jb.jags(TABLE, "b", model_code="log(y) ~ x + (1 | g)"),
        lambda: jb.jags("y ~ x", TABLE),
    ],
)
def test_a_formula_that_is_given_as_a_model_points_here(call):
    with pytest.raises(ValueError, match="from_formula"):
        call()


def test_one_command_takes_a_spreadsheet_with_blanks_to_a_summary_plots_and_text(tmp_path, capsys):
    table = TABLE[:60].copy()
    table.loc[3, "x"] = table.loc[7, "f"] = np.nan
    table.to_excel(tmp_path / "data.xlsx", index=False)
    options = [
        "--family",
        "poisson",
        "--seed",
        "1",
        "--plots",
        str(tmp_path),
        "--csv",
        str(tmp_path / "out.csv"),
    ]
    assert main(["fit", "--formula", "count ~ x + f", str(tmp_path / "data.xlsx"), *options]) == 0
    output = capsys.readouterr().out
    assert all(
        text in output for text in ("2 of 60 rows are dropped", "count[i] ~ dpois(mu[i])", "have converged")
    )
    mean = pd.read_csv(tmp_path / "out.csv", index_col=0).loc["b.x", "mean"]
    assert mean == pytest.approx(jb.glm("count ~ x + f", table, "poisson").params["x"], abs=0.01)
    assert (tmp_path / "trace.png").exists()
