"""A model unrolled over its data: which cells exist, what defines them, and their values at given draws."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, FloatArray, IntArray, Values
from jagsbridge.model.evaluate import Block, Scope, Shapes
from jagsbridge.model.order import Stage, stages_of

type Marks = dict[str, BoolArray]
# Draws are evaluated in batches of about this many numbers per array, which stay in the processor's cache.
_BATCH_CELLS = 2**17


@dataclass(frozen=True, eq=False)
class Graph:
    shapes: Shapes
    # The data and all that follows from the data alone, as one draw.
    known: Values
    blocks: list[Block]
    # Cells that always count as informative: in a rewritten model, the original's parameters.
    anchors: Mapping[str, IntArray] = field(default_factory=dict)
    # If given, every value that is computed gets a random rounding error.
    rounding: Generator | None = None
    # A failure is then impossible once its probability has rounded to 1, as it is to JAGS.
    like_jags: bool = False

    @cached_property
    def stages(self) -> list[Stage]:
        return stages_of(self.blocks)

    @cached_property
    def formulas(self) -> list[Stage]:
        """The deterministic relations that the data do not settle, in order."""
        return stages_of(
            [block for block in self.blocks if not block.is_random and not self.is_known(block).all()]
        )

    @cached_property
    def definitions(self) -> dict[str, list[Block]]:
        """The blocks of `formulas`, by variable."""
        found: dict[str, list[Block]] = {}
        for block in (block for stage in self.formulas for block in stage.blocks):
            found.setdefault(block.name, []).append(block)
        return found

    def is_known(self, block: Block) -> BoolArray:
        """Per instance: observed if stochastic, and constant if deterministic."""
        return np.asarray(~np.isnan(self.known[block.name][0][block.target]).any(axis=1))

    @cached_property
    def observed(self) -> list[Block]:
        return self._random(observed=True)

    @cached_property
    def latent(self) -> list[Block]:
        return self._random(observed=False)

    def _random(self, observed: bool) -> list[Block]:
        masks = ((block, self.is_known(block) == observed) for block in self.blocks if block.is_random)
        return [block.take(mask) for block, mask in masks if mask.any()]

    def marks(self, blocks: Iterable[Block] = ()) -> Marks:
        """A flag for every cell, raised for the targets of the blocks."""
        marks = {name: np.zeros(values.shape[1], dtype=bool) for name, values in self.known.items()}
        for block in blocks:
            marks[block.name][block.target] = True
        return marks

    def ancestry(self, roots: Marks) -> Marks:
        """The roots and every cell that they depend on. A recursion counts as a whole."""
        marks = {name: flags.copy() for name, flags in roots.items()}
        for stage in reversed(self.stages):
            whole = stage.is_recursive and any(marks[name].any() for name in stage.names)
            for block in stage.blocks:
                if whole:
                    marks[block.name][block.target] = True
                if (marked := marked_instances(block, marks)).any():
                    for reference, cells in block.reads:
                        marks[reference.text][cells if len(cells) == 1 or marked.all() else cells[marked]] = (
                            True
                        )
        return marks

    def parents(self, blocks: Iterable[Block], only_certain: bool = False) -> Marks:
        """The cells that the blocks read, directly or through formulas.

        A random subscript or a recursion may read fewer cells than we must assume. `only_certain` leaves
        those out.
        """
        marks = self.marks()
        for block in blocks:
            _mark_reads(block, marks, only_certain)
        return self.through_formulas(marks, only_certain)

    def through_formulas(self, marks: Marks, only_certain: bool = False) -> Marks:
        """Add to the marks, in place, what they are computed from with no random node between."""
        for stage in reversed(self._computed):
            is_whole = stage.is_recursive and not only_certain and any(marks[n].any() for n in stage.names)
            for block in stage.blocks if is_whole else select(stage.blocks, marks):
                _mark_reads(block, marks, only_certain)
        return marks

    def largest_read(self, name: str, per_cell: FloatArray, blocks: Iterable[Block]) -> list[FloatArray]:
        """For each instance, the largest figure among the cells of `name` that it is or depends on; or 0."""
        figures = {other: np.zeros(known.shape[1]) for other, known in self.known.items()}
        figures[name] = per_cell.copy()

        def largest(block: Block) -> FloatArray:
            found = figures[block.name][block.target].max(axis=1)
            for reference, cells in block.reads:
                found = np.maximum(found, figures[reference.text][cells].max(axis=1))
            return found

        for block in (block for stage in self.formulas for block in stage.steps):
            figures[block.name][block.target] = largest(block)[:, None]
        return [largest(block) for block in blocks]

    @cached_property
    def _computed(self) -> list[Stage]:
        """JAGS computes an unobserved `dinterval`, `dround` or `dsum` as it does a formula."""
        determined = [block for block in self.latent if block.distribution.degenerate]
        if not determined:
            return self.formulas
        return stages_of([*determined, *(block for stage in self.formulas for block in stage.blocks)])

    @cached_property
    def informative(self) -> Marks:
        """The cells that some observation depends on."""
        roots = self.marks(self.observed)
        for name, cells in self.anchors.items():
            roots[name][cells] = True
        return self.ancestry(roots)

    @cached_property
    def parameters(self) -> list[Block]:
        """The unobserved stochastic instances that some observation depends on: what MCMC updates."""
        return select(self.latent, self.informative)

    @cached_property
    def parameter_cells(self) -> dict[str, IntArray]:
        marks = self.marks(self.parameters)
        return {block.name: np.flatnonzero(marks[block.name]) for block in self.parameters}

    def point(self, chains: Sequence[Values]) -> Values:
        """Each chain's arrays of parameters as one draw, with the data filled in."""
        return {
            name: np.fmax(
                self.known[name], np.stack([np.ravel(chain.get(name, self.known[name])) for chain in chains])
            )
            for name in self.parameter_cells
        }

    def chain(self, values: Values, draw: int) -> Values:
        """One draw's parameters in their own shapes, with NaN for the other cells, as JAGS takes them."""
        arrays = {name: np.full(self.shapes[name], np.nan) for name in self.parameter_cells}
        for name, cells in self.parameter_cells.items():
            arrays[name].flat[cells] = values[name][draw, cells]
        return arrays

    def scope(self, block: Block, values: Values | None = None) -> Scope:
        held = self.known if values is None else values
        return Scope(self.shapes, held, block, None if self.like_jags else self.definitions, self.rounding)

    def complete(self, given: Mapping[str, FloatArray], wanted: Collection[str] | None = None) -> Values:
        """Add the deterministic variables (all, or those that `wanted` needs) to the stochastic ones."""
        values = self.known | dict(given)
        owned: set[str] = set()
        for stage in _leading_to(self.formulas, wanted):
            for block in stage.steps:
                scope = self.scope(block, values)
                scope.store(scope.result(), owned)
        return values

    def simulate(
        self,
        given: Mapping[str, FloatArray],
        rng: Generator,
        n_draws: int,
        wanted: Collection[str] | None = None,
    ) -> Values:
        """Like `complete`, but any stochastic node without a value is drawn given its parents."""
        values = self.known | dict(given)
        unknown = [block for block in self.latent if np.isnan(self.scope(block, values).outcome()[0]).any()]
        owned: set[str] = set()
        stages = stages_of([*unknown, *(block for stage in self.formulas for block in stage.blocks)])
        for stage in _leading_to(stages, wanted):
            for block in stage.steps:
                scope = self.scope(block, values)
                if block.is_random:
                    present = scope.outcome()
                    scope.store(np.where(np.isnan(present), scope.draw(rng, n_draws), present), owned)
                else:
                    scope.store(scope.result(), owned)
        return values

    def log_likelihood(self, point: Values) -> FloatArray:
        """One sum for each draw of the parameters."""
        return self.total_log_density(self.observed, self.complete(point, inputs_to(self.observed)))

    def log_densities(self, point: Values) -> FloatArray:
        """The log-likelihood and the log prior, as (2, draws). Both are -inf, never NaN, where impossible."""
        return self._log_densities([self.observed, self.parameters], point)

    def log_density_of(self, blocks: list[Block], point: Values) -> FloatArray:
        """The sum over some stochastic blocks, for each draw."""
        return np.asarray(self._log_densities([blocks], point)[0])

    def _log_densities(self, groups: list[list[Block]], point: Values) -> FloatArray:
        blocks = [block for group in groups for block in group]
        n_draws, wanted = max(map(len, point.values()), default=1), inputs_to(blocks)
        totals = np.empty((len(groups), n_draws))
        for rows in self.batches(n_draws, wanted | {block.name for block in blocks}):
            given = {name: draws[rows] if len(draws) > 1 else draws for name, draws in point.items()}
            values = self.complete(given, wanted)
            for at, group in enumerate(groups):
                totals[at, rows] = self.total_log_density(group, values)
        return np.where(np.isfinite(totals), totals, -np.inf)

    def total_log_density(self, blocks: list[Block], values: Values) -> FloatArray:
        """For each draw, given the values of all that the blocks read."""
        total = np.zeros(1)
        with np.errstate(all="ignore"):
            for block in blocks:
                density = self.scope(block, values).log_density()
                total = total + np.broadcast_to(density, (len(density), block.size)).sum(axis=1)
        return total

    def bounds(self, point: Values) -> dict[str, FloatArray]:
        """The lowest and the highest value of each parameter's cells at one draw, as (2, cells)."""
        values = self.complete(point, inputs_to(self.parameters))
        ends = np.array([[-np.inf], [np.inf]])
        bounds = {name: np.repeat(ends, self.known[name].shape[1], axis=1) for name in self.parameter_cells}
        for block in self.parameters:
            low, high = block.distribution.bounds(*self.scope(block, values).parameters())
            bounds[block.name][0, block.target] = np.reshape(low, (-1, 1))
            bounds[block.name][1, block.target] = np.reshape(high, (-1, 1))
        return bounds

    def leading_to(self, wanted: Collection[str] | None) -> list[Stage]:
        return _leading_to(self.stages, wanted)

    def batches(self, n_draws: int, wanted: Collection[str], simulating: bool = False) -> Iterator[slice]:
        stages = self.leading_to(wanted)
        widest = max((block.target.size for stage in stages for block in stage.blocks), default=1)
        # A recursion costs a step per level however few draws it has, so it gets larger batches.
        stepped = stages if simulating else _leading_to(self.formulas, wanted)
        cells = _BATCH_CELLS * (32 if any(stage.is_recursive for stage in stepped) else 1)
        step = max(1, cells // widest)
        return (slice(start, min(start + step, n_draws)) for start in range(0, n_draws, step))


def _mark_reads(block: Block, marks: Marks, only_certain: bool) -> None:
    for reference, cells in block.reads:
        if reference in block.cells or not only_certain:
            marks[reference.text][cells] = True


def marked_instances(block: Block, marks: Marks) -> BoolArray:
    return np.asarray(marks[block.name][block.target].any(axis=1))


def select(blocks: Iterable[Block], marks: Marks) -> list[Block]:
    """The instances whose targets are marked."""
    masks = ((block, marked_instances(block, marks)) for block in blocks)
    return [block.take(mask) for block, mask in masks if mask.any()]


def inputs_to(blocks: Iterable[Block]) -> set[str]:
    return {reference.text for block in blocks for reference, _ in block.reads}


def _leading_to(stages: list[Stage], wanted: Collection[str] | None) -> list[Stage]:
    if wanted is None:
        return stages
    needed, chosen = set(wanted), []
    for stage in reversed(stages):
        if stage.names & needed:
            chosen.append(stage)
            needed |= stage.parents
    return chosen[::-1]
