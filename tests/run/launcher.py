"""Starts programs under `vmio run`, reads its report, and looks at the kernel's cache."""

import ctypes
import json
import mmap
import os
import re
import select
import subprocess
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(os.environ.get("VMIO_BUILD", Path(__file__).parents[2] / "build")).resolve()
VMIO = BUILD / "src/vmio"
FORBID = BUILD / "tests/map/forbid"
MAPPER = BUILD / "tests/run/mapper"
READER = BUILD / "tests/run/reader"
PYTHON = "/usr/bin/python3"
MIB = 1 << 20
BUDGET = 8 * MIB
CAP = BUDGET + 4 * MIB  # the kernel keeps a large folio whole, at either end of what is kept
DATA_BYTES = 24 * MIB + 100
TIMEOUT_S = 60
DATA = ("--stats", "--data", ".")
MAP = ("--stats", "--map", "data*")

LIBC = ctypes.CDLL(None)
LIBC.mmap.restype = ctypes.c_void_p


def resident_pages(path):
    """A byte for each page."""
    size = ctypes.c_size_t(os.stat(path).st_size)
    states = ctypes.create_string_buffer(-(-size.value // mmap.PAGESIZE))
    with open(path, "rb") as file:
        start = ctypes.c_void_p(LIBC.mmap(None, size, 0, mmap.MAP_SHARED, file.fileno(),
                                          ctypes.c_long(0)))
    assert LIBC.mincore(start, size, states) == 0 and LIBC.munmap(start, size) == 0
    return states.raw


def resident_bytes(*paths):
    return sum(sum(resident_pages(path)) for path in paths) * mmap.PAGESIZE


def uncache(*paths):
    for path in paths:
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_for_cap(*paths):
    wait_until(lambda: resident_bytes(*paths) <= CAP)


@dataclass
class Outcome:
    status: int
    output: bytes
    errors: str

    def figure(self, pattern):
        found = re.search(pattern, self.errors)
        assert self.status == 0 and found, (self.status, self.errors)
        return found[1]

    @property
    def served(self):
        return int(self.figure(r"served (\d+) mappings \(0 handed back\).*, peak memory"))

    @property
    def device_bytes(self):
        return int(self.figure(r"\((\d+) bytes\)"))

    @property
    def used_mib(self):
        return float(self.figure(r"the job used ([\d.]+)M"))

    def says_only(self, words):
        return self.errors.count("\n") == 1 and words in self.errors


def execute(*command, stdout=subprocess.PIPE):
    done = subprocess.run([str(word) for word in command], stdin=subprocess.DEVNULL, stdout=stdout,
                          stderr=subprocess.PIPE, timeout=TIMEOUT_S)
    return Outcome(done.returncode, done.stdout, done.stderr.decode())


def run(*command, flags=DATA, prefix=(), stdout=subprocess.PIPE):
    return execute(*prefix, VMIO, "run", "-o", f"memory={BUDGET}", *flags, "--", *command,
                   stdout=stdout)


# Runs each line of its input, and prints the value of the variable "answer".
OBEY = """
import hashlib, mmap, os, random, resource, sys
def device():
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock * 512
def read(name, start=0, end=1 << 60):
    with open(name, "rb", buffering=0) as file:
        file.seek(start)
        while file.tell() < end and file.read(1 << 16):
            pass
def mapping(name, access=mmap.ACCESS_READ):
    with open(name, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=access)
print(os.environ["VMIO_RUN_CHANNEL"].split("/")[2], flush=True)
for line in sys.stdin:
    answer = None
    exec(line)
    print(answer, flush=True)
"""


class Job:
    """A Python process under `vmio run`, which does as it is told."""

    def __init__(self, process, name):
        self.process, self.name = process, name
        self.governor = int(self.line())
        self.governor_fd = os.pidfd_open(self.governor)

    def line(self):
        assert select.select([self.process.stdout], [], [], TIMEOUT_S)[0]
        return self.process.stdout.readline().strip()

    def do(self, statements):
        print(statements, file=self.process.stdin, flush=True)
        answer = self.line()
        assert answer, self.process.stderr.read()
        return answer

    def device_bytes(self, statements):
        return int(self.do(f"before = device(); {statements}; answer = device() - before"))

    def counters(self):
        """The governor has then heard of every call so far."""
        return json.loads(execute(VMIO, "stat", f"@{self.name}", "--json").output)

    def wait_for_survey(self):
        wait_until(lambda: self.counters()["rules.busy"] == 0)

    def governor_has_ended(self, timeout_s=TIMEOUT_S):
        return bool(select.select([self.governor_fd], [], [], timeout_s)[0])

    def end(self):
        _, errors = self.process.communicate(timeout=TIMEOUT_S)
        return Outcome(self.process.returncode, b"", errors)


@contextmanager
def job(options=f"memory={BUDGET}", name=None, data=".", prefix=(), vmio=VMIO):
    name = name or uuid.uuid4().hex
    command = [*prefix, vmio, "run", "--stats", "--data", data, "--name", name, "-o", options, "--",
               PYTHON, "-Sc", OBEY]
    with subprocess.Popen(command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE) as process:
        try:
            started = Job(process, name)
            yield started
            os.close(started.governor_fd)
        finally:
            process.kill()
