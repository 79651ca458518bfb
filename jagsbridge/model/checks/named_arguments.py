"""R's and NIMBLE's named arguments, such as `sd = 2`, restated as JAGS takes them."""

from collections.abc import Callable
from dataclasses import replace

from jagsbridge.bugs.printer import relation_text
from jagsbridge.bugs.tree import NAMED, Call, Expression, Name, Number, Relation, Stochastic, call, calls_in
from jagsbridge.errors import ModelError
from jagsbridge.model.builtins.functions import ALIASES, DISTRIBUTIONS

type Conversion = Callable[[Expression], Expression]


def _inverse(value: Expression) -> Expression:
    return call("/", Number(1), value)


_CONVERSIONS: dict[str, Conversion] = {
    **dict.fromkeys(("sd", "sigma", "sdlog"), lambda value: _inverse(call("^", value, Number(2)))),
    **dict.fromkeys(("var", "sigma2", "varlog", "scale"), _inverse),
    "cov": lambda value: call("inverse", value),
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


def check_no_names(where: str, relation: Relation) -> None:
    """Merely to remove the names would turn an sd into a precision."""
    if not any(found.function == NAMED for found in calls_in(relation)):
        return
    problem = f"{where}: arguments have no names in JAGS."
    if isinstance(relation, Stochastic) and relation.distribution in DISTRIBUTIONS:
        parameters = DISTRIBUTIONS[relation.distribution].parameters
        problem += (
            f" {relation.distribution} takes, in this order: {', '.join(found.name for found in parameters)}."
        )
        if restated := _restated(relation):
            raise ModelError(f"{problem} Write `{relation_text(restated)}`.")
    raise ModelError(f"{problem} Give them by position, and convert any that JAGS defines in another way.")


def _restated(relation: Stochastic) -> Stochastic | None:
    """None unless every name is known, and the arguments give each parameter once."""
    names = [
        texts.split() for texts in _NAMES.get(ALIASES.get(relation.distribution, relation.distribution), ())
    ]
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
