"""Models for which a sampler of JAGS is wrong get the right posterior, or are refused."""

import numpy as np
import pytest
from scipy import special, stats

import jagsbridge as jb
from jagsbridge.engine import chain, console, workers
from jagsbridge.engine.checkpoint import Checkpoint
from jagsbridge.plan.samplers.table import SAMPLERS

RNG = np.random.default_rng(5)
both_ways = pytest.mark.parametrize("optimize", [True, False])


def moments(grid, log_density):
    weights = special.softmax(log_density)
    mean = (weights * grid).sum()
    return mean, np.sqrt((weights * (grid - mean) ** 2).sum())


def assert_posterior(fit, node, mean, sd):
    row = fit.summary().loc[node]
    error = sd / np.sqrt(row["ess_bulk"])
    assert row["ess_bulk"] > 300
    assert row["mean"] == pytest.approx(mean, abs=4.5 * error)
    assert row["sd"] == pytest.approx(sd, abs=7 * error)


def samplers_of(fit):
    """Each variable's sampler."""
    found = {}
    for line in fit.explain().splitlines()[1:]:
        if not line.startswith(" "):
            return found
        sampler, _, variables = line.strip().partition(": ")
        found |= {variable.partition(" ")[0]: sampler for variable in variables.split(", ")}
    return found


def between(low, high):
    edges = np.linspace(low, high, 4001)
    return (edges[1:] + edges[:-1]) / 2


COUNTS, WIDE = np.arange(200.0), RNG.normal(0, 2, 50)
FEW_SUCCESSES = np.repeat([1, 2, 3], [14, 5, 1])
# The model of one unknown x, its data, a grid over the support of x, and the log density there.
ONE_UNKNOWN = {
    "a thinned negative binomial": (
        "x ~ dnegbin(.2, 5); y ~ dbin(.5, x)",
        3,
        COUNTS,
        lambda x, y: stats.nbinom.logpmf(x, 5, 0.2) + stats.binom.logpmf(y, x, 0.5),
    ),
    "a thinned negative binomial above its size": (
        "x ~ dnegbin(.2, 5); y ~ dbin(.5, x)",
        10,
        COUNTS,
        lambda x, y: stats.nbinom.logpmf(x, 5, 0.2) + stats.binom.logpmf(y, x, 0.5),
    ),
    "a truncated binomial": (
        "for (i in 1:N) { y[i] ~ dbin(x, 5) T(1,) }; x ~ dbeta(1, 1)",
        FEW_SUCCESSES,
        between(0, 1),
        lambda x, y: stats.binom.logpmf(y, 5, x) - stats.binom.logsf(0, 5, x),
    ),
    "a probability that its prior lets below 0": (
        "y ~ dbin(x, 4); x ~ dnorm(0.2, 9)",
        0,
        between(0, 1),
        lambda x, y: stats.binom.logpmf(y, 4, x) + stats.norm.logpdf(x, 0.2, 1 / 3),
    ),
    "a truncated exponential mean": (
        "x ~ dexp(1) T(2,); for (i in 1:N) { y[i] ~ dnorm(x, 1) }",
        [1, 1.5, 2],
        between(2, 6),
        lambda x, y: stats.norm.logpdf(y, x) - x / 3,
    ),
    "a precision truncated far in a tail": (
        "x ~ dgamma(1, 1) T(5,); for (i in 1:N) { y[i] ~ dnorm(0, x) }",
        WIDE,
        between(5, 5.3),
        lambda x, y: stats.norm.logpdf(y, 0, x**-0.5) - x / 50,
    ),
    "a probability truncated far in a tail": (
        "x ~ dbeta(1, 1) T(0.9,); for (i in 1:N) { y[i] ~ dbern(x) }",
        np.zeros(30),
        between(0.9, 1),
        lambda x, y: stats.bernoulli.logpmf(y, x),
    ),
    "a count with a fractional bound": (
        "for (i in 1:N) { y[i] ~ dpois(x) T(0.5,) }; x ~ dgamma(1, 1)",
        [1, 1, 1, 2],
        between(0, 8),
        lambda x, y: stats.poisson.logpmf(y, x) - stats.poisson.logsf(0, x) - x / 4,
    ),
    "a prior whose precision JAGS would take for 0": (
        "y ~ dnorm(x, 1); x ~ dnorm(0, 1.0E-20)",
        2,
        between(-5, 9),
        lambda x, y: stats.norm.logpdf(y, x),
    ),
}


