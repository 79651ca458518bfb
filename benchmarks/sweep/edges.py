"""Cases at the edges: vectors of length 1, ragged rows, structural zeros, shapes near 0, and limits."""

import re
from collections.abc import Iterator
from itertools import product

from benchmarks.sweep.case import Case
from benchmarks.sweep.crosses import BINARY, COUNTS, POSITIVES, RANKS, REALS
from benchmarks.sweep.structures import FIXED_EFFECTS, LINE, PAIRS, PRECISIONS

# The weights of a table's rows, under which no swap within a 2 by 2 block is possible.
RING = ("0, 2, 1", "1, 0, 1", "1, 1, 0")


def of_length_one() -> Iterator[Case]:
    """Each is the same as a model of scalars."""
    normal = f"y[i] ~ dmnorm({LINE}, 2)"
    models = [
        *(f"{prior}; {normal}" for prior in (*FIXED_EFFECTS, "b[k] ~ dnorm(0, 1) T(0,)")),
        *(f"{prior}; y[i] ~ dmnorm(0, tau)" for prior in PRECISIONS),
        *(
            f"{prior}; a ~ dmnorm(0, 1); u[j] ~ dmnorm(0, tau); y[i] ~ {outcome}(a + u[group[i]], 1)"
            for prior, outcome in product(PRECISIONS[:2], ["dnorm", "dmnorm"])
        ),
        *(
            f"{prior}; y[i] ~ dmnorm(a, 2)"
            for prior in ("a ~ dnorm(0, 1)", "a ~ dmnorm(0, 1)", "a ~ dexp(1)")
        ),
        "a ~ dmnorm(0, 1); y[i] ~ dt(a, 1, 4)",
        f"b[k] ~ dmnorm(0, 1); y[i] ~ dnorm({LINE}, 1)",
        "a ~ dmnorm.vcov(0, 1); y[i] ~ dmnorm.vcov(a * x[i], 1)",
    ]
    for model in models:
        same_as = re.sub(r"dmnorm(\.vcov)?\((?!origin)", "dnorm(", model)
        yield Case("single", model, {"y": REALS}, same_as=same_as)
    for matrix, scalar in ("dscaled.wishart(1, 3)", "dscaled.gamma(1, 3)"), ("dwish(2, 3)", "dgamma(1.5, 1)"):
        for rest in "y[i] ~ {}(0, W)", "a ~ dnorm(0, 1); u[j] ~ {}(0, W); y[i] ~ dnorm(a + u[group[i]], 1)":
            model, same_as = f"W ~ {matrix}; {rest.format('dmnorm')}", f"W ~ {scalar}; {rest.format('dnorm')}"
            yield Case("single", model, {"y": REALS}, same_as=same_as, may_be_refused="dwish" in matrix)
    yield Case("single", "a ~ dgamma(2, 1); z ~ dcat(c(a)); y[i] ~ dpois(a * z)", {"y": COUNTS})
    model = "a ~ dgamma(2, 1); n ~ dmulti(c(a), 7); y[i] ~ dbin(0.5, n)"
    yield Case("single", model, {"y": COUNTS}, same_as="a ~ dgamma(2, 1); n <- 7", may_be_refused=True)


def ragged_rows() -> Iterator[Case]:
    """Rows of the lengths 1 and 2, as in a meta-analysis of trials with two and three arms."""
    rows = "y[k, 1:2] ~ dmnorm(b[1:2], R); v[j] ~ {}(b[1], 2)"
    effects = "u[1:2] ~ dmnorm(b[1:2], R); t ~ {}(b[1], 1)"
    for prior, (rest, observed) in product(
        FIXED_EFFECTS,
        [
            (rows, {"y": PAIRS[:2], "v": REALS[:3]}),
            (f"{effects}; y[k] ~ dnorm(u[k], 1); v ~ dnorm(t, 1)", {"y": REALS[:2], "v": 2}),
            (f"{effects}; y[k] ~ dbin(ilogit(u[k]), 5); v ~ dbin(ilogit(t), 5)", {"y": COUNTS[:2], "v": 4}),
        ],
    ):
        model, same_as = (f"{prior}; {rest.format(family)}" for family in ("dmnorm", "dnorm"))
        yield Case("ragged", model, observed, same_as=same_as)
    for outcome, y in ("y ~ dcat(c(p[1], p[2]))", 2), ("y[1:2] ~ dmulti(c(p[1], p[2]), 5)", [4, 1]):
        yield Case(
            "ragged", f"p[1:3] ~ ddirch(c(1, 2, 1)); v[i] ~ dcat(p[1:3]); {outcome}", {"y": y, "v": RANKS}
        )


