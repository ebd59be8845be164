"""Many processes on one file, and the longest that any of their calls takes."""

import multiprocessing
import os
import random
import time
from collections.abc import Callable
from pathlib import Path

from .bench import KIB, MIB

PROCESSES = 32
SECONDS = 3
FILE_BYTES = 8 * MIB
CALL_BYTES = 64 * KIB
APPEND_PAUSE_S = 0.002


def append(path: Path) -> None:
    with open(path, "ab") as file:
        file.write(b"one more line\n")


def keep_appending(path: Path, end: float) -> None:
    while time.monotonic() < end:
        append(path)
        time.sleep(APPEND_PAUSE_S)


def use(path: Path, seed: int, end: float) -> float:
    rng = random.Random(seed)
    calls: list[Callable[[], object]] = [lambda: os.close(os.open(path, os.O_RDONLY))]
    if seed % 2:  # the others only open it to read
        fd = os.open(path, os.O_RDWR)
        calls += [lambda: os.pread(fd, CALL_BYTES, rng.randrange(FILE_BYTES)),
                  lambda: os.pwrite(fd, bytes(CALL_BYTES), rng.randrange(FILE_BYTES - CALL_BYTES)),
                  lambda: os.fsync(fd), lambda: append(path)]
    longest = 0.0
    while (start := time.monotonic()) < end:
        rng.choice(calls)()
        longest = max(longest, time.monotonic() - start)
    return longest


def longest_call_s(path: Path, in_source: Path | None) -> float:
    """If the file's path in the source is given, another program appends to it there."""
    with open(path, "wb") as file:
        file.write(bytes(FILE_BYTES))
    with multiprocessing.Pool(PROCESSES + 1) as pool:
        end = time.monotonic() + SECONDS
        appender = pool.starmap_async(keep_appending, [(in_source, end)] if in_source else [])
        longest = pool.starmap(use, [(path, seed, end) for seed in range(PROCESSES)], 1)
        appender.get()
        pool.close()
        pool.join()
    return max(longest)
