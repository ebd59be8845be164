"""FUSE mounts that last for a `with` block."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .bench import Bench, BenchError, skip

TIMEOUT_S = 60


@dataclass(frozen=True)
class Mount:
    path: Path
    pid: int  # of its server


def can_mount() -> bool:
    """Says so if it cannot."""
    allowed = os.access("/dev/fuse", os.R_OK | os.W_OK)
    if not allowed:
        skip("the mount", "there is no access to /dev/fuse")
    return allowed


@contextmanager
def served(command: list[str]) -> Iterator[Mount]:
    """Runs a server that takes its mount point last, stays in the foreground and obeys SIGTERM."""
    path = Path(tempfile.mkdtemp(prefix="vmio-bench-mount."))
    server = subprocess.Popen([*command, str(path)])
    try:
        deadline = time.monotonic() + TIMEOUT_S
        while not path.is_mount():
            if server.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"{command[0]} did not mount")
            time.sleep(0.01)
        yield Mount(path, server.pid)
    finally:
        server.terminate()
        try:
            server.wait(TIMEOUT_S)
        finally:
            server.kill()
            subprocess.run(["fusermount3", "-uzq", path], timeout=TIMEOUT_S)
            path.rmdir()


def vmio_mount(bench: Bench, options: str) -> AbstractContextManager[Mount]:
    """Mounts the scratch directory."""
    return served([bench.vmio, "mount", "-f", "-o", options, str(bench.scratch)])


def counters(bench: Bench, mount: Mount) -> dict[str, int]:
    return dict(json.loads(subprocess.check_output([bench.vmio, "stat", mount.path, "--json"],
                                                   timeout=TIMEOUT_S)))
