"""What reaches the source, and what happens when it cannot."""
import contextlib
import errno
import mmap
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import MIB, VMIO, eventually, mounts_at, run, sh, vmio
from holder import Holder


@pytest.mark.parametrize("coherence", ["watch", "exclusive"])
@pytest.mark.parametrize("how", ["sync", "umount", "SIGTERM"])
def test_dirty_mapped_pages_are_collected(mount, coherence, how):
    mounted = mount(f"coherence={coherence}")
    with open(mounted.path / "f", "w+b") as file:
        file.truncate(MIB)
        mapping = mmap.mmap(file.fileno(), MIB)
    mapping[:] = b"x" * MIB
    if how == "SIGTERM":
        mounted.daemon.terminate()
        mounted.wait()
    else:
        vmio(how, mounted.path, *["--force"] * (how == "umount"))
    assert (mounted.source / "f").read_bytes().count(b"x") == MIB
    mapping.close()


@pytest.mark.parametrize("replacement", ["echo new >t; mv t f", "echo new >f"])
def test_a_replaced_file_survives_a_kill(mount, mode, new_directory, replacement):
    source = new_directory()
    (source / "f").write_text("old\n")
    mounted = mount(mode, source=source)
    sh(mounted.path, replacement)
    mounted.kill()
    assert (source / "f").read_text() == "new\n"


def test_a_kill_ends_a_daemon_that_waits_for_its_own_answer(mount, gates, cleanup):
    mounted = mount("io.engine=threads,dirty.max=1M", prefix=gates.prefix)
    holder = Holder(mounted.path / "f", cleanup, os.O_RDWR | os.O_CREAT)
    cleanup.callback(run, "umount", "-cf", mounted.path, check=False)  # ends the hang, if any
    holder.call("os.ftruncate(fd, 8 << 20)")
    holder.call("mappings.append(mmap.mmap(fd, 0))")
    holder.call("mappings[0].write(b'x' * (8 << 20))")

    def is_collecting_pages():
        return any(re.search("folio_wait|fuse_|request_wait", (task / "wchan").read_text())
                   for task in Path(f"/proc/{mounted.daemon.pid}/task").iterdir()
                   if (task / "comm").read_text() == "vmio-control\n")
    with gates.closed("write-f"):
        user = subprocess.Popen([VMIO, "sync", mounted.path], stderr=subprocess.DEVNULL)
        cleanup.callback(user.kill)
        gates.await_caller("write-f")
        eventually(is_collecting_pages)
        mounted.expected_status = -signal.SIGKILL
        mounted.daemon.kill()
        eventually(lambda: mounted.daemon.poll() is not None and user.poll() is not None)


def test_sigterm_ends_a_mount_that_is_busy(mount, cleanup):
    mounted = mount("coherence=watch")
    for directory in mounted.source, mounted.path, mounted.path:
        user = subprocess.Popen("while mkdir $$ && mv $$ x$$ && rmdir x$$; do :; done", shell=True,
                                cwd=directory, stderr=subprocess.DEVNULL)
        cleanup.callback(user.wait)
        cleanup.callback(user.kill)
    eventually(lambda: mounted.counter("io.meta_calls") > 300)
    mounted.daemon.terminate()
    mounted.wait()
    assert not mounts_at(mounted.path)


def test_appends_to_a_full_disk_lose_no_acknowledged_record(mount, mode, small_disk):
    source = small_disk("8M")
    sh(source, "fallocate -l $(($(stat -f -c '%a * %S' .) - 100000)) filler")
    mounted = mount(mode, source=source)
    records = [b"%4096d" % number for number in range(60)]
    failures = 0
    with open(mounted.path / "log", "ab", buffering=0) as log:
        for number, record in enumerate(records):
            try:
                log.write(record)
                os.fsync(log.fileno())
            except OSError as error:
                assert error.errno == errno.ENOSPC
                failures += 1
                (mounted.path / "filler").unlink()
                log.truncate(number * len(record))
                log.write(record)
                os.fsync(log.fileno())
    assert failures == 1 and (source / "log").read_bytes() == b"".join(records)


