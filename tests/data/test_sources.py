import datetime
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from jagsbridge.data.sources import gather
from jagsbridge.errors import DataError

NAN = np.nan


def coded(value):
    return gather({"v": value})["v"]


@pytest.mark.parametrize(
    "value",
    [
        [1, None, 0],
        (1.0, NAN, 0.0),
        [True, pd.NA, False],
        [np.True_, pd.NaT, Decimal(0)],
        [1, np.ma.masked, 0],
        ["1", " ", "0.0"],
        np.ma.array([1, 7, 0], mask=[False, True, False]),
        np.ma.array(["1", "7", "0"], mask=[False, True, False]),
        pd.array([1, None, 0], dtype="Int8"),
        pd.Series([True, None, False], dtype="boolean"),
        pd.Series([True, None, False], dtype=object),
        pd.Series([1, None, 0], dtype="int64[pyarrow]"),
        pd.Index([1, NAN, 0]),
        xr.DataArray([1, NAN, 0]),
        pl.Series([1, None, 0]),
        pa.array([1, None, 0]),
    ],
)
def test_every_kind_of_missing_value_becomes_nan(value):
    variable = coded(value)
    assert_array_equal(variable.values, np.array([1, NAN, 0]), strict=True)
    assert variable.levels is None


def test_masks_survive_inside_a_list():
    rows = [np.ma.array([1, 2], mask=[False, True]), np.array([3, 4])]
    assert_array_equal(coded(rows).values, [[1, NAN], [3, 4]])


@pytest.mark.parametrize("value", [3, 3.0, np.int8(3), np.array(3.0), xr.DataArray(3), "3"])
def test_a_scalar_has_no_dimensions(value):
    assert_array_equal(coded(value).values, np.array(3.0), strict=True)


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame, xr.DataArray])
def test_values_are_a_c_ordered_copy(wrap):
    original = np.asfortranarray([[1.0, 2.0], [3.0, 4.0]])
    values = coded(wrap(original)).values
    assert values.tolist() == [[1, 2], [3, 4]]
    assert values.flags.c_contiguous and values.flags.writeable
    assert not np.shares_memory(values, original)


def test_labels_come_from_the_index_the_columns_and_the_coordinates():
    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]}, index=["p", "q"])
    assert [axis.tolist() for axis in coded(frame).axes] == [["p", "q"], ["a", "b"]]
    assert isinstance(coded(pd.Series([5, 6])).axes[0], pd.RangeIndex)
    site, visit = coded(xr.DataArray(np.ones((2, 3)), {"site": ["n", "s"]}, ["site", "visit"])).axes
    assert (site.name, site.tolist(), visit) == ("site", ["n", "s"], None)


@pytest.mark.parametrize("dtype", [object, "string", "string[pyarrow]", pd.ArrowDtype(pa.string())])
def test_text_is_coded_in_natural_order(dtype):
    variable = coded(pd.Series(["ID10", "ID2", "", None, "id3", "ID2"], name="plant", dtype=dtype))
    assert_array_equal(variable.values, [3, 1, NAN, NAN, 2, 1])
    assert (variable.levels.name, variable.levels.tolist()) == ("plant", ["ID2", "id3", "ID10"])


def test_a_categorical_keeps_its_order_and_unused_levels_and_gives_codes():
    variable = coded(pd.Categorical([205, None, 101], categories=[205, 300, 101]))
    assert_array_equal(variable.values, [1, NAN, 3])
    assert (variable.levels.name, variable.levels.tolist()) == ("v", [205, 300, 101])


def test_a_matrix_of_text_shares_one_set_of_levels():
    cells = [["b", "c"], ["a", None]]
    for value in (cells, pd.DataFrame(cells), pd.DataFrame(cells, dtype=pd.CategoricalDtype(list("abc")))):
        assert_array_equal(coded(value).values, [[2, 3], [1, NAN]])


