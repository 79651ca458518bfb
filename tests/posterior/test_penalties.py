import subprocess
import sys

import numpy as np
import pytest

import jagsbridge as jb

SHRINKAGE = "model { for (i in 1:N) { y[i] ~ dnorm(u[i], 1); u[i] ~ dnorm(0, 3) } }"
# In a process of its own, because JAGS's modules are global to a process.
PD_MONITOR = """
import sys, pyjags, jagsbridge as jb
seeds = jb.example_data("germination")
data = {"r": seeds["count"], "n": seeds["sample"], "N": 21}
data |= {"x1": 1.0 * (seeds["Orobanche"] == "a75"), "x2": 1.0 * (seeds["extract"] == "cucumber")}
inits = [{".RNG.name": "base::Mersenne-Twister", ".RNG.seed": seed} for seed in (1, 2)]
path = str(jb.example_model("germination"))
model = pyjags.Model(file=path, data=data, init=inits, chains=2, progress_bar=False)
pyjags.load_module("dic")
model.console.setMonitors(["pD"], 1, "trace")
model.update(12_000)
print(model.console.dumpMonitors("trace", False)["pD"].mean())
"""


def test_all_three_penalties_match_their_closed_forms():
    y = np.random.default_rng(0).normal(size=20)
    fit = jb.jags({"y": y}, "deviance", model_code=SHRINKAGE, n_iter=8000, n_thin=1, seed=1)
    # Each u is N(y / 4, 1 / 4) given its y.
    mean_deviance = np.sum(np.log(2 * np.pi) + (0.75 * y) ** 2 + 0.25)
    plugin = fit.dic("plugin")
    assert (plugin.penalty, plugin.value) == pytest.approx((5, mean_deviance + 5), abs=0.15)
    assert fit.dic("plummer").penalty == pytest.approx(5, abs=0.15)
    assert fit.dic().penalty == pytest.approx(np.sum(1 / 16 + (0.75 * y) ** 2 / 2), rel=0.05)


def test_plummers_penalty_is_what_jags_pd_monitor_gives(example):
    monitor = subprocess.run([sys.executable, "-c", PD_MONITOR], stdout=subprocess.PIPE, check=True)
    fit = jb.jags(*example("germination"), n_iter=6000, seed=1)
    assert fit.dic("plummer").penalty == pytest.approx(float(monitor.stdout), rel=0.1)


@pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")
@pytest.mark.parametrize(("penalty", "message"), [("plugin", "discrete"), ("plummer", "infinite")])
def test_a_penalty_that_does_not_exist_says_why(example, penalty, message):
    with pytest.raises(jb.ModelError, match=message):
        jb.jags(*example("occupancy"), n_iter=100, seed=1).dic(penalty)
