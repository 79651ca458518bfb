"""Apply the table of samplers to one model: keep each node from the flawed ones, or refuse the model."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from jagsbridge.arrays import Arrays, Values
from jagsbridge.bugs.tree import Name, Program, ancestors_of, random_relations
from jagsbridge.errors import ModelError, listing
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, masked_instances, select, where
from jagsbridge.model.model import Model
from jagsbridge.plan.samplers.children import LINEAR, Children
from jagsbridge.plan.samplers.table import (
    BINOMIAL_FACTORY,
    BLOCK_FACTORY,
    PRECISION_FLAW,
    PRECISION_SAMPLERS,
    SAMPLERS,
    SUM_FACTORY,
    WALK_FACTORY,
    Flaw,
    Sampler,
    sliced_counts,
)
from jagsbridge.plan.samplers.workarounds import Workarounds
from jagsbridge.structure.dependencies import with_parents

_FACTORIES = tuple(dict.fromkeys(sampler.factory for sampler in SAMPLERS))
_WITHOUT_BLOCKS = tuple(factory for factory in _FACTORIES if factory != BLOCK_FACTORY)
_SEEN_THROUGH = {
    "bugs::ConjugateBeta": (":",),
    "bugs::ConjugateGamma": (":", "*", "/"),
    BLOCK_FACTORY: (*LINEAR, "ilogit", "phi"),
}
_DISTRUSTED = Flaw("an earlier run failed its audit")


@dataclass(frozen=True, eq=False)
class Script:
    """The model, data and sampler factories with which JAGS can choose only exact samplers."""

    program: Program
    data: Arrays
    # The sampler factories that are switched on.
    factories: tuple[str, ...]
    # A sentence for each sampler that was avoided.
    avoided: tuple[str, ...]


def script_for(
    program: Program,
    data: Arrays,
    graph: Graph | None,
    starts: Values | None,
    *,
    uses_block_sampler: bool,
    is_general: bool,
) -> Script:
    """Apply the workarounds that leave JAGS only samplers that are exact for the model.

    `is_general` leaves each node to a slice or Metropolis sampler if there is one for it. Counts get
    Metropolis, as their slice sampler is biased between modes.
    """
    workarounds = Workarounds(program, data)
    workarounds.round_up_bounds(graph)
    factories = [name for name in _FACTORIES if uses_block_sampler or name != BLOCK_FACTORY]
    if graph is None:
        avoided = _switch_off_by_text(program, factories, is_general)
    else:
        workarounds.work_out_tiny_constants(graph)
        children = Children(replace(graph, anchors={}) if graph.anchors else graph, starts)
        avoided = _avoid_flaws(children, factories, workarounds, is_general)
        if is_general:
            workarounds.pair_counts(children, sliced_counts(children))
    if is_general:
        avoided = [f"All that a slice or Metropolis sampler can replace: {_DISTRUSTED.reason}."]
    return Script(*workarounds.result(), tuple(factories), tuple(avoided))


def _samplers_of(*factories: str) -> list[Sampler]:
    return [sampler for sampler in SAMPLERS if sampler.factory in factories]


def _flaws_of(sampler: Sampler, is_general: bool) -> tuple[Flaw, ...]:
    """Return those of the sampler's flaws that another sampler can get round."""
    if is_general and sampler.has_substitute:
        return (_DISTRUSTED,)
    return tuple(flaw for flaw in sampler.flaws if not flaw.restatement)


def _eligible(sampler: Sampler, children: Children, among: list[Plate]) -> list[Plate]:
    """Return those of the parameters for which JAGS may choose the sampler."""
    plates = [plate for plate in among if sampler.prior(plate.stochastic)]
    if not plates:
        return []
    disqualified = children.with_other_children(sampler.children)
    return where(plates, lambda plate: ~masked_instances(plate, disqualified))


def _affected(sampler: Sampler, flaw: Flaw, children: Children) -> list[Plate]:
    """Return the parameters for which JAGS may choose the sampler, and which the flaw affects."""
    with_prior = [plate for plate in children.graph.parameters if flaw.prior(plate.stochastic)]
    plates = _eligible(sampler, children, with_prior)
    return select(plates, flaw.cells(children)) if flaw.cells and plates else plates


