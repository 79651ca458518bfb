"""Log densities and tail areas as BUGS formulas, from which the rewrites fold and share what they can.

A formula has the value x, and the distribution's parameters a, b and c.
"""

from collections.abc import Sequence
from functools import cache

from jagsbridge.bugs.parser import parse_distribution
from jagsbridge.bugs.tree import Expression, Name, Number, call, map_names
from jagsbridge.model.builtins.functions import DISTRIBUTIONS

# A continuous density may lack a constant. Any distribution that is not here has JAGS's `logdensity`.
LOG_DENSITIES = {
    "dnorm": "0.5 * log(b) - 0.5 * b * (x - a)^2",
    "dlnorm": "0.5 * log(b) - 0.5 * b * (log(x) - a)^2 - log(x)",
    "dt": (
        "loggam((c + 1) / 2) - loggam(c / 2) + 0.5 * log(b / c) - (c + 1) / 2 * log(1 + (b / c) * (x - a)^2)"
    ),
    "ddexp": "log(b) - b * abs(x - a)",
    "dlogis": "log(b) - b * abs(x - a) - 2 * log(1 + exp(-(b * abs(x - a))))",
    "dexp": "log(a) - x * a",
    "dgamma": "a * log(b) - loggam(a) + log(x) * (a - 1) - x * b",
    "dweib": "log(a) + log(b) + log(x) * (a - 1) - b * x^a",
    "dbeta": "loggam(a + b) - loggam(a) - loggam(b) + log(x) * (a - 1) + log(1 - x) * (b - 1)",
    "dpois": "x * log(a) - a - logfact(x)",
    "dbin": "x * log(a) + (b - x) * log(1 - a) + logfact(b) - logfact(x) - logfact(b - x)",
    "dnegbin": "loggam(x + b) - loggam(b) - logfact(x) + b * log(a) + x * log(1 - a)",
}
_UPPER_TAILS = {
    "dexp": "exp(-(a * x))",
    "dweib": "exp(-(b * x^a))",
    "dlnorm": "pnorm(a, log(x), b)",
    "dpar": "(b / x)^a",
}
PLACEHOLDERS = ("x", "a", "b", "c")
# A difference of probabilities ends at exp(-37), and a tail area at exp(-708).
LEAST_LOG_DIFFERENCE = -20
LEAST_LOG_TAIL = -500


@cache
def formula(text: str) -> Expression:
    return parse_distribution(f"dnorm({text})").arguments[0]


def filled(text: str, *values: Expression, **others: Expression) -> Expression:
    """Parse a formula, and put these expressions in place of x, a, b and c, and of any other names."""
    by_name = dict(zip(PLACEHOLDERS, values, strict=False)) | others

    def value_of(name: Name) -> Expression:
        return by_name[name.text]

    return map_names(formula(text), value_of)


def probability_between(
    family: str, arguments: Sequence[Expression], low: Expression | None, high: Expression | None
) -> Expression:
    """Return an expression for P(low < X <= high), where None stands for no limit."""
    if low is None:
        assert high is not None
        return call(f"p{family[1:]}", high, *arguments)
    above = _upper_tail(family, arguments, low)
    return above if high is None else call("-", above, _upper_tail(family, arguments, high))


def has_upper_tail(family: str) -> bool:
    """Whether P(X > x) has a formula other than 1 less the rest."""
    return family in _UPPER_TAILS or DISTRIBUTIONS[family].locations == (0,)


def _upper_tail(family: str, arguments: Sequence[Expression], x: Expression) -> Expression:
    """Return an expression for P(X > x)."""
    if family in _UPPER_TAILS:
        return filled(_UPPER_TAILS[family], x, *arguments)
    if DISTRIBUTIONS[family].locations == (0,):
        # They are symmetric, and a lower tail keeps its digits.
        return call(f"p{family[1:]}", arguments[0], x, *arguments[1:])
    return call("-", Number(1), call(f"p{family[1:]}", x, *arguments))
