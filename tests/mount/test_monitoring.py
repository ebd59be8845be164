"""What a mount tells of itself: the plain answer, metrics, wakeups and the log."""
import contextlib
import json
import mmap
import os
import re
import shutil
import signal
import time

import pytest

import control
from harness import MIB, USER, VMIO, eventually, mounts_at, run, sh, vmio
from stores import SLOW_STORE, fuse_server


def answer(mounted):
    return vmio("stat", mounted.path).stdout.split("\n\n")[0]


def loop(mounted, passes):
    """Returns the percentage of hits in the last pass."""
    sh(mounted.path, f"for i in $(seq {passes - 1}); do cat loop; done >/dev/null")
    before = mounted.counter("read.hit_bytes")
    sh(mounted.path, "cat loop >/dev/null")
    return 100 * (mounted.counter("read.hit_bytes") - before) / (24 * MIB)


def test_a_loop_that_does_not_fit(mount):
    mounted = mount("front=off,memory=16M")
    sh(mounted.source, "truncate -s 24M loop")
    assert "No read" in answer(mounted)
    loop(mounted, 1)
    assert "not helping yet" in answer(mounted) and "LRU" not in answer(mounted)
    assert "no curve" in vmio("stat", mounted.path, "--curve").stdout

    measured = loop(mounted, 3)
    counters = json.loads(vmio("stat", mounted.path, "--json").stdout)
    assert (counters["recent.memory_bytes"] + counters["recent.source_bytes"]) // MIB == 96
    assert counters["recent.repeated_bytes"] == pytest.approx(72 * MIB, rel=0.02)
    assert counters["recent.lru_bytes"] == pytest.approx(96 * MIB, rel=0.02)
    assert counters["recent.working_set"] == pytest.approx(24 * MIB, rel=0.1)
    assert re.search("would hold everything.*\n.*LRU.*estimate", answer(mounted))
    assert not re.search("kernel|not helping|no better", answer(mounted))

    shown = vmio("stat", mounted.path, "--curve").stdout
    ratios = {label: float(ratio) for ratio, label in re.findall(r"([\d.]+)% \|.*\| (.+)", shown)}
    assert ratios["holds everything"] == 100
    assert ratios["now"] == pytest.approx(measured, abs=5)

    vmio("ctl", mounted.path, f"memory={counters['recent.working_set'] * 21 // 20}")
    assert loop(mounted, 3) >= 100 and "is enough" in answer(mounted)


def test_short_files_count_as_what_they_hold(mount):
    mounted = mount("front=off")
    for number in range(400):
        (mounted.source / str(number)).write_bytes(bytes(4000))
    sh(mounted.path, "cat * * >/dev/null")
    assert mounted.counter("recent.working_set") < 4 * MIB
    assert "no better" in answer(mounted)


@pytest.mark.parametrize("front, words", [("on", "kernel's copy"), ("off", "mapped files")])
def test_hidden_reads_are_not_taken_for_no_help(mount, front, words):
    mounted = mount(f"front={front}")
    (mounted.source / "f").write_bytes(bytes(MIB))
    sh(mounted.path, "dd if=f of=/dev/null bs=4k count=1 iflag=direct")
    assert "kernel" not in answer(mounted)
    with open(mounted.path / "f") as file, mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE) as data:
        assert data[:] == data[:]
    assert words in answer(mounted) and "not helping" not in answer(mounted)


def test_openmetrics_has_conventional_names(mount):
    mounted = mount()
    text = vmio("stat", mounted.path, "--openmetrics").stdout
    types = dict(re.findall(r"^# TYPE vmio_(\w+) (\w+)$", text, re.M))
    assert all(name.endswith("_total") == (kind == "counter") for name, kind in types.items())
    assert len(types) == text.count("# TYPE") and text.endswith("# EOF\n")
    assert {"memory_budget_bytes", "read_hit_bytes_total", "recent_lru_bytes"} <= set(types)
    version = vmio("--version").stdout.split()[1]
    assert f'version="{version}"' in text and mounted.counter("version") == version
    if shutil.which("promtool"):
        run("promtool", "check", "metrics", input=text)


