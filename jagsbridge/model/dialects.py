"""The forms of WinBUGS, OpenBUGS and NIMBLE that have one exact translation into JAGS's dialect."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from jagsbridge.bugs.printer import relation_text
from jagsbridge.bugs.source import Source
from jagsbridge.bugs.tree import (
    NAMED,
    Call,
    Deterministic,
    Expression,
    Loop,
    Name,
    Number,
    Program,
    Relation,
    Statement,
    Stochastic,
    ancestors_of,
    call,
    calls_in,
    map_names,
    map_relations,
    map_statement,
    names_in,
    random_relations,
    relations_in,
    unused_name,
    variables_in,
    walk,
)
from jagsbridge.data.variable import Variable
from jagsbridge.model.axes import is_range
from jagsbridge.model.builtins.functions import DISTRIBUTIONS
from jagsbridge.model.evaluate import family

# The forms that the parser reads as it reads JAGS's own, and what `explain` says of each.
_SPELLINGS = {
    r"\bM(?i:odel)\b[\s;]*\{|\b(?i:model)\s+[A-Za-z][\w.]*[\s;]*\{": "The heading is read as `model {`.",
    r"%_%": "`%_%` is left out.",
    r"~\s*T\s*\(": "`T(distribution, a, b)` is read as `distribution T(a, b)`.",
}
_INFINITY = Name("Inf")
# `C(lower,)` includes its limit, which `dinterval` does not. That matters for counts.
_JUST_BELOW = 1e-6


def translated(program: Program) -> Program:
    """Return the program in JAGS's dialect, except for `C(,)`, which `with_censoring` translates."""
    data, model = (map_relations(block, _restated) for block in (program.data, program.model))
    moved = _transformations(model)
    return replace(
        program,
        data=data + map_relations(model, lambda relation: relation if id(relation) in moved else None),
        model=map_relations(model, lambda relation: None if id(relation) in moved else relation),
    )


def translations(source: Source, program: Program) -> list[str]:
    """Return a sentence for each translation, given the program as it was written."""
    notes = [note for pattern, note in _SPELLINGS.items() if re.search(pattern, source.plain)]
    after = translated(program)
    moved = [relation.line for relation, _ in relations_in(after.data[len(program.data) :])]
    if moved:
        lines = ", ".join(map(str, dict.fromkeys(moved)))
        notes.append(
            f"The data that the model computes (line {lines}) are worked out before it, as in a data block."
        )
    for relation, _ in relations_in(program.data + program.model):
        if (restated := _restated(relation)) != relation:
            notes.append(f"Line {relation.line} is read as `{relation_text(restated)}`.")
        if isinstance(relation, Stochastic) and relation.bounds_letter == "C":
            name = relation.target.text
            notes.append(f"In line {relation.line}, `C(,)` becomes a `dinterval` for each missing `{name}`.")
    return notes


def _restated(relation: Relation) -> Relation:
    """Return the relation with JAGS's functions, arguments by position, and no infinite bounds."""
    relation = map_statement(relation, _order_statistic, _map_calls)
    if not isinstance(relation, Stochastic):
        return relation
    if any(found.function == NAMED for found in calls_in(relation)):
        relation = _by_position(relation) or relation
    lower = None if relation.lower == call("neg", _INFINITY) else relation.lower
    upper = None if relation.upper == _INFINITY else relation.upper
    return replace(relation, lower=lower, upper=upper)


def _map_calls(expression: Expression, change: Callable[[Call], Expression]) -> Expression:
    match expression:
        case Name(text, subscripts):
            return Name(text, tuple(part and _map_calls(part, change) for part in subscripts))
        case Call(function, arguments):
            return change(Call(function, tuple(_map_calls(part, change) for part in arguments)))
    return expression


def _order_statistic(found: Call) -> Expression:
    """Translate `ranked(x, k)`, the kth smallest, and `rank(x, k)`, the number that are at most x[k]."""
    match found:
        case Call("ranked", (vector, place)):
            # JAGS's ranks have no ties, so exactly one is k.
            return call("inprod", vector, call("==", call("rank", vector), place))
        case Call("rank", (Name() as vector, place)) if element := _element(vector, place):
            return call("sum", call("<=", vector, element))
    return found


