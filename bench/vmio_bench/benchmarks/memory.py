"""What a budget costs: bookkeeping, resident size, and the time to create a cache."""

import os
from collections.abc import Iterator

from ..bench import GIB, KIB, MIB, Bench, skip
from ..driver import KERNEL, do_once, driver, make_file, peak_resident_bytes
from ..mount import can_mount, vmio_mount
from ..table import Row, at_most

SIZE = 1536 * MIB
LARGEST_BUDGET = 16 * GIB


def full_cache_rows(bench: Bench, budget_mib: int) -> Iterator[Row]:
    budget = budget_mib * MIB
    span = min(SIZE, max(4 * budget, 64 * MIB))
    with driver(bench, f"memory={budget_mib}M") as vmio:
        for _ in range(2):
            vmio.do("read", "data", bytes=span)
        data = vmio.get("memory.data")
        vmio.do("read", "data", bytes=span, block=4 * KIB, order="random", count=10_000, threads=4)
        vmio.do("write", "data", bytes=span, sync=1)
        vmio.do("read", "data", bytes=span, check_all=1)
        resident = peak_resident_bytes(vmio.process.pid)
    yield Row(f"{budget_mib} MiB, full: share that is not file data", "%",
              [100 * (1 - data / budget)], at_most(3) if budget_mib >= 64 else None)
    yield Row("  peak resident size of the process, over the budget", "MiB",
              [(resident - budget) / MIB], at_most(8))


def largest_cache_rows(bench: Bench) -> Iterator[Row]:
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < LARGEST_BUDGET:
        skip("the 16 GiB cache", "this machine has less memory")
        return
    times, sizes = [], []
    for _ in range(bench.rounds):
        with driver(bench, f"memory={LARGEST_BUDGET}") as vmio:
            times.append(1000 * vmio.creation_s)
            sizes.append(peak_resident_bytes(vmio.process.pid) / MIB)
            vmio.do("read", "data", bytes=64 * MIB, check_all=1)
    yield Row("16 GiB, unused: time to create", "ms", times, at_most(50))
    yield Row("  resident size of the process", "MiB", sizes, at_most(8))


def mount_row(bench: Bench, budget_mib: int) -> Row:
    with vmio_mount(bench, f"ro,memory={budget_mib}M") as mount:
        name = str(mount.path / "data")
        do_once(bench, KERNEL, "read", name, bytes=SIZE, block=MIB, order="random", count=16,
                threads=16)
        do_once(bench, KERNEL, "read", name, bytes=(64 + budget_mib) * MIB, check_all=1)
        resident = peak_resident_bytes(mount.pid)
    return Row(f"mount, {budget_mib} MiB: peak resident size over the budget", "MiB",
               [resident / MIB - budget_mib], at_most(16))


def run(bench: Bench) -> Iterator[Row]:
    make_file(bench, "data", SIZE)
    for budget_mib in (1, 8, 64, 256, 1024):
        yield from full_cache_rows(bench, budget_mib)
    yield from largest_cache_rows(bench)
    if can_mount():
        for budget_mib in (1, 256):
            yield mount_row(bench, budget_mib)
