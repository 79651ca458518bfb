import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jagsbridge.data.files import read_data
from jagsbridge.data.sources import gather
from jagsbridge.errors import DataError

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


def test_a_header_may_number_its_occasions(read):
    assert read("plant,2,4\na,9,8\nb,7,6\n").to_dict("list") == {
        "plant": ["a", "b"],
        "2": [9, 7],
        "4": [8, 6],
    }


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
        ("1,2\n3,4\n", "line 1: the values begin with no row above"),
        ("a 1.5\nb 2.5\n", "Add a header"),
        ("x,y\n1,2,3\n4,5,6\n", "Add a header"),
        ("x,y\ncm,kg\n1,2\n3,4\n", "line 2.*units"),
        ("x y z\n1 2 3\n4 6\n7 8 9\n1 2 3\n", "line 3: 2 values"),
        ("x,y\n1,2\n3,4,5\n6,7\n8,9\n", "line 3: 3 values"),
        ('x,y\n1,"a\n2,b\n', "line 2: a quotation mark"),
        ("g,y\na,1\nb,2\nTotal,3\n", "line 4.*summary"),
        ("x;y\n1.234;1,5\n987;2\n", "1.234 in column `x`"),
        ("x;y\n1.250;1\n3.125;2\n", "1.250 in column `x`"),
        ("x,y\n1,2\n2,3\nnote\n", "line 4: 1 values"),
        ("y\n1\n\n3\n", "line 3 is empty"),
        ("x,y\n", "no rows"),
        (" \n", "empty"),
        ("g,y\né,1\n".encode("latin-1"), "line 2: this is not UTF-8"),
        (CLEAN.encode("utf-16-le"), "UTF-8"),
        (b"PK\x03\x04damaged", "Excel"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;y\n1;1,5\n2;2,5?\n3;3,5\n", r"number in row 1 \('2,5\?'\)\."),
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
