"""The observations to plot with an effect: those whose mean the node is, each at its own covariates."""

import numpy as np
import pandas as pd

from jagsbridge.arrays import FloatArray
from jagsbridge.model.builtins.moments import has_moments, moments
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import inputs_to
from jagsbridge.posterior.draws import Sample
from jagsbridge.prediction.effects.inputs import EffectInputs, Setting


def observations(inputs: EffectInputs, sample: Sample) -> pd.DataFrame:
    """Return each observation on the node's scale, with its place on `along` and the number of its curve.

    The table is named for the response, and is empty if no response is on the node's scale.
    """
    for plate in sample.graph.observed:
        if (values := _on_scale(inputs, sample, plate)) is None:
            continue
        codes = [own for setting in inputs.varied if (own := _codes(inputs, setting, plate)) is not None]
        if len(codes) < len(inputs.varied):
            continue
        along = inputs.varied[-1]
        table = pd.DataFrame(
            {
                "place": codes[-1]
                if along.is_continuous and along.axis is None
                else _places(along, codes[-1]),
                "curve": _places(inputs.varied[0], codes[0]) if inputs.by else 0,
                "value": values,
            }
        )
        return table.dropna().rename_axis(plate.name)
    return pd.DataFrame(columns=["place", "curve", "value"])


def _on_scale(inputs: EffectInputs, sample: Sample, plate: Plate) -> FloatArray | None:
    """Return the observations, or their shares of the trials, if the node is their mean; else None."""
    graph = sample.graph
    references = [reference for reference in plate.cells if reference.text == inputs.node]
    if (
        not references
        or plate.distribution.rank
        or not has_moments(plate.family)
        or plate.distribution.degenerate
    ):
        return None
    cells = plate.cells[references[0]]
    if cells.ndim > 1:
        return None
    scope = graph.scope(plate, graph.complete(sample.values(slice(1)), inputs_to([plate])))
    is_shown = inputs.grid.mask([inputs.inside]).ravel()[cells]
    values = np.where(is_shown, scope.outcome()[0], np.nan)
    if plate.name == inputs.node:
        return values
    arguments, lower, upper = scope.parameters()
    node = scope.value(references[0])
    with np.errstate(all="ignore"):
        if plate.family == "dbin" and np.allclose(node, arguments[0], 1e-9, 0):
            return np.asarray(values / arguments[1][0])
        return (
            values if np.allclose(node, moments(plate.family, arguments, lower, upper)[0], 1e-6, 0) else None
        )


def _codes(inputs: EffectInputs, setting: Setting, plate: Plate) -> FloatArray | None:
    """Return the setting's fitted value for each observation, or None if they do not share their axes."""
    shapes = inputs.model.shapes
    positions = np.unravel_index(plate.target[:, 0], shapes[plate.name] or 1)

    def along(name: str, axis: int) -> np.ndarray | None:
        family = inputs.layout.family((name, axis))
        return next((own for at, own in enumerate(positions) if (plate.name, at) in family), None)

    if setting.axis is not None:
        return along(inputs.node, setting.axis)
    shape = shapes[setting.name]
    subscripts = []
    for axis, own in enumerate(np.unravel_index(setting.cells, shape or 1)):
        found = along(setting.name, axis) if np.ptp(own) else np.full(plate.size, own[0])
        if found is None or found.max() > own.max():
            return None
        subscripts.append(found)
    return np.asarray(inputs.fitted(setting.name).reshape(shape or 1)[*subscripts])


def _places(setting: Setting, codes: FloatArray) -> FloatArray:
    """Return each code's position among the setting's, or NaN. A quantity takes the nearest."""
    distances = np.abs(codes[:, None] - setting.codes)
    is_quantity = setting.axis is None and (codes % 1 > 0).any()
    is_found = distances.min(axis=1) <= (np.inf if is_quantity else 0)
    return np.where(is_found, distances.argmin(axis=1), np.nan)
