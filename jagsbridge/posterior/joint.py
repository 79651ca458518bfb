"""The density of the data and the continuous parameters together, with every constant, on unbounded scales.

Its integral is the marginal likelihood. Discrete states are summed out, and censored values integrated out.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from jagsbridge.arrays import FloatArray, Values
from jagsbridge.errors import ModelError
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, where
from jagsbridge.model.model import Model
from jagsbridge.modes.transform import Transform
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.likelihood import (
    LikelihoodTerm,
    bounded_by,
    caps_suffice,
    inputs_of_terms,
    total_of_terms,
)
from jagsbridge.structure.dependencies import parents
from jagsbridge.structure.elimination.summation import Summation, summed_out
from jagsbridge.structure.latent import state_variables
from jagsbridge.structure.tricks import tricks_in

# One is improper, and JAGS has the wrong constant for the other.
_WITHOUT_CONSTANT = ("drw1", "dscaled.wishart")


@dataclass(frozen=True, eq=False)
class _Numbers:
    """Cells that are free of one another. A bound that depends on a parameter is left to the density."""

    plate: Plate
    transform: Transform

    @classmethod
    def of(cls, graph: Graph, plate: Plate) -> "_Numbers":
        transform = Transform.of(graph, [plate], {})
        low = np.fmax(transform.low, -np.inf)
        high = np.fmin(transform.high, np.inf)
        return cls(plate, replace(transform, low=low, high=high, is_linear=np.isinf(low) & np.isinf(high)))

    @property
    def size(self) -> int:
        return len(self.transform)

    def unbounded(self, natural: FloatArray) -> FloatArray:
        working = self.transform.working(natural.reshape(len(natural), -1))
        lowest, highest = self.transform.ends
        # Draws that rounding has piled up at a bound have no place on this scale.
        return np.where((working > 0.95 * lowest) & (working < 0.95 * highest), working, np.nan)

    def natural(self, working: FloatArray) -> tuple[FloatArray, FloatArray]:
        natural = self.transform.natural(working)
        return natural, np.log(self.transform.slopes(natural)).sum(axis=1)


@dataclass(frozen=True, eq=False)
class _Proportions:
    """Dirichlet nodes, as the logs of their ratios to the last cell. The Jacobian is the cells' product."""

    plate: Plate

    @property
    def size(self) -> int:
        return self.plate.target.size - self.plate.size

    def unbounded(self, natural: FloatArray) -> FloatArray:
        return np.log(natural[..., :-1] / natural[..., -1:]).reshape(len(natural), -1)

    def natural(self, working: FloatArray) -> tuple[FloatArray, FloatArray]:
        log_ratios = working.reshape(len(working), self.plate.size, -1)
        shares = softmax(np.pad(log_ratios, ((0, 0), (0, 0), (0, 1))), axis=2)
        return shares, np.log(shares).sum(axis=(1, 2))


@dataclass(frozen=True, eq=False)
class _Matrices:
    """Wishart nodes L L', as the logs of L's diagonal, and its other cells over their column's diagonal.

    With d rows, counted from 0, the Jacobian is 2^d times the product of L[j, j]^(2 (d - j)).
    """

    plate: Plate

    @property
    def n_rows(self) -> int:
        return round(self.plate.target.shape[1] ** 0.5)

    @property
    def size(self) -> int:
        return self.plate.size * self.n_rows * (self.n_rows + 1) // 2

    def unbounded(self, natural: FloatArray) -> FloatArray:
        roots = np.linalg.cholesky(natural.reshape(*natural.shape[:2], self.n_rows, self.n_rows))
        diagonals = np.diagonal(roots, axis1=2, axis2=3)
        below = (roots / diagonals[:, :, None, :])[:, :, *np.tril_indices(self.n_rows, -1)]
        return np.concatenate([np.log(diagonals), below], axis=2).reshape(len(natural), -1)

    def natural(self, working: FloatArray) -> tuple[FloatArray, FloatArray]:
        n_rows = self.n_rows
        logs, below = np.split(working.reshape(len(working), self.plate.size, -1), [n_rows], axis=2)
        roots = np.tile(np.eye(n_rows), (len(working), self.plate.size, 1, 1))
        roots[:, :, *np.tril_indices(n_rows, -1)] = below
        roots *= np.exp(logs)[:, :, None, :]
        log_jacobians = n_rows * np.log(2) + logs @ (2.0 * np.arange(n_rows, 0, -1))
        return roots @ roots.swapaxes(2, 3), log_jacobians.sum(axis=1)


type _Block = _Numbers | _Proportions | _Matrices


