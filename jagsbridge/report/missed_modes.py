"""The modes with real mass that the search found, and that the draws miss."""

from dataclasses import replace

from jagsbridge.model.model import Model
from jagsbridge.posterior.record import Record
from jagsbridge.report.unkept import node_name

_MOST_DRAWS = 3000


def missed_modes(record: Record, model: Model) -> list[str]:
    """A clause for each such mode, which says where it is."""
    if (rivals := record.rivals) is None or model.graph is None:
        return []
    sample, scalars = record.sample(model.graph, quietly=True).thinned_to(_MOST_DRAWS), rivals.scalars
    variables = {name: sample.variables[name] for name in set(scalars.names.tolist())}
    draws, clauses = replace(sample, variables=variables).values(slice(None)), []
    for mode, scalar, visits in rivals.missed(draws):
        value = scalars.natural(rivals.centres)[mode, scalar]
        name = node_name(model, *scalars.nodes[scalar])
        clauses.append(
            f"roughly {rivals.shares[mode]:.0%} of the posterior lies where {name} is about {value:.3g}, "
            f"but only {visits:.1%} of the draws do"
        )
    return clauses
