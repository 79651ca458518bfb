"""What the readers' messages offer is done here, and must give the right values."""

import ast
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal

import jagsbridge as jb
from jagsbridge.data.sources import gather


def values(contents):
    """What a model would see."""
    return {name: variable.values.tolist() for name, variable in gather(contents).items()}


def offered(path, **options):
    """The arguments that the error for this file offers, in order."""
    with pytest.raises(jb.DataError) as error:
        values(jb.read_data(path, **options))
    found = re.findall(r"read_data\(path, (\w+)=(.+?)\)", str(error.value))
    return [{name: ast.literal_eval(value)} for name, value in found]


@pytest.mark.parametrize(
    ("text", "readings"),
    [
        (
            "2021,2020,2019\n3,0,1\n4,1,2\n",
            [
                {"2021": [3, 4], "2020": [0, 1], "2019": [1, 2]},
                {"y": [[2021, 2020, 2019], [3, 0, 1], [4, 1, 2]]},
            ],
        ),
        (
            ",2021,2020\n7,0,1\n9,1,2\n",
            [{"2021": [0, 1], "2020": [1, 2]}, {"y": [[np.nan, 2021, 2020], [7, 0, 1], [9, 1, 2]]}],
        ),
        ('"10","1","5"\n3,0,1\n', [{"10": [3], "1": [0], "5": [1]}, {"y": [[10, 1, 5], [3, 0, 1]]}]),
        ("a 1.5\nb 2.5\n", [{"a": [1], "1.5": [2.5]}, {"column 1": [1, 2], "column 2": [1.5, 2.5]}]),
        ("1,1\n0,08\n2,50\n", [{"y": [[1, 1], [0, 8], [2, 50]]}, {"y": [1.1, 0.08, 2.5]}]),
        (
            'n,note\n"1,234",a\n"2,500","2,3"\n870,b\n',
            [{"n": [1.234, 2.5, 870], "note": [2, 1, 3]}, {"n": [1234, 2500, 870], "note": [2, 1, 3]}],
        ),
        ("x;y\n1.250;1\n3.125;2\n", [{"x": [1.25, 3.125], "y": [1, 2]}, {"x": [1250, 3125], "y": [1, 2]}]),
        ("x\ty\n1.200\t1\n987\t2\n", [{"x": [1.2, 987], "y": [1, 2]}, {"x": [1200, 987], "y": [1, 2]}]),
        ("x\ty\n1  2\n3\t4\n5\t6\n", [{"x": [1, 3, 5], "y": [2, 4, 6]}]),
    ],
)
def test_each_reading_that_an_error_offers_gives_its_values(saved, text, readings):
    path = saved(text, "y.txt")
    assert_equal([values(jb.read_data(path, **answer)) for answer in offered(path)], readings)


def test_one_answer_may_lead_to_another_question(saved):
    path = saved("0,05\n1,08\n2,50\n", "y.txt")
    assert offered(path) == [{"sep": ","}, {"decimal": ","}]
    assert values(jb.read_data(path, decimal=",")) == {"y": [0.05, 1.08, 2.5]}
    assert offered(path, sep=",") == [{"header": True}, {"header": False}]
    assert values(jb.read_data(path, sep=",", header=False)) == {"y": [[0, 5], [1, 8], [2, 50]]}


XY = {"x": [1, 3, 5], "y": [2, 4, 6]}


