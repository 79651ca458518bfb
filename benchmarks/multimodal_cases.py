"""Seeded models with several modes or a plateau, each as BUGS code and as a NumPy likelihood."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Parameter:
    """A prior, and the axis that it is integrated on: the parameter itself, or its log.

    The first grid is even within `scale` of `centre`, and widens geometrically out to `low` and `high`.
    """

    prior: str
    log_prior: Callable
    low: float
    high: float
    centre: float
    scale: float
    is_log: bool = False
    is_discrete: bool = False
    jumps: tuple = ()


@dataclass(frozen=True)
class Case:
    """`log_likelihood` takes the parameters in order, as arrays that broadcast. `inits` are for pyjags."""

    parameters: dict[str, Parameter]
    likelihood: str
    log_likelihood: Callable
    data: dict
    inits: dict = field(default_factory=dict)

    @property
    def code(self):
        priors = "".join(f"  {name} ~ {parameter.prior}\n" for name, parameter in self.parameters.items())
        return f"model {{\n{priors}  for (i in 1:{len(self.data['y'])}) {{\n    {self.likelihood}\n  }}\n}}"

    @property
    def params(self):
        return list(dict.fromkeys(name.partition("[")[0] for name in self.parameters))


def normal(mean, sd, centre, scale):
    low, high = min(mean - 7 * sd, centre - 5 * scale), max(mean + 7 * sd, centre + 5 * scale)
    prior = f"dnorm({mean:.7g}, {1 / sd**2:.7g})"
    return Parameter(prior, lambda x: -0.5 * ((x - mean) / sd) ** 2, low, high, centre, scale)


def gamma(shape, rate, typical):
    centre = np.log(typical)
    low, high = min(centre, -np.log(rate)) - 5 - 15 / shape, max(np.log((30 + 3 * shape) / rate), centre + 3)
    prior = f"dgamma({shape:.7g}, {rate:.7g})"
    return Parameter(prior, lambda x: shape * x - rate * np.exp(x), low, high, centre, 1, is_log=True)


def uniform(low, high):
    return Parameter(f"dunif({low:.7g}, {high:.7g})", np.zeros_like, low, high, (low + high) / 2, high - low)


def fraction():
    return replace(uniform(0, 1), prior="dbeta(1, 1)")


def between(rng, low, high):
    """A number that is uniform on the log scale."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def any_unit(rng):
    return 10.0 ** rng.choice([-2, -1, 0, 0, 0, 1, 2, 3])


def clumps(rng, size, gap):
    """A centre for each datum, from 0 up: two clumps, and perhaps a third or an outlier."""
    # Clumps of one size give modes of like mass, and others give one dominant mode.
    sizes = [size, size if rng.random() < 0.5 else rng.integers(1, 2 * size + 1)]
    sizes.append(rng.choice([0, 1, rng.integers(1, size + 1)]))
    return np.repeat([0, gap, gap * rng.uniform(2, 5)], sizes)


def log_mixture(w, first, second):
    top = np.maximum(first, second)
    return top + np.log((1 - w) * np.exp(first - top) + w * np.exp(second - top))


def squares(y, means):
    return sum((value - mean) ** 2 for value, mean in zip(y, means, strict=True))


def unequal_means(rng, y, unit):
    sds = unit * between(rng, 2, 20) * np.array([between(rng, 0.4, 1), 1])
    means = 0, np.quantile(y, 0.7)
    return {f"m[{k + 1}]": normal(means[k], sds[k], np.median(y), np.ptp(y) / 2) for k in range(2)}


def normal_mixture(rng):
    unit = any_unit(rng)
    y = unit * rng.normal(clumps(rng, rng.integers(5, 31), rng.uniform(3, 8)))
    return Case(
        unequal_means(rng, y, unit) | {"w": fraction()},
        "z[i] ~ dbern(w); y[i] ~ dnorm(m[z[i] + 1], tau)",
        lambda a, b, w: sum(
            log_mixture(w, -0.5 * ((v - a) / unit) ** 2, -0.5 * ((v - b) / unit) ** 2) for v in y
        ),
        {"y": y, "tau": unit**-2},
    )


