"""Effects that are averaged over a population, and contrasts, against quadrature at every draw."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import jagsbridge as jb

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(40)
PRIORS = "a ~ dnorm(0, 0.25); c ~ dnorm(0, 0.25); s ~ dunif(0, 5); b[1] <- 0; b[2] ~ dnorm(0, 0.25)"
EFFECTS = {
    "added": ("u[j] ~ dnorm(0, 1 / s^2)", "a + u[clinic[i]]"),
    "centred": ("u[j] ~ dnorm(a, 1 / s^2)", "u[clinic[i]]"),
    "standardised": ("u[j] ~ dnorm(0, 1)", "a + s * u[clinic[i]]"),
}


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(1)
    clinic = rng.integers(12, size=240)
    age = rng.normal(size=240)
    treated = rng.integers(2, size=240)
    y = rng.binomial(1, expit(-0.5 + treated + age + rng.normal(0, 1.5, 12)[clinic]))
    return pd.DataFrame(
        {"y": y, "age": age, "arm": np.array(["control", "drug"])[treated], "clinic": clinic + 1}
    )


def fitted(trial, style="added"):
    prior, term = EFFECTS[style]
    code = f"""model {{ {PRIORS}; for (j in 1:12) {{ {prior} }}
        for (i in 1:N) {{ y[i] ~ dbern(p[i]); logit(p[i]) <- {term} + b[arm[i]] + c * age[i] }} }}"""
    return jb.jags(trial, ["a", "b", "c", "s"], model_code=code, n_iter=1000, seed=1)


def risk(fit, arm, ages):
    draws = fit.to_dataframe()
    a, b, c, s = (draws[name].to_numpy()[:, None] for name in ("a", f"b[{arm}]", "c", "s"))
    by_node = [expit(a + b + c * np.asarray(ages) + s * z).mean(axis=1) for z in NODES]
    return WEIGHTS @ by_node / WEIGHTS.sum()


def figures(draws):
    return [draws.mean(), *np.quantile(draws, [0.025, 0.975])]


@pytest.mark.parametrize(("style", "node"), [("added", "p"), ("centred", "y"), ("standardised", "p")])
def test_the_average_risk_and_its_contrasts_match_quadrature(trial, style, node):
    fit = fitted(trial, style)
    effect = fit.effect(node, "arm", average=True)
    control, drug = (risk(fit, arm, trial["age"]) for arm in ("control", "drug"))
    assert effect.draws.dims == ("chain", "draw", "arm")
    assert (effect.draws.sel(arm="drug").values.ravel() - drug).std() < 0.15 * drug.std()
    assert effect.table.iloc[0, 1:].tolist() == pytest.approx(figures(control), abs=0.004)
    assert effect.contrast().iloc[0, 1:].tolist() == pytest.approx(figures(drug - control), abs=0.003)
    assert effect.contrast(ratio=True).iloc[0, 1:].tolist() == pytest.approx(
        figures(drug / control), rel=0.01
    )
    assert effect.contrast()["arm"].tolist() == ["drug"]
    assert "average over the fitted rows and new values of u" in " ".join(repr(effect).split())


def test_a_loaded_fit_contrasts_the_levels_of_by_at_each_value(trial, tmp_path):
    fitted(trial).save(tmp_path / "fit.nc")
    fit = jb.load(tmp_path / "fit.nc")
    effect = fit.effect("p", "age", by="arm", at={"age": [-1, 0, 2]}, average=True)
    table = effect.contrast().set_index("age")
    assert effect.draws.shape == (3, 500, 3, 2)
    for age in (-1, 0, 2):
        exact = figures(risk(fit, "drug", [age]) - risk(fit, "control", [age]))
        assert table.loc[age, ["mean", "lower", "upper"]].tolist() == pytest.approx(exact, abs=0.002)
    with pytest.raises(ValueError, match="two or more values of `age`"):
        fit.effect("p", "age", at={"age": 0}).contrast()


def test_latent_states_are_drawn_and_other_axes_of_rows_are_pooled(example):
    fit = jb.jags(*example("occupancy"), seed=1)
    draws = fit.to_dataframe()
    effect = fit.effect("y", "forest", at={"forest": [0, 1]}, average=True)
    exact = expit(draws["alpha"] + draws["beta"]) * draws["p"]
    assert effect.table.iloc[1, 1:].tolist() == pytest.approx(figures(exact), abs=0.002)


def test_correlated_effects_under_a_log_link_give_the_lognormal_mean():
    rng = np.random.default_rng(2)
    group = np.arange(200) % 25
    x = rng.normal(size=200)
    y = rng.poisson(np.exp(1 + rng.normal(0, 0.4, 25)[group] + rng.normal(0.3, 0.3, 25)[group] * x))
    code = """model { P ~ dwish(R, 3); V <- inverse(P); for (k in 1:2) { m[k] ~ dnorm(0, 1) }
        for (j in 1:25) { u[j, 1:2] ~ dmnorm(m, P) }
        for (i in 1:N) { y[i] ~ dpois(exp(u[g[i], 1] + u[g[i], 2] * x[i])) } }"""
    data = {"y": y, "x": x, "g": group + 1, "R": 0.1 * np.eye(2)}
    fit = jb.jags(data, ["m", "V"], model_code=code, n_iter=1000, seed=1)
    posterior = fit.idata.posterior
    exact = np.exp(posterior["m"].values.sum(axis=2) + posterior["V"].values.sum(axis=(2, 3)) / 2)
    table = fit.effect("y", "x", at={"x": [1]}, average=True).table
    assert table.iloc[0, 1:].tolist() == pytest.approx(figures(exact), rel=0.01)


def test_categories_are_not_pooled_and_missing_covariates_keep_their_draws():
    rng = np.random.default_rng(3)
    data = {"y": rng.integers(1, 3, 40), "x": rng.normal(size=40), "w": rng.normal(size=40)}
    data["w"][:5] = np.nan
    code = """model { b ~ dnorm(1, 4); c ~ dnorm(1, 4); for (i in 1:40) { w[i] ~ dnorm(2, 1)
        p[i, 2] <- ilogit(b * x[i] + c * w[i]); p[i, 1] <- 1 - p[i, 2]; y[i] ~ dcat(p[i, ]) } }"""
    fit = jb.jags(data, ["b", "c", "w"], model_code=code, n_iter=400, seed=1)
    b, c, w = (fit.idata.posterior[name].values for name in "bcw")
    exact = expit(b[..., None] + c[..., None] * w).mean(axis=2)
    effect = fit.effect("p", "x", by="p_dim_1", at={"x": [1]}, average=True)
    assert effect.draws.values[:, :, 0] == pytest.approx(np.stack([1 - exact, exact], axis=2))
