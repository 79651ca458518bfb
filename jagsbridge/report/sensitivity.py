"""How far each answer moves under other priors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jagsbridge.report.tables import as_html, as_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """How far each node's posterior moves under other priors. `Fit.sensitivity` makes one.

    Printing it shows the table, and names the node that moves most.

    Attributes
    ----------
    table : pandas.DataFrame
        One row for each prior and node; the fit's own priors are called "original". The columns are the
        posterior's `mean`, `sd`, `2.5%` and `97.5%`, and `shift`, which is
        (mean - original mean) / original sd.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> data, model = jb.example_data("regression"), jb.example_model("regression")
    >>> fit = jb.jags(data, ["a", "b"], model, seed=1, progress=False)
    >>> report = fit.sensitivity({"wide": {"b": "dnorm(0, 1.0E-6)"}}, progress=False)
    >>> report.table.columns.tolist()
    ['mean', 'sd', '2.5%', '97.5%', 'shift']
    >>> bool(abs(report.table.loc[("wide", "b"), "shift"]) < 0.2)
    True
    """

    table: pd.DataFrame

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Plot each node's mean and 95% credible interval, with one colour for each prior.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The panel to draw in. By default, a new figure has one for each variable.

        Returns
        -------
        matplotlib.figure.Figure
            One row per node.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1, progress=False)
        >>> report = fit.sensitivity({"wide": {"b": "dnorm(0, 1.0E-6)"}}, progress=False)
        >>> figure = report.plot()
        >>> [text.get_text() for text in figure.legends[0].get_texts()]
        ['original', 'wide']
        """
        from jagsbridge.report.plots.intervals import draw_tables

        by_prior = self.table[["mean", "2.5%", "97.5%"]].groupby(level="prior", sort=False)
        tables = {str(prior): rows.droplevel("prior") for prior, rows in by_prior}
        return draw_tables(tables, "Means with 95% credible intervals, under each prior.", ax)

    def __repr__(self) -> str:
        return as_text(*self._parts())

    def _repr_html_(self) -> str:
        return as_html(*self._parts())

    def _parts(self) -> tuple[str, pd.DataFrame, list[str]]:
        notes = ["shift is the move of the mean from the original fit, in that fit's posterior sds."]
        moves = self.table["shift"].abs()
        if moves.max() > 0:
            prior, node = moves.idxmax()
            notes.append(f"{node} moves most: by {moves.max():.2f} sd under {prior}.")
        return "Sensitivity to the priors", self.table, notes


def sensitivity_report(summaries: Mapping[str, pd.DataFrame]) -> Sensitivity:
    """Compare summaries, indexed by node, of fits under several priors. The first is the original fit's."""
    original = next(iter(summaries.values()))
    tables = {}
    for prior, summary in summaries.items():
        base = original.reindex(summary.index)
        shift = (summary["mean"] - base["mean"]) / base["sd"]
        # A constant node that stays put has moved by 0 sds, not by 0/0 or by rounding error over 0.
        still = np.isclose(summary["mean"], base["mean"], rtol=1e-12, atol=0)
        tables[prior] = summary[["mean", "sd", "2.5%", "97.5%"]].assign(shift=shift.mask(still, 0.0))
    return Sensitivity(pd.concat(tables, names=["prior", "node"]))
