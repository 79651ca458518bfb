"""Draws of observations that were not made: replicates, new cases, and draws from the prior."""

from collections.abc import Collection

import numpy as np
import xarray as xr
from numpy.random import Generator

from jagsbridge.arrays import BoolArray, Names, Values
from jagsbridge.data.sources import gather
from jagsbridge.errors import ModelError
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.model.model import Model
from jagsbridge.model.reading import rebind
from jagsbridge.model.selection import CellFinder, Requests, read_choice
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.labelling import Labeller
from jagsbridge.prediction.new_data.bind import bind_new_data
from jagsbridge.prediction.new_data.draws import carry_draws
from jagsbridge.structure.tricks import Trick


def outcomes_of(model: Model) -> list[str]:
    """The responses, with a censored value in place of the indicator that bounds it."""
    graph = model.graph_for("Prediction")
    indicators = [plate for plate in graph.observed if plate.distribution.censors]
    censored = {plate.name for plate in indicators if inputs_to([plate]) & set(model.responses)}
    return [name for name in model.responses if name not in censored and name in graph.shapes]


def requested(model: Model, tricks: list[Trick], var_names: Names) -> Requests:
    """The nodes to predict: by default the real responses. To ask for a trick's dummy is an error."""
    nodes = dict.fromkeys(plate.name for plate in model.graph_for("Prediction").plates)
    dummies = {trick.plate.name: trick for trick in tricks}
    default = [name for name in outcomes_of(model) if name not in dummies] or list(dummies)
    requests = read_choice(var_names, nodes, default).requests
    if not requests:
        raise ModelError(
            "The model has no observed node to predict. Name the nodes that you want in `var_names`."
        )
    if trick := next((dummies[name] for name in requests if name in dummies), None):
        raise ModelError(
            f"{model.at(trick.plate)}: `{trick.plate.name}` is the dummy of a {trick.title}, which gives a "
            "density but no way to draw from it. Name other nodes in the `var_names` of predict, or write "
            "the data with a distribution of their own."
        )
    return requests


def replicated(graph: Graph, names: Collection[str], values: Values, rng: Generator, n_draws: int) -> Values:
    """Draw the named responses anew for one batch of draws, given their parents' values."""
    results = {name: values[name] for name in names}
    owned = set[str]()
    for plate in graph.plates:
        if plate.is_random and plate.name in names:
            graph.scope(plate, results).store(graph.scope(plate, values).draw(rng, n_draws), owned)
    return results


def replicates(model: Model, sample: Sample, requests: Requests, rng: Generator) -> xr.Dataset:
    """Labelled draws of the requested nodes, with each response drawn anew given its parents' draws."""
    return _gathered(model, sample, requests, rng, requests.keys() & model.responses)


def new_cases(
    model: Model, sample: Sample, new_data: object, requests: Requests, rng: Generator
) -> xr.Dataset:
    """Draws of the named nodes at new data, one for each of the fit's draws."""
    data = bind_new_data(model, gather(new_data, "new_data"), list(requests), rng)
    new = data.model
    wanted = {
        name: np.flatnonzero(CellFinder.of(new, name, new.shapes[name]).mask(texts))
        for name, texts in requests.items()
    }
    return _gathered(new, carry_draws(sample, data, wanted, rng), requests, rng)


def prior_sample(model: Model, tricks: list[Trick], n_draws: int) -> Sample:
    """One chain of the model with no response observed, in which every node is still to be drawn."""
    model.graph_for("Drawing from the prior")
    if trick := next((trick for trick in tricks if trick.is_prior), None):
        raise ModelError(
            f"{model.at(trick.plate)}: this {trick.title} is part of the prior, and gives no way to draw "
            "from it. To sample the prior, run jags with the response missing."
        )
    blank = {name: model.data[name].without(_modelled_mask(model, name).ravel()) for name in model.responses}
    prior = rebind(model.source, model.axes.program, model.data | blank)
    return Sample(prior.graph_for("Drawing from the prior").without_observations(), 1, range(n_draws), {})


def prior_draws(
    model: Model, tricks: list[Trick], n_draws: int, rng: Generator, names: Collection[str] | None = None
) -> xr.Dataset:
    """Draws of the named nodes, or of all but a trick's dummy, with no response observed."""
    sample = prior_sample(model, tricks, n_draws)
    dummies = {trick.plate.name for trick in tricks}
    nodes = (plate.name for plate in model.graph_for("Drawing from the prior").plates)
    requests = {name: [""] for name in nodes if name not in dummies and (names is None or name in names)}
    return _gathered(model, sample, requests, rng)


def _gathered(
    model: Model, sample: Sample, requests: Requests, rng: Generator, redrawn: Collection[str] = ()
) -> xr.Dataset:
    """Labelled draws of the requested cells, simulating `redrawn` and all nodes that the sample lacks."""
    shapes = sample.graph.shapes
    parents = inputs_to(plate for plate in sample.graph.plates if plate.name in redrawn)
    selections = {
        name: CellFinder.of(model, name, shapes[name]).selection(texts) for name, texts in requests.items()
    }
    cells = {name: slice(None) if found.is_whole else found.cells for name, found in selections.items()}

    def chosen(values: Values, n_draws: int) -> Values:
        values = values | replicated(sample.graph, redrawn, values, rng, n_draws)
        return {name: values[name][:, cells[name]] for name in requests}

    results = sample.gather({*requests, *parents}, chosen, rng)
    return Labeller(model).selected(results, selections, sample.draws)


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
