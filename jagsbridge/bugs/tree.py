"""The syntax tree of a BUGS model, and the walks over it that every pass shares."""

import itertools
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

# The "function" of an argument with a name, as in `sd = 2`. The checks refuse it.
NAMED = "="


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class Name:
    """A variable or a loop counter. A subscript of None is an empty one, as in `x[i, ]`."""

    text: str
    subscripts: tuple["Expression | None", ...] = ()


@dataclass(frozen=True)
class Call:
    """A function or an operator. `+` and `*` take any number of arguments; unary minus is `neg`."""

    function: str
    arguments: tuple["Expression", ...]


type Expression = Number | Name | Call


@dataclass(frozen=True)
class Deterministic:
    target: Name
    expression: Expression
    link: str | None = None
    line: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Stochastic:
    target: Name
    distribution: str
    arguments: tuple[Expression, ...]
    lower: Expression | None = None
    upper: Expression | None = None
    # The letter before the bounds: JAGS's T, or WinBUGS's I or C. Empty without bounds.
    bounds_letter: str = ""
    line: int = field(default=0, compare=False)


type Relation = Deterministic | Stochastic


@dataclass(frozen=True)
class Loop:
    counter: str
    values: Expression
    body: tuple["Statement", ...]
    line: int = field(default=0, compare=False)


type Statement = Relation | Loop


@dataclass(frozen=True)
class Program:
    model: tuple[Statement, ...]
    data: tuple[Statement, ...] = ()
    # The `var` block: each subscript is a size.
    declarations: tuple[Name, ...] = ()


def call(function: str, *arguments: Expression) -> Call:
    """Shorthand for a `Call` of these arguments."""
    return Call(function, arguments)


def relations_in(
    statements: Iterable[Statement], loops: tuple[Loop, ...] = ()
) -> Iterator[tuple[Relation, tuple[Loop, ...]]]:
    """Each relation with the loops around it, outermost first."""
    for statement in statements:
        if isinstance(statement, Loop):
            yield from relations_in(statement.body, (*loops, statement))
        else:
            yield statement, loops


def inputs_of(relation: Relation) -> tuple[Expression, ...]:
    """The expressions on the right-hand side."""
    if isinstance(relation, Deterministic):
        return (relation.expression,)
    return (*relation.arguments, *filter(None, (relation.lower, relation.upper)))


def children_of(expression: Expression) -> tuple[Expression, ...]:
    """A name's subscripts, or a call's arguments."""
    match expression:
        case Name(_, subscripts):
            return tuple(filter(None, subscripts))
        case Call(_, arguments):
            return arguments
    return ()


def walk(*expressions: Expression) -> list[Expression]:
    """Every part of the expressions, subscripts included."""
    parts: list[Expression] = []
    _collect(expressions, parts)
    return parts


def _collect(expressions: Iterable[Expression | None], parts: list[Expression]) -> None:
    # Every pass comes through here, so it does without generators and `children_of`.
    for expression in expressions:
        if expression is not None:
            parts.append(expression)
            if isinstance(expression, Call):
                _collect(expression.arguments, parts)
            elif isinstance(expression, Name) and expression.subscripts:
                _collect(expression.subscripts, parts)


def names_in(*expressions: Expression) -> set[str]:
    """Every name in the expressions, those in subscripts included."""
    return {part.text for part in walk(*expressions) if isinstance(part, Name)}


def parts_of(relation: Relation, loops: tuple[Loop, ...] = ()) -> list[Expression]:
    """Every part of the relation's target and inputs, and of the ranges of `loops`."""
    return walk(relation.target, *inputs_of(relation), *(loop.values for loop in loops))


def calls_in(relation: Relation, loops: tuple[Loop, ...] = ()) -> Iterator[Call]:
    """Every call in the relation, and in the ranges of `loops`."""
    return (part for part in parts_of(relation, loops) if isinstance(part, Call))


def free_names(relation: Relation, loops: tuple[Loop, ...]) -> set[str]:
    """The variables that a relation and its loops mention, without the counters."""
    names = names_in(relation.target, *inputs_of(relation))
    # From the inside out, since `for (n in 1:n)` takes its limit from the variable.
    for loop in reversed(loops):
        names = names - {loop.counter} | names_in(loop.values)
    return names


