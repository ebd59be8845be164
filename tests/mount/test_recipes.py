"""Runs recipes of the manual as they are printed, but for the places of their paths."""
import os
import re
import shutil
import time
from pathlib import Path

import pytest

from harness import MIB, USER, VMIO, eventually, make_files, mounts_at, run, sh, vmio
from stores import SLOW_STORE, fuse_server, marker

DOCS = Path(__file__).parents[2] / "docs"
SCAN = """ls -lR >/dev/null; ls films/.ignore films/1/theme.mp3 2>&1 || true
          cat films/*/*.nfo films/*/*.jpg | cksum
          for film in films/*/*.mkv; do head -c 64K $film; tail -c 64K $film; done | cksum"""


class Recipe:
    """Its /srv, /mnt, /etc, /nvme and /var lie in root."""

    def __init__(self, root, cleanup, heading, page="recipes.md"):
        section = (DOCS / page).read_text().split(f"## {heading}\n")[1].split("\n##")[0]
        self.root, self.cleanup = root, cleanup
        self.blocks = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)

    def directory(self, path):
        (self.root / path).mkdir(parents=True)
        return self.root / path

    def mountpoint(self, path):
        self.cleanup.callback(self.unmount, self.root / path)
        return self.directory(path)

    @staticmethod
    def unmount(path):
        if mounts_at(path):
            vmio("umount", path, "--force")

    def run(self, block):
        script = re.sub(r"/(srv|mnt|etc|nvme|var)/", rf"{self.root}/\1/", self.blocks[block])
        result = run("bash", "-ec", script, cwd=self.root,
                     env={**os.environ, "PATH": f"{VMIO.parent}:{os.environ['PATH']}"})
        # A recipe's rules name more kinds of file than a test makes.
        assert [line for line in result.stderr.splitlines() if "come later" not in line] == []


def source_calls(path):
    return vmio("ctl", path, "io.meta_calls", "io.reads").stdout


def test_a_data_set_in_a_network_store(new_directory, cleanup):
    recipe = Recipe(new_directory(), cleanup, "A data set in a network store")
    disk, store = new_directory(), recipe.directory("srv/store")
    make_files(disk, 30, 10)
    cleanup.enter_context(fuse_server(store, SLOW_STORE, disk, store, "-oattr_timeout=0"))
    data = recipe.mountpoint("mnt/set")
    paths = [data / f"d{number // 10}/f{number}" for number in range(30)]
    (recipe.root / "train.txt").write_text("".join(f"{path}\n" for path in paths))
    recipe.run(0)
    with marker(disk / ".stall"):
        assert run("timeout", 10, "cat", *paths).stdout == "".join(map(str, range(30)))
    sh(disk, "echo changed >d0/f0; echo added >d1/new")
    recipe.run(1)
    assert sh(data, "cat d0/f0 d1/new") == "changed\nadded\n"


def add_film(directory):
    directory.mkdir(parents=True)
    for name, size in ("film.mkv", 3 * MIB + 5), ("film.nfo", 900), ("cover.jpg", 70000):
        (directory / name).write_bytes(os.urandom(size))


@pytest.mark.parametrize("block", [1, 2, 3], ids=["one disk", "own pool", "shared pool"])
def test_a_nas_whose_disks_should_stay_asleep(new_directory, cleanup, block):
    recipe = Recipe(new_directory(), cleanup, "A NAS whose disks should stay asleep")
    (recipe.directory("etc") / "nas.ini").write_text(recipe.blocks[0])
    source, second_disk = recipe.directory("srv/nas"), new_directory()
    add_film(source / "films/1")
    add_film((source if block == 1 else second_disk) / "films/2")
    if block > 1:
        if not shutil.which("mergerfs"):
            pytest.skip("this test needs mergerfs")
        branches, source = f"{source}:{second_disk}", recipe.directory("srv/pool")
        cleanup.enter_context(fuse_server(source, "mergerfs", "-f", "-o",
                                          "allow_other,minfreespace=0", branches, source))
    time.sleep(0.05)  # a newer file is not trusted
    nas = recipe.mountpoint("mnt/nas")
    recipe.run(block)
    eventually(lambda: vmio("ctl", nas, "rules.busy", "rules.errors").stdout.count("= 0") == 2)
    vmio("ctl", nas, "ttl=forever")  # so that free space is not asked for either
    before = source_calls(nas)
    assert sh(nas, SCAN, user=USER) == sh(source, SCAN)
    assert source_calls(nas) == before


@pytest.mark.slow
@pytest.mark.parametrize("options", ["open.check=off", "coherence=exclusive"])
def test_what_is_copied_to_a_nas_is_kept_before_anyone_asks(mount, new_directory, options):
    config, film = new_directory() / "nas.ini", new_directory() / "1"
    config.write_text(Recipe(None, None, "A NAS whose disks should stay asleep").blocks[0])
    add_film(film)
    mounted = mount(f"{options},config={config},ttl=forever")
    sh(mounted.path, f"mkdir films; cp -r {film} films")
    mounted.sync()
    calls = [None]

    def has_come_to_rest():
        time.sleep(2.5)  # the daemon's chores are a second apart
        calls.append(source_calls(mounted.path))
        return calls[-1] == calls[-2]
    eventually(has_come_to_rest)
    assert sh(mounted.path, SCAN) == sh(mounted.source, SCAN)
    assert source_calls(mounted.path) == calls[-1]


def test_a_training_set_with_a_tier(new_directory, cleanup):
    recipe = Recipe(new_directory(), cleanup, "A training set", "tier.md")
    disk, store = new_directory(), recipe.directory("mnt/nfs")
    (disk / "set").mkdir()
    make_files(disk / "set", 30, 10)
    sh(disk, "ln -s d0/f0 set/link; find set -type f | xargs touch -d 2020-01-01")
    recipe.directory("nvme")
    cleanup.enter_context(fuse_server(store, SLOW_STORE, disk, store, "-ono_ctime"))
    data = recipe.mountpoint("mnt/set")
    recipe.run(0)
    vmio("umount", data)
    scan = "ls -lR; cat link */* | cksum"
    with marker(disk / ".stall"):
        recipe.run(0)
        assert sh(data, scan) == sh(disk / "set", scan)
        assert source_calls(data).count("= 0") == 2


@pytest.mark.skipif(not shutil.which("mergerfs"), reason="this test needs mergerfs")
@pytest.mark.slow
def test_a_nas_with_a_tier(new_directory, cleanup):
    recipe = Recipe(new_directory(), cleanup, "A NAS", "tier.md")
    (recipe.directory("etc") / "nas.ini").write_text(recipe.blocks[0])
    disks, pool = [new_directory(), new_directory()], recipe.directory("srv/pool")
    for number, disk in enumerate(disks):
        add_film(disk / f"films/{number + 1}")
    recipe.directory("var/cache")
    cleanup.enter_context(fuse_server(pool, "mergerfs", "-f", "-o", "allow_other,minfreespace=0",
                                      ":".join(map(str, disks)), pool))
    time.sleep(10.1)  # a server's time is not trusted sooner
    nas = recipe.mountpoint("mnt/nas")
    for _ in range(2):
        Recipe.unmount(nas)
        recipe.run(1)
        eventually(lambda: vmio("ctl", nas, "rules.busy", "rules.errors").stdout.count("= 0") == 2)
    assert sh(nas, SCAN, user=USER) == sh(pool, SCAN)
    assert source_calls(nas).count("= 0") == 2
