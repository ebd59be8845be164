"""Makes each kind of source. Those of the guest need modules and servers that only it has."""
from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
from pathlib import Path
from typing import Callable

import pytest

from harness import MIB, run, sh
from stores import Process

SFTP_SERVER = "/usr/lib/openssh/sftp-server"
DISK_BYTES = {"btrfs": 128 * MIB, "xfs": 300 * MIB}  # the least that mkfs takes
USUAL_DISK_BYTES = 64 * MIB

# What a source can do, or does to its users.
LOCAL = "is a local file system of the kernel"
LINKS = "has hard links"
VOLUMES = "has subvolumes, whose inode numbers repeat"
FOLDS = "ignores case"
LAYERS = "has its first files in a lower layer"
RENUMBERS = "gives a file a new number once the kernel has forgotten it"
FILLS = "reports a full disk"
SERVER = "has a server that a test can kill"


class Source:
    """path is what a user mounts. disks are the file systems that hold its data.

    files is a script that makes the first files, below any layer or server. It can call
    `volume NAME` for a subvolume, which is a directory where there are none.
    """

    def __init__(self, kind: Kind, files: str, new_directory: Callable[[], Path],
                 cleanup: contextlib.ExitStack) -> None:
        self.kind, self.new_directory, self.cleanup = kind, new_directory, cleanup
        volume = "btrfs -q subvolume create" if VOLUMES in kind.traits else "mkdir"
        self.files = f'volume() {{ {volume} "$1"; }}\n{files}'
        self.disks: list[Path] = []
        self.path = kind.make(self)

    def furnish(self, directory: Path) -> Path:
        sh(directory, self.files)
        return directory

    def mount(self, *words: object, at: Path | None = None) -> Path:
        path = at or self.new_directory()
        result = run("mount", *words, path, check=False)
        if result.returncode:
            pytest.skip(f"{self.kind.name} cannot be mounted: {result.stderr.strip()}")
        self.cleanup.callback(run, "umount", "-cil", path, check=False)
        return path

    def image(self, file_system: str) -> Path:
        need(f"mkfs.{file_system}")
        image = self.new_directory() / "image"
        image.touch()
        os.truncate(image, DISK_BYTES.get(file_system, USUAL_DISK_BYTES))
        options = {"ext4": ["-b4096", "-m0", "-N12000", "-O^has_journal"], "btrfs": ["-msingle"]}
        run(f"mkfs.{file_system}", *options.get(file_system, []), image)
        return image

    def disk(self, file_system: str = "ext4") -> Path:
        if file_system == "tmpfs":
            path = self.mount("-t", "tmpfs", "-o", f"size={USUAL_DISK_BYTES}", "tmpfs")
        else:
            path = self.mount("-i", "-t", file_system, "-o", "loop", self.image(file_system))
        self.disks.append(path)
        return path

    def serve(self, *words: object) -> Path:
        """Runs a FUSE server in the foreground, with the mount point as its last argument."""
        need(str(words[0]))
        path = self.new_directory()
        self.cleanup.callback(run, "umount", "-cfl", path, check=False)
        self.server = Process(path.with_suffix(".log"), *words, path)
        self.cleanup.callback(self.server.kill)
        self.server.await_ready(path.is_mount)
        return path

    def kill_server(self) -> None:
        self.server.kill()
        run("umount", "-cl", self.path)

    def restart_server(self) -> None:
        self.server.start()
        self.server.await_ready(self.path.is_mount)

    def forget(self) -> None:
        """The kernel drops the unused names and inodes of this one file system."""
        run("mount", "-i", "-o", "remount", self.path)

    def fill(self, spare_bytes: int = 0) -> None:
        """The room comes back before the mount ends."""
        for disk in self.disks:
            (disk / "spare").write_bytes(bytes(spare_bytes))
            most = max(shutil.disk_usage(disk).free - 4 * MIB, 1)
            run("fallocate", "-l", most, disk / "ballast", check=False)
            # Some find more room once their reservations have turned into blocks.
            for size in "64k", "4k", "4k":
                result = run("dd", "if=/dev/zero", f"of={disk}/ballast", f"bs={size}",
                             "oflag=append", "conv=notrunc", check=False)
                assert "No space left" in result.stderr
                run("sync", "-f", disk)
            self.cleanup.callback(run, "truncate", "-s", 0, disk / "ballast")
            os.truncate(disk / "spare", 0)
            run("sync", "-f", disk)


