"""ext4 images on a loop device. Mounting one afresh gives a cold cache, and its reads are ours."""

import fcntl
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .bench import skip

TIMEOUT_S = 600


def can_mount_images(what: str) -> bool:
    """Says so if it cannot."""
    allowed = os.geteuid() == 0 and os.access("/dev/loop-control", os.W_OK)
    if not allowed:
        skip(what, "a loop device needs root")
    return allowed


@contextmanager
def mounted(image: Path) -> Iterator[Path]:
    with image.open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a second mount of one image would ruin it
        device = subprocess.check_output(["losetup", "--find", "--show", "--direct-io=on", image],
                                         text=True).strip()
        path = Path(tempfile.mkdtemp(prefix="vmio-bench-image."))
        try:
            subprocess.run(["mount", "-o", "noatime", device, path], check=True, timeout=TIMEOUT_S)
            try:
                yield path
            finally:
                subprocess.run(["umount", "--lazy", path], check=True, timeout=TIMEOUT_S)
        finally:
            subprocess.run(["losetup", "--detach", device], check=True)
            path.rmdir()


def device_reads(path: Path) -> int:
    """Requests so far, at the device that holds a path."""
    device = path.stat().st_dev
    stat = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    return int(stat.read_text().split()[0])


def kept_image(image: Path, size: str, inodes: int, fill: Callable[[Path], None]) -> Path:
    """Makes the image, unless an earlier run has left it."""
    if not image.exists():
        unfinished = image.with_suffix(".unfinished")
        try:
            subprocess.run(["mkfs.ext4", "-qF", "-N", str(inodes), "-E", "lazy_itable_init=0",
                            unfinished, size], check=True, stdout=subprocess.DEVNULL)
            with mounted(unfinished) as path:
                fill(path)
            unfinished.rename(image)
        finally:
            unfinished.unlink(missing_ok=True)
    return image
