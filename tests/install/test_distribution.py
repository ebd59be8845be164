"""The two ways to get vmio, each from a clone of the last commit and without the checkout."""
import os
import subprocess

import pytest

from harness import run
from sandbox import CHECKOUT

BUILD_SECONDS = 900  # the other builds run meanwhile
USE = """mkdir /run/source /run/point
    mount -t fuse.vmio /run/source /run/point -o memory=16M
    seq 1000 >>/run/point/numbers
    umount /run/point
    cc "$1" -o /run/count_lines $(pkg-config --cflags --libs vmio)
    /run/count_lines memory=8M /run/source/numbers"""


def build(directory, *words, **environment):
    environment = {**os.environ, "CC": "gcc", **environment}  # or Meson would use a cold ccache
    result = subprocess.run(words, cwd=directory, env=environment, text=True,
                            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=BUILD_SECONDS)
    assert result.returncode == 0, result.stdout
    return result.stdout


@pytest.fixture
def clone(open_sandbox, tmp_path):
    """Asks for open_sandbox, so that nothing is built where it cannot be installed."""
    if not (CHECKOUT / ".git").exists():
        pytest.skip("this test needs a git repository")
    run("git", "clone", "--quiet", CHECKOUT.as_uri(), tmp_path / "vmio")
    yield tmp_path / "vmio"
    run("rm", "-rf", tmp_path)


# Both build without optimisation, which the other tests cover and which takes most of the time.

def test_installing_from_a_clone(open_sandbox, clone):
    build(clone, "meson", "setup", "build", "-Dtests=false", "-Dbenchmarks=false",
          "--buildtype=plain")
    build(clone, "ninja", "-C", "build")
    with open_sandbox(clone) as system:
        system.sh('cd "$1"; meson install -C build; ldconfig; mv build /run/unreachable', clone)
        assert "pass 3: 1000 lines" in system.sh(USE, clone / "examples/count_lines.c")
        system.sh('cd "$1"; mv /run/unreachable build; ninja -C build uninstall', clone)
        assert system.sh("find /usr/local/{bin,lib,include,share} /sbin/ -name '*vmio*' "
                         "! -type d") == ""


def test_installing_the_debian_packages(open_sandbox, clone):
    build(clone, "dpkg-buildpackage", "--no-sign", DEB_BUILD_OPTIONS="noopt noautodbgsym")
    build(clone, "lintian", "--fail-on", "error,warning", *clone.parent.glob("*.changes"))
    with open_sandbox(clone.parent) as system:
        system.sh('dpkg --no-triggers --install "$@"', *clone.parent.glob("*.deb"))
        assert "pass 3: 1000 lines" in system.sh(
            USE, "/usr/share/doc/libvmio-dev/examples/count_lines.c")
        assert system.sh("realpath /sbin/umount.fuse.vmio") == "/usr/bin/vmio\n"
        assert " /usr/lib/" in system.sh("vmio run -- grep libvmio-run /proc/self/maps")
        system.sh("dpkg --no-triggers --purge vmio libvmio-dev libvmio0")
        assert not system.succeeds("command -v vmio || pkg-config --exists vmio")
