"""From a model's text and the user's data to a bound and checked model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from numpy.random import Generator

from jagsbridge.bugs.parser import parse
from jagsbridge.bugs.source import Source
from jagsbridge.bugs.tree import Name, Program, childless, map_statement, random_relations, variables_in
from jagsbridge.data.sources import gather
from jagsbridge.data.variable import Variable
from jagsbridge.errors import DataError, JagsBridgeError, ModelError, warn
from jagsbridge.model.binding import bind
from jagsbridge.model.builtins.functions import first_unsupported
from jagsbridge.model.checks.censoring import warn_of_nothing_censored
from jagsbridge.model.checks.labels import check_factors, check_ordinal_responses, warn_of_skipped_steps
from jagsbridge.model.checks.language import check_bounds_letters, check_language, doubtful_ranges
from jagsbridge.model.checks.observations import warn_of_absent_observations, warn_of_only_ones
from jagsbridge.model.checks.structure import check_structure, warn_of_unused_rows
from jagsbridge.model.checks.values import check_constants, check_values, warn_of_negative_sds
from jagsbridge.model.model import Model

type Listing = Mapping[str, object]
# JAGS's deviance monitor would hide a node of that name.
DEVIANCE = "deviance"
OWN_DEVIANCE = "deviance_"


def read_model(
    source: Source, data: object, modules: Sequence[str], rng: Generator
) -> tuple[Model, list[Listing]]:
    """Parse, bind and check a model. Return it, with any initial values that its file lists."""
    program = program_of(source)
    check_language(source, program, modules)
    listed_data, listed_inits = _listings(source, program)
    inputs = gather([data, *listed_data] if listed_data else data)
    if DEVIANCE in inputs and OWN_DEVIANCE in variables_in(program):
        inputs = gather([inputs, {OWN_DEVIANCE: inputs[DEVIANCE]}])
    model = _bind_and_check(source, program, inputs, rng)
    check_bounds_letters(model)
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


def program_of(source: Source) -> Program:
    """The syntax tree, with any node that is called `deviance` renamed."""
    program, _ = parse(source)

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
