"""How often the verdict is "converged" and the posterior is wrong, for jagsbridge and for plain pyjags.

The right answers come from quadrature. Exits with status 1 unless our share is under 2% and below pyjags's.

python -m benchmarks.multimodal [FAMILY or CASE ...] [--models N] [--seed N] [--jobs N]
"""

import argparse
import multiprocessing
import os
import re
import sys
import warnings
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from arviz_stats.base import array_stats
from scipy import ndimage, special

import jagsbridge as jb
from benchmarks.multimodal_cases import FAMILIES, build
from benchmarks.speed_peers import N_CHAINS, by_node

LEVELS = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
WRONG_BY, STABLE_WITHIN, ALLOWED_SHARE = 0.1, 0.005, 0.02
# Cells per axis of the first grid, by the number of axes, and the most cells in any grid.
FIRST_CELLS, MOST_CELLS = {1: 4000, 2: 250, 3: 40}, 2e7
# Floats end near here, so smaller values of a positive parameter cannot be told apart.
SMALLEST = 1e-300
OUTCOMES = ("converged and right", "converged and wrong", "not converged", "error")
OURS, PLAIN, CUSTOMARY = "jagsbridge", "pyjags", "pyjags, R-hat < 1.1"


def first_edges(parameter, n_cells):
    if parameter.is_discrete:
        return np.arange(parameter.low - 0.5, parameter.high + 1)
    ends = np.arcsinh((np.array([parameter.low, parameter.high]) - parameter.centre) / parameter.scale)
    return parameter.centre + parameter.scale * np.sinh(np.linspace(*ends, n_cells + 1))


def log_marginals(case, grid):
    """For each axis, the log of the posterior mass of each cell, by the midpoint rule."""
    values, total = [], 0
    for parameter, edges in zip(case.parameters.values(), np.ix_(*grid), strict=True):
        shape = [-1 if size > 1 else 1 for size in edges.shape]
        widths = np.diff(edges.ravel()).reshape(shape)
        middles = edges.ravel()[:-1].reshape(shape) + widths / 2
        total = total + parameter.log_prior(middles) + np.log(widths)
        values.append(np.exp(middles) if parameter.is_log else middles)
    total = total + case.log_likelihood(*values)
    total -= total.max()
    # The floor keeps a slope towards modes that a coarse grid has all but missed.
    masses, axes = np.exp(np.maximum(total, -700)), set(range(len(grid)))
    logs = [np.log(masses.sum(tuple(axes - {axis}))) for axis in sorted(axes)]
    return [found - special.logsumexp(found) for found in logs]


def refined(parameter, edges, log_masses, n_cells, power):
    """New edges, as dense as a power of the marginal density, and nowhere very sparse."""
    if parameter.is_discrete:
        return edges
    even = np.arcsinh((edges - parameter.centre) / parameter.scale)
    widths = np.maximum(np.diff(even), 1e-12)
    # A peak may lie in the cell beside the one that shows it.
    wanted = widths * np.exp(power * ndimage.maximum_filter1d(log_masses - np.log(widths), 3))
    shares = np.r_[0, np.cumsum(0.8 * wanted / wanted.sum() + 0.2 * widths / widths.sum())]
    even = np.interp(np.linspace(0, 1, n_cells + 1), shares, even)
    return np.union1d(parameter.centre + parameter.scale * np.sinh(even), parameter.jumps)


