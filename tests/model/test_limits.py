"""Models past a size limit are refused before the memory is taken."""

import tracemalloc

import numpy as np
import pytest

import jagsbridge as jb
from jagsbridge.model import order, unroll

ROWS = {"y": 1, "X": np.ones((30_000, 2)), "x": np.ones(30_000), "k": np.arange(1, 30_001)}


def each_row(expression):
    return f"m ~ dnorm(0, 1); y ~ dnorm(m, 1)\nfor (i in 1:30000) {{ a[i] <- m * {expression} }}"


@pytest.mark.parametrize(
    ("expression", "phrase"),
    [
        ("sum(x[1:i])", "reads at least 450,015,002 cells, and the limit is 100,000,000"),
        ("sum(x[k[i:30000]])", "reads at least"),
        ("sum(1:i)", "reads at least"),
        ("sum(x[k[] * step(i)])", "900,000,000 nodes"),
        ("sum(step(x[] - x[i]))", "900,000,000 nodes"),
        ("max(c(x[], i))", "900,030,000 nodes"),
        ("sum(rep(x[i], 30000))", "900,000,000 nodes"),
        ("sum(X %*% t(X))", "900,000,000 nodes"),
    ],
)
def test_too_many_cells_are_refused_in_little_memory(read, expression, phrase):
    tracemalloc.start()
    try:
        with pytest.raises(jb.ModelError, match=f"line 3.*{phrase}"):
            read(each_row(expression), ROWS)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_cells_that_every_pass_shares_count_once(read):
    assert read(each_row("sum(x[1:30000])"), ROWS).shapes["a"] == (30_000,)


def test_the_reads_of_all_lines_add_up(read, monkeypatch):
    monkeypatch.setattr(unroll, "MAX_READS", 8000)
    once = "for (i in 1:100) { a[i] <- sum(x[1:i]) }\n"
    assert read(once, {"x": np.ones(100)}).graph.known["a"][0, -1] == 100
    with pytest.raises(jb.ModelError, match="reads at least 10,100 cells"):
        read(once + once.replace("a[i]", "b[i]"), {"x": np.ones(100)})


RECURSIONS = {
    "forward": "a[1] <- m; for (t in 1:T) { a[t + 1] <- a[t] + a[1] }",
    "backward": "a[T + 1] <- m; for (t in 1:T) { a[t] <- a[t + 1] + 1 }",
}


@pytest.mark.parametrize("code", RECURSIONS.values(), ids=RECURSIONS)
def test_a_recursion_may_have_as_many_steps_as_the_limit_and_no_more(read, monkeypatch, code):
    monkeypatch.setattr(order, "MAX_STEPS", 50)
    assert read(f"m ~ dnorm(0, 1); {code}", {"T": 50}).shapes["a"] == (51,)
    with pytest.raises(jb.ModelError, match="recursion has more than"):
        read(f"m ~ dnorm(0, 1); {code}", {"T": 51})


@pytest.mark.parametrize("code", RECURSIONS.values(), ids=RECURSIONS)
def test_a_recursion_of_over_a_million_steps_is_refused(read, code):
    with pytest.raises(jb.ModelError, match="more than 1,000,000 steps"):
        read(f"m ~ dnorm(0, 1); {code}", {"T": 1_100_000})


def test_many_short_recursions_and_a_cycle_are_not_taken_for_a_long_one(read, monkeypatch):
    monkeypatch.setattr(order, "MAX_STEPS", 50)
    short = "for (i in 1:40) { a[i, 1] <- i; for (t in 2:40) { a[i, t] <- a[i, t - 1] + 1 } }"
    assert read(short).graph.known["a"][0, -1] == 79
    with pytest.raises(jb.ModelError, match="cycle"):
        read("for (t in 1:100) { a[t] <- a[101 - t] }")
