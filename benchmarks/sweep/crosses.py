"""Cases of one or two unknowns: priors x truncations x links x likelihoods."""

from collections.abc import Iterator
from itertools import product

from benchmarks.sweep.case import Case

# The tables are keyed by the values that a parameter may take.
PRIORS = {
    "real": ["dnorm(0.5, 1)", "dt(0.5, 1, 4)", "dunif(-2, 3)"],
    "positive": ["dgamma(2, 1)", "dexp(3)", "dchisqr(3)", "dlnorm(0, 1)", "dscaled.gamma(1, 2)"],
    "unit": ["dbeta(2, 3)", "dunif(0, 1)"],
    "count": ["dpois(6)", "dbin(0.5, 15)", "dbin(0.2, 60)", "dnegbin(0.4, 5)"],
}
# Below, above, on both sides, and then far in a tail.
TRUNCATIONS = {
    "real": ["T(1,)", "T(,0)", "T(0,1)", "T(6,)"],
    "positive": ["T(2,)", "T(,0.5)", "T(0.5,2)", "T(30,)", "T(,0.001)"],
    "unit": ["T(0.6,)", "T(,0.3)", "T(0.3,0.6)", "T(0.999,)", "T(,0.001)"],
    "count": ["T(7,)", "T(,9)", "T(6.5,)", "T(5.5,9.5)", "T(14,)"],
}
# From the values of a prior, to those of a likelihood's parameter.
LINKS = {
    ("real", "real"): ["{}"],
    ("real", "positive"): ["exp({})"],
    ("real", "unit"): ["ilogit({})", "phi({})", "icloglog(({}) / 4)"],
    ("positive", "real"): ["{}"],
    ("positive", "positive"): ["{}", "exposure[i] * {}"],
    ("unit", "unit"): ["{}", "0.8 * {}"],
    ("count", "count"): ["{}"],
    ("count", "real"): ["{} / 8"],
}
REALS, POSITIVES = [0.3, -0.8, 1.9, 1.1, 0.2, 2.4], [0.3, 0.8, 1.9, 1.1, 0.2, 2.4]
COUNTS, BINARY, RANKS = [1, 1, 2, 1, 4, 3], [0, 1, 0, 0, 1, 1], [1, 2, 1, 3, 2, 3]
LIKELIHOODS = {
    "real": [
        ("dnorm({}, 2)", REALS),
        ("dlnorm({}, 2)", POSITIVES),
        ("dt({}, 2, 4)", REALS),
        ("dlogis({}, 0.2)", [3, -8, 19, 11, 2, 24]),
        ("dlogis({}, 3)", REALS),
        ("dordered.logit({}, c(0, 1))", RANKS),
        ("dordered.probit({}, c(0, 1))", RANKS),
    ],
    "positive": [
        ("dpois({})", COUNTS),
        ("dexp({})", POSITIVES),
        ("dgamma(2, {})", POSITIVES),
        ("dnorm(1, {})", REALS),
        ("dlnorm(0, {})", POSITIVES),
        ("ddexp(1, {})", REALS),
        ("dweib(1.5, {})", POSITIVES),
    ],
    "unit": [
        ("dbern({})", BINARY),
        ("dbin({}, 1)", BINARY),
        ("dbin({}, 5)", COUNTS),
        ("dbin({}, trials[i])", [2, 0, 0, 9, 1, 4]),
        ("dbin({}, 20)", [1, 19, 2, 1, 17, 3]),
        ("dnegbin({}, 2)", COUNTS),
    ],
    "count": [("dbin(0.4, {})", COUNTS), ("dpois({} / 3)", COUNTS)],
}
# These try the normalising constants, which only an unknown shape brings into play.
SHAPES = ["dgamma({}, 1)", "dweib({}, 1)", "dchisqr({})", "dnchisqr(2, {})", "df({}, 4)", "dpar({}, 0.1)"]
SHAPES += ["dt(0, 1, {})", "dnt(1, 1, {})", "dgen.gamma(2, 1, {})", "dscaled.gamma({}, 2)"]
SHAPES += ["dscaled.gamma(1, {})", "dnegbin(0.5, {})", "dbetabin({}, 2, 5)"]
COEFFICIENTS = [
    "b[k] ~ dnorm(0.5, 1)",
    "b[k] ~ dnorm(0.5, 1) T(0,)",
    "b[1] ~ dnorm(0.5, 1) T(,0); b[2] ~ dnorm(0, 1) T(0,1)",
    "b[1] ~ dnorm(0.5, 1); b[2] ~ dnorm(0, 25) T(2,)",
    "b[1] ~ dnorm(0.5, 1); b[2] ~ dnorm(b[1], 1)",
    "b[1] ~ dnorm(0.5, 1); b[2] ~ dnorm(0, 1) T(b[1],)",
    "b[1] ~ dunif(-2, 3); b[2] ~ dt(0, 1, 4)",
    "b[1:2] ~ dmnorm(c(0.5, 0), R)",
    "b[1:2] ~ dmnorm.vcov(c(0.5, 0), R)",
    "b[1:2] ~ dmt(c(0.5, 0), R, 5)",
]
# A prior, and a point so far in its upper tail that the CDF rounds to 1.
CENSORED = {"dnorm(0, 1)": 12, "dt(0, 1, 8)": 500, "dlogis(0, 1)": 50, "ddexp(0, 1)": 50}
CENSORED |= {"dnt(1, 1, 8)": 500, "dexp(1)": 50, "dgamma(2, 1)": 60, "dweib(2, 1)": 8, "df(4, 20)": 500}
CENSORED |= {"dlnorm(0, 4)": 100, "dchisqr(3)": 120, "dnchisqr(3, 2)": 150, "dpar(8, 0.2)": 50}
CENSORED |= {"dgen.gamma(2, 1, 2)": 8, "dpois(2)": 30, "dnchisqr(3, 100)": 400, "dbeta(2, 30)": 0.9}


