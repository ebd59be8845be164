"""What an ordinary source offers, or answers, beyond the basic calls."""
import os

import pytest

from harness import kernel_version, run, sh
from holder import Holder

ENOTSUPP = 524  # the kernel's own, which NFS lets out


def test_a_file_can_be_made_without_a_name_and_get_one(place):
    if kernel_version() < (6, 1):
        pytest.skip("FUSE has no O_TMPFILE before Linux 6.1")
    with open(os.open(place.path, os.O_TMPFILE | os.O_RDWR, 0o600), "r+b", buffering=0) as file:
        file.write(b"before ")
        assert os.listdir(place.path) == os.listdir(place.source) == []
        assert os.fstat(file.fileno()).st_nlink == 0
        directory = os.open(place.path, os.O_PATH)  # with it, Python follows the link in /proc
        os.link(f"/proc/self/fd/{file.fileno()}", "named", dst_dir_fd=directory)
        os.close(directory)
        file.write(b"after")
        assert os.path.samestat(os.fstat(file.fileno()), (place.path / "named").stat())
    with open(os.open(place.path, os.O_TMPFILE | os.O_WRONLY, 0o600), "wb") as file:
        file.write(b"never named")
    place.sync()
    for directory in place.path, place.source:
        assert sh(directory, "stat -c '%n %a %h' *; cat named") == "named 600 1\nbefore after"


@pytest.fixture
def on_ext4(mount, mode, small_disk):
    """It has the file f and the directory d."""
    source = small_disk("8M")
    sh(source, "echo old >f; mkdir d")
    return mount(mode, source=source)


def test_birth_times(mount, mode):
    if kernel_version() < (6, 6):
        pytest.skip("FUSE has no birth times before Linux 6.6")
    mounted = mount(mode)
    sh(mounted.source, "touch f; mkdir d")
    sh(mounted.path, "echo new >new")
    look = "stat -c '%n %w' f d new"
    assert " -\n" not in sh(mounted.source, look)
    assert sh(mounted.path, look) == sh(mounted.source, look)


def test_file_attributes_can_be_shown_and_set(on_ext4):
    look = "lsattr -d f d"
    before = sh(on_ext4.source, look)
    assert sh(on_ext4.path, look) == before
    sh(on_ext4.path, "echo unwritten >>f; chattr +d d; chattr +i f")
    assert sh(on_ext4.path, look) == sh(on_ext4.source, look) != before
    assert "not permitted" in run("sh", "-c", "echo bad >>f", cwd=on_ext4.path, check=False).stderr
    on_ext4.sync()
    assert (on_ext4.source / "f").read_text() == "old\nunwritten\n"
    sh(on_ext4.path, "chattr -i f; chattr -d d; echo more >>f")
    assert sh(on_ext4.source, look) == before


def test_a_file_that_only_takes_appends(mount, mode, small_disk):
    source = small_disk("8M")
    sh(source, "echo old >f; chattr +a f")
    mounted = mount(mode, source=source)
    assert sh(mounted.path, "echo 1 >>f; seq 2 3000 >>f; sync f; head -2 f") == "old\n1\n"
    assert "not permitted" in run("sh", "-c", "echo bad >f", cwd=mounted.path, check=False).stderr
    mounted.umount()
    assert (source / "f").read_text().split() == ["old", *map(str, range(1, 3001))]


def test_df_shows_the_file_system_that_holds_the_file(mount, small_disk, new_directory, cleanup):
    source = new_directory()
    sh(source, f"mkdir inner; mount --bind {small_disk('8M')} inner")
    cleanup.callback(run, "umount", "-l", source / "inner")
    sh(source, "touch f inner/f")
    look = "stat -f -c '%n %b %S' f inner inner/f"
    assert sh(mount(source=source).path, look) == sh(source, look)


@pytest.mark.parametrize("gate, call", [
    ("fsync", "os.fsync(fd)"), ("mkdir", "os.mkdir(sys.argv[1] + '.d')"),
    ("read", "os.read(fd, 1)")])
def test_an_error_that_fuse_cannot_carry_still_fails_the_call(mount, new_directory, gates, cleanup,
                                                              gate, call):
    source = new_directory()
    (source / "f").write_text("old")
    mounted = mount("io.engine=threads", source, prefix=gates.prefix)
    holder = Holder(mounted.path / "f", cleanup, os.O_RDONLY)
    cleanup.callback(run, "umount", "-cf", mounted.path, check=False)  # ends the hang, if any
    with gates.failing(gate, ENOTSUPP):
        assert holder.call(call) in ("Operation not supported", "Input/output error")
    assert sh(mounted.path, "cat f") == "old"
