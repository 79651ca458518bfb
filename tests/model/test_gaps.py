"""A covariate may be missing where the response is, and the fit is that of the other rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jagsbridge as jb

NA = np.nan
SLOPE = """b ~ dnorm(0, 1)
for (i in 1:N) { mu[i] <- b * x[i]; high[i] <- mu[i] > 0; y[i] ~ dnorm(mu[i], 1) }"""
TABLE = pd.DataFrame({"x": [1, NA, 2, 3, 1, -1], "y": [1.5, NA, 3, NA, 0.5, -2]})
# The precision is 1 + sum(x^2), and the mean is sum(x y) over that.
MEAN, SD = 10 / 8, 8**-0.5
BOTH_WAYS = pytest.mark.parametrize("optimize", [False, True])


def draws(fit, name):
    return fit.idata["posterior"][name].stack(sample=["chain", "draw"]).to_numpy()


@BOTH_WAYS
def test_only_the_nodes_that_read_the_gap_are_nan(run, optimize):
    fit = run(SLOPE, TABLE, ["b", "mu", "high", "y"], n_iter=2000, optimize=optimize)
    assert [draws(fit, "b").mean(), draws(fit, "b").std()] == pytest.approx([MEAN, SD], abs=0.03)
    for name in ("mu", "high", "y"):
        assert np.isnan(draws(fit, name)).mean(axis=1).tolist() == [0, 1, 0, 0, 0, 0]
    assert draws(fit, "y")[3].mean() == pytest.approx(3 * MEAN, abs=0.15)
    assert "The chains have converged" in str(fit)


@BOTH_WAYS
def test_a_saved_fit_with_a_gap_goes_on_and_is_scored_and_checked(run, optimize, tmp_path):
    run(SLOPE, TABLE, ["b", "mu"], n_iter=1000, optimize=optimize).save(tmp_path / "fit.nc")
    fit = jb.load(tmp_path / "fit.nc").update(3000)
    assert draws(fit, "b").mean() == pytest.approx(MEAN, abs=0.03)
    x, y = TABLE.dropna().to_numpy().T
    precision = 8 - x**2
    left_out = stats.norm.logpdf(y, x * (10 - x * y) / precision, np.sqrt(1 + x**2 / precision))
    assert fit.loo().elpd == pytest.approx(left_out.sum(), abs=0.15)
    complete = run(SLOPE, TABLE.dropna(), "b", n_iter=4000)
    assert fit.ppc().p_value == pytest.approx(complete.ppc().p_value, abs=0.05)


@pytest.mark.parametrize(
    "leaf",
    [
        *("dpois(exp(b * x[i]))", "dbin(ilogit(b), x[i])", "dbern(ilogit(b * x[i]))", "dcat(c(x[i], 1))"),
        *("dgamma(x[i], 1)", "dnorm(b, 1) T(x[i],)", "dnorm(a[x[i]], 1)", "dinterval(b, x[i])"),
    ],
)
def test_no_distribution_makes_up_a_value_from_a_gap(run, leaf):
    code = f"b ~ dnorm(0, 1); y ~ dnorm(b, 1); a <- c(b, 2)\nfor (i in 1:2) {{ new[i] ~ {leaf} }}"
    fit = run(code, {"y": 1, "x": [1, NA]}, "new")
    assert np.isnan(draws(fit, "new")).mean(axis=1).tolist() == [0, 1]


@BOTH_WAYS
@pytest.mark.parametrize("effect", ["date[i, j]", "score[observer[i, j]]"])
def test_a_site_with_a_missed_visit_still_counts(run, optimize, effect):
    code = f"""psi ~ dbeta(1, 1); b ~ dnorm(0, 1)
    for (i in 1:4) {{ z[i] ~ dbern(psi)
      for (j in 1:2) {{ logit(p[i, j]) <- b * {effect}; y[i, j] ~ dbern(z[i] * p[i, j]) }} }}"""
    y = np.array([[1, NA], [0, 1], [0, NA], [0, 0]])
    date = np.array([[2, NA], [-1, 2], [2, NA], [-1, -1]])
    data = {"y": y, "date": date, "observer": (date + 4) / 3, "score": [-1, 2]}
    fit = run(code, data, ["psi", "b", "p"], n_iter=6000, n_thin=1, optimize=optimize)

    psi, b = np.meshgrid(np.linspace(0, 1, 200), np.linspace(-5, 5, 200))
    weights = stats.norm.pdf(b)
    for seen, dates in zip(y, date, strict=True):
        made = ~np.isnan(seen)
        if_present = stats.bernoulli.pmf(seen[made], special.expit(b[..., None] * dates[made])).prod(axis=-1)
        weights = weights * (psi * if_present + (1 - psi) * (not seen[made].any()))
    assert draws(fit, "psi").mean() == pytest.approx(np.average(psi, weights=weights), abs=0.02)
    assert draws(fit, "b").mean() == pytest.approx(np.average(b, weights=weights), abs=0.05)
    assert np.isfinite(fit.waic().elpd)


def test_a_gap_that_an_observation_reads_through_a_mean_is_refused(check):
    check(SLOPE, TABLE)
    with pytest.raises(jb.DataError, match="`x` is missing in row 2"):
        check(SLOPE.replace("x[i]", "(x[i] - mean(x))"), TABLE)