@both_ways
@pytest.mark.parametrize("case", ONE_UNKNOWN)
@pytest.mark.filterwarnings("ignore:.*presses against")
def test_one_unknown_has_its_exact_posterior(run, case, optimize):
    code, y, grid, log_density = ONE_UNKNOWN[case]
    fit = run(code, {"y": y}, "x", n_iter=6000, n_thin=1, optimize=optimize)
    terms = log_density(grid[:, None], np.atleast_1d(y))
    assert_posterior(fit, "x", *moments(grid, terms.sum(axis=1)))


@both_ways
@pytest.mark.parametrize("scale", [10, 0.1])
def test_a_regression_with_logistic_errors_has_its_exact_spread(run, scale, optimize):
    rng = np.random.default_rng(1)
    x = rng.normal(size=30)
    y = rng.logistic(1 + 2 * x, scale)
    code = f"""for (i in 1:N) {{ y[i] ~ dlogis(a + b * x[i], {1 / scale}) }}
        a ~ dnorm(0, 1.0E-6); b ~ dnorm(0, 1.0E-6)"""
    fit = run(code, {"x": x, "y": y}, "b", n_iter=4000, optimize=optimize)
    a, b = np.meshgrid(1 + scale * np.linspace(-3, 3, 121), 2 + scale * np.linspace(-3, 3, 121))
    log_density = stats.logistic.logpdf(y, a[..., None] + b[..., None] * x, scale).sum(axis=-1)
    assert_posterior(fit, "b", *moments(b, log_density))


