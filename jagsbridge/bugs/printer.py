"""Syntax tree to the text that JAGS is given."""

from collections.abc import Iterable, Iterator

from jagsbridge.bugs.tree import (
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
)

# A higher precedence binds tighter, as in grammar.lark. Operators such as %*% are "special".
_PRECEDENCE = {"||": 1, "&&": 2, "+": 4, "-": 4, "*": 5, "/": 5, ":": 7, "neg": 8, "^": 9}
_PRECEDENCE |= dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), 3)
_SPECIAL = 6
_ATOM = 10


def _precedence(expression: Expression) -> int:
    match expression:
        case Number(value) if value < 0:
            return _PRECEDENCE["neg"]
        case Call(function, _):
            return _SPECIAL if function.startswith("%") else _PRECEDENCE.get(function, _ATOM)
    return _ATOM


def _operand(expression: Expression, loosest: int) -> str:
    """The expression's text, in brackets if its precedence is below `loosest`."""
    text = expression_text(expression)
    return text if _precedence(expression) >= loosest else f"({text})"


def expression_text(expression: Expression | None) -> str:
    """The expression in BUGS, with only the brackets that it needs. Empty for None."""
    match expression:
        case None:
            return ""
        case Number(value):
            # Adding 0.0 turns -0.0 into 0.0.
            return repr(float(value) + 0.0).removesuffix(".0")
        case Name(text, subscripts):
            return f"{text}[{_joined(subscripts)}]" if subscripts else text
        case Call("neg", (operand,)):
            return "-" + _operand(operand, _PRECEDENCE["^"])
        case Call(function, arguments):
            precedence = _precedence(expression)
            if precedence == _ATOM:
                return f"{function}({_joined(arguments)})"
            first, *rest = arguments
            loosest_first = precedence if _reads_from_left(function, first) else precedence + 1
            operands = [_operand(first, loosest_first), *(_operand(part, precedence + 1) for part in rest)]
            return (function if function in (":", "^") else f" {function} ").join(operands)


def _reads_from_left(operator: str, first: Expression) -> bool:
    """Whether a first operand of equal precedence needs no brackets, as `a + b` in `a + b - c`."""
    if operator in ("+", "*"):
        # Without its brackets, `(a + b) + c` would parse as one sum of three terms.
        return not (isinstance(first, Call) and first.function == operator)
    return operator in ("-", "/")


def _joined(expressions: Iterable[Expression | None]) -> str:
    return ", ".join(map(expression_text, expressions))


def relation_text(relation: Relation) -> str:
    """The relation as one line of BUGS."""
    target = expression_text(relation.target)
    if isinstance(relation, Deterministic):
        left = f"{relation.link}({target})" if relation.link else target
        return f"{left} <- {expression_text(relation.expression)}"
    return f"{target} ~ {distribution_text(relation)}"


def distribution_text(relation: Stochastic) -> str:
    """What follows the relation's `~`."""
    text = f"{relation.distribution}({_joined(relation.arguments)})"
    if relation.bounds_letter:
        text += f" {relation.bounds_letter}({_joined((relation.lower, relation.upper))})"
    return text


def _lines(statements: Iterable[Statement], indent: str) -> Iterator[tuple[str, int]]:
    for statement in statements:
        if isinstance(statement, Loop):
            values = expression_text(statement.values)
            yield f"{indent}for ({statement.counter} in {values}) {{", statement.line
            yield from _lines(statement.body, indent + "  ")
            yield indent + "}", statement.line
        else:
            yield indent + relation_text(statement), statement.line


def program_lines(program: Program) -> list[tuple[str, int]]:
    """Each printed line, with the line of the user's model that it came from (0 for none)."""
    lines = [(f"var {_joined(program.declarations)};", 0)] if program.declarations else []
    if program.data:
        lines += [("data {", 0), *_lines(program.data, "  "), ("}", 0)]
    return [*lines, ("model {", 0), *_lines(program.model, "  "), ("}", 0)]


def program_text(program: Program) -> str:
    """The whole program in BUGS."""
    return "".join(text + "\n" for text, _ in program_lines(program))
