"""Random effects, told from fixed ones by the model's structure."""

from jagsbridge.bugs.tree import Name, Number, ancestors_of, calls_in, names_in, relations_in
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.model.model import Model

_PRODUCTS = ("*", "/", "%*%", "inprod")


def scales_of(model: Model, graph: Graph, name: str) -> set[str]:
    """The parameters that scale a standardised effect, as `sigma` does in `sigma * z[j]`."""
    priors = (block.stochastic for block in graph.parameters if block.name == name)
    if not graph.shapes[name] or any(prior.arguments[:2] != (Number(0), Number(1)) for prior in priors):
        return set()
    calls = (call for found in relations_in(model.program.model) for call in calls_in(*found))
    products = (
        call
        for call in calls
        if call.function in _PRODUCTS
        and any(isinstance(factor, Name) and factor.text == name for factor in call.arguments)
    )
    return _parameters_behind(model, graph, names_in(*products)) - {name}


def has_population(model: Model, graph: Graph, name: str) -> bool:
    """Whether new cells may be drawn from the prior: those of a state, a missing value or a random effect."""
    priors = [block for block in graph.parameters if block.name == name]
    return bool(
        name in model.responses
        or priors[0].distribution.discrete
        or _parameters_behind(model, graph, inputs_to(priors))
        or scales_of(model, graph, name)
    )


def _parameters_behind(model: Model, graph: Graph, names: set[str]) -> set[str]:
    return graph.parameter_cells.keys() & ancestors_of(names, model.program.model, through_random=False)
