"""Give JAGS, as data, the binary latent states that the observations leave no doubt about.

A count above 0 rules out a 0 among the factors of its probability or mean: a site with a detection is
occupied, and a caught animal was alive, then and before. Such states need no updates, and their rows merge.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jagsbridge.arrays import IntArray
from jagsbridge.bugs.tree import Call, Expression, Name
from jagsbridge.errors import listing
from jagsbridge.model.evaluate import Block
from jagsbridge.model.graph import Graph, select
from jagsbridge.optimize.draft import Version


def settle_states(version: Version) -> Version:
    graph = version.graph
    binary = [block for block in graph.parameters if block.family == "dbern"]
    if not binary:
        return version
    unsettled, settled = graph.marks(binary), graph.marks()
    counts = (block for block in graph.observed if block.family in ("dbern", "dbin", "dpois"))
    masks = ((block, graph.scope(block).outcome()[0] > 0) for block in counts)
    positive = [block.take(mask) for block, mask in masks if mask.any()]
    while positive:
        fresh = graph.marks()
        for block in positive:
            for name, cells in _factors(graph, block, block.stochastic.arguments[0]):
                fresh[name][cells] = unsettled[name][cells]
        positive = select(binary, fresh)
        for block in positive:
            unsettled[block.name][block.target], settled[block.name][block.target] = False, True
    names = [name for name, flags in settled.items() if flags.any()]
    if not names:
        return version
    data = dict(version.data)
    for name in names:
        data[name] = np.where(settled[name].reshape(graph.shapes[name]), 1.0, data.get(name, np.nan))
    count = sum(settled[name].sum() for name in names)
    note = f"Fixed the {count:,} states of {listing(names)} that the data settle."
    return replace(version.restated(version.program.model, data, note), keeps_deviance=False)


def _factors(graph: Graph, block: Block, expression: Expression) -> Iterator[tuple[str, IntArray]]:
    """The cells that the expression is a multiple of."""
    match expression:
        case Call("*", factors):
            for factor in factors:
                yield from _factors(graph, block, factor)
        case Name(name) if expression in block.cells:
            yield name, block.cells[expression]
            read = {name: np.zeros(graph.known[name].shape[1], dtype=bool)}
            read[name][block.cells[expression]] = True
            for stage in graph.formulas:
                if name in stage.names and not stage.is_recursive:
                    for source in select(stage.blocks, read):
                        if source.target.shape[1] == 1:
                            yield from _factors(graph, source, source.expression)
