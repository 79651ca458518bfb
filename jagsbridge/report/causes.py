"""Why chains mix poorly: different modes, a funnel or a ridge. Each cause comes with its own remedy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from jagsbridge.arrays import FloatArray
from jagsbridge.errors import listing, option
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import inputs_to
from jagsbridge.model.model import Model
from jagsbridge.model.selection import Requests
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.labelling import node_name
from jagsbridge.report.diagnostics import diagnose, normal_scores, rough_ess
from jagsbridge.report.identification import unidentified
from jagsbridge.report.nodes import worst_first
from jagsbridge.report.priors import FixedPriors
from jagsbridge.structure.dependencies import parents_of_arguments
from jagsbridge.structure.latent import continuous_variables

_MOST_SUSPECTS = 40
# Each chain of a node has this many effective draws by itself, if it is steady.
_STEADY_ESS = 50
# A Gibbs sampler keeps one draw in 20 on a ridge of this correlation.
_RIDGE = 0.95
_RIDGE_WITHIN_CHAINS = 0.9
# An sd nears zero if its 5% quantile is below this share of its 95% quantile.
_NECK = 0.15
# A node whose ESS is more than this many times the worst may only be suffering from that one.
_AS_POOR = 3


@dataclass(frozen=True)
class Cause:
    """Nodes, by their names in results, and sentences on why they mix poorly and what to do."""

    nodes: list[str]
    message: str
    # Whether more iterations would mend it.
    is_curable: bool


@dataclass(frozen=True, eq=False)
class _Suspects:
    """The continuous parameters that miss a target ESS, the worst of each variable first."""

    places: list[tuple[str, int]]
    names: list[str]
    # As (node, chain, draw).
    draws: FloatArray
    ess: FloatArray


def causes_of(model: Model, sample: Sample, least_ess: float) -> list[Cause]:
    """Return what explains the continuous parameters that have fewer effective draws than `least_ess`."""
    suspects = _suspects(model, sample, least_ess)
    if not suspects.names:
        return []
    return list(_modes(suspects)) or [*_funnel(model, sample, suspects), *_ridge(sample, suspects)]


def wandering(model: Model, sample: Sample, requests: Requests, least_ess: float) -> Iterator[Cause]:
    """Yield a cause for nodes that mix poorly and are not identified. The fit's cautions give the remedy."""
    for finding in unidentified(FixedPriors.of(model, sample), requests):
        if not set(finding.nodes).isdisjoint(_suspects(model, sample, least_ess).names):
            message = (
                f"The data do not identify {listing(finding.nodes)}, and more iterations cannot change that."
            )
            yield Cause(finding.nodes, message, is_curable=False)


def _suspects(model: Model, sample: Sample, least_ess: float) -> _Suspects:
    graph = sample.graph
    names = continuous_variables(graph)
    places = [(name, cell) for name in names for cell in graph.parameter_cells[name].tolist()]
    rough = [rough_ess(sample.variables[name].of(graph.parameter_cells[name])) for name in names]
    variables = [name for name, _ in places]
    sizes = np.array([len(graph.parameter_cells[name]) for name in variables])
    order = worst_first(variables, sizes, np.concatenate([[], *rough]))[:_MOST_SUSPECTS]
    places = [places[at] for at in order]
    draws = np.empty((len(places), sample.n_chains, len(sample.draws)))
    for at, (name, cell) in enumerate(places):
        draws[at] = sample.variables[name].of(np.array([cell]))[..., 0]
    ess = diagnose(draws)[:, 1]
    poor = np.flatnonzero(ess < least_ess)
    places = [places[at] for at in poor]
    return _Suspects(places, [node_name(model, *place) for place in places], draws[poor], ess[poor])


def _modes(suspects: _Suspects) -> Iterator[Cause]:
    """Yield the cause if every chain is steady by itself, and two of them hardly overlap in some node."""
    n_nodes, n_chains, n_draws = suspects.draws.shape
    alone = diagnose(suspects.draws.reshape(-1, 1, n_draws))[:, 1].reshape(n_nodes, n_chains)
    lows, medians, highs = np.quantile(suspects.draws, [0.05, 0.5, 0.95], axis=2)
    apart = np.flatnonzero(lows.max(axis=1) > highs.min(axis=1))
    if len(apart) and (alone > _STEADY_ESS).all():
        names = [suspects.names[at] for at in apart]
        places = medians[apart[0]]
        yield Cause(
            names,
            f"They are in different modes of {listing(names, 3)}: each is steady, but {names[0]} is near "
            f"{places.min():.3g} in chain {places.argmin() + 1} and {places.max():.3g} in chain "
            f"{places.argmax() + 1}. More iterations will not help. Rule out a mode that makes no sense, "
            "with a firmer prior or `T(,)`, or else fit and report each mode by itself.",
            is_curable=False,
        )


