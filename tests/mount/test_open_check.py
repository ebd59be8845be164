"""open.check=off, ttl=forever and vmio refresh: what is cached does not wait for the source."""
import contextlib
import errno
import os
import signal
import time

import pytest

from harness import MIB, OTHER_USER, USER, eventually, make_files, run, sh, vmio
from stores import SLOW_STORE, Process, fuse_server, marker

FOREVER = "coherence=ttl,ttl=forever,open.check=off"
# A read-only mount with the kernel's copy hears of no opens, so it works quite differently.
BOTH = [FOREVER, FOREVER + ",ro"]
ALL = [*BOTH, FOREVER + ",front=off", "coherence=exclusive", "coherence=exclusive,ro"]
TOUR = "ls -lR >/dev/null; find . -type f | sort | xargs cat; ls absent d0/absent 2>&1 || true"
SIZE = 8 * MIB


@pytest.fixture
def disk(new_directory):
    return new_directory()


@pytest.fixture
def store(disk, new_directory, cleanup):
    """The disk as a network store shows it, which remembers nothing by itself."""
    path = new_directory()
    return cleanup.enter_context(
        fuse_server(path, SLOW_STORE, disk, path, "-oattr_timeout=0,entry_timeout=0"))


def source_calls(mounted):
    return vmio("ctl", mounted.path, "io.meta_calls", "io.reads").stdout


def overwrite(path, data):
    with open(path, "r+b") as file:
        file.write(data)


def cache_head(mounted, name):
    with open(mounted.path / name, "rb", buffering=0) as file:
        return file.read(4096)


@pytest.mark.parametrize("options, mode", [
    ("", "on"), ("coherence=exclusive", "off"), ("coherence=exclusive,open.check=on", "on")])
def test_open_check_reads_back_as_the_mode_in_use(mount, options, mode):
    assert vmio("ctl", mount(options).path, "open.check").stdout == f"open.check = {mode}\n"


# ---- Without the source ----

@pytest.mark.parametrize("options", ALL)
def test_what_is_cached_is_served_while_the_store_is_stopped(mount, disk, store, options):
    make_files(disk, 20, 10)
    sh(disk, "touch empty; ln -s empty link; head -c 1M /dev/zero | tr '\\0' x >large")
    mounted = mount(options + ",ttl=forever", source=store)
    expected = sh(mounted.path, TOUR)
    assert expected == sh(disk, TOUR)
    with marker(disk / ".stall"):
        sh(mounted.path, "timeout 10 sh -c 'grep -r y . || df .'")
        assert sh(mounted.path, f"timeout 10 sh -c '{TOUR}'") == expected


@pytest.mark.parametrize("options", BOTH)
def test_a_dead_store_fails_only_what_is_not_cached(mount, disk, new_directory, cleanup, options):
    sh(disk, "echo warm >warm; echo cold >cold")
    path = new_directory()
    server = Process(path.with_suffix(".log"), SLOW_STORE, disk, path)
    cleanup.callback(run, "umount", "-cfl", path, check=False)
    cleanup.callback(server.kill)
    server.await_ready(path.is_mount)
    mounted = mount(options, source=path)
    sh(mounted.path, "ls -l")
    vmio("warm", mounted.path / "warm")
    server.kill()
    assert sh(mounted.path, "ls; cat warm") == "cold\nwarm\nwarm\n"
    with pytest.raises(OSError) as failure:
        (mounted.path / "cold").read_text()
    assert failure.value.errno in (errno.ENOTCONN, errno.EIO)
    run("umount", "-cfl", path)
    server.start()
    server.await_ready(path.is_mount)
    assert (mounted.path / "cold").read_text() == "cold\n"


@pytest.mark.parametrize("options", ["coherence=watch,open.check=off", "coherence=exclusive"])
def test_a_warm_read_only_mount_works_while_its_daemon_is_stopped(mount, disk, options):
    make_files(disk, 20, 10)
    mounted = mount(options + ",ro,xattr=off", source=disk)
    script = "timeout 10 sh -c 'ls -lR . && cat d*/*'"
    for _ in range(2):
        expected = sh(mounted.path, script)
    mounted.daemon.send_signal(signal.SIGSTOP)
    try:
        assert sh(mounted.path, script) == expected
    finally:
        mounted.daemon.send_signal(signal.SIGCONT)


