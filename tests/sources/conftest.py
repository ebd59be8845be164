"""Runs each case on the sources that it applies to, and in each mode.

VMIO_SOURCES is a list of their names, with commas. Without it, a case runs only on the few that
its mark calls quick.
"""
import os
import runpy
import sys
from pathlib import Path

import pytest

MOUNT_TESTS = Path(__file__).parents[1] / "mount"
sys.path.append(str(MOUNT_TESTS))

from sources import KINDS, LOCAL, Source  # noqa: E402

shared = runpy.run_path(str(MOUNT_TESTS / "conftest.py"))
scratch, cleanup, new_directory, mount = map(
    shared.get, ["scratch", "cleanup", "new_directory", "mount"])

CHOSEN = [name for name in os.environ.get("VMIO_SOURCES", "").split(",") if name]
MODES = {"auto": "coherence=auto", "front-off": "front=off", "watch": "coherence=watch",
         "ttl": "coherence=ttl", "exclusive": "coherence=exclusive"}


def pytest_configure(config):
    config.addinivalue_line("markers", "sources(*traits, quick, only, but): where a case runs")
    config.addinivalue_line("markers", "changes_source: it does not run with coherence=exclusive")
    config.option.reportchars += "s"
    if set(CHOSEN) - set(KINDS):
        raise pytest.UsageError(f"VMIO_SOURCES may name {', '.join(KINDS)}")


def modes_for(kind, case):
    """Of watch and ttl, auto is one already."""
    modes = ["auto", "front-off", "ttl" if LOCAL in kind.traits else "watch"]
    return modes if case.get_closest_marker("changes_source") else [*modes, "exclusive"]


def places(case, has_mode):
    """quick is a string of SOURCE or SOURCE:MODE. only and but are strings of names."""
    mark = case.get_closest_marker("sources")
    if not CHOSEN:
        for word in mark.kwargs.get("quick", "").split():
            name, _, mode = word.partition(":")
            yield name, mode or "auto"
    for name in CHOSEN:
        if (KINDS[name].traits >= set(mark.args) and name in mark.kwargs.get("only", name).split()
                and name not in mark.kwargs.get("but", "").split()):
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
