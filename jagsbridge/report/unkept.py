"""The continuous parameters that `params` left out, named so that a verdict can speak of them."""

import numpy as np
import xarray as xr

from jagsbridge.arrays import SAMPLE_DIMS
from jagsbridge.model.model import Model
from jagsbridge.model.selection import selection_of
from jagsbridge.posterior.labelling import Labeller, public_name
from jagsbridge.posterior.record import Record


def unkept_draws(record: Record, model: Model) -> xr.Dataset:
    """The draws of the continuous parameters that were not kept, if there are any.

    Each array has one axis of cells, whose labels are their subscripts.
    """
    if (graph := model.graph) is None:
        return xr.Dataset()
    continuous = graph.masks(plate for plate in graph.parameters if not plate.distribution.discrete)
    variables, coordinates = {}, {}
    for name, found in record.unkept.items():
        is_judged = continuous[name]
        if name in record.requests:
            kept = selection_of(model, name, record.requests[name], graph.shapes[name])
            is_judged[kept.cells[kept.wanted.ravel()]] = False
        if not (chosen := is_judged[found.cells]).any():
            continue
        draws = found.draws if chosen.all() else found.draws[..., chosen]
        if graph.shapes[name]:
            axis = f"cell of {name}"
            variables[public_name(name)] = xr.Variable((*SAMPLE_DIMS, axis), draws)
            coordinates[axis] = np.array(Labeller(model).subscripts(name, found.cells[chosen]), dtype=object)
        else:
            variables[public_name(name)] = xr.Variable(SAMPLE_DIMS, draws[..., 0])
    return xr.Dataset(variables, coordinates)


def node_name(model: Model, name: str, cell: int) -> str:
    """A cell's name as the summary has it, such as `b[ID7]`."""
    return Labeller(model).node_names(name, np.array([cell]))[0]
