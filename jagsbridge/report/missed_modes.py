"""The modes with real mass that the search found, and that the draws miss."""

from dataclasses import replace

import numpy as np

from jagsbridge.errors import option
from jagsbridge.model.model import Model
from jagsbridge.modes.rivals import Rivals
from jagsbridge.posterior.draws import Sample
from jagsbridge.report.unkept import node_name

_MOST_DRAWS = 3000


@np.errstate(all="ignore")
def missed_modes(rivals: Rivals, sample: Sample, model: Model) -> tuple[str, ...]:
    """A sentence on the heaviest mode that the draws miss, if they miss any."""
    scalars = rivals.scalars
    variables = {name: sample.variables[name] for name in set(scalars.names.tolist())}
    draws = replace(sample, variables=variables).thinned_to(_MOST_DRAWS).values(slice(None))
    if not (missed := rivals.missed(draws)):
        return ()
    mode, scalar, visits = missed[0]
    name, value = node_name(model, *scalars.nodes[scalar]), scalars.natural(rivals.centres)[mode, scalar]
    return (
        f"The chains miss a mode: roughly {rivals.shares[mode]:.0%} of the posterior lies where {name} is "
        f"about {value:.3g}, but {visits:.1%} of the draws do. If such values are not plausible, rule them "
        f"out with a firmer prior. If they are, start some chains there with `{option('inits')}`.",
    )
