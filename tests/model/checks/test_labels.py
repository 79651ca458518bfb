"""Inputs that share an index must agree in their labels, and the advice mends those that do not."""

import numpy as np
import pandas as pd
import pytest

import jagsbridge as jb

ARMS = """for (i in 1:N) { for (k in 1:na[i]) { Y[i, k] ~ dnorm(d[k], 100) } }
for (k in 1:3) { d[k] ~ dnorm(0, 0.01) }"""
SLOPE = "b ~ dnorm(0, 1.0E-4)\nfor (i in 1:N) { y[i] ~ dnorm(b * x[i], 1.0E4) }"
SERIES = "s ~ dexp(1)\nfor (t in 2:N) { y[t] ~ dnorm(y[t - 1], s) }"
GAMES = """for (j in 1:J) { a[j] ~ dnorm(0, 1.0E-4) }
for (i in 1:N) { y[i] ~ dnorm(a[home[i]], 1.0E4); z[i] ~ dnorm(a[away[i]], 1.0E4) }"""


def labelled(labels, name="site", values=None):
    return pd.Series(
        np.arange(1.0, len(labels) + 1) if values is None else values, pd.Index(labels, name=name)
    )


def test_a_loop_limit_in_another_order_is_refused_and_reindexing_keeps_every_arm(run):
    rows = [(f"S{study}", arm, float(arm)) for study in range(1, 12) for arm in (1, 2)] + [("S2", 3, 3.0)]
    long = pd.DataFrame(rows, columns=["study", "arm", "y"])
    Y, na = jb.wide(long, "study", "arm"), long.groupby("study").size()
    with pytest.raises(jb.DataError, match=r"`Y` and the rows of `na`.*'S2' in one and 'S10'.*reindex"):
        run(ARMS, {"Y": Y, "na": na}, "d")
    fit = run(ARMS, {"Y": Y, "na": na.reindex(Y["study"].values)}, "d")
    assert fit.summary().loc["d[3]", "mean"] == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize(
    "relations",
    [
        "y[1] ~ dnorm(0, 1); for (i in 2:3) { y[i] ~ dnorm(b * x[i - 1], 1) }",
        "mu <- b * x\nfor (i in 1:3) { y[i] ~ dnorm(mu[i], 1) }",
        "u <- x - mean(x); mu[1:3] <- b * u\nfor (i in 1:3) { y[i] ~ dnorm(mu[i], 1) }",
        "total <- sum(x[] * y[])",
        "total <- inprod(x - 1, y)",
        "for (i in 1:3) { for (k in x[i]:3) { u[i, k] <- y[i] } }",
    ],
)
def test_labels_are_compared_however_the_model_pairs_the_inputs(relations, read):
    code, y = f"b ~ dnorm(0, 1)\n{relations}", labelled(["a", "b", "c"])
    read(code, {"y": y, "x": y})
    with pytest.raises(jb.DataError, match="different orders"):
        read(code, {"y": y, "x": y[::-1]})


def test_vectors_that_share_only_a_scalar_may_differ_in_order(read):
    y = labelled(["a", "b", "c"])
    assert read("b ~ dnorm(0, 1); u <- b * x; v <- b * y", {"y": y, "x": y[::-1]}).shapes["v"] == (3,)


def test_a_precision_matrix_is_compared_with_its_vector(read):
    precision = pd.DataFrame(np.diag([1.0, 2.0]), ["b", "a"], ["b", "a"])
    with pytest.raises(jb.DataError, match="different orders"):
        read("y ~ dmnorm(c(0, 0), P)", {"y": labelled(["a", "b"]), "P": precision})


def test_numbers_as_text_are_compared_with_numbers(read):
    with pytest.raises(jb.DataError, match="different orders"):
        read(SLOPE, {"y": labelled([1, 2, 10]), "x": labelled(["1", "10", "2"])})


