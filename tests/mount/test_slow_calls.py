"""What happens while one call on a watched source takes its time."""
import contextlib
import fcntl
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gates import Gates
from harness import PATIENCE_SECONDS, eventually, run

FS_IOC_SETFLAGS = 0x40086602


@pytest.fixture
def mounted(mount, scratch):
    """It has the files f and g."""
    mounted = mount("coherence=watch,ttl=50ms", prefix=Gates(scratch).prefix)
    for name in "fg":
        (mounted.path / name).write_bytes(b"old")
    mounted.sync()
    return mounted


@pytest.fixture
def stopped_in(scratch):
    """For the length of a block, call waits in the daemon's next use of the named system call."""
    @contextlib.contextmanager
    def stop(name, call):
        (scratch / name).touch()
        with ThreadPoolExecutor(1) as thread:
            try:
                result = thread.submit(call)
                eventually((scratch / f"{name}.reached").exists)
                yield result
            finally:
                (scratch / name).unlink()
    return stop


def overwrite(path, data):
    with open(path, "r+b") as file:
        file.write(data)


def await_watcher(mounted):
    """Events are heard in order."""
    for mode in 0o600, 0o640:
        (mounted.source / "g").chmod(mode)
        eventually(lambda: (mounted.path / "g").stat().st_mode & 0o777 == mode)


def test_a_change_during_an_fsync_is_not_overwritten(mounted, stopped_in):
    with open(mounted.path / "f", "a+b", buffering=0) as log:
        log.write(b" ours")
        with stopped_in("fsync", lambda: os.fsync(log.fileno())):
            overwrite(mounted.source / "f", b"old ours theirs")
            await_watcher(mounted)
        eventually(lambda: os.pread(log.fileno(), 99, 0) == b"old ours theirs")
        log.write(b" ours")
    mounted.sync()
    assert (mounted.source / "f").read_bytes() == b"old ours theirs ours"


def test_a_change_during_an_open_is_seen(mounted, stopped_in):
    await_watcher(mounted)
    with stopped_in("statx", lambda: os.open(mounted.path / "f", os.O_RDONLY)) as opened:
        overwrite(mounted.source / "f", b"new")
        await_watcher(mounted)
    with open(opened.result(), "rb"):
        eventually(lambda: os.pread(opened.result(), 3, 0) == b"new")


def test_an_fsync_holds_up_neither_opens_nor_the_watcher(mounted, stopped_in):
    with open(mounted.path / "f", "r+b", buffering=0) as file:
        assert file.read() == b"old"
        with stopped_in("fsync", lambda: os.fsync(file.fileno())):
            overwrite(mounted.source / "f", b"new")
            await_watcher(mounted)
            assert run("cat", mounted.path / "f").stdout == "new"
            assert os.pread(file.fileno(), 3, 0) == b"new"


def test_the_kernel_may_open_a_file_that_it_has_locked(mounted):
    with open(mounted.path / "f", "r+b") as file:
        def set_flags():
            os.utime(mounted.source / "f")
            with contextlib.suppress(OSError):
                fcntl.ioctl(file, FS_IOC_SETFLAGS, bytes(8))

        setter = threading.Thread(target=set_flags, daemon=True)
        setter.start()
        setter.join(PATIENCE_SECONDS)
        assert not setter.is_alive()


def test_a_kill_ends_a_daemon_that_is_waiting_to_stop(mounted, stopped_in, cleanup):
    cleanup.callback(run, "umount", "-cf", mounted.path, check=False)  # ends the hang, if any
    with stopped_in("fsync", lambda: subprocess.Popen(
            ["sh", "-c", 'exec 3<>"$0"; sync "$0"', mounted.path / "f"],
            stderr=subprocess.DEVNULL)) as user:
        mounted.daemon.terminate()
        eventually(lambda: run("grep", "-q", "^State:.D", f"/proc/{mounted.daemon.pid}/status",
                               check=False).returncode == 0)
        mounted.expected_status = -signal.SIGKILL
        mounted.daemon.kill()
    eventually(lambda: mounted.daemon.poll() is not None and user.result().poll() is not None)
