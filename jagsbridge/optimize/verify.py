"""The proof, before any sampling, that a rewritten model has the original's posterior."""

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import Values
from jagsbridge.model.graph import Graph
from jagsbridge.model.plan import translated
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
            # A slight monotone shrinking keeps cells in order, and proportions and matrices valid.
            cells, noise = graph.parameter_cells[name], 0.002 * rng.random((3, N_PROBES, 1))
            x, is_free = probes[:, cells], name not in limited
            probes[:, cells] = x * (1 - noise[0] - is_free * noise[1] * np.tanh(x) ** 2) + is_free * noise[
                2
            ] * (x == 0)
        extended[name] = np.concatenate([values, probes])
    return extended


def is_equivalent(original: Graph, version: Version) -> bool:
    """The log-likelihoods differ by one constant at every probe, and so do the log priors."""
    probes = {name: values[-N_PROBES:] for name, values in version.point.items()}
    originals = translated(probes, version.graph, original)
    for density in (Graph.log_likelihood, Graph.log_prior):
        before, after = density(original, originals), density(version.graph, probes)
        scale = np.abs(before).max() + np.abs(after).max() + 1
        if not (np.isfinite(scale) and np.ptp(before - after) <= _TOLERANCE * scale):
            return False
    return True
