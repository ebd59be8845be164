"""A fastmap file's stores reach the source, or it says that they have not."""
import concurrent.futures
import ctypes
import mmap
import os
import time

import pytest

from harness import MIB, eventually, run, sh, vmio
from holder import Holder

REVIEW_SECONDS = 0.6  # the daemon has looked twice for fastmap files that it can end
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]


def map_and_close(path):
    """Python's own mappings keep a descriptor."""
    with open(path, "r+b") as file:
        address = libc.mmap(None, MIB, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED,
                            file.fileno(), 0)
    assert address != ctypes.c_void_p(-1).value
    return ctypes.c_void_p(address)


@pytest.mark.parametrize("how", ["reload", "rename"])
def test_a_mapping_outlasts_its_descriptor_and_its_rule(fastmap_mount, new_directory, how):
    source = new_directory()
    (source / "db").write_bytes(bytes(MIB))  # first, since the check of the rules lists the source
    mounted = fastmap_mount(source=source)
    address = map_and_close(mounted.path / "db")
    try:
        assert mounted.counter("memory.pinned") >= MIB
        if how == "reload":
            mounted.config.write_text("")
            vmio("ctl", mounted.path, f"config={mounted.config}")
        else:
            (mounted.path / "db").rename(mounted.path / "moved")
        time.sleep(REVIEW_SECONDS)
        ctypes.memmove(address, b"one", 3)
        mounted.sync()
        assert sh(mounted.source, "head -c 3 *") == "one"
        ctypes.memmove(address, b"two", 3)
    finally:
        libc.munmap(address, ctypes.c_size_t(MIB))
    eventually(lambda: mounted.counter("memory.pinned") == 0)
    assert sh(mounted.source, "head -c 3 *") == sh(mounted.path, "head -c 3 *") == "two"


def test_mount_and_source_agree_after_a_discard(fastmap_mount, small_disk, cleanup):
    source = small_disk("8M")
    sh(source, "truncate -s 1M db")
    mounted = fastmap_mount(source=source)
    holder = Holder(mounted.path / "db", cleanup)
    run("dd", "if=/dev/zero", f"of={source}/filler", "bs=4096", "conv=fsync", check=False)
    assert holder.store(b"x" * 100000, 0) == 100000
    assert holder.fsync() == "No space left on device"
    vmio("discard", mounted.path / "db")
    (source / "filler").unlink()
    assert holder.fsync() is None
    assert sh(mounted.path, "cksum db") == sh(source, "cksum db")


def test_a_truncation_by_name_waits_for_the_first_load(needs_fastmap, mount, new_directory, gates):
    source, rules = new_directory(), new_directory() / "rules"
    rules.write_text("[db]\nfastmap = yes\n")
    (source / "db").write_bytes(b"x" * MIB)
    mounted = mount(f"config={rules},io.engine=threads", source, prefix=gates.prefix)
    with concurrent.futures.ThreadPoolExecutor() as pool, gates.closed("read-db"):
        pool.submit(run, "head", "-c", 1, mounted.path / "db")
        gates.await_caller("read-db")
        truncation = pool.submit(os.truncate, mounted.path / "db", 10)
        concurrent.futures.wait([truncation], REVIEW_SECONDS)
    truncation.result()
    mounted.sync()
    assert sh(mounted.path, "cat db") == sh(source, "cat db") == "x" * 10
