"""Ten ripgrep passes over a source tree of 1.4 times the memory, on a disk of 50 MB/s.

It runs in the guest: under `vmio run --data`, through a mount, and without vmio. So the budget
comes out of the same memory.
"""

import argparse
import random
import shlex
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..bench import KIB, MIB, Bench, skip
from ..guest import Script
from ..table import Row, times_peer

ROUNDS = 1
DISK_BYTES_PER_S = 50_000_000
PASSES = 10
FILES_IN_DIRECTORY = 20
NEEDLE = "needle_in_the_tree"
TIMEOUT_S = 7200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mount-options", default="memory=auto", metavar="OPTIONS",
                        help="default: %(default)s")
    parser.add_argument("--ram", type=int, default=256, metavar="MIB",
                        help="of the guest; the run takes about an hour for each 512")
    parser.add_argument("--kernel", choices=("6.1", "6.12"), default="6.12")
    parser.add_argument("--ways", nargs="+", choices=("run", "mount"), default=("run", "mount"))


def make_tree(root: Path, tree_bytes: int) -> int:
    """Sizes as in a large C project, with a mean of 20 KiB. Returns how many have the needle."""
    rng = random.Random(1)
    text = "".join(f"    int value{rng.getrandbits(24)} = compute({line});\n"
                   for line in range(40000)).encode()
    used, number, needles = 0, 0, 0
    while used < tree_bytes:
        directory = root / str(number // 1000) / str(number // FILES_IN_DIRECTORY)
        directory.mkdir(parents=True, exist_ok=True)
        size = min(int(8 * KIB * rng.lognormvariate(0, 1.35)), MIB)
        has_needle = number % 100 == 0
        (directory / f"{number}.c").write_bytes(text[:size] + NEEDLE.encode() * has_needle)
        used += -(-size // (4 * KIB)) * 4 * KIB
        number, needles = number + 1, needles + has_needle
    return needles


def passes_mib(bench: Bench, needles: int, way: str) -> list[float]:
    script = Script(bench)
    root = "/run/vmio" if way == "mount" else "/mnt"
    prefix = ""
    if way == "mount":
        script.shell(f"mkdir {root}")
        script.shell(shlex.join([bench.vmio, "mount", "/mnt", root, "-o",
                                 bench.arguments.mount_options]))
    elif way == "run":
        prefix = f"{bench.vmio} run --data /mnt/tree --"  # each search is a job of its own
    for _ in range(PASSES):
        script.count_reads(
            "pass", f"[ $({prefix} rg -j2 -l {NEEDLE} {root}/tree | wc -l) -eq {needles} ]")
    if way == "mount":
        script.shell(shlex.join([bench.vmio, "umount", root]))
    answers = script.run(ram=f"{bench.arguments.ram}M", bps=DISK_BYTES_PER_S, cpus=1,
                         kernel=bench.arguments.kernel, timeout=TIMEOUT_S)
    return [answer["device_read_bytes"] / MIB for answer in answers["pass"]]


def run(bench: Bench) -> Iterator[Row]:
    if not bench.use_guest:
        skip("everything", "it needs --guest")
        return
    needles = make_tree(bench.scratch / "root" / "tree", bench.arguments.ram * MIB * 14 // 10)
    subprocess.run(["mkfs.ext4", "-q", "-d", bench.scratch / "root", Script(bench).disk,
                    f"{4 * bench.arguments.ram}M"],
                   check=True, stdout=subprocess.DEVNULL)
    ways = bench.arguments.ways
    *all_ours, theirs = bench.alternate(*(partial(passes_mib, bench, needles, way)
                                          for way in (*ways, "Linux")))
    for way, ours in zip(ways, all_ours):
        yield Row(f"{way}: from the device, {PASSES} passes", "MiB", [sum(one) for one in ours],
                  times_peer(0.5, "<=") if way == "mount" else None,
                  "Linux", [sum(one) for one in theirs])
        yield Row("  the last pass", "MiB", [one[-1] for one in ours],
                  times_peer(0.68, "<=") if way == "run" else None,
                  "Linux", [one[-1] for one in theirs])
