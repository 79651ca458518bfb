"""The sum over states, and the states that are drawn, against a list of all their values."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

from jagsbridge.bugs.parser import parse
from jagsbridge.bugs.source import Source
from jagsbridge.model.unroll import unroll
from jagsbridge.structure.elimination.summation import CapTooLow, summed_out
from jagsbridge.structure.latent import state_variables

PRIORS = "a ~ dunif(0, 1); b ~ dunif(0, 1); c ~ dnorm(0, 1)"
CHANCES = ["a", "b", "0.3", "1 - b", "a * b", "ilogit(c * x[i, t])", "a + b", "a - c / 4", "b^t"]
# Each has the states z[i, t] and, to list them by, the values of each latent variable. P and Q are chances.
PROCESSES = {
    "lone": ("z[i, t] ~ dbern(P)", {"z": range(2)}),
    "survival": ("z[i, t] ~ dbern(P * last[i, t])", {"z": range(2)}),
    "dynamic": ("z[i, t] ~ dbern(P * last[i, t] + Q * (1 - last[i, t]))", {"z": range(2)}),
    "entry": ("z[i, t] ~ dbern(P * last[i, t] + Q * unborn[i, t])", {"z": range(2)}),
    "nested": ("z[i, t] ~ dbern(P * w[i])", {"z": range(2), "w": range(2)}),
    "shared": ("z[i, t] ~ dbern(ifelse(w[1] == 1, P, Q))", {"z": range(2), "w": range(2)}),
    "categories": (
        "z[i, t] ~ dcat(move[i, t, last[i, t], ]); move[i, t, 1, 1:3] <- c(P, Q, 0.2); "
        "move[i, t, 2, 1:3] <- c(0, P, 1 - P); move[i, t, 3, 1:3] <- c(0, 0, 1)",
        {"z": range(1, 4)},
    ),
    "vanishing weights": (
        "z[i, t] ~ dcat(w[i] * c(1, 2) + (t - 1) * c(P, Q))",
        {"z": range(1, 3), "w": range(2)},
    ),
    "thinning": ("z[i, t] ~ dbin(P, last[i, t] + 2 * (t == 1))", {"z": range(4)}),
    "vacancies": ("z[i, t] ~ dbin(P, 3 - last[i, t])", {"z": range(4)}),
    "count": ("z[i, t] ~ dpois(P)", {"z": range(30)}),
    "inflated count": ("z[i, t] ~ dpois(P * w[i])", {"z": range(30), "w": range(2)}),
    "thinned count": ("z[i, t] ~ dbin(Q, n[i, t]); n[i, t] ~ dpois(P)", {"z": range(30), "n": range(30)}),
    "recruits": ("z[i, t] ~ dpois(P * last[i, t] / 9 + Q)", {"z": range(30)}),
}
OBSERVATIONS = [
    "dbern(P * step(z[i, t] - 1))",
    "dbern(1 - (1 - P)^z[i, t])",
    "dbern(P * z[i, t])",
    "dbin(P, z[i, t])",
    "dbin(P * min(z[i, t], 1), 3)",
    "dpois(P * z[i, t])",
    "dnorm(c * z[i, t], P)",
    "dnegbin(P, z[i, t])",
    "dcat(c(P, z[i, t] * Q, 1))",
]
_MOST_LISTED = 4000


def graph_of(code, data):
    program, _ = parse(Source(f"model {{ {code} }}"))
    return unroll(program.model, (), {name: np.array(value, dtype=float) for name, value in data.items()})


@st.composite
def models(draw):
    """A graph whose data are possible at a = b = 0.4 and c = 0.1, and the values of its latent variables."""
    process, values = PROCESSES[draw(st.sampled_from(list(PROCESSES)))]
    observation = draw(st.sampled_from(OBSERVATIONS))
    process, observation = (
        part.replace("P", f"({draw(st.sampled_from(CHANCES))})").replace(
            "Q", f"({draw(st.sampled_from(CHANCES))})"
        )
        for part in (process, observation)
    )
    shapes = {2: [[4, 2], [3, 3, 2], [5]], 3: [[3, 2], [5]], 4: [[3, 2], [4]], 30: [[1, 1], [2]]}
    lengths = [1] if "n" in values else draw(st.sampled_from(shapes[len(values["z"])]))
    code = f"""{PRIORS}
    for (i in 1:{len(lengths)}) {{
      w[i] ~ dbern(b); last[i, 1] <- 1; unborn[i, 1] <- 0
      for (t in 2:T[i]) {{ last[i, t] <- z[i, t - 1]; unborn[i, t] <- prod(1 - z[i, 1:(t - 1)]) }}
      for (t in 1:T[i]) {{ {process}; for (j in 1:2) {{ y[i, t, j] ~ {observation} }} }}
    }}"""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    data = {"T": lengths, "x": rng.integers(-1, 2, (len(lengths), max(lengths)))}
    prior = graph_of(code, data | {"a": 0.4, "b": 0.4, "c": 0.1}).without_observations()
    with np.errstate(all="ignore"):
        truth = prior.simulate({}, rng, 1)
    for name, missing in (("y", 0.2), ("z", draw(st.sampled_from([1, 1, 0.7])))):
        drawn = truth[name].reshape(prior.shapes[name])
        assume(np.isfinite(drawn[0, 0]).all())
        data[name] = np.where(rng.random(drawn.shape) < missing, np.nan, drawn)
    graph = graph_of(code, data)
    assume("z" in graph.parameter_cells)
    assume(np.isfinite(graph.log_densities({name: truth[name] for name in graph.parameter_cells})).all())
    sizes = (len(values[name]) ** len(graph.parameter_cells.get(name, ())) for name in values)
    assume(math.prod(sizes) <= _MOST_LISTED)
    return graph, values


def listed(graph, values):
    """Every combination of the states' values, as draws."""
    cells = [(name, cell) for name in values for cell in graph.parameter_cells.get(name, ())]
    rows = np.array(list(itertools.product(*(values[name] for name, _ in cells))))
    states = {name: graph.known[name].repeat(len(rows), axis=0) for name, _ in cells}
    for (name, cell), column in zip(cells, rows.T, strict=True):
        states[name][:, cell] = column
    return states


