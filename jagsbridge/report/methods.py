"""A paragraph on how a fit was made, and a table of its priors, for the methods of a paper."""

import re
import textwrap

import numpy as np
import pandas as pd

from jagsbridge.bugs.printer import distribution_text, expression_text
from jagsbridge.bugs.tree import random_relations
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.model import Model
from jagsbridge.plan.plan import Kind
from jagsbridge.posterior.record import Record
from jagsbridge.report.verdict import Convergence

# The rewrites that a reader would want to know of. The others only change how the same numbers are computed.
_REWRITES = {
    Kind.SUM: "discrete latent states were summed out and drawn afterwards",
    Kind.INTEGRATE: "some latent variables were integrated out and drawn afterwards",
    **dict.fromkeys(
        (Kind.COMPRESS, Kind.MERGE, Kind.FACTOR), "the data were reduced to sufficient statistics"
    ),
    **dict.fromkeys((Kind.CENTRE, Kind.STANDARDISE, Kind.SPLIT), "random effects were reparameterised"),
    Kind.DECORRELATE: "parameters were sampled on a decorrelated scale",
}
_FAMILIES = {
    "dnorm": "normal", "dlnorm": "lognormal", "dt": "Student's t", "dunif": "uniform", "dgamma": "gamma",
    "dexp": "exponential", "dbeta": "beta", "dlogis": "logistic", "ddexp": "double exponential",
    "dpois": "Poisson", "dbern": "Bernoulli", "dbin": "binomial",
}  # fmt: skip


def methods_text(record: Record, model: Model, convergence: Convergence) -> str:
    """Return the paragraph, and then the table."""
    sentences = [_software(record), _run(record), _rewrites(record), _diagnostics(convergence)]
    paragraph = textwrap.fill(" ".join(filter(None, sentences)), 100)
    table = pd.DataFrame(_priors(model), columns=["Node", "Prior", "In words"])
    if table.empty:
        return paragraph
    widths = [max(len(column), table[column].str.len().max()) for column in table]
    rows = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in [table.columns, *table.to_numpy()])
    return "\n".join([paragraph, "", *rows])


def _software(record: Record) -> str:
    versions = record.versions
    return (
        f"We fitted the model by Markov chain Monte Carlo in JAGS {versions['JAGS']} (Plummer 2003), through "
        f"jagsbridge {versions['jagsbridge']} and pyjags {versions['pyjags']}."
    )


def _run(record: Record) -> str:
    settings = record.settings
    n_chains = record.posterior.sizes["chain"]
    n_iter = settings.n_burnin + record.n_draws * settings.n_thin if record.cut_short else settings.n_iter
    chains = "1 chain" if n_chains == 1 else f"{n_chains} chains"
    thinning = f" and kept one in {settings.n_thin:,} of the rest" if settings.n_thin > 1 else ""
    return (
        f"We ran {chains} of {n_iter:,} iterations, with the seed {settings.seed}. We discarded the first "
        f"{settings.n_burnin:,} as burn-in{thinning}, which left {n_chains * record.n_draws:,} draws."
    )


def _rewrites(record: Record) -> str:
    listed = record.explanation.partition("Rewrites:\n")[2]
    kinds = re.findall(r"^  (\w+): ", re.split(r"^\S", listed, flags=re.MULTILINE)[0], re.MULTILINE)
    phrases = dict.fromkeys(phrase for kind, phrase in _REWRITES.items() if kind in kinds)
    return f"For speed, and with no change to the posterior, {'; '.join(phrases)}." if phrases else ""


def _diagnostics(convergence: Convergence) -> str:
    table = convergence.thorough().query("is_monitored")
    if table["ess_bulk"].isna().all():
        return "Convergence could not be judged."
    sizes = (
        f"smallest bulk and tail effective sample sizes were {table['ess_bulk'].min():,.0f} and "
        f"{table['ess_tail'].min():,.0f} (Vehtari et al. 2021)."
    )
    r_hat = table["r_hat"].max()
    largest = "" if np.isnan(r_hat) else f"largest rank-normalised split R-hat was {r_hat:.3f}, and the "
    failure = " The chains had not converged." if convergence.warning() else ""
    return f"Over the monitored nodes, the {largest}{sizes}{failure}"


def _priors(model: Model) -> list[tuple[str, str, str]]:
    """Return each line that gives a parameter its distribution: its node, its BUGS text and its meaning."""
    plates = {id(plate.relation): plate for plate in (model.graph.parameters if model.graph else ())}
    rows = []
    for relation in random_relations(model.program.model):
        plate = plates.get(id(relation))
        if relation.target.text not in model.responses and (plate or not model.graph):
            words = _in_words(model, plate) if plate else ""
            rows.append((expression_text(relation.target), distribution_text(relation), words))
    return rows


def _in_words(model: Model, plate: Plate) -> str:
    """Describe a prior whose arguments are single known numbers, with a precision as a scale."""
    if plate.family not in _FAMILIES:
        return ""
    arguments, lower, upper = model.graph_for("Describing priors").scope(plate).parameters()
    names = [parameter.name for parameter in plate.distribution.parameters]
    parts = [_FAMILIES[plate.family]]
    for name, values in zip([*names, "from", "up to"], [*arguments, lower, upper], strict=True):
        if values is None:
            continue
        if np.ptp(values) != 0:
            return parts[0]
        value = values.flat[0]
        if name == "precision" and plate.family in ("dnorm", "dlnorm", "dt"):
            name, value = ("scale" if plate.family == "dt" else "sd"), value**-0.5
        if plate.family == "dlnorm" and name in ("mean", "sd"):
            name += " of the log"
        parts.append(f"{name} {float(f'{value:.4g}'):,.10g}")
    return ", ".join(parts)
