"""Seeded operations have the same outcome in the mount as in a plain directory of the same source.

VMIO_SEED is the first seed, VMIO_SEEDS their number, and VMIO_STEPS the length of each run.
"""
import os

import pytest

from player import ObjectStorePlayer, PlainPlayer, Player, contents, describe
from sources import FOLDS, LOCAL

FIRST_SEED = int(os.environ.get("VMIO_SEED", 0))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("VMIO_SEEDS", 1)))
STEPS = int(os.environ.get("VMIO_STEPS", 600))

TWINS = """for side in cached plain; do
    mkdir $side; volume $side/a; volume $side/b
    seq 9000 >$side/a/c; seq 2 9001 >$side/b/c; seq 500 >$side/c
done"""


@pytest.mark.sources(quick="""btrfs xfs overlay overlay-squashfs bindfs-btrfs mergerfs
    mergerfs-use_ino exfat-fuse exfat-fuse:watch sshfs rclone""")
@pytest.mark.parametrize("seed", SEEDS)
def test_random_operations_match_the_source(new_source, kind, mount, mode, cleanup, seed):
    source = new_source(TWINS)
    plain = source.path / "plain"
    mounted = mount(mode + ",memory=2M", source=source.path / "cached")
    # The others cache attributes, or hide deleted files, so their own answers depend on time.
    player, summary = (Player, describe) if LOCAL in kind.traits else (PlainPlayer, contents)
    if kind.name == "rclone":
        player = ObjectStorePlayer
    names = "abcC" if kind.traits >= {FOLDS, LOCAL} else "abcd"
    actual, expected = player(mounted.path, seed, names), player(plain, seed, names)
    cleanup.callback(actual.close)
    cleanup.callback(expected.close)
    for _ in range(STEPS):
        assert actual.step() == expected.step(), "\n".join(actual.trail)
    actual.close()
    expected.close()
    assert summary(mounted.path) == summary(plain)
    mounted.umount()
    assert summary(mounted.source) == summary(plain)
