"""The verdict on convergence, over the monitored nodes and the unmonitored continuous parameters."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd
import xarray as xr

from jagsbridge.arrays import SAMPLE_DIMS
from jagsbridge.errors import either, listing, log_fallback, option
from jagsbridge.model.model import Model
from jagsbridge.model.reading import DEVIANCE
from jagsbridge.model.selection import Requests, selection_of
from jagsbridge.modes.rivals import Rivals
from jagsbridge.posterior.catalogue import Catalogue
from jagsbridge.posterior.derived import changed_nodes
from jagsbridge.posterior.draws import CellDraws, Sample
from jagsbridge.posterior.labelling import Labeller, node_name, public_name
from jagsbridge.posterior.record import Record
from jagsbridge.report.causes import Cause, causes_of, wandering
from jagsbridge.report.diagnostics import FEWEST_DRAWS
from jagsbridge.report.nodes import Nodes, worst_first
from jagsbridge.report.stuck import stuck_cell
from jagsbridge.report.summary import Summary
from jagsbridge.report.symmetry import DOUBTFUL_ESS, folded

GOOD_RHAT = 1.01
GOOD_ESS = 400
POOR_RHAT = 1.05
POOR_ESS = 100
# The screen's estimates are rough, so only those far above POOR_ESS go unchecked.
_SURELY_MIXED = 4 * POOR_ESS
# How many of the nodes that the screen ranks worst are diagnosed: for a first look, and for a last one.
FEW_SUSPECTS = 20
MANY_SUSPECTS = 200
# Enough to tell each mode's share.
_MOST_DRAWS = 3000


@dataclass(frozen=True)
class Convergence:
    """The diagnostics of a fit, which are computed as they are needed, and the verdicts on them."""

    monitored: Summary
    unmonitored: Summary | None = None
    # Sentences that each show the chains not to have converged, whatever R-hat says.
    reasons: tuple[str, ...] = ()
    # The variables whose signs or labels the model leaves open. `unmonitored` has them in one mirror image.
    mirrored: frozenset[str] = frozenset()
    # If there are any: every continuous parameter in that image, monitored or not.
    folded: Summary | None = None
    # What the images differ by, as a phrase.
    switch: str = ""
    # Why other nodes mix poorly, as far as that is known.
    causes: tuple[Cause, ...] = ()

    def _table(self, monitored: Nodes, most: int, below: float = np.inf) -> pd.DataFrame:
        """Return the diagnostics of these monitored nodes, and of up to `most` suspects among the others."""
        table = _rows(self.monitored, monitored, is_monitored=True)
        if self.unmonitored is None:
            return table
        others = self.unmonitored.worst_mixed(most, below)
        return pd.concat([table, _rows(self.unmonitored, others, is_monitored=False)])

    def worst_mixed(self, most: int, below: float = np.inf) -> pd.DataFrame:
        """Return the diagnostics of the nodes that seem to have mixed worst, monitored or not."""
        return self._table(self.monitored.worst_mixed(most, below), most, below)

    def thorough(self) -> pd.DataFrame:
        """Return the diagnostics of every monitored node, and of many suspects among the others."""
        return self._table(self.monitored.nodes, MANY_SUSPECTS)

    def least_ess(self) -> float:
        """Return the least bulk or tail ESS among a few suspects, or 0 if none has one."""
        return float(np.nan_to_num(self.worst_mixed(FEW_SUSPECTS)[["ess_bulk", "ess_tail"]].min().min()))

    def warning(self) -> str:
        """Return the warning that the chains have not converged, or an empty text."""
        return self._poor(self.misses(POOR_RHAT, POOR_ESS, below=_SURELY_MIXED))

    def misses(self, rhat: float, ess: float, below: float) -> list[str]:
        """Describe the nodes that miss the targets, among a few whose rough ESS is `below` that."""
        if all(part.least_rough_ess > below for part in (self.monitored, self.unmonitored) if part):
            return []
        return shortfalls(self.worst_mixed(FEW_SUSPECTS, below), rhat, ess)

    def _poor(self, worst: list[str]) -> str:
        """Return the verdict on chains that have not converged, or an empty text if nothing shows that."""
        opening = " ".join(["The chains have not converged, so do not trust these summaries.", *self.reasons])
        if not worst:
            return opening if self.reasons else ""
        longer = either("raise n_iter, or use update or autojags", "raise --n-iter, or use --auto")
        advice = self.advice(f"Run longer ({longer}), or check that the data identify these nodes.")
        return self.mirror_images() or f"{opening} Worst: {', '.join(worst[:3])}. {advice}"

    @property
    def _arbitrary(self) -> list[str]:
        """The monitored variables whose signs or labels the model leaves open."""
        return [str(name) for name in self.monitored.posterior if name in self.mirrored]

    @property
    def is_incurable(self) -> bool:
        """Whether the poor mixing has a cause that more iterations would not mend."""
        return bool(self._arbitrary) or not all(cause.is_curable for cause in self.causes)

    def advice(self, otherwise: str) -> str:
        """Return each known cause of poor mixing with its remedy, or else the other text."""
        sentences = [cause.message for cause in self.causes]
        if self._arbitrary:
            sentences.insert(0, f"In {listing(self._arbitrary)}, there is {self._switching()}")
        return " ".join(sentences) or otherwise

    def _switching(self) -> str:
        return (
            f"{self.switch}: the model fits equally well either way, and the chains differ. More iterations "
            "will not help. Monitor or derive nodes that do not change, with `sort` or `abs`."
        )

    def culprits(self) -> list[str]:
        """Return the names of the nodes of any known cause, and then the worst mixed."""
        table = _worst_first(self.worst_mixed(FEW_SUSPECTS).dropna(subset="ess_bulk"), "ess_bulk")
        # A node and its log or root have the same ranks, and so the same ESS. One of them will do.
        distinct = table.index[~table["ess_bulk"].round(6).duplicated()]
        names = [*(name for cause in self.causes for name in cause.nodes), *distinct]
        return sorted(names, key=lambda name: name == DEVIANCE)

    def mirror_images(self) -> str:
        """Say which nodes can be trusted, if signs or labels explain every poor one; otherwise nothing."""
        if self.reasons or not self._arbitrary:
            return ""
        others = self.monitored.nodes.without([*self.mirrored])
        parameters = replace(self, unmonitored=self.folded)
        table = parameters._table(self.monitored.worst_mixed(MANY_SUSPECTS, among=others), MANY_SUSPECTS)
        if shortfalls(table, POOR_RHAT, POOR_ESS):
            return ""
        text = (
            f"The chains have not converged for {listing(self._arbitrary)}, so do not trust those summaries. "
            f"The cause is {self._switching()}"
        )
        if not len(others) or self.monitored.posterior.sizes["chain"] == 1:
            return text
        names = listing(list(dict.fromkeys(others.variables)))
        if shortfalls(table, GOOD_RHAT, GOOD_ESS):
            return f"{text} They agree roughly on {names}. Run longer before you report intervals."
        return f"{text} You can trust {names}, on which the chains agree."

    def verdict(self, shown: Nodes) -> str:
        """Return the printout's sentences on convergence, which cover the nodes shown and the suspects."""
        on_show = _rows(self.monitored, shown, is_monitored=True)
        table = pd.concat([self.worst_mixed(MANY_SUSPECTS), on_show])
        table = table[~table.index.duplicated()]
        if poor := self._poor(shortfalls(table, POOR_RHAT, POOR_ESS)):
            return poor
        if table["ess_bulk"].isna().all():
            return "Convergence cannot be judged: there are too few draws, or no node varies."
        if worst := shortfalls(table, GOOD_RHAT, GOOD_ESS):
            advice = self.advice("Run longer before you report intervals.")
            return (
                f"The chains agree roughly, but some nodes miss R-hat {GOOD_RHAT} or {GOOD_ESS} "
                f"effective draws: {listing(worst, 3)}. {advice}"
            )
        if self.monitored.posterior.sizes["chain"] == 1:
            return (
                f"One chain cannot show convergence, but there are {GOOD_ESS} or more effective draws "
                f"for {self._scope()}."
            )
        return (
            f"The chains have converged: R-hat is at most {GOOD_RHAT}, "
            f"with {GOOD_ESS} or more effective draws, for {self._scope()}."
        )

    def _scope(self) -> str:
        """Return a phrase for the nodes that a good verdict covers."""
        slowest = f"the {MANY_SUSPECTS} that seem to mix worst"
        scope = (
            "every node" if len(self.monitored.nodes) <= MANY_SUSPECTS else f"every node shown and {slowest}"
        )
        if self.unmonitored is None:
            return scope
        if (count := len(self.unmonitored.nodes)) <= MANY_SUSPECTS:
            scope += ", and every unmonitored continuous parameter"
        else:
            scope += f", and, of the {count:,} unmonitored continuous parameters, {slowest}"
        if self.mirrored:
            scope += ", apart from signs or labels that the model leaves open"
        return scope


