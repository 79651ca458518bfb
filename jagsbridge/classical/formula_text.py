"""The lines of a formula's model as they are written, and the scales of its priors."""

from dataclasses import dataclass, field

import numpy as np

from jagsbridge.arrays import FloatArray
from jagsbridge.bugs.parser import parse_distribution
from jagsbridge.bugs.printer import distribution_text, expression_text
from jagsbridge.bugs.tree import Number
from jagsbridge.classical.formula_terms import Table, Term
from jagsbridge.errors import DataError


@dataclass(eq=False)
class Text:
    """The lines that follow the likelihood, and the nodes that they define."""

    table: Table
    # The user's priors that have not been used yet.
    chosen: dict[str, str]
    lines: list[str] = field(default_factory=list)
    params: list[str] = field(default_factory=list)
    with_priors: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.counters = [self.table.new_name(hint) for hint in "jkl"]

    def prior(self, node: str, default: str) -> str:
        """Return the user's prior for the node, or else the default."""
        self.params.append(node)
        self.with_priors.append(node)
        if node not in self.chosen:
            return default
        return distribution_text(parse_distribution(self.chosen.pop(node)))

    def in_loops(self, node: str, ranges: list[range], right: str) -> str:
        """Return the line that defines some cells, with a loop for each axis on which it has several."""
        while len(self.counters) < len(ranges):
            self.counters.append(self.table.new_name("k"))
        pairs = list(zip(self.counters, ranges, strict=False))
        subscripts = [counter if len(own) > 1 else str(own.stop) for counter, own in pairs]
        line = f"{node}[{', '.join(subscripts)}] {right}" if ranges else f"{node} {right}"
        for counter, own in reversed(pairs):
            line = f"for ({counter} in {own.start + 1}:{own.stop}) {{ {line} }}" if len(own) > 1 else line
        return line


def scales_of(terms: list[Term], n_rows: int) -> list[FloatArray]:
    """Return, for each term's coefficients, 1 over the sd of their columns given the other columns.

    For uncorrelated columns that is 1 over their own sds. A plain sd would make too narrow a prior for an
    intercept or a main effect that lies far outside the data, as beside an interaction with the year.
    """
    columns = [term.columns(n_rows) for term in terms]
    root = np.linalg.qr(np.hstack(columns), mode="r")
    if root.shape[0] < root.shape[1] or (np.abs(root.diagonal()) < 1e-9 * np.linalg.norm(root, axis=0)).any():
        raise DataError(
            "Some terms of the formula repeat others. Write interactions with `*`, or drop a term."
        )
    scales = np.sqrt(n_rows) * np.linalg.norm(np.linalg.inv(root), axis=1)
    return np.split(scales, np.cumsum([own.shape[1] for own in columns])[:-1])


def rounded(value: float, precision: float | None = None) -> str:
    """Return the value with two digits, or as many as `precision` has places."""
    digits = 1 - int(np.floor(np.log10(precision or value)))
    return expression_text(Number(round(float(value), digits)))
