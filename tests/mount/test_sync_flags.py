"""Every way of writing obeys O_SYNC, O_DSYNC and the mount's sync and dirsync."""
import os
import random

import pytest

from harness import sh
from holder import Holder
from stores import SLOW_STORE, fuse_server, marker

DATA = random.Random(1).randbytes(8192)
ORIGINAL = "os.open(os.path.dirname(sys.argv[1]) + '/original', os.O_RDONLY)"
BYTES = f"os.read({ORIGINAL}, 8192)"
WAYS = {
    "write": f"os.write(fd, {BYTES})",
    "writev": f"os.writev(fd, [{BYTES}])",
    "copy_file_range": f"os.copy_file_range({ORIGINAL}, fd, 8192)",
    "sendfile": f"os.sendfile(fd, {ORIGINAL}, 0, 8192)",
    "splice": f"os.write((pipe := os.pipe())[1], {BYTES}) and os.splice(pipe[0], fd, 8192)",
}


def ways_that_do_not_sync(mounted, cleanup, flags, ways=WAYS):
    """The files stay open, since a close may write and sync by itself."""
    (mounted.path / "original").write_bytes(DATA)
    mounted.sync()
    failed = []
    for way, expression in ways.items():
        name = f"db-{way}-{flags}"
        holder = Holder(mounted.path / name, cleanup, os.O_RDWR | os.O_CREAT | flags)
        syncs = mounted.counter("io.syncs")
        assert holder.call(expression) == len(DATA), way
        if (mounted.source / name).read_bytes() != DATA or mounted.counter("io.syncs") == syncs:
            failed.append(way)
    return failed


@pytest.mark.parametrize("options", ["coherence=watch", "front=off", "coherence=exclusive"])
def test_the_flags_of_an_open_and_of_a_call(mount, cleanup, options):
    mounted = mount(options)
    for flags in os.O_SYNC, os.O_DSYNC, os.O_DSYNC | os.O_DIRECT:
        assert ways_that_do_not_sync(mounted, cleanup, flags) == [], oct(flags)
    ways = {flag: f"os.pwritev(fd, [{BYTES}], 0, os.{flag})" for flag in ("RWF_SYNC", "RWF_DSYNC")}
    assert ways_that_do_not_sync(mounted, cleanup, 0, ways) == []


@pytest.mark.parametrize("options", ["coherence=watch", "front=off", "coherence=exclusive"])
def test_a_synchronous_mount(mount, cleanup, options):
    assert ways_that_do_not_sync(mount(f"{options},sync"), cleanup, 0) == []


@pytest.mark.parametrize("options, flags", [("", os.O_SYNC), ("", os.O_DSYNC), ("sync", 0)])
def test_a_fastmap_rule_does_not_overrule_them(fastmap_mount, cleanup, options, flags):
    assert ways_that_do_not_sync(fastmap_mount(options), cleanup, flags) == []


def test_a_file_that_is_already_fastmap_is_synced_or_refused(fastmap_mount, cleanup):
    mounted = fastmap_mount()
    holder = Holder(mounted.path / "db", cleanup, os.O_RDWR | os.O_CREAT)
    written = holder.call("os.write(os.open(sys.argv[1], os.O_RDWR | os.O_SYNC), b'new')")
    assert (mounted.source / "db").read_bytes() == (b"new" if written == 3 else b"")


@pytest.mark.parametrize("option", ["dirsync", "sync"])
def test_each_change_of_a_name_syncs_its_directories(mount, new_directory, cleanup, option):
    disk, store = new_directory(), new_directory()
    sh(disk, "mkdir a b")
    cleanup.enter_context(fuse_server(store, SLOW_STORE, disk, store))
    mounted = mount(option, source=store)
    for change, directories in [("mkdir a/d", "a"), (": >a/f", "a"), ("ln -s f a/s", "a"),
                                ("ln a/f b/g", "b"), ("mv a/f b/f", "ab"), ("rm b/f", "b"),
                                ("rmdir a/d", "a")]:
        with marker(disk / ".synced"):
            sh(mounted.path, change)
            synced = (disk / ".synced").read_text().split()
        assert set(synced) >= {f"/{name}" for name in directories}, change
