"""Changes made directly in the source."""
import contextlib
import mmap
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import MIB, eventually, make_files, sh

LISTING = "find . -mindepth 1 -printf '%p %y %m %n %s %T@ %l\\n' 2>&1 | sort || true"


def await_same_listing(mounted):
    expected = sh(mounted.source, LISTING)
    with contextlib.suppress(AssertionError):
        eventually(lambda: sh(mounted.path, LISTING) == expected)
    assert sh(mounted.path, LISTING) == expected


@pytest.fixture(params=["coherence=watch", "coherence=watch,front=off", "coherence=ttl,ttl=100ms"])
def shared(request, mount):
    return mount(request.param)


def test_an_open_sees_new_contents_with_their_size(shared):
    sh(shared.source, "touch f")
    for text in "short", "longer" * 2000, "tiny", "same":
        (shared.source / "f").write_text(text)
        assert (shared.path / "f").read_text() == text
    sh(shared.source, "printf replaced >t; mv t f")
    assert (shared.path / "f").read_text() == "replaced"


@pytest.mark.parametrize("flags", [os.O_RDONLY, os.O_RDWR])
def test_an_open_does_not_reach_a_replaced_file_that_is_still_open(mount, flags):
    mounted = mount("coherence=ttl,ttl=1h")
    (mounted.source / "f").write_text("old")
    with open(mounted.path / "f") as old:
        sh(mounted.source, "printf new >t; mv t f")
        for _ in range(2):  # vmio learns of the change, while the kernel keeps the name
            assert Path(f"/proc/self/fd/{old.fileno()}").read_text() == "old"
        with open(os.open(mounted.path / "f", flags)) as new:
            assert new.read() == "new"


def test_an_open_does_not_reach_a_replaced_file_that_a_stat_has_just_found(mount):
    mounted = mount("coherence=ttl,ttl=1h")
    (mounted.source / "f").write_text("first")
    with open(mounted.path / "f") as file:
        sh(mounted.source, "printf second >t; mv t f")
        file.read()  # which outdates the kernel's time of access, but not its name
        Path(f"/proc/self/fd/{file.fileno()}").read_text()
    eventually(lambda: (mounted.path / "f").stat().st_size == len("second"))
    sh(mounted.source, "printf third >t; mv t f")
    assert (mounted.path / "f").read_text() == "third"


def test_an_open_file_follows_the_source(shared):
    (shared.source / "f").write_text("first")
    with open(shared.path / "f") as file:
        for text in b"first", b"other", b"much longer", b"x":
            (shared.source / "f").write_bytes(text)
            eventually(lambda: os.pread(file.fileno(), 99, 0) == text)


def test_names_and_attributes_follow_the_source(shared):
    for change in ["mkdir -p d/e; echo 1 >d/f; ln -s f d/l", "echo 2 >>d/f", "chmod 700 d d/f",
                   "ln d/f g", "echo 3 >>g", "rm g", "ln -sfn e d/l", "mv d/e e", "mv d e/d",
                   "rm -r e; mkdir e; touch e/new", "rm -r e; touch e"]:
        sh(shared.source, change)
        await_same_listing(shared)


def test_a_directory_that_comes_back_is_found(shared, scratch):
    (shared.source / "d").mkdir()
    for _ in range(2):
        eventually((shared.path / "d").exists)
        os.rename(shared.source / "d", scratch / "away")
        eventually(lambda: not (shared.path / "d").exists())
        os.rename(scratch / "away", shared.source / "d")


def test_lost_notifications_lead_to_revalidation(mount):
    queue = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if queue > 100000:
        pytest.skip("the queue of notifications is too long to fill")
    mounted = mount("coherence=watch")
    sh(mounted.source, "touch a b gone; echo 1 >f")
    await_same_listing(mounted)
    assert not (mounted.path / "new").exists()
    mounted.daemon.send_signal(signal.SIGSTOP)
    try:
        for number in range(queue + 5000):
            os.utime(mounted.source / "ab"[number % 2])
        sh(mounted.source, "touch new; rm gone; echo 2 >>f")
    finally:
        mounted.daemon.send_signal(signal.SIGCONT)
    eventually((mounted.path / "new").exists)
    await_same_listing(mounted)
    assert mounted.counter("meta.overflows") >= 1


@pytest.mark.parametrize("options", ["coherence=watch", "front=off", "coherence=exclusive"])
def test_a_second_walk_makes_no_backing_call(mount, new_directory, options):
    source = new_directory()
    make_files(source, 500)
    sh(source, "ln -s d0 link; truncate -s 40M large")
    mounted = mount(options + ",memory=8M", source=source)
    first = sh(mounted.path, "cat large >/dev/null; ls -lR; cat d0/../large >/dev/null")
    sh(mounted.path, "ls -l large")
    calls = mounted.counter("io.meta_calls")
    assert sh(mounted.path, "ls -lR") == first
    assert mounted.counter("io.meta_calls") == calls


def test_reading_leaves_atime_alone(mount, new_directory):
    source = new_directory()
    sh(source, "mkdir d; echo x >d/f; touch -ad @1000 d d/f")
    sh(mount(source=source).path, "ls d; cat d/f")
    assert sh(source, "stat -c %X d d/f").split() == ["1000"] * 2


def test_mounting_over_the_source(mount, new_directory):
    source = new_directory()
    sh(source, "mkdir d; echo 1 >d/f")
    mounted = mount(source=source, path=source)
    sh(source, "echo 2 >>d/../d/f; mv d e")
    mounted.umount()
    assert (source / "e/f").read_text() == "1\n2\n"


def test_an_open_gives_the_kernel_the_new_size_itself(mount):
    """It may ignore an answer to its own question. AT_STATX_DONT_SYNC shows what it has."""
    mounted = mount("coherence=ttl,ttl=1h")
    sh(mounted.path, "touch f")
    for size in 1, 4097, 100000:
        (mounted.source / "f").write_bytes(b"x" * size)
        assert sh(mounted.path, ": <f; stat --cached=always -c %s f") == f"{size}\n"
        assert (mounted.path / "f").read_bytes() == b"x" * size


def test_an_open_of_a_grown_file_does_not_undo_a_store_to_a_mapping(mount, scratch):
    mounted = mount("coherence=watch")
    sh(mounted.source, f"touch f; ln f {scratch}/unwatched")
    with open(mounted.path / "f", "r+b") as file:
        (mounted.source / "f").write_bytes(bytes(100))
        eventually(lambda: os.fstat(file.fileno()).st_size == 100)
        with mmap.mmap(file.fileno(), 100) as mapping:
            mapping[99] = 1
            os.utime(scratch / "unwatched", (5, 5))
            assert (mounted.path / "f").read_bytes()[99] == mapping[99] == 1


def test_opens_at_the_same_time_all_see_new_contents(mount):
    mounted = mount("coherence=ttl,ttl=1h")
    barrier = threading.Barrier(4)

    def read(_):
        barrier.wait()
        return (mounted.path / "f").read_bytes()

    with ThreadPoolExecutor(barrier.parties) as threads:
        for number in range(40):
            data = bytes([number]) * MIB
            (mounted.source / "f").write_bytes(data)
            assert all(seen == data for seen in threads.map(read, range(barrier.parties)))
