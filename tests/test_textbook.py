"""The three models of The R Book, on the book's own files."""

import pandas as pd
import pytest

import jagsbridge as jb

HEAVY_TAILED = {"growth": ["alpha.tau", "beta.tau"], "germination": ["tau"], "regression": []}


def growth_data(table):
    roots = jb.wide(table, "plant", "week", "root")
    return {"Y": roots, "x": roots["week"]}


@pytest.fixture(scope="module")
def book(reference_data):
    return reference_data / "r-book"


@pytest.fixture(scope="module")
def references(book):
    return pd.read_csv(book / "posteriors.csv", index_col=["model", "node"]).sort_index()


@pytest.fixture(scope="module")
def summaries(book, references):
    names = {"count": "r", "sample": "n", "Orobanche": "x1", "extract": "x2"}
    data = {
        "regression": book / "regression.txt",
        "growth": growth_data(jb.read_data(book / "fertilizer.txt")),
        "germination": jb.read_data(book / "germination.txt").rename(columns=names),
    }
    params = {name: sorted({node.split("[")[0] for node in references.loc[name].index}) for name in data}
    return {
        name: jb.jags(data[name], params[name], jb.example_model(name), n_iter=100_000, seed=1).summary()
        for name in data
    }


@pytest.mark.parametrize("name", HEAVY_TAILED)
def test_posteriors_match_four_million_iterations(summaries, references, name):
    for node, expected in references.loc[name].iterrows():
        found = summaries[name].loc[node]
        if node in HEAVY_TAILED[name]:
            assert found["50%"] == pytest.approx(expected["q50"], rel=0.12), node
        else:
            assert found["mean"] == pytest.approx(expected["mean"], abs=0.15 * expected["sd"]), node
            assert found["sd"] == pytest.approx(expected["sd"], rel=0.12), node


def test_the_figures_printed_in_the_book_are_reproduced(summaries):
    line, growth, seeds = summaries.values()
    assert list(line.loc[["a", "b", "deviance"], "mean"]) == pytest.approx([11.799, -1.230, 36.51], rel=0.025)
    assert list(line.loc[["a", "b"], "sd"]) == pytest.approx([1.268, 0.263], rel=0.08)
    slopes = growth.filter(like="beta[", axis=0)
    assert (slopes["mean"].max(), slopes["mean"].min()) == pytest.approx((1.038, 0.848), abs=0.006)
    assert slopes["sd"].max() < 0.067 * 1.03
    assert (growth.loc[[f"alpha[ID{plant}]" for plant in range(7, 13)], "97.5%"] < 0).all()
    assert seeds.loc["alpha12", "2.5%"] == pytest.approx(-0.017, abs=0.07)


def test_shuffling_the_long_table_changes_nothing(book):
    table = jb.read_data(book / "fertilizer.txt")
    first, second = (
        jb.jags(growth_data(rows), "beta", jb.example_model("growth"), n_iter=10_000, seed=1).to_dataframe()
        for rows in (table, table.sample(frac=1, random_state=1))
    )
    pd.testing.assert_frame_equal(first, second)
