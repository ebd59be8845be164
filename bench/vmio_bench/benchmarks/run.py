"""A plain program that loops over a mapped file, with and without `vmio run`.

A pass checks one word of every cache line. With --guest the loop also runs on a machine that has
too little memory for the file.
"""

import resource
import shlex
import subprocess
import time
from collections.abc import Iterator

from ..bench import GIB, MIB, Bench, skip
from ..driver import KERNEL, job, make_file
from ..guest import Script
from ..mapping import LINE, PAGE, cold_pass, mapping, percent_read, speeds
from ..table import Row, at_most, times_peer

SIZE = GIB
STARTS = 50
GUEST_RAM = "256M"
GUEST_BUDGET = 160 * MIB
GUEST_SIZE = GUEST_BUDGET * 5 // 4


def launcher(bench: Bench, budget: int) -> list[str]:
    return [bench.vmio, "run", "-o", f"memory={budget}", "--"]


def loop_rows(bench: Bench) -> Iterator[Row]:
    with mapping(bench, KERNEL, SIZE, launcher(bench, SIZE * 4 // 5)) as served:
        for _ in range(2):
            served.touch(LINE)
        ours, theirs = bench.alternate(lambda: served.touch(LINE),
                                       lambda: cold_pass(bench, SIZE, step=LINE))
    yield Row("1.25 times the budget: read in the worst pass", "%",
              [max(map(percent_read, ours))], at_most(30))
    yield Row("  time of a pass", "s", [one["seconds"] for one in ours], times_peer(0.5, "<="),
              "cold mmap", [one["seconds"] for one in theirs])


def fitting_row(bench: Bench) -> Row:
    with (mapping(bench, KERNEL, SIZE, launcher(bench, SIZE * 5 // 4)) as served,
          mapping(bench, KERNEL, SIZE) as plain):
        served.touch(LINE)
        plain.touch(LINE)
        ours, theirs = bench.alternate(lambda: served.touch(LINE), lambda: plain.touch(LINE))
    return Row("a file that fits, warm", "MiB/s", speeds(ours), times_peer(0.95),
               "mmap", speeds(theirs))


def start_ms(*command: str) -> float:
    began = time.perf_counter()
    for _ in range(STARTS):
        subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
    return (time.perf_counter() - began) / STARTS * 1000


def start_rows(bench: Bench) -> Iterator[Row]:
    for limit in (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]):
        limited = ("prlimit", f"--nofile={limit}")
        ours, theirs = bench.alternate(lambda: start_ms(*limited, *launcher(bench, SIZE), "true"),
                                       lambda: start_ms(*limited, "true"))
        yield Row(f"added to a start, with a limit of {limit} descriptors", "ms",
                  [own - other for own, other in zip(ours, theirs)], at_most(5))


def guest_row(bench: Bench, kernel: str) -> Row:
    script = Script(bench)
    script.drive(KERNEL, ("", job("write", "data", bytes=GUEST_SIZE, sync=1)))
    touch = job("touch", bytes=GUEST_SIZE, block=PAGE)
    jobs = [job("map", "data", bytes=GUEST_SIZE), *[touch] * (2 + bench.rounds)]
    for label, prefix in (("Linux", ["env"]), ("vmio", launcher(bench, GUEST_BUDGET))):
        script.shell("sync; echo 3 >/proc/sys/vm/drop_caches")
        program = shlex.join([*prefix, bench.program("map-driver"), KERNEL])
        script.lines.append(f"printf '%s\\n' {shlex.join(jobs)} | {program}")
        script.labels += [""] * 4 + [label] * bench.rounds
    answers = script.run(ram=GUEST_RAM, kernel=kernel)
    return Row(f"{GUEST_SIZE // MIB} MiB on {kernel} with {GUEST_RAM} in all: read in a pass", "%",
               [percent_read(one) for one in answers["vmio"]], at_most(30),
               "Linux", [percent_read(one) for one in answers["Linux"]])


def run(bench: Bench) -> Iterator[Row]:
    make_file(bench, "data", SIZE)
    yield from loop_rows(bench)
    yield fitting_row(bench)
    yield from start_rows(bench)
    if not bench.use_guest:
        skip("the machine with too little memory", "it needs --guest")
        return
    for kernel in ("6.1", "6.12"):
        yield guest_row(bench, kernel)
