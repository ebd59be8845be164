"""The command, and what it says to bad input."""
import os
import re
import select
import shutil
import subprocess

import pytest

from harness import MIB, PATIENCE_SECONDS, USER, VMIO, mounts_at, run, sh, vmio


def refusal(*words):
    result = vmio(*words, check=False)
    assert result.returncode in (1, 2), result.stderr
    return result.stderr


@pytest.fixture
def mountpoint(new_directory, cleanup):
    path = new_directory()
    cleanup.callback(vmio, "umount", path, "--force", check=False)
    return path


@pytest.fixture
def public_vmio(scratch):
    return shutil.copy(VMIO, scratch)


@pytest.mark.parametrize("options, words", [
    ("memroy=1G", 'did you mean "memory"'), ("memory=1K", "memory"), ("memory=900T", "machine"),
    ("memory=lots", "lots"), ("coherence=maybe", "exclusive"), ("io.reads=1", "counter"),
    ("remount", "vmio ctl"), ("uid=1000", '"uid"; vmio(5) lists them'),
])
def test_a_bad_option_is_named(new_directory, mountpoint, options, words):
    assert words in refusal("mount", new_directory(), mountpoint, "-o", options)
    assert not mounts_at(mountpoint)


def test_bad_places_are_named(mount, scratch, mountpoint):
    mounted = mount()
    assert "no\\nsuch: No such file" in refusal("mount", scratch / "no\nsuch", mountpoint)
    assert "not a directory" in refusal("mount", mounted.log, mountpoint)
    assert "within the source" in refusal("mount", scratch, mountpoint)
    assert "in use" in refusal("mount", mounted.source, mounted.path)
    for command in "stat", "ctl", "sync", "umount":
        assert "not a vmio mount point" in refusal(command, mountpoint)
        assert "usage" in refusal(command)
    assert "bad interval" in refusal("stat", mounted.path, "soon")
    assert "unknown command" in refusal("mnt")


def test_a_missing_fuse_device_is_named(new_directory, mountpoint):
    result = run("unshare", "-m", "sh", "-c", 'mount -t tmpfs none /dev && "$@"', "-", VMIO,
                 "mount", new_directory(), mountpoint, check=False)
    assert result.returncode == 1 and "cannot use /dev/fuse" in result.stderr


def test_a_stale_mount_is_explained_and_cleared(mount):
    mounted = mount()
    mounted.kill()
    assert "vmio umount" in refusal("mount", mounted.source, mounted.path)
    assert "vmio umount" in refusal("stat", f"{mounted.path}/")
    vmio("umount", mounted.path)
    assert not mounts_at(mounted.path)


def test_a_background_mount_writes_everything_at_umount(new_directory, mountpoint):
    source = new_directory()
    vmio("mount", source, mountpoint, "-o", "memory=16 MiB")
    with open(mountpoint / "f", "w") as file:
        file.write("data")
        assert "busy" in refusal("umount", mountpoint)
    vmio("umount", mountpoint)
    assert (source / "f").read_text() == "data"


def test_a_forced_umount_leaves_the_file_system_beneath_it(mount, small_disk):
    disk = small_disk("8M")
    mounted = mount(source=disk, path=disk)
    user = os.open(disk, os.O_RDONLY)
    vmio("umount", disk, "--force")
    os.close(user)
    mounted.wait()
    assert disk.is_mount() and not mounts_at(disk)


def test_ctl_sets_and_stat_shows(mount):
    mounted = mount()
    for size in "512m", "512M", "512MB", "512 MiB", "0.5G":
        vmio("ctl", mounted.path, "memory=8M", f"memory={size}")
        assert mounted.counter("memory.budget") == 512 * MIB
    assert vmio("ctl", mounted.path, "front").stdout == "front = on\n"
    assert "front" in refusal("ctl", mounted.path, "front=off")
    assert f'vmio_memory_budget{{mount="{mounted.path}"}} {512 * MIB}\n' in vmio(
        "stat", mounted.path, "--prometheus").stdout


def test_only_the_owner_and_root_may_control(mount, public_vmio):
    mounted = mount("allow_other")
    for words in ["ctl", "memory=8M"], ["sync"], ["umount", "--force"]:
        result = run(public_vmio, words[0], mounted.path, *words[1:], user=USER, check=False)
        assert result.returncode == 1 and "owner and root" in result.stderr
    assert mounted.counter("memory.budget") == 64 * MIB


def test_a_read_only_mount_refuses_changes(mount, new_directory):
    source = new_directory()
    (source / "f").write_text("data")
    assert sh(mount("ro", source=source).path, "cat f; ! rm f 2>&1").endswith("file system\n")
    assert (source / "f").read_text() == "data"


@pytest.mark.parametrize("flags", [[], ["--json"], ["--prometheus"]])
def test_a_single_stat_takes_one_sample(mount, flags):
    trace = run("strace", "-e", "trace=sendmsg", VMIO, "stat", mount().path, *flags,
                env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0"})  # it needs ptrace too
    assert trace.stderr.count("get-all") == 1


def test_prometheus_tells_levels_from_totals(mount):
    text = vmio("stat", mount().path, "--prometheus").stdout
    types = dict(re.findall(r"^# TYPE vmio_(\w+) (\w+)$", text, re.M))
    levels = [name for name in types if name.startswith(("memory", "dirty"))]
    levels += ["ttl_seconds", "writeback_errno", "writeback_failed_files", "rules_busy",
               "writeback_backlog_seconds"]
    assert {types[name] for name in levels} == {"gauge"}
    assert {types[name] for name in ("read_hit_bytes", "io_reads", "wait_lock")} == {"counter"}


def test_a_daemon_in_another_network_namespace_is_not_taken_for_dead(mount):
    mounted = mount()
    with open(mounted.path / "f", "a") as file:
        file.write("data")
    elsewhere = ["unshare", "--net", VMIO, "umount", mounted.path]
    refused = run(*elsewhere, check=False)
    assert refused.returncode == 1 and "another network namespace" in refused.stderr
    assert mounts_at(mounted.path)
    assert "lost" not in run(*elsewhere, "--force").stderr
    mounted.wait()
    assert (mounted.source / "f").read_text() == "data"


def test_an_automounter_can_mount(new_directory, cleanup):
    """The test plays systemd's part for x-systemd.automount."""
    path = new_directory()
    requests, kernel_end = os.pipe()
    cleanup.callback(os.close, requests)
    cleanup.callback(os.close, kernel_end)
    options = f"fd={kernel_end},pgrp={os.getpgrp()},minproto=5,maxproto=5,direct"
    if run("mount", "-t", "autofs", "-o", options, "test", path, pass_fds=[kernel_end],
           check=False).returncode:
        pytest.skip("this test needs autofs")
    cleanup.callback(run, "umount", "-l", path)
    visitor = subprocess.Popen(["ls", path], start_new_session=True)
    cleanup.callback(visitor.wait)
    cleanup.callback(visitor.kill)
    assert select.select([requests], [], [], PATIENCE_SECONDS)[0]
    vmio("mount", new_directory(), path, "-o", "memory=8M")
    cleanup.callback(vmio, "umount", path)
    assert mounts_at(path)


def test_an_unmount_right_after_many_changes_logs_nothing(mount):
    """The daemon is then still telling the kernel of them."""
    mounted = mount("coherence=watch")
    sh(mounted.path, f"touch $(seq 500); chmod 600 *; cd /; umount {mounted.path}")
    mounted.wait()
    assert mounted.log.read_text() == ""
