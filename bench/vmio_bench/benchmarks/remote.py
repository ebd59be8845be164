"""A source that adds 10 ms to every request: one sequential reader, a cold walk, epochs, and a
scanner of headers. And rclone's mount of an HTTP server, which suffers from parallel requests.

tests/remote/slow_store.c plays the store, from the kernel's cache of a local directory. Every
sample has a new mount of it, so nothing is cached on the client's side.
"""

import argparse
import math
import random
import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from ..bench import KIB, MIB, Bench, BenchError, skip
from ..driver import KERNEL, do_once, driver
from ..mount import Mount, can_mount, counters, served
from ..rclone import backdate, http_server
from ..table import Row, at_most, times_peer

ROUNDS = 3
DELAY_MS = 10
FRESH_S = 10.1  # vmio reads a remote file twice if it has changed so lately
READERS = 16
STREAM_BYTES = 1024 * MIB
FAN_OUT = 6
FILES_IN_LEAF = 20
BUDGET_MIB = 256
EPOCHS = 5
SET_BYTES = BUDGET_MIB * MIB * 5 // 4
EPOCH_CASES = ((1, 4 * MIB), (8, 256 * KIB), (8, 4 * MIB))  # readers, and the size of a file
HEADER_FILES = 100
HEADER_BYTES = 64 * KIB
HTTP_BYTES = 512 * MIB
HTTP_CASES = ((1, 64 * MIB), (4, 16 * MIB), (4, MIB))
HTTP_LINKS = {"loopback": math.inf, "1 Gbit/s": 125e6}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", choices=("stream", "walk", "epochs", "headers", "rclone"),
                        help="measure one group of rows")


@contextmanager
def store(bench: Bench, *options: str) -> Iterator[Path]:
    with served([bench.program("slow-store"), str(bench.scratch), f"-odelay={DELAY_MS}",
                 *(f"-o{option}" for option in options)]) as mount:
        yield mount.path


@contextmanager
def cached(bench: Bench, source: Path, options: str = "ro") -> Iterator[Mount]:
    with served([bench.vmio, "mount", "-f", "-o", options, str(source)]) as mount:
        yield mount


# ---- One sequential reader ----

def parallel_mib_per_s(bench: Bench, direct: int) -> float:
    part = STREAM_BYTES // READERS
    with store(bench) as source, ExitStack() as stack, ThreadPoolExecutor(READERS) as threads:
        readers = [stack.enter_context(driver(bench, KERNEL)) for _ in range(READERS)]
        start = time.monotonic()
        list(threads.map(lambda n: readers[n].do("read", str(source / "stream"), offset=n * part,
                                                 bytes=part, block=MIB, direct=direct),
                         range(READERS)))
        seconds = time.monotonic() - start
    return STREAM_BYTES / MIB / seconds


def single_mib_per_s(bench: Bench, face: str) -> float:
    with store(bench) as source, ExitStack() as stack:
        root = stack.enter_context(cached(bench, source)).path if face == "mount" else source
        answer = do_once(bench, KERNEL if face == "mount" else "memory=25%", "read",
                         str(root / "stream"), bytes=STREAM_BYTES, block=MIB)
    return answer.mib_per_s


def stream_rows(bench: Bench) -> Iterator[Row]:
    do_once(bench, KERNEL, "write", "stream", bytes=STREAM_BYTES, block=MIB, sync=1)
    time.sleep(FRESH_S)
    buffered, mount, direct, library = bench.alternate(
        partial(parallel_mib_per_s, bench, 0), partial(single_mib_per_s, bench, "mount"),
        partial(parallel_mib_per_s, bench, 1), partial(single_mib_per_s, bench, "library"))
    for face, ours in ("mount", mount), ("library", library):
        for peer, theirs in ("buffered", buffered), ("direct", direct):
            yield Row(f"{face}: one reader, against {READERS} on the source", "MiB/s", ours,
                      times_peer(0.8), peer, theirs)


# ---- A cold walk ----

def walk_s(bench: Bench, is_cached: bool, store_option: str) -> float:
    with store(bench, store_option) as source, ExitStack() as stack:
        root = stack.enter_context(cached(bench, source)).path if is_cached else source
        start = time.monotonic()
        listing = subprocess.check_output(["ls", "-lR"], cwd=root / "tree")
        seconds = time.monotonic() - start
    if listing != subprocess.check_output(["ls", "-lR"], cwd=bench.scratch / "tree"):
        raise BenchError("the walk saw another tree")
    return seconds


