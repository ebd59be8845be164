"""Stops or fails the daemon's own calls. tests/remote/gate.c and shortage.c have their names."""
import contextlib
import ctypes
import mmap
import os

from harness import BUILD, eventually
from stores import marker


class Gates:
    """prefix is for the mount."""

    def __init__(self, directory, *more_libraries):
        self.directory = directory
        preloads = ":".join(f"{BUILD}/tests/remote/{name}.so" for name in [*more_libraries, "gate"])
        self.prefix = ["env", f"LD_PRELOAD={preloads}", f"GATES={directory}",
                       "ASAN_OPTIONS=verify_asan_link_order=0"]

    def closed(self, name):
        return marker(self.directory / name)

    def await_caller(self, name):
        eventually((self.directory / f"{name}.reached").exists)
        (self.directory / f"{name}.reached").unlink()

    @contextlib.contextmanager
    def failing(self, name, error):
        with self.closed(f"{name}.errno"):
            os.truncate(self.directory / f"{name}.errno", error)
            yield

    def share_count(self, name):
        """For tests/remote/shared_count.h, before the mount starts."""
        (self.directory / name).write_bytes(bytes(ctypes.sizeof(ctypes.c_long)))
        with open(self.directory / name, "r+b") as file:
            return ctypes.c_long.from_buffer(mmap.mmap(file.fileno(), 0))
