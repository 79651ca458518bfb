"""The log-likelihood of each observation, or of each site or other component with its states summed out."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from jagsbridge.arrays import BoolArray, FloatArray, IntArray, Names, Values
from jagsbridge.bugs.tree import Call, Name
from jagsbridge.errors import ModelError, either, option
from jagsbridge.model.builtins.multivariate import interval_ends
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.model.model import Model
from jagsbridge.model.reading import rebind
from jagsbridge.model.selection import Requests, read_choice
from jagsbridge.posterior.catalogue import grid_of
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.labelling import Labeller, public_name
from jagsbridge.structure.dependencies import CellGraph, parents_of_arguments
from jagsbridge.structure.elimination.summation import CapTooLow, Summation, summed_out
from jagsbridge.structure.latent import discrete_parents, imputed, state_variables
from jagsbridge.structure.tricks import tricks_in

# A log-likelihood this near to 0 is that of a certainty.
_CERTAIN = 1e-9


@dataclass(frozen=True, eq=False)
class Marginal:
    """A sum over discrete latent states, which gives a log-likelihood for each site or other component."""

    summation: Summation
    # The variables that are not responses, though some of their cells are given.
    imputed: set[str]

    @cached_property
    def observations(self) -> list[tuple[Plate, IntArray]]:
        """The responses' plates that the sum covers, the largest first, with each instance's component."""
        summation = self.summation
        found = []
        stops = np.cumsum([plate.size for plate in summation.plates])
        for plate, components in zip(
            summation.plates, np.split(summation.components, stops[:-1]), strict=True
        ):
            if plate in summation.graph.observed and plate.name not in self.imputed:
                found.append((plate, components))
        return sorted(found, key=lambda pair: -pair[0].size)

    @cached_property
    def responses(self) -> list[str]:
        return list(dict.fromkeys(plate.name for plate, _ in self.observations))

    @cached_property
    def members(self) -> dict[str, tuple[IntArray, IntArray]]:
        """For each response, the cells and the components of those components whose first response it is."""
        is_reported = np.zeros(self.summation.components.max() + 1, dtype=bool)
        members = {}
        for name in self.responses:
            own = [
                (plate.target[:, 0], components)
                for plate, components in self.observations
                if plate.name == name
            ]
            cells, components = map(np.concatenate, zip(*own, strict=True))
            if (is_new := ~is_reported[components]).any():
                members[name] = cells[is_new], components[is_new]
            is_reported[components] = True
        return members

    def log_likelihoods(self, values: Values) -> np.ndarray:
        """Return each component's log-likelihood, as (draws, components)."""
        components = self.summation.components
        return self.summation.log_sums(values, components, int(components.max()) + 1)

    @property
    def is_mostly_one_unit(self) -> bool:
        components = np.concatenate(
            [np.zeros(0, np.intp), *(components for _, components in self.observations)]
        )
        return bool(2 * np.bincount(components).max(initial=0) > len(components))


def marginal_of(model: Model, sample: Sample) -> Marginal | None:
    """Return the sum over as many latent states as can be summed out, or None if none can."""
    names = state_variables(sample.graph)
    n_widenings = 0
    dummies = {trick.plate.name for trick in tricks_in(model)}
    while names:
        summation = _summation(model, sample.graph, names, n_widenings)
        if summation is None or any(plate.name in dummies for plate in summation.plates):
            return None
        marginal = Marginal(summation, imputed(sample.graph))
        if marginal.is_mostly_one_unit:
            # A state that most observations share, such as a change point, is a parameter like any other.
            names.remove(min(summation.ranges, key=lambda name: len(summation.ranges[name].cells)))
        elif caps_suffice(summation, sample):
            return marginal if marginal.responses else None
        else:
            n_widenings += 1
    return None


def _summation(model: Model, graph: Graph, names: list[str], n_widenings: int) -> Summation | None:
    """Return the sum over the named states, with those given as data that the observations settle anyway.

    Giving them then changes neither the components nor the likelihood. Other given values are a covariate's.
    """
    is_given = graph.masks(graph.observed)
    blanked = {name: model.data[name].without(is_given[name]) for name in names if is_given[name].any()}
    while True:
        freed = rebind(model.source, model.axes.program, model.data | blanked).graph if blanked else graph
        summation, _ = summed_out(freed or graph, names, n_widenings)
        settled = [name for name in blanked if summation and summation.settles(name, is_given[name])]
        if len(settled) == len(blanked):
            return summation
        blanked = {name: blanked[name] for name in settled}


def caps_suffice(summation: Summation, sample: Sample) -> bool:
    """Whether the upper limits that the sum puts on counts are high enough at every draw."""
    try:
        if summation.has_caps:
            for _, values in sample.batches(summation.ranges):
                summation.draw(values, np.random.default_rng(0))
    except CapTooLow:
        return False
    return True


