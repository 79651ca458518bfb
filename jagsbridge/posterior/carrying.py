"""A fit's draws, carried over to the model of new data."""

import numpy as np

from jagsbridge.arrays import IntArray
from jagsbridge.errors import DataError
from jagsbridge.model.axes import Axis
from jagsbridge.model.model import Model
from jagsbridge.posterior.effects import has_population
from jagsbridge.posterior.matching import unseen_error
from jagsbridge.posterior.new_data import NewData
from jagsbridge.posterior.record import Hidden
from jagsbridge.posterior.sample import Sample


def carried(sample: Sample, data: NewData, new: Model) -> Sample:
    """The draws of the cells that the new model shares with the old. The others are left to their priors."""
    graph = new.followed("Prediction")
    latent = graph.marks(graph.latent)
    needed = graph.ancestry(graph.marks(block for block in graph.blocks if block.name in data.wanted))
    variables = {}
    for name in sample.graph.parameter_cells.keys() & latent.keys() - data.predicted:
        draws = sample.variables[name]
        columns = _columns(name, draws, data, new)
        lacking = np.flatnonzero(latent[name] & needed[name] & (columns < 0))
        if len(lacking) and not has_population(data.model, sample.graph, name):
            raise _no_effect_error(name, lacking, data, new)
        cells = np.flatnonzero(latent[name] & (columns >= 0))
        variables[name] = Hidden(cells, draws.draws[..., columns[cells]])
    return Sample(graph, sample.n_chains, sample.draws, variables)


def _no_effect_error(name: str, cells: IntArray, data: NewData, new: Model) -> DataError:
    if any(axis[0] == name and axis not in new.axes.rows for axis in data.cases):
        return DataError(
            f"The rows of new_data have no labels, so they are new cases. But `{name}` is a fixed effect of "
            "each fitted case, with no population to draw a new one from. To predict for fitted cases, "
            "label the rows alike in the fit's data and in new_data. For new ones, give "
            f"`{name}` a prior with parameters, or ask in `var_names` for nodes that do not depend on it."
        )
    return unseen_error(name, [_level(new, name, cell) for cell in cells.tolist()])


def _level(model: Model, name: str, cell: int) -> str:
    positions = np.unravel_index(cell, model.shapes[name])
    return " by ".join(model.label(name, axis, int(at)) for axis, at in enumerate(positions))


def _columns(name: str, draws: Hidden, data: NewData, new: Model) -> IntArray:
    """For each new cell, the column of `draws` that is the same parameter, or -1."""
    old = data.model
    column = np.full(old.shapes[name], -1)
    column.flat[draws.cells] = np.arange(len(draws.cells))
    # A cell that no observation informed, such as that of an unused level, holds only draws from its prior.
    column.flat[np.flatnonzero(~old.followed("Prediction").informative[name])] = -1
    if not column.ndim:
        return column.ravel()
    origins = [_origins((name, axis), data, new) for axis in range(column.ndim)]
    # A last slice of -1 on each axis serves the origin -1.
    return np.pad(column, (0, 1), constant_values=-1)[np.ix_(*origins)].ravel()


def _origins(axis: Axis, data: NewData, new: Model) -> IntArray:
    """For each new position on the axis, the old one that is the same thing, or -1."""
    old_length, new_length = (model.shapes[axis[0]][axis[1]] for model in (data.model, new))
    before, after = (model.axes.labels.get(axis) for model in (data.model, new))
    if before is not None and after is not None and before.is_unique and len(after) >= new_length:
        return before[:old_length].get_indexer(after[:new_length])
    positions = np.arange(new_length)
    return np.where((positions < old_length) & (axis not in data.cases), positions, -1)
