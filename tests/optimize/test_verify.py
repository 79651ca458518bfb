"""Faults that are put into the rewrites on purpose are caught before any sampling."""

import re
from dataclasses import replace
from functools import wraps

import numpy as np
import pytest

import jagsbridge as jb
from jagsbridge.bugs.parser import parse
from jagsbridge.bugs.printer import program_text
from jagsbridge.bugs.source import Source
from jagsbridge.model.unroll import unroll
from jagsbridge.optimize import products, sequence
from jagsbridge.structure.elimination import summation
from jagsbridge.structure.elimination.eliminate import possible_ranges

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(10, 1, (100, 2))
GROUP = np.arange(100) % 5 + 1
DETECTIONS = RNG.binomial(1, 0.4 * (np.arange(40) % 2)[:, None], (40, 4))
HISTORIES = np.array([[1, 0, 1, 0, 0], [1, 1, 0, 0, 0], [1, 0, 0, 0, 1]] * 10)
MODELS = {
    "regression": (
        """for (i in 1:N) { y[i] ~ dnorm(a + inprod(X[i, ], b), sigma^-2) }
        a ~ dnorm(0, 1.0E-4); for (k in 1:2) { b[k] ~ dnorm(0, 0.01) }; sigma ~ dunif(0, 20)""",
        {"X": X, "y": RNG.normal(X @ [1, -0.5])},
    ),
    "huge regression": (
        """for (i in 1:N) { y[i] ~ dnorm(a + inprod(X[i, ], b), sigma^-2) }
        a ~ dnorm(0, 1.0E-30); for (k in 1:2) { b[k] ~ dnorm(0, 1.0E-30) }; sigma ~ dunif(0, 1.0E14)""",
        {"X": X, "y": 1e12 * RNG.normal(X @ [1, -0.5])},
    ),
    "huge groups": (
        """for (i in 1:N) { y[i] ~ dt(u[i], 1.0E-24, 4); u[i] ~ dnorm(0, 1.0E-26) }; a ~ dnorm(0, 1)""",
        {"y": 1e12 * X[:50, 0]},
    ),
    "counts": (
        "for (i in 1:N) { y[i] ~ dpois(exp(a + b * X[i, 1])) }; a ~ dunif(-9, 9); b ~ dunif(-1, 1)",
        {"X": X, "y": RNG.poisson(np.exp(0.2 * X[:, 0]))},
    ),
    "groups": (
        """for (i in 1:N) { y[i] ~ dpois(exp(a + u[g[i]])) }
        for (j in 1:5) { u[j] ~ dnorm(0, tau) }; a ~ dnorm(0, 0.01); tau ~ dgamma(1, 1)""",
        {"g": GROUP, "y": RNG.poisson(3 * GROUP)},
    ),
    "similar groups": (
        """for (i in 1:N) { y[i] ~ dpois(exp(a + u[g[i]])) }
        for (j in 1:5) { u[j] ~ dnorm(0, tau) }; a ~ dnorm(0, 0.01); tau ~ dgamma(9, 0.1)""",
        {"g": GROUP, "y": np.arange(100) % 7},
    ),
    "censored": (
        "for (i in 1:N) { t[i] ~ dexp(a); y[i] ~ dinterval(t[i], 2) }; a ~ dgamma(1, 1)",
        {"t": [0.5, 1.2, np.nan, np.nan], "y": [0, 0, 1, 1]},
    ),
    "thinned": (
        "for (i in 1:N) { n[i] ~ dpois(a); y[i] ~ dbin(p, n[i]) }; a ~ dgamma(9, 1); p ~ dbeta(30, 3)",
        {"y": GROUP},
    ),
    "beta effects": (
        """for (i in 1:N) { y[i] ~ dbin(u[i], 9); u[i] ~ dbeta(a, b) }; a ~ dexp(0.2); b ~ dexp(0.2)""",
        {"y": GROUP[:20]},
    ),
    "gamma effects": (
        """for (i in 1:N) { y[i] ~ dpois(u[g[i]] * exp(b * X[i, 1])) }
        for (j in 1:5) { u[j] ~ dgamma(a, a) }; a ~ dexp(0.2); b ~ dnorm(0, 1)""",
        {"y": GROUP, "g": GROUP, "X": X},
    ),
    "Dirichlet effects": (
        """for (i in 1:N) { y[i] ~ dcat(u[g[i], ]) }
        for (j in 1:5) { u[j, 1:3] ~ ddirch(c(a, 1, 2)) }; a ~ dexp(0.2)""",
        {"y": np.arange(100) % 7 % 3 + 1, "g": GROUP},
    ),
    "vector effects": (
        """for (j in 1:5) { u[j, 1:2] ~ dmnorm.vcov(m, S); y[j] ~ dpois(exp(u[j, 1] - u[j, 2])) }
        m[1] <- a; m[2] <- 0; S[1, 1] <- 1; S[2, 2] <- 2; S[1, 2] <- r; S[2, 1] <- r
        a ~ dnorm(0, 1); r ~ dunif(-1, 1)""",
        {"y": GROUP[:5]},
    ),
    "recoveries": (
        """for (t in 1:12) { s[t] ~ dbeta(a, 2); pr[t] <- prod(alive[1:t]) * (1 - s[t]) * r }
        alive[2:13] <- s
        alive[1] <- 1; pr[13] <- 1 - sum(pr[1:12]); y ~ dmulti(pr, 178); a ~ dexp(0.2); r ~ dbeta(1, 1)""",
        {"y": np.r_[np.arange(12, 0, -1), 100]},
    ),
    "vectors": (
        """for (i in 1:N) { y[i, 1:2] ~ dmnorm(c(a, a), p * P) }; a ~ dnorm(0, 0.01); p ~ dgamma(1, 1)""",
        {"y": X, "P": np.eye(2)},
    ),
    "occupancy": (
        """for (i in 1:N) { z[i] ~ dbern(a); for (t in 1:4) { y[i, t] ~ dbern(z[i] * p) } }
        a ~ dbeta(1, 1); p ~ dbeta(1, 1)""",
        {"y": DETECTIONS},
    ),
    "survival": (
        """for (i in 1:30) { z[i, 1] ~ dbern(0.99)
          for (t in 2:5) { z[i, t] ~ dbern(a * z[i, t - 1]) }
          for (t in 1:5) { y[i, t] ~ dbern(p * z[i, t]) } }
        a ~ dbeta(1, 1); p ~ dbeta(1, 1)""",
        {"y": HISTORIES},
    ),
    "mixture": (
        """for (i in 1:N) { y[i] ~ dnorm(mu[z[i]], 1); z[i] ~ dcat(c(a, 1 - a)) }
        for (k in 1:2) { mu[k] ~ dnorm(k, 0.1) }; a ~ dbeta(1, 1)""",
        {"y": RNG.normal(3 * (GROUP > 2))},
    ),
}


