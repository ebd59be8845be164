"""Many callers at once: what they wait for, and what they cost the daemon."""
import ctypes
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gates import Gates
from harness import MIB, eventually, sh
from holder import Holder

CALLERS = 20
IDLE_WORKERS = 7  # one reads, and the others are spare
REQUESTS = 2000
AT_FDCWD, AT_STATX_FORCE_SYNC, STATX_SIZE = -100, 0x2000, 0x200
libc = ctypes.CDLL(None)


def test_opens_of_a_growing_file_do_not_wait_for_a_writer_that_stays(mount, cleanup):
    mounted = mount("coherence=ttl,ttl=1h,front=off")
    (mounted.source / "f").touch()
    Holder(mounted.path / "f", cleanup, os.O_WRONLY)
    before = mounted.counter("wait.lock")
    script = f"for i in $(seq {CALLERS}); do echo >>{mounted.source}/f; wc -l <f; done"
    assert sh(mounted.path, script).split() == [str(count + 1) for count in range(CALLERS)]
    assert mounted.counter("wait.lock") - before < CALLERS / 2


def test_those_who_ask_for_the_size_during_a_slow_append_wait_only_once(mount, new_directory,
                                                                        cleanup):
    gates = Gates(new_directory())
    mounted = mount(prefix=gates.prefix)
    (mounted.source / "f").touch()
    writer = Holder(mounted.path / "f", cleanup, os.O_RDWR | os.O_DIRECT | os.O_SYNC)
    with gates.closed("fsync"):
        writer.begin("os.write(fd, mmap.mmap(-1, 4096))")
        gates.await_caller("fsync")
        before = mounted.counter("wait.lock")
        sh(mounted.path, f"for i in $(seq {CALLERS}); do stat --cached=never f; done")
        assert mounted.counter("wait.lock") - before < CALLERS / 2
    assert writer.answer() == 4096
    assert (mounted.path / "f").stat().st_size == 4096


def workers_of(mounted):
    return sh(f"/proc/{mounted.daemon.pid}/task", "grep -slx vmio-fuse */comm", check=False).split()


@pytest.mark.slow
def test_threads_outlast_a_burst_but_not_a_lull(mount, new_directory):
    gates = Gates(new_directory())
    mounted = mount(prefix=gates.prefix)
    sh(mounted.source, f"mkdir $(seq {CALLERS})")
    with ThreadPoolExecutor(CALLERS) as callers, gates.closed("mkdir"):
        for number in range(CALLERS):
            callers.submit(Path.mkdir, mounted.path / str(number + 1) / "new")
        eventually(lambda: len(workers_of(mounted)) > CALLERS)
    assert len(workers_of(mounted)) > CALLERS

    def has_few_workers():
        for _ in range(2 * CALLERS):  # a thread that is reading stays until its next request
            os.statvfs(mounted.path)
        return len(workers_of(mounted)) <= IDLE_WORKERS
    eventually(has_few_workers)


@pytest.mark.slow  # a sanitizer has its own mutexes
def test_a_cached_read_takes_no_lock(mount, new_directory):
    gates = Gates(new_directory(), "count_locks")
    locks = gates.share_count("locks")
    mounted = mount("front=off,coherence=exclusive", prefix=gates.prefix)
    data = random.randbytes(MIB)
    (mounted.source / "f").write_bytes(data)
    offsets = range(0, MIB, 512)
    with open(mounted.path / "f", "rb", buffering=0) as file:
        assert file.read() == data and locks.value > 0

        def has_taken_few():
            """Timers and spare threads take some, and more on a busy machine."""
            before = locks.value
            for offset in offsets:
                assert os.pread(file.fileno(), 5000, offset) == data[offset:offset + 5000]
            return locks.value - before < len(offsets) / 2
        eventually(has_taken_few)


@pytest.mark.slow
@pytest.mark.parametrize("request_name, most_locks", [("getattr", 5), ("lookup", 6)])
def test_cached_attributes_take_few_locks(mount, new_directory, request_name, most_locks):
    """Two of them are libfuse's."""
    gates = Gates(new_directory(), "count_locks")
    locks = gates.share_count("locks")
    mounted = mount("coherence=exclusive,front=off", prefix=gates.prefix)
    (mounted.source / "f").touch()
    path = bytes(mounted.path / "f")

    def ask():
        if request_name == "getattr":
            answer = ctypes.create_string_buffer(256)
            assert libc.statx(AT_FDCWD, path, AT_STATX_FORCE_SYNC, STATX_SIZE, answer) == 0
        else:  # the kernel checks a name again before it refuses to make it
            assert libc.mkdir(path, 0) == -1

    def has_taken_few():
        before = locks.value
        for _ in range(REQUESTS):
            ask()
        return 0 < locks.value - before < (most_locks + 0.5) * REQUESTS
    eventually(has_taken_few)