@pytest.mark.parametrize(
    ("text", "message", "mended", "expected"),
    [
        ("x,y\ncm,kg\n1,2\n3,4\n5,6\n", "line 2.*no row of units", ("cm,kg\n", ""), XY),
        ("Roots,May\nx,y\n1,2\n3,4\n5,6\n", "empty line below a title", ("May\n", "May\n\n"), XY),
        ("x,y\n1,2\n3,4\n5,6\nnote\n", "line 5: 1 values.*remove notes", ("note\n", ""), XY),
        (
            "x y\n1 2\n3\n5 6\n7 8\n",
            "line 3: 1 values.*Write NA",
            ("3\n", "3 NA\n"),
            {"y": [2, np.nan, 6, 8]},
        ),
        (
            "g,y\na,1\nb,c,2\nd,3\ne,4\n",
            "line 3: 3 values.*quote text",
            ("b,c", '"b,c"'),
            {"y": [1, 2, 3, 4]},
        ),
        ('g,y\n"a,1\nb,2\n', "line 2: a quotation mark", ('"a', '"""a"'), {"y": [1, 2]}),
        ("x,y\n1,2,3\n4,5,6\n", "2 names.*3 columns below. Give each", ("x,y", "x,y,z"), {"z": [3, 6]}),
        ("body mass y\n1 2\n3 4\n", "3 names.*quote any", ("body mass", '"body mass"'), {"y": [2, 4]}),
        ("Counts, May\nsite,2019,2020\nA,1,2\n", "put a # before", ("Counts", "# Counts"), {"2020": [2]}),
        ("Counts by site\n1 1\n3 4\n", "put a # before", ("Counts", "# Counts"), {"y": [[1, 1], [3, 4]]}),
        ("g,y\na,1\nb,2\nTotal,3\n", "line 4.*Remove it", ("Total,3\n", ""), {"y": [1, 2]}),
        ("g,y\na,1\nb,2\nTotal,3\n", "another label", ("Total", "c"), {"y": [1, 2, 3]}),
        ("y\n1\n\n3\n", "line 3 is empty.*Write NA", ("\n\n", "\nNA\n"), {"y": [1, np.nan, 3]}),
        ("\n1\n3\n", "line 1 is empty.*Write NA", ("\n1", "NA\n1"), {"y": [np.nan, 1, 3]}),
        ("1,1,0\n,,\n0,1,1\n", "line 2 is empty.*remove the", (",,\n", ""), {"y": [[1, 1, 0], [0, 1, 1]]}),
        ("1 0 1\n0 1\n1 1 1\n", "line 2: 2 values", ("\n0 1\n", "\n"), {"y": [[1, 0, 1], [1, 1, 1]]}),
        ("x,y\n1,2\n3,4?\n5,6\n7,8\n", "leave a missing one empty", ("4?", ""), {"y": [2, np.nan, 6, 8]}),
        ('{"y": [1, NA]}', "missing value as null", ("NA", "null"), {"y": [1, np.nan]}),
        ('{"y": 1, "y": 2}', "Keep one", ('"y": 1, ', ""), {"y": 2}),
        ("[[1, 2]]", 'Write {"y"', ("[[1, 2]]", '{"y": [1, 2]}'), {"y": [1, 2]}),
        ("11 1;\n10 1", "closing `;`", ("10 1", "10 1;"), {"y": [[1, 1], [1, 0]]}),
        ("list(y = c(1, ., 3))", "NA for a missing", (".", "NA"), {"y": [1, np.nan, 3]}),
        ("list(y = 1, y = 2)", "Drop one", ("y = 1, ", ""), {"y": 2}),
        ("list(y = 1, 2)", "a vector as c", ("1, 2", "c(1, 2)"), {"y": [1, 2]}),
        ("y <- c(1, 2", "unclosed bracket", ("2", "2)"), {"y": [1, 2]}),
        ("y <- rep(0, 2)", "write out the values", ("rep(0, 2)", "c(0, 0)"), {"y": [0, 0]}),
        ("y <- 1\ny <- 2", "Keep one", ("y <- 1\n", ""), {"y": 2}),
        ("x[] y[]\n1 2\n3\nEND", "write NA", ("3", "3 NA"), {"y": [2, np.nan]}),
        ("x[]\n1\ny[]\n2\nEND", "Put END after", ("1\n", "1\nEND\n"), {"x": [1], "y": [2]}),
        ("y[] y[]\n1 2\nEND", "rename one", ("y[] y", "x[] y"), {"y": [2]}),
        ("y[,0] y[,1]\n1 2\nEND", "others from 1", ("y[,0] y[,1]", "y[,1] y[,2]"), {"y": [[1, 2]]}),
        (
            "list(y = structure(c(1, 2, 3, 4), .Dim = c(2, 2)))",
            r"by rows\), write list\(Y = structure\(.Data",
            ("(c(", "(.Data = c("),
            {"y": [[1, 2], [3, 4]]},
        ),
        (
            "list(y = structure(c(1, 2, 3, 4), .Dim = c(2, 2)))",
            r"by columns\), write structure\(c\(...\), dim",
            (".Dim", "dim"),
            {"y": [[1, 3], [2, 4]]},
        ),
    ],
)
def test_a_file_mended_as_its_error_says_gives_its_values(saved, text, message, mended, expected):
    with pytest.raises(jb.DataError, match=message):
        values(saved(text, "y.txt"))
    found = values(saved(text.replace(*mended), "y.txt"))
    assert_equal({name: found[name] for name in expected}, expected)


def test_a_column_of_rare_notes_is_not_taken_for_numbers(read):
    assert read("y,note\n1,wet\n2,NA\n3,NA\n4,NA\n")["y"].tolist() == [1, 2, 3, 4]


def test_a_short_row_of_values_is_not_skipped_as_a_title(read):
    with pytest.raises(jb.DataError, match="line 1"):
        read("a,1,2\n\nb,3,n.d.,5\nc,6,7,8\nd,9,1,2\ne,3,4,5\n")


def test_a_note_does_not_change_how_numbers_are_read(read):
    frame = read('y,note\n1.234,a\n2.500,"2,3"\n870,b;c\n')
    assert frame.to_dict("list") == {"y": [1.234, 2.5, 870], "note": ["a", "2,3", "b;c"]}


@pytest.fixture
def workbook(tmp_path):
    def save(rows):
        pd.DataFrame(rows).to_excel(tmp_path / "y.xlsx", header=False, index=False)
        return tmp_path / "y.xlsx"

    return save


@pytest.mark.parametrize("width", [1, 3])
def test_an_empty_row_among_a_workbooks_numbers_is_not_dropped(workbook, width):
    def rows(gap):
        return [[cell] * width for cell in (1.5, 2.5, gap, 4.5)]

    with pytest.raises(jb.DataError, match=r"line 3 is empty.*Write NA"):
        jb.read_data(workbook(rows(None)))
    assert_equal(jb.read_data(workbook(rows("NA")))["y"], np.squeeze(rows(np.nan)))


def test_the_decimal_mark_of_a_workbook_is_for_its_text_and_leaves_its_numbers(workbook):
    path = workbook([["x", "y"], ["1,234", 1.234], ["2,500", 2.125]])
    assert [values(jb.read_data(path, **answer)) for answer in offered(path)] == [
        {"x": [1.234, 2.5], "y": [1.234, 2.125]},
        {"x": [1234, 2500], "y": [1.234, 2.125]},
    ]


@pytest.mark.parametrize("options", [{"header": 0}, {"sep": r"\s+"}, {"decimal": ";"}])
def test_an_answer_that_means_something_else_in_pandas_is_refused(saved, options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` is"):
        jb.read_data(saved("x,y\n1,2\n"), **options)
