"""From a model's text and the user's data to a bound and checked model."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray
from jagsbridge.bugs.parser import parse
from jagsbridge.bugs.source import Source
from jagsbridge.bugs.tree import (
    Name,
    Program,
    childless,
    map_statement,
    random_relations,
    targets_in,
    variables_in,
)
from jagsbridge.data.sources import gather
from jagsbridge.data.variable import Variable
from jagsbridge.errors import DataError, JagsBridgeError, ModelError, warn
from jagsbridge.model.axes import Axes
from jagsbridge.model.builtins.functions import TooLarge, first_unsupported
from jagsbridge.model.checks.censoring import warn_of_nothing_censored
from jagsbridge.model.checks.inputs import bad_index_error, check_infinities, fitted_ranks, inferred_limits
from jagsbridge.model.checks.labels import (
    check_alignment,
    check_factors,
    check_ordinal_responses,
    warn_of_skipped_steps,
)
from jagsbridge.model.checks.language import check_language, doubtful_ranges
from jagsbridge.model.checks.observations import (
    check_responses,
    warn_of_absent_observations,
    warn_of_only_ones,
)
from jagsbridge.model.checks.structure import check_structure, warn_of_unused_rows
from jagsbridge.model.checks.values import check_constants, check_results, check_values, warn_of_negative_sds
from jagsbridge.model.counts import rounded_counts
from jagsbridge.model.dialects import translated, with_censoring
from jagsbridge.model.model import Model
from jagsbridge.model.unroll import BadIndex, Unsupported, unroll

type Listing = Mapping[str, object]
# JAGS's deviance monitor would hide a node of that name.
DEVIANCE = "deviance"
OWN_DEVIANCE = "deviance_"


def read_model(
    source: Source, data: object, modules: Sequence[str], rng: Generator
) -> tuple[Model, list[Listing]]:
    """Parse, bind and check a model. Return it, with any initial values that its file lists."""
    program = program_of(source)
    listed_data, listed_inits = _listings(source, program)
    inputs = gather([data, *listed_data] if listed_data else data)
    if DEVIANCE in inputs and OWN_DEVIANCE in variables_in(program):
        inputs = gather([inputs, {OWN_DEVIANCE: inputs[DEVIANCE]}])
    program, indicators = with_censoring(program, inputs)
    check_language(source, program, modules, inputs)
    model = _bind_and_check(source, program, ChainMap(indicators, cast("Any", inputs)), rng)
    check_factors(model)
    check_ordinal_responses(model)
    if model.graph:
        check_constants(model)
        check_values(model)
        warn_of_unused_rows(model, read_elsewhere=variables_in(Program(program.data)))
        warn_of_only_ones(model)
        warn_of_negative_sds(model)
        warn_of_nothing_censored(model)
    warn_of_absent_observations(source, program, model.data, inputs.keys())
    warn_of_skipped_steps(model)
    return model, listed_inits


def _bind_and_check(
    source: Source, program: Program, inputs: Mapping[str, Variable], rng: Generator
) -> Model:
    """Bind the model and check its structure.

    A range such as `1:n - 1` is a warning if the model holds together with it, and else the one error.
    """
    doubts = list(doubtful_ranges(source, program))
    try:
        model = bind(source, program, inputs, rng)
        if model.graph:
            check_structure(model)
    except JagsBridgeError:
        if doubts:
            raise ModelError(doubts[0]) from None
        raise
    if doubts and model.graph is None and not first_unsupported(program.model):
        raise ModelError(doubts[0])
    for doubt in doubts:
        warn(doubt)
    return model


def reread(source: Source, data: dict[str, Variable]) -> Model:
    """Rebuild a fit's model from its text and its bound data."""
    program, _ = with_censoring(program_of(source), data)
    return rebind(source, program, data)


def program_of(source: Source) -> Program:
    """The syntax tree in JAGS's dialect, with any node that is called `deviance` renamed."""
    program = translated(parse(source)[0])

    def rename(name: Name) -> Name:
        return replace(name, text=OWN_DEVIANCE) if name.text == DEVIANCE else name

    return Program(
        tuple(map_statement(statement, rename) for statement in program.model),
        tuple(map_statement(statement, rename) for statement in program.data),
        tuple(map(rename, program.declarations)),
    )


