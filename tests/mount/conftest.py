"""Fixtures for the tests of the mount. VMIO_BUILD names the build directory."""
import contextlib
import gzip
import itertools
import os
import tempfile
from pathlib import Path

import pytest

from gates import Gates
from harness import Mount, Plain, kernel_version, run

MODES = ["coherence=watch", "coherence=watch,front=off", "coherence=ttl,ttl=200ms",
         "coherence=exclusive"]


def pytest_configure(config):
    os.environ["LIBMOUNT_FORCE_MOUNT2"] = "always"  # FUSE refuses a remount by the newer calls
    config.addinivalue_line("markers", "slow: real programs, large trees and narrow races")
    config.option.reportchars += "s"


@pytest.fixture
def scratch():
    """A directory that other users may enter."""
    if os.geteuid() != 0 or not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("the tests of the mount need root and /dev/fuse")
    parent = os.environ.get("VMIO_TEST_DIRECTORY")
    path = Path(tempfile.mkdtemp(prefix="vmio-test-", dir=parent)).resolve()
    path.chmod(0o755)
    yield path
    run("rm", "-rf", "--one-file-system", path)


@pytest.fixture
def cleanup(scratch):
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def new_directory(scratch):
    numbers = itertools.count()

    def make():
        path = scratch / str(next(numbers))
        path.mkdir()
        path.chmod(0o777)
        return path
    return make


@pytest.fixture
def mount(new_directory, cleanup):
    """mount(options) gives a Mount, by default of a new, empty source."""
    def start(options="", source=None, path=None, prefix=()):
        mounted = Mount(source or new_directory(), path or new_directory(), options, prefix)
        cleanup.callback(mounted.finish)
        mounted.start()
        return mounted
    return start


@pytest.fixture
def small_disk(new_directory, cleanup):
    """small_disk(size) gives the root of an ext4 file system of its own.

    Without a journal, ext4 does not reuse an inode number that it freed in an earlier second.
    """
    def make(size, reserved_percent=0, has_journal=False):
        path = new_directory()
        image = path.with_suffix(".img")
        run("mkfs.ext4", "-q", "-b", 4096, "-m", reserved_percent, "-O",
            "has_journal" if has_journal else "^has_journal", image, size)
        if run("mount", "-o", "loop", image, path, check=False).returncode:
            pytest.skip("this test needs a loop device")
        cleanup.callback(run, "umount", "-l", path)
        path.chmod(0o777)
        return path
    return make


@pytest.fixture
def gates(new_directory):
    return Gates(new_directory())


@pytest.fixture
def needs_fastmap():
    """Asks the kernel, since vmio's own refusal could be the fault."""
    try:
        config = gzip.decompress(Path("/proc/config.gz").read_bytes()).decode()
    except FileNotFoundError:
        config = ""
    if kernel_version() < (6, 9) or "CONFIG_FUSE_PASSTHROUGH is not set" in config:
        pytest.skip("fastmap needs FUSE passthrough, of Linux 6.9 or later")


@pytest.fixture
def fastmap_mount(needs_fastmap, mount, new_directory):
    """fastmap_mount(options, source) gives a Mount whose files named db* are fastmap files."""
    def start(options="", source=None):
        config = new_directory() / "rules.ini"
        config.write_text("[db*]\nfastmap = yes\n")
        mounted = mount(f"config={config},{options}".rstrip(","), source=source)
        mounted.config = config
        return mounted
    return start


@pytest.fixture(params=MODES)
def mode(request):
    return request.param


@pytest.fixture(params=["plain", *MODES])
def place(request, mount, new_directory):
    """A mount in each mode, open to all users, and a plain directory as the oracle."""
    if request.param == "plain":
        return Plain(new_directory())
    return mount(request.param + ",allow_other,suid,dev")
