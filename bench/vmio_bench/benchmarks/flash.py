"""A writer on a device that takes 4 MB/s. All but the flusher's wake-ups need --guest.

Unwritten data is what the calls have accepted less what the device has completed, after each call.
"""

from collections.abc import Iterator

from ..bench import KIB, MIB, Bench, BenchError, skip
from ..driver import KERNEL, Answer, driver, job
from ..guest import DISK_STAT, Script
from ..table import Row, at_least, at_most, times_peer

DEVICE_BYTES_PER_S = 4_000_000
OPTIONS = "memory=512M"
SMALL_OPTIONS = "memory=1M,dirty.max=64K"
LARGE, SMALL, SLOW, FAST = 200 * MIB, 2 * MIB, 32 * MIB, 32 * MIB
FAST_FILE = "/run/fast/data"

Answers = dict[str, list[Answer]]


def measure(bench: Bench, script: Script, bytes_per_s: int, read_back: str) -> Answers:
    """Runs a script on a new, slow disk. Then checks what it wrote, after a reboot."""
    answers = script.run(ram="2G", kernel="6.12", bps=bytes_per_s)
    check = Script(bench)
    check.drive(KERNEL, ("", read_back))
    check.run(kernel="6.12")
    check.disk.unlink()
    return answers


def large_copy_rows(bench: Bench) -> Iterator[Row]:
    script = Script(bench)
    script.drive(KERNEL, ("device", job("write", "direct", bytes=LARGE // 5, direct=1, sync=1)))
    for name, options in (("vmio", OPTIONS), ("kernel", KERNEL)):
        script.drive(options, (name, job("write", name, bytes=LARGE, sync=1, meter=DISK_STAT)))
    answers = measure(bench, script, DEVICE_BYTES_PER_S,
                      job("read", "vmio", bytes=LARGE, check_all=1))

    ours, theirs, device = answers["vmio"][0], answers["kernel"][0], answers["device"][0]
    yield Row("200 MiB in 128 KiB calls and fsync", "MiB/s", [ours.mib_per_s], times_peer(0.95),
              "O_DIRECT", [device.mib_per_s])
    yield Row("  most data unwritten", "s", [ours["most_unwritten_bytes"] / DEVICE_BYTES_PER_S],
              at_most(3), "pwrite", [theirs["most_unwritten_bytes"] / DEVICE_BYTES_PER_S])
    yield Row("  longest call", "ms", [1000 * ours["longest_call_s"]], at_most(500),
              "pwrite", [1000 * theirs["longest_call_s"]])


def bystander_rows(bench: Bench) -> Iterator[Row]:
    """The fast device is a loop device in the guest's memory."""
    script = Script(bench)
    script.shell("mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0 /dev/shm/fast.img 128M")
    script.shell("mkdir /run/fast && mount -o loop /dev/shm/fast.img /run/fast")
    write = job("write", FAST_FILE, bytes=FAST, count=4 * FAST // (128 * KIB), sync=1)
    read = job("read", FAST_FILE, bytes=FAST, block=4 * KIB, order="random", count=100_000)
    steps = [("", write)]
    for number in range(bench.rounds):
        steps += [("write alone", write), ("read alone", read),
                  ("", job("write", f"slow.{number}", bytes=SLOW, sync=1, background=1)),
                  ("", job("idle", count=2)),
                  ("write meanwhile", write), ("read meanwhile", read), ("slow", job("wait"))]
    script.drive(OPTIONS, *steps)
    answers = measure(bench, script, DEVICE_BYTES_PER_S,
                      job("read", "slow", files=bench.rounds, bytes=SLOW, check_all=1))

    if not all(slow["was_running"] for slow in answers["slow"]):
        raise BenchError("the slow writer ended before the others were measured")
    for verb, name in (("read", "cached reads"), ("write", "writes to a fast device")):
        yield Row(f"{name}, beside a slow writer", "MiB/s",
                  [one.mib_per_s for one in answers[f"{verb} meanwhile"]], times_peer(0.8),
                  "alone", [one.mib_per_s for one in answers[f"{verb} alone"]])


def small_copy_rows(bench: Bench, bytes_per_s: int) -> Iterator[Row]:
    script = Script(bench)
    rest = ("", job("idle", count=1))  # the throttle allows a burst, which both should get
    for number in range(bench.rounds):
        script.drive(SMALL_OPTIONS, rest,
                     ("vmio", job("write", f"small.{number}", bytes=SMALL, block=512, sync=1)),
                     prefix="taskset -c 0")
        script.drive(KERNEL, rest, ("device", job("write", f"direct.{number}", bytes=SMALL,
                                                  block=64 * KIB, direct=1, sync=1)))
    answers = measure(bench, script, bytes_per_s,
                      job("read", "small", files=bench.rounds, bytes=SMALL, check_all=1))
    yield Row(f"2 MiB in 512 B calls, one CPU, {bytes_per_s / 1e6} MB/s", "s",
              [one["seconds"] for one in answers["vmio"]], times_peer(1.1, "<="),
              "O_DIRECT", [one["seconds"] for one in answers["device"]])
    yield Row("  share of that emulated CPU in the engine's threads", "%",
              [100 * one["other_threads_cpu_s"] / one["seconds"] for one in answers["vmio"]])


def wakeup_rows(bench: Bench) -> Iterator[Row]:
    with driver(bench, f"{SMALL_OPTIONS},dirty.age=500ms") as vmio:
        vmio.do("write", "data", bytes=SMALL, block=512, sync=1)
        for _ in range(bench.rounds):  # one that is left to age, and one that is not
            vmio.do("write", "data", bytes=4 * KIB, block=512)
            vmio.do("idle", count=1)
            vmio.do("write", "data", bytes=4 * KIB, block=512, sync=1)
            vmio.do("idle", count=1)
        yield Row("flusher's wake-ups for aged data", "", [vmio.get("writeback.wakeups")],
                  at_least(bench.rounds))
        yield Row("  that found nothing to do", "", [vmio.get("writeback.idle_wakeups")],
                  at_most(0))


def idle_row(bench: Bench, engine: str) -> Row:
    """Counts the workers that the kernel adds to a process for io_uring, too."""
    with driver(bench, f"{SMALL_OPTIONS},io.engine={engine}") as vmio:
        vmio.do("write", engine, bytes=SMALL, sync=1)
        vmio.do("idle", count=1)
        return Row(f"wake-ups of an idle cache in 6 s, io.engine={engine}", "",
                   [vmio.do("idle", count=6)["other_threads_wakeups"]], at_most(0))


def run(bench: Bench) -> Iterator[Row]:
    yield from wakeup_rows(bench)
    for engine in ("uring", "threads"):
        yield idle_row(bench, engine)
    if bench.use_guest:
        yield from large_copy_rows(bench)
        yield from bystander_rows(bench)
        for bytes_per_s in (DEVICE_BYTES_PER_S // 10, DEVICE_BYTES_PER_S):
            yield from small_copy_rows(bench, bytes_per_s)
    else:
        skip("the slow device", "it needs --guest")
