"""What goes into a paper: the methods, the file for R, and the finished figures."""

import io

import numpy as np
import pandas as pd
import pytest
import rdata

import jagsbridge as jb

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")


def test_the_methods_give_the_run_its_diagnostics_and_its_priors(tmp_path):
    code = """model { psi ~ dbeta(1, 1); a ~ dnorm(0, 0.01) T(-5,); z.new ~ dbern(psi)
        for (i in 1:20) { z[i] ~ dbern(psi); y[i] ~ dbin(z[i] * ilogit(a), 5) } }"""
    jb.jags({"y": [0, 2, 3, 0] * 5}, "psi", model_code=code, n_iter=5000, seed=7).save(tmp_path / "fit.nc")
    fit = jb.load(tmp_path / "fit.nc")
    paragraph, table = fit.methods().split("\n\n")
    summary = fit.summary()
    for part in (
        "3 chains of 5,000 iterations, with the seed 7",
        "first 2,500 as burn-in and kept one in 2 of the rest, which left 3,750 draws",
        "latent states were summed out",
        f"R-hat was {summary['r_hat'].max():.3f}",
        f"were {summary['ess_bulk'].min():,.0f} and {summary['ess_tail'].min():,.0f}",
    ):
        assert part in " ".join(paragraph.split())
    assert [line.split()[0] for line in table.splitlines()] == ["Node", "psi", "a", "z[i]"]
    assert "normal, mean 0, sd 10, from -5" in table


def test_r_gets_arrays_in_their_order_and_with_their_labels(tmp_path):
    y = pd.DataFrame([[10.0, 20, 30], [40, 50, 60]], pd.Index(["north", "süd"], name="site"), list("abc"))
    code = """model { for (i in 1:2) { for (j in 1:3) {
        m[i, j] ~ dnorm(0, 1e-4); y[i, j] ~ dnorm(m[i, j], 100) } } }"""
    fit = jb.jags({"y": y}, "m", model_code=code, seed=1)
    fit.to_rds(tmp_path / "fit.rds")
    found = rdata.read_rds(tmp_path / "fit.rds")
    assert found["mean"]["m"].to_pandas().round().to_dict() == y.to_dict()
    assert np.array_equal(found["sims.list"]["m"], fit.idata.posterior["m"].values.reshape(3000, 2, 3))
    assert found["summary"].to_pandas().loc["m[süd,a]", "Rhat"] == fit.summary().loc["m[süd,a]", "r_hat"]
    assert found["q97.5"]["deviance"].item() == pytest.approx(fit.summary().loc["deviance", "97.5%"])
    assert found["model"].item() == code


def dots(panel):
    return np.array(panel.collections[-1].get_offsets())


@pytest.fixture(scope="module")
def doses():
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {"dose": rng.uniform(0, 4, 30), "sex": ["f", "m"] * 15, "n": rng.integers(10, 30, 30)}
    )
    table["dead"] = rng.binomial(table["n"], 0.2 + 0.15 * table["dose"])
    return table, jb.from_formula("cbind(dead, n - dead) ~ dose + sex", table, "binomial").fit(seed=1)


def test_an_effect_shows_each_groups_shares_in_its_own_panel(doses):
    table, fit = doses
    effect = fit.effect("p", "dose", by="sex")
    figure = effect.plot(xlabel="Dose ($^$)", ylabel="Mortality", caption=False)
    figure.savefig(io.BytesIO(), dpi=30)
    males = table[table["sex"] == "m"].sort_values("dose")
    found = dots(figure.axes[1])
    assert found[found[:, 0].argsort()] == pytest.approx(
        np.column_stack([males["dose"], males["dead"] / males["n"]])
    )
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == ("Dose ($^$)", "Mortality")
    assert figure.get_supxlabel() == ""
    [panel] = effect.plot(panels=False, data=False).axes
    assert len(panel.collections) == 2


def test_a_node_on_another_scale_shows_no_data(example):
    fit = jb.jags(*example("survival"), n_iter=200, seed=1)
    assert "Dots" not in fit.effect("lambda", "treated").plot().get_supxlabel()


def test_data_in_a_matrix_stand_at_their_own_covariate(example):
    data, params, model = example("growth")
    effect = jb.jags(data, params, model, n_iter=200, seed=1).effect(
        "mu", "x", by="plant", at={"plant": "ID7"}
    )
    found = dots(effect.plot().axes[0])
    row = data["Y"].sel(plant="ID7")
    assert dict(found.tolist()) == dict(zip(row["week"].values, row.values, strict=True))


def test_ratios_take_a_log_axis_and_a_reference_line(doses):
    fit = doses[1].derive(odds="exp(b.dose)")
    [panel] = fit.plot("odds", log=True, reference=1).axes
    assert panel.get_xscale() == "log"
    assert panel.lines[-1].get_xdata()[0] == 1 > panel.get_xlim()[0]
    with pytest.raises(ValueError, match="intercept reaches 0 or below"):
        fit.plot("intercept", log=True)


@pytest.mark.parametrize("time", [None, "when", range(2001, 2007)])
def test_a_projection_keeps_its_years_and_marks_where_the_data_end(run, time):
    code = """x[1] ~ dnorm(2, 1); for (t in 2:9) { x[t] ~ dnorm(x[t - 1], 25) }
        for (t in 1:9) { N[t] <- exp(x[t]) }; for (t in 1:6) { count[t] ~ dpois(N[t]); age[t] <- when[t] }"""
    years = np.arange(2001, 2007)
    counts = pd.Series([8, 11, 9, 14, 17, 15], None if time else pd.Index(years, name="year"))
    [panel] = run(code, {"count": counts, "when": years}, "N").plot_series("N", time=time).axes
    median, end = panel.lines[:2]
    assert median.get_xdata().tolist() == list(range(2001, 2010))
    assert end.get_xdata()[0] == 2006
