"""The engine's replacement policy on recorded traces, against other policies' hit ratios.

TRACES holds NAME.txt.xz, with one page number a line, and reference.tsv, with the columns trace,
capacity and one for each policy.
"""

import argparse
import csv
import lzma
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from statistics import mean

from ..bench import Bench
from ..table import Row, times_peer

ROUNDS = 1  # a replay is deterministic
NOT_RIVALS = {"trace", "capacity", "OPT", "TailWatch"}  # the optimum, and our own policy's model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("traces", type=Path, metavar="TRACES", help="the directory of traces")


@cache
def requests(trace: Path) -> bytes:
    return lzma.decompress(trace.read_bytes())


def hit_percent(bench: Bench, case: dict[str, str]) -> float:
    trace = requests(bench.arguments.traces / f"{case['trace']}.txt.xz")
    return 100 * float(subprocess.check_output([bench.program("replay"), case["capacity"]],
                                               input=trace))


def run(bench: Bench) -> Iterator[Row]:
    with (bench.arguments.traces / "reference.tsv").open() as file:
        cases = list(csv.DictReader(file, delimiter="\t"))
    rivals = {name: [100 * float(case[name]) for case in cases]
              for name in cases[0] if name not in NOT_RIVALS}
    ours = []
    for i, case in enumerate(cases):
        ours.append(hit_percent(bench, case))
        best, name = max((percents[i], name) for name, percents in rivals.items())
        yield Row(f"{case['trace']}, {case['capacity']} pages, against the best rival", "% hits",
                  ours[-1:], None, name, [best])
    for name, percents in rivals.items():
        yield Row("mean", "% hits", [mean(ours)], times_peer(1), name, [mean(percents)])
