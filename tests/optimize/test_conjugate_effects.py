"""Effects that are integrated out, and their hyperparameters, have the posterior that quadrature gives."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import betaln, gammaln, softmax

import jagsbridge as jb

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning", "ignore:.*presses against")

# Both hyperparameters are uniform from 0.2 to 6. The last axis is for the groups.
A, B = (axis[..., None] for axis in np.meshgrid(*[np.arange(0.22, 6, 0.04)] * 2))
GROUP = np.array([3, 1, 2, 4, 5, 1, 3, 3, 2, 5, 4, 1])
SIZES = np.array([5, 9, 20, 3, 8, 12, 7, 1, 6, 10, 4, 2])
EVENTS = np.array([0, 7, 9, 3, 1, 10, 2, 0, 2, 0, 3, 1])
X = np.linspace(-1, 1, 12)


def totals(values):
    return values @ (GROUP[:, None] == np.arange(1, 6))


def fit_of(code, data, **options):
    code = f"model {{ {code}\na ~ dunif(0.2, 6); b ~ dunif(0.2, 6) }}"
    return jb.jags(data, "a b u", model_code=code, seed=1, **{"n_iter": 6000} | options)


def assert_posterior(fit, log_likelihoods, first_effect):
    """`first_effect` is the distribution of the first cell of u at each point of the grid."""
    assert "conjugate effects u" in fit.explain()
    logs = log_likelihoods.sum(axis=-1, keepdims=True)
    weights = np.exp(logs - logs.max())
    moments = {"a": (A, 0), "b": (B, 0), "u": (first_effect.mean(), first_effect.var())}
    for name, (means, variances) in moments.items():
        mean = np.average(means, weights=weights)
        sd = np.average((means - mean) ** 2 + variances, weights=weights) ** 0.5
        draws = fit.idata.posterior[name].values
        draws = draws.reshape(*draws.shape[:2], -1)[..., 0]
        assert draws.mean() == pytest.approx(mean, abs=0.1 * sd), name
        assert draws.std() == pytest.approx(sd, rel=0.1), name


@pytest.mark.parametrize(
    ("likelihood", "sizes"),
    [("y[i] ~ dbin(u[g[i]], n[i])", SIZES), ("y[i] ~ dbern(p[i]); p[i] <- u[g[i]]", np.ones(12))],
)
def test_beta_effects_under_binomials(likelihood, sizes):
    y = np.minimum(EVENTS, sizes)
    code = f"for (i in 1:12) {{ {likelihood} }}; for (j in 1:5) {{ u[j] ~ dbeta(a, b) }}"
    fit = fit_of(code, {"y": y, "n": sizes, "g": GROUP})
    a = A + totals(y)
    b = B + totals(sizes - y)
    assert_posterior(fit, betaln(a, b) - betaln(A, B), stats.beta(a[..., :1], b[..., :1]))
    chances = fit.idata.posterior["u"].values[..., GROUP - 1]
    deviance = -2 * stats.binom.logpmf(y, sizes, chances).sum(axis=2)
    np.testing.assert_allclose(fit.idata.posterior["deviance"], deviance, atol=1e-6)


@pytest.mark.parametrize(
    ("bounds", "low", "high"), [(", 0.6", 0, 0.6), ("0.3, ", 0.3, 1), ("0.2, 0.7", 0.2, 0.7)]
)
def test_truncated_beta_effects(bounds, low, high):
    code = f"for (i in 1:12) {{ y[i] ~ dbin(u[i], n[i]); u[i] ~ dbeta(a, b) T({bounds}) }}"
    fit = fit_of(code, {"y": EVENTS, "n": SIZES})
    u = np.linspace(low, high, 201)[1::2]
    prior = softmax(stats.beta.logpdf(u, A, B), axis=-1)
    likelihoods = stats.binom.pmf(EVENTS[:, None], SIZES[:, None], u)
    first = prior * likelihoods[0] / (prior @ likelihoods[0])[..., None]
    mean = (first @ u)[..., None]
    first_effect = stats.norm(mean, np.sqrt((first @ u**2)[..., None] - mean**2))
    assert_posterior(fit, np.log(prior @ likelihoods.T), first_effect)


def test_truncated_effects_whose_data_lie_far_beyond_the_bound_run_as_written(fallback_reasons):
    code = "for (i in 1:12) { y[i] ~ dbin(u[i], 400); u[i] ~ dbeta(a, b) T(0.5, ) }"
    draws = fit_of(code, {"y": np.zeros(12)}).idata.posterior["u"].values
    # Above the bound, (1 - u)^400 falls at the rate 800.
    assert draws.mean() - 0.5 == pytest.approx(1 / 800, rel=0.05)
    assert "integrate_conjugate_effects was left out" in fallback_reasons()[0]


def test_gamma_effects_under_one_poisson_count_each():
    code = "for (i in 1:12) { y[i] ~ dpois(m[i]); m[i] <- u[i] * n[i] / 2; u[i] ~ dgamma(a, b) }"
    fit = fit_of(code, {"y": EVENTS, "n": SIZES})
    logs = stats.nbinom.logpmf(EVENTS, A, B / (B + SIZES / 2))
    assert_posterior(fit, logs, stats.gamma(A + EVENTS[0], scale=1 / (B + SIZES[0] / 2)))


def test_gamma_effects_under_several_counts_with_unknown_exposures():
    code = """for (i in 1:12) { y[i] ~ dpois(u[g[i]] * m[i]); log(m[i]) <- 1 + (b - 3) * x[i] / 2 }
      for (j in 1:5) { u[j] ~ dgamma(a, a) }"""
    fit = fit_of(code, {"y": EVENTS, "g": GROUP, "x": X})
    means = np.exp(1 + (B - 3) * X / 2)
    shape = A + totals(EVENTS)
    rate = A + totals(means)
    logs = totals(EVENTS * np.log(means)) + A * np.log(A) - gammaln(A) + gammaln(shape) - shape * np.log(rate)
    assert_posterior(fit, logs, stats.gamma(shape[..., :1], scale=1 / rate[..., :1]))


@pytest.mark.parametrize("likelihood", ["y[i, ] ~ dmulti(u[g[i], ], n[i])", "k[i] ~ dcat(u[g[i], ])"])
def test_dirichlet_effects_under_categories(likelihood):
    categories = EVENTS % 3 + 1
    y = np.eye(3)[categories - 1] if "dcat" in likelihood else np.c_[EVENTS, SIZES - EVENTS, GROUP % 3]
    code = f"for (i in 1:12) {{ {likelihood} }}; for (j in 1:5) {{ u[j, 1:3] ~ ddirch(c(a, b, 1)) }}"
    fit = fit_of(code, {"y": y, "n": y.sum(axis=1), "k": categories, "g": GROUP})
    before = [A, B, 1]
    after = [weight + counts for weight, counts in zip(before, totals(y.T), strict=True)]
    logs = sum(gammaln(new) - gammaln(old) for new, old in zip(after, before, strict=True))
    logs = logs - gammaln(sum(after)) + gammaln(sum(before))
    assert_posterior(fit, logs, stats.beta(after[0][..., :1], (after[1] + after[2])[..., :1]))


@pytest.mark.parametrize(
    "code",
    [
        "y[i] ~ dbin(u[i], n[i]); u[i] ~ dbeta(a, b) T(, 1 - a / 100)",
        "y[i] ~ dpois(u[i]); u[i] ~ dgamma(a, b) T(, 9)",
        "y[i] ~ dbin(0.9 * u[i], n[i]); u[i] ~ dbeta(a, b)",
        "y[i] ~ dpois(u[i] + 1); u[i] ~ dgamma(a, b)",
        "y[i] ~ dpois(u[i] * u[i]); u[i] ~ dgamma(a, b)",
        "y[i] ~ dpois(1 / u[i]); u[i] ~ dgamma(a, b)",
        "y[i] ~ dpois(u[i]); n[i] ~ dexp(u[i]); u[i] ~ dgamma(a, b)",
    ],
)
def test_effects_that_are_not_conjugate_stay(code):
    fit = fit_of(f"for (i in 1:12) {{ {code} }}", {"y": EVENTS, "n": SIZES}, n_iter=20)
    assert "conjugate effects" not in fit.explain()


def test_an_effect_with_no_observation_is_drawn_from_its_population():
    y = np.r_[np.nan, EVENTS[1:]]
    fit = fit_of("for (i in 1:12) { y[i] ~ dbin(u[i], n[i]); u[i] ~ dbeta(a, b) }", {"y": y, "n": SIZES})
    assert_posterior(fit, stats.betabinom.logpmf(y[1:], SIZES[1:], A, B), stats.beta(A, B))


@pytest.mark.parametrize("shares", [np.zeros(12), 1.0 * (GROUP > 2), np.full(12, 0.5)])
def test_vague_priors_give_usable_effects_where_the_groups_are_alike_or_extreme(shares):
    code = """model { for (i in 1:12) { y[i] ~ dbin(u[i], n[i]); u[i] ~ dbeta(a, b) }
      a ~ dgamma(0.5, 0.001); b ~ dgamma(0.5, 0.001) }"""
    fit = jb.jags({"y": 2 * SIZES * shares, "n": 2 * SIZES}, "u", model_code=code, seed=1)
    assert "conjugate effects u" in fit.explain()
    assert np.isfinite(fit.idata.posterior["deviance"]).all()
    np.testing.assert_allclose(fit.summary("u")["mean"], shares, atol=0.04)
