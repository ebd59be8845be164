"""Two files are never taken for one, whatever their numbers say, nor one for two."""
import os

import pytest

from harness import eventually, run, sh, vmio
from sources import LAYERS, LINKS, LOCAL, RENUMBERS, VOLUMES
from tools import opened, reads

on = pytest.mark.sources

PINNED_FILES = int(os.environ.get("VMIO_FILES", 1000))  # more than the daemon keeps open
TWINS = {
    "strangers": "volume A; volume B; echo old >A/f; echo old >B/f",
    # Here the times and the count of links are the same, too.
    "snapshots": "volume A; echo old >A/f; ln A/f A/g; btrfs -q subvolume snapshot A B",
}


@on(VOLUMES, quick="btrfs bindfs-btrfs")
@pytest.mark.parametrize("twins", TWINS)
def test_a_write_misses_the_file_with_the_same_number(cached, twins):
    source, mounted = cached(TWINS[twins] + "; touch linked; ln linked too")
    assert (source.path / "A/f").stat().st_ino == (source.path / "B/f").stat().st_ino
    (mounted.path / "linked").stat()
    with opened(mounted.path / "A/f") as first, opened(mounted.path / "B/f") as second:
        os.pwrite(second, b"new", 0)
        os.fsync(second)
        assert os.pread(first, 3, 0) == b"old"
    mounted.umount()
    assert sh(source.disks[0], "cat A/f B/f") == "old\nnew\n"


@on(VOLUMES, quick="btrfs bindfs-btrfs")
def test_programs_tell_a_snapshot_from_its_origin(cached, kind):
    _, mounted = cached("""volume A; mkdir A/d; echo 1 >A/d/f; ln A/d/f A/g
        btrfs -q subvolume snapshot A B; echo 2 >B/d/f; touch B/d/more""")
    assert sh(mounted.path, "cat A/d/f B/d/f A/g B/g; find A B -type f | sort").split() == [
        *"1212", "A/d/f", "A/g", "B/d/f", "B/d/more", "B/g"]
    if LOCAL in kind.traits:  # elsewhere cp takes them for one file in the source, too
        assert sh(mounted.path, "cp B/g A/g; cat A/g") == "2\n"


@on(LINKS, quick="xfs overlay bindfs mergerfs mergerfs-use_ino")
def test_hard_links_share_their_bytes(cached):
    source, mounted = cached()
    assert sh(mounted.path, """echo one >a; ln a b; cat a b; echo two >>b; cat a
        printf ONE | dd of=a conv=notrunc status=none; cat b; rm a; cat b""").split() == [
            "one", "one", "one", "two", "ONE", "two", "ONE", "two"]
    mounted.umount()
    assert sh(source.path, "cat b") == "ONE\ntwo\n"


@on(LINKS, quick="bindfs mergerfs")
@pytest.mark.parametrize("change", ["rm b", "chmod 600 b", "echo more >>b; sync b"])
def test_a_change_to_one_link_does_not_stop_readers_of_another(cached, change):
    _, mounted = cached("head -c 4M /dev/zero >a; ln a b", options="coherence=exclusive,front=off")
    sh(mounted.path, "head -c 1 a; sleep 0.05; head -c 1 a")
    with opened(mounted.path / "a", os.O_RDONLY) as reader:
        sh(mounted.path, change)
        assert os.pread(reader, 1, 3 << 20) == b"\0"
    assert sh(mounted.path, "head -c 4M a | wc -c") == f"{4 << 20}\n"


@on(LINKS, quick="xfs bindfs mergerfs")
def test_writes_through_two_hard_links_both_last(cached):
    source, mounted = cached()
    sh(source.path, "printf ..... >a; ln a b")
    with opened(mounted.path / "a") as first, opened(mounted.path / "b") as second:
        assert os.pread(first, 5, 0) == os.pread(second, 5, 0) == b"....."
        os.pwrite(first, b"1", 0)
        os.pwrite(second, b"2", 4)
        os.fsync(first)
        os.fsync(second)
    mounted.umount()
    assert (source.path / "a").read_bytes() == b"1...2"


