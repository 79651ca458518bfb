"""Priors that are far from where the data alone would put their parameters.

The posterior cannot show this by itself: an unknown variance can swell until the data say next to nothing,
and leave the parameter at its prior. So the likelihood is asked, first at the prior's edges, and then, if it
is higher there, for its maximum.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np

from jagsbridge.arrays import BoolArray, FloatArray, IntArray, Values
from jagsbridge.model.builtins.distribution import Distribution
from jagsbridge.model.builtins.functions import DISTRIBUTIONS
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, where
from jagsbridge.model.model import Model
from jagsbridge.modes.newton import maximum
from jagsbridge.modes.transform import Transform
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.labelling import node_name
from jagsbridge.structure.dependencies import has_unknown_parents, parents
from jagsbridge.structure.latent import scales_of

# More draws would add little but time.
_MOST_DRAWS = 1500
# A `dcat` with this many equal weights is BUGS's way to write a uniform prior for a count.
_FEWEST_FOR_A_COUNT = 10
# A normal prior's log density falls by this much in 4 standard deviations, and in 10.
_FAR = 8
_VERY_FAR = 50
# A prior whose log density changes by this much over a posterior sd moves the posterior by this many sds.
_LEAST_PULL = 0.5
# The data's own value counts as another answer when it is this many posterior sds away.
_ELSEWHERE = 3
# In posterior sds. With a prior's edge further off than the last, the data have settled the parameter.
_STEPS = np.linspace(0, 8, 33)
# These limit the cost. The cells that lie furthest in their priors' tails are taken first.
_MOST_CELLS_PER_PRIOR = 4
_MOST_SEARCHES = 4
_MOST_PARTNERS = 24
# One draw may fit a few observations exactly by chance, so a conflict must show from this many draws.
_N_CHECKS = 3
# A weaker correlation may be the sample's noise, which a long move would magnify.
_LEAST_CORRELATION = 0.3
# A log-likelihood that is within this of its maximum is as high.
_LEAST_RISE = 0.25
# The normal distribution's mean and one sd to either side.
_QUANTILES = (0.16, 0.5, 0.84)


@dataclass(frozen=True, eq=False)
class Prior:
    """The univariate prior of each of some cells. The arrays are (1, cells)."""

    plate: Plate
    cells: IntArray
    distribution: Distribution
    arguments: list[FloatArray]
    low: FloatArray
    high: FloatArray

    def only(self, at: int | IntArray) -> "Prior":
        """The prior of the cells at one or more positions."""
        chosen = np.atleast_1d(at)
        low, high, *arguments = (array[:, chosen] for array in (self.low, self.high, *self.arguments))
        return Prior(self.plate, self.cells[chosen], self.distribution, arguments, low, high)


@dataclass(frozen=True, eq=False)
class FixedPriors:
    """The priors with no unknown parents, and the likelihood of their nodes under the rest of the model."""

    model: Model
    sample: Sample

    @classmethod
    def of(cls, model: Model, sample: Sample) -> "FixedPriors":
        return cls(model, sample.thinned_to(_MOST_DRAWS))

    @property
    def graph(self) -> Graph:
        return self.sample.graph

    def _is_fixed(self, plate: Plate) -> BoolArray:
        return ~has_unknown_parents(self.graph, plate) & (plate.name not in self.model.responses)

    @cached_property
    def priors(self) -> list[Prior]:
        fixed = where(self.graph.parameters, self._is_fixed)
        return [prior for plate in fixed for prior in _priors_of(self.graph, plate)]

    @cached_property
    def dependants(self) -> list[Plate]:
        """The other stochastic nodes: observations, and parameters with unknown parents."""
        return [*self.graph.observed, *where(self.graph.parameters, lambda plate: ~self._is_fixed(plate))]

    def draws(self, name: str, cells: IntArray) -> FloatArray:
        """The draws of some cells as (draws, cells), in the order of `Sample.values`."""
        return self.sample.variables[name].of(cells).reshape(-1, len(cells))

    def mass_under_posterior(self, prior: Prior) -> FloatArray:
        """Each cell's prior probability of lying within the central 68% of its posterior."""
        ordered = np.sort(self.draws(prior.plate.name, prior.cells), axis=0)
        low, _, high = ordered[[int(share * len(ordered)) for share in _QUANTILES], None]
        log_whole = prior.distribution.log_mass(prior.arguments, prior.low, prior.high)
        return np.asarray(np.exp(prior.distribution.log_mass(prior.arguments, low, high) - log_whole)[0])

    def copies(self, draw: int, count: int, names: Collection[str]) -> Values:
        """One draw, with `count` copies of the named variables, which the caller may change."""
        values = self.sample.values(np.array([draw]))
        return values | {name: np.repeat(values[name], count, axis=0) for name in names}

    def log_likelihood(self, point: Values) -> FloatArray:
        """The log density of all but the fixed priors, for each draw; -inf where it is undefined."""
        return self.graph.log_density_of(self.dependants, point)


