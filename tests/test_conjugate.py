import numpy as np
import pandas as pd
import pytest

from jagsbridge import conjugate


@pytest.mark.parametrize(
    ("prior", "mean", "variance"), [((500, 25), 431.0345, 86.2069), ((400, 20), 416, 80)]
)
def test_grassland_productivity_has_the_textbook_posterior(prior, mean, variance):
    posterior = conjugate.normal_normal(*prior, mean=420, se=10)
    assert posterior.stats() == pytest.approx((mean, variance), abs=5e-5)


def test_no_deaths_in_45_operations_leaves_a_risk_below_six_percent():
    posterior = conjugate.beta_binomial(1, 1, successes=0, trials=45)
    assert posterior.mean() == pytest.approx(1 / 47)
    assert posterior.ppf(0.95) == pytest.approx(0.063, abs=5e-4)


def test_site_frequencies_give_gamma_12_7():
    posterior = conjugate.gamma_poisson(2, 2, [4, 3, 1, 1, 1])
    assert posterior.stats() == pytest.approx((12 / 7, 12 / 49))
    assert posterior.interval(0.95) == pytest.approx((0.89, 2.8), rel=0.006)


@pytest.mark.parametrize(
    "counts",
    [[4, None], [4, np.nan], pd.Series([4, pd.NA], dtype="Int64"), np.ma.array([4, 99], mask=[0, 1]), 4],
)
def test_missing_counts_carry_no_information(counts):
    assert conjugate.gamma_poisson(2, 2, counts).mean() == pytest.approx(6 / 3)


def test_arrays_give_one_posterior_per_element():
    assert conjugate.beta_binomial(1, 1, [0, 8], 8).mean() == pytest.approx([0.1, 0.9])


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (conjugate.normal_normal, (0, 0, 1, 1), "`prior_sd` must be above 0"),
        (conjugate.normal_normal, (0, 1, np.nan, 1), "`mean` must be a finite"),
        (conjugate.normal_normal, ("high", 1, 0, 1), "`prior_mean` must be a number"),
        (conjugate.beta_binomial, (1, 1, 14, 12), "no larger than `trials`, but it holds 14"),
        (conjugate.gamma_poisson, (1, 1, [2, -99]), "holds -99"),
        (conjugate.gamma_poisson, (1, 1, [1.5]), "whole"),
    ],
)
def test_impossible_arguments_are_named(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
