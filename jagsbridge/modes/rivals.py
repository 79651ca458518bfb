"""Modes that each have real mass: the chains share them out, and the draws must visit them all."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from jagsbridge.arrays import BoolArray, FloatArray, IntArray, Values
from jagsbridge.model.graph import Graph
from jagsbridge.modes.mode import Mode
from jagsbridge.modes.transform import Transform
from jagsbridge.starts.search import Starts

# A mode with a smaller share of the mass gets no chain, and may be missed.
_REAL_SHARE = 0.02
# The masses are rough, so a mode is missed only if its share of the draws is this many times too small.
_SHORTFALL = 8
# Starts are scattered by this many standard deviations, or by less where the density falls too steeply.
# The last is the very point that the climb reached.
_SCATTERS = (2, 0.7, 0.2, 0)


@dataclass(frozen=True, eq=False)
class Rivals:
    """Two or more modes, summarised so that a fit can check that its draws visit each."""

    scalars: Transform
    # As (modes, scalars), on the working scale.
    centres: FloatArray
    sds: FloatArray
    # For each mode, the first of its mirror images, which differ only in signs or labels and count as one.
    images: IntArray
    # Each mode's rough share of the posterior; the first image has it for all.
    shares: FloatArray
    # Whether some chain started there.
    has_start: BoolArray

    def nearest(self, draws: Values) -> IntArray:
        """Return for each draw the mode whose Cauchy approximation is highest there."""
        working = self.scalars.working(self.scalars.read(draws))
        distances = np.nan_to_num((working[:, None] - self.centres) / self.sds, posinf=1e9, neginf=-1e9)
        return np.asarray((np.log1p(distances**2) + np.log(self.sds)).sum(axis=2).argmin(axis=1))

    def missed(self, visits: FloatArray) -> IntArray:
        """Return the modes with real mass that the draws miss, given each mode's share of the draws.

        Mirror images count as one, unless chains began in several and have all fallen into the same.
        """

        def over_images(per_mode: np.ndarray) -> FloatArray:
            return np.bincount(self.images, per_mode, len(self.images))[self.images]

        shares = self.shares[self.images]
        is_short = over_images(visits) < shares / _SHORTFALL
        is_visited = visits > shares * _REAL_SHARE
        have_merged = (over_images(self.has_start) > 1) & (over_images(is_visited) == 1)
        is_abandoned = have_merged & self.has_start & ~is_visited
        return np.flatnonzero((shares >= _REAL_SHARE) & (is_short | is_abandoned))


def rivals_among(modes: list[Mode], starts: Starts) -> Rivals | None:
    """Summarise the modes; None if there is only one, or if they depend on parameters that were held."""
    if len(modes) < 2 or modes[0].surface.held:
        return None
    images = _first_images(modes)
    rivals = Rivals(modes[0].scalars, *_centres_and_sds(modes), images, _shares(modes, images), images < 0)
    started = rivals.nearest(modes[0].surface.graph.point(starts.chains))
    return replace(rivals, has_start=np.isin(np.arange(len(modes)), started))


def _centres_and_sds(modes: list[Mode]) -> tuple[FloatArray, FloatArray]:
    return np.array([mode.own_normal[0] for mode in modes]), np.array([mode.sds for mode in modes])


def _first_images(modes: list[Mode]) -> IntArray:
    """Return for each mode the first that has about its mass, and its scalars up to order and sign."""
    centres, sds = _centres_and_sds(modes)
    order = np.abs(centres).argsort(axis=1)
    sizes, sds = (np.take_along_axis(own, order, 1) for own in (np.abs(centres), sds))
    masses = np.array([mode.log_mass for mode in modes])
    is_alike = (np.abs(sizes - sizes[:, None]) <= 2 * np.minimum(sds, sds[:, None])).all(axis=2)
    images = (is_alike & (np.abs(masses - masses[:, None]) < 1)).argmax(axis=1)
    return np.asarray(images[images])


def _shares(modes: list[Mode], images: IntArray) -> FloatArray:
    masses = np.array([mode.log_mass for mode in modes])
    return np.asarray(softmax(np.where(images == np.arange(len(modes)), masses, -np.inf)))


def starts_near(modes: list[Mode], starts: Starts, folded: frozenset[str], rng: Generator) -> Starts:
    """Share the starts out among the modes that have real mass. What the user gave stays as it is.

    A mirror image gets no chain if it differs only in `folded` variables.
    """
    if not modes or not starts.chosen:
        return starts
    graph = modes[0].surface.graph
    chosen = np.resize(_worth_a_chain(modes, folded), len(starts.chains))
    own = graph.point(starts.chains)
    point = graph.point(starts.chains)
    for at in np.unique(chosen):
        for name, values in _scattered(modes[at], int((chosen == at).sum()), rng).items():
            if name in starts.chosen:
                point[name][chosen == at] = values
    allowance = _allowance(modes[0])
    if held := modes[0].surface.held:
        # The chains should start apart in these too, so each keeps its own if they do as well.
        is_held = graph.masks(held)
        mixed = {name: np.where(is_held[name], own[name], point[name]) for name in own}
        point = _unless_worse(graph, mixed, point, allowance + np.sqrt(sum(plate.size for plate in held)))
    # The user's values may belong to another mode than ours, and a climb may have ended short of any.
    is_sure = own.keys() <= starts.chosen and modes[0].is_settled
    point = _unless_worse(graph, point, own, np.inf if is_sure else allowance)
    return replace(starts, chains=graph.chains(point, len(starts.chains)))


def _worth_a_chain(modes: list[Mode], folded: frozenset[str]) -> IntArray:
    """Return the modes with real mass, and then their mirror images that differ in an unfolded variable."""
    images = _first_images(modes)
    centres, sds = _centres_and_sds(modes)
    is_seen = ~np.isin(modes[0].scalars.names, list(folded))
    differs = (np.abs(centres - centres[images]) > 2 * sds)[:, is_seen].any(axis=1)
    is_first = images == np.arange(len(modes))
    real = np.flatnonzero((_shares(modes, images)[images] >= _REAL_SHARE) & (is_first | differs))
    return real[np.argsort(~is_first[real], kind="stable")]


def _unless_worse(graph: Graph, wanted: Values, otherwise: Values, allowance: float) -> Values:
    """Give each chain the wanted point, unless it is impossible or its log-likelihood is too much lower."""
    first, second = (graph.log_densities(point) for point in (wanted, otherwise))
    is_good = np.isfinite(first).all(axis=0) & ~(first[0] < second[0] - allowance)
    return {name: np.where(is_good[:, None], wanted[name], otherwise[name]) for name in wanted}


def _allowance(mode: Mode) -> float:
    """Return twice what the widest scatter costs the log density on average, under a normal posterior."""
    return 5 + _SCATTERS[0] ** 2 * len(mode.position)


def _scattered(mode: Mode, count: int, rng: Generator) -> Values:
    """Draw points about the mode, with effects and summed states to suit them."""
    surface = mode.surface
    centre, basis = mode.own_normal
    trials = centre + rng.normal(size=(count, 1, len(basis))) @ basis * np.array(_SCATTERS)[:, None]
    trials[:, -1] = mode.position
    log_densities = surface.log_density(mode.context.take(np.zeros(count, np.intp)), trials)
    widest = (log_densities >= log_densities[:, -1:] - _allowance(mode)).argmax(axis=1)
    point = mode.at(trials[np.arange(count), widest], rng)
    return surface.summation.draw(point, rng, with_log_probability=True)[0] if surface.summation else point
