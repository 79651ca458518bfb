"""A model bound to its data, and how to name its cells in the user's terms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from jagsbridge.arrays import IntArray
from jagsbridge.bugs.source import Source
from jagsbridge.bugs.tree import Program, random_relations
from jagsbridge.data.variable import Variable, place_text, row_text
from jagsbridge.errors import ModelError, listing, option
from jagsbridge.model.axes import Axes, Axis
from jagsbridge.model.evaluate import Plate, Shapes
from jagsbridge.model.graph import Graph
from jagsbridge.model.labels import shown_labels


@dataclass(frozen=True, eq=False)
class Model:
    """A program with its data, their labels, and the graph that they make together."""

    source: Source
    # Without its data block, once that has been run.
    program: Program
    # What the program uses: the user's variables, inferred loop limits and the data block's results.
    data: dict[str, Variable]
    axes: Axes
    # None when the evaluator does not support the model; `unsupported` then says why.
    graph: Graph | None = None
    unsupported: str = ""

    def graph_for(self, feature: str) -> Graph:
        """Return the graph, or raise an error that says why `feature` is not available without one."""
        if self.graph is None:
            raise ModelError(
                f"{feature} is not available, since jagsbridge cannot evaluate this model: "
                f"{self.unsupported}. Define the nodes that you need in the model, and list them in "
                f"`{option('params')}`."
            )
        return self.graph

    @cached_property
    def responses(self) -> list[str]:
        """The stochastic variables that have data in cells that a distribution covers."""
        if self.graph:
            return list(dict.fromkeys(plate.name for plate in self.graph.observed))
        random = (relation.target.text for relation in random_relations(self.program.model))
        return [
            name
            for name in dict.fromkeys(random)
            if name in self.data and not np.isnan(self.data[name].values).all()
        ]

    @property
    def shapes(self) -> Shapes:
        if self.graph:
            return self.graph.shapes
        return {name: variable.values.shape for name, variable in self.data.items()}

    @cached_property
    def labels(self) -> dict[Axis, pd.Index]:
        return shown_labels(self.axes, self.shapes)

    def at(self, plate: Plate) -> str:
        """Quote the plate's line, to open a message."""
        return self.source.at(plate.relation.line)

    def place(self, name: str, cell: int) -> str:
        """Where a cell is, such as "row 'plot-7'"; empty for a scalar."""
        shape = self.shapes[name]
        return place_text([self.axes.rows.get((name, axis)) for axis in range(len(shape))], shape, cell)

    def label(self, name: str, axis: int, position: int) -> str:
        """Return the name that messages give to a row or column: its label, or its number."""
        return row_text(self.axes.rows.get((name, axis)), position)

    def within(self, name: str, cell: int) -> str:
        """Return where a cell is, as a phrase to follow its value: " in row 3"; empty for a scalar."""
        return f" in {place}" if (place := self.place(name, cell)) else ""

    def others(self, name: str, cells: IntArray) -> str:
        """Return a sentence such as " 2 more rows are like it: 4, 9.", on all but the first of the cells."""
        if len(cells) < 2:
            return ""
        is_vector = len(self.shapes[name]) == 1
        shown = [
            self.label(name, 0, cell) if is_vector else f"({self.place(name, cell)})" for cell in cells[1:4]
        ]
        kind = ("row" if is_vector else "cell") + (" is" if len(cells) == 2 else "s are")
        return f" {len(cells) - 1:,} more {kind} like it: {listing(shown, total=len(cells) - 1)}."
