"""Multinomials that are written in their factors keep the posterior that SciPy's density gives on a grid."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import xlogy

import jagsbridge as jb
from jagsbridge.optimize import products

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning", "ignore:.*presses against")

T = 7
STEPS = np.subtract.outer(np.arange(T), np.arange(T)).T
COLD = np.linspace(0.7, 1, T)
LAST = "pr[t, T + 1] <- 1 - sum(pr[t, 1:T]); for (j in 1:(t - 1)) { pr[t, j] <- 0 }"


def with_last_cell(cells):
    return np.concatenate([cells, 1 - cells.sum(axis=-1, keepdims=True)], axis=-1)


def recaptures(a, b):
    logs = np.r_[0, np.log(COLD).cumsum()]
    weather = np.exp(logs[None, 1:] - logs[:-1, None])
    return with_last_cell(np.where(STEPS >= 0, weather * a ** (STEPS + 1) * (1 - b) ** STEPS * b, 0))


def recoveries(a, b):
    return with_last_cell(np.where(STEPS >= 0, a**STEPS * (1 - a) * b, 0))


def two_sites(a, b):
    """Animals start at the first site, move with the chance 0.2, and are seen only at the second."""
    moves = np.array([[0.8, 0.2], [0.2, 0.8]]) * a[..., None, None]
    missed = np.stack([np.ones_like(b), 1 - b], axis=-1)[..., None, :]
    reached = moves
    cells = []
    for _ in range(T):
        cells.append(reached[..., 0, 1] * b)
        reached = (reached * missed) @ moves
    return with_last_cell(np.concatenate(cells, axis=-1))


def tree(a, b):
    return np.concatenate([a + (1 - a) * b * b, (1 - a) * b * (1 - b), (1 - a) * (1 - b)], axis=-1)


# The BUGS code that gives the rows of `pr`, and the same in NumPy.
DESIGNS = {
    "recaptures": (
        f"""for (t in 1:T) {{ s[t] <- a * cold[t]; q[t] <- 1 - b; pr[t, t] <- s[t] * b; {LAST}
          for (j in (t + 1):T) {{ pr[t, j] <- prod(s[t:j]) * prod(q[t:(j - 1)]) * b }} }}""",
        recaptures,
    ),
    "recaptures, with a factor that cancels": (
        f"""for (t in 1:T) {{ s[t] <- a * cold[t]; q[t] <- 1 - b; {LAST}
          for (j in t:T) {{ pr[t, j] <- prod(s[t:j]) * prod(q[t:j]) * b / q[t] }} }}""",
        recaptures,
    ),
    "recoveries, by a recursion": (
        f"""for (t in 1:T) {{ alive[t, t] <- 1; {LAST}
          for (j in t:T) {{
            alive[t, j + 1] <- alive[t, j] * a; pr[t, j] <- alive[t, j] * (1 - a) * b }} }}""",
        recoveries,
    ),
    "matrix products": (
        """for (r in 1:2) { for (c in 1:2) {
          moves[r, c] <- a * ifelse(r == c, 0.8, 0.2); missed[r, c] <- (r == c) * (1 - (r == 2) * b) } }
        U[1:2, 1:2, 1] <- moves
        for (j in 1:T) { U[1:2, 1:2, j + 1] <- U[, , j] %*% missed %*% moves; pr[1, j] <- U[1, 2, j] * b }
        pr[1, T + 1] <- 1 - sum(pr[1, 1:T])""",
        two_sites,
    ),
    "processing tree": (
        "pr[1, 1] <- a + (1 - a) * b * b; pr[1, 2] <- (1 - a) * b * (1 - b); pr[1, 3] <- (1 - a) * (1 - b)",
        tree,
    ),
}


@pytest.fixture
def whatever_it_costs(monkeypatch):
    monkeypatch.setattr(products, "_LEAST_GAIN", 0)


def fit_of(code, y, **options):
    data = {"y": y, "n": y.sum(axis=1), "T": T, "cold": COLD, "R": len(y)}
    code = f"model {{ {code}\nfor (i in 1:R) {{ y[i, ] ~ dmulti(pr[i, ], n[i]) }} }}"
    return jb.jags(data, ["a", "b"], model_code=code, seed=1, **options)


@pytest.mark.usefixtures("whatever_it_costs")
@pytest.mark.parametrize("design", DESIGNS)
def test_the_posterior_and_the_deviance_are_those_of_the_multinomial(design):
    code, probabilities = DESIGNS[design]
    y = np.random.default_rng(1).multinomial(80, probabilities(np.full((1, 1), 0.7), np.full((1, 1), 0.4)))
    fit = fit_of(f"{code}; a ~ dunif(0, 1); b ~ dunif(0, 1)", y, n_iter=4000)
    assert "  factor: " in fit.explain()
    grid = np.meshgrid(*[np.arange(0.005, 1, 0.01)] * 2)
    logs = xlogy(y, probabilities(*(axis[..., None, None] for axis in grid))).sum(axis=(2, 3))
    weights = np.exp(logs - logs.max())
    for name, values in zip("ab", grid, strict=True):
        mean = np.average(values, weights=weights)
        sd = np.average((values - mean) ** 2, weights=weights) ** 0.5
        assert float(fit.idata.posterior[name].mean()) == pytest.approx(mean, abs=0.1 * sd)
        assert float(fit.idata.posterior[name].std()) == pytest.approx(sd, rel=0.1)
    deviance = -2 * fit.log_likelihood()["y"].values.sum(axis=2)
    np.testing.assert_allclose(fit.idata.posterior["deviance"], deviance, atol=1e-6)


@pytest.mark.usefixtures("whatever_it_costs")
def test_an_empty_cell_still_rules_out_a_negative_probability():
    code = "pr[1, 1] <- a; pr[1, 2] <- b; pr[1, 3] <- 1 - a - b; a ~ dunif(0, 1); b ~ dunif(0, 1)"
    fit = fit_of(code, np.array([[5, 2, 0]]), n_iter=10_000, inits={"a": 0.5, "b": 0.2})
    assert "  factor: " in fit.explain()
    # The posterior is Dirichlet(6, 3, 1).
    np.testing.assert_allclose(fit.summary(["a", "b"])["mean"], [0.6, 0.3], atol=0.015)


@pytest.mark.usefixtures("whatever_it_costs")
def test_weights_that_do_not_sum_to_1_are_left_alone():
    code = "pr[1, 1] <- a * b; pr[1, 2] <- a; pr[1, 3] <- 0.5; a ~ dunif(0, 1); b ~ dunif(0, 1)"
    assert "  factor: " not in fit_of(code, np.array([[5, 9, 4]]), n_iter=20).explain()


PRODUCTS = st.lists(
    st.sampled_from(["a", "b", "(1 - a)", "(1 - b)", "(a * b + 0.1) / 2", "0.5"]), min_size=1, max_size=5
)


@settings(max_examples=settings().max_examples // 2)
@given(st.lists(st.tuples(PRODUCTS, st.integers(0, 3)), min_size=3, max_size=8))
def test_any_sum_of_products_keeps_its_deviance(cells):
    lines = [f"pr[1, {at + 1}] <- {' * '.join(factors)} * a * b / 8" for at, (factors, _) in enumerate(cells)]
    lines += [
        f"pr[1, {len(cells) + 1}] <- 1 - sum(pr[1, 1:{len(cells)}])",
        "a ~ dunif(0, 1); b ~ dunif(0, 1)",
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(products, "_LEAST_GAIN", 0)
        fit = fit_of("\n".join(lines), np.array([[*(count for _, count in cells), 30]]), n_iter=40)
    assert "  factor: " in fit.explain()
    deviance = -2 * fit.log_likelihood()["y"].values.sum(axis=2)
    np.testing.assert_allclose(fit.idata.posterior["deviance"], deviance, atol=1e-6)
