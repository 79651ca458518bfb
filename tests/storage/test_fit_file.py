import datetime as dt
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jagsbridge as jb
from jagsbridge.posterior.draws import CellDraws
from jagsbridge.storage import netcdf
from jagsbridge.storage.fit_file import load_record, save_record

pytestmark = pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")

MEANS = "model { t ~ dgamma(2, 2); for (i in 1:N) { m[i] ~ dnorm(0, t); y[i] ~ dnorm(m[i], 1) } }"
THINNED = Path(__file__).with_name("format-1-thinned.nc")
LABELS = [
    pd.Index(["a/b", "é", "ID 7"]),
    pd.Index([10, 2, 2**62]),
    pd.Index([0.5, 1.5, -1]),
    pd.Index([3, 1, 2], dtype="Int64"),
    pd.Index([dt.date(2020, 1, 1), Decimal("1.10"), "x"]),
    pd.CategoricalIndex(["low", "high", "mid"], ["low", "mid", "high"], ordered=True),
    pd.date_range("2020-03-28", periods=3, tz="Europe/London"),
    pd.period_range("2020-01", periods=3, freq="M"),
    pd.timedelta_range("1h", periods=3),
    pd.interval_range(0, 3),
    pd.MultiIndex.from_tuples([("n", 1), ("n", 2), ("s", 1)], names=["side", "plot"]),
]


def assert_alike(copy, fit):
    assert str(copy) == str(fit)
    assert (copy.settings, copy.explain()) == (fit.settings, fit.explain())
    xr.testing.assert_identical(copy.log_likelihood(), fit.log_likelihood())
    xr.testing.assert_identical(copy.predict(), fit.predict())
    pd.testing.assert_frame_equal(copy.update(10).to_dataframe(), fit.update(10).to_dataframe())


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: f"{type(labels).__name__}-{labels.dtype}")
def test_a_loaded_fit_does_all_that_the_original_does(labels, tmp_path):
    fit = jb.jags({"y": pd.Series([1.0, np.nan, -1], labels)}, "m", model_code=MEANS, n_iter=600, seed=2**70)
    fit.save(tmp_path / "fit.nc")
    loaded = jb.load(tmp_path / "fit.nc")
    xr.testing.assert_identical(loaded.idata, fit.idata)
    assert_alike(loaded, fit)


def test_a_pickled_fit_does_too(example):
    fit = jb.jags(*example("regression"), seed=1)
    assert_alike(pickle.loads(pickle.dumps(fit)), fit)


def test_another_process_updates_a_fit_whose_model_file_is_gone(example, tmp_path):
    data, params, model = example("growth")
    fit = jb.jags(data, params, shutil.copy(model, tmp_path), n_iter=6000, seed=1)
    (tmp_path / model.name).unlink()
    fit.save(tmp_path / "fit.nc")
    code = "import jagsbridge as jb; jb.load('fit.nc').update(300).save('fit.nc')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert jb.load(tmp_path / "fit.nc").to_dataframe().equals(fit.update(300).to_dataframe())


def test_a_file_of_format_1_opens_whole_and_updates():
    fit = jb.load(Path(__file__).with_name("format-1.nc"))
    assert list(fit.summary().index) == ["m[north]", "m[south]", "deviance"]
    assert (fit.seed, fit.settings.n_iter) == (1, 400) and "side is 1 for north" in str(fit)
    total = fit.log_likelihood()["y"].values.sum(axis=-1)
    np.testing.assert_allclose(-2 * total, fit.idata.posterior["deviance"])
    # Two observations of unit precision on each side, 1 and 2 or -3 and -3, and a prior of N(0, 1).
    means = fit.update(4000).summary()["mean"]
    assert list(means[:2]) == pytest.approx([1, -2], abs=0.03)


def load_thinned(path=THINNED):
    """A fit with 2 chains of 401 draws of m, and every 4th of u, where y ~ N(u, 1) and u ~ N(m, 1)."""
    with pytest.warns(jb.JagsBridgeWarning, match="only 1 draw in 4"):
        return jb.load(path)


def assert_draws_line_up(fit):
    deviance = fit.idata.posterior["deviance"][:, ::4]
    np.testing.assert_allclose(-2 * fit.log_likelihood()["y"].sum("y_dim_0"), deviance)


