"""The verdict on convergence, over the kept nodes and the continuous parameters that were not kept."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jagsbridge.errors import either, listing
from jagsbridge.model.model import Model
from jagsbridge.posterior.record import Record
from jagsbridge.report.nodes import Nodes
from jagsbridge.report.summary import Summary
from jagsbridge.report.unkept import unkept_draws

GOOD_RHAT, GOOD_ESS = 1.01, 400
POOR_RHAT, POOR_ESS = 1.05, 100
# The screen's estimates are rough, so only those far above POOR_ESS go unchecked.
_SURELY_MIXED = 4 * POOR_ESS
# How many of the nodes that the screen ranks worst are diagnosed: for a first look, and for a last one.
FEW_SUSPECTS, MANY_SUSPECTS = 20, 200
# With this many independent draws, chance alone takes no node among millions past GOOD_RHAT.
_AMPLE_DRAWS = 10 * GOOD_ESS


@dataclass(frozen=True)
class Convergence:
    kept: Summary
    unkept: Summary | None = None
    # To bound memory, a fit may hold only one draw in this many of the parameters that were not kept.
    unkept_every: int = 1

    @property
    def _allowance(self) -> float:
        """How far the limits are eased for unkept nodes, lest one fail for the draws that were let go."""
        assert self.unkept is not None
        held = self.unkept.posterior.sizes["chain"] * self.unkept.posterior.sizes["draw"]
        return float(np.clip(_AMPLE_DRAWS / held, 1, self.unkept_every))

    def _table(self, kept: Nodes, most: int, below: float = np.inf) -> pd.DataFrame:
        """The diagnostics of these kept nodes, and of at most `most` suspects among the others."""
        table = self.kept.diagnostics(kept).assign(allowance=1.0, is_kept=True)
        if self.unkept is None:
            return table
        others = self.unkept.diagnostics(self.unkept.suspects(most, below))
        return pd.concat([table, others.assign(allowance=self._allowance, is_kept=False)])

    def suspects(self, most: int, below: float = np.inf) -> pd.DataFrame:
        """The diagnostics of the nodes likeliest to have mixed worst, kept and not."""
        return self._table(self.kept.suspects(most, below), most, below)

    def thorough(self) -> pd.DataFrame:
        """The diagnostics of every kept node, and of many suspects among the others."""
        return self._table(self.kept.nodes, MANY_SUSPECTS)

    def warning(self) -> str:
        """Empty unless mixing is poor. A fit that passes the screen needs no closer look."""
        if all(part.least_rough_ess > _SURELY_MIXED for part in (self.kept, self.unkept) if part):
            return ""
        worst = shortfalls(self.suspects(FEW_SUSPECTS, below=_SURELY_MIXED), POOR_RHAT, POOR_ESS)
        return _poor(worst) if worst else ""

    def verdict(self, shown: Nodes) -> str:
        on_show = self.kept.diagnostics(shown).assign(allowance=1.0, is_kept=True)
        table = pd.concat([self.suspects(MANY_SUSPECTS), on_show])
        table = table[~table.index.duplicated()]
        if worst := shortfalls(table, POOR_RHAT, POOR_ESS):
            return _poor(worst)
        if table["ess_bulk"].isna().all():
            return "Convergence cannot be judged: there are too few draws, or no node varies."
        if worst := shortfalls(table, GOOD_RHAT, GOOD_ESS):
            return (
                f"The chains agree roughly, but some nodes miss R-hat {GOOD_RHAT} or {GOOD_ESS} "
                f"effective draws: {listing(worst, 3)}. Run longer before you report intervals."
            )
        if self.kept.posterior.sizes["chain"] == 1:
            return (
                f"One chain cannot show convergence, but there are {GOOD_ESS} or more effective draws "
                f"for {self._scope()}."
            )
        return (
            f"The chains have converged: R-hat is at most {GOOD_RHAT}, "
            f"with {GOOD_ESS} or more effective draws, for {self._scope()}."
        )

    def _scope(self) -> str:
        """A phrase for the nodes that a good verdict covers."""
        screened = f"the {MANY_SUSPECTS} that a screen ranked worst"
        is_all = len(self.kept.nodes) <= MANY_SUSPECTS
        scope = "every node" if is_all else f"every node shown and each of {screened}"
        if self.unkept is None:
            return scope
        if (count := len(self.unkept.nodes)) <= MANY_SUSPECTS:
            scope += ", and every continuous parameter that was not kept"
        else:
            scope += f", and for {screened} of the {count:,} continuous parameters that were not kept"
        if self._allowance > 1:
            scope += f" (by looser limits, since the fit holds 1 in {self.unkept_every} of their draws)"
        return scope


def convergence_of(record: Record, model: Model, kept: Summary | None = None) -> Convergence:
    unkept = unkept_draws(record, model)
    return Convergence(
        kept or Summary(record.posterior), Summary(unkept) if unkept.data_vars else None, record.unkept_every
    )


def least_ess(table: pd.DataFrame) -> float:
    """The least bulk or tail ESS in a table of `Convergence`; 0 if no node has one."""
    return float(np.nan_to_num((table[["ess_bulk", "ess_tail"]].min(axis=1) * table["allowance"]).min()))


def shortfalls(table: pd.DataFrame, rhat: float, ess: float, tails: bool = False) -> list[str]:
    """The nodes in a table of `Convergence` that miss the targets, worst first, each with its figures."""
    size = table[["ess_bulk", "ess_tail"]].min(axis=1) if tails else table["ess_bulk"]
    allowance = table["allowance"]
    missing = (table["r_hat"] - 1 > (rhat - 1) * allowance) | (size * allowance < ess)
    short, texts = table[missing], []
    rows = zip(size[missing], short.index, short["r_hat"], short["is_kept"], strict=True)
    for least, name, r_hat, is_kept in sorted(rows):
        figures = f"ESS {least:.0f}" if np.isnan(r_hat) else f"R-hat {r_hat:.3f}, ESS {least:.0f}"
        texts.append(f"{name} ({figures})" if is_kept else f"{name} ({figures}, not kept)")
    return texts


def _poor(worst: list[str]) -> str:
    return (
        f"The chains have not converged, so do not trust these summaries. Worst: {', '.join(worst[:3])}. "
        f"Run longer ({either('raise n_iter, or use update or autojags', 'raise --n-iter, or use --auto')}), "
        "or check that the data identify these nodes."
    )
