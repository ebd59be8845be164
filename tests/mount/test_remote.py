"""Sources that are slow, stall, or know less than a local disk. slow-store plays them."""
import contextlib
import errno
import os
import random
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness import MIB, PATIENCE_SECONDS, USER, eventually, make_files, run, sh, vmio
from player import PlainPlayer, contents
from stores import SLOW_STORE, fuse_server, marker

NUMBERS = ["", "numbers=paths", "numbers=passing"]
FRESH = "attr_timeout=0,entry_timeout=0"  # a client that shows every change at once


@pytest.fixture
def disk(new_directory):
    """Where the store keeps its files."""
    return new_directory()


@pytest.fixture
def remote(disk, mount, new_directory, cleanup):
    """remote(store's options, vmio's) gives a mount on a new client of the store."""
    def start(store_options="", options=""):
        path = new_directory()
        words = [f"-o{option}" for option in store_options.split(",") if option]
        cleanup.enter_context(fuse_server(path, SLOW_STORE, disk, path, *words))
        return mount(options, source=path)
    return start


# ---- Close-to-open ----

@pytest.mark.parametrize("store", ["", "coarse", "coarse,numbers=paths", "numbers=passing"])
@pytest.mark.parametrize("options", ["ttl=1h", "ttl=1h,front=off"])
def test_an_open_sees_what_another_client_has_closed(remote, store, options):
    writer, reader = (remote(f"{FRESH},{store}", options) for _ in range(2))
    assert os.listdir(reader.path) == []
    assert not (reader.path / "f").exists()
    for text in "first", "other", "longer" * 2000, "tiny", "same":
        (writer.path / "f").write_text(text)
        assert (reader.path / "f").read_text() == text
        with open(writer.path / "f", "r+") as file:
            file.write("X")
        assert (reader.path / "f").read_text() == "X" + text[1:]
    for text in "new1", "new2":
        sh(writer.path, f"printf {text} >t; mv t f")
        assert (reader.path / "f").read_text() == text


@pytest.mark.parametrize("store", NUMBERS)
def test_a_name_never_leads_to_the_file_that_had_it(remote, disk, store):
    sh(disk, "mkdir d; echo old >f; echo old >d/f")
    mounted = remote(f"{FRESH},{store}", "ttl=1h")
    assert sh(mounted.path, "cat f d/f") == "old\nold\n"
    sh(mounted.source, "mv f g; echo new >f")
    assert sh(mounted.path, "cat g f") == "old\nnew\n"


def test_a_directory_that_was_replaced_is_found(remote, disk):
    sh(disk, "mkdir d; touch d/old")
    mounted = remote("numbers=paths", "ttl=50ms")
    assert os.listdir(mounted.path / "d") == ["old"]
    sh(mounted.source, "mv d e; mkdir d; touch d/new")
    eventually(lambda: os.listdir(mounted.path / "d") == ["new"])
    assert os.listdir(mounted.path / "e") == ["old"]


def test_a_close_reports_what_the_store_refuses_and_keeps_the_data(remote, disk):
    mounted = remote()
    file = open(mounted.path / "f", "wb", buffering=0)
    file.write(b"precious")
    with marker(disk / ".refuse"):
        with pytest.raises(OSError) as failure:
            file.close()
        assert failure.value.errno == errno.EDQUOT
        (disk / "f").write_bytes(b"--lost--")
    eventually(lambda: vmio("sync", mounted.path, check=False).returncode == 0)
    assert (disk / "f").read_bytes() == b"precious"


def test_a_close_that_fails_after_a_good_fsync_loses_nothing(remote, disk):
    mounted = remote()
    file = open(mounted.path / "f", "wb", buffering=0)
    file.write(b"precious")
    os.fsync(file.fileno())
    with marker(disk / ".refuse"):
        with pytest.raises(OSError):
            file.close()
        time.sleep(0.2)  # for the cleanup that follows a close
    vmio("sync", mounted.path)
    sh(mounted.path, "printf P | dd of=f conv=notrunc,fsync")
    assert (disk / "f").read_bytes() == b"Precious"


def test_a_write_that_fails_for_a_while_loses_nothing(remote, disk):
    mounted, data = remote("", "memory=1M"), random.Random(1).randbytes(4 * MIB + 10)
    with marker(disk / ".full"):
        with contextlib.suppress(OSError):
            (mounted.path / "f").write_bytes(data)
        eventually(lambda: mounted.counter("writeback.errors") >= 3)
    eventually(lambda: vmio("sync", mounted.path, check=False).returncode == 0)
    assert (disk / "f").read_bytes() == data


