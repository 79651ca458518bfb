import io

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot
from matplotlib.text import Text
from scipy import stats

import jagsbridge as jb
from jagsbridge.report.nodes import nodes_in
from jagsbridge.report.plots import chains

SAMPLE = ("chain", "draw")


def of_posterior(plot, limits):
    return lambda posterior: plot(chains.shown(nodes_in(posterior), limits[0]))


plot_intervals = of_posterior(chains.plot_intervals, chains.ROWS)
plot_trace = of_posterior(chains.plot_trace, chains.PANELS)
plot_density = of_posterior(chains.plot_density, chains.PANELS)
plot_autocorr = of_posterior(chains.plot_autocorr, chains.PANELS)
every_plot = pytest.mark.parametrize("plot", [plot_intervals, plot_trace, plot_density, plot_autocorr])


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def texts(figure):
    return "\n".join(text.get_text() for text in figure.findobj(Text))


def render(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)


@every_plot
def test_awkward_nodes_and_labels_are_drawn_in_one_figure_that_pyplot_can_show(plot):
    draws = normal(2, 100, 5)
    draws[..., 0] = 0.1
    draws[..., 1] = draws[..., 1] > 0
    draws[0, :, 2] = 0.3
    draws[0, :, 3], draws[1, 5, 3] = np.nan, np.inf
    draws[..., 4] = np.nan
    labels = ["constant", r"$\no_such^$", "stuck", "gaps", "undefined"]
    settings = mpl.rcParams.copy()
    figure = plot(xr.Dataset({"b": ((*SAMPLE, "i"), draws)}, {"i": labels}))
    render(figure)
    assert r"b[$\no_such^$]" in texts(figure)
    assert "undefined" not in texts(figure)
    assert pyplot.get_fignums() == [figure.number]
    assert dict.__eq__(mpl.rcParams, settings)


@every_plot
@pytest.mark.parametrize("length", [1, 3])
def test_one_very_short_chain_is_enough(plot, length):
    assert "chain 1" in texts(plot(xr.Dataset({"a": (SAMPLE, normal(1, length))})))


@every_plot
def test_a_long_vector_leaves_room_for_deviance_and_the_figure_says_so(plot):
    posterior = xr.Dataset({"mu": ((*SAMPLE, "i"), normal(1, 20, 999)), "deviance": (SAMPLE, normal(1, 20))})
    shown = texts(plot(posterior))
    assert "deviance" in shown
    assert f"of 1,000 nodes. Left out: {940 if plot is plot_intervals else 970} of mu." in shown


def test_intervals_span_each_chains_quantiles():
    [panel] = plot_intervals(xr.Dataset({"a": (SAMPLE, np.linspace([1, 201], [101, 301], 101).T)})).axes
    np.testing.assert_allclose(
        [line.get_xdata()[:2] for line in panel.lines[:4]],
        [(3.5, 98.5), (26, 76), (203.5, 298.5), (226, 276)],
    )
    assert len({line.get_color() for line in panel.lines[:4]}) == 2


def test_each_trace_is_its_own_nodes_chain():
    draws = normal(2, 10, 12)
    figure = plot_trace(xr.Dataset({"b": ((*SAMPLE, "i"), draws)}))
    assert figure.axes[10].get_title() == "b[11]"
    np.testing.assert_array_equal([line.get_ydata() for line in figure.axes[10].lines], draws[..., 10])


def test_densities_are_curves_or_for_discrete_nodes_probabilities():
    posterior = xr.Dataset({"a": (SAMPLE, normal(2, 4000)), "z": (SAMPLE, np.tile([0, 0, 0, 1], (2, 1000)))})
    curves, bars = plot_density(posterior).axes
    assert [line.get_ydata().max() for line in curves.lines] == pytest.approx([0.399] * 2, rel=0.08)
    assert [bar.get_height() for bar in bars.patches] == [0.75, 0.25] * 2


def test_a_moving_average_of_two_has_half_correlation_at_lag_one():
    noise = normal(1, 5001)
    [panel] = plot_autocorr(xr.Dataset({"a": (SAMPLE, noise[:, 1:] + noise[:, :-1])})).axes
    assert panel.lines[0].get_ydata()[:3] == pytest.approx([1, 0.5, 0], abs=0.04)


def test_a_spike_at_zero_is_not_smoothed_into_the_slab():
    draws = (normal(2, 2000) + 1) * (np.arange(2000) % 5 < 2)
    [panel] = plot_density(xr.Dataset({"b": (SAMPLE, draws)})).axes
    *curves, spike = panel.lines
    assert list(spike.get_xdata()) == [0, 0] and "60% at 0" in texts(panel)
    assert [line.get_ydata().max() for line in curves] == pytest.approx([0.4 * 0.399] * 2, rel=0.12)


@pytest.fixture(scope="module")
def many(run):
    code = """for (i in 1:70) { u[i] ~ dnorm(-i, 100); z[i] ~ dbern(p); y[i] ~ dbern(0.5 * z[i]) }
              p ~ dbeta(2, 6)"""
    return run(code, {"y": np.arange(70) % 4 == 0}, ["u", "z", "p"])


def rows_of(figure):
    return [label.get_text() for panel in figure.axes for label in panel.get_yticklabels()]