def convergence_of(record: Record, model: Model, summary: Summary | None = None) -> Convergence:
    """Return the evidence on convergence: the draws to diagnose, and any missed mode or stuck state."""
    found = Convergence(
        summary or Summary(record.posterior), _continuous(record.unmonitored, record.requests, model)
    )
    if model.graph is None or len(record.complete_draws) < FEWEST_DRAWS:
        return found
    sample = record.sample(model.graph)
    if record.rivals:
        found = replace(found, reasons=_missed_modes(record.rivals, sample, model))
    # The evaluator lacks some densities.
    with suppress(NotImplementedError), np.errstate(all="ignore"):
        if found.misses(GOOD_RHAT, GOOD_ESS, below=DOUBTFUL_ESS):
            try:
                found = _with_causes(found, record, model, sample)
            except (ArithmeticError, ValueError) as error:
                # The draws must reach the user all the same.
                log_fallback(f"The cause of poor mixing could not be looked for: {error!r}")
        # Where R-hat has already failed the chains, it says more.
        if (found.mirrored or not found.warning()) and (cell := stuck_cell(sample, found.mirrored)):
            reason = (
                f"{node_name(model, *cell)} never moves within a chain, though the model lets it take other "
                "values. JAGS's sampler cannot reach them, as when nodes can change only together. Write "
                "such nodes as functions of one that is free, or sum them out."
            )
            found = replace(found, reasons=(*found.reasons, reason))
    return found


