import pytest

from jagsbridge.data.files import read_data


@pytest.fixture
def saved(tmp_path):
    """Writes text or bytes to a file, exactly, and gives its path."""

    def save(content, name="data.txt"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(saved):
    return lambda content, name="data.txt": read_data(saved(content, name))