def reference(case, fineness=1):
    """For each parameter, the edges of its cells and its distribution function at them.

    The grid first closes in on the modes, and then grows until the answer no longer changes.
    It finds a peak between its points by the slopes around it, so one on a plateau must not be a needle.
    """
    parameters = case.parameters.values()
    n_cells = int(FIRST_CELLS[len(parameters)] * fineness)
    grid, last = [first_edges(parameter, n_cells) for parameter in parameters], None
    powers = [0.03, 0.1, 0.3]
    while np.prod([len(edges) for edges in grid]) < MOST_CELLS * fineness:
        logs = log_marginals(case, grid)
        if not powers:
            found = [(edges, np.r_[0, np.exp(own).cumsum()]) for edges, own in zip(grid, logs, strict=True)]
            if last and max(map(distance, found, last)) < STABLE_WITHIN:
                return dict(zip(case.parameters, found, strict=True))
            last, n_cells = found, int(n_cells * 1.5)
        power = powers.pop(0) if powers else 0.4
        grid = [refined(*axis, n_cells, power) for axis in zip(parameters, grid, logs, strict=True)]
    raise ArithmeticError("the quadrature is not stable under refinement")


def distance(fine, coarse):
    """The largest difference between two distribution functions, at the edges of the coarser."""
    return abs(np.interp(coarse[0], *fine) - coarse[1]).max()


def shares_below(parameter, truth, draws):
    """Rows of points at the true quantiles, the true mass below each, and the share of draws below it."""
    edges, below = truth
    points = np.interp(LEVELS, below, edges)
    if parameter.is_discrete:
        # A quantile ties with many draws, so look on each side of it.
        points = np.union1d(points.round() - 0.5, points.round() + 0.5)
    if parameter.is_log:
        points = np.maximum(points, np.log(SMALLEST))
    right = np.interp(points, edges, below)
    points = np.exp(points) if parameter.is_log else points
    return np.array([points, right, (np.reshape(draws, (-1, 1)) < points).mean(0)])


@dataclass
class Result:
    """Whether each verdict is "converged", `shares_below` for each parameter, and what the tool said."""

    verdicts: dict[str, bool | None]
    text: str
    shares: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def gap(self):
        return max(abs(right - found).max() for _, right, found in self.shares.values())

    def outcome(self, tool):
        if not self.shares:
            return "error"
        return OUTCOMES[int(self.gap > WRONG_BY)] if self.verdicts[tool] else "not converged"


def run_jagsbridge(case, seed):
    # The models are spread over the cores, so the chains are not. The draws are the same either way.
    fit = jb.jags(case.data, case.params, model_code=case.code, seed=seed, n_jobs=1, progress=False)
    draws = by_node({name: fit.idata.posterior[name].values for name in case.params})
    return draws, {OURS: "have converged" in str(fit)}, str(fit)


def run_pyjags(case, seed):
    import pyjags

    def arrays(values):
        return {name: np.array(value, float, ndmin=1) for name, value in values.items()}

    start = arrays(case.inits) | {".RNG.name": "base::Mersenne-Twister"}
    starts = [start | {".RNG.seed": seed + chain} for chain in range(N_CHAINS)]
    model = pyjags.Model(
        case.code, data=arrays(case.data), init=starts, chains=N_CHAINS, adapt=0, progress_bar=False
    )
    # Tuning goes on through the burn-in, as it does in R2jags and in jagsbridge.
    model.update(1000)
    model.console.adaptOff()
    found = model.sample(1000, vars=case.params)
    draws = by_node({name: np.moveaxis(values, (-1, -2), (0, 1)) for name, values in found.items()})
    # A change point that the data make certain is constant, and has no R-hat.
    moving = [values for values in draws.values() if np.ptp(values) > 0]
    rhat = np.max([array_stats.rhat(values) for values in moving])
    customary = np.max([array_stats.rhat(values, method="identity") for values in moving])
    ess = np.min([array_stats.ess(values, method="bulk") for values in moving])
    verdicts = {PLAIN: rhat <= 1.01 and ess >= 400, CUSTOMARY: customary < 1.1}
    return draws, verdicts, f"Rank R-hat {rhat:.3f}, bulk ESS {ess:.0f}, customary R-hat {customary:.3f}"


def truth_of(name):
    try:
        return reference(build(name))
    except ArithmeticError:
        return None


