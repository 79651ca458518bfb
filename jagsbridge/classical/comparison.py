"""A posterior beside the estimates of a classical fit."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jagsbridge.errors import did_you_mean, listing
from jagsbridge.report.tables import as_html, as_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from statsmodels.base.wrapper import ResultsWrapper

_POSTERIOR = ["mean", "sd", "2.5%", "97.5%"]
_CLASSICAL = ["estimate", "se", "ci_low", "ci_high"]
# The 97.5% point of the standard normal distribution.
_Z = 1.959964


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Posterior summaries beside a statsmodels fit, as `Fit.frequentist` returns them.

    Print it, or display it in a notebook, to see the table with its notes.

    Attributes
    ----------
    table : DataFrame
        One row for each node: the posterior's `mean`, `sd`, `2.5%` and `97.5%`, and then the reference's
        `estimate`, `se` and 95% confidence limits, `ci_low` and `ci_high`. A mixed model that was derived
        also has rows for its standard deviations and correlations, with estimates but no limits.
    reference : statsmodels result
        The classical fit, whether it was given or derived from the model.
    terms : dict of str to str
        The reference's term for each node.
    mean_deviance : float or None
        The posterior mean of the deviance, if the fit has one.
    reference_deviance : float or None
        The reference's -2 log-likelihood. None if it has none on JAGS's scale, as with a quasi-likelihood
        fit or a mixed model.
    notes : tuple of str
        What the printout says below the table about the deviances, the reference and the coding of factors.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> table = jb.example_data("regression")
    >>> fit = jb.jags(table, ["a", "b"], jb.example_model("regression"), seed=1, n_jobs=1, progress=False)
    >>> comparison = fit.frequentist(jb.lm("growth ~ tannin", table), {"a": "Intercept", "b": "tannin"})
    >>> comparison.table[["estimate", "se"]].round(2)
       estimate    se
    a     11.76  1.04
    b     -1.22  0.22
    >>> round(comparison.reference_deviance, 2)
    32.76
    """

    table: pd.DataFrame
    reference: "ResultsWrapper"
    terms: dict[str, str]
    mean_deviance: float | None
    reference_deviance: float | None
    notes: tuple[str, ...]

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw each node's 95% credible interval beside its 95% confidence interval.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The panel to draw in. By default, a new figure has one for each variable.

        Returns
        -------
        matplotlib.figure.Figure
            The intervals, with a point at each posterior mean and each estimate.

        Examples
        --------
        >>> import jagsbridge as jb
        >>> table = jb.example_data("regression")
        >>> fit = jb.jags(table, ["a", "b"], jb.example_model("regression"), seed=1, n_jobs=1, progress=False)
        >>> figure = fit.frequentist().plot()
        >>> len(figure.axes)  # one panel for each variable
        2
        """
        from jagsbridge.report.plots.intervals import draw_tables

        tables = {
            "JAGS": self.table[["mean", "2.5%", "97.5%"]],
            _describe(self.reference): self.table[["estimate", "ci_low", "ci_high"]],
        }
        caption = "Means with 95% credible intervals; estimates with 95% confidence intervals."
        return draw_tables(tables, caption, ax)

    def __repr__(self) -> str:
        return as_text(*self._parts())

    def _repr_html_(self) -> str:
        return as_html(*self._parts())

    def _parts(self) -> tuple[str, pd.DataFrame, tuple[str, ...]]:
        """Return the title, table and notes of the printout."""
        renamed = [f"{node} = {term}" for node, term in self.terms.items() if node != term]
        key = (f"Terms: {listing(renamed, 12)}.",) if renamed else ()
        title = f"The posterior (left) beside the {_describe(self.reference)} estimates (right)"
        return title, self.table, key + self.notes


def compare_with_reference(
    summary: pd.DataFrame,
    reference: Any,
    terms: Mapping[str, str] | None,
    deviance: np.ndarray | None,
    notes: Sequence[str] = (),
) -> Comparison:
    """Set rows of `summary` beside the terms of a statsmodels result.

    `terms` maps node names to term names; by default, nodes and terms of one name or
    label are paired. `deviance` holds JAGS's draws.
    """
    estimates = _estimates(reference)
    matched = _match(list(summary.index), list(estimates.index), terms)
    table = summary.loc[list(matched), _POSTERIOR]
    table[_CLASSICAL] = estimates.loc[list(matched.values())].to_numpy()
    mean_deviance = float(np.mean(deviance)) if deviance is not None and np.size(deviance) else None
    reference_deviance, remark = _likelihood(reference)
    on_deviance = _deviance_note(mean_deviance, reference_deviance, remark)
    return Comparison(table, reference, matched, mean_deviance, reference_deviance, (on_deviance, *notes))


def coding_note(factors: Mapping[str, Sequence[object]]) -> str:
    """Return a note on why a model that multiplies by factor codes differs from a treatment-coded fit."""
    codings = "; ".join(
        f"{name}: {listing([f'{level} = {code}' for code, level in enumerate(levels, start=1)])}"
        for name, levels in factors.items()
    )
    return (
        f"JAGS was given factors as codes that start at 1 ({codings}), whereas treatment coding uses "
        "0 and 1. So the model's intercept belongs to a code of 0, which no row has, and differs from the "
        "reference's. So do the main effects of factors that interact: then only the highest interaction is "
        "comparable. With no interaction, the slopes are comparable. To compare every term, subtract 1 from "
        "each code."
    )


def _estimates(reference: Any) -> pd.DataFrame:
    """Return a row for each of the reference's terms: its estimate, standard error and 95% limits."""
    if not (hasattr(reference, "params") and hasattr(reference, "model")):
        hint = " Call its fit() first." if hasattr(reference, "fit") else ""
        raise ValueError(
            "`reference` must be a fitted statsmodels result, such as lm() and glm() return, "
            f"not a {type(reference).__name__}.{hint}"
        )
    if hasattr(reference, "fe_mean"):  # BayesMixedGLM, which has no bse or conf_int
        point = reference.fe_mean
        se = reference.fe_sd
        values = np.column_stack([point, se, point - _Z * se, point + _Z * se])
        return pd.DataFrame(values, reference.model.fep_names, _CLASSICAL)
    values = np.full((np.size(reference.params), 4), np.nan)
    values[:, 0] = np.ravel(reference.params, order="F")
    if hasattr(reference, "conf_int"):  # penalised fits have estimates only
        # A mixed model's variance on the boundary has no standard error.
        with np.errstate(invalid="ignore"):
            values[:, 1] = np.ravel(reference.bse, order="F")
            values[:, 2:] = np.reshape(np.asarray(reference.conf_int(alpha=0.05)), (-1, 2))
    # A mixed model lists its variances last, as ratios to the residual variance, which no node matches.
    count = len(reference.fe_params) if hasattr(reference, "fe_params") else len(values)
    return pd.DataFrame(values[:count], _term_names(reference)[:count], _CLASSICAL)