@both_ways
def test_a_row_of_no_trials_changes_nothing(run, optimize):
    code = """for (i in 1:N) { y[i] ~ dbin(p[i], n[i]); logit(p[i]) <- a + u[g[i]] + v[h[i]] }
        for (j in 1:4) { u[j] ~ dnorm(0, 4); v[j] ~ dnorm(0, 4) }; a ~ dnorm(0, 1)"""
    rows = {"g": np.arange(17) % 4 + 1, "h": np.arange(17) // 4 % 4 + 1}
    rows |= {"n": np.r_[[5] * 16, 0], "y": np.r_[np.random.default_rng(1).binomial(5, 0.6, 16), 0]}
    without = run(code, {name: column[:-1] for name, column in rows.items()}, "a", n_iter=40_000, n_thin=1)
    fit = run(code, rows, "a", n_iter=10_000, optimize=optimize)
    assert_posterior(fit, "a", *without.summary().loc["a", ["mean", "sd"]])
    assert "glm::Generic" not in samplers_of(fit).values()


GROUP = np.repeat(np.arange(8), 4)
GROUPED = {"g": GROUP + 1, "y": RNG.normal(RNG.normal(0, 1, 8)[GROUP])}
MEANS = GROUPED["y"].reshape(8, 4).mean(axis=1)
INTERCEPTS = """for (i in 1:N) { y[i] ~ dnorm(a + u[g[i]], 1) }
    for (j in 1:8) { u[j] ~ dnorm(0, tau) }; a ~ dnorm(0, 1); sd <- 1 / sqrt(tau)"""


def log_marginal(y, noise, effects, variances):
    """Of y, when it is normal about 0 with the covariance `noise + variance * effects`."""
    return np.array([stats.multivariate_normal.logpdf(y, cov=noise + v * effects) for v in variances])


def intercepts_marginal(sds):
    return log_marginal(MEANS, 1 + np.eye(8) / 4, np.eye(8), sds**2)


@both_ways
@pytest.mark.filterwarnings("ignore:.*presses against")
def test_a_truncated_precision_of_random_intercepts_keeps_its_bound(run, optimize):
    fit = run(f"{INTERCEPTS}; tau ~ dgamma(1, 1) T(2,)", GROUPED, "sd", n_iter=6000, optimize=optimize)
    sds = between(0.1, 0.5**0.5)[::10]
    assert_posterior(fit, "sd", *moments(sds, intercepts_marginal(sds) - sds**-2 - 3 * np.log(sds)))


@both_ways
def test_a_precision_and_its_effects_are_drawn_together(run, optimize):
    code = f"{INTERCEPTS}; tau ~ dgamma(.001, .001); q <- tau * inprod(u, u)"
    fit = run(code, GROUPED, ["q", "tau", "u"], n_iter=6000, optimize=optimize)
    # Given u, tau * (.001 + |u|^2 / 2) is gamma with the shape 4.001.
    draws = fit.to_dataframe()
    pivot = 0.001 * draws["tau"] + draws["q"] / 2
    assert stats.kstest(pivot, stats.gamma(4.001).cdf).pvalue > 1e-3
    assert samplers_of(fit) == {"a": "glm::Generic", "u": "glm::Generic", "tau": "bugs::ConjugateGamma"}
    assert "glm::REGamma2 for tau: it moves a precision without rescaling" in fit.explain()


@both_ways
def test_a_scaled_gamma_beside_a_vector_of_coefficients_matches_its_marginal(run, optimize):
    design = np.random.default_rng(1).normal(size=(32, 5))
    code = """b[1:5] ~ dmnorm(rep(0, 5), I); tau ~ dscaled.gamma(5, 1); sd <- 1 / sqrt(tau)
        for (j in 1:8) { u[j] ~ dnorm(0, tau) }
        for (i in 1:N) { y[i] ~ dnorm(inprod(X[i, ], b) + u[g[i]], 1) }"""
    fit = run(code, GROUPED | {"X": design, "I": np.eye(5)}, "sd", n_iter=8000, optimize=optimize)
    sds = between(0, 8)[::10]
    likelihood = log_marginal(GROUPED["y"], np.eye(32) + design @ design.T, GROUP[:, None] == GROUP, sds**2)
    assert_posterior(fit, "sd", *moments(sds, likelihood + stats.cauchy.logpdf(sds, 0, 5)))


@both_ways
def test_random_effects_of_multivariate_outcomes_match_their_marginal(run, optimize):
    covariance = np.array([[1, 0.5], [0.5, 2]]) * 4
    y = np.random.default_rng(1).normal(np.repeat(np.linspace(-3, 3, 8)[:, None], 2, axis=1), 2)
    code = """for (j in 1:8) { y[j, 1:2] ~ dmnorm((a + u[j]) * c(1, 1), P); u[j] ~ dnorm(0, tau) }
        a ~ dnorm(0, 1); tau ~ dgamma(2, 2); sd <- 1 / sqrt(tau)"""
    fit = run(code, {"y": y, "P": np.linalg.inv(covariance)}, "sd", n_iter=8000, optimize=optimize)
    sds, same_row = between(0.1, 8)[::10], np.kron(np.eye(8), np.ones((2, 2)))
    likelihood = log_marginal(y.ravel(), 1 + np.kron(np.eye(8), covariance), same_row, sds**2)
    assert_posterior(fit, "sd", *moments(sds, likelihood - 2 / sds**2 - 5 * np.log(sds)))


@both_ways
def test_correlated_effects_under_a_scaled_wishart_match_importance_sampling(run, optimize):
    rng = np.random.default_rng(1)
    # Each group is seen at x = -1 and 1, so its mean and slope are seen with the variance 1 / 2.
    seen = rng.normal(0, [1.3, 1], (12, 2))
    y = seen[:, :1] + seen[:, 1:] * [-1, 1]
    code = """a ~ dnorm(0, 1.0E4); b ~ dnorm(0, 1.0E4); Omega ~ dscaled.wishart(c(1, 1), 4)
        for (j in 1:12) {
          u[j, 1:2] ~ dmnorm(c(0, 0), Omega)
          for (t in 1:2) { y[j, t] ~ dnorm(a + u[j, 1] + (b + u[j, 2]) * (2 * t - 3), 1) }
        }
        Sigma <- inverse(Omega); sd <- sqrt(c(Sigma[1, 1], Sigma[2, 2]))"""
    fit = run(code, {"y": y}, "sd", n_iter=40_000, optimize=optimize)
    # Huang and Wand's prior: an inverse Wishart with 5 degrees of freedom, scaled by sqrt(8 * gamma).
    scales = np.sqrt(8 * rng.gamma(0.5, 1, (200_000, 2)))
    prior = stats.invwishart.rvs(5, np.eye(2), 200_000, rng) * scales[:, :, None] * scales[:, None]
    total = prior + np.eye(2) / 2
    distance = np.einsum("kij,ij->k", np.linalg.inv(total), seen.T @ seen)
    log_weights = -(12 * np.linalg.slogdet(total)[1] + distance) / 2
    for k in (0, 1):
        assert_posterior(fit, f"sd[{k + 1}]", *moments(np.sqrt(prior[:, k, k]), log_weights))
    assert (samplers_of(fit)["u"], samplers_of(fit)["Omega"]) == ("glm::Generic", "glm::ScaledWishart")


THINNED = {"y": np.array([[13, 12, 5], [2, 3, 3]])}
CHILDREN = "for (i in 1:2) { for (t in 1:3) { y[i, t] ~ dbin(.5, N[i]) } }"


def test_a_latent_multinomial_with_repeated_children_is_refused_and_the_advice_works(run, check):
    with pytest.raises(jb.ModelError, match=r"line 2.*posterior of `N` wrong.*Draw the cells in turn"):
        check(f"N[1:2] ~ dmulti(c(.5, .5), 20); {CHILDREN}", THINNED)
    fit = run(f"N[1] ~ dbin(.5, 20); N[2] <- 20 - N[1]; {CHILDREN}", THINNED, "N", n_iter=4000)
    n = np.arange(21)
    likelihood = stats.binom.logpmf(THINNED["y"][..., None], np.array([n, 20 - n])[:, None], 0.5)
    assert_posterior(fit, "N[1]", *moments(n, stats.binom.logpmf(n, 20, 0.5) + likelihood.sum(axis=(0, 1))))


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("N[1:3] ~ dmulti(c(1, 1, 1), 20); y ~ dbin(.5, N[1] + N[2])", "Draw the cells in turn"),
        ("n ~ dpois(9); N[1:2] ~ dmulti(c(1, 1), n); y ~ dbin(.5, N[1])", "make each cell Poisson"),
        ("a ~ dpois(2); b ~ dpois(2); y ~ dsum(a, b, 1)", "Subtract known terms"),
        ("k ~ dunif(1, 9); W ~ dscaled.wishart(c(1, 1), k); y ~ dnorm(W[1, 1], 1)", "fixed value"),
    ],
)
def test_a_model_with_no_exact_sampler_is_refused_by_check_and_by_jags(run, check, code, advice):
    with pytest.raises(jb.ModelError, match=advice):
        check(code, {"y": 5})
    with pytest.raises(jb.ModelError, match=advice):
        run(code, {"y": 5}, "deviance", optimize=True)


