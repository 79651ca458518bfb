import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import jagsbridge as jb
from jagsbridge import memory

Y = np.random.default_rng(0).normal(6, 1, 40)
PRODUCT = """model {
  for (i in 1:N) { y[i] ~ dnorm(a * b, 1 / s^2) }
  a ~ dnorm(0, 0.01); b ~ dnorm(0, 0.01); s ~ dunif(0, 10)
}"""
PER_ROW = "model { for (i in 1:N) { y[i] ~ dnorm(u[i], 1); u[i] ~ dnorm(m, 1) }; m ~ dnorm(0, 0.001) }"
UNMONITORED = r"[ab] \(R-hat [\d.]+, ESS \d+, not monitored\)"


def test_parameters_that_were_not_monitored_are_judged(tmp_path):
    with pytest.warns(jb.ConvergenceWarning, match=UNMONITORED):
        fit = jb.jags({"y": Y}, "s", model_code=PRODUCT, seed=1)
    assert fit.summary()["r_hat"].max() < 1.05
    fit.save(tmp_path / "fit.nc")
    assert "have not converged" in repr(jb.load(tmp_path / "fit.nc"))
    with pytest.warns(jb.ConvergenceWarning, match=UNMONITORED):
        fit.update(100)


def test_autojags_holds_them_to_its_targets():
    with pytest.warns(jb.ConvergenceWarning, match=f"stopped at max_iter.*{UNMONITORED}"):
        jb.autojags({"y": Y}, "s", model_code=PRODUCT, max_iter=5000, seed=1)


@pytest.mark.filterwarnings("ignore:.*not identified")
def test_the_unmonitored_cells_of_a_variable_are_named_by_their_labels():
    code = """model {
      for (j in 1:2) { y[j] ~ dt(a[j] * b[j], w[j], 4); a[j] ~ dnorm(1, 1); b[j] ~ dnorm(1, 1) }
    }"""
    table = pd.DataFrame({"y": 1.0, "w": [1, 1e8]}, pd.Index(["loose", "tight"], name="site"))
    with pytest.warns(jb.ConvergenceWarning, match=r"a\[tight\] \([^)]*not monitored"):
        jb.jags(table, "a[1]", model_code=code, seed=1)


def test_the_verdict_says_what_it_covers():
    for params, is_said in (("m", True), (["m", "u"], False)):
        text = " ".join(repr(jb.jags({"y": Y}, params, model_code=PER_ROW, n_iter=6000, seed=1)).split())
        assert "have converged" in text
        assert ("every unmonitored continuous parameter" in text) == is_said


def test_draws_in_a_temporary_file_are_judged_like_any_others(monkeypatch):
    call = {"data": {"y": Y}, "params": "m u[1]", "model_code": PER_ROW, "min_ess": 3000, "seed": 1}
    in_memory = jb.autojags(**call)
    monkeypatch.setattr(memory, "MOST_BYTES_IN_MEMORY", 1000)
    assert repr(jb.autojags(**call)) == repr(in_memory)


def test_a_fit_that_passes_the_screen_does_not_import_arviz():
    script = (
        "import sys, jagsbridge as jb\n"
        f"jb.jags({{'y': [1, 2, 3]}}, 'm', model_code={PER_ROW!r}, n_iter=20_000, seed=1, n_jobs=1)\n"
        "assert 'arviz_stats' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
