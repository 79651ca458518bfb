"""Run BUGS models in JAGS from pandas, and get ArviZ data back.

Start with `help(jagsbridge.jags)`, which fits a model, and `help(jagsbridge.Fit)`, its result.
"""

import lazy_loader

__version__ = "0.3.0"

# The names in __init__.pyi load on first use, so that workers and `--help` start without pandas or ArviZ.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
