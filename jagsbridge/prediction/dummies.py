"""What may be predicted in a model with a zeros or ones trick, whose dummy is not data."""

from jagsbridge.errors import ModelError
from jagsbridge.model.model import Model
from jagsbridge.prediction.simulate import Names, requested_names
from jagsbridge.structure.tricks import Trick


def without_dummies(model: Model, tricks: list[Trick], var_names: Names) -> Names:
    """The names to predict: by default the real responses. To ask for a dummy is an error."""
    if not tricks:
        return var_names
    dummies = {trick.plate.name: trick for trick in tricks}
    names = requested_names(model, var_names)
    if var_names is None:
        names = [name for name in names if name not in dummies] or list(dummies)
    if trick := next((dummies[name] for name in names if name in dummies), None):
        raise ModelError(
            f"{model.at(trick.plate)}: `{trick.plate.name}` is the dummy of a {trick.title}, which gives a "
            "density but no way to draw from it. Name other nodes in the `var_names` of predict, or write "
            "the data with a distribution of their own."
        )
    return names


def check_prior_can_be_drawn(model: Model, tricks: list[Trick]) -> None:
    if trick := next((trick for trick in tricks if trick.is_prior), None):
        raise ModelError(
            f"{model.at(trick.plate)}: this {trick.title} is part of the prior, and gives no way to draw "
            "from it. To sample the prior, run jags with the response missing."
        )
