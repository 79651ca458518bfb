"""Cases of several unknowns: random effects, matrices, compositions, mixtures and sums."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from benchmarks.sweep.case import Case
from benchmarks.sweep.crosses import BINARY, COUNTS, RANKS, REALS

PAIRS = [[0.3, 0.9], [-0.8, 0.1], [1.4, -0.6], [1.1, 0.4], [0.2, -1.2], [-0.4, 0.5]]
PRECISIONS = [
    "tau ~ dgamma(1, 0.5)",
    "tau ~ dgamma(1, 1) T(2,)",
    "tau ~ dscaled.gamma(1, 3)",
    "s ~ dunif(0.1, 2); tau <- 1 / (s * s)",
]
# Over random effects, these make a funnel that a slice sampler explores too slowly to be judged.
NESTED_PRECISIONS = [
    "s ~ dunif(0.2, 3); tau ~ dscaled.gamma(s, 3)",
    "d ~ dunif(1, 9); tau ~ dscaled.gamma(1, d)",
]
MATRICES = [
    "W[1:2, 1:2] ~ dwish(R, 4)",
    "d ~ dunif(2, 9); W[1:2, 1:2] ~ dwish(R, d)",
    "W[1:2, 1:2] ~ dscaled.wishart(c(1, 2), 3)",
    "s ~ dunif(0.2, 3); W[1:2, 1:2] ~ dscaled.wishart(c(s, 2), 3)",
    "d ~ dunif(1, 9); W[1:2, 1:2] ~ dscaled.wishart(c(1, 2), d)",
]
FIXED_EFFECTS = ["b[k] ~ dnorm(0, 1)", "b[1:2] ~ dmnorm(origin, R)"]
OUTCOMES = [
    ("y[i] ~ dnorm({}, 1)", REALS),
    ("y[i] ~ dbern(phi({}))", BINARY),
    ("y[i] ~ dbin(ilogit({}), 5)", COUNTS),
    ("y[i] ~ dbin(ilogit({}), trials[i])", [2, 0, 1, 9, 1, 3]),
    ("y[i] ~ dpois(exp({}))", COUNTS),
    ("y[i, 1:2] ~ dmnorm(c({0}, 0.5 * ({0})), R)", PAIRS),
]
LINE = "b[1] + b[2] * x[i]"


def random_effects() -> Iterator[Case]:
    intercepts = "u[j] ~ dnorm(0, tau); q <- tau * inprod(u[1:3], u[1:3])"
    for precision, fixed, (outcome, y) in product(PRECISIONS, FIXED_EFFECTS, OUTCOMES):
        model = f"{precision}; {fixed}; {intercepts}; {outcome.format(LINE + ' + u[group[i]]')}"
        yield Case("intercepts", model, {"y": y})
    slopes = "u[k, 1:2] ~ dmnorm(origin, W[1:2, 1:2]); q <- W[1, 1] * u[1, 1] * u[1, 1]"
    for matrix, (outcome, y) in product(MATRICES, OUTCOMES[:2]):
        outcome = outcome.format(LINE + " + u[side[i], 1] + u[side[i], 2] * x[i]")
        yield Case("slopes", f"{matrix}; {FIXED_EFFECTS[0]}; {slopes}; {outcome}", {"y": y})


def unknown_scales() -> Iterator[Case]:
    for precision in PRECISIONS + NESTED_PRECISIONS:
        yield Case("scale", f"{precision}; y[i] ~ dnorm(0, tau)", {"y": REALS})
        yield Case("scale", f"{precision}; {FIXED_EFFECTS[0]}; y[i] ~ dnorm({LINE}, tau)", {"y": REALS})
    for precision in PRECISIONS[:2]:
        walk = "u[1:3] ~ drw1(tau, c(1, 2, 3))"
        yield Case("walk", f"{precision}; {walk}; y[i] ~ dnorm(u[group[i]], 1)", {"y": REALS})
    # A parameter that jumps shows up a sampler that keeps state from its last value.
    for prior, y in ("dscaled.gamma(0.2 + 5 * z, 3)", 0.7), ("dscaled.gamma(1, 0.5 + 100 * z)", 3):
        yield Case("scale", f"z ~ dbern(0.5); tau ~ {prior}; y ~ dnorm(0, tau)", {"y": y})
    for matrix, mean in product(MATRICES, FIXED_EFFECTS):
        yield Case("matrix", f"{matrix}; {mean}; y[i, 1:2] ~ dmnorm(b[1:2], W[1:2, 1:2])", {"y": PAIRS})


def latent_structures() -> Iterator[Case]:
    for fixed, (model, y) in product(
        FIXED_EFFECTS,
        [
            (f"n ~ dpois(6) T(4,12); y[i] ~ dbin(ilogit({LINE}), n)", COUNTS),
            (f"n[i] ~ dbin(0.4, 3); y[i] ~ dbin(ilogit({LINE}), n[i])", BINARY),
            (f"n[i] ~ dbin(ilogit({LINE}), 5); y[i] ~ dbin(0.7, n[i])", COUNTS),
            (f"z[i] ~ dbern(ilogit({LINE})); y[i] ~ dbern(0.7 * z[i])", BINARY),
            (f"t[i] ~ dnorm({LINE}, 1); y[i] ~ dinterval(t[i], 0.5)", BINARY),
            (f"d ~ dgamma(2, 2); y[i] ~ dordered.probit({LINE}, c(0, d))", RANKS),
            ("z ~ dbern(0.5); y[i] ~ dnorm(b[1] + z * b[2] * x[i], 1)", REALS),
            ("z[i] ~ dcat(c(1, 2)); y[i] ~ dnorm(b[z[i]], 1)", REALS),
            ("y[i] ~ dnorm(b[1] + b[1] * b[2] * x[i], 1)", REALS),
        ],
    ):
        yield Case("latent", f"{fixed}; {model}", {"y": y})


def vectors() -> Iterator[Case]:
    # Under a scalar mean, the glm module leaves the vector to the conjugate sampler.
    for outcome, y in OUTCOMES[0], OUTCOMES[-1]:
        model = f"a ~ dnorm(0, 1); b[1:2] ~ dmnorm(c(a, a), R); {outcome.format(LINE)}"
        yield Case("vector", model, {"y": y})
    model = "d ~ dunif(2, 9); b[1:2] ~ dmt(origin, R, d); y[i] ~ dnorm(b[side[i]], 1)"
    yield Case("vector", model, {"y": REALS})


def large_units() -> Iterator[Case]:
    """JAGS finds a coefficient by adding 1 to the node, and rounding can lose the change."""
    for prior, rescaled, outcome, y in [
        ("tau ~ dgamma(2, 1e-18)", "s ~ dgamma(2, 1); tau <- 1e18 * s", "dnorm(0, 2 * tau)", [1e-9] * 6),
        ("a ~ dnorm(0, 1e-20)", "s ~ dnorm(0, 1); a <- 1e10 * s", "dnorm(1e7 + a / 1e10, 1)", [1e7] * 6),
        (
            "b[k] ~ dnorm(0, 1e-20)",
            "s[k] ~ dnorm(0, 1); b[k] <- 1e10 * s[k]",
            f"dnorm(1e7 + ({LINE}) / 1e10, 1)",
            [1e7] * 6,
        ),
    ]:
        model, same_as = (f"{first}; y[i] ~ {outcome}" for first in (prior, rescaled))
        yield Case("units", model, {"y": y}, same_as=same_as, needs_rewrites="1e18" in rescaled)


def compositions() -> Iterator[Case]:
    priors = ["p[1:3] ~ ddirch(c(1, 2, 0.7))", "s ~ dgamma(4, 2); p[1:3] ~ ddirch(c(s, s, 1))"]
    for prior, (outcome, y) in product(
        priors,
        [
            ("y[i] ~ dcat(p[1:3])", RANKS),
            ("y[1:3] ~ dmulti(p[1:3], 7)", [4, 0, 3]),
            ("y[i] ~ dbin(p[group[i]], 5)", COUNTS),
            ("y[i] ~ dcat(p[1:3] * c(1, 2, 3))", RANKS),
            ("y[i] ~ dcat(c(p[3], p[1], p[2]))", [1, 1, 1, 1, 2, 3]),
            ("n[1:3] ~ dmulti(p[1:3], 9); y[j] ~ dbin(0.5, n[j])", [3, 0, 1]),
        ],
    ):
        yield Case("dirichlet", f"{prior}; {outcome}", {"y": y})
    for outcome, y, may_be_refused in [
        ("y[j] ~ dbin(exposure[j] / 2, n[j])", [1, 3, 0], False),
        ("y ~ dbin(0.5, n[2])", 4, False),
        ("y[i] ~ dbin(0.5, n[group[i]])", [4, 3, 1, 0, 1, 1], True),
        ("y ~ dbin(0.5, n[1] + n[2])", 5, True),
        ("y ~ dbin(0.5, 2 * n[1])", 5, True),
        ("y[j] ~ dpois(n[j] + 1)", [1, 7, 0], True),
    ]:
        yield Case(
            "multinomial",
            f"n[1:3] ~ dmulti(c(0.3, 0.3, 0.4), 9); {outcome}",
            {"y": y},
            may_be_refused=may_be_refused,
        )
    model = "m ~ dpois(8); n[1:3] ~ dmulti(c(1, 1, 2), m); y[j] ~ dbin(0.5, n[j])"
    yield Case("multinomial", model, {"y": [1, 2, 0]}, may_be_refused=True)


def mixtures() -> Iterator[Case]:
    weights, words = "p[1:2] ~ ddirch(c(1, 2))", "w[k, 1:3] ~ ddirch(c(0.7, 0.7, 0.7))"
    topics = "z[i] ~ dcat(p[side[i], 1:2]); y[i] ~ dcat(w[z[i], 1:3]); q <- w[z[1], 1]"
    for model, y in [
        (f"{words}; z[i] ~ dcat(c(1, 2)); y[i] ~ dcat(w[z[i], 1:3])", RANKS),
        (f"{words}; p[k, 1:2] ~ ddirch(c(1, 2)); {topics}", RANKS),
        ("a ~ dnorm(0, 1); y ~ dnormmix(c(a, 0), c(4, 1), c(0.6, 0.4))", 1.5),
        (f"{weights}; b[k] ~ dnorm(0, 1); y[k] ~ dnormmix(b[1:2], c(1, 2), p[1:2])", [-0.5, 1.5]),
        ("tau ~ dgamma(2, 1) T(0.5,); y[k] ~ dnormmix(c(0, 1), c(tau, 2), c(0.6, 0.4))", [-0.5, 1.5]),
    ]:
        yield Case("mix", model, {"y": y})


def sums() -> Iterator[Case]:
    """A real sum has no density to weight by, so the reference takes b to be what a leaves of it."""
    start = {"a": 3, "b": 4}
    for total, (first, second, rest, may_be_refused) in product(
        ["dsum", "sum"],
        [
            ("dpois(2)", "dnegbin(0.5, 3)", "", False),
            ("dbin(0.3, 5)", "dpois(3) T(1,)", "", False),
            ("dgamma(2, 1)", "dnorm(3, 1)", "", False),
            ("dunif(0, 4)", "dgamma(3, 1) T(,6)", "", False),
            ("dpois(2)", "dpois(3)", "; v ~ dbin(0.5, a)", False),
            ("dgamma(2, 1)", "dnorm(3, 1)", "; v ~ dnorm(a, 1)", False),
            ("dpois(2)", "dpois(3)", "; v ~ dnorm(a, 1)", True),
            ("dpois(2)", "dpois(3)", "; v ~ dnorm(b, 1)", True),
            ("dgamma(2, 1)", "dnorm(3, 1)", "; v ~ dpois(a)", True),
            ("dnorm(3, 1)", "dgamma(2, 1)", "; v ~ dpois(b)", True),
            ("dpois(2)", "dpois(a + 1)", "", True),
            ("dgamma(2, 1)", "dnorm(2 * a, 1)", "", True),
        ],
    ):
        model = f"a ~ {first}; b ~ {second}{rest}; y ~ {total}(a, b)"
        same_as = f"a ~ {first}; b <- y - a; b ~ {second}{rest}"
        observed = {"y": 7, "v": 2} if rest else {"y": 7}
        yield Case("sum", model, observed, start, same_as, may_be_refused)
    terms = "a ~ dpois(2); b ~ dpois(3)"
    for total in "dsum", "sum":
        for rest, observed, inits in [
            (f"v ~ dpois(1); y ~ {total}(a, b, v)", {"y": 9, "v": 2}, start),
            (f"y ~ {total}(2 * a, b)", {"y": 10}, start),
            (f"y ~ {total}(a + 1, b)", {"y": 8}, start),
            (f"n ~ dpois(2); y ~ {total}(a, b); v ~ {total}(b, n)", {"y": 7, "v": 5}, start | {"n": 1}),
        ]:
            yield Case("sum", f"{terms}; {rest}", observed, inits, may_be_refused=True)
        model = f"{terms}; n ~ dbin(0.5, 4); y ~ {total}(a, b, n)"
        yield Case("sum", model, {"y": 8}, start | {"n": 1})
    rows = "a[1:3] ~ dmulti(c(1, 2, 3), 5); b[1:3] ~ dmulti(c(3, 2, 1), 4); y[1:3] ~ dsum(a[1:3], b[1:3])"
    yield Case("sum", rows, {"y": [3, 3, 3]}, {"a": [2, 2, 1], "b": [1, 1, 2]})


def has_unknown_df(case: Case) -> bool:
    return "dscaled.wishart(c(1, 2), d)" in case.model


HIERARCHIES = [
    replace(case, may_be_refused=has_unknown_df(case)) for case in (*random_effects(), *unknown_scales())
]
JOINT = [
    replace(case, group="joint", observed={"y": "simulated"}, replicates=400) for case in HIERARCHIES[::11]
]
STRUCTURES = [
    *HIERARCHIES,
    *JOINT,
    *latent_structures(),
    *vectors(),
    *large_units(),
    *compositions(),
    *mixtures(),
    *sums(),
]
