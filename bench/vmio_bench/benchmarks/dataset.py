"""Small files on a store that adds 10 ms to every request: a second epoch, and vmio warm.

Every sample has new mounts of the store and of vmio, with the options of the recipe for a data set.
"""

import random
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..bench import KIB, Bench, BenchError
from ..mount import can_mount, counters
from ..table import Row, at_most, times_peer
from .remote import cached, store

ROUNDS = 3
FILES = 2000
FILES_FOR_ONE_READER = 100
FILE_BYTES = 16 * KIB
CLASSES = 20
OPTIONS = "ro,open.check=off,ttl=forever,xattr=off,memory=256M"


def name_of(number: int) -> str:
    return f"class{number % CLASSES}/image{number}"


def bytes_of(number: int) -> bytes:
    return random.Random(number).randbytes(FILE_BYTES)


def shuffled(count: int) -> list[int]:
    return random.Random(count).sample(range(FILES), count)


def files_per_s(root: Path, count: int) -> float:
    numbers = shuffled(count)
    start = time.monotonic()
    contents = [(root / name_of(number)).read_bytes() for number in numbers]
    seconds = time.monotonic() - start
    if contents != [bytes_of(number) for number in numbers]:
        raise BenchError("a file has the wrong bytes")
    return count / seconds


def one_reader(bench: Bench) -> float:
    with store(bench) as source:
        return files_per_s(source, FILES_FOR_ONE_READER)


def warm(bench: Bench, is_list: bool) -> float:
    with store(bench) as source, cached(bench, source, OPTIONS) as mount:
        paths = "".join(f"{mount.path}/{name_of(number)}\n" for number in shuffled(FILES))
        start = time.monotonic()
        subprocess.run([bench.vmio, "warm", "--list=-" if is_list else mount.path], input=paths,
                       text=True, check=True)
        seconds = time.monotonic() - start
        if counters(bench, mount)["memory.data"] < FILES * FILE_BYTES:
            raise BenchError("vmio warm left files out")
    return FILES / seconds


def epoch_rows(bench: Bench, options: str) -> Iterator[Row]:
    """The first epoch has many readers, or it would take minutes."""
    with store(bench) as source, cached(bench, source, f"{options},memory=256M") as mount:
        subprocess.run(["xargs", "-P32", "-n20", "cat"], cwd=mount.path, text=True, check=True,
                       input="\n".join(map(name_of, shuffled(FILES))), stdout=subprocess.DEVNULL)
        before = counters(bench, mount)
        speed = files_per_s(mount.path, FILES)
        after = counters(bench, mount)
    calls = sum(after[name] - before[name] for name in ("io.meta_calls", "io.reads"))
    yield Row(f"second epoch, {options}", "calls", [calls], at_most(0))
    yield Row("", "files/s", [speed])


def run(bench: Bench) -> Iterator[Row]:
    if not can_mount():
        return
    for number in range(FILES):
        (bench.scratch / name_of(number)).parent.mkdir(exist_ok=True)
        (bench.scratch / name_of(number)).write_bytes(bytes_of(number))
    for options in "ro,open.check=off,ttl=forever", "coherence=exclusive":
        yield from epoch_rows(bench, options)
    tree, reader, listed = bench.alternate(partial(warm, bench, False), partial(one_reader, bench),
                                           partial(warm, bench, True))
    for name, ours in ("a tree", tree), ("a shuffled list", listed):
        yield Row(f"vmio warm of {name}", "files/s", ours, times_peer(8), "one reader", reader)
