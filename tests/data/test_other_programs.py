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
from jagsbridge.data.mark import read_mark
from jagsbridge.data.sources import gather
from jagsbridge.data.stata import read_stata
from jagsbridge.starts.inits import sets_in


@pytest.mark.parametrize("name", ["birds.inp", "birds.txt"])
def test_mark_gives_a_row_for_each_animal(read, name):
    data = read("/* two groups */\n1101 1 0;\n0010 0 2; /* twins */\n", name)
    assert {key: value.tolist() for key, value in data.items()} == {
        "y": [[1, 1, 0, 1], [0, 0, 1, 0], [0, 0, 1, 0]],
        "first": [1, 3, 3],
        "group": [1, 2, 2],
    }


def test_marks_states_gaps_covariates_and_losses(read):
    with pytest.warns(jb.JagsBridgeWarning, match="not released"):
        data = read("/* 1 */ B.A 1 2 0.5;\n/* 2 */ 0A0 -1 7 1.5;", "birds.inp")
    assert_array_equal(data["y"], [[2, np.nan, 1], [0, 1, 0]])
    assert data["covariates"].tolist() == [[2, 0.5], [7, 1.5]] and "group" not in data
    assert (data["states"].tolist(), data["removed"].tolist()) == (["A", "B"], [0, 1])


def test_groups_in_doubt_are_asked_for(saved):
    path = saved("11 3 2;\n10 5 0;\n", "birds.inp")
    with pytest.raises(jb.DataError, match="n_groups=K"):
        jb.read_data(path)
    assert np.bincount(jb.read_data(path, n_groups=2)["group"].astype(int)).tolist() == [0, 8, 2]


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


def test_a_file_of_initial_values_has_a_list_for_each_chain(saved, check, run):
    path = saved("list(a = 0.1)\nlist(a = 0.9)\n", "inits.txt")
    assert sets_in(path) == sets_in([path]) == [{"a": 0.1}, {"a": 0.9}]
    code = "a ~ dunif(0, 1); y ~ dnorm(a, 1)"
    check(code, {"y": 0.4}, inits=path)
    with pytest.raises(jb.DataError, match=r"chain 2, .* a is 0\.9"):
        run(code.replace("0, 1", "0, 0.5"), {"y": 0.4}, "a", inits=path)
    with pytest.raises(ValueError, match="set n_chains to 2"):
        run(code, {"y": 0.4}, "a", inits=path, n_chains=3)