@dataclass(frozen=True, eq=False)
class Joint:
    """The joint density, as a function of points of (draws, coordinates)."""

    graph: Graph
    # The coordinates, in order: small variables come first.
    blocks: list[_Block]
    terms: list[LikelihoodTerm]
    summation: Summation | None

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    @np.errstate(all="ignore")
    def points(self, model: Model, sample: Sample) -> FloatArray:
        """Return the draws on the unbounded scales, one chain after another."""
        columns = [np.empty((len(sample), 0))]
        for block in self.blocks:
            plate = block.plate
            draws = sample.variables[plate.name].of(plate.target.ravel())
            columns.append(block.unbounded(draws.reshape(len(sample), *plate.target.shape)))
            if not np.isfinite(columns[-1]).all():
                raise _refusal(
                    model,
                    plate,
                    f"draws of `{plate.name}` lie on a bound. Give it a prior that keeps it inside",
                )
        return np.hstack(columns)

    @np.errstate(all="ignore")
    def log_density(self, points: FloatArray) -> FloatArray:
        """Return the log density of each point, with the Jacobian; -inf where the model is undefined."""
        wanted = inputs_of_terms(self.terms)
        totals = np.empty(len(points))
        for rows in self.graph.batches(len(points), wanted | {term.plate.name for term in self.terms}):
            point, total = self._natural(points[rows])
            total += total_of_terms(self.terms, self.graph, self.graph.complete(point, wanted))
            if self.summation:
                total += self.summation.log_sums(point, np.zeros_like(self.summation.components), 1)[:, 0]
            totals[rows] = total
        return np.where(np.isfinite(totals), totals, -np.inf)

    def _natural(self, points: FloatArray) -> tuple[Values, FloatArray]:
        """Return the parameters' values at the points, and the log Jacobians."""
        names = {block.plate.name for block in self.blocks}
        point = {name: self.graph.known[name].repeat(len(points), axis=0) for name in names}
        log_jacobians = np.zeros(len(points))
        stops = np.cumsum([block.size for block in self.blocks], dtype=np.intp)
        for block, working in zip(self.blocks, np.split(points, stops, axis=1), strict=False):
            natural, log_jacobian = block.natural(working)
            point[block.plate.name][:, block.plate.target.ravel()] = natural.reshape(len(points), -1)
            log_jacobians += log_jacobian
        return point, log_jacobians


def joint_of(model: Model, sample: Sample) -> Joint:
    """Return the model's joint density, or raise a ModelError if a constant or a sum is not known."""
    graph = sample.graph
    _check_constants(model, graph)
    summation = _sum_of_states(sample)
    summed = summation.plates if summation else []
    in_sum = {plate.relation for plate in summed}
    # A censored value whose distribution depends on a state stays a parameter.
    censored = [
        term
        for term in _censored_terms(model, graph)
        if term.censored and term.censored.relation not in in_sum
    ]
    is_gone = graph.masks(plate for term in censored for plate in (term.plate, term.censored) if plate)

    def remaining(plates: list[Plate]) -> list[Plate]:
        return where(plates, lambda plate: ~is_gone[plate.name][plate.target[:, 0]])

    states = summation.ranges if summation else {}
    parameters = remaining([plate for plate in graph.parameters if plate.name not in states])
    parameters.sort(key=lambda plate: len(graph.parameter_cells[plate.name]))
    densities = remaining([plate for plate in (*graph.observed, *graph.parameters) if plate not in summed])
    blocks = [_block(model, graph, plate) for plate in parameters]
    return Joint(graph, blocks, [*map(LikelihoodTerm, densities), *censored], summation)


def _refusal(model: Model, plate: Plate, reason: str) -> ModelError:
    return ModelError(f"{model.at(plate)}: the marginal likelihood cannot be worked out, since {reason}.")


def _check_constants(model: Model, graph: Graph) -> None:
    """Refuse a density that may not integrate to 1."""
    for trick in tricks_in(model):
        raise _refusal(
            model,
            trick.plate,
            f"nothing shows that the density of this {trick.title} integrates to 1. Write it with one of "
            "JAGS's distributions, or compare by LOO",
        )
    for plate in (*graph.observed, *graph.parameters):
        is_censoring = plate.distribution.censors and plate in graph.observed
        if plate.family in _WITHOUT_CONSTANT or (plate.distribution.degenerate and not is_censoring):
            raise _refusal(
                model,
                plate,
                f"`{plate.family}` has no known normalising constant here. Use another distribution",
            )


def _sum_of_states(sample: Sample) -> Summation | None:
    """Return the sum over the discrete parameters that allow it, with caps that are high enough."""
    n_widenings = 0
    while True:
        summation, _ = summed_out(sample.graph, state_variables(sample.graph), n_widenings)
        if summation is None or caps_suffice(summation, sample):
            return summation
        n_widenings += 1


def _censored_terms(model: Model, graph: Graph) -> list[LikelihoodTerm]:
    """Return a term for each censored value. A `dinterval` of any other unknown is refused."""
    terms = []
    for plate in (plate for plate in graph.observed if plate.distribution.censors):
        is_read = parents(
            graph, (other for other in (*graph.observed, *graph.parameters) if other is not plate)
        )
        value = graph.scope(plate).value(plate.stochastic.arguments[0])
        unexplained = np.broadcast_to(np.isnan(value[0]), plate.size).copy()
        for linked, source in bounded_by(graph, plate):
            if not is_read[source.name][source.target].any():
                terms.append(LikelihoodTerm(plate.take(linked), source))
                unexplained &= ~linked
        if unexplained.any():
            raise _refusal(
                model,
                plate,
                "this `dinterval` may be a constraint on the prior, whose constant is not known. Write a "
                "constraint with `T(,)`",
            )
    return terms


def _block(model: Model, graph: Graph, plate: Plate) -> _Block:
    if plate.distribution.discrete:
        raise _refusal(
            model, plate, f"the discrete `{plate.name}` cannot be summed out. Compare by cross-validation"
        )
    if plate.family == "ddirch":
        return _Proportions(plate)
    return _Matrices(plate) if plate.family == "dwish" else _Numbers.of(graph, plate)