def test_a_mount_that_skips_opens_stays_read_only(mount, disk):
    (disk / "f").write_text("old")
    mounted = mount("ro,open.check=off", source=disk)
    assert (mounted.path / "f").read_text() == "old"
    run("mount", "-i", "-o", "remount,rw", mounted.path)
    for script in "echo new >>f", "echo new >g", "fallocate -l 1M f":
        assert "Read-only" in sh(mounted.path, f"({script}) 2>&1 || true")
    assert sh(disk, "cat *") == "old"


@pytest.mark.parametrize("options", BOTH)
def test_rights_are_still_checked(mount, disk, options):
    sh(disk, f"echo s >secret; chmod 600 secret; echo a >acl; setfacl -m u:{USER}:- acl")
    mounted = mount(options + ",allow_other,xattr=off", source=disk)
    assert sh(mounted.path, "cat secret acl") == "s\na\n"
    assert sh(mounted.path, "cat secret acl 2>&1 || true", user=USER).count("denied") == 2
    assert sh(mounted.path, "cat acl", user=OTHER_USER) == "a\n"


@pytest.mark.parametrize("options", ["xattr=off", "xattr=off,allow_other"])
def test_xattr_off_hides_them(mount, disk, options):
    (disk / "f").touch()
    os.setxattr(disk / "f", "user.a", b"1")
    path = mount(options, source=disk).path / "f"
    for call, arguments in [(os.getxattr, ["user.a"]), (os.listxattr, []),
                            (os.setxattr, ["user.b", b""]), (os.removexattr, ["user.a"])]:
        with pytest.raises(OSError, match="not supported"):
            call(path, *arguments)
    assert os.listxattr(disk / "f") == ["user.a"]


# ---- A file that is cached in part ----

@pytest.mark.parametrize("options", ALL[:4])
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_miss_never_mixes_two_versions(mount, disk, request, options, is_remote):
    changes = {"rewritten": lambda path: overwrite(path, b"n" * SIZE),
               "grown": lambda path: overwrite(path, b"n" * 2 * SIZE),
               "replaced": lambda path: os.replace(disk / "new", path)}
    for name in changes:
        (disk / name).write_bytes(b"o" * SIZE)
    (disk / "new").write_bytes(b"n" * SIZE)
    mounted = mount(options, source=request.getfixturevalue("store") if is_remote else disk)
    for name, change in changes.items():
        cache_head(mounted, name)
        if ",ro" not in options:  # the close reaches the daemon later
            eventually(lambda: name not in descriptors(mounted))
        change(disk / name)
        seen = b""
        with open(mounted.path / name, "rb", buffering=0) as file:
            try:
                while chunk := file.read(65536):
                    seen += chunk
                assert len(seen) == SIZE  # by a descriptor of the replaced file
            except OSError as error:
                assert error.errno in (errno.ESTALE, errno.EIO)
                assert (mounted.path / name).read_bytes() == (disk / name).read_bytes()
                with contextlib.suppress(OSError):
                    seen += os.pread(file.fileno(), 4096, SIZE - 4096)
        assert set(seen) <= set(b"o"), name


@pytest.mark.parametrize("options", BOTH)
def test_warm_loads_the_new_version_of_a_changed_file(mount, disk, options):
    (disk / "f").write_bytes(b"o" * SIZE)
    mounted = mount(options, source=disk)
    cache_head(mounted, "f")
    eventually(lambda: ",ro" in options or f"{disk}/f" not in descriptors(mounted))
    overwrite(disk / "f", b"n" * SIZE)
    vmio("warm", mounted.path / "f")
    assert mounted.counter("memory.data") >= SIZE
    assert (mounted.path / "f").read_bytes() == b"n" * SIZE


@pytest.mark.parametrize("options", ALL[3:])
def test_a_new_mode_or_link_is_no_new_version_of_an_exclusive_source(mount, disk, options):
    sh(disk, f"for f in mode link time; do yes | head -c {SIZE} >$f || true; done")
    mounted = mount(options, source=disk)
    for name in "mode", "link", "time":
        cache_head(mounted, name)
    eventually(lambda: ",ro" in options or f"{disk}/time" not in descriptors(mounted))
    sh(disk, "chmod 600 mode; ln link snapshot; touch -d yesterday time")
    assert sh(mounted.path, "md5sum mode link") == sh(disk, "md5sum mode link")
    assert run("md5sum", mounted.path / "time", check=False).returncode == 1


def descriptors(mounted):
    return run("ls", "-l", f"/proc/{mounted.daemon.pid}/fd", check=False).stdout