def structural_zeros() -> Iterator[Case]:
    for prior, (outcome, y) in product(
        ["p[1:3] ~ ddirch(c(1, 0, 2))", "s ~ dgamma(4, 2); p[1:3] ~ ddirch(c(s, 0, 2))"],
        [
            ("y[i] ~ dcat(p[1:3])", [1, 3, 3, 1, 1, 1]),
            ("y[1:3] ~ dmulti(p[1:3], 7)", [4, 0, 3]),
            ("y[i] ~ dbin(p[1], 5)", COUNTS),
            ("z ~ dcat(p[1:3]); y ~ dnorm(z, 1)", 2),
        ],
    ):
        yield Case("zeros", f"{prior}; {outcome}", {"y": y})
    for model, y in [
        ("n[1:3] ~ dmulti(c(1, 0, 2), 9); y[j] ~ dbin(0.5, n[j])", [1, 0, 3]),
        ("z ~ dcat(c(1, 0, 0, 2)); y ~ dnorm(z, 1)", 2),
        ("z ~ dbern(0.5); a ~ dgamma(2, 1); y[k] ~ dpois(z * a)", [0, 0]),
        ("z ~ dbern(0.5); y[1:3] ~ dmulti(c(1, z, 2), 4)", [1, 0, 3]),
    ]:
        yield Case("zeros", model, {"y": y})
    model = "z ~ dbern(0.5); y ~ dnormmix(c(0, 3), c(1, 1), c(1, z))"
    yield Case("zeros", model, {"y": 1}, may_be_refused=True)
    for weights in ("1, 2, 1", "1, 1, 1", "1, 1, 0"), ("0, 2, 1", "1, 1, 1", "1, 1, 0"), RING:
        rows = "; ".join(f"{n}[1:3] ~ dmulti(c({own}), 4)" for n, own in zip("abd", weights, strict=True))
        model, start = f"{rows}; y[1:3] ~ dsum(a[1:3], b[1:3], d[1:3])", {"a": [0, 2, 2], "b": [2, 0, 2]}
        yield Case("zeros", model, {"y": [4, 4, 4]}, start | {"d": [2, 2, 0]}, None, weights == RING)
    for total in "dsum", "sum":
        model = f"a ~ dpois(0.02); b ~ dpois(1); y ~ {total}(a, b)"
        yield Case("zeros", model, {"y": 1})
        yield Case("zeros", f"a ~ dcat(c(1, 0, 0, 1)); b ~ dpois(3); y ~ {total}(a, b)", {"y": 6})


