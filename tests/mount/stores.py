"""File systems to put under a mount. Every server listens on loopback alone."""
from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import time
from pathlib import Path
from typing import Callable, Iterator

from harness import BUILD, MOUNT_SECONDS, run

SLOW_STORE = BUILD / "tests" / "remote" / "slow-store"
START_SECONDS = 100
GRPC_OFFSET = 10000  # SeaweedFS has a second port this far above each


class Process:
    """It has a time limit, so that nothing waits for it for ever."""

    def __init__(self, log: Path, *words: object) -> None:
        self.log, self.command = log, [str(word) for word in words]
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.child = subprocess.Popen(
                ["timeout", "-s", "KILL", str(MOUNT_SECONDS), *self.command], stdout=log,
                stderr=log, start_new_session=True)

    def await_ready(self, is_ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not is_ready():
            assert self.child.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.02)

    def kill(self) -> None:
        if self.child.returncode is None:  # once it is waited for, its id may be another's
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()


@contextlib.contextmanager
def fuse_server(path: Path, *words: object) -> Iterator[Path]:
    """Runs a command that mounts at path, and stays in the foreground."""
    server = Process(path.with_suffix(".log"), *words)
    try:
        server.await_ready(path.is_mount)
        yield path
    finally:
        server.kill()
        run("umount", "-cfl", path, check=False)


@contextlib.contextmanager
def marker(path: Path) -> Iterator[None]:
    """slow-store stalls, or refuses data, while certain files exist."""
    path.touch()
    try:
        yield
    finally:
        path.unlink()


def free_port() -> int:
    """Below the ports that the kernel gives to clients, and so is its twin."""
    for port in range(11000, 20000):
        with socket.socket() as first, socket.socket() as twin, contextlib.suppress(OSError):
            if port not in given_ports:
                first.bind(("127.0.0.1", port))
                twin.bind(("127.0.0.1", port + GRPC_OFFSET))
                given_ports.add(port)
                return port
    raise AssertionError("no port is free")


given_ports: set[int] = set()


class Seaweed(Process):
    """A master, a volume server and a filer."""

    def __init__(self, weed: str, directory: Path) -> None:
        self.weed, self.filer_port = weed, free_port()
        super().__init__(
            directory.with_suffix(".log"), weed, f"-logdir={directory}", "server",
            f"-dir={directory}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-filer",
            "-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=20",
            "-volume.preStopSeconds=0", f"-master.port={free_port()}",
            f"-volume.port={free_port()}", f"-filer.port={self.filer_port}")

    def is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.filer_port + GRPC_OFFSET)) == 0

    def client(self, path: Path, cache: Path) -> contextlib.AbstractContextManager[Path]:
        self.await_ready(self.is_listening)
        return fuse_server(path, self.weed, f"-logdir={cache}", "mount", f"-dir={path}",
                           f"-filer=127.0.0.1:{self.filer_port}", f"-cacheDir={cache}")
