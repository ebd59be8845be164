"""A handle from name_to_handle_at leads to its own file, or to none."""
import ctypes
import errno
import os
import struct

import pytest

from harness import run

AT_FDCWD = -100
MAX_HANDLE_BYTES = 128
libc = ctypes.CDLL(None, use_errno=True)


def handle_of(path):
    handle = ctypes.create_string_buffer(struct.pack("Ii", MAX_HANDLE_BYTES, 0),
                                         8 + MAX_HANDLE_BYTES)
    result = libc.name_to_handle_at(AT_FDCWD, bytes(path), handle, ctypes.byref(ctypes.c_int()), 0)
    assert result == 0, os.strerror(ctypes.get_errno())
    return handle


@pytest.fixture
def handled(mount, mode, cleanup):
    """Gives a Mount, and a function that reads the file of a handle, or gives the error."""
    mounted = mount(mode)
    root = os.open(mounted.path, os.O_RDONLY)
    cleanup.callback(os.close, root)

    def read(handle):
        fd = libc.open_by_handle_at(root, handle, os.O_RDWR)
        if fd < 0:
            return errno.errorcode[ctypes.get_errno()]
        with open(fd) as file:
            return file.read()
    return mounted, read


def test_a_handle_follows_its_file_and_no_successor(handled):
    mounted, read = handled
    handles = []
    for number in range(30):
        (mounted.path / "new").write_text(str(number))
        for earlier, handle in enumerate(handles):
            # The kernel keeps a deleted file until the daemon has answered its release. Its
            # unwritten data may be gone by then.
            assert read(handle) in ("ESTALE", str(earlier), "")
        handles.append(handle_of(mounted.path / "new"))
        (mounted.path / "new").rename(mounted.path / "moved")
        assert read(handles[-1]) == str(number)
        (mounted.path / "moved").unlink()


def test_a_handle_that_the_kernel_forgot_leads_to_no_other_file(handled):
    mounted, read = handled
    names = [str(number) for number in range(60)]
    for name in names:
        (mounted.path / name).write_text(name)
    handles = {name: handle_of(mounted.path / name) for name in names[:30]}
    mounted.sync()
    run("mount", "-i", "-o", "remount", mounted.path)  # which drops the unused inodes
    for name in reversed(names):
        (mounted.path / name).stat()
    for name, handle in handles.items():
        assert read(handle) in (name, "ESTALE")
