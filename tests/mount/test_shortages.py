"""The threads that serve requests, on a machine that refuses them something, and at their end."""
import os

import pytest

from gates import Gates
from harness import mounts_at, sh
from holder import Holder

pytestmark = pytest.mark.slow  # a sanitizer has its own allocator and threads

CALLERS = 10  # more than the daemon has idle threads


@pytest.fixture
def gates(new_directory):
    return Gates(new_directory(), "shortage")


@pytest.mark.parametrize("shortage", ["no-buffers", "no-threads"])
def test_the_mount_serves_again_once_a_shortage_is_over(mount, gates, cleanup, shortage):
    mounted = mount(prefix=gates.prefix)
    sh(mounted.source, f"touch $(seq {CALLERS}) other")
    callers = [Holder(mounted.path / str(number + 1), cleanup, os.O_RDONLY)
               for number in range(CALLERS)]
    other = Holder(mounted.path / "other", cleanup, os.O_RDONLY)
    with gates.closed("fsync"):
        with gates.closed(shortage):
            for caller in callers:
                caller.begin("os.fsync(fd)")
            gates.await_caller(shortage)
            assert not other.has_answered(0.2)  # by now each thread has taken one of those
        assert other.call("os.mkdir(sys.argv[1] + '.d')") is None
    assert [caller.answer() for caller in callers] == [None] * CALLERS
    assert mounts_at(mounted.path) and mounted.daemon.poll() is None


def test_threads_that_cannot_have_their_own_umask_do_not_mix_them_up(mount, gates, cleanup):
    with gates.closed("no-unshare"):
        mounted = mount(prefix=gates.prefix)
        sh(mounted.source, "mkdir 77 0; touch 77/f 0/f")
        callers = {mask: Holder(mounted.path / mask / "f", cleanup) for mask in ("77", "0")}
        with gates.closed("mkdir"):
            for mask, caller in callers.items():
                caller.begin(f"(os.umask(0o{mask}), os.mkdir(sys.argv[1] + '.d'))[1]")
                assert not caller.has_answered(0.1)
        assert [caller.answer() for caller in callers.values()] == [None, None]
    assert sh(mounted.source, "stat -c %a 77/f.d 0/f.d").split() == ["700", "777"]


def test_a_call_fails_at_once_while_the_daemon_is_ending(mount, gates, new_directory, cleanup):
    mounted = mount(f"front=off,state={new_directory()}/state", prefix=gates.prefix)
    (mounted.source / "f").write_text("old")
    reader = Holder(mounted.path / "f", cleanup, os.O_RDONLY)
    with gates.closed("fsync"):  # of the state file
        mounted.daemon.terminate()
        gates.await_caller("fsync")
        assert reader.read(3) in (b"old", "Transport endpoint is not connected",
                                  "Software caused connection abort")
    mounted.wait()
