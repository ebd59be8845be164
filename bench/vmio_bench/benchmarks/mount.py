"""Everyday programs on the mount, beside the plain directory, bindfs and mergerfs.

Each has its default options, and a new mount and source in every round. Between the steps
everything is synced, so that no step pays for the one before.

The warm rows read a copy of /usr/include again and again, through a read-only mount that hears of
no opens.
"""

import argparse
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ..bench import KIB, MIB, Bench, BenchError
from ..crowd import PROCESSES, longest_call_s
from ..driver import KERNEL, SETTLE_S, do_once, make_file
from ..mount import can_mount, served
from ..table import Row, at_most, times_peer

DIRECTORIES = 100
FILES = 2000
LARGE_BYTES = 256 * MIB
SMALL_CALLS = 8192
LONGEST_CALL_MS = 1000
FUSE_PEERS = ("bindfs", "mergerfs")
GIT = ["git", "-c", "user.name=bench", "-c", "user.email=bench@localhost", "-c", "gc.auto=0"]

WARM_OPTIONS = "ro,open.check=off,xattr=off,memory=1G"
WARM_PASSES = 5  # in one sample
READ_ALL = """import os
for directory, _, names in os.walk("."):
    for name in names:
        with open(f"{directory}/{name}", "rb") as file:
            file.read()"""
# With the most times of the source's own time. tar would read nothing if it wrote to /dev/null.
WARM_COMMANDS: dict[str, tuple[list[str], float | None]] = {
    "grep -r": (["grep", "-rc", "define", "."], 1.2),
    "tar": (["tar", "cf", "/dev/zero", "."], 1.2),
    "du": (["du"], 1.2),
    "ls -lR": (["ls", "-lR"], 1.2),
    "rg": (["rg", "-c", "define", "."], 2),
    "Python's open and read": ([sys.executable, "-c", READ_ALL], None),
}

Timings = dict[str, float]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", choices=("tree", "data", "crowd", "warm"),
                        help="measure one group of rows")
    parser.add_argument("--mount-options", default="", metavar="OPTIONS", help="of vmio's mount")


def seconds_of(directory: Path, *command: str | Path) -> float:
    start = time.monotonic()
    subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - start


def make_project(scratch: Path) -> None:
    """Sizes as in a source tree: a median of 4 KiB, and a long tail."""
    rng = random.Random(1)
    directories = [scratch / "project"]
    for number in range(DIRECTORIES):
        directories.append(rng.choice(directories) / f"directory{number}")
        directories[-1].mkdir(parents=True)
    for number in range(FILES):
        size = min(int(4 * KIB * rng.lognormvariate(0, 1.4)), MIB)
        (rng.choice(directories) / f"file{number}.c").write_bytes(rng.randbytes(size))
    seconds_of(scratch, "tar", "cf", "project.tar", "project")
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        seconds_of(scratch / "project", *GIT, *step)


class Trial:
    """One contender's round."""

    def __init__(self, bench: Bench, source: Path, root: Path, is_vmio: bool) -> None:
        self.bench, self.source, self.root, self.is_vmio = bench, source, root, is_vmio
        self.timings: Timings = {}

    def settle(self) -> None:
        if self.is_vmio:
            seconds_of(self.source, self.bench.vmio, "sync", self.root)
        seconds_of(self.source, "sync", "--file-system", ".")
        time.sleep(SETTLE_S)

    def command(self, name: str, *command: str | Path) -> None:
        self.settle()
        self.timings[name] = seconds_of(self.root, *command)

    def job(self, name: str, verb: str, file: str, **fields: int | str) -> None:
        self.settle()
        answer = do_once(self.bench, KERNEL, verb, str(self.root / file), bytes=LARGE_BYTES,
                         **fields)
        self.timings[name] = answer["seconds"]


def tree_steps(trial: Trial) -> None:
    original = trial.bench.scratch / "project"
    trial.command("untar", "tar", "xf", original.with_suffix(".tar"))
    trial.command("cp -a", "cp", "-a", "project", "copy")
    trial.command("ls -lR", "ls", "-lR", "project", "copy")

    # The first status compares every file with the commit, so it also checks the copy.
    status = [*GIT, "--git-dir=git", "--work-tree=copy", "status", "--porcelain"]
    seconds_of(trial.source, "git", "clone", "-q", "--bare", "--shared", original, "git")
    seconds_of(trial.source, *GIT, "--git-dir=git", "read-tree", "HEAD")
    trial.settle()
    if subprocess.check_output(status, cwd=trial.root):
        raise BenchError("the copy differs from the original")
    trial.command("git status", *status)
    trial.command("rm -r", "rm", "-r", "project", "copy")


