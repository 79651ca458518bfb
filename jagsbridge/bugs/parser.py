"""Model text to syntax tree."""

import math
import re
from functools import cache, lru_cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedInput, v_args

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
    Statement,
    Stochastic,
    children_of,
    inputs_of,
    relations_in,
)
from jagsbridge.errors import ModelError

# Every pass recurses over the tree, and Python's stack is finite.
MAX_NESTING = 100
# Characters of a long line that are quoted on each side of a syntax error.
_QUOTED_EACH_SIDE = 80

# WinBUGS's drawing tool writes `model;`.
_OPENING = re.compile(r"\bmodel\b\s*[\w.]*[\s;]*\{", re.IGNORECASE)
_HINTS = (
    (r"\bif\s*\(", "BUGS has no `if` statement. Use ifelse(condition, a, b), or split the loop."),
    (r"!(?!=)", "JAGS 4 has no `!`. Write `(x == 0)` for `!x`."),
    (r"\bfunction\b", "This is an R function. Put its body in `model { ... }`."),
    (r"\)\s*~", "Only a variable can stand before `~`. Transform the data beforehand, or in a data block."),
    (r"\]\s*\[", "Put all subscripts in one pair of brackets: `m[i, j]` for `m[i][j]`."),
    (r"\$", "Name each column by itself, without `table$`."),
)


@v_args(inline=True)
class _Build(Transformer[Token, Program]):
    """Builds the tree. Each method is named for a rule of grammar.lark."""

    def program(self, declarations: Any, data: Any, _: Any, model: tuple[Statement, ...]) -> Program:
        return Program(model, data or (), declarations or ())

    def body(self, *parts: Any) -> tuple[Any, ...]:
        return parts

    declarations = arguments = bounds = body

    def loop(self, keyword: Token, counter: Token, values: Expression, body: Any) -> Loop:
        return Loop(str(counter), values, body, keyword.line or 0)

    def deterministic(self, target: Name, arrow: Token, expression: Expression) -> Deterministic:
        return Deterministic(target, expression, None, arrow.line or 0)

    def linked(self, link: Token, target: Name, _: Token, expression: Expression) -> Deterministic:
        return Deterministic(target, expression, str(link), link.line or 0)

    def stochastic(self, target: Name, distribution: Token, arguments: Any, bounds: Any) -> Stochastic:
        letter, lower, upper = bounds or ("", None, None)
        line = distribution.line or 0
        return Stochastic(target, str(distribution), arguments or (), lower, upper, str(letter), line)

    def wrapped(
        self, target: Name, letter: Token, distribution: Token, arguments: Any, *ends: Any
    ) -> Stochastic:
        """NIMBLE's `T(dnorm(0, 1), 0, )`."""
        return self.stochastic(target, distribution, arguments, (letter, *ends))

    def chain(self, left: Expression, *rest: Any) -> Expression:
        """Group `a op b op c ...` from the left. A run of `+`, or of `*`, becomes one call."""
        operands = [left]
        last = ""
        for token, right in zip(rest[::2], rest[1::2], strict=True):
            operator = "^" if token == "**" else str(token)
            if last and (operator != last or operator not in ("+", "*")):
                operands = [Call(last, tuple(operands))]
            operands.append(right)
            last = operator
        return Call(last, tuple(operands))

    def negation(self, _: Token, operand: Expression) -> Call:
        return Call("neg", (operand,))

    def number(self, token: Token) -> Number:
        if math.isinf(float(token)):
            raise ModelError(f"line {token.line}: {token} is too large for a number. The limit is 1e308.")
        return Number(float(token))

    def call(self, function: Token, arguments: tuple[Expression, ...]) -> Call:
        return Call(str(function), arguments)

    def named(self, name: Token, _: Token, value: Expression) -> Call:
        return Call(NAMED, (Name(str(name)), value))

    def name(self, token: Token, *subscripts: Expression | None) -> Name:
        return Name(str(token), subscripts)


@cache
def _parser() -> Lark:
    starts = ["program", "stochastic", "expression"]
    return Lark.open("grammar.lark", rel_to=__file__, start=starts, parser="lalr", transformer=_Build())


