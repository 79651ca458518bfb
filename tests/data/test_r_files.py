import contextlib
import itertools

import numpy as np
import pandas as pd
import pytest
import rdata
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

from jagsbridge.data.files import read_data
from jagsbridge.data.r_text import parse_bugs_data, parse_dump
from jagsbridge.data.sources import gather
from jagsbridge.errors import DataError, JagsBridgeWarning

BY_ROWS = [[1, 2, 3], [4, 5, 6]]
BY_COLUMNS = [[1, 3, 5], [2, 4, 6]]

any_array = arrays(np.float64, array_shapes(max_dims=4, max_side=3), elements=st.floats(allow_infinity=False))
any_comma = st.sampled_from([",", ", ", " ,\n", ",\r\n\t", ", # a note (1, 2)\n"])


def spelled(cells, comma):
    return comma.join("NA" if np.isnan(cell) else repr(float(cell)) for cell in cells)


def positions(shape):
    """Every subscript, the last one running fastest."""
    return list(itertools.product(*map(range, shape)))


@given(any_array, any_comma, st.sampled_from([".Dim = c({})", "dim = c({})", ".Dim = as.integer(c({}))"]))
def test_any_array_survives_an_r_dump(array, comma, dim):
    cells = spelled([array[at[::-1]] for at in positions(array.shape[::-1])], comma)
    text = f'"a.b" <-\nstructure(c({cells}), {dim.format(comma.join(map(str, array.shape)))})'
    assert_array_equal(parse_dump(text, "f")["a.b"], array, strict=True)


@given(any_array, any_comma)
def test_any_array_survives_a_winbugs_list(array, comma):
    cells = spelled([array[at] for at in positions(array.shape)], comma).upper()
    text = f"list(Y = structure(.Data = c({cells}), .Dim = c({comma.join(map(str, array.shape))})))"
    assert_array_equal(parse_bugs_data(text, "f")[0]["Y"], array, strict=True)


@given(any_array, st.randoms(use_true_random=False), st.sampled_from(["", "END", "END\n\n"]))
def test_any_array_survives_the_rectangular_format(array, random, end):
    columns = positions(array.shape[1:])
    random.shuffle(columns)
    header = " ".join("Y[" + "".join(f",{at + 1}" for at in column) + "]" for column in columns)
    rows = [spelled([row[column] for column in columns], "\t") for row in array]
    assert_array_equal(parse_bugs_data("\n".join([header, *rows, end]), "f")[0]["Y"], array, strict=True)


PIECES = """list( c( structure( ) ) , , x= x<- .Data= .Dim= dim= class=
    1 2L 1:3 -1e9 NA NULL 'a' " x[] Y[,2] END { } #"""


@given(st.lists(st.sampled_from([*PIECES.split(), " ", "\n"]), max_size=20).map("".join))
def test_nonsense_raises_nothing_but_data_errors(text):
    for parse, opening in itertools.product([parse_dump, parse_bugs_data], ["", "x <- ", "list(x = "]):
        with contextlib.suppress(DataError):
            parse(opening + text, "f")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Y <- structure(1:6, dim = 2:3)", BY_COLUMNS),
        ("`Y` = structure(c(1, 2, 3, 4, 5, 6), .Dim = c(2, 3));", BY_COLUMNS),
        ("data <- list(Y = structure(1:6, .Dim = c(2L, 3L)))", BY_COLUMNS),
        ("list(Y = structure(1:6, dim = c(2L, 3L)))", BY_COLUMNS),
        ("list(Y = structure(1:6, .Dim = 2:3))", BY_COLUMNS),
        ("Data\nlist(\n # rats\n Y = structure(\n.Data = c(1,2,3,4,5,6),\n.Dim = c(2,3)))", BY_ROWS),
        ("Y[,1] Y[,2] Y[,3]\n1 2 3\n4 5 6\nEND", BY_ROWS),
        ("Y <- c(TRUE, FALSE, NA, NA_real_, -2L, \u22121e2)", [1, 0, np.nan, np.nan, -2, -100]),
        ("Y <- c(3:1, 7)", [3, 2, 1, 7]),
    ],
)
def test_each_dialect_is_read_in_its_own_order(read, text, expected):
    assert_array_equal(read(text)["Y"], expected)


@pytest.mark.parametrize(
    "text",
    ["d <- list(Y = structure(.Data = 1:6, .Dim = c(2, 3)))", "list(Y = structure(1:6, .Dim = c(2, 3)))"],
)
def test_a_matrix_whose_order_is_unclear_is_refused(read, text):
    with pytest.raises(DataError, match=r"line 1.*order is unclear"):
        read(text)


def test_winbugs_spelling_in_an_assignment_is_read_as_jags_reads_it_with_a_warning(read):
    with pytest.warns(JagsBridgeWarning, match="by columns"):
        assert_array_equal(read("Y <- structure(.Data = 1:6, .Dim = c(2, 3))")["Y"], BY_COLUMNS)


def test_names_and_factors_become_labels_and_levels(saved):
    text = """
        m <- structure(1:4, .Dim = c(2L, 2L), .Dimnames = list(NULL, c("PCR", "IgG")))
        v <- c(north = 1, `far south` = 2)
        f <- structure(c(2L, NA, 1L), levels = c("low", "high"), class = "factor")
        s <- c("b\\"", NA, "\\u00e9")
    """
    inputs = gather(saved(text))
    assert (inputs["m"].axes[0], inputs["m"].axes[1].tolist()) == (None, ["PCR", "IgG"])
    assert inputs["v"].axes[0].tolist() == ["north", "far south"]
    assert_array_equal(inputs["f"].values, [2, np.nan, 1])
    assert (inputs["f"].levels.tolist(), inputs["s"].levels.tolist()) == (["low", "high"], ['b"', "é"])