def test_written_pages_are_kept_for_their_fsync_despite_coarse_times(remote, disk):
    mounted = remote("coarse", "front=off,ttl=10ms,dirty.age=10ms")
    with open(mounted.path / "f", "w+b", buffering=0) as file:
        file.write(b"precious")
        eventually(lambda: (disk / "f").read_bytes())
        calls = mounted.counter("io.meta_calls")
        eventually(lambda: mounted.counter("io.meta_calls") > calls + 10)  # it has been polled
        assert mounted.counter("memory.data") > 0


def test_unchanged_files_stay_cached_on_a_store_with_coarse_times(remote, disk):
    sh(disk, "head -c 1M /dev/urandom >f; touch -d @1000 f")
    mounted = remote("coarse,numbers=paths", "front=off,ttl=10ms")
    for _ in range(3):
        assert (mounted.path / "f").read_bytes() == (disk / "f").read_bytes()
    assert mounted.counter("io.read_bytes") == MIB


# ---- Inode numbers ----

@pytest.mark.parametrize("store", NUMBERS)
@pytest.mark.parametrize("seed", range(int(os.environ.get("VMIO_SEEDS", 2))))
def test_random_operations(remote, disk, new_directory, cleanup, store, seed):
    mounted = remote(store, f"memory=2M,ttl=20ms,front={seed % 2}")
    plain = new_directory()
    actual, expected = PlainPlayer(mounted.path, seed), PlainPlayer(plain, seed)
    for player in actual, expected:
        cleanup.callback(player.close)
    for step in range(700):
        assert actual.step() == expected.step(), f"step {step}"
    actual.close()
    assert contents(mounted.path) == contents(plain)
    mounted.umount()
    assert contents(disk) == contents(plain)


@pytest.mark.parametrize("store", NUMBERS)
def test_a_log_and_a_working_directory_survive_their_rotation(remote, disk, store):
    mounted = remote(store, "ttl=0")
    assert sh(mounted.path, """mkdir d; cd d; exec 3>log; echo 1 >&3
        mv log log.1; exec 4>log; echo new >&4; echo 2 >&3
        mv ../d ../e; mkdir ../d; echo other >../d/log; echo 3 >&3
        cat log.1 log ../d/log; basename "$(/bin/pwd)"
        """).split() == ["1", "2", "3", "new", "other", "e"]
    mounted.umount()
    assert contents(disk) == {"d": {"log": b"other\n"},
                              "e": {"log": b"new\n", "log.1": b"1\n2\n3\n"}}


def test_files_that_look_alike_can_change_places(remote, disk):
    sh(disk, "mkdir 1 2; echo 1 >1/f; echo 2 >2/f; touch -d @1000 ?/f")
    mounted = remote("numbers=paths", "memory=1M")
    assert sh(mounted.path, "cat 1/f 2/f; mv 1 t; mv 2 1; mv t 2; cat 1/f 2/f") == "1\n2\n2\n1\n"
    make_files(disk, 1500)
    sh(mounted.path, "sleep 1; ls -lR")  # the kernel is told to forget the first nodes
    assert sh(mounted.path, "cat 1/f 2/f") == "2\n1\n"


@pytest.mark.parametrize("rename", ["mv d/t d/f; mv d e", "mv d e; mv e/t e/f"])
def test_unwritten_data_is_found_after_a_rename_and_the_loss_of_the_inode(remote, disk, rename):
    mounted = remote("numbers=paths", "coherence=exclusive,dirty.age=1h")
    sh(mounted.path, f"mkdir d; touch d/t; echo 1 >>d/t; {rename}")
    run("mount", "-i", "-o", "remount", mounted.path)  # the kernel forgets what is not in use
    assert sh(mounted.path, "echo 2 >>e/f; cat e/f") == "1\n2\n"
    mounted.umount()
    assert (disk / "e/f").read_text() == "1\n2\n"


def test_a_link_to_a_file_that_another_client_renamed_is_the_same_file(remote, disk):
    sh(disk, "echo 1 >a")
    mounted = remote(FRESH)
    sh(mounted.path, f"cat a; sleep 0.1; mv {mounted.source}/{{a,b}}; cat b; ln b c")
    assert (mounted.path / "b").samefile(mounted.path / "c")


def test_hard_links_share_unwritten_data(remote):
    script = "exec 3>a; ln a b; echo 1 >&3; cat b; echo 2 >&3; cat b"
    assert sh(remote().path, script) == "1\n1\n2\n"


# ---- What a source lacks ----

def test_other_users_get_in_without_extended_attributes(remote, disk):
    sh(disk, "echo 1 >f; echo 2 >secret; chmod 640 secret")
    mounted = remote("no_xattrs", "allow_other")
    assert sh(mounted.path, "cat f; cat secret 2>&1 || true", user=USER) == \
        "1\ncat: secret: Permission denied\n"


