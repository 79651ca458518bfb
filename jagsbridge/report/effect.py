"""A node against one covariate, as a table and a plot."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from jagsbridge.arrays import FloatArray
from jagsbridge.errors import ModelError
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.labelling import public_name
from jagsbridge.prediction.effects.curves import held_still
from jagsbridge.prediction.effects.inputs import EffectInputs, Setting
from jagsbridge.prediction.effects.observed import observations
from jagsbridge.report.quantiles import quantiles
from jagsbridge.report.summary import free_name
from jagsbridge.report.tables import as_html, as_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FIGURES = ("mean", "lower", "upper")
_PRINTED_VALUES = 10


@dataclass(frozen=True, eq=False, repr=False)
class Effect:
    """A node against one covariate, as `Fit.effect` gives it.

    Attributes
    ----------
    table : pandas.DataFrame
        The columns of `along` and any `by`, and then the node's posterior `mean` and the `lower` and `upper`
        ends of its credible interval.
    draws : xarray.DataArray
        The node's draws, along `chain`, `draw`, `along` and any `by`.
    node : str
        The node.
    held : str
        The values at which the other inputs were held.
    prob : float
        The probability within the interval.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> data, model = jb.example_data("regression"), jb.example_model("regression")
    >>> effect = jb.jags(data, "b", model, seed=1).effect("mu", "tannin")
    >>> effect.table.columns.tolist()
    ['tannin', 'mean', 'lower', 'upper']
    """

    table: pd.DataFrame
    draws: xr.DataArray
    node: str
    held: str
    prob: float
    _along: Setting
    _observed: pd.DataFrame

    def contrast(self, ratio: bool = False) -> pd.DataFrame:
        """Compare each level of `by`, or else of `along`, with the first, at every draw.

        Parameters
        ----------
        ratio : bool, default False
            Divide by the first level's value. By default it is subtracted.

        Returns
        -------
        pandas.DataFrame
            A table like `table`, without the first level.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> effect = jb.jags(data, "b", model, seed=1).effect("mu", "tannin", at={"tannin": [3, 8]})
        >>> effect.contrast()[["tannin", "mean"]].round()
           tannin  mean
        0       8  -6.0
        """
        dim = self.draws.dims[-1]
        if self.draws.sizes[dim] < 2:
            raise ValueError(f"A contrast needs two or more values of `{dim}`. Give them in `at`.")
        first = self.draws.isel({dim: 0}, drop=True)
        others = self.draws.isel({dim: slice(1, None)})
        with np.errstate(all="ignore"):
            figures = _figures(others / first if ratio else others - first, self.prob)
        table = self.table.iloc[-len(figures) :].reset_index(drop=True)
        return table.assign(**dict(zip(_FIGURES, figures.T, strict=True)))

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        data: bool = True,
        panels: bool | None = None,
        xlabel: str | None = None,
        ylabel: str | None = None,
        caption: bool = True,
    ) -> "Figure":
        """Plot the mean as a line within a band, or for a factor as points with intervals.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The panel to draw in. By default, that of a new figure.
        data : bool, default True
            Show the observations, if the node is a response or its mean. Binomial counts are shown as shares.
        panels : bool, optional
            Give each value of `by` its own panel. By default that is done if the bands would overlap.
        xlabel, ylabel : str, optional
            The axes' titles. By default, the names of the covariate and the node.
        caption : bool, default True
            Say under the figure what it shows.

        Returns
        -------
        matplotlib.figure.Figure
            One colour or panel for each value of `by`.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> jb.jags(data, "b", model, seed=1).effect("mu", "tannin").plot().savefig("effect.png")
        """
        from jagsbridge.report.plots.effects import EffectPlot, plot_effect

        effect = EffectPlot(
            table=self.table,
            observed=self._observed if data else self._observed[:0],
            is_continuous=self._along.is_continuous,
            is_by_position=not self._along.is_continuous or self._along.axis is not None,
            xlabel=self.table.columns[0] if xlabel is None else xlabel,
            ylabel=self.node if ylabel is None else ylabel,
        )
        return plot_effect(effect, panels, " ".join(self._parts()[2]) if caption else "", ax)

    def __repr__(self) -> str:
        return as_text(*self._parts())

    def _repr_html_(self) -> str:
        return as_html(*self._parts())

    def _parts(self) -> tuple[str, pd.DataFrame, list[str]]:
        held = f", for {self.held}" if self.held else ""
        note = f"Means with {100 * self.prob:g}% credible intervals{held}."
        title, table = f"{self.node} against {self.table.columns[0]}", self.table
        values = table.iloc[:, 0].unique()
        if self._along.is_continuous and len(values) > 2 * _PRINTED_VALUES:
            shown = values[np.linspace(0, len(values) - 1, _PRINTED_VALUES).round().astype(int)]
            title += f", at {len(shown)} of the {len(values):,} values in `table`"
            table = table[table.iloc[:, 0].isin(shown)]
        return title, table, [note]


def _figures(draws: xr.DataArray, prob: float) -> FloatArray:
    """Return the mean and the interval's ends at each point, with `along` changing fastest."""
    by_point = draws.values.reshape(-1, *draws.shape[2:]).T.reshape(-1, draws.shape[0] * draws.shape[1])
    return np.column_stack([by_point.mean(axis=1), quantiles(by_point, [(1 - prob) / 2, (1 + prob) / 2])])


def effect_of(inputs: EffectInputs, sample: Sample, draws: FloatArray, node: str, prob: float) -> Effect:
    """Summarise the node's draws, given as (points, draws), in an `Effect`."""
    if np.isnan(draws).all():
        raise ModelError(
            f"`{node}` is undefined with {inputs.description() or 'these settings'}. "
            "Name another of its cells, or set its inputs with `at`."
        )
    along = inputs.varied[-1]
    by_curve = draws.reshape(-1, len(along.codes), draws.shape[1])
    is_flat = len(set(along.codes)) > 1 and np.allclose(by_curve, by_curve[:, :1], rtol=1e-12, atol=0)
    if along.name and is_flat and inputs.at.keys() <= {inputs.along, inputs.by}:
        raise ModelError(
            f"`{node}` does not change when every cell of `{along.title}` takes the same value. Name the "
            f"node's cell and the cells to vary, as in effect('{inputs.node}[, 2]', '{along.name}[, 2]')."
        )
    points = pd.MultiIndex.from_product([setting.shown for setting in inputs.varied])
    columns = {
        free_name(setting.title, _FIGURES): points.get_level_values(level)
        for level, setting in reversed(list(enumerate(inputs.varied)))
    }
    labels = {"chain": np.arange(sample.n_chains), "draw": np.array(sample.draws)}
    labels |= {public_name(setting.title): setting.shown.to_numpy() for setting in reversed(inputs.varied)}
    by_draw = by_curve.T.reshape([len(own) for own in labels.values()])
    labelled = xr.DataArray(by_draw, labels, list(labels), node)
    table = pd.DataFrame(columns | dict(zip(_FIGURES, _figures(labelled, prob).T, strict=True)))
    return Effect(table, labelled, node, held_still(inputs), prob, along, observations(inputs, sample))
