"""What a media scan asks of the disks, after four budgets have been copied in and read back.

The mounts and rules are those of the recipe for a NAS, with a smaller budget. The disks are ext4
images. Before each scan the kernel drops their names, their blocks and their files' pages.
"""

import os
import random
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from ..bench import KIB, MIB, ROOT, Bench, BenchError
from ..image import can_mount_images, device_reads, kept_image, mounted
from ..mount import Mount, can_mount, counters, served
from ..table import Row, at_most

ROUNDS = 1
BUDGET_MIB = 96
FILMS = 80
FILM_BYTES = 2 * MIB
NEW_FILMS = 4
END_BYTES = 64 * KIB
ABSENT_NAMES = (".ignore", "theme.mp3", "backdrop.png")
REST_S = 2.5  # the daemon's chores are a second apart
TIMEOUT_S = 120


def recipe() -> tuple[str, list[str]]:
    """Its rules, and the options of each of its mounts."""
    text = (ROOT / "docs/recipes.md").read_text().split("## A NAS")[1].split("\n## ")[0]
    return (text.split("```ini\n")[1].split("```")[0],
            re.findall(r" -o memory=\w+,(\S+),config=", text))


def add_film(root: Path, number: int, size: int) -> None:
    directory = root / "films" / f"film {number}"
    directory.mkdir(parents=True)
    rng = random.Random(number)
    for name, length in ("film.mkv", size), ("film.nfo", 2000), ("cover.jpg", 60 * KIB):
        (directory / name).write_bytes(rng.randbytes(length))


def scan(root: Path) -> dict[str, int]:
    """Returns a hash of what it has read of each file."""
    seen = {}
    for directory, _, names in os.walk(root / "films"):
        if any(Path(directory, name).exists() for name in ABSENT_NAMES):
            raise BenchError("an absent name was found")
        for path in (Path(directory, name) for name in names):
            size = path.stat().st_size
            with path.open("rb", buffering=0) as file:
                ends = file.read(END_BYTES), os.pread(file.fileno(), END_BYTES,
                                                      max(size - END_BYTES, 0))
            seen[str(path.relative_to(root))] = hash(ends)
    return seen


def drop_caches(disks: list[Path], views: list[Path]) -> None:
    """A remount drops the names of one file system. FUSE takes one only by the older call."""
    for top in *views, *disks:
        subprocess.run(["sync", "--file-system", top], check=True)
        for path in top.glob("films/*/*"):
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    for top in *views, *disks:
        subprocess.run(["mount", "-i", "-o", "remount", top], check=True,
                       env={**os.environ, "LIBMOUNT_FORCE_MOUNT2": "always"})
    for disk in disks:
        number = disk.stat().st_dev
        device = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
        subprocess.run(["blockdev", "--flushbufs", f"/dev/{device.name}"], check=True)


def await_rules(bench: Bench, mount: Mount) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while counters(bench, mount)["rules.busy"]:
        if time.monotonic() > deadline:
            raise BenchError("the rules were never applied")
        time.sleep(0.1)
    if counters(bench, mount)["rules.errors"]:
        raise BenchError("the pins do not fit")


def scan_row(bench: Bench, name: str, disk_count: int, options: str) -> Row:
    with ExitStack() as stack:
        disks = []
        for index in range(disk_count):
            image = kept_image(bench.scratch / f"disk{index}.img", "1G", 4096, lambda path: None)
            stack.callback(image.unlink)
            disks.append(stack.enter_context(mounted(image)))
        for number in range(FILMS):
            add_film(disks[number % disk_count], number, FILM_BYTES)
        source, views = disks[0], []
        if disk_count > 1:
            source = stack.enter_context(served(
                ["mergerfs", "-f", "-o", "allow_other,minfreespace=0",
                 ":".join(map(str, disks))])).path
            views = [source]
        options = f"memory={BUDGET_MIB}M,{options},config={bench.scratch}/nas.ini"
        mount = stack.enter_context(served([bench.vmio, "mount", "-f", "-o", options, str(source)]))
        await_rules(bench, mount)

        for number in range(FILMS, FILMS + NEW_FILMS):
            add_film(mount.path, number, 4 * BUDGET_MIB * MIB // NEW_FILMS)
        subprocess.run([bench.vmio, "sync", mount.path], check=True)
        for number in range(FILMS, FILMS + NEW_FILMS):
            with (mount.path / f"films/film {number}/film.mkv").open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                while file.read(MIB):
                    pass
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        time.sleep(REST_S)

        requests, results = [], []
        for root in mount.path, source:
            drop_caches(disks, views)
            before = sum(map(device_reads, disks))
            results.append(scan(root))
            requests.append(sum(map(device_reads, disks)) - before)
    if results[0] != results[1] or len(results[0]) != 3 * (FILMS + NEW_FILMS):
        raise BenchError("the scan saw other files")
    return Row(f"a media scan: {name}", "reads", requests[:1], at_most(0), "source", requests[1:])


def run(bench: Bench) -> Iterator[Row]:
    if not shutil.which("mergerfs"):
        raise BenchError("mergerfs is not installed")
    if not can_mount() or not can_mount_images("the scans"):
        return
    rules, (disk, own_pool, shared_pool) = recipe()
    (bench.scratch / "nas.ini").write_text(rules)
    yield scan_row(bench, "one disk", 1, disk)
    yield scan_row(bench, "a pool, coherence=exclusive", 2, own_pool)
    yield scan_row(bench, "a pool, ttl=forever", 2, shared_pool)
