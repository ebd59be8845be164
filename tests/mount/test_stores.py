"""Real network stores. VMIO_WEED names SeaweedFS's program."""
import contextlib
import os
import random
import shutil
import subprocess
import sys
import time

import pytest

from harness import COMMAND_SECONDS, MIB, USER, VMIO, eventually, make_files, sh
from player import contents
from stores import Seaweed, fuse_server

pytestmark = pytest.mark.slow

RECORD_BYTES = 256 * 1024


@pytest.fixture
def seaweed(new_directory, cleanup):
    weed = os.environ.get("VMIO_WEED") or shutil.which("weed")
    if not weed:
        pytest.skip("SeaweedFS is not installed; scripts/test gets it if micromamba is there")
    server = Seaweed(weed, new_directory())
    cleanup.callback(server.kill)
    return server


@pytest.fixture
def client(seaweed, new_directory, cleanup):
    return lambda: cleanup.enter_context(seaweed.client(new_directory(), new_directory()))


def record(number):
    return random.Random(number).randbytes(RECORD_BYTES)


def holds(path, data):
    """A store may fail a read while the file is changing."""
    with contextlib.suppress(OSError):
        return path.read_bytes() == data
    return False


def test_two_seaweedfs_clients(client, mount):
    first, second = (mount("ttl=1h", source=client()) for _ in range(2))
    assert first.counter("coherence") == "ttl"
    # The store's own clients may lag. As soon as one shows the data, the vmio on it must.
    for number, size in enumerate([10, 10, 3 * MIB, 5000, 5000, 0, 70000]):
        writer, reader = (first, second) if number % 3 else (second, first)
        data = random.Random(number).randbytes(size)
        with open(writer.path / "f", "wb") as file:
            file.write(data)
            file.flush()
            bystander = os.open(writer.path / "f", os.O_RDONLY)
        eventually(lambda: holds(reader.source / "f", data))
        assert (reader.path / "f").read_bytes() == data
        os.close(bystander)

    make_files(first.path, 60, per_directory=20)
    sh(first.path, "mv d0 moved; rm d1/f20; ln -s f link")
    listing = "find d? moved link ! -type d -printf '%p %y %s\\n' | sort; cat moved/* d?/*"
    assert sh(first.path, listing) == sh(first.source, listing)


# A process of its own, since every child of one with unwritten data would wait for the store.
# If a failed fsync finds nothing left to write again, the file stays failed until it is discarded.
APPENDER = f"""
import os, random, subprocess, sys, time
synced = 0
while synced < 1000 and not os.path.exists(sys.argv[2] + ".enough"):
    try:
        with open(sys.argv[1], "r+b", buffering=0) as file:
            file.seek(synced * {RECORD_BYTES})
            file.write(random.Random(synced).randbytes({RECORD_BYTES}))
            os.fsync(file.fileno())
    except OSError:
        if "cannot write 0 of" in open(sys.argv[3]).read():
            subprocess.run([{str(VMIO)!r}, "discard", sys.argv[1]])
        time.sleep(0.5)
        continue
    synced += 1
    os.truncate(sys.argv[2], synced)
"""


def test_seaweedfs_dies_in_the_middle_of_a_write(seaweed, client, mount, scratch, cleanup):
    mounted = mount("front=off", source=client())
    (mounted.path / "cached").write_bytes(record(-1))
    sh(mounted.path, "touch -d @1000 cached log")
    tally = scratch / "synced"  # its size counts the records
    tally.touch()
    appender = subprocess.Popen([sys.executable, "-Sc", APPENDER, mounted.path / "log", tally,
                                 mounted.log])
    cleanup.callback(appender.kill)
    seaweed.await_ready(lambda: tally.stat().st_size >= 5)

    with open(mounted.path / "cached", "rb", buffering=0) as cached:
        assert cached.read() == record(-1)
        seaweed.kill()
        synced_before = tally.stat().st_size
        for _ in range(20):
            assert os.pread(cached.fileno(), RECORD_BYTES, 0) == record(-1)
            time.sleep(0.1)
    assert tally.stat().st_size <= synced_before + 1

    seaweed.start()
    seaweed.await_ready(lambda: tally.stat().st_size >= synced_before + 4)
    tally.with_suffix(".enough").touch()
    assert appender.wait(COMMAND_SECONDS) == 0
    witness = mount(source=client())
    assert (witness.path / "log").read_bytes() == b"".join(map(record, range(tally.stat().st_size)))


@pytest.fixture
def rclone(new_directory, cleanup):
    """Gives the directory that it serves, and its mount."""
    if not shutil.which("rclone"):
        pytest.skip("rclone is not installed")
    served, path = new_directory(), new_directory()
    return served, cleanup.enter_context(fuse_server(
        path, "rclone", "mount", served, path, "--config=/dev/null", "--vfs-cache-mode=writes",
        "--vfs-write-back=0", "--dir-cache-time=0", "--cache-dir", new_directory()))


def test_files_reach_the_store_through_rclone(rclone, mount, new_directory):
    served, source = rclone
    mounted, plain = mount("ttl=100ms", source=source), new_directory()
    for directory in mounted.path, plain:
        sh(directory, "mkdir d; seq 500000 >d/large; echo 1 >d/a; echo 2 >d/t")
    # rclone loses track of a file that changes while it is being uploaded.
    mounted.sync()
    eventually(lambda: contents(served) == contents(plain))
    script = """mv d/t d/a
        printf patch | dd of=d/large bs=1 seek=99999 conv=notrunc status=none
        exec 3>log; echo 1 >&3; mv log log.1; exec 4>log; echo new >&4; echo 2 >&3
        sleep 1.2; echo 3 >&3; cat log.1 log d/a; cksum d/large"""
    assert sh(mounted.path, script) == sh(plain, script)
    assert contents(mounted.path) == contents(plain)
    mounted.umount()
    eventually(lambda: contents(served) == contents(plain))


def test_reading_through_rclone(rclone, mount):
    served, source = rclone
    make_files(served, 100, per_directory=10)
    (served / "large").write_bytes(random.Random(1).randbytes(20 * MIB))
    sh(served, "touch -d @1000 large")
    mounted = mount("allow_other,front=off", source=source)
    assert sh(mounted.path, "ls -lR >/dev/null; cat d3/f33", user=USER) == "33"
    assert contents(mounted.path) == contents(served)
    read_bytes = mounted.counter("io.read_bytes")
    assert holds(mounted.path / "large", (served / "large").read_bytes())
    assert mounted.counter("io.read_bytes") == read_bytes

    (served / "d3/f33").write_text("changed")
    eventually(lambda: holds(source / "d3/f33", b"changed"))
    assert (mounted.path / "d3/f33").read_text() == "changed"
