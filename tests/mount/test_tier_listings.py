"""Listings in the tier: a mount without its source, their age, and changes that must last."""
import contextlib
import errno
import os
import random
import shutil
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MIB, USER, eventually, run, sh, vmio
from stores import SLOW_STORE, fuse_server, marker
from test_tier import DATA, overwrite, put

ALONE = "open.check=off,ttl=forever"


class Scene:
    """A store that can go away, and come back with other inode numbers."""

    def __init__(self, new_directory, start, cleanup):
        self.disk, self.source, self.tier = new_directory(), new_directory(), new_directory() / "t"
        self.start, self.server = start, cleanup.enter_context(contextlib.ExitStack())
        for name in "top", "a/f", "a/g", "a/sub/deep", "b/f":
            put(self.disk / name, 5000)
        (self.disk / "a/link").symlink_to("sub/deep")
        (self.disk / "empty").mkdir()
        self.disk.chmod(0o755)

    def serve(self, numbers="paths", *options):
        self.server.enter_context(fuse_server(
            self.source, SLOW_STORE, self.disk, self.source, f"-onumbers={numbers}",
            "-oattr_timeout=0,entry_timeout=0,allow_other", *options))

    def mount(self, options=ALONE, source=None):
        self.mounted = self.start(f"tier.dir={self.tier},tier.size=32M,{options}",
                                  source=source or self.source)
        self.path = self.mounted.path
        return self.mounted

    def source_calls(self):
        return self.mounted.counter("io.meta_calls") + self.mounted.counter("io.reads")

    def crash(self):
        self.mounted.kill()
        self.mounted.remount()


@pytest.fixture
def scene(mount, new_directory, cleanup):
    return Scene(new_directory, mount, cleanup)


def picture(root, with_data=True):
    found = {}
    for directory, directories, files in os.walk(root, onerror=lambda error: 1 / 0):
        for path in (os.path.join(directory, name) for name in directories + files):
            st = os.lstat(path)
            content = os.readlink(path) if stat.S_ISLNK(st.st_mode) else None
            if with_data and stat.S_ISREG(st.st_mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, root)] = (st.st_mode, st.st_uid, st.st_size, st.st_nlink,
                                                  st.st_mtime_ns, content)
    return found


# ---- Without the source ----

@pytest.mark.parametrize("absence, options", [("stopped", "ro"), ("unmounted", "rw"),
                                              ("gone", "ro")])
def test_a_mount_does_without_its_source_until_that_is_back(scene, absence, options):
    put(scene.disk / "unread/f", 5000)
    scene.serve()
    mounted = scene.mount(f"{ALONE},{options}")
    expected = picture(scene.path / "a"), picture(scene.path, False)
    assert expected[0] == picture(scene.disk / "a")
    mounted.finish()

    with marker(scene.disk / ".stall") if absence == "stopped" else contextlib.nullcontext():
        if absence != "stopped":
            scene.server.close()
        if absence == "gone":
            scene.source.rmdir()
        mounted.start()
        assert (picture(scene.path / "a"), picture(scene.path, False)) == expected
        assert not (scene.path / "a/absent").exists() and os.statvfs(scene.path).f_namemax
        assert scene.source_calls() == 0
        if absence != "stopped":
            with pytest.raises(OSError) as failure:
                (scene.path / "unread/f").read_bytes()
            assert failure.value.errno == errno.ENOTCONN
            assert "not there" in vmio("refresh", scene.path, check=False).stderr
            scene.source.mkdir(exist_ok=True)
            scene.serve()
    assert picture(scene.path) == picture(scene.disk)


def test_nothing_is_written_into_the_empty_mount_point(scene):
    scene.serve()
    mounted = scene.mount()
    picture(scene.path)
    scene.server.close()
    mounted.remount()
    assert run("mkdir", scene.path / "new", check=False).returncode
    assert run("chmod", "0", scene.path / "top", check=False).returncode
    assert not list(scene.source.iterdir())
    mounted.remount()
    assert picture(scene.path) == picture(scene.disk)


