import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

from jagsbridge.bugs.source import read_source
from jagsbridge.data.files import read_data
from jagsbridge.data.sources import gather
from jagsbridge.data.tables import read_text_table
from jagsbridge.errors import DataError
from jagsbridge.text_files import decoded

CLEAN = "plant,root,week\nID1,1.5,2\nID2,NA,4\nID1,-0.25,6\n"


def assert_is_the_clean_table(frame):
    assert frame.columns.tolist() == ["plant", "root", "week"]
    assert frame["plant"].tolist() == ["ID1", "ID2", "ID1"]
    assert_array_equal(frame["root"].to_numpy(), np.array([1.5, np.nan, -0.25]), strict=True)
    assert frame["week"].tolist() == [2, 4, 6]
    assert isinstance(frame.index, pd.RangeIndex)


WAYS = {
    "plain": lambda text, sep: text,
    "bom and crlf": lambda text, sep: "\ufeff" + text.replace("\n", "\r\n"),
    "cr": lambda text, sep: text.replace("\n", "\r"),
    "empty rows": lambda text, sep: "\n" + text.replace("\n", "\n\n") + sep * 2 + "\n",
    "title": lambda text, sep: "Root growth in the greenhouse, 2024\n" + text,
    "padded title": lambda text, sep: f"Roots{sep * 2}\n" + text,
    "title as wide as the table": lambda text, sep: f"Roots{sep}by{sep}week\n\n" + text,
    "comment": lambda text, sep: f"# a{sep}b{sep}c\n" + text,
    "padding": lambda text, sep: text.replace(sep, f" {sep} "),
    "trailing separator": lambda text, sep: text.replace("\n", f"{sep}\n"),
    "quotes": lambda text, sep: ('"' + text.replace(sep, f'"{sep}"').replace("\n", '"\n"'))[:-1],
    "decimal comma": lambda text, sep: text.replace("1.5", '"1,5"').replace("-0.25", '"-0,25"'),
    "row names": lambda text, sep: "".join(
        (f'"{at}"{sep}' if at else "") + line for at, line in enumerate(text.splitlines(keepends=True))
    ),
    "row names under an empty corner": lambda text, sep: "".join(
        f'"{at or ""}"{sep}{line}' for at, line in enumerate(text.splitlines(keepends=True))
    ),
}


@pytest.mark.parametrize("separator", [",", "\t", ";", " "])
@pytest.mark.parametrize("way", WAYS)
def test_ordinary_ways_to_save_a_table_read_alike(read, way, separator):
    assert_is_the_clean_table(read(WAYS[way](CLEAN.replace(",", separator), separator)))


@pytest.mark.parametrize("separator", ["\t", ";", " "])
def test_unquoted_decimal_commas_are_not_separators(read, separator):
    assert_is_the_clean_table(read(CLEAN.replace(",", separator).replace(".", ",")))


def test_tabs_and_spaces_may_be_mixed(read):
    assert_is_the_clean_table(read("plant\troot\tweek\nID1\t\t1.5\t2\nID2   NA\t4\nID1\t-0.25\t6\n"))


@pytest.mark.parametrize(
    "text", ["y\n1.5\n2.5\n", "y\n1,5\n2,5\n", '"y"\n"1" 1.5\n"2" 2.5\n', ",y\n0,1.5\n1,2.5"]
)
def test_a_table_may_have_one_column(read, text):
    assert read(text).to_dict("list") == {"y": [1.5, 2.5]}


def test_row_names_become_labels(read):
    assert read("x y\nnorth 1 2\nsouth 3 4\n").loc["south", "y"] == 4


@pytest.mark.parametrize("header", ["site,2021,2020,2019", "animal,0.5,1,5", "plant,2,4,6"])
def test_a_header_may_number_its_occasions(read, header):
    frame = read(f"{header}\nA,3,0,1\nB,4,1,2\n")
    assert frame.columns.tolist() == header.split(",")
    assert frame.to_numpy().tolist() == [["A", 3, 0, 1], ["B", 4, 1, 2]]


