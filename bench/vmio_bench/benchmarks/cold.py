"""Reads of a 1 GiB file that is in no cache, against fio with direct I/O.

A full cache reuses its frames. A new one also pays for the first touch of its memory.
"""

from collections.abc import Iterator

from ..bench import GIB, KIB, MIB, Bench
from ..driver import KERNEL, Answer, do_once, driver, make_file, uncache
from ..fio import fio
from ..table import Row, at_least, at_most, times_peer

SIZE = GIB
BUDGET = 256 * MIB
OPTIONS = f"memory={BUDGET}"
RANDOM_READS = 50_000


def read(bench: Bench, options: str, verb: str = "read", **fields: int | str) -> Answer:
    answer = do_once(bench, options, verb, "data", bytes=SIZE, **fields)
    uncache(bench.scratch / "data")
    return answer


def read_when_full(bench: Bench, verb: str = "read", options: str = OPTIONS,
                   **fields: int | str) -> Answer:
    with driver(bench, options) as vmio:
        vmio.do("read", "other", bytes=BUDGET)
        return vmio.do(verb, "data", bytes=SIZE, **fields)


def sequential_rows(bench: Bench) -> Iterator[Row]:
    large, small, tight, device, new, buffered = bench.alternate(
        lambda: read_when_full(bench, block=MIB).mib_per_s,
        lambda: read_when_full(bench, block=4 * KIB).mib_per_s,
        lambda: read_when_full(bench, options="memory=128M", block=4 * KIB).mib_per_s,
        lambda: fio(bench, "data", rw="read", bs=MIB, iodepth=8).mib_per_s,
        lambda: read(bench, OPTIONS, block=MIB).mib_per_s,
        lambda: read(bench, KERNEL, block=MIB).mib_per_s)
    for name, samples in (("1 MiB calls, full cache", large), ("4 KiB calls, full cache", small),
                          ("1 MiB calls, new cache", new)):
        yield Row(f"sequential, {name}", "MiB/s", samples, times_peer(0.85), "fio", device)
    yield Row("sequential, 4 KiB calls, memory=128M", "MiB/s", tight, times_peer(0.9), "fio",
              device)
    yield Row("sequential, 1 MiB calls, new cache", "MiB/s", new, None, "pread", buffered)


def random_rows(bench: Bench) -> Iterator[Row]:
    # Shuffled, as fio's order is, so that no read is a hit.
    batch: dict[str, int | str] = {"block": 4 * KIB, "order": "shuffled", "count": RANDOM_READS}
    full, device, new = bench.alternate(
        lambda: read_when_full(bench, "batch", OPTIONS, **batch).thousands_per_s,
        lambda: fio(bench, "data", rw="randread", bs=4 * KIB, iodepth=32,
                    number_ios=RANDOM_READS).thousands_per_s,
        lambda: read(bench, OPTIONS, "batch", **batch).thousands_per_s)
    for name, samples in (("full", full), ("new", new)):
        yield Row(f"random 4 KiB in batches, {name} cache", "k/s", samples, times_peer(0.8),
                  "fio depth 32", device)

    calls = RANDOM_READS // 4
    ours, theirs = bench.alternate(
        lambda: read(bench, OPTIONS, block=4 * KIB, order="shuffled", count=calls),
        lambda: read(bench, KERNEL, block=4 * KIB, order="shuffled", count=calls))
    yield Row("random 4 KiB, one at a time", "k/s", [one.thousands_per_s for one in ours],
              None, "pread", [one.thousands_per_s for one in theirs])
    yield Row("  bytes fetched for each byte asked", "",
              [one["device_read_bytes"] / one["bytes"] for one in ours], at_most(1.1),
              "pread", [one["device_read_bytes"] / one["bytes"] for one in theirs])


def request_kib_between_islands(bench: Bench, block: int) -> float:
    size = 96 * MIB
    with driver(bench, OPTIONS) as vmio:
        vmio.do("read", "data", bytes=size, block=16 * KIB, stride=48 * KIB, no_readahead=1)
        requests, fetched = vmio.get("io.reads"), vmio.get("io.read_bytes")
        vmio.do("read", "data", bytes=size, block=block, check_all=1)
        return (vmio.get("io.read_bytes") - fetched) / (vmio.get("io.reads") - requests) / KIB


def run(bench: Bench) -> Iterator[Row]:
    make_file(bench, "data", SIZE)
    make_file(bench, "other", BUDGET)
    read(bench, OPTIONS, check_all=1)
    yield from sequential_rows(bench)
    yield from random_rows(bench)
    for block in (4 * KIB, 128 * KIB, MIB):
        yield Row(f"mean request, a third cached, {block // KIB} KiB calls", "KiB",
                  [request_kib_between_islands(bench, block)], at_least(256))
