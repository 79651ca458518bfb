"""The continuous parameters that `params` left out, named so that a verdict can speak of them."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from jagsbridge.arrays import SAMPLE_DIMS
from jagsbridge.model.model import Model
from jagsbridge.model.selection import Requests, selection_of
from jagsbridge.posterior.draws import CellDraws
from jagsbridge.posterior.labelling import Labeller, public_name


def unkept_draws(draws_of: Mapping[str, CellDraws], requests: Requests, model: Model) -> xr.Dataset:
    """The draws of those continuous parameters that the requests do not keep, if there are any.

    Each array has one axis of cells, whose labels are their subscripts.
    """
    if (graph := model.graph) is None:
        return xr.Dataset()
    continuous = graph.masks(plate for plate in graph.parameters if not plate.distribution.discrete)
    variables, coordinates = {}, {}
    for name, found in draws_of.items():
        is_judged = continuous[name]
        if name in requests:
            kept = selection_of(model, name, requests[name], graph.shapes[name])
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
