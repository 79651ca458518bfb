"""Draws of observations that were not made: replicates, new cases, and draws from the prior."""

from dataclasses import replace

import numpy as np
import xarray as xr
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, ChainValues, Names, Values
from jagsbridge.data.sources import gather
from jagsbridge.errors import ModelError, did_you_mean
from jagsbridge.model.binding import rebind
from jagsbridge.model.checks.structure import check_structure
from jagsbridge.model.graph import inputs_to
from jagsbridge.model.model import Model
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.labelling import Labeller
from jagsbridge.prediction.censoring import censored_alike as censored_alike
from jagsbridge.prediction.new_data.bind import NewData
from jagsbridge.prediction.new_data.map_draws import carried


def outcomes_of(model: Model) -> list[str]:
    """The responses, with a censored value in place of the indicator that bounds it."""
    graph = model.graph_for("Prediction")
    indicators = [plate for plate in graph.observed if plate.distribution.censors]
    censored = {plate.name for plate in indicators if inputs_to([plate]) & set(model.responses)}
    return [name for name in model.responses if name not in censored and name in graph.shapes]


def requested_names(model: Model, var_names: Names) -> list[str]:
    """`var_names` as a list; by default the model's outcomes."""
    if var_names is None:
        return outcomes_of(model)
    return [var_names] if isinstance(var_names, str) else list(var_names)


def _checked_names(model: Model, var_names: Names) -> list[str]:
    names = requested_names(model, var_names)
    nodes = {plate.name for plate in model.graph_for("Prediction").plates}
    for name in names:
        if name not in nodes:
            raise ModelError(
                f"`{name}` is not a node of the model.{did_you_mean(name, nodes)} Name whole variables."
            )
    if not names:
        raise ModelError(
            "The model has no observed node to predict. Name the nodes that you want in `var_names`."
        )
    return names


def replicates(model: Model, sample: Sample, var_names: Names, rng: Generator) -> xr.Dataset:
    """Each response drawn anew, given its parents' draws; any other node as it is at each draw."""
    graph = sample.graph
    names = _checked_names(model, var_names)
    responses = set(names) & set(model.responses)
    redrawn = [plate for plate in graph.plates if plate.is_random and plate.name in responses]

    def draw(values: Values, n_draws: int) -> Values:
        results, owned = {name: values[name] for name in names}, set[str]()
        for plate in redrawn:
            graph.scope(plate, results).store(graph.scope(plate, values).draw(rng, n_draws), owned)
        return results

    return _labelled(model, sample, sample.gather({*names, *inputs_to(redrawn)}, draw, rng))


def new_cases(model: Model, sample: Sample, new_data: object, var_names: Names, rng: Generator) -> xr.Dataset:
    """Draws of the named nodes at new data, one for each of the fit's draws."""
    names = _checked_names(model, var_names)
    data = NewData(model, gather(new_data, "new_data"), names)
    new = data.bound(rng)
    return _simulated(new, carried(sample, data, new, rng), names, rng)


def _simulated(model: Model, sample: Sample, names: list[str], rng: Generator) -> xr.Dataset:
    """The named nodes, with every node that the sample lacks drawn given its parents."""
    forward = replace(sample, graph=sample.graph.without_observations())
    results = forward.gather(names, lambda values, _: {name: values[name] for name in names}, rng)
    return _labelled(model, sample, results)


def prior_draws(model: Model, n_draws: int, rng: Generator) -> xr.Dataset:
    """Draws of every node from the model with no response observed, as one chain."""
    model.graph_for("Drawing from the prior")
    blank = {
        name: replace(variable, values=np.where(_modelled_mask(model, name), np.nan, variable.values))
        for name, variable in model.data.items()
        if name in model.responses
    }
    prior = rebind(model.source, model.axes.program, model.data | blank)
    graph = prior.graph_for("Drawing from the prior")
    check_structure(prior)
    names = list(dict.fromkeys(plate.name for plate in graph.plates))
    return _simulated(prior, Sample(graph, 1, range(n_draws), {}), names, rng)


def _modelled_mask(model: Model, name: str) -> BoolArray:
    """The mask of the observed cells that have a distribution. The first of a series may have none."""
    graph = model.graph_for("Prediction")
    return graph.masks(graph.observed)[name].reshape(model.data[name].values.shape)


def modelled_data(model: Model) -> xr.Dataset:
    """The observations that replicates can be compared with."""
    arrays = {
        name: np.where(_modelled_mask(model, name), model.data[name].values, np.nan)
        for name in model.responses
    }
    return Labeller(model).dataset(arrays)


def _labelled(model: Model, sample: Sample, results: ChainValues) -> xr.Dataset:
    shapes = sample.graph.shapes
    arrays = {name: found.reshape(*found.shape[:2], *shapes[name]) for name, found in results.items()}
    return Labeller(model).dataset(arrays, sample.draws)
