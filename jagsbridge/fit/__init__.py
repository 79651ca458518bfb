"""The result of a run. `Fit` holds the record and delegates the rest, importing each feature when first used.

Its methods are grouped by job, in one base class each.
"""

from jagsbridge.fit.fit import Fit, compare, finished, load

__all__ = ["Fit", "compare", "finished", "load"]
