"""A scale that the data drive to 0, as equal values do under a normal or a t."""

import numpy as np

from jagsbridge.model.evaluate import Plate
from jagsbridge.model.model import Model


def collapse_message(model: Model, plate: Plate) -> str:
    """Empty unless the observations have a centre and a precision, and most of them are equal."""
    if plate.distribution.locations != (0,) or plate.distribution.rank:
        return ""
    values, counts = np.unique(
        model.graph_for("Checking").known[plate.name][0, plate.target], return_counts=True
    )
    if counts.max() < 2 or 2 * counts.max() <= plate.size:
        return ""
    return (
        f"The scale of `{plate.name}` has collapsed to 0: {counts.max():,} of its {plate.size:,} values are "
        f"{values[counts.argmax()]:g}, and {plate.family} fits them ever better as it narrows. Keep its sd "
        "above the data's rounding error, as `sigma ~ dunif(0.3, 100)` does for whole numbers."
    )
