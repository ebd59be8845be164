"""Writing to a fast device, against fio with direct I/O and against the kernel's cache.

What was written is read back from the device and checked, outside the timed part.
"""

from collections.abc import Iterator
from itertools import count

from ..bench import GIB, KIB, MIB, Bench
from ..driver import KERNEL, Answer, do_once, driver, make_file, uncache
from ..fio import fio
from ..table import Row, times_peer

SIZE = GIB
CACHED_SIZE = 128 * MIB
OPTIONS = "memory=1G"
VERSIONS = count(1)


def check(bench: Bench, name: str, **fields: int | str) -> None:
    uncache(bench.scratch / name)
    do_once(bench, KERNEL, "read", name, check_all=1, **fields)
    uncache(bench.scratch / name)


def write_new_file(bench: Bench, options: str) -> float:
    answer = do_once(bench, options, "write", "new", bytes=SIZE, block=MIB, sync=1)
    check(bench, "new", bytes=SIZE)
    (bench.scratch / "new").unlink()
    return answer.mib_per_s


def fio_new_file(bench: Bench) -> float:
    answer = fio(bench, "new", rw="write", size=SIZE, bs=MIB, iodepth=8, fallocate="none",
                 end_fsync=1)
    (bench.scratch / "new").unlink()
    return answer.mib_per_s


def sequential_rows(bench: Bench) -> Iterator[Row]:
    device, ours, buffered = bench.alternate(lambda: fio_new_file(bench),
                                             lambda: write_new_file(bench, "memory=256M"),
                                             lambda: write_new_file(bench, KERNEL))
    name = "a new 1 GiB file and fsync"
    yield Row(name, "MiB/s", ours, times_peer(0.85), "fio", device)
    yield Row(name, "MiB/s", ours, times_peer(1, ">"), "pwrite", buffered)


def overwrite_cached(bench: Bench, options: str) -> float:
    """Eight times over, in a shuffled order. The first time finds every page clean."""
    version = next(VERSIONS)
    with driver(bench, options) as writer:
        writer.do("read", "cached", bytes=CACHED_SIZE, version=version - 1)
        answer = writer.do("write", "cached", bytes=CACHED_SIZE, block=4 * KIB, order="shuffled",
                           count=8 * CACHED_SIZE // (4 * KIB), version=version)
        writer.do("write", "cached", sync=1)
    check(bench, "cached", bytes=CACHED_SIZE, version=version)
    return answer.thousands_per_s


def write_scattered(bench: Bench, options: str) -> Answer:
    fields: dict[str, int | str] = {"bytes": SIZE, "block": 4 * KIB, "order": "random",
                                    "count": 100_000, "version": next(VERSIONS)}
    answer = do_once(bench, options, "write", "data", sync=1, **fields)
    uncache(bench.scratch / "data")
    do_once(bench, OPTIONS, "batch", "data", check_all=1, **fields)
    return answer


def run(bench: Bench) -> Iterator[Row]:
    yield from sequential_rows(bench)

    make_file(bench, "cached", CACHED_SIZE)
    ours, theirs = bench.alternate(lambda: overwrite_cached(bench, OPTIONS),
                                   lambda: overwrite_cached(bench, KERNEL))
    yield Row("overwriting cached 4 KiB pages", "k/s", ours, times_peer(2), "pwrite", theirs)

    make_file(bench, "data", SIZE)
    ours, theirs = bench.alternate(lambda: write_scattered(bench, OPTIONS).thousands_per_s,
                                   lambda: write_scattered(bench, KERNEL).thousands_per_s)
    yield Row("100,000 random 4 KiB writes in 1 GiB and fsync", "k/s", ours, times_peer(1, ">"),
              "pwrite", theirs)
