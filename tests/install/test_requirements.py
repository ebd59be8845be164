"""What the build needs, on systems that have only some of the libraries."""
import os
import re
from pathlib import Path

import pytest

from harness import run
from sandbox import CHECKOUT

TEST_LIBRARIES = {"cmocka", "libseccomp", "sqlite3"}


@pytest.fixture
def libraries(tmp_path):
    """A copy of pkg-config's files, which is all that set_up can find."""
    path = tmp_path / "pkgconfig"
    path.mkdir()
    search_path = run("pkg-config", "--variable=pc_path", "pkg-config").stdout.strip()
    for directory in search_path.split(":"):
        for file in Path(directory).glob("*.pc"):
            (path / file.name).write_bytes(file.read_bytes())
    return path


def set_up(libraries, *options, **environment):
    return run("meson", "setup", libraries.parent / "build", CHECKOUT, *options, check=False, env={
        **os.environ, "CC": "gcc", "CMAKE": "false", "PKG_CONFIG_LIBDIR": libraries, **environment})


def test_a_plain_setup_needs_no_test_library(libraries):
    for name in TEST_LIBRARIES:
        (libraries / f"{name}.pc").unlink(missing_ok=True)
    result = set_up(libraries)
    assert result.returncode == 0 and "The tests are not built" in result.stdout, result.stdout


def test_the_library_is_built_with_liburing_and_xxhash_alone(libraries, tmp_path):
    for file in libraries.iterdir():
        if file.stem not in ("liburing", "libxxhash"):
            file.unlink()
    result = set_up(libraries, "-Dcommand=false", "--buildtype=plain")
    assert result.returncode == 0, result.stdout
    run("meson", "install", "-C", tmp_path / "build", "--destdir", tmp_path / "root")
    assert {file.name for file in (tmp_path / "root").rglob("*")
            if file.is_file() and not re.search(r"\.so\.", file.name)} == {
        "libvmio.so", "libvmio.a", "vmio.h", "vmio.pc"}


@pytest.mark.parametrize("name, version, least", [("liburing", "2.2", "2.3"),
                                                  ("fuse3", "3.13.1", "3.14")])
def test_an_old_library_is_named(libraries, name, version, least):
    file = libraries / f"{name}.pc"
    file.write_text(re.sub(r"(?m)^Version:.*", f"Version: {version}", file.read_text()))
    result = set_up(libraries)
    assert result.returncode and name in result.stdout and f">= {least}" in result.stdout


@pytest.mark.parametrize("header, macro, value, words", [
    ("features.h", "__GLIBC_MINOR__", 35, "version 2.36"),
    ("linux/version.h", "LINUX_VERSION_CODE", 0x60000, "Linux 6.1")])
def test_an_old_system_is_named(libraries, tmp_path, header, macro, value, words):
    file = tmp_path / "include" / header
    file.parent.mkdir(parents=True)
    file.write_text(f"#include_next <{header}>\n#undef {macro}\n#define {macro} {value}\n")
    result = set_up(libraries, CPPFLAGS=f"-I{tmp_path}/include")
    assert result.returncode and words in result.stdout