def shapes_near_zero() -> Iterator[Case]:
    for shape in 0.1, 0.01:
        for prior, outcome, y in [
            ("a ~ dbeta({0}, {0})", "y[i] ~ dbern(a)", BINARY),
            ("a ~ dbeta({0}, {0})", "y ~ dbin(a, 5)", 5),
            ("a ~ dbeta({0}, {0})", "y ~ dbin(0.6 + 0.3 * a, 5)", 5),
            ("a ~ dbeta({0}, {0})", "z[j] ~ dbern(a); y[j] ~ dpois(2.5 * z[j])", [0, 0, 1]),
            ("a ~ dgamma({0}, {0})", "y[k] ~ dpois(a)", [0, 1]),
            ("a ~ dgamma({0}, {0})", "y ~ dpois(a + 3)", 10),
            ("a ~ dgamma({0}, {0})", "y[k] ~ dnorm(0, a)", REALS[:2]),
            ("p[1:3] ~ ddirch(c({0}, {0}, {0}))", "y[k] ~ dcat(p[1:3])", [1, 1]),
            ("p[1:3] ~ ddirch(c({0}, {0}, {0}))", "z[j] ~ dcat(p[1:3]); y[j] ~ dnorm(z[j], 1)", REALS[:3]),
        ]:
            model = f"{prior.format(shape)}; {outcome}"
            yield Case(
                "spike", model, {"y": y}, is_spiked=True, needs_rewrites="a +" in model or "* a" in model
            )
        yield Case("spike", f"n ~ dnegbin(0.1, {shape}); y ~ dnorm(n, 0.04)", {"y": 14})


def limits() -> Iterator[Case]:
    """Priors that reach past a parameter's range, or past JAGS's own limit on it."""
    for outcome, y in [
        ("dnorm(0, a)", REALS),
        ("dt(0, 1, a)", REALS),
        ("dlogis(0, a)", REALS),
        ("ddexp(0, a)", REALS),
        ("dexp(a)", POSITIVES),
        ("dgamma(a, 1)", POSITIVES),
        ("dweib(a, 1)", POSITIVES),
        ("dchisqr(a)", POSITIVES),
        ("dnchisqr(2, a)", POSITIVES),
        ("dlnorm(0, a)", POSITIVES),
        ("dpar(a, 0.1)", POSITIVES),
        ("df(a, 3)", POSITIVES),
        ("dunif(0, 2 + a)", POSITIVES),
        ("dbeta(a, 1)", [0.3, 0.1, 0.8, 0.5, 0.2, 0.05]),
        ("dpois(a)", [0] * 6),
        ("dbern(a)", [1] * 6),
        ("dbin(a, 2)", [0] * 6),
        ("dnegbin(a, 2)", [0] * 6),
        ("dnegbin(0.5, a)", COUNTS),
        ("dbetabin(a, 1, 5)", COUNTS),
    ]:
        yield Case("limit", f"a ~ dunif(-1, 3); y[i] ~ {outcome}", {"y": y})
    wild = [[30, -9], *PAIRS[1:4], [-2, 40], [7, 7]]
    for lowest in 1, 2:
        for rest, y in [
            ("y[i, 1:2] ~ dmt(origin, R, d)", wild),
            ("b[1:2] ~ dmt(origin, R, d); y[k] ~ dnorm(b[k], 1)", REALS[:2]),
            ("y[1:2, 1:2] ~ dwish(R, d)", [[1, 0.9], [0.9, 1]]),
        ]:
            yield Case("limit", f"d ~ dunif({lowest}, 6); {rest}", {"y": y}, may_be_refused=lowest < 2)
    for y in 5, 36:
        yield Case("limit", "a ~ dunif(0, 50); y ~ dnt(a, 1, 30)", {"y": y}, {"a": y}, None, y > 30)
    for outcome, y in ("dordered.probit(x[i], c(0, a))", [1] * 6), ("dinterval(-1, c(0, a))", [0] * 6):
        model, same_as = (f"a ~ dnorm(0, 1){bounds}; y[i] ~ {outcome}" for bounds in ("", " T(0,)"))
        yield Case("limit", model, {"y": y}, same_as=same_as)


def several_modes() -> Iterator[Case]:
    for prior, (outcome, y) in product(
        ["dnegbin(0.05, 1) T(0,)", "dbin(0.04, 150)"],
        [("y[k] ~ dt(n, 1, 1)", [0, 12]), ("y ~ dnorm(abs(n - 6), 1)", 4)],
    ):
        yield Case("modes", f"n ~ {prior}; {outcome}", {"y": y})


EDGES = [
    *of_length_one(),
    *ragged_rows(),
    *structural_zeros(),
    *shapes_near_zero(),
    *limits(),
    *several_modes(),
]
