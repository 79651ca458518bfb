"""BUGS's distributions in SciPy's terms. The last axis of every array runs over points of the posterior."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats


@dataclass(frozen=True)
class Distribution:
    """Only what the cases need: an outcome has a density, and a prior can be drawn from."""

    log_density: Callable | None = None
    draw: Callable | None = None
    # Given for scalars that may be laid on a grid.
    support: tuple | None = None
    is_count: bool = False


def scalar(frozen, lower=-np.inf, upper=np.inf) -> Distribution:
    is_count = hasattr(frozen, "logpmf")
    untruncated = frozen.logpmf if is_count else frozen.logpdf
    if is_count:
        lower, upper = np.ceil(lower), np.floor(upper)
    support = np.maximum(lower, frozen.support()[0]), np.minimum(upper, frozen.support()[1])
    if np.all(np.isinf(lower) & np.isinf(upper)):
        return Distribution(untruncated, lambda rng, n: frozen.rvs(n, rng), support, is_count)
    below, up_to = frozen.cdf(lower - is_count), frozen.cdf(upper)
    # Far in the upper tail, the CDF rounds to 1.
    mass = np.where(below < 0.5, up_to - below, frozen.sf(lower - is_count) - frozen.sf(upper))
    return Distribution(
        lambda y: np.where((lower <= y) & (y <= upper), untruncated(y) - np.log(mass), -np.inf),
        lambda rng, n: frozen.ppf(rng.uniform(below, up_to, n)),
        support,
        is_count,
    )


def categorical(weights) -> Distribution:
    p = weights / weights.sum(axis=0)
    return Distribution(
        lambda y: np.log(np.choose(y.astype(int) - 1, p)),
        lambda rng, n: 1 + (rng.random(n) > p.cumsum(axis=0)[:-1]).sum(axis=0),
        (1, len(p)),
        is_count=True,
    )


def ordered(error, mean, cuts) -> Distribution:
    below = np.diff(error.cdf(cuts - mean), axis=0, prepend=0, append=1)
    above = -np.diff(error.sf(cuts - mean), axis=0, prepend=1, append=0)
    return categorical(np.where(mean > cuts.mean(axis=0), below, above))


def determined(value) -> Distribution:
    return Distribution(lambda y: np.log(np.atleast_2d(y == value).all(axis=0)))


def multinomial(weights, size) -> Distribution:
    p = (weights / weights.sum(axis=0)).T
    return Distribution(
        lambda y: stats.multinomial.logpmf(y.T, size, p), lambda rng, n: rng.multinomial(size, p, n).T
    )


def dirichlet(alpha) -> Distribution:
    def draw(rng, n):
        gammas = rng.gamma(alpha, size=(len(alpha), n))
        return gammas / gammas.sum(axis=0)

    return Distribution(draw=draw)


def multivariate_normal(mean, precision) -> Distribution:
    root = np.linalg.cholesky(precision.T)

    def log_density(y):
        whitened = np.einsum("...ab,a...->b...", root, y - mean)
        return stats.norm.logpdf(whitened).sum(axis=0) + np.log(root.diagonal(0, 1, 2)).sum(axis=1)

    def draw(rng, n):
        return mean + np.einsum("...ba,b...->a...", np.linalg.inv(root), rng.normal(size=(len(mean), n)))

    return Distribution(log_density, draw)


def multivariate_t(mean, precision, df) -> Distribution:
    normal = multivariate_normal(0 * mean, precision)

    def log_density(y):
        """For 2 dimensions, where the constant is the normal's."""
        peak = normal.log_density(0 * y)
        return peak - (df + 2) / 2 * np.log1p(2 * (peak - normal.log_density(y - mean)) / df)

    def draw(rng, n):
        return mean + normal.draw(rng, n) / np.sqrt(rng.chisquare(df, n) / df)

    return Distribution(log_density, draw)