@both_ways
@pytest.mark.parametrize("total", ["y ~ dsum(a, b)", "y ~ sum(a, b)"])
def test_the_terms_of_a_plain_total_move_together(run, total, optimize):
    fit = run(f"a ~ dpois(1); b ~ dpois(3); {total}", {"y": 8}, "a", n_iter=8000, optimize=optimize)
    assert_posterior(fit, "a", 2, np.sqrt(1.5))


@both_ways
def test_a_rare_term_of_a_sum_keeps_moving(run, optimize):
    code = "x[1] ~ dpois(.02); x[2] ~ dpois(1); total ~ sum(x)"
    fit = run(code, {"total": 1}, "x", n_iter=40_000, n_thin=10, optimize=optimize)
    assert fit.summary().loc["x[1]", "mean"] == pytest.approx(0.02 / 1.02, abs=0.012)


def test_each_row_of_a_sum_is_shared_out_among_its_unknown_terms(run):
    code = "for (i in 1:2) { for (j in 1:3) { x[i, j] ~ dpois(j) }; total[i] ~ sum(x[i, ], 2) }"
    x = [[np.nan, np.nan, np.nan], [np.nan, 4, np.nan]]
    fit = run(code, {"x": x, "total": [14, 14]}, "x", n_iter=8000)
    assert_posterior(fit, "x[1,1]", 12 / 6, np.sqrt(12 * 5 / 36))
    assert_posterior(fit, "x[2,1]", 8 / 4, np.sqrt(8 * 3 / 16))