def _is_span(subscript: Expression | None) -> bool:
    return subscript is None or is_range(subscript)


def _element(vector: Name, place: Expression) -> Name | None:
    """Return the reference to one element of a vector such as `x[i, 2:n]`, or None if it has no one axis."""
    subscripts = list(vector.subscripts or [None])
    spans = [at for at, part in enumerate(subscripts) if _is_span(part)]
    if len(spans) != 1:
        return None
    span = subscripts[spans[0]]
    if isinstance(span, Call) and span.arguments[0] != Number(1):
        place = call("-", call("+", span.arguments[0], place), Number(1))
    subscripts[spans[0]] = place
    return Name(vector.text, tuple(subscripts))


def _cells(reference: Name, loops: tuple[Loop, ...]) -> Expression:
    """Return the reference with each counter as its range and each span as its start.

    Two references that give the same result share cells, whatever the data.
    """
    starts = (part.arguments[0] if is_range(part) else part for part in reference.subscripts)
    ranges = {Name(loop.counter): loop.values for loop in loops}
    return map_names(Name(reference.text, tuple(starts)), lambda name: ranges.get(name, name))


def _transformations(model: tuple[Statement, ...]) -> set[int]:
    """Return the identities of the formulas that make data, with those that they read.

    One that defines the same cells as a distribution is a transformed response, or a trick's zeros. One that
    totals a response for that response's own distribution would be a cycle.
    """
    # A loop whose counter the target lacks runs once or never, and may choose between the two.
    relations = [
        (relation, loops)
        for relation, loops in relations_in(model)
        if {loop.counter for loop in loops} <= names_in(relation.target)
    ]
    formulas = [(relation, loops) for relation, loops in relations if isinstance(relation, Deterministic)]
    random = [(relation, loops) for relation, loops in relations if isinstance(relation, Stochastic)]
    random_names = {relation.target.text for relation in random_relations(model)}
    observed = {_cells(relation.target, loops) for relation, loops in random}
    made = {
        relation.target.text for relation, loops in formulas if _cells(relation.target, loops) in observed
    }
    by_target = {formula.target: (formula, loops) for formula, loops in formulas}
    totals = {
        trials.text: relation.target.text
        for relation, loops in random
        for trials in relation.arguments[1:]
        if family(relation) in ("dbin", "dmulti") and isinstance(trials, Name) and trials in by_target
        if _totals(*by_target[trials], relation, loops)
    }
    moved: set[str] = set()
    for name in made | totals.keys():
        inputs = ancestors_of([name], model, through_random=False)
        if inputs & random_names <= {*made, totals.get(name)}:
            moved |= inputs - (random_names - made)
    every = (relation for relation, _ in relations_in(model) if isinstance(relation, Deterministic))
    return {id(relation) for relation in every if relation.target.text in moved}


def _totals(
    formula: Deterministic, loops: tuple[Loop, ...], response: Stochastic, own_loops: tuple[Loop, ...]
) -> bool:
    """Whether the formula reads the very count whose number of trials it gives."""

    def row(reference: Name, around: tuple[Loop, ...]) -> Expression:
        parts = tuple(None if _is_span(part) else part for part in reference.subscripts)
        return _cells(Name(reference.text, parts), around)

    references = (part for part in walk(formula.expression) if isinstance(part, Name))
    return row(response.target, own_loops) in (row(part, loops) for part in references)


