"""A model's text with other priors."""

from collections.abc import Mapping
from dataclasses import replace

from jagsbridge.bugs.parser import parse_distribution
from jagsbridge.bugs.printer import expression_text, program_text
from jagsbridge.bugs.source import Source
from jagsbridge.bugs.tree import Relation, Stochastic, map_relations, random_relations
from jagsbridge.errors import ModelError, did_you_mean, listing
from jagsbridge.model.model import Model


def with_priors(model: Model, label: str, priors: Mapping[str, str]) -> Source:
    """`priors` maps a variable, or a target as the model writes it (`b[1]`), to a distribution."""
    if not isinstance(priors, Mapping) or not all(isinstance(text, str) for text in priors.values()):
        raise ValueError(
            f'Each alternative maps nodes to priors, as in {{"{label}": {{"tau": "dgamma(1, 1)"}}}}.'
        )
    replacements = {name.replace(" ", ""): parse_distribution(text) for name, text in priors.items()}

    def spellings(relation: Relation) -> tuple[str, str]:
        return expression_text(relation.target).replace(" ", ""), relation.target.text

    known = {
        spelling for relation in random_relations(model.program.model) for spelling in spellings(relation)
    }
    for name in replacements:
        if name not in known:
            hint = did_you_mean(name, known) or f" These have: {listing(sorted(known), 12)}."
            raise ModelError(f"In the alternative {label!r}, `{name}` has no prior in the model.{hint}")

    def change(relation: Relation) -> Relation:
        found = [replacements[spelling] for spelling in spellings(relation) if spelling in replacements]
        return (
            replace(found[0], target=relation.target)
            if found and isinstance(relation, Stochastic)
            else relation
        )

    program = replace(model.program, model=map_relations(model.program.model, change))
    return Source(program_text(program), f"the model for {label!r}")
