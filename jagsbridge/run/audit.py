"""Check what JAGS did against the evaluator, so that no run returns the draws of another model.

At each chain's first draw, JAGS's values and deviance must be those of the plan that it was given. At the
end, the draws must be finite and possible, and at a few of them the deviance must be the user's model's.
Nor may the posterior go on beyond a limit that only JAGS has, or a sliced count have two modes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import cycle

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.bugs.tree import Call, Name, random_relations, walk
from jagsbridge.engine.messages import Chunk, Failure, Snapshot, State
from jagsbridge.errors import listing
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to, plates_in, select
from jagsbridge.model.model import Model
from jagsbridge.plan.equivalence import discrepancy, is_constant, rounding_error
from jagsbridge.plan.plan import Plan
from jagsbridge.plan.samplers.choice import stuck_terms, unlisted_samplers
from jagsbridge.plan.samplers.table import BLOCK_FACTORY, COUNT_SLICER
from jagsbridge.run.monitors import Recorded
from jagsbridge.run.valleys import count_with_valley
from jagsbridge.structure.dependencies import parents, with_parents

# JAGS and SciPy compute some quantiles and tail areas to no more than this.
_RELATIVE_ERROR = 1e-5
_TAIL_ERROR = 1e-12
_ARITHMETIC = ("+", "-", "*", "/", "neg", "sum", "inprod", "%*%", "c")
# A deviance is on the scale of a chi-square, where this much cannot show in the draws.
_DEVIANCE_ERROR = 0.01
# The relative rounding errors of a long sum, and of the log factorials in the density of a large count.
_SUM_ERROR = 1e-9
_COUNT_ERROR = 1e-13
_NEAR_CUTOFF = 1 - 1e-12
# As many draws are examined as make this many observations, within limits.
_OBSERVATIONS = 200_000
_FEWEST_DRAWS = 2
_MOST_DRAWS = 12
# JAGS's own limits are probed from this many draws, or from as many as make this many cells.
_PROBES = 1000
_PROBED_CELLS = 2_000_000
# If this share of moves cross a limit, it cuts off about 1% of the posterior.
_MOST_CROSSING = 0.005


@dataclass(frozen=True, eq=False)
class Audit:
    """Checks one run. Each `_check` returns a sentence on what it found wrong, if anything."""

    model: Model
    plan: Plan
    # The variables that JAGS records, and so keeps up to date even if no data depend on them.
    monitored: frozenset[str] = frozenset()
    _snapshots: list[Snapshot] = field(default_factory=list)
    # The variables whose samplers evaluate their children's densities, as the block sampler does not.
    _outside_blocks: set[str] = field(default_factory=set)
    _sliced_counts: set[str] = field(default_factory=set)

    def inspect(self, chunk: Chunk) -> Failure | None:
        """Look at a chain's samplers and first draw as they come in, so that a bad run ends early."""
        if failure := self.inspect_samplers(chunk):
            return failure
        if chunk.snapshot is None or self.model.graph is None:
            return None
        self._snapshots.append(chunk.snapshot)
        return _failure(self._check_snapshot(self.plan.graph, chunk.snapshot))

    @np.errstate(all="ignore")
    def conclude(self, recorded: Recorded, states: list[State]) -> Failure | None:
        """Check a finished run's draws, and return the first failure. `states` are where its chains ended."""
        graph = self.model.graph
        if graph is None:
            return _failure(self._check_without_graph(recorded))
        finding = (
            self._check_extremes(graph, recorded)
            or self._check_some_draws(graph, recorded)
            or self._check_cut_off_rewrites(graph, states)
            or self._check_valleys(recorded, states)
        )
        if not finding and recorded.deviance is None:
            finding = self._check_rewrites(graph, states)
        return _failure(finding) or self._check_limits(graph, recorded)

    def inspect_samplers(self, chunk: Chunk) -> Failure | None:
        if (setup := chunk.setup) is None:
            return None
        for sampler, variables in setup.samplers.items():
            if not sampler.startswith(BLOCK_FACTORY):
                self._outside_blocks.update(variables)
        self._sliced_counts.update(setup.samplers.get(COUNT_SLICER, ()))
        if unlisted := unlisted_samplers(setup.samplers):
            return _failure(f"JAGS chose {unlisted[0]}, which is not known to be exact.")
        if stuck := stuck_terms(self.plan.graph, setup.samplers):
            return Failure(
                "refused",
                f"{self.model.at(stuck[0])}: `{stuck[0].name}` is a term of an observed total, so it cannot "
                "move alone, and JAGS has no sampler that moves these terms together. Let `dsum` list only "
                "unobserved nodes that are defined with `~`, each in one total. Subtract known terms from "
                "the total, and compute a term from the others where two totals share it.",
            )
        return None

    @cached_property
    def _current_formulas(self) -> list[Plate]:
        """The deterministic nodes that JAGS surely keeps up to date."""
        graph = self.plan.graph
        masks = parents(graph, [*graph.observed, *graph.parameters], only_certain=True)
        for name in self.monitored & masks.keys():
            masks[name][:] = True
        with_parents(graph, masks, only_certain=True)
        for name, known in graph.known.items():
            masks[name] |= ~np.isnan(known[0]) & graph.informative[name]
        return select((plate for plate in plates_in(graph.stages) if not plate.is_random), masks)

    @np.errstate(all="ignore")
    def _check_snapshot(self, graph: Graph, snapshot: Snapshot) -> str:
        """Check each node against JAGS's own values of its parents, so that errors do not pile up."""
        values = graph.known | {
            name: array.reshape(1, -1)
            for name, array in snapshot.values.items()
            if name in graph.known and array.size == graph.known[name].size
        }
        owned: set[str] = set()
        for plate in self._current_formulas:
            if isinstance(plate.expression, Name):
                # JAGS reads through a plain copy of a cell, and may let the copy itself go stale.
                graph.scope(plate, values).store(graph.scope(plate, values).result(), owned)
            elif plate.name in snapshot.values and (finding := self._check_formula(graph, plate, values)):
                return finding
        if snapshot.deviance is None:
            return ""
        return self._check_cutoffs(graph, values) or self._check_deviance(graph, values, snapshot.deviance)

    def _check_deviance(self, graph: Graph, values: Values, theirs: float) -> str:
        ours = graph.deviance(values).item()
        gap = abs(theirs - ours) - _deviance_tolerance(graph, values, ours).item()
        # Where neither finds a number, the draws are at fault, and the last check names the node.
        if gap <= 0 or not np.isfinite([ours, theirs]).any():
            return ""
        if gap <= _deviance_error(graph, values, lambda _: values).item():
            return ""
        return self._wrong_deviance(graph, f"it is {theirs:.8g} where it should be {ours:.8g}")

    def _check_formula(self, graph: Graph, plate: Plate, values: Values) -> str:
        def compute(graph: Graph) -> FloatArray:
            result = graph.scope(plate, values).result()[0]
            return np.broadcast_to(result.reshape(len(result), -1), plate.target.shape)

        ours = compute(graph)
        theirs = values[plate.name][0][plate.target]
        calls = {part.function for part in walk(plate.expression) if isinstance(part, Call)}
        tolerance = _RELATIVE_ERROR * np.abs(ours) + (0 if calls <= set(_ARITHMETIC) else _TAIL_ERROR)
        gap = np.nan_to_num(np.abs(theirs - ours), nan=np.inf, posinf=np.inf)
        is_wrong = np.isfinite(ours) & (gap > tolerance)
        if is_wrong.any():
            is_wrong &= gap > tolerance + rounding_error(graph, compute)
        if not is_wrong.any():
            return ""
        return (
            f"{self._node(plate, plate.target[is_wrong][0])} is {theirs[is_wrong][0]:.8g} in JAGS, where its "
            f"formula gives {ours[is_wrong][0]:.8g}."
        )

    def _check_cutoffs(self, graph: Graph, values: Values) -> str:
        """Find a binomial outlier: to JAGS a failure is impossible once the log odds pass 36.7."""
        for plate in graph.observed:
            scope = graph.scope(plate, values)
            if plate.family not in ("dbern", "dbin") or scope.parameters()[0][0].max() < _NEAR_CUTOFF:
                continue
            lost = np.abs(scope.log_density() - replace(scope, definitions=None).log_density())[0]
            if (is_near := np.broadcast_to(lost > _DEVIANCE_ERROR / 2, plate.size)).any():
                parent_cells = parents(graph, [plate.take(is_near)])
                if any(parent_cells[name].any() for name in self._outside_blocks & parent_cells.keys()):
                    return (
                        f"{self._node(plate, plate.target[is_near][0, 0])} is such an outlier that its "
                        "probability rounds to 1, where JAGS cuts the posterior off."
                    )
        return ""

    def _check_extremes(self, graph: Graph, recorded: Recorded) -> str:
        """Check that every draw of every parameter is finite, and within the bounds that the data fix."""
        extremes = {}
        is_recorded = graph.masks()
        for name, found in recorded.outputs.items():
            if found.draws.size:
                is_recorded[name][found.cells] = True
                extremes[name] = np.zeros((2, graph.known[name].shape[1]))
                extremes[name][:, found.cells] = found.draws.min(axis=(0, 1)), found.draws.max(axis=(0, 1))
        bounds = graph.bounds({})
        for plate in select(graph.parameters, is_recorded):
            ends = extremes[plate.name][:, plate.target]
            low, high = bounds[plate.name][:, plate.target]
            is_outside = (ends < low) | (ends > high)
            if (is_wrong := is_outside | ~np.isfinite(ends)).any():
                cell = np.broadcast_to(plate.target, ends.shape)[is_wrong][0]
                return f"{self._node(plate, cell)} was drawn as {ends[is_wrong][0]:.8g}, which it cannot be."
        return ""

    def _check_some_draws(self, graph: Graph, recorded: Recorded) -> str:
        sample = recorded.sample(graph)
        theirs = None if recorded.deviance is None else recorded.deviance.ravel()
        if not len(sample):
            return ""
        rows = _examined(graph, len(sample), theirs)
        point = self._with_conditional_draws(sample.values(rows))
        plates = [*graph.parameters, *graph.observed]
        values = graph.complete(point, inputs_to(plates))
        for plate in plates:
            density = np.broadcast_to(graph.scope(plate, values).log_density(), (len(rows), plate.size))
            if (is_impossible := density == -np.inf).any():
                cell = plate.target[is_impossible.any(axis=0), 0][0]
                return f"{self._node(plate, cell)} is impossible at some of the draws."
        if theirs is None:
            return ""
        ours = np.broadcast_to(graph.deviance(values), len(rows))
        tolerances = _deviance_tolerance(graph, values, ours)
        if self._agree(theirs[rows] - ours, tolerances):
            return ""
        errors = _deviance_error(graph, values, lambda graph: graph.complete(point, inputs_to(plates)))
        if self._agree(theirs[rows] - ours, tolerances + errors):
            return ""
        return self._wrong_deviance(graph, "it does not follow the likelihood from draw to draw")

    def _with_conditional_draws(self, point: Values) -> Values:
        for conditional_draw in self.plan.conditional_draws:
            # Scoring leaves the check of the caps to the pass over all the draws.
            point, _ = conditional_draw.draw(point, np.random.default_rng(0), with_log_probability=True)
        return point

    def _agree(self, differences: FloatArray, tolerances: FloatArray) -> bool:
        """Whether the deviances agree, up to a constant if the model was rewritten."""
        differences = differences[tolerances < np.inf]
        tolerances = tolerances[tolerances < np.inf]
        if self.plan.rewrites:
            return bool(np.isfinite(differences).all()) and is_constant(differences, tolerances)
        return bool((np.abs(differences) <= tolerances).all())

    def _check_limits(self, graph: Graph, recorded: Recorded) -> Failure | None:
        """Refuse a posterior that goes on beyond a limit that JAGS has and the distribution has not."""
        for plate in (*graph.observed, *graph.parameters):
            condition = plate.distribution.condition
            if not (condition and condition.restatement and len(sample := recorded.sample(graph))):
                continue
            n_probes = int(np.clip(_PROBED_CELLS // plate.target.size, _MOST_DRAWS, _PROBES))
            point = self._with_conditional_draws(sample.thinned_to(n_probes).values(slice(None)))
            if _share_crossing(graph, plate, point) > _MOST_CROSSING:
                return Failure(
                    "refused",
                    f"{self.model.at(plate)}: for {plate.family}, JAGS needs {condition.wording}, but the "
                    f"posterior goes beyond that, so JAGS would cut it off. {condition.restatement}",
                )
        return None

    def _chain_ends(self, states: list[State]) -> Values:
        """Return the plan's parameters at each chain's last draw, and then at each one's first."""
        ends: list[State | Snapshot] = [*states, *self._snapshots]
        return self.plan.graph.point([end.values for end in ends])

    def _check_valleys(self, recorded: Recorded, states: list[State]) -> str:
        if not self._sliced_counts:
            return ""
        found = count_with_valley(
            self.plan.graph, self._sliced_counts, self._chain_ends(states), recorded.outputs
        )
        return f"{self._node(*found)} has two modes, between which {COUNT_SLICER} is biased." if found else ""

    def _check_cut_off_rewrites(self, graph: Graph, states: list[State]) -> str:
        if not any(rewrite.is_cut_off for rewrite in self.plan.rewrites):
            return ""
        values = self.plan.graph.complete(self._chain_ends(states), graph.parameter_cells)
        values = {name: np.fmax(own, graph.known.get(name, np.nan)) for name, own in values.items()}
        for rewrite in self.plan.rewrites:
            if rewrite.is_cut_off and rewrite.is_cut_off(values):
                return f"The draws came near the limit of what the rewrite `{rewrite.kind}` can hold."
        return ""

    def _check_rewrites(self, graph: Graph, states: list[State]) -> str:
        """Compare the plan's density with the user's model's at the chains' ends, for want of a deviance."""
        if not self.plan.rewrites:
            return ""
        point = {name: own[: _n_examined(graph)] for name, own in self._chain_ends(states).items()}
        found = discrepancy(graph, self.plan.graph, point, self.plan.rewrites)
        return found and f"The rewritten model is not the original: {found}."

    def _check_without_graph(self, recorded: Recorded) -> str:
        """Check that the draws are finite. A cell that is NaN at every draw is merely undefined."""
        for relation in random_relations(self.model.program.model):
            if (draws := recorded.whole.get(name := relation.target.text)) is None:
                continue
            is_undefined = np.isnan(draws).all(axis=(0, 1))
            if is_undefined.all() or not (np.isfinite(draws).all(axis=(0, 1)) | is_undefined).all():
                return f"{self.model.source.at(relation.line)}: some draws of {name} are not finite."
        if recorded.deviance is not None and not np.isfinite(recorded.deviance).all():
            return f"The deviance of {listing(self.model.responses)} is not finite at some draws."
        return ""

    def _node(self, plate: Plate, cell: int) -> str:
        place = self.model.within(plate.name, int(cell)) if plate.name in self.model.shapes else ""
        return f"{self.model.at(plate)}: {plate.name}{place}"

    def _wrong_deviance(self, graph: Graph, detail: str) -> str:
        names = listing(list(dict.fromkeys(plate.name for plate in graph.observed)))
        return f"{self.model.at(graph.observed[0])}: JAGS's deviance of {names} is wrong: {detail}."


def _failure(finding: str) -> Failure | None:
    return Failure("audit", finding) if finding else None


def _share_crossing(graph: Graph, limited: Plate, point: Values) -> float:
    """Estimate how often a Metropolis iteration would cross JAGS's limit on the plate, if it could.

    Each draw moves one of the plate's parents: a count by 1, and a real by the difference of two draws.
    """
    rng = np.random.default_rng(0)
    n_draws = max(map(len, point.values()))
    moved = {name: draws.copy() for name, draws in point.items()}
    plates = select(graph.parameters, parents(graph, [limited]))
    cells = [(plate, cell) for plate in plates for cell in plate.target.ravel().tolist()]
    if not cells:
        return 0.0
    for row, (plate, cell) in zip(range(n_draws), cycle(rng.permutation(np.array(cells, dtype=object)))):
        first, second = rng.choice(point[plate.name][:, cell], 2)
        moved[plate.name][row, cell] += rng.choice([-1, 1]) if plate.distribution.discrete else first - second
    scope = graph.scope(limited, graph.complete(moved, inputs_to([limited])))
    condition = limited.distribution.condition
    assert condition
    has_crossed = (condition.excess(*scope.parameters()[0]) > 0).any(axis=1)
    if not has_crossed.any():
        return 0.0
    unlimited = replace(graph, plates=[replace(plate, is_limited=False) for plate in graph.plates])
    before, after = (unlimited.log_densities(draws).sum(axis=0) for draws in (point, moved))
    return len(cells) * float(np.nanmean(has_crossed * np.exp(np.minimum(after - before, 0))))


def _n_examined(graph: Graph) -> int:
    n_observations = sum(plate.target.size for plate in graph.observed) + 1
    return int(np.clip(_OBSERVATIONS // n_observations, _FEWEST_DRAWS, _MOST_DRAWS))


def _examined(graph: Graph, n_draws: int, deviance: FloatArray | None) -> IntArray:
    """Pick evenly spaced draws, of which the first gives way to the one with the worst deviance."""
    rows = np.linspace(0, n_draws - 1, _n_examined(graph)).astype(np.intp)
    if deviance is not None:
        rows[0] = deviance.argmax()
    return rows


def _deviance_tolerance(graph: Graph, values: Values, deviance: FloatArray | float) -> FloatArray:
    counts = 0.0
    for plate in (plate for plate in graph.observed if plate.distribution.discrete):
        scope = graph.scope(plate, values)
        trials = scope.parameters()[0][-1] if plate.family in ("dbin", "dbetabin") else scope.outcome()
        counts += plate.target.size * np.abs(trials).max()
    return np.atleast_1d(_DEVIANCE_ERROR + _SUM_ERROR * np.abs(deviance) + _COUNT_ERROR * counts)


def _deviance_error(graph: Graph, values: Values, complete: Callable[[Graph], Values]) -> FloatArray:
    """Return what JAGS may lose to rounding, which is everything once a probability has rounded to 1."""
    like_jags = replace(graph, like_jags=True)
    lost = np.abs(like_jags.deviance(values) - graph.deviance(values))
    error = rounding_error(like_jags, lambda graph: graph.deviance(complete(graph)))
    return np.nan_to_num(lost, nan=np.inf, posinf=np.inf) + error
