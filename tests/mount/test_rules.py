"""Rules by path, and the commands that do the same by hand."""
import contextlib
import fcntl
import mmap
import os
import re
import signal

import pytest

from harness import MIB, eventually, make_files, run, sh, vmio


@pytest.fixture
def ruled(mount, new_directory):
    """ruled(text, files) mounts a source with those rules, and files of so many MiB."""
    def start(text, files=None, options="front=off"):
        source, config = new_directory(), new_directory() / "rules.ini"
        for name, size in (files or {}).items():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).write_bytes(os.urandom(size * MIB))
        config.write_bytes(text.encode())
        mounted = mount(f"config={config},{options}", source=source)
        mounted.config = config
        settle(mounted)
        return mounted
    return start


def settle(mounted):
    eventually(lambda: mounted.counter("rules.busy") == 0)


def reload(mounted, text, **options):
    mounted.config.write_text(text)
    result = vmio("ctl", mounted.path, f"config={mounted.config}", **options)
    settle(mounted)
    return result


def pinned(mounted):
    settle(mounted)
    return mounted.counter("memory.pinned") / MIB


@pytest.mark.parametrize("text", [
    "[my db/*.idx]\npin = yes\n",
    "\ufeff; mine\r\n  [ my db/*.idx ]  # hot\r\n\tPIN=True ; sure\r\n\r\n  random : off # no\r\n",
    "[hot]\npath = \"/my db/*.idx\"\npin = on",
    "[everything]\npath = .\npin = 1\n[but]\npath = other\npath = *.log\npin = no\n",
    "[*.idx]\npin = yes\n",
    "[other]\nrandom = yes\n\f\ufeff[*.idx]\npin = yes\n",
])
def test_rules_as_people_type_them(ruled, text):
    assert pinned(ruled(text, {"my db/a.idx": 1, "my db/a.log": 2, "other/b": 4})) == 1


@pytest.mark.parametrize("text, name", [
    ('[x]\npath = "a ;b #c" ; mine\n', "a ;b #c"), ("[a ;b]\n", "a ;b"),
    ("[x]\npath = #recycle\n", "#recycle"), ("[caf??]\n", "café")])
def test_odd_names_in_rules(ruled, monkeypatch, text, name):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    assert pinned(ruled(text + "pin = yes\n", {name: 1, "cafés": 2})) == 1


@pytest.mark.parametrize("text, line, cause", [
    ("[a]\n\npinn = yes\n", 3, "pinn"),
    ("[a]\npin = maybe\n", 2, "yes or no"),
    ("pin = yes\n", 1, "before any"),
    ("[a]\npin\n", 2, "name = value"),
    ("[a\n", 1, "section"),
    ("[a]\npath =\u00a0a\n", 2, "no-break space"),
    ("[a]\npin = yes\0\n", 2, "NUL"),
    ("[]\npin = yes\n\n[b]\n", 1, "empty"),
    ("[a]\npath = # none yet\n", 2, "empty"),
    ("[a]\ncommit = 1200h\n", 2, "49 days"),
    ("; mine\r[a]\rpin = yes\r", 1, "CR alone"),
    ("[a]\nnosync = yes\nwrite-through = yes\n", 3, "contradicts"),
    ("[a]\npath = " + "x" * 9000, 2, "longer"),
], ids=lambda value: str(value)[:12])
def test_a_failed_reload_names_the_line_and_keeps_the_rules(ruled, text, line, cause):
    mounted = ruled("[a]\npin = yes\n", {"a": 1})
    result = reload(mounted, text, check=False)
    assert result.returncode == 1
    assert f"rules.ini:{line}: " in result.stderr and cause in result.stderr
    assert pinned(mounted) == 1


@pytest.mark.slow
def test_the_limits_of_a_file_of_rules(ruled):
    mounted = ruled("", {"a": 1})
    paths = "[many]\npin = yes\n" + "path = a\n" * 1024
    line = "[long]\n" + "path = a".ljust(4158) + "\npin = yes\n"
    whole = "[a]\npin = yes\n".ljust(MIB, "\n")
    for text, too_much, cause in [
            (paths, paths + "path = b\n", ":1027: there are more than 1024 paths"),
            (line, line.replace("= a", "=  a"), ":2: the line is longer than 4158 bytes"),
            (whole, whole + "\n", "at most 1M")]:
        reload(mounted, "")
        assert cause in reload(mounted, too_much, check=False).stderr
        reload(mounted, text)
        assert pinned(mounted) == 1