def mixture_of_unknown_spread(rng):
    unit, w = any_unit(rng), rng.choice([0.5, 0.4, 0.25])
    y = unit * rng.normal(clumps(rng, rng.integers(4, 16), rng.uniform(4, 10)))
    return Case(
        unequal_means(rng, y, unit) | {"tau": gamma(0.1, 0.1 * unit**2, 4 / y.var())},
        "z[i] ~ dcat(p[]); y[i] ~ dnorm(m[z[i]], tau)",
        lambda a, b, tau: (
            len(y) / 2 * np.log(tau)
            + sum(log_mixture(w, -tau / 2 * (v - a) ** 2, -tau / 2 * (v - b) ** 2) for v in y)
        ),
        {"y": y, "p": np.array([1 - w, w])},
    )


def poisson_mixture(rng):
    # On the scale of its square root, a count has an sd of a half.
    roots = rng.uniform(1, 4) + clumps(rng, rng.integers(5, 31), rng.uniform(3, 7)) / 2
    y, shape = rng.poisson(roots**2), rng.choice([1, 2, 5])
    means = {"rate[1]": roots[0] ** 2 * between(rng, 1, 3), "rate[2]": y.mean() * between(rng, 1, 3)}
    return Case(
        {name: gamma(shape, shape / mean, y.mean()) for name, mean in means.items()} | {"w": fraction()},
        "z[i] ~ dbern(w); y[i] ~ dpois(rate[z[i] + 1])",
        lambda a, b, w: sum(
            count * log_mixture(w, v * np.log(a) - a, v * np.log(b) - b)
            for v, count in zip(*np.unique(y, return_counts=True), strict=True)
        ),
        {"y": y},
    )


def two_rates(rng, names):
    """A fast and a slow rate, times that show both, and priors on their logs that may tell them apart."""
    slow = between(rng, 0.01, 2)
    fast = slow * between(rng, 3, 20)
    t = np.geomspace(0.3 / fast, 3 / slow, rng.integers(6, 17))
    middle, sd = np.log(fast * slow) / 2, between(rng, 1, 3)
    lean = sd * rng.choice([0, rng.uniform(0, 0.5), rng.uniform(0.5, 2)])
    priors = [normal(middle + sign * lean, sd, middle, 1.5) for sign in (1, -1)]
    return fast, slow, t, dict(zip(names, priors, strict=True))


def flip_flop(rng):
    ka, ke, t, priors = two_rates(rng, ["lka", "lke"])
    volume, sd = between(rng, 0.5, 100), between(rng, 0.08, 0.3)

    def log_curve(ka, ke, t):
        # This form is exact where the rates are equal, and where both exponentials underflow.
        return np.log(10 * ka * t * special.exprel(-abs(ka - ke) * t)) - np.minimum(ka, ke) * t

    def log_likelihood(lka, lke, lv):
        rest = log_curve(np.exp(lka)[..., None], np.exp(lke)[..., None], t) - y
        return -len(y) * (rest.var(-1) + (rest.mean(-1) - lv) ** 2) / (2 * sd**2)

    y = rng.normal(log_curve(ka, ke, t) - np.log(volume), sd)
    return Case(
        priors | {"lV": normal(np.log(volume) + rng.normal(), between(rng, 1, 5), np.log(volume) - 1, 1.5)},
        "y[i] ~ dnorm(log(10 * exp(lka - lV) / (exp(lka) - exp(lke))\n"
        "      * (exp(-exp(lke) * t[i]) - exp(-exp(lka) * t[i]))), tau)",
        log_likelihood,
        {"y": y, "t": t, "tau": sd**-2},
        # Equal prior means would start JAGS at 0 / 0.
        {"lka": np.log(ka * ke) / 2 + 0.1} if priors["lka"].prior == priors["lke"].prior else {},
    )


def two_exponentials(rng):
    fast, slow, t, priors = two_rates(rng, ["lk[1]", "lk[2]"])
    total = 10 * any_unit(rng)
    sd = total * between(rng, 0.01, 0.06)

    def curve(first, second, w, t):
        return total * (w * np.exp(-np.exp(first) * t) + (1 - w) * np.exp(-np.exp(second) * t))

    y = rng.normal(curve(np.log(fast), np.log(slow), rng.uniform(0.25, 0.75), t), sd)
    return Case(
        priors | {"w": fraction()},
        "y[i] ~ dnorm(total * (w * exp(-exp(lk[1]) * t[i]) + (1 - w) * exp(-exp(lk[2]) * t[i])), tau)",
        lambda *values: -squares(y, (curve(*values, time) for time in t)) / (2 * sd**2),
        {"y": y, "t": t, "total": total, "tau": sd**-2},
    )