def log_sum(summation, point):
    return summation.log_sums(point, np.zeros(len(summation.components), dtype=int), 1)[:, 0]


def at(**values):
    return {name: np.array(value, dtype=float).reshape(-1, 1) for name, value in values.items()}


def assert_is_exact(graph, values, points):
    summation, reasons = summed_out(graph, state_variables(graph), 0)
    assert not reasons
    states, n_draws = listed(graph, values), 1500
    for point in points:
        logs = graph.log_density_of(summation.plates, point | states)
        total = logsumexp(logs)
        assert log_sum(summation, point) == pytest.approx(total, abs=1e-9)
        if total == -np.inf:
            continue
        many = {name: value.repeat(n_draws, axis=0) for name, value in point.items()}
        drawn, scores = summation.draw(many, np.random.default_rng(1), with_log_probability=True)
        np.testing.assert_allclose(scores, graph.log_density_of(summation.plates, drawn) - total, atol=1e-9)
        for row in np.argsort(-logs)[:6]:
            is_same = [
                (np.nan_to_num(drawn[name] - own[row]) == 0).all(axis=1) for name, own in states.items()
            ]
            chance = min(1, np.exp(logs[row] - total))
            error = np.sqrt(n_draws * chance * (1 - chance))
            assert abs(np.all(is_same, axis=0).sum() - n_draws * chance) < 5 * error + 3


@settings(max_examples=80)
@given(models())
def test_the_sum_and_the_drawn_states_are_those_of_a_full_list(model):
    # At the last two, some of the chances leave 0..1.
    assert_is_exact(*model, [at(a=0.3, b=0.6, c=-0.5), at(a=0.8, b=0.7, c=1), at(a=0.1, b=0.2, c=2)])


def test_settled_states_in_a_long_sum_are_not_taken_for_parameters():
    code = f"""{PRIORS}; for (k in 1:20) {{ z[k] ~ dbern(a); y[k] ~ dbern(z[k] * b); part[k] <- z[k] * c }}
    total <- sum(part); v ~ dnorm(total, 1)"""
    graph = graph_of(code, {"y": np.ones(20), "v": 1})
    assert summed_out(graph, ["z"], 0)[0] is None


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (
            "for (k in 1:2) { z[k] ~ dbin(a, 3) }; n ~ dbin(b, abs(z[1] - z[2])); y ~ dpois(n)",
            "rises and falls",
        ),
        ("z ~ dbin(a, 2); m[1] <- a; m[2] <- b; y ~ dpois(m[z + 1])", "subscript out of range"),
        ("z ~ dbern(a); y ~ dnorm(log(z - 0.5), 1)", "undefined"),
        ("z ~ dbern(a); n ~ dbern(a); y ~ dbern(z == n); v ~ dbern(z != n)", "make the data possible"),
    ],
)
def test_a_sum_that_would_be_wrong_is_refused(code, reason):
    graph = graph_of(f"{PRIORS}; {code}", {"y": 1, "v": 1})
    summation, reasons = summed_out(graph, state_variables(graph), 0)
    assert reason in reasons["z"]
    assert summation is None or "z" not in summation.ranges


