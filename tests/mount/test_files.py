"""Files behave in the mount as they do in a plain directory."""
import errno
import fcntl
import mmap
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MIB, run, sh


def test_append_through_a_write_only_handle(place):
    sh(place.path, "printf ab >f; printf cd >>f")
    assert (place.path / "f").read_text() == "abcd"
    place.remount()
    sh(place.path, "printf cd >>f")
    place.sync()
    assert (place.path / "f").read_text() == (place.source / "f").read_text() == "abcdcd"


def test_write_back_keeps_a_time_that_was_set(place, scratch):
    sh(scratch, "echo data >old; touch -d @1000000000 old")
    sh(place.path, f"cp -p {scratch}/old copied; rsync -a {scratch}/old synced")
    place.sync()
    for directory in place.path, place.source:
        assert sh(directory, "stat -c %Y copied synced").split() == ["1000000000"] * 2
    assert sh(place.path, f"rsync -ai {scratch}/old synced") == ""


def test_mtime_moves_at_the_write_and_not_at_write_back(place):
    file = place.path / "f"
    sh(place.path, "touch -d @1000 f; echo x >>f")
    written = file.stat().st_mtime_ns
    assert written > 10**18
    run("sync", file)
    place.sync()
    assert file.stat().st_mtime_ns == (place.source / "f").stat().st_mtime_ns == written


def test_rename_onto_a_file_with_unwritten_data(place):
    with open(place.path / "f", "w+b", buffering=0) as old:
        old.write(b"old")
        sh(place.path, "echo data >t; mv t f")
        old.write(b"er")
        place.sync()
        assert os.pread(old.fileno(), 9, 0) == b"older"
    assert (place.path / "f").read_text() == (place.source / "f").read_text() == "data\n"


def test_a_deleted_file_lives_while_it_is_open(place):
    (place.path / "d").mkdir()
    with open(place.path / "d/f", "w+b", buffering=0) as file:
        fd = file.fileno()
        file.write(b"content")
        sh(place.path, "rm d/f; rmdir d")
        os.fchmod(fd, 0o600)
        os.ftruncate(fd, 4)
        assert os.pread(fd, 9, 0) == b"cont"
        assert (os.fstat(fd).st_nlink, os.fstat(fd).st_mode & 0o777) == (0, 0o600)
        with open(f"/proc/self/fd/{fd}") as again:
            assert again.read() == "cont"
        assert os.listdir(place.path) == os.listdir(place.source) == []


def test_two_names_are_one_file(place):
    lines = sh(place.path, "echo 1 >a; ln a b; stat a b >/dev/null; echo 2 >>a\n"
               "stat -c '%i %h %s' a b").splitlines()
    assert lines[0] == lines[1] and lines[0].endswith(" 2 4")


def test_a_file_outlives_the_name_that_was_used_last(place):
    sh(place.path, "echo 1 >a; ln a b; rm b")
    with open(place.path / "a", "a") as file:
        file.write("2")
        file.flush()
        os.fsync(file.fileno())
    assert (place.source / "a").read_text() == "1\n2"


def test_unwritten_data_is_not_a_hole(place):
    sh(place.path, """for i in 1 2 3; do (
            truncate -s 16M f$i
            head -c 4096 /dev/urandom | dd of=f$i bs=4096 seek=2048 conv=notrunc status=none
            cp f$i g$i; cmp f$i g$i) & jobs+=($!)
        done
        for job in ${jobs[@]}; do wait $job; done""")
    with open(place.path / "f1") as file:
        assert os.lseek(file.fileno(), 0, os.SEEK_DATA) <= 8 * MIB


def test_mappings_and_calls_see_each_other(place):
    with open(place.path / "f", "w+b", buffering=0) as file:
        file.truncate(8192)
        try:
            mapping = mmap.mmap(file.fileno(), 8192)
        except OSError as error:
            if error.errno == errno.ENODEV and "front=off" in place.command[-1]:
                pytest.skip("shared mappings with front=off need Linux 6.6")
            raise
        with mapping:
            mapping[:3] = b"abc"
            assert os.pread(file.fileno(), 3, 0) == b"abc"
            os.pwrite(file.fileno(), b"def", 1)
            assert mapping[:4] == b"adef"
            mapping[0:1] = b"x"
            assert sh(place.path, "head -c 4 f; printf y | dd of=f conv=notrunc") == "xdef"
            assert mapping[:4] == b"ydef"


