"""Vectors, merged rows and closed forms keep the posterior, which SciPy's densities give on a grid."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, softmax

import jagsbridge as jb
from jagsbridge.optimize import quantiles, vectorise
from jagsbridge.optimize.vectors import layout
from jagsbridge.optimize.vectors.terms import Terms, expanded
from jagsbridge.structure.elimination.circuit import Circuit, Evaluation

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning", "ignore:.*presses against")

X = np.linspace(-1, 1, 30)
A, B = np.meshgrid(np.linspace(-3, 3, 241), np.linspace(0.505, 5.995, 550), indexing="ij")
# Each has the mean or rate m = exp(a x) and one more parameter, b.
LAWS = {
    "dnorm(m[i], b)": lambda m, b: stats.norm(m, b**-0.5),
    "dlnorm(m[i], b)": lambda m, b: stats.lognorm(b**-0.5, scale=np.exp(m)),
    "dt(m[i], 2, b)": lambda m, b: stats.t(b, m, 2**-0.5),
    "ddexp(m[i], b)": lambda m, b: stats.laplace(m, 1 / b),
    "dlogis(m[i], b)": lambda m, b: stats.logistic(m, 1 / b),
    "dexp(b * m[i])": lambda m, b: stats.expon(scale=1 / (b * m)),
    "dgamma(b, m[i])": lambda m, b: stats.gamma(b, scale=1 / m),
    "dweib(b, m[i])": lambda m, b: stats.weibull_min(b, scale=m ** (-1 / b)),
    "dbeta(m[i], b)": lambda m, b: stats.beta(m, b),
    "dchisqr(b + m[i])": lambda m, b: stats.chi2(b + m),
    "dpois(b * m[i])": lambda m, b: stats.poisson(b * m),
    "dnegbin(b / (b + m[i]), b)": lambda m, b: stats.nbinom(b, b / (b + m)),
    "dbin(ilogit(a * x[i] + b - 2), 7)": lambda m, b: stats.binom(7, expit(np.log(m) + b - 2)),
    "dbern(phi(a * x[i] + b - 2))": lambda m, b: stats.bernoulli(stats.norm.cdf(np.log(m) + b - 2)),
    # Some values of the parameters make this no probability.
    "dbin(m[i] / b, 3)": lambda m, b: stats.binom(3, m / b),
}


def fit_of(likelihood, data, params="a b", **settings):
    code = f"""model {{
      for (i in 1:N) {{ {likelihood}; m[i] <- exp(a * x[i]) }}
      a ~ dnorm(0, 2); b ~ dunif(0.5, 6)
    }}"""
    return jb.jags({"x": X} | data, params, model_code=code, **{"seed": 1, "n_iter": 3000} | settings)


def assert_posterior(fit, log_likelihood):
    weights = softmax(np.nan_to_num(log_likelihood, nan=-np.inf, neginf=-np.inf) - A**2)
    for name, grid in (("a", A), ("b", B)):
        mean = (weights * grid).sum()
        sd = np.sqrt((weights * (grid - mean) ** 2).sum())
        assert float(fit.idata.posterior[name].mean()) == pytest.approx(mean, abs=0.1 * sd)
        assert float(fit.idata.posterior[name].std()) == pytest.approx(sd, rel=0.1)
    return weights


def log_density(law, y):
    return law.logpmf(y) if hasattr(law.dist, "pmf") else law.logpdf(y)


@pytest.fixture
def always_vectors(monkeypatch, without_blocks):
    monkeypatch.setattr(vectorise, "_LEAST_GAIN", 0)


@pytest.mark.usefixtures("always_vectors")
@pytest.mark.parametrize("law", LAWS)
def test_any_likelihood_keeps_its_posterior_and_deviance_in_vectors(law):
    y = LAWS[law](np.exp(0.5 * X), 2).rvs(random_state=1)
    fit = fit_of(f"y[i] ~ {law}", {"y": y})
    assert "vector node" in fit.explain()
    with np.errstate(all="ignore"):
        assert_posterior(fit, log_density(LAWS[law](np.exp(A[..., None] * X), B[..., None]), y).sum(axis=2))
    a, b = (fit.idata.posterior[name].values[..., None] for name in "ab")
    deviance = -2 * log_density(LAWS[law](np.exp(a * X), b), y).sum(axis=2)
    np.testing.assert_allclose(fit.idata.posterior["deviance"], deviance, atol=1e-6)


@pytest.mark.usefixtures("always_vectors")
def test_a_long_vector_enters_the_total_by_itself(monkeypatch):
    monkeypatch.setattr(layout, "_LONG", 20)
    y = LAWS["dpois(b * m[i])"](np.exp(0.5 * X), 2).rvs(random_state=1)
    fit = fit_of("y[i] ~ dpois(b * m[i])", {"y": y})
    assert fit.explain().count("inprod(y.count") == 2
    assert_posterior(fit, stats.poisson.logpmf(y, B[..., None] * np.exp(A[..., None] * X)).sum(axis=2))


@pytest.mark.usefixtures("always_vectors")
@pytest.mark.parametrize("weights", ["c(m[i], b, 1)", "c(exp(a), b, 1)"])
def test_categories_are_put_in_vectors(weights):
    y = np.arange(30) % 3 + 1
    fit = fit_of(f"y[i] ~ dcat({weights})", {"y": y})
    assert "vector node" in fit.explain()
    m, b = np.exp(A[..., None] * (X if "m[i]" in weights else np.ones(30))), B[..., None]
    assert_posterior(fit, np.log(np.choose(y - 1, [m, b, 1]) / (m + b + 1)).sum(axis=2))


@pytest.mark.parametrize("law", ["dmnorm(c(a, 0), b * inverse(V))", "dmnorm.vcov(c(a, 0), V / b)"])
def test_equal_multivariate_normal_rows_become_their_mean_and_scatter(law):
    covariance = np.array([[1, 0.6], [0.6, 2]])
    y = np.random.default_rng(1).multivariate_normal([0.5, 0], covariance / 2, 30)
    fit = fit_of(f"y[i, 1:2] ~ {law}", {"y": y, "V": covariance})
    assert "Merged the 30 rows of y into 1 set" in fit.explain()
    residuals = y - A[..., None, None] * [1, 0]
    squares = ((residuals @ np.linalg.inv(covariance)) * residuals).sum(axis=(2, 3))
    assert_posterior(fit, 30 * np.log(B) - B * squares / 2)


@pytest.mark.parametrize("law", ["dweib(b, m[i])", "dnorm(m[i], b)", "dlnorm(m[i], b)", "dgamma(b, m[i])"])
def test_censored_values_are_integrated_out_and_drawn_afterwards(law):
    truth = LAWS[law](np.exp(0.5 * X), 2)
    times, cuts = truth.rvs(random_state=2), np.column_stack([truth.ppf(0.3), truth.ppf(0.7)])
    interval, is_seen = (times[:, None] > cuts).sum(axis=1), np.arange(30) % 2 == 0
    data = {"t": np.where(is_seen, times, np.nan), "interval": interval, "cuts": cuts}
    fit = fit_of(f"t[i] ~ {law}; interval[i] ~ dinterval(t[i], cuts[i, ])", data, "a b t")
    assert "Integrated out the 15 censored values of t" in fit.explain()
    ends = np.column_stack([np.full(30, -np.inf), cuts, np.full(30, np.inf)])
    low, high = ends[np.arange(30), interval], ends[np.arange(30), interval + 1]
    with np.errstate(all="ignore"):
        each = LAWS[law](np.exp(A[..., None] * X), B[..., None])
        assert_posterior(
            fit, np.where(is_seen, each.logpdf(times), np.log(each.sf(low) - each.sf(high))).sum(2)
        )
    draws = fit.idata.posterior
    given_draws = LAWS[law](np.exp(draws["a"].values[..., None] * X), draws["b"].values[..., None])
    shares = (given_draws.sf(low) - given_draws.sf(draws["t"].values)) / (
        given_draws.sf(low) - given_draws.sf(high)
    )
    assert stats.kstest(shares[..., ~is_seen].ravel(), "uniform").pvalue > 0.001


@pytest.mark.filterwarnings("ignore:.*is far from the data")
def test_an_interval_too_unlikely_for_its_formula_is_left_to_jags(fallback_reasons):
    code = """model {
      a ~ dnorm(0, 400); b ~ dnorm(0, 1); t ~ dnorm(a, 1); inside ~ dinterval(t, c(-8, -7)); y ~ dnorm(b, 1)
    }"""
    fit = jb.jags({"inside": 1, "y": 0}, "t", model_code=code, seed=1)
    assert len(fallback_reasons()) == 1 and "Integrated" not in fit.explain()
    sd = np.sqrt(1 + 1 / 400)
    expected = stats.truncnorm.mean(-8 / sd, -7 / sd, scale=sd)
    assert fit.summary().loc["t", "mean"] == pytest.approx(expected, abs=0.02)


def test_counts_that_are_thinned_twice_are_integrated_out():
    y = np.random.default_rng(1).poisson(0.3 * 2 * np.exp(0.5 * X))
    fit = fit_of(
        "n[i] ~ dpois(b * m[i]); k[i] ~ dbin(0.6, n[i]); y[i] ~ dbin(0.5, k[i])", {"y": y}, "a b n k"
    )
    assert "Integrated out n" in fit.explain() and "Integrated out k" in fit.explain()
    means = B[..., None] * np.exp(A[..., None] * X)
    weights = assert_posterior(fit, stats.poisson.logpmf(y, 0.3 * means).sum(axis=2))
    for name, missed in (("n", 0.7), ("k", 0.3)):
        expected = y + missed * np.tensordot(weights, means, 2)
        np.testing.assert_allclose(fit.idata.posterior[name].mean(["chain", "draw"]), expected, atol=0.1)


def test_a_quantiles_jacobian_is_the_slope_of_its_inverse():
    deviates = np.array([-300, -5, -0.3, 0.01, 1, 40])
    steps = 1e-3 * np.abs(deviates)
    slopes = 2 * steps / (quantiles.position_of(deviates + steps) - quantiles.position_of(deviates - steps))
    assert np.ptp(np.log(slopes) - quantiles.log_slope_at(quantiles.position_of(deviates))) < 1e-3


STEPS = st.tuples(
    st.sampled_from(["+", "-", "*", "/", "neg", "exp", "log", "combine"]),
    st.integers(0, 99),
    st.integers(0, 99),
)


@given(st.lists(STEPS, min_size=1, max_size=12))
def test_expanded_terms_have_the_value_of_the_steps_that_made_them(steps):
    circuit, rng = Circuit(), np.random.default_rng(1)
    inputs, point = circuit.add_inputs("v", 2, np.arange(2), 0, np.inf), np.array([0.7, 1.9])
    data = rng.uniform(0.5, 2, (2, 4))
    made = [(np.full(4, inputs[at]), np.full(4, point[at])) for at in (0, 1)] + [(row, row) for row in data]
    plain = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
    plain |= {"neg": np.negative, "exp": np.exp, "log": np.log}
    with np.errstate(all="ignore"):
        for function, *positions in steps:
            if function == "combine":
                weights = rng.normal(size=(4, 3))
                made.append((circuit.combine(weights, np.tile(inputs, (4, 1))), weights @ [*point, 1]))
                continue
            symbols, values = zip(
                *(made[at % len(made)] for at in positions[: plain[function].nin]), strict=True
            )
            result = plain[function](*values)
            if (np.abs(result) < 1e3).all() and (np.abs(result) > 1e-3).all():
                made.append((circuit.apply(function, *symbols), result))
        symbols, values = made[-1]
        terms, constants = expanded(circuit, Terms(np.arange(4), np.ones(4), symbols), 4)
        evaluation = Evaluation(circuit, terms.symbols)
        parts = evaluation.read(evaluation.at({"v": point[None]}, 1), terms.symbols)[:, 0] * terms.weights
    np.testing.assert_allclose(constants + np.bincount(terms.rows, parts, 4), values, rtol=1e-7, atol=1e-7)


def test_a_weibull_frailty_survives_far_proposals_for_its_shape(seeds):
    """JAGS's own density is NaN there. A fallback to the model as written would fail this test."""
    rng = np.random.default_rng(1)
    patient = np.repeat(np.arange(10), 2)
    days = 300 * rng.weibull(1.2, 20) * rng.lognormal(0, 0.6, 10)[patient]
    code = """model {
      for (i in 1:N) { days[i] ~ dweib(shape, exp(a + u[patient[i]])) }
      for (j in 1:J) { u[j] ~ dnorm(0, 1 / sigma^2) }
      a ~ dnorm(0, 0.01); shape ~ dlnorm(0, 1); sigma ~ dexp(1)
    }"""
    for seed in seeds(2):
        fit = jb.jags(
            {"days": days, "patient": patient + 1}, "shape", model_code=code, n_iter=6000, seed=seed
        )
        shape = fit.summary().loc["shape"]
        assert shape["2.5%"] < 1.2 < shape["97.5%"]
        assert "as quantiles" in fit.explain()
