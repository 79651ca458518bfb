"""Tell the kinds of latent variable apart by structure: discrete states, imputed data and random effects."""

from collections.abc import Sequence

import numpy as np

from jagsbridge.bugs.tree import Name, Number, calls_in, names_in
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to, plates_in
from jagsbridge.structure.dependencies import depends_on, has_unknown_parents, parent_names

_PRODUCTS = ("*", "/", "%*%", "inprod")


def state_variables(graph: Graph) -> list[str]:
    """Return the variables whose unobserved cells are all discrete scalars, parents first."""
    priors = [(plate.name, plate.distribution) for plate in graph.parameters]
    others = {name for name, prior in priors if not prior.discrete or prior.rank or prior.degenerate}
    names = dict.fromkeys(plate.name for plate in plates_in(graph.stages))
    return [name for name in names if name in graph.parameter_cells and name not in others]


def continuous_variables(graph: Graph) -> list[str]:
    """Return the variables that have continuous parameters."""
    return list(dict.fromkeys(plate.name for plate in graph.parameters if not plate.distribution.discrete))


def imputed(graph: Graph) -> set[str]:
    """Return the variables with missing values on which other observations depend, such as covariates."""
    partly_observed = {plate.name for plate in graph.observed} & graph.parameter_cells.keys()
    responses = [plate for plate in graph.observed if not plate.distribution.censors]
    found = set()
    for name in partly_observed:
        own = [plate for plate in graph.observed if plate.name == name]
        dependants = {plate.name for plate in responses if depends_on(graph, plate, {name})}
        # Series that feed one another are all responses.
        if any(not depends_on(graph, plate, {other}) for plate in own for other in dependants - {name}):
            found.add(name)
    return found


def discrete_parents(graph: Graph) -> list[str]:
    """Return the discrete parameters that are parents of observations."""
    uncensored = (plate for plate in graph.observed if not plate.distribution.censors)
    discrete = {plate.name for plate in graph.parameters if plate.distribution.discrete}
    return sorted(discrete & parent_names(graph, inputs_to(uncensored)))


def is_random_effect(graph: Graph, priors: Sequence[Plate]) -> bool:
    """Whether cells of one variable come from a population that is itself estimated.

    Either their prior has unknown parameters, or they are standardised and a parameter scales them.
    """
    has_hyperparameters = any(has_unknown_parents(graph, prior).any() for prior in priors)
    return has_hyperparameters or bool(scales_of(graph, priors[0].name))


def random_normals(graph: Graph) -> list[Plate]:
    """The normal parameters whose precision is a parameter, of variables with several such cells."""
    normals = (plate for plate in graph.parameters if plate.family == "dnorm")
    found = [plate for plate in normals if np.isnan(graph.scope(plate).parameters()[0][1]).all()]
    return [plate for plate in found if sum(other.size for other in found if other.name == plate.name) > 2]


def is_standardised(graph: Graph, name: str) -> bool:
    """Whether the variable is an array of parameters with the location 0 and the scale 1."""
    return bool(graph.shapes[name]) and all(
        plate.distribution.locations == (0,) and plate.stochastic.arguments[:2] == (Number(0), Number(1))
        for plate in graph.priors_of(name)
    )


def scales_of(graph: Graph, name: str) -> set[str]:
    """Return the parameters that scale a standardised effect, as `sigma` does in `sigma * z[j]`."""
    if not is_standardised(graph, name):
        return set()
    products = [
        call
        for plate in graph.plates
        for call in calls_in(plate.relation)
        if call.function in _PRODUCTS
        and any(isinstance(factor, Name) and factor.text == name for factor in call.arguments)
    ]
    return graph.parameter_cells.keys() & parent_names(graph, names_in(*products)) - {name}
