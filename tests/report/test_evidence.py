"""Marginal likelihoods and Bayes factors, against closed forms and quadrature."""

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import betaln, expit, gammaln, logsumexp, multigammaln

import jagsbridge as jb

Y = np.random.default_rng(1).normal(0.6, 1, 25)


def fitted(code, data, params="deviance", **options):
    return jb.jags(data, params, model_code=f"model {{ {code} }}", **{"seed": 1} | options)


def log_integral(log_f, low, high):
    grid = np.linspace(low, high, 4001)
    logs = np.array([log_f(x) for x in grid])
    return logs.max() + np.log(integrate.simpson(np.exp(logs - logs.max()), x=grid))


def bounded():
    code = "s ~ dunif(0.5, 3); for (i in 1:N) { y[i] ~ dnorm(0, 1 / s^2) }"
    return code, {"y": Y}, log_integral(lambda s: stats.norm.logpdf(Y, 0, s).sum() - np.log(2.5), 0.5, 3)


def truncated():
    y = np.abs(Y)
    code = "m ~ dnorm(1, 1) T(0,); for (i in 1:N) { y[i] ~ dnorm(m, 1) T(0,) }"

    def log_f(m):
        prior = stats.norm.logpdf(m, 1) - stats.norm.logcdf(1)
        return prior + (stats.norm.logpdf(y, m) - stats.norm.logcdf(m)).sum()

    return code, {"y": y}, log_integral(log_f, 0, 4)


def bounded_by_a_parameter():
    code = "top ~ dbeta(1, 1); p ~ dunif(0, top); y ~ dbin(p, 20)"
    exact = integrate.quad(lambda p: -np.log(p) * stats.binom.pmf(6, 20, p), 0, 1)[0]
    return code, {"y": 6}, np.log(exact)


def simplex():
    y = np.array([[7, 0, 12, 3], [1, 5, 2, 9]])
    a = np.array([1, 2, 0.7, 3])
    code = "for (i in 1:2) { p[i, 1:4] ~ ddirch(a); y[i, ] ~ dmulti(p[i, ], n[i]) }"
    exact = stats.dirichlet_multinomial.logpmf(y, a, y.sum(axis=1)).sum()
    return code, {"y": y, "a": a, "n": y.sum(axis=1)}, exact


def wishart():
    scale = np.array([[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 30]])
    y = np.random.default_rng(2).multivariate_normal(np.zeros(3), scale, 15)
    code = "P ~ dwish(R, 4); for (i in 1:15) { y[i, ] ~ dmnorm(zero, P) }"
    determinants = 4 * np.linalg.slogdet(scale)[1] - 19 * np.linalg.slogdet(scale + y.T @ y)[1]
    exact = multigammaln(19 / 2, 3) - multigammaln(2, 3) + determinants / 2 - 45 / 2 * np.log(np.pi)
    return code, {"y": y, "R": scale, "zero": np.zeros(3)}, exact


def on_a_grid(log_f, first, second):
    cell = (first[1] - first[0]) * (second[1] - second[0])
    return logsumexp(log_f(first[:, None], second[None])) + np.log(cell)


def occupancy():
    rng = np.random.default_rng(3)
    y = rng.binomial(1, 0.4, (60, 4)) * rng.binomial(1, 0.6, (60, 1))
    code = """psi ~ dbeta(1, 1); p ~ dbeta(1, 1)
        for (i in 1:60) { z[i] ~ dbern(psi); for (j in 1:4) { y[i, j] ~ dbern(z[i] * p) } }"""

    def log_f(psi, p):
        return sum(np.log(psi * p**k * (1 - p) ** (4 - k) + (k == 0) * (1 - psi)) for k in y.sum(axis=1))

    grid = (np.arange(500) + 0.5) / 500
    return code, {"y": y}, on_a_grid(log_f, grid, grid)


