"""The one syntax for choosing nodes: `b`, `b[2]`, `b[1:3]`, `B[2, ]`, `b[ID7]`, `sigma*` and `~deviance`."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np
import pandas as pd

from jagsbridge.arrays import BoolArray, IntArray
from jagsbridge.bugs.tree import relations_in, targets_in
from jagsbridge.errors import ModelError, did_you_mean, listing, option, warn
from jagsbridge.model.checks.structure import any_at_each_position
from jagsbridge.model.labels import label_texts, tells_cells_apart
from jagsbridge.model.model import Model
from jagsbridge.model.reading import DEVIANCE, OWN_DEVIANCE

# For each variable, the texts between the brackets of its requests. "" asks for all of it, and a leading
# "~" leaves those cells out.
type Requests = dict[str, list[str]]

# A label may hold brackets and commas itself, so a request ends where the next one plainly begins.
_REQUEST = re.compile(r"(?:~\s*)?[^\s,\[]+(?:\s*\[.*?(?:\](?=[\s,]*$|[\s,]+[~\w.*]+(?:[\s,\[]|$))|$))?")
_RANGE = re.compile(r"(\d+)(?:\s*:\s*(\d+))?")


@dataclass(frozen=True)
class Choice:
    """What a user's list of names asks for, as pairs of a variable and the text between its brackets."""

    taken: list[tuple[str, str]]
    left_out: list[tuple[str, str]]

    @property
    def requests(self) -> Requests:
        requests: Requests = {}
        for name, inside in self.taken:
            requests.setdefault(name, []).append(inside)
        for name, inside in self.left_out:
            requests.get(name, []).append(f"~{inside}")
        return requests


def read_choice(
    names: object,
    known: Collection[str],
    default: Iterable[str],
    argument: str = "var_names",
    kind: str = "node",
    is_lenient: bool = False,
    inputs: Collection[str] = (),
) -> Choice:
    """Match a user's list of names and patterns against the `known` variables.

    `default` is taken if `names` is None, or only leaves nodes out. No pattern matches `inputs`.
    If `is_lenient`, an unknown name is only a warning, provided that another one is known.
    """
    taken: list[tuple[str, str]] = []
    left_out: list[tuple[str, str]] = []
    problems = []
    if argument in ("params", "var_names"):
        argument = option(argument)
    for text in [] if names is None else _texts(names, argument):
        pattern, bracket, inside = (part.strip() for part in text.strip().removeprefix("~").partition("["))
        if bracket and not inside.endswith("]"):
            raise ModelError(f"`{argument}` lists `{text}`, which lacks its closing bracket.")
        matches = _matches(pattern, known, inputs)
        if not matches:
            hint = did_you_mean(pattern, known) or f" Its {kind}s are: {listing(sorted(known), 12)}."
            problems.append(f"`{argument}` lists `{pattern}`, which is not a {kind} of the model.{hint}")
        chosen = left_out if text.strip().startswith("~") else taken
        chosen += [(name, inside[:-1].strip()) for name in matches]
    if problems and not (is_lenient and taken):
        raise ModelError(problems[0])
    for problem in problems:
        warn(f"{problem} It is left out.")
    taken = taken or [(name, "") for name in default]
    taken = [(name, inside) for name, inside in taken if (name, "") not in left_out]
    if names is not None and not taken:
        raise ModelError(f"`{argument}` leaves every {kind} out. Name at least one without `~`.")
    return Choice(taken, left_out)


def one_node(
    text: str, known: Collection[str], argument: str = "node", kind: str = "node"
) -> tuple[str, str]:
    """Return the variable that `text` names, and the text between its brackets. Several are an error."""
    choice = read_choice([text], known, (), argument, kind)
    if len(choice.taken) > 1:
        raise ModelError(f"`{argument}` must name one variable, but `{text}` matches several.")
    return choice.taken[0]


def _texts(names: object, argument: str) -> list[str]:
    if isinstance(names, str):
        texts = _REQUEST.findall(names)
    else:
        texts = list(names) if isinstance(names, Iterable) else []
    if not texts or not all(isinstance(text, str) for text in texts):
        raise ValueError(f'{argument} must name at least one node, as in ["a", "b"]; it is {names!r}.')
    return texts


def _matches(pattern: str, known: Collection[str], inputs: Collection[str]) -> list[str]:
    if "*" not in pattern:
        return [pattern] if pattern in known else []
    return [name for name in known if fnmatchcase(name, pattern) and name not in inputs]


def variables_of(model: Model) -> list[str]:
    """The model's nodes in the order of its text, and then its other data."""
    targets = (relation.target.text for relation, _ in relations_in(model.program.model))
    return list(dict.fromkeys([*targets, *model.data]))


def plain_inputs(model: Model) -> set[str]:
    """The data that the model only reads."""
    return model.data.keys() - targets_in(model.program.model)


def read_params(model: Model, params: object) -> Choice:
    """Read the `params` argument: the nodes to monitor."""
    known = variables_of(model)
    # Books give one list of names to several models, which R2jags allows.
    choice = read_choice(
        _texts(params, "params"),
        [*known, DEVIANCE],
        (),
        "params",
        is_lenient=True,
        inputs=plain_inputs(model),
    )
    if OWN_DEVIANCE in known:
        taken = [(OWN_DEVIANCE if name == DEVIANCE else name, inside) for name, inside in choice.taken]
        choice = Choice(taken, choice.left_out)
    for name, _ in choice.taken:
        if model.graph and name != DEVIANCE and name not in model.graph.shapes:
            raise ModelError(
                f"`{option('params')}` lists `{name}`, but the loop that defines it is empty. Check its "
                "limits."
            )
    return choice


