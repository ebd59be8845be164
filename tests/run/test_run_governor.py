"""The process beside the job: its name, its commands, and its death."""

import hashlib
import os
import shutil
import signal
from pathlib import Path

import pytest
from launcher import (BUDGET, BUILD, DATA_BYTES, MAPPER, MIB, PYTHON, VMIO, execute, job,
                      resident_bytes, run, uncache, wait_for_cap, wait_until)

# More calls than the ring holds, and a mapping.
BUSY = ("fd = os.open('data', 0); [os.pread(fd, 1, n * 997) for n in range(20000)]; "
        "answer = hashlib.md5(mapping('data')).hexdigest()")


@pytest.mark.parametrize("sign", [signal.SIGKILL, signal.SIGSTOP])
def test_the_job_goes_on_without_it(data, contents, sign):
    with job() as running:
        running.do("m = mapping('data'); m[::4096]")
        os.kill(running.governor, sign)
        try:
            assert running.do(BUSY) == hashlib.md5(contents).hexdigest()
            assert resident_bytes(data) >= DATA_BYTES
            outcome = running.end()
            assert outcome.status == 0 and outcome.says_only("killed or stopped")
        finally:
            if sign == signal.SIGSTOP:
                os.kill(running.governor, signal.SIGCONT)


def test_it_takes_up_its_work_again_after_a_stop(data):
    with job() as running:
        os.kill(running.governor, signal.SIGSTOP)
        running.do(BUSY)
        os.kill(running.governor, signal.SIGCONT)
        running.counters()
        running.do("read('data')")
        wait_for_cap(data)
        assert "the governor fell behind" in running.end().errors


def test_a_killed_job_leaves_nothing_behind(data):
    with job() as running:
        running.do("m = mapping('data'); m[::4096]")
        running.process.kill()
        assert running.governor_has_ended() and os.listdir() == ["data"]
        assert "no job of yours" in execute(VMIO, "stat", f"@{running.name}").errors


def test_it_stays_for_a_process_that_outlives_the_first(data):
    os.mkfifo("go")
    with job() as running:
        running.do("os.system('(read line <go; cat data) >/dev/null 2>&1 &')")
        assert running.end().status == 0 and not running.governor_has_ended(0.3)
        Path("go").write_text("\n")
        assert running.governor_has_ended()
        wait_for_cap(data)
        assert resident_bytes(data) > BUDGET // 2


def test_jobs_with_one_name_share_a_budget(data, contents):
    os.mkdir("other")
    Path("other/data").write_bytes(contents)
    uncache("other/data")
    with job(data="data") as first, job("", first.name, "other") as second:
        assert first.governor == second.governor
        first.do("read('data')")
        assert first.end().used_mib == 24
        second.do("read('other/data', 0, 16 << 20)")
        wait_for_cap(data, "other/data")
        assert second.counters()["memory.budget"] == BUDGET and second.end().used_mib == 16
        assert first.governor_has_ended()


def test_many_short_jobs_do_not_take_a_long_ones_place(data):
    with job() as first:
        first.do("read('data')")
        for _ in range(260):
            execute(VMIO, "run", "--name", first.name, "true")
        assert first.end().used_mib == 24 and first.governor_has_ended()


def test_a_joining_jobs_options_take_effect():
    with job() as first, job("memory=5M", first.name):
        assert first.counters()["memory.budget"] == 5 * MIB


def test_a_stopped_governor_holds_up_no_newcomer():
    with job() as first:
        os.kill(first.governor, signal.SIGSTOP)
        try:
            outcome = run("echo", "ran", flags=("--name", first.name))
        finally:
            os.kill(first.governor, signal.SIGCONT)
        assert outcome.output == b"ran\n" and "a budget of its own" in outcome.errors