@both_ways
def test_rows_of_length_one_count_among_multivariate_normals(run, optimize):
    code = """mu[1:2] ~ dmnorm(c(0, 0), .01 * I)
        for (i in 1:10) { y[i, 1:n[i]] ~ dmnorm(mu[1:n[i]], I[1:n[i], 1:n[i]]) }"""
    data = {"I": np.eye(2), "n": [1] * 8 + [2] * 2, "y": [[5, np.nan]] * 8 + [[0, 0]] * 2}
    assert_posterior(run(code, data, "mu", n_iter=2000, optimize=optimize), "mu[1]", 40 / 10.01, 10.01**-0.5)


def test_a_table_with_a_ring_of_structural_zeros_is_refused_and_the_advice_works(run, check):
    code = "for (i in 1:3) { x[i, 1:3] ~ dmulti(P[i, ], 4) }; t ~ dsum(x[1, ], x[2, ], x[3, ])"
    weights = np.array([[0, 2, 1], [1, 0, 1], [1, 1, 0]])
    with pytest.raises(jb.ModelError, match=r"line 2.*posterior of `x` wrong.*a small probability"):
        check(code, {"P": weights, "t": [4, 4, 4]})
    fit = run(code, {"P": weights + 0.05 * np.eye(3), "t": [4, 4, 4]}, "x", n_iter=40_000, n_thin=5)
    draws = fit.to_dataframe()
    kept = draws.loc[(draws[["x[1,1]", "x[2,2]", "x[3,3]"]] == 0).all(axis=1), "x[1,2]"]
    k = np.arange(5)
    right = moments(k, 3 * np.log(special.comb(4, k)) + k * np.log(2))
    assert (kept.mean(), kept.std()) == pytest.approx(right, abs=0.06)


@pytest.mark.parametrize(
    ("code", "y", "n_iter", "log_density"),
    [
        (
            "n ~ dnegbin(.02, 1) T(0,); for (i in 1:2) { y[i] ~ dt(n, 1, 1) }",
            [0, 30],
            1_000_000,
            lambda n: stats.nbinom.logpmf(n, 1, 0.02) + stats.cauchy.logpdf([0, 30], n[:, None]).sum(axis=1),
        ),
        (
            "n ~ dnegbin(.01, .1); y ~ dnorm(n, .005)",
            35,
            600_000,
            lambda n: stats.nbinom.logpmf(n, 0.1, 0.01) + stats.norm.logpdf(35, n, 200**0.5),
        ),
    ],
)
def test_a_count_shares_its_time_rightly_between_two_modes(
    run, fallback_reasons, code, y, n_iter, log_density
):
    fit = run(code, {"y": y}, "n", n_iter=n_iter, n_burnin=1000, n_thin=25, dic=False)
    assert_posterior(fit, "n", *moments(COUNTS, log_density(COUNTS)))


@pytest.mark.parametrize(
    ("mean", "function"),
    [
        ("4 * abs(log(n / 4))", lambda n: 4 * np.abs(np.log(n / 4))),
        ("(n^0.5 - 2.2)^2 * 3", lambda n: (n**0.5 - 2.2) ** 2 * 3),
        ("x[n]", lambda n: np.abs(n - 5)),
        ("(n - 5) * (n - 5) / 3", lambda n: (n - 5) ** 2 / 3),
    ],
)
@pytest.mark.filterwarnings("ignore:.*presses against")
def test_a_count_with_two_modes_is_right_whatever_reads_it(run, fallback_reasons, mean, function):
    n = np.arange(1, 151)
    data = {"y": 3} | ({"x": function(n)} if "x" in mean else {})
    code = f"n ~ dbin(.03, 150) T(1,); y ~ dnorm({mean}, 1)"
    fit = run(code, data, "n", n_iter=20_000, n_thin=5, optimize=False)
    assert samplers_of(fit)["n"] == "bugs::DiscreteDSum"
    assert_posterior(fit, "n", *moments(n, stats.binom.logpmf(n, 150, 0.03) - (3 - function(n)) ** 2 / 2))


