"""Runs each case on the sources that it applies to, and in each mode.

VMIO_SOURCES has their names, with commas, or "host" or "guest" for all of those. VMIO_MODES narrows
the modes. Without VMIO_SOURCES, a case runs only on the few that its mark calls quick.
"""
import os
import runpy
import sys
from pathlib import Path

import pytest

MOUNT_TESTS = Path(__file__).parents[1] / "mount"
sys.path.append(str(MOUNT_TESTS))

from sources import GUEST, HOST, KINDS, LOCAL, Source  # noqa: E402

shared = runpy.run_path(str(MOUNT_TESTS / "conftest.py"))
scratch, cleanup, new_directory, mount = map(
    shared.get, ["scratch", "cleanup", "new_directory", "mount"])

GROUPS = {"": [], "host": [kind.name for kind in HOST], "guest": [kind.name for kind in GUEST]}
CHOSEN = [name for word in os.environ.get("VMIO_SOURCES", "").split(",")
          for name in GROUPS.get(word, [word])]
MODES = {"auto": "coherence=auto", "front-off": "front=off", "watch": "coherence=watch",
         "ttl": "coherence=ttl", "exclusive": "coherence=exclusive"}
CHOSEN_MODES = (os.environ.get("VMIO_MODES") or ",".join(MODES)).split(",")


def pytest_configure(config):
    config.addinivalue_line("markers", "sources(*traits, quick, only, but): where a case runs")
    config.addinivalue_line("markers", "changes_source: it does not run with coherence=exclusive")
    config.option.reportchars += "s"
    if set(CHOSEN) - set(KINDS):
        raise pytest.UsageError(f"the sources are {', '.join(KINDS)}")
    if set(CHOSEN_MODES) - set(MODES):
        raise pytest.UsageError(f"the modes are {', '.join(MODES)}")


def modes_for(kind, case):
    """Of watch and ttl, auto is one already."""
    modes = ["auto", "front-off", "ttl" if LOCAL in kind.traits else "watch"]
    if not case.get_closest_marker("changes_source"):
        modes.append("exclusive")
    return [mode for mode in modes if mode in CHOSEN_MODES]


def applies(mark, kind):
    return (kind.traits >= set(mark.args) and kind.only_for in ("", *mark.args)
            and kind.name in mark.kwargs.get("only", kind.name).split()
            and kind.name not in mark.kwargs.get("but", "").split())


def places(case, has_mode):
    """quick is a string of SOURCE or SOURCE:MODE. only and but are strings of names."""
    mark = case.get_closest_marker("sources")
    if not CHOSEN:
        for word in mark.kwargs.get("quick", "").split():
            name, _, mode = word.partition(":")
            yield name, mode or "auto"
    for name in CHOSEN:
        if applies(mark, KINDS[name]):
            for mode in modes_for(KINDS[name], case) if has_mode else ["auto"]:
                yield name, mode


def pytest_generate_tests(metafunc):
    if "mode" in metafunc.fixturenames:
        metafunc.parametrize("kind,mode", [
            pytest.param(KINDS[name], MODES[mode], id=f"{name}:{mode}")
            for name, mode in places(metafunc.definition, True)])
    else:
        metafunc.parametrize("kind", [
            pytest.param(KINDS[name], id=name) for name, _ in places(metafunc.definition, False)])


def pytest_collection_modifyitems(items):
    """A case that applies to none of the chosen sources is not worth a message."""
    items[:] = [item for item in items if not item.get_closest_marker("sources")
                or item.callspec.params["kind"] in KINDS.values()]


@pytest.fixture
def new_source(kind, new_directory, cleanup):
    """new_source(files) gives a Source of the kind that the case runs on."""
    return lambda files="": Source(kind, files, new_directory, cleanup)


@pytest.fixture
def cached(new_source, mount, mode):
    """cached(files, options) gives a new Source, and a Mount of it."""
    def start(files="", options=""):
        source = new_source(files)
        return source, mount(f"{mode},{options}".rstrip(","), source=source.path)
    return start