@lru_cache(maxsize=32)
def parse(source: Source) -> tuple[Program, str]:
    """Return the syntax tree, and the text after the model, where WinBUGS keeps data.

    That text is padded with blank lines, so that its line numbers are those of the file.
    """
    end = _end_of_model(source.plain)
    program: Program = _parse(source, source.plain[:end], "program")
    _refuse_deep_nesting(program, source)
    rest = source.plain[end:].lstrip(";")
    blank_lines = "\n" * source.plain.count("\n", 0, end)
    return program, (blank_lines + rest if rest.strip() else "")


def parse_distribution(text: str) -> Stochastic:
    """The syntax tree of a right-hand side such as `dnorm(0, 1) T(0,)`, on a placeholder target."""
    source = Source(f"prior ~ {text}")
    return _parse(source, source.plain, "stochastic")


def parse_expression(text: str, name: str) -> Expression:
    """The syntax tree of one expression, which a syntax error calls `name`."""
    source = Source(text, name)
    expression: Expression = _parse(source, source.plain, "expression")
    _refuse_deep_nesting(Program((Deterministic(Name(name), expression, line=1),)), source)
    return expression


def _parse(source: Source, text: str, start: str) -> Any:
    try:
        return _parser().parse(text, start=start)
    except UnexpectedInput as error:
        raise ModelError(_explain(error, source, start == "program")) from None


def _end_of_model(text: str) -> int:
    """The position just past the model's closing brace, or the end of the text if that is in doubt."""
    opening = _OPENING.search(text)
    depth = 0
    for brace in re.compile("[{}]").finditer(text, opening.start() if opening else len(text)):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            # More code after the closing brace means a stray brace, which the parser then points at.
            return len(text) if re.search("[~}]", text[brace.end() :]) else brace.end()
    return len(text)


def _explain(error: UnexpectedInput, source: Source, is_program: bool) -> str:
    """The message for a syntax error: the line, a caret under the place, and the likeliest cause."""
    if not source.plain.strip():
        return f"There is no code in {source.name}." + (
            " A model reads `model { ... }`." if is_program else ""
        )
    token: Any = error.char if isinstance(error, UnexpectedCharacters) else getattr(error, "token", "")
    at_end = getattr(token, "type", "") == "$END"
    number = max(error.line, 1)
    column = max(error.column - 1, 0)
    line = source.lines[number - 1].replace("\t", " ")
    start = max(0, column - _QUOTED_EACH_SIDE)
    found = "it ends too early" if at_end else f"unexpected `{token}`"
    hints = [hint for pattern, hint in _HINTS if re.search(pattern, line)]
    before = source.plain[: error.pos_in_stream].rstrip()
    if getattr(error, "expected", None) == {"LBRACE"} and before.endswith(")"):
        hints.insert(0, "Add braces: in JAGS even a loop of one line reads `for (i in 1:n) { ... }`.")
    if is_program and not _OPENING.search(source.plain):
        hints.append("The relations must stand inside `model { ... }`.")
    for opening, closing in ("()", "[]", "{}"):
        if excess := source.plain.count(opening) - source.plain.count(closing):
            hints.append(f"There is a `{opening if excess > 0 else closing}` without its partner.")
    hints.append("Check this line and the end of the one before.")
    return (
        f"Syntax error in {source.name}, line {number}: {found}.\n"
        f"    {line[start : column + _QUOTED_EACH_SIDE].rstrip()}\n    {' ' * (column - start)}^\n{hints[0]}"
    )


def _refuse_deep_nesting(program: Program, source: Source) -> None:
    try:
        relations = list(relations_in(program.data + program.model))
    except RecursionError:
        raise ModelError(f"The loops of {source.name} nest more than {MAX_NESTING} deep.") from None
    for relation, loops in relations:
        layer = [relation.target, *inputs_of(relation), *(loop.values for loop in loops)]
        for _ in range(MAX_NESTING - len(loops)):
            if not (layer := [child for part in layer for child in children_of(part)]):
                break
        else:
            raise ModelError(
                f"{source.at(relation.line)}: this nests more than {MAX_NESTING} deep. "
                "Give parts of it their own names."
            )
