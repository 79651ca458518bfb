import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from jagsbridge.report.nodes import node_names, nodes_in


@pytest.fixture
def posterior():
    rng = np.random.default_rng(0)
    return xr.Dataset(
        {
            "a": (("chain", "draw"), rng.normal(size=(2, 5))),
            "beta": (("chain", "draw", "plant"), rng.normal(size=(2, 5, 2))),
            "Y": (("chain", "draw", "plant", "week"), rng.normal(size=(2, 5, 2, 3))),
        },
        {"plant": ["ID7", "ID 8"], "week": [2, 4, 6]},
    )


def test_cells_are_named_in_c_order(posterior):
    assert node_names(posterior["a"]) == ["a"]
    assert node_names(posterior["Y"])[:4] == ["Y[ID7,2]", "Y[ID7,4]", "Y[ID7,6]", "Y[ID 8,2]"]


def test_an_axis_without_labels_counts_from_one():
    array = xr.DataArray(np.zeros((1, 1, 2)), dims=("chain", "draw", "i"), name="b")
    assert node_names(array) == ["b[1]", "b[2]"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (pd.to_datetime(["2020-03-01"]), "2020-03-01"),
        (pd.to_datetime(["2020-03-01 06:30"]), "2020-03-01 06:30:00"),
        (pd.to_datetime(["2020-03-01"]).tz_localize("Europe/Oslo"), "2020-03-01"),
        (pd.Index([("north", 2)], tupleize_cols=False), "(north,2)"),
        (pd.Index([2.0]), "2"),
        (pd.Index([0.1], dtype="float32"), "0.1"),
        (pd.period_range("2020Q1", periods=1, freq="Q"), "2020Q1"),
    ],
)
def test_labels_read_as_people_write_them(labels, expected):
    array = xr.DataArray(np.zeros((1, 1, 1)), {"i": labels}, ("chain", "draw", "i"), name="b")
    assert node_names(array) == [f"b[{expected}]"]


@pytest.mark.parametrize("positions", [[8, 0], np.array([8, 0]), slice(8, None, -8)])
def test_take_keeps_names_and_draws_together(posterior, positions):
    nodes = nodes_in(posterior).take(positions)
    assert nodes.names == ["Y[ID 8,6]", "a"]
    np.testing.assert_array_equal(nodes.draws()[0], posterior["Y"][..., 1, 2])


def test_taking_nothing_gives_no_draws(posterior):
    assert nodes_in(posterior).take([]).draws().shape == (0, 2, 5)


def test_only_cells_that_are_always_nan_are_left_out(posterior):
    posterior["Y"][:, :, 0, :] = np.nan
    posterior["Y"][1, 4, 0, 1] = 1.0
    assert nodes_in(posterior[["Y"]]).names[:2] == ["Y[ID7,4]", "Y[ID 8,2]"]


def test_naming_nodes_loads_no_heavy_library():
    code = "import sys, jagsbridge.report.nodes; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"arviz", "matplotlib", "statsmodels", "scipy.stats"} & set(loaded.split())
