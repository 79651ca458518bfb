import re

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import jagsbridge as jb

pytestmark = pytest.mark.filterwarnings(
    "ignore:(LOO|WAIC) is unreliable", "ignore::jagsbridge.ConvergenceWarning"
)

RNG = np.random.default_rng(1)
SIDES = ["south", "north", "west"] * 4
TABLE = pd.DataFrame({"y": RNG.normal(size=12), "w": RNG.normal(size=12), "x": RNG.normal(size=12)})
GRID = pd.DataFrame(
    RNG.normal(size=(4, 4)), pd.Index([*"abcd"], name="site"), pd.Index([*"wxyz"], name="day")
)
POOLED = "m ~ dnorm(0, 1); for (i in 1:N) { y[i] ~ dnorm(m, 1) }"
GROUPED = """m ~ dnorm(0, 1); for (j in 1:3) { level[j] <- m + j / 9 }
for (i in 1:N) { mu[i] <- level[side[i]] + x[i] / 9; y[i] ~ dnorm(mu[i], 1) }"""
CELLS = "m ~ dnorm(0, 1); for (i in 1:4) { for (j in 1:4) { y[i, j] ~ dnorm(m, 1) } }"
ROWS = "m ~ dnorm(0, 1); for (i in 1:4) { y[i, 1:4] ~ dmnorm(rep(m, 4), P) }"


@pytest.fixture(scope="module")
def grouped(run):
    return run(GROUPED, TABLE.assign(side=SIDES), "m")


@pytest.fixture(scope="module")
def two(run):
    code = f"{GROUPED}; for (i in 1:N) {{ w[i] ~ dnorm(mu[i], 1) }}"
    return run(code, TABLE.assign(side=SIDES, w=TABLE["w"].mask(np.array(SIDES) == "west")), "m")


@pytest.fixture(scope="module")
def cells(run):
    return run(CELLS, {"y": GRID}, "m")


def arviz_loo(terms):
    efficiency = float(az.ess(terms, method="mean", relative=True).median())
    tree = xr.DataTree.from_dict({"log_likelihood": terms.to_dataset(name="y")})
    return az.loo(tree, pointwise=True, reff=efficiency)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize("y", [GRID, GRID.round()], ids=["distinct", "equal"])
def test_loo_is_that_of_arviz(run, y):
    fit = run(CELLS, {"y": y}, "m")
    ours, theirs = fit.loo(), arviz_loo(fit.log_likelihood()["y"])
    assert type(ours) is type(theirs) and str(ours) == str(theirs)
    assert (ours.elpd, ours.se, ours.p) == pytest.approx((theirs.elpd, theirs.se, theirs.p))
    for part in ("elpd_i", "pareto_k", "log_weights"):
        xr.testing.assert_allclose(ours[part], theirs[part], atol=1e-6)


def test_waic_is_the_log_mean_density_less_the_variance_of_its_log(cells):
    m = cells.to_dataframe()["m"].to_numpy()[:, None, None]
    density = np.exp(-((GRID.to_numpy() - m) ** 2) / 2) / np.sqrt(2 * np.pi)
    p = np.log(density).var(axis=0, ddof=1)
    elpd, waic = np.log(density.mean(axis=0)) - p, cells.waic()
    assert (waic.elpd, waic.se, waic.p) == pytest.approx((elpd.sum(), 4 * elpd.std(ddof=1), p.sum()))
    assert waic.elpd_i.sel(site="b", day="z") == pytest.approx(elpd[1, 3])
    assert f"WAIC = {-2 * elpd.sum():.1f}" in str(waic)


def test_waic_names_the_terms_that_make_it_unreliable(run):
    with pytest.warns(jb.JagsBridgeWarning, match=r"above 0.4 for 1 of 20 observations \(y\[20\]\)"):
        run(POOLED, {"y": [0] * 19 + [6]}, "m").waic()


def test_by_a_dimension_sums_the_others(cells):
    for by, other in ("site", "day"), ("day", "site"):
        xr.testing.assert_allclose(cells.log_likelihood(by=by), cells.log_likelihood().sum(other))
    assert list(cells.loo(by="site").elpd_i["site"]) == list("abcd")
    assert cells.idata["log_likelihood"]["y"].ndim == 4


