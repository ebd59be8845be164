"""What "meson install" gives: the libraries, the manuals and the completion."""
import re

import pytest

from harness import vmio
from sandbox import CHECKOUT

HEADER = (CHECKOUT / "include/vmio.h").read_text()
CALLS = set(re.findall(r"^\w[\w *]*?(vmio_\w+)\(", HEADER, re.M))
LIBRARIES = "$(pkg-config --variable=libdir vmio)"
PROGRAM = """#include <vmio.h>
static vmio_cache *cache;
int main(void) { return vmio_create("memory=8M", &cache) || vmio_destroy(cache); }
"""


def commands():
    return re.findall(r"^  vmio (\w+)", vmio("--help").stdout, re.M)


def manual(system, page):
    result = system.run(f"MANWIDTH=200 man --warnings --no-hyphenation {page}")
    assert result.stderr == ""
    return " ".join(result.stdout.split())


def test_the_shared_library_exports_the_header_with_versions(installed):
    symbols = installed.sh(f"nm -D --defined-only {LIBRARIES}/libvmio.so.0")
    assert set(re.findall(r" T (\w+)@@VMIO_", symbols)) == CALLS, "see src/lib/libvmio.map"
    assert len(re.findall(r" [^A] ", symbols)) == len(CALLS)
    assert "[libvmio.so.0]" in installed.sh(f"readelf -d {LIBRARIES}/libvmio.so | grep SONAME")


def test_the_static_library_defines_nothing_but_the_header(installed):
    symbols = installed.sh(f"nm -g --defined-only -j {LIBRARIES}/libvmio.a")
    assert set(symbols.split()) - {"vmio.o:"} == CALLS


def test_a_static_program_may_use_the_names_of_our_internals(installed):
    installed.sh("cc -static -xc - -o /run/static $(pkg-config --static --cflags --libs vmio)\n"
                 "/run/static", input=PROGRAM + "int names, options_parse, engine_create;")


@pytest.mark.parametrize("compiler", ["c++ -xc++ -std=c++11", "c++ -xc++ -std=c++20",
                                      "cc -xc -std=c11"])
def test_the_header_stands_alone(installed, compiler):
    installed.sh(f"{compiler} -Wall -Wextra -pedantic -Werror - -o /run/program "
                 "$(pkg-config --cflags --libs vmio)\n/run/program", input=PROGRAM)


def test_a_program_that_was_linked_without_symbol_versions_runs(installed):
    result = installed.run("""cd "$(mktemp -d -p /run)"
        echo 'int vmio_create() { return 1; } int vmio_destroy() { return 1; }' >unversioned.c
        cc -shared -fPIC -Wl,-soname,libvmio.so.0 unversioned.c -o unversioned.so
        cc -xc - -xnone unversioned.so -o program
        ./program""", input=PROGRAM)
    assert result.stderr == ""


def test_vmio_run_finds_its_installed_library(installed):
    assert " /usr/local/lib" in installed.sh("vmio run -- grep libvmio-run /proc/self/maps")


def test_each_command_has_an_example_in_its_help_and_the_manual(installed):
    page = manual(installed, "1 vmio")
    assert len(commands()) > 10
    for command in commands():
        text = vmio(command, "--help").stdout
        example = re.search(rf"^Example:\n  (vmio {command} .*)", text, re.M)
        assert example and example[1] in page
        assert vmio("help", command).stdout == text


def test_the_manual_has_every_option_and_counter(installed):
    page = manual(installed, "5 vmio")
    rows = vmio("ctl", "--help").stdout.split("\nOptions:\n")[1].replace("\nCounters:\n", "")
    assert len(rows.splitlines()) > 50
    for row in rows.splitlines():
        assert " ".join(row.split()) in page


def test_the_manual_has_all_that_the_header_says(installed):
    page = manual(installed, "3 libvmio")
    assert [call for call in CALLS if f"{call}(" not in page] == []
    words = set(re.findall(r"\w+", HEADER[HEADER.index("- Written"):]))
    scaffolding = {"VMIO_H", "ifndef", "ifdef", "endif", "extern", "pragma", "GCC", "visibility",
                   "push", "pop", "default", "__cplusplus", "sys", "stddef", "stdint", "mman",
                   "types", "uio"}
    assert words - set(re.findall(r"\w+", page)) <= scaffolding


@pytest.mark.parametrize("line, offers", [
    ("vmio u", "umount unpin"),
    ("vmio stat --j", "--json"),
    ("vmio mount a b -o dirty.a", "dirty.age="),
    ("vmio mount a b -o ro,fr", "ro,front="),
    ("vmio mount a b -o memory = 1G,fr", "1G,front="),
    ("vmio mount /usr/sha", "/usr/share"),
    ("vmio ctl /run/comp", "/run/completed"),
    ("vmio rules /run/comp", "/run/completed"),
    ("vmio mount a b -o ro,open.check = of", "off"),
    ("vmio mount a b -o fs", "fsname="),
    ("vmio ctl /mnt ttl = f", "forever"),
    ("vmio ctl /mnt xattr = o", "on off"),
    ("vmio run --data /usr/sha", "/usr/share"),
    ("vmio ctl /mnt read.h", "read.hit_bytes"),
])
def test_completion(installed, line, offers):
    """In line, blanks surround the "=" at which bash splits a word."""
    assert installed.sh("""mkdir -p /run/completed
        vmio mount /run/completed /run/completed -o memory=8M
        set +e
        source /usr/share/bash-completion/bash_completion
        __load_completion vmio
        COMP_WORDS=($1) COMP_LINE=${1// = /=}
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) COMP_POINT=${#COMP_LINE}
        _vmio
        echo "${COMPREPLY[@]}"
        vmio umount /run/completed""", line) == offers + "\n"
