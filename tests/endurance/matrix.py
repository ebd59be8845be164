"""Runs the cases of tests/sources on real sources, and compares the mount with each."""
import os
import shlex
import signal
import subprocess
from pathlib import Path

from cuts import GUEST
from harness import BUILD

CASES = Path(__file__).resolve().parents[1] / "sources"
# Nothing loads a module on demand in the guest, so ciphers and character sets are named too.
MODULES = """vfat exfat nls_cp437 nls_ascii nls_utf8 btrfs overlay nfsd nfsv4 ksmbd cifs
    cmac ccm gcm ghash_generic ecb ctr md4 sha512_generic des_generic"""
PACKAGES = """dosfstools nfs-kernel-server ksmbd-tools libwrap0 libtirpc3 libnl-3-200
    libnl-genl-3-200"""
GUEST_SECONDS = 4 * 3600


def add_arguments(parser):
    parser.add_argument("sources", nargs="*", metavar="NAME",
                        help="as in docs/sources.md (default: all, here or in the guest)")
    parser.add_argument("--guest", action="store_true", help="in scripts/guest: FAT, NFS and SMB")
    parser.add_argument("--kernel", default="6.12", help="as for scripts/guest "
                        "(default 6.12; 6.1 hangs on its own SMB server, without vmio too)")
    parser.add_argument("--modes", help="of auto,front-off,watch,ttl,exclusive "
                        "(default: all here, and auto in the guest)")
    parser.add_argument("--count", type=int, default=1,
                        help="how many comparisons for each source and mode (default 1)")
    parser.add_argument("-k", default="", metavar="WORDS", help="chooses cases, as for pytest")


def run_to_the_end(command, environment):
    """After an interrupt it waits, so that everything is unmounted."""
    with subprocess.Popen(command, env=environment, start_new_session=True) as child:
        try:
            return child.wait()
        except KeyboardInterrupt:
            os.killpg(child.pid, signal.SIGINT)
            child.wait()
            raise


def endure(arguments, scratch, _):
    names = ",".join(arguments.sources) or ("guest" if arguments.guest else "host")
    settings = {"VMIO_BUILD": BUILD, "VMIO_SOURCES": names, "VMIO_SEED": arguments.seed,
                "VMIO_SEEDS": arguments.count, "VMIO_MODES": arguments.modes or "",
                "VMIO_STEPS": 2000}
    if arguments.guest:
        settings.update(VMIO_IN_GUEST=1, VMIO_TEST_DIRECTORY="/mnt", VMIO_STEPS=200,
                        VMIO_FILES=300, VMIO_MODES=arguments.modes or "auto")
    command = ["env", *(f"{name}={value}" for name, value in settings.items()),
               "/usr/bin/python3", "-m", "pytest", "-v" if arguments.guest else "-q", "-rfEs",
               "--tb=short", "--color=no", "-p", "no:cacheprovider", "-k", arguments.k, str(CASES)]
    if arguments.guest:
        command = [GUEST, "--cpus", "1", "--ram", "1G", "--kernel", arguments.kernel,
                   "--timeout", str(GUEST_SECONDS), "--modules", " ".join(MODULES.split()),
                   "--unpack", " ".join(PACKAGES.split()), shlex.join(command)]
    scratch.chmod(0o755)  # some cases run as other users
    status = run_to_the_end(command, {**os.environ, "TMPDIR": str(scratch)})
    assert status == 0, f"the cases ended with status {status}"
    return f"no case failed on these sources: {names}"
