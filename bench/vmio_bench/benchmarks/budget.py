"""A budget that changes: halving 4 GiB under load, and with --guest, memory=auto.

A hot set is read before and after the cold data that fills the 4 GiB, which is a sparse file. In
the guest, a program takes 300 MiB of 512 from a full cache, and the loop of "cliff" runs in 208.
"""

import argparse
import mmap
import shlex
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..bench import GIB, KIB, MIB, Bench, BenchError, skip
from ..driver import KERNEL, driver, make_file
from ..guest import Script
from ..mount import can_mount, counters, vmio_mount
from ..table import Row, Target, at_least, at_most, times_peer
from .cliff import GUEST_MUST_WIN_MIB, GUEST_SIZES_MIB, plan_guest_loop

ROUNDS = 3
PARTS = ("halving", "auto", "cliff")
BUDGET = 4 * GIB
HOT = 256 * MIB
GUEST_DATA = 512 * MIB
GUEST_MOUNT = "/run/vmio"
MADV_POPULATE_WRITE = 23


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", choices=PARTS, help="measure one part")
    parser.add_argument("--kernel", choices=("6.1", "6.12"), default="6.12",
                        help="of the guest (default %(default)s)")
    parser.add_argument("--mount-options", default="memory=auto", metavar="OPTIONS",
                        help="of the mount in the guest (default %(default)s)")


@dataclass(frozen=True)
class Halving:
    seconds: float
    returned_bytes: int
    hot_percent: float


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE


def halve(bench: Bench) -> Halving:
    with (vmio_mount(bench, f"ro,front=off,memory={BUDGET}") as mount,
          driver(bench, KERNEL) as reader):
        hot = str(mount.path / "hot")
        reader.do("read", hot, bytes=HOT, block=MIB)
        subprocess.run(["dd", f"if={mount.path / 'cold'}", "of=/dev/null", "bs=1M", "status=none"],
                       check=True)
        reader.do("read", hot, bytes=HOT, block=MIB)
        resident, loaded = resident_bytes(mount.pid), counters(bench, mount)["io.read_bytes"]
        reader.do("read", hot, bytes=HOT, block=4 * KIB, count=100_000, order="random",
                  background=1)
        start = time.monotonic()
        subprocess.run([bench.vmio, "ctl", mount.path, f"memory={BUDGET // 2}"], check=True,
                       stdout=subprocess.DEVNULL)
        seconds = time.monotonic() - start
        returned = resident - resident_bytes(mount.pid)
        if not reader.do("wait")["was_running"]:
            raise BenchError("the load ended before the budget was halved")
        reader.do("read", hot, bytes=HOT, block=MIB, check_all=1)
        reloaded = counters(bench, mount)["io.read_bytes"] - loaded
        return Halving(seconds, returned, 100 * (1 - reloaded / HOT))