@pytest.mark.parametrize("script", ["chmod 0 top", "echo more >>top", "ln top new"])
def test_a_change_that_fails_for_want_of_the_source_costs_no_listing(scene, script):
    scene.serve("paths", "-ofolds")
    mounted = scene.mount()
    picture(scene.path)
    scene.server.close()
    mounted.remount()
    assert "not connected" in sh(scene.path, f"! ({script}) 2>&1")
    assert os.statvfs(scene.path).f_namemax
    assert picture(scene.path) == picture(scene.disk)


def test_an_empty_mount_point_is_not_remembered_as_the_source(scene):
    mounted = scene.mount(f"{ALONE},coherence=ttl")
    assert picture(scene.path) == {}
    mounted.finish()
    scene.serve()
    mounted.start()
    assert picture(scene.path) == picture(scene.disk)


def test_an_open_file_goes_on_in_a_source_that_has_new_numbers(scene):
    data = put(scene.disk / "large", 600_000)
    scene.serve()
    mounted = scene.mount(f"{ALONE},front=off,readahead.max=0")
    with open(scene.path / "large", "rb", buffering=0) as file:
        file.read(4096)
    scene.server.close()
    mounted.remount()
    with open(scene.path / "large", "rb", buffering=0) as file:
        assert file.read(4096) == data[:4096]
        scene.serve("passing", "-ono_ctime")
        assert file.read() == data[4096:]
        assert os.fstat(file.fileno()).st_ino == (scene.path / "large").stat().st_ino


def test_rclone_is_recognized_when_it_is_opened_late(scene):
    data = put(scene.disk / "large", 8 * MIB)
    scene.serve("paths", "-osubtype=rclone")
    mounted = scene.mount(f"{ALONE},front=off")
    picture(scene.path, False)
    mounted.remount()
    sh(scene.path, "dd if=large of=/dev/null bs=512K skip=8 count=2 status=none")
    before = mounted.counter("io.read_bytes")
    assert (scene.path / "large").read_bytes() == data
    assert mounted.counter("io.read_bytes") - before == len(data)  # a jump would cost it more


@pytest.mark.slow
def test_a_local_source_is_watched_when_it_is_there(scene):
    time.sleep(1.1)
    mounted = scene.mount(source=scene.disk)
    before = picture(scene.path)
    mounted.finish()
    away = scene.disk.rename(scene.source / "away")
    (away / "a/f").unlink()
    mounted.start()
    assert picture(scene.path) == before
    away.rename(scene.disk)
    eventually(lambda: not (scene.path / "a/f").exists())
    mounted.finish()
    (scene.disk / "top").unlink()
    mounted.start()
    assert picture(scene.path) == picture(scene.disk)


def test_rights_are_checked_without_the_source(scene):
    (scene.disk / "a/g").chmod(0o600)
    (scene.disk / "b").chmod(0o700)
    run("setfacl", "-m", f"u:{USER}:-", scene.disk / "top")
    scene.serve()
    mounted = scene.mount(f"{ALONE},ro,allow_other")
    vmio("warm", scene.path)
    scene.server.close()
    mounted.remount()
    errors = {name: run("setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups", "cksum",
                        scene.path / name, check=False).stderr
              for name in ("a/f", "a/link", "a/g", "b/f", "top")}
    assert errors.pop("a/f") == errors.pop("a/link") == ""
    assert all("Permission denied" in error for error in errors.values()), errors


# ---- Age ----

@pytest.mark.parametrize("options, is_trusted", [
    ("ttl=1h", True), ("ttl=1ms", False), ("coherence=exclusive,ttl=1h", False),
    ("coherence=exclusive,ttl=forever", True)])
def test_coherence_applies_across_a_restart(scene, options, is_trusted):
    scene.serve()
    mounted = scene.mount("ttl=1h")
    before = picture(scene.path, False)
    mounted.finish()
    (scene.disk / "a/f").unlink()
    scene.mount(options)
    assert picture(scene.path, False) == (before if is_trusted else picture(scene.disk, False))


@pytest.mark.slow
def test_a_listing_is_as_old_as_it_is(scene):
    scene.serve()
    mounted = scene.mount("ttl=1h")
    picture(scene.path, False)
    (scene.disk / "a/f").unlink()
    time.sleep(2)
    for _ in range(2):
        mounted.remount()
        assert (scene.path / "a/f").exists()
        (scene.path / "a/link").readlink()
    vmio("ctl", scene.path, "ttl=2s")
    assert not (scene.path / "a/f").exists()


