"""The printed fit, as text and as HTML."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jagsbridge.errors import either, listing
from jagsbridge.model.labels import label_texts
from jagsbridge.posterior.record import Record
from jagsbridge.report.nodes import fair_share
from jagsbridge.report.summary import moments
from jagsbridge.report.tables import MOST_ROWS
from jagsbridge.report.verdict import Convergence


@dataclass(frozen=True)
class Printout:
    title: str
    table: pd.DataFrame
    notes: list[str]


def printout(
    record: Record, convergence: Convergence, hidden: Sequence[str], dic: str, cautions: Sequence[str]
) -> Printout:
    """The title, table and notes that printing a fit shows. The `hidden` variables get no rows."""
    summary = convergence.monitored
    settings = record.settings
    sizes = record.posterior.sizes
    chains = "1 chain" if sizes["chain"] == 1 else f"{sizes['chain']} chains"
    thinning = f", thinned by {settings.n_thin:,}" if settings.n_thin > 1 else ""
    title = (
        f"JAGS fit of {record.source.name}: {chains} of {settings.n_iter:,} iterations "
        f"(first {settings.n_burnin:,} discarded){thinning}\n"
        f"{sizes['chain'] * sizes['draw']:,} draws kept; seed {settings.seed}"
    )
    if record.cut_short:
        title += f"\nCUT SHORT: {record.cut_short}"
    others = summary.nodes.without(hidden)
    shown = others.take(fair_share(others.variables, MOST_ROWS)[0])
    notes = []
    if len(shown) < len(summary.nodes):
        states = f", and none of the latent states {listing(hidden)}" if hidden else ""
        notes.append(
            f"{len(shown)} of {len(summary.nodes):,} nodes are shown{states}; {either('summary()', '--csv')} "
            "has them all."
        )
    keys = []
    for name, variable in record.data.items():
        levels = [] if variable.levels is None else label_texts(variable.levels)
        # Levels that are their own codes need no key.
        if levels != [str(code) for code in range(1, len(levels) + 1)]:
            codes = [f"{code} for {level}" for code, level in enumerate(levels, 1)]
            keys.append(f"{name} is {listing(codes, 8 if len(codes) <= 8 else 3)}")
    if keys:
        notes.append(f"In the model, {'; '.join(keys)}.")
    if dic:
        notes.append(dic)
    table = _formatted(pd.concat([moments(shown), summary.diagnostics(shown)], axis=1))
    return Printout(title, table, [*notes, convergence.verdict(shown), *cautions])


def _formatted(table: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for *values, r_hat, bulk, tail in table.to_numpy():
        style = _style(*values[:2])
        cells = [format(value, ".4g" if abs(value) >= 1e7 else style) for value in values]
        rows.append([*cells, _blank_or(r_hat, ".3f"), _blank_or(bulk, ".0f"), _blank_or(tail, ".0f")])
    return pd.DataFrame(rows, table.index, table.columns)


def _style(mean: float, sd: float) -> str:
    """A row's number format: three decimals, or enough significant digits to show a small sd."""
    scale = sd if sd > 1e-13 * abs(mean) else abs(mean)
    if not 0 < scale < 0.005:
        return ".3f"
    return f".{3 + int(np.log10(max(1, abs(mean) / scale)))}g"


def _blank_or(value: float, style: str) -> str:
    return "" if np.isnan(value) else format(value, style)
