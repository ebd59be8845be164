"""A running mount, and the small tools that its tests share."""
from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path
from typing import Any, Callable, Sequence

BUILD = Path(os.environ.get("VMIO_BUILD", Path(__file__).parents[2] / "build")).resolve()
VMIO = BUILD / "src" / "vmio"
COMMAND_SECONDS = 120
MOUNT_SECONDS = 240
PATIENCE_SECONDS = 15
USER, OTHER_USER, GROUP = 61001, 61002, 61003
MIB = 1 << 20

Result = subprocess.CompletedProcess[str]


def run(*words: object, check: bool = True, user: int | None = None, groups: Sequence[int] = (),
        **options: Any) -> Result:
    if user is not None:
        options.update(user=user, group=user, extra_groups=list(groups))
    result = subprocess.run([str(word) for word in words], capture_output=True, text=True,
                            errors="surrogateescape", timeout=COMMAND_SECONDS, **options)
    assert not check or result.returncode == 0, f"{words}: {result.stdout}{result.stderr}"
    return result


def sh(directory: Path, script: str, **options: Any) -> str:
    return run("bash", "-eo", "pipefail", "-c", f'cd "$0"\n{script}', directory, **options).stdout


def vmio(*words: object, **options: Any) -> Result:
    return run(VMIO, *words, **options)


def eventually(condition: Callable[[], object]) -> None:
    start = time.monotonic()
    while not condition():
        waited = time.monotonic() - start
        assert waited < PATIENCE_SECONDS, "the condition never came true"
        time.sleep(min(0.01 + waited / 2, 0.1))  # most conditions start a process


def kernel_version() -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", os.uname().release)[:2])


def mounts_at(path: Path) -> int:
    lines = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    return sum(line.split()[4] == str(path) and " fuse.vmio " in line for line in lines)


def make_files(directory: Path, count: int, per_directory: int = 100) -> None:
    """Each file holds its own number."""
    for number in range(count):
        parent = directory / f"d{number // per_directory}"
        if number % per_directory == 0:
            parent.mkdir()
        (parent / f"f{number}").write_text(str(number))


class Mount:
    """A daemon in the foreground. prefix is a command that runs it, such as prlimit."""

    def __init__(self, source: Path, path: Path, options: str, prefix: Sequence[str]) -> None:
        self.source, self.path = source, path
        self.log = path.with_name(path.name + ".log")
        self.command = [*prefix, str(VMIO), "mount", "-f", str(source), str(path),
                        "-o", "memory=64M", "-o", options]
        self.expected_status = 0

    def start(self) -> None:
        self.expected_status = 0
        with self.log.open("a") as log:
            self.daemon = subprocess.Popen(self.command, stdout=log, stderr=log)
        # A process of its own, since a test that hangs in the mount may hold Python's lock.
        self.watchdog = subprocess.Popen(
            ["sh", "-c", f'sleep {MOUNT_SECONDS}; kill -9 {self.daemon.pid}; umount -cfl "$0"',
             self.path], start_new_session=True)
        eventually(lambda: self.daemon.poll() is not None or mounts_at(self.path))
        eventually(lambda: self.daemon.poll() is not None
                   or vmio("ctl", self.path, "memory", check=False).returncode == 0)
        assert self.daemon.poll() is None, self.log.read_text()

    def counter(self, name: str) -> Any:
        return json.loads(vmio("stat", self.path, "--json").stdout)[name]

    def sync(self) -> None:
        vmio("sync", self.path)

    def wait(self) -> None:
        status = self.daemon.wait(COMMAND_SECONDS)
        assert status == self.expected_status, self.log.read_text()

    def umount(self) -> None:
        vmio("umount", self.path)
        self.wait()

    def kill(self) -> None:
        self.expected_status = -signal.SIGKILL
        self.daemon.kill()
        self.wait()

    def remount(self) -> None:
        self.finish()
        self.start()

    def finish(self) -> None:
        """Always unmounts, and fails if the daemon crashed or a sanitizer spoke."""
        try:
            if self.daemon.poll() is None:
                vmio("umount", self.path, "--force", check=False)
            self.wait()
        finally:
            self.daemon.kill()
            if mounts_at(self.path):
                run("umount", "-cfl", self.path, check=False)
            if self.watchdog.poll() is None:
                os.killpg(self.watchdog.pid, signal.SIGKILL)
            self.watchdog.wait()
        log = self.log.read_text(errors="replace")
        assert "Sanitizer" not in log and "runtime error" not in log, log


class Plain:
    """An ordinary directory in a mount's place. What a test expects must hold there too."""

    def __init__(self, path: Path) -> None:
        self.source = self.path = path

    def sync(self) -> None:
        pass

    def remount(self) -> None:
        pass
