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
)

_BINDING = {"||": 1, "&&": 2, "+": 4, "-": 4, "*": 5, "/": 5, ":": 7, "neg": 8, "^": 9}
_BINDING |= dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), 3)
_SPECIAL, _ATOM = 6, 10


def _binding(expression: Expression) -> int:
    match expression:
        case Number(value) if value < 0:
            return _BINDING["neg"]
        case Call(function, _):
            return _SPECIAL if function.startswith("%") else _BINDING.get(function, _ATOM)
    return _ATOM


def _operand(expression: Expression, loosest: int) -> str:
    text = expression_text(expression)
    return text if _binding(expression) >= loosest else f"({text})"


def expression_text(expression: Expression | None) -> str:
    match expression:
        case None:
            return ""
        case Number(value):
            return repr(float(value) + 0.0).removesuffix(".0")
        case Name(text, subscripts):
            return f"{text}[{_joined(subscripts)}]" if subscripts else text
        case Call("neg", (operand,)):
            return "-" + _operand(operand, _BINDING["^"])
        case Call(function, arguments):
            binding = _binding(expression)
            if binding == _ATOM:
                return f"{function}({_joined(arguments)})"
            first, *rest = arguments
            # `a + b - c` reads from the left; every other tie gets brackets.
            leads = function in "+-*/" and not (
                isinstance(first, Call) and first.function == function in "+*"
            )
            operands = [
                _operand(first, binding + (not leads)),
                *(_operand(part, binding + 1) for part in rest),
            ]
            return (function if function in ":^" else f" {function} ").join(operands)


def _joined(expressions: Iterable[Expression | None]) -> str:
    return ", ".join(map(expression_text, expressions))


def relation_text(relation: Relation) -> str:
    target = expression_text(relation.target)
    if isinstance(relation, Deterministic):
        left = f"{relation.link}({target})" if relation.link else target
        return f"{left} <- {expression_text(relation.expression)}"
    bounds = (
        relation.bounds_letter and f" {relation.bounds_letter}({_joined((relation.lower, relation.upper))})"
    )
    return f"{target} ~ {relation.distribution}({_joined(relation.arguments)}){bounds}"


def _lines(statements: Iterable[Statement], indent: str) -> Iterator[tuple[str, int]]:
    for statement in statements:
        if isinstance(statement, Loop):
            yield (
                f"{indent}for ({statement.counter} in {expression_text(statement.values)}) {{",
                statement.line,
            )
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
    return "".join(text + "\n" for text, _ in program_lines(program))