def with_censoring(program: Program, data: Mapping[str, Variable]) -> tuple[Program, dict[str, Variable]]:
    """Return the program with a `dinterval` for each `C(,)`, and the data for those.

    A value that is given is not censored, so its indicator is missing. Any other lies within its bounds.
    """
    taken = variables_in(program)
    indicators: dict[str, Variable] = {}
    constants: list[Statement] = []

    def changed(statements: Iterable[Statement], loops: tuple[Loop, ...]) -> Iterator[Statement]:
        for statement in statements:
            if isinstance(statement, Loop):
                yield replace(statement, body=tuple(changed(statement.body, (*loops, statement))))
            elif isinstance(statement, Stochastic) and _is_censored(statement):
                yield replace(statement, lower=None, upper=None, bounds_letter="")
                given = data.get(statement.target.text)
                if (statement.lower or statement.upper) and (not given or np.isnan(given.values).any()):
                    yield interval_of(statement, loops)
            else:
                yield statement

    def interval_of(relation: Stochastic, loops: tuple[Loop, ...]) -> Stochastic:
        target = replace(relation.target, text=unused_name(f"{relation.target.text}.censored", taken))
        taken.add(target.text)
        lower = relation.lower
        if lower and DISTRIBUTIONS[relation.distribution].discrete:
            lower = call("-", lower, Number(_JUST_BELOW))
        cuts = call("c", lower, relation.upper) if lower and relation.upper else lower or relation.upper
        assert cuts
        code = float(lower is not None)
        if given := data.get(relation.target.text):
            indicators[target.text] = Variable(np.where(np.isnan(given.values), code, np.nan), given.axes)
        else:
            constant: Statement = Deterministic(target, Number(code), line=relation.line)
            for loop in reversed(loops):
                constant = replace(loop, body=(constant,))
            constants.append(constant)
        return Stochastic(target, "dinterval", (relation.target, cuts), line=relation.line)

    model = tuple(changed(program.model, ()))
    return replace(program, model=model, data=(*program.data, *constants)), indicators


def _is_censored(relation: Stochastic) -> bool:
    distribution = DISTRIBUTIONS.get(relation.distribution)
    return relation.bounds_letter == "C" and distribution is not None and not distribution.rank


def _inverse(value: Expression) -> Expression:
    return Call("/", (Number(1), value))


_CONVERSIONS: dict[str, Callable[[Expression], Expression]] = {
    **dict.fromkeys(("sd", "sigma", "sdlog"), lambda value: _inverse(Call("^", (value, Number(2))))),
    **dict.fromkeys(("var", "sigma2", "varlog", "scale"), _inverse),
    "cov": lambda value: Call("inverse", (value,)),
}
# For each of a distribution's parameters in JAGS's order, the names that give it.
_NAMES = {
    "dnorm": ("mean mu", "tau sd var"),
    "dlnorm": ("meanlog", "taulog tau sdlog varlog"),
    "dt": ("mu", "tau sigma sigma2", "df"),
    "dmnorm": ("mean", "prec cov"),
    "dgamma": ("shape", "rate scale"),
    "dexp": ("rate scale",),
    "dlogis": ("location", "rate scale"),
    "ddexp": ("location", "rate scale"),
    "dunif": ("min", "max"),
    "dbeta": ("shape1", "shape2"),
    "dbern": ("prob",),
    "dbin": ("prob", "size"),
    "dnegbin": ("prob", "size"),
    "dpois": ("lambda",),
    "dcat": ("prob",),
    "dmulti": ("prob", "size"),
    "ddirch": ("alpha",),
    "dwish": ("R", "df"),
}


def _by_position(relation: Stochastic) -> Stochastic | None:
    """Return the relation with its named arguments in JAGS's order and form, or None if that is unclear."""
    names = [texts.split() for texts in _NAMES.get(family(relation), ())]
    by_position: dict[int, Expression] = {}
    unnamed = []
    for argument in relation.arguments:
        match argument:
            case Call(function, (Name(name), value)) if function == NAMED:
                position = next((at for at, texts in enumerate(names) if name in texts), -1)
                by_position[position] = _CONVERSIONS[name](value) if name in _CONVERSIONS else value
            case _:
                unnamed.append(argument)
    free = [at for at in range(len(names)) if at not in by_position]
    if -1 in by_position or len(free) != len(unnamed) or len(names) != len(relation.arguments):
        return None
    by_position |= dict(zip(free, unnamed, strict=True))
    restated = replace(relation, arguments=tuple(by_position[at] for at in range(len(names))))
    return None if any(found.function == NAMED for found in calls_in(restated)) else restated