@pytest.mark.parametrize("is_made_in_mount", [False, True])
def test_a_reader_never_gets_the_file_that_takes_its_number(mount, small_disk, is_made_in_mount):
    source = small_disk("32M", has_journal=True)
    (source / "old").write_bytes(b"o" * MIB)
    number = (source / "old").stat().st_ino
    mounted = mount(FOREVER + ",front=off,readahead.max=0", source=source)
    cache_head(mounted, "old")
    eventually(lambda: "old" not in descriptors(mounted))
    with open(mounted.path / "old", "rb", buffering=0) as file:
        (source / "old").unlink()
        ((mounted.path if is_made_in_mount else source) / "new").write_bytes(b"n" * MIB)
        assert (source / "new").stat().st_ino == number
        assert (mounted.path / "new").read_bytes() == b"n" * MIB
        assert file.read(4096) == b"o" * 4096
        with pytest.raises(OSError, match="Stale"):
            file.read(4096)


@pytest.mark.parametrize("is_remote", [False, True])
def test_an_open_file_outlasts_changes_made_through_the_mount(mount, disk, request, is_remote):
    data = os.urandom(MIB)
    scripts = ["rm {}", "echo new >t; mv t {}", "mv {} moved", "chmod 400 {}", "ln {} link",
               "touch {}", "echo more >>{}"]
    for number in range(len(scripts)):
        (disk / f"f{number}").write_bytes(data)
    mounted = mount("coherence=exclusive,front=off,readahead.max=0",
                    source=request.getfixturevalue("store") if is_remote else disk)
    names = [f"f{number}" for number in range(len(scripts))]
    for name in names:
        cache_head(mounted, name)
    before = source_calls(mounted)
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(open(mounted.path / name, "rb")) for name in names]
        assert source_calls(mounted) == before
        for name, file, script in zip(names, files, scripts):
            sh(mounted.path, script.format(name))
            assert file.read(MIB) == data, script
            assert os.fstat(file.fileno()).st_size >= MIB


@pytest.mark.slow
@pytest.mark.parametrize("options", BOTH)
def test_what_is_cached_of_an_open_file_outlasts_its_replacement(mount, disk, options):
    (disk / "f").write_text("old")
    mounted = mount(options, source=disk)
    assert (mounted.path / "f").read_text() == "old"
    eventually(lambda: ",ro" in options or f"{disk}/f" not in descriptors(mounted))
    with open(mounted.path / "f", "rb", buffering=0) as file:
        sh(disk, "printf newer >t; mv t f")
        vmio("refresh", mounted.path)
        assert (mounted.path / "f").read_text() == "newer"
        eventually(lambda: "(deleted)" not in descriptors(mounted))
        assert file.read(100) + file.read(100) == b"old"


def test_a_write_shows_under_another_name_of_the_file(mount, disk, store):
    sh(disk, "echo old >a; ln a b")
    mounted = mount(FOREVER, source=store)
    assert sh(mounted.path, "cat a b; echo new >a; cat b") == "old\nold\nnew\n"


# ---- Learning of changes ----

CHANGES = """echo longer >grown; echo new >d/same; touch -d yesterday d/same; rm gone
             echo new >t; mv t replaced; echo new >d/absent; mv e e2; mkdir e; echo new >e/new"""
VIEW = "(ls -R; grep -r . | sort; cat gone d/absent e/old) 2>&1 || true"


def furnish(disk):
    sh(disk, "mkdir d e; for f in grown d/same gone replaced e/old kept; do echo old >$f; done")


@pytest.mark.parametrize("options", ALL)
@pytest.mark.parametrize("is_remote", [False, True])
def test_refresh_shows_what_has_changed(mount, disk, request, options, is_remote):
    furnish(disk)
    mounted = mount(options, source=request.getfixturevalue("store") if is_remote else disk)
    old = sh(mounted.path, VIEW)
    sh(disk, CHANGES)
    assert sh(mounted.path, VIEW) == old
    vmio("refresh", mounted.path)
    assert sh(mounted.path, VIEW) == sh(disk, VIEW)


@pytest.mark.parametrize("options", [*BOTH, "coherence=exclusive"])
def test_refresh_takes_single_names_and_keeps_the_rest(mount, disk, options):
    furnish(disk)
    time.sleep(0.05)  # a newer file is not trusted
    mounted = mount(options, source=disk)
    sh(mounted.path, VIEW)
    sh(disk, CHANGES + "; mkdir -p x/y; echo deep >x/y/z")
    vmio("refresh", "grown", "gone", "d/absent", "x/y/z", "kept", cwd=mounted.path)
    assert sh(mounted.path, "cat grown d/absent x/y/z d/same; ls -m") == \
        "longer\nnew\ndeep\nold\nd, e, grown, kept, replaced, x\n"
    reads = mounted.counter("io.reads")
    assert (mounted.path / "kept").read_text() == "old\n"
    assert mounted.counter("io.reads") == reads
    assert "No such file" in vmio("refresh", mounted.path / "never", check=False).stderr


