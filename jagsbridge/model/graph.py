"""A model unrolled over its data: which cells exist, what defines them, and their values at given draws."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import Arrays, BoolArray, Cells, FloatArray, IntArray, Masks, Values
from jagsbridge.model.evaluate import Plate, Scope, Shapes
from jagsbridge.model.order import Stage, stages_of

# Draws are evaluated in batches of about this many numbers per array, which stay in the processor's cache.
_BATCH_CELLS = 2**17
# A recursion costs a step per level however few draws it has, so it gets larger batches.
_RECURSIVE_BATCH_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class Graph:
    """A model's plates, with the shapes and the known values of its variables."""

    shapes: Shapes
    # The data and all that follows from the data alone, as one draw.
    known: Values
    plates: list[Plate]
    # Cells that count as informative whatever depends on them: in a rewritten model, the plan's outputs.
    anchors: Cells = field(default_factory=dict)
    # The observed variables by which a rewrite states part of the prior, through the zeros trick.
    prior_terms: frozenset[str] = frozenset()
    # If given, every value that is computed gets a random rounding error.
    rounding: Generator | None = None
    # Whether a binomial's failure is impossible once its probability has rounded to 1, as it is to JAGS.
    like_jags: bool = False

    @cached_property
    def stages(self) -> list[Stage]:
        return stages_of(self.plates)

    @cached_property
    def deterministic(self) -> list[Stage]:
        """The deterministic relations that depend on more than the data, in order."""
        plates = [plate for plate in self.plates if not plate.is_random and not self.is_known(plate).all()]
        return stages_of(plates)

    @cached_property
    def definitions(self) -> dict[str, list[Plate]]:
        """The plates of `deterministic`, by variable."""
        found: dict[str, list[Plate]] = {}
        for plate in plates_in(self.deterministic):
            found.setdefault(plate.name, []).append(plate)
        return found

    @cached_property
    def computed(self) -> list[Stage]:
        """The stages that JAGS computes: deterministic ones, and unobserved `dsum` and its like."""
        degenerate = [plate for plate in self.latent if plate.distribution.degenerate]
        return stages_of([*degenerate, *plates_in(self.deterministic)]) if degenerate else self.deterministic

    def is_known(self, plate: Plate) -> BoolArray:
        """Flag each instance that is observed, if stochastic, or constant, if deterministic."""
        return np.asarray(~np.isnan(self.known[plate.name][0][plate.target]).any(axis=1))

    @cached_property
    def observed(self) -> list[Plate]:
        return where((plate for plate in self.plates if plate.is_random), self.is_known)

    @cached_property
    def latent(self) -> list[Plate]:
        return where((plate for plate in self.plates if plate.is_random), lambda plate: ~self.is_known(plate))

    def masks(self, plates: Iterable[Plate] = ()) -> Masks:
        """Return a mask for every variable, true at the cells that the plates define."""
        masks = {name: np.zeros(values.shape[1], dtype=bool) for name, values in self.known.items()}
        for plate in plates:
            masks[plate.name][plate.target] = True
        return masks

    def ancestry(self, roots: Masks, *, by_step: bool = False) -> Masks:
        """Flag the roots and every cell that they depend on. Unless `by_step`, a recursion counts whole."""
        masks = {name: mask.copy() for name, mask in roots.items()}
        for stage in reversed(self.stages):
            is_whole = stage.is_recursive and (not by_step or bool(stage.in_cycle))
            if is_whole and any(masks[name].any() for name in stage.names):
                for plate in stage.plates:
                    masks[plate.name][plate.target] = True
            for step in reversed(stage.plates if is_whole else stage.steps):
                for plate in select([step], masks):
                    for reference, cells in plate.reads:
                        masks[reference.text][cells] = True
        return masks

    @cached_property
    def informative(self) -> Masks:
        """The cells that some observation depends on."""
        roots = self.masks(self.observed)
        for name, cells in self.anchors.items():
            roots[name][cells] = True
        return self.ancestry(roots)

    @cached_property
    def parameters(self) -> list[Plate]:
        """The latent instances that some observation depends on: what MCMC updates."""
        return select(self.latent, self.informative)

    @cached_property
    def predictive(self) -> list[Plate]:
        """The predictive instances: latent ones that no observation depends on."""
        return where(self.latent, lambda plate: ~masked_instances(plate, self.informative))

    @cached_property
    def _simulated(self) -> list[Stage]:
        return stages_of([*self.predictive, *plates_in(self.deterministic)])

    @cached_property
    def parameter_cells(self) -> Cells:
        masks = self.masks(self.parameters)
        return {plate.name: np.flatnonzero(masks[plate.name]) for plate in self.parameters}

    def priors_of(self, name: str) -> list[Plate]:
        """The plates of a variable's parameters."""
        return [plate for plate in self.parameters if plate.name == name]

    def instances_by_cell(self, plate: Plate) -> IntArray:
        """For each cell of a plate's variable, the instance whose target begins there, or -1."""
        instances = np.full(self.known[plate.name].size, -1)
        instances[plate.target[:, 0]] = np.arange(plate.size)
        return instances

    def without_observations(self) -> "Graph":
        """Return the graph with observed values as plain data, so that every latent node is predictive."""
        unobserved = where(self.plates, lambda plate: ~(self.is_known(plate) & plate.is_random))
        return replace(self, plates=unobserved, anchors={})

    def point(self, chains: Sequence[Arrays]) -> Values:
        """Stack the chains' arrays of parameters as one draw each, with the data filled in."""
        point: Values = {}
        for name in self.parameter_cells:
            known = self.known[name]
            point[name] = np.fmax(known, np.stack([np.ravel(chain.get(name, known)) for chain in chains]))
        return point

    def chains(self, point: Values, n_chains: int) -> list[Arrays]:
        """Split a point into each chain's arrays as JAGS takes them, with NaN for all but the parameters."""
        chains: list[Arrays] = [{} for _ in range(n_chains)]
        for chain, arrays in enumerate(chains):
            for name, cells in self.parameter_cells.items():
                arrays[name] = np.full(self.shapes[name], np.nan)
                arrays[name].flat[cells] = point[name][chain, cells]
        return chains

    def scope(self, plate: Plate, values: Values | None = None) -> Scope:
        present = self.known if values is None else values
        return Scope(self.shapes, present, plate, None if self.like_jags else self.definitions, self.rounding)

    def complete(self, given: Mapping[str, FloatArray], wanted: Collection[str] | None = None) -> Values:
        """Add the deterministic variables (all, or those that `wanted` needs) to the stochastic ones."""
        values = self.known | dict(given)
        owned: set[str] = set()
        for stage in leading_to(self.deterministic, wanted):
            for plate in stage.steps:
                scope = self.scope(plate, values)
                scope.store(scope.result(), owned)
        return values

    def simulate(
        self, given: Values, rng: Generator, n_draws: int, wanted: Collection[str] | None = None
    ) -> Values:
        """Add the deterministic variables, and draw the predictive nodes that have no value.

        A parameter is never drawn, since that would ignore the data. One without a value stays NaN.
        """
        values = self.known | given
        unknown = [
            plate for plate in self.predictive if np.isnan(self.scope(plate, values).outcome()[0]).any()
        ]
        owned: set[str] = set()
        for stage in leading_to(stages_of([*unknown, *plates_in(self.deterministic)]), wanted):
            for plate in stage.steps:
                scope = self.scope(plate, values)
                if plate.is_random:
                    present = scope.outcome()
                    scope.store(np.where(np.isnan(present), scope.draw(rng, n_draws), present), owned)
                else:
                    scope.store(scope.result(), owned)
        return values

    def deviance(self, values: Values) -> FloatArray:
        """Return JAGS's deviance for each draw, given the values of all that the observations read."""
        return -2 * self.total_log_density(self.observed, values)

    def total_log_density(self, plates: list[Plate], values: Values) -> FloatArray:
        """Return the plates' summed log density for each draw, given the values of all that they read."""
        total = np.zeros(1)
        with np.errstate(all="ignore"):
            for plate in plates:
                density = self.scope(plate, values).log_density()
                total = total + np.broadcast_to(density, (len(density), plate.size)).sum(axis=1)
        return total

    def log_densities(self, point: Values, groups: list[list[Plate]] | None = None) -> FloatArray:
        """Return each group of plates' log density, as (groups, draws): -inf, never NaN, where impossible.

        By default these are the log-likelihood and the log prior.
        """
        if not groups:
            stating_prior = [plate for plate in self.observed if plate.name in self.prior_terms]
            likelihood = [plate for plate in self.observed if plate not in stating_prior]
            groups = [likelihood, [*self.parameters, *stating_prior]]
        plates = [plate for group in groups for plate in group]
        n_draws = max(map(len, point.values()), default=1)
        wanted = inputs_to(plates)
        totals = np.empty((len(groups), n_draws))
        for rows in self.batches(n_draws, wanted | {plate.name for plate in plates}):
            given = {name: draws[rows] if len(draws) > 1 else draws for name, draws in point.items()}
            values = self.complete(given, wanted)
            for at, group in enumerate(groups):
                totals[at, rows] = self.total_log_density(group, values)
        return np.where(np.isfinite(totals), totals, -np.inf)

    def log_density_of(self, plates: list[Plate], point: Values) -> FloatArray:
        return np.asarray(self.log_densities(point, [plates])[0])

    def bounds(self, point: Values) -> Values:
        """The lowest and the highest value of each parameter's cells at one draw, as (2, cells)."""
        values = self.complete(point, inputs_to(self.parameters))
        ends = np.array([[-np.inf], [np.inf]])
        bounds = {name: np.repeat(ends, self.known[name].shape[1], axis=1) for name in self.parameter_cells}
        for plate in self.parameters:
            low, high = plate.distribution.bounds(*self.scope(plate, values).parameters())
            bounds[plate.name][0, plate.target] = np.reshape(low, (-1, 1))
            bounds[plate.name][1, plate.target] = np.reshape(high, (-1, 1))
        return bounds

    def batches(
        self, n_draws: int, wanted: Collection[str], simulating: bool = False, least: int = 1
    ) -> Iterator[slice]:
        """Split the draws into slices that are small enough to compute the `wanted` variables at once."""
        stages = leading_to(self.stages, wanted)
        widest = max((plate.target.size for plate in plates_in(stages)), default=1)
        stepped = leading_to(self._simulated if simulating else self.deterministic, wanted)
        cells = _RECURSIVE_BATCH_CELLS if any(stage.is_recursive for stage in stepped) else _BATCH_CELLS
        step = max(least, cells // widest)
        return (slice(start, min(start + step, n_draws)) for start in range(0, n_draws, step))


def where(plates: Iterable[Plate], test: Callable[[Plate], BoolArray | np.bool_ | bool]) -> list[Plate]:
    """The instances that pass the test, which may give one flag for a whole plate."""
    found = []
    for plate in plates:
        passes = np.broadcast_to(test(plate), plate.size)
        if passes.any():
            found.append(plate.take(passes))
    return found


def masked_instances(plate: Plate, masks: Masks) -> BoolArray:
    return np.asarray(masks[plate.name][plate.target].any(axis=1))


def select(plates: Iterable[Plate], masks: Masks) -> list[Plate]:
    """The instances whose targets are flagged."""
    return where(plates, lambda plate: masked_instances(plate, masks))


def plates_in(stages: Iterable[Stage]) -> list[Plate]:
    return [plate for stage in stages for plate in stage.plates]


def inputs_to(plates: Iterable[Plate]) -> set[str]:
    return {reference.text for plate in plates for reference, _ in plate.reads}


def leading_to(stages: list[Stage], wanted: Collection[str] | None) -> list[Stage]:
    """Return the stages that the wanted variables depend on; for None, all."""
    if wanted is None:
        return stages
    needed = set(wanted)
    chosen = []
    for stage in reversed(stages):
        if stage.names & needed:
            chosen.append(stage)
            needed |= stage.parents
    return chosen[::-1]
