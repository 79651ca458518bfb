"""The evaluator at extreme but valid arguments: against JAGS, and against closed forms where JAGS is off."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import special, stats

import jagsbridge as jb
from jagsbridge.model.builtins.functions import DISTRIBUTIONS, FUNCTIONS
from jagsbridge.model.builtins.univariate import UNIVARIATE

LIKE_JAGS = [
    *("phi(-37)", "phi(-37.6)", "phi(-50)", "1 - phi(9)", "phi(log(0))", "icloglog(-30)", "icloglog(-40)"),
    *("equals(0.1 + 0.2, 0.3)", "(0.1 + 0.2) == 0.3", "equals(1, 1 + 1e-14)", "ilogit(-700)"),
    *(
        "qpois(0, 3)",
        "qpois(1, 0)",
        "qbin(0, .5, 3)",
        "qbin(1, .5, 3)",
        "qbin(1, 0, 3)",
        "qnegbin(.5, .5, 0)",
    ),
    *("qhyper(0, 5, 5, 7, 1)", "phyper(0, 0, 0, 0, 1)", "qpois(ppois(4, 3), 3)", "qpois(.3, 1e9)"),
    *(
        "qnegbin(1, 1, 2)",
        "qnegbin(1, .5, 0)",
        "ppois(-1, 3)",
        "pbin(9, .5, 3)",
        "qgamma(1e-250, 50, 1)",
        "qnorm(1e-300, 0, 1)",
    ),
    *("dround(10.05, 1)", "dround(2.675, 2)", "dround(-2.5, 0)", "dround(1250, -2)", "dround(0.1, 400)"),
    *("pweib(1, .001, .01)", "plnorm(2, 800, 1e-6)", "dlnorm(0, 0, 1)", "pgen.gamma(1e-5, .01, 1, 30)"),
    *("logdensity.ordered.probit(3, -9, c(0, 1))", "logdensity.ordered.logit(1, 800, c(0, 1))"),
    *("logdensity.dexp(1000, 0, 1)", "logdensity.logis(-1000, 0, 1)", "logdensity.t(1e200, 0, 1, 2)"),
    *("logdensity.multi(c(0, 0), c(0, 0), 0)", "logdensity.multi(c(1e9, 1e9), c(1, 1), 2e9)"),
    *("logdensity.dirch(c(0, .4, .6), c(0, 2, 3))", "logdensity.negbin(3, 1 - 1e-9, 2e9)"),
    *("logdensity.t(2, 0, 1, 1e300)", "logdensity.t(2, 0, 1, -log(0))", "logdensity.pois(2e9, 2e9)"),
    *("logdensity.sample(rep(c(0, 1), 600), rep(c(1, 3), 600), 600)", "interp.lin(3, 1, 2)"),
    *("dinterval(3, c(log(0), 1, -log(0)))", "pnchisqr(1e-30, .001, 30)", "pnchisqr(1e-30, 1, 1e4)"),
]
CLOSED_FORMS = {
    "logdensity.ordered.probit(2, -40, c(0, 1))": special.log_ndtr(-40),
    "logdensity.nt(60, 0, 1, 500)": stats.t.logpdf(60, 500),
    "logdensity.nt(0, 30, 1, 5)": stats.t.logpdf(0, 5) - 450,
    # With one degree of freedom, this is the square of a normal variable.
    "logdensity.nchisqr(1e6, 1, 4)": stats.norm.logpdf(1000, 2) - np.log(2000),
    "logdensity.nchisqr(1e10, 1, 1e10)": stats.norm.logpdf(0) - np.log(2e5),
    "logdensity.f(1, 1e13, 2)": -1,
    "logdensity.hyper(0, 3000, 3000, 3000, 1)": 2 * special.gammaln(3001) - special.gammaln(6001),
    "pbetabin(1, 1e13, 1e13, 4)": 5 / 16,
    "logdensity.negbin(3, 1 - 2^-50, 2^51)": stats.poisson.logpmf(3, 2),
    "cloglog(1e-20)": np.log(1e-20),
}


def value_of(read, expression):
    return read(f"x <- {expression}").graph.known["x"].item()


@pytest.mark.parametrize("expression", LIKE_JAGS)
def test_an_extreme_value_is_that_of_jags(expression, read, plain_jags):
    expected = plain_jags(f"x <- {expression}", {}, ["x"])["x"].item()
    assert value_of(read, expression) == pytest.approx(expected, rel=1e-7, abs=0)


@pytest.mark.parametrize(("expression", "expected"), CLOSED_FORMS.items())
def test_a_value_that_jags_loses_has_its_closed_form(expression, expected, read):
    assert value_of(read, expression) == pytest.approx(expected, rel=1e-7)


def extremes_of(parameter, sizes):
    domain = parameter.domain
    if domain.whole:
        return st.sampled_from([0, 1, 2, 7, 300])
    if domain.low < 0:
        return st.sampled_from([-30, -3, 0, 0.5, 30])
    inside = [1e-6, 0.3, 1 - 1e-12, 1] if domain.high == 1 else sizes
    return st.sampled_from(inside if domain.excludes_low else [0, *inside])


@st.composite
def points(draw, name, sizes):
    """A value, often far in a tail or at an end of the support, and then the parameters."""
    distribution = DISTRIBUTIONS[name]
    arguments = [np.float64(draw(extremes_of(parameter, sizes))) for parameter in distribution.parameters]
    low, high = distribution.support(*arguments)
    assume(low <= high if distribution.discrete else low < high)
    with np.errstate(all="ignore"):
        x = distribution.typical(*arguments) * draw(st.sampled_from([1, 1.001, 0.5, 3, 40, 1e-6, 0]))
    x = np.clip(np.rint(x) if distribution.discrete else x, low, high)
    assume(abs(x) < 2e9)
    return [float(number) for number in (x, *arguments)]


def applied(function, numbers):
    with np.errstate(all="ignore"):
        return FUNCTIONS[function].apply(*(np.full((1, 1), number) for number in numbers)).item()


# JAGS's non-central densities are far off in the tails, so closed forms stand in for it above.
@pytest.mark.parametrize("name", sorted(UNIVARIATE.keys() - {"dnt", "dnchisqr"}))
@settings(max_examples=25)
@given(data=st.data())
def test_densities_and_probabilities_are_those_of_jags_everywhere(name, data, plain_jags):
    # JAGS's F density, Weibull density and beta-binomial sum lose digits or overflow sooner than the rest.
    largest = 30 if name in ("df", "dscaled.gamma", "dweib", "dgen.gamma", "dbetabin") else 1e9
    point = data.draw(points(name, [1e-3, 0.5, 1, 2, largest]))
    for function, tolerance in ((f"logdensity.{name[1:]}", 1e-6), (f"p{name[1:]}", 1e-14)):
        if function in FUNCTIONS:
            code = f"x <- {function}({', '.join(f'a[{at + 1}]' for at in range(len(point)))})"
            expected = np.ma.getdata(plain_jags(code, {"a": np.array(point)}, ["x"])["x"]).item()
            # JAGS gives NaN at some ends of a support, and underflows to a log density of -inf.
            ours = applied(function, point)
            if not np.isnan(expected) and not (expected == -np.inf and ours < -700):
                assert ours == pytest.approx(expected, rel=1e-6, abs=tolerance), (function, point)


@pytest.mark.parametrize("name", sorted(UNIVARIATE))
@settings(max_examples=15)
@given(data=st.data())
def test_valid_arguments_give_no_nan_and_no_warning(name, data):
    x, *arguments = (np.full((1, 1), number) for number in data.draw(points(name, [1e-8, 0.5, 2, 1e4, 1e12])))
    distribution = DISTRIBUTIONS[name]
    found = [
        distribution.log_density(x, arguments),
        distribution.log_mass(arguments, x, None),
        distribution.log_mass(arguments, None, x),
        distribution.draw(np.random.default_rng(1), (1, 1), arguments),
    ]
    assert not np.isnan(found).any()


def test_a_probit_outlier_has_the_deviance_of_jags(read, plain_jags):
    code, data = "y[1] ~ dbern(phi(12)); y[2] ~ dbern(phi(-60))", {"y": np.array([0, 1])}
    expected = plain_jags(code, data, ["deviance"])["deviance"].item()
    assert -2 * read(code, data).graph.log_densities({})[0].item() == pytest.approx(expected)


def test_a_covariance_matrix_in_very_different_units_has_a_density(read):
    correlation = np.full((3, 3), 0.5) + np.eye(3) / 2
    scales = np.array([1e-9, 1, 1e9])
    data = {"y": scales, "S": correlation * np.outer(scales, scales)}
    found = read("y ~ dmnorm.vcov(rep(0, 3), S)", data).graph.log_densities({})[0].item()
    assert found == pytest.approx(stats.multivariate_normal(cov=correlation).logpdf(np.ones(3)))


@pytest.mark.parametrize(
    ("code", "accepted", "refused"),
    [
        ("dsum(1, 2)", 3 + 1.4e-8, 3 + 1.6e-8),
        ("sum(1, 2)", 3 + 1.4e-8, 3 + 1.6e-8),
        ("dround(3.04, 1)", 3 + 2e-15, 3 + 1e-14),
    ],
)
def test_an_observed_function_has_the_tolerance_of_jags(code, accepted, refused, read, plain_jags):
    assert plain_jags(f"y ~ {code}", {"y": accepted}, ["deviance"])["deviance"].item() == 0
    assert read(f"y ~ {code}", {"y": accepted}).graph.log_densities({})[0].item() == 0
    with pytest.raises(jb.DataError, match="y is 3"):
        read(f"y ~ {code}", {"y": refused})


DIRICHLET = "s ~ dgamma(2, 1); y ~ ddirch(a); for (k in 1:3) { a[k] <- s * w[k] }"


def test_a_proportion_may_be_0_only_where_its_weight_is(read, run):
    y = np.array([0, 0.4, 0.6])
    fit = run(DIRICHLET, {"y": y, "w": np.array([0, 1, 2])}, "s")
    assert (fit.predict()["y"][..., 0] == 0).all()
    with pytest.raises(jb.DataError, match="y is 0 in row 1"):
        read(DIRICHLET, {"y": y, "w": np.array([1, 1, 2])})


def test_a_cut_point_may_be_infinite_and_a_covariate_may_not(read, run):
    cuts = [1, np.inf]
    fit = run("t ~ dexp(1); y ~ dinterval(t, cuts)", {"y": 1, "cuts": cuts}, "t", n_iter=2000)
    assert fit.to_dataframe()["t"].mean() == pytest.approx(2, abs=0.2)
    with pytest.raises(jb.DataError, match=r"`x` is infinite in row 2"):
        read("m ~ dnorm(0, 1); y ~ dnorm(m * x[2], 1)", {"y": 1, "x": cuts})
