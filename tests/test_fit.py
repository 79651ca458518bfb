import pickle

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import jagsbridge as jb

COLUMNS = ["mean", "sd", "2.5%", "25%", "50%", "75%", "97.5%", "r_hat", "ess_bulk", "ess_tail"]
PER_ROW = "model { for (i in 1:N) { y[i] ~ dnorm(u[i], 1); u[i] ~ dnorm(0, 1) } }"
GRID = "model { for (i in 1:3) { for (j in 1:%s) { B[i, j] ~ dnorm(10 * i + j, 100) } } }"


@pytest.fixture(scope="module")
def line(example):
    return jb.jags(*example("regression"), n_iter=4000, seed=1)


def test_the_summary_describes_the_draws(line):
    draws, summary = line.to_dataframe(), line.summary()
    assert list(summary.columns) == COLUMNS
    assert list(summary.index) == list(draws.columns) == ["a", "b", "tau", "sigma", "deviance"]
    assert draws.index.names == ["chain", "draw"]
    assert np.array_equal(draws.loc[2, "b"], line.idata.posterior["b"][2])
    expected = draws.describe([0.025, 0.25, 0.5, 0.75, 0.975]).T.rename(columns={"std": "sd"})
    pd.testing.assert_frame_equal(summary[COLUMNS[:7]], expected[COLUMNS[:7]])


def test_the_printout_has_the_settings_dic_and_a_verdict(line):
    for text in (repr(line), line._repr_html_(), repr(pickle.loads(pickle.dumps(line)))):
        for part in ("3 chains of 4,000", "seed 1", f"DIC = {line.dic().value:.1f}", "have converged"):
            assert part in text


@pytest.mark.filterwarnings(
    "ignore:Estimated shape parameter", "ignore:LOO is unreliable", "ignore::FutureWarning"
)
def test_arviz_agrees_on_the_same_data(line):
    theirs, shared = az.summary(line.idata, round_to="none"), ["mean", "sd", "r_hat", "ess_bulk"]
    pd.testing.assert_frame_equal(line.summary()[shared], pd.DataFrame(theirs[shared]), rtol=1e-3)
    tail = az.ess(line.idata, method="tail", prob=(0.05, 0.95))["b"].item()
    assert line.summary().loc["b", "ess_tail"] == pytest.approx(tail)
    assert line.loo().elpd == pytest.approx(az.loo(line.idata).elpd, abs=0.02)
    assert az.plot_forest(line.idata, backend="matplotlib").viz["figure"].item().axes
    plt.close("all")


@pytest.mark.parametrize(
    ("params", "means"),
    [
        ("B[1,2]", {"B[1,2]": 12}),
        ("B[2:3, 1]", {"B[2,1]": 21, "B[3,1]": 31}),
        (["B[1,1]", "B[3,2]"], {"B[1,1]": 11, "B[3,2]": 32}),
    ],
)
def test_parts_keep_their_own_subscripts(params, means):
    fit = jb.jags(None, params, model_code=GRID % 2, seed=1)
    assert fit.summary()["mean"].to_dict() == pytest.approx(means, abs=0.02)


def test_a_part_keeps_its_labels_beside_a_whole(example):
    data, _, model = example("growth")
    fit = jb.jags(data, ["alpha[2:3]", "beta"], model, n_iter=20_000, seed=1)
    assert list(fit.summary().index[:3]) == ["alpha[ID2]", "alpha[ID3]", "beta[ID1]"]


def test_undefined_cells_are_nan_and_stay_out_of_the_summary():
    fit = jb.jags({}, "B", model_code=GRID % "i", seed=1)
    assert np.array_equal(
        np.isnan(fit.idata.posterior["B"]).all(["chain", "draw"]), np.triu(np.ones((3, 3)), 1)
    )
    assert len(fit.summary()) == 6 and "nan" not in repr(fit).lower()


def test_constant_nodes_raise_no_false_alarm():
    code = "model { p ~ ddirch(c(1, 1, 1)); total <- sum(p); k <- 3; y ~ dcat(p) }"
    fit = jb.jags({"y": 2}, ["p", "total", "k", "y"], model_code=code, seed=1)
    assert fit.summary(["total", "k", "y"])["r_hat"].isna().all()
    assert "have converged" in repr(fit)


@pytest.mark.filterwarnings("ignore:.*not identified")
def test_poor_mixing_is_warned_of_by_name():
    code = "model { y ~ dt(a * b, 1000, 4); a ~ dunif(0.01, 100); b ~ dunif(0.01, 100) }"
    with pytest.warns(jb.ConvergenceWarning, match=r"Worst: .*a \(R-hat"):
        fit = jb.jags({"y": 50}, "a", model_code=code, n_iter=400, seed=1)
    assert "have not converged" in repr(fit)


@pytest.mark.parametrize("name", ["plant", "chain", "draw", "deviance", "u_dim_0"])
@pytest.mark.parametrize("role", ["u", "y", "index"])
def test_nothing_is_lost_for_being_named_like_a_dimension(name, role):
    names = {"u": "u", "y": "y", "index": "plant"} | {role: name}
    y = pd.Series([-4.0, 4], pd.Index(["A", "B"], name=names["index"]))
    code = PER_ROW.replace("u[", f"{names['u']}[").replace("y[", f"{names['y']}[")
    kept = "deviance_" if names["u"] == "deviance" else names["u"]
    fit = jb.jags({names["y"]: y}, kept, model_code=code, seed=1)
    assert list(fit.summary()["mean"][:2]) == pytest.approx([-2, 2], abs=0.1)
    assert fit.summary().index[1].endswith("[B]") and fit.summary().index[2] == "deviance"
    for group in (fit.idata.observed_data, fit.log_likelihood(), fit.predict()):
        assert len(group.data_vars) == 1