def test_a_categorical_may_tell_levels_apart_by_case():
    assert coded(pd.Categorical(["AA", "Aa", "aa"])).values.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (pd.Series(["1.5", "2..5", "3"], index=list("abc")), r"row 'b' \('2..5'\)"),
        ([[1, 2], [3, "n/a"]], r"row 2, column 2 \('n/a'\)"),
        (["1,5", "2,5"], "not a plain number"),
        (["12%", "15%"], "not a plain number"),
        (["bean", "Bean"], "'bean' and 'Bean'"),
        (pd.Categorical(["bean", "bean "]), "outer spaces"),
        (pd.date_range("2024-01-01", periods=2), "dates"),
        (pd.Series(pd.date_range("2024-01-01", periods=2, tz="UTC")), "dates"),
        (pd.period_range("2024-01", periods=2, freq="M"), "dates"),
        (pd.to_timedelta([1, 2], unit="D"), "durations"),
        ([datetime.date(2024, 1, 1)], "dates"),
        ([np.array(["2024-01-01"], dtype="datetime64[ns]")], "dates"),
        (["2024-01-01", "2024-02-01"], "dates"),
        ([], "empty"),
        (np.empty((3, 0)), "empty"),
        ([[1, 2], [3]], "ragged"),
        ([np.ones((2, 2)), np.ones((2, 3))], "ragged"),
        ([1j], "complex"),
        (np.array([1j]), "complex"),
        ({1, 2}, "set"),
        ([10**400], "too large"),
        (pd.DataFrame({"plant": ["a", "b"], "y": [1, 2]}), "'plant'"),
    ],
)
def test_what_cannot_be_numbers_is_refused_with_its_cause(value, message):
    with pytest.raises(DataError, match=message):
        coded(value)


def test_an_unused_value_is_never_converted():
    inputs = gather([pd.DataFrame({"y": [1], "day": [pd.Timestamp(0)], 7: [2]}), {"f": print}])
    assert list(inputs) == ["y", "day", "f"]
    assert "day" in inputs and "z" not in inputs
    assert inputs["y"] is inputs["y"]
    assert gather(inputs)["y"] is inputs["y"]


def test_a_name_given_twice_must_agree():
    inputs = gather([{"n": 3, "y": [1, None], "g": ["a"]}, {"n": 4, "y": [1.0, NAN], "g": ["b"]}])
    assert_array_equal(inputs["y"].values, [1, NAN])
    for name in ("n", "g"):
        with pytest.raises(DataError, match=r"given twice.*data\[0\].*data\[1\]"):
            inputs[name]
    with pytest.raises(DataError, match=r"column 1 .* column 2"):
        gather(pd.DataFrame([[1, 2]], columns=["y", "y"]))["y"]


def test_named_index_levels_are_offered_unless_a_column_has_the_name():
    index = pd.MultiIndex.from_tuples([("b", 1), ("a", 2)], names=["site", "y"])
    inputs = gather(pd.DataFrame({"y": [8, 9]}, index=index))
    assert (inputs["site"].values.tolist(), inputs["y"].values.tolist()) == ([2, 1], [8, 9])


@pytest.mark.parametrize(
    "table",
    [
        pl.DataFrame({"g": ["b", "a"]}),
        pl.DataFrame({"g": ["b", "a"]}, schema={"g": pl.Categorical}),
        pl.DataFrame({"g": ["a", "b"]}, schema={"g": pl.Enum(["b", "a"])}),
        pa.table({"g": ["b", "a"]}),
        xr.Dataset({"y": ("g", [0, 0])}, {"g": ["b", "a"]}),
        pd.Series(["b", "a"], name="g"),
    ],
)
def test_other_tables_offer_their_columns(table):
    assert gather(table)["g"].values.tolist() == [2, 1]


def test_a_path_merges_with_other_sources(saved):
    inputs = gather([saved("x,y\n1,2\n"), {"n": 1}, None])
    assert {name: value.values.tolist() for name, value in inputs.items()} == {"x": [1], "y": [2], "n": 1}


@pytest.mark.parametrize("data", [np.ones(3), [1, 2], pd.Series([1])])
def test_values_without_names_are_refused(data):
    with pytest.raises(DataError, match="no names"):
        gather(data)


def test_data_in_memory_load_no_file_reader():
    code = (
        "import sys; from jagsbridge.data.sources import gather; gather({'g': ['a']})['g'];"
        "assert not {'xarray', 'lark', 'rdata', 'openpyxl'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
