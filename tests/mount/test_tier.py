"""The tier on a local disk: what it serves, across restarts and damage, and what it refuses."""
import os
import random
import shutil
import struct
import time

import pytest

from harness import MIB, USER, VMIO, eventually, mounts_at, run, sh, vmio
from stores import SLOW_STORE, fuse_server, marker

INDEX, DATA = "vmio-tier.index", "vmio-tier.data"
LONG_AGO = (1_600_000_000, 1_600_000_000)
KIB = 1024


def put(path, size, seed=None):
    """The store shows this time as the change time too, so the tier takes the file at once."""
    data = random.Random(seed or str(path)).randbytes(size)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    os.utime(path, LONG_AGO)
    return data


class Scene:
    """A mount with a tier, of a store that has no change times."""

    def __init__(self, disk, source, tier, start):
        self.disk, self.source, self.tier, self.start = disk, source, tier, start

    def mount(self, options="tier.size=64M"):
        self.mounted = self.start(f"memory=8M,front=off,tier.dir={self.tier},{options}",
                                  source=self.source)
        self.path = self.mounted.path
        return self.mounted

    def fetched_by_reading(self, names):
        before = self.mounted.counter("io.read_bytes")
        for name in names:
            assert (self.path / name).read_bytes() == (self.disk / name).read_bytes(), name
            self.mounted.sync()  # or a tier that a busy machine slows down would skip data
        return self.mounted.counter("io.read_bytes") - before

    def space(self):
        return sum(path.stat().st_blocks * 512 for path in self.tier.iterdir())


@pytest.fixture
def scene(mount, new_directory, cleanup, request):
    disk, source = new_directory(), new_directory()
    cleanup.enter_context(fuse_server(source, SLOW_STORE, disk, source, "-onumbers=paths",
                                      "-oattr_timeout=0,entry_timeout=0",
                                      *getattr(request, "param", ())))
    return Scene(disk, source, new_directory() / "tier", mount)


def make_set(scene, name, count, size=256 * KIB):
    names = [f"{name}/{number}" for number in range(count)]
    for each in names:
        put(scene.disk / each, size)
    return names


# ---- What it serves ----

def test_the_plain_answer_and_the_curve_count_it(scene):
    names = make_set(scene, "set", 64)
    mounted = scene.mount()
    for _ in range(3):
        scene.fetched_by_reading(names)
    assert mounted.counter("recent.tier_bytes") > 8 * MIB
    assert mounted.counter("recent.source_bytes") < 20 * MIB
    text = vmio("stat", mounted.path, "--curve").stdout
    assert "% from the tier and" in text and "its 64.0M can serve about 100%" in text
    assert "# TYPE vmio_tier_used gauge" in vmio("stat", mounted.path, "--prometheus").stdout


def test_files_of_all_sizes_survive_a_restart_and_a_kill(scene):
    sizes = [1, 4095, 4096, 4097, 128 * KIB, 128 * KIB + 1, 300 * KIB + 7]
    names = [f"d/{size}" for size in sizes]
    for size, name in zip(sizes, names):
        put(scene.disk / name, size)
    mounted = scene.mount()
    assert scene.fetched_by_reading(names) == sum(sizes)
    mounted.remount()
    assert scene.fetched_by_reading(names) == 0
    assert mounted.counter("tier.hit_bytes") == sum(sizes)

    recorded = (scene.tier / INDEX).read_bytes()[22 * 4096:]
    later = put(scene.disk / "later", 5000)
    assert (scene.path / "later").read_bytes() == later
    eventually(lambda: (scene.tier / INDEX).read_bytes()[22 * 4096:] != recorded)
    mounted.kill()
    mounted.remount()
    assert scene.fetched_by_reading([*names, "later"]) == 0
    assert mounted.log.read_text() == ""