def test_patterns_that_would_never_end_by_backtracking(ruled):
    name = "/".join(["a" * 200] * 6)
    patterns = ["*a" * 100 + "*b", "**/" + "*a*a*a*a*a*a*/" * 5 + "*b", "*[a]" * 100 + "*b"]
    rules = "".join(f"[{pattern}]\npin = yes\n" for pattern in patterns)
    assert pinned(ruled(rules, {name: 2, name + "b": 1})) == 1


@pytest.mark.slow
def test_what_lies_too_deep_is_left_out_aloud(ruled):
    mounted = ruled("", {"z": 1})
    sh(mounted.source, "for i in 1 2 3; do p=$(printf 'd/%.0s' {1..700}); mkdir -p $p; cd $p; done")
    assert "4095 bytes were left out" in vmio("pin", mounted.path, check=False).stderr
    assert pinned(mounted) == 1
    reload(mounted, "[*.idx]\npin = yes\n")
    assert mounted.counter("rules.errors") == 1


def test_a_pin_follows_growth_replacement_renames_and_reloads(ruled):
    mounted = ruled("[hot]\npin = yes\n", {"hot/f": 1, "cold/g": 4, "stream": 128})
    sh(mounted.path, "head -c 1M /dev/zero >>hot/f; cat stream >/dev/null")
    assert pinned(mounted) == 2
    sh(mounted.path, "head -c 3M /dev/zero >new; mv new hot/f; cat stream >/dev/null")
    eventually(lambda: pinned(mounted) == 3)
    sh(mounted.path, "mv cold hot/; mv hot/f out")
    assert pinned(mounted) == 4
    reload(mounted, "[out]\npin = yes\n")
    assert pinned(mounted) == 3


@contextlib.contextmanager
def rules_held_up(mounted):
    """The thread that applies them waits in an open, for as long as the lease lasts."""
    with open(mounted.source / "leased") as leased:
        fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        os.rename(mounted.path / "leased", mounted.path / "hot/leased")
        yield


def test_a_pin_is_taken_back_from_a_file_that_has_moved_on(ruled):
    mounted = ruled("[hot]\npin = yes\n",
                    {"hot/a": 1, "hot/d/b": 2, "hot/c": 4, "cold/by hand": 8, "leased": 0})
    vmio("pin", mounted.path / "cold")
    with rules_held_up(mounted):
        sh(mounted.path, "mv hot/a hot/d .; mv hot/c cold/; mv a a2; mv a2 a3; mv d/b .; mv cold e")
    assert pinned(mounted) == 8


def test_rules_catch_up_with_more_renames_than_can_wait(ruled):
    mounted = ruled("[hot]\npin = yes\n[lazy]\nnosync = yes\n",
                    {"hot/leaves": 1, "hot/stays": 2, "hot/0": 0, "comes": 4, "by hand": 8,
                     "leased": 0, "lazy/f": 0}, "front=off,dirty.age=20ms")
    vmio("pin", mounted.path / "by hand")
    sh(mounted.path, "ln hot/stays link; echo later >>lazy/f")
    with rules_held_up(mounted):
        for number in range(4096):
            os.rename(mounted.path / f"hot/{number}", mounted.path / f"hot/{number + 1}")
        sh(mounted.path, "mv hot/leaves lazy/f .; mv comes hot/")
    assert pinned(mounted) == 2 + 4 + 8
    eventually(lambda: (mounted.source / "f").read_text() == "later\n")


def test_nosync_waits_and_write_through_does_not(ruled):
    mounted = ruled("[lazy]\nnosync = yes\n[eager]\nwrite-through = yes\n",
                    options="dirty.age=20ms")
    with open(mounted.path / "eager", "wb", buffering=0) as eager:
        eager.write(b"now")
        assert (mounted.source / "eager").read_bytes() == b"now"
    sh(mounted.path, "echo first >lazy; sync lazy; echo later 1<>lazy; echo soon 1<>plain")
    eventually(lambda: (mounted.source / "plain").read_text() == "soon\n")
    assert (mounted.source / "lazy").read_text() == "first\n"
    mounted.sync()
    assert (mounted.source / "lazy").read_text() == "later\n"


