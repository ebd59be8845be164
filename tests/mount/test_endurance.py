"""Short runs of scripts/endure, and proof that its checks can fail."""
import importlib
import io
import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, COMMAND_SECONDS, MIB, eventually, run

ROOT = Path(__file__).parents[2]


@pytest.fixture
def endure(scratch, cleanup):
    def start(*words):
        process = subprocess.Popen(
            [ROOT / "scripts" / "endure", *words, "--seed=1"], text=True, stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "TMPDIR": str(scratch), "VMIO_BUILD": str(BUILD)})
        cleanup.callback(process.wait, COMMAND_SECONDS)
        cleanup.callback(process.terminate)
        return process
    return start


def expect(process, status, words):
    output = process.communicate(timeout=COMMAND_SECONDS)[0]
    assert process.returncode == status and words in output, output


def test_a_kill_in_each_mode_loses_nothing(endure):
    expect(endure("kills", "--count=6"), 0, "6 kills lost nothing")


def test_kills_notice_a_writer_that_skips_its_syncs(endure):
    expect(endure("kills", "--count=30", "--skip-syncs"), 1, "lost data")


def test_a_short_soak(endure):
    expect(endure("soak", "--seconds=2", "--threads=4"), 0, "steps")


def test_a_soak_notices_wrong_bytes(endure, scratch):
    soak = endure("soak", "--seconds=100", "--threads=2", "--subject=library")
    eventually(lambda: list(scratch.glob("*/0/source/shared")))
    constant, = scratch.glob("*/0/source/constant")
    with constant.open("r+b") as file:
        file.write(bytes(constant.stat().st_size))
    expect(soak, 1, "wrong bytes")


def test_a_soak_notices_a_hang(endure):
    soak = endure("soak", "--seconds=100", "--threads=2", "--subject=library", "--patience=2")
    find_load = ["pgrep", "-P", soak.pid, "-x", "soak-load"]
    eventually(lambda: run(*find_load, check=False).stdout)
    assert soak.poll() is None, "the load stalled or failed by itself"
    os.kill(int(run(*find_load).stdout), signal.SIGSTOP)
    expect(soak, 1, "library: hang: no answer")


@pytest.mark.parametrize("unit, leak", [("KiB", lambda: b"x" * MIB),
                                        ("descriptors", lambda: io.FileIO(os.devnull))])
def test_a_soak_notices_growth(monkeypatch, unit, leak):
    monkeypatch.syspath_prepend(ROOT / "tests" / "endurance")
    footprint = importlib.import_module("footprint")
    own, leaked = footprint.Footprint(os.getpid()), []
    for _ in range(footprint.LEAST_SAMPLES):
        leaked.append(leak())
        own.sample()
    with pytest.raises(AssertionError, match=f"growth .* {unit}"):
        own.check()