def log_t(residual, tau, df):
    return np.log(tau) / 2 - (df + 1) / 2 * np.log1p(tau * residual**2 / df)


def t_location(rng):
    unit, df = any_unit(rng), rng.choice([1, 1, 2, 4])
    centres = clumps(rng, rng.integers(1, 7), between(rng, 6, 200)) + rng.choice([0, rng.normal(0, 50)])
    y = unit * rng.normal(centres, 0.5)
    parameters = {"m": normal(0, abs(y).max() * between(rng, 1, 100), np.median(y), np.ptp(y) / 2)}
    data = {"y": y, "df": df}
    if rng.random() < 0.3:
        shape = between(rng, 1, 10)
        parameters["tau"] = gamma(shape, shape * unit**2, unit**-2)
    else:
        data["tau"] = unit**-2
    return Case(
        parameters,
        "y[i] ~ dt(m, tau, df)",
        lambda m, tau=unit**-2: sum(log_t(v - m, tau, df) for v in y),
        data,
    )


def t_regression(rng):
    unit, x_unit, df = any_unit(rng), any_unit(rng), rng.choice([1, 2, 4])
    centres = clumps(rng, rng.integers(3, 10), between(rng, 5, 30))
    x, turn = rng.normal(size=len(centres)), rng.uniform(0, np.pi)
    # Each clump has its own line, which differs from the others in level, in slope or in both.
    y = unit * rng.normal(rng.normal(0, 3) * x + centres * (np.cos(turn) + np.sin(turn) * x), 0.7)
    x, spread, vague = x * x_unit, y.std(), between(rng, 3, 300)
    return Case(
        {
            "a": normal(0, vague * spread, np.median(y), spread),
            "b": normal(0, vague * spread / x_unit, 0, spread / x_unit),
        },
        "y[i] ~ dt(a + b * x[i], tau, df)",
        lambda a, b: sum(log_t(v - a - b * at, unit**-2, df) for v, at in zip(y, x, strict=True)),
        {"y": y, "x": x, "tau": unit**-2, "df": df},
    )


