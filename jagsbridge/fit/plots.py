"""A fit's predictive check, and its figures, which belong to pyplot so that `plt.show()` shows them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jagsbridge.arrays import Names
from jagsbridge.fit.predictions import Predictions
from jagsbridge.report.choice import chosen_nodes, crowding_states, prior_draws_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from jagsbridge.prediction.discrepancy import Statistic
    from jagsbridge.report.plots.chains import Shown
    from jagsbridge.report.ppc import PredictiveCheck


class Plots(Predictions):
    def _shown(self, var_names: Names, limits: tuple[int, int], combined: bool = False) -> Shown:
        """`limits` has the most nodes to draw by default, and when they are named."""
        from jagsbridge.report.plots.chains import shown

        if var_names is None:
            return shown(self._summary.nodes, limits[0], combined, crowding_states(self._catalogue))
        return shown(chosen_nodes(self._catalogue, var_names), limits[1], combined)

    def plot(
        self, var_names: Names = None, *, combined: bool = False, sort: bool = False, ax: Axes | None = None
    ) -> Figure:
        """Plot each node's median and its 50% and 95% credible intervals.

        An interval that is far from those of the other chains is a sign of poor convergence.

        Parameters
        ----------
        var_names : str or list of str, optional
            Any nodes of the model, kept or not, as in ``["b[1:3]", "sigma*", "~deviance"]``. By default,
            those that were kept.
        combined : bool, default False
            Pool the chains.
        sort : bool, default False
            Order each variable's nodes by their medians.
        ax : matplotlib.axes.Axes, optional
            The panel to draw in. By default, a new figure has one for each variable.

        Returns
        -------
        matplotlib.figure.Figure
            One row per node, and one colour per chain. A caption says if nodes were left out.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> fit.plot(["a", "b"]).savefig("intervals.png")
        """
        from jagsbridge.report.plots import chains

        return chains.plot_intervals(self._shown(var_names, chains.ROWS, combined), sort, ax)

    def plot_trace(self, var_names: Names = None, *, ax: Axes | None = None) -> Figure:
        """Plot each node's draws in order.

        Chains that have converged overlap, and show no trend.

        Parameters
        ----------
        var_names : str or list of str, optional
            Any nodes of the model, kept or not, as in ``["b[1:3]", "sigma*", "~deviance"]``. By default,
            those that were kept.
        ax : matplotlib.axes.Axes, optional
            The panel to draw in, if there is one node.

        Returns
        -------
        matplotlib.figure.Figure
            One panel per node, and one colour per chain. A caption says if nodes were left out.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> fit.plot_trace("b").savefig("trace.png")
        """
        from jagsbridge.report.plots import chains

        return chains.plot_trace(self._shown(var_names, chains.PANELS), ax)

    def plot_density(
        self, var_names: Names = None, *, combined: bool = False, prior: bool = False, ax: Axes | None = None
    ) -> Figure:
        """Plot each node's posterior density.

        A discrete node gets bars, and a value with a probability of its own gets a spike.

        Parameters
        ----------
        var_names : str or list of str, optional
            Any nodes of the model, kept or not, as in ``["b[1:3]", "sigma*", "~deviance"]``. By default,
            those that were kept.
        combined : bool, default False
            Pool the chains.
        prior : bool, default False
            Draw each node's prior behind its posterior.
        ax : matplotlib.axes.Axes, optional
            The panel to draw in, if there is one node.

        Returns
        -------
        matplotlib.figure.Figure
            One panel per node, and one colour per chain. A caption says if nodes were left out.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> fit.plot_density("b").savefig("density.png")
        """
        from jagsbridge.report.plots import chains

        shown = self._shown(var_names, chains.PANELS, combined)
        priors = prior_draws_of(self._catalogue, self._tricks, shown.nodes) if prior else None
        return chains.plot_density(shown, priors, ax)

    def plot_autocorr(self, var_names: Names = None, *, ax: Axes | None = None) -> Figure:
        """Plot each node's autocorrelation against the lag, counted in kept draws.

        The sooner it falls to 0, the better the chains mix.

        Parameters
        ----------
        var_names : str or list of str, optional
            Any nodes of the model, kept or not, as in ``["b[1:3]", "sigma*", "~deviance"]``. By default,
            those that were kept.
        ax : matplotlib.axes.Axes, optional
            The panel to draw in, if there is one node.

        Returns
        -------
        matplotlib.figure.Figure
            One panel per node, and one colour per chain. A caption says if nodes were left out.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> fit.plot_autocorr("b").savefig("autocorr.png")
        """
        from jagsbridge.report.plots import chains

        return chains.plot_autocorr(self._shown(var_names, chains.PANELS), ax)

    def plot_ppc(self, var_names: Names = None) -> Figure:
        """Plot the observations beside replicates drawn from the fit: a posterior predictive check.

        Parameters
        ----------
        var_names : str or list of str, optional
            The observed variables to draw. By default, all.

        Returns
        -------
        matplotlib.figure.Figure
            Two panels per variable: its distribution, and its single values. Binary and categorical data
            are totalled by row and by column, binomial counts are shown as shares, and times that are
            censored on the right as survival curves.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> fit.plot_ppc().savefig("check.png")
        """
        from jagsbridge.report.plots.ppc import plot_ppc

        return plot_ppc(
            self._model, self._sample("A predictive check"), self._requested(var_names), self._rng(None)
        )

    def plot_series(self, node: str, *, observed: str | None = None, ax: Axes | None = None) -> Figure:
        """Plot a node along its time axis, as a median within 50% and 95% ribbons.

        Parameters
        ----------
        node : str
            Any array of the model, or a part such as "N[2, ]". Time is the axis that has dates, or that a
            recursion runs along, or else the last. Other axes get a panel for each position, up to 30.
            An observed node is drawn as its replicates.
        observed : str, optional
            A variable in the data, to draw as points.
        ax : matplotlib.axes.Axes, optional
            The panel to draw in, if the plot has only one.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import jagsbridge as jb
        >>> code = '''model { x[1] ~ dnorm(2, 1); for (t in 2:T) { x[t] ~ dnorm(x[t - 1], 25) }
        ...           for (t in 1:T) { N[t] <- exp(x[t]); count[t] ~ dpois(N[t]) } }'''
        >>> fit = jb.jags({"count": [8, 11, 9, 14, 17, 15]}, "N", model_code=code, seed=1)
        >>> fit.plot_series("N", observed="count").savefig("series.png")
        """
        from jagsbridge.report.plots.curves import plot_series
        from jagsbridge.report.series import series_of

        return plot_series(series_of(self._catalogue, node, observed), ax)

    def ppc(
        self, var_name: str | None = None, *, statistic: Statistic | None = None, by: Names = None
    ) -> PredictiveCheck:
        """Test the fit: compare a statistic of the data with that of a replicate, at each draw.

        By default it tests dispersion, group totals, trend, outliers and shape at once.

        Parameters
        ----------
        var_name : str, optional
            The response, or a part of it. It may be left out if there is only one.
        statistic : {"freeman-tukey", "chi-square"} or function, optional
            With E and V the mean and variance at a draw, these are the sums of (sqrt(y) - sqrt(E))^2 and of
            (y - E)^2 / V. A function, such as `np.max`, gets one data set as an array, with NaN for gaps.
        by : str or list of str, optional
            Test only the totals within each position of these dimensions, or level of these factors. The
            statistic is then by default Freeman-Tukey for discrete data, and otherwise chi-square.

        Returns
        -------
        PredictiveCheck
            Print it, or use its `p_value`, `c_hat` and `plot()`.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> data, model = jb.example_data("regression"), jb.example_model("regression")
        >>> fit = jb.jags(data, ["a", "b"], model, seed=1)
        >>> 0.1 < fit.ppc(statistic="chi-square").p_value < 0.9
        True
        """
        from jagsbridge.report.ppc import predictive_check

        sample = self._sample("A predictive check")
        return predictive_check(
            self._model, sample, self._requested(var_name), statistic, by, self._rng(None)
        )
