"""All the checks of a posterior, run so that none of them can fail the fit."""

import numpy as np

from jagsbridge.errors import log_setback
from jagsbridge.model.model import Model
from jagsbridge.posterior.record import Record
from jagsbridge.report.cautions.conflict import prior_conflicts
from jagsbridge.report.cautions.fixed_priors import FixedPriors
from jagsbridge.report.cautions.walls import (
    collapsed_scales,
    pressed_bounds,
    pressed_ceilings,
    pressed_constants,
)
from jagsbridge.structure.tricks import Trick

# Fewer draws cannot show a share of 5%, and more would add little but time.
_FEWEST_DRAWS, _MOST_DRAWS = 100, 1500


def cautions_for(record: Record, model: Model, tricks: list[Trick]) -> list[str]:
    """One sentence for each finding."""
    graph = model.graph
    if graph is None or not graph.parameters or record.cut_short:
        return []
    sample = record.sample(graph)
    if len(sample) < _FEWEST_DRAWS:
        return []
    fixed = FixedPriors(model, sample.thinned_to(_MOST_DRAWS))
    searches = (
        pressed_constants(model, sample, tricks),
        pressed_ceilings(model, sample),
        collapsed_scales(model, sample),
        pressed_bounds(fixed),
        prior_conflicts(fixed),
    )
    found: list[str] = []
    for search in searches:
        try:
            # The searches go to values where the model may be undefined.
            with np.errstate(all="ignore"):
                found += search
        except (NotImplementedError, ArithmeticError, ValueError) as error:
            # The draws must reach the user all the same.
            log_setback(f"A check of the posterior could not be made: {error!r}")
    return found
