"""Runs many verifying threads on the library and on mounts, side by side, in a tiny budget."""
import contextlib
import os
import select
import subprocess
import time

import harness
from footprint import Footprint
from harness import BUILD, Mount, vmio
from modes import can_map

SUBJECTS = ["library", "coherence=watch", "coherence=ttl,front=off", "coherence=exclusive"]
OPTIONS = "memory=2M,dirty.age=200ms"
ROUND_SECONDS = 0.5


def add_arguments(parser):
    parser.add_argument("--seconds", type=float, default=1200, help="how long (default 1200)")
    parser.add_argument("--threads", type=int, default=16,
                        help="for each subject, up to 64 (default 16)")
    parser.add_argument("--patience", type=float, default=120,
                        help="the seconds without a step that count as a hang (default 120)")
    parser.add_argument("--subject", action="append", dest="subjects",
                        help=f"\"library\", or a mount's options (default: {' '.join(SUBJECTS)})")


def limits_of(options):
    """What the manual does not promise in this mode."""
    return [*["no-map"] * (not can_map(options)),
            *["no-shared-file-map"] * ("front=off" in options),
            *["no-source-changes"] * ("exclusive" in options)]


class Subject:
    """A cache with a soak-load on it."""

    def __init__(self, name, directory, arguments, chance, cleanup):
        self.name, self.patience, self.chance = name, arguments.patience, chance
        source = path = directory / "source"
        source.mkdir(parents=True)
        self.mount, self.is_enlarged = None, False
        if name != "library":
            path = directory / "mount"
            path.mkdir()
            tier = f"tier.dir={directory / 'tier'},tier.size=2M," if "front=off" in name else ""
            self.mount = Mount(source, path, f"{OPTIONS},{tier}{name}", ())
            cleanup.callback(self.mount.finish)
            self.mount.start()
        self.load = subprocess.Popen(
            [BUILD / "tests" / "endurance" / "soak-load", path, source, OPTIONS,
             str(chance.getrandbits(32)), str(arguments.threads), *limits_of(name)],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        cleanup.callback(self.load.kill)
        self.footprint = Footprint((self.mount.daemon if self.mount else self.load).pid)
        self.last_moves = {}  # by thread: its steps, and when they were first seen

    def check_progress(self):
        with contextlib.suppress(BrokenPipeError):
            self.load.stdin.write(b"\n")
        assert select.select([self.load.stdout], [], [], self.patience)[0], "hang: no answer"
        counts = self.load.stdout.readline().split()
        assert counts, f"the load ended with status {self.load.wait()}"
        now = time.monotonic()
        for thread, steps in enumerate(map(int, counts)):
            if thread not in self.last_moves or self.last_moves[thread][0] != steps:
                self.last_moves[thread] = steps, now
            assert now - self.last_moves[thread][1] < self.patience, f"hang in thread {thread}"

    def has_started(self):
        return self.last_moves and all(steps for steps, _ in self.last_moves.values())

    def steer_mount(self):
        path = self.mount.path
        verb = self.chance.choice(["ctl", "ctl", "sync", "evict", "warm", "pin"])
        if verb == "ctl":
            self.is_enlarged = self.chance.randrange(3) == 0
            vmio("ctl", path, "memory=4M" if self.is_enlarged else "memory=2M")
        elif verb == "sync":
            vmio("sync", path)
        elif verb == "pin":
            (path / "pinned").unlink(missing_ok=True)  # which ends the pin before
            contents = self.chance.randbytes(self.chance.randrange(256 << 10))
            (path / "pinned").write_bytes(contents)
            vmio("pin", path / "pinned")
            assert (path / "pinned").read_bytes() == contents, "wrong bytes in the pinned file"
        else:
            vmio(verb, path / self.chance.choice(["shared", "constant"]), check=False)

    def tend(self):
        self.check_progress()
        if not self.is_enlarged:  # or the budget's own 2 MiB would look like growth, or hide it
            self.footprint.sample()
        if self.mount:
            self.steer_mount()

    def finish(self):
        self.load.stdin.close()
        assert self.load.wait(self.patience) == 0, "the load failed its last checks"
        steps = [steps for steps, _ in self.last_moves.values()]
        return f"{self.name}: {sum(steps)} steps; {self.footprint.check()}"


@contextlib.contextmanager
def blamed_on(subject):
    try:
        yield
    except (AssertionError, subprocess.TimeoutExpired) as fault:
        raise AssertionError(f"{subject.name}: {fault}") from None


def endure(arguments, scratch, chance):
    # malloc's cache in each thread takes many minutes to fill, which would look like a leak.
    os.environ["GLIBC_TUNABLES"] = "glibc.malloc.tcache_count=0"
    harness.MOUNT_SECONDS += int(arguments.seconds + 2 * arguments.patience)
    with contextlib.ExitStack() as cleanup:
        subjects = [Subject(name, scratch / str(number), arguments, chance, cleanup)
                    for number, name in enumerate(arguments.subjects or SUBJECTS)]
        end = time.monotonic() + arguments.seconds
        while time.monotonic() < end or not all(subject.has_started() for subject in subjects):
            time.sleep(ROUND_SECONDS)
            for subject in subjects:
                with blamed_on(subject):
                    subject.tend()
        results = []
        for subject in subjects:
            with blamed_on(subject):
                results.append(subject.finish())
    return "\n".join(results)
