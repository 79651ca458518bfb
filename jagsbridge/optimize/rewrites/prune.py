"""Take out of JAGS whatever no likelihood depends on. The evaluator works it out afterwards."""

from jagsbridge.errors import listing
from jagsbridge.model.graph import marked_instances
from jagsbridge.optimize.draft import Draft, Version


def drop_unneeded(version: Version) -> Version:
    graph, draft = version.graph, Draft(version)
    idle = (block for block in graph.blocks if not marked_instances(block, graph.informative).all())
    if names := list(dict.fromkeys(block.name for block in idle if block.name not in version.kept)):
        draft.notes.append(f"Left out of JAGS, since no likelihood depends on them: {listing(names, 8)}.")
    return draft.finish()
