"""Mistakes that show in the model's text: unknown words, WinBUGS forms and misleading names."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from jagsbridge.bugs.printer import expression_text
from jagsbridge.bugs.source import Source
from jagsbridge.bugs.tree import (
    NAMED,
    Call,
    Loop,
    Name,
    Program,
    Relation,
    Stochastic,
    ancestors_of,
    calls_in,
    names_in,
    parts_of,
    random_relations,
    relations_in,
    targets_in,
    walk,
)
from jagsbridge.data.variable import Variable
from jagsbridge.errors import ModelError, either, warn
from jagsbridge.model.builtins.functions import DISTRIBUTIONS, FUNCTIONS, INVERSE_LINKS

_MOST_PROBLEMS = 20
_PROPER_CAR = (
    "For equal weights, write `dmnorm(mu, tau * (D - gamma * W))`, where W is the adjacency matrix, and D "
    "has the numbers of neighbours on its diagonal."
)
_ZEROS_TRICK = (
    "write the log density of the data as loglik, and use the zeros trick: `zeros[i] ~ dpois(C - "
    "loglik[i])`, with zeros given as data, all 0, and C above any value that loglik can take."
)
# Words of WinBUGS, NIMBLE, R and Stan, each with the way to say the same in JAGS.
_OTHER_WORDS = {
    "dflat": (
        "JAGS needs proper priors. Write one whose standard deviation is far above any plausible value: "
        "that of `dnorm(0, 1.0E-6)` is 1,000."
    ),
    "car.proper": _PROPER_CAR,
    "car.normal": "Its prior is improper. The nearest is another model, a proper CAR with gamma below 1. "
    + _PROPER_CAR,
    "cut": (
        "Fit the first model alone. Then fit the second once for each of many of its draws, given as data, "
        "and pool the results. A single summary would leave out the first model's uncertainty."
    ),
    "dinvgamma": "Give the reciprocal a gamma: `inv ~ dgamma(shape, scale)` and `x <- 1 / inv`.",
    "dcauchy": "Write `dt(location, 1 / scale^2, 1)`.",
    "diag": "Pass the matrix as data, as `np.eye(2)` is for an identity. Its diagonal cells are `m[i, i]`.",
    "normal": "Write `dnorm(mean, 1 / sd^2)`.",
    "binomial": "Write `dbin(probability, trials)`.",
    "dmvnorm": "Write `dmnorm.vcov(mean, covariance)`.",
    "nrow": "Write `length(x[, 1])`.",
    "ncol": "Write `length(x[1, ])`.",
}
_MODULES = dict.fromkeys(("mexp", "dmstate", "logdensity.mstate"), "msm")
_MODULES |= dict.fromkeys(("dpick", "logdensity.pick"), "mix")
_MODULES |= {
    name: found.module for name, found in DISTRIBUTIONS.items() if found.module not in ("bugs", "glm")
}
# Distributions that only JAGS knows, and that it cannot truncate.
_UNBOUNDED_ELSEWHERE = ("dmstate", "dpick")
_IN_PLACE_OF_BOUNDS = {
    "dunif": "Put the bounds in its own two limits.",
    "dcat": "Give the categories that you would exclude a probability of 0.",
    "dbern": "A value that can only be 0, or only 1, belongs in the data.",
}
_BOUNDS_AS_DATA = (
    "To condition the model on a bound, observe it: `ok ~ dinterval(x, limit)`, with ok given as 1 for "
    "above the limit or 0 for below. That equals truncation only if the distribution's parameters are known."
)
# These take the same arguments.
_SYNONYMS = {
    "poisson": "dpois", "bernoulli": "dbern", "uniform": "dunif",
    "ln": "log", "expit": "ilogit", "inv_logit": "ilogit", "lgamma": "loggam",
}  # fmt: skip
_ARITHMETIC = ("+", "-", "*", "/")
_LIKE_AN_SD = re.compile(r"(^|[._])(sd|sig|sigma|stdev|std|se)\d*($|[._])|^sigma|^sd[A-Z]", re.IGNORECASE)


def check_language(
    source: Source, program: Program, modules: Sequence[str], data: Mapping[str, Variable]
) -> None:
    """Refuse what JAGS does not accept with these modules. One error lists all that the text shows."""
    if not program.model:
        raise ModelError(f"The model block of {source.name} is empty. Add at least one relation.")
    problems = []
    for relation, loops in relations_in(program.data + program.model):
        where = source.at(relation.line)
        checks = [partial(_check_function, where, call, modules) for call in calls_in(relation, loops)]
        for check in (partial(_check_relation, where, relation, loops, modules), *checks):
            try:
                check()
            except ModelError as problem:
                problems.append(str(problem))
    problems += _ambiguous_bounds(source, program, data)
    if problems:
        problems = list(dict.fromkeys([*problems, *doubtful_ranges(source, program)]))
        rest = len(problems) - _MOST_PROBLEMS
        raise ModelError(
            "\n".join(problems[:_MOST_PROBLEMS]) + (f"\nThere are {rest:,} more." if rest > 0 else "")
        )


def _check_relation(where: str, relation: Relation, loops: tuple[Loop, ...], modules: Sequence[str]) -> None:
    _check_no_names(where, relation)
    if isinstance(relation, Stochastic):
        _check_distribution(where, relation, modules)
        _warn_of_sd_as_precision(where, relation)
    elif relation.link and relation.link not in INVERSE_LINKS:
        raise ModelError(
            f"{where}: `{relation.link}` is not a link function. Only {', '.join(INVERSE_LINKS)} can "
            "stand on the left; invert any other on the right."
        )
    if any(relation.target.text == loop.counter for loop in loops):
        raise ModelError(
            f"{where}: `{relation.target.text}` is a loop's counter. Give the node another name."
        )


def with_module(module: str) -> str:
    """The option that loads a JAGS module."""
    return either(f'modules=["{module}"]', f"--modules {module}")


def _check_word(where: str, kind: str, word: str, known: Collection[str], modules: Sequence[str]) -> None:
    """Refuse a function or distribution that JAGS does not have with these modules."""
    if word in _MODULES and _MODULES[word] not in modules:
        raise ModelError(
            f"{where}: `{word}` is in a further JAGS module. Pass {with_module(_MODULES[word])}."
        )
    # A module that we do not know may bring any word.
    are_modules_known = set(modules) <= {"bugs", "dic", "glm", *_MODULES.values()}
    if are_modules_known and word not in known and word not in _MODULES:
        raise ModelError(f"{where}: JAGS has no {kind} `{word}`. {_in_place_of(kind, word, known)}")


def _in_place_of(kind: str, word: str, known: Collection[str]) -> str:
    """Advice on what to write for an unknown word.

    A name that is merely near, as `dgamma` is to `dinvgamma`, would be another model.
    """
    if word in _OTHER_WORDS:
        return _OTHER_WORDS[word]
    same_letters = (name for name in sorted(known) if sorted(name.lower()) == sorted(word.lower()))
    if meant := _SYNONYMS.get(word) or next(same_letters, ""):
        return f"Did you mean `{meant}`?"
    otherwise = f" For any other, {_ZEROS_TRICK}" if kind == "distribution" else ""
    return f"The JAGS manual lists those that it has.{otherwise}"


def _check_distribution(where: str, relation: Stochastic, modules: Sequence[str]) -> None:
    name = relation.distribution
    is_function = name in FUNCTIONS and not name.startswith("d") and name not in DISTRIBUTIONS
    if is_function or name in INVERSE_LINKS:
        raise ModelError(f"{where}: `{name}` is a function, not a distribution. Write `<-` in place of `~`.")
    _check_word(where, "distribution", name, DISTRIBUTIONS, modules)
    if relation.bounds_letter == "C":
        raise ModelError(f"{where}: `C(,)` can censor only single numbers. Write a distribution for each.")
    distribution = DISTRIBUTIONS.get(name)
    is_bounded = relation.lower is not None or relation.upper is not None
    if is_bounded and (name in _UNBOUNDED_ELSEWHERE or (distribution and not distribution.can_be_truncated)):
        remedy = _IN_PLACE_OF_BOUNDS.get(name, _BOUNDS_AS_DATA)
        raise ModelError(
            f"{where}: JAGS cannot truncate {name}. Remove the `{relation.bounds_letter}(,)`. {remedy}"
        )
    given = len(relation.arguments)
    if not given or (distribution and len(distribution.parameters_for(given)) != given):
        names = ", ".join(parameter.name for parameter in distribution.parameters) if distribution else "..."
        raise ModelError(f"{where}: {name} is given {given} parameter(s). Write {name}({names}).")


def _check_function(where: str, call: Call, modules: Sequence[str]) -> None:
    name = call.function
    given = len(call.arguments)
    if name == NAMED:
        return
    found = DISTRIBUTIONS.get(name)
    if found and not found.degenerate and given == len(found.parameters):
        raise ModelError(f"{where}: `{name}` is a distribution here. Write `~` in place of `<-`.")
    _check_word(where, "function", name, FUNCTIONS, modules)
    if name in FUNCTIONS and (arity := FUNCTIONS[name].arity) not in (None, given):
        raise ModelError(f"{where}: `{name}` takes {arity} argument(s), and is given {given}.")


def _warn_of_sd_as_precision(where: str, relation: Stochastic) -> None:
    match relation:
        case Stochastic(_, "dnorm" | "dlnorm" | "dt", (_, Name(name) as precision, *_)):
            if _LIKE_AN_SD.search(name) and not re.search("inv|prec|tau", name, re.IGNORECASE):
                warn(
                    f"{where}: the second argument of {relation.distribution} is a precision, 1 / variance, "
                    f"but `{name}` is named like a standard deviation. If it is one, write "
                    f"`pow({expression_text(precision)}, -2)`."
                )


def doubtful_ranges(source: Source, program: Program) -> Iterator[str]:
    """A message for each range such as `1:n - 1`, which WinBUGS reads differently."""
    parts = []
    for relation, loops in relations_in(program.data + program.model):
        parts += [(relation.line, part) for part in parts_of(relation)]
        parts += [(loop.line, part) for loop in loops for part in walk(loop.values)]
    calls = [(line, part) for line, part in parts if isinstance(part, Call) and part.function in _ARITHMETIC]
    for line, call in dict.fromkeys(calls):
        first, last = call.arguments[0], call.arguments[-1]
        span = next((end for end in (first, last) if isinstance(end, Call) and end.function == ":"), None)
        if span is None:
            continue
        text = expression_text(span)
        if f"({text})".replace(" ", "") in "".join(source.lines[line - 1].split()):
            continue
        start, stop = span.arguments
        if span is first:
            stop = Call(call.function, (stop, *call.arguments[1:]))
        else:
            start = Call(call.function, (*call.arguments[:-1], start))
        yield (
            f"{source.at(line)}: JAGS reads this as "
            f"`{expression_text(call).replace(text, f'({text})', 1)}`, where WinBUGS reads "
            f"`{expression_text(Call(':', (start, stop)))}`. Add brackets to say which you mean."
        )


def _ambiguous_bounds(source: Source, program: Program, data: Mapping[str, Variable]) -> Iterator[str]:
    """A message for each `I(,)` with unknown parameters, where censoring and truncation differ."""
    random = random_relations(program.model)
    names = {relation.target.text for relation in random} - targets_in(program.data)
    for relation in (relation for relation in random if relation.bounds_letter == "I"):
        parents = names & ancestors_of(names_in(*relation.arguments), program.model, through_random=False)
        if any(name not in data or np.isnan(data[name].values).all() for name in parents):
            yield (
                f"{source.at(relation.line)}: in WinBUGS `I(,)` can mean censoring or truncation, and JAGS "
                "needs to be told which. Write `T(,)` in its place for truncation. Write `C(,)` for "
                "censoring, which bounds only the values that are missing."
            )


def _check_no_names(where: str, relation: Relation) -> None:
    """Refuse a named argument that has no translation. To drop its name could make an sd a precision."""
    if not any(found.function == NAMED for found in calls_in(relation)):
        return
    problem = f"{where}: arguments have no names in JAGS."
    if isinstance(relation, Stochastic) and relation.distribution in DISTRIBUTIONS:
        parameters = DISTRIBUTIONS[relation.distribution].parameters
        problem += (
            f" {relation.distribution} takes, in this order: {', '.join(found.name for found in parameters)}."
        )
    raise ModelError(f"{problem} Give them by position, and convert any that JAGS defines in another way.")
