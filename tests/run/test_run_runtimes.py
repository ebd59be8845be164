"""Programs with another C library, or with a sanitizer's runtime."""
import functools
import shutil
from pathlib import Path

import pytest
from launcher import FORBID, MAPPER, Launcher, execute

SOURCE = Path(__file__).with_name("guest_program.c")
MUSL = ("musl-gcc",)
ASAN = ("gcc", "-fsanitize=address")
AS_CHILD = ("sh", "-c", '"$@"; exit', "sh")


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


def test_a_musl_program_runs_without_vmio(ordinary, built, data, answer):
    outcome = ordinary(built(*MUSL), data)
    assert (outcome.status, outcome.output) == (0, answer) and outcome.says_only("musl")


def test_a_musl_child_runs_and_its_sibling_is_served(ordinary, built, data, answer):
    outcome = ordinary("sh", "-c", f"{built(*MUSL)} {data} && {MAPPER} plain {data}")
    assert outcome.output == answer and outcome.says_only("served 1 ")


@pytest.mark.parametrize("parent", [(), AS_CHILD, ("env", "ASAN_OPTIONS=detect_leaks=1")])
@pytest.mark.parametrize("compiler", [ASAN, ("clang", "-fsanitize=address")], ids=lambda c: c[0])
def test_an_asan_program_is_served(ordinary, built, data, answer, compiler, parent):
    outcome = ordinary(*parent, built(*compiler), data)
    assert outcome.output == answer and outcome.says_only("served 1 ") and outcome.status == 0


def test_the_signal_of_a_lease_does_not_end_an_asan_program(ordinary, built, data, answer):
    outcome = ordinary(built(*ASAN), data, "reopen")
    assert outcome.handed_back == 1 and outcome.output == answer


def test_asan_keeps_its_options_and_finds_errors(ordinary, built, data):
    outcome = ordinary(built(*ASAN, "-DHAS_OWN_DEFAULTS"), data, "overflow")
    assert outcome.status == 42 and "heap-buffer-overflow" in outcome.errors
    with_options = Launcher(("env", "ASAN_OPTIONS=exitcode=43"))
    assert with_options(built(*ASAN), data, "overflow").status == 43


def test_asan_still_ignores_mlockall(ordinary, built, data, answer):
    """The call is forbidden, since it would fill the machine if it reached the kernel."""
    outcome = ordinary(FORBID, "mlockall", built(*ASAN), data, "lock")
    assert (outcome.status, outcome.output) == (0, answer)
