import runpy

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jagsbridge import conjugate, example_data, example_model, jags

DATASETS = example_model("growth").parents[1] / "datasets"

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


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_jags_agrees_with_each_closed_form(name):
    node, data = CLOSED_FORMS[name]
    fit = jags(data, node, example_model(name), n_iter=8000, n_thin=1, seed=1)
    draws = fit.to_dataframe()
    assert stats.kstest(draws[node], getattr(conjugate, name)(**data).cdf).statistic < 0.02
    [pointwise] = fit.log_likelihood().values()
    assert np.allclose(-2 * pointwise.values.reshape(len(draws), -1).sum(axis=1), draws["deviance"])


def test_45_percent_girl_pairs_imply_80_percent_identical_twins():
    fit = jags({"girl_girl": 450, "pairs": 1000}, "monozygotic", example_model("twins"), seed=1)
    share = fit.summary().loc["monozygotic"]
    assert (share["mean"], share["sd"]) == pytest.approx((0.8, 4 * np.sqrt(0.45 * 0.55 / 1000)), abs=0.005)
    assert np.allclose(-2 * fit.log_likelihood()["girl_girl"], fit.idata.posterior["deviance"])


def test_additive_germination_agrees_with_its_glm(example):
    fit = jags(*example("germination_additive"), n_iter=10_000, seed=1)
    assert fit.summary().loc["alpha2", "mean"] == pytest.approx(1.065, abs=0.1)


@pytest.mark.parametrize("name", TRUTH)
def test_each_model_recovers_its_simulated_truth(example, name):
    data, _, model = example(name)
    summary = jags(data, list(TRUTH[name]), model, seed=1).summary()
    for node, truth in TRUTH[name].items():
        assert abs(summary.loc[node, "mean"] - truth) < 2.5 * summary.loc[node, "sd"], node


def test_the_script_reproduces_the_simulated_files(tmp_path):
    runpy.run_path(str(DATASETS / "simulate.py"))["main"](tmp_path)
    for name in [*TRUTH, "colony"]:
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
