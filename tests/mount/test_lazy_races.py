"""Lazy opens, while files are changed, evicted and refreshed as fast as can be."""
import errno
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import vmio

pytestmark = pytest.mark.slow

FILES = 6
SIZE = 512 * 1024
SECONDS = float(os.environ.get("VMIO_RACE_SECONDS", 2))


def replace(directory, name, rng):
    (directory / f"{name}.new").write_bytes(bytes([rng.randrange(256)]) * SIZE)
    os.replace(directory / f"{name}.new", directory / name)


def race(mounted, change, allowed_errors):
    """Each file is one byte, repeated, so a reader can tell a mixture."""
    def read(name, rng):
        try:
            with open(mounted.path / name, "rb", buffering=0) as file:
                data = file.read(4096)
                if rng.random() < 0.5:
                    time.sleep(rng.random() / 200)
                    data += file.readall()
                    assert len(data) == SIZE
                assert data == data[:1] * len(data)
        except OSError as error:
            assert error.errno in allowed_errors

    def command(name, rng):
        vmio(rng.choice(["evict", "warm", "refresh"]), mounted.path / rng.choice([name, "."]),
             check=False)

    def repeat(seed, act):
        rng, end = random.Random(seed), time.monotonic() + SECONDS
        while time.monotonic() < end:
            act(str(rng.randrange(FILES)), rng)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(repeat, range(6), [read] * 4 + [command, change]))
    vmio("sync", mounted.path)
    vmio("refresh", mounted.path)
    for name in map(str, range(FILES)):
        assert (mounted.path / name).read_bytes() == (mounted.source / name).read_bytes()


@pytest.fixture
def source(new_directory):
    directory = new_directory()
    for number in range(FILES):
        replace(directory, str(number), random.Random(number))
    return directory


@pytest.mark.parametrize("options", ["coherence=exclusive", "open.check=off,front=off"])
def test_changes_through_the_mount_never_fail_a_reader(mount, source, options):
    mounted = mount(f"{options},memory=4M,readahead.max=0", source=source)

    def change(name, rng):
        if rng.random() < 0.3:
            replace(mounted.path, name, rng)
        else:
            os.chmod(mounted.path / name, rng.choice([0o600, 0o644]))
        time.sleep(0.002)
    race(mounted, change, allowed_errors=[])


@pytest.mark.parametrize("options", ["ro", "ro,coherence=ttl,ttl=forever", "coherence=ttl,ttl=5ms"])
def test_files_replaced_in_the_source_are_never_mixed(mount, source, options):
    mounted = mount(f"{options},open.check=off,memory=4M,readahead.max=0", source=source)

    def change(name, rng):
        replace(source, name, rng)
        time.sleep(0.005)
    race(mounted, change, allowed_errors=[errno.ESTALE, errno.EIO])
