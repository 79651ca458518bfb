import warnings

import numpy as np
import pandas as pd
import pytest

import jagsbridge as jb

NOISE = np.random.default_rng(0).normal(size=400)
NOISE = (NOISE - NOISE[:30].mean()) / NOISE[:30].std()
GAMMA = "tau ~ dgamma(0.001, 0.001)"


def cautions(data, code, **settings):
    """The warnings other than that of convergence, which must also stand in the printout."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = jb.jags(data, "deviance", model_code=f"model {{\n{code}\n}}", seed=1, n_jobs=1, **settings)
    assert {warning.category for warning in caught} <= {jb.JagsBridgeWarning, jb.ConvergenceWarning}
    found = [str(warning.message) for warning in caught if warning.category is jb.JagsBridgeWarning]
    printed = "".join(repr(fit).split())
    assert all("".join(message.split()) in printed for message in found)
    return found


def normal(priors):
    return f"for (i in 1:N) {{ y[i] ~ dnorm(mu, tau) }}\n{priors}"


@pytest.mark.parametrize("n", [8, 30, 400])
def test_a_textbook_prior_is_far_from_birth_weights(n):
    y = 3000 + 500 * (NOISE[:n] - NOISE[:n].mean())
    [message] = cautions({"y": y}, normal(f"mu ~ dnorm(0, 1e-4)\n{GAMMA}"))
    assert message.startswith("line 3, `mu ~ dnorm(0, 1e-4)`: the prior of mu is far from the data")
    assert "near 3,000" in message


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(("prior_sd", "count"), [(100, 1), (3000, 0)])
def test_units_do_not_matter(unit, prior_sd, count):
    data = {"y": unit * (3000 + 500 * NOISE[:30]), "unit": unit}
    priors = f"mu ~ dnorm(0, 1 / ({prior_sd} * unit)^2); tau <- 1 / s^2; s ~ dunif(0, 1e5 * unit)"
    assert len(cautions(data, normal(priors))) == count


def test_a_vague_gamma_prior_is_far_from_tiny_errors():
    [message] = cautions({"y": 1e-3 * NOISE[:30]}, normal(f"mu ~ dnorm(0, 1e-4); {GAMMA}"))
    assert "prior of tau is far" in message and "near 1e+06" in message


@pytest.mark.parametrize("prior", ["for (k in 1:2) { b[k] ~ dnorm(0, 1e-4) }", "b ~ dmnorm(c(0, 0), P)"])
def test_the_cell_of_a_regression_is_named(prior):
    x = np.linspace(0, 1, 30)
    data = {"y": 3000 + 20 * x + 10 * NOISE[:30], "x": x} | ({"P": 1e-4 * np.eye(2)} if "P" in prior else {})
    [message] = cautions(
        data, f"for (i in 1:N) {{ y[i] ~ dnorm(b[1] + b[2] * x[i], tau) }}; {prior}; {GAMMA}"
    )
    assert "prior of b[1] is far" in message and "near 3,000" in message


@pytest.mark.parametrize(
    "priors",
    [
        "mu ~ dnorm(2.5, 1); tau <- 1",  # informative, and a little off
        "mu ~ dt(-200, 1, 1); tau <- 1",  # far, but its tail leaves the data in charge
        "mu ~ dnorm(0, 1e-4) T(0,); tau <- 1",  # a sign constraint
        "mu ~ dunif(-3, 3); tau ~ dunif(0, 5)",
        "mu <- 1e-6 * m; m ~ dunif(5, 6); tau <- 1",  # the data say nothing
    ],
)
def test_priors_that_do_no_harm_pass(priors):
    assert cautions({"y": NOISE[:30]}, normal(priors)) == []


@pytest.mark.parametrize(
    ("priors", "words"),
    [
        ("mu <- 0; tau <- 1 / s^2; s ~ dunif(0, 10)", "of s presses against its prior's upper bound of 10."),
        ("mu <- 0; tau <- 1 / s^2; s ~ dunif(0, 1)", "upper bound of 1."),
        ("mu <- 0; tau <- 1 / s^2; s ~ dunif(20, 500)", "lower bound of 20."),
        ("mu <- 0; tau <- 1 / s^2; s ~ dnorm(0, 1e-4) T(0, 12)", "upper bound of 12."),
        ("mu <- m + 20; tau <- 1 / 144; m ~ dunif(0, 100)", "lower bound of 0."),
        ("mu <- k - 60; tau <- 1 / 144; k ~ dcat(rep(1, 50))", "upper bound of 50."),
    ],
)
def test_a_posterior_against_a_bound_is_reported(priors, words):
    [message] = cautions({"y": 12 * NOISE[:30]}, normal(priors))
    assert words in message


@pytest.mark.parametrize(
    "prior",
    [
        "t <- 1 / s^2; s ~ dunif(0, 10)",
        "t <- 1 / s^2; s ~ dunif(0.001, 10)",
        "t <- 1 / s^2; s ~ dt(0, 1, 1) T(0,)",
        "t <- exp(-2 * s); s ~ dunif(-6, 6)",
        "t ~ dgamma(0.001, 0.001)",
    ],
)
def test_a_variance_near_zero_is_no_cause_for_caution(prior):
    y = NOISE[:60].reshape(10, 6)
    code = "for (j in 1:J) { u[j] ~ dnorm(0, t); for (i in 1:N) { y[j, i] ~ dnorm(u[j], 1) } }; " + prior
    assert cautions({"y": y - y.mean(axis=1, keepdims=True)}, code) == []


@pytest.mark.parametrize("chance", ["p", "p / 2"])
def test_a_probability_may_be_near_one(chance):
    assert cautions({"y": 40 if chance == "p" else 20}, f"y ~ dbin({chance}, 40); p ~ dunif(0, 1)") == []


AUGMENTED = """for (i in 1:M) { z[i] ~ dbern(psi); y[i] ~ dbin(p * z[i], 3) }
psi ~ dunif(0, 1); p ~ dunif(0, 1)"""
CAPTURES = [1] * 28 + [2] * 3


def test_too_little_augmentation_is_reported():
    [message] = cautions({"y": CAPTURES + [0] * 19}, AUGMENTED)
    assert "the sum of z presses against its ceiling of 50" in message and "last 19 rows" in message


def test_ample_augmentation_and_full_occupancy_pass():
    assert cautions({"y": [1] * 15 + [2] * 12 + [3] * 4 + [0] * 69}, AUGMENTED) == []
    assert cautions({"y": np.random.default_rng(0).permutation(CAPTURES + [0] * 19)}, AUGMENTED) == []


def test_every_way_to_a_fit_gives_the_caution(tmp_path):
    data, words = {"y": 12 * NOISE[:30]}, "presses against"
    code = f"model {{ {normal('mu <- 0; tau <- 1 / s^2; s ~ dunif(0, 10)')} }}"
    with pytest.warns(jb.JagsBridgeWarning, match=words):
        fit = jb.autojags(data, "s", model_code=code, seed=1)
    with pytest.warns(jb.JagsBridgeWarning, match=words):
        fit.update(100)
    with pytest.warns(jb.JagsBridgeWarning, match=f"(?s)1 of 2 fits.*{words}"):
        jb.jags_many([data, {"y": NOISE[:30]}], "s", model_code=code, seed=1, n_jobs=1)
    fit.save(tmp_path / "fit.nc")
    assert words in " ".join(repr(jb.load(tmp_path / "fit.nc")).split())


@pytest.mark.parametrize(
    ("mean", "priors", "node"),
    [
        (
            "m + u[j]",
            "for (j in 1:J) { u[j] ~ dnorm(0, t) }; m ~ dnorm(0, 1e-4); t ~ dgamma(0.001, 0.001)",
            "m",
        ),
        ("u[j]", "for (j in 1:J) { u[j] ~ dnorm(m, t) }; m ~ dnorm(0, 1e-4); t ~ dgamma(0.001, 0.001)", "m"),
        ("u[j]", "for (j in 1:J) { u[j] ~ dnorm(0, 1e-4) }", "u["),
    ],
)
def test_a_far_prior_is_found_when_other_nodes_make_up_for_it(mean, priors, node):
    y = 3000 + 200 * NOISE[:30, None] + 300 * NOISE[100:340].reshape(30, 8)
    code = f"for (j in 1:J) {{ for (i in 1:N) {{ y[j, i] ~ dnorm({mean}, tau) }} }}; {priors}; {GAMMA}"
    [message] = cautions({"y": y}, code)
    assert f"the prior of {node}" in message


@pytest.mark.parametrize(("unit", "origin", "intercept"), [(1e6, 0, "1.18e+07"), (1, 2000, "2,4")])
def test_the_intercept_of_a_short_table_is_far_in_other_units(example, unit, origin, intercept):
    table, params, model = example("regression")
    table = pd.concat([table, table], ignore_index=True)
    table = table.assign(growth=unit * table["growth"], tannin=origin + table["tannin"])
    with pytest.warns(jb.JagsBridgeWarning) as caught:
        jb.jags(table, params, model, seed=1)
    expected = f"prior of a is far from the data, which alone would put it near {intercept}"
    assert any(expected in str(warning.message) for warning in caught)


def test_separated_data_are_not_said_to_have_a_value_of_their_own():
    code = "for (i in 1:N) { y[i] ~ dbern(ilogit(b * x[i])) }; b ~ dnorm(0, 1)"
    [message] = cautions({"y": NOISE[:100] > 0, "x": NOISE[:100]}, code)
    assert "take it ever further out" in message


def test_more_coefficients_than_rows_do_not_make_the_prior_of_a_precision_far():
    code = """for (i in 1:N) { y[i] ~ dnorm(inprod(X[i, ], b), tau) }
    for (k in 1:K) { b[k] ~ dnorm(0, 2) }; tau ~ dgamma(3, 3)"""
    for start in range(0, 120, 20):
        data = {"y": NOISE[start : start + 3] / 3, "X": NOISE[start + 3 : start + 15].reshape(3, 4)}
        assert cautions(data, code) == []
