"""What "vmio stat --curve" expects of other budgets, against mounts that have them, and its cost.

TRACES holds NAME.txt.xz, with one page number a line. The cost is perf's share of the processor
time, of the reader and the mount together, in the curve, the policy and the activity log: an upper
bound, since the curve cannot be turned off.
"""

import argparse
import lzma
import os
import random
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from ..bench import KIB, MIB, Bench, BenchError, skip
from ..driver import KERNEL, driver, make_file
from ..mapping import PAGE
from ..mount import can_mount, counters, vmio_mount
from ..table import Row, Target, at_most

ROUNDS = 1
BUDGET_MIB = 32
POINTS_MIB = {0: 8, 2: 16, 4: BUDGET_MIB, 6: 64, 8: 128}  # by the line of the plot
DATA = 512 * MIB
LOOP_BLOCK = 128 * KIB
CURVE_SYMBOLS = ("curve_", "policy_", "activity_serve")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("traces", type=Path, metavar="TRACES", help="the directory of traces")
    parser.add_argument("--names", nargs="+", default=["oltp", "p3"], help="of the traces to use")
    parser.add_argument("--requests", type=int, default=150_000,
                        help="of each trace, and of Zipf (default %(default)s)")
    parser.add_argument("--cost-only", action="store_true", help="leave out the accuracy")


def replay(bench: Bench, budget_mib: int, block: int,
           numbers: Sequence[int]) -> tuple[float, list[float]]:
    """The measured hit ratio, and the curve. A trace's neighbours are not a disk's."""
    config = bench.scratch / "rules.ini"
    config.write_text("[data]\nrandom = yes\n" if block == PAGE else "")
    with vmio_mount(bench, f"ro,front=off,memory={budget_mib}M,config={config}") as mount:
        with (mount.path / "data").open("rb", buffering=0) as file:
            for number in numbers:
                if len(os.pread(file.fileno(), block, number * block)) != block:
                    raise BenchError(f"a trace has more than {DATA // block} different pages")
        plot = subprocess.check_output([bench.vmio, "stat", mount.path, "--curve"], text=True)
        return (100 * (1 - counters(bench, mount)["io.read_bytes"] / block / len(numbers)),
                [float(percent) for percent in re.findall(r"([\d.]+)% \|", plot)])


def accuracy_rows(bench: Bench, name: str, block: int, numbers: Sequence[int]) -> Iterator[Row]:
    replays = {mib: replay(bench, mib, block, numbers) for mib in POINTS_MIB.values()}
    curve = replays[BUDGET_MIB][1]
    for point, mib in POINTS_MIB.items():
        yield Row(f"{name}: expected of {mib} MiB", "% hits", [curve[point]], None,
                  "measured", [replays[mib][0]])
    yield Row(f"{name}: worst error", "points",
              [max(abs(curve[point] - replays[mib][0]) for point, mib in POINTS_MIB.items())],
              at_most(5))


def cost_percent(bench: Bench, budget: int, block: int) -> float:
    samples, size = bench.scratch / "perf.data", budget * 3 // 4
    with (vmio_mount(bench, f"ro,front=off,memory={budget}") as mount,
          driver(bench, KERNEL) as reader):
        name = str(mount.path / "data")
        reader.do("read", name, bytes=size)
        with subprocess.Popen(["perf", "record", "-q", "-e", "cpu-clock", "-o", samples, "-p",
                               f"{mount.pid},{reader.process.pid}", "sleep", "3"]) as perf:
            while perf.poll() is None:
                reader.do("read", name, bytes=size, block=block, count=1000, order="random",
                          seed=random.getrandbits(32))
    report = subprocess.check_output(["perf", "report", "-q", "-i", samples, "--sort", "symbol"],
                                     text=True)
    shares = [float(share) for share, symbol in re.findall(r"([\d.]+)% +\[.\] (\S+)", report)
              if symbol.startswith(CURVE_SYMBOLS)]
    if not shares:
        raise BenchError("perf did not see the curve")
    return sum(shares)


def workloads(bench: Bench) -> Iterator[tuple[str, int, Sequence[int]]]:
    requests, pages = bench.arguments.requests, range(DATA // PAGE)
    yield "loop of 48 MiB", LOOP_BLOCK, list(range(48 * MIB // LOOP_BLOCK)) * 10
    yield "Zipf 0.9", PAGE, random.Random(1).choices(
        pages, [(rank + 1) ** -0.9 for rank in pages], k=requests)
    for name in bench.arguments.names:
        with lzma.open(bench.arguments.traces / f"{name}.txt.xz") as trace:
            yield name, PAGE, list(map(int, islice(trace, requests)))


def run(bench: Bench) -> Iterator[Row]:
    if not can_mount():
        return
    make_file(bench, "data", DATA)
    if not bench.arguments.cost_only:
        for workload in workloads(bench):
            yield from accuracy_rows(bench, *workload)
    if not shutil.which("perf"):
        skip("the cost", "it needs perf")
        return
    for budget in (BUDGET_MIB * MIB, DATA):
        for block in (PAGE, MIB):
            yield Row(f"cost on hits of {block // KIB} KiB, memory={budget // MIB}M", "%",
                      [cost_percent(bench, budget, block) for _ in range(bench.rounds)],
                      Target("<", 2))