def _priors_of(graph: Graph, plate: Plate) -> Iterator[Prior]:
    """The plate's prior, cell by cell. Of multivariate priors, only a normal's margins are given."""
    arguments, lower, upper = graph.scope(plate).parameters()
    distribution = plate.distribution
    if plate.family in ("dmnorm", "dmnorm.vcov"):
        covariance = np.linalg.inv(arguments[1]) if plate.family == "dmnorm" else arguments[1]
        margins = (arguments[0], 1 / np.diagonal(covariance, axis1=-2, axis2=-1))
        distribution = DISTRIBUTIONS["dnorm"]
        arguments = [np.broadcast_to(margin[0], plate.target.shape).reshape(1, -1) for margin in margins]
    elif plate.family == "dcat":
        count = arguments[0].shape[-1]
        if count < _FEWEST_FOR_A_COUNT or np.ptp(arguments[0]):
            return
        distribution = DISTRIBUTIONS["dunif"]
        arguments = [np.ones((1, 1)), np.full((1, 1), float(count))]
    elif distribution.cdf is None:
        return
    low, high, *arguments = (
        np.broadcast_to(np.asarray(value, dtype=float), (1, plate.target.size))
        for value in (*distribution.bounds(arguments, lower, upper), *arguments)
    )
    yield Prior(plate, plate.target.ravel(), distribution, arguments, low, high)


@dataclass(frozen=True, eq=False)
class _Scaled:
    """Parameters on a scale without bounds, measured from their posterior medians in posterior sds."""

    prior: Prior
    centre: FloatArray
    scale: FloatArray

    @property
    def name(self) -> str:
        return self.prior.plate.name

    @property
    def varies(self) -> BoolArray:
        return np.asarray((self.scale > 0) & np.isfinite(self.scale))

    def only(self, at: int) -> "_Scaled":
        return _Scaled(self.prior.only(at), self.centre[at : at + 1], self.scale[at : at + 1])

    def value(self, steps: FloatArray) -> FloatArray:
        """The parameters' values at some steps from their medians, as (steps, cells)."""
        return transform_of(self.prior).natural(self.centre + self.scale * steps[:, None])

    def prior_fall(self, steps: FloatArray) -> FloatArray:
        """How far the prior's log density is below that of its typical value.

        It is the lesser of the falls on the bounded scale and the free one, since a prior may be vague on
        either: `dunif` on the first, `dgamma(0.001, 0.001)` on the second.
        """
        prior = self.prior
        assert prior.distribution.log_formula is not None
        typical = np.clip(prior.distribution.typical(*prior.arguments), prior.low, prior.high)
        values = np.concatenate([typical, self.value(steps)])
        bounded = prior.distribution.log_formula(values, *prior.arguments)
        free = bounded + transform_of(prior).log_distances(values)
        fall = bounded[:1] - bounded[1:]
        free_fall = free[:1] - free[1:]
        return np.where(np.isfinite(free[:1]), np.minimum(fall, free_fall), fall)


def transform_of(prior: Prior) -> Transform:
    """Return the transform that frees a prior's cells of their bounds."""
    low = prior.low[0]
    high = prior.high[0]
    count = len(prior.cells)
    is_free = np.isinf(low) & np.isinf(high)
    return Transform(np.full(count, prior.plate.name), prior.cells, low, high, is_free, np.full(count, -1))