def test_one_count_with_two_modes_is_found_among_many_that_depend_on_one_another(run, fallback_reasons):
    code = """for (t in 2:30) { n[t] ~ dpois(4 + n[t - 1] / 100); kept[t] ~ dbin(.5, n[t]) }
        for (t in 2:30) { seen[t] ~ dnorm(log(kept[t] + 1), .01) }
        y ~ dnorm(abs(n[17] - 4), 2); total <- sum(n)"""
    data = {"n": [4] + [np.nan] * 29, "seen": [np.nan] + [1] * 29, "y": 2}
    fit = run(code, data, "total", n_iter=2000, optimize=False)
    assert "n in row 17 has two modes" in fallback_reasons()[0]
    assert samplers_of(fit)["kept"] == "bugs::DiscreteDSum"


def test_a_count_with_one_mode_keeps_the_quicker_slice_sampler(run):
    fit = run("n ~ dpois(3); y ~ dt(log(n + 1), 4, 4)", {"y": 1}, "n", n_iter=2000)
    assert samplers_of(fit)["n"] == "base::DiscreteSlicer"
    assert_posterior(
        fit,
        "n",
        *moments(COUNTS, stats.poisson.logpmf(COUNTS, 3) + stats.t.logpdf(1, 4, np.log1p(COUNTS), 0.5)),
    )


WALK = "u[1:5] ~ drw1(.01, x); for (i in 1:5) { y[i] ~ dnorm(u[i], 100) }"
WALKED = {"x": np.arange(1, 6), "y": [-20, -10, 0, 10, 20]}


@both_ways
def test_a_random_walk_goes_on_from_where_it_stopped(run, optimize):
    fit = run(WALK, WALKED, "u", n_iter=4000, n_thin=1, optimize=optimize).update(2000)
    assert_posterior(fit, "u[5]", 19.999, np.sqrt(0.8 / 100))


def test_a_random_walk_resumes_from_a_checkpoint_where_it_stopped(run, tmp_path, monkeypatch):
    def write_and_stop(self, saved, number, setup):
        write(self, saved, number, setup)
        if saved.job.draws_by(saved.states[number].iteration):
            raise SystemExit

    write, options = Checkpoint._write, {"n_iter": 4000, "n_thin": 1, "n_jobs": 1, "checkpoint": tmp_path}
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(workers, "can_start_workers", lambda: False)
        patch.setattr(chain, "_CHUNK_BYTES", 10_000)
        patch.setattr(Checkpoint, "save_if_due", Checkpoint._save)
        patch.setattr(Checkpoint, "_write", write_and_stop)
        run(WALK, WALKED, "u", **options)
    assert_posterior(run(WALK, WALKED, "u", **options), "u[5]", 19.999, np.sqrt(0.8 / 100))


def test_a_random_walk_that_only_jags_can_evaluate_is_refused_and_the_advice_works(run):
    rest = "for (i in 1:2) { y[i] ~ dnorm(u[i], 1) }; e <- mexp(u[1] * A)"
    data, options = {"y": [-3, 3], "A": np.eye(2)}, {"modules": "msm", "n_iter": 4000, "n_thin": 1}
    with pytest.raises(jb.ModelError, match=r"line 2.*drw1.*Write out the walk"):
        run(f"u[1:2] ~ drw1(1, c(1, 2)); {rest}", data, "u", **options)
    walk = "v[1] <- 0; for (i in 2:2) { v[i] ~ dnorm(v[i - 1], 1) }; u[1:2] <- v - mean(v)"
    assert_posterior(run(f"{walk}; {rest}", data, "u", **options), "u[2]", 1, 6**-0.5)


def test_random_walks_that_are_unknown_observed_and_predicted_may_share_a_line(run):
    code = "for (g in 1:3) { u[g, 1:2] ~ drw1(tau, x) }; tau ~ dgamma(2, 1); y ~ dnorm(u[1, 1], 1.0E-6)"
    u = [[np.nan] * 2, [-1, 1], [np.nan] * 2]
    fit = run(code, {"u": u, "x": [1, 2], "y": 0}, ["tau", "u"], n_iter=8000, n_thin=1)
    assert_posterior(fit, "tau", 2.5 / 3, np.sqrt(2.5) / 3)


