import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from jagsbridge.data.reshape import wide
from jagsbridge.data.sources import gather
from jagsbridge.errors import DataError, JagsBridgeWarning


@pytest.fixture
def roots():
    return pd.DataFrame(
        {
            "plant": ["ID10", "ID2", "ID2", "ID10", "ID1"],
            "week": [4, 10, 4, 10, 10],
            "root": [1.0, 2.0, 3.0, 4.0, 5.0],
            "feed": ["low", "high", "high", None, "low"],
        }
    )


def test_an_unbalanced_table_gives_the_same_matrix_in_any_row_order(roots):
    for table in (
        roots,
        roots[::-1],
        roots.set_index("plant"),
        pl.from_pandas(roots),
        roots.convert_dtypes(),
    ):
        matrix = wide(table, "plant", "week", "root")
        assert_array_equal(matrix, [[np.nan, 5], [3, 2], [1, 4]])
        assert matrix["plant"].values.tolist() == ["ID1", "ID2", "ID10"]


def test_the_axes_work_as_data_and_agree_with_factor_coding(roots):
    matrix = wide(roots, "plant", "week", "root")
    inputs = gather([roots, {"Y": matrix, "x": matrix["week"]}])
    assert inputs["x"].values.tolist() == [4, 10]
    assert inputs["Y"].axes[0].tolist() == inputs["plant"].levels.tolist()


def test_several_columns_give_several_axes():
    cube = np.arange(12.0).reshape(2, 3, 2)
    table = pd.DataFrame([(*at, cube[at]) for at in np.ndindex(cube.shape)], columns=["s", "v", "t", "y"])
    result = wide(table.sample(frac=1, random_state=1), "s", ["v", "t"])
    assert result.dims == ("s", "v", "t")
    assert_array_equal(result, cube)


@pytest.mark.parametrize(
    "times",
    [
        pd.to_datetime(["2024-02-01", "2023-12-31"]),
        pd.to_datetime(["2024-02-01", "2023-12-31"], utc=True),
        pd.PeriodIndex(["2024-02", "2023-12"], freq="M"),
        pd.to_datetime(["2024-02-01", "2023-12-31"]).date,
        ["2024-02-01", "2023-12-31"],
        ["0.5", "0.25"],
        pd.cut([7, 2], [0, 5, 10]),
    ],
)
def test_occasions_are_put_in_order_of_time(times):
    assert wide(pd.DataFrame({"id": 1, "t": times, "y": [2, 1]}), "id", "t").values.tolist() == [[1, 2]]


def test_a_text_covariate_becomes_a_factor(roots):
    feed = gather({"f": wide(roots, "plant", values="feed")})["f"]
    assert (feed.values.tolist(), feed.levels.tolist()) == ([2, 1, 2], ["high", "low"])
    assert (feed.levels.name, feed.axes[0].name) == ("feed", "plant")


@pytest.mark.parametrize("levels", [["low", "none", "high"], [30, 20, 10]])
def test_a_categorical_covariate_keeps_its_order(roots, levels):
    roots["feed"] = pd.Categorical.from_codes([0, 2, 2, 0, 0], levels)
    feed = gather({"f": wide(roots, "plant", values="feed")})["f"]
    assert (feed.values.tolist(), feed.levels.tolist()) == ([1, 3, 1], levels)


def test_a_categorical_key_keeps_its_order_and_unused_levels(roots):
    roots["plant"] = pd.Categorical(roots["plant"], ["ID10", "ID7", "ID2", "ID1"])
    matrix = wide(roots, "plant", "week", "root")
    assert_array_equal(matrix[:, 1], [4, np.nan, 2, 5])
    assert gather({"p": matrix["plant"]})["p"].values.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"week": [4, 10, 10, 10, 10]},
            "plant ID2, week 10 occurs more than once, in rows 2 .index 1., 3 .index 2.",
        ),
        ({"week": [4, 10, None, 10, 10]}, "`week` is missing in row 3"),
        ({"plant": ["a", "b", "b", " ", "c"]}, "`plant` is missing in row 4"),
        ({"plant": ["a", "b", "B", "a", "c"]}, "'b' and 'B'"),
        ({"root": [1, 2, "3?", 4, 5]}, r"row 3 .index 2. \('3\?'\)"),
        ({"week": ["01/02/2024", "02/01/2024"] * 2 + ["02/01/2024"]}, "pd.to_datetime"),
    ],
)
def test_a_faulty_table_is_refused_with_its_rows(roots, change, message):
    with pytest.raises(DataError, match=message):
        wide(roots.assign(**change), "plant", "week", "root")


