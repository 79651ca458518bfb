"""DIC and LOO, and tables that compare fits by them."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jagsbridge.arrays import SAMPLE_DIMS, FloatArray
from jagsbridge.errors import listing, warn
from jagsbridge.report.diagnostics import FEWEST_DRAWS
from jagsbridge.report.nodes import select_nodes
from jagsbridge.structure.tricks import Trick

_FEWEST_FOR_LOO = 50
PENALTIES = {
    "variance": "half the variance of the deviance, as in R2jags",
    "plugin": "the mean deviance less the deviance at the posterior means, as in WinBUGS",
    "plummer": "Plummer's divergence between chains, as in rjags",
}


@dataclass(frozen=True)
class Dic:
    value: float
    penalty: float
    mean_deviance: float
    rule: str
    # Whether the deviance was worked out anew, since JAGS's own leaves censored observations out.
    censored: bool = False
    # Sentences on what else the deviance holds or leaves out.
    remarks: tuple[str, ...] = ()

    def __str__(self) -> str:
        sentences = [
            f"DIC = {self.value:.1f}: mean deviance {self.mean_deviance:.1f} + penalty {self.penalty:.1f} "
            f"({PENALTIES[self.rule]})."
        ]
        if self.censored:
            sentences.append("It counts the censored observations, which JAGS's `deviance` leaves out.")
        return " ".join([*sentences, *self.remarks])


def remarks_on_deviance(tricks: Sequence[Trick], determined: Sequence[str]) -> tuple[str, ...]:
    remarks = []
    for trick in tricks:
        part = "prior" if trick.is_prior else "constant"
        remarks.append(
            f"Unlike JAGS's `deviance`, it leaves out the {part} in the {trick.title} "
            f"on `{trick.plate.name}`."
        )
    remarks += [
        f"It does not measure the fit to `{name}`, which follows with certainty from latent nodes."
        for name in determined
    ]
    return tuple(dict.fromkeys(remarks))


def variance_penalty(deviance: FloatArray) -> float:
    """Within each chain, as R2jags does."""
    return float(deviance.var(axis=1, ddof=1).mean() / 2) if deviance.shape[1] > 1 else np.nan


def loo(log_likelihood: xr.Dataset, pinned: Sequence[str] = ()) -> Any:
    """ArviZ's PSIS-LOO over the observations of all variables together."""
    from arviz_stats import loo as psis_loo
    from arviz_stats.base import array_stats

    n_chains, n_draws = (log_likelihood.sizes[dim] for dim in SAMPLE_DIMS)
    if n_chains * n_draws < _FEWEST_FOR_LOO or n_draws < FEWEST_DRAWS:
        raise ValueError(
            f"LOO needs {_FEWEST_FOR_LOO} draws or more, and {FEWEST_DRAWS} in each chain. Raise n_iter."
        )
    if pinned:
        warn(
            "LOO is unreliable, whatever Pareto k says: the observations fix the value of "
            f"`{pinned[0]}` in some cells, so no draw shows what it could be without them. "
            "Sum that latent state out of the model."
        )
    nodes = select_nodes(log_likelihood)
    first, *others = log_likelihood.data_vars.values()
    if others or first.ndim == 2 or len(nodes) < first[0, 0].size:
        pointwise = xr.DataArray(
            np.moveaxis(nodes.draws(), 0, -1), {"observation": nodes.names}, ("chain", "draw", "observation")
        )
    else:
        pointwise = first.copy()
    # ArviZ refuses ties among the largest weights, which discrete parents and constant terms give.
    # Noise this small breaks them and changes no figure.
    pointwise.values += 1e-10 * np.random.default_rng(0).random(
        pointwise.shape[:2] + (1,) * (pointwise.ndim - 2)
    )
    tree = xr.DataTree.from_dict({"log_likelihood": pointwise.to_dataset(name=first.name)})
    # ArviZ would judge the chains' efficiency by every kept node, which may be thousands or none that matter.
    some = pointwise.values.reshape(*pointwise.shape[:2], -1)[..., :: -(-len(nodes) // 30)]
    relative_efficiency = float(
        np.median(array_stats.ess(some, chain_axis=0, draw_axis=1, method="mean", relative=True))
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter of Pareto")
        result = psis_loo(tree, pointwise=True, reff=relative_efficiency)
    shapes = result.pareto_k.values.ravel()
    if (bad := np.flatnonzero(~(shapes <= result.good_k))).size:
        names = listing([nodes.names[at] for at in bad[:3]], total=len(bad))
        warn(
            f"LOO is unreliable: Pareto k is above {result.good_k:.2f} for {len(bad):,} of {len(shapes):,} "
            f"observations ({names}). Each has so much influence that leaving it out cannot be mimicked, "
            "as is usual with one random effect or latent state per row. Refit without them, "
            "or compare the models in another way."
        )
    return result


def comparison_table(loos: Mapping[str, Any], deviances: Mapping[str, FloatArray | None]) -> pd.DataFrame:
    best = max(loos.values(), key=lambda result: result.elpd).elpd_i.values.ravel()
    rows = {}
    for name, result in loos.items():
        differences = result.elpd_i.values.ravel() - best
        deviance = np.full((1, 1), np.nan) if (found := deviances[name]) is None else found
        rows[name] = {
            "dic": deviance.mean() + variance_penalty(deviance),
            "dic_mcse": np.nan if found is None else _dic_error(deviance),
            "p_dic": variance_penalty(deviance),
            "elpd_loo": result.elpd,
            "se": result.se,
            "p_loo": result.p,
            "elpd_diff": differences.sum(),
            "se_diff": np.sqrt(len(differences) * differences.var()),
            "high_k": int((~(result.pareto_k <= result.good_k)).sum()),
        }
    return pd.DataFrame.from_dict(rows, orient="index").sort_values("elpd_loo", ascending=False)


def _dic_error(deviance: FloatArray) -> float:
    """The Monte Carlo standard error of DIC under the variance rule, which is the mean of this series."""
    from arviz_stats.base import array_stats

    return float(array_stats.mcse(deviance + np.square(deviance - deviance.mean(axis=1, keepdims=True)) / 2))
