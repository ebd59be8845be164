"""Talks to the programs in bench/mapping."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .bench import KIB, Bench
from .driver import KERNEL, Answer, Driver, uncache

PAGE = 4 * KIB
LINE = 64


class Mapping:
    """The start of the file "data", mapped by a driver."""

    def __init__(self, driver: Driver, size: int) -> None:
        self.driver = driver
        self.size = size
        driver.do("map", "data", bytes=size)

    def touch(self, step: int = PAGE, **fields: int | str) -> Answer:
        return self.driver.do("touch", "", bytes=self.size, block=step, **fields)


@contextmanager
def mapping(bench: Bench, options: str, size: int, prefix: Sequence[str] = ()) -> Iterator[Mapping]:
    """Begins with the file in no cache. prefix is a command that runs the driver."""
    uncache(bench.scratch / "data")
    with subprocess.Popen([*prefix, bench.program("map-driver"), options], cwd=bench.scratch,
                          text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Mapping(Driver(process), size)


def cold_pass(bench: Bench, size: int, options: str = KERNEL, step: int = PAGE,
              **fields: int | str) -> Answer:
    with mapping(bench, options, size) as fresh:
        return fresh.touch(step, **fields)


def answer_of(bench: Bench, program: str, *arguments: str) -> Answer:
    return Answer(subprocess.run([bench.program(program), *arguments], cwd=bench.scratch,
                                 check=True, stdout=subprocess.PIPE, text=True).stdout)


def speeds(answers: Sequence[Answer]) -> list[float]:
    return [answer.mib_per_s for answer in answers]


def percent_read(answer: Answer) -> float:
    return 100 * answer["device_read_bytes"] / answer["bytes"]
