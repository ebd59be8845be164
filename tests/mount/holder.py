"""A file that is open in a process of its own: each child of the test would flush it."""
import os
import select
import subprocess
import sys

from harness import COMMAND_SECONDS, PATIENCE_SECONDS

PROGRAM = """
import mmap, os, sys
mappings = []
fd = os.open(sys.argv[1], int(sys.argv[2]))
print(None, flush=True)
for line in sys.stdin:
    try:
        print(repr(eval(line)), flush=True)
    except OSError as error:
        print(repr(error.strerror), flush=True)
"""


class Holder:
    def __init__(self, path, cleanup, flags=os.O_RDWR):
        self.child = subprocess.Popen([sys.executable, "-Sc", PROGRAM, path, str(flags)], text=True,
                                      stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        cleanup.callback(self.close)
        self.answer()

    def begin(self, expression):
        print(expression, file=self.child.stdin, flush=True)

    def has_answered(self, within_seconds=0):
        return bool(select.select([self.child.stdout], [], [], within_seconds)[0])

    def answer(self):
        """Gives the value, or the text of the error."""
        assert self.has_answered(2 * PATIENCE_SECONDS), "the call hangs"
        return eval(self.child.stdout.readline())

    def call(self, expression):
        self.begin(expression)
        return self.answer()

    def read(self, count, offset=0):
        return self.call(f"os.pread(fd, {count}, {offset})")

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
