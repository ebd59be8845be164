"""Reads give the bytes that were written, and write-back changes no others."""
import mmap
import os
import random

import pytest

from harness import MIB, kernel_version, run, sh
from holder import Holder
from tools import opened

on = pytest.mark.sources

PAGE = mmap.PAGESIZE
DATA = random.Random(1).randbytes(3 * PAGE)


@on(quick="overlay-squashfs exfat-fuse sshfs rclone")
def test_files_of_any_size_can_be_read_and_changed(cached, new_directory):
    """Some sources accept O_DIRECT, and then fail each transfer."""
    files = "for n in 1 1000 200000; do seq $n >f$n; done"
    names = "f1 f1000 f200000"  # ksmbd lists nothing in the root of its share
    change = f"cksum {names}; for f in {names}; do echo end >>$f; done; sync {names}; cksum {names}"
    source, mounted = cached(files)
    plain = new_directory()
    assert sh(mounted.path, change) == sh(plain, f"{files}; {change}")
    mounted.umount()
    assert sh(source.path, f"cksum {names}") == sh(plain, f"cksum {names}")


@on(quick="tmpfs tmpfs:exclusive xfs btrfs:exclusive bindfs mergerfs")
@pytest.mark.parametrize("way", ["store", "write"])
def test_cp_finds_unwritten_data_in_a_sparse_file(cached, mode, cleanup, new_directory, way):
    if way == "store" and mode == "front=off" and kernel_version() < (6, 6):
        pytest.skip("front=off has no shared mappings before Linux 6.6")
    _, mounted = cached()
    sh(mounted.path, "truncate -s 4M sparse")
    holder = Holder(mounted.path / "sparse", cleanup)
    assert getattr(holder, way)(DATA, MIB) == len(DATA)
    copy = new_directory() / "copy"
    run("cp", mounted.path / "sparse", copy)
    assert copy.read_bytes() == (bytes(MIB) + DATA).ljust(4 * MIB, b"\0")


@on(quick="bindfs xfs")
@pytest.mark.changes_source
@pytest.mark.parametrize("mine, theirs", [
    pytest.param([0, 2 * PAGE], PAGE, id="pages"), pytest.param([0, 200], 100, id="bytes")])
def test_write_back_spares_what_another_mount_wrote_in_between(cached, mount, mode, mine, theirs):
    source, first = cached(f"head -c {3 * PAGE} /dev/zero >f", "ttl=1h")
    second = mount(mode, source=source.path)
    expected = bytearray(3 * PAGE)
    with opened(first.path / "f") as one, opened(second.path / "f") as other:
        assert os.pread(one, 3 * PAGE, 0) == expected
        for fd, offset in [*((one, offset) for offset in mine), (other, theirs)]:
            os.pwrite(fd, b"data", offset)
            expected[offset:offset + 4] = b"data"
        os.fsync(other)
        os.fsync(one)
    first.umount()
    second.umount()
    assert (source.path / "f").read_bytes() == expected
