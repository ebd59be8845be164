"""The tier on the local disk, beside rclone's full cache of the same size, over the same store.

The store is an HTTP server on loopback, limited to 1 Gbit/s, and the bytes are those that it sent.
vmio reaches it through a mount of rclone's without a cache. Both caches start each timed pass with
nothing in the kernel's cache, as they would with more data than RAM.
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..bench import KIB, MIB, Bench, BenchError, skip
from ..driver import peak_resident_bytes, uncache
from ..mount import Mount, can_mount, counters, served
from ..rclone import Server, backdate, http_server
from ..table import Row, at_least, at_most, times_peer

ROUNDS = 1
LINK_BYTES_PER_S = 125e6
READERS = 4
FILES_IN_DIRECTORY = 500
MANY_FILES = 1_000_000
MANY_BUDGET_MIB = 400
OUTSIDE_BUDGET_MIB = 32  # docs/limits.md
OPTIONS = "ro,front=off,ttl=1h,open.check=off"


@dataclass(frozen=True)
class Shape:
    name: str
    file_bytes: int
    budget_mib: int

    @property
    def set_bytes(self) -> int:
        return 5 * self.budget_mib * MIB


SHAPES = (Shape("large", 16 * MIB, 64), Shape("small", 16 * KIB, 16))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", choices=("fits", "half", "speed", "many"),
                        help="measure one group of rows; \"many\" runs only when asked for")
    parser.add_argument("--files", choices=[shape.name for shape in SHAPES],
                        help="measure one size of file")


def make_set(root: Path, name: str, count: int, file_bytes: int) -> list[str]:
    names = [f"{name}/{number // FILES_IN_DIRECTORY}/{number}" for number in range(count)]
    noise = os.urandom(file_bytes)
    for file in names:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).write_bytes(file.encode() + noise[len(file):])
    backdate(root / name)
    subprocess.run(["sync", "--file-system", root], check=True)
    time.sleep(1)  # the tier takes no file that has only just changed
    return names


def read_all(root: Path, names: list[str]) -> float:
    """Returns the seconds."""
    def read(share: list[str]) -> None:
        block = bytearray(MIB)
        for name in share:
            with open(root / name, "rb", buffering=0) as file:
                count = file.readinto(block)
                if not block.startswith(name.encode()):
                    raise BenchError(f"{name} has another file's bytes")
                while count == MIB:
                    count = file.readinto(block)

    start = time.monotonic()
    with ThreadPoolExecutor(READERS) as threads:
        list(threads.map(read, (names[first::READERS] for first in range(READERS))))
    return time.monotonic() - start


def vmio(bench: Bench, source: Path, budget_mib: int, tier: Path | None = None,
         tier_bytes: int = 0, more: str = "") -> AbstractContextManager[Mount]:
    options = f"{OPTIONS},memory={budget_mib}M{more}"
    if tier:
        options += f",tier.dir={tier},tier.size={tier_bytes}"
    return served([bench.vmio, "mount", "-f", "-o", options, str(source)])


@dataclass(frozen=True)
class Contender:
    server: Server
    mount: Callable[[], AbstractContextManager[Mount]]
    directory: Path

    def percent_fetched(self, mount: Mount, names: list[str], set_bytes: int) -> float:
        before = self.server.sent_bytes
        self.timed(mount, names)
        return 100 * (self.server.sent_bytes - before) / set_bytes

    def timed(self, mount: Mount, names: list[str]) -> float:
        subprocess.run(["sync", "--file-system", self.directory], check=True)
        for path in self.directory.rglob("*"):
            if path.is_file():
                uncache(path)
        return read_all(mount.path, names)


@contextmanager
def contender(bench: Bench, shape: Shape, tier_bytes: int, is_ours: bool) -> Iterator[Contender]:
    with http_server(bench.scratch / "store", LINK_BYTES_PER_S) as server, ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=bench.scratch)))
        if is_ours:
            source = stack.enter_context(server.mount()).path
            yield Contender(server, partial(vmio, bench, source, shape.budget_mib, directory,
                                            tier_bytes), directory)
        else:
            yield Contender(server, partial(
                server.mount, "--read-only",
                "--vfs-cache-mode=full", f"--cache-dir={directory}", "--vfs-cache-poll-interval=1s",
                f"--vfs-cache-max-size={tier_bytes}B"), directory)


# ---- Data that fits ----

def fitting_epochs(bench: Bench, shape: Shape, names: list[str],
                   is_ours: bool) -> tuple[float, float, float]:
    """The share fetched in the second epoch and after a restart, and the speed of the latter."""
    with contender(bench, shape, 2 * shape.set_bytes, is_ours) as cache:
        with cache.mount() as mount:
            cache.timed(mount, names)
            for name in names:
                uncache(mount.path / name)
            second = cache.percent_fetched(mount, names, shape.set_bytes)
        with cache.mount() as mount:
            restarted = cache.percent_fetched(mount, names, shape.set_bytes)
            for name in names:
                uncache(mount.path / name)
            return second, restarted, shape.set_bytes / MIB / cache.timed(mount, names)


def seconds_lost_to_kill(bench: Bench, shape: Shape, names: list[str]) -> float:
    with contender(bench, shape, 2 * shape.set_bytes, True) as cache:
        with cache.mount() as mount:
            filling_s = cache.timed(mount, names)
            os.kill(mount.pid, signal.SIGKILL)
        with cache.mount() as mount:
            return filling_s * cache.percent_fetched(mount, names, shape.set_bytes) / 100


def fitting_rows(bench: Bench, shape: Shape, names: list[str]) -> Iterator[Row]:
    ours, theirs = bench.alternate(partial(fitting_epochs, bench, shape, names, True),
                                   partial(fitting_epochs, bench, shape, names, False))
    for index, (what, unit, target) in enumerate((
            ("the second epoch", "% read", at_most(1)),
            ("the first after a restart", "% read", at_most(1)),
            ("reading from the cache", "MiB/s", times_peer(1, ">")))):
        yield Row(f"{shape.name} files: {what}", unit, [sample[index] for sample in ours], target,
                  "rclone", [sample[index] for sample in theirs])
    yield Row(f"{shape.name} files: filling that kill -9 undoes", "s",
              [seconds_lost_to_kill(bench, shape, names)], at_most(10))


# ---- A tier of half the data ----

def half_epochs(bench: Bench, shape: Shape, names: list[str], is_shuffled: bool,
                new_names: list[str], is_ours: bool) -> tuple[float, float, float]:
    """The worst share of hits, and of writes from the third epoch on; and a new set's hits."""
    order, hits, writes, new_hits = list(names), [], [], 0.0
    with contender(bench, shape, shape.set_bytes // 2, is_ours) as cache, cache.mount() as mount:
        for epoch in range(4):
            if is_shuffled:
                random.Random(epoch).shuffle(order)
            hits.append(100 - cache.percent_fetched(mount, order, shape.set_bytes))
            writes.append(counters(bench, mount)["tier.written_bytes"] if is_ours else 0)
            for name in [] if is_ours else names:
                uncache(mount.path / name)
        for epoch in range(4 if is_ours else 0):
            new_hits = 100 - cache.percent_fetched(mount, new_names,
                                                   len(new_names) * shape.file_bytes)
    most_written = max(writes[2] - writes[1], writes[3] - writes[2])
    return min(hits[1:]), 100 * most_written / shape.set_bytes, new_hits


def half_rows(bench: Bench, shape: Shape, names: list[str]) -> Iterator[Row]:
    new_names = make_set(bench.scratch / "store", f"new-{shape.name}", len(names) * 2 // 5,
                         shape.file_bytes)
    for order in "fixed", "shuffled":
        epochs = partial(half_epochs, bench, shape, names, order == "shuffled", new_names)
        ours, theirs = bench.alternate(partial(epochs, True), partial(epochs, False))
        what = f"{shape.name} files, half fits, {order}:"
        yield Row(f"{what} worst epoch", "% hits", [sample[0] for sample in ours], at_least(45),
                  "rclone", [sample[0] for sample in theirs])
        yield Row(f"{what} written", "%", [sample[1] for sample in ours], at_most(5))
        yield Row(f"{what} a new set", "% hits", [sample[2] for sample in ours], at_least(90))


# ---- What the tier costs ----

def first_epoch_s(bench: Bench, shape: Shape, names: list[str], has_tier: bool) -> float:
    with http_server(bench.scratch / "store", LINK_BYTES_PER_S) as server, \
            server.mount() as source, tempfile.TemporaryDirectory(dir=bench.scratch) as tier, \
            vmio(bench, source.path, shape.budget_mib, Path(tier) if has_tier else None,
                 2 * shape.set_bytes) as mount:
        return read_all(mount.path, names)


def later_epoch_mib_per_s(bench: Bench, shape: Shape, names: list[str], has_tier: bool) -> float:
    with ExitStack() as stack:
        if has_tier:
            cache = stack.enter_context(contender(bench, shape, 2 * shape.set_bytes, True))
            mount = stack.enter_context(cache.mount())
        else:
            mount = stack.enter_context(vmio(bench, bench.scratch / "store", shape.budget_mib))
        read_all(mount.path, names)
        subprocess.run([bench.vmio, "sync", mount.path], check=True)
        seconds = sum(read_all(mount.path, names) for _ in range(3))
    return 3 * shape.set_bytes / MIB / seconds


def speed_rows(bench: Bench, shape: Shape, names: list[str]) -> Iterator[Row]:
    ours, theirs = bench.alternate(partial(later_epoch_mib_per_s, bench, shape, names, True),
                                   partial(later_epoch_mib_per_s, bench, shape, names, False))
    yield Row(f"{shape.name} files: reading from the tier", "MiB/s", ours, times_peer(0.85),
              "local source", theirs)
    ours, theirs = bench.alternate(partial(first_epoch_s, bench, shape, names, True),
                                   partial(first_epoch_s, bench, shape, names, False))
    yield Row(f"{shape.name} files: the first epoch", "s", ours, times_peer(1.1, "<="), "no tier",
              theirs)


# ---- A million files ----

def many_rows(bench: Bench) -> Iterator[Row]:
    """Sparse files on the local disk, which are quick to make and to read."""
    source, tier = bench.scratch / "many", bench.scratch / "tier"
    paths = [f"{number // FILES_IN_DIRECTORY}/{number}" for number in range(MANY_FILES)]
    for number, path in enumerate(paths):
        if number % FILES_IN_DIRECTORY == 0:
            (source / path).parent.mkdir(parents=True)
        with open(source / path, "wb") as file:
            file.truncate(4 * KIB)
    time.sleep(1)
    mounted = partial(vmio, bench, source, MANY_BUDGET_MIB, tier, 2 * MANY_FILES * 4 * KIB,
                      ",coherence=ttl")  # so that it holds the listings too
    with mounted() as mount, ThreadPoolExecutor(READERS) as threads:
        list(threads.map(lambda first: sum(len((mount.path / path).read_bytes())
                                           for path in paths[first::READERS]), range(READERS)))
        peak_mib = peak_resident_bytes(mount.pid) / MIB
    start = time.monotonic()
    with mounted() as mount:
        (mount.path / paths[0]).read_bytes()
        start_s = time.monotonic() - start
        held = counters(bench, mount)["tier.used"]
    yield Row("a million files: held", "%", [100 * held / (MANY_FILES * 4 * KIB)], at_least(99))
    yield Row("a million files: to the first answer", "s", [start_s], at_most(1))
    yield Row(f"a million files: RAM with memory={MANY_BUDGET_MIB}M", "MiB", [peak_mib],
              at_most(MANY_BUDGET_MIB + OUTSIDE_BUDGET_MIB))
    yield Row("a million files: space for each byte held", "", [
        sum(path.stat().st_blocks * 512 for path in tier.iterdir()) / held], at_most(1.25))


def index_row(bench: Bench) -> Row:
    """Large files need no more than the index that a tier starts with."""
    tier_bytes = 500 * 1024 * MIB
    with tempfile.TemporaryDirectory(dir=bench.scratch) as tier, \
            vmio(bench, bench.scratch / "store", 2048, Path(tier), tier_bytes) as mount:
        memory = counters(bench, mount)["tier.memory"]
    return Row("RAM for a tier of 500G", "%", [100 * memory / tier_bytes], at_most(0.1))


def run(bench: Bench) -> Iterator[Row]:
    if not can_mount():
        return
    if bench.arguments.only == "many":
        yield from many_rows(bench)
        return
    if not shutil.which("rclone"):
        skip("the tier", "rclone is not installed")
        return
    for shape in SHAPES:
        if bench.arguments.files not in (None, shape.name):
            continue
        names = make_set(bench.scratch / "store", shape.name, shape.set_bytes // shape.file_bytes,
                         shape.file_bytes)
        for group, rows in ("fits", fitting_rows), ("half", half_rows), ("speed", speed_rows):
            if bench.arguments.only in (None, group):
                yield from rows(bench, shape, names)
    yield index_row(bench)
