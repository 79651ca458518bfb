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
    visits = np.bincount(rivals.nearest(draws), minlength=len(rivals.shares))
    if not len(missed := rivals.missed(visits / visits.sum())):
        return ()
    mode, usual = missed[0], visits.argmax()
    gaps = np.abs(rivals.centres[mode] - rivals.centres[usual]) / rivals.sds[[mode, usual]].min(axis=0)
    name = node_name(model, *scalars.nodes[gaps.argmax()])
    value = scalars.natural(rivals.centres)[mode, gaps.argmax()]
    first_image = rivals.images[mode]
    share = rivals.shares[first_image] / np.count_nonzero(rivals.images == first_image)
    return (
        f"The chains miss a mode: roughly {share:.0%} of the posterior lies where {name} is about "
        f"{value:.3g}, but {visits[mode] / visits.sum():.1%} of the draws do. If such values are not "
        f"plausible, rule them out with a firmer prior. If they are, start some chains there with "
        f"`{option('inits')}`.",
    )