@pytest.mark.parametrize("side", [SIDES, [3, 1, 3] * 4], ids=["factor", "index"])
def test_by_a_variable_sums_its_groups(run, side):
    fit = run(GROUPED, TABLE.assign(side=side, y=TABLE["y"].mask(TABLE.index == 4)), "m")
    terms = fit.log_likelihood()["y"]
    expected = pd.Series(terms[1, 7].values).groupby(np.array(side)).sum()
    assert fit.log_likelihood(by="side")["y"][1, 7].to_series().to_dict() == pytest.approx(expected.to_dict())
    assert list(fit.waic(by="side").elpd_i["side"]) == list(expected.index)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize(("by", "count"), [("side", 3), ("y_dim_0", 12)])
def test_a_group_is_left_out_of_all_responses_at_once(two, by, count):
    terms = two.log_likelihood(by=by)
    assert terms["w"][..., 2].isnull().all()
    loo = two.loo(by=by)
    assert loo.n_data_points == count
    assert loo.elpd == pytest.approx(arviz_loo(terms["y"] + terms["w"].fillna(0)).elpd)


def test_an_index_also_groups_a_response_with_a_term_for_each_level(run):
    code = f"{GROUPED}; for (j in 1:3) {{ v[j] ~ dnorm(level[j], 1) }}"
    fit = run(code, [TABLE.assign(side=[1, 2, 3] * 4), {"v": [0, 1, 2]}], "m")
    np.testing.assert_array_equal(fit.log_likelihood(by="side")["v"], fit.log_likelihood()["v"])


def test_var_names_chooses_responses(two):
    assert (two.loo().n_data_points, two.loo("w").n_data_points, two.waic(["y"]).elpd_i.size) == (20, 8, 12)
    assert list(two.log_likelihood("w")) == ["w"] and list(two.idata["log_likelihood"]) == ["w", "y"]
    with pytest.raises(jb.ModelError):
        two.loo("m")


@pytest.mark.parametrize("by", ["sid", "x", "y", "N", "w", "chain", ["side"]])
def test_any_other_by_lists_those_that_work(grouped, by):
    for feature in grouped.loo, lambda by: jb.compare({"one": grouped}, by=by):
        with pytest.raises(jb.ModelError, match=r"These would work: 'y_dim_0', 'side'\."):
            feature(by=by)


def test_compare_refuses_other_units_and_its_advice_works(run, cells):
    fits = {"cells": cells, "rows": run(ROWS, {"y": GRID, "P": np.eye(4)}, "m")}
    with pytest.raises(jb.DataError, match=r"y\[site: 4, day: 4\] in one and y\[site: 4\]") as caught:
        jb.compare(fits)
    [by] = re.findall(r"Pass by='(\w+)'", str(caught.value))
    # These are one model, written in two ways.
    assert jb.compare(fits, by=by)["elpd_diff"].abs().max() < 0.5


@pytest.mark.parametrize("by", [None, "y_dim_0"])
def test_compare_refuses_other_missing_cells(run, by):
    fits = {"a": run(POOLED, {"y": [1, np.nan, 2]}, "m"), "b": run(POOLED, {"y": [1, 2, np.nan]}, "m")}
    with pytest.raises(jb.DataError, match="with the same cells missing"):
        jb.compare(fits, by=by)


def test_compare_needs_no_labels(run, cells):
    assert jb.compare({"a": cells, "b": run(CELLS, {"y": GRID.to_numpy()}, "m")})["elpd_diff"].min() > -0.5


def test_compare_lends_groups_to_a_model_without_them_and_refuses_other_groups(run, grouped):
    pooled = run(POOLED, TABLE, "m")
    table = jb.compare({"pooled": pooled, "grouped": grouped}, by="side")
    assert table.loc["grouped", "elpd_loo"] == grouped.loo(by="side").elpd
    assert table.loc["pooled", "elpd_loo"] == pytest.approx(pooled.loo().elpd, abs=2)
    with pytest.raises(jb.DataError, match="other groups"):
        jb.compare({"a": grouped, "b": run(GROUPED, TABLE.assign(side=sorted(SIDES)), "m")}, by="side")


def test_compare_can_use_just_the_shared_responses(grouped, two):
    with pytest.raises(jb.DataError, match="shared ones in `var_names`"):
        jb.compare({"one": grouped, "two": two})
    table = jb.compare({"one": grouped, "two": two}, "y")
    assert table.loc["two", "elpd_loo"] == two.loo("y").elpd and table["dic"].isna().all()


