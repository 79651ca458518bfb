"""What a normal approximation says of each group effect, given the parameters that it follows."""

from dataclasses import dataclass

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray, Masks, Values
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.modes.mode import Mode
from jagsbridge.modes.newton import DIFFERENCE_STEP
from jagsbridge.modes.surface import Effects
from jagsbridge.structure.dependencies import depends_on
from jagsbridge.structure.linear import Affine, Term

# The effects follow another parameter if they account for this share of its precision.
_LEAST_FOLLOWED = 0.2


def value_of(form: Affine, point: Values) -> FloatArray:
    return sum((point[term.name][:, term.cells] * term.weights for term in form.terms), form.offset[None])


def prior_at(graph: Graph, plate: Plate, point: Values) -> tuple[FloatArray, FloatArray]:
    """A normal prior's mean and precision, as (draws, instances)."""
    arguments = graph.scope(plate, graph.complete(point, inputs_to([plate]))).parameters()[0]
    mean, precision, _ = np.broadcast_arrays(*arguments, np.empty(plate.size))
    return mean, precision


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


def conditionals(mode: Mode, graph: Graph, is_spread: Masks) -> dict[Plate, Conditional]:
    """The conditional of each plate of normal effects that the search integrated out."""
    result = {}
    for effects in mode.surface.effects:
        name, cells = effects.name, effects.transform.cells
        priors = graph.priors_of(name)
        if any(plate.family != "dnorm" or plate.stochastic.bounds_letter for plate in priors):
            continue
        terms = tuple(
            term
            for term in _followed(mode, effects)
            if can_follow(graph, name, term.name) and not is_spread[term.name][term.cells[0]]
        )
        offset = mode.point[name][0, cells] - value_of(Affine(np.zeros(len(cells)), terms), mode.point)[0]
        precision = mode.context.sds[name][0] ** -2.0
        for plate in priors:
            own = cells.searchsorted(plate.target[:, 0])
            information = np.maximum(precision[own] - prior_at(graph, plate, mode.point)[1][0], 0)
            result[plate] = Conditional(Affine(offset, terms).take(own), precision[own], information)
    return result


def _followed(mode: Mode, effects: Effects) -> list[Term]:
    """The slopes of the effects' modes on the scalars that they are strongly tied to."""
    scalars, sds = mode.scalars, mode.context.sds[effects.name]
    if not len(scalars):
        return []
    precisions = np.square(np.linalg.inv(mode.basis)).sum(axis=1)
    steps = DIFFERENCE_STEP / np.sqrt(precisions)
    moved = scalars.written(
        mode.point, scalars.natural(mode.position + np.vstack([np.diag(steps), -np.diag(steps)]))
    )
    up, down = np.split(effects.values(effects.followed(moved, sds.repeat(2 * len(steps), axis=0))[0]), 2)
    slopes = (up - down) / (2 * steps[:, None])
    explained = np.square(slopes / sds).sum(axis=1)
    slopes /= scalars.slopes(scalars.read(mode.point)).T
    return [
        Term(name, np.full(sds.size, cell), slopes[at])
        for at, (name, cell) in enumerate(scalars.nodes)
        if explained[at] > _LEAST_FOLLOWED * (explained[at] + precisions[at])
    ]


def random_normals(graph: Graph) -> list[Plate]:
    """The normal parameters whose precision is a parameter, of variables with several such cells."""
    normals = (plate for plate in graph.parameters if plate.family == "dnorm")
    found = [plate for plate in normals if np.isnan(graph.scope(plate).parameters()[0][1]).all()]
    return [plate for plate in found if sum(other.size for other in found if other.name == plate.name) > 2]