def counts():
    y = np.random.default_rng(4).poisson(3, 20)
    code = "m ~ dgamma(2, 0.5); for (i in 1:20) { n[i] ~ dpois(m); y[i] ~ dbin(0.5, n[i]) }"
    exact = log_integral(
        lambda m: stats.gamma.logpdf(m, 2, scale=2) + stats.poisson.logpmf(y, m / 2).sum(), 1, 15
    )
    return code, {"y": y}, exact


def censored():
    times = np.random.default_rng(5).exponential(2, 80)
    is_over = times > 1.5
    code = "r ~ dgamma(2, 3); for (i in 1:N) { t[i] ~ dexp(r); over[i] ~ dinterval(t[i], 1.5) }"
    shape = 2 + (~is_over).sum()
    exact = gammaln(shape) - shape * np.log(3 + times.clip(max=1.5).sum()) + 2 * np.log(3)
    return code, {"t": np.where(is_over, np.nan, times), "over": 1 * is_over}, exact


def random_effects(n_groups=50):
    rng = np.random.default_rng(6)
    y = rng.binomial(12, expit(rng.normal(-0.5, 0.8, n_groups)))
    code = """m ~ dnorm(0, 1); s ~ dunif(0, 3)
        for (j in 1:J) { u[j] ~ dnorm(m, 1 / s^2); y[j] ~ dbin(ilogit(u[j]), 12) }"""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)

    def log_f(m, s):
        p = expit(m[..., None] + s[..., None] * nodes)
        each = [np.log(stats.binom.pmf(k, 12, p) @ weights / weights.sum()) for k in range(13)]
        return stats.norm.logpdf(m) - np.log(3) + sum(each[k] for k in y)

    return code, {"y": y}, on_a_grid(log_f, np.linspace(-1.5, 0.5, 80), np.linspace(0.01, 2, 80))


def only_discrete():
    code = "k ~ dcat(w); y ~ dpois(3 * k)"
    exact = np.log(stats.poisson.pmf(4, [3, 6, 9]) @ [0.2, 0.3, 0.5])
    return code, {"y": 4, "w": [2, 3, 5]}, exact


CASES = [
    bounded,
    truncated,
    bounded_by_a_parameter,
    simplex,
    wishart,
    occupancy,
    counts,
    censored,
    random_effects,
    only_discrete,
]


@pytest.mark.parametrize("case", CASES)
def test_the_log_marginal_likelihood_is_the_exact_one(case, seeds):
    code, data, exact = case()
    for seed in seeds(1):
        found = fitted(code, data, seed=seed).marginal_likelihood()
        assert abs(found.log - exact) < min(0.05, 3 * found.error + 1e-9)


@pytest.fixture(scope="module")
def t_test():
    """The default t-test of Rouder et al. (2009), with a nearly flat prior on the log of the sd."""
    rows = "log.s ~ dunif(-10, 10); s <- exp(log.s); for (i in 1:N) { y[i] ~ dnorm(d * s, 1 / s^2) }"
    return fitted(f"d ~ dt(0, 2, 1); {rows}", {"y": Y}, "d"), fitted(f"d <- 0; {rows}", {"y": Y}, "s")


def test_the_bayes_factor_of_a_t_test_is_its_integral(t_test, tmp_path):
    t = stats.ttest_1samp(Y, 0).statistic

    def ratio(g):
        prior = stats.invgamma.pdf(g, 0.5, scale=0.25)
        return prior * stats.t.pdf(t, 24, scale=np.sqrt(1 + 25 * g)) / stats.t.pdf(t, 24)

    t_test[0].save(tmp_path / "fit.nc")
    found = jb.bayes_factor(jb.load(tmp_path / "fit.nc"), t_test[1])
    assert found.log == pytest.approx(np.log(integrate.quad(ratio, 0, np.inf)[0]), abs=3 * found.error)
    assert found.error < 0.02
    assert found.value == pytest.approx(np.exp(found.log))
    assert jb.bayes_factor(*t_test[::-1]).log == -found.log


def test_a_model_with_no_parameter_gives_the_exact_bayes_factor():
    free = fitted("p ~ dbeta(1, 1); y ~ dbin(p, 1000)", {"y": 540})
    even = fitted("y ~ dbin(0.5, 1000)", {"y": 540})
    assert even.marginal_likelihood().error == 0
    assert jb.bayes_factor(free, even).log == pytest.approx(betaln(541, 461) + 1000 * np.log(2), abs=0.01)