def test_rs_table_of_some_rows_keeps_their_numbers_as_labels(read):
    frame = read('"x" "y"\n"2" 1.5 3\n"5" 2.5 4\n')
    assert frame.to_dict("index") == {2: {"x": 1.5, "y": 3}, 5: {"x": 2.5, "y": 4}}


def test_years_may_follow_several_names(read):
    assert read("code,name,1990,1991\nAB,x,1,2\n").iloc[0].to_dict() == {
        "code": "AB",
        "name": "x",
        "1990": 1,
        "1991": 2,
    }


def test_names_above_rs_row_names_may_look_like_numbers(read):
    assert read('"mean" "sd" "2.5%"\n"a" 1.5 0.1 1\n').to_dict("index") == {
        "a": {"mean": 1.5, "sd": 0.1, "2.5%": 1}
    }


def test_capture_histories_keep_their_zeros_and_months_are_numbers(read):
    assert read("ch,month\n0010,01\n1101,12\n").to_dict("list") == {"ch": ["0010", "1101"], "month": [1, 12]}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-8"])
def test_excels_encodings_are_read(read, encoding):
    # The one accent comes late, after a long stretch of ASCII.
    text = "y\tnote\r\n" + "1\tdry\r\n" * 40_000 + "2\t15°C\r\n"
    assert read(text.encode(encoding)).iloc[-1].tolist() == [2, "15°C"]


@pytest.mark.parametrize("label", ["5°C", "µg", "forêt", "Åland", "€5"])
def test_a_short_western_european_file_keeps_its_text(read, label):
    assert read(f"g,y\n{label},1\n".encode("cp1252"))["g"].tolist() == [label]


def test_another_encoding_can_be_named(saved):
    path = saved(b"g,y\n\xeb\xf3\xe3,1\n")
    with pytest.raises(ValueError, match="'cp1251'"):
        read_data(path, encoding="russian")
    assert read_data(path, encoding="cp1251")["g"].tolist() == ["луг"]


def test_a_models_comments_may_be_in_any_encoding(saved):
    model = saved("model {  # 事前分布、平均\n a ~ dnorm(0, 1) }".encode("shift_jis"), "model.bug")
    assert read_source(model, None).lines[1] == " a ~ dnorm(0, 1) }"


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1))
def test_utf8_is_never_taken_for_another_encoding(text):
    assert decoded(f"site,y\n{text},1\n".encode()) == f"site,y\n{text},1\n"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_model_may_have_accents_in_its_comments(saved, encoding):
    model = saved("model {  # für Müller\r\n a ~ dnorm(0, 1) }".encode(encoding), "model.bug")
    assert read_source(model, None).text == "model {  # für Müller\n a ~ dnorm(0, 1) }"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 0 1\n0 1 1\n", [[1, 0, 1], [0, 1, 1]]),
        ("# counts\n1,NA\n3,\n5,6\n", [[1, np.nan], [3, np.nan], [5, 6]]),
        ("Counts by site and visit\n\n1,5;0;0\n2;3;0\n", [[1.5, 0, 0], [2, 3, 0]]),
        ("0.12345 2\n4 5\n", [[0.12345, 2], [4, 5]]),
        ("3\n1\n2\n", [3, 1, 2]),
        ("1 2 3\n", [1, 2, 3]),
    ],
)
def test_numbers_with_no_header_are_an_array_named_for_the_file(read, text, expected):
    [(name, array)] = read(text, "y.txt").items()
    assert name == "y"
    assert_array_equal(array, np.array(expected, dtype=float), strict=True)


@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.floats(-1e9, -1e-9)),
    st.sampled_from(", \t"),
)
def test_any_matrix_is_read_back(array, separator):
    text = "\n".join(separator.join(map(repr, row)) for row in array.tolist())
    assert_array_equal(read_text_table(text, "y", header=False), array.squeeze(), strict=True)


