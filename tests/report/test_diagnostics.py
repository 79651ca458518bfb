import numpy as np
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from jagsbridge.report import diagnostics
from jagsbridge.report.diagnostics import diagnose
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


def test_workers_give_the_same_figures(monkeypatch):
    draws = np.random.default_rng(3).normal(size=(12, *SHAPE))
    alone = diagnose(draws)
    monkeypatch.setattr(diagnostics, "_NUMBERS_WORTH_WORKERS", 0)
    monkeypatch.setattr(diagnostics, "_NUMBERS_PER_TASK", 6000)
    assert np.array_equal(diagnose(draws), alone)
