import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    """The folder of third-party files, which the project may not ship."""
    folder = os.environ.get("JAGSBRIDGE_REFERENCE_DATA")
    if not folder:
        pytest.skip("JAGSBRIDGE_REFERENCE_DATA names no folder")
    return Path(folder)
