"""What is larger than the budget, or than a limit of the system's or of vmio's."""
import json
import os
import random
import subprocess

import pytest

import control
from harness import COMMAND_SECONDS, MIB, VMIO, eventually, make_files, run, sh, vmio

FEW_DESCRIPTORS = ["prlimit", "--nofile=256:256"]


def test_a_directory_larger_than_the_budget(mount, new_directory):
    source = new_directory()
    names = [f"{number:0200}" for number in range(8000)]
    (source / names[0]).touch()
    for name in names[1:]:
        os.link(source / names[0], source / name)
    mounted = mount("memory=1M", source=source)
    for _ in range(2):
        assert sorted(os.listdir(mounted.path)) == names
    assert mounted.counter("memory.used") <= MIB


def test_a_walk_needs_few_descriptors_and_nodes(mount, new_directory):
    source = new_directory()
    make_files(source, 8000, per_directory=20)
    mounted = mount("memory=1M", source=source, prefix=FEW_DESCRIPTORS)
    listing = "find . -printf '%p %i %s\\n' | sort; cat d*/f*0"
    assert sh(mounted.path, listing) == sh(source, listing)
    assert mounted.counter("memory.used") <= MIB


def test_an_untar_needs_few_descriptors(mount, mode, new_directory):
    original = new_directory()
    make_files(original, 600, per_directory=6)
    mounted = mount(mode, prefix=FEW_DESCRIPTORS)
    sh(mounted.path, f"tar -cC {original} . | tar -x")
    mounted.sync()
    run("diff", "-r", original, mounted.source)
    sh(mounted.path, "rm -r d*")
    eventually(lambda: len(os.listdir(f"/proc/{mounted.daemon.pid}/fd")) < 30)


def test_a_fast_writer_stays_within_the_budget(mount):
    mounted = mount("memory=4M")
    data = random.Random(1).randbytes(8 * MIB)
    with open(mounted.path / "f", "wb") as file:
        for _ in range(5):
            file.write(data)
            assert mounted.counter("memory.used") <= 4 * MIB
    mounted.umount()
    assert (mounted.source / "f").read_bytes() == data * 5


@pytest.mark.parametrize("resource, count, coherence",
                         [("watches", 3, "watch"), ("instances", 0, "ttl")])
def test_without_enough_watches_answers_are_revalidated(new_directory, cleanup, resource, count,
                                                        coherence):
    source, path = new_directory(), new_directory()
    make_files(source, 6, per_directory=1)
    # The limit is that of the daemon's own namespaces, and the mount ends with them.
    confined = ["unshare", "--map-root-user", "--mount", "sh", "-c",
                f'echo {count} >/proc/sys/user/max_inotify_{resource} && exec "$@"', "sh"]
    if run(*confined, "true", check=False).returncode:
        pytest.skip("this test needs a user namespace")
    daemon = cleanup.enter_context(subprocess.Popen(
        [*confined, VMIO, "mount", "-f", source, path, "-o", "memory=8M,ttl=100ms"],
        stderr=subprocess.PIPE, text=True))
    cleanup.callback(daemon.kill)
    inside = ["nsenter", "--target", daemon.pid, "--user", "--mount"]
    eventually(lambda: run(*inside, VMIO, "ctl", path, check=False).returncode == 0)

    def agrees():
        listing = ["-mindepth", 2, "-printf", "%P %m %s\n"]
        return (sorted(run(*inside, "find", path, *listing).stdout.splitlines())
                == sorted(run("find", source, *listing).stdout.splitlines()))

    assert agrees()
    counters = json.loads(run(*inside, VMIO, "stat", path, "--json").stdout)
    assert counters["meta.unwatched"] > 0 and counters["coherence"] == coherence
    sh(source, "for d in d*; do echo more >>$d/f${d#d}; chmod 600 $d/*; touch $d/new; done")
    eventually(agrees)
    daemon.terminate()
    log = daemon.communicate(timeout=COMMAND_SECONDS)[1]
    assert daemon.returncode == 0, log
    assert log.count(f"fs.inotify.max_user_{resource}") == 1


def test_requests_at_their_limits_and_past_them(mount):
    path = mount().path
    assert "longer than 16384 bytes" in vmio("ctl", path, "x" * 16380, check=False).stderr
    with control.connect(control.socket_name(path)) as daemon:
        assert control.status(daemon) == ""
        for packet, answer in [
                (b"get\0" + b"x" * 16379 + b"\0", "unknown option"),
                (b"get\0" + b"x" * 16380 + b"\0", "at most 16384 bytes"),
                (b"\0" * 128, "does not know this request"),
                (b"\0" * 129, "at most 128 words"),
                (b"sync", "end in NUL"),
                (b"pin\0" + b"x/" * 2047 + b"x\0", "x/x: No such file"),
                (b"pin\0" + b"x/" * 2048 + b"\0", "longer than 4095 bytes"),
                (b"resident\0..\0", "cannot find")]:
            daemon.send(packet)
            assert answer in control.status(daemon)


def test_options_that_are_too_long_for_a_mount(new_directory, cleanup):
    source, path = new_directory(), new_directory()
    cleanup.callback(vmio, "umount", path, "--force", check=False)
    for options, cause in [("ro," * 6000, "options are longer"), ("state=/" + "x" * 4095, "long")]:
        assert cause in vmio("mount", source, path, "-o", options, check=False).stderr


@pytest.mark.slow
def test_more_file_systems_in_a_source_than_are_cached(mount, new_directory, cleanup):
    source = new_directory()
    if run("mount", "-t", "tmpfs", "none", source, check=False).returncode:
        pytest.skip("this test needs to mount a tmpfs")
    cleanup.callback(run, "umount", "-l", source)
    sh(source, "for d in {1..66}; do mkdir $d; mount -t tmpfs none $d; seq $d >$d/f; done")
    mounted = mount(source=source)
    listing = "find . -type f -printf '%p %s\\n' | sort; cat */f"
    for _ in range(2):
        assert sh(mounted.path, listing) == sh(source, listing)
    assert len({path.stat().st_ino for path in mounted.path.glob("*/f")}) == 66
