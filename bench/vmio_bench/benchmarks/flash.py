"""A writer on a device that takes 4 MB/s. All but the flusher's wake-ups need --guest.

Unwritten data is what the calls have accepted less what the device has completed, after each call.
"""

from collections.abc import Iterator

from ..bench import KIB, MIB, Bench, BenchError, skip
from ..driver import KERNEL, Answer, driver, job
from ..guest import DISK_STAT, Script
from ..table import Row, at_least, at_most, times_peer

ROUNDS = 3
DEVICE_BYTES_PER_S = 4_000_000
OPTIONS = "memory=512M"
SMALL_OPTIONS = "memory=1M,dirty.max=64K"
LARGE, SMALL, FAST = 200 * MIB, 2 * MIB, 32 * MIB
FAST_FILE = "/run/fast/data"

Answers = dict[str, list[Answer]]


def plan_large_copy(script: Script) -> None:
    script.drive(KERNEL, ("device", job("write", "direct", bytes=LARGE // 5, direct=1, sync=1)))
    for name, options in (("vmio", OPTIONS), ("kernel", KERNEL)):
        script.drive(options, (name, job("write", name, bytes=LARGE, sync=1, meter=DISK_STAT)))


def large_copy_rows(answers: Answers) -> Iterator[Row]:
    ours, theirs, device = answers["vmio"][0], answers["kernel"][0], answers["device"][0]
    yield Row("200 MiB in 128 KiB calls and fsync", "MiB/s", [ours.mib_per_s], times_peer(0.95),
              "O_DIRECT", [device.mib_per_s])
    yield Row("  most data unwritten", "s", [ours["most_unwritten_bytes"] / DEVICE_BYTES_PER_S],
              at_most(3), "pwrite", [theirs["most_unwritten_bytes"] / DEVICE_BYTES_PER_S])
    yield Row("  longest call", "ms", [1000 * ours["longest_call_s"]], at_most(500),
              "pwrite", [1000 * theirs["longest_call_s"]])


def plan_bystanders(script: Script, rounds: int) -> None:
    """The fast device is a loop device in the guest's memory."""
    script.shell("mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0 /dev/shm/fast.img 128M")
    script.shell("mkdir /run/fast && mount -o loop /dev/shm/fast.img /run/fast")
    write = job("write", FAST_FILE, bytes=FAST, count=4 * FAST // (128 * KIB), sync=1)
    read = job("read", FAST_FILE, bytes=FAST, block=4 * KIB, order="random", count=100_000)
    steps = [("", write)]
    for number in range(rounds):
        steps += [("write alone", write), ("read alone", read),
                  ("", job("write", f"slow{number}", bytes=40 * MIB, sync=1, background=1)),
                  ("", job("idle", count=2)),
                  ("write meanwhile", write), ("read meanwhile", read), ("slow", job("wait"))]
    script.drive(OPTIONS, *steps)


def bystander_rows(answers: Answers) -> Iterator[Row]:
    if not all(slow["was_running"] for slow in answers["slow"]):
        raise BenchError("the slow writer ended before the others were measured")
    for verb, name in (("read", "cached reads"), ("write", "writes to a fast device")):
        yield Row(f"{name}, beside a slow writer", "MiB/s",
                  [one.mib_per_s for one in answers[f"{verb} meanwhile"]], times_peer(0.8),
                  "alone", [one.mib_per_s for one in answers[f"{verb} alone"]])


def plan_small_copy(script: Script, rounds: int) -> None:
    rest = ("", job("idle", count=1))  # the throttle allows a burst, which both should get
    for number in range(rounds):
        script.drive(SMALL_OPTIONS, rest,
                     ("small", job("write", f"small.{number}", bytes=SMALL, block=512, sync=1)),
                     prefix="taskset -c 0")
        script.drive(KERNEL, rest, ("small device", job("write", f"direct.{number}", bytes=SMALL,
                                                        direct=1, sync=1)))


def small_copy_rows(answers: Answers) -> Iterator[Row]:
    ours = answers["small"]
    yield Row("2 MiB in 512 B calls, 64 KiB dirty, one CPU", "s", [one["seconds"] for one in ours],
              times_peer(1.1, "<="), "O_DIRECT",
              [one["seconds"] for one in answers["small device"]])
    yield Row("  share of that (emulated) CPU in the engine's threads", "%",
              [100 * one["other_threads_cpu_s"] / one["seconds"] for one in ours])


def guest_rows(bench: Bench) -> Iterator[Row]:
    script = Script(bench)
    plan_small_copy(script, bench.rounds)
    plan_large_copy(script)
    plan_bystanders(script, bench.rounds)
    answers = script.run(ram="2G", kernel="6.12", bps=DEVICE_BYTES_PER_S)

    check = Script(bench)  # after a reboot, and at full speed
    check.drive(KERNEL, ("", job("read", "vmio", bytes=LARGE, check_all=1)),
                ("", job("read", "small", files=bench.rounds, bytes=SMALL, check_all=1)))
    check.run(kernel="6.12")

    yield from large_copy_rows(answers)
    yield from bystander_rows(answers)
    yield from small_copy_rows(answers)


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
        vmio.do("idle", count=6)  # the kernel ends a ring's own workers after five idle seconds
        yield Row("wake-ups of any thread of an idle cache, in 5 s", "",
                  [vmio.do("idle", count=5)["other_threads_wakeups"]], at_most(0))


def run(bench: Bench) -> Iterator[Row]:
    yield from wakeup_rows(bench)
    if bench.use_guest:
        yield from guest_rows(bench)
    else:
        skip("the slow device", "it needs --guest")
