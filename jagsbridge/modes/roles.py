"""Which of a model's parameters the search climbs, which it integrates out, and which it holds."""

from collections.abc import Iterator

import numpy as np

from jagsbridge.arrays import Masks
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, masked_instances, where
from jagsbridge.modes.surface import Effects, Surface
from jagsbridge.modes.transform import Transform
from jagsbridge.structure.dependencies import (
    densities_with,
    has_unknown_parents,
    parents,
    parents_of_arguments,
    sole_parent_cells,
)
from jagsbridge.structure.elimination.summation import Summation, summed_out
from jagsbridge.structure.latent import scales_of, state_variables
from jagsbridge.structure.regression import Predictors

# The curvature takes the square of this many evaluations, at each step.
MOST_SCALARS = 100
# A larger variable is integrated out if it can be, and random effects that cannot be are held.
_MOST_CELLS = 30
_MOST_CLIMBED_EFFECTS = 40
_MOST_JOINT_VALUES = 300
_MOST_ENTRIES_OF_SUM = 200_000
_LOCATION_SCALE = ("dlnorm", "dmnorm", "dmnorm.vcov", "dmt")


def surface_of(graph: Graph, predictors: Predictors, most_scalars: int = MOST_SCALARS) -> Surface:
    """Build the surface, holding as few parameters as can be. `predictors` are of the user's own model."""
    summation = _summation(graph)
    smooth = smooth_parameters(graph)
    random = [plate for plate in graph.parameters if _has_estimated_scale(graph, plate, predictors.graph)]
    effects = sorted(_separable(graph, smooth, random, summation), key=lambda own: len(own.transform))
    marginalised = {own.name for own in effects} | (summation.ranges.keys() if summation else set())
    rest = [plate for plate in graph.parameters if plate.name not in marginalised]
    coupled = [plate for plate in random if plate.name not in marginalised]
    is_held = _scales_around(graph, coupled, predictors.graph)
    for plate in coupled:
        is_held[plate.name][plate.target] |= len(graph.parameter_cells[plate.name]) > _MOST_CLIMBED_EFFECTS
    climbable = [plate for plate in smooth if plate.name not in marginalised] + _proportions(graph)
    scalars = smallest(where(climbable, lambda plate: ~masked_instances(plate, is_held)), most_scalars)
    is_climbed = graph.masks(scalars)
    held = where(rest, lambda plate: ~masked_instances(plate, is_climbed))
    return Surface(graph, Transform.of(graph, scalars, predictors.coefficients), effects, summation, held)


def is_continuous(plate: Plate) -> bool:
    return not (plate.distribution.discrete or plate.distribution.degenerate)


def is_constrained(plate: Plate) -> bool:
    """Whether the plate's cells cannot move one at a time, like proportions or a precision matrix's."""
    return plate.distribution.rank > 0 and plate.family not in _LOCATION_SCALE


def smooth_parameters(graph: Graph) -> list[Plate]:
    """Return the continuous parameters that can move one cell at a time, within bounds that the data fix."""
    is_tied = parents(graph, (plate for plate in graph.observed if plate.distribution.degenerate))
    plates = [plate for plate in graph.parameters if is_continuous(plate) and not is_constrained(plate)]
    for plate in plates:
        arguments, *truncation = graph.scope(plate).parameters()
        for bound in (*plate.distribution.support(*arguments), *truncation):
            if bound is not None and np.isnan(bound).any():
                is_tied[plate.name][plate.target] = True
    return where(plates, lambda plate: ~masked_instances(plate, is_tied))


def smallest(plates: list[Plate], most_cells: int) -> list[Plate]:
    """Return the plates without the largest, as far as needed to have at most `most_cells` cells."""
    ordered = sorted(plates, key=lambda plate: plate.target.size)
    count = np.searchsorted(np.cumsum([plate.target.size for plate in ordered]), most_cells, side="right")
    return [plate for plate in plates if plate in ordered[:count]]


def _summation(graph: Graph) -> Summation | None:
    """Sum out those discrete variables that have few values between them. Others are slow even to try."""
    names = state_variables(graph)
    bounds = graph.bounds({}) if names else {}
    widths = (np.ptp(bounds[name][:, graph.parameter_cells[name]], axis=0) for name in names)
    counts = np.array([1 + width.max() for width in widths])
    order = np.argsort(counts)
    few = np.sort(order[np.cumprod(counts[order]) <= _MOST_JOINT_VALUES])
    return summed_out(graph, [names[at] for at in few], 0, _MOST_ENTRIES_OF_SUM)[0]


def _proportions(graph: Graph) -> list[Plate]:
    """Return the Dirichlet parameters whose weights are known, and none of them 0."""
    dirichlets = (plate for plate in graph.parameters if plate.family == "ddirch")
    return [plate for plate in dirichlets if (graph.scope(plate).parameters()[0][0] > 0).all()]


def _has_estimated_scale(graph: Graph, plate: Plate, written: Graph) -> bool:
    """Whether a parameter sets the scale of the plate's prior, or scales its standardised cells."""
    if not is_continuous(plate):
        return False
    if not has_unknown_parents(graph, plate).any():
        return plate.name in written.parameter_cells and bool(scales_of(written, plate.name))
    scales = graph.scope(plate).parameters()[0][_has_location(plate) :]
    return any(np.isnan(argument).any() for argument in scales)


def _has_location(plate: Plate) -> bool:
    return plate.distribution.locations == (0,) or plate.family in _LOCATION_SCALE


def _separable(
    graph: Graph, smooth: list[Plate], random: list[Plate], summation: Summation | None
) -> Iterator[Effects]:
    """Yield the random effects and large variables that are in no sum, and of which no density has two."""
    is_smooth = graph.masks(smooth)
    for name, cells in graph.parameter_cells.items():
        priors = graph.priors_of(name)
        is_wanted = len(cells) > _MOST_CELLS or any(plate in random for plate in priors)
        if not is_wanted or not is_smooth[name][cells].all():
            continue
        plates = densities_with(graph, name, [*graph.observed, *graph.parameters])
        is_summed = summation and any(plate in summation.plates for plate in plates)
        if not is_summed and (owners := sole_parent_cells(graph, name, plates)) is not None:
            transform = Transform.of(graph, priors, {})
            positions = (np.where(own < 0, -1, cells.searchsorted(own)) for own in owners)
            in_order = transform.take(np.argsort(transform.cells))
            yield Effects(graph, name, in_order, dict(zip(plates, positions, strict=True)))


def _scales_around(graph: Graph, effects: list[Plate], written: Graph) -> Masks:
    """Flag the scale parameters of random effects and of their children, which must be held.

    Either would shrink to 0 at a joint mode with the effects. With the effects held, the children's would
    swell to take up what the effects should explain.
    """
    masks = parents(graph, (plate for plate in effects if not _has_location(plate)))
    for name in dict.fromkeys(plate.name for plate in effects if plate.name in written.parameter_cells):
        plates = densities_with(written, name, [*written.observed, *written.parameters])
        found = parents_of_arguments(written, filter(_has_location, plates), slice(1, None))
        for other in graph.parameter_cells.keys() & found.keys() - {name}:
            masks[other] |= found[other] | (other in scales_of(written, name))
    return masks
