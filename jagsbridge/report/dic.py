"""The deviance information criterion."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray
from jagsbridge.errors import ModelError, option
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.model.model import Model
from jagsbridge.model.reading import DEVIANCE
from jagsbridge.posterior import likelihood
from jagsbridge.posterior.draws import CellDraws, Sample
from jagsbridge.posterior.record import Record
from jagsbridge.report.diagnostics import error_of_mean
from jagsbridge.settings import Stream
from jagsbridge.structure.latent import discrete_parents, imputed
from jagsbridge.structure.tricks import Trick, tricks_in

PENALTIES = {
    "variance": "half the variance of the deviance, as in R2jags",
    "plugin": "the mean deviance less the deviance at the posterior means, as in WinBUGS",
    "plummer": "Plummer's divergence between chains, as in rjags",
}


@dataclass(frozen=True, repr=False)
class Dic:
    """The deviance information criterion, as `Fit.dic` gives it.

    Attributes
    ----------
    value : float
        The sum of `mean_deviance` and `penalty`. Lower is better.
    penalty : float
        The effective number of parameters.
    mean_deviance : float
        The posterior mean of the deviance.
    rule : {"variance", "plugin", "plummer"}
        How the penalty was measured.
    censored : bool
        Whether the deviance counts censored observations, which JAGS's own leaves out.
    remarks : tuple of str
        Sentences on what else the deviance holds or leaves out.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> code = "model { p ~ dbeta(1, 1); for (i in 1:N) { alive[i] ~ dbern(p) } }"
    >>> dic = jb.jags({"alive": [1] * 16 + [0] * 4}, "p", model_code=code, seed=1).dic()
    >>> round(dic.mean_deviance), round(dic.penalty), dic.rule
    (21, 1, 'variance')
    """

    value: float
    penalty: float
    mean_deviance: float
    rule: str
    censored: bool = False
    remarks: tuple[str, ...] = ()

    def __repr__(self) -> str:
        sentences = [
            f"DIC = {self.value:.1f}: mean deviance {self.mean_deviance:.1f} + penalty {self.penalty:.1f} "
            f"({PENALTIES[self.rule]})."
        ]
        if self.censored:
            sentences.append("It counts the censored observations, which JAGS's `deviance` leaves out.")
        return " ".join([*sentences, *self.remarks])


def deviance_of(record: Record, model: Model, tricks: Sequence[Trick]) -> FloatArray | None:
    """The deviance as (chain, draw), or None. It is JAGS's own unless tricks or censoring distort that."""
    if DEVIANCE not in record.posterior:
        return None
    if tricks or likelihood.is_censored(model):
        return likelihood.deviance(model, record.sample(model.graph_for("The deviance")))
    return record.posterior.variables[DEVIANCE].values


def dic_of(
    record: Record, model: Model, tricks: Sequence[Trick], deviance: FloatArray | None, rule: str
) -> Dic:
    """DIC from the deviance's draws, with its penalty measured by one of the rules in `PENALTIES`."""
    if rule not in PENALTIES:
        raise ValueError(f"penalty must be one of {', '.join(map(repr, PENALTIES))}; it is {rule!r}.")
    if deviance is None:
        raise ModelError("This fit has no deviance. That takes an observed node, and dic=True.")
    likelihood.check_uncertain([deviance])
    mean = float(deviance.mean())
    if rule == "variance":
        penalty = variance_penalty(deviance)
    elif rule == "plugin":
        sample = record.sample(model.graph_for("The plug-in penalty"))
        penalty = mean - _deviance_at_means(model, sample)
    else:
        sample = record.sample(model.graph_for("Plummer's penalty"))
        penalty = _plummer_penalty(model, sample, record.settings.rng(Stream.PREDICTION))
    remarks = tuple(dict.fromkeys(_remarks(model.graph, tricks))) if model.graph else ()
    return Dic(mean + penalty, penalty, mean, rule, likelihood.is_censored(model), remarks)


def _remarks(graph: Graph, tricks: Sequence[Trick]) -> Iterator[str]:
    """Sentences on what the deviance includes or leaves out in this model."""
    for trick in tricks:
        part = "prior" if trick.is_prior else "constant"
        dummy = trick.plate.name
        yield f"Unlike JAGS's `deviance`, it leaves out the {part} in the {trick.title} on `{dummy}`."
    for name in likelihood.determined(graph):
        yield f"It does not measure the fit to `{name}`, which follows with certainty from latent nodes."
    if states := discrete_parents(graph):
        yield f"It is conditional on the latent `{states[0]}`, so rank models by LOO, unless that warns."
    for name in sorted(imputed(graph) - set(states)):
        yield (
            f"It includes the model of `{name}`, and is conditional on its imputed values, so it cannot rank "
            f"models. LOO can, with `{option('by')}` naming the rows or groups that they belong to."
        )


def variance_penalty(deviance: FloatArray) -> float:
    """Half the variance of the deviance within each chain, averaged over the chains, as in R2jags."""
    return float(deviance.var(axis=1, ddof=1).mean() / 2) if deviance.shape[1] > 1 else np.nan


def monte_carlo_error(deviance: FloatArray) -> float:
    """The Monte Carlo standard error of DIC = mean(D + (D - mean(D))^2 / 2), the variance rule."""
    series = deviance + np.square(deviance - deviance.mean(axis=1, keepdims=True)) / 2
    return float(error_of_mean(series[None])[0])


def _deviance_at_means(model: Model, sample: Sample) -> float:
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
    return likelihood.deviance(model, Sample(graph, 1, range(1), variables)).item()


def _plummer_penalty(model: Model, sample: Sample, rng: Generator) -> float:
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
    wanted = inputs_to(graph.observed)
    total = 0.0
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
