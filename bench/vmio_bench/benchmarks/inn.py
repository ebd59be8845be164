"""INN's own history library on the mount, under fastmap and under pin and nosync.

The hash and index have 108 + 144 MiB. They get 10,000 updates and 20,000 lookups a second, and
then whole inserts at full speed. Debian's packages of INN are downloaded and unpacked, not
installed. fastmap needs root and Linux 6.9.
"""

import argparse
import grp
import os
import pwd
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from ..bench import Bench
from ..driver import Answer
from ..mount import can_mount, vmio_mount
from ..table import Row, at_most, times_peer

ROUNDS = 1
PACKAGES = ("inn2", "inn2-inews", "libcanlock3")
TABLES = ("history.hash", "history.index")
RULES = {"fastmap": "fastmap = yes", "pin, nosync": "pin = yes\nnosync = yes"}
UPDATES_PER_S = 10_000
INSERTS = 20_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=int, default=100,
                        help="of updates in each run (default %(default)s)")


class Inn:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.root = bench.scratch / "inn"
        self.root.mkdir()
        subprocess.run(["apt-get", "download", "-qq", "-o", "APT::Sandbox::User=root", *PACKAGES],
                       cwd=self.root, check=True)
        for package in self.root.glob("*.deb"):
            subprocess.run(["dpkg-deb", "-x", package, self.root], check=True)
        config = self.root / "inn.conf"
        config.write_text(f'domain: test\npathnews: "{self.root}"\nmta: "/bin/true %s"\n'
                          "hismethod: hisv6\nenableoverview: false\n"
                          f"runasuser: {pwd.getpwuid(os.geteuid()).pw_name}\n"
                          f"runasgroup: {grp.getgrgid(os.getegid()).gr_name}\n")
        libraries = ":".join(map(str, (self.root / "usr/lib").iterdir()))
        self.env = {**os.environ, "INNCONF": str(config), "INN_HOSTNAME": "news.test",
                    "LD_LIBRARY_PATH": libraries}

    def create(self, directory: Path) -> None:
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        (directory / "history").touch()
        subprocess.run([self.root / "usr/lib/news/bin/makedbz", "-o", "-s", "12000000", "-f",
                        directory / "history"], env=self.env, check=True)
        subprocess.run(["sync", *directory.iterdir()], check=True)

    def drive(self, verb: str, directory: Path) -> Answer:
        return Answer(subprocess.check_output(
            [self.bench.program("inn-history"), verb, directory / "history",
             str(self.bench.arguments.seconds * UPDATES_PER_S), str(INSERTS)],
            env=self.env, text=True))


def allocated_bytes(directory: Path) -> int:
    """The tables begin as holes, so any write shows here."""
    return sum(512 * (directory / name).stat().st_blocks for name in TABLES)


def serve(inn: Inn, rule: str | None) -> Answer:
    """Without a rule there is no mount."""
    source = directory = inn.bench.scratch / "db"
    inn.create(source)
    allocated = allocated_bytes(source)
    with ExitStack() as stack:
        if rule:
            config = inn.root / "rules.ini"
            config.write_text("".join(f"[{name}]\n{rule}\n" for name in TABLES))
            mount = stack.enter_context(vmio_mount(inn.bench, f"memory=512M,config={config}"))
            directory = mount.path / source.name
        answer = inn.drive("fill", directory)
        answer["written"] = allocated_bytes(source) - allocated
    # In order, they come from the disk much faster than by the check's random faults.
    subprocess.run(["cat", *TABLES], cwd=source, check=True, stdout=subprocess.DEVNULL)
    answer.update(inn.drive("verify", source))
    return answer


def run(bench: Bench) -> Iterator[Row]:
    if not can_mount():
        return
    inn = Inn(bench)
    native, *ruled = bench.alternate(lambda: serve(inn, None), lambda: serve(inn, RULES["fastmap"]),
                                     lambda: serve(inn, RULES["pin, nosync"]))
    for rule, ours in zip(RULES, ruled):
        yield Row(f"{rule}: tables written before the unmount", "bytes",
                  [one["written"] for one in ours], at_most(0))
        yield Row(f"{rule}: entries missing after it", "",
                  [one["missing"] for one in ours], at_most(0))
        for name, figure in (("mean lookup", "lookup_s"), ("longest lookup", "longest_lookup_s"),
                             ("mean update", "update_s"), ("longest update", "longest_update_s")):
            yield Row(f"{rule}: {name}", "µs", [one[figure] * 1e6 for one in ours],
                      times_peer(1, "<=") if rule == "fastmap" else None,
                      "native", [one[figure] * 1e6 for one in native])
        yield Row(f"{rule}: whole inserts", "k/s", [one.thousands_per_s for one in ours], None,
                  "native", [one.thousands_per_s for one in native])
