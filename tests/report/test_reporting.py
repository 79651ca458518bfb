"""From a fit to a paper's tables, and to other programs."""

import os
import re
import shutil
import subprocess

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import jagsbridge as jb

# Each mu is normal, with the mean y and the sd 1 / 2.
MEANS = "for (i in 1:N) { y[i] ~ dnorm(mu[i], 4); mu[i] ~ dnorm(0, 1.0E-8) }; rate ~ dexp(1)"
Y = pd.Series([1.0, 2.0], pd.Index(["control", "treated"], name="arm"))


@pytest.fixture(scope="module")
def means(run):
    return run(MEANS, {"y": Y}, "rate", n_iter=10_000, n_thin=1)


def test_derived_nodes_match_their_closed_forms(means):
    fit = means.derive(diff="mu[2] - mu[control]", positive="diff > 0", ratio="exp(mu - y)")
    table = fit.summary()
    assert list(table.index) == ["rate", "deviance", "diff", "positive", "ratio[control]", "ratio[treated]"]
    assert list(table.loc["diff", ["mean", "sd"]]) == pytest.approx([1, 0.5**0.5], abs=0.03)
    assert table.loc["positive", "mean"] == pytest.approx(stats.norm.cdf(2**0.5), abs=0.01)
    assert table.loc["ratio[treated]", "mean"] == pytest.approx(np.exp(1 / 8), abs=0.02)
    assert "diff" not in means.summary().index


def test_derived_nodes_are_saved_extended_and_refitted(run, tmp_path):
    run(MEANS, {"y": Y}, "mu").derive(twice="2 * mu[1]").derive(more="twice + deviance").save(
        tmp_path / "fit.nc"
    )
    longer = jb.load(tmp_path / "fit.nc").update(400)
    draws = longer.to_dataframe()
    assert len(draws) == 1000 and draws["more"].equals(2 * draws["mu[control]"] + draws["deviance"])
    assert ("low", "twice") in longer.sensitivity({"low": {"mu": "dnorm(0, 1)"}}).table.index


def test_a_derived_node_uses_the_kept_draws_of_a_prediction(run):
    draws = run(MEANS + "; new <- rate + 1", {"y": Y}, "new").derive(same="new").to_dataframe()
    assert draws["same"].equals(draws["new"])


def test_a_prediction_that_is_drawn_anew_changes_no_kept_node_and_is_warned_of(run):
    code = "m ~ dnorm(0, 1); y ~ dnorm(m, 1); for (i in 1:3) { yr[i] ~ dnorm(m, 1) }; T <- sum(yr)"
    with pytest.warns(jb.JagsBridgeWarning, match="`yr`.*does not match the monitored `T`"):
        draws = run(code, {"y": 1}, "T").derive(a="T", b="sum(yr)").to_dataframe()
    assert draws["a"].equals(draws["T"])
    draws = run(code, {"y": 1}, ["T", "yr"]).derive(b="sum(yr) + 0 * m").to_dataframe()
    np.testing.assert_allclose(draws["b"], draws["T"])
    draws = run(code, {"y": 1}, "m").derive(gap="T - sum(yr)").to_dataframe()
    assert not draws["gap"].any()


@pytest.mark.parametrize(
    ("expressions", "message"),
    [
        ({"d": "Mu[1]"}, "Did you mean `mu`"),
        ({"mu": "1"}, "already has"),
        ({"d": "mu[1]; e <- 2"}, "Syntax error in the expression for `d`"),
        ({"d": "mu[3]"}, "3"),
        ({"d": "Exp(rate)"}, "Did you mean `exp`"),
        ({"a b": "1"}, "no BUGS name"),
    ],
)
def test_a_wrong_expression_is_explained(means, expressions, message):
    with pytest.raises(jb.JagsBridgeError, match=message):
        means.derive(**expressions)


def test_doubtful_expressions_are_warned_of(run, means):
    with pytest.warns(jb.JagsBridgeWarning, match=r"undefined in 2\.\d%"):
        means.derive(logged="log(mu[1])")
    doses = run(MEANS, {"y": Y.set_axis(pd.Index([2, 4], name="dose"))}, "mu")
    with pytest.warns(jb.JagsBridgeWarning, match="2 is a position.* label 4. For the label 2, write 1:1"):
        doses.derive(low="mu[2]")
    draws = doses.derive(low="mu[1:1]", high="mu[4]").to_dataframe()
    assert draws["low"].equals(draws["mu[2]"]) and draws["high"].equals(draws["mu[4]"])


