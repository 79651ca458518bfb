"""A model's text with other priors."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from jagsbridge.bugs.parser import parse_distribution
from jagsbridge.bugs.printer import expression_text, program_text
from jagsbridge.bugs.source import Source
from jagsbridge.bugs.tree import (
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
from jagsbridge.model.selection import Grid, read_choice


def with_priors(model: Model, label: str, priors: Mapping[str, str]) -> Source:
    """`priors` maps a target as the model writes it (`b[k]`), or any choice of nodes, to a distribution."""
    if not isinstance(priors, Mapping) or not all(isinstance(text, str) for text in priors.values()):
        raise ValueError(
            f'Each alternative maps nodes to priors, as in {{"{label}": {{"tau": "dgamma(1, 1)"}}}}.'
        )
    relations = random_relations(model.program.model)
    known = dict.fromkeys(relation.target.text for relation in relations)
    # By the relation's identity: its new prior, and those of some of its passes through the loops.
    whole: dict[int, Stochastic] = {}
    partial: dict[int, list[tuple[Expression, Stochastic]]] = defaultdict(list)
    # A part's prior prevails over that of its whole variable.
    for key, text in sorted(priors.items(), key=lambda item: "[" in item[0]):
        prior = parse_distribution(text)
        written = [found for found in relations if _unspaced(expression_text(found.target)) == _unspaced(key)]
        whole |= {id(relation): prior for relation in written}
        for name, inside in (
            [] if written else read_choice([key], known, known, label, "stochastic node").taken
        ):
            if not inside:
                whole |= {id(relation): prior for relation in relations if relation.target.text == name}
                continue
            for plate in _instances(model, name, inside):
                if plate.loops:
                    partial[id(plate.relation)].append((_is_one_of(plate), prior))
                else:
                    whole[id(plate.relation)] = prior

    def changed(statements: Iterable[Statement]) -> Iterator[Statement]:
        for statement in statements:
            if isinstance(statement, Loop):
                yield replace(statement, body=tuple(changed(statement.body)))
                continue
            rest = replace(whole.get(id(statement), statement), target=statement.target)
            cases = [
                (test, replace(prior, target=statement.target)) for test, prior in partial[id(statement)]
            ]
            yield from _by_cases(cases, rest, counter)

    counter = unused_name(
        "once",
        {
            *variables_in(model.program),
            *(loop.counter for _, loops in relations_in(model.program.model) for loop in loops),
        },
    )
    program = replace(model.program, model=tuple(changed(model.program.model)))
    return Source(program_text(program), f"the model for {label!r}")


def _unspaced(text: str) -> str:
    return text.replace(" ", "")


def _instances(model: Model, name: str, inside: str) -> list[Plate]:
    """The stochastic instances that define exactly those cells."""
    graph = model.graph_for("A prior for part of a loop")
    masks = graph.masks() | {name: Grid.of(model, name, graph.shapes[name]).mask([inside]).ravel()}
    plates = select((plate for plate in graph.plates if plate.is_random), masks)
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
    """An expression in the loops' counters that is 1 at the plate's instances, and otherwise 0."""
    passes = [
        call("min", *(call("==", Name(name), Number(values[at])) for name, values in plate.counters.items()))
        for at in range(plate.size)
    ]
    return call("max", Number(0), *passes)


def _by_cases(
    cases: list[tuple[Expression, Stochastic]], rest: Relation, counter: str
) -> Iterator[Statement]:
    """BUGS has no `if`, but a loop from 1 to a test runs once or not at all. The last case prevails."""
    if not cases:
        yield rest
        return
    *earlier, (test, relation) = cases
    yield Loop(counter, call(":", Number(1), test), (relation,))
    yield Loop(
        counter,
        call(":", Number(1), call("-", Number(1), test)),
        tuple(_by_cases(earlier, rest, f"{counter}.")),
    )
