"""How long calls hold the cache's lock, and how long a miss waits behind work on a large file.

The time for which a call holds the lock bounds what any number of cores could do.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Iterator

from ..bench import MIB, Bench
from ..driver import Answer
from ..table import Row, at_least, at_most

ROUNDS = 3
LONGEST_WAIT_MS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mib", type=int, default=8192,
                        help="the cached file's size, which takes as much memory "
                             "(default %(default)s)")


def answers(bench: Bench, *arguments: str) -> list[Answer]:
    def once() -> Answer:
        with tempfile.TemporaryDirectory(dir=bench.scratch) as directory:
            return Answer(subprocess.check_output([bench.program("lock"), *arguments],
                                                  cwd=directory, text=True))
    return bench.alternate(once)[0]


def run(bench: Bench) -> Iterator[Row]:
    costs = answers(bench, "costs")
    for call, large_target, small_target in (("miss", at_least(20), at_least(1)),
                                             ("write", None, None)):
        large, small = ([one[f"{size}_{call}"] for one in costs] for size in ("large", "small"))
        yield Row(f"a sequential 1 MiB {call} holds the lock", "ns", large)
        yield Row("  so all cores together do at most", "GB/s", [MIB / ns for ns in large],
                  large_target)
        yield Row(f"a random 4 KiB {call} holds the lock", "ns", small)
        yield Row("  so all cores together do at most", "M/s", [1000 / ns for ns in small],
                  small_target)

    stalls = answers(bench, "stalls", str(bench.arguments.mib))
    for action in stalls[0]:
        yield Row(f"the longest miss beside: {action.replace('_', ' ')}", "ms",
                  [one[action] for one in stalls], at_most(LONGEST_WAIT_MS))
