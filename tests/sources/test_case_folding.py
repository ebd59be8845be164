"""Where the source ignores case, all spellings of a name are one file."""
import os

import pytest

from harness import eventually, sh
from sources import FOLDS
from tools import opened, reads

pytestmark = pytest.mark.sources(FOLDS, quick="exfat-fuse exfat-fuse:watch exfat-fuse:exclusive")


def test_writes_through_two_spellings_both_last(cached):
    source, mounted = cached("printf ..... >Readme.txt")
    with opened(mounted.path / "Readme.txt") as one, opened(mounted.path / "README.TXT") as other:
        os.pwrite(one, b"1", 0)
        os.pwrite(other, b"2", 4)
        os.fsync(one)
        os.fsync(other)
    mounted.umount()
    assert (source.path / "Readme.txt").read_bytes() == b"1...2"


def test_a_listing_neither_hides_other_spellings_nor_gains_them(cached):
    _, mounted = cached("mkdir d; echo text >d/Readme.txt")
    assert sh(mounted.path / "d", "ls; cat readme.txt README.TXT; ls").split() == [
        "Readme.txt", "text", "text", "Readme.txt"]


@pytest.mark.parametrize("script, names, text", [
    pytest.param("cat readme.txt; rm README.TXT; echo new >ReadMe.txt", ["ReadMe.txt"], "new\n",
                 id="remove"),
    pytest.param("echo new >t; cat readme.txt; mv t Readme.txt", ["Readme.txt"], "new\n",
                 id="replace"),
    pytest.param("cat Readme.txt; mv README.TXT Other", ["Other"], "text\n", id="rename"),
    pytest.param("echo more >>README.TXT; echo end >>readme.txt", ["Readme.txt"],
                 "text\nmore\nend\n", id="append"),
    pytest.param("ls ../DIR; rm ../DIR/Readme.txt; echo new >../dir/New", ["New"], "new\n",
                 id="directory")])
def test_a_change_through_one_spelling_shows_in_the_others(cached, script, names, text):
    source, mounted = cached("mkdir Dir; echo text >Dir/Readme.txt")
    sh(mounted.path / "Dir", f"ls; {script}")
    assert os.listdir(mounted.path / "Dir") == names
    # A FUSE source remembers each spelling for a while.
    eventually(lambda: reads(mounted.path / "Dir" / names[0].lower()) == text)
    mounted.umount()
    assert os.listdir(source.path / "Dir") == names
    eventually(lambda: reads(source.path / "Dir" / names[0]) == text)


def test_a_spelling_that_was_absent_appears_with_the_file(cached):
    source, mounted = cached()
    sh(mounted.path, "test ! -e NOTES; echo text >notes")
    eventually((source.path / "NOTES").exists)  # SMB's client remembers an absence for a second
    assert reads(mounted.path / "NOTES") == "text\n"