def test_wakeups_name_the_first_call_after_a_pause(mount):
    mounted = mount()
    sh(mounted.source, "mkdir d; echo >d/f")
    time.sleep(1.5)  # a call is noted some time after its reply
    run("md5sum", mounted.path / "d/f")
    lines = vmio("stat", mounted.path, "--wakeups=1s").stdout.splitlines()
    assert re.match(r"\d{4}-\d\d-\d\d [\d:]{8} +0m\d\ds +\d+ md5sum +\w+ +d/f$", lines[-1]), lines
    assert "No call" in vmio("stat", mounted.path, "--wakeups=1h").stdout


@pytest.fixture
def as_guest(scratch):
    program = shutil.copy(VMIO, scratch)
    return lambda *words: run(program, *words, user=USER, check=False)


def test_a_guest_gets_counters_but_no_names_and_changes_nothing(mount, as_guest, new_directory):
    config = new_directory() / "secret.ini"
    config.write_text("[vmio]\nstat.public\nlog = secret.log\n[secret]\npin = yes\n")
    mounted = mount(f"config={config},allow_other")
    sh(mounted.path, "echo >secret")
    for words in ["stat"], ["stat", "--json"], ["stat", "--curve"], ["ctl"]:
        result = as_guest(*words, mounted.path)
        assert result.returncode == 0 and result.stdout and "secret" not in result.stdout
    for command, *words in [["ctl", "config"], ["ctl", "memory=8M"], ["stat", "--wakeups"],
                            ["rules"], ["rules", "a"], ["resident"], ["evict"], ["discard"],
                            ["sync"], ["umount", "--force"]]:
        result = as_guest(command, mounted.path, *words)
        assert result.returncode == 1 and "owner and root" in result.stderr
        assert "secret" not in result.stdout + result.stderr and "giving" not in result.stderr
    assert mounted.counter("memory.budget") == 64 * MIB


def test_guests_are_rationed_and_can_be_shut_out(mount, as_guest, cleanup):
    mounted = mount("stat.public")
    name = control.socket_name(mounted.path)

    def enter(user):
        os.seteuid(user)
        try:
            daemon = cleanup.enter_context(control.connect(name))
        finally:
            os.seteuid(0)
        return None if control.status(daemon) else daemon

    own = list(filter(None, (enter(USER) for _ in range(10))))
    assert len(own) == 8 and "too many" in as_guest("stat", mounted.path).stderr
    assert sum(bool(enter(USER + number)) for number in range(1, 31)) == 24
    assert mounted.counter("memory.budget") == 64 * MIB
    own.pop().close()
    eventually(lambda: as_guest("stat", mounted.path).returncode == 0)

    own[0].send(b"activity\0")
    assert "owner and root" in control.status(own[0])
    vmio("ctl", mounted.path, "stat.public=off")
    own[0].send(b"get-all\0")
    assert "owner and root" in control.status(own[0])


def test_the_log_follows_its_rotation(mount, new_directory):
    log = new_directory() / "log"
    mounted = mount(f"log={log}")
    eventually(lambda: re.match(r"\d{4}-\S+ mounted ", log.read_text()))
    log.rename(log.with_suffix(".1"))
    mounted.daemon.send_signal(signal.SIGHUP)
    eventually(log.exists)
    assert mounts_at(mounted.path)
    mounted.umount()
    assert "everything is written" in log.read_text()


def test_a_log_that_cannot_be_kept_is_refused(new_directory, cleanup):
    source, path = new_directory(), new_directory()
    cleanup.callback(vmio, "umount", path, "--force", check=False)
    for log, words in (path / "log", "outside the mount"), (source / "no/log", "No such file"):
        assert words in vmio("mount", source, path, "-o", f"log={log}", check=False).stderr


def test_a_dead_source_is_logged_and_its_data_can_be_saved(mount, new_directory):
    backing, saved = new_directory(), new_directory()
    with fuse_server(source := new_directory(), SLOW_STORE, backing, source):
        mounted = mount("coherence=exclusive,front=off,dirty.age=1h", source=source)
        file = os.open(mounted.path / "f", os.O_WRONLY | os.O_CREAT)
    os.write(file, b"data\n")
    with contextlib.suppress(OSError):
        os.close(file)
    vmio("ctl", mounted.path, "dirty.age=1ms")
    mounted.expected_status = 1
    eventually(lambda: "cannot write" in mounted.log.read_text())
    advice = vmio("umount", mounted.path, check=False).stderr
    assert "copy the files out" in advice and "room" not in advice
    run("cp", mounted.path / "f", saved)
    assert (saved / "f").read_text() == "data\n"
    assert mounted.log.read_text().count("cannot write") == 1