def _with_causes(found: Convergence, record: Record, model: Model, sample: Sample) -> Convergence:
    """Add why the chains mix poorly. Any mirror images are folded first, so that other causes show."""
    if causes := tuple(wandering(model, sample, record.requests, GOOD_ESS)):
        return replace(found, causes=causes)
    if image := folded(sample):
        switches = {"label switching": image.switches_labels, "a flip of sign": image.switches_signs}
        found = replace(
            found,
            unmonitored=_continuous(image.variables, record.requests, model),
            mirrored=changed_nodes(Catalogue(record, model), image.before, image.after),
            folded=_continuous(image.variables, {}, model),
            switch=" and ".join(compress(switches, switches.values())),
        )
        sample = replace(sample, variables={**sample.variables, **image.variables})
    return replace(found, causes=tuple(causes_of(model, sample, GOOD_ESS)))


def _rows(summary: Summary, nodes: Nodes, is_monitored: bool) -> pd.DataFrame:
    """Return the nodes' diagnostics, with their variables and those variables' sizes."""
    sizes = {name: math.prod(summary.posterior.variables[name].shape[2:]) for name in set(nodes.variables)}
    return summary.diagnostics(nodes).assign(
        is_monitored=is_monitored, variable=nodes.variables, size=[sizes[name] for name in nodes.variables]
    )


def _worst_first(table: pd.DataFrame, column: str) -> pd.DataFrame:
    return table.iloc[
        worst_first(table["variable"].tolist(), table["size"].to_numpy(), table[column].to_numpy())
    ]


def shortfalls(table: pd.DataFrame, rhat: float, ess: float, tails: bool = False) -> list[str]:
    """Describe each node in a table of diagnostics that misses the targets, those that matter most first."""
    table = table.assign(least=table[["ess_bulk", "ess_tail"]].min(axis=1) if tails else table["ess_bulk"])
    missing = _worst_first(table[(table["r_hat"] > rhat) | (table["least"] < ess)], "least")
    texts = []
    for name, least, r_hat, is_monitored in missing[["least", "r_hat", "is_monitored"]].itertuples():
        figures = f"ESS {least:.0f}" if np.isnan(r_hat) else f"R-hat {r_hat:.3f}, ESS {least:.0f}"
        texts.append(f"{name} ({figures})" if is_monitored else f"{name} ({figures}, not monitored)")
    return texts


def _continuous(draws_of: Mapping[str, CellDraws], requests: Requests, model: Model) -> Summary | None:
    """Return a summary of those continuous parameters that the requests do not monitor, or None."""
    if (graph := model.graph) is None:
        return None
    continuous = graph.masks(plate for plate in graph.parameters if not plate.distribution.discrete)
    variables = {}
    coordinates = {}
    for name, found in draws_of.items():
        is_judged = continuous[name]
        if name in requests:
            monitored = selection_of(model, name, requests[name], graph.shapes[name])
            is_judged[monitored.cells[monitored.wanted.ravel()]] = False
        if not (chosen := is_judged[found.cells]).any():
            continue
        draws = found.of(found.cells[chosen])
        if graph.shapes[name]:
            axis = f"cell of {name}"
            variables[public_name(name)] = xr.Variable((*SAMPLE_DIMS, axis), draws)
            coordinates[axis] = np.array(Labeller(model).subscripts(name, found.cells[chosen]), dtype=object)
        else:
            variables[public_name(name)] = xr.Variable(SAMPLE_DIMS, draws[..., 0])
    return Summary(xr.Dataset(variables, coordinates)) if variables else None


@np.errstate(all="ignore")
def _missed_modes(rivals: Rivals, sample: Sample, model: Model) -> tuple[str, ...]:
    """Return a sentence on the heaviest mode that the draws miss, if they miss any."""
    scalars = rivals.scalars
    variables = {name: sample.variables[name] for name in set(scalars.names.tolist())}
    draws = replace(sample, variables=variables).thinned_to(_MOST_DRAWS).values(slice(None))
    visits = np.bincount(rivals.nearest(draws), minlength=len(rivals.shares))
    if not len(missed := rivals.missed(visits / visits.sum())):
        return ()
    mode = missed[0]
    usual = visits.argmax()
    gaps = np.abs(rivals.centres[mode] - rivals.centres[usual]) / rivals.sds[[mode, usual]].min(axis=0)
    name = node_name(model, *scalars.nodes[gaps.argmax()])
    value = scalars.natural(rivals.centres)[mode, gaps.argmax()]
    first_image = rivals.images[mode]
    share = rivals.shares[first_image] / np.count_nonzero(rivals.images == first_image)
    return (
        f"The chains miss a mode: roughly {share:.0%} of the posterior lies where {name} is about "
        f"{value:.3g}, but {visits[mode] / visits.sum():.1%} of the draws do. If such values are not "
        f"plausible, rule them out with a firmer prior. If they are, start some chains there with "
        f"`{option('inits')}`.",
    )
