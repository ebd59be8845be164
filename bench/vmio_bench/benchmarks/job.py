"""An unchanged training job under `vmio run --data`, with memory=auto, against plain Linux.

On this machine the data fits, which shows what vmio costs. With --guest it does not: the rows give
the bytes from the device in an epoch, from the third on, on a machine with 256 MiB in all.
"""

import argparse
import re
import shlex
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import mean, median

from ..bench import GIB, KIB, MIB, Bench, skip
from ..driver import Answer, make_file, make_files
from ..guest import DISK_STAT, Script
from ..table import Row, at_least, at_most, times_peer

RECORD = 64 * KIB
GUEST_RAM = "256M"
GUEST_DATA = 448 * MIB
GUEST_TIMEOUT_S = 3600
SMALL_FILE = 16 * KIB
SMALL_FILES = 20_000
STARTS = 50
MANY_FILES = 1_000_000


@dataclass(frozen=True)
class Case:
    way: str  # this and the order are those of bench/epochs.c
    order: str
    percent: int  # of the available memory
    workers: int
    target: float

    def __str__(self) -> str:
        return f"{self.way}, {self.order}, {self.percent}%, {self.workers} worker(s)"

    @property
    def epochs(self) -> int:
        return 8 if self.order == "moving" else 4


def cases() -> Iterator[Case]:
    for workers in (1, 3):
        for in_order, scattered in (("files", "files"), ("mapped", "advised")):
            yield Case(in_order, "fixed", 115, workers, 0.3)
            yield Case(in_order, "fixed", 230, workers, 0.75)
            yield Case(scattered, "shuffled", 230, workers, 0.75)
            yield Case(scattered, "shuffled", 115, workers, 1.2)
            yield Case(scattered, "zipf", 230, workers, 1.2)
            yield Case(in_order, "moving", 70, workers, 1.2)
            yield Case(in_order, "shuffled", 80, workers, 1.2)
        yield Case("private", "fixed", 115, workers, 0.3)
        yield Case("mapped", "shuffled", 230, workers, 0.4)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", default="", metavar="REGEX",
                        help="the rows to measure: host, scale, or the name of a guest's row")


def launcher(bench: Bench, *flags: str) -> list[str]:
    return [bench.vmio, "run", "--data", ".", *flags, "--"]


def epochs(bench: Bench, prefix: list[str], *arguments: int | str) -> list[Answer]:
    output = subprocess.check_output([*prefix, bench.program("epochs"), *map(str, arguments)],
                                     cwd=bench.scratch, text=True)
    return [Answer(line) for line in output.splitlines()]


def speed_row(bench: Bench, name: str, target: float, way: str, records: int, size: int,
              count: int) -> Row:
    def speed(prefix: list[str]) -> float:
        return median(one.mib_per_s
                      for one in epochs(bench, prefix, way, "fixed", records, size, 1, count))

    speed([])
    ours, theirs = bench.alternate(lambda: speed(launcher(bench)), lambda: speed([]))
    return Row(f"cached {name}", "MiB/s", ours, times_peer(target), "Linux", theirs)


def start_rows(bench: Bench) -> Iterator[Row]:
    def start_ms(*command: str) -> float:
        """With a pause, since a governor ends a moment after its job."""
        total = 0.0
        for _ in range(STARTS):
            began = time.perf_counter()
            subprocess.run(command, check=True, cwd=empty, stderr=subprocess.DEVNULL)
            total += time.perf_counter() - began
            time.sleep(0.002)
        return total / STARTS * 1000

    def process_ms(*prefix: str) -> float:
        began = time.perf_counter()
        subprocess.run([*prefix, "sh", "-c", "/bin/true; " * 10 * STARTS], check=True, cwd=empty,
                       stderr=subprocess.DEVNULL)
        return (time.perf_counter() - began) / (10 * STARTS) * 1000

    empty = bench.scratch / "empty"
    empty.mkdir()
    ours, theirs = bench.alternate(lambda: start_ms(*launcher(bench), "true"),
                                   lambda: start_ms("true"))
    yield Row("added to the start of a job", "ms", [a - b for a, b in zip(ours, theirs)],
              at_most(3))
    ours, theirs = bench.alternate(lambda: process_ms(*launcher(bench)), process_ms)
    yield Row("added to each process", "ms", [a - b for a, b in zip(ours, theirs)], at_most(1))


