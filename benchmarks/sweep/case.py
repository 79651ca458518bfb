"""A case is BUGS statements joined by semicolons, and its observations.

Loops are implied: a statement whose target has the index i, j or k is repeated as LOOPS says.
"""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

LOOPS = {"i": 6, "j": 3, "k": 2}
# Any case may use these.
CONSTANTS = {
    "x": [-1.0, -0.4, 0.3, 0.3, 0.9, 1.6],
    "exposure": [0.5, 1, 1, 2, 0.7, 1.5],
    "trials": [5, 0, 3, 19, 1, 4],
    "group": [1, 1, 2, 2, 3, 3],
    "side": [1, 2, 1, 2, 1, 2],
    "origin": [0, 0],
    "R": [[1.0, 0.4], [0.4, 0.8]],
}
STATEMENT = re.compile(r"(\w+)(?:\[(\w+\b(?!:))?.*?\])? (?:<- (.+)|~ ([\w.]+)\((.+?)\)(?: T\((.*),(.*)\))?)")


class Statement(NamedTuple):
    name: str
    index: str | None
    expression: str | None
    family: str | None
    arguments: str | None
    lower: str | None
    upper: str | None


def statements(model: str) -> list[Statement]:
    return [Statement(*STATEMENT.fullmatch(text).groups()) for text in model.split("; ")]


@dataclass(frozen=True)
class Case:
    group: str
    model: str
    observed: dict[str, Any]
    inits: dict[str, Any] | None = None
    # The same posterior in other words, for a model that the reference cannot integrate as written.
    same_as: str | None = None
    # JAGS has no exact sampler, so a refusal is as good as the right answer.
    may_be_refused: bool = False
    # As written it has only a sampler that cannot mix at its scale, which the fit then warns of.
    needs_rewrites: bool = field(default=False, kw_only=True)
    # Much of its mass lies nearer to an end than a grid can see, so the reference draws from the prior.
    is_spiked: bool = field(default=False, kw_only=True)
    # If given, the joint distribution is tested, on this many simulated sets of observations.
    replicates: int = field(default=0, kw_only=True)

    @property
    def name(self) -> str:
        return "; ".join([f"{self.group}: {self.model}", *(f"{k} = {v}" for k, v in self.observed.items())])

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(statement.name for statement in statements(self.model)))

    @property
    def code(self) -> str:
        lines = []
        for text, statement in zip(self.model.split("; "), statements(self.model), strict=True):
            index = statement.index
            lines.append(f"for ({index} in 1:{LOOPS[index]}) {{ {text} }}" if index in LOOPS else text)
        body = "\n".join(lines)
        if self.replicates:
            node = rf"\b({'|'.join(self.nodes)})\b(\[)?"
            body = re.sub(node, lambda match: match[1] + ("[r, " if match[2] else "[r]"), body)
            body = f"for (r in 1:{self.replicates}) {{\n{body}\n}}"
        return f"model {{\n{body}\n}}"
