"""An open must see the source as it is now, whatever the kernel remembers or is being told."""
import contextlib
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import eventually, make_files, sh

KEEP_ASKING = """
import os, sys
print(flush=True)
while True:
    os.stat(sys.argv[1])
"""


def test_an_old_name_does_not_lead_to_the_file_that_took_its_number(mount, small_disk):
    source = small_disk("16M", has_journal=True)
    mounted = mount("coherence=ttl,ttl=1h", source=source)
    (source / "old").write_text("old")
    number = (mounted.path / "old").stat().st_ino
    (source / "next").write_text("next")
    (source / "next").rename(source / "old")
    (mounted.path / "other").write_text("other")
    assert (mounted.path / "other").stat().st_ino == number
    assert (mounted.path / "old").read_text() == "next"


@pytest.fixture
def with_old_directory(mount, small_disk):
    """A mount that knows old/f, but has no descriptor to keep the number of old from reuse."""
    def start(options):
        source = small_disk("16M", has_journal=True)
        make_files(source, 60, per_directory=1)
        sh(source, "mkdir old; touch old/f")
        mounted = mount(options, source=source)
        sh(mounted.path, "ls -l old; stat old/f; ls d*")
        return mounted
    return start


def pass_number_on(old, new):
    """ext4 may put a number off until it has no other."""
    number = old.stat().st_ino
    sh(old.parent, f"rm -r {old.name}")
    for spare in (old.with_name(f"spare{count}") for count in itertools.count()):
        spare.mkdir()
        if spare.stat().st_ino == number:
            return spare.rename(new)


@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_renamed_directory_is_told_from_one_that_took_its_number(with_old_directory, cleanup,
                                                                   is_renamed):
    mounted = with_old_directory("coherence=ttl,ttl=1h")
    old = os.open(mounted.path / "old", os.O_PATH)
    cleanup.callback(os.close, old)
    (os.rename if is_renamed else pass_number_on)(mounted.source / "old", mounted.source / "new")
    (mounted.source / "new/g").touch()
    assert (mounted.path / "new/g").exists()
    assert os.access("g", os.F_OK, dir_fd=old) == is_renamed
    assert not os.access(mounted.path / "old/g", os.F_OK)
    assert (mounted.path / "new/f").exists() == is_renamed


@contextlib.contextmanager
def stopped(daemon):
    daemon.send_signal(signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, daemon.pid, os.WSTOPPED)
        yield
    finally:
        daemon.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("overflows", [False, True])
def test_a_directory_with_the_name_and_number_of_another_is_watched(with_old_directory, overflows):
    queue = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if overflows and queue > 100000:
        pytest.skip("the queue of notifications is too long to fill")
    mounted = with_old_directory("coherence=watch")
    with stopped(mounted.daemon):
        for number in range(queue + 1 if overflows else 0):
            os.utime(mounted.source / f"d{number % 2}/f{number % 2}")
        pass_number_on(mounted.source / "old", mounted.source / "old")
    eventually(lambda: not os.access(mounted.path / "old/f", os.F_OK))
    assert os.listdir(mounted.path / "old") == []
    (mounted.source / "old/g").touch()
    eventually(lambda: os.listdir(mounted.path / "old") == ["g"])


def read_once(path):
    """Without the fstat of Python's open, which would refresh the size."""
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.read(fd, 1 << 16)
    finally:
        os.close(fd)


def test_growth_is_seen_while_others_ask_for_the_size(mount, cleanup):
    if tuple(int(part) for part in os.uname().release.split(".")[:2]) < (6, 13):
        pytest.skip("before Linux 6.13, a timestamp cannot tell two quick changes apart")
    mounted = mount("coherence=watch")
    with open(mounted.source / "f", "wb", buffering=0) as outside:
        for _ in range(3):
            other = subprocess.Popen([sys.executable, "-c", KEEP_ASKING, mounted.path / "f"],
                                     stdout=subprocess.PIPE)
            cleanup.callback(other.communicate)
            cleanup.callback(other.kill)
            other.stdout.readline()
        for size in range(1, 500):
            outside.write(b"x")
            assert len(read_once(mounted.path / "f")) == size
