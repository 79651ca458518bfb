"""JAGS's distributions for one number, in JAGS's parameterisations."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import xlogy

from jagsbridge.model.builtins import densities
from jagsbridge.model.builtins.densities import capped_df
from jagsbridge.model.builtins.distribution import (
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    Condition,
    Distribution,
    Domain,
    Parameter,
)
from jagsbridge.model.builtins.tails import Cdf, NoncentralChiSquared, NoncentralT, SummedCdf

_MEAN = Parameter("mean")
_PRECISION = Parameter("precision", POSITIVE)
_SHAPE = Parameter("shape", POSITIVE)
_RATE = Parameter("rate", POSITIVE)
_DF = Parameter("degrees of freedom", POSITIVE)
_DF_UP_TO_NORMAL = replace(_DF, domain=replace(POSITIVE, includes_infinity=True))
_PROBABILITY = Parameter("probability", PROBABILITY)
_TRIALS = Parameter("number of trials", COUNT)
# SciPy works out one tail of the non-central t as 1 minus the rest.
_BY_SUBTRACTION = 1e-6
# Vague priors reach counts that overflow NumPy's integers. Beyond this, their noise is negligible.
LARGEST_COUNT = 1e18

_centred: Any = partial(Distribution, typical=lambda mu, *_: mu, locations=(0,))
_positive: Any = partial(Distribution, support=lambda *_: (0, np.inf), rule="above 0", open_ends=True)
_count: Any = partial(
    Distribution, support=lambda *_: (0, np.inf), rule="a count: a whole number, 0 or more", discrete=True
)


def _draw_binomial(rng: Any, n: Any, p: Any) -> Any:
    drawn = rng.binomial(np.minimum(n, LARGEST_COUNT).astype(np.int64), p)
    return np.where(n < LARGEST_COUNT, drawn, np.rint(n * p))


def _draw_poisson(rng: Any, mean: Any) -> Any:
    return np.where(mean < LARGEST_COUNT, rng.poisson(np.fmin(mean, LARGEST_COUNT)), mean)


def draw_log_gamma(rng: Any, shape: Any) -> Any:
    """The log of a gamma(shape, 1) draw, as that of gamma(shape + 1) U^(1 / shape), lest it underflow."""
    return np.log(rng.gamma(shape + 1)) + np.log(rng.random(shape.shape)) / shape


def _draw_f(rng: Any, n: Any, m: Any) -> Any:
    """(X / n) / (Y / m), where X and Y are chi-squared with n and m degrees of freedom."""
    n = capped_df(n)
    m = capped_df(m)
    return m / n * np.exp(draw_log_gamma(rng, n / 2) - draw_log_gamma(rng, m / 2))


def _least_gamma_area(shape: Any) -> Any:
    """The least tail area to trust. For large shapes, SciPy cuts its series short beyond 4.5 sd."""
    return np.where(shape > 1e5, 1e-5, Cdf.least_accurate)


def _hypergeometric(n1: Any, n2: Any, m: Any, odds: Any) -> Cdf:
    return SummedCdf(
        "nchypergeom_fisher",
        # SciPy has no empty urn.
        (np.maximum(n1 + n2, 1), n1, m, odds),
        log_density=densities.log_hypergeometric,
        arguments=(n1, n2, m, odds),
        most=np.minimum(n1, m),
    )


def _power_of_gamma(shape: Any, log_factor: Any, power: Any) -> Cdf:
    """The distribution of x, where factor * x^power is gamma(shape, 1)."""
    return Cdf(
        "loggamma",
        (shape,),
        inward=lambda x: log_factor + power * np.log(np.maximum(x, 0)),
        outward=lambda log_gamma: np.exp((log_gamma - log_factor) / power),
        least_accurate=_least_gamma_area(shape),
    )


UNIVARIATE: dict[str, Distribution] = {
    "dnorm": _centred(
        (_MEAN, _PRECISION),
        cdf=lambda mu, tau: Cdf("norm", (), mu, tau**-0.5),
        log_formula=densities.log_normal,
        generate=lambda rng, mu, tau: rng.normal(mu, tau**-0.5),
    ),
    "dt": _centred(
        (_MEAN, _PRECISION, _DF_UP_TO_NORMAL),
        cdf=lambda mu, tau, k: Cdf("t", (k,), mu, tau**-0.5),
        log_formula=densities.log_student,
        generate=lambda rng, mu, tau, k: mu + rng.standard_t(capped_df(k)) / np.sqrt(tau),
    ),
    "dlogis": _centred(
        (_MEAN, _RATE),
        cdf=lambda mu, rate: Cdf("logistic", (), mu, 1 / rate),
        log_formula=densities.log_logistic,
    ),
    "ddexp": _centred(
        (_MEAN, _RATE),
        cdf=lambda mu, rate: Cdf("laplace", (), mu, 1 / rate),
        log_formula=lambda x, mu, rate: np.log(rate / 2) - rate * np.abs(x - mu),
    ),
    "dnt": _centred(
        (_MEAN, _PRECISION, _DF),
        cdf=lambda mu, tau, k: NoncentralT(
            "nct", (k, mu * tau**0.5), 0, tau**-0.5, least_accurate=_BY_SUBTRACTION
        ),
        log_formula=densities.log_noncentral_student,
        condition=Condition(
            "mean * sqrt(precision) to lie between -37.62 and 37.62",
            lambda mu, tau, _: np.abs(mu) * np.sqrt(tau) - 37.62,
            "Write `y ~ dnt(mu, tau, k)` as `y ~ dnorm(mu / sqrt(w), tau * w)` and "
            "`w ~ dgamma(k / 2, k / 2)`, with one `w` for each `y`.",
        ),
        locations=(),
    ),
    "dunif": Distribution(
        (Parameter("lower limit"), Parameter("upper limit")),
        typical=lambda a, b: (a + b) / 2,
        support=lambda a, b: (a, b),
        rule="between the two limits",
        cdf=lambda a, b: Cdf("uniform", (), a, b - a),
        log_formula=lambda x, a, b: 0 * x - np.log(b - a),
        generate=lambda rng, a, b: rng.uniform(a, b),
        locations=(0, 1),
        refuses_bounds=True,
    ),
    "dbeta": Distribution(
        (Parameter("first shape", POSITIVE), Parameter("second shape", POSITIVE)),
        typical=lambda a, b: a / (a + b),
        support=lambda *_: (0, 1),
        rule="strictly between 0 and 1",
        cdf=lambda a, b: Cdf("beta", (a, b)),
        log_formula=densities.log_beta,
        generate=lambda rng, a, b: rng.beta(a, b),
        open_ends=True,
    ),
    "dgamma": _positive(
        (_SHAPE, _RATE),
        typical=lambda shape, rate: shape / rate,
        cdf=lambda shape, rate: Cdf("gamma", (shape,), 0, 1 / rate, least_accurate=_least_gamma_area(shape)),
        log_formula=densities.log_gamma,
        generate=lambda rng, shape, rate: rng.gamma(shape, 1 / rate),
    ),
    "dexp": _positive(
        (_RATE,),
        typical=lambda rate: 1 / rate,
        cdf=lambda rate: Cdf("expon", (), 0, 1 / rate),
        log_formula=lambda x, rate: np.log(rate) - rate * x,
        generate=lambda rng, rate: rng.exponential(1 / rate),
        rule="0 or more",
        open_ends=False,
    ),
    "dchisqr": _positive(
        (_DF,),
        typical=lambda k: k,
        cdf=lambda k: Cdf("chi2", (k,), least_accurate=_least_gamma_area(k / 2)),
        log_formula=lambda x, k: densities.log_gamma(x, k / 2, 0.5),
    ),
    "dnchisqr": _positive(
        (_DF, Parameter("non-centrality", NON_NEGATIVE)),
        typical=lambda k, delta: k + delta,
        cdf=lambda k, delta: NoncentralChiSquared(
            "ncx2", (k, delta), least_accurate=_least_gamma_area((k + delta) / 2)
        ),
        log_formula=densities.log_noncentral_chi_squared,
    ),
    "df": _positive(
        (_DF_UP_TO_NORMAL, _DF_UP_TO_NORMAL),
        typical=lambda n, _: np.ones_like(n),
        cdf=lambda n, m: Cdf("f", (capped_df(n), capped_df(m))),
        log_formula=densities.log_f,
        generate=_draw_f,
    ),
    "dlnorm": _positive(
        (_MEAN, _PRECISION),
        typical=lambda mu, _: np.exp(mu),
        cdf=lambda mu, tau: Cdf(
            "norm", (), mu, tau**-0.5, inward=lambda x: np.log(np.maximum(x, 0)), outward=np.exp
        ),
        log_formula=densities.log_lognormal,
        generate=lambda rng, mu, tau: rng.lognormal(mu, tau**-0.5),
    ),
    "dweib": _positive(
        (_SHAPE, _RATE),
        typical=lambda shape, rate: (np.log(2) / rate) ** (1 / shape),
        cdf=lambda shape, rate: replace(_power_of_gamma(1, np.log(rate), shape), name="gumbel_l", shapes=()),
        log_formula=lambda x, shape, rate: np.log(shape * rate) + xlogy(shape - 1, x) - rate * x**shape,
        generate=lambda rng, shape, rate: rng.exponential(1 / rate) ** (1 / shape),
    ),
    "dgen.gamma": _positive(
        (_SHAPE, _RATE, Parameter("power", POSITIVE)),
        typical=lambda shape, rate, power: shape ** (1 / power) / rate,
        cdf=lambda shape, rate, power: _power_of_gamma(shape, power * np.log(rate), power),
        log_formula=densities.log_generalised_gamma,
    ),
    "dpar": Distribution(
        (_SHAPE, Parameter("minimum", POSITIVE)),
        typical=lambda shape, least: least * 2 ** (1 / np.maximum(shape, 0.1)),
        support=lambda _, least: (least, np.inf),
        rule="at least its minimum",
        cdf=lambda shape, least: Cdf("pareto", (shape,), 0, least),
        log_formula=lambda x, shape, least: np.log(shape) - np.log(x) - shape * np.log(x / least),
    ),
    "dscaled.gamma": _positive(
        (Parameter("scale", POSITIVE), _DF),
        typical=lambda scale, _: scale**-2.0,
        cdf=lambda scale, k: Cdf("f", (k, 1), 0, scale**-2.0),
        log_formula=lambda x, scale, k: densities.log_f(x * scale**2, k, 1.0) + 2 * np.log(scale),
        module="glm",
    ),
    "dbern": _count(
        (_PROBABILITY,),
        typical=np.rint,
        support=lambda _: (0, 1),
        rule="0 or 1",
        cdf=lambda p: Cdf("bernoulli", (p,)),
        log_formula=lambda x, p: np.log((1 - x) + (2 * x - 1) * p),
        generate=lambda rng, p: rng.random(p.shape) < p,
        refuses_bounds=True,
    ),
    "dbin": _count(
        (_PROBABILITY, _TRIALS),
        typical=lambda p, n: np.rint(n * p),
        support=lambda _, n: (0, n),
        rule="a whole number from 0 to its number of trials",
        cdf=lambda p, n: Cdf("binom", (n, p)),
        log_formula=densities.log_binomial,
        generate=lambda rng, p, n: _draw_binomial(rng, n, p),
    ),
    "dpois": _count(
        (Parameter("mean", NON_NEGATIVE),),
        typical=np.rint,
        cdf=lambda mean: Cdf("poisson", (mean,), least_accurate=_least_gamma_area(mean)),
        log_formula=densities.log_poisson,
        generate=_draw_poisson,
    ),
    "dnegbin": _count(
        (
            Parameter("probability", Domain("above 0 and at most 1", 0, 1, excludes_low=True)),
            Parameter("size", NON_NEGATIVE),
        ),
        typical=lambda p, size: np.rint(size * (1 - p) / p),
        # SciPy has no size 0, which zero-inflated models use for "always 0".
        cdf=lambda p, size: Cdf("nbinom", (np.maximum(size, 1e-300), p)),
        log_formula=densities.log_negative_binomial,
        misfit=lambda x, _, size: np.where(size == 0, x, 0.0),
        generate=lambda rng, p, size: _draw_poisson(rng, rng.gamma(size, (1 - p) / p)),
    ),
    "dhyper": _count(
        (
            Parameter("first group's size", COUNT),
            Parameter("second group's size", COUNT),
            Parameter("number drawn", COUNT),
            Parameter("odds ratio", POSITIVE),
        ),
        typical=lambda n1, n2, m, _: np.rint(m * n1 / np.maximum(n1 + n2, 1)),
        support=lambda n1, n2, m, _: (np.maximum(0, m - n2), np.minimum(n1, m)),
        rule="a whole number that the table's margins allow",
        cdf=_hypergeometric,
        log_formula=densities.log_hypergeometric,
        refuses_bounds=True,
    ),
}

UNIVARIATE["dbetabin"] = replace(
    UNIVARIATE["dbin"],
    parameters=(*UNIVARIATE["dbeta"].parameters, _TRIALS),
    typical=lambda a, b, n: np.rint(n * a / (a + b)),
    support=lambda _a, _b, n: (0, n),
    cdf=lambda a, b, n: SummedCdf(
        "betabinom", (n, a, b), log_density=densities.log_beta_binomial, arguments=(a, b, n), most=n
    ),
    log_formula=densities.log_beta_binomial,
    generate=lambda rng, a, b, n: _draw_binomial(rng, n, rng.beta(a, b)),
    module="mix",
)
