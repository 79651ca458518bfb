import io

import matplotlib as mpl
import numpy as np
import pytest
import xarray as xr
from IPython.core.formatters import DisplayFormatter
from matplotlib import pyplot
from matplotlib.text import Text

from jagsbridge import DataError, ModelError
from jagsbridge.report.plots.chains import plot_autocorr, plot_density, plot_intervals, plot_trace
from jagsbridge.report.plots.ppc import plot_ppc

SAMPLE = ("chain", "draw")
every_plot = pytest.mark.parametrize("plot", [plot_intervals, plot_trace, plot_density, plot_autocorr])


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def texts(figure):
    return "\n".join(text.get_text() for text in figure.findobj(Text))


def render(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)


@every_plot
def test_awkward_nodes_and_labels_are_drawn_without_touching_pyplot(plot):
    draws = normal(2, 100, 5)
    draws[..., 0] = 0.1
    draws[..., 1] = draws[..., 1] > 0
    draws[0, :, 2] = 0.3
    draws[0, :, 3], draws[1, 5, 3] = np.nan, np.inf
    draws[..., 4] = np.nan
    labels = ["constant", r"$\no_such^$", "stuck", "gaps", "undefined"]
    settings, open_figures = mpl.rcParams.copy(), pyplot.get_fignums()
    figure = plot(xr.Dataset({"b": ((*SAMPLE, "i"), draws)}, {"i": labels}))
    render(figure)
    assert r"b[$\no_such^$]" in texts(figure)
    assert "undefined" not in texts(figure)
    assert pyplot.get_fignums() == open_figures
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
    assert "mu[900]" in texts(plot(posterior, "mu[900]"))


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


def test_a_notebook_shows_the_figure_without_pyplots_help():
    shown, _ = DisplayFormatter().format(plot_trace(xr.Dataset({"a": (SAMPLE, normal(1, 10))})))
    assert set(shown) == {"text/plain", "image/png"}


def test_the_predictive_check_compares_only_cells_with_data_and_predictions():
    predicted = np.ones((2, 50, 4))
    predicted[..., 3] = np.nan
    predictive = xr.Dataset(
        {
            "$y^$": ((*SAMPLE, "i"), predicted),
            "w": ((*SAMPLE, "j"), normal(2, 50, 300)),
            "r": (SAMPLE, normal(2, 50)),
        }
    )
    observed = xr.Dataset({"$y^$": ("i", [0, 1, np.nan, 1]), "w": ("j", normal(300)), "r": 0.5})
    figure = plot_ppc(predictive, observed)
    render(figure)
    _, predicted_counts, observed_counts = figure.axes[0].collections
    assert predicted_counts.get_offsets().tolist() == [[0, 0], [1, 2]]
    assert observed_counts.get_offsets().tolist() == [[0, 1], [1, 1]]
    assert "100 of 300" in texts(figure)
    with pytest.raises(ModelError, match="Did you mean `w`"):
        plot_ppc(predictive, observed, "W")
    with pytest.raises(DataError, match="nothing to check"):
        plot_ppc(predictive, observed * np.nan)