def in_text(pattern, replacement):
    def edit(text, data):
        text, count = re.subn(pattern, replacement, text, count=1)
        assert count, text
        return text

    return edit


def in_data(name, change):
    def edit(text, data):
        data[name] = change(data[name].copy())
        return text

    return edit


# The model, the rewrite, and what goes wrong in its result.
FAULTS = {
    "a bound moved in": ("regression", "compress_normals", in_text(r"dunif\(0, 20\)", "dunif(0, 5)")),
    "a bound moved out": ("regression", "compress_normals", in_text(r"dunif\(0, 20\)", "dunif(0, 21)")),
    "a bound added": ("regression", "compress_normals", in_text(r"0\.0001\)", "0.0001) T(-500,)")),
    "a bound of a whitened node": ("counts", "whiten", in_text(r"a >= -9", "a >= -8")),
    "a bound that is lost": ("counts", "whiten", in_text(r"log\(1 >= b\)", "0")),
    "a Jacobian": ("regression", "whiten", in_text(r" \+ log\(sigma\)", "")),
    "a quantile's Jacobian": ("counts", "whiten", in_text(r"log\(\(1 \+", "log((1.01 +")),
    "an undefined value": ("regression", "compress_normals", in_text(r"sigma\^", "(0 * log(-sigma))^")),
    "a vague prior": ("regression", "compress_normals", in_text(r"0\.01\)", "0.02)")),
    "a prior's shape": ("groups", "centre_effects", in_text(r"dgamma\(1, 1\)", "dgamma(1.01, 1)")),
    "a whitened prior": (
        "regression",
        "whiten",
        in_text(r"logdensity\.norm\(a, 0,", "logdensity.norm(a, 1,"),
    ),
    "a centred prior": ("groups", "centre_effects", in_text(r"dnorm\(a,", "dnorm(0.99 * a,")),
    "a partly centred prior": (
        "similar groups",
        "standardise_effects",
        in_text(r"(u\.standard\[k\] ~ dnorm\()", r"\g<1>0.99 * "),
    ),
    "a censored value's limit": ("censored", "integrate_censored", in_text(r"a \* 2", "a * 2.01")),
    "a thinned mean": ("thinned", "integrate_thinned", in_text(r"dpois\(a \* p", "dpois(a * p^1.01")),
    "a beta function": ("beta effects", "integrate_conjugate_effects", in_text(r"b \+ 9", "b + 10")),
    "a share of exposure": (
        "gamma effects",
        "integrate_conjugate_effects",
        in_text(r"dbin\(", "dbin(0.99^b * "),
    ),
    "a category's total": (
        "Dirichlet effects",
        "integrate_conjugate_effects",
        in_data("y.total", lambda totals: totals[:, ::-1]),
    ),
    "a conditional variance": (
        "vector effects",
        "split_vector_effects",
        in_text(r"S\[2, 2\] - ", "S[2, 2] - 0.99 * "),
    ),
    "a factor's count": (
        "recoveries",
        "collect_factors",
        in_data("y.trials", lambda trials: trials + (trials == trials.min())),
    ),
    "a scatter's freedom": ("vectors", "merge_vectors", in_text(r", 99\)", ", 100)")),
    "a degree of freedom": ("regression", "compress_normals", in_text(r"dgamma\(48\.5", "dgamma(49")),
    "a constant": ("regression", "compress_normals", in_data("y.half.rss", lambda half: half * 1.001)),
    "a constant, in huge units": (
        "huge regression",
        "compress_normals",
        in_data("y.half.rss", lambda half: half * 1.001),
    ),
    "a unit": ("huge groups", "rescale", in_text(r"(u\[k\] <- .*)", r"\1 * 2")),
    "a dropped column": (
        "regression",
        "compress_normals",
        in_text(r" \+ [\w.]+\[k\] \* b\[2\]", " + 0 * b[2]"),
    ),
    "a pooled statistic": ("counts", "vectorise", in_data("y.count", lambda weights: weights * 1.0001)),
    "a history's count": ("occupancy", "sum_out", in_data("z.count", lambda counts: counts + 1)),
    "a lost term": ("survival", "sum_out", in_data("z.count", lambda counts: np.r_[counts[:-1], 0])),
    "a constant in a sum": ("mixture", "sum_out", in_text(r"0\.5 \*", "0.501 *")),
    "a ceiling that is too low": ("mixture", "sum_out", in_text(r"dpois\([\d.]+ -", "dpois(-150 -")),
}