@pytest.mark.parametrize("store, options", [
    ("no_xattrs", ""), ("no_xattrs", "allow_other"), ("", "xattr=off"),
    ("", "xattr=off,allow_other")])
def test_cp_a_copies_a_directory_without_extended_attributes(remote, disk, scratch, store, options):
    sh(disk, "mkdir d; echo 1 >d/f")
    sh(scratch, f"cp -a {remote(store, options).path}/d copy")
    assert (scratch / "copy/f").read_text() == "1\n"


def test_a_source_without_direct_io(mount, new_directory, cleanup):
    source, data = new_directory(), random.Random(1).randbytes(3 * MIB + 5)
    run("mount", "-t", "ramfs", "ramfs", source)
    cleanup.callback(run, "umount", "-l", source)
    mounted = mount("memory=1M,front=off", source=source)
    (mounted.path / "f").write_bytes(data)
    assert (mounted.path / "f").read_bytes() == data
    assert mounted.counter("io.buffered_opens") == 2
    mounted.umount()
    assert (source / "f").read_bytes() == data


@pytest.mark.parametrize("command", ["ls -lR", "find -printf '%p %s\\n' | sort"])
def test_a_walk_that_is_read_ahead_shows_the_source(remote, disk, command):
    for top in "abc":
        (disk / top).mkdir()
        make_files(disk / top, 60, per_directory=3)
    sh(disk, "ln -s b a/link; setfacl -m u:7:r b/d7/f22 c/d3")
    assert sh(remote("delay=2").path, command) == sh(disk, command)


def test_a_scanner_of_headers_fetches_at_most_twice_what_it_reads(remote, disk):
    for number in range(20):
        sh(disk, f"truncate -s 4M {number}; touch -d @1000 {number}")
    mounted = remote()
    for number in range(20):
        if number == 10:
            before = mounted.counter("io.read_bytes")
        sh(mounted.path, f"dd if={number} of=/dev/null bs=16K count=4 status=none")
    assert mounted.counter("io.read_bytes") - before <= 10 * 2 * 65536


def test_a_mount_of_rclone_is_read_across_what_is_cached(remote, disk):
    data = random.Random(1).randbytes(8 * MIB)
    (disk / "f").write_bytes(data)
    sh(disk, "touch -d @1000 f")
    mounted = remote("subtype=rclone", "front=off")
    sh(mounted.path, "dd if=f of=/dev/null bs=512K skip=8 count=2 status=none")
    before = mounted.counter("io.read_bytes")
    assert (mounted.path / "f").read_bytes() == data
    assert mounted.counter("io.read_bytes") - before == len(data)


# ---- Stalls ----

WAITERS = {
    "stat": "os.stat('d/f')",
    "list": "os.listdir('d')",
    "read": "os.pread(fd, 10, 500000)",
    "fsync": "os.write(fd, bytes(4096)); os.fsync(fd)",
    "close": "os.write(fd, bytes(4096)); os.close(fd)",
    "truncate": "os.ftruncate(fd, 5)",
    "mkdir": "os.mkdir('new')",
}


