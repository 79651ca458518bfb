"""The draws of every parameter, as the evaluator takes them."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.errors import warn
from jagsbridge.memory import check_room
from jagsbridge.model.graph import Graph
from jagsbridge.posterior.labelling import public_name
from jagsbridge.posterior.record import Hidden, Record


@dataclass(frozen=True, eq=False)
class Sample:
    graph: Graph
    n_chains: int
    # The draws' numbers within their chain.
    draws: range
    variables: Mapping[str, Hidden]

    def __len__(self) -> int:
        return self.n_chains * len(self.draws)

    def thinned_to(self, most: int) -> "Sample":
        step = -(-len(self) // most)
        variables = {
            name: Hidden(found.cells, found.draws[:, ::step]) for name, found in self.variables.items()
        }
        return Sample(self.graph, self.n_chains, self.draws[::step], variables)

    def values(self, rows: slice | IntArray) -> Values:
        """Some draws, counted through the chains one after another."""
        chains, draws = np.divmod(np.arange(len(self))[rows], len(self.draws))
        values = {}
        for name, variable in self.variables.items():
            values[name] = found = variable.draws[chains, draws]
            if found.shape[1] < self.graph.known[name].shape[1]:
                values[name] = np.repeat(self.graph.known[name], len(found), axis=0)
                values[name][:, variable.cells] = found
        return values

    def batches(
        self, wanted: Collection[str], rng: Generator | None = None
    ) -> Iterator[tuple[slice, Values]]:
        """The values of `wanted` and all that leads to them. With `rng`, nodes with no draws get some."""
        for rows in self.graph.batches(len(self), wanted, simulating=rng is not None):
            given = self.values(rows)
            if rng is None:
                yield rows, self.graph.complete(given, wanted)
            else:
                yield rows, self.graph.simulate(given, rng, rows.stop - rows.start, wanted)

    def gather(
        self, wanted: Collection[str], compute: Callable[[Values, int], Values], rng: Generator | None = None
    ) -> Values:
        """Results of each batch of draws, as (chain, draw, cell). `compute` also gets the batch's size."""
        results: Values = {}
        for rows, values in self.batches(wanted, rng):
            for name, found in compute(values, rows.stop - rows.start).items():
                if name not in results:
                    check_room(8 * self.n_chains * found.shape[1], len(self.draws))
                    results[name] = np.empty((len(self), found.shape[1]))
                results[name][rows] = found
        return {name: found.reshape(self.n_chains, len(self.draws), -1) for name, found in results.items()}


def flat(draws: FloatArray) -> FloatArray:
    return draws.reshape(*draws.shape[:2], -1)


def sample_of(record: Record, graph: Graph) -> Sample:
    every, posterior = record.hidden_every, record.posterior
    if every > 1:
        warn(
            f"To bound memory, this fit holds all its latent nodes for only 1 draw in {every}, "
            "and those draws are used."
        )
    variables = dict(record.hidden)
    for name in {block.name for block in graph.latent} & record.requests.keys():
        draws = flat(posterior.variables[public_name(name)].values)[:, ::every]
        if draws.shape[2] < graph.known[name].shape[1]:
            continue
        if not np.isnan(draws[0][:, graph.marks(graph.latent)[name]]).any():
            variables[name] = Hidden(np.arange(draws.shape[2]), draws)
        elif name in graph.parameter_cells and name not in variables:
            # Ctrl-C came before its other cells were drawn.
            variables[name] = Hidden(cells := graph.parameter_cells[name], draws[..., cells])
    return Sample(graph, posterior.sizes["chain"], range(0, record.n_draws, every), variables)
