"""Random reads of a cached 512 MiB file, against pread from the kernel's cache."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from ..bench import KIB, MIB, Bench, BenchError
from ..driver import KERNEL, Driver, driver, make_file
from ..mount import Mount, can_mount, served, vmio_mount
from ..table import Row, at_least, times_peer

ROUNDS = 21
SIZE = 512 * MIB
OPTIONS = "memory=600M"
SEEDS = count()
PR_SET_THP_DISABLE = 41


def speed(reader: Driver, verb: str, block: int, threads: int = 1, name: str = "data") -> float:
    """Thousands of calls a second. The sample is short, so that the peer's is close in time."""
    calls = min(200_000, SIZE // block)
    return reader.do(verb, name, bytes=SIZE, block=block, count=calls, order="random",
                     threads=threads, seed=next(SEEDS)).thousands_per_s


def gain_of_two_threads(reader: Driver) -> float:
    return speed(reader, "read", 4 * KIB, threads=2) / speed(reader, "read", 4 * KIB)


def library_rows(bench: Bench, kernel: Driver) -> Iterator[Row]:
    with driver(bench, OPTIONS) as vmio:
        vmio.do("read", "data", bytes=SIZE, check_all=1)
        for name, verb, block, factor in [("read 64 B", "read", 64, 4.5),
                                          ("read 4 KiB", "read", 4 * KIB, 2.2),
                                          ("read 128 KiB", "read", 128 * KIB, 1.0),
                                          ("read 1 MiB", "read", MIB, 1.0),
                                          ("borrow 4 KiB", "borrow", 4 * KIB, 5)]:
            ours, theirs = bench.alternate(lambda: speed(vmio, verb, block),
                                           lambda: speed(kernel, "read", block))
            yield Row(name, "k/s", ours, times_peer(factor), "pread", theirs)

        ours, theirs = bench.alternate(lambda: gain_of_two_threads(vmio),
                                       lambda: gain_of_two_threads(kernel))
        yield Row("read 4 KiB, two threads / one", "", ours, at_least(1.8), "pread", theirs)


@contextmanager
def no_huge_pages() -> Iterator[None]:
    """For the processes that start meanwhile."""
    def forbid(is_forbidden: bool) -> None:
        if ctypes.CDLL(None).prctl(*map(ctypes.c_ulong,
                                        (PR_SET_THP_DISABLE, is_forbidden, 0, 0, 0))):
            raise BenchError("cannot switch huge pages off or on")

    forbid(True)
    try:
        yield
    finally:
        forbid(False)


def small_page_rows(bench: Bench, kernel: Driver) -> Iterator[Row]:
    with no_huge_pages(), driver(bench, OPTIONS) as vmio:
        vmio.do("read", "data", bytes=SIZE, check_all=1)
        for name, block in (("64 B", 64), ("4 KiB", 4 * KIB)):
            ours, theirs = bench.alternate(lambda: speed(vmio, "read", block),
                                           lambda: speed(kernel, "read", block))
            yield Row(f"read {name}, without huge pages", "k/s", ours, None, "pread", theirs)


def warm(kernel: Driver, mount: Mount) -> str:
    name = str(mount.path / "data")
    for _ in range(2):
        kernel.do("read", name, bytes=SIZE, check_all=1)
    return name


def mount_rows(bench: Bench, kernel: Driver) -> Iterator[Row]:
    with vmio_mount(bench, f"ro,{OPTIONS}") as mount:
        name = warm(kernel, mount)
        ours, theirs = bench.alternate(lambda: speed(kernel, "read", 4 * KIB, name=name),
                                       lambda: speed(kernel, "read", 4 * KIB))
        yield Row("mount, read 4 KiB", "k/s", ours, times_peer(0.9), "native", theirs)

    with (vmio_mount(bench, f"ro,front=off,{OPTIONS}") as mount,
          served([bench.program("memory-server"), str(bench.scratch / "data")]) as bare):
        name, bare_name = warm(kernel, mount), warm(kernel, bare)
        ours, theirs = bench.alternate(lambda: speed(kernel, "read", MIB, name=name),
                                       lambda: speed(kernel, "read", MIB, name=bare_name))
        yield Row("mount, front=off, read 1 MiB", "k/s", ours, times_peer(0.8), "bare FUSE", theirs)


def run(bench: Bench) -> Iterator[Row]:
    make_file(bench, "data", SIZE)
    with driver(bench, KERNEL) as kernel:
        kernel.do("read", "data", bytes=SIZE, check_all=1)
        yield from library_rows(bench, kernel)
        yield from small_page_rows(bench, kernel)
        if can_mount():
            yield from mount_rows(bench, kernel)
