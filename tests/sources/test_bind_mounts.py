"""A file that is bound to a second place has that place's parent and rights there."""
import pytest

from harness import run, sh

pytestmark = pytest.mark.sources(only="tmpfs btrfs bindfs", quick="tmpfs")


@pytest.fixture
def bound(new_source, mount, mode):
    """bound(files, origin, place, options) gives a Mount of a source with that bind mount."""
    def start(files, origin, place, options="rw"):
        source = new_source(files)
        source.mount("-o", f"bind,{options}", source.path / origin, at=source.path / place)
        return mount(mode, source=source.path)
    return start


def test_each_place_has_its_own_parent(bound):
    mounted = bound("mkdir -p d/one two; echo inner >d/n; echo outer >n", "d/one", "two")
    assert sh(mounted.path / "d/one", "ls -a ../../two >/dev/null; cat ../n") == "inner\n"
    assert sh(mounted.path / "two", "ls -a ../d/one >/dev/null; cat ../n") == "outer\n"


def test_a_directory_can_be_bound_below_itself(bound):
    mounted = bound("mkdir -p d/again; echo 1 >d/f", "d", "d/again")
    assert sh(mounted.path, "cat d/f d/again/f; ls d/again/again") == "1\n1\n"


@pytest.mark.parametrize("first", ["rw", "ro"])
def test_a_read_only_place_stays_so_and_the_other_writable(bound, first):
    mounted = bound("mkdir rw ro; echo old >rw/f", "rw", "ro", "ro")
    hold = f"exec 3<{first}/f; cat rw/f ro/f {first}/f >/dev/null"
    for change in ["echo bad >>ro/f", "chmod 600 ro/f", "truncate -s 0 ro/f", "rm ro/f",
                   "touch ro/new"]:
        result = run("bash", "-c", f"exec 4>>rw/f; {hold}; {change}", cwd=mounted.path, check=False)
        assert "Read-only file system" in result.stderr, change
    sh(mounted.path, f"{hold}; echo new >>rw/f; chmod 640 rw/f; touch rw/new")
    mounted.umount()
    assert sh(mounted.source, "cat rw/f; stat -c %a rw/f; ls rw") == "old\nnew\n640\nf\nnew\n"


def test_a_file_that_is_bound_read_only_stays_so(bound):
    mounted = bound("echo old >f; touch view", "f", "view", "ro")
    result = run("bash", "-c", "exec 3>>f; echo bad >>view", cwd=mounted.path, check=False)
    assert "Read-only file system" in result.stderr
    sh(mounted.path, "exec 3<view; echo new >>f")
    mounted.umount()
    assert (mounted.source / "f").read_text() == "old\nnew\n"


def test_writes_through_both_places_last(bound):
    mounted = bound("mkdir one two; printf ..... >one/f", "one", "two")
    sh(mounted.path, """exec 3<>one/f 4<>two/f; cat one/f two/f
        printf 1 >&3; read -rn4 <&4; printf 2 >&4; sync one/f two/f""")
    mounted.umount()
    assert (mounted.source / "one/f").read_text() == "1...2"
