"""Fails the daemon's Nth allocation or call to the source, for every N that some work reaches."""
import errno
import itertools
import os
import shutil

import pytest

from gates import Gates
from harness import eventually, sh
from player import describe

pytestmark = pytest.mark.slow  # a sanitizer has its own allocator

DATA = bytes(range(256)) * 20


def expect(actual, expected):
    assert actual == expected


def write(path):
    with open(path, "wb", buffering=0) as file:
        assert file.write(DATA) == len(DATA)
        os.fsync(file.fileno())


def steps_in(top, source):
    """Each checks its outcome, and counts on those before it."""
    return [
        lambda: expect(sorted(os.listdir(top)), ["link", "old"]),
        lambda: expect((top / "link").read_bytes(), DATA),
        lambda: expect(os.getxattr(top / "old", "user.a"), b"1"),
        lambda: (top / "d").mkdir(),
        lambda: write(top / "d/new"),
        lambda: expect((source / "d/new").read_bytes(), DATA),
        lambda: os.chmod(top / "d/new", 0o600),
        lambda: os.chown(top / "d/new", 1, 1),
        lambda: os.utime(top / "d/new", (5, 5)),
        lambda: os.setxattr(top / "d/new", "user.b", b"2"),
        lambda: expect(os.listxattr(top / "d/new"), ["user.b"]),
        lambda: os.link(top / "d/new", top / "twin"),
        lambda: os.truncate(top / "twin", 100),
        lambda: os.rename(top / "d/new", top / "old"),
        lambda: expect((top / "old").read_bytes(), DATA[:100]),
        lambda: os.symlink("old", top / "other"),
        lambda: os.mknod(top / "node"),
        lambda: os.unlink(top / "twin"),
        lambda: expect(os.stat(top / "old").st_nlink, 1),
        lambda: os.rename(top / "d", top / "e"),
        lambda: (top / "e").rmdir(),
        lambda: os.statvfs(top),
        lambda: expect(sorted(os.listdir(top)), ["link", "node", "old", "other"]),
    ]


@pytest.mark.parametrize("options", ["coherence=watch", "coherence=ttl,open.check=off,front=off"])
def test_a_failure_is_reported_or_overcome(mount, new_directory, options):
    gates = Gates(new_directory(), "fail_nth")
    countdown = gates.share_count("countdown")
    mounted = mount(options, prefix=gates.prefix)
    reported = 0

    for nth in itertools.count(1):
        top, source = mounted.path / str(nth), mounted.source / str(nth)
        source.mkdir()
        write(source / "old")
        os.setxattr(source / "old", "user.a", b"1")
        os.symlink("old", source / "link")
        eventually(top.exists)

        countdown.value = nth
        try:
            for step in steps_in(top, source):
                step()
        except OSError as error:
            assert error.errno == errno.ENOMEM, f"call {nth}"
            reported += 1
        has_failed, countdown.value = countdown.value <= 0, 0

        mounted.sync()
        assert describe(top) == describe(source), f"call {nth}"
        shutil.rmtree(top)
        if not has_failed:
            break
    assert nth > 100 and reported > 30
    open_files = f"find . -lname '{mounted.source}/*' -xtype f"  # it may keep some directories
    eventually(lambda: not sh(f"/proc/{mounted.daemon.pid}/fd", open_files, check=False))
    mounted.umount()