@dataclass(frozen=True, eq=False)
class LikelihoodTerm:
    """Observations of one kind. A censored one pairs its `dinterval` with the node whose value it bounds."""

    plate: Plate
    censored: Plate | None = None
    # Takes a zeros or ones trick's constant out.
    shift: float = 0.0

    def log_likelihood(self, graph: Graph, values: Values) -> FloatArray:
        scope = graph.scope(self.plate, values)
        if self.censored is None:
            return scope.log_density() + self.shift
        low, high = interval_ends(scope.outcome(), scope.parameters()[0][1])
        parameters = graph.scope(self.censored, values).parameters()
        return self.censored.distribution.log_mass_of_interval(low, high, *parameters)


def _plain_terms(model: Model, graph: Graph) -> dict[Plate, LikelihoodTerm]:
    """Return a term for each observed plate, except a zeros or ones trick that states a prior."""
    terms = {plate: LikelihoodTerm(plate) for plate in graph.observed}
    for trick in tricks_in(model):
        if trick.is_prior:
            del terms[trick.plate]
        elif trick.log_constant is None:
            form = "zeros[i] ~ dpois(C - loglik[i])" if trick.is_zeros else "ones[i] ~ dbern(L[i] / C)"
            raise ModelError(
                f"{model.at(trick.plate)}: the constant of this {trick.title} cannot be told from the "
                f"likelihood, so DIC and LOO cannot be worked out. Write the trick as `{form}`, with that "
                "name on the left, and no constant but C."
            )
        else:
            terms[trick.plate] = LikelihoodTerm(trick.plate, shift=trick.log_constant)
    return terms


def _terms_by_response(model: Model, graph: Graph) -> dict[str, list[tuple[LikelihoodTerm, Plate]]]:
    """Return each response's terms, each with the plate at whose cells it is reported."""
    terms: dict[str, list[tuple[LikelihoodTerm, Plate]]] = {}
    for plate, plain in _plain_terms(model, graph).items():
        if not plate.distribution.censors:
            terms.setdefault(plate.name, []).append((plain, plate))
            continue
        value = plate.stochastic.arguments[0]
        # Where the value itself is observed, its interval adds nothing.
        unexplained = np.broadcast_to(np.isnan(graph.scope(plate).value(value)[0]), plate.size).copy()
        for linked, source in bounded_by(graph, plate):
            term = LikelihoodTerm(plate.take(linked), source)
            home = source if source.name in model.responses else term.plate
            terms.setdefault(home.name, []).append((term, home))
            unexplained &= ~linked
        if unexplained.any():
            raise ModelError(
                f"{model.at(plate)}: the probability of this interval cannot be worked out, since its first "
                "argument is not a node of its own with a standard distribution. "
                "Define the censored value with `~`."
            )
    return dict(sorted(terms.items()))


def bounded_by(graph: Graph, interval: Plate) -> Iterator[tuple[BoolArray, Plate]]:
    """Yield the instances of a `dinterval` that each bound their own unobserved node, and those nodes."""
    value = interval.stochastic.arguments[0]
    if not isinstance(value, Name) or value not in interval.cells:
        return
    for source in graph.parameters:
        if source.name == value.text and source.distribution.cdf:
            instances = np.broadcast_to(graph.instances_by_cell(source)[interval.cells[value]], interval.size)
            if (linked := instances >= 0).any() and len(np.unique(instances[linked])) == linked.sum():
                yield linked, source.take(instances[linked])


def _reported_axes(graph: Graph, homes: list[Plate]) -> list[int]:
    """Return the axes that tell a response's nodes apart. Those within a multivariate node do not."""
    shape = graph.shapes[homes[0].name]
    if all(home.target.shape[1] == 1 for home in homes):
        return list(range(len(shape)))
    within = {
        axis
        for home in homes
        for axis, part in enumerate(home.relation.target.subscripts or (None,) * len(shape))
        if part is None or (isinstance(part, Call) and part.function == ":")
    }
    axes = [axis for axis in range(len(shape)) if axis not in within]
    cells = np.concatenate([_cells_on_axes(shape, axes, home.target[:, 0]) for home in homes])
    return axes if len(np.unique(cells)) == len(cells) else list(range(len(shape)))


def _cells_on_axes(shape: tuple[int, ...], axes: list[int], cells: IntArray) -> IntArray:
    """Return where the cells lie in an array that has only those axes."""
    if not axes:
        return np.zeros(len(cells), dtype=np.intp)
    positions = np.unravel_index(cells, shape)
    return np.ravel_multi_index([positions[axis] for axis in axes], [shape[axis] for axis in axes])