def test_a_part_of_a_file_is_held_and_joined_with_the_rest(scene):
    data = put(scene.disk / "f", 300 * KIB)
    places = [(4096 * page, 4096 * count) for page, count in [(3, 1), (30, 5), (50, 2), (74, 1)]]
    mounted = scene.mount("tier.size=64M,readahead.max=0")
    for fetched in 9 * 4096, 0:
        with open(scene.path / "f", "rb", buffering=0) as file:
            for offset, size in places:
                assert os.pread(file.fileno(), size, offset) == data[offset:offset + size]
        assert mounted.counter("io.read_bytes") == fetched
        mounted.remount()
    assert scene.fetched_by_reading(["f"]) == len(data) - 9 * 4096
    mounted.remount()
    assert scene.fetched_by_reading(["f"]) == 0


def test_a_local_file_that_changed_meanwhile_is_read_again(mount, new_directory):
    source, tier = new_directory(), new_directory() / "tier"
    put(source / "same", 5000)
    put(source / "changed", 5000)
    time.sleep(1.1)
    mounted = mount(f"tier.dir={tier},tier.size=8M", source=source)
    sh(mounted.path, "cat same changed >/dev/null")
    mounted.finish()
    data = put(source / "changed", 5000, seed=2)
    mounted = mount(f"tier.dir={tier},tier.size=8M,open.check=off", source=source)
    assert (mounted.path / "changed").read_bytes() == data
    assert (mounted.path / "same").read_bytes() == (source / "same").read_bytes()
    assert mounted.counter("tier.hit_bytes") == 5000


@pytest.mark.parametrize("script", [
    "cp -p b/f a/f", "mv b/f a/f", "rm a/f; cp -p b/f a/f", "mv a c; mv b a",
    "mv a/f a/g; mv b/f a/f"])
def test_a_like_file_put_in_its_place_is_not_mistaken_for_it_even_after_a_kill(scene, script):
    put(scene.disk / "a/f", 5000)
    other = put(scene.disk / "b/f", 5000)
    mounted = scene.mount()
    scene.fetched_by_reading(["a/f", "b/f"])
    sh(scene.path, script + "; sync a/f")
    mounted.kill()
    assert (scene.disk / "a/f").stat().st_mtime == LONG_AGO[1]
    mounted.remount()
    assert (scene.path / "a/f").read_bytes() == other


def test_a_write_through_one_hard_link_outdates_the_others_copy(scene):
    put(scene.disk / "a/f", 5000)
    os.link(scene.disk / "a/f", scene.disk / "g")
    other = put(scene.disk / "b/f", 5000)
    mounted = scene.mount()
    scene.fetched_by_reading(["g", "b/f"])
    sh(scene.path, "cp -p b/f a/f; sync a/f")
    mounted.kill()
    mounted.remount()
    assert (scene.path / "g").read_bytes() == other


@pytest.mark.parametrize("scene", [["-ofolds"]], indirect=True)
@pytest.mark.parametrize("script", ["cp -p b/f a/F", "mv b/f A/f", "mv A c; mv b A"])
def test_a_change_under_one_spelling_outdates_the_others_copy(scene, script):
    put(scene.disk / "a/f", 5000)
    other = put(scene.disk / "b/f", 5000)
    mounted = scene.mount()
    scene.fetched_by_reading(["a/f"])
    mounted.remount()
    sh(scene.path, script + "; sync A/F")
    mounted.kill()
    mounted.remount()
    assert (scene.path / "a/f").read_bytes() == other


def test_an_evicted_copy_does_not_return_after_a_kill(scene):
    put(scene.disk / "f", 5000)
    mounted = scene.mount()
    scene.fetched_by_reading(["f"])
    other = put(scene.disk / "f", 5000, seed=2)
    vmio("evict", scene.path / "f")
    mounted.kill()
    mounted.remount()
    assert (scene.path / "f").read_bytes() == other


