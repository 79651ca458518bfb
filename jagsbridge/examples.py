"""The models and data that ship with the package."""

from pathlib import Path
from typing import TYPE_CHECKING

from jagsbridge.errors import did_you_mean

if TYPE_CHECKING:
    import pandas as pd


def example_data(name: str) -> "pd.DataFrame":
    """One of the tables in `datasets/`, such as "regression", "growth" or "germination"."""
    import pandas as pd

    return pd.read_csv(_find(name, "datasets", ".csv", "data set"))


def example_model(name: str) -> Path:
    """The path of one of the BUGS models in `models/`. Its first lines say what data it takes."""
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
