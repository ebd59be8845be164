import os
import random
import tempfile
from pathlib import Path

import pytest
from launcher import DATA_BYTES, execute, uncache


@pytest.fixture(autouse=True)
def directory(monkeypatch):
    """Not in /tmp, which may be in memory."""
    with tempfile.TemporaryDirectory(dir=os.environ.get("VMIO_TEST_DIRECTORY", "/var/tmp")) as path:
        if execute("stat", "-f", "-c", "%T", path).output == b"tmpfs\n":
            pytest.skip("the kernel cannot drop the pages of a tmpfs")
        monkeypatch.chdir(path)
        yield Path(path).resolve()


@pytest.fixture(scope="session")
def contents():
    return random.Random(1).randbytes(DATA_BYTES)


@pytest.fixture
def data(directory, contents):
    """Three times the budget, and not in the cache."""
    path = directory / "data"
    path.write_bytes(contents)
    uncache(path)
    return path