def test_with_open_check_off_a_held_file_is_not_opened_in_the_source(scene):
    names = make_set(scene, "d", 3)
    mounted = scene.mount("tier.size=64M,open.check=off,ttl=forever")
    scene.fetched_by_reading(names)
    mounted.remount()
    assert scene.fetched_by_reading(names) == 0
    assert mounted.counter("io.direct_opens") + mounted.counter("io.buffered_opens") == 0

    mounted.remount()
    overwrite(scene.tier / DATA, 5000, b"flipped")
    assert 0 < scene.fetched_by_reading(names) <= 128 * KIB


# ---- Rules and commands ----

def test_rules_keep_files_or_their_ends_and_bar_others(scene, new_directory):
    config = new_directory() / "rules.ini"
    config.write_text("[kept]\ntier = keep\n[film]\ntier = Keep\nhead = 8K\ntail = 4K\n"
                      "[secret]\ntier = never\n")
    for name in "kept", "film", "secret":
        put(scene.disk / name, 256 * KIB)
    make_set(scene, "d", 4)
    mounted = scene.mount(f"tier.size=1M,config={config}")
    eventually(lambda: not mounted.counter("rules.busy"))
    scene.fetched_by_reading(["secret"])
    assert mounted.counter("tier.used") == 268 * KIB

    def reload(text):
        config.write_text(text)
        vmio("ctl", scene.path, f"config={config}")
        eventually(lambda: not mounted.counter("rules.busy"))
        mounted.sync()
        return vmio("resident", scene.path / "kept").stdout

    put(scene.disk / "flood", 10 * MIB)
    vmio("warm", scene.path / "flood", scene.path / "d", check=False)
    assert "256K in the tier" in reload(config.read_text())
    assert "in the tier" not in reload("[d]\ntier = keep\n")
    assert "no room" in mounted.log.read_text()


def test_warm_fills_the_tier_beyond_the_budget_and_evict_empties_it(scene):
    put(scene.disk / "large", 12 * MIB)
    put(scene.disk / "huge", 20 * MIB)
    mounted = scene.mount("tier.size=16M")
    vmio("warm", scene.path / "large")
    mounted.sync()
    assert mounted.counter("tier.used") == 12 * MIB
    assert "in the tier" in vmio("resident", scene.path / "large").stdout
    vmio("evict", scene.path / "large")
    assert mounted.counter("tier.used") == 0
    assert "tier are full" in vmio("warm", scene.path / "huge", check=False).stderr


@pytest.mark.slow
def test_new_files_enter_from_ram_and_kept_ones_when_they_appear(scene, new_directory):
    config = new_directory() / "rules.ini"
    config.write_text("[*.kept]\ntier = keep\n[secret]\ntier = never\n")
    mounted = scene.mount(f"tier.size=64M,ttl=forever,open.check=off,config={config}")
    eventually(lambda: not mounted.counter("rules.busy"))
    put(scene.disk / "d/later.kept", 64 * KIB)
    vmio("refresh", scene.path)
    for name in "secret", "written":
        (scene.path / name).write_bytes(os.urandom(300 * KIB))
    mounted.sync()
    eventually(lambda: mounted.counter("tier.used") == 364 * KIB)
    assert mounted.counter("io.read_bytes") == 64 * KIB
    mounted.remount()
    time.sleep(9)  # a server's time is not trusted sooner
    assert scene.fetched_by_reading(["written", "d/later.kept"]) == 0


@pytest.mark.slow
def test_the_holes_of_a_new_file_hold_up_nothing(scene):
    mounted = scene.mount("tier.size=64M,ttl=forever,open.check=off")
    with open(scene.path / "image", "wb", buffering=0) as file:
        for offset in 0, 1 << 43:
            os.pwrite(file.fileno(), bytes(4 * KIB), offset)
    mounted.sync()
    eventually(lambda: mounted.counter("tier.used") == 8 * KIB)


