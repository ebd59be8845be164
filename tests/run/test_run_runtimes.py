"""Programs with another C library, or with a sanitizer's runtime."""
import functools
import shutil
from pathlib import Path

import pytest
from launcher import FORBID, MAP, MAPPER, execute, run

SOURCE = Path(__file__).with_name("guest_program.c")
MUSL = ("musl-gcc",)
ASAN = ("gcc", "-fsanitize=address")
AS_CHILD = ("sh", "-c", '"$@"; exit', "sh")


def run_mapped(*command, prefix=()):
    return run(*command, flags=MAP, prefix=prefix)


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    @functools.cache
    def build(*compiler):
        if not shutil.which(compiler[0]):
            pytest.skip(f"{compiler[0]} is not installed")
        program = tmp_path_factory.mktemp("guest") / "program"
        outcome = execute(*compiler, SOURCE, "-o", program)
        assert outcome.status == 0, outcome.errors
        return program
    return build


@pytest.fixture(scope="session")
def answer(contents):
    return b"%d\n" % sum(contents)


def test_a_musl_program_runs_without_vmio(built, data, answer):
    outcome = run_mapped(built(*MUSL), data)
    assert (outcome.status, outcome.output) == (0, answer) and outcome.says_only("musl")


def test_a_musl_child_runs_and_its_sibling_is_served(built, data, answer):
    outcome = run_mapped("sh", "-c", f"{built(*MUSL)} {data} && {MAPPER} plain {data}")
    assert outcome.output == answer and outcome.says_only("served 1 ")


@pytest.mark.parametrize("parent", [(), AS_CHILD, ("env", "ASAN_OPTIONS=detect_leaks=1")])
@pytest.mark.parametrize("compiler", [ASAN, ("clang", "-fsanitize=address")], ids=lambda c: c[0])
def test_an_asan_program_is_served(built, data, answer, compiler, parent):
    outcome = run_mapped(*parent, built(*compiler), data)
    assert outcome.output == answer and outcome.says_only("served 1 ") and outcome.status == 0


def test_asan_keeps_its_options_and_finds_errors(built, data):
    outcome = run_mapped(built(*ASAN, "-DHAS_OWN_DEFAULTS"), data, "overflow")
    assert outcome.status == 42 and "heap-buffer-overflow" in outcome.errors
    with_options = ("env", "ASAN_OPTIONS=exitcode=43")
    assert run_mapped(built(*ASAN), data, "overflow", prefix=with_options).status == 43


def test_asan_still_ignores_mlockall(built, data, answer):
    """The call is forbidden, since it would fill the machine if it reached the kernel."""
    outcome = run_mapped(FORBID, "mlockall", built(*ASAN), data, "lock")
    assert (outcome.status, outcome.output) == (0, answer)
