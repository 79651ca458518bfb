"""The log-likelihood has one term per unit, with the unit's states summed out."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import jagsbridge as jb

RNG = np.random.default_rng(0)
X = RNG.normal(size=80)
Y = RNG.binomial(1, 0.5 * RNG.binomial(1, expit(2.5 * X))[:, None], (80, 3)).astype(float)
Y[::7, 1] = np.nan
SEEN = np.where(np.nansum(Y, axis=1) > 0, 1, np.nan)
OCCUPANCY = """a ~ dnorm(0, 0.3); b ~ dnorm(0, 0.3); p ~ dunif(0, 1)
for (i in 1:80) { z[i] ~ dbern(ilogit(a + b * x[i])); for (j in 1:3) { y[i, j] ~ dbern(z[i] * p) } }"""


def by_hand(fit, x=X):
    a, b, p = (fit.idata.posterior[name].values[..., None] for name in "abp")
    psi, hits, misses = expit(a + b * x), np.nansum(Y, axis=1), np.nansum(1 - Y, axis=1)
    return np.log(psi * p**hits * (1 - p) ** misses + (1 - psi) * (hits == 0))


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("given", [{}, {"z": SEEN}], ids=["no states given", "known states given"])
def test_each_site_has_one_term(run, tmp_path, optimize, given):
    fit = run(OCCUPANCY, {"y": Y, "x": X} | given, ["a", "b", "p"], optimize=optimize)
    fit.save(tmp_path / "fit.nc")
    for found in (fit, jb.load(tmp_path / "fit.nc")):
        assert list(found.log_likelihood()) == ["y"]
        np.testing.assert_allclose(found.log_likelihood()["y"], by_hand(fit))


@pytest.mark.parametrize("gives_states", [False, True])
def test_each_animal_has_one_term(run, gives_states):
    code = """a ~ dunif(0, 1); p ~ dunif(0, 1)
    for (i in 1:4) { z[i, f[i]] <- 1
      for (t in (f[i] + 1):3) { z[i, t] ~ dbern(a * z[i, t - 1]); y[i, t] ~ dbern(p * z[i, t]) } }"""
    data = {"y": [[1, 0, 1], [1, 1, 0], [1, 0, 0], [0, 1, 0]], "f": [1, 1, 1, 2]}
    known = {"z": [[None, 1, 1], [None, 1, None], [None] * 3, [None] * 3]} if gives_states else {}
    fit = run(code, data | known, ["a", "p"])
    a, p = (fit.idata.posterior[name].values for name in "ap")
    lost = 1 - a * p
    expected = [a * (1 - p) * a * p, a * p * lost, 1 - a + a * (1 - p) * lost, lost]
    np.testing.assert_allclose(fit.log_likelihood()["y"], np.log(np.stack(expected, axis=2)))


def test_a_mixture_has_the_density_of_both_parts(run):
    y = np.array([0, 0.5, 3, 4])
    code = "m ~ dnorm(0, 1); for (i in 1:4) { y[i] ~ dnorm(c[z[i]] + m, 1); z[i] ~ dcat(c(1, 3)) }"
    fit = run(code, {"y": y, "c": [0, 3]}, "m")
    law = stats.norm(fit.idata.posterior["m"].values[..., None])
    np.testing.assert_allclose(np.exp(fit.log_likelihood()["y"]), (law.pdf(y) + 3 * law.pdf(y - 3)) / 4)


def test_an_imputed_covariate_is_not_a_response(run):
    code = OCCUPANCY + "; for (i in 1:80) { x[i] ~ dnorm(0, 1) }"
    fit = run(code, {"y": Y, "x": np.where(np.arange(80) % 9, X, np.nan)}, ["a", "b", "p", "x"])
    assert list(fit.log_likelihood()) == ["y"]
    np.testing.assert_allclose(fit.log_likelihood()["y"], by_hand(fit, fit.idata.posterior["x"].values))


def test_a_missing_binary_covariate_is_summed_out(run):
    x, y = np.array([1, 0, np.nan, 1, np.nan]), np.array([2, 0, 1.5, 3, -1])
    code = "m ~ dnorm(0, 1); q ~ dunif(0, 1); for (i in 1:5) { x[i] ~ dbern(q); y[i] ~ dnorm(m * x[i], 1) }"
    fit = run(code, {"x": x, "y": y}, ["m", "q"])
    m, q = (fit.idata.posterior[name].values[..., None] for name in "mq")
    share = np.where(np.isnan(x), q, x)
    expected = share * stats.norm.pdf(y, m) + (1 - share) * stats.norm.pdf(y)
    assert list(fit.log_likelihood()) == ["y"]
    np.testing.assert_allclose(np.exp(fit.log_likelihood()["y"]), expected)


def test_sites_can_be_grouped(run):
    code = OCCUPANCY.replace("a + b", "a + 0 * u[region[i]] + b")
    fit = run(code, {"y": Y, "x": X, "region": np.arange(80) // 20 + 1, "u": np.ones(4)}, ["a", "b", "p"])
    np.testing.assert_allclose(
        fit.log_likelihood(by="region")["y"], by_hand(fit).reshape(2, -1, 4, 20).sum(3)
    )


def test_a_strong_effect_on_occupancy_is_clearly_preferred(run):
    with_effect = run(OCCUPANCY, {"y": Y, "x": X, "z": SEEN}, "a", n_iter=1000, optimize=True)
    without = run(OCCUPANCY.replace(" + b * x[i]", ""), {"y": Y}, "a", n_iter=1000)
    table = jb.compare({"without": without, "with": with_effect})
    assert with_effect.loo().n_data_points == 80
    assert table.loc["without", "elpd_diff"] < -max(8, 2 * table.loc["without", "se_diff"])