def test_a_term_that_is_invalid_does_not_make_a_tiny_one_vanish():
    graph = graph_of(f"{PRIORS}; z ~ dbern(a); y ~ dnorm(0, z * c + b)", {"y": 100})
    assert_is_exact(graph, {"z": range(2)}, [at(a=0.5, b=0.5, c=-1)])


@pytest.mark.parametrize("n_thinnings", [0, 1, 3])
def test_a_cap_is_found_too_low_only_if_it_is(n_thinnings):
    code = f"""mean ~ dexp(1); n[1] ~ dpois(mean); y ~ dbin(0.5, n[{n_thinnings + 1}])
    for (t in 1:{n_thinnings}) {{ n[t + 1] ~ dbin(0.8, n[t]) }}"""
    narrow, wide = (summed_out(graph_of(code, {"y": 2}), ["n"], widening)[0] for widening in (0, 2))
    rng = np.random.default_rng(1)
    narrow.draw(at(mean=[1, 3]), rng)
    with pytest.raises(CapTooLow):
        narrow.draw(at(mean=[1, 30]), rng)
    wide.draw(at(mean=[1, 30]), rng)
    assert log_sum(wide, at(mean=30)) == pytest.approx(stats.poisson.logpmf(2, 15 * 0.8**n_thinnings))


@pytest.mark.parametrize("counts", [[0, 0, 1], [300, 280, 310], [2000, 2100]])
def test_large_counts_neither_overflow_nor_underflow(counts):
    code = "a ~ dunif(0, 1); mean ~ dexp(1); n ~ dpois(mean); for (j in 1:J) { y[j] ~ dbin(a, n) }"
    summation, _ = summed_out(graph_of(code, {"y": counts, "J": len(counts)}), ["n"], 0)
    n = np.arange(20_000)
    for a, mean in [(0.5, 2 * counts[-1]), (0.999, counts[-1]), (0.01, 1e-3)]:
        logs = stats.poisson.logpmf(n, mean) + stats.binom.logpmf(counts, n[:, None], a).sum(axis=1)
        assert log_sum(summation, at(a=a, mean=mean)) == pytest.approx(logsumexp(logs), rel=1e-9)


def test_a_chain_of_2000_steps_has_the_sum_of_the_forward_algorithm():
    y = np.random.default_rng(1).integers(2, size=2000)
    code = f"""{PRIORS}; z[1] ~ dbern(0.5); for (t in 2:2000) {{ z[t] ~ dbern(ifelse(z[t - 1], a, 1 - a)) }}
    for (t in 1:2000) {{ y[t] ~ dbern(ifelse(z[t], b, 1 - b)) }}"""
    summation, _ = summed_out(graph_of(code, {"y": y}), ["z"], 0)
    for a, b in [(0.7, 0.9), (1 - 1e-6, 1 - 1e-6)]:
        shares, total = np.full(2, 0.5), 0
        for seen in y:
            shares = shares * np.where(np.arange(2) == seen, b, 1 - b)
            total += np.log(shares.sum())
            shares = (a * shares + (1 - a) * shares[::-1]) / shares.sum()
        assert log_sum(summation, at(a=a, b=b)) == pytest.approx(total, rel=1e-9)


def test_a_cap_does_not_hide_the_part_of_a_mixture_that_lies_above_it():
    code = f"{PRIORS}; z ~ dbern(a); n ~ dpois(2 + 150 * z); k ~ dbin(0.02, n); y ~ dbin(b, k)"
    narrow, wide = (summed_out(graph_of(code, {"y": 1}), ["z", "n", "k"], widening)[0] for widening in (0, 4))
    point, rng = at(a=0.5, b=0.5), np.random.default_rng(1)
    with pytest.raises(CapTooLow):
        narrow.draw(point, rng)
    assert not narrow.rules_out(at(z=1, n=150, k=60)).any()
    wide.draw(point, rng)
    assert np.exp(log_sum(wide, point)) == pytest.approx(stats.poisson.pmf(1, [0.02, 1.52]).mean())


def test_a_total_of_more_states_than_a_table_holds_is_summed_exactly():
    code = f"{PRIORS}; for (k in 1:7) {{ z[k] ~ dbern(a^k) }}; y ~ dpois(b + sum(z))"
    assert_is_exact(graph_of(code, {"y": 3}), {"z": range(2)}, [at(a=0.7, b=0.4, c=0)])


def test_states_with_a_linear_predictor_are_summed_exactly():
    code = f"{PRIORS}; for (k in 1:7) {{ z[k] ~ dbern(ilogit(a + c * x[k])); y[k] ~ dpois(b + z[k]) }}"
    graph = graph_of(code, {"x": np.linspace(-1, 2, 7), "y": [0, 1, 0, 2, 1, 3, 0]})
    assert_is_exact(graph, {"z": range(2)}, [at(a=0.3, b=0.4, c=-0.8)])