def test_a_covariate_that_varies_is_refused_with_its_rows(roots):
    with pytest.raises(DataError, match=r"plant ID10 .* rows 1 .index 0., 4 .index 3., .* is 1.0, 4.0"):
        wide(roots, "plant", values="root")


def test_rows_may_repeat_a_cell_if_they_agree_unless_they_are_a_log():
    long = pd.DataFrame(
        {"site": "A", "visit": [1, 1, 2, 2], "species": ["wren", "tit"] * 2, "date": [90, 90, 120, None]}
    )
    assert wide(long, "site", "visit", "date").values.tolist() == [[90, 120]]
    log = long.assign(seen=1)
    with pytest.raises(DataError, match=r"add the column that tells them apart.*add up counts"):
        wide(log, "site", "visit", "seen", fill=0)
    assert wide(log, "site", ["visit", "species"], "seen", fill=0).values.tolist() == [[[1, 1], [1, 1]]]
    totals = log.groupby(["site", "visit"], as_index=False)["seen"].sum()
    assert wide(totals, "site", "visit", "seen", fill=0).values.tolist() == [[2, 2]]


def test_wrong_arguments_say_what_is_on_offer(roots):
    with pytest.raises(DataError, match="Did you mean `week`"):
        wide(roots, "plant", "Week", "root")
    with pytest.raises(ValueError, match="root, feed"):
        wide(roots, "plant", "week")
    with pytest.raises(ValueError, match="one column as `index`"):
        wide(roots, ["plant", "feed"], "week", "root")
    with pytest.raises(DataError, match="empty"):
        wide(roots[:0], "plant", "week", "root")


def test_fill_is_for_combinations_with_no_row_and_not_for_missing_values(roots):
    roots.loc[0, "root"] = np.nan
    assert_array_equal(wide(roots, "plant", "week", "root", fill=0), [[0, 5], [3, 2], [np.nan, 4]])


def test_fill_reaches_an_individual_that_only_a_categorical_lists():
    totals = pd.DataFrame({"site": pd.Categorical(["b"], ["a", "b"]), "count": [4]})
    assert wide(totals, "site", fill=0).values.tolist() == [0, 4]


def test_the_fill_of_a_factor_must_be_one_of_its_levels(roots):
    with pytest.raises(ValueError, match=r"not among the levels.*pd.Categorical"):
        wide(roots, "plant", "week", "feed", fill="none")
    roots["feed"] = pd.Categorical(roots["feed"], ["low", "high", "none"])
    feed = gather({"f": wide(roots, "plant", "week", "feed", fill="none")})["f"]
    assert_array_equal(feed.values, [[3, 1], [2, 2], [1, np.nan]])
    with pytest.raises(ValueError, match="must be a number"):
        wide(roots, "plant", "week", "root", fill="none")


def test_a_log_with_no_column_of_values_is_told_to_add_one(roots):
    log = roots[["plant", "week"]]
    with pytest.raises(ValueError, match=r"assign\(seen=1\)"):
        wide(log, "plant", "week", fill=0)
    assert_array_equal(wide(log.assign(seen=1), "plant", "week", fill=0), [[0, 1], [1, 1], [1, 1]])


@pytest.mark.parametrize(
    ("occasions", "skip"),
    [
        ([2001, 2002, 2004], "from 2002 to 2004"),
        (["2", "4", "8"], "from 4 to 8"),
        (pd.to_datetime(["2024-05-01", "2024-05-08", "2024-05-22"]), "from 2024-05-08 to 2024-05-22"),
        (pd.PeriodIndex(["2023-11", "2023-12", "2024-02"], freq="M"), "from 2023-12 to 2024-02"),
    ],
)
def test_filling_warns_of_a_skipped_occasion_unless_the_occasions_are_listed(occasions, skip):
    log = pd.DataFrame({"id": [1, 2, 4], "t": occasions, "y": 1})
    with pytest.warns(JagsBridgeWarning, match=f"`t` skips {skip}"):
        wide(log, "id", "t", fill=0)
    assert_array_equal(wide(log.astype({"t": "category"}), "id", "t", fill=0), np.eye(3))


@pytest.mark.parametrize("occasions", [[2, 4, 6], [1, 3, 8], ["dawn", "dusk", "noon"]])
def test_occasions_with_no_hole_or_no_rhythm_are_filled_in_silence(occasions):
    log = pd.DataFrame({"id": [1, 2, 4], "t": occasions, "y": 1})
    assert_array_equal(wide(log, "id", "t", fill=0), np.eye(3))
