"""The search's modes, curvatures and masses are those of closed forms, and its work is bounded."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from benchmarks import multimodal_cases
from jagsbridge.modes import search
from jagsbridge.modes.newton import maximum
from jagsbridge.modes.surface import Surface
from jagsbridge.starts.search import find_starts
from jagsbridge.structure.regression import Predictors


@pytest.fixture
def modes_of(read):
    def modes(code, data, progress=False):
        model, rng = read(code, data), np.random.default_rng(1)
        starts = find_starts(model, [{}, {}], rng)
        with np.errstate(all="ignore"):
            return search.find_modes(model.graph, starts, Predictors(model.graph), rng, progress)

    return modes


@given(
    powers=st.lists(st.integers(-12, 12), min_size=3, max_size=3),
    correlation=st.sampled_from([0, 0.5, 0.9999]),
    distance=st.sampled_from([1, 1e3]),
)
def test_the_top_of_a_normal_is_reached_in_any_units(powers, correlation, distance):
    sds, mean = 10.0 ** np.array(powers), distance * np.array([1, -2, 3])
    precision = np.linalg.inv(np.where(np.eye(3), 1, correlation))

    def log_density(trials):
        deviates = trials / sds - mean
        return -np.einsum("...i,ij,...j->...", deviates, precision, deviates) / 2

    with np.errstate(all="ignore"):
        assert maximum(log_density, np.zeros(3))[1] > -0.1


def test_the_curvature_of_a_regression_is_its_precision(modes_of):
    x = 2000 + np.arange(20.0)
    code = "for (i in 1:20) { y[i] ~ dnorm(a + b * x[i], 4) }; a ~ dnorm(0, 1e-12); b ~ dnorm(0, 1e-12)"
    [mode] = modes_of(code, {"x": x, "y": 3 + x / 2})
    design = np.column_stack([np.ones(20), x])
    np.testing.assert_allclose(mode.basis.T @ mode.basis, np.linalg.inv(4 * design.T @ design), rtol=1e-3)
    np.testing.assert_allclose(mode.position, [3, 0.5], rtol=1e-3)


def test_masses_follow_widths_as_well_as_heights(modes_of):
    code = "m ~ dunif(-20, 20); z ~ dbern(0.25); y ~ dnorm(m + 10 * z, 1 + 24 * z)"
    modes = modes_of(code, {"y": 0})
    np.testing.assert_allclose([mode.point["m"].item() for mode in modes], [0, -10], atol=1)
    np.testing.assert_allclose(special.softmax([mode.log_mass for mode in modes]), [0.75, 0.25], atol=0.02)


def test_a_plateau_that_slopes_up_to_the_mode_is_weighed(modes_of):
    peak, plateau = modes_of("s ~ dgamma(.01, .01); y ~ dpois(s + 3)", {"y": 10})
    # Below s = 0.01 the likelihood is that of s = 0.
    s = np.linspace(0.01, 50, 5000)
    below = stats.gamma.cdf(0.01, 0.01, scale=100) * stats.poisson.pmf(10, 3)
    above = np.trapezoid(stats.gamma.pdf(s, 0.01, scale=100) * stats.poisson.pmf(10, s + 3), s)
    assert plateau.point["s"].item() < 0.01
    assert plateau.log_mass - peak.log_mass == pytest.approx(np.log(below / above), abs=0.5)


def test_a_scale_of_random_effects_has_its_marginal_mode(modes_of):
    y = 1.2 * stats.norm.ppf((np.arange(8) + 0.5) / 8)
    code = "for (j in 1:8) { u[j] ~ dnorm(0, s^-2); y[j] ~ dnorm(u[j], 1) }; s ~ dunif(0, 100)"
    [mode] = modes_of(code, {"y": y})
    s = np.linspace(0.01, 5, 500)
    on_logit_scale = stats.norm.logpdf(y, 0, np.hypot(1, s)[:, None]).sum(axis=1) + np.log(s * (100 - s))
    assert mode.point["s"].item() == pytest.approx(s[on_logit_scale.argmax()], rel=0.05)


def test_proportions_have_the_mode_of_their_logs(modes_of):
    [mode] = modes_of("p ~ ddirch(c(1, 2, 3)); y ~ dmulti(p, 94)", {"y": [9, 28, 57]})
    np.testing.assert_allclose(mode.point["p"][0], [0.1, 0.3, 0.6], atol=0.005)


def test_a_dearer_model_gets_fewer_evaluations_and_a_progress_bar(modes_of, monkeypatch, capsys):
    counts, log_density = [], Surface.log_density

    def counted(surface, context, trials):
        counts[-1] += trials.shape[0] * trials.shape[1]
        return log_density(surface, context, trials)

    monkeypatch.setattr(Surface, "log_density", counted)
    code = "for (i in 1:N) { y[i] ~ dt(m, tau, 4) }; m ~ dnorm(0, .01); tau ~ dgamma(1, 1)"
    for size, has_bar in ((20, False), (200_000, True)):
        counts.append(0)
        modes_of(code, {"y": np.random.default_rng(1).standard_t(4, size)}, progress=True)
        assert ("Finding modes" in capsys.readouterr().err) == has_bar
    assert counts[1] < counts[0] / 2


def test_two_rates_whose_priors_differ_have_their_swapped_mode_found(read, seeds):
    """By quadrature, a fifth of this posterior has the slow rate first."""
    case = multimodal_cases.build("rates-1-9")
    model = read(case.code, case.data)
    for rng in map(np.random.default_rng, seeds(6)):
        starts = find_starts(model, [{}, {}], rng)
        with np.errstate(all="ignore"):
            modes = search.find_modes(model.graph, starts, Predictors(model.graph), rng, False)
        assert {np.diff(mode.point["lk"]).item() > 0 for mode in modes} == {True, False}