def taking_mib_per_s(advice: int) -> float:
    with mmap.mmap(-1, BUDGET // 2, mmap.MAP_PRIVATE) as memory:
        memory.madvise(advice)
        start = time.monotonic()
        memory.madvise(MADV_POPULATE_WRITE)
        return len(memory) / MIB / (time.monotonic() - start)


def halving_rows(bench: Bench) -> Iterator[Row]:
    make_file(bench, "hot", HOT)
    with (bench.scratch / "cold").open("wb") as cold:
        cold.truncate(BUDGET)
    ours, small, huge = [], [], []
    for _ in range(bench.rounds):
        ours.append(halve(bench))
        small.append(taking_mib_per_s(mmap.MADV_NOHUGEPAGE))
        huge.append(taking_mib_per_s(mmap.MADV_HUGEPAGE))
    yield Row("halving 4 GiB under load", "s", [one.seconds for one in ours], Target("<", 2))
    yield Row("  returned to the system", "MiB", [one.returned_bytes / MIB for one in ours])
    yield Row("  of the hot set, kept", "%", [one.hot_percent for one in ours], at_least(99))
    for pages, theirs in (("4 KiB", small), ("huge", huge)):
        yield Row(f"giving back, against taking {pages} pages", "MiB/s",
                  [one.returned_bytes / MIB / one.seconds for one in ours], None, "program", theirs)


def guest_script(bench: Bench) -> Script:
    """Its disk holds the file "data". Filling it out here is much faster than in the guest."""
    script = Script(bench)
    if not script.disk.exists():
        make_file(bench, "data", GUEST_DATA)
        files = bench.scratch / "guest"
        files.mkdir()
        (bench.scratch / "data").rename(files / "data")
        subprocess.run(["mkfs.ext4", "-q", "-E", "lazy_itable_init=0,lazy_journal_init=0", "-d",
                        files, script.disk, "1G"], check=True, stdout=subprocess.DEVNULL)
    script.shell(f"mkdir {GUEST_MOUNT}")
    return script


def plan_mount(script: Script) -> None:
    script.shell(shlex.join([script.bench.vmio, "mount", "/mnt", GUEST_MOUNT, "-o",
                             f"ro,{script.bench.arguments.mount_options}"]))


def plan_answer(script: Script, label: str, command: str) -> None:
    script.lines.append(command)
    script.labels.append(label)


def auto_rows(bench: Bench) -> Iterator[Row]:
    script = guest_script(bench)
    stream = f"dd if={GUEST_MOUNT}/data of=/dev/null bs=1M status=none"
    cached = (f"{shlex.quote(bench.vmio)} stat {GUEST_MOUNT} --prometheus | "
              "awk '/^vmio_memory_data[{]/ { print \"bytes=\" $2 }'")
    plan_answer(script, "available", "awk '/MemAvailable/ { print \"kib=\" $2 }' /proc/meminfo")
    plan_mount(script)
    script.shell(stream)
    plan_answer(script, "at first", cached)
    for _ in range(bench.rounds):
        script.shell("dd if=/dev/zero of=/dev/null bs=300M count=1 status=none || true")
        plan_answer(script, "just after a program took 300 MiB", cached)
        script.shell(f"sleep 3; {stream}")
        plan_answer(script, "after the next pass", cached)
    plan_answer(script, "killed", "awk '/^oom_kill / { print \"count=\" $2 }' /proc/vmstat")
    answers = script.run(ram="512M", kernel=bench.arguments.kernel)

    available = answers["available"][0]["kib"] * KIB
    for label, target in (("at first", at_least(75)), ("just after a program took 300 MiB", None),
                          ("after the next pass", at_least(75))):
        yield Row(f"cached {label}", "% free",
                  [100 * one["bytes"] / available for one in answers[label]], target)
    yield Row("processes killed", "", [answers["killed"][0]["count"]], at_most(0))


def cliff_rows(bench: Bench) -> Iterator[Row]:
    script = guest_script(bench)
    plan_guest_loop(script, "Linux", "data", "dd")
    plan_mount(script)
    plan_guest_loop(script, "vmio", f"{GUEST_MOUNT}/data", "dd")
    answers = script.run(ram="208M", kernel=bench.arguments.kernel)

    for size in GUEST_SIZES_MIB:
        ours, theirs = ([one["device_read_bytes"] / MIB for one in answers[f"{label} dd {size}"]]
                        for label in ("vmio", "Linux"))
        must_win = size >= GUEST_MUST_WIN_MIB and bench.arguments.kernel == "6.12"
        yield Row(f"208 MiB machine, loop of {size} MiB: from the device", "MiB", ours,
                  times_peer(2 / 3, "<=") if must_win else at_most(min(theirs) + size / 10),
                  "Linux", theirs)


def run(bench: Bench) -> Iterator[Row]:
    parts = [bench.arguments.only] if bench.arguments.only else PARTS
    if "halving" in parts and can_mount():
        yield from halving_rows(bench)
    for part, rows in (("auto", auto_rows), ("cliff", cliff_rows)):
        if part in parts and bench.use_guest:
            yield from rows(bench)
        elif part in parts:
            skip(part, "it needs --guest")