def _funnel(model: Model, sample: Sample, suspects: _Suspects) -> Iterator[Cause]:
    """Yield the cause if one of the worst nodes sets the sd of random effects, and that sd nears zero."""
    graph = sample.graph
    worst = np.flatnonzero(suspects.ess < _AS_POOR * suspects.ess.min())
    for plate in graph.parameters:
        roles = [parameter.name for parameter in plate.distribution.parameters]
        if "precision" not in roles or len(graph.parameter_cells[plate.name]) < 3:
            continue
        position = roles.index("precision")
        is_parent = parents_of_arguments(graph, [plate], slice(position, position + 1))
        scales = [at for at in worst for name, cell in [suspects.places[at]] if is_parent[name][cell]]
        if scales and plate.name not in model.responses and _nears_zero(sample, plate, position):
            name = suspects.names[scales[0]]
            effect = node_name(model, plate.name, plate.target[0, 0])
            yield Cause(
                [name, effect],
                f"{name} and {plate.name} form a funnel: the chains stick where the sd of {plate.name} is "
                f"near zero. Raise {option('n_iter')}, or drop `{plate.name}` if its groups hardly differ. "
                "It may also help to write it as its mean plus its sd times `z[j] ~ dnorm(0, 1)`, with the "
                "prior on the sd and not on the precision.",
                is_curable=True,
            )
            return


def _nears_zero(sample: Sample, plate: Plate, position: int) -> bool:
    graph = sample.graph

    def first_precision(values: dict[str, FloatArray], _: int) -> dict[str, FloatArray]:
        return {"": graph.scope(plate, values).parameters()[0][position][:, :1]}

    precisions = sample.thinned_to(1000).gather(inputs_to([plate]), first_precision)[""]
    low, high = np.quantile(precisions**-0.5, [0.05, 0.95])
    return bool(low < _NECK * high)


def _ridge(sample: Sample, suspects: _Suspects) -> Iterator[Cause]:
    """Yield the cause if one of the worst nodes moves with another, in all the draws and in each chain."""
    scores = normal_scores(suspects.draws)
    if len(scores) < 2:
        return
    pooled = np.asarray(np.corrcoef(scores.reshape(len(scores), -1)))
    within = np.min([np.sign(pooled) * np.corrcoef(chain) for chain in scores.swapaxes(0, 1)], axis=0)
    pairs = [
        (first, second)
        for first, second in combinations(range(len(scores)), 2)
        if abs(pooled[first, second]) > _RIDGE
        and within[first, second] > _RIDGE_WITHIN_CHAINS
        and suspects.ess[[first, second]].min() < _AS_POOR * suspects.ess.min()
        and not _are_one_node(sample, [suspects.places[first], suspects.places[second]])
    ]
    if pairs:
        first, second = pairs[0]
        names = [suspects.names[first], suspects.names[second]]
        yield Cause(
            names,
            f"{names[0]} and {names[1]} are strongly correlated ({pooled[first, second]:.2f}), so the chains "
            "creep along a ridge. If one is a slope, centre its covariate, as in `x[i] - mean(x)`. Otherwise "
            f"raise {option('n_iter')}, or write the model in terms of what the data measure, such as the "
            "two nodes' sum or product.",
            is_curable=True,
        )


def _are_one_node(sample: Sample, places: Sequence[tuple[str, int]]) -> bool:
    """Whether two cells are tied by their prior, as proportions are, or the halves of a symmetric matrix."""
    (name, first), (other, second) = places
    constrained = (plate for plate in sample.graph.priors_of(name) if plate.family in ("ddirch", "dwish"))
    return name == other and any(
        np.isin(plate.target, [first, second]).sum(axis=1).max() > 1 for plate in constrained
    )
