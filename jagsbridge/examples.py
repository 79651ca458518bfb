"""The models and data that ship with the package."""

from pathlib import Path
from typing import TYPE_CHECKING

from jagsbridge.errors import did_you_mean

if TYPE_CHECKING:
    import pandas as pd


def example_data(name: str) -> "pd.DataFrame":
    """Read one of the tables that come with jagsbridge.

    Parameters
    ----------
    name : str
        "regression", "growth", "germination", "occupancy", "capture_recapture" or "survival", for each of
        which `example_model` has a model; or "penguins", "leukaemia", "smoking" or "colony".

    Returns
    -------
    pandas.DataFrame
        The table.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> jb.example_data("regression").head(2)
       growth  tannin
    0      12       0
    1      10       1
    """
    import pandas as pd

    return pd.read_csv(_find(name, "datasets", ".csv", "data set"))


def example_model(name: str) -> Path:
    """Find one of the BUGS models that come with jagsbridge.

    Parameters
    ----------
    name : str
        "regression", "growth", "germination", "germination_additive", "occupancy", "capture_recapture",
        "survival", "normal_normal", "beta_binomial", "gamma_poisson" or "twins".

    Returns
    -------
    pathlib.Path
        The file, to pass as `model_file`. Its first lines say what data it takes.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> path = jb.example_model("regression")
    >>> print(path.read_text().splitlines()[0])
    # Straight-line regression of caterpillar growth on dietary tannin.
    """
    return _find(name, "models", ".bug", "model")


def _find(name: str, folder: str, suffix: str, kind: str) -> Path:
    # A wheel holds the folders inside the package; a checkout has them beside it.
    package = Path(__file__).resolve().parent
    home = package if (package / folder).is_dir() else package.parent
    files = {path.stem: path for path in sorted((home / folder).glob(f"*{suffix}"))}
    stem = str(name).removesuffix(suffix)
    if stem not in files:
        raise ValueError(
            f"There is no example {kind} named {name!r}.{did_you_mean(stem, files)} "
            f"The choices are: {', '.join(files)}."
        )
    return files[stem]
