"""Discrete latent states, and missing values that the model imputes."""

from jagsbridge.model.graph import Graph, inputs_to, plates_in
from jagsbridge.structure.dependencies import depends_on, parent_names


def state_variables(graph: Graph) -> list[str]:
    """Return the variables whose unobserved cells are all discrete scalars, parents first."""
    priors = [(plate.name, plate.distribution) for plate in graph.parameters]
    others = {name for name, prior in priors if not prior.discrete or prior.rank or prior.degenerate}
    names = dict.fromkeys(plate.name for plate in plates_in(graph.stages))
    return [name for name in names if name in graph.parameter_cells and name not in others]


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
