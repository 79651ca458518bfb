import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special, stats

import jagsbridge as jb
from benchmarks import predictive_checks as simulated
from jagsbridge.model.builtins.moments import moments

OCCUPANCY = """model { psi ~ dunif(0, 1); p ~ dunif(0, 1)
    for (i in 1:N) { z[i] ~ dbern(psi); for (j in 1:T) { y[i, j] ~ dbern(z[i] * p) } } }"""


def detections(rng, shape):
    """A beta with this shape gives each site's chance of detection, so a small one makes them uneven."""
    chances = rng.beta(shape, shape, (120, 1)) * (rng.random((120, 1)) < 0.7)
    y = pd.DataFrame(1.0 * (rng.random((120, 6)) < chances))
    return {"y": y.rename_axis(index="site", columns="visit")}


@pytest.mark.parametrize("statistic", ["freeman-tukey", "chi-square"])
def test_uneven_detection_is_rejected(statistic):
    fit = jb.jags(detections(np.random.default_rng(1), 0.5), "p", model_code=OCCUPANCY, seed=1)
    check = fit.ppc(statistic=statistic, by="site")
    assert check.p_value < 0.01 and check.c_hat > 1.3
    assert fit.ppc(statistic=statistic).p_value == check.p_value
    assert fit.ppc().p_value < 0.01 and fit.ppc().c_hat > 1.3
    assert "totalled by site" in repr(check) and check.plot().axes[0].collections
    by_site, by_visit = fit.plot_ppc().axes
    tops = [segment[1, 1] for segment in by_site.collections[0].get_segments()]
    assert by_site.collections[-1].get_offsets()[6, 1] > tops[6]
    assert by_visit.get_xlabel() == "visit"


@pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")
def test_the_true_model_is_rejected_no_more_often_than_the_level():
    rng = np.random.default_rng(2)
    fits = jb.jags_many(
        [detections(rng, 1e6) for _ in range(20)], "p", model_code=OCCUPANCY, n_iter=300, seed=1
    )
    p_values = np.array([fit.ppc(by="site").p_value for fit in fits])
    assert (p_values < 0.1).sum() <= 2 and 0.35 < p_values.mean() < 0.65


def test_few_p_values_and_points_of_true_models_are_outside_their_limits():
    found = simulated.false_alarms(len(simulated.TRUE), np.random.default_rng(1)).sum()
    assert found["p-values outside"] == 0 and found["points outside"] < 0.1 * found["points"]


@pytest.mark.parametrize(
    ("case", "part"),
    [
        ("a missed curve", "trend"),
        ("twice Poisson's variance", "dispersion"),
        ("20% more zeros", "dispersion"),
        ("a rising hazard", "dispersion"),
    ],
)
def test_the_default_rejects_a_wrong_model_and_says_why(case, part):
    check = simulated.fitted(simulated.WRONG[case], np.random.default_rng(1)).ppc()
    assert check.p_value < 0.05 and abs(check.parts[part].p_value - 0.5) > 0.48
    assert f"{part} {check.parts[part].p_value:.3f}" in repr(check)


@pytest.mark.parametrize(("n_shifted", "part"), [(1, "outliers"), (50, "shape")])
def test_a_free_variance_does_not_hide_an_outlier_or_two_clumps(run, n_shifted, part):
    y = np.random.default_rng(1).normal(1000, 1, 100) + 100 * (np.arange(100) < n_shifted)
    code = "for (i in 1:N) { y[i] ~ dnorm(m, tau) }; m ~ dnorm(0, 1e-8); tau ~ dgamma(0.01, 0.01)"
    fit = run(code, {"y": y}, "m", n_iter=600)
    assert fit.ppc().p_value < 0.01 and fit.ppc().parts[part].p_value < 0.01
    assert fit.ppc().c_hat == pytest.approx(1, abs=0.05)
    assert 0.4 < fit.ppc(statistic="chi-square").p_value < 0.6


