"""The likelihood of each group, with the effects that belong to it alone integrated out.

An effect is any unknown on which only one group's observations depend. Leave the group out, and nothing
but its prior is known of it, so the group's likelihood is the integral of prior times likelihood.
The integrals are by adaptive Gauss-Hermite quadrature (Liu and Pierce 1994), many small ones at once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.errors import ModelError, listing, option
from jagsbridge.model.graph import inputs_to, select
from jagsbridge.modes.transform import Transform
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.likelihood import LikelihoodLayout
from jagsbridge.structure.dependencies import CellGraph, links

# Rules of so many nodes are tried on a few draws, until the next one changes the groups' log-likelihoods
# by less than the tolerance, on average. Rules of 2 and 3 would share the error of 1, and so not show it.
_RULES = (1, 4, 7, 11, 15, 21, 31, 45, 65)
_TRIAL_DRAWS = 20
_TOLERANCE = 0.002
_MOST_NODES = 5000
# So few effects are integrated together, however they depend on one another.
_FEW = 4
# The multivariate distributions whose cells are free of one another's bounds.
_VECTORS = ("dmnorm", "dmnorm.vcov", "dmt")
# From points of (draws, integrals, dimensions) to the log of the integrand, as (draws, integrals).
type LogIntegrand = Callable[[FloatArray], FloatArray]

_MOST_STEPS = 30
# Both are in standard deviations: the step of the finite differences, and a move too short to matter.
_DIFFERENCE_STEP = 0.1
_SHORT_MOVE = 0.3
# One step may widen a standard deviation 10 times. Where the curvature is wrong, it does so.
_LEAST_CURVATURE = 0.01


@dataclass(frozen=True)
class _Level:
    """Integrals that are independent, given the effects of the levels outside."""

    # For each density, the number of its integral.
    integrals: IntArray
    # As (integrals, dimensions): the numbers of the effects, and -1 where an integral has fewer.
    effects: IntArray


class GroupEffects:
    """The effects that each belong to one group, and the integrals over them.

    `groups` gives the group of each of the layout's terms, or -1. The densities are those terms, followed by
    the effects' priors.
    """

    def __init__(self, layout: LikelihoodLayout, groups: IntArray) -> None:
        graph = layout.graph
        cells = CellGraph(graph)
        terms, held = layout.held_cells(cells)
        is_counted = groups[terms] >= 0
        owners = cells.sole_owners(held[is_counted], groups[terms[is_counted]])
        is_own = cells.split(owners >= 0)
        for plate in layout.integrated:
            is_own[plate.name][plate.target] &= ~np.isin(cells.of(plate), held[is_counted])[:, None]
        self.plates = select(graph.parameters, is_own)
        self.listed = listing(list(dict.fromkeys(f"`{plate.name}`" for plate in self.plates)))
        self._effects = cells.all_of(self.plates)
        self.groups_with_effects = np.unique(owners[self._effects])

        # A sum over states already holds the priors that depend on them.
        owners[held[is_counted]] = -1
        self._priors = select(self.plates, cells.split(owners >= 0))
        priors = np.concatenate([held[:0], *map(cells.of, self._priors)])
        self._groups = np.concatenate([groups, owners[priors]])
        densities = np.concatenate([terms, len(groups) + np.arange(len(priors))])
        self._holds = links(densities, np.concatenate([held, priors]), (len(self._groups), cells.size))
        self._layout = layout
        self._cells = cells

    @cached_property
    def _transform(self) -> Transform:
        return Transform.of(self._layout.graph, self.plates, {})

    @cached_property
    def _levels(self) -> list[_Level]:
        """The integrals from the outside in, as a subject's intercept is outside its rows' effects; or none.

        A variable is outermost if each of its cells shares a density with every effect that it is tied to.
        """
        for plate in self.plates:
            if plate.distribution.discrete or (plate.distribution.rank and plate.family not in _VECTORS):
                return []
        reads = self._cells.reads(self._holds, self._effects)
        names = self._transform.names
        left = np.arange(len(self._effects))
        levels = []
        while len(left):
            own = reads[:, left]
            count, integrals = connected_components(_joined(own), directed=False)
            integrals, of_effect = np.split(integrals, [own.shape[0]])
            sizes = np.bincount(of_effect)[of_effect]
            is_outer = ~np.isin(names[left], names[left][(own.T @ own).sum(axis=1) < sizes])
            if not is_outer.any() and sizes.max() > _FEW:
                return []
            is_outer |= not is_outer.any()
            levels.append(_Level(integrals, _by_row(left[is_outer], of_effect[is_outer], count)))
            left = left[~is_outer]
        return levels

    @property
    def can_be_integrated(self) -> bool:
        return bool(self._levels) and self._n_nodes(_RULES[1]) <= _MOST_NODES

    def _n_nodes(self, rule: int) -> int:
        return int(rule ** sum(level.effects.shape[1] for level in self._levels))

    def log_likelihoods(self, sample: Sample) -> FloatArray:
        """Return each group's log-likelihood, as (chain, draw, group)."""
        if not self.can_be_integrated:
            raise self._refusal("they are discrete or constrained, or too many depend on one another")
        trial = sample.thinned_to(_TRIAL_DRAWS)
        coarser = None
        with np.errstate(all="ignore"):
            sds = self._transform.working(self._transform.read(trial.values(slice(None)))).std(axis=0)
            sds = np.where(sds > 0, sds, 1)
            for at, rule in enumerate(rule for rule in _RULES if self._n_nodes(rule) <= _MOST_NODES):
                finer = self._by_rule(trial, sds, rule)
                if coarser is not None and np.abs(finer - coarser).mean() < _TOLERANCE:
                    found = self._by_rule(sample, sds, _RULES[at - 1])
                    if np.isfinite(found).all():
                        return found
                    break
                coarser = finer
        raise self._refusal(
            "the quadrature does not settle, as when a density jumps or a prior is very vague"
        )

    def _refusal(self, reason: str) -> ModelError:
        return ModelError(
            f"Each group has its own values of {self.listed}, which must be "
            f"integrated out to predict a new group. jagsbridge cannot do that here, since {reason}. "
            f"Integrate them out in the model, or drop `{option('by')}` to predict within known groups."
        )

    def _by_rule(self, sample: Sample, sds: FloatArray, rule: int) -> FloatArray:
        """Return the groups' log-likelihoods by the quadrature with `rule` nodes in each dimension."""
        outermost = self._levels[0].integrals
        is_counted = self._groups >= 0
        shape = (outermost.max() + 1, self._groups.max() + 1)
        totals = links(outermost[is_counted], self._groups[is_counted], shape)

        def compute(values: Values, _: int) -> Values:
            effects = self._transform.working(self._transform.read(values))
            return {"": self._integrated(0, values, effects, sds, rule) @ totals}

        return sample.gather(self._inputs, compute)[""]

    def _integrated(
        self, depth: int, values: Values, effects: FloatArray, sds: FloatArray, rule: int
    ) -> FloatArray:
        """Return the log of each integral of one level or, beyond the last level, each log density."""
        if depth == len(self._levels):
            return self._log_densities(values, effects)
        chosen = self._levels[depth].effects
        is_real = chosen >= 0

        def log_integrand(point: FloatArray) -> FloatArray:
            moved = effects.copy()
            moved[:, chosen[is_real]] = point[:, is_real]
            found = self._integrated(depth + 1, values, moved, sds, rule) @ self._sums[depth]
            # A spare dimension gets a standard normal density, whose integral is 1.
            found -= np.einsum("...ij,ij->...i", point**2 + np.log(2 * np.pi), ~is_real) / 2
            return np.asarray(np.fmax(found, -np.inf))

        start = np.where(is_real, effects[:, chosen], 0)
        return _log_integrals(log_integrand, start, np.where(is_real, sds[chosen], 1), rule)

    @cached_property
    def _sums(self) -> list[csr_array]:
        """For each level, which of its integrals holds each of the next level's, or each density."""
        outer = [level.integrals for level in self._levels]
        pairs = zip([*outer[1:], np.arange(len(self._groups))], outer, strict=True)
        return [links(parts, wholes, (parts.max() + 1, wholes.max() + 1)) for parts, wholes in pairs]

    @cached_property
    def _inputs(self) -> set[str]:
        return self._layout.inputs | inputs_to(self._priors)

    def _log_densities(self, values: Values, effects: FloatArray) -> FloatArray:
        """Return the log densities as (draws, densities), given effects on their unbounded scales."""
        graph = self._layout.graph
        natural = self._transform.natural(effects)
        values = graph.complete(self._transform.written(values, natural), self._inputs)
        priors = [graph.scope(plate, values).log_density() for plate in self._priors]
        densities = np.hstack([*self._layout.evaluate(values, len(effects)), *priors])
        if not self._transform.is_linear.all():
            densities += np.log(self._transform.slopes(natural)) @ self._holders
        return densities

    @cached_property
    def _holders(self) -> csr_array:
        """The density that holds each effect's prior, as a matrix of (effects, densities)."""
        return self._holds[:, self._cells.firsts[self._effects]].T


