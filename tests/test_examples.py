"""The shipped models run here in plain pyjags, to check them apart from the rest of the package."""

import pickle
import runpy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jagsbridge import conjugate, example_data, example_model

DATASETS = example_model("growth").parents[1] / "datasets"

# In a process of its own, because JAGS's modules are global to a process.
SAMPLER = """
import pickle, sys, pyjags
results = {}
for name, (path, data, inits, params, n) in pickle.load(sys.stdin.buffer).items():
    inits |= {".RNG.name": "base::Mersenne-Twister", ".RNG.seed": 1}
    model = pyjags.Model(file=path, data=data, init=inits, chains=1, adapt=300, progress_bar=False)
    model.update(200)
    results[name] = {node: draws.ravel() for node, draws in model.sample(n, params).items()}
pickle.dump(results, sys.stdout.buffer)
"""
CLOSED_FORMS = {
    "normal_normal": ("mu", {"prior_mean": 500, "prior_sd": 25, "mean": 420, "se": 10}),
    "beta_binomial": ("p", {"a": 1, "b": 1, "successes": 0, "trials": 45}),
    "gamma_poisson": ("lambda", {"shape": 2, "rate": 2, "counts": [4, 3, 1, 1, 1]}),
}
TRUTH = {
    "growth": {"alpha.c": -0.3, "beta.c": 0.95, "sigma": 0.4},
    "occupancy": {"alpha": 0.3, "beta": 1.0, "p": 0.45},
    "capture_recapture": {"phi": 0.75, "p": 0.5},
    "survival": {"alpha": -2.0, "beta": -0.7, "shape": 1.5},
}


def columns(name, width=None):
    frame = example_data(name).select_dtypes("number")
    return {key: np.ma.masked_invalid(frame[key].to_numpy(float)).reshape(width or -1) for key in frame}


def simulated_inputs():
    roots, sites = columns("growth", (12, 5)), columns("occupancy", (150, 4))
    animals, times = columns("capture_recapture", (150, 6)), columns("survival")
    alive = np.ma.array(np.ones((150, 6)), mask=np.arange(1, 7) <= animals["first"])
    return {
        "growth": ({"Y": roots["root"], "x": roots["week"][0], "N": 12, "T": 5}, {}),
        "occupancy": (
            {"y": sites["y"], "forest": sites["forest"][:, 0], "N": 150, "T": 4},
            {"z": np.ones(150)},
        ),
        "capture_recapture": (
            {"y": animals["y"], "first": animals["first"][:, 0], "N": 150, "T": 6},
            {"z": alive},
        ),
        "survival": (
            times | {"N": 120},
            {"time": np.ma.array(times["follow_up"] + 1, mask=~times["time"].mask)},
        ),
    }


@pytest.fixture(scope="module")
def draws():
    seeds = example_data("germination")
    dishes = {"r": seeds["count"], "n": seeds["sample"], "x1": seeds["Orobanche"] == "a75"}
    dishes = {key: np.array(v, float) for key, v in (dishes | {"x2": seeds["extract"] == "cucumber"}).items()}
    runs = {
        "regression": (columns("regression") | {"N": 9}, {}, ["a", "b"], 20_000),
        "germination": (dishes | {"N": 21}, {}, ["alpha12"], 8000),
        "germination_additive": (dishes | {"N": 21}, {}, ["alpha2"], 2000),
        "twins": ({"girl_girl": 450, "pairs": 1000}, {}, ["monozygotic"], 10_000),
    }
    for name, (node, data) in CLOSED_FORMS.items():
        runs[name] = (data | ({"N": 5} if "counts" in data else {}), {}, [node], 10_000)
    for name, (data, inits) in simulated_inputs().items():
        runs[name] = (data, inits, list(TRUTH[name]), 1000)
    jobs = pickle.dumps({name: (str(example_model(name)), *run) for name, run in runs.items()})
    done = subprocess.run([sys.executable, "-c", SAMPLER], input=jobs, stdout=subprocess.PIPE, check=True)
    return pickle.loads(done.stdout)


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_jags_agrees_with_each_closed_form(draws, name):
    node, data = CLOSED_FORMS[name]
    assert stats.kstest(draws[name][node], getattr(conjugate, name)(**data).cdf).statistic < 0.02


def test_45_percent_girl_pairs_imply_80_percent_identical_twins(draws):
    share = draws["twins"]["monozygotic"]
    assert (share.mean(), share.std()) == pytest.approx((0.8, 4 * np.sqrt(0.45 * 0.55 / 1000)), abs=0.005)


def test_the_textbook_models_agree_with_their_classical_fits(draws):
    assert draws["regression"]["a"].mean() == pytest.approx(11.756, abs=0.1)
    assert draws["regression"]["b"].mean() == pytest.approx(-1.217, abs=0.02)
    assert draws["germination"]["alpha12"].mean() == pytest.approx(0.778, abs=0.15)
    assert draws["germination_additive"]["alpha2"].mean() == pytest.approx(1.065, abs=0.15)


@pytest.mark.parametrize("name", TRUTH)
def test_each_model_recovers_its_simulated_truth(draws, name):
    for node, truth in TRUTH[name].items():
        assert abs(draws[name][node].mean() - truth) < 2.5 * draws[name][node].std(), node


def test_the_script_reproduces_the_simulated_files(tmp_path):
    runpy.run_path(str(DATASETS / "simulate.py"))["main"](tmp_path)
    for name in TRUTH:
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / f"{name}.csv"), example_data(name))


@pytest.mark.parametrize("name", ["regression", "germination"])
def test_published_data_equal_the_books_files(reference_data, name):
    book = pd.read_csv(reference_data / "r-book" / f"{name}.txt", sep="\t")
    pd.testing.assert_frame_equal(example_data(name), book)


@pytest.mark.parametrize("find", [example_data, example_model])
@pytest.mark.parametrize("name", ["regresion", "../pyproject"])
def test_an_unknown_name_lists_the_choices(find, name):
    with pytest.raises(ValueError, match=r"choices are: .*germination, .*regression"):
        find(name)