def _scaled(fixed: FixedPriors, prior: Prior) -> _Scaled:
    """Return a prior's nodes on a scale that suits their draws."""
    ordered = np.sort(fixed.draws(prior.plate.name, prior.cells), axis=0)
    quantiles = ordered[[int(share * len(ordered)) for share in _QUANTILES]]
    below, centre, above = transform_of(prior).working(quantiles)
    return _Scaled(prior, centre, (above - below) / 2)


@dataclass(frozen=True, eq=False)
class _Suspect:
    """One parameter, and the likelihood as it moves from a draw at its median.

    The other nodes start from a real draw, since their medians would understate their variance.
    """

    fixed: FixedPriors
    node: _Scaled
    # Which draw, counted upwards from the median.
    rank: int = 0

    @cached_property
    def _draws(self) -> FloatArray:
        return self.fixed.draws(self.node.name, self.node.prior.cells)[:, 0]

    @cached_property
    def _correlated(self) -> list[tuple[str, IntArray, FloatArray]]:
        """The cells that move with the parameter, as group effects do with an intercept, and their rates.

        A rate is the slope of a cell's draws on the suspect's: cov(cell, suspect) / var(suspect).
        """
        if np.isfinite(self.node.prior.low) or np.isfinite(self.node.prior.high):
            return []
        own = self._draws - self._draws.mean()
        correlated = []
        for plate in filter(is_unbounded, self.fixed.graph.parameters):
            cells = plate.target.ravel()
            draws = self.fixed.draws(plate.name, cells)
            rates = own @ draws / (own @ own)
            follows = np.abs(rates) * own.std() > _LEAST_CORRELATION * draws.std(axis=0)
            if follows.any():
                correlated.append((plate.name, cells[follows], rates[follows]))
        return correlated

    def log_likelihood(self, steps: FloatArray, partners: Sequence[_Scaled] = ()) -> FloatArray:
        """The log-likelihood at each row of steps, which holds the suspect's and then each partner's."""
        node = self.node
        middle = int(np.argsort(self._draws)[len(self._draws) // 2 + self.rank])
        names = {node.name, *(partner.name for partner in partners), *(name for name, *_ in self._correlated)}
        point = self.fixed.copies(middle, len(steps), names)
        own = node.value(steps[:, 0])
        for partner, column in zip(partners, steps.T[1:], strict=True):
            point[partner.name][:, partner.prior.cells] = partner.value(column)
        for name, cells, rates in self._correlated:
            point[name][:, cells] += rates * (own - self._draws[middle])
        point[node.name][:, node.prior.cells] = own
        return self.fixed.log_likelihood(point)


def is_unbounded(plate: Plate) -> bool:
    """Whether the node has a location, and can take any value."""
    is_located = plate.distribution.locations == (0,) or plate.family.startswith("dmnorm")
    return is_located and not plate.stochastic.bounds_letter


def prior_conflicts(fixed: FixedPriors) -> Iterator[str]:
    """A sentence for each prior that is far from where the data alone would put its parameter."""
    model = fixed.model
    nodes = [_scaled(fixed, prior) for prior in fixed.priors if not prior.plate.distribution.discrete]
    # The `dnorm(0, 1)` of an effect that an unknown sd scales is no choice of prior.
    chosen = (node for node in nodes if not scales_of(fixed.graph, node.name))
    suspects = [suspect for node in chosen if (suspect := _suspect_among(fixed, node))]
    suspects.sort(key=lambda suspect: -suspect.node.prior_fall(np.zeros(1)).item())
    for suspect in suspects[:_MOST_SEARCHES]:
        node = suspect.node
        partners = _partners(fixed, suspect.node, nodes)
        peak = _data_peak(suspect, partners)
        repeats = (_data_peak(replace(suspect, rank=rank), partners) for rank in range(1, _N_CHECKS))
        if all(_is_conflict(node, found) for found in chain([peak], repeats)):
            name = node_name(model, node.name, node.prior.cells[0])
            value = float(f"{node.value(np.array([peak.steps])).item():.3g}")
            alone = f"put it near {value:,g}"
            advice = "If that prior was meant to be vague, widen it or rescale the data"
            if peak.is_infinite:
                alone = "take it ever further out"
                advice = "When you report it, say that the prior sets its size"
            yield (
                f"{model.at(node.prior.plate)}: the prior of {name} is far from the data, which alone would "
                f"{alone}. {advice}."
            )


def _suspect_among(fixed: FixedPriors, node: _Scaled) -> _Suspect | None:
    """A cell that lies beyond its prior's edge, or whose likelihood is higher at that edge."""
    is_out = np.stack([node.prior_fall(side * _STEPS) > _FAR for side in (-1, 1)])
    near = np.flatnonzero(is_out.any(axis=(0, 1)) & node.varies)
    order = np.argsort(-node.prior_fall(np.zeros(1))[0, near])
    for at in near[order][:_MOST_CELLS_PER_PRIOR].tolist():
        suspect = _Suspect(fixed, node.only(at))
        if is_out[0, 0, at]:
            return suspect
        sides = zip((-1, 1), is_out[..., at], strict=True)
        edges = [side * _STEPS[out.argmax()] for side, out in sides if out.any()]
        here, *there = suspect.log_likelihood(np.array([0, *edges])[:, None])
        if max(there) > here:
            return suspect
    return None


def _partners(fixed: FixedPriors, suspect: _Scaled, nodes: list[_Scaled]) -> list[_Scaled]:
    """The other parameters that the search moves: singly while they are few, and then an array as one."""
    cell = suspect.prior.cells[0]
    children = (plate for plate in fixed.dependants if parents(fixed.graph, [plate])[suspect.name][cell])
    # More could fit the suspect's children exactly, and so send any precision to infinity.
    room = min(_MOST_PARTNERS, sum(plate.target.size for plate in children) // 2)
    partners: list[_Scaled] = []
    for node in sorted(nodes, key=lambda node: len(node.centre)):
        others = np.flatnonzero(node.varies & ((node.name != suspect.name) | (node.prior.cells != cell)))
        if len(partners) + len(others) <= room:
            partners += map(node.only, others.tolist())
        elif node.prior.plate is suspect.prior.plate and node.varies.all():
            partners.append(node)
    return partners


@dataclass(frozen=True)
class _Peak:
    """A parameter's maximum likelihood estimate, in posterior sds from its median."""

    steps: float
    # How much higher the profile log-likelihood is there than at the median.
    rise: float
    # The likelihood is as high twice as far out, as when a covariate separates a binary response.
    is_infinite: bool


def _data_peak(suspect: _Suspect, partners: list[_Scaled]) -> _Peak:
    """Maximise the likelihood over the suspect and its partners, and describe the suspect's peak."""

    def log_likelihood(trials: FloatArray, n_held: int = 0) -> FloatArray:
        return suspect.log_likelihood(np.pad(trials[0], ((0, 0), (n_held, 0))), partners)[None]

    start, held = maximum(partial(log_likelihood, n_held=1), np.zeros(len(partners)))
    best, free = maximum(log_likelihood, np.r_[0, start])
    further = log_likelihood(2 * best[None, None]).item()
    is_infinite = abs(best[0]) > _ELSEWHERE and further > free - _LEAST_RISE
    return _Peak(float(best[0]), free - held, is_infinite)


def _is_conflict(suspect: _Scaled, peak: _Peak) -> bool:
    """Whether the peak lies beyond the prior's edge, and far enough from the posterior to matter.

    For a normal prior and likelihood, `here + rise` is z^2 / 2, where z = (peak - prior mean) / sqrt(prior
    variance + sampling variance).
    """
    below, here, above, there = suspect.prior_fall(np.array([-1, 0, 1, peak.steps]))[:, 0]
    matters = abs(above - below) / 2 > _LEAST_PULL or abs(peak.steps) > _ELSEWHERE or here > _VERY_FAR
    return bool(there > _FAR and here + peak.rise > _FAR and matters)