# ---- Changes ----

CHANGES = ["echo more >>a/f; sync a/f", "touch a/new; rm b/f; ln -s x empty/l", "chmod 600 a/f",
           "chmod 700 a", "mv a/f b/g", "mv a c; mv b a; mkdir a/sub", "rm -r a/sub; mkdir a/sub",
           "truncate -s 1 top", "touch -d 2001-01-01 a"]


@pytest.mark.parametrize("script", CHANGES)
def test_a_crash_undoes_no_change(scene, script):
    scene.serve()
    mounted = scene.mount()
    picture(scene.path)
    mounted.remount()
    sh(scene.path, script)
    scene.crash()
    assert picture(scene.path) == picture(scene.disk)


@pytest.mark.parametrize("script", ["chmod 600 a/f", "echo more >>a/f; sync a/f", "rm a/f"])
def test_nor_one_through_another_hard_link(scene, script):
    os.link(scene.disk / "a/f", scene.disk / "b/twin")
    mounted = scene.mount(f"{ALONE},coherence=exclusive", scene.disk)
    picture(scene.path)
    mounted.remount()
    sh(scene.path, script)
    scene.crash()
    assert picture(scene.path) == picture(scene.disk)


def test_nor_one_under_another_spelling(scene):
    scene.serve("paths", "-ofolds")
    mounted = scene.mount()
    picture(scene.path)
    mounted.remount()
    sh(scene.path, "rm A/F")
    scene.crash()
    assert picture(scene.path) == picture(scene.disk)


def test_nor_one_in_a_directory_that_is_named_like_a_deleted_one(scene):
    sh(scene.disk, "mkdir 'x (deleted)'; mv a b 'x (deleted)'")
    scene.serve()
    mounted = scene.mount()
    picture(scene.path)
    mounted.remount()
    sh(scene.path / "x (deleted)", "mv a c; mv b a")
    scene.crash()
    assert picture(scene.path) == picture(scene.disk)


def test_nor_one_by_a_mount_that_stores_no_listings(scene):
    scene.serve()
    mounted = scene.mount()
    picture(scene.path)
    mounted.finish()
    mounted = scene.mount("ttl=1s")
    sh(scene.path, "rm a/f; mv b c")
    mounted.kill()
    mounted.finish()
    scene.mount()
    assert picture(scene.path) == picture(scene.disk)


@pytest.mark.parametrize("path", [".", "a", "a/sub/deep"])
def test_nor_a_refresh(scene, path):
    scene.serve()
    mounted = scene.mount()
    picture(scene.path)
    mounted.remount()
    data = put(scene.disk / "a/sub/deep", 6000)
    vmio("refresh", scene.path / path)
    scene.crash()
    assert (scene.path / "a/sub/deep").stat().st_size == len(data)


def test_a_new_directory_does_not_get_the_listing_of_a_removed_one(scene):
    scene.serve()
    mounted = scene.mount()
    picture(scene.path)
    mounted.remount()
    shutil.rmtree(scene.disk / "a")
    vmio("refresh", scene.path / "a")
    sh(scene.path, "mkdir a")
    assert os.listdir(scene.path / "a") == []


def test_what_was_changed_is_listed_without_the_source(scene):
    scene.serve()
    mounted = scene.mount()
    picture(scene.path)
    sh(scene.path, "echo more >>a/f; echo new >b/new; rm top; mv a c")
    mounted.umount()
    scene.server.close()
    mounted.remount()
    assert picture(scene.path, False) == picture(scene.disk, False)


# ---- Crashes, damage and memory ----

@pytest.mark.slow
def test_listings_are_stored_unasked(scene):
    scene.serve()
    mounted = scene.mount()
    expected = picture(scene.path)
    time.sleep(8)
    mounted.kill()
    scene.server.close()
    mounted.remount()
    assert picture(scene.path) == expected