class Waiter:
    """A process that has the file f open, and makes a call when it is told to."""

    def __init__(self, cleanup, directory, call, before=""):
        script = f"import os\nfd = os.open('f', os.O_RDWR)\n{before}\nprint(flush=True)\ninput()\n"
        self.process = subprocess.Popen([sys.executable, "-Sc", script + call], cwd=directory,
                                        text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        cleanup.callback(self.process.kill)
        self.next_line()

    def next_line(self):
        assert select.select([self.process.stdout], [], [], PATIENCE_SECONDS)[0]
        return self.process.stdout.readline()

    def go(self):
        print(file=self.process.stdin, flush=True)

    def call(self):
        """Returns when it is waiting for the mount."""
        self.go()
        wchan = Path(f"/proc/{self.process.pid}/wchan")
        eventually(lambda: "request_wait" in wchan.read_text() or "fuse" in wchan.read_text())
        time.sleep(0.05)  # a request that the daemon has not read yet needs no help to be killed

    def stop(self, number):
        self.process.send_signal(number)
        return self.process.wait(PATIENCE_SECONDS)


@pytest.fixture
def stalling(remote, disk):
    sh(disk, "mkdir d; touch d/f; truncate -s 1M f")
    return remote(FRESH, "front=off")


@pytest.mark.parametrize("front", ["on", "off"])
def test_a_stall_holds_up_only_what_needs_the_source(remote, disk, cleanup, front):
    sh(disk, "truncate -s 1G cold; seq 100000 >f; touch -d @1000 *")
    expected = (disk / "f").read_bytes()
    mounted = remote("numbers=paths", f"front={front},ttl=50ms")
    readers = Waiter(cleanup, mounted.path, """for n in range(100):
        threading.Thread(target=os.pread, args=(cold, 1, n * 10000000)).start()""",
                     before="import threading; cold = os.open('cold', 0)")
    user = Waiter(cleanup, mounted.path,
                  "print(os.pread(fd, len(data), 0) == data, os.pwrite(fd, b'X', 0), flush=True)",
                  before="""data = os.read(fd, 500000); os.pwrite(fd, data[:1], 0); os.fsync(fd)
os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)""")

    reads = mounted.counter("io.reads")
    with marker(disk / ".stall"):
        readers.go()
        eventually(lambda: mounted.counter("io.reads") >= reads + 100)
        user.go()
        assert user.next_line() == "True 1\n"
        assert readers.process.poll() is None
    assert [waiter.process.wait(PATIENCE_SECONDS) for waiter in (readers, user)] == [0, 0]
    assert (disk / "f").read_bytes() == b"X" + expected[1:]


@pytest.mark.parametrize("call", WAITERS)
def test_a_stalled_call_can_be_killed(stalling, disk, cleanup, call):
    waiter = Waiter(cleanup, stalling.path, WAITERS[call])
    with marker(disk / ".stall"):
        waiter.call()
        assert waiter.stop(signal.SIGTERM) == -signal.SIGTERM
    assert sh(stalling.path, "ls -R; cksum f") == sh(disk, "ls -R; cksum f")


def test_a_lookup_does_not_wait_behind_another_in_its_directory(remote, disk, cleanup):
    sh(disk, "touch f")
    mounted = remote(FRESH, "ttl=1h")
    waiters = [Waiter(cleanup, mounted.path, f"os.stat('{name}')", "os.stat('.')") for name in "ab"]
    with marker(disk / ".stall"):
        for waiter in waiters:
            waiter.call()
        assert waiters[1].stop(signal.SIGTERM) == -signal.SIGTERM


def test_ctrl_c_reaches_a_program_that_catches_it_but_ctrl_z_is_no_error(stalling, disk, cleanup):
    catch = "import signal; signal.signal(signal.SIGINT, lambda *_: os.write(1, b'caught\\n'))"
    paused, stopped = (Waiter(cleanup, stalling.path, WAITERS["read"], catch) for _ in range(2))
    with marker(disk / ".stall"):
        paused.call()
        paused.process.send_signal(signal.SIGSTOP)
        stopped.call()
        stopped.process.send_signal(signal.SIGINT)
        assert stopped.next_line() == "caught\n"
        eventually(lambda: stalling.counter("wait.interrupted") == 1)
    assert paused.stop(signal.SIGCONT) == stopped.process.wait(PATIENCE_SECONDS) == 0


def test_a_change_that_was_abandoned_cannot_undo_a_later_one(remote, disk, cleanup):
    sh(disk, "printf old >f")
    mounted = remote("delay=20", "ttl=1h")
    sh(mounted.path, "ls -l")
    truncater, writer = (Waiter(cleanup, mounted.path, call) for call in (
        "os.truncate('f', 0)", "os.pwrite(fd, b'new', 0); os.close(fd)"))
    with marker(disk / ".stall"):
        truncater.call()
        truncater.stop(signal.SIGKILL)
        writer.call()
    assert writer.process.wait(PATIENCE_SECONDS) == 0
    mounted.umount()
    assert (disk / "f").read_bytes() == b"new"


def test_an_abandoned_open_leaves_no_old_pages_in_front(remote, disk, cleanup):
    sh(disk, "printf old >f; touch -d @1000 f")
    mounted = remote("numbers=paths", "ttl=1h")
    opener = Waiter(cleanup, mounted.path, "open('f')",
                    before="os.read(fd, 3); os.close(fd); os.stat('f')")
    sh(disk, "printf new >f; touch -d @2000 f")
    with marker(disk / ".stall"):
        opener.call()
        opener.stop(signal.SIGKILL)
    time.sleep(0.2)  # for the open to go on alone
    assert (mounted.path / "f").read_text() == "new"


def test_a_kernel_that_keeps_the_size_itself_hears_the_end_of_a_truncation(remote, disk, cleanup):
    sh(disk, "printf old >f")
    mounted = remote("", "coherence=exclusive")
    truncater = Waiter(cleanup, mounted.path, "os.ftruncate(fd, 0)",
                       before="os.write(fd, b'o'); os.fsync(fd)")
    with marker(disk / ".stall"):
        truncater.call()
        truncater.process.kill()
        time.sleep(1)  # by then it would have been abandoned
    truncater.process.wait(PATIENCE_SECONDS)
    assert sh(mounted.path, "printf new >>f; cat f") in ("new", "oldnew")