def test_the_hdi_and_mcse_are_those_of_an_exponential(means):
    row = means.summary("rate", quantiles=[0.1, 0.9], hdi=0.9, mcse=True).iloc[0]
    assert list(row.index[2:7]) == ["10%", "90%", "hdi_low", "hdi_high", "mcse"]
    assert list(row.iloc[2:6]) == pytest.approx([0.105, np.log(10), 0, np.log(10)], abs=0.07)
    assert row["mcse"] == pytest.approx(0.01, rel=0.1)
    for wrong in ({"hdi": 90}, {"quantiles": [2.5]}):
        with pytest.raises(ValueError, match="probabilit"):
            means.summary(**wrong)


def test_tidy_has_a_row_for_each_cell_and_a_column_for_each_dimension():
    cells = np.arange(101.0)[None, :, None, None] + [[0, 10], [20, np.nan]]
    draws = xr.Dataset(
        {"N": (("chain", "draw", "site", "year"), cells), "a": (("chain", "draw"), cells[..., 0, 0])},
        {"site": ["n", "s"], "year": [2001, 2002]},
    )
    table = jb.tidy(draws, prob=0.9)
    assert list(table.columns) == ["node", "site", "year", "mean", "sd", "median", "lower", "upper"]
    assert table.iloc[2].tolist() == pytest.approx(
        ["N", "s", 2001, 70, np.arange(101).std(ddof=1), 70, 25, 115]
    )
    assert len(table) == 4 and table.iloc[3, 1:3].isna().all()
    assert jb.tidy(draws["N"].transpose("year", ...))["mean"].tolist() == [50, 70, 60]
    with pytest.raises(ValueError, match="`chain` and `draw`"):
        jb.tidy(table)


@pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")
def test_discard_keeps_the_later_draws_and_update_goes_on(run):
    fit = run(MEANS, {"y": Y}, "mu", n_iter=600, n_thin=3)
    later = fit.discard(31)
    assert (later.settings.n_burnin, later.settings.n_iter) == (333, 600)
    assert np.array_equal(later.idata.posterior["mu"], fit.idata.posterior["mu"][:, 11:])
    assert np.array_equal(
        later.update(30).idata.posterior["mu"], fit.update(30).idata.posterior["mu"][:, 11:]
    )
    with pytest.raises(ValueError, match="from 0 to 297"):
        fit.discard(300)


def test_autojags_goes_on_from_a_fit(run):
    fit = run(MEANS, {"y": Y}, "mu").derive(diff="mu[2] - mu[1]")
    longer = jb.autojags(fit, min_ess=1000)
    assert longer.summary()["ess_bulk"].min() >= 1000 and "diff" in longer.summary().index
    assert jb.autojags(longer, min_ess=1000).settings == longer.settings
    with pytest.raises(ValueError, match="keeps its own"):
        jb.autojags(fit, n_iter=5000)


@pytest.fixture(scope="module")
def coda(run, tmp_path_factory):
    """A fit, and the folder that its files have replaced another's in."""
    folder = tmp_path_factory.mktemp("coda")
    run(MEANS, {"y": Y}, "mu", n_chains=3).to_coda(folder)
    fit = run(MEANS, {"y": Y.set_axis(["plot #1", 'the "best"'])}, "mu", n_iter=900, n_burnin=300, n_thin=3)
    fit.to_coda(folder)
    return fit, folder


def test_coda_files_hold_the_draws_at_their_iterations(run, coda):
    fit, folder = coda
    assert sorted(path.name for path in folder.iterdir()) == [
        "CODAchain1.txt",
        "CODAchain2.txt",
        "CODAindex.txt",
    ]
    assert (folder / "CODAindex.txt").read_text().splitlines()[::2] == [
        '"mu[plot #1]" 1 200',
        "deviance 401 600",
    ]
    iterations, values = np.loadtxt(folder / "CODAchain2.txt")[:200].T
    every = run(MEANS, {"y": Y}, "mu", n_iter=900, n_burnin=0, n_thin=1).idata.posterior["mu"].values[1, :, 0]
    assert np.array_equal(values, every[iterations.astype(int) - 1])
    assert np.array_equal(values, fit.idata.posterior["mu"][1, :, 0])