def as_params(requests: Requests) -> list[str]:
    """Write the requests as a list of names that `params` accepts."""
    return [
        f"~{name}[{inside[1:]}]" if inside.startswith("~") else f"{name}[{inside}]"
        for name, texts in requests.items()
        for inside in texts
    ]


@dataclass(frozen=True, eq=False)
class Selection:
    """The smallest box of a variable that holds the requested cells."""

    shape: tuple[int, ...]
    # For each axis, the positions from 0 that the box takes.
    positions: list[IntArray]
    # Which of the box's cells were asked for.
    wanted: BoolArray

    @property
    def cells(self) -> IntArray:
        return np.ravel(np.ravel_multi_index(np.ix_(*self.positions), self.shape) if self.shape else 0)

    @property
    def is_whole(self) -> bool:
        return self.wanted.shape == self.shape and bool(self.wanted.all())


@dataclass(frozen=True, eq=False)
class CellFinder:
    """Finds a variable's cells from subscripts, which may be positions or labels."""

    name: str
    shape: tuple[int, ...]
    labels: Sequence[pd.Index | None]
    # A number that is both a label and a position means the label in results, and the position in BUGS.
    prefers_labels: bool = True

    @classmethod
    def of(cls, model: Model, name: str, shape: tuple[int, ...], prefers_labels: bool = True) -> "CellFinder":
        return cls(
            name, shape, [model.labels.get((name, axis)) for axis in range(len(shape))], prefers_labels
        )

    def cells(self, inside: str) -> IntArray:
        """The cells that the text between a request's brackets asks for, in C order."""
        shape = self.shape or (1,)
        chosen = [
            self._positions(axis, text, shape[axis]) for axis, text in enumerate(self.subscripts(inside))
        ]
        return np.ravel(np.ravel_multi_index(np.ix_(*chosen), shape))

    def mask(self, requests: Iterable[str]) -> BoolArray:
        wanted = np.zeros(self.shape, dtype=bool)
        for request in requests:
            wanted.flat[self.cells(request.removeprefix("~"))] = not request.startswith("~")
        if not wanted.any():
            raise ModelError(f"Every cell of `{self.name}` is left out. Drop it, or a name with `~`.")
        return wanted

    def selection(self, requests: Iterable[str]) -> Selection:
        wanted = self.mask(requests)
        if not self.shape:
            return Selection((), [], wanted)
        positions = [np.flatnonzero(any_at_each_position(wanted, axis)) for axis in range(len(self.shape))]
        return Selection(self.shape, positions, wanted[np.ix_(*positions)])

    def subscripts(self, inside: str) -> list[str]:
        """Split the text between brackets into one subscript for each axis. A label may hold commas."""
        rank = max(1, len(self.shape))
        pieces = inside.split(",") if inside.strip() else [""] * rank
        found: list[str] = []
        while pieces and len(found) < rank:
            spare = len(pieces) - (rank - len(found))
            joins = (
                n for n in range(spare + 1, 1, -1) if _comma_joined(pieces[:n]) in self.by_label[len(found)]
            )
            count = next(joins, 1)
            found.append(_comma_joined(pieces[:count]))
            pieces = pieces[count:]
        if pieces or len(found) < rank:
            raise ModelError(
                f"`{self.name}[{inside}]` has {inside.count(',') + 1} subscript(s), "
                f"but `{self.name}` has the shape {self.shape}."
            )
        return found

    @cached_property
    def by_label(self) -> list[dict[str, int]]:
        """For each axis, the position of each label."""
        return [
            {_comma_joined(text.split(",")): at for at, text in enumerate(label_texts(labels[:length]))}
            if labels is not None and tells_cells_apart(labels)
            else {}
            for labels, length in zip(self.labels, self.shape, strict=True)
        ] or [{}]

    def _positions(self, axis: int, text: str, length: int) -> IntArray:
        """The positions, from 0, that one subscript asks for: a number or range as in BUGS, or a label."""
        if not text:
            return np.arange(length)
        by_label = self.by_label[axis]
        if self.prefers_labels and text in by_label:
            return np.array([by_label[text]])
        if span := _RANGE.fullmatch(text):
            first = span[1]
            last = span[2] or span[1]
            if 1 <= int(first) <= int(last) <= length:
                return np.arange(int(first) - 1, int(last))
            if first in by_label and by_label.get(last, -1) >= by_label[first]:
                return np.arange(by_label[first], by_label[last] + 1)
        if text in by_label:
            return np.array([by_label[text]])
        labels = list(by_label)
        advice = f", or a label: {listing(labels)}" if labels else ""
        raise ModelError(
            f"`{self.name}` has no cell {text} on axis {axis + 1}.{did_you_mean(text, labels[:2000])} "
            f"Ask for positions from 1 to {length}, a range such as 1:3{advice}."
        )


def _comma_joined(pieces: Iterable[str]) -> str:
    """Join the pieces with commas, without the spaces around them."""
    return ",".join(piece.strip() for piece in pieces)


def selection_of(model: Model, name: str, requests: Iterable[str], shape: tuple[int, ...]) -> Selection:
    """Return the cells of a variable that `params` monitors."""
    return CellFinder.of(model, name, shape, prefers_labels=False).selection(requests)
