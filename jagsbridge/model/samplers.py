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


def family(relation: Stochastic) -> str:
    return ALIASES.get(relation.distribution, relation.distribution)


def is_normal(relation: Stochastic) -> bool:
    """The glm module samples only nodes with these priors."""
    return relation.distribution in ("dnorm", "dmnorm", "dmnorm.vcov")


def samplers_to_avoid(program: Program, graph: Graph | None) -> tuple[str, ...]:
    suspects = unknown = random_relations(program.model)
    if graph:
        suspects = [b.stochastic for b in graph.blocks if b.is_random and not _has_few_trials(graph, b)]
        unknown = [block.stochastic for block in graph.parameters]
    counts = [relation.arguments[0] for relation in suspects if family(relation) in ("dpois", "dbin")]
    parents = ancestors_of(names_in(*counts), program.model, through_random=False)
    is_approximate = any(is_normal(relation) and relation.target.text in parents for relation in unknown)
    return BLOCK_SAMPLERS if is_approximate else SLOW


def _has_few_trials(graph: Graph, block: Block) -> bool:
    if family(block.stochastic) != "dbin":
        return False
    return bool(np.all(graph.scope(block).value(block.stochastic.arguments[1]) <= MOST_EXACT_TRIALS))