def test_the_groups_of_a_true_mixed_model_lie_within_their_bars(run):
    rng, subject = np.random.default_rng(1), np.repeat(np.arange(150), 4)
    data = {"id": subject + 1, "y": rng.binomial(1, special.expit(rng.normal(0, 2, 150)[subject]))}
    code = """for (i in 1:N) { y[i] ~ dbern(ilogit(u[id[i]])) }
              for (j in 1:J) { u[j] ~ dnorm(0, 1 / s^2) }; s ~ dunif(0, 5)"""
    outside = simulated.is_outside(run(code, data, "s", n_iter=600).plot_ppc())
    assert len(outside) == 12 and outside.sum() <= 1


def test_single_outcomes_show_a_missed_curve_in_the_plot_and_once_the_statistic_is_left_out():
    fit = simulated.fitted(simulated.WRONG["a missed curve, binary"], np.random.default_rng(1))
    with pytest.warns(jb.JagsBridgeWarning, match="Leave out `statistic`"):
        assert fit.ppc(statistic="freeman-tukey").p_value > 0.2
    assert fit.ppc().p_value < 0.05 and simulated.is_outside(fit.plot_ppc()).sum() >= 2


def test_a_table_that_is_sorted_by_its_response_shows_no_trend(run):
    fit = run("for (i in 1:N) { y[i] ~ dbern(p) }; p ~ dunif(0, 1)", {"y": np.arange(200) < 90}, "p")
    assert fit.ppc().p_value > 0.1 and not simulated.is_outside(fit.plot_ppc()).any()


def test_distances_that_are_known_only_when_seen_do_not_reject_a_true_model(run):
    rng = np.random.default_rng(1)
    distance = rng.uniform(0, 3, 200)
    seen = rng.random(200) < np.exp(-(distance**2) / 2)
    code = """for (i in 1:N) { d[i] ~ dunif(0, 3); seen[i] ~ dbern(exp(-(d[i] / s)^2 / 2)) }
              s ~ dunif(0.5, 3)"""
    fit = run(code, {"d": np.where(seen, distance, np.nan), "seen": seen}, "s", n_iter=600)
    with pytest.raises(jb.ModelError, match=r"Name one of these: (d, seen|seen, d)"):
        fit.ppc()
    assert fit.ppc("d").p_value > 0.05
    assert fit.ppc("d", statistic=np.mean).observed.mean() == pytest.approx(distance.mean(), abs=0.1)


def test_totals_are_taken_by_several_factors(run):
    labels = {"site": list("abc"), "visit": [1, 2, 3, 4], "species": ["tit", "jay"]}
    y = xr.DataArray(np.random.default_rng(1).poisson(2, (3, 4, 2)), labels)
    code = """for (i in 1:3) { for (j in 1:4) { for (k in 1:2) { y[i, j, k] ~ dpois(m) } } }; m ~ dexp(1)"""
    fit = run(code, {"y": y}, "m")
    check, expected = fit.ppc(by=["site", "species"]), 4 * fit.idata.posterior["m"]
    assert check.title == "Freeman-Tukey of y, totalled by site and species"
    terms = (expected**0.5 - y.sum("visit") ** 0.5) ** 2
    assert check.observed == pytest.approx(terms.sum(["site", "species"]).values)


@pytest.mark.parametrize("line", ["dinterval(t[i], c(-1, 0, 1))", "dround(t[i], 0)"])
def test_values_that_are_known_only_by_their_intervals_are_checked(run, line):
    code = f"for (i in 1:N) {{ y[i] ~ {line}; t[i] ~ dnorm(m, 1) }}; m ~ dnorm(0, 1)"
    rng = np.random.default_rng(1)
    for sd in (1, 3):
        t = rng.normal(0, sd, 100)
        fit = run(code, {"y": t.round() if "dround" in line else np.digitize(t, [-1, 0, 1])}, "m", n_iter=600)
        assert (fit.ppc().p_value < 0.05) == (sd == 3)
    assert fit.plot_ppc().axes[0].get_title() == "t"


def test_a_response_with_no_expected_value_takes_a_function(run):
    fit = run(
        "W[1:2, 1:2] ~ dwish(R, k); k ~ dunif(4.999, 5.001)",
        {"W": np.diag([4, 8]), "R": np.eye(2)},
        "k",
        n_iter=4000,
    )
    with pytest.raises(jb.ModelError, match="Pass a function"):
        fit.ppc()
    assert fit.ppc(statistic=np.trace).p_value == pytest.approx(stats.chi2(10).sf(12), abs=0.03)