def outcomes(domain: str, predictor: str) -> Iterator[tuple[str, list]]:
    """Every likelihood that a link can take a predictor in this domain to."""
    for (source, target), links in LINKS.items():
        if source == domain:
            for link, (likelihood, y) in product(links, LIKELIHOODS[target]):
                yield f"y[i] ~ {likelihood.format(link.format(predictor))}", y


def single_unknowns() -> Iterator[Case]:
    for domain, priors in PRIORS.items():
        for prior, (outcome, y) in product(priors, outcomes(domain, "a")):
            yield Case("plain", f"a ~ {prior}; {outcome}", {"y": y})
            # JAGS cannot truncate a uniform.
            for bounds in [] if "dunif" in prior else TRUNCATIONS[domain]:
                yield Case("truncated prior", f"a ~ {prior} {bounds}; {outcome}", {"y": y})
    for likelihood in SHAPES:
        yield Case("shape", f"a ~ dgamma(4, 2); y[i] ~ {likelihood.format('a')}", {"y": COUNTS})


def truncated_outcomes() -> Iterator[Case]:
    for domain, (prior, *_) in PRIORS.items():
        # A count of 0 would leave a truncated outcome no possible value.
        prior += " T(1,)" if domain == "count" else ""
        for outcome, y in outcomes(domain, "a"):
            if "dbern" not in outcome and "dordered" not in outcome:
                for bounds in f"T({min(y)},)", f"T(,{max(y)})", f"T({min(y) - 0.5:g},{max(y) + 0.5:g})":
                    yield Case("truncated outcome", f"a ~ {prior}; {outcome} {bounds}", {"y": y})


