"""What "vmio stat" estimates, against mounts of other budgets and a true LRU, and what that costs.

TRACES holds NAME.txt.xz, with one page number a line. Hit ratios leave first reads out. The cost is
perf's share of the processor time, of the reader and the mount together, in the estimates, the
policy and the activity log: an upper bound, since they cannot be turned off.
"""

import argparse
import lzma
import os
import random
import re
import shutil
import subprocess
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ..bench import KIB, MIB, Bench, BenchError, skip
from ..driver import KERNEL, driver, make_file
from ..mapping import PAGE
from ..mount import can_mount, counters, vmio_mount
from ..table import Row, Target, at_most

ROUNDS = 1
BUDGET_MIB = 32
POINTS_MIB = (16, BUDGET_MIB, 64, 128)
DATA = 512 * MIB
LOOP_BLOCK = 128 * KIB
LOOP_BLOCKS = 48 * MIB // LOOP_BLOCK
COST_BUDGETS = (16 * MIB, 64 * MIB, DATA)
COST_FILES = re.compile(r"curve\w*\.[ch]|(policy|ghosts|activity|estimate)\.c")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("traces", type=Path, metavar="TRACES", help="the directory of traces")
    parser.add_argument("--names", nargs="+", default=["oltp", "p3"], help="of the traces to use")
    parser.add_argument("--requests", type=int, default=150_000,
                        help="of each trace, and of Zipf (default %(default)s)")
    parser.add_argument("--cost-only", action="store_true", help="leave out the accuracy")


@dataclass(frozen=True)
class Replay:
    counters: dict[str, int]
    curve: dict[float, float]  # percent of hits by MiB


def replay(bench: Bench, budget_mib: int, block: int, numbers: Sequence[int]) -> Replay:
    """Only a loop gets read-ahead: the others' neighbours are not a disk's."""
    is_loop = list(numbers[:LOOP_BLOCKS]) == list(range(LOOP_BLOCKS)) and block == LOOP_BLOCK
    config = bench.scratch / "rules.ini"
    config.write_text("" if is_loop else "[data]\nrandom = yes\n")
    with vmio_mount(bench, f"ro,front=off,memory={budget_mib}M,config={config}") as mount:
        with (mount.path / "data").open("rb", buffering=0) as file:
            for number in numbers:
                if len(os.pread(file.fileno(), block, number * block)) != block:
                    raise BenchError(f"a trace has more than {DATA // block} different pages")
        plot = subprocess.check_output([bench.vmio, "stat", mount.path, "--curve"], text=True)
        points = re.findall(r"([\d.]+)M +([\d.]+)% \|", plot)
        return Replay(counters(bench, mount), {float(mib): float(hits) for mib, hits in points})


def lru_misses(capacity: int, numbers: Sequence[int]) -> int:
    cached: OrderedDict[int, None] = OrderedDict()
    misses = 0
    for number in numbers:
        misses += number not in cached
        cached[number] = None
        cached.move_to_end(number)
        if len(cached) > capacity:
            cached.popitem(last=False)
    return misses


def accuracy_rows(bench: Bench, name: str, block: int, numbers: Sequence[int]) -> Iterator[Row]:
    replays = {mib: replay(bench, mib, block, numbers) for mib in POINTS_MIB}
    own = replays[BUDGET_MIB]
    different = len(set(numbers))
    measured = {mib: 100 * (len(numbers) - other.counters["io.read_bytes"] / block)
                / (len(numbers) - different) for mib, other in replays.items()}
    for mib in POINTS_MIB:
        yield Row(f"{name}: expected of {mib} MiB", "% hits", [own.curve[mib]], None,
                  "measured", [measured[mib]])
    yield Row(f"{name}: worst error of the curve", "points",
              [max(abs(own.curve[mib] - measured[mib]) for mib in POINTS_MIB)], at_most(5))
    yield Row(f"{name}: error of the working set", "%",
              [100 * abs(own.counters["recent.working_set"] / block / different - 1)], at_most(15))
    recent = own.counters["recent.memory_bytes"] + own.counters["recent.source_bytes"]
    true_share = lru_misses(own.counters["memory.data"] // block, numbers) / len(numbers)
    yield Row(f"{name}: error for LRU", "points",
              [100 * abs(own.counters["recent.lru_bytes"] / recent - true_share)], at_most(5))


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
    report = subprocess.check_output(["perf", "report", "-q", "-i", samples, "--sort", "srcfile"],
                                     text=True)
    shares = [float(share) for share, source in re.findall(r"([\d.]+)% +(\S+)", report)
              if COST_FILES.fullmatch(source)]
    if not shares:
        raise BenchError("perf did not see the curve")
    return sum(shares)


def workloads(bench: Bench) -> Iterator[tuple[str, int, Sequence[int]]]:
    requests, chance = bench.arguments.requests, random.Random(1)
    blocks, pages = range(LOOP_BLOCKS), chance.sample(range(DATA // PAGE), DATA // PAGE)
    yield "loop of 48 MiB", LOOP_BLOCK, list(blocks) * 10
    yield "shuffled epochs of 48 MiB", LOOP_BLOCK, [
        number for _ in range(10) for number in chance.sample(blocks, LOOP_BLOCKS)]
    yield "Zipf 0.9", PAGE, chance.choices(
        pages, [(rank + 1) ** -0.9 for rank in range(len(pages))], k=requests)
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
    for budget in COST_BUDGETS:
        for block in (PAGE, MIB):
            yield Row(f"cost on hits of {block // KIB} KiB, memory={budget // MIB}M", "%",
                      [cost_percent(bench, budget, block) for _ in range(bench.rounds)],
                      Target("<", 2))
