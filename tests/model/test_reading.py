"""Labels, inferred limits, operator precedence, and WinBUGS files that hold their own data."""

import itertools

import numpy as np
import pandas as pd
import pytest

import jagsbridge as jb
from jagsbridge.bugs.printer import program_text

GROUPS = """for (j in 1:J) { alpha[j] ~ dnorm(0, 1.0E-4) }
for (i in 1:N) { y[i] ~ dnorm(alpha[plant[i]], 1.0E4) }"""
PLANTS = pd.DataFrame({"plant": ["ID10", "ID2", "ID7", "ID2"], "y": [10, 2, 7, 2]})


def test_jags_and_the_printer_bind_operators_as_the_parser_does(read, plain_jags):
    operators = ["||", "&&", "<", "==", "+", "-", "*", "/", "^"]
    pairs = [pair for pair in itertools.product(operators, repeat=2) if not set(pair) <= {"<", "=="}]
    forms = ["2 {} 3 {} 4", "-2 {} 2 {} -3", "(5 {} 2) {} 3", "0 {} (2 {} 1)"]
    texts = [form.format(*pair) for form in forms for pair in pairs if form[0] != "0" or pair[0] not in "/^"]
    code = "\n".join(f"x[{at}] <- {text}" for at, text in enumerate(texts, 1))
    model = read(code)
    for text in (code, program_text(model.program)):
        np.testing.assert_allclose(model.graph.known["x"], plain_jags(text, {}, ["x"])["x"])


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 2, 0, 1]])
def test_an_index_column_labels_its_effects_whatever_the_row_order(order, run):
    means = run(GROUPS, PLANTS.iloc[order], "alpha").summary()["mean"].drop("deviance")
    assert list(means.round(1).items()) == [("alpha[ID2]", 2), ("alpha[ID7]", 7), ("alpha[ID10]", 10)]


def test_params_take_labels_and_positions(run):
    table = run(GROUPS, PLANTS, "alpha[ID10], alpha[1]", dic=False).summary()
    assert list(table.index) == ["alpha[ID2]", "alpha[ID10]"]


def test_a_level_with_no_rows_keeps_its_effect(read):
    plants = PLANTS.astype({"plant": pd.CategoricalDtype(["ID7", "ID2", "ID10", "spare"])})
    assert read(GROUPS, plants).axes.labels["alpha", 0].tolist() == ["ID7", "ID2", "ID10", "spare"]


def test_labels_pass_through_loop_counters_and_shuffling_changes_no_draw(example, run):
    table = jb.example_data("growth")

    def summary(rows):
        roots = jb.wide(rows, "plant", "week", "root")
        return run(example("growth")[2].read_text(), {"Y": roots, "x": roots["week"]}, "beta").summary()

    assert "beta[ID7]" in summary(table).index
    pd.testing.assert_frame_equal(summary(table), summary(table.sample(frac=1, random_state=1)))


def test_a_design_matrix_labels_its_coefficients_and_gives_both_limits(read):
    code = "for (k in 1:K) { b[k] ~ dnorm(0, 1) }\nfor (i in 1:N) { y[i] ~ dnorm(inprod(X[i, ], b), 1) }"
    model = read(code, {"y": [1, 2, 3], "X": pd.DataFrame({"age": [1, 2, 3], "dose": [0, 1, 0]})})
    assert model.axes.labels["b", 0].tolist() == ["age", "dose"]
    assert (model.data["N"].values, model.data["K"].values) == (3, 2)


def test_only_the_data_that_the_model_uses_are_read(read):
    assert read(GROUPS, PLANTS.assign(when=pd.Timestamp("2020-01-01"))).data.keys() == {
        "plant",
        "y",
        "J",
        "N",
    }


WINBUGS = """model { for (i in 1:N) { y[i] ~ dnorm(m + X[i, 2], 1.0E4) }
  m ~ dnorm(0, 1.0E-6) }
"""


@pytest.mark.parametrize(
    "rest",
    [
        "Data\nlist(N = 2, y = c(12, 14), X = structure(.Data = c(1, 2, 3, 4), .Dim = c(2, 2)))\n"
        "Inits\nlist(m = 3)",
        "list(m = 3)\nlist(N = 2)\ny[] X[,1] X[,2]\n12 1 2\n14 3 4\nEND\n",
    ],
)
def test_a_winbugs_file_brings_its_own_data_and_inits(rest, run):
    assert run(WINBUGS + rest, None, "m").summary().loc["m", "mean"] == pytest.approx(10, abs=0.01)
    with pytest.raises(jb.DataError, match="initial values of chain 1, `m` has the shape"):
        run(WINBUGS + rest.replace("m = 3", "m = c(3, 4)"), None, "m")