def data_steps(trial: Trial) -> None:
    small: dict[str, int | str] = {"block": 4 * KIB, "count": SMALL_CALLS}
    for name in ("large", "small"):
        make_file(trial.bench, str(trial.source / name), LARGE_BYTES)
    trial.job("large reads, cold", "read", "large", block=MIB)
    trial.job("large reads, again", "read", "large", block=MIB)
    trial.job("4 KiB random reads, cold", "read", "small", order="random", **small)
    trial.job("4 KiB random reads, again", "read", "small", order="random", **small)
    trial.job("large writes", "write", "unsynced", block=MIB)
    trial.job("large writes and fsync", "write", "synced", block=MIB, sync=1)
    trial.job("4 KiB sequential writes", "write", "log", **small)
    trial.job("4 KiB random writes and fsync", "write", "synced", order="random", sync=1, **small)


@contextmanager
def view(bench: Bench, contender: str, source: Path) -> Iterator[Path]:
    if contender == "native":
        yield source
        return
    command = [contender, "-f"]
    if contender == "vmio":
        options = bench.arguments.mount_options
        command = [bench.vmio, "mount", "-f", *(["-o", options] if options else [])]
    with served([*command, str(source)]) as mount:
        yield mount.path


def try_steps(bench: Bench, steps: Callable[[Trial], None], contender: str) -> Timings:
    source = bench.scratch / "source"
    source.mkdir()
    with view(bench, contender, source) as root:
        trial = Trial(bench, source, root, contender == "vmio")
        steps(trial)
    shutil.rmtree(source)
    return trial.timings


def rows_of(bench: Bench, steps: Callable[[Trial], None]) -> Iterator[Row]:
    contenders = (FUSE_PEERS[0], "vmio", FUSE_PEERS[1], "native")
    rounds = dict(zip(contenders, bench.alternate(
        *(partial(try_steps, bench, steps, contender) for contender in contenders))))

    def samples(contender: str, step: str) -> list[float]:
        return [1000 * timings[step] for timings in rounds[contender]]

    for step in rounds["vmio"][0]:
        for peer in (*FUSE_PEERS, "native"):
            yield Row(step, "ms", samples("vmio", step),
                      times_peer(1, "<=") if peer in FUSE_PEERS else None,
                      peer, samples(peer, step))


def crowd_steps(trial: Trial) -> None:
    name = f"longest call of {PROCESSES} processes on one file"
    trial.timings[name] = longest_call_s(trial.root / "alone", None)
    trial.timings["the same, while it grows in the source"] = longest_call_s(
        trial.root / "growing", trial.source / "growing")


def crowd_rows(bench: Bench) -> Iterator[Row]:
    ours, native = bench.alternate(partial(try_steps, bench, crowd_steps, "vmio"),
                                   partial(try_steps, bench, crowd_steps, "native"))
    for step in ours[0]:
        yield Row(step, "ms", [1000 * timings[step] for timings in ours], at_most(LONGEST_CALL_MS),
                  "native", [1000 * timings[step] for timings in native])


def warm_ms(directory: Path, command: list[str]) -> float:
    """Its output is read, since grep takes shortcuts for /dev/null."""
    start = time.monotonic()
    for _ in range(WARM_PASSES):
        if subprocess.run(command, cwd=directory, stdout=subprocess.PIPE).returncode:
            raise BenchError(f"{command[0]} failed")
    return 1000 * (time.monotonic() - start) / WARM_PASSES


def warm_rows(bench: Bench) -> Iterator[Row]:
    source = bench.scratch / "include"
    shutil.copytree("/usr/include", source, ignore_dangling_symlinks=True)
    seconds_of(source, "sync", "--file-system", ".")
    with served([bench.vmio, "mount", "-f", "-o", WARM_OPTIONS, str(source)]) as mount:
        seconds_of(mount.path, "diff", "-r", ".", source)
        for name, (command, bound) in WARM_COMMANDS.items():
            for directory in mount.path, source:
                warm_ms(directory, command)
            ours, native = bench.alternate(partial(warm_ms, mount.path, command),
                                           partial(warm_ms, source, command))
            yield Row(f"warm and read-only: {name}", "ms", ours,
                      times_peer(bound, "<=") if bound else None, "native", native)


def run(bench: Bench) -> Iterator[Row]:
    for program in (*FUSE_PEERS, "rg"):
        if not shutil.which(program):
            raise BenchError(f"{program} is not installed")
    if not can_mount():
        return
    if bench.arguments.only in (None, "tree"):
        make_project(bench.scratch)
        yield from rows_of(bench, tree_steps)
    if bench.arguments.only in (None, "data"):
        yield from rows_of(bench, data_steps)
    if bench.arguments.only in (None, "crowd"):
        yield from crowd_rows(bench)
    if bench.arguments.only in (None, "warm"):
        yield from warm_rows(bench)
