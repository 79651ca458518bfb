"""Files of MARK and Stata, and R's and WinBUGS's less usual ones."""

import gzip
import io
import struct

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import jagsbridge as jb
from jagsbridge.data.files import read_stata
from jagsbridge.data.mark import read_mark
from jagsbridge.data.sources import gather
from jagsbridge.starts.inits import sets_in


@pytest.mark.parametrize("name", ["birds.inp", "birds.txt"])
def test_mark_gives_a_row_for_each_animal(read, name):
    data = read("/* two groups */\n1101 1 0;\n0010 0 2; /* twins */\n", name)
    assert {key: value.tolist() for key, value in data.items()} == {
        "y": [[1, 1, 0, 1], [0, 0, 1, 0], [0, 0, 1, 0]],
        "first": [1, 3, 3],
        "group": [1, 2, 2],
    }


def test_marks_states_gaps_covariates_and_losses(saved):
    with pytest.warns(jb.JagsBridgeWarning, match="not released"):
        data = jb.read_data(saved("/* 1 */ B.A 1 2 0.5;\n/* 2 */ 0A0 -1 7 1.5;", "birds.inp"), n_groups=1)
    assert_array_equal(data["y"], [[2, np.nan, 1], [0, 1, 0]])
    assert data["covariates"].tolist() == [[2, 0.5], [7, 1.5]] and "group" not in data
    assert (data["states"].tolist(), data["removed"].tolist()) == (["A", "B"], [0, 1])


def test_groups_in_doubt_are_asked_for(saved):
    path = saved("11 3 2;\n10 5 0;\n", "birds.inp")
    with pytest.raises(jb.DataError, match="n_groups=K"):
        jb.read_data(path)
    assert np.bincount(jb.read_data(path, n_groups=2)["group"].astype(int)).tolist() == [0, 8, 2]


def test_a_whole_covariate_is_not_taken_for_a_group(saved):
    path = saved("1010 1 23; 0110 1 31; 1100 0 27; 1001 1 25;", "birds.inp")
    with pytest.raises(jb.DataError, match=r"n_groups=K.*from 1 to 2"):
        jb.read_data(path)
    assert jb.read_data(path, n_groups=1)["covariates"].tolist() == [[23], [31], [25]]


def test_a_short_mark_file_may_end_in_ctrl_z(read):
    assert read(b"10 1;\r\n11 1;\r\n\x1a", "birds.inp")["y"].tolist() == [[1, 0], [1, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("11 1;\n101 1;", "line 2: `101 1`.*MARK"),
        ("11 1;\n\n10 1", "line 3"),
        ("Nest Survival Group=1;\n1 35 35 0 1;", "nest survival"),
        ("11 1e12;", "limit is 50,000,000"),
        ("11 0.5;", "whole counts"),
    ],
)
def test_a_faulty_mark_file_is_refused(read, text, message):
    with pytest.raises(jb.DataError, match=message):
        read(text, "birds.inp")


@given(
    st.lists(
        st.tuples(st.lists(st.integers(0, 3), min_size=3, max_size=3), st.integers(0, 3), st.integers(1, 3)),
        min_size=1,
    ),
    st.sampled_from([";\n", " ; ", ";\n/* 11 1; */\n"]),
)
def test_any_mark_file_gives_its_animals_back(records, ending):
    text = "".join(
        f"{''.join(map(str, history))} {first}\t{second}{ending}" for history, first, second in records
    )
    animals = [
        (history, group) for history, *counts in records for group in (1, 2) for _ in range(counts[group - 1])
    ]
    data = read_mark(text, "birds.inp", 2)
    assert list(zip(data["y"].tolist(), data["group"].tolist(), strict=True)) == animals


def as_stata(frame, **options):
    frame.to_stata(file := io.BytesIO(), write_index=False, **options)
    return file.getvalue()


@pytest.mark.parametrize("version", [114, 118])
def test_statas_labels_make_a_factor_but_zeros_and_ones_stay(saved, version):
    frame = pd.DataFrame({"died": [1, 0, 1], "dose": [3, 1, 2], "age": [9, 30, 41], "id": ["a", "b", "c"]})
    labels = {"died": {0: "no", 1: "yes"}, "dose": {1: "low", 2: "mid", 3: "high"}, "age": {9: "child"}}
    inputs = gather(saved(as_stata(frame, version=version, value_labels=labels), "trial.dta"))
    assert {name: inputs[name].values.tolist() for name in labels} == frame[list(labels)].to_dict("list")
    assert inputs["dose"].levels.tolist() == ["low", "mid", "high"]


