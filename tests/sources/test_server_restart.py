"""The source's server is killed, and the source is mounted again."""
import pytest

from harness import eventually, run, sh
from holder import Holder
from sources import SERVER
from tools import abandon, reads

on = pytest.mark.sources


@on(SERVER, quick="bindfs sshfs")
def test_the_mount_finds_its_source_again(cached):
    source, mounted = cached("mkdir d; echo same >d/same; echo old >d/changed; echo 1 >d/unread")
    sh(mounted.path, "cat d/same d/changed")
    source.kill_server()
    sh(source.disks[-1], "echo newer >d/changed")
    source.restart_server()
    eventually(lambda: reads(mounted.path / "d/unread") == "1\n")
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


@on(SERVER, quick="bindfs mergerfs")
def test_unwritten_data_stays_out_of_a_file_that_took_the_name(cached, cleanup):
    source, mounted = cached("printf .... >f; echo 1 >other")
    holder = Holder(mounted.path / "f", cleanup)
    assert holder.write(b"1") == 1
    source.kill_server()
    sh(source.disks[-1], "rm f; printf next >f")  # on ext4 it gets the same number
    source.restart_server()
    eventually(lambda: reads(mounted.path / "other") == "1\n")
    holder.fsync()
    holder.close()
    abandon(mounted)
    assert (source.path / "f").read_text() == "next"
