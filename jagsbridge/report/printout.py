"""The printed fit, as text and as HTML."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jagsbridge.errors import listing
from jagsbridge.posterior.record import Record
from jagsbridge.report.criteria import Dic
from jagsbridge.report.nodes import fair_share, label_text
from jagsbridge.report.summary import Summary
from jagsbridge.report.tables import MOST_ROWS


@dataclass(frozen=True)
class Printout:
    title: str
    table: pd.DataFrame
    notes: list[str]


def printout(record: Record, summary: Summary, dic: Dic | None) -> Printout:
    settings, sizes = record.settings, record.posterior.sizes
    title = (
        f"JAGS fit of {record.source.name}: {sizes['chain']} chain{'s' * (sizes['chain'] > 1)} of {settings.n_iter:,} "
        f"iterations (first {settings.n_burnin:,} discarded), thinned by {settings.n_thin:,}\n"
        f"{sizes['chain'] * sizes['draw']:,} draws kept; seed {settings.seed}"
    )
    if record.cut_short:
        title += f"\nCUT SHORT: {record.cut_short}"
    positions, _ = fair_share(summary.nodes.variables, MOST_ROWS)
    shown, notes = summary.nodes.take(positions), []
    if len(shown) < len(summary.nodes):
        notes.append(f"{len(shown)} of {len(summary.nodes):,} nodes are shown; summary() has them all.")
    for name, variable in record.data.items():
        if (levels := variable.levels) is not None:
            codes = [f"{label_text(level)} = {code}" for code, level in enumerate(levels[:8].tolist(), 1)]
            notes.append(f"Coding of {name}: {listing(codes, 8, len(levels))}.")
    notes += [str(dic)] if dic else []
    return Printout(title, _formatted(summary.table_of(shown)), [*notes, summary.verdict(shown)])


def _formatted(table: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for *values, r_hat, bulk, tail in table.to_numpy():
        # Three decimals, unless that would hide the spread or fill the line.
        scale = values[1] if values[1] > 0 else abs(values[0])
        style = ".3g" if 0 < scale < 0.005 and abs(values[0]) < 1000 * scale else ".3f"
        if 0 < scale < 0.005 and style == ".3f":
            style = f".{min(12, 1 - int(np.floor(np.log10(scale))))}f"
        cells = [format(value, ".4g" if abs(value) >= 1e7 else style) for value in values]
        rows.append(
            [
                *cells,
                *(
                    "" if np.isnan(x) else format(x, f)
                    for x, f in ((r_hat, ".3f"), (bulk, ".0f"), (tail, ".0f"))
                ),
            ]
        )
    return pd.DataFrame(rows, table.index, table.columns)
