"""Random effects, told from fixed ones by the model's structure."""

from collections.abc import Sequence

from jagsbridge.bugs.tree import Name, Number, Stochastic, calls_in, names_in
from jagsbridge.model.builtins.functions import DISTRIBUTIONS
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph
from jagsbridge.structure.dependencies import has_unknown_parents, parent_names

_PRODUCTS = ("*", "/", "%*%", "inprod")


def is_random_effect(graph: Graph, priors: Sequence[Plate]) -> bool:
    """Whether cells of one variable come from a population that is itself estimated.

    Either their prior has unknown parameters, or they are standardised and a parameter scales them.
    """
    has_hyperparameters = any(has_unknown_parents(graph, prior).any() for prior in priors)
    return has_hyperparameters or bool(scales_of(graph, priors[0].name))


def _is_standard(prior: Stochastic) -> bool:
    is_centred = DISTRIBUTIONS[prior.distribution].locations == (0,)
    return is_centred and prior.arguments[:2] == (Number(0), Number(1))


def scales_of(graph: Graph, name: str) -> set[str]:
    """Return the parameters that scale a standardised effect, as `sigma` does in `sigma * z[j]`."""
    priors = (plate.stochastic for plate in graph.priors_of(name))
    if not graph.shapes[name] or not all(map(_is_standard, priors)):
        return set()
    products = [
        call
        for plate in graph.plates
        for call in calls_in(plate.relation)
        if call.function in _PRODUCTS
        and any(isinstance(factor, Name) and factor.text == name for factor in call.arguments)
    ]
    return graph.parameter_cells.keys() & parent_names(graph, names_in(*products)) - {name}