@pytest.mark.filterwarnings("ignore:.*presses against")
def test_only_the_nodes_concerned_lose_their_sampler(run):
    code = """for (i in 1:4) {
          y[i] ~ dnorm(a + b * i, tau); count[i] ~ dpois(exp(c + d * i))
          cut[i] ~ dbin(p, 9) T(1,); whole[i] ~ dbin(q, 9); noise[i] ~ dnorm(0, bounded)
        }
        a ~ dnorm(0, 1); b ~ dnorm(0, 1); c ~ dnorm(0, 1); d ~ dnorm(0, 1); p ~ dbeta(1, 1); q ~ dbeta(1, 1)
        tau ~ dgamma(1, 1); bounded ~ dgamma(1, 1) T(1,)"""
    data = dict.fromkeys(["y", "count", "cut", "whole", "noise"], (1, 2, 2, 4))
    fit = run(code, data, "a")
    assert samplers_of(fit) == {
        **dict.fromkeys("ab", "glm::Generic"),
        **dict.fromkeys(["c", "d", "p", "bounded"], "base::RealSlicer"),
        "q": "bugs::BinomSlicer",
        "tau": "bugs::ConjugateGamma",
    }
    assert "glm::Generic for c, d: it approximates Poisson outcomes." in fit.explain()
    pointwise = fit.log_likelihood().to_dataarray()
    total = pointwise.sum([dim for dim in pointwise.dims if dim not in ("chain", "draw")]) / 4**4
    np.testing.assert_allclose(fit.idata.posterior["deviance"], -2 * total)


def test_a_slope_that_rounding_would_swallow_is_not_left_to_a_conjugate_sampler(run):
    code = "y ~ dnorm(1.0E17 + 0.001 * x, 1.0E-6); x ~ dnorm(0, 1.0E-16)"
    fit = run(code, {"y": 1e17}, "x", n_iter=8000)
    assert_posterior(fit, "x", 0, 1e6)


@both_ways
@pytest.mark.filterwarnings("ignore:.*not identified")
def test_priors_that_are_formulas_of_tiny_numbers_stay_apart(run, optimize):
    code = "for (k in 1:2) { x[k] ~ dnorm(0, sd[k]^-2); y[k] ~ dnorm(x[k], 1) }"
    fit = run(code, {"y": [0, 0], "sd": [1e-16, 1e-18]}, "x", n_iter=2000, optimize=optimize)
    np.testing.assert_allclose(fit.summary("x")["sd"], [1e-16, 1e-18], rtol=0.1)


@both_ways
@pytest.mark.parametrize(
    ("prior", "mean"), [("dexp(1) T(800,)", 801), ("ddexp(0, 1) T(50,)", 51), ("dnorm(1, 1) T(50,)", 50.0204)]
)
def test_a_node_without_children_is_drawn_rightly_far_in_a_tail(run, prior, mean, optimize):
    fit = run(f"x ~ {prior}", {}, "x", n_iter=4000, optimize=optimize)
    assert_posterior(fit, "x", mean, 1 if mean % 1 == 0 else 0.0204)


def test_a_model_that_only_jags_can_evaluate_keeps_clear_of_the_flaws(run):
    code = "x ~ dnegbin(.2, 5); y ~ dbin(.5, x); P <- mexp(Q)"
    fit = run(code, {"y": 3, "Q": -np.eye(2)}, "x", modules="msm", n_iter=6000)
    assert_posterior(fit, "x", 25 / 3, np.sqrt(8 * 0.4) / 0.6)


def test_the_table_has_judged_every_factory_that_jags_has():
    console.configure(tuple(console.bundled_modules()))
    jags = console.extension()
    present = {name for name, _ in jags.Console.listFactories(jags.SAMPLER_FACTORY)}
    console.configure()
    assert present == {sampler.factory for sampler in SAMPLERS} | {
        "glm::Holmes-Held",
        "mix::LDA",
        "mix::TemperedMix",
    }
    assert jags.Console.version() == "4.3.2", "Read the new samplers' source, and bring the table up to date."