def judge(run, name, truth):
    """The result of one tool on one case."""
    case = build(name)
    try:
        with warnings.catch_warnings(action="ignore"):
            draws, verdicts, text = run(case, zlib.crc32(name.encode()) % 10**9)
    except Exception as error:
        return Result({}, f"{type(error).__name__}: {error}")
    shares = {node: shares_below(own, truth[node], draws[node]) for node, own in case.parameters.items()}
    return Result(verdicts, text, shares)


def spread(jobs, function, *arguments):
    """The function's results, from new processes, so that pyjags meets no module that we have loaded."""
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(function, *arguments))


def print_case(name, results):
    case = build(name)
    print(f"{name}\n{case.code}")
    for key, value in case.data.items():
        print(f"{key} = {np.asarray(value).tolist()}")
    for tool in OURS, PLAIN:
        result = results[tool][name]
        print(f"\n{tool}: {result.outcome(tool)}\n{result.text}")
        for node, rows in result.shares.items():
            for label, row in zip((f"{node} below", "right", "found"), rows, strict=True):
                print(f"{label:>14}", *(f"{value:10.4g}" for value in row))
    print()


def print_table(names, results):
    print(
        f"| Family | Tool | {' | '.join(map(str.capitalize, OUTCOMES))} |\n|---|---|{'---:|' * len(OUTCOMES)}"
    )
    groups = {family: [name for name in names if name.startswith(family)] for family in FAMILIES}
    for family, members in (groups | {"all": names}).items():
        for tool, own in results.items() if members else ():
            counts = Counter(own[name].outcome(tool) for name in members)
            print(f"| {family} | {tool} | {' | '.join(str(counts[outcome]) for outcome in OUTCOMES)} |")
    print()
    for name, result in results[OURS].items():
        if result.outcome(OURS) == "error":
            print(f"{name}: {result.text.splitlines()[0]}")
        elif result.outcome(OURS) == "converged and wrong":
            print(f"{name}: converged, and off by {result.gap:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n\n")[0])
    parser.add_argument("names", nargs="*", help=f"of {', '.join(FAMILIES)}, or cases such as tails-1-0")
    parser.add_argument("--models", type=int, default=40, help="per family; default: 40")
    parser.add_argument("--seed", type=int, default=1, help="of the models and the fits; default: 1")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes; default: one per core")
    options = parser.parse_args()
    if min(options.models, options.jobs) < 1 or options.seed < 0:
        parser.error("--models and --jobs must be at least 1, and --seed at least 0")
    names = []
    for name in options.names or FAMILIES:
        if not re.fullmatch(rf"({'|'.join(FAMILIES)})(-\d+-\d+)?", name):
            parser.error(f"no such family or case: {name}")
        names += (
            [f"{name}-{options.seed}-{at}" for at in range(options.models)] if name in FAMILIES else [name]
        )
    truths = dict(zip(names, spread(options.jobs, truth_of, names), strict=True))
    if unknown := [name for name in truths if not truths[name]]:
        print(f"Left out, since the quadrature is not stable: {', '.join(unknown)}")
    if not (names := [name for name in truths if truths[name]]):
        return 1
    results = {}
    for tool, run in (OURS, run_jagsbridge), (PLAIN, run_pyjags):
        found = spread(options.jobs, judge, [run] * len(names), names, [truths[name] for name in names])
        results[tool] = dict(zip(names, found, strict=True))
    results[CUSTOMARY] = results[PLAIN]
    for name in options.names:
        if name in names:
            print_case(name, results)
    print_table(names, results)
    wrong = {
        tool: np.mean([result.outcome(tool) == "converged and wrong" for result in own.values()])
        for tool, own in results.items()
    }
    print("Converged and wrong:", "; ".join(f"{tool} {share:.1%}" for tool, share in wrong.items()))
    return int(not wrong[OURS] < min(ALLOWED_SHARE, wrong[PLAIN]))


if __name__ == "__main__":
    sys.exit(main())