def wishart(rate, df) -> Distribution:
    """For 2 x 2 matrices, by Bartlett's decomposition."""

    def draw(rng, n):
        first, second = np.sqrt(rng.chisquare(df, n)), np.sqrt(rng.chisquare(df - 1, n))
        bartlett = np.array([[first, np.zeros(n)], [rng.normal(size=n), second]]).transpose(2, 0, 1)
        root = np.linalg.cholesky(np.linalg.inv(rate.T)) @ bartlett
        return (root @ root.mT).T

    def log_density(y):
        kernel = (df - 3) * np.linalg.slogdet(y.T)[1] + df * np.linalg.slogdet(rate.T / 2)[1]
        log_gamma = np.log(np.pi) / 2 + special.gammaln(df / 2) + special.gammaln((df - 1) / 2)
        return (kernel - (rate * y).sum(axis=(0, 1))) / 2 - log_gamma

    return Distribution(log_density, draw)


def scaled_wishart(scale, df) -> Distribution:
    """Huang and Wand's prior, under which each standard deviation is half-t."""

    def draw(rng, n):
        diagonal = 2 * df * rng.gamma(0.5, scale**2, (2, n))
        return wishart(np.eye(2)[..., None] * diagonal, df + 1).draw(rng, n)

    return Distribution(draw=draw)


def random_walk(tau, times) -> Distribution:
    def draw(rng, n):
        walk = rng.normal(0, tau**-0.5, (len(times), n)).cumsum(axis=0)
        return walk - walk.mean(axis=0)

    return Distribution(draw=draw)


def normal_mixture(means, taus, p) -> Distribution:
    return Distribution(lambda y: special.logsumexp(stats.norm.logpdf(y, means, taus**-0.5) + np.log(p), 0))


IN_SCIPY = {
    "dbern": stats.bernoulli,
    "dbeta": stats.beta,
    "dbetabin": lambda a, b, n: stats.betabinom(n, a, b),
    "dbin": lambda p, n: stats.binom(n, p),
    "dchisqr": stats.chi2,
    "ddexp": lambda mean, rate: stats.laplace(mean, 1 / rate),
    "dexp": lambda rate: stats.expon(scale=1 / rate),
    "df": stats.f,
    "dgamma": lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    "dgen.gamma": lambda shape, rate, power: stats.gengamma(shape, power, scale=1 / rate),
    "dlnorm": lambda mean, tau: stats.lognorm(tau**-0.5, scale=np.exp(mean)),
    "dlogis": lambda mean, rate: stats.logistic(mean, 1 / rate),
    "dnchisqr": stats.ncx2,
    "dnegbin": lambda p, size: stats.nbinom(size, p),
    "dnorm": lambda mean, tau: stats.norm(mean, tau**-0.5),
    "dnt": lambda mean, tau, df: stats.nct(df, mean * tau**0.5, scale=tau**-0.5),
    "dpar": lambda shape, least: stats.pareto(shape, scale=least),
    "dpois": stats.poisson,
    "dscaled.gamma": lambda scale, df: stats.f(df, 1, scale=1 / scale**2),
    "dt": lambda mean, tau, df: stats.t(df, mean, tau**-0.5),
    "dunif": lambda lower, upper: stats.uniform(lower, upper - lower),
    "dweib": lambda shape, rate: stats.weibull_min(shape, scale=rate ** (-1 / shape)),
}
OTHERS = {
    "dcat": categorical,
    "ddirch": dirichlet,
    "dinterval": lambda value, cuts: determined((value > np.atleast_2d(cuts)).sum(axis=0)),
    "dmnorm": multivariate_normal,
    "dmnorm.vcov": lambda mean, covariance: multivariate_normal(mean, np.linalg.inv(covariance.T).T),
    "dmt": multivariate_t,
    "dmulti": multinomial,
    "dnormmix": normal_mixture,
    "dordered.logit": lambda mean, cuts: ordered(stats.logistic, mean, cuts),
    "dordered.probit": lambda mean, cuts: ordered(stats.norm, mean, cuts),
    "drw1": random_walk,
    "dscaled.wishart": scaled_wishart,
    "dsum": lambda *terms: determined(sum(terms)),
    "dwish": wishart,
    "sum": lambda *terms: determined(sum(terms)),
}
