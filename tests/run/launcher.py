"""Starts programs under `vmio run`, and reads its report."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(os.environ.get("VMIO_BUILD", Path(__file__).parents[2] / "build")).resolve()
VMIO = BUILD / "src/vmio"
FORBID = BUILD / "tests/map/forbid"
MAPPER = BUILD / "tests/run/mapper"
MIB = 1 << 20
BUDGET = 8 * MIB
DATA_BYTES = 12 * MIB + 100
TIMEOUT_S = 30
STATS = re.compile(r"served (\d+) mappings \((\d+) handed back\).*\((\d+) bytes\), peak memory")


@dataclass
class Outcome:
    status: int
    output: bytes
    errors: str

    def figure(self, group: int) -> int:
        found = STATS.search(self.errors)
        assert self.status == 0 and found, (self.status, self.errors)
        return int(found[group])

    @property
    def served(self) -> int:
        return self.figure(1)

    @property
    def handed_back(self) -> int:
        return self.figure(2)

    @property
    def read_bytes(self) -> int:
        return self.figure(3)

    def says_only(self, words: str) -> bool:
        return self.errors.count("\n") == 1 and words in self.errors


def execute(*command: object, stdout: int = subprocess.PIPE) -> Outcome:
    done = subprocess.run([str(word) for word in command], stdin=subprocess.DEVNULL, stdout=stdout,
                          stderr=subprocess.PIPE, timeout=TIMEOUT_S)
    return Outcome(done.returncode, done.stdout, done.stderr.decode())


@dataclass
class Launcher:
    prefix: tuple[object, ...] = ()

    def __call__(self, *command: object, flags: tuple[str, ...] = ("--stats", "--map", "data*"),
                 stdout: int = subprocess.PIPE) -> Outcome:
        return execute(*self.prefix, VMIO, "run", "-o", f"memory={BUDGET}", *flags, "--", *command,
                       stdout=stdout)
