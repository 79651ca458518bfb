"""One node's distribution in a panel: as curves, bars, or spikes beside a curve."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jagsbridge.arrays import FloatArray
from jagsbridge.report.plots.figures import colours

_MOST_BARS = 40
# A value that this share of the draws take, in most chains, is a point mass and not a sampler at rest.
_LEAST_SPIKE = 0.02
# Fewer of a prior's draws in view say only that its density is next to nothing.
_FEWEST_FOR_CURVE = 50
# The view widens to take in a prior that is at most this many times as wide.
_WIDEST_PRIOR = 4


def draw_density(panel: Axes, chains: FloatArray) -> None:
    """Draw each chain's density, as a curve or as bars. The draws that it leaves out are set to NaN."""
    if (values := _few_values(chains)) is not None:
        _draw_bars(panel, chains, values)
        return
    spikes = _spikes(chains)
    shares = [(chains == spike).mean() for spike in spikes]
    chains[np.isin(chains, spikes)] = np.nan
    _cut_long_tails(panel, chains)
    for chain, colour in zip(chains, colours(len(chains)), strict=True):
        if (stuck := constant_value(chain)) is not None:
            # A stuck chain has no density to estimate, and is the very thing that must be seen.
            panel.axvline(stuck, color=colour, linestyle="--")
        else:
            panel.plot(*_curve(chain[~np.isnan(chain)], len(chain)), color=colour, linewidth=1.2)
    for spike, share in zip(spikes, shares, strict=True):
        panel.axvline(spike, 0, 0.85, color="black", linewidth=2)
        note = f"{share:.0%} at {spike + 0:g}"
        side = "left" if spike < np.nanmean(chains) else "right"
        panel.text(spike, 0.87, note, ha=side, fontsize=8, transform=panel.get_xaxis_transform())
    panel.set_ylim(0, panel.get_ylim()[1] * (1.2 if len(spikes) else 1))
    panel.set_yticks([])


def draw_prior(panel: Axes, prior: FloatArray, posterior: FloatArray, colour: str) -> None:
    """Draw the prior's density behind the posterior's, on the same scale."""
    (low, high) = panel.get_xlim()
    (_, top) = panel.get_ylim()
    finite = prior[np.isfinite(prior)]
    if len(finite):
        ends = np.quantile(finite, [0.005, 0.995])
        if max(high, ends[1]) - min(low, ends[0]) <= _WIDEST_PRIOR * (high - low):
            low, high = min(low, ends[0]), max(high, ends[1])
    in_view = finite[(finite >= low) & (finite <= high)]
    if (few := _few_values(posterior)) is not None:
        values, counts = np.unique(in_view, return_counts=True)
        width = 0.9 * np.diff(np.union1d(values, few)).min()
        panel.bar(values, counts / len(prior), width, color=colour, zorder=0)
        return
    in_view = in_view[~np.isin(in_view, _spikes(posterior))]
    if len(in_view) < _FEWEST_FOR_CURVE or constant_value(in_view) is not None:
        grid, density = np.array([low, high]), np.full(2, len(in_view) / len(prior) / (high - low))
    else:
        grid, density = _curve(in_view, len(prior))
    panel.fill_between(grid, density, color=colour, alpha=0.6, linewidth=2, zorder=0)
    panel.set(xlim=(low, high), ylim=(0, np.clip(1.05 * density.max(), top, 2 * top)))


def _few_values(chains: FloatArray) -> FloatArray | None:
    """The distinct values if they are few enough for bars, or else None."""
    values = np.unique(chains[~np.isnan(chains)])
    most = min(10, chains.size // 10) if (values % 1).any() else _MOST_BARS
    return values if len(values) <= most else None


def _spikes(chains: FloatArray) -> FloatArray:
    """The values that have a probability of their own, as 0 has in a spike-and-slab."""
    values, counts = np.unique(chains[~np.isnan(chains)], return_counts=True)
    padded = np.pad(counts, 1)
    beside = np.maximum(padded[2:], padded[:-2])
    common = values[(counts >= max(5, _LEAST_SPIKE * chains.size)) & (counts > 10 * beside)]
    return common[[(chains == value).any(axis=1).mean() > 0.5 for value in common]]


def _curve(draws: FloatArray, n_all: int) -> tuple[FloatArray, FloatArray]:
    """Points of the density of these draws, whose area is their share of `n_all`."""
    from arviz_stats.base import array_stats

    # ArviZ's default bandwidth can turn tied draws, such as large counts, into spikes.
    low, high = np.quantile(draws, [0.25, 0.75])
    grid, density, _ = array_stats.kde(draws, bw="silverman" if high > low else "scott")
    return grid, density * len(draws) / n_all


def constant_value(values: FloatArray) -> float | None:
    """The one value that the draws take, to within rounding. None if they vary, and NaN if all are NaN."""
    known = values[~np.isnan(values)]
    if not known.size:
        return np.nan
    return float(known[0]) if np.ptp(known) <= 1e-12 * abs(known[0]) else None


def mark_if_constant(panel: Axes, chains: FloatArray) -> bool:
    """Say so in the panel if the draws are constant, and return whether they are."""
    value = constant_value(chains)
    if value is not None:
        text = "no finite draws" if np.isnan(value) else f"constant at {value:g}"
        panel.text(0.5, 0.5, text, ha="center", va="center", color="0.4", transform=panel.transAxes)
        panel.set(xticks=[], yticks=[])
    return value is not None


def _draw_bars(panel: Axes, chains: FloatArray, values: FloatArray) -> None:
    width = 0.8 * np.diff(values).min() / len(chains)
    for number, (chain, colour) in enumerate(zip(chains, colours(len(chains)), strict=True)):
        shares = (chain[:, None] == values).mean(axis=0)
        places = values + (number - (len(chains) - 1) / 2) * width
        panel.bar(places, shares, width, color=colour, edgecolor=colour, linewidth=0.4)
    if not (values % 1).any():
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def _cut_long_tails(panel: Axes, chains: FloatArray) -> None:
    """Set far outliers to NaN, in place, and say so in the panel.

    A precision's far tail can be a thousand times wider than the bulk, which it would hide.
    """
    low, first, third, high = np.nanquantile(chains, [0.025, 0.25, 0.75, 0.975])
    reach = 6 * (third - first)
    outside = (chains < min(low, first - reach)) | (chains > max(high, third + reach))
    # Never hide much of any one chain: it may have gone its own way.
    if reach > 0 and outside.any() and outside.mean(axis=1).max() < 0.1:
        chains[outside] = np.nan
        note = f"{100 * outside.mean():.2g}% of draws lie further out"
        panel.text(1, 1, note, ha="right", va="top", fontsize=7, color="0.4", transform=panel.transAxes)