def walk_rows(bench: Bench) -> Iterator[Row]:
    for leaf in range(FAN_OUT * FAN_OUT):
        directory = bench.scratch / "tree" / str(leaf // FAN_OUT) / str(leaf % FAN_OUT)
        directory.mkdir(parents=True)
        for number in range(FILES_IN_LEAF):
            (directory / f"file{number}").touch()
    for name, option in ("with", "ro"), ("without", "no_xattrs"):
        ours, theirs = bench.alternate(partial(walk_s, bench, True, option),
                                       partial(walk_s, bench, False, option))
        yield Row(f"cold ls -lR, a store {name} xattrs", "s", ours, times_peer(1 / 4, "<="),
                  "source", theirs)


# ---- Epochs ----

def epochs_row(bench: Bench, readers: int, file_bytes: int, is_shuffled: bool) -> Row:
    """With front=off, since this machine's kernel would keep the whole set in front."""
    name, files = f"set{file_bytes}", list(range(SET_BYTES // file_bytes))
    if not (bench.scratch / f"{name}.0").exists():
        do_once(bench, KERNEL, "write", name, files=len(files), bytes=file_bytes, block=file_bytes)
        time.sleep(FRESH_S)
    percents = []
    with store(bench) as source, ExitStack() as stack, ThreadPoolExecutor(readers) as threads, \
            cached(bench, source, f"memory={BUDGET_MIB}M,front=off") as mount:
        loaders = [stack.enter_context(driver(bench, KERNEL)) for _ in range(readers)]

        def load(number: int, order: Iterator[int]) -> None:
            for file in order:
                loaders[number].do("read", str(mount.path / name), first=file, files=1,
                                   bytes=file_bytes, block=min(file_bytes, MIB))

        for epoch in range(EPOCHS):
            if is_shuffled:
                random.Random(epoch).shuffle(files)
            before = counters(bench, mount)["io.read_bytes"]
            list(threads.map(load, range(readers), [iter(files)] * readers))
            percents.append(100 * (counters(bench, mount)["io.read_bytes"] - before) / SET_BYTES)
    order = "shuffled" if is_shuffled else "fixed"
    return Row(f"worst epoch: {readers} reading {file_bytes // KIB} KiB files, {order}", "% read",
               [max(percents[1:])], at_most(25))


# ---- A scanner of headers ----

def headers_row(bench: Bench, front: str) -> Row:
    do_once(bench, KERNEL, "write", "films", files=HEADER_FILES, bytes=4 * MIB, block=MIB)
    with store(bench) as source, cached(bench, source, f"front={front}") as mount:
        do_once(bench, KERNEL, "read", str(mount.path / "films"), files=HEADER_FILES,
                bytes=HEADER_BYTES, block=16 * KIB)
        fetched = counters(bench, mount)["io.read_bytes"]
    return Row(f"the first {HEADER_BYTES // KIB} KiB of {HEADER_FILES} files, front={front}",
               "% read", [100 * fetched / (HEADER_FILES * HEADER_BYTES)], at_most(200))


# ---- rclone's mount of an HTTP server ----

def http_epoch(bench: Bench, link: str, readers: int, file_bytes: int,
               is_cached: bool) -> tuple[float, float]:
    """Returns the MiB that the server sent, and the seconds."""
    share = HTTP_BYTES // file_bytes // readers
    with http_server(bench.scratch, HTTP_LINKS[link]) as server, server.mount() as source, \
            ExitStack() as stack, ThreadPoolExecutor(readers) as threads:
        root = stack.enter_context(cached(bench, source.path)).path if is_cached else source.path
        loaders = [stack.enter_context(driver(bench, KERNEL)) for _ in range(readers)]
        start = time.monotonic()
        list(threads.map(lambda n: loaders[n].do("read", str(root / f"http{file_bytes}"),
                                                 first=n * share, files=share, bytes=file_bytes,
                                                 block=MIB), range(readers)))
        seconds = time.monotonic() - start
    return server.sent_bytes / MIB, seconds


def http_epochs_row(bench: Bench, readers: int, file_bytes: int) -> Row:
    """A budget that keeps parts of many files leaves holes, and rclone seeks to each."""
    files, percents = list(range(HTTP_BYTES // file_bytes)), []
    with http_server(bench.scratch) as server, server.mount() as source, ExitStack() as stack, \
            cached(bench, source.path, "memory=100M,front=off") as mount, \
            ThreadPoolExecutor(readers) as threads:
        loaders = [stack.enter_context(driver(bench, KERNEL)) for _ in range(readers)]

        def load(number: int) -> None:
            for file in files[number::readers]:
                loaders[number].do("read", str(mount.path / f"http{file_bytes}"), first=file,
                                   files=1, bytes=file_bytes, block=MIB)

        for epoch in range(EPOCHS):
            random.Random(epoch).shuffle(files)
            before = server.sent_bytes
            list(threads.map(load, range(readers)))
            percents.append(100 * (server.sent_bytes - before) / HTTP_BYTES)
    return Row(f"over rclone, worst epoch: {readers} reading {file_bytes // MIB} MiB files",
               "% read", [max(percents)], at_most(110))


def rclone_rows(bench: Bench) -> Iterator[Row]:
    if not shutil.which("rclone"):
        skip("rclone's mount", "rclone is not installed")
        return
    for readers, file_bytes in HTTP_CASES:
        do_once(bench, KERNEL, "write", f"http{file_bytes}", files=HTTP_BYTES // file_bytes,
                bytes=file_bytes, block=MIB, sync=1)
        backdate(bench.scratch)
        for link in HTTP_LINKS:
            epoch = partial(http_epoch, bench, link, readers, file_bytes)
            ours, theirs = bench.alternate(partial(epoch, True), partial(epoch, False))
            for index, unit in enumerate(("MiB", "s")):
                yield Row(f"over rclone, {link}: {readers} reading {file_bytes // MIB} MiB files",
                          unit, [sample[index] for sample in ours], times_peer(1.1, "<="),
                          "rclone", [sample[index] for sample in theirs])
        yield http_epochs_row(bench, readers, file_bytes)


def run(bench: Bench) -> Iterator[Row]:
    if not can_mount():
        return
    if bench.arguments.only in (None, "stream"):
        yield from stream_rows(bench)
    if bench.arguments.only in (None, "walk"):
        yield from walk_rows(bench)
    if bench.arguments.only in (None, "epochs"):
        for readers, file_bytes in EPOCH_CASES:
            for is_shuffled in (False, True):
                yield epochs_row(bench, readers, file_bytes, is_shuffled)
    if bench.arguments.only in (None, "headers"):
        yield from (headers_row(bench, front) for front in ("off", "on"))
    if bench.arguments.only in (None, "rclone"):
        yield from rclone_rows(bench)