@pytest.mark.parametrize("options", BOTH)
def test_refresh_reloads_pins_and_pins_new_files(mount, disk, new_directory, options):
    config = new_directory() / "rules.ini"
    config.write_text("[*.nfo]\npin = yes\n")
    sh(disk, "mkdir d; echo old >d/a.nfo")
    mounted = mount(f"{options},config={config}", source=disk)
    eventually(lambda: mounted.counter("rules.busy") == 0)
    sh(disk, "echo newer >d/a.nfo; mkdir d/e; echo b >d/e/b.nfo")
    vmio("refresh", mounted.path)
    eventually(lambda: mounted.counter("rules.busy") == 0)
    before = source_calls(mounted)
    assert sh(mounted.path, "cat d/a.nfo d/e/b.nfo") == "newer\nb\n"
    assert source_calls(mounted) == before


@pytest.mark.parametrize("options", ["coherence=watch", "coherence=ttl,ttl=100ms"])
@pytest.mark.parametrize("access", ["rw", "ro"])
def test_changes_show_as_coherence_promises(mount, disk, options, access):
    furnish(disk)
    mounted = mount(f"{options},{access},open.check=off", source=disk)
    sh(mounted.path, VIEW)
    with open(mounted.path / "grown", "rb", buffering=0) as held:
        sh(disk, CHANGES)
        eventually(lambda: sh(mounted.path, VIEW) == sh(disk, VIEW))
        eventually(lambda: os.pread(held.fileno(), 100, 0) == b"longer\n")


@pytest.mark.parametrize("options", BOTH)
def test_ttl_can_be_changed_while_mounted(mount, disk, options):
    furnish(disk)
    mounted = mount(options, source=disk)
    old = sh(mounted.path, VIEW)
    sh(disk, CHANGES)
    assert sh(mounted.path, VIEW) == old
    vmio("ctl", mounted.path, "ttl=10ms")
    eventually(lambda: sh(mounted.path, VIEW) == sh(disk, VIEW))
    assert vmio("ctl", mounted.path, "ttl=forever").stdout == "ttl = forever\n"
    vmio("refresh", mounted.path)
    sh(mounted.path, VIEW)
    before = source_calls(mounted)
    sh(mounted.path, "sleep 0.05;" + VIEW)
    assert source_calls(mounted) == before


def test_ttl_forever_alone_still_checks_opens(mount, disk):
    mounted = mount("coherence=ttl,ttl=forever", source=disk)
    for text in "first", "second":
        assert not (mounted.path / text).exists()
        sh(disk, f"echo {text} | tee f >{text}")
        assert sh(mounted.path, f"cat f {text}") == f"{text}\n" * 2


# ---- Options ----

@pytest.mark.parametrize("options, warning", [
    ("coherence=ttl,config={}", "the rule keep saves little"),
    ("coherence=ttl,ttl=0,open.check=off", "with ttl=0 every open"),
    ("coherence=ttl,ttl=forever", "add open.check=off"),
    ("xattr=off,allow_other", "ACLs"),
    (FOREVER + ",xattr=off,config={}", None)])
def test_settings_that_defeat_each_other_get_a_warning(mount, disk, options, warning):
    (disk / "rules.ini").write_text("[all]\npath = .\nkeep = yes\n")
    log = mount(options.format(disk / "rules.ini"), source=disk).log.read_text()
    warnings = [line for line in log.splitlines() if "mounted" not in line]
    assert [warning in line for line in warnings] == [True] * bool(warning)


@pytest.mark.parametrize("option, name", [
    ("fsname=media", "media"), ('fsname=x,fsname="my films, 2"', "my films, 2")])
def test_fsname_names_the_mount(mount, option, name):
    assert run("findmnt", "-no", "SOURCE", mount(option).path).stdout == name + "\n"


def test_fsname_needs_a_name(new_directory):
    result = vmio("mount", new_directory(), new_directory(), "-o", "fsname=", check=False)
    assert result.returncode == 1 and "fsname takes a name" in result.stderr