def _sentence(sampler: str, plates: list[Plate], reason: str) -> str:
    return f"{sampler} for {listing(list(dict.fromkeys(plate.name for plate in plates)), 8)}: {reason}."


def _avoid_flaws(
    children: Children, factories: list[str], workarounds: Workarounds, is_general: bool
) -> list[str]:
    """Switch off each factory that no node may use, and keep the affected nodes from each of the rest.

    Returns a sentence for each sampler that was avoided.
    """
    graph = children.graph
    avoided = []
    guarded: dict[str, list[Plate]] = {}
    for factory in list(factories):
        samplers = _samplers_of(factory)
        affected = []
        for sampler in samplers:
            for flaw in _flaws_of(sampler, is_general):
                if plates := _affected(sampler, flaw, children):
                    affected += plates
                    avoided.append(_sentence(sampler.names[0], plates, flaw.reason))
        if not affected:
            continue
        barred = graph.masks(affected)
        eligible = (plate for sampler in samplers for plate in _eligible(sampler, children, graph.parameters))
        if factory == WALK_FACTORY:
            workarounds.write_out_walks(graph)
        elif factory == SUM_FACTORY:
            factories.remove(factory)
            workarounds.list_terms(children)
        elif all(masked_instances(plate, barred).all() for plate in eligible):
            factories.remove(factory)
        else:
            guarded[factory] = affected
    # A binomial guard leaves a node its quick binomial slicer, which the Bernoulli one rules out.
    from_all = graph.masks(guarded.pop(BINOMIAL_FACTORY, []))
    from_others = graph.masks(plate for plates in guarded.values() for plate in plates)
    workarounds.guard(graph, select(graph.parameters, from_all), "dbern")
    workarounds.guard(graph, select(graph.parameters, from_others), "dbin")
    if BLOCK_FACTORY in factories:
        avoided += _detach_precisions(children, workarounds)
    return avoided


def _detach_precisions(children: Children, workarounds: Workarounds) -> Iterator[str]:
    """Keep the block sampler from taking its effects' precisions, and yield a sentence for each."""
    graph = children.graph
    precisions = [plate for plate in graph.parameters if plate.family in PRECISION_SAMPLERS]
    [block_sampler] = _samplers_of(BLOCK_FACTORY)
    effects = _eligible(block_sampler, children, graph.parameters) if precisions else []
    # One number makes no block.
    if sum(plate.target.size for plate in effects) < 2:
        return
    for precision in precisions:
        own = [plate for plate in effects if _reads_plainly(graph, plate, precision)]
        if not own:
            continue
        if precision.distribution.rank:
            workarounds.add_spare_effect(precision)
        else:
            workarounds.multiply_precisions_by_one(own)
        yield _sentence(PRECISION_SAMPLERS[precision.family], [precision], PRECISION_FLAW)


def _reads_plainly(graph: Graph, effect: Plate, precision: Plate) -> bool:
    """Whether the effect's precision is a bare name that may stand for that node."""
    argument = effect.stochastic.arguments[1]
    if not isinstance(argument, Name) or argument not in effect.cells:
        return False
    read = graph.masks()
    read[argument.text][effect.cells[argument]] = True
    return bool(masked_instances(precision, with_parents(graph, read)).any())


def _switch_off_by_text(program: Program, factories: list[str], is_general: bool) -> list[str]:
    """Switch off each factory that may be flawed, judging by priors alone, and return a sentence for each."""
    relations = random_relations(program.model)
    avoided = []
    for factory in list(factories):
        used = [sampler for sampler in _samplers_of(factory) if any(map(sampler.prior, relations))]
        is_needed = any(not sampler.has_substitute for sampler in used)
        possible = [
            flaw
            for sampler in used
            for flaw in _flaws_of(sampler, is_general and not is_needed)
            if any(sampler.prior(relation) and flaw.prior(relation) for relation in relations)
        ]
        # A factory that some node needs goes only for a flaw that the prior alone makes certain.
        if any(flaw.cells is None or not is_needed for flaw in possible):
            factories.remove(factory)
            avoided.append(f"{factory}: only JAGS can evaluate this model, so it may not be exact here.")
    return avoided