def variables_in(program: Program) -> set[str]:
    """Every variable that the program mentions, without the loop counters."""
    sizes = names_in(*(size for declared in program.declarations for size in children_of(declared)))
    return sizes.union(*(free_names(*found) for found in relations_in(program.data + program.model)))


def targets_in(statements: Iterable[Statement]) -> set[str]:
    """The names of the variables that the statements define."""
    return {relation.target.text for relation, _ in relations_in(statements)}


def ancestors_of(
    names: Iterable[str], statements: Iterable[Statement], through_random: bool = True
) -> set[str]:
    """The names, and every variable that their definitions lead back to."""
    parents: dict[str, set[str]] = {}
    for relation, loops in relations_in(statements):
        if through_random or isinstance(relation, Deterministic):
            parents.setdefault(relation.target.text, set()).update(free_names(relation, loops))
    found: set[str] = set()
    frontier = set(names)
    while frontier:
        found |= frontier
        frontier = set().union(*(parents.get(name, ()) for name in frontier)) - found
    return found


def random_relations(statements: Iterable[Statement]) -> list[Stochastic]:
    """The relations with `~`, at any depth of loops."""
    return [relation for relation, _ in relations_in(statements) if isinstance(relation, Stochastic)]


def childless(statements: tuple[Statement, ...]) -> set[str]:
    """The stochastic variables that no other stochastic variable depends on: the likely responses."""
    random = random_relations(statements)
    inputs = set().union(*(names_in(*inputs_of(relation)) - {relation.target.text} for relation in random))
    parents = ancestors_of(inputs, statements, through_random=False)
    return {relation.target.text for relation in random} - parents


def map_relations(
    statements: Iterable[Statement], change: Callable[[Relation], Relation | None]
) -> tuple[Statement, ...]:
    """The statements with each relation changed, or dropped for None. A loop left empty goes too."""
    changed: list[Statement | None] = []
    for statement in statements:
        if not isinstance(statement, Loop):
            changed.append(change(statement))
        elif body := map_relations(statement.body, change):
            changed.append(replace(statement, body=body))
    return tuple(filter(None, changed))


def defining(statements: Iterable[Statement], names: set[str]) -> tuple[Statement, ...]:
    """The statements cut down to the relations that define one of `names`."""
    return map_relations(statements, lambda relation: relation if relation.target.text in names else None)


def map_names(expression: Expression, change: Callable[[Name], Expression]) -> Expression:
    """The expression with `change` applied to every name, those in subscripts first."""
    match expression:
        case Name(text, subscripts):
            return change(Name(text, tuple(part and map_names(part, change) for part in subscripts)))
        case Call(function, arguments):
            return Call(function, tuple(map_names(argument, change) for argument in arguments))
    return expression


def map_numbers(expression: Expression, change: Callable[[Number], Expression]) -> Expression:
    """The expression with `change` applied to every number that is not in a subscript."""
    match expression:
        case Number():
            return change(expression)
        case Call(function, arguments):
            return Call(function, tuple(map_numbers(argument, change) for argument in arguments))
    return expression


def map_statement[S: Statement](
    statement: S,
    change: Callable[[Any], Expression],
    apply: Callable[[Expression, Any], Expression] = map_names,
) -> S:
    """The statement with `apply(expression, change)` in place of each of its expressions.

    `apply` is `map_names` or `map_numbers`. Targets must remain names.
    """
    changes: dict[str, Any] = {}
    for key, value in vars(statement).items():
        if isinstance(value, Number | Name | Call):
            changes[key] = apply(value, change)
        elif key == "body":
            changes[key] = tuple(map_statement(part, change, apply) for part in value)
        elif isinstance(value, tuple):
            changes[key] = tuple(apply(part, change) for part in value)
    return replace(statement, **changes)


def unused_name(hint: str, taken: Container[str]) -> str:
    """The first of `hint`, `hint2`, `hint3`, ... that is not taken."""
    names = (hint if n == 1 else f"{hint}{n}" for n in itertools.count(1))
    return next(name for name in names if name not in taken)