def switched_unknowns() -> Iterator[Case]:
    """While z is 0, the data say nothing of the unknown."""
    for domain in "positive", "unit":
        likelihoods = LIKELIHOODS[domain] + LIKELIHOODS["real"][:1]
        for prior, (likelihood, y) in product(PRIORS[domain], likelihoods):
            outcome = f"z ~ dbern(0.5); m[1] <- 0.5; m[2] <- a; y[i] ~ {likelihood.format('m[z + 1]')}"
            # A slice sampler crosses the scaled gamma's whole tail too slowly to be judged.
            if "dscaled" not in prior:
                yield Case("switched", f"a ~ {prior}; {outcome}", {"y": y})
            if "dunif" not in prior:
                yield Case("switched", f"a ~ {prior} T(,0.9); {outcome}", {"y": y})


def probabilities_at_an_end() -> Iterator[Case]:
    """With no successes or no failures, only the range of a probability bounds the unknown."""
    for link, y in product(["a", "exp(a - 1)", "0.5 + 0.2 * a * x[i]"], [[0] * 6, [2] * 6]):
        yield Case("range", f"a ~ dnorm(0.5, 1); y[i] ~ dbin({link}, 2)", {"y": y}, inits={"a": 0.5})


def thinned_counts() -> Iterator[Case]:
    priors = [*PRIORS["count"], "dbin(1, 10)", "dbin(0.5, 10)"]
    for prior, p, y in product(priors, [0, 0.5, 1], [0, 3, 10]):
        is_impossible = (p == 0 and y > 0) or (p == 1 and prior == "dbin(1, 10)" and y < 10)
        if not is_impossible:
            yield Case("thinned", f"n ~ {prior}; y ~ dbin({p}, n)", {"y": y})
    for prior, bounds in product(PRIORS["count"], TRUNCATIONS["count"]):
        yield Case("thinned", f"n ~ {prior} {bounds}; y ~ dbin(0.5, n)", {"y": 3})
    for bounds in TRUNCATIONS["count"]:
        yield Case("thinned", f"a ~ dgamma(3, 1); n ~ dpois(a) {bounds}; y ~ dbin(0.5, n)", {"y": 3})


def censored_unknowns() -> Iterator[Case]:
    for prior, far in CENSORED.items():
        for cuts, y in (0.5, 0), (0.5, 1), ("c(0.5, 2)", 1), (far, 1), (f"c({far}, {far + 2})", 1):
            # JAGS's density of dnt is 0 that far out.
            is_lost = prior.startswith("dnt") and str(far) in str(cuts)
            yield Case("censored", f"t ~ {prior}; y ~ dinterval(t, {cuts})", {"y": y}, may_be_refused=is_lost)
        # With no observed child, a node is drawn directly, by no sampler.
        for bounds in "T(0.5,2.5)", f"T({far},)":
            yield Case("childless", f"t ~ {prior} {bounds}; y ~ dnorm(0, 1)", {"y": 1})


def regressions() -> Iterator[Case]:
    for prior, (outcome, y) in product(COEFFICIENTS, outcomes("real", "b[1] + b[2] * x[i]")):
        yield Case("regression", f"{prior}; {outcome}", {"y": y})
    # An approximate sampler shows when the data are far from what the model expects.
    for likelihood, y in [
        ("dpois(exp({} + 3))", [2, 150, 0, 9, 300, 1]),
        ("dbin(ilogit({}), 400)", [2, 350, 0, 9, 390, 30]),
        ("dbin(ilogit({} - 20), 19)", COUNTS),
        ("dbern(phi({} - 7))", BINARY),
        ("dordered.logit({} - 25, c(0, 1))", [3] * 6),
        ("dordered.probit({} - 7, c(0, 1))", RANKS),
    ]:
        outcome = likelihood.format("b[1] + b[2] * x[i]")
        yield Case("outlying", f"b[k] ~ dnorm(0, 0.5); y[i] ~ {outcome}", {"y": y})


CROSSES = [
    *single_unknowns(),
    *truncated_outcomes(),
    *switched_unknowns(),
    *probabilities_at_an_end(),
    *thinned_counts(),
    *censored_unknowns(),
    *regressions(),
]
