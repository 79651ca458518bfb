"""JAGS's distributions for one number, in JAGS's parameterisations."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import betaln, gammaln, xlog1py, xlogy

from jagsbridge.model.distribution import (
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    Distribution,
    Domain,
    Law,
    Parameter,
)

_MEAN, _PRECISION = Parameter("mean"), Parameter("precision", POSITIVE)
_SHAPE, _RATE = Parameter("shape", POSITIVE), Parameter("rate", POSITIVE)
_DF = Parameter("degrees of freedom", POSITIVE)
_CHANCE, _TRIALS = Parameter("probability", PROBABILITY), Parameter("number of trials", COUNT)
_WITHIN_TRIALS = "a whole number from 0 to its number of trials"

_centred: Any = partial(Distribution, typical=lambda mu, *_: mu, locations=(0,))
_positive: Any = partial(Distribution, support=lambda *_: (0, np.inf), rule="above 0", open_ends=True)
_count: Any = partial(
    Distribution, support=lambda *_: (0, np.inf), rule="a count: a whole number, 0 or more", discrete=True
)


def log_normal(x: Any, mu: Any, tau: Any) -> Any:
    return 0.5 * np.log(tau / (2 * np.pi)) - (0.5 * tau) * np.square(x - mu)


def _draw_binomial(rng: Any, n: Any, p: Any) -> Any:
    # Vague priors reach totals that overflow NumPy's integers, where the noise is negligible.
    return np.where(n < 1e18, rng.binomial(np.minimum(n, 1e18).astype(np.int64), p), np.rint(n * p))


def _log_choose(n: Any, k: Any) -> Any:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


UNIVARIATE: dict[str, Distribution] = {
    "dnorm": _centred(
        (_MEAN, _PRECISION),
        law=lambda mu, tau: Law("norm", (), mu, tau**-0.5),
        log_formula=log_normal,
        generate=lambda rng, mu, tau: rng.normal(mu, tau**-0.5),
    ),
    "dt": _centred(
        (_MEAN, _PRECISION, _DF),
        law=lambda mu, tau, k: Law("t", (k,), mu, tau**-0.5),
        log_formula=lambda x, mu, tau, k: (
            np.log(tau / k) / 2 - betaln(k / 2, 0.5) - (k + 1) / 2 * np.log1p(tau * np.square(x - mu) / k)
        ),
        generate=lambda rng, mu, tau, k: mu + rng.standard_t(k) / np.sqrt(tau),
    ),
    "dlogis": _centred((_MEAN, _RATE), law=lambda mu, rate: Law("logistic", (), mu, 1 / rate)),
    "ddexp": _centred((_MEAN, _RATE), law=lambda mu, rate: Law("laplace", (), mu, 1 / rate)),
    "dnt": _centred(
        (_MEAN, _PRECISION, _DF),
        law=lambda mu, tau, k: Law("nct", (k, mu * tau**0.5), 0, tau**-0.5),
        locations=(),
    ),
    "dunif": Distribution(
        (Parameter("lower limit"), Parameter("upper limit")),
        typical=lambda a, b: (a + b) / 2,
        support=lambda a, b: (a, b),
        rule="between the two limits",
        law=lambda a, b: Law("uniform", (), a, b - a),
        log_formula=lambda x, a, b: 0 * x - np.log(b - a),
        generate=lambda rng, a, b: rng.uniform(a, b),
        locations=(0, 1),
    ),
    "dbeta": Distribution(
        (Parameter("first shape", POSITIVE), Parameter("second shape", POSITIVE)),
        typical=lambda a, b: a / (a + b),
        support=lambda *_: (0, 1),
        rule="strictly between 0 and 1",
        law=lambda a, b: Law("beta", (a, b)),
        log_formula=lambda x, a, b: xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b),
        generate=lambda rng, a, b: rng.beta(a, b),
        open_ends=True,
    ),
    "dgamma": _positive(
        (_SHAPE, _RATE),
        typical=lambda shape, rate: shape / rate,
        law=lambda shape, rate: Law("gamma", (shape,), 0, 1 / rate),
        log_formula=lambda x, shape, rate: (
            shape * np.log(rate) - gammaln(shape) + xlogy(shape - 1, x) - rate * x
        ),
        generate=lambda rng, shape, rate: rng.gamma(shape, 1 / rate),
    ),
    "dexp": _positive(
        (_RATE,),
        typical=lambda rate: 1 / rate,
        law=lambda rate: Law("expon", (), 0, 1 / rate),
        log_formula=lambda x, rate: np.log(rate) - rate * x,
        generate=lambda rng, rate: rng.exponential(1 / rate),
        rule="0 or more",
        open_ends=False,
    ),
    "dchisqr": _positive((_DF,), typical=lambda k: k, law=lambda k: Law("chi2", (k,))),
    "dnchisqr": _positive(
        (_DF, Parameter("non-centrality", NON_NEGATIVE)),
        typical=lambda k, delta: k + delta,
        law=lambda k, delta: Law("ncx2", (k, delta)),
    ),
    "df": _positive((_DF, _DF), typical=lambda n, _: np.ones_like(n), law=lambda n, m: Law("f", (n, m))),
    "dlnorm": _positive(
        (_MEAN, _PRECISION),
        typical=lambda mu, _: np.exp(mu),
        law=lambda mu, tau: Law("lognorm", (tau**-0.5,), 0, np.exp(mu)),
        log_formula=lambda x, mu, tau: log_normal(np.log(x), mu, tau) - np.log(x),
        generate=lambda rng, mu, tau: rng.lognormal(mu, tau**-0.5),
    ),
    "dweib": _positive(
        (_SHAPE, _RATE),
        typical=lambda shape, rate: (np.log(2) / rate) ** (1 / shape),
        law=lambda shape, rate: Law("weibull_min", (shape,), 0, rate ** (-1 / shape)),
        log_formula=lambda x, shape, rate: np.log(shape * rate) + xlogy(shape - 1, x) - rate * x**shape,
        generate=lambda rng, shape, rate: rng.exponential(1 / rate) ** (1 / shape),
    ),
    "dgen.gamma": _positive(
        (_SHAPE, _RATE, Parameter("power", POSITIVE)),
        typical=lambda shape, rate, power: shape ** (1 / power) / rate,
        law=lambda shape, rate, power: Law("gengamma", (shape, power), 0, 1 / rate),
    ),
    "dpar": Distribution(
        (_SHAPE, Parameter("minimum", POSITIVE)),
        typical=lambda shape, least: least * 2 ** (1 / np.maximum(shape, 0.1)),
        support=lambda _, least: (least, np.inf),
        rule="at least its minimum",
        law=lambda shape, least: Law("pareto", (shape,), 0, least),
    ),
    "dscaled.gamma": _positive(
        (Parameter("scale", POSITIVE), _DF),
        typical=lambda scale, _: scale**-2.0,
        law=lambda scale, k: Law("f", (k, 1), 0, scale**-2.0),
        module="glm",
    ),
    "dbern": _count(
        (_CHANCE,),
        typical=np.rint,
        support=lambda _: (0, 1),
        rule="0 or 1",
        law=lambda p: Law("bernoulli", (p,)),
        log_formula=lambda x, p: np.log((1 - x) + (2 * x - 1) * p),
        generate=lambda rng, p: rng.random(p.shape) < p,
    ),
    "dbin": _count(
        (_CHANCE, _TRIALS),
        typical=lambda p, n: np.rint(n * p),
        support=lambda _, n: (0, n),
        rule=_WITHIN_TRIALS,
        law=lambda p, n: Law("binom", (n, p)),
        log_formula=lambda x, p, n: _log_choose(n, x) + xlogy(x, p) + xlog1py(n - x, -p),
        generate=lambda rng, p, n: _draw_binomial(rng, n, p),
    ),
    "dpois": _count(
        (Parameter("mean", NON_NEGATIVE),),
        typical=np.rint,
        law=lambda mean: Law("poisson", (mean,)),
        log_formula=lambda x, mean: xlogy(x, mean) - mean - gammaln(x + 1),
        # NumPy refuses huge means, where the noise is below a float's precision anyway.
        generate=lambda rng, mean: np.where(mean < 1e18, rng.poisson(np.minimum(mean, 1e18)), mean),
    ),
    "dnegbin": _count(
        (
            Parameter("probability", Domain("above 0 and at most 1", 0, 1, excludes_low=True)),
            Parameter("size", NON_NEGATIVE),
        ),
        typical=lambda p, size: np.rint(size * (1 - p) / p),
        # SciPy has no size 0, which zero-inflated models use for "always 0".
        law=lambda p, size: Law("nbinom", (np.maximum(size, 1e-300), p)),
        misfit=lambda x, _, size: np.where(size == 0, x, 0.0),
        generate=lambda rng, p, size: rng.poisson(np.minimum(rng.gamma(size, (1 - p) / p), 1e18)),
    ),
    "dhyper": _count(
        (
            Parameter("first group's size", COUNT),
            Parameter("second group's size", COUNT),
            Parameter("number drawn", COUNT),
            Parameter("odds ratio", POSITIVE),
        ),
        typical=lambda n1, n2, m, _: np.rint(m * n1 / (n1 + n2)),
        support=lambda n1, n2, m, _: (np.maximum(0, m - n2), np.minimum(n1, m)),
        rule="a whole number that the table's margins allow",
        law=lambda n1, n2, m, odds: Law("nchypergeom_fisher", (n1 + n2, n1, m, odds)),
    ),
}

UNIVARIATE["dbetabin"] = replace(
    UNIVARIATE["dbin"],
    parameters=(*UNIVARIATE["dbeta"].parameters, _TRIALS),
    typical=lambda a, b, n: np.rint(n * a / (a + b)),
    support=lambda _a, _b, n: (0, n),
    law=lambda a, b, n: Law("betabinom", (n, a, b)),
    log_formula=None,
    generate=lambda rng, a, b, n: _draw_binomial(rng, n, rng.beta(a, b)),
    module="mix",
)