def need(*programs: str) -> None:
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def disk(file_system: str) -> Callable[[Source], Path]:
    return lambda source: source.furnish(source.disk(file_system))


def overlay_on(source: Source, lower: Path) -> Path:
    top = source.disk()
    sh(top, "mkdir upper work")
    return source.mount("-t", "overlay", "overlay", "-o",
                        f"lowerdir={lower},upperdir={top}/upper,workdir={top}/work,index=off")


def overlay(source: Source) -> Path:
    return overlay_on(source, source.furnish(source.new_directory()))


def overlay_squashfs(source: Source) -> Path:
    need("mksquashfs")
    image = source.new_directory() / "image"
    run("mksquashfs", source.furnish(source.new_directory()), image, "-processors", 1)
    return overlay_on(source, source.mount("-t", "squashfs", "-o", "loop,ro", image))


def bindfs(file_system: str) -> Callable[[Source], Path]:
    return lambda source: source.serve("bindfs", "-f", disk(file_system)(source))


def mergerfs(*options: str) -> Callable[[Source], Path]:
    """New files go to the first branch, and the first files lie on the second."""
    def make(source: Source) -> Path:
        branches = f"{source.disk()}:{source.furnish(source.disk())}"
        return source.serve("mergerfs", "-f", "-o", ",".join(
            ["allow_other", "minfreespace=0", "category.create=ff", *options]), branches)
    return make


def exfat_fuse(source: Source) -> Path:
    need("mount.exfat-fuse")
    path = source.mount("-t", "exfat-fuse", "-o", "loop", source.image("exfat"))
    source.disks.append(path)
    return source.furnish(path)


def sshfs(source: Source) -> Path:
    need(SFTP_SERVER)
    ssh = source.new_directory() / "ssh"
    ssh.write_text(f"exec {SFTP_SERVER}\n")
    return source.serve("sshfs", "-f", "-o", f"ssh_command=sh {ssh}",
                        f"localhost:{disk('ext4')(source)}")


def rclone(source: Source) -> Path:
    return source.serve("rclone", "mount", "--config=/dev/null", "--vfs-cache-mode=writes",
                        "--vfs-write-back=0", "--cache-dir", source.new_directory(),
                        disk("ext4")(source))


@dataclasses.dataclass
class Kind:
    name: str
    make: Callable[[Source], Path]
    traits: set[str]


HOST = [
    Kind("btrfs", disk("btrfs"), {LOCAL, LINKS, FILLS, VOLUMES}),
    Kind("xfs", disk("xfs"), {LOCAL, LINKS, FILLS}),
    Kind("tmpfs", disk("tmpfs"), {LOCAL, LINKS, FILLS}),
    Kind("overlay", overlay, {LOCAL, LINKS, FILLS, LAYERS}),
    Kind("overlay-squashfs", overlay_squashfs, {LOCAL, LINKS, FILLS, LAYERS}),
    Kind("bindfs", bindfs("ext4"), {LINKS, FILLS, SERVER}),
    Kind("bindfs-btrfs", bindfs("btrfs"), {LINKS, FILLS, SERVER, VOLUMES}),
    Kind("mergerfs", mergerfs(), {LINKS, FILLS, SERVER, RENUMBERS}),
    Kind("mergerfs-use_ino", mergerfs("use_ino"), {LINKS, FILLS, SERVER}),
    Kind("exfat-fuse", exfat_fuse, {FILLS, FOLDS, RENUMBERS}),
    Kind("sshfs", sshfs, {FILLS, SERVER, RENUMBERS}),
    Kind("rclone", rclone, {SERVER}),
]
GUEST: list[Kind] = []
KINDS = {kind.name: kind for kind in HOST + GUEST}