def test_named_nodes_are_all_drawn_and_can_be_sorted_and_pooled(many):
    figure = many.plot("u", combined=True, sort=True)
    assert rows_of(figure) == [f"u[{at}]" for at in range(70, 0, -1)]
    medians = np.concatenate([panel.collections[0].get_offsets()[:, 0] for panel in figure.axes])
    assert list(medians) == pytest.approx(list(many.summary("u")["50%"][::-1]))
    assert not figure.legends


def test_nodes_that_are_left_out_are_drawn_when_named(many):
    assert "Choose others with var_names" in texts(many.plot()) and "u[70]" not in rows_of(many.plot())
    assert rows_of(many.plot(var_names="u[70]")) == ["u[70]"]


def test_latent_states_are_shown_only_when_named(many):
    assert "\nz[1] " not in repr(many) and "none of the latent states z" in " ".join(repr(many).split())
    assert not any(row.startswith("z[") for row in rows_of(many.plot()))
    assert len(many.summary()) == 142


@pytest.mark.parametrize("method", ["plot", "plot_trace", "plot_density", "plot_autocorr", "plot_series"])
def test_a_plot_of_one_panel_goes_in_the_users_own(many, method):
    figure, (left, right) = pyplot.subplots(1, 2)
    assert getattr(many, method)("u" if method == "plot_series" else "u[2]", ax=right) is figure
    assert right.lines and not left.lines and pyplot.get_fignums() == [figure.number]


def test_one_panel_cannot_hold_several(many):
    with pytest.raises(ValueError, match="this plot has 2"):
        many.plot_trace("u[1:2]", ax=pyplot.gca())
    assert len(many.plot_trace("u[1:2]").axes) == 2


def test_the_prior_is_drawn_at_its_own_density(many):
    [panel] = many.plot_density("p", prior=True, combined=True).axes
    x, height = panel.collections[0].get_paths()[0].vertices.T
    inner = (height > 0) & (x > 0.1)
    assert height[inner] == pytest.approx(stats.beta(2, 6).pdf(x[inner]), abs=0.15)


def test_a_series_has_its_quantiles_and_data_against_its_years(run):
    code = """for (s in 1:S) { x[s, 1] ~ dnorm(0, 1); for (t in 2:T) { x[s, t] ~ dnorm(x[s, t - 1], 1) }
                               for (t in 1:T) { y[s, t] ~ dnorm(x[s, t], 1) } }"""
    y = pd.DataFrame(normal(2, 4), ["north", r"$\no^$"], pd.Index([2001, 2002, 2003, 2004], name="year"))
    fit = run(code, {"y": y}, "deviance")
    figure = fit.plot_series("x", observed="y")
    render(figure)
    median, points = figure.axes[1].lines
    assert list(median.get_xdata()) == list(points.get_xdata()) == [2001, 2002, 2003, 2004]
    assert list(median.get_ydata()) == pytest.approx(list(fit.summary("x[2, ]")["50%"]))
    assert list(points.get_ydata()) == list(y.iloc[1])
    assert fit.plot_series("x[north, ]").axes[0].get_ylabel() == "x[north,]"


def test_a_long_tables_values_stand_at_their_own_years(run):
    code = "for (i in 1:N) { y[i] ~ dpois(m[year[i]]) }; for (t in 1:T) { m[t] ~ dexp(1) }"
    fit = run(code, {"y": [5, 1, 7], "year": pd.Categorical([2003, 2001, 2003])}, "m")
    points = fit.plot_series("m", observed="y").axes[0].lines[-1].get_xydata()
    assert sorted(points[~np.isnan(points[:, 1])].tolist()) == [[2001, 1], [2003, 5], [2003, 7]]


def test_an_observed_series_is_drawn_as_its_predictive_band(run):
    cases = [10, 14, 30, 22, np.nan, 41]
    fit = run("for (t in 2:T) { I[t] ~ dpois(r * I[t - 1]) }; r <- 1.2", {"I": cases}, "I", n_iter=4000)
    figure = fit.plot_series("I", observed="I")
    assert "predictive intervals" in texts(figure) and "I, predicted" in texts(figure)
    x, height = figure.axes[0].collections[0].get_paths()[0].vertices.T
    assert [height[x == 3].min(), height[x == 3].max()] == pytest.approx(
        stats.poisson(16.8).interval(0.95), abs=1
    )
    # The gap keeps what the next count says of it.
    assert figure.axes[0].lines[0].get_ydata()[4] == fit.summary("I[5]")["50%"].item()


def test_a_series_that_is_refused_or_cut_short_is_drawn_as_the_message_says(run):
    code = """for (i in 1:31) { for (t in 1:3) { m[i, t] <- a * i * t } }; a ~ dnorm(0, 1)
              for (j in 1:3) { x[j] ~ dnorm(a + sum(w[j, ]), 1) }"""
    fit = run(code, {"x": [4, 5, 6], "w": np.ones((3, 3))}, "a")
    with pytest.raises(jb.ModelError, match="Name an array"):
        fit.plot_series("a")
    assert "1 more series are left out. Choose others with subscripts" in texts(fit.plot_series("m"))
    with pytest.raises(jb.ModelError, match="Name other data"):
        fit.plot_series("m[31, ]", observed="w")
    median, points = fit.plot_series("m[31, ]", observed="x").axes[0].lines
    assert median.get_ydata() == pytest.approx(fit.summary().loc["a", "50%"] * np.array([31, 62, 93]))
    assert list(points.get_ydata()) == [4, 5, 6]