@pytest.fixture(params=["coherence=watch", "coherence=exclusive"])
def failed_mapping(request, mount, small_disk, cleanup):
    """A sparse file on a full disk, whose first page could not be written, and a mapping of it."""
    mounted = mount(request.param + ",dirty.max=2M", source=small_disk("16M"))
    file = cleanup.enter_context(open(mounted.path / "f", "w+b", buffering=0))
    file.truncate(4 * MIB)
    run("dd", "if=/dev/zero", f"of={mounted.source}/filler", "bs=4096", "conv=fsync", check=False)
    mapping = cleanup.enter_context(mmap.mmap(file.fileno(), 0))
    store_and_fail(mapping, b"a" * 100000)
    return mounted, file, mapping


def store_and_fail(mapping, data):
    mapping[:len(data)] = data
    with pytest.raises(OSError):
        mapping.flush()


def test_stores_to_a_failed_file_are_kept(failed_mapping):
    mounted, file, mapping = failed_mapping
    store_and_fail(mapping, b"b" * MIB)
    (mounted.source / "filler").unlink()
    os.fsync(file.fileno())
    assert (mounted.source / "f").read_bytes().count(b"b") == MIB


def test_stores_that_cannot_be_kept_fail_every_fsync_until_they_are_cut_off(failed_mapping):
    mounted, file, mapping = failed_mapping
    store_and_fail(mapping, b"b" * len(mapping))
    (mounted.source / "filler").unlink()
    for size in 4 * MIB, 4 * MIB, 3 * MIB:
        file.truncate(size)
        with pytest.raises(OSError):
            os.fsync(file.fileno())
    file.truncate(0)
    os.fsync(file.fileno())


def test_a_failed_file_at_its_limit_takes_stores_to_the_pages_that_it_keeps(failed_mapping):
    mounted, file, mapping = failed_mapping
    for byte in b"b", b"c":
        store_and_fail(mapping, byte * (3 * MIB // 2))
    (mounted.source / "filler").unlink()
    os.fsync(file.fileno())
    assert (mounted.source / "f").read_bytes().count(b"c") == 3 * MIB // 2


def test_failed_files_leave_room_for_a_sound_one(mount, small_disk):
    mounted = mount("coherence=exclusive,dirty.max=1M", source=small_disk("8M"))
    sh(mounted.path, "touch {1..9}; head -c 4096 /dev/zero >sound; sync sound")
    run("dd", "if=/dev/zero", f"of={mounted.source}/filler", "bs=4096", check=False)
    sh(mounted.path, """for name in {1..9}; do head -c 4M /dev/zero >>$name || true; done
        echo new | dd of=sound conv=notrunc,fsync; rm {1..9}""")
    assert (mounted.source / "sound").read_bytes().startswith(b"new")


@pytest.fixture
def stuck(mount, small_disk):
    """A mount that holds data for which the source has no room."""
    mounted = mount(source=small_disk("8M"))
    with pytest.raises(OSError, match="No space"), open(mounted.path / "bad\nname", "wb") as file:
        file.write(b"x" * 100000)
        # Not by a child, whose exit would close the file and so reserve room for it.
        with contextlib.suppress(OSError), open(mounted.source / "filler", "wb", 0) as filler:
            while filler.write(bytes(4096)):
                pass
    failed = vmio("sync", mounted.path, check=False)
    assert failed.returncode == 1 and "bad\\nname: No space left" in failed.stderr
    return mounted


def test_unwritable_data_is_kept_until_there_is_room(stuck):
    assert stuck.counter("writeback.failed_files") == 1
    assert "No space left" in vmio("stat", stuck.path).stderr
    refused = vmio("umount", stuck.path, check=False)
    assert refused.returncode == 1 and "stays mounted" in refused.stderr
    stuck.daemon.send_signal(signal.SIGTERM)
    eventually(lambda: "stays mounted" in stuck.log.read_text())
    (stuck.source / "filler").unlink()
    stuck.umount()
    assert (stuck.source / "bad\nname").read_bytes() == b"x" * 100000


def test_discard_gives_unwritable_data_up(stuck):
    vmio("discard", stuck.path / "bad\nname")
    assert stuck.counter("writeback.failed_files") == 0
    assert (stuck.path / "bad\nname").read_bytes() == (stuck.source / "bad\nname").read_bytes()
    stuck.umount()


def test_a_forced_umount_says_what_is_lost(stuck):
    assert "giving that data up" in vmio("umount", stuck.path, "--force").stderr
    stuck.expected_status = 1
    stuck.wait()
    assert not mounts_at(stuck.path)