def test_a_symlink_has_the_size_of_its_target(place):
    assert sh(place.path, "ln -s abc l; stat -c %s l; readlink l") == "3\nabc\n"


def test_a_listing_shows_each_untouched_name_once(place):
    names = sorted(f"f{number}" for number in range(1000))
    sh(place.path, "touch f{0..999}")
    seen = []
    for count, entry in enumerate(os.scandir(place.path)):
        seen.append(entry.name)
        if count % 20 == 0:
            (place.path / f"x{count}").touch()
        if count % 40 == 20:
            (place.path / f"x{count - 20}").unlink()
    assert sorted(name for name in seen if name[0] == "f") == names


@pytest.mark.parametrize("call", ["flock", "lockf"])
def test_a_lock_excludes_a_second_holder(place, call):
    with open(place.path / "f", "w") as file:
        getattr(fcntl, call)(file, fcntl.LOCK_EX)
        second = run("/usr/bin/python3", "-Sc", f"from fcntl import *; {call}(open('f', 'a'), "
                     "LOCK_EX | LOCK_NB)", cwd=place.path, check=False)
    assert "BlockingIOError" in second.stderr


def test_an_open_for_neither_reading_nor_writing(place):
    for flags in os.O_CREAT, 0:
        fd = os.open(place.path / "f", os.O_ACCMODE | flags)
        with pytest.raises(OSError, match="Bad file descriptor"):
            os.write(fd, b"x")
        os.close(fd)


def test_programs_run_and_direct_io_works(place):
    assert sh(place.path, "cp /bin/echo .; dd if=echo of=copy bs=4096 iflag=direct oflag=direct\n"
              "chmod +x copy; ./copy hello") == "hello\n"


def test_names_are_bytes(place):
    names = [b"a b", b"new\nline", b"\xff\xfe", b"n" * 255, b"-", b"..."]
    for name in names:
        (place.path / os.fsdecode(name)).write_bytes(name)
    place.remount()
    assert sorted(os.listdir(bytes(place.path))) == sorted(names)
    assert [(place.path / os.fsdecode(name)).read_bytes() for name in names] == names
    with pytest.raises(OSError, match="too long"):
        (place.path / ("n" * 256)).touch()


def test_a_tree_deeper_than_path_max(place):
    name = "d" * 100
    sh(place.path, f"mkdir -p {'/'.join([name] * 100)}; find -empty -execdir touch f ';'")
    place.remount()
    assert sh(place.path, "find -name f -printf %d; rm -r d*; ls") == "100"


def in_parallel(*jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        for future in [pool.submit(job) for job in jobs]:
            future.result()


def test_a_file_that_is_being_replaced_is_always_there(place):
    file, done = place.path / "f", []
    file.write_text("whole")
    place.sync()

    def replace():
        try:
            for _ in range(100):
                (place.path / "t").write_text("whole")
                os.rename(place.path / "t", file)
        finally:
            done.append(True)

    def read():
        while not done:
            assert file.stat().st_size == 5 and file.read_text() == "whole"
    in_parallel(replace, read, read, read)


def test_a_replaced_file_can_still_be_examined(place):
    sh(place.path, "echo old >f; echo newer >t")
    place.sync()
    fd = os.open(place.path / "f", os.O_PATH)
    try:
        sh(place.path, "mv t f")
        assert sh(place.path, f"stat -L --cached=never -c '%h %s' /dev/fd/{fd}; cat /dev/fd/{fd}",
                  pass_fds=[fd]) == "0 4\nold\n"
    finally:
        os.close(fd)


def test_a_reused_inode_number_is_another_file(place):
    def churn(directory):
        directory.mkdir()
        for number in range(100):
            (directory / "f").write_text(str(number))
            assert (directory / "f").read_text() == str(number)
            (directory / "f").unlink()
    in_parallel(*[lambda name=name: churn(place.path / name) for name in "abcd"])