def change_at_random(root, chance):
    def path():
        return root.joinpath(*chance.choices("ab", k=chance.randint(1, 3)))

    def append(file):
        with open(file, "ab", buffering=0) as out:
            out.write(b"x" * chance.randint(1, 9000))
            os.fsync(out.fileno())

    changes = [os.mkdir, os.mkdir, os.rmdir, os.unlink, append, append, os.listdir, os.lstat,
               lambda file: os.rename(file, path()), lambda file: os.link(file, path()),
               lambda file: os.chmod(file, chance.randrange(0o700, 0o777))]
    for _ in range(chance.randint(1, 40)):
        with contextlib.suppress(OSError):
            chance.choice(changes)(path())


@pytest.mark.slow
def test_no_listing_that_is_stored_amid_changes_outlasts_them(scene):
    seed = random.randrange(2**32)
    print("seed", seed)
    mounted = scene.mount(f"{ALONE},coherence=exclusive", scene.disk)
    for life in range(int(os.environ.get("VMIO_TIER_LIVES", 15))):
        with ThreadPoolExecutor(3) as threads:
            changes = [threads.submit(change_at_random, scene.path,
                                      random.Random(f"{seed} {life} {number}"))
                       for number in range(3)]
            while not all(change.done() for change in changes):
                mounted.sync()
        if life % 2:
            change_at_random(scene.path, random.Random(seed + life))
        scene.crash()
        assert picture(scene.path) == picture(scene.disk)


def test_the_state_file_reloads_ram_from_the_tier(scene, new_directory):
    data = put(scene.disk / "large", 600_000)
    scene.serve()
    mounted = scene.mount(f"{ALONE},state={new_directory()}/state")
    (scene.path / "large").read_bytes()
    mounted.umount()
    scene.server.close()
    mounted.remount()
    eventually(lambda: not mounted.counter("rules.busy"))
    assert mounted.counter("tier.hit_bytes") == len(data)
    assert (scene.path / "large").read_bytes() == data
    assert (mounted.counter("tier.hit_bytes"), scene.source_calls()) == (len(data), 0)


def test_damaged_listings_come_from_the_source(scene):
    scene.serve()
    mounted = scene.mount()
    picture(scene.path, False)
    mounted.finish()
    for page in range(8):
        overwrite(scene.tier / DATA, page * 4096 + 150, b"flipped")
    mounted.start()
    assert picture(scene.path) == picture(scene.disk)
    assert mounted.counter("tier.bad_blocks") > 0


@pytest.mark.slow
def test_what_ram_has_evicted_comes_back_from_the_tier(scene):
    sh(scene.disk, "for d in $(seq 60); do mkdir many$d; (cd many$d; seq -f %0150g 200 |"
       " xargs touch); done; mkdir large; cd large; seq 3000 | xargs touch")
    mounted = scene.mount("coherence=exclusive,memory=3M", scene.disk)
    expected = picture(scene.disk, False)
    picture(scene.path / "large", False)
    mounted.sync()  # an eviction cannot wait for the room that this listing needs
    assert picture(scene.path, False) == expected
    mounted.sync()
    calls, evictions = scene.source_calls(), mounted.counter("meta.evictions")
    assert picture(scene.path, False) == expected
    assert mounted.counter("meta.evictions") > evictions
    assert scene.source_calls() - calls < calls / 10


@pytest.mark.slow
def test_a_small_budget_loses_nothing_that_a_mount_without_its_source_needs(scene):
    sh(scene.disk, "for d in $(seq 30); do mkdir many$d; (cd many$d; seq -f %0250g 200 |"
       " xargs touch); done; ln -s target many1/link; mkdir large; cd large;"
       " seq -f %0250g 6000 | xargs touch")
    options = f"{ALONE},coherence=ttl"
    mounted = scene.mount(options, scene.disk)
    sh(scene.path, "ls -R; stat many1/link")
    mounted.finish()
    mounted = scene.mount(f"{options},memory=3M", scene.disk)
    sh(scene.path, "readlink many1/link; ls many*; ls many*; stat large")
    mounted.finish()
    scene.mount(options, scene.disk)
    sh(scene.path, "readlink many1/link; ls large")
    assert scene.source_calls() == 0
