"""A regression's model, written from its formula."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from jagsbridge.api import jags
from jagsbridge.classical.formula_model import write
from jagsbridge.fit import Fit


@dataclass(frozen=True, eq=False, repr=False)
class FormulaModel:
    """A BUGS model that `from_formula` wrote, with its data. Printing it shows the text.

    Attributes
    ----------
    code : str
        The BUGS text, in the table's own columns and units.
    data : dict
        The columns that it reads, without the incomplete rows, and the numbers of rows and groups.
    params : list of str
        The coefficients, sds and other parameters.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> model = jb.from_formula("growth ~ tannin", jb.example_data("regression"))
    >>> model.params
    ['intercept', 'b.tannin', 'sigma']
    """

    code: str
    data: dict[str, Any]
    params: list[str]

    def fit(self, **options: Any) -> Fit:
        """Fit the model.

        Parameters
        ----------
        options
            Any arguments of `jags`, such as `n_iter`, `seed`, or other `params`.

        Returns
        -------
        Fit

        Examples
        --------
        >>> import jagsbridge as jb
        >>> fit = jb.from_formula("growth ~ tannin", jb.example_data("regression")).fit(seed=1)
        >>> print(fit.summary().loc["b.tannin", "mean"].round(1))
        -1.2
        """
        return jags(self.data, options.pop("params", self.params), model_code=self.code, **options)

    def __repr__(self) -> str:
        return self.code.rstrip()


def from_formula(
    formula: str,
    frame: pd.DataFrame,
    family: str = "gaussian",
    *,
    link: str | None = None,
    priors: Mapping[str, str] | None = None,
) -> FormulaModel:
    """Write the BUGS model of a regression, for you to read, run and edit.

    Parameters
    ----------
    formula : str
        As for `glm`. It may also have random effects, as in lme4: `(1 | g)`, `(1 + x | g)`, `(1 + x || g)`
        for uncorrelated ones, and `(1 | g / h)` for nested groups.
    frame : DataFrame
        The table. Rows with a missing value are dropped.
    family : str, default "gaussian"
        One of `glm`'s, "negative_binomial" or "student".
    link : str, optional
        As for `glm`.
    priors : mapping of str to str, optional
        Priors in place of the defaults, as in ``{"sigma": "dunif(0, 10)"}``.

    Returns
    -------
    FormulaModel
        Print it, or use its `code`, `data`, `params` and `fit()`.

    Raises
    ------
    DataError
        If the table does not suit the formula or the family.
    ValueError
        If the formula cannot be worked out, or there is no such family, link or node.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> model = jb.from_formula("growth ~ tannin", jb.example_data("regression"))
    >>> "mu[i] <- intercept + b.tannin * tannin[i]" in model.code
    True
    """
    return FormulaModel(*write(formula, frame, family, link, priors))
