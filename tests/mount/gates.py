"""Stops or fails the daemon's own calls. tests/remote/gate.c and shortage.c have their names."""
import contextlib
import os

from harness import BUILD, eventually
from stores import marker


class Gates:
    """prefix is for the mount."""

    def __init__(self, directory, *more_libraries):
        self.directory = directory
        preloads = ":".join(f"{BUILD}/tests/remote/{name}.so" for name in ["gate", *more_libraries])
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
