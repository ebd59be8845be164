"""A mapped database of 108 + 72 MiB, pinned and updated at random while another file streams by.

There are 900 updates and 9,000 lookups a second. Requests and bytes are vmio's own counts, since
the kernel's cannot tell one file from another.
"""

import argparse
from collections.abc import Iterator
from functools import partial

from ..bench import KIB, MIB, Bench
from ..driver import KERNEL, make_file
from ..mapping import PAGE, answer_of
from ..table import Row, at_least, at_most, times_peer

ROUNDS = 1
OPTIONS = "memory=256M"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", default="100", help="of each run (default %(default)s)")


def run(bench: Bench) -> Iterator[Row]:
    for name, size_mib in (("hash", 108), ("index", 72), ("stream", 512)):
        make_file(bench, name, size_mib * MIB)
    serve, seconds = partial(answer_of, bench, "history"), bench.arguments.seconds
    nosync, autosync, kernel = bench.alternate(lambda: serve(OPTIONS, seconds, "nosync"),
                                               lambda: serve(OPTIONS, seconds),
                                               lambda: serve(KERNEL, seconds))

    for name, unit, figure in (("read for the tables", "bytes", "read_bytes"),
                               ("written", "bytes", "written_bytes"),
                               ("waits for write-back or memory", "", "waits")):
        yield Row(f"nosync: {name}", unit, [one[figure] for one in nosync], at_most(0))
    yield Row("nosync: the commit's mean request", "KiB",
              [one["commit1_bytes"] / one["commit1_writes"] / KIB for one in nosync], at_least(256))
    yield Row("nosync: a commit after ten updates", "pages",
              [one["commit2_bytes"] / PAGE for one in nosync], at_most(10))
    for name, ours, figure, target in (
            ("nosync: the commit", nosync, "commit1_s", None),
            ("nosync: longest lookup during it", nosync, "longest_lookup_s", None),
            ("nosync: median update", nosync, "median_s", None),
            ("nosync: 99.9th percentile of updates", nosync, "p999_s", None),
            ("without: median update", autosync, "median_s", None),
            ("without: 99.9th percentile of updates", autosync, "p999_s", times_peer(1, "<="))):
        yield Row(name, "µs", [one[figure] * 1e6 for one in ours], target,
                  "mmap", [one[figure] * 1e6 for one in kernel])
    yield Row("without: written before the commit", "MiB",
              [one["written_bytes"] / MIB for one in autosync])
