"""Each cause of a poor fit is named in its own small model, and its remedy mends the fit."""

import io
import warnings

import numpy as np
import pytest

import jagsbridge as jb

WORDS = ("not identified", "strongly correlated", "different modes", "label switching", "of sign", "funnel")
RNG = np.random.default_rng(1)
NOISE = RNG.normal(size=60)
X = RNG.normal(size=60)
GROUP = np.array(["Adelie", "Chinstrap", "Gentoo"])[np.arange(60) % 3]
AS_WRITTEN = {"optimize": False}
VAGUE = "dnorm(0, 1e-6)"


def rows(line):
    return f"for (i in 1:N) {{ {line} }}"


def fitted(code, data, params, seed=1, sample=jb.jags, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = sample(data, params, model_code=f"model {{ {code} }}", seed=seed, **options)
    return fit, " ".join(str(warning.message) for warning in caught)


def printed(fit):
    return " ".join(repr(fit).split())


LEVELS = f"a ~ {VAGUE}; " + rows("y[i] ~ dnorm(a + b[g[i]], 4)")
NETWORK = f"""d[1] <- 0; for (k in 2:4) {{ d[k] ~ {VAGUE} }}
    for (i in 1:S) {{ m[i] ~ {VAGUE}
        for (k in 1:2) {{ r[i, k] ~ dbin(ilogit(m[i] + d[t[i, k]] - d[t[i, 1]]), 90) }} }}"""
ARMS = RNG.binomial(90, 0.4, (5, 2))
LOGISTIC = rows("y[i] ~ dbern(ilogit(a + b * x[i]))")
ZEROS = rows("y[i] ~ dpois(exp(a + b[g[i]]))")
LINE = f"a ~ {VAGUE}; b ~ {VAGUE}; "
CLASSES = "for (k in 1:2) { mu[k] ~ dnorm(0, 0.01) }; " + rows(
    "z[i] ~ dbern(0.5); y[i] ~ dnorm(mu[1 + z[i]], 1)"
)
SCHOOLS = {"y": [2.8, 0.8, -0.3, 0.7, -0.1, 0.1, 1.8, 1.2], "se": [1.5, 1, 1.6, 1.1, 0.9, 1.1, 1, 1.8]}
STUDIES = "m ~ dnorm(0, 0.01); " + rows("y[i] ~ dnorm(u[i], 1 / se[i]^2)")

# What must be said; the model, with its data, nodes and options; and what the remedy changes.
CASES = {
    "an intercept too many": (
        "a, b[Adelie], b[Chinstrap], b[Gentoo] are not identified",
        {
            "code": f"for (k in 1:3) {{ b[k] ~ {VAGUE} }}; {LEVELS}",
            "data": {"y": NOISE, "g": GROUP},
            "params": ["a", "b"],
        },
        {"code": f"b[1] <- 0; for (k in 2:3) {{ b[k] ~ {VAGUE} }}; {LEVELS}"},
    ),
    "an intercept beside a mean of effects": (
        "are not identified",
        {
            "code": f"m ~ {VAGUE}; for (k in 1:3) {{ b[k] ~ dnorm(m, t) }}; t ~ dgamma(3, 1); {LEVELS}",
            "data": {"y": NOISE, "g": GROUP},
            "params": ["a", "m"],
        },
        {"code": f"m <- 0; for (k in 1:3) {{ b[k] ~ dnorm(m, t) }}; t ~ dgamma(3, 1); {LEVELS}"},
    ),
    "a product": (
        "a, b are not identified",
        {
            "code": "a ~ dunif(0, 1); b ~ dunif(0, 1); " + rows("y[i] ~ dbin(a * b, 50)"),
            "data": {"y": ARMS[:, 0] // 3},
            "params": ["a", "b"],
        },
        {"code": "a ~ dunif(0, 1); b <- 0.9; " + rows("y[i] ~ dbin(a * b, 50)")},
    ),
    "a disconnected network": (
        "d[3], d[4] are not identified",
        {"code": NETWORK, "data": {"r": ARMS, "t": [[1, 2], [1, 2], [3, 4], [3, 4], [3, 4]]}, "params": "d"},
        {"data": {"r": ARMS, "t": [[1, 2], [1, 2], [3, 4], [3, 4], [2, 3]]}},
    ),
    "separation": (
        "b is not identified: the data bound it on one side",
        {
            "code": f"a ~ dnorm(0, 0.001); b ~ dnorm(0, 0.001); {LOGISTIC}",
            "data": {"y": 1 * (X > 0), "x": X},
            "params": ["a", "b"],
        },
        {"code": f"a ~ dnorm(0, 0.16); b ~ dnorm(0, 0.16); {LOGISTIC}"},
    ),
    "a level with no events": (
        "b[Gentoo] is not identified: the data bound it on one side",
        {
            "code": f"a ~ {VAGUE}; b[1] <- 0; for (k in 2:3) {{ b[k] ~ {VAGUE} }}; {ZEROS}",
            "data": {"y": RNG.poisson(2, 60) * (GROUP != "Gentoo"), "g": GROUP},
            "params": ["a", "b"],
        },
        {"code": f"a ~ {VAGUE}; b[1] <- 0; for (k in 2:3) {{ b[k] ~ dnorm(0, 0.16) }}; {ZEROS}"},
    ),
    "a level with no rows": (
        "b[3] is not identified",
        {
            "code": f"b[1] <- 0; for (k in 2:4) {{ b[k] ~ {VAGUE} }}; {LEVELS}",
            "data": {"y": NOISE, "g": np.array([1, 2, 4])[np.arange(60) % 3]},
            "params": ["a", "b"],
        },
        {"params": ["a", "b", "~b[3]"]},
    ),
    "a ridge": (
        "are strongly correlated",
        {
            "code": LINE + rows("y[i] ~ dt(a + b * x[i], 1, 5)"),
            "data": {"y": NOISE, "x": 20 + X},
            "params": ["a", "b"],
            **AS_WRITTEN,
        },
        {"code": LINE + rows("y[i] ~ dt(a + b * (x[i] - mean(x)), 1, 5)")},
    ),
    "two modes": (
        "different modes of m",
        {
            "code": "m ~ dnorm(0.05, 1); " + rows("y[i] ~ dnorm(m * m, 1)"),
            "data": {"y": 25 + NOISE},
            "params": "m",
        },
        {"code": "m ~ dnorm(0.05, 0.01) T(0,); " + rows("y[i] ~ dnorm(m * m, 1)")},
    ),
    "labels": (
        "label switching",
        {"code": CLASSES, "data": {"y": NOISE + 8 * (X > 0)}, "params": "mu"},
        {"code": f"{CLASSES}; ordered <- sort(mu)", "params": "ordered"},
    ),
    "a sign": (
        "a flip of sign",
        {
            "code": "m ~ dnorm(0, 0.01); " + rows("y[i] ~ dnorm(m * m, 1)"),
            "data": {"y": 25 + NOISE},
            "params": "m",
        },
        {"code": "m ~ dnorm(0, 0.01); size <- abs(m); " + rows("y[i] ~ dnorm(m * m, 1)"), "params": "size"},
    ),
    "a funnel": (
        "s and u form a funnel",
        {
            "code": f"s ~ dunif(0, 10); {rows('u[i] ~ dnorm(m, 1 / s^2)')}; {STUDIES}",
            "data": SCHOOLS,
            "params": ["m", "s"],
            **AS_WRITTEN,
        },
        {"code": f"s ~ dnorm(0, 1) T(0,); {rows('z[i] ~ dnorm(0, 1); u[i] <- m + s * z[i]')}; {STUDIES}"},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_cause_is_named_and_its_remedy_mends_the_fit(name, seeds):
    expected, poor, remedy = CASES[name]
    for seed in seeds(1):
        text = printed(fitted(**poor, seed=seed)[0])
        assert expected in text
        assert all(words in expected or words not in text for words in WORDS)
        mended, warned = fitted(**poor | remedy, seed=seed)
        assert not warned or "the prior sets its size" in warned
        assert "The chains have converged" in printed(mended)


def test_a_redundancy_that_no_monitored_node_shows_is_no_finding():
    _, poor, _ = CASES["an intercept too many"]
    _, warned = fitted(**poor | {"code": f"{poor['code']}; gap <- b[2] - b[1]", "params": "gap"})
    assert not warned


@pytest.mark.parametrize(
    ("code", "data"),
    [
        (
            "for (k in 1:3) { w[k] ~ dnorm(0, 4); e[k] <- exp(w[k]) }; e[4] <- 1; y ~ dmulti(e, 20)",
            {"y": [3, 5, 8, 4]},
        ),
        ("w ~ dunif(0, 60); " + rows("y[i] ~ dnorm(step(i - w), 1)"), {"y": NOISE + (np.arange(60) > 30)}),
        ("w ~ dbeta(1, 1); y ~ dbin(w, 45)", {"y": 0}),
        (
            "w ~ dnorm(0, 0.01); on ~ dbern(0.05); " + rows("y[i] ~ dnorm(on * w * x[i], 1)"),
            {"y": NOISE, "x": X},
        ),
    ],
)
def test_a_wide_posterior_that_the_data_inform_is_no_finding(code, data):
    assert "not identified" not in printed(fitted(code, data, "w")[0])


@pytest.mark.parametrize("units", [1e-6, 1e6])
def test_identification_does_not_depend_on_the_units(units):
    code = f"for (k in 1:3) {{ b[k] ~ dnorm(0, 1e-6 / {units}^2) }}; " + rows(
        f"y[i] ~ dnorm(x[i, ] %*% b, 1 / {units}^2)"
    )
    for third, is_found in ((1 + 2 * X, True), (X**2, False)):
        data = {"y": units * NOISE, "x": np.column_stack([X**0, X, third])}
        assert ("not identified" in fitted(code, data, "b")[1]) == is_found


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("two modes", {}, "different modes"),
        ("labels", {}, "label switching"),
        ("an intercept beside a mean of effects", AS_WRITTEN, "do not identify"),
    ],
)
def test_autojags_stops_where_more_iterations_cannot_help(name, options, words):
    poor = CASES[name][1]
    fit, warned = fitted(
        **poor | {"code": poor["code"].replace("g[i]], 4)", "g[i]], 4) T(-99,)")},
        sample=jb.autojags,
        **options,
    )
    assert fit.settings.n_iter < 200_000
    assert "autojags stopped after" in warned
    assert words in warned


def test_autojags_goes_on_along_a_ridge():
    fit, warned = fitted(**CASES["a ridge"][1] | {"data": {"y": NOISE, "x": 6 + X}}, sample=jb.autojags)
    assert not warned
    assert fit.settings.n_iter > 2000


def test_the_verdict_names_parameters_before_long_arrays():
    code = "m ~ dnorm(0, 1e-4); " + rows("u[i] ~ dnorm(m, 1e4); y[i] ~ dt(u[i], 1, 5)")
    _, warned = fitted(code, {"y": NOISE}, ["u", "m"], dic=False, **AS_WRITTEN)
    assert "Worst: m (" in warned


@pytest.mark.parametrize(
    ("name", "nodes"), [("a funnel", {"s", "u[1]"}), ("a disconnected network", {"d[3]", "d[4]"})]
)
def test_the_plot_of_pairs_starts_with_the_cause(name, nodes, tmp_path):
    fitted(**CASES[name][1])[0].save(tmp_path / "fit.nc")
    fit = jb.load(tmp_path / "fit.nc")
    figure = fit.plot_pairs()
    figure.savefig(io.BytesIO(), dpi=30)
    assert len(figure.axes) == 6
    assert {figure.axes[0].get_ylabel(), figure.axes[2].get_xlabel()} == nodes
    with pytest.raises(ValueError, match="two or more nodes"):
        fit.plot_pairs("deviance")
