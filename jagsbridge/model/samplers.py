"""Which of the glm module's block samplers are exact for a model."""

import numpy as np

from jagsbridge.bugs.tree import Program, Stochastic, ancestors_of, names_in, random_relations
from jagsbridge.model.evaluate import Block
from jagsbridge.model.graph import Graph
from jagsbridge.model.vocabulary import ALIASES

# Holmes-Held takes only Bernoulli outcomes, which glm::Generic samples exactly and about twice as fast.
SLOW = ("glm::Holmes-Held",)
BLOCK_SAMPLERS = (*SLOW, "glm::Generic")
# Above this, and for every Poisson outcome, glm::Generic approximates, and is biased under overdispersion.
MOST_EXACT_TRIALS = 19


def samplers_to_avoid(program: Program, graph: Graph | None) -> tuple[str, ...]:
    random = random_relations(program.model)
    if graph is None:
        suspects, unknown = random, random
    else:
        suspects = [
            block.stochastic
            for block in graph.blocks
            if block.is_random and not _has_few_trials(graph, block)
        ]
        unknown = [block.stochastic for block in graph.parameters]
    counts = [relation.arguments[0] for relation in suspects if family(relation) in ("dpois", "dbin")]
    # The module samples only nodes with normal priors, so a count that has none among its parents is safe.
    normal = {
        relation.target.text for relation in unknown if relation.distribution.startswith(("dnorm", "dmnorm"))
    }
    parents = ancestors_of(names_in(*counts), program.model, through_random=False)
    return BLOCK_SAMPLERS if normal & parents else SLOW


def family(relation: Stochastic) -> str:
    return ALIASES.get(relation.distribution, relation.distribution)


def _has_few_trials(graph: Graph, block: Block) -> bool:
    if family(block.stochastic) != "dbin":
        return False
    return bool(np.all(graph.scope(block).value(block.stochastic.arguments[1]) <= MOST_EXACT_TRIALS))
