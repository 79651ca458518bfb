import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    x, codes = rng.normal(5, 1, 48), np.arange(48) % 6
    y = 2 * codes + 0.5 * x + rng.normal(0, 0.5, 48)
    return pd.DataFrame({"x": x, "w": rng.normal(3, 1, 48), "g": np.array(list("ABCDEF"))[codes], "y": y})