@pytest.mark.parametrize(
    ("codes", "labels", "levels"),
    [
        ([1, 3, 4, 5, 5, 3], dict(enumerate("abcde", 1)), list("abcde")),
        ([2, np.nan, 1], {1: "a", 2: "b", 99: "refused"}, ["a", "b"]),
        ([1, 2, 3], {1: "low", 2: "low", 3: "high"}, None),
        ([0, 2, 1], {0: "none", 1: "one", 2: "two"}, None),
        ([10, 20, 10], {10: "a", 20: "b"}, None),
    ],
)
def test_a_model_sees_statas_own_codes(saved, codes, labels, levels):
    y = gather(saved(as_stata(pd.DataFrame({"y": codes}), value_labels={"y": labels}), "trial.dta"))["y"]
    assert_array_equal(y.values, codes)
    assert (y.levels if y.levels is None else y.levels.tolist()) == levels


@given(st.lists(st.floats(-1e300, 1e300) | st.just(np.nan), min_size=1))
def test_any_numbers_come_back_from_stata(values):
    assert_array_equal(read_stata(as_stata(pd.DataFrame({"y": values})), "y.dta")["y"], values)


def workspace(**objects):
    """An .RData file, from each object's bytes in R's serialisation."""
    entries = (
        struct.pack(">4i", 0x402, 1, 0x40009, 1) + name.encode() + value for name, value in objects.items()
    )
    return gzip.compress(
        b"RDX2\nX\n" + struct.pack(">3i", 2, 0x40500, 0x20300) + b"".join(entries) + struct.pack(">i", 254)
    )


def test_numbers_are_read_from_a_workspace_with_a_raw_vector(read):
    numbers = struct.pack(">2i2d", 14, 2, 1.5, 2.5)
    assert read(workspace(r=struct.pack(">2i3B", 24, 3, 1, 0, 255), y=numbers))["y"].tolist() == [1.5, 2.5]
    with pytest.raises(jb.DataError, match=r"not data.*load\(.*save\(y, x"):
        read(workspace(e=struct.pack(">i", 247), y=numbers))


def compact(kind, type_code, state):
    """An object in the short form that R gives to `a:b` and to `as.character(numbers)`."""
    pair, end = struct.pack(">i", 2), struct.pack(">i", 254)
    symbols = [struct.pack(">3i", 1, 0x40009, len(name)) + name for name in (kind, b"base")]
    info = b"".join(pair + item for item in (*symbols, struct.pack(">3i", 13, 1, type_code))) + end
    return struct.pack(">i", 238) + info + state + end


def test_rs_falling_sequence_is_whole(read):
    ten_to_one = compact(b"compact_intseq", 13, struct.pack(">2i3d", 14, 3, 10, 10, -1))
    assert read(workspace(y=ten_to_one))["y"].tolist() == list(range(10, 0, -1))


@pytest.mark.parametrize(
    ("numbers", "texts"),
    [
        (struct.pack(">2i2d", 14, 2, 1.5, np.nan), ["1.5", None]),
        (struct.pack(">4i", 13, 2, -(2**31), 100_000), [None, "100000"]),
    ],
)
def test_rs_numbers_as_text_keep_their_missing_values(read, numbers, texts):
    state = struct.pack(">i", 2) + numbers + struct.pack(">3i", 13, 1, 0)
    assert read(workspace(s=compact(b"deferred_string", 16, state)))["s"].tolist() == texts


def test_a_file_of_initial_values_has_a_list_for_each_chain(saved, check, run):
    path = saved("list(a = 0.1)\nlist(a = 0.9)\n", "inits.txt")
    assert sets_in(path) == sets_in([path]) == [{"a": 0.1}, {"a": 0.9}]
    code = "a ~ dunif(0, 1); y ~ dnorm(a, 1)"
    check(code, {"y": 0.4}, inits=path)
    with pytest.raises(jb.DataError, match=r"chain 2, .* a is 0\.9"):
        run(code.replace("0, 1", "0, 0.5"), {"y": 0.4}, "a", inits=path)
    with pytest.raises(ValueError, match="set n_chains to 2"):
        run(code, {"y": 0.4}, "a", inits=path, n_chains=3)
