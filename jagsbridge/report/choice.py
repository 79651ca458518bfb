"""The nodes that `var_names` chooses, with their draws."""

import math

import numpy as np

from jagsbridge.arrays import FloatArray, IntArray, Names, Values
from jagsbridge.bugs.tree import ancestors_of
from jagsbridge.errors import ModelError
from jagsbridge.model.reading import DEVIANCE
from jagsbridge.posterior.catalogue import Catalogue
from jagsbridge.posterior.labelling import Labeller
from jagsbridge.prediction.simulate import prior_sample
from jagsbridge.report.nodes import Nodes, defined_cells, joined, node_names, nodes_in
from jagsbridge.structure.latent import state_variables
from jagsbridge.structure.tricks import Trick

# A longer array of discrete latent states would crowd the parameters out of a printout or a plot.
_MOST_STATES_SHOWN = 30
# A prior's curve is drawn from more draws where the model is small.
_FEWEST_PRIOR_DRAWS, _MOST_PRIOR_DRAWS, _PRIOR_NUMBERS = 2000, 20_000, 10_000_000


def chosen_nodes(catalogue: Catalogue, var_names: Names) -> Nodes:
    """In the order asked; by default, all that were kept. Undefined cells are left out."""
    posterior, labeller = catalogue.record.posterior, Labeller(catalogue.model)
    if var_names is None:
        return nodes_in(posterior)
    requests = catalogue.cells(catalogue.choice(var_names))
    by_variable: dict[str, list[IntArray]] = {}
    for name, cells in requests:
        by_variable.setdefault(name, []).append(cells)
    wanted = {name: np.sort(np.concatenate(parts)) for name, parts in by_variable.items()}
    lacking = {
        name: cells for name, cells in wanted.items() if len(cells) and not catalogue.holds(name, cells)
    }
    computed = catalogue.draws_of(lacking)
    if computed:
        posterior = posterior.isel(draw=slice(None, None, catalogue.record.complete_draws.step))
    # For each variable: its array, the column of each wanted cell in it, and the name of each defined column.
    sources = {}
    for name, cells in wanted.items():
        if name in computed:
            array, columns = computed[name].draws, np.arange(len(cells))
            names = labeller.node_names(catalogue.own_names[name], cells)
        elif len(cells):
            array, columns = posterior[name].values, catalogue.monitored_columns(name)[cells]
            names = node_names(posterior[name])
        else:
            continue
        sources[name] = array, columns, {column: names[column] for column in defined_cells(array).tolist()}
    parts = []
    for name, cells in requests:
        if len(cells):
            array, columns, defined = sources[name]
            shown = [
                column for column in columns[wanted[name].searchsorted(cells)].tolist() if column in defined
            ]
            parts.append((name, [defined[column] for column in shown], np.array(shown, dtype=np.intp), array))
    if not any(names for _, names, _, _ in parts):
        raise ModelError(f"The model does not define {var_names!r}. Name a cell that its loops reach.")
    return joined(parts, (posterior.sizes["chain"], posterior.sizes["draw"]))


def crowding_states(catalogue: Catalogue) -> list[str]:
    """The long arrays of discrete states, which are shown only when named or if nothing else was kept."""
    posterior, graph = catalogue.record.posterior, catalogue.model.graph
    states = [name for name in (state_variables(graph) if graph else []) if name in posterior]
    long = [name for name in states if posterior[name][0, 0].count() > _MOST_STATES_SHOWN]
    return long if set(posterior) - {*long, DEVIANCE} else []


def prior_draws_of(catalogue: Catalogue, tricks: list[Trick], nodes: Nodes) -> dict[str, FloatArray]:
    """Draws with no response observed, by name, of those nodes that are the model's own."""
    model, shown = catalogue.model, set(nodes.names)
    variables = [catalogue.own_names[name] for name in dict.fromkeys(nodes.variables)]
    needed = ancestors_of(variables, model.program.model) & model.shapes.keys()
    n_cells = 1 + sum(math.prod(model.shapes[name]) for name in needed)
    sample = prior_sample(
        model, tricks, np.clip(_PRIOR_NUMBERS // n_cells, _FEWEST_PRIOR_DRAWS, _MOST_PRIOR_DRAWS)
    )
    wanted: dict[str, dict[str, int]] = {}
    for own in variables:
        if own in model.shapes:
            names = Labeller(model).node_names(own, np.arange(math.prod(model.shapes[own])))
            wanted[own] = {name: cell for cell, name in enumerate(names) if name in shown}

    def chosen(values: Values, _: int) -> Values:
        return {name: values[own][:, [cell]] for own, cells in wanted.items() for name, cell in cells.items()}

    return {name: draws.ravel() for name, draws in sample.gather(wanted, chosen, catalogue.rng()).items()}