def test_groups_numbered_from_one_are_compared_with_a_summary_by_group(read):
    code, table = SLOPE.replace("x[i]", "size[g[i]]"), pd.DataFrame({"g": [1, 2, 2], "y": 1})
    read(code, [table, {"size": table["g"].value_counts().sort_index()}])
    with pytest.raises(jb.DataError, match="different orders"):
        read(code, [table, {"size": table["g"].value_counts()}])


@pytest.mark.parametrize("sites", [["a", "b", "c", "d"], [11, 12, 13, 14]])
def test_an_input_that_lacks_a_site_is_refused_and_one_list_of_labels_mends_it(sites, run):
    x = labelled(sites)
    y = 2 * x.drop(sites[1])
    for limit in ({}, {"N": 3}):
        with pytest.raises(jb.DataError, match=r"different positions.*one list of all the labels"):
            run(SLOPE, {"y": y, "x": x} | limit, "b")
    fit = run(SLOPE, {"y": y.reindex(sites), "x": x}, "b")
    assert fit.summary().loc["b", "mean"] == pytest.approx(2, abs=0.01)


def test_unlabelled_inputs_of_unequal_length_are_mended_by_a_gap(run):
    with pytest.raises(jb.DataError, match="a cell for every position, with NaN"):
        run(SLOPE, {"y": [2, 6], "x": [1, 2, 3]}, "b")
    fit = run(SLOPE, {"y": [2, None, 6], "x": [1, 2, 3]}, "b")
    assert fit.summary().loc["b", "mean"] == pytest.approx(2, abs=0.01)


def test_two_factors_that_index_one_array_need_the_same_categories(run):
    games = pd.DataFrame({"home": ["A", "B", "C"], "away": ["B", "C", "B"], "y": [1, 2, 3], "z": [2, 3, 2]})
    with pytest.raises(jb.DataError, match=r"to a factor .* with `pd.Categorical"):
        run(GAMES, [games, {"J": 3}], "a")
    for side in ("home", "away"):
        games[side] = pd.Categorical(games[side], categories=["A", "B", "C"])
    assert run(GAMES, games, "a", dic=False).summary()["mean"].tolist() == pytest.approx([1, 2, 3], abs=0.01)


def test_years_that_lag_get_only_a_warning(read):
    data = {"y": labelled([2002, 2003, 2004], "year"), "x": labelled([2001, 2002, 2003], "year")}
    with pytest.warns(jb.JagsBridgeWarning, match="meant to lag"):
        read(SLOPE, data)
    read(SLOPE, data | {"x": data["x"].to_numpy()})


def test_numbers_that_label_different_things_are_not_compared(read):
    assert read(SLOPE, {"y": labelled([1, 2, 3], "group"), "x": labelled([2, 3, 5], "dose")}).graph


def test_a_series_that_skips_a_year_gets_a_warning_until_the_year_is_added(read):
    y = labelled([2001, 2002, 2004, 2005], "year")
    with pytest.warns(jb.JagsBridgeWarning, match=r"equal steps.*skip from 2002 to 2004"):
        read(SERIES, {"y": y})
    assert read(SERIES, {"y": y.reindex(range(2001, 2006))}).shapes["y"] == (5,)


@pytest.mark.parametrize(
    ("gap", "x"),
    [("x[t - 1]", [12, 24, 12]), ("x[t]", [np.nan, 1, 2, 1]), ("(x[t] - x[t - 1])", [0, 1, 3, 4])],
)
def test_a_series_may_skip_a_year_if_the_model_is_given_the_gaps(gap, x, read):
    y = labelled([2001, 2002, 2004, 2005], "year")
    assert read(SERIES.replace(", s)", f", s / {gap})"), {"y": y, "x": x}).graph


def test_site_numbers_and_scores_may_skip(read):
    offsets = "for (i in 1:2) { size[i] <- start[i + 1] - start[i] }"
    assert read(offsets, {"start": labelled([1, 2, 4], values=[1, 2, 3])}).graph
    scores = "p[1] ~ dexp(1); for (k in 2:3) { p[k] <- p[k - 1] / 2 }\nfor (i in 1:N) { y[i] ~ dcat(p) }"
    assert read(scores, {"y": pd.Categorical([1, 2, 4])}).graph