def test_a_lone_data_frame_offers_its_columns(saved):
    text = """d <- structure(list(y = c(1.5, 2), day = structure(c(1, 2), class = "Date")),
        class = "data.frame", row.names = c(NA, -2L), .internal.selfref = <pointer: 0x55d0>)"""
    inputs = gather(saved(text))
    assert inputs["y"].values.tolist() == [1.5, 2]
    with pytest.raises(DataError, match="dates"):
        inputs["day"]


@pytest.mark.parametrize(
    "code",
    ["function(a, b = 2) {\n n <- a[[1]]$z; n %in% b\n}", "y ~ a + b", "quote(f(x))", "1+2i", "NULL",
     "rep(0, 3)", "1:3 + 1", "list(1, 2)", "<environment>", "c(1, n)", "1:999999999999"],
)  # fmt: skip
def test_r_code_is_not_run_and_matters_only_when_used(saved, code):
    inputs = gather(saved(f"x <- {code}\nn <- 5\n"))
    assert inputs["n"].values == 5
    with pytest.raises(DataError, match="`x` cannot be used as data"):
        inputs["x"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x <- c(1, 2,\n3 4)", "line 2: '3 4' is not a number"),
        ("x <- c(1, 2)\nx[2] <- 5", "line 2: cannot read"),
        ("x <- c(1, 2)\nx$a <- 5", "line 2: cannot read"),
        ("x <- c(1, 2", "ends in the middle"),
        ("x <- structure(1:5, dim = 2:3)", "line 1: `x` has 5 values.*need 6"),
        ("x <- " + "list(" * 2000 + ")" * 2000, "nested too deeply"),
        ("list(a = 1\n b = 2)", "line 2: cannot read"),
        ("list(a = 1, a = 2)", "`a` is in this list twice"),
        ("list(a = 1, 2)", "no name"),
        ("x[] y[]\n1 2\n3\n4 5 6\nEND", "line 3: 1 values for 2 columns"),
        ("x[] y[]\n1 2\n3 ?\nEND", r"line 3: '\?' is not a number"),
        ("x[] x[]\n1 2\nEND", "two columns"),
        ("x[]\n1\nEND\n2\n", "line 4: cannot read"),
        (b"\x1f\x8bdamaged", "R data file"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_broken_file_is_refused_with_its_line(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text)


SECTIONS = """
Data list(N = 2)  # the size
x[]
1
2
END
INITS (chain 1)
list(a = 0, .RNG.name = "base::Wichmann-Hill", .RNG.seed = 7)
chain 2:
list(a = 1)
"""


def test_blocks_after_a_model_come_in_order_without_their_headings():
    blocks = parse_bugs_data(SECTIONS, "model.bug")
    assert [list(block) for block in blocks] == [["N"], ["x"], ["a", ".RNG.name", ".RNG.seed"], ["a"]]
    assert [block.inits for block in blocks] == [False, False, True, True]
    assert blocks[2][".RNG.name"] == "base::Wichmann-Hill"
    assert parse_bugs_data("\n# nothing here", "model.bug") == []
    with pytest.raises(DataError, match=r"model\.bug, line 12"):
        parse_bugs_data("\n" * 11 + "list(a = c(1,, 2))", "model.bug")


def test_initial_values_in_a_data_file_are_not_taken_for_data(read):
    with pytest.warns(JagsBridgeWarning, match="initial values"):
        assert list(read(SECTIONS)) == ["N", "x"]


def test_two_lists_may_not_disagree(saved):
    inputs = gather(saved("list(N = 2, a = 0)\nlist(N = 2, a = 1)"))
    assert inputs["N"].values == 2
    with pytest.raises(DataError, match="twice"):
        inputs["a"]


def test_a_workspace_keeps_shapes_and_missing_values(tmp_path):
    counts = np.ma.array([1, 2], mask=[False, True], dtype=np.int32)
    objects = {"Y": np.array(BY_ROWS, dtype=float), "n": counts, "N": 2, "z": np.array([1j])}
    rdata.write_rda(tmp_path / "d.RData", objects)
    inputs = gather(tmp_path / "d.RData")
    assert inputs["Y"].values.tolist() == BY_ROWS
    assert_array_equal(inputs["n"].values, [1, np.nan])
    assert inputs["N"].values.tolist() == 2
    with pytest.raises(DataError, match="neither real numbers nor text"):
        inputs["z"]


@pytest.mark.parametrize("compression", ["gzip", "bzip2", "xz", None])
def test_an_rds_file_holds_a_frame_a_list_or_an_array(tmp_path, compression):
    def round_trip(value):
        rdata.write_rds(tmp_path / "y.rds", value, compression=compression)
        return read_data(tmp_path / "y.rds")

    frame = round_trip(pd.DataFrame({"g": pd.Categorical(["a", "b"], ["b", "a"]), "y": [1.5, np.nan]}))
    assert gather(frame)["g"].values.tolist() == [2, 1]
    assert_array_equal(frame["y"], [1.5, np.nan])
    assert round_trip({"N": 3}) == {"N": 3}
    assert round_trip(np.array([1.0, 2.0]))["y"].tolist() == [1, 2]
