"""The budget holds under a crowd, and nothing waits for I/O that is not its own."""
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness import COMMAND_SECONDS, MIB, VMIO, eventually, make_files, run, sh, vmio
from holder import Holder
from stores import SLOW_STORE, fuse_server

OUTSIDE_BUDGET_BYTES = 32 * MIB
CROWD = """
import os, threading
from concurrent.futures import ThreadPoolExecutor
data = bytes(1 << 20)
files = [os.open(str(number), os.O_WRONLY | os.O_CREAT) for number in range(128)]
start = threading.Barrier(len(files))

def write(fd):
    start.wait()
    return os.write(fd, data)

with ThreadPoolExecutor(len(files)) as threads:
    assert set(threads.map(write, files)) == {len(data)}
"""


@pytest.fixture
def tmpfs(new_directory, cleanup):
    path = new_directory()
    run("mount", "-t", "tmpfs", "tmpfs", path)
    cleanup.callback(run, "umount", "-l", path)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("front", ["on", "off"])
def test_writers_that_wait_take_no_memory_of_their_own(mount, tmpfs, new_directory, cleanup, front):
    store = new_directory()
    cleanup.enter_context(fuse_server(store, SLOW_STORE, tmpfs, store, "-odelay=1"))
    mounted = mount(f"memory=16M,front={front}", source=store)
    run(sys.executable, "-Sc", CROWD, cwd=mounted.path)
    status = Path(f"/proc/{mounted.daemon.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10 <= 16 * MIB + OUTSIDE_BUDGET_BYTES
    mounted.sync()
    assert {path.stat().st_size for path in tmpfs.iterdir()} == {MIB}


@pytest.mark.slow
def test_a_walk_goes_on_while_the_budget_shrinks_under_its_inodes(mount, tmpfs, cleanup):
    make_files(tmpfs, 30000)
    mounted = mount(source=tmpfs)
    names = [f"{mounted.path}/d{number // 100}/f{number}" for number in range(30000)]
    for name in names[:25000]:
        os.stat(name)
    shrink = subprocess.Popen([VMIO, "ctl", mounted.path, "memory=2M"])
    cleanup.callback(shrink.kill)
    for number in range(25000, 30000):
        assert os.stat(names[number]).st_size == len(str(number))
    assert shrink.wait(COMMAND_SECONDS) == 0
    eventually(lambda: mounted.counter("memory.used") <= 2 * MIB)


@pytest.fixture
def gated(mount, gates, new_directory):
    """gated(rules) gives a Mount with the files slow and quick."""
    def start(rules=""):
        source, config = new_directory(), new_directory() / "rules.ini"
        sh(source, "head -c 1M /dev/zero >slow; echo old >quick; touch -d @1000 *")
        config.write_text(rules)
        return mount(f"coherence=watch,ttl=1h,io.engine=threads,config={config}", source=source,
                     prefix=gates.prefix)
    return start


def test_a_pin_that_is_loading_holds_up_neither_the_budget_nor_other_pins(gated, gates, cleanup):
    mounted = gated()
    with gates.closed("read-slow"):
        pin = subprocess.Popen([VMIO, "pin", mounted.path / "slow"])
        cleanup.callback(pin.kill)
        gates.await_caller("read-slow")
        run("timeout", "-s", "KILL", 15, VMIO, "ctl", mounted.path, "memory=16M")
        run("timeout", "-s", "KILL", 15, VMIO, "pin", mounted.path / "quick")
    assert pin.wait(COMMAND_SECONDS) == 0
    assert mounted.counter("memory.pinned") == MIB + 4096


def test_a_pin_that_is_reloaded_does_not_hold_up_the_watcher(gated, gates, cleanup):
    mounted = gated("[slow]\npin = yes\n")
    eventually(lambda: mounted.counter("memory.pinned") == MIB)
    Holder(mounted.path / "slow", cleanup, os.O_RDONLY)
    assert (mounted.path / "quick").stat().st_size == 4
    with gates.closed("read-slow"):
        sh(mounted.source, "echo more >>slow")
        gates.await_caller("read-slow")
        sh(mounted.source, "echo more >>quick")
        eventually(lambda: (mounted.path / "quick").stat().st_size == 9)
    eventually(lambda: mounted.counter("memory.pinned") == MIB + 4096)


def test_warming_does_not_hold_up_the_rules(gated, gates):
    with gates.closed("read-slow"):
        mounted = gated("[slow]\nwarm = yes\n[hot]\npin = yes\n")
        gates.await_caller("read-slow")
        (mounted.path / "quick").rename(mounted.path / "hot")
        eventually(lambda: mounted.counter("memory.pinned") == 4096)
    eventually(lambda: "1.0M of 1.0M resident" in vmio("resident", mounted.path / "slow").stdout)
