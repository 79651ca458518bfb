import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jagsbridge.data.files import read_data


def test_r_and_winbugs_files_give_what_r_reads(reference_data):
    answers = sorted(reference_data.glob("formats/*.expected.json"))
    assert answers
    for answer in answers:
        expected = json.loads(answer.read_text())
        data = read_data(str(answer).removesuffix(".expected.json"))
        assert data.keys() == expected.keys()
        for name, value in data.items():
            if np.asarray(value).dtype == object:
                assert value.tolist() == expected[name]
            else:
                assert_allclose(
                    np.asarray(value), np.array(expected[name], dtype=float), rtol=1e-13, strict=True
                )


def test_rectangular_files_give_their_rows(reference_data):
    folder = reference_data / "formats"
    fev = read_data(folder / "fev.txt")
    columns = np.column_stack([fev["Age"], fev["FEV"], fev["Smoke"]])
    assert_array_equal(columns, np.loadtxt(folder / "fev.txt", skiprows=1))
    rows = np.genfromtxt(folder / "interleukin.txt", skip_header=1, max_rows=31)
    assert_array_equal(read_data(folder / "interleukin.txt")["y"], rows)
    mixed = read_data(folder / "lymphedema_mixed.txt")
    assert (mixed["Xtinv"].tolist(), mixed["n"].tolist()) == ([[0, 1], [1, -1]], [477, 734])


@pytest.mark.parametrize("name", ["regression", "fertilizer", "germination"])
def test_the_textbook_tables_read_as_pandas_reads_them(reference_data, name):
    path = reference_data / "r-book" / f"{name}.txt"
    pd.testing.assert_frame_equal(read_data(path), pd.read_csv(path, sep="\t"))
