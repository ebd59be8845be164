"""The source's server is killed, and the source is mounted again."""
import pytest

from harness import eventually, run, sh
from holder import Holder
from sources import SERVER
from tools import abandon, reads

on = pytest.mark.sources


@on(SERVER, quick="bindfs bindfs:watch sshfs")
@pytest.mark.changes_source
def test_the_mount_finds_its_source_again(cached):
    source, mounted = cached("mkdir d; echo same >d/same; echo old >d/changed; echo 1 >d/unread")
    sh(mounted.path, "cat d/same d/changed")
    source.kill_server()
    sh(source.disks[-1], "echo newer >d/changed")
    source.restart_server()
    eventually(lambda: reads(mounted.path / "d/unread") == "1\n")
    eventually(lambda: (mounted.path / "d/changed").stat().st_size == 6)
    eventually(lambda: reads(mounted.path / "d/changed") == "newer\n")
    assert sh(mounted.path, "cat d/same; echo 2 >d/new; ls d").split() == [
        "same", "changed", "new", "same", "unread"]
    mounted.umount()
    assert (source.path / "d/new").read_text() == "2\n"


@on(SERVER, quick="bindfs")
def test_nothing_lands_under_the_mount_point_of_an_absent_source(cached):
    source, mounted = cached("echo old >f")
    source.kill_server()
    for _ in range(3):
        assert run("sh", "-c", 'sleep 0.4; echo x >"$0/new"', mounted.path, check=False).returncode
    assert not list(source.path.iterdir())


@on(SERVER, quick="bindfs mergerfs")
def test_unwritten_data_reaches_the_same_file(cached, cleanup):
    source, mounted = cached("printf .... >f")
    holder = Holder(mounted.path / "f", cleanup)
    assert holder.write(b"1") == 1
    source.kill_server()
    source.restart_server()
    eventually(lambda: holder.fsync() is None)
    holder.close()
    mounted.umount()
    assert (source.path / "f").read_text() == "1..."


@on(SERVER, quick="bindfs bindfs:watch mergerfs sshfs")
@pytest.mark.changes_source
def test_unwritten_data_stays_out_of_a_file_that_took_the_name(cached, cleanup):
    source, mounted = cached("printf .... >f; echo 1 >other")
    holder = Holder(mounted.path / "f", cleanup)
    assert holder.write(b"1") == 1
    source.kill_server()
    sh(source.disks[-1], "rm f; printf next >f")  # on ext4 it gets the same number
    source.restart_server()
    eventually(lambda: reads(mounted.path / "other") == "1\n")
    holder.fsync()
    eventually(lambda: reads(mounted.path / "f") == "next")
    holder.close()
    abandon(mounted)
    assert (source.path / "f").read_text() == "next"


@on(only="bindfs", quick="bindfs")
@pytest.mark.changes_source
def test_a_new_file_is_not_taken_for_the_unwritten_one_that_had_its_number(cached, cleanup):
    source, mounted = cached("printf .... >f; echo 1 >other")
    holder = Holder(mounted.path / "f", cleanup)
    assert holder.write(b"12345") == 5
    source.kill_server()
    sh(source.disks[-1], "rm f")  # on ext4 the next file gets its number
    source.restart_server()
    eventually(lambda: reads(mounted.path / "other") == "1\n")
    holder.close()
    run("mount", "-i", "-o", "remount", mounted.path)
    assert sh(mounted.path, "timeout -s KILL 10 sh -c 'echo new >g'; cat g") == "new\n"
    abandon(mounted)


@on(SERVER, quick="bindfs")
def test_opens_during_the_reconnection_orphan_nothing(cached, cleanup):
    source, mounted = cached("for n in $(seq 60); do printf .... >$n; done")
    holder = Holder(mounted.path / "1", cleanup)
    holder.call(f"mappings.extend(os.open(f'{mounted.path}/{{n + 1}}', 2) for n in range(60))")
    holder.call("[os.pwrite(fd, b'1', 0) for fd in mappings]")
    source.kill_server()
    source.restart_server()
    run("sh", "-c", "seq 60 | xargs -P 8 -n 4 cat", cwd=mounted.path, check=False)
    eventually(lambda: holder.call("[os.fsync(fd) for fd in mappings]") == [None] * 60)
    holder.close()
    mounted.umount()
    assert sh(source.path, "cat [0-9]*") == "1..." * 60
