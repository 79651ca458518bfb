"""The user's initial values, in whichever form they came, as one row of cells per chain."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import Arrays, FloatArray, IntArray
from jagsbridge.bugs.tree import Name, targets_in
from jagsbridge.data.sources import gather
from jagsbridge.data.variable import Variable
from jagsbridge.errors import DataError, did_you_mean, option, warn
from jagsbridge.model.checks.values import check_values
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, where
from jagsbridge.model.model import Model


def read_inits(
    model: Model, inits: Any, listed: Sequence[object], n_chains: int, rng: Generator
) -> list[Arrays]:
    """Return each chain's initial values in the variables' own shapes, with NaN for what is left open."""
    if inits is None:
        sources: list[Any] = [*listed, *[None] * n_chains][:n_chains]
    elif callable(inits):
        sources = [_call(inits, chain, rng) for chain in range(n_chains)]
    else:
        sets = sets_in(inits)
        if len(sets) not in (1, n_chains):
            raise ValueError(
                f"{option('inits')} lists {len(sets)} sets of values for {n_chains} chains. Give one, or one "
                f"per chain, or set {option('n_chains')} to {len(sets)}."
            )
        sources = sets * (n_chains // len(sets))
    read: dict[int, Arrays] = {}
    for chain, source in enumerate(sources):
        if id(source) not in read:
            context = f"In the initial values of chain {chain + 1}, "
            read[id(source)] = _checked(model, gather(source, "inits"), context)
    return [read[id(source)] for source in sources]


def sets_in(inits: object) -> list[object]:
    """Each set of values that was given. A WinBUGS file may hold one for each chain."""
    if isinstance(inits, list | tuple):
        return [
            found
            for item in inits
            for found in (sets_in(item) if isinstance(item, str | os.PathLike) else [item])
        ]
    if isinstance(inits, str | os.PathLike):
        from jagsbridge.data.files import read_chains

        return read_chains(inits)
    return [inits]


def _call(function: Callable[..., Any], chain: int, rng: Generator) -> Any:
    """Call the user's inits function with whichever of `chain` and `rng` it takes."""
    offered = {"chain": chain, "rng": rng}
    signature = inspect.signature(function)
    takes_any = any(found.kind == found.VAR_KEYWORD for found in signature.parameters.values())
    arguments = {name: value for name, value in offered.items() if takes_any or name in signature.parameters}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise ValueError(f"An inits function may take only `chain` and `rng`, by name: {error}.") from None
    return function(**arguments)


def _checked(model: Model, inputs: Mapping[str, Variable], context: str) -> Arrays:
    """One chain's values for the model's nodes, checked against their distributions."""
    nodes = targets_in(model.program.model)
    values = {}
    if model.graph:
        nodes &= model.graph.shapes.keys()
    for name in inputs:
        if name in (".RNG.seed", ".RNG.state"):
            warn(
                f"`{name}` in the initial values is ignored. Pass `{option('seed')}`, which gives each chain "
                "its own stream."
            )
        elif name in nodes:
            values[name] = _shaped(model, name, inputs[name], context) if model.graph else inputs[name].values
        elif name != ".RNG.name":
            warn(f"{context}`{name}` is not a node of the model, and is ignored.{did_you_mean(name, nodes)}")
    if values and model.graph:
        values = _through_copies(model.graph, values)
        known = model.graph.known
        given = {name: np.fmax(known[name], value.reshape(1, -1)) for name, value in values.items()}
        check_values(model, model.graph.complete(given), context)
    return values


def _shaped(model: Model, name: str, variable: Variable, context: str) -> FloatArray:
    """A node's initial values in its own shape and label order, with NaN in all but its latent cells."""
    graph = model.graph_for("Checking")
    shape = graph.shapes[name]
    values = variable.values
    if variable.levels is not None:
        raise DataError(f"{context}`{name}` is text or categorical. Give numbers.")
    if np.isnan(values).all():
        return np.full(shape, np.nan)
    if values.squeeze().shape != tuple(length for length in shape if length > 1):
        raise DataError(
            f"{context}`{name}` has the shape {values.shape}, but the node has the shape {shape}. "
            "Give a value, or NaN, for every cell."
        )
    for axis, own in enumerate(variable.axes):
        labels = model.axes.labels.get((name, axis))
        if variable.values.shape != shape or own is None or labels is None:
            continue
        if own.is_unique and set(own) == set(labels):
            values = values.take(own.get_indexer(labels), axis)
    values = values.ravel()
    computed = (plate for plate in graph.plates if not plate.is_random)
    fixed = graph.masks([*graph.observed, *computed])[name] & ~graph.masks(_copies(graph))[name]
    cells = np.flatnonzero(fixed & ~np.isnan(values) & (values != graph.known[name][0]))
    if cells.size:
        raise DataError(
            f"{context}`{name}` has a value{model.within(name, int(cells[0]))}, where it is observed or "
            "computed. Only unobserved nodes defined with `~` take one: leave it out, or put NaN."
            f"{model.others(name, cells)}"
        )
    return np.where(graph.masks([*graph.latent, *_copies(graph)])[name], values, np.nan).reshape(shape)


def _copies(graph: Graph) -> list[Plate]:
    """Return the nodes that are plain copies of latent ones, as in `n[i, 1] <- first[i]`."""
    is_latent = graph.masks(graph.latent)
    copies = (plate for plate in graph.plates if not plate.is_random and plate.expression in plate.cells)
    return where(copies, lambda plate: is_latent[_original(plate).text][_sources(plate)].all(axis=1))


def _original(copy: Plate) -> Name:
    assert isinstance(copy.expression, Name)
    return copy.expression


def _sources(copy: Plate) -> IntArray:
    cells = copy.cells[_original(copy)]
    return np.broadcast_to(cells.reshape(len(cells), -1), copy.target.shape)


def _through_copies(graph: Graph, values: Arrays) -> Arrays:
    """Move the values of plain copies to the nodes that they copy, unless those have values of their own.

    To JAGS a copy is just another name for the node.
    """
    moved = {name: own.copy() for name, own in values.items()}
    for copy in _copies(graph):
        if copy.name in values and not np.isnan(given := values[copy.name].ravel()[copy.target]).all():
            name = _original(copy).text
            source = moved.setdefault(name, np.full(graph.shapes[name], np.nan))
            present = source.flat[_sources(copy)]
            source.flat[_sources(copy)] = np.where(np.isnan(present), given, present)
            moved[copy.name].flat[copy.target] = np.nan
    return moved