def test_warm_loads_at_mount_and_random_reads_nothing_ahead(ruled):
    mounted = ruled("[w]\nwarm = yes\n[r]\nrandom = yes\n", {"w": 2, "r": 2})
    assert mounted.counter("io.read_bytes") == 2 * MIB
    sh(mounted.path, "cat w >/dev/null; dd if=r of=/dev/null bs=4k count=8")
    assert mounted.counter("io.read_bytes") == 2 * MIB + 8 * 4096


def test_a_kept_tree_outlasts_any_stream(ruled):
    mounted = ruled("", {"stream": 8}, "front=off,memory=2M,meta.min=0")
    make_files(mounted.source, 200)
    reload(mounted, "[d0]\nkeep = yes\n")
    sh(mounted.path, "ls -l d0 d1; for i in 1 2 3 4 5 6 7; do cat stream; done >/dev/null")
    calls = []
    for name in ("d0", "d1"):
        before = mounted.counter("io.meta_calls")
        os.listdir(mounted.path / name)
        calls.append(mounted.counter("io.meta_calls") - before)
    assert calls[0] == 0 and calls[1] > 0


def test_the_first_long_listing_of_a_kept_tree_leaves_the_source_alone(ruled):
    mounted = ruled("[films]\nkeep = yes\n", {"films/a/f": 0, "films/g": 0})
    before = mounted.counter("io.meta_calls")
    assert "f\n" in sh(mounted.path, "ls -lR films")
    assert mounted.counter("io.meta_calls") == before


def test_by_hand(ruled):
    mounted = ruled("", {"t/a": 1, "t/odd\nname": 2})
    tree = mounted.path / "t"
    vmio("warm", tree)
    assert "3.0M of 3.0M resident" in vmio("resident", tree).stdout
    vmio("pin", tree / "a")
    vmio("evict", tree)
    shown = vmio("resident", tree).stdout
    assert re.search(r"t/a\n.*\[P{64}\]", shown) and re.search(r"odd\\nname\n.*\[\.{64}\]", shown)
    vmio("unpin", tree)
    assert pinned(mounted) == 0
    (mounted.source / "big").write_bytes(bytes(80 * MIB))
    assert "room for" in vmio("pin", mounted.path / "big", check=False).stderr


@pytest.fixture
def fast(needs_fastmap, ruled):
    mounted = ruled("", {"db": 4}, "front=on")
    reload(mounted, "[db*]\nfastmap = yes\n[dbtimed]\ncommit = 100ms\n")
    return mounted


def test_fastmap_commits_only_what_changed(fast):
    with open(fast.path / "db", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        assert pinned(fast) >= 4
        assert "1 file: 4.0M of 4.0M resident" in vmio("resident", fast.path / "db").stdout
        mapped[5:8] = mapped[MIB:MIB + 3] = b"new"
        mapped.flush()
        assert sh(fast.path, "head -c 8 db | tail -c 3") == "new"
        assert fast.counter("io.write_bytes") == 0
        os.fsync(file.fileno())
        assert fast.counter("io.write_bytes") == 2 * 4096
        assert (fast.source / "db").read_bytes() == mapped[:]


def test_fastmap_outlives_its_user_and_follows_its_size(fast):
    crash = "import mmap,os; m = mmap.mmap(os.open('db', 2), 0); m[:2] = b'ok'; os.abort()"
    assert run("python3", "-c", crash, cwd=fast.path, check=False).returncode
    sh(fast.path, "truncate -s 5000 db; echo tail >>db; cp db copy; echo x >>dbtimed")
    eventually(lambda: (fast.source / "dbtimed").read_text() == "x\n")
    assert (fast.path / "db").stat().st_size == 5005
    fast.umount()
    saved = (fast.source / "db").read_bytes()
    assert saved.startswith(b"ok") and saved.endswith(b"tail\n") and len(saved) == 5005
    assert saved == (fast.source / "copy").read_bytes()


def test_fastmap_gives_its_memory_back(fast):
    sh(fast.path, "echo x >>db; cp db db2; rm db2")
    reload(fast, "")
    eventually(lambda: pinned(fast) == 0)
    assert (fast.source / "db").read_bytes().endswith(b"x\n")


def test_fastmap_refuses_to_commit_more_than_memory_could_hold(fast):
    with open(fast.path / "db", "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"far", 1 << 60)
        assert "larger than the machine's memory" in vmio("sync", fast.path, check=False).stderr
        file.truncate(3)
        file.write(b"new")
    fast.sync()
    assert (fast.source / "db").read_bytes() == b"new"
