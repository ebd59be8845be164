import os
import random
from pathlib import Path

import pytest
from launcher import DATA_BYTES, FORBID, Launcher


@pytest.fixture(autouse=True)
def in_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def contents():
    return random.Random(1).randbytes(DATA_BYTES)


@pytest.fixture
def data(tmp_path, contents):
    path = tmp_path.resolve() / "data"
    path.write_bytes(contents)
    yield path
    path.unlink(missing_ok=True)


@pytest.fixture(scope="session")
def ordinary():
    """Runs a program with a userfaultfd that hears only of faults in user mode."""
    launcher = Launcher((FORBID, "kernel-faults"))
    if "forbidden" in launcher("true").errors:
        pytest.skip("userfaultfd is forbidden here")
    return launcher


@pytest.fixture(scope="session", params=["privileged", "ordinary"])
def run(request, ordinary):
    if request.param == "ordinary":
        return ordinary
    if not (os.access("/dev/userfaultfd", os.R_OK | os.W_OK)
            or Path("/proc/sys/vm/unprivileged_userfaultfd").read_text() == "1\n"):
        pytest.skip("this user may not handle the kernel's faults")
    return Launcher()
