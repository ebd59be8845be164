"""A time that a program sets after writing stays, although the data reaches the source later."""
import pytest

from harness import run, sh

on = pytest.mark.sources

WHEN = "2001-02-03 04:05:06.789"
WAYS = """
    cp -p {0}/small cp-p; cp -a {0}/large cp-a; cp -p {0}/small old
    rsync -t {0}/large rsync; rsync -t --inplace {0}/small inplace
    tar c -C {0} small large empty | tar x
    echo new >touched; touch -d '{1}' touched
    echo more >>appended; touch -m -d '{1}' appended
    exec 3<>open; echo new >&3; touch -d '{1}' open; exec 3>&-"""
NAMES = "cp-p cp-a old rsync inplace small large empty touched appended open"


@on(quick="bindfs bindfs:exclusive rclone exfat-fuse")
def test_times_set_after_writing_are_kept(cached, new_directory):
    originals = new_directory()
    sh(originals, f"seq 100 >small; seq 300000 >large; : >empty; touch -d '{WHEN}' *")
    source, mounted = cached("seq 9 | tee old appended")
    sh(source.path, f"touch sample; touch -d '{WHEN}' sample")

    def time_of(path):
        return run("stat", "-c", "%y", path).stdout

    def wrong_in(directory):
        lines = sh(directory, f"stat -c '%n %y' {NAMES}").splitlines()
        return [line for line in lines if WHEN.partition(".")[0] not in line]

    sh(mounted.path, WAYS.format(originals, WHEN))
    assert wrong_in(mounted.path) == []
    mounted.umount()
    source.forget()
    assert wrong_in(source.path) == []
    assert time_of(source.path / "cp-p") == time_of(source.path / "sample")