def test_a_spreadsheets_error_is_no_comment(saved):
    with pytest.raises(DataError, match="#DIV/0!"):
        gather(saved("#DIV/0!,0,1\n1,1,0\n0,1,1\n", "y.csv"))["column 1"]


def test_a_file_past_the_limit_is_refused_unread(saved):
    path = saved("")
    os.truncate(path, 600_000_000)
    with pytest.raises(DataError, match="limit is 500"):
        read_data(path)


def test_columns_get_their_natural_types(read):
    frame = read("ok,feed,day,y\nTRUE,None,2024-01-31,0.1\nNA,NA,,.\nfalse,some,2024-02-01,1e-3\n")
    inputs = gather(frame)
    assert_array_equal(inputs["ok"].values, [1, np.nan, 0])
    assert_array_equal(inputs["feed"].values, [1, np.nan, 2])
    assert_array_equal(inputs["y"].values, [0.1, np.nan, 0.001])
    assert frame["day"][2] == pd.Timestamp(2024, 2, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "empty"),
        ("x,y\n", "no rows"),
        (b"$FL2@(#) IBM SPSS\x00\x02", "SPSS.*Export"),
        (b"CDOo\x00\x00\x00\x00\xf1Documents", "WinBUGS document.*Plain Text"),
        (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR", "not text"),
        (b"PK\x03\x04damaged", "Excel"),
    ],
)
def test_a_file_with_no_table_is_refused_with_its_cause(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;y\n1;1,5\n2;2,5?\n3;3,5\n", r"number in row 2 .index 1. \('2,5\?'\)\."),
        ("x\ty\n1\t1,234\n2\t987\n3\t5\n", "'1,234'"),
        ("x,y,y\n1,2,3\n2,2,3\n3,2,3\n", "given twice"),
    ],
)
def test_a_doubtful_column_matters_only_when_used(saved, text, message):
    inputs = gather(saved(text))
    assert inputs["x"].values.tolist() == [1, 2, 3]
    with pytest.raises(DataError, match=message):
        inputs["y"]


def test_a_missing_file_suggests_its_neighbour(saved):
    with pytest.raises(DataError, match=r"Did you mean `roots\.csv`"):
        read_data(saved(CLEAN, "roots.csv").with_name("root.csv"))


def test_a_workbook_is_read_wherever_its_table_starts(saved, tmp_path):
    path = tmp_path / "roots.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.read_csv(saved(CLEAN)).to_excel(book, sheet_name="roots", index=False, startrow=2, startcol=1)
        book.sheets["roots"]["A1"] = "Root growth"
    assert_is_the_clean_table(read_data(path))


def test_a_workbook_of_several_sheets_needs_a_choice(saved, tmp_path):
    path = tmp_path / "roots.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"y": [1]}).to_excel(book, sheet_name="pilot")
        pd.read_csv(saved(CLEAN)).to_excel(book, sheet_name="main")
    with pytest.raises(DataError, match="'pilot', 'main'"):
        read_data(path)
    assert_is_the_clean_table(read_data(path, sheet="main"))


def test_json_holds_arrays_by_row_or_records(read):
    data = read('{"N": 2, "Y": [[1, 2], [null, 4]], "notes": {"by": []}}', "data.json")
    assert data["N"] == 2
    assert_array_equal(data["Y"], [[1, 2], [np.nan, 4]])
    assert read('[{"y": 1}, {"y": 2}]')["y"].tolist() == [1, 2]
    assert read(pd.DataFrame({"y": [1, 2]}).to_json())["y"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"y": 1, "y": 2}', "`y` twice"),
        ('{"y": [NA]}', "line 1"),
        ("[1]", "no names"),
        (r'{"g": ["\ud800"]}', "not valid"),
    ],
)
def test_faulty_json_is_refused(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text, "data.json")
