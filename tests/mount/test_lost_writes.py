"""A write is not undone by another process that writes or stores beside it."""
import errno
import mmap
import os
import time

import pytest

from harness import MIB, eventually, kernel_version, run, sh
from holder import Holder

PAGE = mmap.PAGESIZE
DROP_SECONDS = 1.4  # for a change in the source to take effect, if it is going to
WRITES = 3000


@pytest.mark.slow
def test_without_the_front_copy_no_write_is_lost_or_the_mapping_is_refused(mount, cleanup):
    mounted = mount("front=off")
    (mounted.path / "f").write_bytes(bytes(PAGE))
    writer, storer = (Holder(mounted.path / "f", cleanup) for _ in range(2))
    refusal = storer.call("mappings.append(mmap.mmap(fd, 0))")
    if refusal:
        assert refusal == os.strerror(errno.ENODEV)
        return
    cleanup.callback(storer.child.kill)
    storer.begin("any(mappings[0].__setitem__(-1, n % 256) for n in range(10 ** 10))")
    assert writer.call(f"sum(os.pwrite(fd, b'%16d' % n, 0) and os.pread(fd, 16, 0) != b'%16d' % n"
                       f" for n in range({WRITES}))") == 0


def hide(mounted, obstacle):
    if obstacle == "deleted":
        (mounted.source / "f").unlink()
    elif obstacle == "detached":
        run("umount", "-cil", mounted.path)


@pytest.mark.slow
@pytest.mark.parametrize("obstacle", ["slow", "deleted", "detached", "resized"])
def test_a_change_in_the_source_undoes_no_write_that_is_under_way(mount, gates, cleanup, obstacle):
    """The write is in the kernel's copy, but not yet in vmio's, since it waits for dirty.max."""
    mounted = mount("coherence=ttl,ttl=20ms,dirty.max=64K,io.engine=threads", prefix=gates.prefix)
    sh(mounted.source, f"head -c {2 * PAGE} /dev/zero >f; touch -d @1000 f busy")
    writer, storer, asker, hog = (Holder(mounted.path / name, cleanup) for name in [*"fff", "busy"])
    outsider = Holder(mounted.source / "f", cleanup)
    assert storer.call(f"mappings.append(mmap.mmap(fd, {PAGE})) or mappings[0][0]") == 0
    hide(mounted, obstacle)

    with gates.closed("write-busy"):
        hog.begin(f"os.write(fd, bytes({MIB}))")
        gates.await_caller("write-busy")
        writer.begin("os.pwrite(fd, b'written', 0)")
        assert not writer.has_answered(0.1)
        if obstacle == "resized":
            assert outsider.write(b"more", 2 * PAGE) == 4
            time.sleep(0.1)
            asker.begin("os.fstat(fd).st_size")
        else:
            assert outsider.call("os.utime(fd)") is None
        time.sleep(DROP_SECONDS if obstacle == "slow" else DROP_SECONDS / 3)
        storer.begin("mappings[0].__setitem__(-1, 1)")
        storer.has_answered(0.2)  # it may have to wait for the write
    assert (hog.answer(), writer.answer(), storer.answer()) == (MIB, 7, None)
    assert writer.fsync() is None
    assert writer.read(PAGE) == outsider.read(PAGE) == b"written".ljust(PAGE - 1, b"\0") + b"\1"


def test_appenders_in_the_mount_and_the_source_can_take_turns(mount):
    mounted = mount()
    sh(mounted.path, f"echo 1 >>log; echo 2 >>{mounted.source}/log; echo 3 >>log")
    mounted.sync()
    assert (mounted.source / "log").read_text() == "1\n2\n3\n"


@pytest.mark.parametrize("size_in_source", [None, 0, 3 * MIB + 1])
def test_a_long_direct_append_stays_in_order(mount, size_in_source):
    """The kernel sends all its parts at once."""
    mounted = mount("coherence=ttl,ttl=forever")
    (mounted.source / "f").write_bytes(bytes(PAGE))
    data = os.urandom(16 * MIB)
    flags = os.O_WRONLY | os.O_APPEND | os.O_DIRECT
    with open(os.open(mounted.path / "f", flags), "wb", 0) as file:
        if size_in_source is not None:
            os.truncate(mounted.source / "f", size_in_source)
            os.close(os.open(mounted.path / "f", os.O_WRONLY))  # so vmio sees it
        start = (mounted.source / "f").stat().st_size
        for _ in range(2):
            assert file.write(data) == len(data)
    is_in_order = (mounted.source / "f").read_bytes() == bytes(start) + 2 * data
    assert is_in_order


def test_a_new_file_shows_its_creators_write_over_anothers(mount):
    """Before Linux 6.6 the kernel keeps its pages at a direct write."""
    path = mount().path / "f"
    with open(path, "wb", 0) as creator, open(path, "r+b", 0) as other:
        other.write(b"o" * PAGE)
        creator.write(b"c" * PAGE)
        assert os.pread(other.fileno(), PAGE, 0) == b"c" * PAGE


def test_a_killed_direct_writer_does_not_hold_up_a_mapping(mount, gates, cleanup):
    if kernel_version() < (6, 6):
        pytest.skip("front=off has no shared mappings before Linux 6.6")
    mounted = mount("front=off,io.engine=threads,dirty.max=1M", prefix=gates.prefix)
    sh(mounted.path, f"truncate -s {1000 * PAGE} f")
    mapper, writer = Holder(mounted.path / "f", cleanup), Holder(mounted.path / "f", cleanup)
    cleanup.callback(run, "umount", "-cf", mounted.path, check=False)  # ends the hang, if any
    mapper.call("mappings.append(mmap.mmap(fd, 0))")
    with gates.closed("write-f"):
        writer.begin(f"[os.pwrite(fd, b'w', page * {PAGE}) for page in range(1000)]")
        gates.await_caller("write-f")
        eventually(lambda: mounted.counter("wait.throttle"))
        writer.child.kill()
        eventually(lambda: mounted.counter("wait.interrupted"))
        mapper.call(f"[mappings[0].__setitem__(page * {PAGE} + 1, 1) for page in range(1000)]")
    assert mapper.fsync() is None
    assert (mounted.source / "f").read_bytes()[1:1000 * PAGE:PAGE] == b"\1" * 1000
