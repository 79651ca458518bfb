"""A model's text with other priors."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from jagsbridge.bugs.parser import parse_distribution
from jagsbridge.bugs.printer import expression_text, program_text
from jagsbridge.bugs.source import Source
from jagsbridge.bugs.tree import (
    Deterministic,
    Expression,
    Loop,
    Name,
    Number,
    Relation,
    Statement,
    Stochastic,
    call,
    random_relations,
    relations_in,
    unused_name,
    variables_in,
)
from jagsbridge.errors import ModelError
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import select
from jagsbridge.model.model import Model
from jagsbridge.model.selection import CellFinder, read_choice
from jagsbridge.posterior.record import Record
from jagsbridge.run.other_scales import inverted


def with_priors(model: Model, record: Record, label: str, priors: Mapping[str, str]) -> Source:
    """Return the model's text with other priors, each for a target as written (`b[k]`) or for nodes."""
    if not isinstance(priors, Mapping) or not all(isinstance(text, str) for text in priors.values()):
        raise ValueError(
            f'Each alternative maps nodes to priors, as in {{"{label}": {{"tau": "dgamma(1, 1)"}}}}.'
        )
    # By the relation's identity: its new prior, and those of some of its passes through the loops.
    whole: dict[int, Relation | None] = {}
    partial: dict[int, list[tuple[Expression, Stochastic]]] = defaultdict(list)
    # The priors that formulas get, which then stand beside the formulas' inverses.
    moved: dict[int, list[Stochastic]] = {}
    inverses: dict[int, Relation | None] = {}
    # A part's prior prevails over that of its whole variable.
    for key, text in sorted(priors.items(), key=lambda item: "[" in item[0]):
        prior = parse_distribution(text)
        for relation, test in _relations_named(model, key, label):
            if isinstance(relation, Deterministic):
                if test is not None:
                    raise ModelError(
                        f"A prior can be moved to all of `{expression_text(relation.target)}`, but not to "
                        f"`{key}` alone. Name the whole variable."
                    )
                changes = inverted(model, record.sample(model.graph_for("Moving a prior")), relation)
                if changes.keys() & inverses.keys():
                    raise _twice(label)
                inverses |= changes
                moved[id(relation)] = [replace(prior, target=relation.target)]
            elif test is None:
                whole[id(relation)] = replace(prior, target=relation.target)
            else:
                partial[id(relation)].append((test, replace(prior, target=relation.target)))
    if inverses.keys() & {*whole, *partial}:
        raise _twice(label)
    whole |= inverses
    counters = {loop.counter for _, loops in relations_in(model.program.model) for loop in loops}
    counter = unused_name("once", {*variables_in(model.program), *counters})

    def changed(statements: Iterable[Statement]) -> Iterator[Statement]:
        for statement in statements:
            if isinstance(statement, Loop):
                if body := tuple(changed(statement.body)):
                    yield replace(statement, body=body)
            elif rest := whole.get(id(statement), statement):
                yield from moved.get(id(statement), ())
                yield from _by_cases(partial[id(statement)], rest, counter)

    program = replace(model.program, model=tuple(changed(model.program.model)))
    return Source(program_text(program), f"the model for {label!r}")


def _twice(label: str) -> ModelError:
    return ModelError(f"{label!r} gives one parameter two priors, on different scales. Keep one of them.")


def _relations_named(model: Model, key: str, label: str) -> Iterator[tuple[Relation, Expression | None]]:
    """Yield each relation that the key names and, if it names only some passes, a test for those."""
    random = {relation.target.text for relation in random_relations(model.program.model)}
    # A variable that has some priors keeps its formulas, such as a first level's 0.
    relations = [
        relation
        for relation, _ in relations_in(model.program.model)
        if isinstance(relation, Stochastic) or relation.target.text not in random
    ]
    if written := [
        found for found in relations if _unspaced(expression_text(found.target)) == _unspaced(key)
    ]:
        yield from ((relation, None) for relation in written)
        return
    known = dict.fromkeys(relation.target.text for relation in relations)
    for name, inside in read_choice([key], known, known, label).taken:
        if inside:
            for plate in _instances(model, name, inside, name in random):
                yield plate.relation, _is_one_of(plate) if plate.loops else None
        else:
            yield from ((relation, None) for relation in relations if relation.target.text == name)


def _unspaced(text: str) -> str:
    return text.replace(" ", "")


def _instances(model: Model, name: str, inside: str, is_random: bool) -> list[Plate]:
    """Return the stochastic instances, or else the formulas, that define exactly the cells `name[inside]`."""
    graph = model.graph_for("A prior for part of a loop")
    masks = graph.masks() | {name: CellFinder.of(model, name, graph.shapes[name]).mask([inside]).ravel()}
    plates = select((plate for plate in graph.plates if plate.is_random == is_random), masks)
    if not plates:
        raise ModelError(
            f"`{name}[{inside}]` has no prior in the model. Name a cell that stands before a `~`."
        )
    for plate in plates:
        if not masks[name][plate.target].all():
            raise ModelError(
                f"{model.at(plate)}: `{name}[{inside}]` is only part of this node, which has one prior. "
                "Name all of it."
            )
    return plates


def _is_one_of(plate: Plate) -> Expression:
    """Return an expression in the loops' counters that is 1 at the plate's instances, and otherwise 0."""
    passes = [
        call("min", *(call("==", Name(name), Number(values[at])) for name, values in plate.counters.items()))
        for at in range(plate.size)
    ]
    return call("max", Number(0), *passes)


def _by_cases(
    cases: list[tuple[Expression, Stochastic]], rest: Relation, counter: str
) -> Iterator[Statement]:
    """Yield statements that run the last case whose test holds, or else `rest`."""
    if not cases:
        yield rest
        return
    # BUGS has no `if`, but a loop from 1 to a test runs once or not at all.
    *earlier, (test, relation) = cases
    yield Loop(counter, call(":", Number(1), test), (relation,))
    otherwise = tuple(_by_cases(earlier, rest, f"{counter}."))
    yield Loop(counter, call(":", Number(1), call("-", Number(1), test)), otherwise)
