"""The configuration file's options, and what is said of its rules."""
import re
import signal

import pytest

from harness import MIB, eventually, sh, vmio


@pytest.fixture
def configured(mount, new_directory):
    def start(text, options=""):
        source, config = new_directory(), new_directory() / "vmio.ini"
        sh(source, "mkdir Movies video; touch Movies/{a.nfo,B.NFO,c.jpg} video/d.mkv")
        config.write_text(text)
        mounted = mount(f"config={config},{options}", source=source)
        mounted.config = config
        return mounted
    return start


def values(mounted, *names):
    return re.findall("= (.*)", vmio("ctl", mounted.path, *names).stdout)


def test_the_file_gives_the_options_that_the_command_line_does_not(configured):
    mounted = configured("[VMIO]\nmemory = 8M\ndirty.age = 1h 30m ; long\nro\nstate = here\n")
    assert values(mounted, "memory", "dirty.age", "state") == [
        str(64 * MIB), "90m", str(mounted.config.with_name("here"))]
    assert "Read-only" in sh(mounted.path, "! touch f 2>&1")


def test_sighup_reloads_all_of_the_file_or_none(configured):
    mounted = configured("[vmio]\ndirty.age = 1d\nreadahead.max = 1M\ncoherence = auto\n")

    def reload(text, awaited):
        mounted.config.write_text(text)
        mounted.daemon.send_signal(signal.SIGHUP)
        eventually(lambda: awaited in mounted.log.read_text())
        return values(mounted, "memory", "dirty.age", "readahead.max", "front")

    assert reload("[vmio]\ndirty.age = 5s\nttl = soon\n", "vmio.ini:3: bad value") == [
        str(64 * MIB), "24h", str(MIB), "on"]
    assert reload("[vmio]\nmemory = 8M\ndirty.age = 5s\nfront = off\ncoherence = auto\n[x]\n",
                  '"x" matches nothing') == [str(64 * MIB), "5s", str(16 * MIB), "on"]
    assert re.findall(r"(\S+) keeps its value", mounted.log.read_text()) == ["front"]


def test_a_path_that_matches_nothing_is_explained(configured):
    mistakes = {
        "[*.nfo, *.jpg]": "one path", "[*.nfo *.jpg]": "one path",
        "[movies/]": 'differs from "Movies"', "[/Video]": 'differs from "video"',
        "[*.nfo.]": "full stop", "[/srv/elsewhere]": "outside the source",
        "[my films]": 'no "path =" line', "[.nfo]": "write *.nfo",
        "[Movies\\a.nfo]": "divided by /", "[*.{tar,zip}]": "matches nothing"}
    mounted = configured("\n".join([*mistakes, "[*.{nfo,none}]", "[video/]", "[.]"]))
    for said in (mounted.log.read_text(), vmio("rules", mounted.path).stderr,
                 vmio("ctl", mounted.path, f"config={mounted.config}").stderr):
        lines = said.splitlines()
        assert len(lines) == len(mistakes)
        for number, (line, cause) in enumerate(zip(lines, mistakes.values()), 1):
            assert f"vmio.ini:{number}: " in line and cause in line


def test_rules_counts_files_and_traces_settings(configured):
    mounted = configured("[*.{nfo,jpg}]\nwarm = yes\nrandom = yes\n[notes]\n"
                         "path = *.nfo\npath = movies/a*\nignore-case = yes\nnoreuse = on\n")
    assert vmio("rules", mounted.path).stdout.split()[3:] == [
        "1", "2", "[*.{nfo,jpg}]", "4", "2", "[notes]"]
    for path, directory in [("Movies/a.nfo", "/"), (mounted.path / "Movies/new.nfo", "/"),
                            ("a.nfo", mounted.path / "Movies")]:
        shown = vmio("rules", mounted.path, path, cwd=directory).stdout
        assert [" ".join(line.split()) for line in shown.splitlines()[1:]] == [
            "warm = yes line 2, in [*.{nfo,jpg}]",
            "random = yes line 3, in [*.{nfo,jpg}]; overridden by line 8",
            "noreuse = yes line 8, in [notes]"]
    assert "no rule" in vmio("rules", mounted.path, "video/d.mkv").stdout
    assert "not in the mount" in vmio("rules", mounted.path, "/etc", check=False).stderr


def test_the_help_marks_what_is_fixed():
    fixed = re.findall(r"^  (\S+) .*fixed while mounted", vmio("ctl", "--help").stdout, re.M)
    assert "front" in fixed and "memory" not in fixed
