"""A fit's groups in the form that ArviZ's own criteria and predictive plots need."""

import numpy as np
import xarray as xr
from numpy.random import Generator

from jagsbridge.arrays import SAMPLE_DIMS
from jagsbridge.model.model import Model
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.labelling import public_name
from jagsbridge.prediction.simulate import modelled_data, outcomes_of, prior_draws, replicates
from jagsbridge.report.criteria import untied
from jagsbridge.report.nodes import node_names
from jagsbridge.structure.tricks import Trick

_PRIOR_DRAWS = 1000


def _without_gaps(groups: dict[str, xr.Dataset], gaps: dict[str, xr.DataArray]) -> dict[str, xr.Dataset]:
    """The groups, with each variable that has gaps as a list of its other cells. ArviZ cannot skip NaN."""
    found = dict(groups)
    for name, is_gap in gaps.items():
        if not is_gap.any():
            continue
        dim = f"{name}_observation"
        cells = np.flatnonzero(~is_gap.values)
        names = node_names(is_gap.rename(name))
        labels = np.array([names[cell][len(name) + 1 : -1] for cell in cells], dtype=object)
        for group, dataset in found.items():
            if name in dataset:
                lead = [lead for lead in SAMPLE_DIMS if lead in dataset[name].dims]
                values = dataset[name].values.reshape(*dataset[name].shape[: len(lead)], -1)[..., cells]
                found[group] = dataset.assign({name: ((*lead, dim), values)}).assign_coords({dim: labels})
    return found


def _without_unused_dims(dataset: xr.Dataset) -> xr.Dataset:
    return dataset.drop_dims(set(dataset.dims) - {dim for found in dataset.values() for dim in found.dims})


def complete_tree(
    model: Model, tricks: list[Trick], idata: xr.DataTree, terms: xr.Dataset, sample: Sample, rng: Generator
) -> xr.DataTree:
    """The groups of `idata`, with the log-likelihood, replicates, and prior and prior predictive draws."""
    groups = {str(name): child.to_dataset() for name, child in idata.children.items()}
    # ArviZ pairs the draws of the groups by position.
    groups["posterior"] = groups["posterior"].isel(draw=slice(None, None, sample.draws.step))
    dummies = {trick.plate.name for trick in tricks}
    outcomes = [name for name in outcomes_of(model) if name not in dummies]
    observed = modelled_data(model)[list(map(public_name, outcomes))]
    responses = {"observed_data": observed}
    if outcomes:
        responses["posterior_predictive"] = replicates(model, sample, {name: [""] for name in outcomes}, rng)
    if not any(trick.is_prior for trick in tricks):
        monitored = [name for name in model.shapes if public_name(name) in groups["posterior"]]
        names = {*monitored, *outcomes, *sample.graph.parameter_cells}
        prior = prior_draws(model, tricks, _PRIOR_DRAWS, rng, names)
        groups["prior"] = prior.drop_vars(list(observed))
        responses["prior_predictive"] = prior[list(observed)]
    groups |= _without_gaps(responses, {str(name): found.isnull() for name, found in observed.items()})
    gaps = {str(name): found.isnull().all(SAMPLE_DIMS) for name, found in terms.items()}
    groups |= _without_gaps({"log_likelihood": untied(terms)}, gaps)
    groups = {name: _without_unused_dims(found) for name, found in groups.items() if found}
    return xr.DataTree.from_dict(groups)