def _listings(source: Source, program: Program) -> tuple[list[Listing], list[Listing]]:
    """The data and the initial values after a WinBUGS model, where often no heading says which is which."""
    _, text = parse(source)
    if not text:
        return [], []
    # Few models have such text, and the readers take a while to load.
    from jagsbridge.data.r_text import parse_bugs_data

    try:
        listings = parse_bugs_data(text, source.name)
    except DataError as error:
        raise DataError(
            f"The text after the model's closing brace is read as WinBUGS data. {error}"
        ) from None
    used = variables_in(program)
    responses = childless(program.model)
    random = {relation.target.text for relation in random_relations(program.model)}
    data: list[Listing] = []
    inits: list[Listing] = []
    for listing in listings:
        names = listing.keys() & used
        is_new = not any(names & earlier.keys() for earlier in data)
        has_responses = names <= responses if data else bool(names & responses)
        is_data = names - random or (is_new and has_responses)
        (data if is_data and not listing.inits else inits).append(listing)
    return data, inits


def bind(source: Source, program: Program, inputs: Mapping[str, Variable], rng: Generator) -> Model:
    """Take what the program uses from the inputs, infer its loop limits and run its data block."""
    data = {name: inputs[name] for name in sorted(variables_in(program)) if name in inputs}
    data = fitted_ranks(source, program, data)
    check_infinities(program, data)
    check_responses(source, program, data, inputs.keys())
    axes = Axes(program, data)
    check_alignment(axes)
    data = data | plain(inferred_limits(source, axes, inputs.keys()))
    if program.data:
        before = _unrolled(Model(source, Program(program.data, (), program.declarations), data, axes))
        if before.graph is None:
            if random_relations(program.data):
                raise ModelError(
                    f"The data block cannot be run once for all chains: {before.unsupported}. "
                    "Make these data beforehand."
                )
            return replace(before, program=program)
        check_structure(before)
        check_values(before)
        values = before.graph.without_observations().simulate({}, rng, 1)
        check_results(before, values)
        made = targets_in(program.data) & values.keys()
        results = plain({name: values[name].reshape(before.graph.shapes[name]) for name in made})
        data = results | {name: variable for name, variable in data.items() if name not in made}
    return _unrolled(Model(source, replace(program, data=()), data, axes))


def rebind(source: Source, program: Program, data: dict[str, Variable]) -> Model:
    """Rebuild a fit's model from its bound data, without the checks."""
    if not targets_in(program.data) <= data.keys():
        return Model(source, program, data, Axes(program, data), None, "its data block cannot be followed")
    return _unrolled(Model(source, replace(program, data=()), data, Axes(program, data)))


def plain(values: Mapping[str, FloatArray | int]) -> dict[str, Variable]:
    """Wrap the values as variables without labels."""
    return {
        name: Variable(np.array(value, dtype=float), (None,) * np.ndim(value))
        for name, value in values.items()
    }


def _unrolled(model: Model) -> Model:
    """The model with its graph, and its counts exactly whole. Only a graph says which cells are counts."""
    first = _with_graph(model)
    with np.errstate(all="ignore"):
        rounded = rounded_counts(first)
    return _with_graph(replace(model, data=model.data | rounded)) if rounded else first


def _with_graph(model: Model) -> Model:
    """The model with its graph, or with the reason why the evaluator does not support it."""
    program = model.program
    used = variables_in(replace(program, declarations=()))
    declared = [name for name in program.declarations if name.text in used]
    try:
        if found := first_unsupported(program.model):
            raise Unsupported(*found)
        graph = unroll(program.model, declared, {name: found.values for name, found in model.data.items()})
    except Unsupported as error:
        return replace(model, unsupported=f"in {model.source.at(error.line)}, {error.reason}")
    except BadIndex as index:
        raise bad_index_error(model, index) from None
    except TooLarge as error:
        raise ModelError(f"{model.source.at(error.line)}: {error.problem}") from None
    return replace(model, graph=graph)
