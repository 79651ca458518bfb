import numpy as np
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from jagsbridge.report.diagnostics import diagnose, error_of_mean
from jagsbridge.report.summary import Summary
from jagsbridge.report.verdict import Convergence

SHAPE = (3, 1000)
LAST = np.arange(3)[:, None] == 2


def autocorrelated(rng, rho, *more):
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(*SHAPE, *more)), axis=1)


POOR = {
    "stuck": lambda rng: np.broadcast_to([[1.0], [1], [2]], SHAPE),
    "one chain stuck": lambda rng: np.where(LAST, 0.1, rng.normal(size=SHAPE)),
    "shifted": lambda rng: rng.normal(size=SHAPE) + 0.75 * LAST,
    "wider": lambda rng: rng.normal(size=SHAPE) * (1 + 1.3 * LAST),
    "drifting": lambda rng: rng.normal(size=SHAPE) + np.linspace(0, 1.5, 1000),
    "slow": lambda rng: autocorrelated(rng, 0.96),
    "rare state": lambda rng: 1.0 * (LAST & (abs(np.arange(1000) - 530) < 40)),
    "rare absence": lambda rng: 1.0 - (LAST & (abs(np.arange(1000) - 530) < 40)),
    "heavy tails": lambda rng: rng.standard_cauchy(SHAPE) + 2.2 * LAST,
    "skewed": lambda rng: np.exp(5 * (rng.normal(size=SHAPE) - 0.8 * LAST)),
    "tiny": lambda rng: 1e-30 * autocorrelated(rng, 0.98),
    "far from zero": lambda rng: 1e9 + autocorrelated(rng, 0.98),
}


def convergence_of(draws):
    return Convergence(Summary(xr.Dataset({"x": (("chain", "draw", "cell"), draws)})))


@pytest.fixture(scope="module")
def crowd():
    """Nodes that mix only moderately, and so give a poor one the best cover."""
    return autocorrelated(np.random.default_rng(0), 0.7, 2000)


@pytest.mark.parametrize("kind", POOR)
def test_one_poor_node_among_thousands_is_named(crowd, kind):
    draws = crowd.copy()
    draws[..., 1233] = POOR[kind](np.random.default_rng(1))
    assert "Worst: x[1234] (" in convergence_of(draws).warning()


def test_sound_and_constant_nodes_raise_no_alarm(crowd):
    draws = crowd.copy()
    draws[..., :3] = [0, 7, np.nan]
    draws[..., 3] = 1 + 2e-16 * LAST
    assert convergence_of(draws).warning() == ""


@pytest.mark.parametrize("length", [1000, 333, 9])
def test_the_figures_are_arvizs(length):
    rng = np.random.default_rng(2)
    kinds = [POOR[kind](rng) for kind in ("one chain stuck", "wider", "slow", "heavy tails")]
    draws = np.stack([*kinds, rng.poisson(2, SHAPE)])[..., :length]
    expected = [
        array_stats.rhat(draws),
        array_stats.ess(draws, method="bulk"),
        array_stats.ess(draws, method="tail", prob=(0.05, 0.95)),
    ]
    assert diagnose(draws) == pytest.approx(np.column_stack(expected), rel=1e-9)


@given(st.integers(0, 10_000), st.integers(2, 4), st.integers(8, 60), st.floats(-0.95, 0.95), st.booleans())
def test_the_figures_are_arvizs_for_short_tied_and_antithetic_chains(seed, n_chains, length, rho, is_rounded):
    draws = autocorrelated(np.random.default_rng(seed), rho, 3).transpose(2, 0, 1)[:, :n_chains, :length]
    draws = (3 * draws).round() if is_rounded else draws
    assert diagnose(draws)[:, 0] == pytest.approx(array_stats.rhat(draws))
    assert diagnose(draws)[:, 1] == pytest.approx(array_stats.ess(draws, method="bulk"))
    assert error_of_mean(draws) == pytest.approx(array_stats.mcse(draws, method="mean"))