def test_cells_and_nodes_that_were_not_observed_are_refused(counts):
    for check in (counts.ppc, counts.plot_ppc):
        with pytest.raises(jb.JagsBridgeError, match=r"None of those cells.* Name others"):
            check("y[3]")
        with pytest.raises(jb.ModelError, match="Name one of these: y"):
            check("m")
    assert (counts.ppc("y[4]", statistic=np.nansum).observed == 3).all()
    assert sorted(counts.plot_ppc("y[3:5]").axes[1].collections[-1].get_offsets()[:, 1]) == [1, 3]


def test_responses_that_a_figure_leaves_out_can_be_named(run):
    code = "; ".join(f"y{k} ~ dnorm(m, 1)" for k in range(7))
    fit = run(f"{code}; m ~ dnorm(0, 1)", {f"y{k}": k / 10 for k in range(7)}, "m")
    assert "Left out: y6. Choose others with var_names." in fit.plot_ppc().get_supxlabel()
    assert fit.plot_ppc("y6").axes[1].collections[-1].get_offsets()[0, 1] == pytest.approx(0.6)


@pytest.fixture(scope="module")
def counts(run):
    data = {"y": [0, 7, np.nan, 3, 1, 9], "g": list("aabbcc")}
    return run(
        "for (i in 1:N) { y[i] ~ dpois(m[g[i]]) }; for (j in 1:3) { m[j] ~ dexp(1) }", data, "m", n_iter=4000
    )


def test_the_statistics_are_their_formulas(counts):
    m = counts.idata.posterior["m"].values
    y, expected = np.array([0, 7, 3, 1, 9]), m[..., [0, 0, 1, 2, 2]]
    assert counts.ppc(statistic="freeman-tukey").observed == pytest.approx(
        ((y**0.5 - expected**0.5) ** 2).sum(axis=2)
    )
    by_group = counts.ppc(statistic="chi-square", by="g")
    assert by_group.observed == pytest.approx(
        (([7, 3, 10] - m * [2, 1, 2]) ** 2 / (m * [2, 1, 2])).sum(axis=2)
    )
    assert by_group.replicated.mean() == pytest.approx(3, rel=0.1)


def test_a_function_gets_one_data_set(counts):
    # The first group's mean is Gamma(8, 3), so a replicate is negative binomial.
    check = counts.ppc("y[2]", statistic=np.nanmax)
    assert check.p_value == pytest.approx(stats.nbinom(8, 3 / 4).sf(6), abs=0.015)
    assert check.plot().axes[0].lines[0].get_xdata()[0] == 7
    assert (counts.ppc(statistic=np.max, by="g").observed == 10).all()
    with pytest.raises(ValueError, match=r"np\.nanmax"):
        counts.ppc(statistic=np.max)
    assert (counts.ppc(statistic=np.nanmax).observed == 9).all()
    with pytest.raises(ValueError, match="one number for a data set, but gave 6"):
        counts.ppc(statistic=np.sort)
    with pytest.raises(ValueError, match="must be 'freeman-tukey'"):
        counts.ppc(statistic="deviance")


def test_categories_are_counted_and_keep_their_labels(run):
    y = pd.Categorical(["oak", "ash", "oak", "elm"], ["oak", "ash", "elm"])
    fit = run(
        "for (i in 1:N) { y[i] ~ dcat(p[g[i], ]) }; for (j in 1:2) { p[j, 1:3] ~ ddirch(c(1, 1, 1)) }",
        {"y": y, "g": list("aabb")},
        "p",
    )
    p = fit.idata.posterior["p"].values
    assert fit.ppc(by="g").observed == pytest.approx(
        ((np.array([[1, 1, 0], [1, 0, 1]]) - (2 * p) ** 0.5) ** 2).sum(axis=(2, 3))
    )
    panel = fit.plot_ppc().axes[0]
    assert [text.get_text() for text in panel.get_xticklabels()] == ["oak", "ash", "elm"]
    assert panel.collections[-1].get_offsets()[:, 1].tolist() == [2, 1, 1]


