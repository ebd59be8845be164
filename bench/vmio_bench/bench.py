"""What a benchmark is given, and how its contenders take turns."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[2]
KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

Sample = TypeVar("Sample")


class BenchError(Exception):
    """The measurement could not be made."""


@dataclass(frozen=True)
class Bench:
    build: Path
    scratch: Path  # an empty directory on the disk under test, removed afterwards
    rounds: int
    use_guest: bool
    arguments: argparse.Namespace

    @property
    def vmio(self) -> str:
        return str(self.build / "src" / "vmio")

    def program(self, name: str) -> str:
        return str(self.build / "bench" / name)

    def alternate(self, *contenders: Callable[[], Sample]) -> list[list[Sample]]:
        """Returns each contender's samples. Every other round goes in the opposite order."""
        samples: list[list[Sample]] = [[] for _ in contenders]
        turns = list(zip(contenders, samples))
        for _ in range(self.rounds):
            for contender, own in turns:
                own.append(contender())
            turns.reverse()
        return samples


def skip(what: str, reason: str) -> None:
    print(f"skipped {what}: {reason}", file=sys.stderr)
