"""Talks to bench/driver, which keeps one cache alive while it does job after job."""

import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .bench import MIB, Bench, BenchError

KERNEL = "kernel"

# A cache does not trust the timestamp of a file that has only just been changed.
SETTLE_S = 0.1


class Answer(dict[str, float]):
    """A line of name=value words."""

    def __init__(self, line: str) -> None:
        super().__init__((name, float(value)) for name, value in re.findall(r"(\w+)=(\S+)", line))

    @property
    def mib_per_s(self) -> float:
        return self["bytes"] / MIB / self["seconds"]

    @property
    def thousands_per_s(self) -> float:
        return self["calls"] / 1000 / self["seconds"]


def job(verb: str, name: str = "", **fields: int | str) -> str:
    """The fields are those of struct job in bench/driver/job.h."""
    return " ".join([verb, f"name={name}", *(f"{key}={value}" for key, value in fields.items())])


class Driver:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process
        self.creation_s = self._answer()["seconds"]

    def _answer(self) -> Answer:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            raise BenchError("the driver failed")
        return Answer(line)

    def do(self, verb: str, name: str = "", **fields: int | str) -> Answer:
        print(job(verb, name, **fields), file=self.process.stdin, flush=True)
        return self._answer()

    def get(self, counter: str) -> float:
        return self.do("get", counter)["value"]


@contextmanager
def driver(bench: Bench, options: str) -> Iterator[Driver]:
    """Starts a driver in the scratch directory, with a cache's options or KERNEL."""
    with subprocess.Popen([bench.program("io-driver"), options], cwd=bench.scratch, text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Driver(process)
    if process.returncode:
        raise BenchError("the driver failed as it ended")


def do_once(bench: Bench, options: str, verb: str, name: str, **fields: int | str) -> Answer:
    with driver(bench, options) as fresh:
        return fresh.do(verb, name, **fields)


def make_file(bench: Bench, name: str, size: int) -> None:
    """Leaves it on the disk, and not in the kernel's cache."""
    do_once(bench, KERNEL, "write", name, bytes=size, block=MIB, sync=1)
    uncache(bench.scratch / name)
    time.sleep(SETTLE_S)


def make_files(bench: Bench, name: str, count: int, size: int) -> None:
    do_once(bench, KERNEL, "write", name, files=count, bytes=size, block=size)
    subprocess.run(["sync", "--file-system", bench.scratch], check=True)
    time.sleep(SETTLE_S)


def uncache(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def peak_resident_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024
