"""Whether what the model means to observe is in the data. JAGS draws whatever is not, in silence."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jagsbridge.arrays import BoolArray
from jagsbridge.bugs.printer import expression_text
from jagsbridge.bugs.source import Source
from jagsbridge.bugs.tree import (
    Name,
    Program,
    Stochastic,
    ancestors_of,
    childless,
    names_in,
    random_relations,
    targets_in,
)
from jagsbridge.data.variable import Variable
from jagsbridge.errors import DataError, did_you_mean, either, listing, near_matches, warn
from jagsbridge.model.evaluate import Plate, family
from jagsbridge.model.graph import Graph
from jagsbridge.model.model import Model

# The value that the zeros trick and the ones trick observe, and the names that it goes by.
_TRICK_VALUES = {"dpois": 0, "dbern": 1}
_TRICK_NAMES = {"dpois": re.compile(r"zero(e?s)?\d*"), "dbern": re.compile(r"ones?\d*")}


@dataclass(frozen=True, eq=False)
class _Evidence:
    """Which of a program's variables the data bear on."""

    program: Program
    data: Mapping[str, Variable]

    @cached_property
    def random(self) -> set[str]:
        return {relation.target.text for relation in random_relations(self.program.model)}

    @cached_property
    def observed(self) -> set[str]:
        given = {name for name in self.random & self.data.keys() if not self.gaps(name).all()}
        return given | (self.random & targets_in(self.program.data))

    @cached_property
    def informed(self) -> set[str]:
        return self.ancestors(self.observed)

    def gaps(self, name: str) -> BoolArray:
        return np.asarray(np.isnan(self.data[name].values) if name in self.data else False)

    def ancestors(self, names: Collection[str]) -> set[str]:
        """The names and all their ancestors."""
        return ancestors_of(names, self.program.data + self.program.model)

    def left_to_prior(self, name: str) -> set[str]:
        """The parameters with priors of their own that only observations of `name` could inform."""
        uninformed = (self.ancestors([name]) & self.random) - self.informed - {name}
        return {other for other in uninformed if self.ancestors([other]) & self.random == {other}}

    def arrays_only_for(self, name: str) -> set[str]:
        """The arrays in the data that have no bearing on the fit unless `name` is observed."""
        idle = (self.ancestors([name]) & self.data.keys()) - self.informed
        return {other for other in idle if self.data[other].values.size > 1}


def check_responses(
    source: Source, program: Program, data: Mapping[str, Variable], offered: Collection[str]
) -> None:
    """Refuse a response that the data have under another name, since it would be drawn from the prior."""
    unused = set(offered) - set(data)
    random = random_relations(program.model)
    supplied = {*data, *targets_in(program.data)}
    is_prior = not any(relation.target.text in supplied for relation in random)
    responses = childless(program.model) - supplied
    for relation in random:
        if (name := relation.target.text) in responses:
            matches = [other for other in sorted(unused) if _bare(other) == _bare(name)]
            if is_prior and not matches:
                matches = near_matches(name, unused)
            if matches:
                raise DataError(
                    f"{source.at(relation.line)}: the data have no `{name}`, so it would be drawn from the "
                    f"prior. Did you mean `{matches[0]}`? If so, give the two the same name. If `{name}` is "
                    "meant to be simulated, give it a name unlike any in the data."
                )


def _bare(name: str) -> str:
    """The name in lower case, without dots or underscores."""
    return re.sub(r"[\W_]", "", name).lower()


def warn_of_absent_observations(
    source: Source, program: Program, data: Mapping[str, Variable], offered: Collection[str]
) -> None:
    """Warn of a node with no data and no children, if the model makes no sense with it as a prediction."""
    evidence = _Evidence(program, data)
    unused = sorted(set(offered) - set(data))
    unobserved = childless(program.model) - evidence.observed
    for relation in random_relations(program.model):
        name = relation.target.text
        if name in unobserved and (consequence := _consequence(relation, evidence, unused)):
            hint = did_you_mean(name, unused)
            if unused and not hint:
                hint = f" The data's unused names are {listing(unused)}."
            warn(f"{source.at(relation.line)}: the data have no `{name}`, so {consequence}{hint}")
            return


def _consequence(relation: Stochastic, evidence: _Evidence, unused: list[str]) -> str:
    """Say what is lost without data for the relation, and what to do; empty if it may be a prediction."""
    name = relation.target.text
    if censored := _censored_by(relation, evidence):
        return (
            f"no value of `{censored}` counts as censored. Give `{name}` as the number of limits in "
            f"`{expression_text(relation.arguments[1])}` that lie below each value: with one limit, 1 above "
            "it and 0 otherwise."
        )
    if _is_trick(relation, evidence):
        return (
            f"the likelihood in `{expression_text(relation.arguments[0])}` is ignored. For the "
            f"{'ones' if family(relation) == 'dbern' else 'zeros'} trick, give `{name}` as "
            f"{_TRICK_VALUES[family(relation)]} in every cell."
        )
    # A response that is given as all NaN is left out on purpose.
    if name in evidence.data:
        return ""
    remedy = f"Add `{name}` to the data, as all NaN if you mean to simulate it."
    parameters = sorted(evidence.left_to_prior(name))
    if parameters and (evidence.arrays_only_for(name) or (unused and not evidence.observed)):
        return f"the draws of {listing(parameters)} will come from the prior. {remedy}"
    return ""


def _censored_by(relation: Stochastic, evidence: _Evidence) -> str:
    """The observed variable that a `dinterval` without data was meant to censor, if there is one."""
    if relation.distribution != "dinterval":
        return ""
    values = names_in(relation.arguments[0]) & evidence.observed
    for other in random_relations(evidence.program.model):
        if other.distribution == "dinterval" and other.target.text in evidence.observed:
            values -= names_in(other.arguments[0])
    has_own_limits = bool(evidence.arrays_only_for(relation.target.text))
    return next((name for name in sorted(values) if has_own_limits or evidence.gaps(name).any()), "")


def _is_trick(relation: Stochastic, evidence: _Evidence) -> bool:
    """Whether a relation has the name and the distribution of the zeros trick or the ones trick."""
    names = _TRICK_NAMES.get(family(relation))
    argument = relation.arguments[0]
    # A replicate has the argument of the observation that it copies.
    is_replicate = isinstance(argument, Name) and argument.text in evidence.informed
    return bool(names and names.fullmatch(_bare(relation.target.text))) and not is_replicate


def warn_of_only_ones(model: Model) -> None:
    """Warn of a binary response of 1s and gaps. A log of captures has no row for a miss."""
    graph = model.graph_for("Checking")
    for name in model.responses:
        plates = [plate for plate in graph.plates if plate.name == name and plate.is_random]
        if not all(_is_binary(graph, plate) for plate in plates):
            continue
        modelled = graph.known[name][0, np.concatenate([plate.target.ravel() for plate in plates])]
        if not np.isnan(modelled).any() or (graph.known[name] == 0).any():
            continue
        # A latent state, such as being alive, is rightly given as 1 where it is known and NaN elsewhere.
        if name not in ancestors_of(set(model.responses) - {name}, model.program.model):
            warn(
                f"{model.at(plates[0])}: `{name}` has nothing but 1s and gaps, and a gap counts as unknown, "
                "not as 0. If a gap means that nothing was seen, make it 0, as "
                f"`{either('wide(..., fill=0)', '--fill 0')}` does."
            )


def _is_binary(graph: Graph, plate: Plate) -> bool:
    if plate.family == "dbin":
        return bool((graph.scope(plate).parameters()[0][1] == 1).all())
    return plate.family == "dbern"
