"""Names change in the source while the mount uses them."""
import collections
import os
import subprocess
import sys

import pytest

from harness import COMMAND_SECONDS, eventually, run, sh
from holder import Holder
from sources import LOCAL
from tools import abandon, reads

on = pytest.mark.sources
pytestmark = pytest.mark.changes_source

VERSIONS = int(os.environ.get("VMIO_STEPS", 600))
REPLACER = """
import os, sys, time
for number in range(int(sys.argv[1])):
    with open("new", "w") as file:
        file.write(f"{number:07}\\n" * (1 + number % 7 * 200))
    os.rename("new", "f")
    time.sleep(0.001)
"""


def outcome_of_reading(path):
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        return error.strerror
    whole = len(set(lines)) == 1 and len(lines) == 1 + int(lines[0]) % 7 * 200
    return "whole" if whole else "torn"


# The sources that are left out give ESTALE or mixed versions by themselves.
@on(but="mergerfs mergerfs-use_ino rclone", quick="tmpfs tmpfs:ttl bindfs")
def test_a_reader_gets_one_whole_version_of_a_file_that_is_replaced(cached, kind, cleanup):
    source, mounted = cached("echo 0000000 >f")
    replacer = subprocess.Popen([sys.executable, "-Sc", REPLACER, str(VERSIONS)], cwd=source.path)
    cleanup.callback(replacer.wait, COMMAND_SECONDS)
    cleanup.callback(replacer.kill)
    outcomes = collections.Counter()
    while replacer.poll() is None:
        outcomes[outcome_of_reading(mounted.path / "f")] += 1
    assert replacer.returncode == 0
    if LOCAL not in kind.traits:  # it first moves an open file aside
        del outcomes["No such file or directory"]
    assert set(outcomes) == {"whole"}, outcomes
    eventually(lambda: (mounted.path / "f").read_bytes() == (source.path / "f").read_bytes())


@on(but="rclone", quick="xfs bindfs mergerfs exfat-fuse")  # rclone mixes the two up by itself
@pytest.mark.parametrize("move, moved", [("mv d/log d/old", "d/old"), ("mv d e; mkdir d", "e/log")],
                         ids=["file", "directory"])
def test_an_open_file_is_written_where_it_has_gone(cached, cleanup, move, moved):
    source, mounted = cached()
    sh(source.path, "mkdir d; printf .... >d/log")
    holder = Holder(mounted.path / "d/log", cleanup)
    assert holder.write(b"1") == 1
    sh(source.path, f"{move}; printf next >d/log")
    eventually(lambda: reads(mounted.path / "d/log") == "next")
    assert holder.write(b"2", 3) == 1
    assert holder.fsync() is None
    holder.close()
    mounted.umount()
    assert sh(source.path, f"cat {moved} d/log") == "1..2next"


@on(but="rclone", quick="xfs bindfs mergerfs")  # rclone puts a late write there by itself
def test_unwritten_data_stays_out_of_a_new_file_of_the_same_name(cached, cleanup):
    source, mounted = cached()
    sh(source.path, "printf .... >f")
    holder = Holder(mounted.path / "f", cleanup)
    assert holder.write(b"1") == 1
    sh(source.path, "printf next >new; mv new f")
    holder.fsync()  # a source may refuse it, since the file is gone
    holder.close()
    eventually(lambda: reads(mounted.path / "f") == "next")
    abandon(mounted)
    assert sh(source.path, "cat f") == "next"


@on(quick="xfs bindfs exfat-fuse")
def test_a_new_file_with_a_used_number_has_its_own_bytes(cached):
    source, mounted = cached()
    for number in range(10):
        sh(source.path, f"rm -f f*; echo {number} >f{number}; touch -d 2020-01-01 f{number}")
        eventually((mounted.path / f"f{number}").exists)
        assert (mounted.path / f"f{number}").read_text() == f"{number}\n"


@on(quick="xfs bindfs rclone")
def test_a_working_directory_never_turns_into_its_successor(cached):
    source, mounted = cached()
    sh(source.path, "mkdir d; echo mine >d/f")
    result = run("bash", "-c", f"""cat f; (cd {source.path}; mv d e; mkdir d; echo other >d/f)
        until grep -qs other {mounted.path}/d/f; do [ $SECONDS -lt 15 ] || exit; sleep 0.1; done
        echo seen; rm f""",
                 cwd=mounted.path / "d", check=False)
    assert result.stdout == "mine\nseen\n"
    assert (source.path / "d/f").read_text() == "other\n"


@on(only="bindfs sshfs nfs", quick="bindfs sshfs")
@pytest.mark.parametrize("was_renamed", [False, True])
def test_a_write_reaches_the_file_that_another_client_has_put_there(cached, cleanup, was_renamed):
    source, mounted = cached("printf .... >f")
    holder = Holder(mounted.path / "f", cleanup)
    if was_renamed:
        sh(mounted.path, "mv f g; mv g f")
    sh(source.disks[-1], "printf replaced >new; mv new f")
    eventually(lambda: reads(mounted.path / "f") == "replaced")
    sh(mounted.path, "printf R | dd of=f conv=notrunc,fsync status=none")
    assert sh(source.disks[-1], "cat f") == "Replaced"
    holder.write(b"old")  # a source may refuse it, since the file is gone
    holder.close()
    abandon(mounted)
    assert sh(source.disks[-1], "cat f") == "Replaced"