def observations(model: Model) -> FloatArray:
    """Return the observed values, in the order of the pointwise log-likelihood."""
    graph = model.graph_for("Comparing fits")
    priors = {trick.plate for trick in tricks_in(model) if trick.is_prior}
    masks = graph.masks(plate for plate in graph.observed if plate not in priors)
    names = sorted(set(model.responses) & masks.keys() - imputed(graph))
    return np.concatenate([[], *(graph.known[name][0][masks[name]] for name in names)])


def is_censored(model: Model) -> bool:
    """Whether some observations are intervals, whose probabilities JAGS's deviance leaves out."""
    if model.graph is None:
        return False
    try:
        return any(
            term.censored for found in _terms_by_response(model, model.graph).values() for term, _ in found
        )
    except ModelError:
        return False


def check_uncertain(log_likelihoods: Iterable[FloatArray]) -> None:
    """Refuse the criteria of observations that have probability 1 in every draw."""
    for values in log_likelihoods:
        # The first draw settles the matter for nearly every model.
        if any((np.abs(part) > _CERTAIN).any() for part in (values[0, 0], values)) or np.isnan(values).all():
            return
    raise ModelError(
        "The observations follow with certainty from latent states, so given those their deviance is 0 in "
        f"every draw, and says nothing. Use {either('loo()', 'LOO')}, which sums the states out where it "
        "can, or do that in the model."
    )


def determined(graph: Graph) -> list[str]:
    """Return the observed variables, such as those of `dsum`, that are functions of latent nodes."""
    plates = (plate for plate in graph.observed if plate.distribution.degenerate)
    return sorted({plate.name for plate in plates if not plate.distribution.censors})


def deviance(model: Model, sample: Sample) -> FloatArray:
    """Return the deviance as (chain, draw), with censored observations in and tricks' constants out."""
    graph = sample.graph
    if is_censored(model):
        terms = [term for found in _terms_by_response(model, graph).values() for term, _ in found]
    else:
        terms = list(_plain_terms(model, graph).values())

    deviances = np.zeros(len(sample))
    for rows, values in sample.batches(inputs_of_terms(terms)):
        deviances[rows] = -2 * total_of_terms(terms, graph, values)
    return deviances.reshape(sample.n_chains, -1)


def pinned_states(layout: "LikelihoodLayout", sample: Sample) -> list[str]:
    """Return the discrete parents that were not summed out, and of which the data rule out some values."""
    graph = sample.graph
    binomials = [plate for plate in graph.observed if plate.family == "dbin"]
    trials = parents_of_arguments(graph, binomials, slice(1, 2))
    pinned = []
    for name in sorted(set(discrete_parents(graph)) - {plate.name for plate in layout.integrated}):
        found = sample.variables[name]
        is_pinned = (np.ptp(found.draws, axis=(0, 1)) == 0) | trials[name][found.cells]
        # One number that all the observations share, such as a population's size, is a parameter.
        if len(found.cells) > 1 and np.isin(found.cells[is_pinned], graph.parameter_cells[name]).any():
            pinned.append(name)
    return pinned


def total_of_terms(terms: Iterable[LikelihoodTerm], graph: Graph, values: Values) -> FloatArray:
    """Return the sum of the terms for each draw, given the values of all that they read."""
    total = np.zeros(1)
    for term in terms:
        pointwise = term.log_likelihood(graph, values)
        total = total + np.broadcast_to(pointwise, (len(pointwise), term.plate.size)).sum(axis=1)
    return total


def inputs_of_terms(terms: Iterable[LikelihoodTerm]) -> set[str]:
    return inputs_to(plate for term in terms for plate in (term.plate, term.censored) if plate)


@dataclass(frozen=True, eq=False)
class LikelihoodLayout:
    """The terms of a log-likelihood, and where each is reported."""

    graph: Graph
    marginal: Marginal | None
    requests: Requests
    # For each response, the axes along which its terms are reported.
    axes: dict[str, list[int]]
    # Plain terms, or the numbers of components, each with their response and their cells on its axes.
    parts: list[tuple[LikelihoodTerm | IntArray, str, IntArray]]

    @property
    def plain(self) -> list[LikelihoodTerm]:
        return [part for part, _, _ in self.parts if isinstance(part, LikelihoodTerm)]

    @property
    def inputs(self) -> set[str]:
        return inputs_of_terms(self.plain)

    @property
    def integrated(self) -> list[Plate]:
        """The unknowns that the terms do not depend on: censored values, and states that are summed out."""
        states = self.marginal.summation.ranges if self.marginal else {}
        censored = [term.censored for term in self.plain if term.censored]
        return censored + [plate for plate in self.graph.parameters if plate.name in states]

    def evaluate(self, values: Values, n_draws: int) -> Iterator[FloatArray]:
        """Yield each part's log-likelihoods, as (draws, terms)."""
        of_units = self.marginal.log_likelihoods(values) if self.marginal else np.empty((0, 0))
        for part, _, cells in self.parts:
            found = (
                part.log_likelihood(self.graph, values)
                if isinstance(part, LikelihoodTerm)
                else of_units[:, part]
            )
            yield np.broadcast_to(found, (n_draws, len(cells)))

    def held_cells(self, cells: CellGraph) -> tuple[IntArray, IntArray]:
        """Return the pairs of a term's number and a node whose density it holds, as two arrays."""
        pairs = []
        start = 0
        for part, _, places in self.parts:
            if isinstance(part, LikelihoodTerm):
                numbers = start + np.arange(len(places))
                pairs += [(numbers, cells.of(plate)) for plate in (part.plate, part.censored) if plate]
            elif self.marginal:
                components = self.marginal.summation.components
                nodes = np.concatenate([cells.of(plate) for plate in self.marginal.summation.plates])
                is_own = np.isin(components, part)
                pairs.append((start + part.searchsorted(components[is_own]), nodes[is_own]))
            start += len(places)
        terms, held = np.hstack(pairs)
        return terms, held


