import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import jagsbridge as jb
from jagsbridge.engine import workers

COIN = {"params": "p", "model_code": "model { p ~ dbeta(1, 1); y ~ dbin(p, 20) }", "seed": 1}


def draws(fit):
    return fit.to_dataframe()["p"].to_numpy()


def test_a_sequence_gives_a_list_in_order():
    fits = jb.jags_many(({"y": y} for y in range(0, 21, 4)), **COIN)
    assert [draws(fit).mean() for fit in fits] == pytest.approx(np.arange(1, 22, 4) / 22, abs=0.01)
    assert jb.jags_many([], **COIN) == []


def test_a_mapping_and_a_groupby_keep_their_keys():
    table = pd.DataFrame({"site": ["b", "a", "b"], "y": [10, 2, 20]})
    code = "model { p ~ dbeta(1, 1); for (i in 1:N) { y[i] ~ dbin(p, 20) } }"
    for datasets in (table.groupby("site"), dict(iter(table.groupby("site")))):
        fits = jb.jags_many(datasets, **COIN | {"model_code": code})
        means = {site: draws(fit).mean() for site, fit in fits.items()}
        assert means == pytest.approx({"a": 3 / 22, "b": 31 / 42}, abs=0.01)


def test_seeds_are_independent_and_each_fit_can_be_repeated_alone():
    first, second = jb.jags_many([{"y": 7}] * 2, **COIN)
    assert abs(np.corrcoef(draws(first), draws(second))[0, 1]) < 0.08
    np.testing.assert_array_equal(draws(second), draws(jb.jags({"y": 7}, **COIN | {"seed": second.seed})))
    with ThreadPoolExecutor(2) as threads:
        for resources in ({"n_jobs": 1}, {"n_jobs": 4}, {"executor": threads}):
            again = jb.jags_many([{"y": 7}] * 2, **COIN, **resources)
            np.testing.assert_array_equal(draws(second), draws(again[1]))


def test_files_and_functions_are_the_callers_own(tmp_path, monkeypatch):
    jb.jags_many([{"y": 7}] * 2, **COIN)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.json").write_text('{"y": 20}')
    (tmp_path / "inits.json").write_text('{"p": 0.5}')
    for inits in ("inits.json", lambda chain: {"p": (chain + 1) / 5}):
        fits = jb.jags_many(["data.json"] * 2, **COIN, inits=inits)
        assert draws(fits[1]).mean() == pytest.approx(21 / 22, abs=0.01)


def test_failures_lose_no_other_fit():
    class Killing(dict):
        def __getitem__(self, name):
            os.kill(os.getpid(), signal.SIGKILL)

    datasets = {
        "over": {"y": 21},
        "fine": {"y": 7},
        "absent": "absent.csv",
        "killed": Killing(y=1),
        "last": {"y": 1},
    }
    with pytest.warns(jb.JagsBridgeWarning, match=r"3 of 5 fits \('over', 'absent', 'killed'\) failed"):
        fits = jb.jags_many(datasets, **COIN)
    assert list(map(type, fits.values())) == [jb.DataError, jb.Fit, jb.DataError, jb.SamplingError, jb.Fit]


def test_data_that_cannot_be_sent_lose_no_other_fit():
    # The workers are then still booting when the sending fails.
    workers.stop_idle()
    with pytest.warns(jb.JagsBridgeWarning, match="could not be sent"):
        fits = jb.jags_many([{"y": 7, "unused": threading.Lock()}, {"y": 7}], **COIN)
    assert list(map(type, fits)) == [jb.SamplingError, jb.Fit]


def test_when_every_fit_fails_the_error_is_raised():
    with pytest.raises(jb.ModelError, match="`q`"):
        jb.jags_many([{"y": 7}] * 2, **COIN | {"params": "q"})


def test_warnings_reach_the_callers_line_once_for_each_kind():
    with pytest.warns(jb.JagsBridgeWarning) as caught:
        jb.jags_many([{"y": 7}] * 3, **COIN, n_iter=20, inits={"q": 1})
    said = {warning.category: str(warning.message) for warning in caught}
    assert [warning.filename for warning in caught] == [__file__] * 2
    assert "3 of 3 fits (0, 1, 2) have not converged" in said[jb.ConvergenceWarning]
    assert "`q` is not a node" in said[jb.JagsBridgeWarning]


@pytest.mark.parametrize("single", [pd.DataFrame({"y": [1]}), "data.csv", None])
def test_one_data_set_is_refused(single):
    with pytest.raises(ValueError, match="several data sets"):
        jb.jags_many(single, **COIN)
