"""While the source's server is stopped or dead, unwritten data can be copied out or given up."""
import contextlib
import os
import signal

import pytest

from harness import COMMAND_SECONDS, VMIO, mounts_at, run
from holder import Holder
from sources import SERVER
from tools import abandon

on = pytest.mark.sources

HANG_SECONDS = 20


@contextlib.contextmanager
def stopped(source):
    os.killpg(source.server.child.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.killpg(source.server.child.pid, signal.SIGCONT)


@contextlib.contextmanager
def dead(source):
    source.server.kill()
    yield


def vmio_unless_it_hangs(*words):
    result = run("timeout", "-s", "KILL", HANG_SECONDS, VMIO, *words, check=False)
    assert result.returncode in (0, 1), "it hangs"
    return result


@pytest.fixture
def unwritten(cached, cleanup):
    """Gives a Source, a Mount, and a Holder of the file notes, whose end is unwritten."""
    source, mounted = cached("printf old >notes; touch -d @1000 notes", "ttl=50ms")
    cleanup.callback(abandon, mounted)
    holder = Holder(mounted.path / "notes", cleanup)
    assert holder.read(3) == b"old"
    assert holder.write(b" new", 3) == 4
    return source, mounted, holder


@on(SERVER, quick="bindfs bindfs:front-off")
@pytest.mark.parametrize("outage", [stopped, dead])
def test_an_open_file_can_be_read_to_its_end_and_written(unwritten, outage):
    source, _, holder = unwritten
    with outage(source):
        assert not holder.has_answered(0.15)  # what the kernel knows of the size has run out
        assert holder.read(100) == b"old new"
        assert holder.call("os.fstat(fd).st_size") == 7
        assert holder.write(b"er", 7) == 2
        assert holder.read(100) == b"old newer"


@on(SERVER, quick="bindfs bindfs:exclusive")
@pytest.mark.parametrize("outage", [stopped, dead])
def test_unwritten_data_can_be_discarded(unwritten, outage):
    source, mounted, _ = unwritten
    with outage(source):
        assert vmio_unless_it_hangs("discard", mounted.path / "notes").returncode == 0
        assert mounted.counter("memory.dirty") == 0


@on(SERVER, quick="bindfs")
@pytest.mark.parametrize("outage", [stopped, dead])
def test_a_forced_umount_ends_and_names_what_is_lost(unwritten, outage):
    source, mounted, _ = unwritten
    with outage(source):
        assert "notes" in vmio_unless_it_hangs("umount", "--force", mounted.path).stderr
        assert not mounts_at(mounted.path)
    assert mounted.daemon.wait(COMMAND_SECONDS) == 1
