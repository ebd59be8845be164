"""A job's channel is shared memory, which other users must not reach, and may hold anything."""
import os
import socket

import pytest
from launcher import PYTHON, VMIO, execute, job, run

AS_OTHER = ("setpriv", "--reuid", "61002", "--regid", "61002", "--clear-groups")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user needs root")


@needs_root
def test_another_user_cannot_open_the_channel():
    probe = 'unset LD_PRELOAD; file=${VMIO_RUN_CHANNEL##* }; test -w $file && exec "$@" cat $file'
    outcome = run("sh", "-c", probe, "sh", *AS_OTHER)
    assert "Permission denied" in outcome.errors and not outcome.output


@needs_root
def test_another_user_cannot_control_a_job():
    with job() as running:
        outcome = execute(*AS_OTHER, PYTHON, "-Sc", f"""import socket
peer = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
peer.connect("\\0vmio/job/0/{running.name}")
print(peer.recv(200))""")
        assert b"only the job's owner" in outcome.output


def test_a_name_that_something_else_has_taken_holds_up_no_job():
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as squatter:
        squatter.bind(f"\0vmio/job/{os.geteuid()}/taken{os.getpid()}")
        outcome = run("echo", "ran", flags=("--name", f"taken{os.getpid()}"))
    assert outcome.output == b"ran\n" and "a budget of its own" in outcome.errors


def test_another_jobs_channel_at_the_same_path_is_left_alone(data):
    outcome = run("sh", "-c", 'VMIO_RUN_CHANNEL="1 ${VMIO_RUN_CHANNEL#* }" cat data >/dev/null')
    assert "no read of a file in --data" in outcome.errors


# The ring is the end of the channel: 4,096 slots of a stamp and an event.
NONSENSE = """import struct
ring = mmap.mmap(os.open(os.environ["VMIO_RUN_CHANNEL"].split()[2], os.O_RDWR), 0)
base, rng = len(ring) - 4096 * 32, random.Random(1)
key = next(ring[at + 16:at + 24] for at in range(base, len(ring), 32) if ring[at + 8] == 2)
for slot in reversed(range(4096)):
    kind = rng.choice([2, 3, 9] * 9 + [0, 1])
    flags, size, offset = (rng.getrandbits(rng.choice(bits))
                           for bits in ([4, 16], [8, 8, 20], [20, 44, 64]))
    struct.pack_into("QBBHI8sQ", ring, base + 32 * slot, slot + 1, kind, rng.getrandbits(8), flags,
                     size, key, offset)
"""


def test_nonsense_in_the_ring_does_not_stop_the_governor(data):
    with job() as running:
        running.do("read('data', 0, 1 << 20)")
        running.counters()
        running.do(f"exec({NONSENSE!r})")
        assert running.counters()["read.miss_bytes"] > 2 << 20
        assert execute(VMIO, "ctl", f"@{running.name}", "memory=4M").status == 0
