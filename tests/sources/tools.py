"""What the cases share."""
import contextlib
import os

from harness import COMMAND_SECONDS, run, vmio


@contextlib.contextmanager
def opened(path, flags=os.O_RDWR):
    fd = os.open(path, flags)
    try:
        yield fd
    finally:
        os.close(fd)


def reads(path):
    """The file's text, or nothing on an error."""
    return run("cat", path, check=False).stdout


def abandon(mounted):
    """Ends a mount that may rightly hold data for which there is no place."""
    vmio("umount", mounted.path, "--force", check=False)
    mounted.expected_status = min(max(mounted.daemon.wait(COMMAND_SECONDS), 0), 1)
    mounted.wait()