@pytest.mark.slow
def test_a_file_that_has_just_changed_is_kept_and_warmed_too(scene, new_directory):
    config = new_directory() / "rules.ini"
    config.write_text("[kept]\ntier = keep\n")
    for name in "kept", "warmed":
        (scene.disk / name).write_bytes(os.urandom(64 * KIB))
    mounted = scene.mount(f"tier.size=64M,ttl=forever,open.check=off,config={config}")
    (scene.path / "warmed").read_bytes()
    vmio("warm", scene.path / "warmed")
    eventually(lambda: not mounted.counter("rules.busy"))
    assert mounted.counter("tier.used") == 128 * KIB


@pytest.mark.slow
def test_a_kept_file_is_found_among_thousands(mount, new_directory):
    source, config = new_directory(), new_directory() / "rules.ini"
    config.write_text("[shown]\ntier = keep\n")
    sh(source, "mkdir new; cd new; for name in $(seq 4200); do echo >$name; done")
    mounted = mount(f"tier.dir={config.parent}/tier,tier.size=64M,config={config}", source=source)
    eventually(lambda: not mounted.counter("rules.busy"))
    sh(mounted.path, "mv new shown")
    eventually(lambda: mounted.counter("tier.used") == 4200 * 4 * KIB)


def test_what_ram_has_of_a_file_enters_with_the_rest(scene):
    names = make_set(scene, "d", 1, MIB)
    mounted = scene.mount("tier.size=64M,tier.write_limit=1")
    with open(scene.path / names[0], "rb", buffering=0) as file:
        for offset in 40 * KIB, 500 * KIB, MIB - 4 * KIB:
            os.pread(file.fileno(), 4 * KIB, offset)
    vmio("ctl", scene.path, "tier.write_limit=0")
    scene.fetched_by_reading(names)
    eventually(lambda: mounted.counter("tier.used") == MIB)


# ---- Limits ----

def test_the_size_is_a_hard_limit_that_can_change(scene):
    put(scene.disk / "large", 12 * MIB)
    mounted = scene.mount("tier.size=4M")
    for size in 4, 1, 3:
        vmio("ctl", scene.path, f"tier.size={size}M")
        assert scene.space() <= size * MIB

        def is_full():
            scene.fetched_by_reading(["large"])
            assert scene.space() <= size * MIB
            return mounted.counter("tier.used") > (size - 0.4) * MIB
        eventually(is_full)
    assert "between 1M and 16T" in vmio("ctl", scene.path, "tier.size=5", check=False).stderr
    assert "too small" in vmio("ctl", scene.path, "tier.size=15T", check=False).stderr
    assert mounted.counter("tier.size") == 3 * MIB
    mounted.finish()
    scene.mount("tier.size=1M")
    assert scene.space() <= MIB
    scene.fetched_by_reading(["large"])


def test_a_scan_neither_flushes_nor_rewrites_it(scene):
    kept, scanned = make_set(scene, "kept", 4), make_set(scene, "scanned", 16)
    mounted = scene.mount("tier.size=2M")
    scene.fetched_by_reading(kept + scanned)
    assert mounted.counter("tier.written_bytes") < 2.2 * MIB
    mounted.remount()
    assert scene.fetched_by_reading(kept) == 0


def test_the_write_limit_lasts_through_a_restart(scene):
    names = make_set(scene, "d", 6)
    mounted = scene.mount("tier.size=64M,tier.write_limit=1M")
    for _ in range(2):
        scene.fetched_by_reading(names)
        assert MIB / 2 < mounted.counter("tier.used") <= MIB
        assert "tier.write_limit" in mounted.log.read_text()
        mounted.remount()
    vmio("ctl", scene.path, "tier.write_limit=0")
    scene.fetched_by_reading(names)
    assert mounted.counter("tier.used") == 6 * 256 * KIB


# ---- Damage ----

def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