def layout_of(model: Model, sample: Sample, var_names: Names = None) -> LikelihoodLayout:
    """Lay out one term for each observation or, where states are summed out, for each component."""
    graph = sample.graph
    marginal = marginal_of(model, sample)
    terms = _terms_by_response(model, graph)
    left_out = imputed(graph)
    requests = _requested_responses(list(terms), var_names, left_out, marginal)
    if marginal and marginal.responses[0] not in requests:
        marginal = None
    summed = marginal.members if marginal else {}
    replaced = {plate.relation for plate in marginal.summation.plates} if marginal else set()
    axes: dict[str, list[int]] = {}
    parts: list[tuple[LikelihoodTerm | IntArray, str, IntArray]] = []
    for name in filter(requests.__contains__, terms):
        shape = graph.shapes[name]
        plain = [pair for pair in terms[name] if name in left_out or pair[0].plate.relation not in replaced]
        if name in summed:
            axes[name] = list(range(len(shape))) if plain else _axes_of_components(shape, *summed[name])
            components, firsts = np.unique(summed[name][1], return_index=True)
            parts.append((components, name, _cells_on_axes(shape, axes[name], summed[name][0][firsts])))
        elif plain:
            axes[name] = _reported_axes(graph, [home for _, home in plain])
        parts += [(term, name, _cells_on_axes(shape, axes[name], home.target[:, 0])) for term, home in plain]
    return LikelihoodLayout(graph, marginal, requests, axes, parts)


def log_likelihood(model: Model, sample: Sample, layout: LikelihoodLayout) -> xr.Dataset:
    """Return the layout's terms at each draw, with NaN in the cells that have none."""
    shapes = {name: [sample.graph.shapes[name][axis] for axis in axes] for name, axes in layout.axes.items()}
    positions = {
        name: dict(zip(layout.axes[name], map(np.arange, shapes[name]), strict=True)) for name in shapes
    }

    def pointwise(values: Values, n_draws: int) -> Values:
        results = {name: np.full((n_draws, math.prod(shape)), np.nan) for name, shape in shapes.items()}
        for (_, name, cells), found in zip(layout.parts, layout.evaluate(values, n_draws), strict=True):
            results[name][:, cells] = found
        return results

    results = sample.gather(layout.inputs, pointwise)
    arrays = {name: found.reshape(*found.shape[:2], *shapes[name]) for name, found in results.items()}
    dataset = Labeller(model).dataset(arrays, sample.draws, positions)
    for name in results:
        found = dataset[public_name(name)]
        found.values[:, :, ~grid_of(found).mask(layout.requests[name])] = np.nan
    return dataset


def _requested_responses(
    known: list[str], var_names: Names, left_out: set[str], marginal: Marginal | None
) -> Requests:
    if not known:
        raise ModelError("The model has no observed node, so it has no likelihood.")
    default = [name for name in known if name not in left_out]
    requests = read_choice(var_names, known, default, kind="response").requests
    joint = set(marginal.responses) if marginal else set()
    if var_names is not None and joint & requests.keys() and not joint <= requests.keys():
        raise ModelError(
            f"The responses {', '.join(sorted(joint))} share latent states, so they have one likelihood. "
            f"List all of them in {option('var_names')}."
        )
    return requests


def _axes_of_components(shape: tuple[int, ...], cells: IntArray, components: IntArray) -> list[int]:
    """Return the axes that tell the components apart, such as that of sites, or all if none do."""
    positions = np.unravel_index(cells, shape or 1)
    _, firsts, owners = np.unique(components, return_index=True, return_inverse=True)
    axes = [axis for axis in range(len(shape)) if (positions[axis] == positions[axis][firsts][owners]).all()]
    is_enough = len(np.unique(_cells_on_axes(shape, axes, cells[firsts]))) == len(firsts)
    return axes if is_enough else list(range(len(shape)))
