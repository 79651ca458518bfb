"""The proof, before any sampling, that a rewritten model has the original's posterior."""

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import Values
from jagsbridge.model.graph import Graph
from jagsbridge.optimize.draft import Version

N_PROBES = 3
_TOLERANCE = 1e-9


def with_probes(graph: Graph, point: Values, rng: Generator) -> Values:
    """The chains' starts, followed by points near them at which to compare densities."""
    fixed = {
        b.name for b in graph.blocks if b.is_random and (b.distribution.discrete or b.distribution.degenerate)
    }
    fixed |= {block.name for block in graph.observed}
    limited = {
        block.name
        for block in graph.parameters
        if block.distribution.rank == 2 or block.distribution.open_ends
    }
    extended = {}
    for name, values in point.items():
        probes = values[np.arange(N_PROBES) % len(values)]
        if name not in fixed:
            # Shrinking keeps proportions, precisions and matrices valid, and 0 needs a nudge.
            probes = probes * (1 - 0.003 * rng.random((N_PROBES, 1 if name in limited else probes.shape[1])))
            probes += 0 if name in limited else (probes == 0) * 1e-3 * rng.random(probes.shape)
        extended[name] = np.concatenate([values, probes])
    return extended


def is_equivalent(original: Graph, version: Version) -> bool:
    """The log-likelihoods differ by one constant at every probe, and so do the log priors."""
    graph = version.graph
    values = graph.complete(version.point, original.parameter_cells)
    size = max(len(found) for found in version.point.values())
    probes = {
        name: np.broadcast_to(values[name], (size, values[name].shape[1]))[-N_PROBES:]
        for name in original.parameter_cells
    }
    for density in (Graph.log_likelihood, Graph.log_prior):
        before, after = np.broadcast_arrays(
            density(original, probes), density(graph, version.point)[-N_PROBES:]
        )
        scale = np.abs(before).max() + np.abs(after).max() + 1
        if not (np.isfinite(scale) and np.ptp(before - after) <= _TOLERANCE * scale):
            return False
    return True