def _term_names(reference: Any) -> list[str]:
    """Return the names of a classical fit's coefficients."""
    params = reference.params
    if isinstance(params, pd.Series):
        return list(map(str, params.index))
    model = reference.model
    given = getattr(model, "param_names", None) or getattr(model, "exog_names", None) or []
    names = [str(given[at]) if at < len(given) else f"param{at + 1}" for at in range(len(params))]
    if np.ndim(params) == 2:  # one column per equation, as in a multinomial fit
        return [f"{name}[{equation}]" for equation in range(np.shape(params)[1]) for name in names]
    return names


def _match(nodes: list[str], available: list[str], terms: Mapping[str, str] | None) -> dict[str, str]:
    """Return the term for each node that has one, in the order of `nodes`."""
    choices = f"The nodes are: {listing(nodes, 20)}. The reference's terms are: {listing(available, 20)}."
    if terms is None:
        terms = _match_by_name(nodes, available)
    if not terms:
        raise ValueError(
            f"No node is paired with a term of the reference. {choices} "
            "Say which belong together with terms={node: term, ...}."
        )
    known_nodes = set(nodes)
    for node, term in terms.items():
        if node not in known_nodes:
            hint = " Nodes are its keys, and terms its values." if node in available else ""
            raise ValueError(
                f"`terms` names the node `{node}`, which the fit does not have."
                f"{hint or did_you_mean(str(node), nodes[:2000])} {choices}"
            )
        if available.count(term) != 1:
            raise ValueError(
                f"`terms` pairs `{node}` with `{term}`, which is not a single coefficient of the reference."
                f"{did_you_mean(str(term), available)} {choices}"
            )
    return {node: terms[node] for node in nodes if node in terms}


