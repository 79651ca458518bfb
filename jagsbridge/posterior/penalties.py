"""The two penalties of DIC that need the model as well as its deviance."""

import numpy as np
from numpy.random import Generator

from jagsbridge.errors import ModelError
from jagsbridge.model.graph import inputs_to
from jagsbridge.model.model import Model
from jagsbridge.posterior.draws import CellDraws, Sample
from jagsbridge.posterior.likelihood import deviance
from jagsbridge.structure.latent import discrete_parents
from jagsbridge.structure.tricks import tricks_in


def deviance_at_means(model: Model, sample: Sample) -> float:
    """WinBUGS's plug-in deviance, at the posterior means of the observations' stochastic parents."""
    graph = sample.graph
    if discrete := discrete_parents(graph):
        raise ModelError(
            f"The plug-in penalty needs the posterior mean of `{discrete[0]}`, which is discrete, "
            'so that its mean is not a value that it can take. Use penalty="variance".'
        )
    variables = {
        name: CellDraws(found.cells, found.draws.mean((0, 1), keepdims=True))
        for name, found in sample.variables.items()
    }
    return deviance(model, Sample(graph, 1, range(1), variables)).item()


def plummer_penalty(model: Model, sample: Sample, rng: Generator) -> float:
    """The mean Kullback-Leibler divergence between two chains' likelihoods (Plummer 2002), simulated."""
    graph = sample.graph
    if sample.n_chains < 2:
        raise ValueError(
            'Plummer\'s penalty compares chains, so it needs two or more. Use penalty="variance".'
        )
    if trick := next(iter(tricks_in(model)), None):
        raise ModelError(
            f"{model.at(trick.plate)}: Plummer's penalty needs replicates of the data, which a {trick.title} "
            'cannot give. Use penalty="variance" or "plugin".'
        )
    wanted, total = inputs_to(graph.observed), 0.0
    for rows, values in sample.batches(wanted):
        partners = (np.arange(rows.start, rows.stop) + len(sample.draws)) % len(sample)
        others = graph.complete(sample.values(partners), wanted)
        for plate in graph.observed:
            own, other = (graph.scope(plate, found).parameters() for found in (values, others))
            with np.errstate(all="ignore"):
                # Each chain's replicate is scored under both, and the two directions are averaged.
                for first, second in ((own, other), (other, own)):
                    replicate = plate.distribution.draw(rng, (len(partners), plate.size), *first)
                    scores = [plate.distribution.log_density(replicate, *given) for given in (first, second)]
                    total += (scores[0] - scores[1]).sum() / 2
    if not np.isfinite(total):
        raise ModelError(
            "Plummer's penalty is infinite here, since the values that an observation can take depend on "
            'a latent node, as with censoring or occupancy. Use penalty="variance".'
        )
    return total / len(sample)
