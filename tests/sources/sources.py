"""Makes each kind of source. Those of the guest need modules and servers that only it has."""
from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import os
import shutil
from pathlib import Path
from typing import Callable

import pytest

from harness import MIB, eventually, run, sh
from stores import Process

SFTP_SERVER = "/usr/lib/openssh/sftp-server"
DISK_BYTES = {"btrfs": 128 * MIB, "xfs": 300 * MIB}  # the least that mkfs takes
USUAL_DISK_BYTES = 64 * MIB
EXPORTS, SHARE = Path("/run/exports"), Path("/run/share")
NFS_CLIENT = ["-i", "-t", "nfs4", "-o", "vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1"]
export_numbers = itertools.count(1)

# What a source can do, or does to its users.
LOCAL = "is a local file system of the kernel"
LINKS = "has hard links"
VOLUMES = "has subvolumes, whose inode numbers repeat"
FOLDS = "ignores case"
LAYERS = "has its first files in a lower layer"
RENUMBERS = "gives a file a new number once the kernel has forgotten it"
FILLS = "reports a full disk"
SERVER = "has a server that a test can kill"
SQUASHES = "takes root for nobody"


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
        self.hidden_options: list[str] = []  # which a remount would lose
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
        run("mount", "-i", "-o", ",".join(["remount", *self.hidden_options]), self.path)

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


def need_guest(file_system: str) -> None:
    """The kernel's servers and their state belong to the whole machine."""
    if "VMIO_IN_GUEST" not in os.environ:
        pytest.skip("this source is made only by scripts/endure sources --guest")
    if file_system not in Path("/proc/filesystems").read_text().split():
        pytest.skip(f"the kernel has no {file_system}")


@functools.cache
def start_nfs_server() -> None:
    """It lasts as long as the guest."""
    need_guest("nfsd")
    need("rpc.nfsd", "rpc.mountd", "exportfs")
    sh(Path("/"), f"""mount -t tmpfs state /var/lib; mount -t nfsd nfsd /proc/fs/nfsd
        mkdir -p /var/lib/nfs/v4recovery {EXPORTS}; touch /var/lib/nfs/etab
        mount -t tmpfs -o mode=755 exports {EXPORTS}
        exportfs -i -o ro,fsid=0,no_subtree_check 127.0.0.1:{EXPORTS}
        rpc.mountd -N 2 -N 3 >/dev/null 2>&1
        rpc.nfsd -N 3 -H 127.0.0.1 2
        echo Y >/proc/fs/nfsd/v4_end_grace""")


def export_by_nfs(source: Source, directory: Path, options: str = "no_root_squash") -> str:
    """Gives the name for mount. A directory within an export becomes its child."""
    start_nfs_server()
    number = next(export_numbers)
    if EXPORTS not in directory.parents:
        (EXPORTS / str(number)).mkdir()
        directory = source.mount("--rbind", directory, at=EXPORTS / str(number))
    run("exportfs", "-io", f"rw,no_subtree_check,crossmnt,fsid={number},{options}",
        f"127.0.0.1:{directory}")
    source.cleanup.callback(run, "exportfs", "-u", f"127.0.0.1:{directory}")
    return f"127.0.0.1:/{directory.relative_to(EXPORTS)}"


def nfs(file_system: str, options: str = "no_root_squash") -> Callable[[Source], Path]:
    def make(source: Source) -> Path:
        need_guest("nfs4")
        source.export = export_by_nfs(source, disk(file_system)(source), options)
        return source.mount(*NFS_CLIENT, source.export)
    return make


@functools.cache
def start_smb_server() -> None:
    """It lasts as long as the guest."""
    need("ksmbd.mountd")
    sh(Path("/"), f"""mkdir {SHARE} /run/ksmbd /run/etc /run/etc-work; cd /run/ksmbd
        mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work etc /etc
        mkdir -p /etc/ksmbd
        printf '%s\\n' [global] 'interfaces = lo' 'bind interfaces only = yes' \\
            [share] 'path = {SHARE}' 'read only = no' >config
        ksmbd.adduser -c config -i users -a root -p test
        ksmbd.mountd -c $PWD/config -u $PWD/users >/dev/null 2>&1""")
    eventually(lambda: ":01BD " in sh(Path("/proc/net"), "cat tcp tcp6"))  # port 445


def smb(*options: str) -> Callable[[Source], Path]:
    def make(source: Source) -> Path:
        need_guest("cifs")
        start_smb_server()
        source.hidden_options = list(options)
        source.mount("--bind", disk("ext4")(source), at=SHARE)
        return source.mount("-i", "-t", "cifs", "//127.0.0.1/share", "-o", ",".join(
            ["ip=127.0.0.1", "username=root", "password=test", *options]))
    return make


def kernel_disk(file_system: str) -> Callable[[Source], Path]:
    def make(source: Source) -> Path:
        need_guest(file_system)
        return disk(file_system)(source)
    return make


@dataclasses.dataclass
class Kind:
    name: str
    make: Callable[[Source], Path]
    traits: set[str]
    only_for: str = ""  # a variant in the slow guest runs only the cases that ask for this trait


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
GUEST = [
    Kind("vfat", kernel_disk("vfat"), {LOCAL, FILLS, FOLDS, RENUMBERS}),
    Kind("exfat", kernel_disk("exfat"), {LOCAL, FILLS, FOLDS, RENUMBERS}),
    Kind("nfs", nfs("ext4"), {LINKS, FILLS}),
    Kind("nfs-btrfs", nfs("btrfs"), {LINKS, VOLUMES}, only_for=VOLUMES),
    Kind("nfs-root_squash", nfs("ext4", "root_squash"), {SQUASHES}, only_for=SQUASHES),
    Kind("smb", smb(), {LINKS, FILLS, FOLDS}),
    Kind("smb-noserverino", smb("noserverino"), {RENUMBERS}, only_for=RENUMBERS),
]
KINDS = {kind.name: kind for kind in HOST + GUEST}
