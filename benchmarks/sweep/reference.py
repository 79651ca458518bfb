"""The right posterior of a case, as weighted points. Nothing here uses jagsbridge.

One or two scalar unknowns are laid on a grid. More are drawn from the prior and weighted by the likelihood.
"""

import re
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from benchmarks.sweep.case import CONSTANTS, LOOPS, Case, Statement, statements
from benchmarks.sweep.distributions import IN_SCIPY, OTHERS, Distribution, scalar

N_PRIOR_DRAWS, WANTED_ESS = 200_000, 5000
POINTS_PER_AXIS = {1: 4000, 2: 250}
LARGEST_REAL, LARGEST_COUNT = 1e6, 200

type Unknown = tuple[str, int | None]


def at(node, *indices):
    for index in indices:
        positions = np.asarray(index, int) - 1
        node = node[positions.item()] if positions.size == 1 else np.choose(positions, node)
    return np.asarray(node)


FUNCTIONS = {
    "at": at,
    "c": lambda *cells: np.array(np.broadcast_arrays(*map(np.atleast_1d, cells))),
    "exp": np.exp,
    "icloglog": lambda x: -np.expm1(-np.exp(x)),
    "ifelse": np.where,
    "ilogit": special.expit,
    "inprod": lambda a, b: (a * b).sum(axis=0),
    "phi": special.ndtr,
}


def evaluate(expression: str, values: dict):
    """The cases keep to expressions that are also Python, but for indices. A range means a whole axis."""
    expression = re.sub(r"(, )?1:\d", "", expression)
    while "[" in expression:
        expression = re.sub(r"(\w+)\[([^][]*)\]", r"at(\1, \2)", expression)
    return eval(expression, FUNCTIONS | values)


def distribution_of(statement: Statement, values: dict) -> Distribution:
    arguments = evaluate(f"({statement.arguments},)", values)
    if statement.family in OTHERS:
        return OTHERS[statement.family](*arguments)
    lower = evaluate(statement.lower, values) if statement.lower else -np.inf
    upper = evaluate(statement.upper, values) if statement.upper else np.inf
    return scalar(IN_SCIPY[statement.family](*arguments), lower, upper)


@dataclass
class Points:
    values: dict
    log_weight: np.ndarray
    is_random: bool
    priors: dict[Unknown, Distribution] = field(default_factory=dict)

    @property
    def weights(self) -> np.ndarray:
        # An impossible parameter gives NaN, and a truncation that leaves under 1e-308 gives infinity.
        return special.softmax(np.where(np.isfinite(self.log_weight), self.log_weight, -np.inf))


@np.errstate(all="ignore")
def run_model(model: str, observed: dict, n_points: int, rng=None, grid: dict | None = None) -> Points:
    """Unknowns come from the grid, or else from their priors. A node that has a value adds its density."""
    values = {name: np.array(value, float)[..., None] for name, value in (CONSTANTS | observed).items()}
    points, known = Points(values, np.zeros(n_points), is_random=not grid), set()
    for statement in statements(model):
        name, index = statement.name, statement.index
        for position in range(1, LOOPS[index] + 1) if index in LOOPS else [index and int(index)]:
            scope = values | dict.fromkeys(LOOPS, position)
            prior = statement.family and distribution_of(statement, scope)
            if name in observed or (name, position) in known:
                points.log_weight += prior.log_density(values[name][position - 1] if index else values[name])
                continue
            if statement.expression:
                value = evaluate(statement.expression, scope) + np.zeros(n_points)
            elif grid:
                value = grid[name, position]
                points.log_weight += prior.log_density(value)
            else:
                value = prior.draw(rng, n_points)
                points.priors[name, position] = prior
            values[name] = [*values.get(name, []), value] if index else value
            known.add((name, position))
    return points


def axis(prior: Distribution, lower: float, upper: float, n_points: int) -> tuple[np.ndarray, np.ndarray]:
    """Midpoints and widths of cells. The cells of a real widen away from 0, to hold a long tail."""
    if prior.is_count:
        counts = np.arange(lower, min(upper, LARGEST_COUNT) + 1)
        return counts, np.ones(len(counts))
    ends = np.arcsinh(np.clip([lower, upper], -LARGEST_REAL, LARGEST_REAL))
    edges = np.sinh(np.linspace(*ends, n_points + 1))
    return (edges[1:] + edges[:-1]) / 2, np.diff(edges)


def on_grid(model: str, observed: dict, priors: dict[Unknown, Distribution]) -> Points:
    windows = {key: (np.min(prior.support[0]), np.max(prior.support[1])) for key, prior in priors.items()}
    # The first pass finds where the mass lies, and the second spends its points there.
    for _ in range(2):
        axes = [axis(prior, *windows[key], POINTS_PER_AXIS[len(priors)]) for key, prior in priors.items()]
        middles, widths = (np.reshape(np.meshgrid(*own), (len(axes), -1)) for own in zip(*axes, strict=True))
        points = run_model(model, observed, middles.shape[1], grid=dict(zip(priors, middles, strict=True)))
        points.log_weight += np.log(widths).sum(axis=0)
        has_mass = points.weights > 1e-10
        for key, middle, width in zip(priors, middles[:, has_mass], widths[:, has_mass], strict=True):
            lower, upper = windows[key]
            windows[key] = max(lower, np.min(middle - width)), min(upper, np.max(middle + width))
    return points


def reference(case: Case) -> Points:
    model, rng = case.same_as or case.model, np.random.default_rng(0)
    if case.replicates:
        return run_model(model, {}, N_PRIOR_DRAWS, rng)
    priors = run_model(model, case.observed, 100, rng).priors
    fits_a_grid = len(priors) in POINTS_PER_AXIS and all(prior.support for prior in priors.values())
    if fits_a_grid and not case.is_spiked:
        return on_grid(model, case.observed, priors)
    points = run_model(model, case.observed, N_PRIOR_DRAWS, rng)
    if 1 / (points.weights**2).sum() < WANTED_ESS:
        return run_model(model, case.observed, 5 * N_PRIOR_DRAWS, rng)
    return points