def levels(rng, n):
    """A series of n levels that rises from 0 to 1, and then stays, falls back or rises again."""
    first = rng.integers(n // 6, n // 3 + 1)
    last = first if rng.random() < 0.6 else rng.integers(n // 6, n // 3 + 1)
    return np.repeat([0, 1, rng.choice([0, 0, 0, 1, 2])], [first, n - first - last, last])


def shift_in_mean(rng):
    n, unit, x_unit = rng.integers(15, 61), any_unit(rng), any_unit(rng)
    x, y = x_unit * np.arange(1, n + 1), unit * rng.normal(levels(rng, n) * between(rng, 1.5, 6))
    level = normal(0, unit * between(rng, 5, 1000), y.mean(), y.std())

    def log_likelihood(change, before, after):
        k, totals = np.searchsorted(x, change), np.r_[0, y.cumsum()]
        early = before * totals[k] - k * before**2 / 2
        return (early + after * (totals[n] - totals[k]) - (n - k) * after**2 / 2) / unit**2

    return Case(
        {"change": replace(uniform(x[0], x[-1]), jumps=tuple(x)), "before": level, "after": level},
        "y[i] ~ dnorm(before + (after - before) * step(x[i] - change), tau)",
        log_likelihood,
        {"y": y, "x": x, "tau": unit**-2},
    )


def shift_in_rate(rng):
    n = rng.integers(15, 101)
    y = rng.poisson((rng.uniform(1, 5) + levels(rng, n) * between(rng, 0.5, 2.5)) ** 2)
    shape = rng.choice([0.1, 1])
    rate = gamma(shape, shape / y.mean() / between(rng, 0.5, 10), y.mean())
    last = Parameter("dcat(p[])", np.zeros_like, 1, n - 1, 0, 1, is_discrete=True)

    def log_likelihood(k, before, after):
        early = y.cumsum()[k.astype(int) - 1]
        return early * np.log(before) - k * before + (y.sum() - early) * np.log(after) - (n - k) * after

    return Case(
        {"k": last, "rate[1]": rate, "rate[2]": rate},
        "y[i] ~ dpois(rate[1 + step(i - k - 0.5)])",
        log_likelihood,
        {"y": y, "p": np.full(n - 1, 1 / (n - 1))},
    )


def log_binomial(y, n, logit):
    return y * special.log_expit(logit) + (n - y) * special.log_expit(-logit)


def occupancy(rng):
    sites, visits = rng.integers(30, 121), rng.integers(2, 6)
    y = rng.binomial(visits, rng.uniform(0.15, 0.5) * (rng.random(sites) < rng.uniform(0.4, 0.9)))
    logit, seen = normal(0, rng.choice([10, 100, 1000]), 0, 1), np.count_nonzero(y)

    def log_likelihood(lpsi, lp):
        missed = np.logaddexp(special.log_expit(-lpsi), special.log_expit(lpsi) + log_binomial(0, visits, lp))
        detected = seen * special.log_expit(lpsi) + log_binomial(y.sum(), seen * visits, lp)
        return detected + (sites - seen) * missed

    return Case(
        {"lpsi": logit, "lp": logit},
        "z[i] ~ dbern(ilogit(lpsi)); y[i] ~ dbin(z[i] * ilogit(lp), visits)",
        log_likelihood,
        {"y": y, "visits": visits},
        {"z": np.ones(sites)},
    )


def logistic(rng):
    n, x_unit, sd = rng.integers(8, 41), between(rng, 0.3, 10), rng.choice([10, 100, 1000])
    x = x_unit * rng.normal(size=n)
    # A steep slope often separates the outcomes, and then only the prior bounds it.
    y = rng.binomial(1, special.expit(rng.normal() + between(rng, 2, 20) * x / x_unit))
    return Case(
        {"a": normal(0, sd, 0, 1), "b": normal(0, sd, 0, 1 / x_unit)},
        "y[i] ~ dbern(ilogit(a + b * x[i]))",
        lambda a, b: sum(special.log_expit((2 * v - 1) * (a + b * at)) for v, at in zip(y, x, strict=True)),
        {"y": y, "x": x},
    )


def added_rate(rng):
    n, background, shape = rng.integers(1, 9), between(rng, 1, 50), rng.choice([0.001, 0.01, 0.1])
    # The excess is in standard errors. Near 3, the spike at 0 and the mode have like masses.
    excess = rng.uniform(1, 6) * np.sqrt(background / n)
    y = rng.poisson(background + excess, n)
    return Case(
        {"s": gamma(shape, shape, excess)},
        "y[i] ~ dpois(s + background)",
        lambda s: y.sum() * np.log(s + background) - n * s,
        {"y": y, "background": background},
    )


def saturating_curve(rng):
    n, unit, k = rng.integers(6, 25), any_unit(rng), between(rng, 0.01, 10)
    # Only the first times tell the rate from an infinite one.
    t, top = np.linspace(1, 8, n) * rng.uniform(0.7, 2) / k, unit * rng.uniform(8, 25)
    y = rng.normal(-top * np.expm1(-k * t), unit)
    return Case(
        {"top": normal(0, 100 * top, top, 2 * unit), "lk": normal(0, rng.choice([3, 10, 30]), np.log(k), 1)},
        "y[i] ~ dnorm(top * (1 - exp(-exp(lk) * t[i])), tau)",
        lambda top, lk: -squares(y, (-top * np.expm1(-np.exp(lk) * time) for time in t)) / (2 * unit**2),
        {"y": y, "t": t, "tau": unit**-2},
    )


FAMILIES = {
    "mixtures": (normal_mixture, mixture_of_unknown_spread, poisson_mixture),
    "rates": (flip_flop, two_exponentials),
    "tails": (t_location, t_regression),
    "changes": (shift_in_mean, shift_in_rate),
    "plateaus": (occupancy, logistic, added_rate, saturating_curve),
}


def build(name):
    """The case named `family-seed-number`, which is the same whatever else is run."""
    family, _, number = name.split("-")
    kinds = FAMILIES[family]
    return kinds[int(number) % len(kinds)](np.random.default_rng(list(name.encode())))