def test_a_vague_prior_is_named_unless_the_models_share_it():
    data = {"y": Y, "x": np.linspace(-1, 1, 25)}

    def line(intercept, slope):
        rows = f"for (i in 1:N) {{ y[i] ~ dnorm({intercept} + b * x[i], 1) }}"
        return fitted(f"{intercept} ~ dnorm(0, 1e-6); {slope}; {rows}", data)

    flat = line("m", "b <- 0")
    assert abs(jb.bayes_factor(line("a", "b ~ dnorm(0, 1)"), flat).log) < 2
    with pytest.warns(jb.JagsBridgeWarning, match="vague prior of b, which"):
        jb.bayes_factor(line("a", "b ~ dnorm(0, 1e-6)"), flat)


def test_a_bayes_factor_needs_the_same_data(t_test):
    other = fitted("m ~ dnorm(0, 1); for (i in 1:N) { y[i] ~ dnorm(m, 1) }", {"y": 2 * Y})
    with pytest.raises(jb.DataError, match="different observations"):
        jb.bayes_factor(other, t_test[1])


ROWS = "for (i in 1:N) { y[i] ~ dnorm(m, 1) }"
MIXTURE = """for (k in 1:2) { raw[k] ~ dnorm(0, 0.01) }; mu <- sort(raw)
    for (i in 1:N) { z[i] ~ dbern(0.5); y[i] ~ dnorm(mu[1 + z[i]], 1) }"""


@pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")
@pytest.mark.parametrize(
    ("code", "data", "options", "message"),
    [
        (
            "m ~ dnorm(0, 1); for (i in 1:N) { zeros[i] ~ dpois(100 + (y[i] - m)^2 / 2) }",
            {"zeros": np.zeros(25)},
            {},
            "zeros trick integrates to 1",
        ),
        (
            f"m ~ dnorm(0, 1); positive ~ dinterval(m, 0); {ROWS}",
            {"positive": 1},
            {},
            "constraint on the prior",
        ),
        (f"m ~ dnorm(0, 1); {ROWS}", {}, {"n_iter": 20}, "needs more draws"),
        (
            "a ~ dnorm(0, 1e-6); b ~ dnorm(0, 1e-6); for (i in 1:N) { y[i] ~ dt(a + b * (1000 + i), 1, 4) }",
            {},
            {"optimize": False},
            "chains that have converged",
        ),
        (f"r ~ dnorm(0, 0.01); m <- abs(r); {ROWS}", {"y": Y + 5}, {"inits": {"r": 5}}, "order or sign of r"),
        (MIXTURE, {"y": Y + 8 * (np.arange(25) % 2)}, {}, "order or sign of raw"),
    ],
)
def test_what_would_be_wrong_is_refused(code, data, options, message):
    fit = fitted(code, {"y": Y} | data, **options)
    with pytest.raises(jb.ModelError, match=message):
        fit.marginal_likelihood()


def test_components_that_are_kept_in_order_have_the_marginal_likelihood_of_one_image():
    y = Y + 12 * (np.arange(25) % 2)
    code = """mu[1] ~ dnorm(0, 0.01); mu[2] ~ dnorm(0, 0.01) T(mu[1],)
        for (i in 1:N) { z[i] ~ dbern(0.5); y[i] ~ dnorm(mu[1 + z[i]], 1) }"""

    def log_f(low, high):
        prior = stats.norm.logpdf(low, 0, 10) + stats.norm.logpdf(high, 0, 10) - stats.norm.logsf(low, 0, 10)
        return prior + sum(np.log((stats.norm.pdf(at, low) + stats.norm.pdf(at, high)) / 2) for at in y)

    exact = on_a_grid(log_f, np.linspace(-2, 3, 200), np.linspace(10, 15, 200))
    assert fitted(code, {"y": y}).marginal_likelihood().log == pytest.approx(exact, abs=0.02)
