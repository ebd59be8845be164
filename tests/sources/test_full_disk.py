"""A program that checks write and close learns of a full disk, and the mount recovers from one."""
import random

import pytest

from harness import MIB, eventually, run, sh, vmio
from sources import FILLS
from tools import abandon

on = pytest.mark.sources


def assert_refused_or_safe(result, mounted, name, data):
    """A source may find room after all, in a file's last block or among its metadata."""
    if result.returncode == 0:
        assert vmio("sync", mounted.path, check=False).returncode == 0, "a false success"
        assert (mounted.source / name).read_bytes() == data


@pytest.fixture
def original(new_directory):
    def make(size):
        path, data = new_directory() / "original", random.Random(size).randbytes(size)
        path.write_bytes(data)
        return path, data
    return make


@on(FILLS, quick="tmpfs tmpfs:exclusive btrfs overlay bindfs:watch exfat-fuse sshfs")
@pytest.mark.parametrize("command, size", [
    pytest.param('mv "$0" new', 100_000, id="mv"), pytest.param('cp "$0" new', 100_000, id="cp"),
    pytest.param('cat "$0" >>empty', 100_000, id="append"),
    pytest.param('cat "$0" >new', 2, id="tiny")])
def test_a_full_disk_fails_the_writer(cached, original, command, size):
    source, mounted = cached("touch empty")
    path, data = original(size)
    source.fill()
    result = run("sh", "-c", command, path, cwd=mounted.path, check=False)
    assert_refused_or_safe(result, mounted, command.split()[-1].lstrip(">"), data)
    assert result.returncode == 0 or path.read_bytes() == data


@on(FILLS, quick="tmpfs tmpfs:exclusive xfs:exclusive mergerfs:exclusive")
def test_a_move_that_is_larger_than_the_room_and_the_budget_fails(cached, original):
    source, mounted = cached(options="memory=8M")
    path, data = original(16 * MIB)
    source.fill(spare_bytes=MIB)
    assert run("mv", path, mounted.path, check=False).returncode == 1
    assert path.read_bytes() == data
    (mounted.path / path.name).unlink(missing_ok=True)  # Btrfs has no room even for the name


@on(FILLS, quick="tmpfs xfs")
def test_files_that_fit_alone_but_not_together_are_not_lost(cached, new_directory):
    source, mounted = cached()
    outside = new_directory()
    files = {f"f{number}": random.Random(number).randbytes(200_000) for number in range(20)}
    for name, data in files.items():
        (outside / name).write_bytes(data)
    source.fill(spare_bytes=MIB)
    assert run("mv", *files, mounted.path, cwd=outside, check=False).returncode == 1
    abandon(mounted)
    for name, data in files.items():
        kept = outside / name if (outside / name).exists() else source.path / name
        assert kept.read_bytes() == data, name


@on(FILLS, quick="tmpfs tmpfs:exclusive")
def test_filling_a_hole_needs_room_too(cached, original):
    source, mounted = cached("truncate -s 100000 holes")
    path, data = original(100_000)
    source.fill()
    result = run("dd", f"if={path}", "of=holes", "bs=8k", "conv=notrunc", cwd=mounted.path,
                 check=False)
    assert_refused_or_safe(result, mounted, "holes", data)


@on(FILLS, quick="tmpfs exfat-fuse exfat-fuse:watch bindfs")
def test_removing_what_did_not_fit_frees_the_mount(cached, original):
    source, mounted = cached()
    path, _ = original(4 * MIB)
    source.fill(spare_bytes=MIB)
    assert run("sh", "-c", 'cp "$0" big && sync big', path, cwd=mounted.path,
               check=False).returncode == 1
    # If vmio took none of the excess, nothing stands in the way of the first attempt.
    if vmio("umount", mounted.path, check=False).returncode:
        sh(mounted.path, "rm big")
        vmio("umount", mounted.path)
    mounted.wait()


@on(FILLS, quick="tmpfs bindfs exfat-fuse")
def test_df_shows_the_room_that_a_removal_frees(cached):
    source, mounted = cached()

    def used(path):
        return int(run("df", "-B1", "--output=used", path).stdout.split()[1])

    sh(mounted.path, "head -c 8M /dev/zero >big; sync big")
    run("sync", "-f", *source.disks)
    before = used(mounted.path)
    assert abs(before - used(source.path)) < MIB
    sh(mounted.path, "rm big")
    eventually(lambda: run("sync", "-f", *source.disks) and used(mounted.path) < before - 7 * MIB)


@on(FILLS, quick="tmpfs btrfs bindfs")
@pytest.mark.parametrize("command", ['mv "$0" new', 'cp "$0" empty'], ids=["mv", "cp"])
def test_a_nosync_file_needs_room_too(cached, original, new_directory, command):
    rules = new_directory() / "rules"
    rules.write_text("[*]\nnosync = yes\n")
    source, mounted = cached("touch empty", f"config={rules}")
    path, data = original(100_000)
    source.fill(spare_bytes=8192)
    result = run("sh", "-c", command, path, cwd=mounted.path, check=False)
    assert_refused_or_safe(result, mounted, command.split()[-1], data)
    abandon(mounted)
