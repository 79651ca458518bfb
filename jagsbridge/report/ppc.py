"""A posterior predictive test: the Bayesian p-value and c-hat."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray
from jagsbridge.errors import ModelError, listing, warn
from jagsbridge.model.model import Model
from jagsbridge.model.selection import Grid, Requests
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.labelling import Labeller
from jagsbridge.prediction.discrepancy import Discrepancy, Statistic
from jagsbridge.prediction.responses import Response
from jagsbridge.prediction.simulate import outcomes_of
from jagsbridge.report.units import Units

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Statistics that differ by this share are equal but for the order of their sums.
_TIE = 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck:
    """A posterior predictive test, as `Fit.ppc` gives it.

    Attributes
    ----------
    title : str
        The statistic, the response, and any groups.
    observed, replicated : numpy.ndarray
        The statistic of the data and of a replicate, as (chain, draw).

    Examples
    --------
    >>> import jagsbridge as jb
    >>> code = "model { m ~ dexp(0.1); for (i in 1:N) { y[i] ~ dpois(m) } }"
    >>> check = jb.jags({"y": [0, 0, 1, 0, 14, 0, 21, 2]}, "m", model_code=code, seed=1).ppc()
    >>> check.p_value < 0.01, check.c_hat > 5
    (True, True)
    """

    title: str
    observed: FloatArray
    replicated: FloatArray

    @property
    def p_value(self) -> float:
        """The share of draws at which the replicate's statistic is at least the data's."""
        is_tied = np.isclose(self.replicated, self.observed, rtol=_TIE, atol=0)
        return float(((self.replicated > self.observed) | is_tied).mean())

    @property
    def c_hat(self) -> float:
        """The data's mean statistic over the replicates'. Well above 1, the data are overdispersed."""
        with np.errstate(all="ignore"):
            return float(self.observed.mean() / self.replicated.mean())

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Plot the replicates' statistic against the data's.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The panel to draw in. By default, that of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            A point for each draw; or a histogram, if the data's statistic is one number.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> jb.jags(data, "b", model, seed=1).ppc(statistic="chi-square").plot().savefig("ppc.png")
        """
        from jagsbridge.report.plots.ppc import plot_statistics

        result = f"p = {self.p_value:.3f}, c-hat = {self.c_hat:.2f}"
        return plot_statistics(self.observed.ravel(), self.replicated.ravel(), f"{self.title}\n{result}", ax)

    def __repr__(self) -> str:
        return f"{self.title}: Bayesian p-value {self.p_value:.3f}, c-hat {self.c_hat:.2f}."


def predictive_check(
    model: Model, sample: Sample, requests: Requests, statistic: Statistic, by: str | None, rng: Generator
) -> PredictiveCheck:
    (name, texts), *others = requests.items()
    if others or name not in model.responses:
        raise ModelError(f"ppc tests one response. Name one of these: {listing(outcomes_of(model), 10)}.")
    response, shape = Response(model, name), model.shapes[name]
    is_counted = response.is_recorded.reshape(shape) & Grid.of(model, name, shape).mask(texts)
    if not is_counted.any():
        raise ModelError(f"None of those cells of `{name}` was observed. Name others.")
    units = Units(
        model, Labeller(model).dataset({name: np.where(is_counted, 0.0, np.nan)[None, None]}, range(1))
    )
    if by is None and response.categories and not callable(statistic):
        by = _default_groups(units, name)
    groups = units.groups(by)
    members = None if groups is None else groups.members[0][is_counted]
    observed, replicated = Discrepancy(response, statistic, np.flatnonzero(is_counted), members).draws(
        sample, rng
    )
    if is_undefined := np.isnan(observed + replicated).mean():
        raise ValueError(f"The statistic is undefined for {is_undefined:.1%} of the draws. Use another.")
    kind = (
        statistic.title()
        if isinstance(statistic, str)
        else getattr(statistic, "__name__", "statistic").strip("<>")
    )
    return PredictiveCheck(f"{kind} of {name}" + (f", totalled by {by}" if by else ""), observed, replicated)


def _default_groups(units: Units, name: str) -> str | None:
    """Single 0s, 1s or categories fit whatever the model, so a table of them is totalled by rows."""
    [dims] = map(list, units.sizes.values())
    if len(dims) > 1:
        return dims[0]
    choices = [choice for choice in units.choices() if choice not in dims]
    advice = f"Total them with `by`: {listing([*map(repr, choices)])}" if choices else "Use plot_ppc()"
    warn(f"`{name}` holds single outcomes, on which this test passes almost any model. {advice}.")
    return None