@on(LAYERS, quick="overlay")
@pytest.mark.parametrize("change", ["chmod 600 c", "echo more >>c", "truncate -s 1 c", "mv c e"])
def test_a_copy_up_parts_hard_links(cached, change):
    source, mounted = cached("for d in x y; do mkdir $d; echo old >$d/c; ln $d/c $d/d; done")
    look = "stat -c '%n %a %s' *; cat *"
    expected = sh(source.path / "y", f"{look}; {change}; {look}")
    assert sh(mounted.path / "x", f"{look}; {change}; {look}") == expected
    mounted.umount()
    assert sh(source.path / "x", look) == sh(source.path / "y", look)


@on(LAYERS, quick="overlay overlay-squashfs")
def test_a_reader_follows_a_copy_up(cached):
    _, mounted = cached("mkdir d; echo old >d/f")
    with opened(mounted.path / "d/f", os.O_RDONLY) as reader:
        assert os.pread(reader, 9, 0) == b"old\n"
        sh(mounted.path, "echo new >>d/f; sync d/f")
        assert os.pread(reader, 9, 0) == b"old\nnew\n"


@on(LAYERS, quick="overlay:exclusive")
@pytest.mark.parametrize("removal", ["rm f", "rm link", "mv other f"])
def test_a_file_of_a_lower_layer_can_be_closed_after_its_removal(cached, removal):
    _, mounted = cached("mkdir d; cd d; echo old | tee f link other; ln link twin")
    with opened(mounted.path / "d" / removal.split()[-1], os.O_RDONLY) as reader:
        sh(mounted.path / "d", removal)
        assert os.pread(reader, 9, 0) == b"old\n"


@on(RENUMBERS, quick="mergerfs")
def test_pins_outlast_new_numbers(cached):
    source, mounted = cached(f"mkdir d; for n in $(seq {PINNED_FILES}); do echo $n >d/$n; done")
    names = [f"d/{number + 1}" for number in range(PINNED_FILES)]
    vmio("pin", *names, cwd=mounted.path)
    pinned = mounted.counter("memory.pinned")
    assert pinned > 0
    source.forget()
    for _ in range(2):
        assert run("cat", *names, cwd=mounted.path).stdout.split() == [name[2:] for name in names]
    assert mounted.counter("memory.pinned") == pinned


@on(RENUMBERS, quick="mergerfs exfat-fuse:watch sshfs")
def test_files_keep_their_bytes_when_their_numbers_change(cached):
    source, mounted = cached("mkdir d; for n in $(seq 100 399); do echo $n >d/$n; done")
    names = [f"d/{number}" for number in range(100, 400)]
    run("cat", *names, cwd=mounted.path)
    source.forget()
    # In this order, a source that counts gives each number to another file.
    run("stat", *reversed(names), cwd=source.path)
    sh(mounted.path / "d", "for n in *; do echo $n >>$n; done")
    mounted.umount()
    assert run("cat", *names, cwd=source.path).stdout.split() == [
        name[2:] for name in names for _ in range(2)]


@on(only="xfs bindfs mergerfs sshfs nfs", quick="bindfs:exclusive sshfs:watch")
@pytest.mark.parametrize("links_first", [False, True])
def test_data_outlasts_the_name_that_it_was_written_by(cached, links_first):
    """A server may say that every file has one link."""
    source, mounted = cached("touch new")
    with opened(mounted.path / "new") as fd:
        steps = [lambda: os.write(fd, b"data"),
                 lambda: os.link(mounted.path / "new", mounted.path / "final")]
        for step in reversed(steps) if links_first else steps:
            step()
        os.unlink(mounted.path / "new")
    mounted.umount()
    eventually(lambda: reads(source.path / "final") == "data")