def block_sampler_is_exact(graph: Graph) -> bool:
    """Whether every node that the glm module's block sampler could take may have it."""
    children = Children(graph)
    [sampler] = _samplers_of(BLOCK_FACTORY)
    return not any(_affected(sampler, flaw, children) for flaw in sampler.flaws)


def likely_samplers(graph: Graph, factories: tuple[str, ...] = _WITHOUT_BLOCKS) -> dict[str, str]:
    """Return for each variable the sampler that JAGS is likely to choose, unless that is a general one."""
    children = Children(graph)
    found = dict[str, str]()
    for sampler in _samplers_of(BINOMIAL_FACTORY, "bugs::Conjugate") + _samplers_of(BLOCK_FACTORY):
        if sampler.factory in factories:
            names = {plate.name for plate in _eligible(sampler, children, graph.parameters)}
            if names and sampler.factory != BINOMIAL_FACTORY:
                names -= children.read_through_other_functions(_SEEN_THROUGH.get(sampler.names[0], LINEAR))
            flaws = sampler.flaws if names else ()
            barred = {plate.name for flaw in flaws for plate in _affected(sampler, flaw, children)}
            found |= dict.fromkeys(names - barred, sampler.names[0])
    return found


def check_exactness(model: Model) -> None:
    """Refuse a model with a node for which JAGS has no exact sampler."""
    if model.graph is None:
        _check_walks(model)
        return
    children = Children(model.graph)
    for sampler in SAMPLERS:
        for flaw in sampler.flaws:
            if flaw.restatement and (plates := _affected(sampler, flaw, children)):
                raise ModelError(
                    f"{model.at(plates[0])}: JAGS would get the posterior of `{plates[0].name}` wrong, since "
                    f"{flaw.reason}. {flaw.restatement}"
                )


def _check_walks(model: Model) -> None:
    """Refuse an unknown `drw1` that data depend on, since it takes a graph to write out its steps."""
    relations = random_relations(model.program.model)
    observed = {relation.target.text for relation in relations} & model.data.keys()
    informative = ancestors_of(observed, model.program.model)
    for walk in (relation for relation in relations if relation.distribution == "drw1"):
        name = walk.target.text
        if name in informative and (name not in observed or np.isnan(model.data[name].values).any()):
            raise ModelError(
                f"{model.source.at(walk.line)}: JAGS's sampler for drw1 may jump to zeros, and jagsbridge "
                "cannot replace it in a model that only JAGS can evaluate. Write out the walk, as in "
                "`v[1] <- 0; for (i in 2:n) { v[i] ~ dnorm(v[i - 1], tau) }` and "
                f"`{name}[1:n] <- v - mean(v)`."
            )


def unlisted_samplers(chosen: Mapping[str, Mapping[str, int]]) -> list[str]:
    """Describe those of JAGS's chosen samplers that the table does not allow."""
    allowed = {name for sampler in SAMPLERS for name in sampler.names}
    return [f"{name} for {listing(list(nodes))}" for name, nodes in chosen.items() if name not in allowed]


def stuck_terms(graph: Graph, chosen: Mapping[str, Mapping[str, int]]) -> list[Plate]:
    """Return the terms of observed totals that JAGS chose to move one at a time, which cannot work.

    Whether its samplers for totals take a node depends on the order of compiling, so JAGS is asked.
    """
    terms = select(graph.parameters, Children(graph).tied_terms("dsum", "sum"))
    unmoved: Counter[str] = Counter()
    for plate in terms:
        unmoved[plate.name] += plate.size
    for sampler in _samplers_of("bugs::DSum", SUM_FACTORY):
        for name in sampler.names:
            unmoved.subtract(chosen.get(name, {}))
    return [plate for plate in terms if unmoved[plate.name] > 0]
