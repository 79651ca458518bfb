"""Sample multivariate normal effects one cell at a time, each given the others that come before it.

Outside a linear model JAGS moves such a vector by a random walk, and decomposes the matrix again for each
vector's density. Here Gaussian elimination decomposes it once, and each cell gets a slice sampler.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from jagsbridge.bugs.tree import Deterministic, Expression, Name, Number, Stochastic, call
from jagsbridge.model.evaluate import Plate
from jagsbridge.optimize.merge import has_wishart_parent
from jagsbridge.plan.draft import Draft
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.plan.samplers.choice import likely_samplers

# The elimination has about a sixth of the cube of this many nodes.
_MOST_CELLS = 8

# The weight of a cell in each of the later ones.
type _Slopes = dict[int, Expression]


def split_vector_effects(plan: Plan) -> Plan:
    """Write each set of short normal vectors that share a matrix as conditional normals."""
    graph = plan.graph
    draft = Draft(plan, Kind.SPLIT)
    for plate in graph.parameters:
        if not _can_split(plate) or has_wishart_parent(graph, plate):
            continue
        if "Conjugate" in likely_samplers(graph).get(plate.name, ""):
            continue
        cells = [draft.cell(plate.name, column) for column in plate.target.T]
        conditionals = _from_covariance if plate.family == "dmnorm.vcov" else _from_precision
        for cell, arguments in zip(cells, conditionals(draft, plate, cells), strict=True):
            draft.add(plate.size, Stochastic(cell, "dnorm", arguments, line=plate.relation.line))
        draft.remove(plate)
        draft.notes.append(f"Sampled the {plate.size:,} vectors of {plate.name} one cell at a time.")
    return draft.finish()


def _can_split(plate: Plate) -> bool:
    if plate.family not in ("dmnorm", "dmnorm.vcov") or plate.size < 3:
        return False
    mean, matrix = plate.stochastic.arguments
    if mean not in plate.cells or matrix not in plate.cells:
        return False
    return 1 < plate.target.shape[1] <= _MOST_CELLS and len(plate.cells[matrix]) == 1


def _from_covariance(
    draft: Draft, plate: Plate, cells: list[Name]
) -> Iterator[tuple[Expression, Expression]]:
    """Yield each cell's mean and precision given the earlier cells. A pivot is what is left of a variance."""
    means = _means(draft, plate)
    for at, (pivot, slopes) in enumerate(_eliminated(draft, plate)):
        yield means[at], call("/", Number(1), pivot)
        surprise = Name(draft.fresh(f"{plate.name}.surprise"), (draft.counter,))
        draft.add(plate.size, Deterministic(surprise, call("-", cells[at], means[at])))
        for later, slope in slopes.items():
            means[later] = call("+", means[later], call("*", slope, surprise))


def _from_precision(draft: Draft, plate: Plate, cells: list[Name]) -> Iterator[tuple[Expression, Expression]]:
    """Yield each cell's mean and precision given the later cells."""
    means = _means(draft, plate)
    for at, (pivot, slopes) in enumerate(_eliminated(draft, plate)):
        mean = means[at]
        for later, slope in slopes.items():
            mean = call("-", mean, call("*", slope, call("-", cells[later], means[later])))
        yield mean, pivot


def _means(draft: Draft, plate: Plate) -> list[Expression]:
    mean = plate.stochastic.arguments[0]
    assert isinstance(mean, Name)
    return [draft.cell(mean.text, column) for column in plate.cells[mean].T]


def _eliminated(draft: Draft, plate: Plate) -> Iterator[tuple[Expression, _Slopes]]:
    """Yield the columns of D and L, where the plate's matrix is L D L'.

    It is positive definite only if every pivot in D is positive, which the normals then require too.
    """
    matrix = plate.stochastic.arguments[1]
    assert isinstance(matrix, Name)
    size = plate.target.shape[1]
    left: dict[tuple[int, int], Expression] = {
        pair: draft.cell(matrix.text, np.atleast_1d(plate.cells[matrix][0][pair]))
        for pair in combinations_with_replacement(range(size), 2)
    }

    def node(hint: str, value: Expression) -> Name:
        name = Name(draft.fresh(f"{plate.name}.{hint}"))
        draft.add(1, Deterministic(name, value))
        return name

    for at in range(size):
        pivot = left[at, at]
        slopes: _Slopes = {
            later: node("slope", call("/", left[at, later], pivot)) for later in range(at + 1, size)
        }
        yield pivot, slopes
        for row, column in combinations_with_replacement(slopes, 2):
            explained = call("*", slopes[row], left[at, column])
            left[row, column] = node("rest", call("-", left[row, column], explained))
