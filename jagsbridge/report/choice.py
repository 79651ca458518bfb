"""The nodes that `var_names` chooses, with their draws."""

import math
from itertools import groupby

import numpy as np

from jagsbridge.arrays import Cells, FloatArray, Names, Values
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
_FEWEST_PRIOR_DRAWS = 2000
_MOST_PRIOR_DRAWS = 20_000
_PRIOR_NUMBERS = 10_000_000


def chosen_nodes(catalogue: Catalogue, var_names: Names) -> Nodes:
    """The defined nodes that `var_names` names, in the order asked. By default, all the monitored ones."""
    posterior = catalogue.record.posterior
    if var_names is None:
        return nodes_in(posterior)
    requests = [(name, cells) for name, cells in catalogue.cells(catalogue.choice(var_names)) if len(cells)]
    # Naming a variable's cells is slow, so a run of requests for one variable is made one.
    runs = groupby(requests, key=lambda request: request[0])
    requests = [(name, np.concatenate([cells for _, cells in run])) for name, run in runs]
    wanted: Cells = {}
    for name, cells in requests:
        wanted[name] = np.union1d(wanted.get(name, cells), cells)
    lacking = {name: cells for name, cells in wanted.items() if not catalogue.holds(name, cells)}
    computed = catalogue.draws_of(lacking)
    if computed:
        posterior = posterior.isel(draw=slice(None, None, catalogue.record.complete_draws.step))
    parts = []
    for name, cells in requests:
        if name in computed:
            array = computed[name].draws
            columns = wanted[name].searchsorted(cells)
            names = Labeller(catalogue.model).node_names(catalogue.own_names[name], wanted[name])
        else:
            array = posterior[name].values
            columns = catalogue.monitored_columns(name)[cells]
            names = node_names(posterior[name])
        columns = columns[np.isin(columns, defined_cells(array))]
        parts.append((name, [names[column] for column in columns.tolist()], columns, array))
    if not any(names for _, names, _, _ in parts):
        raise ModelError(f"The model does not define {var_names!r}. Name a cell that its loops reach.")
    return joined(parts, (posterior.sizes["chain"], posterior.sizes["draw"]))


def long_state_arrays(catalogue: Catalogue) -> list[str]:
    """The long arrays of discrete states, which are shown only if named or if nothing else is monitored."""
    posterior = catalogue.record.posterior
    graph = catalogue.model.graph
    states = [name for name in (state_variables(graph) if graph else []) if name in posterior]
    long = [name for name in states if posterior[name][0, 0].count() > _MOST_STATES_SHOWN]
    return long if set(posterior) - {*long, DEVIANCE} else []


def prior_draws_of(catalogue: Catalogue, tricks: list[Trick], nodes: Nodes) -> dict[str, FloatArray]:
    """Each node's draws from the prior, by name. The deviance and derived nodes have none."""
    model = catalogue.model
    shown = set(nodes.names)
    variables = [catalogue.own_names[name] for name in dict.fromkeys(nodes.variables)]
    needed = ancestors_of(variables, model.program.model) & model.shapes.keys()
    n_cells = 1 + sum(math.prod(model.shapes[name]) for name in needed)
    n_draws = np.clip(_PRIOR_NUMBERS // n_cells, _FEWEST_PRIOR_DRAWS, _MOST_PRIOR_DRAWS)
    sample = prior_sample(model, tricks, n_draws)
    wanted: dict[str, dict[str, int]] = {}
    for own in variables:
        if own in model.shapes:
            names = Labeller(model).node_names(own, np.arange(math.prod(model.shapes[own])))
            wanted[own] = {name: cell for cell, name in enumerate(names) if name in shown}

    def chosen(values: Values, _: int) -> Values:
        return {name: values[own][:, [cell]] for own, cells in wanted.items() for name, cell in cells.items()}

    return {name: draws.ravel() for name, draws in sample.gather(wanted, chosen, catalogue.rng()).items()}