def test_rs_coda_reads_the_files(coda):
    if not (rscript := shutil.which(os.environ.get("RSCRIPT", "Rscript"))):
        pytest.skip("RSCRIPT names no Rscript")
    fit, folder = coda
    code = """x <- coda::read.coda("CODAchain2.txt", "CODAindex.txt", quiet = TRUE)
              cat(start(x), coda::thin(x), sprintf("%.12f", mean(x[, 2])), coda::varnames(x), sep = "\\n")"""
    found = subprocess.run([rscript, "-e", code], cwd=folder, capture_output=True, text=True, check=True)
    start, thin, mean, *names = found.stdout.splitlines()
    assert (start, thin, names) == ("301", "3", list(fit.summary().index))
    assert float(mean) == pytest.approx(fit.idata.posterior["mu"][1, :, 1].mean().item())


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_arvizs_own_criteria_and_plots_work_on_ragged_data(run):
    y = np.random.default_rng(1).normal(size=(12, 4))
    y[::3, 2:] = np.nan
    code = """for (i in 1:12) { for (j in 1:n[i]) { y[i, j] ~ dnorm(mu[i, j], tau); mu[i, j] <- m } }
              m ~ dnorm(0, k); tau ~ dgamma(2, 2)"""
    data = {"y": y, "n": (~np.isnan(y)).sum(axis=1)}
    fits = {k: run(code, data | {"k": k}, ["m", "mu", "y"], n_iter=2000) for k in (1, 100)}
    trees = {str(k): fit.to_arviz() for k, fit in fits.items()}
    assert az.loo(trees["1"]).elpd == pytest.approx(fits[1].loo().elpd, abs=0.02)
    assert np.isfinite(az.compare(trees)["elpd"].astype(float)).all()
    assert trees["1"]["observed_data"]["y"].values.tolist() == y[~np.isnan(y)].tolist()
    assert trees["100"]["prior"]["m"].std().item() == pytest.approx(0.1, rel=0.1)
    for plot in (az.plot_ppc_dist, az.plot_loo_pit):
        assert plot(trees["1"], backend="matplotlib").viz["figure"].item().axes
    assert az.plot_prior_posterior(trees["1"], var_names="m", backend="matplotlib").viz["figure"].item().axes


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
def test_arvizs_loo_takes_an_outcome_that_was_certain(run):
    fit = run("for (i in 1:N) { y[i] ~ dpois(m * t[i]) }; m ~ dexp(1)", {"y": [0, 2, 1], "t": [0, 1, 1]}, "m")
    assert az.loo(fit.to_arviz()).elpd == pytest.approx(fit.loo().elpd, abs=0.05)


@pytest.mark.parametrize("key", ["mu[2]", "mu[treated]"])
def test_one_coefficient_of_a_loop_gets_another_prior(run, key):
    fit = run(MEANS, {"y": Y}, "mu", n_iter=4000)
    table = fit.sensitivity(
        {"one": {key: "dnorm(0, 4)"}, "both": {key: "dnorm(0, 4)", "mu": "dnorm(3, 4)"}}
    ).table
    assert list(table.loc["one", "mean"][:2]) == pytest.approx([1, 1], abs=0.04)
    assert list(table.loc["both", "mean"][:2]) == pytest.approx([2, 1], abs=0.04)


def test_results_show_as_text_and_not_as_python_objects(means):
    assert repr(means.explain()).startswith("Samplers of JAGS") and "\n" in repr(means.explain())
    assert repr(means.dic()).startswith("DIC = ")
    assert repr(jb.conjugate.beta_binomial(1, 1, 0, 0)).endswith(
        "mean 0.5, sd 0.2887, 95% interval 0.025 to 0.975"
    )
    assert "97.5%" in repr(jb.conjugate.normal_normal(0, 1, [1, 2], 1))


@pytest.mark.parametrize(
    ("levels", "key"), [(["n", "s"], ["g is 1 for n, 2 for s."]), (["1", "2"], []), ([1, 2], [])]
)
def test_the_printout_gives_a_factors_codes_unless_they_are_its_levels(levels, key):
    code = "model { for (i in 1:2) { y[i] ~ dpois(m[g[i]]); m[i] ~ dexp(1) } }"
    fit = jb.jags({"y": [2, 3], "g": pd.Categorical(levels)}, "m", model_code=code, seed=1, n_jobs=1)
    assert re.findall("g is .*", str(fit)) == key