def host_rows(bench: Bench) -> Iterator[Row]:
    make_file(bench, "data", GIB)
    make_files(bench, "small", SMALL_FILES, SMALL_FILE)
    yield speed_row(bench, "files of 16 KiB", 0.93, "files", SMALL_FILES, SMALL_FILE, 15)
    yield speed_row(bench, "file, in calls of 1 MiB", 0.97, "read", GIB // MIB, MIB, 5)
    yield speed_row(bench, "mapping", 0.97, "mapped", GIB // RECORD, RECORD, 100)
    yield from start_rows(bench)


# Prints how much the governor has heard of, and its own memory. A first use is a hit if the search
# for cached pages gets there before the scanner.
MEASURED_JOB = """
"$@" || exit
"$0" ctl @$$ read.hit_bytes read.miss_bytes |
    awk '{ sum += $3 } END { printf "heard=%.0f\\n", sum }'
channel=${VMIO_RUN_CHANNEL##* }
awk '/^Rss(Anon|Shmem)/ { sum += $2 } END { print "memory=" sum * 1024 }' ${channel%/fd/*}/status
"""
TOUCH_HUGE = """import mmap, os, time
huge = mmap.mmap(os.open("huge", os.O_RDONLY), 0, prot=mmap.PROT_READ)
huge.madvise(mmap.MADV_RANDOM)
for offset in range(0, len(huge), 1 << 25):
    huge[offset:offset + 65536:4096]
time.sleep(3)
"""


def scale_rows(bench: Bench, name: str, budget: int, files: int, used: int,
               *command: str) -> Iterator[Row]:
    answer = Answer(subprocess.check_output(
        [*launcher(bench, "-o", f"memory={budget}"), "sh", "-c", MEASURED_JOB, bench.vmio,
         *command], cwd=bench.scratch / "scale", text=True))
    yield Row(f"{name}: heard of", "%", [100 * answer["heard"] / used], at_least(99))
    yield Row("  the governor's memory", "MiB", [answer["memory"] / MIB],
              at_most((budget / 100 + 100 * files) / MIB))


def all_scale_rows(bench: Bench) -> Iterator[Row]:
    """The files are holes, so that they take no room on the disk."""
    root = bench.scratch / "scale"
    root.mkdir()
    with (root / "huge").open("wb") as huge:
        huge.truncate(1 << 40)
    yield from scale_rows(bench, "2 GiB of a 1 TiB mapping", GIB, 1, 2 * GIB,
                          "python3", "-c", TOUCH_HUGE)
    (root / "huge").unlink()
    for number in range(MANY_FILES):
        directory = root / str(number // 1000)
        if number % 1000 == 0:
            directory.mkdir()
        with (directory / f"{number:07}.jpg").open("wb") as file:
            file.truncate(4 * KIB)
    yield from scale_rows(bench, "a million files of 4 KiB", GIB, MANY_FILES, MANY_FILES * 4 * KIB,
                          "sh", "-c", "find . -type f -exec cat {} + >/dev/null")


def make_guest_disk(bench: Bench) -> None:
    root = bench.scratch / "root"
    root.mkdir()
    inside = Bench(bench.build, root, bench.rounds, bench.use_guest, bench.arguments)
    make_file(inside, "data", GUEST_DATA)
    make_files(inside, "small", GUEST_DATA // RECORD, RECORD)
    subprocess.run(["mkfs.ext4", "-q", "-d", root, Script(bench).disk, f"{3 * GUEST_DATA // KIB}k"],
                   check=True, stdout=subprocess.DEVNULL)


def guest_rows(bench: Bench, kernel: str, chosen: list[Case]) -> Iterator[Row]:
    script = Script(bench)
    script.shell(f"{bench.vmio} --version; echo 3 >/proc/sys/vm/drop_caches")
    script.lines.append("read -r _ available _ < <(grep MemAvailable /proc/meminfo)")
    for case in chosen:
        records = f"$((available * {case.percent} / {100 * RECORD // KIB}))"
        for label, prefix in (("vmio", launcher(bench)), ("Linux", ["env"])):
            script.shell("sleep 0.5; echo 3 >/proc/sys/vm/drop_caches")
            script.lines.append(f"{shlex.join([*prefix, bench.program('epochs')])} {case.way} "
                                f"{case.order} {records} {RECORD} {case.workers} {case.epochs} "
                                f"{DISK_STAT}")
            script.labels += [""] * 2 + [f"{label} {case}"] * (case.epochs - 2)
    answers = script.run(ram=GUEST_RAM, cpus=1, kernel=kernel, timeout=GUEST_TIMEOUT_S)
    for case in chosen:
        # A mebibyte is added to each, so that two zeros have a ratio.
        ours, theirs = ([1 + mean(one["device_read_bytes"] / MIB
                                  for one in answers[f"{label} {case}"])]
                        for label in ("vmio", "Linux"))
        yield Row(f"{kernel}: {case}", "MiB", ours, times_peer(case.target, "<="), "Linux", theirs)


def run(bench: Bench) -> Iterator[Row]:
    def is_chosen(name: str) -> bool:
        return bool(re.search(bench.arguments.only, name))

    if is_chosen("host"):
        yield from host_rows(bench)
    if is_chosen("scale"):
        yield from all_scale_rows(bench)
    if not bench.use_guest:
        skip("the machine with too little memory", "it needs --guest")
        return
    make_guest_disk(bench)
    for kernel in ("6.1", "6.12"):
        if chosen := [case for case in cases() if is_chosen(f"{kernel}: {case}")]:
            yield from guest_rows(bench, kernel, chosen)