def _match_by_name(nodes: list[str], available: list[str]) -> dict[str, str]:
    """Pair each term with the node of its name, or else with the only node that has it as a label."""
    by_name: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        if label := node.partition("[")[2][:-1]:
            by_name[_standard_name(label)].append(node)
    by_name |= {_standard_name(node): [node] for node in nodes} | {node: [node] for node in nodes}
    found = {term: by_name.get(term) or by_name.get(_standard_name(term), []) for term in available}
    return {own[0]: term for term, own in found.items() if len(own) == 1}


def _standard_name(name: str) -> str:
    """Return the name, with every library's name for the intercept changed to `Intercept`."""
    return "Intercept" if name.lower() in ("intercept", "(intercept)", "const") else name


def _is_a(thing: object, *class_names: str) -> bool:
    """Return whether `thing` is an instance of a class of these names, which need not be imported."""
    return any(cls.__name__ in class_names for cls in type(thing).__mro__)


def _is_quasi(reference: Any) -> bool:
    model = reference.model
    fixed_dispersion = _is_a(getattr(model, "family", None), "Binomial", "Poisson", "NegativeBinomial")
    return _is_a(model, "GLM") and fixed_dispersion and float(getattr(reference, "scale", 1)) != 1


def _describe(reference: Any) -> str:
    """Return the kind of fit, for titles: "least-squares", "quasibinomial GLM"."""
    name = type(reference.model).__name__
    if name != "GLM":
        return {"OLS": "least-squares", "MixedLM": "mixed-model"}.get(name, name)
    family = type(reference.model.family).__name__.lower()
    return f"quasi{family} GLM" if _is_quasi(reference) else f"{family} GLM"


def _likelihood(reference: Any) -> tuple[float | None, str]:
    """Return the reference's -2 log-likelihood, or why it has none that compares with JAGS's deviance."""
    model = reference.model
    if _is_quasi(reference) or _is_a(model, "GEE"):
        return None, "The classical fit is by quasi-likelihood, so it has no log-likelihood to compare."
    try:
        value = -2 * float(reference.llf)
    except (AttributeError, NotImplementedError, TypeError):
        value = np.nan
    if not np.isfinite(value):
        return None, "The classical fit has no log-likelihood to compare."
    figure = f"-2 log-likelihood, {value:.2f},"
    if _is_a(model, "MixedLM"):
        kind = "restricted (REML)" if getattr(reference, "reml", False) else "marginal"
        return None, (
            f"The classical fit's {kind} {figure} is not comparable: it averages over the random effects, "
            "whereas JAGS's deviance takes them as known."
        )
    if _is_a(model, "PHReg", "_ConditionalModel"):
        return None, f"The classical fit's {figure} is a partial one and is not comparable."
    return value, ""


def _deviance_note(mean_deviance: float | None, reference_deviance: float | None, remark: str) -> str:
    """Return a sentence that sets JAGS's mean deviance beside the classical fit's."""
    ours = "" if mean_deviance is None else f"The mean deviance in JAGS is {mean_deviance:.2f}. "
    if reference_deviance is None:
        return ours + remark
    both = f"{ours}The classical fit's -2 log-likelihood, on the same scale, is {reference_deviance:.2f}."
    if mean_deviance is None:
        return both
    if mean_deviance < reference_deviance:
        return (
            f"{both} JAGS's can be the lower only if the models or data differ, as when random effects give "
            "it more parameters, so the two are not directly comparable."
        )
    return f"{both} For the same model with vague priors, JAGS's is higher by about the number of parameters."
