import datetime as dt
import enum
import os
import resource
import subprocess
import sys
import tracemalloc
import uuid
import zlib
from decimal import Decimal
from zoneinfo import ZoneInfo

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from jagsbridge import DataError, JagsBridgeWarning
from jagsbridge.report.nodes import node_names
from jagsbridge.storage import netcdf
from jagsbridge.storage.netcdf import read, write

DAYS = pd.date_range("2021-03-27", periods=3)
MIXED = [
    *[1, "1", 2.5, None, pd.NA, 2**80, b"\xff", ("a", (2, 3)), np.inf, uuid.UUID(int=5), dt.time(6, 30)],
    *[dt.datetime(2020, 1, 2, 3), pd.Timestamp("2021-10-31 01:30:00.000000001Z").tz_convert("Europe/Oslo")],
    *[dt.timedelta(1, 2, 3), pd.Timedelta(5), pd.Period("2020-03"), pd.Interval(0, 1)],
]
LABELS = {
    "str": pd.Index(["ID7", "å/ø", "", "nul\0"]),
    "int": pd.Index([5, 3, 2**62]),
    "float": pd.Index([0.1, np.nan, 2.0]),
    "bool": pd.Index([True, False]),
    "mixed": pd.Index(MIXED, dtype=object),
    "tuples": pd.Index([("a", 1), ("b", 2)], tupleize_cols=False),
    "multi": pd.MultiIndex.from_product([["b", "a"], DAYS], names=["site", "day"]),
    "datetime": DAYS.as_unit("s"),
    "zoned": pd.date_range("2021-03-27", periods=3, tz=ZoneInfo("Europe/Oslo")),
    "offset": DAYS.tz_localize(dt.timezone(dt.timedelta(hours=5.5))),
    "utc": DAYS.tz_localize("UTC").insert(1, pd.NaT),
    "date": pd.Index(DAYS.date),
    "period": pd.period_range("2020Q1", periods=3, freq="Q-MAR"),
    "timedelta": pd.to_timedelta([1, 2], unit="h"),
    "interval": pd.interval_range(0, 3, closed="left"),
    "categorical": pd.CategoricalIndex(["low", "high"], ["unused", "low", "high"], ordered=True),
    "binned": pd.CategoricalIndex(pd.cut([1, 5], [0, 2, 9])),
    "nullable": pd.Index([1, None, 2**62 + 1], dtype="Int64"),
    "nullable_text": pd.Index(["a", None], dtype="string"),
    "arrow": pd.Index([1, 2], dtype="int32[pyarrow]"),
    "decimal": pd.Index([Decimal("1.10"), Decimal("2")]),
    "range": pd.RangeIndex(1, 7, 2),
    "empty": pd.Index([], dtype=object),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


def tree_with(labels=(1, 2), dim="plant", name="alpha"):
    if isinstance(labels, pd.MultiIndex):
        coords = xr.Coordinates.from_pandas_multiindex(labels, dim)
    else:
        coords = {dim: pd.Index(labels) if isinstance(labels, tuple) else labels}
    draws = np.random.default_rng(0).normal(size=(2, 20, len(labels)))
    posterior = xr.Dataset({name: (("chain", "draw", dim), draws)}, coords)
    return xr.DataTree.from_dict({"posterior": posterior.assign_coords(chain=[0, 1], draw=range(20))})


@pytest.mark.parametrize("kind", LABELS)
def test_labels_survive_and_arviz_still_summarises(path, kind):
    labels = LABELS[kind]
    named = labels if kind == "multi" else labels.rename(("any", 1))
    tree = tree_with(labels)
    write(path, tree, {}, {}, {"rows/1": named})
    loaded, _, _, indexes = read(path)
    pd.testing.assert_index_equal(indexes["rows/1"], named, exact=True)
    assert list(map(repr, indexes["rows/1"])) == list(map(repr, named))
    before, after = tree["posterior/alpha"], loaded["posterior/alpha"]
    pd.testing.assert_index_equal(after.indexes["plant"], before.indexes["plant"], exact=True)
    np.testing.assert_array_equal(after, before)
    assert node_names(after) == node_names(before)
    with az.from_netcdf(path) as opened:
        assert opened["posterior/alpha"].shape == before.shape
        if len(labels):
            means = az.summary(opened, kind="stats", round_to="none")["mean"]
            np.testing.assert_allclose(means, before.values.mean(axis=(0, 1)))


def test_labels_of_a_users_own_class_become_text_with_a_warning(path):
    colour = enum.Enum("Colour", "red")
    with pytest.warns(JagsBridgeWarning, match="Colour"):
        write(path, tree_with(), {}, {}, {"i": pd.Index([colour.red])})
    assert list(read(path)[3]["i"]) == ["Colour.red"]


@pytest.mark.parametrize("name", ["tau.c", "dry mass ", ".hidden", "jagsbridge", "größe"])
def test_awkward_names_survive(path, name):
    tree = tree_with(dim=f"{name} 2", name=name)
    write(path, tree, {}, {}, {})
    xr.testing.assert_identical(read(path)[0], tree)


def test_attributes_scalars_text_and_bare_dimensions_survive(path):
    attrs = {"seed": 2**100, "dic": True, "none": None, "inits": {"a": [1]}, "scale_factor": 2, "by": "JAGS"}
    variables = {"N": 9, "ok": (("mg/l", "mg_l"), [[True, False]], attrs), "f": ("mg_l", ["a", "bc"])}
    data = xr.Dataset(variables, {"day": ("mg_l", DAYS[:2].to_numpy())}, attrs)
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), "constant_data": data, "a/b": xr.Dataset()})
    write(path, tree, {}, {}, {})
    xr.testing.assert_identical(read(path)[0], tree)
    with az.from_netcdf(path) as opened:
        assert opened["constant_data"].attrs["by"] == "JAGS"


