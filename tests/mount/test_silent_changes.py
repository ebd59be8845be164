"""Changes in the source that its times, or its notifications, do not tell of."""
import ctypes
import mmap
import os
import platform
import struct

import pytest

from harness import eventually, sh
from holder import Holder
from stores import SLOW_STORE, fuse_server, marker

PAGE = mmap.PAGESIZE
OLD, NEW = b"o" * PAGE, b"n" * PAGE
AIO_CALLS = {"x86_64": (206, 209, 208, 207), "aarch64": (0, 2, 4, 1)}


@pytest.mark.parametrize("options", ["coherence=watch", "coherence=watch,front=off"])
@pytest.mark.parametrize("stays_open", [False, True])
def test_a_read_during_a_long_write_is_not_kept(mount, small_disk, new_directory, cleanup, options,
                                                stays_open):
    """Linux sets the times first. The write takes long because its buffer is on a stalled store."""
    source, disk, store = small_disk("8M"), new_directory(), new_directory()
    (source / "f").write_bytes(OLD)
    (disk / "new").write_bytes(NEW)
    sh(source, "sync f; touch -d @1000 f")
    cleanup.enter_context(fuse_server(store, SLOW_STORE, disk, store))
    mounted = mount(options, source=source)
    writer = Holder(source / "f", cleanup, os.O_RDWR | os.O_DIRECT)
    assert writer.call(f"mappings.append(mmap.mmap(os.open('{store}/new', os.O_RDWR), 0))") is None

    with marker(disk / ".stall"):
        writer.begin("os.pwrite(fd, mappings[0], 0)")
        eventually(lambda: (source / "f").stat().st_mtime > 1000)
        assert not writer.has_answered(0.05)  # by now the time is too old to look racy
        reader = Holder(mounted.path / "f", cleanup, os.O_RDONLY)
        assert reader.read(PAGE) == OLD
        if not stays_open:
            reader.close()
    assert writer.answer() == PAGE
    writer.close()
    read = (lambda: reader.read(PAGE)) if stays_open else (mounted.path / "f").read_bytes
    eventually(lambda: read() == NEW)


def write_by_aio(fd, data):
    if platform.machine() not in AIO_CALLS:
        pytest.skip(f"the numbers of the AIO calls on {platform.machine()} are not listed")
    setup, submit, get_events, destroy = AIO_CALLS[platform.machine()]
    call, context = ctypes.CDLL(None).syscall, ctypes.c_ulong()
    if call(setup, 1, ctypes.byref(context)):
        pytest.skip("this kernel has no Linux AIO")
    buffer, event = ctypes.create_string_buffer(data), (ctypes.c_int64 * 4)()
    request = ctypes.create_string_buffer(
        struct.pack("16xHhIQQq16x", 1, 0, fd, ctypes.addressof(buffer), len(data), 0))
    one = ctypes.c_long(1)
    assert call(submit, context, one, (ctypes.c_void_p * 1)(ctypes.addressof(request))) == 1
    assert call(get_events, context, one, one, event, None) == 1 and event[2] == len(data)
    call(destroy, context)


def write_by_mapping(fd, data):
    with mmap.mmap(fd, len(data)) as mapping:
        mapping[:] = data
        mapping.flush()


@pytest.mark.parametrize("front", ["on", "off"])
@pytest.mark.parametrize("write", [write_by_aio, write_by_mapping])
def test_an_open_file_follows_a_write_that_sends_no_notification(mount, small_disk, cleanup, front,
                                                                 write):
    source = small_disk("8M")
    (source / "f").write_bytes(OLD)
    sh(source, "touch -d @1000 f")
    mounted = mount(f"coherence=watch,ttl=50ms,front={front}", source=source)
    reader = Holder(mounted.path / "f", cleanup, os.O_RDONLY)
    with open(source / "f", "r+b") as file:  # its close would send one
        assert reader.read(PAGE) == OLD
        write(file.fileno(), NEW)
        eventually(lambda: reader.read(PAGE) == NEW)
