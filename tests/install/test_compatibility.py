"""The build keeps what was released, and scripts/compatibility notices if it does not."""
import platform
import re
import shutil

import pytest

from harness import BUILD, VMIO, run
from sandbox import CHECKOUT

needs_baseline = pytest.mark.skipif(
    not (CHECKOUT / f"abi/libvmio-{platform.machine()}.xml").exists(),
    reason="no ABI is recorded for this architecture")


class Copy:
    """A checkout and a build of it, in which to break things."""

    def __init__(self, root):
        self.root = root
        for directory in "abi", "include", "scripts":
            shutil.copytree(CHECKOUT / directory, root / directory)
        (root / "src/lib").mkdir(parents=True)
        shutil.copy(CHECKOUT / "src/lib/libvmio.map", root / "src/lib")
        shutil.copy(BUILD / "src/libvmio.so", root / "src")
        self.filter_help("")

    def filter_help(self, sed_script):
        (self.root / "src/vmio").write_text(f"#!/bin/sh\n'{VMIO}' \"$@\" | sed '{sed_script}'\n")
        (self.root / "src/vmio").chmod(0o755)

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def build_library(self, *flags):
        """From the header alone, with empty functions and handles unlike the real ones."""
        header = (self.root / "include/vmio.h").read_text()
        code = "{}\n".join([*re.findall(r"^\w[\w *]*?vmio_\w+\([^;]*", header, re.M), ""])
        # libabigail tells a function type from a typedef of it, which the real library uses.
        callback = re.search(r"void \(\*report\)(\(.*?\))", code, re.S)
        (self.root / "src/empty.c").write_text(
            "#include <vmio.h>\nstruct vmio_cache { char inside; };\n"
            f"typedef void failure_report{callback[1]};\n"
            + code.replace(callback[0], "failure_report *report"))
        run("gcc", "-g", "-shared", "-fPIC", "-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64", "-Iinclude",
            "src/empty.c", "-o", "src/libvmio.so", "-Wl,--version-script=src/lib/libvmio.map",
            "-Wl,-soname,libvmio.so.0", *flags, cwd=self.root)

    def check(self, *flags):
        return run(self.root / "scripts/compatibility", *flags, self.root, check=False)

    def complaint(self):
        result = self.check()
        assert result.returncode == 1, result.stdout + result.stderr
        return result.stdout


@pytest.fixture
def copy(tmp_path):
    return Copy(tmp_path)


def test_the_build_keeps_what_was_released():
    result = run(CHECKOUT / "scripts/compatibility", BUILD)
    if "skipped: " in result.stdout:
        pytest.skip(result.stdout.strip())


@pytest.mark.parametrize("sed_script, lost", [
    ("/^  vmio unpin/d", "command unpin"),
    ("s/, --json//", "flag stat --json"),
    ("s/-f --foreground/--foreground/", "flag mount -f"),
    ("s/^  dirty.age/  dirty.seconds/", "option dirty.age"),
    ("s/ uring,//", "choice io.engine uring"),
    ("/^  io.reads /d", "counter io.reads"),
])
def test_a_lost_name_is_noticed(copy, sed_script, lost):
    copy.filter_help(sed_script)
    assert lost in copy.complaint().splitlines()


def test_a_changed_constant_is_noticed(copy):
    copy.edit("include/vmio.h", "VMIO_PAGE_HUGE = 8", "VMIO_PAGE_HUGE = 16")
    assert "constant VMIO_PAGE_HUGE 8" in copy.complaint()


@needs_baseline
@pytest.mark.parametrize("name, old, new, named", [
    ("include/vmio.h", "int vmio_sync(vmio_cache *cache);", "", "vmio_sync"),
    ("include/vmio.h", "*file, off_t size)", "*file, int size)", "vmio_ftruncate"),
    ("include/vmio.h", "    ssize_t result;", "    int flags; ssize_t result;", "vmio_read_batch"),
    ("include/vmio.h", "vmio_close(vmio_file *file", "vmio_close(vmio_file *file, int how",
     "vmio_close"),
    ("include/vmio.h", "uint64_t unwritten_bytes", "int unwritten_bytes", "vmio_failed_files"),
    ("src/lib/libvmio.map", "VMIO_0.1", "VMIO_9", "vmio_create"),
])
def test_a_broken_abi_is_noticed(copy, name, old, new, named):
    copy.edit(name, old, new)
    copy.build_library()
    assert named in copy.complaint()


@needs_baseline
@pytest.mark.parametrize("flag, named", [("-Wl,-soname,libvmio.so.1", "SONAME"),
                                         ("-g0", "no debugging information")])
def test_a_wrongly_built_library_is_noticed(copy, flag, named):
    copy.build_library(flag)
    assert named in copy.complaint()


@needs_baseline
def test_additions_pass_and_are_kept_once_recorded(copy):
    copy.filter_help("/^Counters:/a\\  new.counter  a new one")
    copy.edit("include/vmio.h", "int vmio_sync(", "int vmio_new(void);\nint vmio_sync(")
    copy.edit("src/lib/libvmio.map", "vmio_sync;", "vmio_sync; vmio_new;")
    copy.build_library()
    assert (result := copy.check()).returncode == 0, result.stdout
    assert copy.check("--record").returncode == 0
    copy.filter_help("")
    shutil.copy(BUILD / "src/libvmio.so", copy.root / "src")
    complaint = copy.complaint()
    assert "counter new.counter" in complaint and "vmio_new" in complaint
