"""Masses of intervals and truncated draws, against closed forms and sums of densities."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import jagsbridge as jb
from jagsbridge.model.builtins.functions import ALIASES, DISTRIBUTIONS

# The parameters, and bounds: ordinary, with a small mass, and where the mass underflows.
BOUNDED = {
    "dnorm": ((1, 1), [(0, None), (3.5, None), (50, None), (None, -60), (50, 50.01), (1, 1 + 1e-11)]),
    "dt": ((0, 1, 400), [(3, None), (200, None), (-300, -299)]),
    "dlogis": ((0, 2), [(None, -3), (600, None), (None, -600)]),
    "ddexp": ((0, 2), [(600, 601), (None, -600)]),
    "dnt": ((2, 1, 300), [(4, None), (None, -40)]),
    "dbeta": ((900, 900), [(0.53, None), (0.95, None), (None, 0.05), (0.01, 0.01001)]),
    "dgamma": ((500, 2), [(280, None), (2000, None), (None, 10), (2000, 2000.1)]),
    "dexp": ((1,), [(800, None), (800, 801), (None, 1e-250)]),
    "dchisqr": ((3,), [(3000, None), (None, 1e-220)]),
    "dnchisqr": ((3, 3000), [(3300, None), (12_000, None), (None, 50)]),
    "df": ((800, 900), [(100, None), (None, 0.01)]),
    "dlnorm": ((0, 100), [(100, None), (None, 0.01)]),
    "dweib": ((200, 1), [(1.033, None), (None, 0.01)]),
    "dgen.gamma": ((300, 1, 2), [(50, None), (None, 1)]),
    "dpar": ((400, 1), [(10, None), (10, 10.01)]),
    "dscaled.gamma": ((1, 900), [(None, 2e-4), (1e4, 2e4)]),
    "dbin": ((0.5, 5000), [(2500, None), (4000, None), (None, 1000), (4990, 5000), (999.5, 1001.5)]),
    "dpois": ((2000,), [(0.5, None), (2100, None), (5000, None), (None, 300), (5000, 5002)]),
    "dnegbin": ((0.005, 600), [(400_000, None), (None, 10_000)]),
    "dbetabin": ((900, 900, 2000), [(1080, None), (1950, None), (None, 50)]),
}
CASES = [(name, given, *bounds) for name, (given, listed) in BOUNDED.items() for bounds in listed]


def cells(*numbers):
    return [None if number is None else np.full((1, 1), float(number)) for number in numbers]


def tabulated(name, given, lower, upper):
    """A fine grid over all that has mass, the distribution function on it, and the log of the mass."""
    distribution, arguments = DISTRIBUTIONS[name], cells(*given)
    low, high = (float(np.ravel(end)[0]) for end in distribution.bounds(arguments, lower, upper))
    if distribution.discrete:
        grid = np.arange(np.ceil(low), min(np.floor(high), low + 20_000) + 1)
    else:
        near, direction = (high, -1) if lower is None else (low, 1)
        width = min(high - low, 10 * max(abs(near), 1))
        grid = np.unique(near + direction * width * np.linspace(0, 1, 30_000) ** 4)
    log_density = distribution.log_density(grid[None], arguments)[0]
    density = np.exp(log_density - log_density.max())
    if distribution.discrete:
        totals = density.cumsum()
    else:
        totals = integrate.cumulative_trapezoid(density, grid, initial=0)
    return grid, totals / totals[-1], np.log(totals[-1]) + log_density.max()


@pytest.mark.parametrize(("name", "given", "lower", "upper"), CASES, ids=str)
def test_the_mass_and_the_draws_between_bounds_follow_the_density(name, given, lower, upper, seeds):
    distribution, n = DISTRIBUTIONS[name], len(seeds(25 if name in ("dnt", "dnchisqr") else 250))
    grid, cumulative, log_mass = tabulated(name, given, lower, upper)
    found = distribution.log_mass(cells(*given), *cells(lower, upper))
    assert found.item() == pytest.approx(log_mass, abs=2e-5)

    rng = np.random.default_rng(1)
    drawn = distribution.draw(rng, (n, 1), cells(*given), *cells(lower, upper)).ravel()
    assert grid[0] <= drawn.min() and drawn.max() <= grid[-1]
    shares = np.interp(drawn, grid, cumulative)
    if distribution.discrete:
        assert (drawn == np.rint(drawn)).all()
        shares = rng.uniform(np.interp(drawn - 1, grid, cumulative, left=0), shares)
    assert stats.kstest(shares, "uniform").pvalue > 1e-4


def test_the_cases_leave_out_no_distribution_that_can_be_truncated():
    truncated = {name for name, found in DISTRIBUTIONS.items() if found.can_be_truncated}
    assert truncated - ALIASES.keys() == BOUNDED.keys()


@pytest.mark.parametrize(
    ("name", "given", "lower", "upper", "expected"),
    [
        ("dexp", (2,), 1e9, None, -2e9),
        ("dnorm", (0, 1), None, -1000, special.log_ndtr(-1000)),
        ("dgamma", (2, 1), 5000, None, np.log(5001) - 5000),
        ("dt", (0, 1, 1), 1e250, None, -np.log(np.pi * 1e250)),
        ("dbeta", (3000, 1), None, 0.5, 3000 * np.log(0.5)),
        ("dpois", (5000,), None, 1, np.log(5001) - 5000),
        ("dnegbin", (1e-6, 1), 1e10, None, 1e10 * np.log1p(-1e-6)),
        ("dpois", (3,), 1.2, 1.8, -np.inf),
        ("dgamma", (2, 1), None, -1, -np.inf),
    ],
)
def test_a_mass_that_underflows_has_its_closed_form(name, given, lower, upper, expected):
    found = DISTRIBUTIONS[name].log_mass(cells(*given), *cells(lower, upper))
    assert found.item() == pytest.approx(expected, rel=1e-9)


def test_each_instance_is_drawn_between_its_own_bounds():
    lower = np.array([[0, 3, 800, np.nan, 5]])
    upper = np.array([[np.inf, np.inf, np.inf, np.inf, 4]])
    drawn = DISTRIBUTIONS["dexp"].draw(np.random.default_rng(1), (2000, 5), cells(1), lower, upper)
    assert drawn[:, :3].mean(axis=0) == pytest.approx([1, 4, 801], abs=0.1)
    assert np.isnan(drawn[:, 3:]).all()


@pytest.mark.filterwarnings("ignore::jagsbridge.ConvergenceWarning")
def test_a_deferred_node_far_in_a_tail_is_not_stuck_at_its_bound(run):
    fit = run(
        "m ~ dnorm(0, 1); y ~ dnorm(m, 1); z ~ dexp(1) T(800,)", {"y": 1}, "z", n_iter=1000, optimize=True
    )
    z = fit.to_dataframe()["z"]
    assert (z.mean(), z.std()) == pytest.approx((801, 1), abs=0.2)


@pytest.mark.parametrize("observed", [{}, {"z": 1}], ids=["uninformative", "observed"])
@pytest.mark.parametrize(
    "written",
    [
        *("dcat(c(1, 1, 1))", "dbern(0.5)", "dunif(0, 3)", "dhyper(3, 3, 3, 1)", "dinterval(0.5, c(0, 1))"),
        *("dordered.logit(0, c(0, 1))", "dnormmix(c(0, 1), c(1, 1), c(1, 1))", "dround(1, 0)"),
    ],
)
def test_bounds_that_jags_refuses_are_refused(read, plain_jags, written, observed):
    code = f"z ~ {written} T(1, 2)"
    with pytest.raises(Exception, match="cannot be bounded"):
        plain_jags(code, {"z": 1}, ["z"])
    with pytest.raises(jb.ModelError, match=rf"line 2.*cannot truncate {written.partition('(')[0]}\. Remove"):
        read(code, observed)


def test_a_vector_cannot_be_truncated(read):
    with pytest.raises(jb.ModelError, match="cannot truncate ddirch"):
        read("z[1:2] ~ ddirch(c(1, 1)) T(0.1,)")
