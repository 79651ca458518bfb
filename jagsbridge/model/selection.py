"""The nodes and parts of nodes that the user asked to keep."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from jagsbridge.arrays import BoolArray, IntArray
from jagsbridge.bugs.tree import targets_in
from jagsbridge.errors import ModelError, did_you_mean, listing
from jagsbridge.model.checks.structure import any_at_each_position
from jagsbridge.model.model import Model
from jagsbridge.model.reading import DEVIANCE, OWN_DEVIANCE

# For each variable, the texts between the brackets of its requests; "" asks for all of it.
type Requests = dict[str, list[str]]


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


def read_params(model: Model, params: object) -> Requests:
    if isinstance(params, str):
        texts = re.findall(r"[^\s,\[]+(?:\s*\[[^\]]*\]?)?", params)
    else:
        texts = list(params) if isinstance(params, Iterable) else []
    if not texts or not all(isinstance(text, str) for text in texts):
        raise ValueError(f'params must name at least one node to keep, as in ["a", "b"]; it is {params!r}.')
    known = targets_in(model.program.model) | model.data.keys()
    requests: Requests = {}
    for text in texts:
        name, bracket, inside = (part.strip() for part in text.partition("["))
        if name == DEVIANCE and OWN_DEVIANCE in known:
            name = OWN_DEVIANCE
        if name not in known and name != DEVIANCE:
            nodes = sorted(targets_in(model.program.model))
            hint = did_you_mean(name, known) or f" Its nodes are: {listing(nodes, 12)}."
            raise ModelError(f"`params` lists `{name}`, which is not a node of the model.{hint}")
        if bracket and not inside.endswith("]"):
            raise ModelError(f"`params` lists `{text}`, which lacks its closing bracket.")
        if model.graph and name != DEVIANCE and name not in model.graph.shapes:
            raise ModelError(
                f"`params` lists `{name}`, but the loop that defines it is empty. Check its limits."
            )
        requests.setdefault(name, []).append(inside[:-1])
    return requests


def as_params(requests: Requests) -> list[str]:
    return [f"{name}[{inside}]" if inside else name for name, texts in requests.items() for inside in texts]


def selection_of(model: Model, name: str, requests: Iterable[str], shape: tuple[int, ...]) -> Selection:
    wanted = np.zeros(shape or 1, dtype=bool)
    for request in requests:
        subscripts = request.split(",") if request.strip() else [""] * wanted.ndim
        if len(subscripts) != wanted.ndim:
            raise ModelError(
                f"`{name}[{request}]` has {len(subscripts)} subscript(s), but `{name}` has the shape {shape}."
            )
        chosen = [
            _positions(model, name, axis, text.strip(), wanted.shape[axis])
            for axis, text in enumerate(subscripts)
        ]
        wanted[np.ix_(*chosen)] = True
    if not shape:
        return Selection((), [], wanted.reshape(()))
    positions = [np.flatnonzero(any_at_each_position(wanted, axis)) for axis in range(len(shape))]
    return Selection(shape, positions, wanted[np.ix_(*positions)])


def _positions(model: Model, name: str, axis: int, text: str, length: int) -> IntArray:
    """The positions, from 0, that one subscript asks for: a number or range as in BUGS, or a label."""
    if not text:
        return np.arange(length)
    if span := re.fullmatch(r"(\d+)(?:\s*:\s*(\d+))?", text):
        first, last = int(span[1]), int(span[2] or span[1])
        if 1 <= first <= last <= length:
            return np.arange(first - 1, last)
    labels = model.axes.labels.get((name, axis))
    if labels is not None and (found := np.flatnonzero(labels[:length].astype(str) == text)).size:
        return found
    raise ModelError(
        f"`{name}` has no cell {text} on axis {axis + 1}. Ask for positions from 1 to {length}, "
        "a range such as 1:3, or a label."
    )