def spoil(monkeypatch, name, edit):
    """Have the rewrite go wrong the first time that it applies. Returns a list that then has an entry."""
    rewrite = getattr(sequence, name)
    spoilt = []

    @wraps(rewrite)
    def faulty(plan, *arguments):
        new = rewrite(plan, *arguments)
        if new is plan or spoilt:
            return new
        data = dict(new.data)
        program, _ = parse(Source(edit(program_text(new.program), data)))
        graph = unroll(program.model, program.declarations, data)
        graph = replace(graph, anchors=new.graph.anchors, prior_terms=new.graph.prior_terms)
        spoilt.append(name)

        *earlier, last = new.rewrites

        def forward(point):
            return {
                name: values for name, values in last.forward(point).items() if name in graph.parameter_cells
            }

        rewrites = (*earlier, replace(last, forward=forward))
        return replace(new, program=program, data=data, graph=graph, rewrites=rewrites)

    monkeypatch.setattr(sequence, name, faulty)
    return spoilt


def fit_of(model, **settings):
    code, data = MODELS[model]
    # With every state starting at 1, the starts alone cannot show that one is wrongly fixed there.
    inits = {"z": np.ones(len(DETECTIONS) if model == "occupancy" else HISTORIES.shape)}
    inits = inits if model in ("occupancy", "survival") else None
    return jb.jags(data, "a", model_code=f"model {{ {code} }}", inits=inits, n_iter=20, **settings)


@pytest.mark.parametrize("n_chains", [1, 3])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.usefixtures("without_blocks")
def test_a_fault_is_caught(monkeypatch, fallback_reasons, fault, n_chains):
    model, rewrite, edit = FAULTS[fault]
    monkeypatch.setattr(products, "_LEAST_GAIN", 0)
    spoilt = spoil(monkeypatch, rewrite, edit)
    text = fit_of(model, seed=n_chains, n_chains=n_chains).explain()
    [only] = fallback_reasons()
    assert spoilt and only in text
    assert re.match(rf"The rewrite {rewrite} was left out: it could not be shown", only)


@pytest.mark.parametrize("n_chains", [1, 3])
@pytest.mark.parametrize(("model", "n_states"), [("occupancy", 1), ("occupancy", 40), ("survival", 1)])
def test_a_state_that_is_wrongly_ruled_out_is_caught(
    monkeypatch, fallback_reasons, model, n_states, n_chains
):
    def narrower(states, factors):
        first, last = possible_ranges(states, factors)
        first[np.flatnonzero(first < last)[-n_states:]] = 1
        return first, last

    monkeypatch.setattr(summation, "possible_ranges", narrower)
    fit_of(model, seed=n_chains, n_chains=n_chains)
    assert fallback_reasons() == [
        "The rewrite sum_out was left out: it fixes a state that the data leave open."
    ]


@pytest.mark.parametrize("model", MODELS)
def test_without_a_fault_every_rewrite_is_accepted(model):
    assert "Rewrites:\n  none" not in fit_of(model, seed=1).explain()


@pytest.mark.usefixtures("without_blocks")
def test_a_rewrite_that_raises_costs_only_itself(monkeypatch, fallback_reasons):
    def whiten(*_):
        raise ZeroDivisionError

    monkeypatch.setattr(sequence, "whiten", whiten)
    assert "QR factors" in fit_of("regression", seed=1).explain()
    assert fallback_reasons() == ["The rewrite whiten was left out: it failed with ZeroDivisionError()."]
