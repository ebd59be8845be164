"""vmio warm, and the rules head and tail."""
import os
import pty
import subprocess

import pytest

from harness import COMMAND_SECONDS, MIB, VMIO, eventually, make_files, sh, vmio
from stores import SLOW_STORE, fuse_server, marker


@pytest.fixture
def furnished(mount, new_directory):
    """furnished(script, options) mounts the files that a script has made."""
    def start(script, options=""):
        source = new_directory()
        sh(source, script + "; sleep 0.05")  # a newer file is not trusted
        return mount(options, source=source)
    return start


def maps(mounted):
    """The map of each file, by its name."""
    lines = vmio("resident", mounted.path).stdout.splitlines()[:-1]
    return {name: line[line.index("[") + 1:-1] for name, line in zip(lines[::2], lines[1::2])}


def warm_names(mounted):
    return {name for name, cells in maps(mounted).items() if set(cells) == {"#"}}


def test_a_list_as_people_write_it(furnished):
    mounted = furnished(
        "mkdir d; echo | tee 'a b' crlf d/1 d/2 target last cold; ln -s target link")
    other = furnished("echo >f")
    text = f"./a b\n\ncrlf\r\n{mounted.path}/d/\nmissing\nlink\n/\n{other.path}/f\nlast"
    result = vmio("warm", "--list", "-", input=text, cwd=mounted.path, check=False)
    assert result.returncode == 1
    assert result.stderr == ("vmio: missing: No such file or directory\n"
                             "vmio: / is not in a vmio mount\n")
    assert warm_names(mounted) == {"a b", "crlf", "d/1", "d/2", "target", "last"}
    assert warm_names(other) == {"f"}


@pytest.mark.parametrize("words, text, complaint", [
    (["--list", "/nonexistent"], "", "cannot open the list /nonexistent"),
    (["--list", "/"], "", "Is a directory"),
    (["--list", "-"], "a\0b\0", "one path on each line"), ([], "", "usage")])
def test_a_bad_list_is_named(words, text, complaint):
    result = vmio("warm", *words, input=text, check=False)
    assert result.returncode and complaint in result.stderr


def test_a_list_is_loaded_in_order_until_the_budget_is_full(furnished, new_directory):
    mounted = furnished("head -c 64K /dev/zero | tee f{1..400} >/dev/null", "memory=8M")
    names = [f"f{number}" for number in range(400, 0, -1)]
    listing = new_directory() / "list"
    listing.write_text("".join(f"{mounted.path}/{name}\n" for name in names))
    result = vmio("warm", "--list", listing, check=False)
    assert result.returncode == 1 and result.stderr.count("the budget is full") == 1
    assert mounted.counter("io.read_bytes") < 8 * MIB
    warm = warm_names(mounted)
    assert len(warm) > 50 and warm <= set(names[:150])


@pytest.mark.parametrize("is_list", [False, True])
def test_small_files_are_loaded_many_at_once(mount, new_directory, cleanup, is_list):
    disk, store = new_directory(), new_directory()
    make_files(disk, 40)
    cleanup.enter_context(fuse_server(store, SLOW_STORE, disk, store))
    mounted = mount("ttl=forever,open.check=off", source=store)
    sh(mounted.path, "ls -lR")
    before = mounted.counter("io.meta_calls")
    paths = list((mounted.path / "d0").iterdir()) if is_list else [mounted.path]
    with marker(disk / ".stall"):
        warm = subprocess.Popen([VMIO, "warm", *paths])
        eventually(lambda: mounted.counter("io.meta_calls") >= before + 16)
    assert warm.wait(COMMAND_SECONDS) == 0
    assert len(warm_names(mounted)) == 40


def test_progress_is_shown_only_on_a_terminal(furnished):
    mounted = furnished("head -c 1M /dev/zero >f")
    assert vmio("warm", mounted.path).stderr == ""
    ours, theirs = pty.openpty()
    subprocess.run([VMIO, "warm", "--list", "-"], input=bytes(mounted.path), stderr=theirs,
                   check=True, timeout=COMMAND_SECONDS)
    assert b"1.0M done" in os.read(ours, 1000)
    os.close(ours)
    os.close(theirs)


# ---- head and tail ----

def follow(mounted, config, text):
    config.write_text(f"[film*]\n{text}\n")
    vmio("ctl", mounted.path, f"config={config}")
    eventually(lambda: mounted.counter("rules.busy") == 0)
    return maps(mounted)


def test_pins_follow_head_and_tail(furnished, new_directory):
    mounted = furnished("head -c 4M /dev/zero >film; head -c 5000 film >film.short",
                        "front=off,readahead.max=0")
    config = new_directory() / "rules.ini"
    assert follow(mounted, config, "pin = yes\nhead = 128K\ntail = 64K") == {
        "film": "PP" + "." * 61 + "P", "film.short": "PP"}
    assert follow(mounted, config, "pin = yes")["film"] == "P" * 64
    assert follow(mounted, config, "pin = yes\ntail = 128K")["film"] == "#" * 62 + "PP"

    sh(mounted.path, "head -c 4M /dev/zero >>film")
    mounted.sync()
    eventually(lambda: maps(mounted)["film"] == "#" * 63 + "P")
    vmio("pin", mounted.path / "film")
    sh(mounted.path, "head -c 1 film")
    assert maps(mounted)["film"] == "P" * 64
    follow(mounted, config, "random = yes")
    assert mounted.counter("memory.pinned") == 0


def test_the_rule_warm_loads_only_the_ends(furnished, new_directory):
    mounted = furnished("head -c 4M /dev/zero >film")
    assert follow(mounted, new_directory() / "rules.ini", "warm = yes\nhead = 64K\ntail = 128K") \
        == {"film": "#" + "." * 61 + "##"}