def test_binomial_counts_are_drawn_as_shares(run):
    fit = run(
        "for (i in 1:N) { y[i] ~ dbin(p, n[i]) }; p ~ dunif(0, 1)", {"y": [1, 30, 0], "n": [4, 60, 0]}, "p"
    )
    assert sorted(fit.plot_ppc().axes[1].collections[-1].get_offsets()[:, 1]) == [0.25, 0.5]


def test_censoring_does_not_reject_a_true_model(run):
    time = np.random.default_rng(3).exponential(5, 300)
    code = "for (i in 1:N) { late[i] ~ dinterval(t[i], 3); t[i] ~ dexp(rate) }; rate ~ dgamma(0.01, 0.01)"
    fit = run(code, {"t": np.where(time > 3, np.nan, time), "late": time > 3}, "rate", n_iter=600)
    assert 0.1 < fit.ppc().p_value < 0.9 and 0.1 < fit.ppc(statistic=np.mean).p_value < 0.9


@pytest.mark.parametrize(
    ("family", "arguments", "bounds", "expected"),
    [
        ("dnorm", (1, 4), (0.5, None), stats.truncnorm(-1, np.inf, 1, 0.5).stats()),
        ("dnorm", (1, 4), (6, 7), stats.truncnorm(10, 12, 1, 0.5).stats()),
        ("dexp", (2,), (1, None), (1.5, 0.25)),
        ("dpois", (2,), (1, None), (2.313035, 1.588974)),
        ("dchisqr", (3,), (), (3, 6)),
        ("dunif", (1, 4), (), (2.5, 0.75)),
        ("dlogis", (1, 2), (), stats.logistic(1, 0.5).stats()),
        ("ddexp", (1, 2), (), stats.laplace(1, 0.5).stats()),
        ("dlnorm", (1, 4), (), stats.lognorm(0.5, scale=np.e).stats()),
        ("dgamma", (3, 2), (), (1.5, 0.75)),
        ("dweib", (2, 4), (), stats.weibull_min(2, scale=0.5).stats()),
        ("dbeta", (2, 3), (), stats.beta(2, 3).stats()),
        ("dbin", (0.2, 7), (), stats.binom(7, 0.2).stats()),
        ("dbetabin", (2, 3, 7), (), stats.betabinom(7, 2, 3).stats()),
        ("dnegbin", (0.2, 3), (), stats.nbinom(3, 0.2).stats()),
        ("dhyper", (5, 7, 4, 2), (), stats.nchypergeom_fisher(12, 5, 4, 2).stats()),
        ("dnormmix", ([0, 4], [1, 0.25], [1, 1]), (), (2, 6.5)),
        ("dmulti", ([1, 3], 8), (), ([2, 6], [1.5, 1.5])),
        ("ddirch", ([1, 3],), (), ([0.25, 0.75], stats.dirichlet([1, 3]).var())),
        ("dmnorm", ([1, 3], [[2, 1], [1, 1]]), (), ([1, 3], [1, 2])),
    ],
)
def test_means_and_variances_are_scipys(family, arguments, bounds, expected):
    def shaped(values):
        return [None if value is None else np.array(value, dtype=float)[None, None] for value in values]

    assert np.ravel(moments(family, shaped(arguments), *shaped(bounds))) == pytest.approx(
        np.ravel(expected), rel=1e-3
    )


def test_no_bar_of_censored_times_reaches_below_zero():
    patients = jb.example_data("leukaemia")
    censored = patients["status"] == "in remission"
    data = {"t": patients["weeks"].mask(censored), "limit": patients["weeks"], "c": censored}
    code = """model {
      for (i in 1:N) { t[i] ~ dlnorm(m, tau); c[i] ~ dinterval(t[i], limit[i]) }
      m ~ dnorm(0, 0.01); tau ~ dgamma(1, 1)
    }"""
    bars = jb.jags(data, "m", model_code=code, seed=1).plot_ppc().axes[1].collections[0]
    assert np.min(np.array(bars.get_segments())[..., 1]) > 0
