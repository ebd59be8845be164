"""The launcher: what it chooses, what it says, and what stays the program's own."""

import os
import shutil
import signal

import pytest
from launcher import BUILD, MAP, MAPPER, MIB, PYTHON, VMIO, execute, run


def test_status_and_output_are_the_programs(data):
    outcome = run("sh", "-c", f"{MAPPER} plain {data}; echo out; echo err >&2; exit 7",
                  flags=("--map", "data"))
    assert (outcome.status, outcome.output, outcome.errors) == (7, b"out\n", "err\n")


def test_signals_are_the_programs():
    assert run("sh", "-c", "kill -TERM $$").status == -signal.SIGTERM
    masks = ("grep", "-E", "^(Sig(Blk|Ign|Pnd)|ShdPnd)", "/proc/self/status")
    assert run(*masks).output == execute(*masks).output


def test_the_program_has_no_extra_descriptor_or_child():
    look = ("sh", "-c", "cd /proc/$$; echo fd/*; read -r all <task/$$/children; echo $all")
    assert run(*look).output == execute(*look).output


@pytest.mark.parametrize("closing", ["<&-", "<&- >&-"])
def test_the_report_survives_closed_standard_streams(data, closing):
    prefix = ("sh", "-c", f'exec "$@" {closing}', "sh")
    assert run(MAPPER, "plain", data, flags=MAP, prefix=prefix).served == 1


@pytest.mark.parametrize("glob, matches", [
    ("d?ta", True), ("./data", True), ("*/data", True), ("./da*", True), ("link", True),
    ("other", False), ("/data", False)])
def test_patterns(data, glob, matches):
    os.symlink(data, "link")
    outcome = run(MAPPER, "plain", data, flags=("--stats", "--map", "x", "--map", glob))
    assert outcome.status == 0 and outcome.says_only("served 1 " if matches else "no mapping")


@pytest.mark.parametrize("start, size, matches", [
    (b"text", 64 * MIB, True), (b"text", 64 * MIB - 1, False), (b"\x7fELF", 64 * MIB, False)])
def test_by_default_large_mappings_that_are_not_code(data, start, size, matches):
    data.write_bytes(start)
    os.truncate(data, size)
    outcome = run(MAPPER, "plain", data, flags=("--stats",))
    assert outcome.status == 0 and outcome.says_only("served 1 " if matches else "no mapping")


def test_process_1_is_governed_and_has_no_child_to_wait_for(data):
    namespace = ("unshare", "--pid", "--kill-child", "--mount-proc")
    if execute(*namespace, "true").status:
        pytest.skip("this user may not make a namespace")
    assert run(MAPPER, "read_twice", data, prefix=namespace).used_mib >= 24
    waiting = run(PYTHON, "-Sc", "import os; os.wait()", prefix=namespace)
    assert "ChildProcessError" in waiting.errors


def test_a_static_program():
    program = BUILD / "tests/run/static-program"
    if not program.exists():
        pytest.skip("there is no static C library")
    outcome = run(program)
    assert outcome.output == b"ran\n" and outcome.says_only("statically linked")


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
def test_a_setuid_program():
    shutil.copy("/bin/true", "program")
    os.chown("program", 65534, 65534)
    os.chmod("program", 0o4700)
    outcome = run("./program")
    assert outcome.status == 0 and outcome.says_only("setuid")


def test_a_program_that_cannot_be_run(data):
    missing, unrunnable = run("./missing"), run(data)
    assert missing.status == 127 and missing.says_only("No such file")
    assert unrunnable.status == 126 and unrunnable.says_only("Permission denied")


@pytest.mark.parametrize("words", [["-o", "memory=lots"], ["-o", "front=off"], ["--map", ""],
                                   ["--map", "x" * 4096], ["--data", "missing"], ["--data", ""],
                                   ["--name", ""], ["--name", "x" * 65], ["-o", "config=missing"],
                                   ["--data", "."] * 257])
def test_bad_arguments_run_nothing(words):
    outcome = execute(VMIO, "run", *words, "--", "echo", "ran")
    assert outcome.status != 0 and outcome.output == b"" and outcome.errors
