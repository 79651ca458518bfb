"""Checks of the reference and the judge of benchmarks/multimodal."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.multimodal import Result, reference, shares_below
from benchmarks.multimodal_cases import FAMILIES, Case, Parameter, build, gamma, normal

EVEN = (np.arange(3000) + 0.5) / 3000


def case_of(log_likelihood, **parameters):
    return Case(parameters, "", log_likelihood, {})


def outcome(case, draws, has_converged=True):
    shares = shares_below(case.parameters["a"], reference(case)["a"], draws)
    return Result({"tool": has_converged}, "", {"a": shares}).outcome("tool")


def test_the_reference_weighs_a_narrow_mode_against_a_plateau():
    def log_likelihood(a, b):
        peak = stats.norm.logpdf(a, 3, 0.1) + stats.norm.logpdf(b, -2, 0.2)
        return np.logaddexp(0, peak - stats.norm.logpdf(a, 0, 1000) - stats.norm.logpdf(b, 0, 1000))

    # The posterior is half the prior and half the peak.
    edges, below = reference(case_of(log_likelihood, a=normal(0, 1000, 0, 1), b=normal(0, 1000, 0, 1)))["a"]
    assert below == pytest.approx(
        (stats.norm.cdf(edges, 0, 1000) + stats.norm.cdf(edges, 3, 0.1)) / 2, abs=0.003
    )


def test_the_judge_sees_a_missed_mode():
    case = case_of(lambda a: np.logaddexp(-((a - 9) ** 2) / 2, -((a + 9) ** 2) / 2), a=normal(0, 1000, 0, 9))
    upper = stats.norm.ppf(EVEN, 9)
    assert outcome(case, np.r_[-upper, upper]) == "converged and right"
    assert outcome(case, upper) == "converged and wrong"
    assert outcome(case, upper, has_converged=False) == "not converged"


def test_draws_that_underflow_are_right():
    case = case_of(lambda a: -a, a=gamma(0.001, 1, 1))
    draws = stats.gamma.ppf(EVEN, 0.001, scale=0.5)
    assert (draws == 0).mean() > 0.4
    assert outcome(case, draws) == "converged and right"
    assert outcome(case, draws[draws > 0]) == "converged and wrong"


def test_ties_are_right():
    k = Parameter("dcat(p[])", np.zeros_like, 1, 3, 0, 1, is_discrete=True)
    case = case_of(lambda a: np.log(np.where(a == 2, 0.6, 0.2)), a=k)
    assert outcome(case, np.array([1, 2, 2, 2, 3])) == "converged and right"
    assert outcome(case, np.array([2, 2, 2, 2, 3])) == "converged and wrong"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_name_fixes_its_case(family):
    for at in range(len(FAMILIES[family])):
        first, again, other = (build(f"{family}-{seed}-{at}").data["y"].tolist() for seed in (1, 1, 2))
        assert first == again != other