def test_the_fewest_draws_suffice(run):
    assert run(POOLED, TABLE, "m", n_iter=50, n_burnin=25).loo().n_samples == 50


def test_the_error_of_a_difference_is_that_of_r(run, grouped):
    pooled = run(POOLED, TABLE, "m")
    differences = (pooled.loo().elpd_i - grouped.loo().elpd_i).values
    table = jb.compare({"pooled": pooled, "grouped": grouped})
    assert table["se_diff"].max() == pytest.approx(np.sqrt(12) * differences.std(ddof=1))
    assert table.columns[0] == "elpd_loo" and table.loc["pooled", "dic"] == pytest.approx(pooled.dic().value)


@pytest.mark.parametrize(
    "row",
    [
        "y[i] ~ dnorm(m + z[i], 1); z[i] ~ dbern(0.5)",
        "y[i] ~ dnorm(m * x[i], 1); x[i] ~ dnorm(0, 1)",
        "y[i] ~ dnorm(u[i], 2); u[i] ~ dnorm(m, 2)",
    ],
    ids=["latent states", "an imputed covariate", "an effect for each row"],
)
def test_compare_has_no_dic_where_one_deviance_is_given_more(run, row):
    other = run(f"m ~ dnorm(0, 1); for (i in 1:N) {{ {row} }}", TABLE.assign(x=TABLE["x"].shift(3)), "m")
    table = jb.compare({"pooled": run(POOLED, TABLE, "m"), "other": other})
    assert table["dic"].isna().all() and table["elpd_loo"].notna().all()


@pytest.mark.filterwarnings("ignore:.*not identified")
def test_compare_warns_of_a_fit_that_has_not_converged(run):
    code = "a ~ dt(0, 1e-6, 4); b ~ dt(0, 1e-6, 4); for (i in 1:N) { y[i] ~ dt(a + b, 1, 4) }"
    fits = {"good": run(POOLED, TABLE, "m", n_iter=2000), "stuck": run(code, TABLE, ["a", "b"])}
    with pytest.warns(jb.ConvergenceWarning) as caught:
        jb.compare(fits)
    [message] = [str(found.message) for found in caught if found.category is jb.ConvergenceWarning]
    assert message.startswith("In the fit 'stuck': The chains have not converged")


@pytest.mark.filterwarnings("error:LOO is unreliable")
@pytest.mark.parametrize(
    ("slip", "remedy"),
    [("y[i] ~ dnorm(m, 1)", "y[i] ~ dt(m, 1, 4)"), ("m ~ dnorm(0, 1)", "m ~ dnorm(1, 400)")],
)
def test_the_advice_on_an_outlying_group_makes_loo_reliable(run, slip, remedy):
    data = {"y": [*TABLE["y"], 12]}
    with pytest.warns(jb.JagsBridgeWarning, match=r"groups \(y_dim_0 13\).*heavier tails.*firmer prior"):
        run(POOLED, data, "m", n_iter=2000).loo(by="y_dim_0")
    assert run(POOLED.replace(slip, remedy), data, "m", n_iter=2000).loo(by="y_dim_0").p < 2


@pytest.mark.filterwarnings("error:LOO is unreliable")
def test_the_advice_on_a_latent_series_gives_the_prediction_that_loo_could_not(run):
    code = "x[1] ~ dnorm(0, 1); for (i in 2:N) { x[i] ~ dnorm(x[i - 1], 1) }"
    code += "; for (i in 1:N) { y[i] ~ dnorm(x[i], 1e4) }"
    with pytest.warns(jb.JagsBridgeWarning, match="latent series `x`.*use kfold"):
        run(code, {"y": [0, 1, 2, 3, 2, 1]}, "x").loo()
    y = np.array([0, 1, 2, 3, 2, 1])
    scores = run(code.replace("1e4", "25"), {"y": y}, "x", n_iter=2000).kfold().elpd_i
    precision = np.linalg.inv(np.minimum.outer(np.arange(1, 7), np.arange(1, 7)) + np.eye(6) / 25)
    variances = 1 / precision.diagonal()
    exact = stats.norm.logpdf(precision @ y * variances, 0, np.sqrt(variances))
    assert scores.values == pytest.approx(exact, abs=0.15)
