"""What a normal approximation says of each group effect, given the parameters that it follows."""

from dataclasses import dataclass

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph
from jagsbridge.optimize.laplace import Laplace
from jagsbridge.optimize.spreads import prior_at
from jagsbridge.structure.dependencies import depends_on
from jagsbridge.structure.linear import Affine, Term

# The effects follow another parameter if they account for this share of its precision.
_LEAST_FOLLOWED = 0.2


def value_of(form: Affine, point: Values) -> FloatArray:
    return sum((point[term.name][:, term.cells] * term.weights for term in form.terms), form.offset[None])


def can_follow(graph: Graph, name: str, other: str) -> bool:
    """Whether the variable may be shifted by the other, which would be circular if that depended on it."""
    priors = graph.priors_of(other)
    return bool(priors) and other != name and not any(depends_on(graph, plate, {name}) for plate in priors)


@dataclass(frozen=True, eq=False)
class Conditional:
    """The normal approximation to a plate's effects, given the parameters that they follow."""

    mean: Affine
    precision: FloatArray
    # The part of that precision that does not come from their prior.
    information: FloatArray

    @property
    def share(self) -> FloatArray:
        return self.information / self.precision

    def take(self, instances: IntArray) -> "Conditional":
        return Conditional(self.mean.take(instances), self.precision[instances], self.information[instances])


def conditionals(found: Laplace) -> dict[Plate, Conditional]:
    graph, result = found.graph, {}
    for group in found.groups if found.by_group.is_known else ():
        terms = tuple(
            term for term in _followed(found, group.name) if can_follow(graph, group.name, term.name)
        )
        slopes = Affine(np.zeros(len(group.cells)), terms)
        offset = found.centre[group.name][0, group.cells] - value_of(slopes, found.centre)[0]
        precision = found.by_group.regressions[group.name].precision / found.by_group.units[group.name] ** 2
        for plate in (plate for plate in graph.priors_of(group.name) if plate.family == "dnorm"):
            own = group.cells.searchsorted(plate.target[:, 0])
            information = np.maximum(precision[own] - prior_at(graph, plate, found.centre)[1][0], 0)
            mean = Affine(offset[own], tuple(Term(t.name, t.cells[own], t.weights[own]) for t in terms))
            result[plate] = Conditional(mean, precision[own], information)
    return result


def _followed(found: Laplace, name: str) -> list[Term]:
    """The slopes of the effects' modes on the singles and later effects that they are strongly tied to."""
    curvature, singles = found.by_group, found.singles
    regression, units = curvature.regressions[name], curvature.units[name]
    inverse = np.linalg.inv(found.basis)
    on_singles = regression.on_singles @ inverse.T
    shares = regression.precision @ on_singles**2 / np.square(inverse).sum(axis=1)
    on_singles = on_singles * units[:, None] / singles.slopes(singles.read(found.centre))
    terms = [
        Term(other, np.full(len(units), cell), on_singles[:, at])
        for at, (other, cell) in enumerate(singles.cells)
        if shares[at] > _LEAST_FOLLOWED
    ]
    for group in (group for group in found.groups if group.name in regression.on_later):
        slopes = regression.on_later[group.name]
        shares = slopes.power(2).T @ regression.precision
        if np.diff(slopes.indptr).max() == 1 and np.median(shares) > _LEAST_FOLLOWED:
            partners = abs(slopes).argmax(axis=1)
            weights = slopes.sum(axis=1) * units / curvature.units[group.name][partners]
            terms.append(Term(group.name, group.cells[partners], weights))
    return terms


def random_normals(graph: Graph) -> list[Plate]:
    """The normal parameters whose precision is a parameter, of variables with several such cells."""
    normals = (plate for plate in graph.parameters if plate.family == "dnorm")
    found = [plate for plate in normals if np.isnan(graph.scope(plate).parameters()[0][1]).all()]
    return [plate for plate in found if sum(other.size for other in found if other.name == plate.name) > 2]
