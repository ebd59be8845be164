"""What the cases share."""
import contextlib
import os
import subprocess
import sys

from harness import COMMAND_SECONDS, run, vmio

HOLDER = """
import mmap, os, sys
mappings = []
fd = os.open(sys.argv[1], os.O_RDWR)
for line in sys.stdin:
    try:
        print(repr(eval(line)), flush=True)
    except OSError as error:
        print(repr(error.strerror), flush=True)
"""


@contextlib.contextmanager
def opened(path, flags=os.O_RDWR):
    fd = os.open(path, flags)
    try:
        yield fd
    finally:
        os.close(fd)


def reads(path):
    """The file's text, or nothing on an error."""
    return run("cat", path, check=False).stdout


def abandon(mounted):
    """Ends a mount that may rightly hold data for which there is no place."""
    vmio("umount", mounted.path, "--force", check=False)
    mounted.expected_status = min(max(mounted.daemon.wait(COMMAND_SECONDS), 0), 1)
    mounted.wait()


class Holder:
    """Has a file open in a process of its own: each child of the test would flush it."""

    def __init__(self, path, cleanup):
        self.child = subprocess.Popen([sys.executable, "-Sc", HOLDER, path], text=True,
                                      stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        cleanup.callback(self.close)

    def call(self, expression):
        """Gives the value, or the text of the error."""
        print(expression, file=self.child.stdin, flush=True)
        return eval(self.child.stdout.readline())

    def write(self, data, offset=0):
        return self.call(f"os.pwrite(fd, {data!r}, {offset})")

    def store(self, data, offset):
        """The mapping stays."""
        self.call(f"mappings.append(mmap.mmap(fd, {len(data)}, offset={offset}))")
        return self.call(f"mappings[-1].write({data!r})")

    def fsync(self):
        return self.call("os.fsync(fd)")

    def close(self):
        self.child.stdin.close()
        self.child.wait(COMMAND_SECONDS)
        self.child.stdout.close()