@pytest.mark.parametrize(
    ("index", "second"),
    [
        (pd.date_range("2020-01-01", periods=2), "u[2020-01-02]"),
        (pd.date_range("2020-01-01", periods=2, tz="Europe/Paris"), "u[2020-01-02]"),
        (pd.period_range("2020-01", periods=2, freq="M"), "u[2020-02]"),
        (pd.Index(["a", "a"]), "u[2]"),
        (pd.Index(["a", None]), "u[2]"),
        (pd.Index([1, "1"]), "u[2]"),
        (pd.Index([7, 3]), "u[2]"),
        (pd.Index([7, 3], name="id", dtype="Int64"), "u[3]"),
        (pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["site", "visit"]), "u[(a,2)]"),
        (pd.CategoricalIndex(["z", "b"]), "u[b]"),
        (pd.interval_range(0, 2), "u[(1, 2]]"),
        (pd.Index(["$x_{$", "<b>&"], name="a/b"), "u[<b>&]"),
    ],
)
def test_awkward_labels_name_the_right_node(index, second):
    fit = jb.jags({"y": pd.Series([-4.0, 4], index)}, "u", model_code=PER_ROW, seed=1)
    assert fit.summary(second)["mean"].item() == pytest.approx(2, abs=0.1)
    assert "<b>" not in fit._repr_html_()
    assert len(az.summary(fit.idata, kind="stats")) == 3


def test_a_missing_response_is_imputed(example):
    table, _, model = example("regression")
    fit = jb.jags(table.assign(growth=table["growth"].mask(table.index == 4)), "growth", model, seed=1)
    assert fit.summary().loc["growth[5]", "mean"] == pytest.approx(7, abs=0.2)
    assert fit.summary().loc["growth[1]", "sd"] == 0


def test_one_chain_is_not_said_to_have_converged(example):
    fit = jb.jags(*example("regression"), n_chains=1, n_iter=20_000, seed=1)
    assert fit.summary()["r_hat"].isna().all() and "One chain cannot show" in repr(fit)
    with pytest.raises(ValueError, match="two or more"):
        fit.dic("plummer")


@pytest.mark.parametrize("n_iter", [1, 2, 6])
def test_very_few_draws_still_print(example, n_iter):
    fit = jb.jags(*example("regression"), n_iter=n_iter, seed=1)
    assert "cannot be judged" in repr(fit)
    with pytest.raises(ValueError, match="LOO needs"):
        fit.loo()


def test_without_dic_there_is_no_deviance(example):
    fit = jb.jags(*example("regression"), dic=False, seed=1)
    assert "deviance" not in repr(fit)
    with pytest.raises(jb.ModelError, match="dic=True"):
        fit.dic()


def test_without_data_there_is_no_likelihood():
    fit = jb.jags(None, "B", model_code=GRID % 2, seed=1)
    for feature in (fit.loo, fit.predict, fit.plot_ppc, fit.frequentist, fit.dic):
        with pytest.raises(jb.ModelError, match=r"observed|0 of its `~` lines have data"):
            feature()


@pytest.mark.filterwarnings("ignore:LOO is unreliable")
def test_compare_puts_the_better_model_first_and_refuses_other_observations(line, example):
    table, params, model = example("regression")
    flat = jb.jags(table.assign(tannin=0), "a", model, seed=1)
    result = jb.compare({"flat": flat, "line": line})
    assert list(result.index) == ["line", "flat"]
    assert result.loc["line", "dic"] == pytest.approx(line.dic().value)
    differences = flat.loo().elpd_i.values - line.loo().elpd_i.values
    expected = [differences.sum(), 3 * differences.std(ddof=1)]
    assert list(result.loc["flat", ["elpd_diff", "se_diff"]]) == pytest.approx(expected)
    logged = jb.jags(table.assign(growth=np.log(table["growth"])), params, model, seed=1)
    with pytest.raises(jb.DataError, match="different scales"):
        jb.compare({"line": line, "logged": logged})


def test_a_node_that_overflows_keeps_its_percentiles_and_raises_no_alarm():
    fit = jb.jags(None, "z", model_code="model { a ~ dnorm(1, 1); z <- exp(1000 * a) }", seed=1)
    assert list(fit.summary().loc["z", ["2.5%", "75%"]]) == [0, np.inf]
    assert "have converged" in repr(fit)


@pytest.mark.parametrize("observation", ["y[i] ~ dround(u[i], 0)", "y[i] ~ dbern(step(u[i]))"])
def test_observations_that_follow_from_latent_states_have_no_criteria(observation):
    code = f"model {{ for (i in 1:N) {{ {observation}; u[i] ~ dnorm(m, 1) }}; m ~ dnorm(0, 1) }}"
    fit = jb.jags({"y": [0, 1, 1, 0]}, "m", model_code=code, inits={"u": [-0.2, 1, 1, -0.2]}, seed=1)
    assert "DIC =" not in repr(fit) and "follow with certainty" in repr(fit)
    for feature in (fit.dic, fit.loo):
        with pytest.raises(jb.ModelError, match="follow with certainty"):
            feature()


def test_dic_says_when_it_is_conditional_on_latent_states(run, line):
    fit = run("z ~ dbern(0.5); y ~ dnorm(z, 1)", {"y": 1}, "z")
    assert "conditional on the latent `z`" in str(fit.dic()) and "conditional" not in str(line.dic())


def test_dic_names_the_observations_that_it_cannot_measure():
    code = "model { y ~ dround(u, 0); u ~ dnorm(m, 1); w ~ dnorm(m, 1); m ~ dnorm(0, 1) }"
    fit = jb.jags({"y": 1, "w": 0}, "m", model_code=code, seed=1)
    assert "does not measure the fit to `y`" in str(fit.dic())