DAMAGE = {
    "a byte": lambda tier: overwrite(tier / DATA, 5000, b"flipped"),
    "short data": lambda tier: os.truncate(tier / DATA, 100_000),
    "no data": lambda tier: (tier / DATA).unlink(),
    "the header": lambda tier: overwrite(tier / INDEX, 20, b"flipped"),
    "short index": lambda tier: os.truncate(tier / INDEX, 10_000),
    "an entry": lambda tier: overwrite(tier / INDEX, 22 * 4096 + 24, struct.pack("<I", 1024)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_costs_a_read_of_the_source_and_one_message(scene, damage):
    names = make_set(scene, "d", 2)
    mounted = scene.mount()
    scene.fetched_by_reading(names)
    mounted.finish()
    DAMAGE[damage](scene.tier)
    mounted.start()
    assert scene.fetched_by_reading(names) > 0
    mounted.remount()
    assert scene.fetched_by_reading(names) == 0
    assert mounted.log.read_text().count("damaged") == 1


def test_it_may_be_deleted_at_any_time(scene):
    names = make_set(scene, "d", 2)
    mounted = scene.mount()
    scene.fetched_by_reading(names[:1])
    shutil.rmtree(scene.tier)
    scene.fetched_by_reading(names)
    mounted.remount()
    assert scene.fetched_by_reading(names) == 512 * KIB


def test_a_full_disk_costs_only_speed(scene, small_disk):
    scene.tier = small_disk("2M") / "tier"
    names = make_set(scene, "d", 10)
    mounted = scene.mount()
    scene.fetched_by_reading(names)
    sh(scene.path, "echo written >new; sync new")
    assert mounted.log.read_text().count("No space left") == 1
    mounted.remount()
    scene.fetched_by_reading(names)


@pytest.mark.slow
def test_a_stalled_tier_holds_up_neither_other_files_nor_commands(scene, mount, new_directory):
    """The store is under the tier here, and the source is local."""
    source, config = new_directory(), new_directory() / "rules.ini"
    config.write_text("[other]\ntier = never\n")
    put(source / "large", 16 * MIB)
    other = put(source / "other", 2 * MIB)
    time.sleep(1.1)
    mounted = mount(f"memory=32M,front=off,tier.dir={scene.source}/tier,tier.size=64M,"
                    f"config={config}", source=source)
    with marker(scene.disk / ".stall"):
        config.write_text(config.read_text() + "[large]\ntier = keep\n")
        waits = mounted.counter("wait.tier")
        vmio("ctl", mounted.path, f"config={config}")
        eventually(lambda: mounted.counter("wait.tier") > waits)
        assert (mounted.path / "other").read_bytes() == other
        assert mounted.counter("rules.busy")
        assert "does not answer" in vmio("ctl", mounted.path, "tier.size=8M", check=False).stderr
        assert mounted.counter("tier.size") == 64 * MIB
    vmio("ctl", mounted.path, "tier.size=8M")


# ---- Refusals ----

def test_a_directory_that_cannot_be_the_tier_is_refused_with_the_reason(scene, new_directory):
    path, elsewhere = new_directory(), new_directory()

    def refusal(options, source=scene.source):
        result = run(VMIO, "mount", source, path, "-o", options, check=False)
        if mounts_at(path):
            vmio("umount", path)
        assert result.returncode == 1
        return result.stderr

    ours = f"tier.size=8M,tier.dir={scene.tier}"
    mounted = scene.mount()
    assert {entry.stat().st_mode & 0o77 for entry in [scene.tier, *scene.tier.iterdir()]} == {0}
    assert "in use" in refusal(ours)
    mounted.finish()
    assert f"holds the tier of {scene.source}" in refusal(ours, elsewhere)
    assert "needs tier.size" in refusal(f"tier.dir={scene.tier}")
    assert "needs tier.dir" in refusal("tier.size=8M")
    assert "within the source" in refusal(f"tier.size=8M,tier.dir={elsewhere}/t", elsewhere)
    assert "No such file" in refusal(f"{ours}/not/there")
    assert "needs memory=" in refusal(f"{ours},memory=1M")
    (scene.tier / DATA).chmod(0o644)
    assert "open to other users" in refusal(ours)
    os.chown(scene.tier, USER, USER)
    assert "another user" in refusal(ours)
    (scene.tier / "notes").touch()
    assert "other files, such as notes" in refusal(ours)