def test_header_and_arrays_come_back_exactly(path):
    header = {"seed": 2**127, "none": None, "model": "y ∼ \0\n" * 50_000, "nested": [{"a": 0.1}]}  # noqa: RUF001
    arrays = {
        "chain/1/.RNG.state": np.array([1, -2], dtype=np.int8),
        "scalar": np.array(np.nan),
        "": np.empty((0, 3)),
        "flags": np.array([True, False]),
        "fortran": np.asfortranarray(np.arange(24.0).reshape(2, 3, 4)),
    }
    write(path, xr.DataTree(), header, arrays, {})
    _, loaded_header, loaded, _ = read(path)
    assert loaded_header == header
    assert list(loaded) == list(arrays)
    for key, array in arrays.items():
        np.testing.assert_array_equal(loaded[key], array, strict=True)


def test_a_long_range_takes_no_room(path):
    write(path, xr.DataTree(), {}, {}, {"rows": pd.RangeIndex(1_000_000)})
    assert path.stat().st_size < 50_000


def test_saving_and_loading_each_take_room_for_one_copy_of_the_draws(path):
    draws = np.arange(6_000_000.0).reshape(2, 2000, 1500)
    tree = xr.DataTree.from_dict({"posterior": xr.Dataset({"mu": (("chain", "draw", "i"), draws)})})
    tracemalloc.start()
    try:
        write(path, tree, {}, {}, {})
        loaded = read(path)[0]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.3 * draws.nbytes
    assert np.array_equal(loaded["posterior/mu"], draws)


def test_a_loaded_file_can_be_overwritten_and_keeps_its_permissions(path):
    write(path, tree_with(), {"n": 1}, {}, {})
    path.chmod(0o600)
    tree = read(path)[0]
    write(path, tree, {"n": 2}, {}, {})
    assert read(path)[1] == {"n": 2}
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch, failure):
    def fail(_):
        raise failure

    write(path, tree_with(), {"n": 1}, {}, {})
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        write(path, tree_with(), {"n": 2}, {}, {})
    assert list(path.parent.iterdir()) == [path]
    assert read(path)[1] == {"n": 1}


def test_saving_to_a_missing_folder_names_it(path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        write(path / "fit.nc", tree_with(), {}, {}, {})


def test_a_changed_byte_anywhere_or_a_lost_end_is_reported_as_damage(path):
    write(path, tree_with(("a", "b")), {}, {}, {})
    good = path.read_bytes()
    places = [*range(0, len(good) - 32, 211), len(good) - 33]
    flipped = [good[:i] + bytes([good[i] ^ 1]) + good[i + 1 :] for i in places]
    for content in [*flipped, good[:-33], good[: len(good) // 2]]:
        path.write_bytes(content)
        with pytest.raises(DataError, match="damaged"):
            read(path)


def test_missing_and_foreign_files_are_told_apart(path):
    with pytest.raises(DataError, match="No such file"):
        read(path)
    for make in [
        path.touch,
        lambda: path.write_text("a,b\n"),
        lambda: tree_with().to_netcdf(path, engine="h5netcdf"),
    ]:
        make()
        with pytest.raises(DataError, match="not a fit saved by jagsbridge"):
            read(path)


def test_a_newer_format_asks_for_an_upgrade(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(netcdf, "FORMAT_VERSION", 2)
        write(path, tree_with(), {}, {}, {})
    with pytest.raises(DataError, match=r"format 2.*Upgrade"):
        read(path)


@pytest.mark.parametrize("room", [10, 3000, 12_000, 100_000])
def test_a_full_disk_raises_an_error_and_keeps_the_old_file(path, room):
    write(path, tree_with(), {"n": 1}, {}, {})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large.*fit\.nc"):
            write(path, tree_with(tuple(map(str, range(1000)))), {"n": 2}, {}, {})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(path.parent.iterdir()) == [path]
    assert read(path)[1] == {"n": 1}


def test_the_draft_of_a_killed_save_is_in_sight_and_goes_with_the_next_save(path):
    write(path, tree_with(), {"n": 1}, {}, {})
    # With its default action, the signal for a file that grows too large kills the process.
    code = f"""
import resource, signal, xarray
from jagsbridge.storage.netcdf import write
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
write({str(path)!r}, xarray.DataTree(), dict(n=2), dict(), dict())
"""
    assert subprocess.run([sys.executable, "-B", "-c", code]).returncode < 0
    assert len(list(path.parent.glob("fit.nc.*.partial"))) == 1
    assert read(path)[1] == {"n": 1}
    write(path, tree_with(), {"n": 3}, {}, {})
    assert list(path.parent.iterdir()) == [path]


def test_a_group_that_xarray_appended_is_loaded_with_the_rest(path):
    tree, notes = tree_with(("a", "b")), xr.Dataset({"depth": ("site", [1.5, 2.5])})
    write(path, tree, {"n": 1}, {}, {})
    notes.to_netcdf(path, mode="a", group="notes", engine="h5netcdf")
    loaded, header, _, _ = read(path)
    assert header == {"n": 1}
    xr.testing.assert_identical(loaded["posterior"], tree["posterior"])
    xr.testing.assert_identical(loaded["notes"].to_dataset(), notes)


def test_a_saved_file_ends_in_the_documented_seal(path):
    write(path, tree_with(), {}, {}, {})
    content = path.read_bytes()
    assert content[-32:] == b"\njagsbridge 0001 crc32 %08x\n" % zlib.crc32(content[:-9])
