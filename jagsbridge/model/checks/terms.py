"""What an expression is made of, once the names in it are replaced by their definitions."""

from collections.abc import Collection, Iterable, Iterator

from jagsbridge.bugs.tree import Call, Deterministic, Expression, Name, Statement, relations_in
from jagsbridge.model.evaluate import right_side


def terms_of(
    expression: Expression, statements: Iterable[Statement], through: Collection[str]
) -> Iterator[Expression]:
    """The parts that are reached by opening computed names, and calls of the functions in `through`."""
    definitions: dict[str, list[Expression]] = {}
    for relation, _ in relations_in(statements):
        if isinstance(relation, Deterministic):
            definitions.setdefault(relation.target.text, []).append(right_side(relation))
    waiting, opened = [expression], set()
    while waiting:
        match waiting.pop():
            case Name(text) if text in definitions:
                if text not in opened:
                    opened.add(text)
                    waiting += definitions[text]
            case Call(function, arguments) if function in through:
                waiting += arguments
            case term:
                yield term