def test_a_file_with_thinned_parameters_opens_whole_and_uses_those_draws():
    fit = load_thinned()
    m = fit.idata.posterior["m"]
    assert m.shape == (2, 401) and "802 draws" in str(fit)
    assert_draws_line_up(fit)
    means = fit.summary(["m", "u"])["mean"]
    assert means["m"] == pytest.approx(m[:, ::4].mean().item())
    assert list(means) == pytest.approx([1.8, 1.4, 1.9, 3.9], abs=0.2)
    assert fit.predict()["y"].shape == fit.to_arviz()["log_likelihood"]["y"].shape == (2, 101, 3)
    derived = fit.derive(gap="u[1] - m")
    assert derived.summary().loc["gap", "mean"] == pytest.approx(means["u[1]"] - means["m"])
    assert derived.settings.n_thin == 4 and fit.derive(twice="2 * m").settings.n_thin == 1


def test_a_file_with_thinned_parameters_is_extended_shortened_and_saved(tmp_path):
    fit = load_thinned()
    assert fit.discard(1).settings.n_burnin == fit.settings.n_burnin + 4
    fit.update(333).discard(10).update(101).save(tmp_path / "fit.nc")
    fit = load_thinned(tmp_path / "fit.nc")
    assert fit.idata.posterior.sizes["draw"] == 401 + 333 - 12 + 101
    assert_draws_line_up(fit)
    assert jb.autojags(fit, min_ess=1000).summary("u")["ess_bulk"].min() >= 1000


@pytest.fixture
def means():
    return jb.jags({"y": [1.0, np.nan, -1]}, "t", model_code=MEANS, n_iter=600, seed=1)


def test_our_log_likelihood_is_neither_saved_nor_pickled(means, tmp_path):
    expected = means.log_likelihood()
    means.idata["notes"] = xr.Dataset({"a": 1})
    means.save(tmp_path / "fit.nc")
    assert "log_likelihood" not in netcdf.read(tmp_path / "fit.nc")[0].children
    assert "log_likelihood" in means.idata.children
    for copy in jb.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(means)):
        assert "notes" in copy.idata.children and "log_likelihood" not in copy.idata.children
        xr.testing.assert_identical(copy.log_likelihood(), expected)


@pytest.mark.parametrize("change", ["in place", "new variable", "attribute", "replaced"])
def test_a_log_likelihood_that_the_user_changed_is_saved_but_not_used(means, change, tmp_path):
    expected, group = means.log_likelihood().copy(deep=True), means.idata["log_likelihood"]
    if change == "in place":
        group["y"].values[1, 5, 0] = 0
    elif change == "new variable":
        group["total"] = group["y"].sum("y_dim_0")
    elif change == "attribute":
        group.attrs["note"] = "mine"
    else:
        means.idata["log_likelihood"] = expected * 2
    theirs = means.idata["log_likelihood"].to_dataset().copy(deep=True)
    means.save(tmp_path / "fit.nc")
    for fit in means, jb.load(tmp_path / "fit.nc"):
        xr.testing.assert_identical(fit.log_likelihood(), expected)
        xr.testing.assert_identical(fit.idata["log_likelihood"].to_dataset(), theirs)


def test_the_log_likelihood_of_an_older_file_is_computed_afresh(means, tmp_path):
    path, expected = tmp_path / "fit.nc", means.log_likelihood()
    means.save(path)
    idata, header, arrays, indexes = netcdf.read(path)
    idata["log_likelihood"] = expected * 2
    del header["own_log_likelihood"]
    netcdf.write(path, idata, header, arrays, indexes)
    loaded = jb.load(path)
    xr.testing.assert_identical(loaded.log_likelihood(), expected)
    xr.testing.assert_identical(loaded.idata["log_likelihood"].to_dataset(), expected)


def test_unmonitored_draws_of_one_byte_stay_so(means, tmp_path):
    states = np.random.default_rng(1).integers(0, 256, (3, 300, 4), dtype=np.uint8)[:, ::2]
    record = replace(means._record, unmonitored={"z": CellDraws(np.arange(4), states)})
    save_record(tmp_path / "fit.nc", record, means.idata)
    loaded, _ = load_record(tmp_path / "fit.nc")
    np.testing.assert_array_equal(loaded.unmonitored["z"].draws, states, strict=True)