def test_ctl_changes_the_budget_of_a_running_job(data):
    with job("memory=64M") as running:
        name = f"@{running.name}"
        running.do("m = mapping('data'); m[::4096]")
        wait_until(lambda: running.counters()["memory.used"] >= DATA_BYTES)
        assert execute(VMIO, "ctl", name, "memory=8M").output == b"memory = %d\n" % BUDGET
        wait_for_cap(data)
        assert "too small" in execute(VMIO, "ctl", name, "memory=1K").errors
        assert "a job has no ttl" in execute(VMIO, "ctl", name, "ttl=1").errors
        assert b"memory.budget" in execute(VMIO, "stat", name).output


def test_a_job_without_a_name_has_its_process_id():
    assert run("sh", "-c", f"{VMIO} ctl @$$ memory").output == b"memory = %d\n" % BUDGET


def test_the_report_counts_memory_and_device(data):
    outcome = run("sh", "-c", "cat data data >/dev/null",
                  flags=("--stats", "--data", ".", "-omemory=64M"))
    assert outcome.used_mib == 48 and DATA_BYTES <= outcome.device_bytes < DATA_BYTES + MIB


def test_the_plain_answer_compares_with_lru_unless_mappings_hide_the_hits(data):
    with job() as running:
        for _ in range(4):
            running.do("read('data', 0, 12 << 20)")
        assert b"now" in execute(VMIO, "stat", f"@{running.name}", "--curve").output
        errors = running.end().errors
    assert errors.startswith("vmio: Of ") and "would hold everything" in errors and "LRU" in errors
    errors = run(MAPPER, "read_twice", data).errors
    assert "mapped files are not counted" in errors and "not helping" not in errors


def test_the_report_tells_of_what_it_cannot_govern(data):
    direct = run("dd", f"if={data}", "iflag=direct", "of=/dev/null", "bs=1M", "status=none")
    assert f"O_DIRECT, which bypasses the cache: {data}" in direct.errors
    unseen = run("sh", "-c", "env -i cat data >/dev/null; :")
    assert "were started without vmio's environment" in unseen.errors
    in_memory = run("cat", "/proc/version", flags=("--data", "/proc"))
    assert "only in memory: /proc/version" in in_memory.errors


def test_a_hostile_name_stays_text(contents):
    name = "a\nb\033[2J"
    Path(name).write_bytes(contents[:4096])
    assert r"a\nb\033[2J" in run("dd", f"if={name}", "iflag=direct", "bs=4k", "status=none").errors


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user needs root")
def test_a_user_who_may_not_write_the_files(data, directory):
    as_other = ("setpriv", "--reuid", "61002", "--regid", "61002", "--clear-groups")
    directory.chmod(0o755)
    for name in "vmio", "libvmio-run.so":
        shutil.copy(BUILD / "src" / name, name)
    with job(data="data", prefix=as_other, vmio="./vmio") as running:
        running.do("m = mapping('data'); m[::4096]")
        wait_for_cap(data)
        running.do("read('data')")
        wait_for_cap(data)
        running.do("m = mapping('data', mmap.ACCESS_COPY); m[::4096]")
        assert f"nor may write them: {data}" in running.end().errors


def test_a_huge_sparse_mapping_is_followed():
    with open("huge", "wb") as file:
        file.truncate(1 << 40)
    with job() as running:
        running.do("m = mapping('huge'); m.madvise(mmap.MADV_RANDOM); m[::1 << 28]")
        wait_until(lambda: sum(map(running.counters().get, ["read.hit_bytes", "read.miss_bytes"]))
                   >= 4096 * 4096)
        assert running.counters()["memory.used"] == BUDGET


def test_more_mappings_than_it_takes(data):
    outcome = run(PYTHON, "-Sc", """import ctypes, os
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
fd = os.open("data", os.O_RDONLY)
for number in range(16400):
    page = libc.mmap(None, ctypes.c_size_t(4096), 1, 1, fd, ctypes.c_long(0))
assert ctypes.string_at(page, 8) == os.pread(fd, 8, 0)""")
    assert outcome.status == 0 and "beyond a limit" in outcome.errors
