# lazy_loader reads this file at run time, and takes only relative imports.
from . import conjugate as conjugate
from .api import autojags as autojags
from .api import check as check
from .api import jags as jags
from .api import jags_many as jags_many
from .classical.fits import glm as glm
from .classical.fits import lm as lm
from .comparing import bayes_factor as bayes_factor
from .comparing import compare as compare
from .data.files import read_data as read_data
from .data.reshape import wide as wide
from .errors import ConvergenceWarning as ConvergenceWarning
from .errors import DataError as DataError
from .errors import JagsBridgeError as JagsBridgeError
from .errors import JagsBridgeWarning as JagsBridgeWarning
from .errors import ModelError as ModelError
from .errors import SamplingError as SamplingError
from .examples import example_data as example_data
from .examples import example_model as example_model
from .fit import Fit as Fit
from .fit import load as load
from .formulas import from_formula as from_formula
from .report.summary import tidy as tidy

__version__: str
