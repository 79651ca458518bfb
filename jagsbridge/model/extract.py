"""A small graph of only the cells that a few others depend on."""

from dataclasses import replace

import numpy as np

from jagsbridge.arrays import Cells, Masks
from jagsbridge.bugs.tree import Name, inputs_of, walk
from jagsbridge.model.graph import Graph, select


def extract(graph: Graph, roots: Masks) -> tuple[Graph, Cells]:
    """The graph that leads to the roots, with its cells numbered anew; and the old number of each."""
    masks = graph.ancestry(roots)
    plates = select(graph.plates, masks)
    for plate in plates:
        masks[plate.name][plate.target] = True
        for part in walk(*inputs_of(plate.relation)):
            # A reference that is located at each draw, or only measured, needs its whole array.
            if isinstance(part, Name) and part not in plate.cells and part.text not in plate.counters:
                masks[part.text][:] = True
    cells = {name: np.flatnonzero(mask) for name, mask in masks.items() if mask.any()}
    renumbered = [
        replace(
            plate,
            cells={
                reference: cells[reference.text].searchsorted(old) for reference, old in plate.cells.items()
            },
            reads=[(reference, cells[reference.text].searchsorted(old)) for reference, old in plate.reads],
        )
        for plate in plates
    ]
    known = {name: graph.known[name][:, kept] for name, kept in cells.items()}
    return Graph(graph.shapes, known, renumbered), cells
