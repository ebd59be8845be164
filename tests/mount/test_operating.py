"""The budget, the warm restart, and the views."""
import os
import pty
import re
import select
import stat
import subprocess
import time

import pytest

from harness import MIB, PATIENCE_SECONDS, VMIO, eventually, make_files, sh, vmio


def test_a_smaller_budget_keeps_the_hot_set(mount):
    mounted = mount("front=off")
    (mounted.source / "hot").write_bytes(os.urandom(8 * MIB))
    (mounted.source / "cold").write_bytes(bytes(48 * MIB))
    sh(mounted.path, "cat hot cold hot >/dev/null")
    vmio("ctl", mounted.path, "memory=16M")
    before = mounted.counter("io.read_bytes")
    assert (mounted.path / "hot").read_bytes() == (mounted.source / "hot").read_bytes()
    assert mounted.counter("io.read_bytes") - before < 8 * MIB / 100
    assert mounted.counter("memory.used") <= 16 * MIB


def test_auto_stays_within_its_bounds(mount):
    mounted = mount("memory=auto,memory.max=48M")
    assert vmio("ctl", mounted.path, "memory").stdout == "memory = auto\n"
    assert mounted.counter("memory.budget") == 48 * MIB
    vmio("ctl", mounted.path, "memory.max=24M")
    eventually(lambda: mounted.counter("memory.budget") == 24 * MIB)
    assert "memory.min" in vmio("ctl", mounted.path, "memory.min=1G", check=False).stderr


@pytest.fixture
def restartable(mount, new_directory):
    state = new_directory() / "state"
    source = new_directory()
    make_files(source, 100)
    (source / "a b\n").write_bytes(os.urandom(8 * MIB))
    (source / "unread").write_bytes(bytes(MIB))
    return mount(f"front=off,state={state}", source=source), state


def restored(mounted):
    mounted.start()
    eventually(lambda: mounted.counter("rules.busy") == 0)
    return mounted.counter("memory.data")


def test_a_restart_is_warm(restartable):
    mounted, state = restartable
    sh(mounted.path, "ls -l d0; cat a*; echo >>old; mv old new; rm new")
    mounted.finish()
    assert stat.S_IMODE(state.stat().st_mode) == 0o600
    assert restored(mounted) == 8 * MIB and "gone" not in mounted.log.read_text()
    before = mounted.counter("io.meta_calls")
    assert sum(entry.stat().st_size for entry in (mounted.path / "d0").iterdir()) == 190
    assert mounted.counter("io.meta_calls") == before


def test_a_restart_finds_names_that_are_partly_utf_8(mount, new_directory, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    mounted = mount(f"front=off,state={new_directory()}/state")
    (mounted.source / os.fsdecode(b"\xe2\x82\xac \xff")).write_bytes(bytes(MIB))
    time.sleep(0.5)  # or the change may drop what is read next
    sh(mounted.path, "cat * >/dev/null")
    mounted.finish()
    assert restored(mounted) == MIB


def test_a_state_within_the_mount_is_refused_however_it_is_named(new_directory, cleanup):
    source, path = new_directory(), new_directory()
    cleanup.callback(vmio, "umount", path, "--force", check=False)
    (source / "link").symlink_to(path)
    for directory in path, source / "link", source / ".." / path.name:
        refused = vmio("mount", source, path, "-o", f"state={directory}/state", check=False)
        assert "must lie outside the mount" in refused.stderr


def test_a_state_of_version_1_is_read(restartable):
    mounted, state = restartable
    mounted.finish()
    state.write_text("vmio-state 1\nd 1 /d0\nf 5 /a\\040b\\012\nr 3 2\nr 9 3\nend\n")
    assert restored(mounted) == 5 * 4096


@pytest.mark.parametrize("text", [
    "", "vmio-state 2\nend\n", "vmio-state 1\nf 1 /unread\nr 0 -1\n", "vmio-state 1\nf 1 /../..\n",
    "vmio-state 1\nf 1 /gone\nr 0 1\nend\n", "vmio-state 1\nf 1 /unread\\000x\nr 0 1\nend\n",
    "vmio-state 1\nf 1 " + "/" * 4096 + "/unread\nr 0 1\nend\n"], ids=lambda text: text[11:28])
def test_a_bad_state_costs_a_warning(restartable, text):
    mounted, state = restartable
    mounted.finish()
    state.write_text(text)
    assert restored(mounted) == 0
    assert "state file" in mounted.log.read_text()


def test_top_says_who_reached_the_source(mount):
    mounted = mount()
    (mounted.source / "clear\033[2J").write_bytes(bytes(MIB))
    sh(mounted.path, "md5sum clear*")
    ours, theirs = pty.openpty()
    top = subprocess.Popen([VMIO, "top", mounted.path], stdin=theirs, stdout=theirs,
                           env={**os.environ, "TERM": "vt100", "COLUMNS": "120", "LINES": "40"})
    screen, deadline = b"", time.monotonic() + PATIENCE_SECONDS
    try:
        while not re.search(rb"md5sum.*open.*clear\\033", screen):
            assert time.monotonic() < deadline and select.select([ours], [], [], 5)[0], screen
            screen += os.read(ours, 65536)
        os.write(ours, b"q")
        assert top.wait(PATIENCE_SECONDS) == 0
    finally:
        top.kill()
        os.close(ours)
        os.close(theirs)
    assert b"metadata" in screen and b"busiest" in screen and b"from the source" in screen


def test_prometheus_labels_stay_text(mount, new_directory):
    path = new_directory() / 'say"hi'
    path.mkdir()
    shown = vmio("stat", mount(path=path).path, "--prometheus").stdout
    assert f'vmio_memory_budget{{mount="{path.parent}/say\\"hi"}} {64 * MIB}\n' in shown