def _joined(reads: csr_array) -> csr_array:
    """Return the graph that links each density to the effects that it reads, densities first."""
    rows, columns = reads.nonzero()
    return links(rows, reads.shape[0] + columns, (sum(reads.shape),) * 2)


def _by_row(items: IntArray, rows: IntArray, n_rows: int) -> IntArray:
    """Return a table with each item in its row, and -1 after a row's last."""
    order = rows.argsort(kind="stable")
    rows = rows[order]
    columns = np.arange(len(rows)) - rows.searchsorted(rows)
    table = np.full((n_rows, columns.max() + 1), -1)
    table[rows, columns] = items[order]
    return table


def _log_integrals(log_f: LogIntegrand, start: FloatArray, sds: FloatArray, n_nodes: int) -> FloatArray:
    """Return the log of each integral, by a rule with `n_nodes` in each dimension around its mode.

    With x = mode + axes z, the integral of f is |axes| times the sum of weight f(x) exp(z'z / 2).
    """
    mode, axes = _mode_and_axes(log_f, start, sds)
    nodes, weights = np.polynomial.hermite_e.hermegauss(n_nodes)
    log_weights = np.log(weights) + nodes**2 / 2
    total = np.full(start.shape[:2], -np.inf)
    for chosen in map(list, product(range(n_nodes), repeat=start.shape[2])):
        point = mode + np.einsum("...ij,j", axes, nodes[chosen])
        total = np.logaddexp(total, log_f(point) + log_weights[chosen].sum())
    return np.asarray(total + np.linalg.slogdet(axes)[1])


def _mode_and_axes(log_f: LogIntegrand, start: FloatArray, sds: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mode by Newton's method, and a root of the covariance there. `sds` is a first guess."""
    best = start
    highest = np.full(start.shape[:2], -np.inf)
    move = np.zeros(start.shape)
    axes = np.broadcast_to(sds[..., None] * np.eye(start.shape[2]), (*start.shape, start.shape[2]))
    for _ in range(_MOST_STEPS):
        here, gradient, hessian = _derivatives(log_f, best + move, axes)
        is_finite = np.isfinite(hessian).all(axis=(2, 3))
        curvatures, directions = np.linalg.eigh(np.where(is_finite[..., None, None], -hessian, 1))
        widths = np.maximum(curvatures, _LEAST_CURVATURE) ** -0.5
        new_axes = axes @ directions * widths[..., None, :]
        step = np.einsum("...ij,...i->...j", directions, gradient) * widths
        # A step that overshoots is tried again at a quarter of its length.
        is_better = is_finite & (here > highest - _SHORT_MOVE**2)
        best = np.where(is_better[..., None], best + move, best)
        highest = np.where(is_better, here, highest)
        move = np.where(is_better[..., None], np.einsum("...ij,...j->...i", new_axes, step), move / 4)
        axes = np.where(is_better[..., None, None], new_axes, axes)
        if is_better.all() and np.abs(step).max() < _SHORT_MOVE and widths.max() < 2:
            return best + move, axes
    return best, axes


def _derivatives(
    log_f: LogIntegrand, point: FloatArray, axes: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the value, gradient and Hessian along the axes, by finite differences."""
    steps = np.moveaxis(axes, -1, 0) * _DIFFERENCE_STEP
    here = log_f(point)
    up = np.stack([log_f(point + step) for step in steps], axis=-1)
    down = np.stack([log_f(point - step) for step in steps], axis=-1)
    hessian = (up + down - 2 * here[..., None])[..., None] * np.eye(len(steps))
    for i, j in combinations(range(len(steps)), 2):
        mixed = log_f(point + steps[i] + steps[j]) - up[..., i] - up[..., j] + here
        hessian[..., i, j] = hessian[..., j, i] = mixed
    return here, (up - down) / (2 * _DIFFERENCE_STEP), hessian / _DIFFERENCE_STEP**2
